//! Reads a file through a window. A small add-on comes in with one call.

use crate::elf::Bytes;
use crate::sys::Fd;
use core::cell::RefCell;
use heapless::{Vec, VecView};

const SIZE: usize = 16_384;

struct Window<'f> {
    file: &'f Fd,
    size: u64,
    /// Where the window starts, and its bytes.
    cache: RefCell<(u64, &'f mut VecView<u8>)>,
}

/// Lends `work` the first `size` bytes of `file`. The window has a stack frame to itself, as every
/// access to a frame of its size takes several instructions on ARM.
#[inline(never)]
pub(crate) fn onto<T>(file: &Fd, size: u64, work: &mut dyn FnMut(&dyn Bytes) -> T) -> T {
    let mut room = Vec::<u8, SIZE>::new();
    work(&Window {
        file,
        size,
        cache: (0, room.as_mut_view()).into(),
    })
}

impl Bytes for Window<'_> {
    fn size(&self) -> u64 {
        self.size
    }

    fn read(&self, at: u64, out: &mut [u8]) -> Option<()> {
        let (start, bytes) = &mut *self.cache.try_borrow_mut().ok()?;
        let end = at
            .checked_add(out.len() as u64)
            .filter(|&end| end <= self.size)?;
        if at < *start || end > *start + bytes.len() as u64 {
            if out.len() > SIZE / 2 {
                return (self.file.read_at(out, at).ok()? == out.len()).then_some(());
            }
            *start = at & !4095;
            self.file
                .refill(bytes, *start, (self.size - *start) as usize)
                .ok()?;
        }
        out.copy_from_slice(bytes.get((at - *start) as usize..)?.get(..out.len())?);
        Some(())
    }
}
