//! Typed messages between a host and module code that runs elsewhere, without a C library or a heap.
//!
//! This crate sends nothing: it turns one message into bytes and back. A host and its runner are of
//! one release, so their format is not part of the interface. That of a [`link`] is.
//!
//! ```
//! use core::mem::MaybeUninit;
//! use modreg_wire::{Outcome, ToHost, decode, encode};
//!
//! let sent = ToHost::Finish { id: 7, outcome: Outcome::of("done".into()) };
//! let mut bytes = [0; 64];
//! let length = encode(&sent, &mut bytes).unwrap();
//! let mut room = [MaybeUninit::uninit(); 4];
//! assert_eq!(decode(&bytes[..length], &mut room, &|handle| handle), Some(sent));
//! ```
#![no_std]
#![deny(unsafe_code, clippy::undocumented_unsafe_blocks)]

mod codec;
pub mod link;
mod messages;

pub use codec::{
    MAX_ITEMS, MAX_MESSAGE, MAX_NESTING, MAX_VALUES, Reader, Room, Wire, Writer, decode,
    decode_attached, encode, room_needed,
};
pub use messages::{FromHost, Mode, Outcome, Source, ToHost};
