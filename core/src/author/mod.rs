//! Writing a module in safe Rust.
//!
//! Unsafe throughout: this is the module's half of the C ABI. It rests on the host keeping the
//! contracts of `modreg.h`, and on the note and the callbacks coming from one declaration.
#![allow(unsafe_code)]

#[cfg(feature = "std")]
pub(crate) mod blocking;
pub(crate) mod context;
pub(crate) mod deferred;
pub(crate) mod events;
pub(crate) mod failure;
pub(crate) mod field;
pub(crate) mod inbox;
pub(crate) mod layout;
mod macros;
pub(crate) mod output;
pub(crate) mod param;
pub(crate) mod runtime;
pub(crate) mod scope;
pub(crate) mod task;
pub(crate) mod thunk;
mod wait;
