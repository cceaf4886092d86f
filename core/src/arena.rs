//! The arena: a first-fit allocator over the caller's bytes.
//!
//! Unsafe: all of it is pointer arithmetic. One rule holds across the crate, since a `Block` is a
//! plain pointer: a block has one owner, the table cell that names it. The owner frees it by
//! `Arena::clear` on that cell, and only when no callback that could see the block is running.
//! The `'static` borrows handed out here are shortened before they leave the crate.
#![allow(unsafe_code)]

use crate::text::Num;
use crate::{Error, error};
use core::cell::Cell;
use core::fmt::{self, Write};
use core::ops::{Deref, DerefMut};

/// Precedes every span, free or used. Its size is the same on every target, so the workstation can
/// work out a device's needs.
#[repr(C, align(8))]
struct Header {
    /// In a used span, the length of the data. In a free one, the offset of the next free one.
    link: u32,
    span: u32,
}

const HEADER: u32 = size_of::<Header>() as u32;
const END: u32 = u32::MAX;

/// Zeroed memory from an arena, or nothing.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Block(*mut u8);

impl Default for Block {
    fn default() -> Self {
        Self::NONE
    }
}

impl Block {
    pub(crate) const NONE: Self = Self(core::ptr::null_mut());

    /// The block that starts at `start`, which is null or came from [`Block::start`].
    pub(crate) fn at<T>(start: *const T) -> Self {
        Self(start.cast_mut().cast())
    }

    pub(crate) fn is_none(self) -> bool {
        self.0.is_null()
    }

    pub(crate) fn start<T>(self) -> *mut T {
        self.0.cast()
    }

    fn header(self) -> *mut Header {
        self.0.wrapping_sub(HEADER as usize).cast()
    }

    fn len(self) -> usize {
        // SAFETY: a block that is not `NONE` follows its header.
        if self.is_none() {
            0
        } else {
            unsafe { (*self.header()).link as usize }
        }
    }

    /// The contents of a block of plain bytes.
    #[inline(never)]
    pub(crate) fn bytes(self) -> &'static [u8] {
        // SAFETY: the header gives the length, and the bytes were zeroed before use.
        unsafe { crate::value::slice(self.0, self.len() as u32) }
    }

    /// The contents of a block from [`Arena::text`].
    pub(crate) fn text(self) -> &'static str {
        // SAFETY: `Arena::text` wrote only whole `str`s over zeros.
        unsafe { core::str::from_utf8_unchecked(self.bytes()) }
    }
}

pub(crate) struct Arena {
    base: *mut u8,
    pub(crate) size: u32,
    pub(crate) used: Cell<u32>,
    free: Cell<u32>,
}

impl Arena {
    /// # Safety
    /// The `size` bytes at `start` belong to the arena for as long as it or any block is used.
    pub(crate) unsafe fn new(start: *mut u8, size: usize) -> Self {
        let skip = start.addr().wrapping_neg() & 7;
        let size = size.saturating_sub(skip).min(1 << 30) as u32 & !7;
        let arena = Self {
            base: start.wrapping_add(skip),
            size,
            used: Cell::new(0),
            free: Cell::new(END),
        };
        if size > 0 {
            arena.free.set(arena.mark(0, END, size));
        }
        arena
    }

    /// Writes the header of the span at `at`, and gives `at` back.
    fn mark(&self, at: u32, link: u32, span: u32) -> u32 {
        // SAFETY: spans start at multiples of eight inside the arena, and hold at least a header.
        unsafe {
            self.base
                .add(at as usize)
                .cast::<Header>()
                .write(Header { link, span })
        };
        at
    }

    fn read(&self, at: u32) -> Header {
        // SAFETY: `at` comes from the free list or from a block, so `mark` wrote a header there.
        unsafe { self.base.add(at as usize).cast::<Header>().read() }
    }

    fn link(&self, before: u32, next: u32) {
        if before == END {
            self.free.set(next);
        } else {
            self.mark(before, next, self.read(before).span);
        }
    }

    /// `align` is a power of two, at most 4096. No bytes give [`Block::NONE`].
    #[inline(never)]
    pub(crate) fn alloc(&self, len: usize, align: usize) -> Result<Block, Error> {
        if len == 0 {
            return Ok(Block::NONE);
        }
        let need = HEADER + (len.min(1 << 30) as u32).next_multiple_of(8);
        let (mut before, mut at) = (END, self.free.get());
        while at != END {
            let Header { link, span } = self.read(at);
            let gap =
                ((self.base.addr() + (at + HEADER) as usize).wrapping_neg() & (align - 1)) as u32;
            if let Some(tail) = span.checked_sub(gap + need) {
                let start = at + gap;
                let after = if tail > 0 {
                    self.mark(start + need, link, tail)
                } else {
                    link
                };
                self.link(
                    before,
                    if gap > 0 {
                        self.mark(at, after, gap)
                    } else {
                        after
                    },
                );
                self.mark(start, len as u32, need);
                self.used.set(self.used.get() + need);
                let data = self.base.wrapping_add((start + HEADER) as usize);
                // SAFETY: the span was free, and holds `len` bytes after its header.
                unsafe { data.write_bytes(0, len) };
                return Ok(Block(data));
            }
            (before, at) = (at, link);
        }
        Err(error!(
            Full,
            "the arena of {} bytes has no room for {} more: raise ARENA",
            Num(self.size as usize),
            Num(len)
        ))
    }

    /// Frees the block in `owner`, if any, and puts `new` there.
    pub(crate) fn replace(&self, owner: &Cell<Block>, new: Block) {
        self.free(owner.replace(new));
    }

    pub(crate) fn clear(&self, owner: &Cell<Block>) {
        self.replace(owner, Block::NONE);
    }

    /// Frees a block of this arena that its owner has let go of.
    #[inline(never)]
    pub(crate) fn free(&self, block: Block) {
        if block.is_none() {
            return;
        }
        let start = (block.header().addr() - self.base.addr()) as u32;
        let mut span = self.read(start).span;
        self.used.set(self.used.get() - span);
        let (mut before, mut next) = (END, self.free.get());
        while next < start {
            (before, next) = (next, self.read(next).link);
        }
        if next == start + span {
            let merged = self.read(next);
            (span, next) = (span + merged.span, merged.link);
        }
        if before != END && before + self.read(before).span == start {
            self.mark(before, next, self.read(before).span + span);
        } else {
            self.link(before, self.mark(start, next, span));
        }
    }

    /// Formatted text, with a NUL after it for C.
    #[inline(never)]
    pub(crate) fn text(&self, text: fmt::Arguments<'_>) -> Result<Block, Error> {
        let len = print(&mut [], text);
        let mut buffer = self.buffer(len + 1)?;
        print(buffer.get_mut(..len).unwrap_or_default(), text);
        let block = buffer.keep();
        // SAFETY: the block was just made, and its length only shrinks.
        unsafe { (*block.header()).link = len as u32 };
        Ok(block)
    }

    pub(crate) fn buffer(&self, len: usize) -> Result<Buffer<'_>, Error> {
        Ok(Buffer {
            arena: self,
            block: self.alloc(len, 8)?,
        })
    }

    /// Frees what [`Arena::place`] made. Only its address is used, so the caller may still hold it.
    pub(crate) fn free_placed<T>(&self, placed: *const T) {
        self.free(Block::at(placed));
    }

    /// Moves `value` into the arena. It is never dropped.
    pub(crate) fn place<T>(&self, value: T) -> Result<&'static T, Error> {
        const { assert!(size_of::<T>() > 0) };
        let place = self.alloc(size_of::<T>(), align_of::<T>())?.start::<T>();
        // SAFETY: the block is new, and has the size and alignment of a `T`.
        unsafe {
            place.write(value);
            Ok(&*place)
        }
    }
}

/// Writes the pieces of `text` that fit whole, and gives the length of them all.
#[inline(never)]
pub(crate) fn print(bytes: &mut [u8], text: fmt::Arguments<'_>) -> usize {
    struct Cursor<'a>(&'a mut [u8], usize);

    impl Write for Cursor<'_> {
        fn write_str(&mut self, text: &str) -> fmt::Result {
            if let Some(place) = self
                .0
                .get_mut(self.1..)
                .and_then(|rest| rest.get_mut(..text.len()))
            {
                place.copy_from_slice(text.as_bytes());
            }
            self.1 += text.len();
            Ok(())
        }
    }

    let mut cursor = Cursor(bytes, 0);
    let _ = cursor.write_fmt(text);
    cursor.1
}

/// Zeroed bytes on loan from a registry's arena, returned when dropped.
pub struct Buffer<'a> {
    arena: &'a Arena,
    block: Block,
}

impl Buffer<'_> {
    pub(crate) fn is_from(&self, arena: &Arena) -> bool {
        core::ptr::eq(self.arena, arena)
    }

    /// Makes the caller the block's owner.
    pub(crate) fn keep(mut self) -> Block {
        core::mem::take(&mut self.block)
    }
}

impl Deref for Buffer<'_> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        self.block.bytes()
    }
}

impl DerefMut for Buffer<'_> {
    fn deref_mut(&mut self) -> &mut [u8] {
        if self.block.is_none() {
            return &mut [];
        }
        // SAFETY: the buffer owns its block, and is borrowed exclusively.
        unsafe { core::slice::from_raw_parts_mut(self.block.0, self.block.len()) }
    }
}

impl Drop for Buffer<'_> {
    fn drop(&mut self) {
        self.arena.free(self.block);
    }
}

#[cfg(test)]
mod tests {
    extern crate std;
    use super::*;
    use std::{vec, vec::Vec};

    #[test]
    fn blocks_never_overlap_and_freed_space_merges() {
        let mut memory = vec![0xffu8; 20_001];
        // SAFETY: `memory` outlives the arena.
        let arena = unsafe { Arena::new(memory.as_mut_ptr().add(1), 20_000) };
        let (mut seed, mut live) = (7u64, Vec::new());
        for round in 0..20_000 {
            seed = seed
                .wrapping_mul(6364136223846793005)
                .wrapping_add(1442695040888963407);
            let (pick, align) = ((seed >> 33) as usize, 1 << (seed >> 61));
            if pick % 3 > 0
                && let Ok(block) = arena.alloc(1 + pick % 300, align)
            {
                let mut buffer = Buffer {
                    arena: &arena,
                    block,
                };
                assert!(
                    buffer.as_ptr().addr().is_multiple_of(align)
                        && buffer.iter().all(|&byte| byte == 0)
                );
                buffer.fill(round as u8);
                live.push((buffer, round as u8));
            } else if !live.is_empty() {
                let (buffer, fill) = live.swap_remove(pick % live.len());
                assert!(buffer.iter().all(|&byte| byte == fill));
            }
        }
        live.clear();
        assert_eq!(arena.used.get(), 0);
        assert!(arena.alloc((arena.size - HEADER) as usize, 8).is_ok());
    }
}
