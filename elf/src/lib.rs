//! Reads and checks ELF files of any class and byte order, through their program headers.
//!
//! It reads through [`Bytes`] and maps nothing, so a file that shrinks meanwhile cannot raise a
//! signal. Only [`ram`], which loads add-ons on a microcontroller, is part of the interface. The rest
//! serves the other modreg crates.
#![no_std]
#![deny(unsafe_code, clippy::undocumented_unsafe_blocks)]

mod check;
mod dynamic;
mod fields;
mod file;
mod float;
mod machine;
#[doc(hidden)]
pub mod musl;
#[doc(hidden)]
pub mod names;
pub mod ram;
mod run_path;
#[cfg(feature = "signatures")]
#[doc(hidden)]
pub mod signify;
mod stub;

#[doc(hidden)]
pub use dynamic::{Dynamic, Relocation, Symbol, is_standard_cxx};
#[doc(hidden)]
pub use fields::{Bytes, Fields};
#[doc(hidden)]
pub use file::{Elf, NoteAt, Segment};
#[doc(hidden)]
pub use float::FloatAbi;
#[doc(hidden)]
pub use machine::{Libc, Machine};
#[doc(hidden)]
pub use run_path::{RunPath, WithOrigin};
#[doc(hidden)]
pub use stub::Stub;
