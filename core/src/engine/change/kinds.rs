//! Kinds: the sets of methods that let a host use a class that it has never heard of.

use crate::declare::core_keys::CLASS_KIND;
use crate::declare::note::Note;
use crate::declare::signature::Signature;
use crate::engine::run::thread::Thread;
use crate::fault::{Outcome, Subject, fault};
use crate::text::cut;

const STANDARD: [&str; 3] = [
    "logger.log(level:l, module:s, message:s)",
    "encoder.encode(data:s) -> s",
    "encoder.decode(text:s) -> s",
];

/// Checks that each class of `note` has the methods of its kind.
pub(crate) fn check<'a>(thread: &'a Thread, note: Note<'a>) -> Outcome<'a> {
    for class in note.classes().filter(|class| !class.kind().is_empty()) {
        let lines = STANDARD
            .into_iter()
            .chain(thread.entries().all(&CLASS_KIND));
        let mut methods = lines
            .map(|line| cut(line, b'.'))
            .filter(|(kind, _)| *kind == class.kind())
            .peekable();
        let is_missing = |wanted: Signature<'_>| {
            !class.methods().any(|(has, _)| {
                has.name() == wanted.name() && has.same_types(&wanted) && !has.is_deferred()
            })
        };
        let fault = if methods.peek().is_none() {
            fault!(UnknownKind, class.kind())
        } else if let Some((kind, method)) =
            methods.find(|(_, method)| Signature::parse(method).is_none_or(is_missing))
        {
            fault!(KindLacksMethod, kind, method)
        } else {
            continue;
        };
        let [module, name] = [note.name(), class.name()].map(Subject::Text);
        return Err(thread
            .message()
            .within(&format_args!("{module}.{name}"), fault));
    }
    Ok(())
}
