//! The registry's insides.
//!
//! The tables live in the caller's storage and never move. Modules and host callbacks can re-enter
//! at any point, so the tables are only ever shared, with a `Cell` for each field. Lifetimes are
//! erased to `'static` in here; the public types put the storage's lifetime back.

pub(crate) mod addons;
pub(crate) mod call;
pub(crate) mod events;
mod hosted;
mod index;
pub(crate) mod instances;
mod kinds;
mod lifecycle;
pub(crate) mod objects;
pub(crate) mod overrides;
mod reconfigure;
pub(crate) mod reload;
mod request;
mod resolve;
pub(crate) mod services;
pub(crate) mod settings;
mod tables;

pub(crate) use hosted::Hosted;
pub(crate) use tables::*;
