//! The host's side: the types that a program holds, and the table of services that it gives to
//! its modules. Here the storage's lifetime is put back on all that the engine lends.

pub(crate) mod activity;
pub(crate) mod bound;
pub(crate) mod info;
pub(crate) mod parts;
pub(crate) mod registry;
pub(crate) mod session;
pub(crate) mod storage;
mod thunks;
pub(crate) mod worker;
