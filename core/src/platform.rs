//! What timers, watches and wakes need from the world outside.

use crate::doorbell::Doorbell;
use crate::error;
use crate::error::Error;
use crate::mailbox::Mailbox;
use core::time::Duration;

/// The host's clock and, where it has them, its descriptors. `modreg_dynload::Reactor` is Linux's.
pub trait Platform {
    /// Microseconds on a clock that never goes back.
    fn now(&self) -> u64;

    /// Starts to watch `fd` for `interest`, a set of [`Ready`](crate::Ready) bits, level-triggered.
    ///
    /// # Errors
    /// Give an error if `fd` cannot be watched: the module that asked gets it. The default always
    /// gives `Unsupported`.
    fn watch(&self, _fd: i32, _interest: u32, _token: u64) -> Result<(), Error> {
        Err(error!(Unsupported, "this host cannot watch descriptors"))
    }

    /// Stops watching `fd`.
    fn unwatch(&self, _fd: i32) {}

    /// Reports the token and bits of each ready descriptor, without blocking, and silences the bell.
    fn poll(&self, _ready: &mut dyn FnMut(u64, u32)) {}

    /// The bell behind wake handles.
    fn doorbell(&self) -> Option<&'static Doorbell> {
        None
    }

    /// Where threads and interrupts leave their replies, and wake a module's futures.
    ///
    /// Without an open one, a task or deferred call fails as soon as it gives out its waker, as it
    /// does to await a channel. For wakes alone, a mailbox of no words will do:
    ///
    /// ```
    /// use modreg::{Doorbell, Mailbox, Word};
    ///
    /// static BELL: Doorbell = Doorbell::new(|_| { /* have the loop call `dispatch` */ });
    /// static MAILBOX: Mailbox<[Word; 0]> = Mailbox::new();
    /// Mailbox::open(&MAILBOX, &BELL, || {});
    /// ```
    fn mailbox(&self) -> Option<&'static Mailbox> {
        None
    }

    /// Sleeps until something may be ready, for at most `timeout`. Gives false if it cannot.
    ///
    /// Without this, a plain call of a deferred function fails, and a module that is to stop has
    /// its pending calls cancelled at once.
    fn wait(&self, _timeout: Option<Duration>) -> bool {
        false
    }
}
