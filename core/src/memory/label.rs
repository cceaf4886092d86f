//! Names in two words, for the rows that C hosts and signal handlers read.
//!
//! Unsafe: a label keeps a pointer and a short length in place of a `&str`.
#![allow(unsafe_code)]

use super::arena::Allocator;
use super::block::{Block, Head};
use crate::fault::Outcome;
use core::cell::Cell;
use core::marker::PhantomData;
use core::ops::Range;

/// A name of up to 65,535 bytes, and whose it is.
#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct Label<'a, O> {
    start: *const u8,
    length: u16,
    owner: O,
    name: PhantomData<&'a str>,
}

impl<'a, O: Copy> Label<'a, O> {
    /// A name that is too long becomes the empty one.
    pub(crate) const fn new(name: &'a str, owner: O) -> Self {
        let length = if name.len() > u16::MAX as usize {
            0
        } else {
            name.len() as u16
        };
        Self {
            start: name.as_ptr(),
            length,
            owner,
            name: PhantomData,
        }
    }

    #[inline(always)]
    pub(crate) fn name(self) -> &'a str {
        // SAFETY: `new` took these from a `&'a str`.
        unsafe {
            core::str::from_utf8_unchecked(core::slice::from_raw_parts(
                self.start,
                self.length.into(),
            ))
        }
    }

    #[inline(always)]
    pub(crate) fn owner(self) -> O {
        self.owner
    }
}

/// A label in a shared table, whose name is a constant or on loan from [`Names`].
#[repr(transparent)]
pub(crate) struct LabelCell<O>(Cell<Label<'static, O>>);

impl<O: Copy> LabelCell<O> {
    pub(crate) const fn new(name: &'static str, owner: O) -> Self {
        Self(Cell::new(Label::new(name, owner)))
    }

    #[inline(always)]
    pub(crate) fn get(&self) -> Label<'_, O> {
        self.0.get()
    }
}

/// How many cells have a name from a block.
pub(crate) struct Loans(Cell<u16>);

impl Head for Loans {}

/// One block of text, of which many cells each name a piece. It is never freed while one does.
pub(crate) struct Names(Option<Block<Loans>>);

impl Names {
    /// `module.function` for each of `functions`, with the module's name in lower case.
    pub(crate) fn new<'f>(
        allocator: Allocator<'_>,
        module: &str,
        functions: impl Iterator<Item = &'f str> + Clone,
    ) -> Outcome<'static, Self> {
        let length = |function: &str| module.len() + ".".len() + function.len();
        let total = functions.clone().map(length).sum();
        let mut block = Block::new(allocator, Loans(Cell::new(0)), total)?;
        let mut rest = block.tail_mut();
        for function in functions {
            let Some((prefix, [dot, name @ ..])) = rest
                .split_off_mut(..length(function))
                .and_then(|label| label.split_at_mut_checked(module.len()))
            else {
                break;
            };
            prefix.copy_from_slice(module.as_bytes());
            prefix.make_ascii_lowercase();
            *dot = b'.';
            name.copy_from_slice(function.as_bytes());
        }
        block.share();
        Ok(Self(Some(block)))
    }

    pub(crate) const fn none() -> Self {
        Self(None)
    }

    pub(crate) fn text(&self) -> &str {
        let bytes = self.0.as_ref().map_or(&[][..], Block::tail);
        // SAFETY: `new` wrote whole `str`s over zeros, and changed only ASCII letters.
        unsafe { core::str::from_utf8_unchecked(bytes) }
    }

    /// Names `cell` by a piece of the text.
    pub(crate) fn lend<O: Copy>(&self, piece: Range<usize>, owner: O, cell: &LabelCell<O>) {
        let (Some(block), Some(name)) = (&self.0, self.text().get(piece)) else {
            return;
        };
        let Some(loans) = block.head().0.get().checked_add(1) else {
            return;
        };
        block.head().0.set(loans);
        // SAFETY: the block is kept until the cell has given the name back. It is then only
        // retired, so a borrow through the cell ends before it is freed.
        cell.0
            .set(Label::new(unsafe { &*core::ptr::from_ref(name) }, owner));
    }

    /// Makes `cell` nameless, and `nobody`'s.
    pub(crate) fn take_back<O: Copy>(&self, cell: &LabelCell<O>, nobody: O) {
        let start = cell.0.replace(Label::new("", nobody)).start;
        if let Some(block) = &self.0
            && block.tail().as_ptr_range().contains(&start)
        {
            block.head().0.update(|loans| loans - 1);
        }
    }
}

impl Drop for Names {
    fn drop(&mut self) {
        core::mem::forget(self.0.take_if(|block| block.head().0.get() > 0));
    }
}
