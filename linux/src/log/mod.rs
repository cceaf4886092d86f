//! What an operator sees of the log: each module's level, and the recent lines. Not part of the interface.
#![allow(missing_docs)]

pub mod levels;
pub mod recent;
