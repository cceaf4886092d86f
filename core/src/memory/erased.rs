//! References into the host's storage that do not carry its lifetime.
//!
//! Unsafe: this is where that lifetime is erased. `Registry` and `Worker` hold the borrow, and
//! every reference made here is cut down to the borrow of a table that they lead to.
#![allow(unsafe_code)]

use core::cell::Cell;
use core::ptr::NonNull;

/// Something that lasts as long as the registry: a part of its storage, or a loan from its host.
#[repr(transparent)]
pub(crate) struct Erased<T: ?Sized + 'static>(NonNull<T>);

impl<T: ?Sized> Clone for Erased<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T: ?Sized> Copy for Erased<T> {}

impl<T: ?Sized> Erased<T> {
    /// # Safety
    /// What `value` points to stays valid, and shared, for as long as any copy of this is used.
    pub(crate) const unsafe fn new(value: *const T) -> Self {
        // SAFETY: the caller's promise.
        Self(unsafe { NonNull::new_unchecked(value.cast_mut()) })
    }

    /// The value, for as long as `table`, which holds a copy of this, is borrowed.
    pub(crate) fn held_by(table: &Cell<Option<Self>>) -> Option<&T> {
        // SAFETY: `new`'s promise.
        table.get().map(|erased| unsafe { erased.0.as_ref() })
    }
}

impl<T: ?Sized> core::ops::Deref for Erased<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: `new`'s promise.
        unsafe { self.0.as_ref() }
    }
}
