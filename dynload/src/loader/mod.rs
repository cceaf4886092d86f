//! From a request to mapped code.

mod admission;
mod ahead;
mod clashes;
pub mod deps;
mod examine;
pub mod ext_entry;
pub(crate) mod identity;
pub mod image;
pub mod isolation;
pub(crate) mod library;
pub(crate) mod linking;
mod mistakes;
mod note;
mod opening;
mod owners;
mod parts;
mod private;
mod run_path;
mod search;
pub(crate) mod source;
pub mod standalone;
mod stubs;
pub mod system;
pub(crate) mod table;
mod verified;
mod window;
