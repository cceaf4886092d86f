//! A fixed table of rows, over a `heapless` vector in the host's storage.

use core::cell::Cell;
use heapless::VecView;

/// An empty vector that a table is to fill. `'static` stands for the life of the registry: see
/// `host/layout.rs`. A table lends its rows only for as long as it is borrowed itself.
pub(crate) type Vector<T> = &'static mut VecView<T, u16>;

/// Callbacks re-enter while rows are borrowed. So the vector is filled with free rows before any
/// module runs, and is only shared from then on: a row changes through its `Cell`s.
///
/// A table dereferences to its first rows, as many as [`Table::grow`] has handed out, so that a
/// search costs nothing for capacity that was never needed.
pub(crate) struct Table<T: 'static> {
    rows: &'static VecView<T, u16>,
    length: Cell<u16>,
}

impl<T> Table<T> {
    /// `free_row` makes the row for an index.
    pub(crate) fn new(vector: Vector<T>, free_row: impl Fn(u16) -> T) -> Self {
        while !vector.is_full() {
            core::mem::forget(vector.push(free_row(vector.len() as u16)));
        }
        Self {
            rows: vector,
            length: Cell::new(0),
        }
    }

    pub(crate) fn capacity(&self) -> usize {
        self.rows.len()
    }

    /// Every row, handed out or not.
    #[inline(always)]
    pub(crate) fn all(&self) -> &[T] {
        self.rows
    }

    /// Hands out one more row, unless the table is full.
    pub(crate) fn grow(&self) -> Option<&T> {
        let row = self.all().get(usize::from(self.length.get()))?;
        self.length.update(|length| length + 1);
        Some(row)
    }

    /// Takes back the last row that was handed out.
    pub(crate) fn shrink(&self) {
        self.length.update(|length| length - 1);
    }

    /// The index of one of this table's rows.
    pub(crate) fn index_of(&self, row: &T) -> u16 {
        let offset = core::ptr::from_ref(row).addr() - self.rows.as_ptr().addr();
        (offset / size_of::<T>()) as u16
    }
}

impl<T> core::ops::Deref for Table<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        self.all().get(..self.length.get().into()).unwrap_or(&[])
    }
}

/// A vector that is never freed.
#[cfg(test)]
pub(crate) fn for_test<T, const N: usize>() -> Vector<T> {
    std::boxed::Box::leak(std::boxed::Box::new(heapless::Vec::<T, N, u16>::new()))
}
