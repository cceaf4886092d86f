//! Text files: the configuration, and lists of dependencies.

#[cfg(feature = "dlopen")]
pub mod deps;
pub(crate) mod files;
pub mod ini;
pub mod saved;
pub mod shelf;
pub mod users;
