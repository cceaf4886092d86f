//! Reads and checks ELF files of any class and byte order, through their program headers.
//!
//! It reads through [`Bytes`] and maps nothing, so a file that shrinks meanwhile cannot raise a
//! signal. It serves the other modreg crates, and is not part of the interface.
#![no_std]
#![forbid(unsafe_code)]

mod check;
mod dynamic;
mod fields;
mod file;
mod float;
mod machine;
pub mod musl;
pub mod names;
mod run_path;
mod stub;

pub use dynamic::{Dynamic, Relocation, Symbol, is_standard_cxx};
pub use fields::{Bytes, Fields};
pub use file::{Elf, NoteAt, Segment};
pub use float::FloatAbi;
pub use machine::{Libc, Machine};
pub use run_path::{RunPath, WithOrigin};
pub use stub::Stub;
