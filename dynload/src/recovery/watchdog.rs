//! `start_timeout`. A thread keeps it, since an add-on can block any signal that a timer could send.
//!
//! Unsafe: starts and joins that thread.
#![allow(unsafe_code)]

use super::blame::{Death, blame};
use super::watch;
use core::ffi::c_void;
use core::ptr::null_mut;
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering::SeqCst};
use core::time::Duration;
use modreg_linux::sys::{clock, thread};

pub(super) const HUNG: &str = "hung past start_timeout";

/// It counts these, and reads no clock. A process that is stopped then loses one at most.
const TICK: Duration = Duration::from_millis(100);
const TICKS_A_SECOND: u32 = 10;

/// The seconds that the add-on has, or zero once it has started.
static SECONDS: AtomicU32 = AtomicU32::new(0);
/// The thread, or zero.
static THREAD: AtomicUsize = AtomicUsize::new(0);
static HAS_EXPIRED: AtomicBool = AtomicBool::new(false);

pub(super) fn has_expired() -> bool {
    HAS_EXPIRED.load(SeqCst)
}

extern "C" fn keep_time(_: *mut c_void) -> *mut c_void {
    let seconds = SECONDS.load(SeqCst);
    let is_due = || seconds != 0 && SECONDS.load(SeqCst) != 0;
    for _ in (0..seconds * TICKS_A_SECOND).take_while(|_| is_due()) {
        clock::sleep_while(&SECONDS, seconds, Some(TICK));
    }
    if let Some(watch) = watch::get().filter(|_| is_due()) {
        HAS_EXPIRED.store(true, SeqCst);
        // The thread that hangs can say where, and leaves the better core dump, if it takes signals.
        // SAFETY: that thread is alive, as it has yet to join this one.
        unsafe { libc::pthread_kill(watch.thread, libc::SIGABRT) };
        clock::sleep(3 * TICK);
        blame(Death::Hang, &HUNG);
        // SAFETY: it takes nothing.
        unsafe { libc::abort() }
    }
    null_mut()
}

/// Ends the process unless [`disarm`] comes within `seconds`.
pub(super) fn arm(seconds: u32) {
    SECONDS.store(seconds, SeqCst);
    THREAD.store(
        thread::spawn(keep_time, &[]).map_or(0, |thread| thread as usize),
        SeqCst,
    );
}

pub(super) fn disarm() {
    SECONDS.store(0, SeqCst);
    if let thread @ 1.. = THREAD.swap(0, SeqCst) {
        clock::wake(&SECONDS);
        // SAFETY: `arm` made it in this process, and the swap lets one caller join it.
        unsafe { libc::pthread_join(thread as libc::pthread_t, null_mut()) };
    }
}
