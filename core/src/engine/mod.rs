//! The registry's insides.
//!
//! - [`tables`] hold the state. Each keeps its own invariants, and runs no callback.
//! - [`run`] is what happens while modules run: calls, requests, objects and events.
//! - [`change`] is what starts and stops them, all or nothing.
//! - [`addons`] finds them in the sources.
//!
//! Modules and host callbacks can come back in at any point, so the tables are only ever shared.
//! Only the gate is `unsafe`.

pub(crate) mod addons;
pub(crate) mod change;
pub(crate) mod linked_parts;
pub(crate) mod run;
pub(crate) mod tables;
