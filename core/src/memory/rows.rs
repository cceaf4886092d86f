//! References into the host's storage that do not carry its lifetime.
//!
//! Unsafe: this is where that lifetime is erased. `Registry` and `Worker` hold the borrow, and
//! every reference made here is cut down to the borrow of a table that they lead to.
#![allow(unsafe_code)]

use core::cell::Cell;
use core::mem::MaybeUninit;
use core::ptr::NonNull;

/// Something that lasts as long as the registry: a part of its storage, or a loan from its host.
#[repr(transparent)]
pub(crate) struct Resident<T: ?Sized + 'static>(NonNull<T>);

impl<T: ?Sized> Clone for Resident<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T: ?Sized> Copy for Resident<T> {}

impl<T: ?Sized> Resident<T> {
    /// # Safety
    /// What `value` points to stays valid, and shared, for as long as any copy of this is used.
    pub(crate) const unsafe fn new(value: *const T) -> Self {
        // SAFETY: the caller's promise.
        Self(unsafe { NonNull::new_unchecked(value.cast_mut()) })
    }

    /// The value, for as long as `table`, which holds a copy of this, is borrowed.
    pub(crate) fn held_by(table: &Cell<Option<Self>>) -> Option<&T> {
        // SAFETY: `new`'s promise.
        table.get().map(|resident| unsafe { resident.0.as_ref() })
    }
}

impl<T: ?Sized> core::ops::Deref for Resident<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: `new`'s promise.
        unsafe { self.0.as_ref() }
    }
}

/// The rows of a table. Each is written when it is first needed, so the pages of the rest cost
/// nothing. A row never moves, and is never dropped.
pub(crate) struct Rows<T> {
    start: NonNull<T>,
    length: Cell<u16>,
    capacity: u16,
}

impl<T> Rows<T> {
    /// # Safety
    /// Nothing else uses `room` for as long as this is used.
    pub(crate) unsafe fn new(room: &mut [MaybeUninit<T>]) -> Self {
        let capacity = room.len().try_into().unwrap_or(u16::MAX);
        Self {
            start: NonNull::from(room).cast(),
            length: Cell::new(0),
            capacity,
        }
    }

    pub(crate) fn capacity(&self) -> usize {
        self.capacity.into()
    }

    /// Adds the row that `make` gives for its index, unless the table is full.
    pub(crate) fn push(&self, make: impl FnOnce(u16) -> T) -> Option<&T> {
        let row = make(self.length.get());
        let index = Some(self.length.get()).filter(|&index| index < self.capacity)?;
        self.length.set(index + 1);
        // SAFETY: the place is inside the room, and past every slice that `deref` has given.
        unsafe {
            let place = self.start.add(index.into());
            place.write(row);
            Some(place.as_ref())
        }
    }

    /// Adds rows until the table is full.
    pub(crate) fn filled(self, make: impl Fn(u16) -> T) -> Self {
        while self.push(&make).is_some() {}
        self
    }

    /// The index of one of these rows.
    pub(crate) fn index_of(&self, row: &T) -> u16 {
        (core::ptr::from_ref(row)
            .addr()
            .wrapping_sub(self.start.addr().get())
            / size_of::<T>()) as u16
    }

    #[cfg(test)]
    pub(crate) fn for_test(capacity: usize) -> Self {
        let room = std::boxed::Box::leak(std::boxed::Box::new_uninit_slice(capacity));
        // SAFETY: the room is never freed.
        unsafe { Self::new(room) }
    }
}

impl<T> core::ops::Deref for Rows<T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        // SAFETY: `push` wrote that many.
        unsafe { core::slice::from_raw_parts(self.start.as_ptr(), self.length.get().into()) }
    }
}
