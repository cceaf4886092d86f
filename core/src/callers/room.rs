//! The buffer for a result that its caller will own a copy of.

use crate::declare::out::Out;
#[cfg(feature = "alloc")]
use alloc::vec::Vec;

/// The largest result with a heap. Under an operating system, only the pages that are written take memory.
#[cfg(feature = "alloc")]
const LARGEST: usize = match cfg!(target_os = "none") {
    true => 4096,
    false => crate::declare::extent::MAX_RESULT,
};

/// Gives `work` an empty result. Where the address space is limited, its buffer is as large as can be had.
#[cfg(feature = "alloc")]
pub(super) fn with_room<T>(is_needed: bool, work: impl FnOnce(&mut Out<'_>) -> T) -> T {
    let mut buffer = Vec::<u8>::new();
    let mut size = if is_needed { LARGEST } else { 0 };
    while buffer.try_reserve_exact(size).is_err() {
        size /= 4;
    }
    work(&mut Out::unset(buffer.spare_capacity_mut()))
}

/// Gives `work` an empty result.
#[cfg(not(feature = "alloc"))]
pub(super) fn with_room<T>(_: bool, work: impl FnOnce(&mut Out<'_>) -> T) -> T {
    work(&mut Out::unset(
        &mut [core::mem::MaybeUninit::uninit(); 256],
    ))
}
