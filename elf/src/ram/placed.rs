//! An add-on that lies in RAM, ready to run.
//!
//! Unsafe: writes through a pointer, and calls what it wrote.
#![allow(unsafe_code)]

use super::device::Device;
use super::flaw::refusal;
use super::image::Image;
use core::ops::Range;
use modreg::__private::Subject;
use modreg::abi::RawEntry;
use modreg::{Error, ErrorKind};

type Function = unsafe extern "C" fn();

pub(super) fn no_room(image: &Image<'_>) -> Error {
    let size = Subject::Number(image.size());
    refusal(ErrorKind::Full, "no room for its ", size, " bytes of RAM")
}

/// The first place for `image` in `free`, which are addresses.
pub(super) fn fit(image: &Image<'_>, free: Range<usize>) -> Option<Range<usize>> {
    let mask = image.align() - 1;
    let start = free.start.checked_add(mask)? & !mask;
    Some(start..start.checked_add(image.size())?).filter(|place| place.end <= free.end)
}

#[derive(Clone, Copy)]
pub(super) struct Placed {
    pub(super) entry: *const RawEntry,
    constructors: *const [Function],
    destructors: *const [Function],
}

impl Placed {
    /// It has no entry, and nothing to run.
    pub(super) const NOWHERE: Self = Self {
        entry: core::ptr::null(),
        constructors: &[],
        destructors: &[],
    };

    /// # Safety
    /// The image's size in bytes at `base` are initialised, aligned for it, and used by nothing else.
    pub(super) unsafe fn new(image: &Image<'_>, base: *mut u8, device: &Device) -> Self {
        // SAFETY: the caller's promise. The borrow ends before the add-on runs.
        let ram = unsafe { core::slice::from_raw_parts_mut(base, image.size()) };
        image.relocate(ram, base.expose_provenance() as u32);
        (device.sync)(ram);
        let table = |place: Range<u32>| {
            let first = base.wrapping_add(place.start as usize).cast::<Function>();
            core::ptr::slice_from_raw_parts(first, place.len() / size_of::<Function>())
        };
        Self {
            entry: base.wrapping_add(image.entry()).cast(),
            constructors: table(image.constructors()),
            destructors: table(image.destructors()),
        }
    }

    /// # Safety
    /// Its RAM is still its own, its code is sound, and this is the first call.
    pub(super) unsafe fn construct(&self) {
        for index in 0..self.constructors.len() {
            // SAFETY: `Image::check` found each row aligned, and pointing to the add-on's code.
            unsafe { self.constructors.cast::<Function>().add(index).read()() };
        }
    }

    /// # Safety
    /// As for [`Placed::construct`], which has run. Nothing of the add-on runs afterwards.
    pub(super) unsafe fn destroy(&self) {
        for index in (0..self.destructors.len()).rev() {
            // SAFETY: as for the constructors.
            unsafe { self.destructors.cast::<Function>().add(index).read()() };
        }
    }
}
