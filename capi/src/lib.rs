//! `libmodreg.a`. `include/modreg_host.h` and `include/ext.h` document every function.
//!
//! Unsafe throughout: each function adopts pointers from C, under the contract in its header.
#![no_std]
#![deny(clippy::undocumented_unsafe_blocks)]
#![allow(clippy::missing_safety_doc)]

mod calls;
mod changes;
mod clock;
mod events;
#[cfg(feature = "dlopen")]
mod ext;
mod foreign;
mod host;
mod inspect;
#[cfg(feature = "dlopen")]
mod links;
mod registry;
mod service;
mod testing;

modreg::runtime!();
