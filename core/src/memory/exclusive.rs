//! The right to free retired blocks.
//!
//! Unsafe: turns the borrow checker's word into that right.
#![allow(unsafe_code)]

use super::arena::Arena;
use super::reserve::Reserve;

/// The only way to `T`, whose tables hold the slots of one arena. A borrow from any of those slots
/// is a borrow of this, so none is left when it is borrowed mutably.
pub(crate) struct Exclusive<'a, T> {
    tables: &'a T,
    arena: &'a Arena,
}

impl<'a, T> Exclusive<'a, T> {
    /// # Safety
    /// While this exists, no borrow from a slot of the arena is kept across a call of `sweep`,
    /// other than through this.
    pub(crate) unsafe fn new(tables: &'a T, arena: &'a Arena) -> Self {
        Self { tables, arena }
    }

    pub(crate) fn get(&self) -> &T {
        self.tables
    }

    pub(crate) fn sweep(&mut self) {
        // SAFETY: `new`'s promise, and this is borrowed mutably.
        unsafe { self.arena.sweep() }
    }

    /// Runs `work` with a reserve in the arena.
    pub(crate) fn with_reserve<R>(&mut self, work: impl FnOnce(&mut Self, &Reserve<'_>) -> R) -> R {
        self.sweep();
        Reserve::during(self.arena, |reserve| work(self, reserve))
    }
}
