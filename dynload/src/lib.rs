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
#[doc(hidden)]
pub mod elf;
#[doc(hidden)]
pub mod ini;
mod reactor;
#[doc(hidden)]
pub mod sys;

pub use config::{MAX_CONFIG_FILE, read_config, read_config_in};
pub use reactor::Reactor;
#[doc(hidden)]
pub use sys::Files;
pub use sys::MAX_PATH;

macro_rules! with_dlopen {
    ($($item:item)*) => { $(#[cfg(feature = "dlopen")] $item)* };
}

with_dlopen! {
    mod crash;
    #[doc(hidden)]
    pub mod deps;
    mod library;
    mod loader;
    mod origin;
    mod quarantine;
    mod seal;
    mod search;
    mod signature;

    pub use loader::{Loader, MAX_ADDON_FILE};
    pub use quarantine::forgive;
}
