//! The host's side: the types that a program holds, and the table of services that it gives to
//! its modules. Here the storage's lifetime is put back on all that the engine lends.

pub(crate) mod activity;
pub(crate) mod bound;
mod caller;
mod changes;
mod events;
pub(crate) mod guest;
pub(crate) mod info;
mod job_thunks;
mod layout;
mod loan;
pub(crate) mod parts;
pub(crate) mod proxy_thunks;
pub(crate) mod registry;
pub(crate) mod session;
mod start;
pub(crate) mod storage;
pub(crate) mod thunks;
pub(crate) mod worker;
