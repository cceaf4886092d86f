//! The one seam between the engine and a module's code.
//!
//! The engine holds an [`Image`](image::Image) and asks it for callbacks. Only this folder knows
//! whether those were linked in, or come from a [`Source`](source::Source) in either form.

pub(crate) mod builtins;
pub(crate) mod entry;
pub(crate) mod image;
mod legacy;
pub(crate) mod reaction;
pub(crate) mod source;
