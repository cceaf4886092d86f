//! From a request to mapped code.

mod clashes;
pub mod deps;
pub mod ext_entry;
pub mod isolation;
pub(crate) mod library;
mod linking;
mod note;
mod private;
mod search;
pub(crate) mod source;
pub mod standalone;
mod stubs;
pub mod system;
pub(crate) mod table;
mod window;
