//! Reads a file through a window. A small add-on comes in with one call.

use crate::elf::Bytes;
use crate::sys::Fd;

pub(crate) struct Window<'f> {
    pub(crate) file: &'f Fd,
    size: u64,
    /// Where the window starts, how much of it is filled, and its bytes.
    cache: core::cell::RefCell<(u64, usize, &'f mut [u8])>,
}

impl<'f> Window<'f> {
    pub(crate) fn new(file: &'f Fd, size: u64, room: &'f mut [u8; 16_384]) -> Self {
        Self { file, size, cache: (0, 0, &mut room[..]).into() }
    }
}

impl Bytes for Window<'_> {
    fn size(&self) -> u64 {
        self.size
    }

    fn read(&self, at: u64, out: &mut [u8]) -> Option<()> {
        let (start, length, bytes) = &mut *self.cache.try_borrow_mut().ok()?;
        if at.checked_add(out.len() as u64)? > self.size {
            return None;
        } else if out.len() > bytes.len() / 2 {
            return (self.file.read_at(out, at).ok()? == out.len()).then_some(());
        } else if at < *start || at + out.len() as u64 > *start + *length as u64 {
            (*start, *length) = (at & !4095, 0);
            let wanted = bytes.len().min((self.size - *start) as usize);
            *length = self.file.read_at(bytes.get_mut(..wanted)?, *start).ok()?;
        }
        out.copy_from_slice(bytes.get(..*length)?.get((at - *start) as usize..)?.get(..out.len())?);
        Some(())
    }
}
