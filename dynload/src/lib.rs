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

pub mod keys;
#[cfg(feature = "dlopen")]
mod loader;
#[cfg(feature = "dlopen")]
mod recovery;
#[cfg(feature = "dlopen")]
mod trust;

use modreg::{ConfigWriter, Error};
use modreg_linux::sys::Files;

#[cfg(feature = "dlopen")]
pub use loader::{
    identity::RESERVED_NAMES, isolation::Isolator, source::Loader, table::MAX_ADDON_FILE,
};
pub use modreg_linux::{Reactor, Timekeeper};
#[cfg(feature = "dlopen")]
pub use recovery::quarantine::forgive;

#[cfg(feature = "dlopen")]
#[doc(hidden)]
pub use {
    loader::deps,
    loader::ext_entry,
    loader::image,
    loader::isolation,
    loader::library::own_machine,
    loader::linking::lends as shares_symbols,
    loader::standalone,
    loader::system,
    recovery::quarantine::{Record, check_state_dir, record_against},
    recovery::threads::create as __create_thread,
    trust::contents,
    trust::manifest,
    trust::signature::check_by as check_signature,
    trust::signature::check_keys,
    trust::signature::verify as verify_signature,
};

/// Reads the INI file at `path`, and then each `*.ini` in `conf_dir`, in name order. It adds
/// what is installed in `install_dir`, and the settings that are saved in `state_dir`.
///
/// `path` may be empty. Pass this to `Registry::read_config` or `reconfigure`.
///
/// # Errors
/// `NotFound` if there is no file at `path`, and `System` if a file or folder cannot be read.
/// `Setting` for a malformed line, a bad value of a host key, or more than 256 files in `conf_dir`.
/// `Full` if the arena has no room.
pub fn read_config(config: &mut ConfigWriter<'_>, path: &str) -> Result<(), Error> {
    read_config_in(Files::default(), config, path)
}

/// Like [`read_config`], inside the image of a device.
#[doc(hidden)]
pub fn read_config_in(
    files: Files<'_>,
    config: &mut ConfigWriter<'_>,
    path: &str,
) -> Result<(), Error> {
    let known = config.config().keys();
    keys::declare(known);
    known.declare(&keys::isolate::TABLE);
    modreg_linux::config::files::read(files, config, path)
}

/// Without the feature `dlopen` there are no add-ons whose threads could be watched.
#[cfg(not(feature = "dlopen"))]
#[macro_export]
macro_rules! watch_threads {
    () => {};
}
