//! A block with several owners, which holds a label and deep copies of some values.
//!
//! A large one lies in pages that the platform lends. It owns a duplicate of each descriptor in the values.
//!
//! Unsafe: counts those owners, and makes values that point into their own block.
#![allow(unsafe_code)]

use super::arena::{self, Allocator};
use super::{descriptors, loans};
use crate::declare::descriptor::{Descriptor, IS_HOSTED};
use crate::declare::out::Out;
use crate::declare::value::Value;
use crate::fault::{Outcome, fault};
use core::cell::Cell;
use core::ptr::NonNull;

/// What a block has borrowed from the platform.
#[derive(Clone, Copy, Default)]
struct Loan {
    /// Zero if the block is the arena's.
    bytes: u32,
    descriptors: u32,
}

/// The values follow it, then the label, and then what the values point to.
#[repr(C, align(8))]
struct Contents {
    owners: Cell<u32>,
    values: u16,
    label_length: u16,
    loan: [Loan; IS_HOSTED as usize],
    /// For whoever keeps blocks in a queue.
    next: RcCell<ArenaRc>,
}

/// The block is freed when the last clone is dropped.
pub(crate) struct ArenaRc(NonNull<Contents>);

impl ArenaRc {
    /// Panics beyond 65,535 values or bytes of the label.
    pub(crate) fn new(
        allocator: Allocator<'_>,
        label: &str,
        values: &[Value<'_>],
    ) -> Outcome<'static, Self> {
        Self::with(Some(allocator), label, values)
    }

    /// One that uses no arena, and so may go to another thread while it has one owner.
    pub(crate) fn outside(value: Value<'_>) -> Outcome<'static, Self> {
        Self::with(None, "", &[value])
    }

    fn with(
        allocator: Option<Allocator<'_>>,
        label: &str,
        values: &[Value<'_>],
    ) -> Outcome<'static, Self> {
        let (Ok(count), Ok(label_length)) = (values.len().try_into(), label.len().try_into())
        else {
            panic!("modreg: too much to copy")
        };
        let fixed = size_of::<Contents>() + size_of_val(values) + label.len();
        let pointed_to = Out::measure(values);
        let size = fixed.saturating_add(pointed_to);
        let mut loan = Loan::default();
        let data = match (allocator, loans::system()) {
            (Some(allocator), system) if system.is_none() || size <= loans::LARGE => {
                allocator.allocate_unset(size, align_of::<Contents>())?
            }
            (_, Some(system)) if loans::borrow(size) => {
                loan.bytes = size as u32;
                system.map(size).ok_or_else(|| {
                    loans::repay(size);
                    fault!(NothingToBorrow)
                })?
            }
            _ => return Err(fault!(NothingToBorrow)),
        };
        let copy = Self(data.cast());
        // SAFETY: the block is new, and has room for each of these in this order.
        unsafe {
            copy.0.write(Contents {
                owners: Cell::new(1),
                values: count,
                label_length,
                loan: [loan; _],
                next: RcCell::default(),
            });
            let mut out = Out::over(data.as_ptr().add(fixed), pointed_to);
            for (at, &value) in values.iter().enumerate() {
                copy.first_value().add(at).write(out.copy(value));
            }
            let text = copy.first_value().add(values.len()).cast::<u8>();
            text.copy_from_nonoverlapping(label.as_ptr(), label.len());
        }
        if IS_HOSTED {
            copy.with_own_descriptors(size)
        } else {
            Ok(copy)
        }
    }

    /// Puts a duplicate in the place of each descriptor of a new block of `size` bytes.
    fn with_own_descriptors(self, size: usize) -> Outcome<'static, Self> {
        let block = core::ptr::slice_from_raw_parts_mut(self.0.as_ptr().cast(), size);
        let mut count = 0;
        let mut has_failed = false;
        let change = &mut |lent: Descriptor<'_>| {
            has_failed = has_failed || !loans::borrow(loans::weight(0, 1));
            count += u32::from(!has_failed);
            let own = (!has_failed)
                .then(|| descriptors::duplicate(lent))
                .flatten();
            has_failed = own.is_none();
            // SAFETY: the block closes it when it goes, and lends its values only for as long as itself.
            Some(own.map_or(Descriptor::LOST, |fd| unsafe { Descriptor::lent(fd) }))
        };
        // SAFETY: the values and their items lie in the block, which nothing borrows yet.
        unsafe {
            for at in 0..usize::from(self.contents().values) {
                descriptors::rewrite(self.first_value().add(at).cast(), block, change);
            }
            (*self.0.as_ptr())
                .loan
                .iter_mut()
                .for_each(|loan| loan.descriptors = count);
        }
        if has_failed {
            Err(fault!(NothingToBorrow))
        } else {
            Ok(self)
        }
    }

    fn loan(&self) -> Loan {
        self.contents().loan.first().copied().unwrap_or_default()
    }

    /// What it has borrowed, by [`loans::weight`].
    pub(crate) fn weight(&self) -> usize {
        loans::weight(self.loan().bytes as usize, self.loan().descriptors as usize)
    }

    pub(crate) fn into_raw(self) -> *const u8 {
        core::mem::ManuallyDrop::new(self).0.as_ptr().cast()
    }

    /// # Safety
    /// `raw` is from [`ArenaRc::into_raw`], and is not used again.
    pub(crate) unsafe fn from_raw(raw: *const u8) -> Self {
        // SAFETY: the caller's promise.
        Self(unsafe { NonNull::new_unchecked(raw.cast_mut().cast()) })
    }

    /// Closes the descriptors, and unmaps the block unless it is the arena's.
    ///
    /// # Safety
    /// This is the last owner, and the next block has been let go.
    #[cold]
    unsafe fn repay(&self, system: &dyn loans::System) {
        let Loan { bytes, descriptors } = self.loan();
        let weight = self.weight();
        // SAFETY: the caller's promise, and the block made each descriptor that has a number.
        unsafe {
            for value in self.values().iter().filter(|_| descriptors > 0) {
                value.each_descriptor(&mut |own| _ = own.number().map(|fd| system.close(fd)));
            }
            if bytes > 0 {
                system.unmap(self.0.cast(), bytes as usize);
            }
        }
        loans::repay(weight);
    }

    fn contents(&self) -> &Contents {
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

    /// The first value, or null.
    pub(crate) fn value(&self) -> Value<'_> {
        self.values().first().copied().unwrap_or(Value::NULL)
    }

    pub(crate) fn next(&self) -> &RcCell<Self> {
        &self.contents().next
    }

    pub(crate) fn label(&self) -> &str {
        let length = self.contents().label_length.into();
        // SAFETY: `new` copied a `str` of that length to this place.
        unsafe {
            let start = self.first_value().add(self.values().len()).cast();
            core::str::from_utf8_unchecked(core::slice::from_raw_parts(start, length))
        }
    }

    /// The bytes that it takes of the arena.
    pub(crate) fn size(&self) -> usize {
        if self.loan().bytes > 0 {
            return 0;
        }
        // SAFETY: a block follows its header.
        unsafe { (*arena::header(self.0.cast())).size as usize }
    }
}

impl Clone for ArenaRc {
    fn clone(&self) -> Self {
        // Each owner takes memory of its own, and none is forgotten, so the count cannot wrap.
        self.contents().owners.update(|owners| owners + 1);
        Self(self.0)
    }
}

impl Drop for ArenaRc {
    #[inline(never)]
    fn drop(&mut self) {
        self.contents().owners.update(|owners| owners - 1);
        if self.contents().owners.get() == 0 {
            // SAFETY: this was the last owner.
            unsafe {
                let is_arenas = self.loan().bytes == 0;
                let system = loans::system().filter(|_| self.weight() > 0);
                self.0.drop_in_place();
                if let Some(system) = system {
                    self.repay(system);
                }
                if is_arenas {
                    arena::give_back(self.0.cast());
                }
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
        let copy = ArenaRc::new(arena.allocator(), "odd", &[1.into(), (&items).into()])
            .ok()
            .unwrap();
        drop(text);
        let cell = RcCell::default();
        cell.replace(Some(copy));
        let copy = cell.get().unwrap();
        cell.take();
        assert_eq!((copy.value(), copy.label()), (1.into(), "odd"));
        assert_eq!(copy.values()[1].get("key"), Some("inner".into()));
        assert_ne!(arena.used(), 0);
        drop(copy);
        assert_eq!(arena.used(), 0);
    }
}
