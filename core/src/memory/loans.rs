//! What the platform lends beside the arena: pages for large values, and descriptors.
//!
//! Replies come from any thread and outlive their registry, so all of this is static.
//!
//! Unsafe: keeps the platform behind a pointer, and hands out its pages.
#![allow(unsafe_code)]

use crate::declare::descriptor::IS_HOSTED;
use crate::declare::extent::MAX_RESULT;
use core::ptr::{NonNull, null_mut, with_exposed_provenance_mut};
use core::sync::atomic::{AtomicPtr, AtomicUsize, Ordering::SeqCst};

/// A copy of more bytes than this takes pages of its own.
pub(crate) const LARGE: usize = 8 << 10;
/// The most that all copies and queues may have borrowed, by [`weight`].
const TOTAL: usize = 256 << 20;
/// The same for the pending calls of one module, and for one queue.
pub const SHARE: usize = TOTAL / 4;
/// A buffer for results is used again unless more than this was written to it.
const KEPT: usize = 128 << 10;

/// What an operating system does for large values and descriptors.
///
/// # Safety
/// Each method does what it says, on any thread.
pub unsafe trait System: Sync {
    /// New memory, aligned to 8, that costs nothing until it is written.
    fn map(&self, size: usize) -> Option<NonNull<u8>>;
    /// # Safety
    /// `map` gave these bytes, and nothing uses them any more.
    unsafe fn unmap(&self, start: NonNull<u8>, size: usize);
    /// A new descriptor for the same open file.
    ///
    /// # Safety
    /// `fd` is open.
    unsafe fn duplicate(&self, fd: i32) -> Option<i32>;
    /// # Safety
    /// `duplicate` gave `fd`, and nothing uses it any more.
    unsafe fn close(&self, fd: i32);
    /// Not zero, and another for each thread that is running.
    fn thread(&self) -> usize;
}

static SYSTEM: AtomicPtr<&'static dyn System> = AtomicPtr::new(null_mut());
static BORROWED: AtomicUsize = AtomicUsize::new(0);
/// The addresses of buffers for results that are not in use, or zeros.
static SPARES: [AtomicUsize; 2] = [const { AtomicUsize::new(0) }; 2];

/// Returns the old value, unless `next` gives none. Only a hosted target comes here.
pub(super) fn update(
    _word: &AtomicUsize,
    _next: impl FnMut(usize) -> Option<usize>,
) -> Option<usize> {
    #[cfg(target_os = "linux")]
    return _word.fetch_update(SeqCst, SeqCst, _next).ok();
    #[cfg(not(target_os = "linux"))]
    None
}

/// Lets every registry of this program borrow from `system`. The first one stays.
#[cfg(target_os = "linux")]
pub fn set_system(system: &'static &'static dyn System) {
    let address = core::ptr::from_ref(system).cast_mut();
    let _ = SYSTEM.compare_exchange(null_mut(), address, SeqCst, SeqCst);
}

#[inline(always)]
pub(crate) fn system() -> Option<&'static dyn System> {
    // SAFETY: it is null, or came from a static reference.
    IS_HOSTED.then(|| unsafe { SYSTEM.load(SeqCst).as_ref().copied() })?
}

/// What so many bytes and descriptors count against the limits.
pub const fn weight(bytes: usize, descriptors: usize) -> usize {
    bytes.saturating_add(descriptors.saturating_mul(512 << 10))
}

/// What is borrowed now, by [`weight`].
#[inline(always)]
pub(crate) fn borrowed() -> usize {
    system().map_or(0, |_| BORROWED.load(SeqCst))
}

/// Whether half of the total is borrowed. The rest is not for events, nor for code that is not trusted.
pub fn is_scarce() -> bool {
    borrowed() > TOTAL / 2
}

/// Counts a weight as borrowed, unless that would pass the total.
pub fn borrow(weight: usize) -> bool {
    let add = |sum: usize| sum.checked_add(weight).filter(|&sum| sum <= TOTAL);
    weight == 0 || update(&BORROWED, add).is_some()
}

/// Undoes [`borrow`].
pub fn repay(weight: usize) {
    if weight > 0 {
        update(&BORROWED, |sum| Some(sum.saturating_sub(weight)));
    }
}

/// [`MAX_RESULT`] bytes that are not initialised.
pub(super) struct Spare {
    pub(super) start: NonNull<u8>,
    /// How many of them may have been written.
    pub(super) used: usize,
}

impl Spare {
    #[inline(always)]
    pub(super) fn take() -> Option<Self> {
        let system = system()?;
        let take = |spare| update(spare, |address| (address != 0).then_some(0));
        let start = match SPARES.iter().find_map(take) {
            Some(address) => NonNull::new(with_exposed_provenance_mut(address)),
            None => system.map(MAX_RESULT),
        };
        Some(Self {
            start: start?,
            used: MAX_RESULT,
        })
    }
}

impl Drop for Spare {
    #[inline(always)]
    fn drop(&mut self) {
        let Some(system) = system() else { return };
        let address = self.start.as_ptr().expose_provenance();
        let keep = |spare| update(spare, |old| (old == 0).then_some(address)).is_some();
        if self.used > KEPT || !SPARES.iter().any(keep) {
            // SAFETY: this owns the bytes, which the same system mapped.
            unsafe { system.unmap(self.start, MAX_RESULT) };
        }
    }
}
