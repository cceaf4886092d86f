//! A block with several owners, which holds a head, a label and deep copies of some values.
//!
//! Unsafe: counts those owners, and makes values that point into their own block.
#![allow(unsafe_code)]

use super::arena::{self, Allocator};
use crate::declare::out::Out;
use crate::declare::value::Value;
use crate::fault::Outcome;
use core::cell::Cell;
use core::ptr::NonNull;

/// The values follow it, then the label, and then what the values point to.
#[repr(C, align(8))]
struct Contents<H> {
    owners: Cell<u32>,
    values: u16,
    label_length: u16,
    head: H,
}

/// Dereferences to the head. The block is freed when the last clone is dropped.
pub(crate) struct ArenaRc<H>(NonNull<Contents<H>>);

impl<H> ArenaRc<H> {
    /// Panics beyond 65,535 values or bytes of the label.
    pub(crate) fn new(
        allocator: Allocator<'_>,
        head: H,
        label: &str,
        values: &[Value<'_>],
    ) -> Outcome<'static, Self> {
        let (Ok(count), Ok(label_length)) = (values.len().try_into(), label.len().try_into())
        else {
            panic!("modreg: too much to copy")
        };
        let (fixed, pointed_to) = (
            size_of::<Contents<H>>() + size_of_val(values) + label.len(),
            Out::measure(values),
        );
        let data = allocator
            .allocate_unset(fixed.saturating_add(pointed_to), align_of::<Contents<H>>())?;
        let copy = Self(data.cast());
        // SAFETY: the block is new, and has room for each of these in this order.
        unsafe {
            copy.0.write(Contents {
                owners: Cell::new(1),
                values: count,
                label_length,
                head,
            });
            let mut out = Out::over(data.as_ptr().add(fixed), pointed_to);
            for (at, &value) in values.iter().enumerate() {
                copy.first_value().add(at).write(out.copy(value));
            }
            let text = copy.first_value().add(values.len()).cast::<u8>();
            text.copy_from_nonoverlapping(label.as_ptr(), label.len());
        }
        Ok(copy)
    }

    fn contents(&self) -> &Contents<H> {
        // SAFETY: this is one of its owners.
        unsafe { self.0.as_ref() }
    }

    fn first_value<'v>(&self) -> *mut Value<'v> {
        self.0.as_ptr().wrapping_add(1).cast()
    }

    pub(crate) fn values(&self) -> &[Value<'_>] {
        // SAFETY: `new` wrote that many, and nothing changes them.
        unsafe { core::slice::from_raw_parts(self.first_value(), self.contents().values.into()) }
    }

    pub(crate) fn label(&self) -> &str {
        let Contents {
            values,
            label_length,
            ..
        } = *self.contents();
        // SAFETY: `new` copied a `str` of that length to this place.
        unsafe {
            let start = self.first_value().add(values.into()).cast();
            core::str::from_utf8_unchecked(core::slice::from_raw_parts(start, label_length.into()))
        }
    }

    /// The bytes of its block.
    pub(crate) fn size(&self) -> usize {
        // SAFETY: a block follows its header.
        unsafe { (*arena::header(self.0.cast())).size as usize }
    }
}

impl<H> core::ops::Deref for ArenaRc<H> {
    type Target = H;
    fn deref(&self) -> &H {
        &self.contents().head
    }
}

impl<H> Clone for ArenaRc<H> {
    fn clone(&self) -> Self {
        // Each owner takes memory of its own, and none is forgotten, so the count cannot wrap.
        self.contents().owners.update(|owners| owners + 1);
        Self(self.0)
    }
}

impl<H> Drop for ArenaRc<H> {
    #[inline]
    fn drop(&mut self) {
        self.contents().owners.update(|owners| owners - 1);
        if self.contents().owners.get() == 0 {
            // SAFETY: this was the last owner.
            unsafe {
                self.0.drop_in_place();
                arena::give_back(self.0.cast());
            }
        }
    }
}

/// Holds a counted pointer, or nothing, in a table that is only ever shared.
pub(crate) struct RcCell<P>(Cell<Option<P>>);

impl<P> Default for RcCell<P> {
    fn default() -> Self {
        Self(Cell::new(None))
    }
}

impl<P: Clone> RcCell<P> {
    pub(crate) fn get(&self) -> Option<P> {
        let pointer = self.0.take();
        // The cell holds `None` meanwhile, which needs no drop.
        core::mem::forget(self.0.replace(pointer.clone()));
        pointer
    }

    pub(crate) fn replace(&self, pointer: Option<P>) -> Option<P> {
        self.0.replace(pointer)
    }

    pub(crate) fn take(&self) -> Option<P> {
        self.0.take()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::declare::value::Item;

    #[test]
    fn a_block_outlives_what_it_copied_and_goes_with_its_last_owner() {
        let arena = arena::for_test(512);
        let text = std::string::String::from("inner");
        let items = [Item::keyed("key", text.as_str())];
        let copy = ArenaRc::new(arena.allocator(), 7, "odd", &[1.into(), (&items).into()])
            .ok()
            .unwrap();
        drop(text);
        let cell = RcCell::default();
        cell.replace(Some(copy));
        let copy = cell.get().unwrap();
        cell.take();
        assert_eq!((*copy, copy.label()), (7, "odd"));
        assert_eq!(copy.values()[1].get("key"), Some("inner".into()));
        assert_ne!(arena.used(), 0);
        drop(copy);
        assert_eq!(arena.used(), 0);
    }
}
