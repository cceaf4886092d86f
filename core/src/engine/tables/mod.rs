//! The state of a registry. A table has private fields, keeps its own invariants, never names the
//! rest of the engine and never runs a callback.

pub(crate) mod config;
mod earliest;
pub(crate) mod functions;
pub(crate) mod hooks;
pub(crate) mod host_keys;
pub(crate) mod job;
pub(crate) mod jobs;
pub(crate) mod leftovers;
pub(crate) mod listeners;
pub(crate) mod message;
pub(crate) mod modules;
pub(crate) mod objects;
pub(crate) mod overlay;
pub(crate) mod overrides;
pub(crate) mod plan;
pub(crate) mod shared;
