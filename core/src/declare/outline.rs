//! The words of a note, which come before its records.

use super::abi;
use crate::fault::{Fault, fault};

/// The largest note, in bytes.
pub const MAX_NOTE: usize = 65_535;
/// The strictest alignment of a block of state.
pub(crate) const MAX_ALIGN: u32 = 4096;
/// The size of the fixed fields in this version of the ABI.
pub(crate) const FIXED_SIZE: usize = 16;
/// Every module has shared and local state, before that of its classes.
pub(crate) const MODULE_STATES: usize = 2;

/// The fixed fields, by their offsets.
#[derive(Clone, Copy)]
pub(crate) enum Field {
    FixedSize = 0,
    Abi = 4,
    Flags = 8,
    States = 12,
}

/// Zero if the note is too short.
const fn word(bytes: &[u8], at: usize) -> u32 {
    match bytes.split_at_checked(at) {
        Some((_, &[a, b, c, d, ..])) => u32::from_ne_bytes([a, b, c, d]),
        _ => 0,
    }
}

impl Field {
    pub(crate) const fn of(self, bytes: &[u8]) -> u32 {
        word(bytes, self as usize)
    }
}

/// Where the size and alignment of a block of state lie. The records follow the last.
const fn state_at(bytes: &[u8], index: usize) -> usize {
    let pairs = index.saturating_mul(size_of::<[u32; 2]>());
    pairs.saturating_add(Field::FixedSize.of(bytes) as usize)
}

/// Size and alignment of a block of state.
pub(crate) const fn state(bytes: &[u8], index: usize) -> (u32, u32) {
    let at = state_at(bytes, index);
    (word(bytes, at), word(bytes, at + size_of::<u32>()))
}

pub(crate) const fn records_at(bytes: &[u8]) -> usize {
    state_at(bytes, Field::States.of(bytes) as usize)
}

pub(crate) fn unsupported_abi(version: u32) -> Fault<'static> {
    fault!(OtherAbi, version as usize, abi::VERSION as usize)
}
