//! What a service manager passes to a process and wants to hear from it, in the words of systemd.
//! Until `adopt`, nothing is sent. Not part of the interface.
#![allow(missing_docs)]

use core::fmt::Arguments;
use core::sync::atomic::{AtomicBool, Ordering::SeqCst};
use core::time::Duration;
use modreg::{Error, error, parse_int};
use modreg_linux::notify::{self, send};
use modreg_linux::sys::{Fd, clock, process, socket};

const FIRST_PASSED: i32 = 3;

static IS_STOPPING: AtomicBool = AtomicBool::new(false);
static IS_READY: AtomicBool = AtomicBool::new(false);

fn number(variable: &core::ffi::CStr) -> Option<i64> {
    parse_int(process::variable(variable)?.as_str())
}

pub fn has_passed_sockets() -> bool {
    number(c"LISTEN_PID") == Some(process::id().into()) && number(c"LISTEN_FDS") > Some(0)
}

/// Gives the socket that the manager has passed, the first time.
pub(crate) fn adopt() -> Result<Option<Fd>, Error> {
    match (
        notify::enable() && has_passed_sockets(),
        number(c"LISTEN_FDS"),
    ) {
        (false, _) => Ok(None),
        (true, Some(1)) => socket::adopt_listener(FIRST_PASSED)
            .map(Some)
            .map_err(|errno| {
                error!(
                    Setting,
                    "LISTEN_FDS: expected a listening Unix stream socket: {errno}"
                )
            }),
        (true, _) => Err(error!(Setting, "LISTEN_FDS: expected one socket")),
    }
}

/// How often the watchdog is to be fed, if there is one.
pub(crate) fn watchdog_period() -> Option<Duration> {
    let is_ours = number(c"WATCHDOG_PID").is_none_or(|pid| pid == process::id().into());
    number(c"WATCHDOG_USEC")
        .filter(|&micros| is_ours && micros > 1)
        .map(|micros| Duration::from_micros(micros as u64 / 2))
}

/// A manager that is absent or full costs the message, and never the board.
pub(crate) fn notify(message: Arguments<'_>) {
    let _ = send(message);
}

/// Whether the manager has yet to hear that the start or a reconfigure is over.
pub(crate) fn awaits_ready() -> bool {
    notify::is_enabled() && !IS_STOPPING.load(SeqCst) && !IS_READY.load(SeqCst)
}

/// Says so, if the manager has not heard it. While it is too busy to listen, call this again.
pub(crate) fn ready() {
    if awaits_ready() {
        let sent = send(format_args!("READY=1"));
        let may_pass = [
            libc::EAGAIN,
            libc::ENOBUFS,
            libc::ENOMEM,
            libc::EMFILE,
            libc::ENFILE,
        ];
        IS_READY.store(
            !sent.is_err_and(|errno| may_pass.contains(&errno.0)),
            SeqCst,
        );
    }
}

pub(crate) fn reloading() {
    if IS_READY.swap(false, SeqCst) {
        notify(format_args!(
            "RELOADING=1\nMONOTONIC_USEC={}",
            clock::monotonic()
        ));
    }
}

pub fn stopping() {
    if !IS_STOPPING.swap(true, SeqCst) {
        notify(format_args!("STOPPING=1"));
    }
}
