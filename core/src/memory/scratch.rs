//! Room for a result whose caller has lent no buffer.
//!
//! Unsafe: lends bytes of the arena without clearing them. A result only writes to its buffer.
#![allow(unsafe_code)]

use super::arena::{self, Arena};
use crate::declare::out::Out;
use core::marker::PhantomData;
use core::ptr::NonNull;

/// The most bytes of the result of a call that was started.
const MAX_RESULT: usize = 64 << 10;

pub(crate) struct Scratch<'a> {
    data: Option<NonNull<u8>>,
    length: usize,
    arena: PhantomData<&'a Arena>,
}

impl<'a> Scratch<'a> {
    /// With `is_needed`, as much as the limit allows. It leaves two thirds of the largest free
    /// span, for what the callback allocates and for the copy of the result.
    pub(crate) fn new(arena: &'a Arena, is_needed: bool) -> Self {
        let wanted = is_needed.then(|| (arena.largest_free(3 * MAX_RESULT) / 3).min(MAX_RESULT));
        let data = wanted.and_then(|length| arena.allocator().allocate_unset(length, 1).ok());
        Self {
            data,
            length: data.and(wanted).unwrap_or(0),
            arena: PhantomData,
        }
    }

    pub(crate) fn out(&mut self) -> Out<'_> {
        // SAFETY: this owns that many bytes, and is borrowed exclusively.
        unsafe {
            Out::over(
                self.data.unwrap_or(NonNull::dangling()).as_ptr(),
                self.length,
            )
        }
    }
}

impl Drop for Scratch<'_> {
    fn drop(&mut self) {
        if let Some(data) = self.data {
            // SAFETY: this owns the block.
            unsafe { arena::give_back(data) };
        }
    }
}
