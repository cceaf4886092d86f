//! The bytes of a file, and the fields of one record in them.

use crate::machine::Machine;
use core::ops::Range;

/// The contents of a file.
pub trait Bytes {
    fn size(&self) -> u64;
    /// Fills all of `out`, or fails.
    fn read(&self, at: u64, out: &mut [u8]) -> Option<()>;
}

impl Bytes for &[u8] {
    fn size(&self) -> u64 {
        self.len() as u64
    }

    fn read(&self, at: u64, out: &mut [u8]) -> Option<()> {
        out.copy_from_slice(self.get(usize::try_from(at).ok()?..)?.get(..out.len())?);
        Some(())
    }
}

/// The largest record: a section header of a 64-bit file.
const MAX_RECORD: usize = 64;
/// How much of a table is read at once.
const BATCH: usize = 512;

/// A record, whose fields are taken in order. Those past its end are zero.
pub struct Fields<'a> {
    rest: &'a [u8],
    wide: bool,
    big_endian: bool,
}

/// Parses the one record of `size` bytes at `at`.
pub(crate) fn record<T>(
    file: &dyn Bytes,
    machine: &Machine,
    at: u64,
    size: usize,
    parse: impl FnOnce(Fields<'_>) -> T,
) -> Option<T> {
    let mut buffer = [0; MAX_RECORD];
    let bytes = buffer.get_mut(..size)?;
    file.read(at, bytes)?;
    Some(parse(Fields::new(bytes, machine)))
}

/// A table of records, which it reads several at a time.
pub(crate) struct Records<'a> {
    file: &'a dyn Bytes,
    machine: &'a Machine,
    size: usize,
    /// Where the records start that have not been read, and how many they are.
    offset: u64,
    unread: usize,
    batch: [u8; BATCH],
    /// The part of `batch` that has been read and not yet given out.
    pending: Range<usize>,
}

impl<'a> Records<'a> {
    /// `count` records of `size` bytes, from `offset` on.
    pub(crate) fn new(
        file: &'a dyn Bytes,
        machine: &'a Machine,
        offset: u64,
        size: usize,
        count: usize,
    ) -> Self {
        Self {
            file,
            machine,
            size,
            offset,
            unread: count,
            batch: [0; BATCH],
            pending: 0..0,
        }
    }

    /// Returns `None` at the end of the table, or of the file if that comes first.
    #[inline]
    pub(crate) fn next(&mut self) -> Option<Fields<'_>> {
        if self.pending.is_empty() {
            self.refill()?;
        }
        let start = self.pending.start;
        self.pending.start += self.size;
        Some(Fields::new(
            self.batch.get(start..self.pending.start)?,
            self.machine,
        ))
    }

    #[inline(never)]
    fn refill(&mut self) -> Option<()> {
        let room = self
            .file
            .size()
            .saturating_sub(self.offset)
            .min(BATCH as u64) as usize;
        let count = self.unread.min(room.checked_div(self.size)?);
        let bytes = self
            .batch
            .get_mut(..count * self.size)
            .filter(|_| count > 0)?;
        self.file.read(self.offset, bytes)?;
        self.offset += bytes.len() as u64;
        self.unread -= count;
        self.pending = 0..bytes.len();
        Some(())
    }
}

impl<'a> Fields<'a> {
    fn new(rest: &'a [u8], machine: &Machine) -> Self {
        Self {
            rest,
            wide: machine.wide,
            big_endian: machine.big_endian,
        }
    }

    #[inline]
    fn take<const N: usize>(&mut self) -> [u8; N] {
        let (field, rest) = self.rest.split_first_chunk().unwrap_or((&[0; N], &[]));
        self.rest = rest;
        *field
    }

    pub fn byte(&mut self) -> u8 {
        u8::from_le_bytes(self.take())
    }

    #[inline]
    pub fn half(&mut self) -> u16 {
        let field = u16::from_le_bytes(self.take());
        if self.big_endian {
            field.swap_bytes()
        } else {
            field
        }
    }

    #[inline]
    pub fn word(&mut self) -> u32 {
        let field = u32::from_le_bytes(self.take());
        if self.big_endian {
            field.swap_bytes()
        } else {
            field
        }
    }

    /// A field as wide as the file's class: an address, an offset or a size.
    #[inline]
    pub fn long(&mut self) -> u64 {
        if !self.wide {
            return self.word().into();
        }
        let field = u64::from_le_bytes(self.take());
        if self.big_endian {
            field.swap_bytes()
        } else {
            field
        }
    }
}
