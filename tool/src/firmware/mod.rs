//! A microcontroller's firmware, from its ELF file.

pub mod check;
pub mod flash;
