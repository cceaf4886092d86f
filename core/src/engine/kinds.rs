//! Kinds: the sets of methods that let a host use a class that it has never heard of.

use super::Core;
use crate::text::{Str, cut};
use crate::{Error, Note, Signature, error};

const STANDARD: [&str; 3] = [
    "logger.log(level:l, module:s, message:s)",
    "encoder.encode(data:s) -> s",
    "encoder.decode(text:s) -> s",
];

impl Core {
    /// Checks that each class of `note` has the methods of its kind.
    pub(crate) fn check_kinds(&self, note: Note<'static>) -> Result<(), Error> {
        for class in note.classes().filter(|class| !class.kind().is_empty()) {
            let (module, name, kind) = (Str(note.name()), Str(class.name()), Str(class.kind()));
            let all = STANDARD
                .into_iter()
                .chain(self.config().all("class_kind"))
                .map(|line| cut(line, b'.'));
            let mut wanted = all
                .filter(|line| line.0 == kind.0)
                .map(|line| Signature::trusted(line.1))
                .peekable();
            if wanted.peek().is_none() {
                return Err(error!(
                    Unsupported,
                    "{module}.{name}: this host has no kind {kind}: define it with class_kind"
                ));
            }
            let lacks = |wanted: &Signature<'_>| {
                !class
                    .methods()
                    .any(|(has, _)| has.name() == wanted.name() && has.same_types(wanted))
            };
            if let Some(method) = wanted.find(lacks) {
                return Err(error!(
                    Invalid,
                    "{module}.{name}: a {kind} needs the method {method}"
                ));
            }
        }
        Ok(())
    }
}
