//! The headers of a 32-bit, little-endian shared library that lies whole in memory.
//!
//! `Elf` reads every class and byte order, and that generality alone would take the 3 KiB of flash
//! that this loader may have.

use super::flaw::{Checked, Flaw, need};
use crate::names::*;

/// The offsets of the fields of each record.
mod header {
    pub const TYPE_AND_MACHINE: usize = 16;
    pub const SEGMENTS: usize = 28;
    pub const SECTIONS: usize = 32;
    pub const SEGMENT_COUNT: usize = 44;
    pub const SECTION_COUNT: usize = 48;
}

mod segment {
    pub const KIND: usize = 0;
    pub const OFFSET: usize = 4;
    pub const ADDRESS: usize = 8;
    pub const FILE_SIZE: usize = 16;
    pub const MEMORY_SIZE: usize = 20;
    pub const FLAGS: usize = 24;
    pub const ALIGN: usize = 28;
}

mod section {
    pub const KIND: usize = 4;
    pub const OFFSET: usize = 16;
    pub const SIZE: usize = 20;
}

type Segment = [u8; 32];
type Section = [u8; 40];

/// Also the least alignment, whatever the segments say: the loader reads pointers in place.
pub(super) const POINTER_SIZE: u32 = 4;
const MAX_SEGMENTS: usize = 16;
/// The most RAM that an add-on may take, and its strictest alignment.
const MAX_SIZE: u32 = 1 << 24;

/// The word at `at`, or zero past the end.
#[inline(never)]
pub(super) fn word(bytes: &[u8], at: usize) -> u32 {
    let word = bytes.get(at..).and_then(<[u8]>::first_chunk);
    word.map_or(0, |word| u32::from_le_bytes(*word))
}

#[inline(never)]
fn part(bytes: &[u8], at: u32, size: u32) -> Option<&[u8]> {
    bytes.get(at as usize..)?.get(..size as usize)
}

#[derive(Clone, Copy)]
pub(super) struct Layout<'f> {
    file: &'f [u8],
    segments: &'f [Segment],
    /// The bytes of RAM that it takes, from its address zero.
    pub(super) size: usize,
    pub(super) align: usize,
    /// What `.ARM.attributes` and the dynamic section hold, or nothing.
    pub(super) attributes: &'f [u8],
    dynamic: &'f [u8],
}

impl<'f> Layout<'f> {
    pub(super) fn read(file: &'f [u8]) -> Checked<Self> {
        let table = |at, count_at, size: usize| {
            let count = u32::from(word(file, count_at) as u16);
            part(file, word(file, at), count * size as u32).ok_or(Flaw::CutShort)
        };
        let kinds = word(file, header::TYPE_AND_MACHINE);
        let class_and_order = word(file, MAGIC.len()) as u16;
        let is_arm = word(file, 0) == u32::from_le_bytes(MAGIC)
            && class_and_order == u16::from_le_bytes([ELFCLASS32, ELFDATA2LSB])
            && kinds >> 16 == u32::from(EM_ARM);
        need(is_arm, Flaw::Machine)?;
        need(kinds as u16 == ET_DYN, Flaw::NotShared)?;
        // Linkers put the sections' headers last, so this finds any cut.
        let sections = table(
            header::SECTIONS,
            header::SECTION_COUNT,
            size_of::<Section>(),
        )?;
        let segments = table(
            header::SEGMENTS,
            header::SEGMENT_COUNT,
            size_of::<Segment>(),
        )?;
        let mut layout = Self {
            file,
            segments: segments.as_chunks().0,
            size: 0,
            align: POINTER_SIZE as usize,
            attributes: &[],
            dynamic: &[],
        };
        need(!segments.is_empty(), Flaw::CutShort)?;
        need(layout.segments.len() <= MAX_SEGMENTS, Flaw::Damaged)?;
        for segment in layout.segments {
            layout.take_in(segment)?;
        }
        for section in sections.as_chunks::<{ size_of::<Section>() }>().0 {
            if word(section, section::KIND) == SHT_ARM_ATTRIBUTES {
                let at = word(section, section::OFFSET);
                let size = word(section, section::SIZE);
                layout.attributes = part(file, at, size).ok_or(Flaw::CutShort)?;
            }
        }
        Ok(layout)
    }

    #[inline(never)]
    fn contents(&self, segment: &Segment) -> Option<&'f [u8]> {
        let at = word(segment, segment::OFFSET);
        let size = word(segment, segment::FILE_SIZE);
        part(self.file, at, size)
    }

    fn take_in(&mut self, segment: &Segment) -> Checked {
        let contents = self.contents(segment).ok_or(Flaw::CutShort)?;
        let address = word(segment, segment::ADDRESS);
        let size = word(segment, segment::MEMORY_SIZE);
        let align = word(segment, segment::ALIGN);
        match word(segment, segment::KIND) {
            PT_TLS => return Err(Flaw::ThreadLocal),
            PT_DYNAMIC => self.dynamic = contents,
            PT_LOAD => {
                let is_sane = (address | size | align) < MAX_SIZE
                    && align & align.wrapping_sub(1) == 0
                    && address as usize >= self.size
                    && contents.len() <= size as usize;
                need(is_sane, Flaw::Damaged)?;
                self.size = (address + size) as usize;
                self.align = self.align.max(align as usize);
            }
            _ => {}
        }
        Ok(())
    }

    /// The value of a tag of the dynamic section, or zero.
    #[inline(never)]
    pub(super) fn tag(&self, tag: u32) -> u32 {
        let mut entries = self.dynamic.as_chunks::<8>().0.iter();
        let entry = entries.find(|entry| word(*entry, 0) == tag);
        entry.map_or(0, |entry| word(entry, 4))
    }

    /// The file's bytes from `address` to the end of a segment that allows `access`, or none.
    #[inline(never)]
    pub(super) fn from(&self, address: u32, access: u32) -> &'f [u8] {
        for segment in self.segments {
            let into = address.wrapping_sub(word(segment, segment::ADDRESS)) as usize;
            let rest = self.contents(segment).and_then(|all| all.get(into..));
            if let Some(rest @ [_, ..]) = rest
                && word(segment, segment::KIND) == PT_LOAD
                && word(segment, segment::FLAGS) & access == access
            {
                return rest;
            }
        }
        &[]
    }

    #[inline(never)]
    pub(super) fn at(&self, address: u32, size: u32) -> Checked<&'f [u8]> {
        part(self.from(address, 0), 0, size).ok_or(Flaw::Damaged)
    }

    /// Fills `ram`, which has its size, with its segments and with zeros between them.
    pub(super) fn copy_to(&self, ram: &mut [u8]) {
        ram.fill(0);
        for segment in self.segments {
            if word(segment, segment::KIND) == PT_LOAD {
                let contents = self.contents(segment).unwrap_or_default();
                put(ram, word(segment, segment::ADDRESS), contents);
            }
        }
    }
}

#[inline(never)]
pub(super) fn put(ram: &mut [u8], address: u32, bytes: &[u8]) {
    let place = ram.get_mut(address as usize..).unwrap_or_default();
    place
        .iter_mut()
        .zip(bytes)
        .for_each(|(to, from)| *to = *from);
}
