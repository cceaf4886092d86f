//! Messages to the service manager at `NOTIFY_SOCKET`, in the words of systemd. Not part of the interface.
//!
//! Nothing is sent before [`enable`], since a host may talk to its manager by itself.

use crate::sys::{Errno, process, socket};
use core::fmt::{Arguments, Write};
use core::sync::atomic::{AtomicBool, Ordering::SeqCst};

static IS_ENABLED: AtomicBool = AtomicBool::new(false);

/// Lets modreg speak for this process. Returns true the first time.
pub fn enable() -> bool {
    !IS_ENABLED.swap(true, SeqCst)
}

/// Whether [`enable`] has been called.
pub fn is_enabled() -> bool {
    IS_ENABLED.load(SeqCst)
}

/// Sends up to 256 bytes, and never waits. Without a manager it does nothing.
///
/// # Errors
/// No socket can be made, or the manager has gone or its queue is full.
pub fn send(message: Arguments<'_>) -> Result<(), Errno> {
    let Some(address) = process::variable(c"NOTIFY_SOCKET").filter(|_| is_enabled()) else {
        return Ok(());
    };
    let mut text = heapless::String::<256>::new();
    let _ = text.write_fmt(message);
    socket::notify(socket::datagram()?.raw(), &address, text.as_bytes())
}
