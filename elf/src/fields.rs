//! The bytes of a file, and the fields of one record in them.

use crate::machine::Machine;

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

/// A record, whose fields are taken in order. Those past its end are zero.
pub struct Fields {
    bytes: [u8; MAX_RECORD],
    at: usize,
    wide: bool,
    big_endian: bool,
}

impl Fields {
    pub(crate) fn read(file: &dyn Bytes, machine: &Machine, at: u64, size: usize) -> Option<Self> {
        let mut bytes = [0; MAX_RECORD];
        file.read(at, bytes.get_mut(..size)?)?;
        Some(Self {
            bytes,
            at: 0,
            wide: machine.wide,
            big_endian: machine.big_endian,
        })
    }

    #[inline]
    fn take<const N: usize>(&mut self) -> [u8; N] {
        let rest = self.bytes.get(self.at..).unwrap_or_default();
        self.at += N;
        rest.first_chunk().copied().unwrap_or([0; N])
    }

    pub fn byte(&mut self) -> u8 {
        u8::from_ne_bytes(self.take())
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
