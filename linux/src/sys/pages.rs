//! Memory straight from the kernel, for what is large and seldom needed. A page costs nothing until it is used.

use super::errno::Errno;
use core::mem::MaybeUninit;
use core::ptr::{NonNull, null_mut};

/// A `T` in pages of its own.
pub struct Pages<T>(NonNull<T>);

impl<T> Pages<T> {
    /// # Safety
    /// All zeros are a valid `T`, or it is written before any use.
    unsafe fn map() -> Result<Self, Errno> {
        const { assert!(align_of::<T>() <= 4096) };
        let access = libc::PROT_READ | libc::PROT_WRITE;
        let kind = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        // SAFETY: it asks for new memory.
        let start = unsafe { libc::mmap(null_mut(), size_of::<T>(), access, kind, -1, 0) };
        NonNull::new(start.cast())
            .filter(|_| start != libc::MAP_FAILED)
            .map(Self)
            .ok_or_else(Errno::last)
    }

    pub fn new(value: T) -> Result<Self, Errno> {
        // SAFETY: it is written at once.
        unsafe { Self::map().inspect(|pages| pages.0.write(value)) }
    }

    pub fn into_raw(self) -> NonNull<T> {
        core::mem::ManuallyDrop::new(self).0
    }

    /// # Safety
    /// `raw` is from [`Pages::into_raw`], and is not used again.
    pub unsafe fn from_raw(raw: NonNull<T>) -> Self {
        Self(raw)
    }
}

impl<const N: usize> Pages<[u8; N]> {
    pub fn zeroed() -> Result<Self, Errno> {
        // SAFETY: zeros are bytes.
        unsafe { Self::map() }
    }
}

impl<const N: usize> Pages<[u32; N]> {
    pub(super) fn numbers() -> Result<Self, Errno> {
        // SAFETY: zeros are numbers.
        unsafe { Self::map() }
    }
}

impl<T, const N: usize> Pages<[MaybeUninit<T>; N]> {
    pub fn unset() -> Result<Self, Errno> {
        // SAFETY: it needs no value.
        unsafe { Self::map() }
    }
}

impl<T> core::ops::Deref for Pages<T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: this owns a valid `T`.
        unsafe { self.0.as_ref() }
    }
}

impl<T> core::ops::DerefMut for Pages<T> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: this owns a valid `T`, and is borrowed exclusively.
        unsafe { self.0.as_mut() }
    }
}

impl<T> Drop for Pages<T> {
    fn drop(&mut self) {
        // SAFETY: this owns the value and its pages.
        unsafe {
            self.0.drop_in_place();
            libc::munmap(self.0.as_ptr().cast(), size_of::<T>());
        }
    }
}
