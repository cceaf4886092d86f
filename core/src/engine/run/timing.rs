//! Showing callbacks to the host's monitor.

use super::gate::Site;
use super::report;
use super::thread::Thread;
use crate::engine::tables::modules::Module;
use crate::monitor::Running;

pub(crate) fn running<'a>(module: &'a Module, callback: &'a str) -> Running<'a> {
    let origin = module.image().origin();
    Running {
        module: module.name(),
        callback,
        token: origin.and_then(|origin| origin.token()),
        source: origin.map_or(0, |origin| origin.source_address().addr()),
    }
}

pub(crate) fn is_on(thread: &Thread) -> bool {
    thread.monitor().is_some()
}

/// Gives the status of `enter`, which takes the callback at `site` through the gate.
#[inline(never)]
pub(crate) fn timed(thread: &Thread, site: Site<'_>, enter: &mut dyn FnMut() -> i32) -> i32 {
    let Some(monitor) = thread.monitor() else {
        return enter();
    };
    // The monitor is the host's code, and must find nothing that it could change.
    let _host = thread.gate().hold();
    let mut status = None;
    monitor.around(
        &running(thread.modules().get(site.owner()), site.name()),
        &mut || _ = status.get_or_insert_with(&mut *enter),
        &|text| report::warn(thread, text),
    );
    // The engine counts on the callback having run, whatever a monitor does.
    status.unwrap_or_else(enter)
}
