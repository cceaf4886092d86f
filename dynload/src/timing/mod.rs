//! Finding the callbacks that hold up the registry's thread.

mod current;
pub(crate) mod keeper;
pub mod sentry;
