//! The buffers that callbacks write their results to.

use crate::heap::Block;
use core::cell::Cell;
use modreg::MAX_RESULT;
use modreg_linux::sys::{KEPT, Region};

/// Keeps one large buffer between callbacks. Only the pages that are written take memory.
pub struct Results(Cell<Region>);

/// Bytes for one result. They are not cleared.
pub enum Buffer {
    Small(Block),
    Large(Region),
}

impl Results {
    /// The first buffer is mapped before the key `memory` applies, which is raised by its size.
    pub fn new() -> Self {
        Self(Cell::new(Region::sparse(MAX_RESULT).unwrap_or_default()))
    }

    pub fn size(&mut self) -> usize {
        self.0.get_mut().len()
    }

    /// A buffer and its capacity. That is less than was asked for if the address space is short.
    pub fn take(&self, capacity: u32) -> Option<(Buffer, u32)> {
        let large = || match self.0.take() {
            kept if kept.is_empty() => Region::sparse(MAX_RESULT).ok(),
            kept => Some(kept),
        };
        if let Some(region) = (capacity as usize > KEPT).then(large).flatten() {
            return Some((Buffer::Large(region), capacity.min(MAX_RESULT as u32)));
        }
        let capacity = capacity.min(KEPT as u32);
        Some((Buffer::Small(Block::unset((capacity, 8))?), capacity))
    }

    /// `used` is how much of the buffer may have been written.
    pub fn give_back(&self, buffer: Buffer, used: u32) {
        if let Buffer::Large(mut region) = buffer {
            if used as usize > KEPT {
                region.trim();
            }
            self.0.set(region);
        }
    }
}

impl Buffer {
    pub fn address(&mut self) -> *mut u8 {
        match self {
            Self::Small(block) => block.address().cast(),
            Self::Large(region) => region.as_mut_ptr(),
        }
    }
}
