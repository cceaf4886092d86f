//! `libmodreg.a` for a microcontroller. `modreg_firmware.h` says which functions of `modreg_host.h`
//! it has, and documents its own.
//!
//! Unsafe throughout: each function adopts pointers from C, under the contract in its header.
#![no_std]
#![deny(clippy::undocumented_unsafe_blocks)]
#![allow(clippy::missing_safety_doc)]

#[path = "../../src/calls.rs"]
mod calls;
#[path = "../../src/changes.rs"]
mod changes;
#[path = "../../src/events.rs"]
mod events;
#[path = "../../src/foreign.rs"]
mod foreign;
mod host;
#[path = "../../src/inspect.rs"]
mod inspect;
mod link;
mod platform;
mod registry;

modreg::runtime!();
