//! modreg on a microcontroller, without `std` or a heap.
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
