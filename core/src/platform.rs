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

    /// Where modules' own threads leave their replies.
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
