//! The arena: a first-fit allocator over the host's bytes.
//!
//! Unsafe: hands out raw memory, and finds the arena again from a block's header.
#![allow(unsafe_code)]

use super::spans::{END, GRAIN, HEADER, Header, Need, Span, Spans};
use crate::fault::{Outcome, fault};
use crate::linked;
use core::cell::Cell;
use core::mem::MaybeUninit;
use core::ptr::NonNull;

/// The largest arena, in bytes.
pub(crate) const MAX_ARENA: usize = 1 << 30;

/// A block's flag: it has been in a slot, so it may be borrowed when its owner drops it.
pub(super) const SHARED: u32 = 1;
/// A block's flag: it came from a reserve, and goes back there.
const BORROWED: u32 = 2;
const FLAGS: u32 = GRAIN - 1;

/// What a reserve does for its arena. A host that never makes one links none of it.
pub(super) trait Lender {
    /// A kept span of just this size.
    fn lend_exact(&self, need: Need) -> Option<Span>;
    /// A place in or around a kept span.
    fn lend_near(&self, need: Need) -> Option<Span>;
    /// Offers the reserve a span that is being freed. Returns true if the reserve keeps it.
    ///
    /// # Safety
    /// Nothing uses the span.
    unsafe fn keep(&self, span: Span, borrowed: bool) -> bool;
}

/// The arena's bytes follow this struct in memory.
#[repr(C, align(8))]
pub(crate) struct Arena {
    pub(super) spans: Spans,
    /// Blocks that were dropped, and wait for a sweep.
    retired: Cell<u32>,
    pub(super) lender: Cell<Option<NonNull<dyn Lender>>>,
}

/// Memory for an [`Arena`] and its `N` bytes.
#[repr(C)]
pub(crate) struct ArenaMemory<const N: usize>(MaybeUninit<Arena>, [MaybeUninit<u8>; N]);

impl<const N: usize> ArenaMemory<N> {
    pub(crate) const fn new() -> Self {
        Self(MaybeUninit::uninit(), [MaybeUninit::uninit(); N])
    }

    /// What [`Arena::lay_out`] takes.
    pub(crate) fn bytes(&mut self) -> &mut [MaybeUninit<u8>] {
        let start = core::ptr::from_mut(self).cast();
        // SAFETY: these are the bytes of both fields, which need no initial value.
        unsafe { core::slice::from_raw_parts_mut(start, size_of::<Arena>() + N) }
    }
}

/// Where a block may come from.
#[derive(Clone, Copy)]
pub(crate) struct Allocator<'a> {
    arena: &'a Arena,
    may_borrow: bool,
}

impl Arena {
    /// Makes an arena at the start of `memory`, over the rest of it. Panics if it has no room for that.
    ///
    /// # Safety
    /// No block of it is used or dropped once the borrow has ended.
    pub(crate) unsafe fn lay_out(memory: &mut [MaybeUninit<u8>]) -> &Self {
        let place = memory.as_mut_ptr().cast::<Self>();
        let size = memory
            .len()
            .checked_sub(size_of::<Self>())
            .filter(|_| place.is_aligned());
        let Some(size) = size else {
            panic!("modreg: no room for the arena")
        };
        // SAFETY: the memory is borrowed exclusively, and aligned and large enough for both parts.
        unsafe {
            let spans = Spans::new(place.add(1).cast(), size.min(MAX_ARENA) as u32 & !FLAGS);
            place.write(Self {
                spans,
                retired: Cell::new(END),
                lender: Cell::new(None),
            });
            &*place
        }
    }

    pub(crate) fn size(&self) -> usize {
        self.spans.size() as usize
    }

    pub(crate) fn used(&self) -> usize {
        let mut used = self.spans.size();
        self.spans.find_free(|free| {
            used -= free.size();
            None::<()>
        });
        used as usize
    }

    /// The size of its largest free span, or of the first that has `enough` bytes.
    pub(super) fn largest_free(&self, enough: usize) -> usize {
        let mut largest = 0;
        self.spans.find_free(|free| {
            largest = largest.max(free.size() as usize);
            (largest >= enough).then_some(())
        });
        largest
    }

    /// Allocates from the arena's free memory.
    pub(crate) fn allocator(&self) -> Allocator<'_> {
        self.allocator_with_reserve(false)
    }

    /// With `may_borrow`, also the memory in its reserve. That is only for blocks which are gone
    /// again before the halted modules resume.
    pub(crate) fn allocator_with_reserve(&self, may_borrow: bool) -> Allocator<'_> {
        Allocator {
            arena: self,
            may_borrow,
        }
    }

    fn lender(&self) -> Option<&dyn Lender> {
        // SAFETY: a reserve is named here only while it is alive, and no caller keeps the result.
        linked::ROLLBACK
            .guard(self.lender.get())
            .map(|lender| unsafe { lender.as_ref() })
    }

    fn take_free(&self, need: Need) -> Option<Span> {
        #[cfg(test)]
        if failures::strikes() {
            return None;
        }
        // A large block goes to the far end, which leaves it a free neighbour to grow into.
        let is_large = need.size > self.spans.size() / 4;
        let place = self.spans.find_free(|free| match is_large {
            true => self.spans.highest(free, need),
            false => self.spans.lowest(free, need),
        })?;
        self.spans.claim(place);
        Some(place)
    }

    /// # Safety
    /// The block at `at` has no owner and no borrower.
    unsafe fn free(&self, at: u32) {
        // SAFETY: a block starts with its header, and the rest is the caller's promise.
        unsafe {
            let header = self.spans.header(at).read();
            let span = Span::of_block(at, header.size);
            let borrowed = header.link & BORROWED != 0;
            if !self
                .lender()
                .is_some_and(|lender| lender.keep(span, borrowed))
            {
                self.spans.release(span);
            }
        }
    }

    /// Frees the retired blocks.
    ///
    /// # Safety
    /// Nothing that a slot has lent out is still in use.
    pub(super) unsafe fn sweep(&self) {
        while self.retired.get() != END {
            let at = self.retired.get();
            // SAFETY: only `give_back` puts blocks on this list, and the caller vouches for them.
            unsafe {
                self.retired.set(self.spans.header(at).read().link & !FLAGS);
                self.free(at);
            }
        }
    }
}

impl Allocator<'_> {
    /// The data of a new block: `length` zeros. `align` is a power of two.
    #[inline(never)]
    pub(super) fn allocate(self, length: usize, align: usize) -> Outcome<'static, NonNull<u8>> {
        // SAFETY: the block is new, and that long.
        self.allocate_unset(length, align)
            .inspect(|data| unsafe { data.write_bytes(0, length) })
    }

    /// Like [`Allocator::allocate`], without clearing the bytes.
    #[inline(never)]
    pub(super) fn allocate_unset(
        self,
        length: usize,
        align: usize,
    ) -> Outcome<'static, NonNull<u8>> {
        let arena = self.arena;
        let size = Span::of_block(0, length.min(MAX_ARENA) as u32).size();
        let need = Need { size, align };
        let lender = arena.lender().filter(|_| self.may_borrow);
        let borrowed = |span| (span, BORROWED);
        let place = lender
            .and_then(|lender| lender.lend_exact(need))
            .map(borrowed);
        let place = place.or_else(|| Some((arena.take_free(need)?, 0)));
        let Some((span, flags)) = place.or_else(|| lender?.lend_near(need).map(borrowed)) else {
            return Err(fault!(ArenaFull, arena.size(), length));
        };
        let header = arena.spans.header(span.start);
        // SAFETY: the span was unused, and holds a header and `length` bytes.
        unsafe {
            header.write(Header {
                size: length as u32,
                link: span.start | flags,
            });
            Ok(NonNull::new_unchecked(header.add(1).cast()))
        }
    }
}

/// The bytes of an arena that a block of `length` takes.
pub(crate) fn footprint(length: usize) -> usize {
    Span::of_block(0, length.min(MAX_ARENA) as u32).size() as usize
}

pub(super) fn header(data: NonNull<u8>) -> *mut Header {
    data.as_ptr().wrapping_sub(HEADER as usize).cast()
}

/// # Safety
/// `data` is that of a block that has an owner.
pub(super) unsafe fn arena_of(data: NonNull<u8>) -> *const Arena {
    // SAFETY: such a header holds its own offset, and the arena lies just before offset zero.
    unsafe {
        header(data)
            .byte_sub(((*header(data)).link & !FLAGS) as usize)
            .cast::<Arena>()
            .sub(1)
    }
}

/// Frees a block, or retires it if it has been shared.
///
/// # Safety
/// The caller owns the block, and gives it up.
#[inline(never)]
pub(super) unsafe fn give_back(data: NonNull<u8>) {
    // SAFETY: the caller's promise. A borrower reads only the header's size, which stays.
    unsafe {
        let arena = &*arena_of(data);
        let link = (*header(data)).link;
        if link & SHARED == 0 {
            arena.free(link & !FLAGS);
        } else {
            (*header(data)).link = arena.retired.replace(link & !FLAGS) | link & FLAGS;
        }
    }
}

/// An arena over leaked memory.
#[cfg(test)]
pub(crate) fn for_test(size: usize) -> &'static Arena {
    let words = std::vec![MaybeUninit::new(u64::MAX); (size_of::<Arena>() + size) / 8].leak();
    // SAFETY: the words are never freed, and any bytes are valid as `MaybeUninit`.
    unsafe {
        Arena::lay_out(core::slice::from_raw_parts_mut(
            words.as_mut_ptr().cast(),
            size_of_val(words),
        ))
    }
}

/// Lets a test make any allocation fail.
#[cfg(test)]
pub(crate) mod failures {
    use core::cell::Cell;

    std::thread_local! {
        /// How many allocations are still to succeed, and how many then fail.
        static PLAN: Cell<(usize, usize)> = const { Cell::new((0, 0)) };
    }

    /// Gives how many failures the last plan had left.
    pub(crate) fn plan(successes: usize, failures: usize) -> usize {
        PLAN.replace((successes, failures)).1
    }

    pub(super) fn strikes() -> bool {
        let (successes, failures) = PLAN.get();
        let strikes = successes == 0 && failures > 0;
        PLAN.set((successes.saturating_sub(1), failures - usize::from(strikes)));
        strikes
    }
}
