//! What a [`modreg::Registry`] needs of Linux, without `std` or a heap.
//!
//! - [`Reactor`] gives modules timers, watches and wakes, through one descriptor.
//! - [`Timekeeper`] names the callbacks that are slow or hang.
//! - [`SealedBuffer`] and [`Mapping`] pass bytes as a descriptor, without a copy.
//!
//! A host takes the first two from `modreg_dynload`. The hidden modules, with the system calls and the reader of
//! configuration files, serve the other modreg crates.
#![no_std]
#![deny(unsafe_code, missing_docs, clippy::undocumented_unsafe_blocks)]

#[cfg(feature = "std")]
extern crate std;

#[doc(hidden)]
pub mod config;
#[doc(hidden)]
pub mod durable;
pub mod keys;
#[doc(hidden)]
pub mod log;
#[doc(hidden)]
pub mod notify;
mod reactor;
#[doc(hidden)]
pub mod sys;
mod timing;

pub use reactor::Reactor;
pub use sys::sealed::{Mapping, SealedBuffer};
pub use timing::timekeeper::Timekeeper;
#[doc(hidden)]
pub use timing::{deadline, tally, throttle, watchdog};
