//! The C library's heap, and blocks of state in it.

use core::alloc::{GlobalAlloc, Layout};
use core::ffi::c_void;
use core::ptr::null_mut;
use modreg_linux::sys::streams;

struct Malloc;

// SAFETY: the C library's allocator keeps the same contract. Where it has no memory, this does not return.
unsafe impl GlobalAlloc for Malloc {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let mut start = null_mut();
        let align = layout.align().max(size_of::<usize>());
        // SAFETY: the alignment is a power of two, and at least that of a pointer.
        if unsafe { libc::posix_memalign(&mut start, align, layout.size()) } != 0 {
            streams::complain(format_args!(
                "modreg-runner: out of memory: raise memory in [isolate:NAME]\n"
            ));
            // SAFETY: it takes nothing.
            unsafe { libc::abort() }
        }
        start.cast()
    }

    unsafe fn dealloc(&self, start: *mut u8, _: Layout) {
        // SAFETY: it is from `alloc`.
        unsafe { libc::free(start.cast()) }
    }
}

#[global_allocator]
static HEAP: Malloc = Malloc;

/// Bytes that belong to the add-on. Null if they have no size.
pub struct Block(*mut u8, Layout);

impl Block {
    /// They are not cleared.
    pub fn unset((size, align): (u32, u32)) -> Option<Self> {
        let layout = Layout::from_size_align(size as usize, align.max(1) as usize).ok()?;
        let start = if size == 0 {
            null_mut()
        } else {
            // SAFETY: the size is not zero.
            unsafe { HEAP.alloc(layout) }
        };
        Some(Self(start, layout))
    }

    pub fn zeroed(shape: (u32, u32)) -> Option<Self> {
        let block = Self::unset(shape)?;
        if shape.0 > 0 {
            // SAFETY: the block has that size.
            unsafe { block.0.write_bytes(0, block.1.size()) };
        }
        Some(block)
    }

    pub fn address(&self) -> *mut c_void {
        self.0.cast()
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        // SAFETY: it is null, or from `alloc`.
        unsafe { HEAP.dealloc(self.0, self.1) }
    }
}
