//! Changes what a device keeps across a reboot: installed add-ons and saved settings. A power cut
//! leaves each change whole or absent.
//!
//! `modreg-service` gives these to clients as `install`, `rollback`, `save` and `unsave`.
//! `modreg-linux` reads what is written here, as part of the configuration.
#![no_std]
#![deny(unsafe_code, missing_docs)]

#[cfg(feature = "dlopen")]
#[doc(hidden)]
pub mod bundle;
#[doc(hidden)]
pub mod data;
#[cfg(feature = "dlopen")]
mod incoming;
#[cfg(feature = "dlopen")]
mod install;
mod offer;
mod settings;
#[cfg(feature = "dlopen")]
mod versions;

pub use data::DataFolders;
#[cfg(feature = "dlopen")]
pub use install::{Candidate, Update};
pub use offer::Offer;
pub use settings::Draft;
