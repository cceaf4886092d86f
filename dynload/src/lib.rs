//! Turns files into modules for a [`modreg::Registry`] on Linux, without `std` or a heap.
//!
//! - [`Loader`] finds, checks and opens `.so` add-ons.
//! - [`read_config`] reads INI files.
//! - [`Reactor`] gives modules timers, watches and wakes, through one descriptor.
//!
//! ```no_run
//! use modreg::{Registry, Storage};
//! use modreg_dynload::{Loader, read_config};
//!
//! // SAFETY: only the firmware's own folders are configured, and they hold sound add-ons.
//! let loader: Loader = unsafe { Loader::full() };
//! let mut storage: Storage = Storage::new();
//! let mut registry = Registry::new(&mut storage);
//! registry.set_source(&loader);
//! registry.read_config(|config| read_config(config, "/etc/board.ini"))?;
//! registry.start()?;
//! registry.load("counter")?;
//! # Ok::<(), modreg::Error>(())
//! ```
#![no_std]
#![deny(unsafe_code, missing_docs, clippy::undocumented_unsafe_blocks)]

mod config;
#[cfg(feature = "dlopen")]
mod crash;
#[cfg(feature = "dlopen")]
#[doc(hidden)]
pub mod deps;
#[doc(hidden)]
pub mod elf;
#[doc(hidden)]
pub mod ini;
#[cfg(feature = "dlopen")]
mod library;
#[cfg(feature = "dlopen")]
mod loader;
#[cfg(feature = "dlopen")]
mod origin;
#[cfg(feature = "dlopen")]
mod quarantine;
mod reactor;
#[cfg(feature = "dlopen")]
mod seal;
#[cfg(feature = "dlopen")]
mod search;
#[cfg(feature = "dlopen")]
mod signature;
#[doc(hidden)]
pub mod sys;
#[cfg(feature = "dlopen")]
mod window;

#[doc(hidden)]
pub use config::read_config_in;
pub use config::{MAX_CONFIG_FILE, read_config};
#[cfg(feature = "dlopen")]
pub use loader::{Loader, MAX_ADDON_FILE};
#[cfg(feature = "dlopen")]
#[doc(hidden)]
pub use quarantine::check_state_dir;
#[cfg(feature = "dlopen")]
pub use quarantine::forgive;
pub use reactor::Reactor;
#[cfg(feature = "dlopen")]
#[doc(hidden)]
pub use signature::check_keys;
#[doc(hidden)]
pub use sys::Files;
pub use sys::MAX_PATH;
