//! What lies between the engine and a module's code.
//!
//! The engine holds an [`Image`](image::Image) and asks it for callbacks. Only this folder knows
//! whether those were linked in, come from a [`Source`](source::Source), or have a
//! [`Backend`](backend::Backend).

pub(crate) mod backend;

pub(crate) mod entry;
pub(crate) mod image;
pub(crate) mod reaction;
pub(crate) mod remote;
pub(crate) mod services;
pub(crate) mod source;
