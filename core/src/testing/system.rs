//! Pages and descriptors for a test, from `std`.
//!
//! Unsafe: allocates raw memory, and turns descriptors into numbers and back.
#![allow(unsafe_code)]

use crate::memory::loans::{self, System};
use core::alloc::Layout;
use core::ptr::NonNull;
use std::os::fd::{BorrowedFd, FromRawFd, IntoRawFd, OwnedFd};

struct Std;

fn layout(size: usize) -> Option<Layout> {
    Layout::from_size_align(size.max(1), 8).ok()
}

// SAFETY: each method is the function of `std` with that meaning.
unsafe impl System for Std {
    fn map(&self, size: usize) -> Option<NonNull<u8>> {
        // SAFETY: the size is not zero.
        NonNull::new(unsafe { std::alloc::alloc(layout(size)?) })
    }

    unsafe fn unmap(&self, start: NonNull<u8>, size: usize) {
        // SAFETY: `map` gave it, for the same layout.
        layout(size).inspect(|&layout| unsafe { std::alloc::dealloc(start.as_ptr(), layout) });
    }

    unsafe fn duplicate(&self, fd: i32) -> Option<i32> {
        // SAFETY: the caller's promise.
        let own = unsafe { BorrowedFd::borrow_raw(fd) }.try_clone_to_owned();
        own.ok().map(OwnedFd::into_raw_fd)
    }

    unsafe fn close(&self, fd: i32) {
        // SAFETY: the caller's promise.
        drop(unsafe { OwnedFd::from_raw_fd(fd) });
    }

    fn thread(&self) -> usize {
        std::thread_local!(static MARK: u8 = const { 0 });
        MARK.with(|mark| core::ptr::from_ref(mark).addr())
    }
}

pub(super) fn lend() {
    loans::set_system(&(&Std as &dyn System));
}
