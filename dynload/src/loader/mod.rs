//! From a request to mapped code.

mod clashes;
pub mod isolation;
pub(crate) mod library;
mod linking;
pub mod lone;
mod note;
mod private;
mod search;
pub(crate) mod source;
mod stubs;
pub mod system;
pub(crate) mod table;
mod window;
