//! Telling whether a SIGABRT comes from a service manager's watchdog, and what has kept the loop
//! from feeding that. Not part of the interface. All times here are milliseconds that wrap.

use super::current;
use crate::sys::clock;
use core::sync::atomic::{AtomicU32, Ordering::SeqCst};
use core::time::Duration;
use modreg::Running;

/// How often the loop feeds the watchdog, which waits twice as long. Zero if there is none.
static PERIOD: AtomicU32 = AtomicU32::new(0);
static FED_AT: AtomicU32 = AtomicU32::new(0);

fn now() -> u32 {
    (clock::monotonic() / 1000) as u32
}

/// Says that the watchdog has been fed or started, and is to be fed again after `period`.
pub fn fed(period: Duration) {
    FED_AT.store(now(), SeqCst);
    PERIOD.store(period.as_millis().clamp(1, 1 << 30) as u32, SeqCst);
}

/// If the watchdog is starving, shows `blame` the callback that has held the loop for much of that
/// time, or `None` if the loop is in no callback. A signal handler may call this.
pub fn if_starving(blame: &dyn Fn(Option<&Running<'_>>)) {
    let period = PERIOD.load(SeqCst);
    if period == 0 || now().wrapping_sub(FED_AT.load(SeqCst)) < period + period / 2 {
        return;
    }
    current::freeze(&|callback| {
        // One that began just now is not what made the loop late.
        if callback.is_none() || now().wrapping_sub(current::began_at()) >= period / 2 {
            blame(callback);
        }
    });
}
