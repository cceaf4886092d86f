//! Reads a file through a window, so that neighbouring records come in with one call.

use core::cell::RefCell;
use heapless::{Vec, VecView};
use modreg::Error;
use modreg_elf::{Bytes, Elf};
use modreg_linux::sys;

/// For an add-on. Its libraries get a smaller one, as each has its own while they are followed.
pub(super) const LARGE: usize = 4096;
pub(super) const SMALL: usize = 1024;

struct Window<'f> {
    fd: i32,
    size: u64,
    /// Where the window starts, and its bytes.
    cache: RefCell<(u64, &'f mut VecView<u8>)>,
}

/// Lends `work` the first `size` bytes of a file. The window has a stack frame to itself, as every
/// access to a frame of its size takes several instructions on ARM.
#[inline(never)]
pub(super) fn onto<const SIZE: usize, T>(
    fd: i32,
    size: u64,
    work: &mut dyn FnMut(&dyn Bytes) -> T,
) -> T {
    let mut room = Vec::<u8, SIZE>::new();
    work(&Window {
        fd,
        size,
        cache: (0, room.as_mut_view()).into(),
    })
}

/// The same for a file whose headers `work` needs. They are lent, as a move would copy 2 KiB.
pub(super) fn onto_elf<const SIZE: usize, T>(
    fd: i32,
    size: u64,
    work: &mut dyn FnMut(&Elf<'_>) -> Result<T, Error>,
) -> Result<T, Error> {
    onto::<SIZE, _>(fd, size, &mut |bytes| match Elf::read(bytes) {
        Ok(ref elf) => work(elf),
        Err(error) => Err(error),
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
            if out.len() > bytes.capacity() / 2 {
                return (sys::read_at(self.fd, out, at).ok()? == out.len()).then_some(());
            }
            *start = at & !(bytes.capacity() as u64 / 4 - 1);
            sys::refill(self.fd, bytes, *start, (self.size - *start) as usize).ok()?;
        }
        out.copy_from_slice(bytes.get((at - *start) as usize..)?.get(..out.len())?);
        Some(())
    }
}
