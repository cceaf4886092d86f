//! Changes what a device keeps across a reboot: installed releases and saved settings. A power cut
//! leaves each change whole or absent.
//!
//! `modreg-service` gives these to clients as `install`, `rollback`, `save` and the like.
//! `modreg-linux` reads what is written here, as part of the configuration.
#![no_std]
#![deny(unsafe_code, missing_docs)]

#[cfg(feature = "dlopen")]
#[doc(hidden)]
pub mod bundle;
#[doc(hidden)]
pub mod data;
mod libraries;
mod offer;
#[cfg(feature = "dlopen")]
mod release;
mod settings;

pub use data::DataFolders;
pub use offer::Offer;
#[cfg(feature = "dlopen")]
pub use release::{Candidate, Options, Outcome, Prober, Progress, Releases, Row, Update};
pub use settings::Draft;
