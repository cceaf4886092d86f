//! Reads a file through two windows, so that neighbouring records come in with one call.
//!
//! One stays on the start of the file, where linkers put the headers, notes, symbols and strings.
//! The other follows all other reads.

use core::cell::RefCell;
use heapless::{Vec, VecView};
use modreg::Error;
use modreg_elf::{Bytes, Elf};
use modreg_linux::sys;

/// Of each window, in bytes.
const SIZE: usize = 2048;

struct Windows<'f> {
    fd: i32,
    size: u64,
    /// Where each window starts, and its bytes.
    windows: RefCell<[(u64, &'f mut VecView<u8>); 2]>,
}

/// Lends `work` the first `size` bytes of a file. The windows have a stack frame to themselves, as
/// every access to a frame of their size takes several instructions on ARM.
#[inline(never)]
pub(super) fn onto<T>(fd: i32, size: u64, work: &mut dyn FnMut(&dyn Bytes) -> T) -> T {
    let mut first = Vec::<u8, SIZE>::new();
    let mut moving = Vec::<u8, SIZE>::new();
    work(&Windows {
        fd,
        size,
        windows: [(0, first.as_mut_view()), (0, moving.as_mut_view())].into(),
    })
}

/// The same for a file whose headers `work` needs.
pub(super) fn onto_elf<T>(
    fd: i32,
    size: u64,
    work: &mut dyn FnMut(&Elf<'_>) -> Result<T, Error>,
) -> Result<T, Error> {
    onto(fd, size, &mut |bytes| Elf::with(bytes, |elf| work(elf)))
}

impl Bytes for Windows<'_> {
    fn size(&self) -> u64 {
        self.size
    }

    fn read(&self, at: u64, out: &mut [u8]) -> Option<()> {
        let end = at
            .checked_add(out.len() as u64)
            .filter(|&end| end <= self.size)?;
        let is_moving = end > SIZE as u64;
        let windows = &mut *self.windows.try_borrow_mut().ok()?;
        let (start, bytes) = &mut windows[usize::from(is_moving)];
        if at < *start || end > *start + bytes.len() as u64 {
            if out.len() > SIZE / 2 {
                return (sys::read_at(self.fd, out, at).ok()? == out.len()).then_some(());
            }
            *start = if is_moving { at & !63 } else { 0 };
            let left = (self.size - *start).min(SIZE as u64);
            sys::refill(self.fd, bytes, *start, left as usize).ok()?;
        }
        out.copy_from_slice(bytes.get((at - *start) as usize..)?.get(..out.len())?);
        Some(())
    }
}
