//! Editing, history and completion, for a shell on a terminal.
//!
//! The crates that do this without a heap do not fit: `noline` has no completion and waits for its
//! input, and `embedded-cli` completes only fixed commands and keeps every line in its history.

mod history;
mod keys;
pub(crate) mod line;
pub(crate) mod screen;

/// Shows its second argument each word that the last word of a line may become.
pub(crate) type Complete<'c> = &'c mut dyn FnMut(&str, &mut dyn FnMut(&str));
