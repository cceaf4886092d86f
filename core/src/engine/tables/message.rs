//! The text of one thread's last failure, which is where a fault becomes a message.
//!
//! It holds what must be text before it reaches the host: what a module or a source said, and what
//! a module may ask for after a service has failed.

use crate::declare::assignment::{Assignment, Rank};
use crate::error::{Error, ErrorKind};
use crate::fault::{Fault, Outcome, Subject};
use core::cell::{Cell, RefCell};
use core::fmt::{Arguments, Display};

#[derive(Default)]
pub(crate) struct Message {
    error: RefCell<Option<Error>>,
    /// It names the callback in which it arose.
    is_placed: Cell<bool>,
}

impl Message {
    #[cold]
    #[inline(never)]
    pub(crate) fn tell(&self, error: Error) -> Fault<'static> {
        let fault = Fault::Told(error.kind());
        self.error.replace(Some(error));
        self.is_placed.set(false);
        fault
    }

    /// For a failure whose subjects are not plain names and numbers.
    #[cold]
    #[inline(never)]
    pub(crate) fn word(&self, kind: ErrorKind, text: Arguments<'_>) -> Fault<'static> {
        self.tell(Error::new(kind, text))
    }

    /// The fault as the host gets it.
    #[cold]
    #[inline(never)]
    pub(crate) fn explain(&self, fault: Fault<'_>) -> Error {
        let told = matches!(fault, Fault::Told(_)).then(|| self.error.take());
        told.flatten().unwrap_or_else(|| fault.into())
    }

    /// The same failure, with `subject: ` in front.
    #[cold]
    #[inline(never)]
    pub(crate) fn within(&self, subject: &dyn Display, fault: Fault<'_>) -> Fault<'static> {
        self.tell(self.explain(fault).within(subject))
    }

    #[cold]
    #[inline(never)]
    pub(crate) fn about(&self, name: &str, fault: Fault<'_>) -> Fault<'static> {
        self.within(&Subject::Text(name), fault)
    }

    /// The same failure, led by the file and line if there are any.
    pub(crate) fn at<'a>(&self, entry: &Assignment<'_>, fault: Fault<'a>) -> Fault<'a> {
        if entry.rank == Rank::File {
            self.within(entry, fault)
        } else {
            fault
        }
    }

    /// The status for a module. The message stays here, for whoever that status reaches.
    #[inline(never)]
    pub(crate) fn status(&self, outcome: Outcome<'_>) -> i32 {
        let Err(fault) = outcome else { return 0 };
        if let Fault::Found(_) = fault {
            self.tell(fault.into());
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
        let mut fault = Fault::Told(ErrorKind::of(status));
        if self
            .error
            .borrow()
            .as_ref()
            .is_none_or(|error| error.code() != status)
        {
            let sign = Subject::Text(if status < 0 { "-" } else { "" });
            let code = Subject::Number(status.unsigned_abs() as usize);
            fault = self.tell(
                Error::new(
                    ErrorKind::Failed,
                    format_args!("failed with code {sign}{code}"),
                )
                .with_code(status),
            );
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

    /// Shows the text to `look`. It stays where it is until the next failure.
    pub(crate) fn with_text<T>(&self, look: impl FnOnce(&str) -> T) -> T {
        look(self.error.borrow().as_ref().map_or("", Error::message))
    }

    /// Runs `work`, which may fail in its own ways, and then has the same message as before.
    #[inline(never)]
    pub(crate) fn aside(&self, work: &mut dyn FnMut()) {
        if self.error.borrow().is_none() {
            work();
            *self.error.borrow_mut() = None;
            return;
        }
        let (error, is_placed) = (self.error.take(), self.is_placed.get());
        work();
        self.error.replace(error);
        self.is_placed.set(is_placed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fault::fault;

    #[test]
    fn a_failure_gains_each_context_and_a_runaway_only_its_first() {
        let message = Message::default();
        for (cause, expected) in [
            (fault!(Full, "no {}", "room"), "outer: inner: no room"),
            (fault!(TooDeep, "deep"), "inner: deep"),
        ] {
            let status = message.status(Err(cause));
            message.aside(&mut || _ = message.status(Err(fault!(Busy, "other"))));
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
