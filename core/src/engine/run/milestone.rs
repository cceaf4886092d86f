//! Telling the proxy of an isolated add-on how far its module or object has got.

use super::call;
use super::gate::Frame;
use super::thread::Thread;
use crate::code::proxy::Milestone;
use crate::declare::abi;
use crate::declare::arguments::Checked;
use crate::declare::out::Out;
use crate::fault::Outcome;

/// Does nothing for a module that runs in this process.
#[inline(never)]
pub(crate) fn reach(thread: &Thread, frame: &Frame, milestone: Milestone) -> Outcome<'static> {
    if !thread.modules().get(frame.module()).image().is_proxied() {
        return Ok(());
    }
    call::run(
        thread,
        frame,
        ("runner", milestone as u16),
        Checked::NONE,
        abi::NULL,
        &mut Out::new(&mut []),
    )
}

/// For those that cannot fail. It keeps the message of what is under way.
pub(crate) fn pass(thread: &Thread, frame: &Frame, milestone: Milestone) {
    thread
        .message()
        .aside(&mut || _ = reach(thread, frame, milestone));
}
