//! Add-ons in the RAM of a Cortex-M microcontroller, with no operating system and no heap.
//!
//! A firmware names one of two loaders, and links only that one:
//!
//! | | |
//! | --- | --- |
//! | [`Once`] | gives an entry for `Registry::add`. The add-on stays for good. |
//! | [`Loader`] | is a source for `Registry::set_source`: load, dependencies, unload, and reload with rollback. |
//!
//! Both check a whole [`File`] before they write to RAM, and so before any of it runs.
#![deny(missing_docs)]

mod device;
mod flaw;
mod image;
mod layout;
mod loader;
mod once;
mod placed;
mod processor;

pub use device::{Device, File};
pub use image::Image;
pub use loader::{Files, Loader};
pub use once::Once;
pub use processor::Processor;
