//! The stock `board`.
#![no_std]
#![no_main]

modreg_board::main!();
