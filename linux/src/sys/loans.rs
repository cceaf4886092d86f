//! The pages and descriptors that the core borrows.

use super::descriptor::Fd;
use super::region::Region;
use core::ptr::NonNull;
use modreg::__backend::loans::{self, System};

struct Kernel;

// SAFETY: each method is the system call of that meaning, and a mapping is aligned to a page.
unsafe impl System for Kernel {
    fn map(&self, size: usize) -> Option<NonNull<u8>> {
        NonNull::new(Region::sparse(size).ok()?.leak().as_mut_ptr())
    }

    unsafe fn unmap(&self, start: NonNull<u8>, size: usize) {
        // SAFETY: the caller's promise.
        unsafe { libc::munmap(start.as_ptr().cast(), size) };
    }

    unsafe fn duplicate(&self, fd: i32) -> Option<i32> {
        Fd::duplicate(fd).ok().map(Fd::leak)
    }

    unsafe fn close(&self, fd: i32) {
        drop(Fd::new(fd));
    }

    fn thread(&self) -> usize {
        // SAFETY: it takes nothing.
        unsafe { libc::pthread_self() as usize }
    }
}

/// Lets every registry of this process keep large values and descriptors.
pub fn lend_to_core() {
    loans::set_system(&(&Kernel as &dyn System));
}
