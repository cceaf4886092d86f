//! Rows of one type, each found by its index, in pages that come from the arena as they are needed.
//!
//! Unsafe: lays out a page, and counts the owners of each row. A page is freed only by
//! [`Slab::trim`], when none of its rows is listed or has an owner.
#![allow(unsafe_code)]

use super::arena::{self, Allocator};
use super::capacities::MAX_ROWS;
use crate::fault::{Outcome, fault};
use core::cell::{Cell, UnsafeCell};
use core::marker::PhantomData;
use core::mem::MaybeUninit;
use core::ptr::NonNull;

/// Leads a page. Its rows follow.
#[repr(C, align(8))]
struct Page {
    /// The list of pages is in the order of their indices.
    next: Cell<Option<NonNull<Page>>>,
    /// The index of the first row.
    first: u16,
    length: u8,
    /// The page was made for one value, and goes with that.
    is_private: bool,
}

struct Row<T> {
    owners: Cell<u32>,
    /// The slab finds the row by its index.
    is_listed: Cell<bool>,
    /// The row's place in its page.
    place: u8,
    /// Set while the row is listed or has an owner.
    value: UnsafeCell<MaybeUninit<T>>,
}

impl<T> Row<T> {
    fn is_free(&self) -> bool {
        self.owners.get() == 0 && !self.is_listed.get()
    }

    /// Out of line, so that dropping any other owner stays a few instructions.
    ///
    /// # Safety
    /// The row has a value, which nothing uses again.
    #[inline(never)]
    unsafe fn drop_value(&self) {
        // SAFETY: the caller's promise.
        unsafe { (*self.value.get()).assume_init_drop() };
    }
}

/// Where a new value is to go.
#[derive(Clone, Copy)]
pub(crate) enum Placement {
    /// In any shared page, or else in a new one of this many rows, or in a tight arena of one.
    Shared(u8),
    /// In a page of its own. So the memory goes back to its allocator with the value, as a rollback
    /// needs of all that a module takes while it starts.
    Private,
}

pub(crate) struct Slab<T> {
    pages: Cell<Option<NonNull<Page>>>,
    values: PhantomData<T>,
}

impl<T> Default for Slab<T> {
    fn default() -> Self {
        Self {
            pages: Cell::new(None),
            values: PhantomData,
        }
    }
}

/// The rows of a page.
///
/// # Safety
/// The page is one of a `Slab<T>`, and is not freed during `'a`.
unsafe fn rows<'a, T>(page: NonNull<Page>) -> &'a [Row<T>] {
    // SAFETY: the caller's promise, and `add_page` wrote that many rows after the page's head.
    unsafe { core::slice::from_raw_parts(page.add(1).cast().as_ptr(), page.as_ref().length.into()) }
}

/// The row at `place`, through a pointer that covers its whole page.
fn row<T>(page: NonNull<Page>, place: usize) -> *mut Row<T> {
    page.as_ptr()
        .wrapping_add(1)
        .cast::<Row<T>>()
        .wrapping_add(place)
}

impl<T> Slab<T> {
    /// Each page with its head and its rows. No caller keeps them across a call of `trim`.
    fn pages<'a>(
        mut next: Option<NonNull<Page>>,
    ) -> impl Iterator<Item = (NonNull<Page>, &'a Page, &'a [Row<T>])>
    where
        T: 'a,
    {
        core::iter::from_fn(move || {
            let page = next?;
            // SAFETY: the page is on a slab's list.
            let (head, rows) = unsafe { (page.as_ref(), rows(page)) };
            next = head.next.get();
            Some((page, head, rows))
        })
    }

    /// Lists the value that `make` gives for a free row's index.
    #[inline(always)]
    pub(crate) fn insert(
        &self,
        allocator: Allocator<'_>,
        placement: Placement,
        make: impl FnOnce(u16) -> T,
    ) -> Outcome<'static, SlabRc<T>> {
        let (page, place) = self.free_row(allocator, placement)?;
        let row = row::<T>(page, place);
        // SAFETY: the row is free, so nothing reads its value. Its count of owners keeps `make`, if
        // that comes back in, from taking the row or freeing the page.
        unsafe {
            (*row).owners.set(1);
            (*(*row).value.get()).write(make(page.as_ref().first + place as u16));
            (*row).is_listed.set(true);
            Ok(SlabRc(NonNull::new_unchecked(row)))
        }
    }

    fn free_row(
        &self,
        allocator: Allocator<'_>,
        placement: Placement,
    ) -> Outcome<'static, (NonNull<Page>, usize)> {
        if let Placement::Shared(_) = placement {
            for (page, _, rows) in Self::pages(self.pages.get()).filter(|page| !page.1.is_private) {
                if let Some(place) = rows.iter().position(Row::is_free) {
                    return Ok((page, place));
                }
            }
        }
        let page = match (self.add_page(allocator, placement), placement) {
            (Err(_), Placement::Shared(2..)) => self.add_page(allocator, Placement::Shared(1)),
            (page, _) => page,
        };
        Ok((page?, 0))
    }

    /// Adds a page at the lowest indices that no other has.
    #[cold]
    fn add_page(
        &self,
        allocator: Allocator<'_>,
        placement: Placement,
    ) -> Outcome<'static, NonNull<Page>> {
        const { assert!(align_of::<Row<T>>() <= align_of::<Page>()) };
        let (length, is_private) = match placement {
            Placement::Shared(length) => (length.max(1), false),
            Placement::Private => (1, true),
        };
        let mut link = &self.pages;
        let mut first = 0;
        for (_, head, _) in Self::pages(self.pages.get()) {
            if first + u16::from(length) <= head.first {
                break;
            }
            link = &head.next;
            first = head.first + u16::from(head.length);
        }
        if u32::from(first) + u32::from(length) > MAX_ROWS {
            return Err(fault!(JobsFull, usize::from(first)));
        }
        let size = size_of::<Page>() + size_of::<Row<T>>() * usize::from(length);
        let page = allocator
            .allocate_unset(size, align_of::<Page>())?
            .cast::<Page>();
        // SAFETY: the block is new, and has the size and alignment for a head and that many rows.
        unsafe {
            page.write(Page {
                next: Cell::new(link.replace(Some(page))),
                first,
                length,
                is_private,
            });
            for place in 0..length {
                row::<T>(page, place.into()).write(Row {
                    owners: Cell::new(0),
                    is_listed: Cell::new(false),
                    place,
                    value: UnsafeCell::new(MaybeUninit::uninit()),
                });
            }
        }
        Ok(page)
    }

    /// The listed value with this index.
    pub(crate) fn get(&self, index: usize) -> Option<SlabRc<T>> {
        Self::pages(self.pages.get()).find_map(|(page, head, rows)| {
            let place = index.checked_sub(head.first.into())?;
            // SAFETY: the row is listed.
            rows.get(place)?
                .is_listed
                .get()
                .then(|| unsafe { SlabRc::share(row(page, place)) })
        })
    }

    /// The listed value that follows `previous`, or with `None` the first.
    fn after(&self, previous: Option<&SlabRc<T>>) -> Option<SlabRc<T>> {
        let (start, mut skipped) = match previous {
            Some(previous) => (Some(previous.page()), usize::from(previous.row().place) + 1),
            None => (self.pages.get(), 0),
        };
        Self::pages(start).find_map(|(page, _, rows)| {
            let place = (core::mem::take(&mut skipped)..rows.len())
                .find(|&place| rows[place].is_listed.get())?;
            // SAFETY: the row is listed.
            Some(unsafe { SlabRc::share(row(page, place)) })
        })
    }

    /// The listed values, by their indices. Values may come and go meanwhile: the iterator owns the
    /// last that it gave, which keeps its place.
    pub(crate) fn iter(&self) -> impl Iterator<Item = SlabRc<T>> {
        let mut last = None;
        core::iter::from_fn(move || {
            last = self.after(last.as_ref());
            last.clone()
        })
        .fuse()
    }

    /// Frees the pages that are not in use. With `keep_spare`, one shared page stays for the next value.
    pub(crate) fn trim(&self, mut keep_spare: bool) {
        let mut link = &self.pages;
        while let Some((page, head, rows)) = Self::pages(link.get()).next() {
            let may_be_spare = keep_spare && !head.is_private;
            // The usual case, in which the last page stays whether it is in use or not.
            if may_be_spare && head.next.get().is_none() {
                return;
            } else if !rows.iter().all(Row::is_free) {
                link = &head.next;
            } else if may_be_spare {
                keep_spare = false;
                link = &head.next;
            } else {
                link.set(head.next.get());
                // SAFETY: the list owned the page, and nothing points to any of its rows.
                unsafe { arena::give_back(page.cast()) };
            }
        }
    }
}

/// An owner of a row's value. The value is dropped once it is no longer listed and has no owner.
pub(crate) struct SlabRc<T>(NonNull<Row<T>>);

impl<T> SlabRc<T> {
    /// The bytes that a value takes in its page.
    pub(crate) const SIZE: usize = size_of::<Row<T>>();

    /// # Safety
    /// The row is listed or has an owner, and the pointer covers its page.
    unsafe fn share(row: *mut Row<T>) -> Self {
        // SAFETY: the caller's promise.
        let shared = Self(unsafe { NonNull::new_unchecked(row) });
        // Each owner takes memory of its own, and none is forgotten, so the count cannot wrap.
        shared.row().owners.update(|owners| owners + 1);
        shared
    }

    fn row(&self) -> &Row<T> {
        // SAFETY: a row with an owner keeps its page.
        unsafe { self.0.as_ref() }
    }

    fn page(&self) -> NonNull<Page> {
        // SAFETY: the row is at this place after its page's head.
        unsafe { self.0.sub(self.row().place.into()).cast::<Page>().sub(1) }
    }

    /// Takes the value off the list. Returns false if it was not listed.
    pub(crate) fn unlist(&self) -> bool {
        self.row().is_listed.replace(false)
    }
}

impl<T> core::ops::Deref for SlabRc<T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: a row with an owner has a value, which only its last owner changes.
        unsafe { (*self.row().value.get()).assume_init_ref() }
    }
}

impl<T> Clone for SlabRc<T> {
    fn clone(&self) -> Self {
        // SAFETY: this is an owner.
        unsafe { Self::share(self.0.as_ptr()) }
    }
}

impl<T> Drop for SlabRc<T> {
    #[inline]
    fn drop(&mut self) {
        let row = self.row();
        if row.owners.get() == 1 && !row.is_listed.get() {
            // SAFETY: this is the last owner, and nothing can find the row. It counts until the
            // value has been dropped.
            unsafe { row.drop_value() };
        }
        row.owners.update(|owners| owners - 1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Random;
    use std::{collections::BTreeMap, rc::Rc, vec::Vec};

    #[test]
    fn a_value_fits_an_arena_that_has_no_room_for_a_whole_page() {
        let allocator = arena::for_test(64).allocator();
        let slab = Slab::default();
        assert!(
            slab.insert(allocator, Placement::Shared(8), |_| 0u64)
                .is_ok()
        );
    }

    #[test]
    fn a_value_is_found_by_its_index_until_it_is_unlisted_and_lives_while_it_has_an_owner() {
        let arena = arena::for_test(1 << 16);
        let slab = Slab::default();
        let alive = Rc::new(());
        let mut listed = BTreeMap::new();
        let mut unlisted = Vec::new();
        let mut random = Random(1);
        for round in 0..5000 {
            match random.below(6) {
                0..=2 if listed.len() < 60 => {
                    let placement = [Placement::Private, Placement::Shared(4)][random.below(2)];
                    let value = slab.insert(arena.allocator(), placement, |index| {
                        (index, round, alive.clone())
                    });
                    assert!(listed.insert((*value.ok().unwrap()).0, round).is_none());
                }
                0..=3 => {
                    let index = random.below(80);
                    let found = slab.get(index);
                    assert_eq!(
                        found.as_ref().map(|value| value.1),
                        listed.remove(&(index as u16))
                    );
                    unlisted.extend(found.inspect(|value| assert!(value.unlist())));
                }
                4 => unlisted.truncate(random.below(4)),
                _ => slab.trim(random.below(2) == 0),
            }
            assert!(
                slab.iter()
                    .map(|value| ((*value).0, value.1))
                    .eq(listed.clone())
            );
            assert_eq!(Rc::strong_count(&alive), 1 + listed.len() + unlisted.len());
        }
        unlisted.clear();
        slab.iter().for_each(|value| _ = value.unlist());
        slab.trim(false);
        assert_eq!((Rc::strong_count(&alive), arena.used()), (1, 0));
    }
}
