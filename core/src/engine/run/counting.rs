//! Telling the host's monitor of the calls that modules make, and of the events that they lose.

use super::thread::Thread;
use crate::engine::tables::modules::ModuleId;
use crate::monitor::Monitor;

/// The mark of a call that nobody counts.
pub(crate) const UNCOUNTED: u64 = 0;

/// Runs `work` on the monitor, if this thread has one.
#[inline(always)]
pub(crate) fn tell(thread: &Thread, work: impl FnOnce(&dyn Monitor)) {
    if let Some(monitor) = thread.monitor() {
        let _host = thread.gate().hold();
        work(monitor);
    }
}

#[inline(always)]
pub(crate) fn call_began(thread: &Thread, name: &str) -> u64 {
    let mut mark = UNCOUNTED;
    tell(thread, |monitor| mark = monitor.call_began(name));
    mark
}

#[inline(always)]
pub(crate) fn call_ended(thread: &Thread, mark: u64, has_failed: bool) {
    if mark != UNCOUNTED {
        tell(thread, |monitor| monitor.call_ended(mark, has_failed));
    }
}

pub(crate) fn events_lost(thread: &Thread, module: ModuleId, count: u32) {
    tell(thread, |monitor| {
        monitor.events_lost(thread.modules().get(module).name(), count)
    });
}
