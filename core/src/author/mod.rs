//! Writing a module in safe Rust.
//!
//! Unsafe throughout: this is the module's half of the C ABI. Its soundness rests on the host keeping the
//! contracts of `modreg.h`, and on the note and the callbacks coming from one declaration.
#![allow(unsafe_code)]

#[cfg(feature = "std")]
pub(crate) mod blocking;
#[cfg(feature = "std")]
pub(crate) mod causes;
pub(crate) mod context;
pub(crate) mod convert;
pub(crate) mod deferred;
#[cfg(target_os = "linux")]
mod descriptor;
pub(crate) mod events;
pub(crate) mod failure;
pub(crate) mod field;
pub(crate) mod folders;
#[cfg(feature = "embedded-hal")]
mod hal;
pub(crate) mod import;
pub(crate) mod inbox;
pub(crate) mod layout;
pub(crate) mod logging;
mod macros;
pub(crate) mod output;
#[cfg(feature = "alloc")]
mod owned;
pub(crate) mod param;
pub(crate) mod runtime;
pub(crate) mod scope;
mod sections;
#[cfg(feature = "serde")]
pub(crate) mod structured;
pub(crate) mod task;
pub(crate) mod thunk;
mod wait;
