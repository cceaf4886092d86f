//! Finding the callbacks that hold up the registry's thread.

mod accounts;
mod current;
pub mod deadline;
pub mod tally;
pub mod throttle;
pub(crate) mod timekeeper;
pub mod watchdog;
