//! Memory whose size is known only at run time. A page costs nothing until it is used.

use super::errno::Errno;
use core::mem::MaybeUninit;
use core::ops::{Deref, DerefMut};
use core::ptr::{NonNull, null_mut};
use modreg::{Item, Value};

/// What a buffer keeps of its memory between uses. It is a multiple of every page size.
pub const KEPT: usize = 128 << 10;

fn mapped(start: *mut libc::c_void) -> Result<NonNull<u8>, Errno> {
    NonNull::new(start.cast())
        .filter(|_| start != libc::MAP_FAILED)
        .ok_or_else(Errno::last)
}

/// Bytes in pages of their own, zero at first. An empty one is all zeros, and maps nothing.
#[derive(Default)]
pub struct Region {
    start: Option<NonNull<u8>>,
    length: usize,
}

// SAFETY: it owns its bytes.
unsafe impl Send for Region {}

impl Region {
    pub const fn empty() -> Self {
        Self {
            start: None,
            length: 0,
        }
    }

    pub fn new(length: usize) -> Result<Self, Errno> {
        let access = libc::PROT_READ | libc::PROT_WRITE;
        let kind = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        // SAFETY: it asks for new memory.
        let start = mapped(unsafe { libc::mmap(null_mut(), length, access, kind, -1, 0) })?;
        Ok(Self {
            start: Some(start),
            length,
        })
    }

    /// One of which only the start is usually used. A huge page would make that cost 2 MiB.
    pub fn sparse(length: usize) -> Result<Self, Errno> {
        let region = Self::new(length)?;
        // SAFETY: these are its own pages, and their contents stay.
        unsafe {
            libc::madvise(
                region.address().cast(),
                KEPT.min(length),
                libc::MADV_NOHUGEPAGE,
            )
        };
        Ok(region)
    }

    #[inline(always)]
    fn address(&self) -> *mut u8 {
        self.start.unwrap_or(NonNull::dangling()).as_ptr()
    }

    /// Keeps the bytes that both sizes cover. It changes nothing if it fails.
    fn resize(&mut self, length: usize) -> Result<(), Errno> {
        let Some(start) = self.start else {
            return Self::new(length).map(|new| *self = new);
        };
        let old = start.as_ptr().cast();
        // SAFETY: these are its own pages, and nothing borrows them.
        let new = unsafe { libc::mremap(old, self.length, length, libc::MREMAP_MAYMOVE) };
        self.start = Some(mapped(new)?);
        self.length = length;
        Ok(())
    }

    /// Gives the kernel back all pages after the first [`KEPT`] bytes. They read as zeros again.
    pub fn trim(&mut self) {
        if let Some(rest @ [_, ..]) = self.get_mut(KEPT..) {
            // SAFETY: these are its own pages, and zeros are bytes.
            unsafe { libc::madvise(rest.as_mut_ptr().cast(), rest.len(), libc::MADV_DONTNEED) };
        }
    }

    pub fn leak(self) -> &'static mut [u8] {
        let region = core::mem::ManuallyDrop::new(self);
        // SAFETY: the pages are never unmapped, and nothing else leads to them.
        unsafe { core::slice::from_raw_parts_mut(region.address(), region.length) }
    }
}

impl Deref for Region {
    type Target = [u8];

    #[inline(always)]
    fn deref(&self) -> &[u8] {
        // SAFETY: this owns that many bytes.
        unsafe { core::slice::from_raw_parts(self.address(), self.length) }
    }
}

impl DerefMut for Region {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: this owns that many bytes, and is borrowed exclusively.
        unsafe { core::slice::from_raw_parts_mut(self.address(), self.length) }
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        if let Some(start) = self.start {
            // SAFETY: this owns the pages.
            unsafe { libc::munmap(start.as_ptr().cast(), self.length) };
        }
    }
}

/// A vector of bytes that grows by whole pages, and gives them back when it is emptied. An empty
/// one is all zeros.
#[derive(Default)]
pub struct PageVec {
    region: Region,
    length: usize,
}

impl PageVec {
    pub const fn new() -> Self {
        Self {
            region: Region::empty(),
            length: 0,
        }
    }

    /// Room for so many bytes after the end. [`PageVec::advance`] adds those that were written.
    pub fn spare(&mut self, count: usize) -> Result<&mut [u8], Errno> {
        let end = self.length.saturating_add(count);
        if end > self.region.len() {
            let size = end.checked_next_power_of_two();
            self.region
                .resize(size.ok_or(Errno(libc::ENOMEM))?.max(KEPT))?;
        }
        Ok(&mut self.region[self.length..end])
    }

    pub fn advance(&mut self, count: usize) {
        self.length = self.region.len().min(self.length + count);
    }

    pub fn extend(&mut self, bytes: &[u8]) -> Result<(), Errno> {
        self.spare(bytes.len())?.copy_from_slice(bytes);
        self.length += bytes.len();
        Ok(())
    }

    /// It keeps the pages.
    pub fn truncate(&mut self, length: usize) {
        self.length = self.length.min(length);
    }

    /// Removes so many bytes from the start, and gives back the pages that a long content took.
    pub fn remove_start(&mut self, count: usize) {
        if count != self.length {
            self.copy_within(count.., 0);
        }
        self.length -= count;
        let needed = self.length.max(1).next_multiple_of(KEPT);
        if self.length == 0 && self.region.len() > KEPT {
            self.region = Region::empty();
        } else if self.region.len() > needed {
            let _ = self.region.resize(needed);
        }
    }

    pub fn clear(&mut self) {
        self.remove_start(self.length);
    }

    pub fn leak(self) -> &'static mut [u8] {
        &mut self.region.leak()[..self.length]
    }
}

impl Deref for PageVec {
    type Target = [u8];

    #[inline(always)]
    fn deref(&self) -> &[u8] {
        &self.region[..self.length]
    }
}

impl DerefMut for PageVec {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.region[..self.length]
    }
}

/// Room for the items of arrays, which may point to each other. `N` of them need no system call.
pub struct ItemRoom<const N: usize> {
    few: [MaybeUninit<Item<'static>>; N],
    many: Region,
}

impl<const N: usize> Default for ItemRoom<N> {
    fn default() -> Self {
        Self {
            few: [MaybeUninit::uninit(); N],
            many: Region::empty(),
        }
    }
}

impl<const N: usize> ItemRoom<N> {
    /// So many items that are null.
    pub fn lend(&mut self, count: usize) -> Result<&mut [Item<'_>], Errno> {
        let first = match self.few.get_mut(..count) {
            Some(few) => {
                few.fill(MaybeUninit::new(Item::new(Value::NULL)));
                few.as_mut_ptr().cast()
            }
            None => {
                self.many = Region::new(count.saturating_mul(size_of::<Item<'_>>()))?;
                self.many.address().cast()
            }
        };
        // SAFETY: there are `count` aligned items: just written, or new zeros, which are null values.
        // What the borrower leaves in them is never read again.
        Ok(unsafe { core::slice::from_raw_parts_mut(first, count) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_vector_keeps_its_bytes_as_it_grows_and_gives_back_its_pages() {
        let mut bytes = PageVec::new();
        for number in 0..100_000u32 {
            bytes.extend(&number.to_le_bytes()).ok().unwrap();
        }
        bytes.remove_start(4 * 99_998);
        assert_eq!(
            *bytes,
            *[99_998u32, 99_999].map(u32::to_le_bytes).as_flattened()
        );
        assert_eq!(bytes.region.len(), KEPT);
    }
}
