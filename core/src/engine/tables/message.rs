//! The text of one thread's last failure, which is where a fault becomes a message.
//!
//! A failure must be text before it reaches the host if a module or a source worded it, if it has
//! gained a context, or if a module may ask for it after a service has failed.

use crate::cause::Cause;
use crate::declare::assignment::Assignment;
use crate::error::{Error, ErrorKind};
use crate::fault::{Fault, Outcome, Subject, Wording, fault};
use core::cell::{Cell, RefCell};
use core::fmt::Display;

#[derive(Default)]
pub(crate) struct Message {
    error: RefCell<Option<Error>>,
    /// The text already names the callback in which the failure arose.
    is_placed: Cell<bool>,
}

impl Message {
    #[cold]
    #[inline(never)]
    fn record_as(&self, cause: Cause, error: Error) -> Fault<'static> {
        let fault = Fault::recorded(cause, error.kind());
        self.error.replace(Some(error));
        self.is_placed.set(false);
        fault
    }

    /// Takes in a failure that is worded already.
    pub(crate) fn record(&self, error: Error) -> Fault<'static> {
        self.record_as(Cause::Quoted, error)
    }

    /// The same failure, which no longer borrows its subjects.
    #[cold]
    #[inline(never)]
    pub(crate) fn detach(&self, fault: Fault<'_>) -> Fault<'static> {
        self.record(self.explain(fault))
    }

    /// Behind the macro `fail!`.
    #[cold]
    #[inline(never)]
    pub(crate) fn fail(&self, wording: &Wording, subjects: &[&dyn Display]) -> Fault<'static> {
        self.record_as(wording.cause(), wording.error(subjects))
    }

    /// Adds to the recorded failure the size of the buffer that its result needs.
    pub(crate) fn set_needed(&self, needed: u32) {
        self.error
            .replace(self.error.take().map(|error| error.with_needed(needed)));
    }

    /// The fault as the host gets it.
    #[cold]
    #[inline(never)]
    pub(crate) fn explain(&self, fault: Fault<'_>) -> Error {
        let recorded = fault.is_recorded().then(|| self.error.take());
        recorded.flatten().unwrap_or_else(|| fault.into())
    }

    /// The same failure, with `subject: ` in front.
    #[cold]
    #[inline(never)]
    pub(crate) fn within(&self, subject: &dyn Display, fault: Fault<'_>) -> Fault<'static> {
        self.record_as(fault.cause(), self.explain(fault).within(subject))
    }

    #[cold]
    #[inline(never)]
    pub(crate) fn about(&self, name: &str, fault: Fault<'_>) -> Fault<'static> {
        self.within(&Subject::Text(name), fault)
    }

    /// The same failure, led by the file and line if there are any.
    pub(crate) fn at<'a>(&self, entry: &Assignment<'_>, fault: Fault<'a>) -> Fault<'a> {
        if entry.is_from_file() {
            self.within(entry, fault)
        } else {
            fault
        }
    }

    /// The status for a module. The message stays here, for whoever that status reaches.
    #[inline(never)]
    pub(crate) fn status(&self, outcome: Outcome<'_>) -> i32 {
        let Err(fault) = outcome else { return 0 };
        if !fault.is_recorded() {
            self.record(fault.into());
        }
        self.error
            .borrow()
            .as_ref()
            .map_or(fault.kind() as i32, Error::code)
    }

    /// The failure behind a status that `callback` gave.
    #[cold]
    #[inline(never)]
    pub(crate) fn behind(&self, status: i32, callback: &dyn Display) -> Fault<'static> {
        let mut fault = Fault::recorded(Cause::Quoted, ErrorKind::of(status));
        if self
            .error
            .borrow()
            .as_ref()
            .is_none_or(|error| error.code() != status)
        {
            let sign = if status < 0 { "-" } else { "" };
            let bare = fault!(BareStatus, sign, status.unsigned_abs() as usize);
            fault = self.record_as(bare.cause(), Error::from(bare).with_code(status));
        }
        // Each level of a runaway call would otherwise push the cause further out.
        if !(fault.kind() == ErrorKind::TooDeep && self.is_placed.get()) {
            self.within(callback, fault);
            self.is_placed.set(true);
        }
        fault
    }

    /// Takes back a failure that went through a backend and has returned, as placed as it was.
    pub(crate) fn take_back(&self, error: Error) {
        self.error.replace(Some(error));
    }

    /// Forgets a failure that has come to nothing.
    pub(crate) fn forget(&self) {
        *self.error.borrow_mut() = None;
    }

    /// Shows the text to `look`. It stays where it is until the next failure.
    pub(crate) fn with_text<T>(&self, look: impl FnOnce(&str) -> T) -> T {
        look(self.error.borrow().as_ref().map_or("", Error::message))
    }

    /// Runs `work`, which may fail in its own ways, and then has the same message as before.
    #[inline(never)]
    pub(crate) fn aside(&self, work: &mut dyn FnMut()) {
        if self.error.borrow().is_none() {
            work();
            return self.forget();
        }
        let error = self.error.take();
        let is_placed = self.is_placed.get();
        work();
        self.error.replace(error);
        self.is_placed.set(is_placed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_gains_each_context_and_a_runaway_only_its_first() {
        let message = Message::default();
        for (cause, expected) in [
            (fault!(NoAddon, "fan"), "outer: inner: fan: no such add-on"),
            (
                fault!(Quoted, "deep").of_kind(ErrorKind::TooDeep),
                "inner: deep",
            ),
        ] {
            let status = message.status(Err(cause));
            message.aside(&mut || _ = message.status(Err(fault!(InsideCall))));
            let status = message.status(Err(message.behind(status, &"inner")));
            assert_eq!(
                message.explain(message.behind(status, &"outer")).message(),
                expected
            );
        }
        assert_eq!(
            message.explain(message.behind(-7, &"f")).message(),
            "f: failed with code -7"
        );
    }
}
