//! Room for a result whose caller has lent no buffer.
//!
//! Unsafe: lends bytes without clearing them. A result only writes to its buffer.
#![allow(unsafe_code)]

use super::arena::{self, Arena};
use super::loans::Spare;
use crate::declare::extent::MAX_RESULT;
use crate::declare::out::Out;
use core::ptr::NonNull;

/// The most bytes of a result in the arena.
const MAX_IN_ARENA: usize = 64 << 10;

/// A block of the arena, or none.
struct Scratch(Option<NonNull<u8>>, usize);

impl Scratch {
    /// With `is_needed`, as much as the limit allows. It leaves two thirds of the largest free
    /// span, for what the callback allocates and for the copy of the result.
    fn new(arena: &Arena, is_needed: bool) -> Self {
        let wanted =
            is_needed.then(|| (arena.largest_free(3 * MAX_IN_ARENA) / 3).min(MAX_IN_ARENA));
        let data = wanted.and_then(|length| arena.allocator().allocate_unset(length, 1).ok());
        Self(data, data.and(wanted).unwrap_or(0))
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if let Some(data) = self.0 {
            // SAFETY: this owns the block.
            unsafe { arena::give_back(data) };
        }
    }
}

/// Lends `work` a result of up to `capacity` bytes: in the platform's pages, or else in the arena.
#[inline(always)]
pub(crate) fn with_scratch<T>(
    arena: &Arena,
    capacity: usize,
    work: impl FnOnce(&mut Out<'_>) -> T,
) -> T {
    let mut spare = (capacity > 0).then(Spare::take).flatten();
    let scratch = Scratch::new(arena, capacity > 0 && spare.is_none());
    let (start, length) = match &spare {
        Some(spare) => (spare.start, MAX_RESULT),
        None => (scratch.0.unwrap_or(NonNull::dangling()), scratch.1),
    };
    // SAFETY: one of the two owns that many bytes, and `work` can keep nothing that borrows them.
    let mut out = unsafe { Out::over(start.as_ptr(), length.min(capacity)) };
    let result = work(&mut out);
    if let Some(spare) = &mut spare {
        spare.used = out.used() as usize;
    }
    result
}
