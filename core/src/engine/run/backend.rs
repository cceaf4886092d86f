//! Telling a module's backend how far the module or an object has got.

use super::call;
use super::gate::{Frame, Site};
use super::thread::Thread;
use crate::code::backend::Lifecycle;
use crate::fault::Outcome;

/// What messages and monitors call the step.
pub(crate) fn name_of(event: Lifecycle) -> &'static str {
    match event {
        Lifecycle::Starting | Lifecycle::Started | Lifecycle::Replayed => "start",
        Lifecycle::Stopping | Lifecycle::Stopped | Lifecycle::ObjectEnded => "stop",
    }
}

/// Does nothing for a module that has no backend. Only the steps of a start can fail.
#[inline(never)]
pub(crate) fn announce(thread: &Thread, frame: &Frame, event: Lifecycle) -> Outcome<'static> {
    let site = Site::new("start", frame.module());
    match thread.gate().announce(frame, event) {
        0 => Ok(()),
        status => Err(call::failure(thread, site, status)),
    }
}
