//! modreg on a microcontroller, without `std` or a heap.
//!
//! | Feature | Adds |
//! | --- | --- |
//! | `embassy` | `embassy::Host`, which runs a registry as one Embassy task |
//! | `flash` | `flash::Saved`, for settings that outlast a reset |
//! | `link` | `Link`, which offers the modules to a Linux board |
//! | `defmt` | logging through defmt |
#![no_std]
#![deny(unsafe_code, missing_docs, clippy::undocumented_unsafe_blocks)]

#[cfg(feature = "embassy")]
pub mod embassy;
#[cfg(feature = "flash")]
pub mod flash;
#[cfg(feature = "link")]
mod link;

#[cfg(feature = "link")]
pub use link::Link;
