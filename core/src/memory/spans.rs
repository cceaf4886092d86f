//! The bytes of an arena, and the list of those that are free.
//!
//! Unsafe: reads and writes the header at the start of each span.
#![allow(unsafe_code)]

use core::cell::Cell;

/// Every span starts at a multiple of this, and is a multiple of it long.
pub(super) const GRAIN: u32 = 8;
/// The size of a [`Header`]. It is the same on every target, so that the workstation can work out
/// what a device needs.
pub(super) const HEADER: u32 = size_of::<Header>() as u32;
/// The end of a list of spans.
pub(super) const END: u32 = !(GRAIN - 1);

/// Leads every span.
#[repr(C, align(8))]
#[derive(Clone, Copy)]
pub(super) struct Header {
    /// In a block, the length of its data. In any other span, that of the span.
    pub(super) size: u32,
    /// In a block that has an owner, its own offset. Otherwise that of the next span on its list.
    /// The bits below [`GRAIN`] are a block's flags.
    pub(super) link: u32,
}

/// A range of offsets into an arena.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Span {
    pub(super) start: u32,
    pub(super) end: u32,
}

impl Span {
    fn new(start: u32, end: u32) -> Self {
        Self { start, end }
    }

    /// The span of a block with `length` bytes of data.
    pub(super) fn of_block(start: u32, length: u32) -> Self {
        Self::new(start, start + HEADER + length.next_multiple_of(GRAIN))
    }

    pub(super) fn size(self) -> u32 {
        self.end - self.start
    }
}

/// What a block needs: the size of its span, and the alignment of its data.
#[derive(Clone, Copy)]
pub(super) struct Need {
    pub(super) size: u32,
    pub(super) align: usize,
}

pub(super) struct Spans {
    base: *mut u8,
    size: u32,
    /// The first free span. The list is in the order of addresses, and no two of them touch.
    free: Cell<u32>,
}

impl Spans {
    /// # Safety
    /// The `size` bytes at `base` belong to this for as long as it is used. Both are multiples of
    /// [`GRAIN`].
    pub(super) unsafe fn new(base: *mut u8, size: u32) -> Self {
        let spans = Self {
            base,
            size,
            free: Cell::new(END),
        };
        // SAFETY: nothing uses any of them yet.
        unsafe { spans.release(Span::new(0, size)) };
        spans
    }

    pub(super) fn size(&self) -> u32 {
        self.size
    }

    pub(super) fn header(&self, at: u32) -> *mut Header {
        self.base.wrapping_add(at as usize).cast()
    }

    /// The spans on the list that starts at `first`.
    ///
    /// # Safety
    /// `first` is [`END`] or starts such a list, which stays as it is while this is used.
    pub(super) unsafe fn list(&self, first: u32) -> impl Iterator<Item = Span> {
        let mut next = first;
        core::iter::from_fn(move || {
            // SAFETY: each span on a list has a header, as the caller promises.
            let header = (next != END).then(|| unsafe { self.header(next).read() })?;
            let start = core::mem::replace(&mut next, header.link);
            Some(Span::new(start, start + header.size))
        })
    }

    /// The link that leads to the first span on a list for which `stop` holds, or to its end.
    ///
    /// # Safety
    /// `head` starts a list of spans. The result is not used once that list has changed.
    pub(super) unsafe fn seek<'a>(
        &'a self,
        head: &'a Cell<u32>,
        stop: &dyn Fn(Span) -> bool,
    ) -> &'a Cell<u32> {
        // SAFETY: the caller's promise. A span on a list is unused, and `Cell` is transparent.
        unsafe {
            let before = self.list(head.get()).take_while(|&span| !stop(span)).last();
            before.map_or(head, |span| {
                &*(&raw const (*self.header(span.start)).link).cast()
            })
        }
    }

    /// Puts `span` where `link` leads, unless it is empty.
    ///
    /// # Safety
    /// Nothing uses the span, which lies in the arena and is on no list.
    pub(super) unsafe fn insert(&self, link: &Cell<u32>, span: Span) {
        if span.size() > 0 {
            let header = Header {
                size: span.size(),
                link: link.replace(span.start),
            };
            // SAFETY: the caller's promise, and a span that is not empty has room for a header.
            unsafe { self.header(span.start).write(header) };
        }
    }

    /// Takes out the span that `link` leads to, if `wanted` holds for it.
    ///
    /// # Safety
    /// `link` is part of a list of spans.
    pub(super) unsafe fn remove(
        &self,
        link: &Cell<u32>,
        wanted: &dyn Fn(Span) -> bool,
    ) -> Option<Span> {
        // SAFETY: the caller's promise.
        unsafe {
            let span = self.list(link.get()).next().filter(|&span| wanted(span))?;
            link.set(self.header(span.start).read().link);
            Some(span)
        }
    }

    /// The first free span for which `pick` gives something.
    pub(super) fn find_free<T>(&self, pick: impl FnMut(Span) -> Option<T>) -> Option<T> {
        // SAFETY: this is the free list, and no `pick` takes or releases anything.
        unsafe { self.list(self.free.get()) }.find_map(pick)
    }

    /// The lowest place in `within` that meets `need`.
    pub(super) fn lowest(&self, within: Span, need: Need) -> Option<Span> {
        let data = self.header(within.start + HEADER).addr();
        let start = within.start + (data.wrapping_neg() & (need.align - 1)) as u32;
        Some(Span::new(start, start + need.size)).filter(|place| place.end <= within.end)
    }

    /// The highest place in `within` that meets `need`.
    pub(super) fn highest(&self, within: Span, need: Need) -> Option<Span> {
        let lowest = self.lowest(within, need)?;
        let steps = (within.end - lowest.end) & !(need.align as u32 - 1);
        Some(Span::new(lowest.start + steps, lowest.end + steps))
    }

    /// Takes `span` off the free list. Panics unless it is empty or free.
    pub(super) fn claim(&self, span: Span) {
        if span.size() == 0 {
            return;
        }
        // SAFETY: this is the free list, and what goes back on it was just taken from it.
        unsafe {
            let link = self.seek(&self.free, &|free| free.end >= span.end);
            let Some(free) = self.remove(link, &|free| free.start <= span.start) else {
                panic!("modreg: memory was claimed twice")
            };
            self.insert(link, Span::new(span.end, free.end));
            self.insert(link, Span::new(free.start, span.start));
        }
    }

    /// Puts `span` on the free list, joined to its free neighbours.
    ///
    /// # Safety
    /// Nothing uses the span, which lies in the arena and is on no list.
    pub(super) unsafe fn release(&self, mut span: Span) {
        // SAFETY: the caller's promise, and this is the free list.
        unsafe {
            let link = self.seek(&self.free, &|free| free.end >= span.start);
            while let Some(free) = self.remove(link, &|free| free.start <= span.end) {
                span = Span::new(span.start.min(free.start), span.end.max(free.end));
            }
            self.insert(link, span);
        }
    }
}
