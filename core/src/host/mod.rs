//! The host's side: the types that a program holds, and the table of services that it gives to
//! its modules. Here the storage's lifetime is put back on all that the engine lends.

pub(crate) mod activity;
pub(crate) mod backend_calls;
mod backend_thunks;
pub(crate) mod bound;
pub(crate) mod builtins;
mod caller;
mod changes;
mod events;
mod foreign;
mod given;
mod handlers;
pub(crate) mod info;
mod layout;
mod loan;
pub(crate) mod parts;
pub(crate) mod registry;
mod remote;
pub(crate) mod session;
mod start;
pub(crate) mod storage;
pub(crate) mod thunks;
pub(crate) mod worker;
