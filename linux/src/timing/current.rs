//! The callback that the registry's thread is inside, for another thread to see.
//!
//! Unsafe: lends that other thread a record on the registry's stack. It first freezes the record:
//! each of the two stores its own flag and then reads the other's, so either the reader finds the
//! record gone, or its callback cannot return.
#![allow(unsafe_code)]

use crate::sys::clock;
use core::ptr::null_mut;
use core::sync::atomic::{AtomicPtr, AtomicU32, Ordering::Relaxed, Ordering::SeqCst};
use core::time::Duration;
use modreg::Running;

static INNERMOST: AtomicPtr<Running<'static>> = AtomicPtr::new(null_mut());
/// How many threads are looking at the record.
static FREEZES: AtomicU32 = AtomicU32::new(0);
/// When the outermost callback began, in milliseconds that wrap.
static BEGAN_AT: AtomicU32 = AtomicU32::new(0);
/// Counts each begin and end of an outermost callback, so it is odd inside one.
static BEAT: AtomicU32 = AtomicU32::new(0);

pub(super) fn beat() -> u32 {
    BEAT.load(SeqCst)
}

/// Has the time of the callback that is running count anew.
pub(super) fn renew() {
    BEAT.fetch_add(2, SeqCst);
}

pub(super) fn is_inside(beat: u32) -> bool {
    beat % 2 == 1
}

pub(super) fn began_at() -> u32 {
    BEGAN_AT.load(Relaxed)
}

struct Leaving(*mut Running<'static>);

impl Drop for Leaving {
    fn drop(&mut self) {
        INNERMOST.store(self.0, SeqCst);
        if self.0.is_null() {
            BEAT.fetch_add(1, SeqCst);
        }
        while FREEZES.load(SeqCst) != 0 {
            clock::sleep(Duration::from_millis(10));
        }
    }
}

/// Runs `work` with `callback` as the current one, from `now` on. Only the one `Timekeeper` calls this.
pub(super) fn within(callback: &Running<'_>, now: u64, work: &mut dyn FnMut()) {
    let leaving = Leaving(INNERMOST.swap(core::ptr::from_ref(callback).cast_mut().cast(), SeqCst));
    if leaving.0.is_null() {
        BEGAN_AT.store((now / 1000) as u32, Relaxed);
        BEAT.fetch_add(1, SeqCst);
    }
    work();
}

/// Shows `look` the innermost callback, which does not return meanwhile.
pub(super) fn freeze(look: &dyn Fn(Option<&Running<'_>>)) {
    FREEZES.fetch_add(1, SeqCst);
    // SAFETY: as the head of this file explains. A `Running` holds only numbers and shared text.
    look(unsafe { INNERMOST.load(SeqCst).as_ref() });
    FREEZES.fetch_sub(1, SeqCst);
}

/// For a forked child, which has no deadline thread to thaw it.
pub(super) extern "C" fn thaw() {
    FREEZES.store(0, SeqCst);
}
