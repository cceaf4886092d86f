//! Asking a service manager to wait for a copy, during which the loop cannot feed its watchdog.

use core::sync::atomic::{AtomicBool, Ordering::SeqCst};
use modreg_linux::sys::{process, socket};

/// An hour. The next feeding brings the usual limit back.
const REQUEST: &[u8] = b"EXTEND_TIMEOUT_USEC=3600000000";

static IS_WATCHED: AtomicBool = AtomicBool::new(false);

/// Says that this process feeds the watchdog of the manager at `NOTIFY_SOCKET`.
pub fn under_watchdog() {
    IS_WATCHED.store(true, SeqCst);
}

/// A manager that is absent or full costs only the message.
pub(super) fn ask() {
    if IS_WATCHED.load(SeqCst)
        && let Some(address) = process::variable(c"NOTIFY_SOCKET")
        && let Ok(sender) = socket::datagram()
    {
        let _ = socket::notify(sender.raw(), &address, REQUEST);
    }
}
