//! What a [`modreg::Registry`] needs of Linux, without `std` or a heap.
//!
//! - [`read_config`] reads INI files.
//! - [`Reactor`] gives modules timers, watches and wakes, through one descriptor.
//! - [`Timekeeper`] names the callbacks that are slow or hang.
//!
//! A host takes these three from `modreg_dynload`. The hidden modules serve the other modreg crates.
#![no_std]
#![deny(unsafe_code, missing_docs, clippy::undocumented_unsafe_blocks)]

#[doc(hidden)]
pub mod config;
mod reactor;
#[doc(hidden)]
pub mod sys;
mod timing;

pub use config::files::read_config;
pub use reactor::Reactor;
pub use timing::timekeeper::Timekeeper;
#[doc(hidden)]
pub use timing::{deadline, throttle};
