//! Turns files into modules for a [`modreg::Registry`] on Linux, without `std` or a heap.
//!
//! - [`Loader`] finds, checks and opens `.so` add-ons.
//! - [`read_config`] reads INI files.
//! - [`Reactor`] gives modules timers, watches and wakes, through one descriptor.
//! - [`Timekeeper`] names the callbacks that are slow or hang.
//!
//! ```no_run
//! use modreg::{Parts, Registry, Storage};
//! use modreg_dynload::{Loader, read_config};
//!
//! // SAFETY: only the firmware's own folders are configured, and they hold sound add-ons.
//! let loader: Loader = unsafe { Loader::full() };
//! let mut storage: Storage = Storage::new();
//! Registry::scope(&mut storage, &Parts::ALL, |registry| {
//!     registry.set_source(&loader);
//!     registry.read_config(|config| read_config(config, "/etc/board.ini"))?;
//!     registry.start()?;
//!     registry.load("counter")
//! })?;
//! # Ok::<(), modreg::Error>(())
//! ```
#![no_std]
#![deny(unsafe_code, missing_docs, clippy::undocumented_unsafe_blocks)]

mod config;
#[cfg(feature = "dlopen")]
mod loader;
mod reactor;
#[cfg(feature = "dlopen")]
mod recovery;
#[doc(hidden)]
pub mod sys;
mod timing;
#[cfg(feature = "dlopen")]
mod trust;

pub use config::files::{MAX_CONFIG_FILE, read_config};
#[cfg(feature = "dlopen")]
pub use loader::{isolation::Isolator, source::Loader, table::MAX_ADDON_FILE};
pub use reactor::Reactor;
#[cfg(feature = "dlopen")]
pub use recovery::quarantine::forgive;
pub use sys::MAX_PATH;
pub use timing::keeper::Timekeeper;
#[doc(hidden)]
pub use {config::saved, config::shelf, config::users, timing::sentry, timing::throttle};

#[cfg(feature = "dlopen")]
#[doc(hidden)]
pub use {
    config::deps, loader::isolation, loader::lone, loader::system,
    recovery::quarantine::check_state_dir, recovery::threads::create as __create_thread,
    trust::install, trust::signature::check_keys,
};
#[doc(hidden)]
pub use {config::files::read_config_in, config::ini, modreg_elf as elf, sys::Files};

/// Without the feature `dlopen` there are no add-ons whose threads could be watched.
#[cfg(not(feature = "dlopen"))]
#[macro_export]
macro_rules! watch_threads {
    () => {};
}
