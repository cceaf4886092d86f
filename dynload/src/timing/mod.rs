//! Finding the callbacks that hold up the registry's thread.

mod accounts;
mod current;
pub(crate) mod keeper;
pub mod sentry;
pub mod throttle;
