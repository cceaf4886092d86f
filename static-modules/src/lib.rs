//! Modules that most devices want, one Cargo feature each.
//!
//! They are only declared here. `modreg::builtin!(modreg_static_modules::Crc)` links one in, and
//! `modreg::addon!` makes a `.so` of it.
#![no_std]
#![deny(unsafe_code, missing_docs, clippy::undocumented_unsafe_blocks)]

#[cfg(feature = "codec")]
mod codec;
#[cfg(feature = "crc")]
mod crc;
#[cfg(feature = "led")]
mod led;
#[cfg(feature = "log")]
mod log;
#[cfg(any(feature = "led", feature = "log", feature = "sys", feature = "thermal"))]
mod os;
#[cfg(feature = "sys")]
mod sys;
#[cfg(feature = "thermal")]
mod thermal;
#[cfg(feature = "log")]
mod timestamp;

#[cfg(feature = "codec")]
pub use codec::Codec;
#[cfg(feature = "crc")]
pub use crc::Crc;
#[cfg(feature = "led")]
pub use led::Led;
#[cfg(feature = "log")]
pub use log::Log;
#[cfg(feature = "sys")]
pub use sys::Sys;
#[cfg(feature = "thermal")]
pub use thermal::Thermal;
