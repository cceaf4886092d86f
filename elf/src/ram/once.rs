//! The smaller loader.
//!
//! Unsafe: whoever makes it vouches for the add-ons that it is given.
#![allow(unsafe_code)]

use super::device::{Device, File};
use super::placed::{Placed, fit, no_room};
use core::ops::Range;
use modreg::{Entry, Error};

/// Loads add-ons that stay for good. To the registry each is a built-in.
pub struct Once {
    free: Range<*mut u8>,
    device: Device,
}

impl Once {
    /// # Safety
    /// This is the core that `device` names, and it may execute `ram`. Every file that is given to
    /// [`Once::load`] and passes its checks has sound code: the checks find mistakes, and only a
    /// signature keeps out malice.
    pub unsafe fn new(ram: &'static mut [u8], device: Device) -> Self {
        Self {
            free: ram.as_mut_ptr_range(),
            device,
        }
    }

    /// Checks a file, copies it into RAM and runs its constructors. A refusal leaves RAM as it was.
    pub fn load(&mut self, file: File<'_>) -> Result<Entry<'static>, Error> {
        let image = self.device.check(file)?;
        let Range { start, end } = self.free.clone();
        let place = fit(&image, start.addr()..end.addr()).ok_or_else(|| no_room(&image))?;
        self.free.start = start.with_addr(place.end);
        // SAFETY: the place is aligned, lies in RAM that is this loader's for good, and is never
        // given out again. The caller of `new` vouches for the code.
        unsafe {
            let placed = Placed::new(&image, start.with_addr(place.start), &self.device);
            placed.construct();
            Ok(Entry::from_raw(placed.entry))
        }
    }

    /// The bytes of RAM that no add-on has.
    pub fn free(&self) -> usize {
        self.free.end.addr() - self.free.start.addr()
    }
}
