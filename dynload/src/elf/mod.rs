//! Reads ELF files of any class and byte order, through program headers. Not part of the interface.
//!
//! It reads through a window and maps nothing, so a file that shrinks meanwhile cannot raise a signal.
#![allow(missing_docs)]

mod check;
mod dynamic;
mod machine;

pub use dynamic::{Dynamic, Symbol};
pub use machine::{Libc, Machine};
use modreg::{Error, error};

pub const PT_LOAD: u32 = 1;
pub const PT_DYNAMIC: u32 = 2;
pub const PT_INTERP: u32 = 3;
pub const PT_NOTE: u32 = 4;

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

#[derive(Clone, Copy)]
pub struct Segment {
    pub kind: u32,
    pub flags: u32,
    pub offset: u64,
    pub address: u64,
    pub file_size: u64,
    pub memory_size: u64,
    pub align: u64,
}

impl Segment {
    /// Where in the file a range that this segment holds lies, if it all comes from there.
    fn offset_of(&self, address: u64, size: u64) -> Option<u64> {
        let into = address - self.address;
        (into + size <= self.file_size).then(|| self.offset.wrapping_add(into))
    }
}

pub struct Elf<'b> {
    pub bytes: &'b dyn Bytes,
    pub machine: Machine,
    pub segments: heapless::Vec<Segment, 32>,
    kind: u16,
    /// Offset, size of one, and count.
    sections: [u64; 3],
    headers_at: u64,
}

/// The widths in bytes of a record's fields, for 32-bit and then 64-bit files.
pub type Widths<const N: usize> = [[u8; N]; 2];

pub(crate) fn bad(what: &str) -> Error {
    error!(Invalid, "a damaged library: {}", what)
}

/// Where a note's descriptor lies.
#[derive(Clone, Copy)]
pub struct NoteAt {
    pub offset: u64,
    pub size: usize,
}

impl<'b> Elf<'b> {
    /// Reads the header and the program headers.
    #[inline(never)]
    pub fn read(bytes: &'b dyn Bytes) -> Result<Self, Error> {
        let mut ident = [0; 6];
        let (Some(()), [0x7f, b'E', b'L', b'F', class @ (1 | 2), order @ (1 | 2)]) =
            (bytes.read(0, &mut ident), ident)
        else {
            return Err(error!(
                Invalid,
                "not a shared library: it has no ELF header"
            ));
        };
        let machine = Machine {
            wide: class == 2,
            big_endian: order == 2,
            id: 0,
            flags: 0,
            libc: None,
        };
        let mut elf = Self {
            bytes,
            machine,
            segments: heapless::Vec::new(),
            kind: 0,
            sections: [0; 3],
            headers_at: 0,
        };
        let header = elf.record(
            16,
            &[
                [2, 2, 4, 4, 4, 4, 4, 2, 2, 2, 2, 2],
                [2, 2, 4, 8, 8, 8, 4, 2, 2, 2, 2, 2],
            ],
        );
        let [
            kind,
            id,
            _,
            _,
            headers_at,
            sections_at,
            flags,
            _,
            stride,
            count,
            section_size,
            sections,
        ] = header.ok_or_else(|| bad("it is cut short"))?;
        (elf.kind, elf.machine.id, elf.machine.flags) = (kind as u16, id as u16, flags as u32);
        (elf.sections, elf.headers_at) = ([sections_at, section_size, sections], headers_at);
        if count > 32 || count > 0 && stride != if class == 2 { 56 } else { 32 } {
            return Err(bad(
                "the count or size of its program headers is out of range",
            ));
        }
        for index in 0..count {
            let header = elf.record(
                headers_at.saturating_add(index * stride),
                &[[4, 0, 4, 4, 4, 4, 4, 4, 4], [4, 4, 8, 8, 8, 8, 8, 0, 8]],
            );
            let [
                kind,
                early,
                offset,
                address,
                _,
                file_size,
                memory_size,
                late,
                align,
            ] = header.ok_or_else(|| bad("it is cut short"))?;
            let _ = elf.segments.push(Segment {
                kind: kind as u32,
                flags: (early | late) as u32,
                offset,
                address,
                file_size,
                memory_size,
                align,
            });
        }
        Ok(elf)
    }

    /// The fields of the record at `at`.
    #[inline(always)]
    pub fn record<const N: usize>(&self, at: u64, widths: &Widths<N>) -> Option<[u64; N]> {
        let mut fields = [0; N];
        // Two calls, so that a build for speed can unroll each for its constant widths.
        match self.machine.wide {
            false => self.decode(at, &widths[0], &mut fields),
            true => self.decode(at, &widths[1], &mut fields),
        }
        .map(|()| fields)
    }

    #[inline]
    fn decode(&self, at: u64, widths: &[u8], fields: &mut [u64]) -> Option<()> {
        // Eight bytes to spare, so that every field can be read as a whole word and then masked.
        let mut raw = [0; 72];
        self.bytes.read(
            at,
            raw.get_mut(..widths.iter().map(|&width| usize::from(width)).sum())?,
        )?;
        let mut rest = raw.as_slice();
        for (field, &width) in fields.iter_mut().zip(widths) {
            let (word, spare) = (*rest.first_chunk()?, 64 - 8 * u32::from(width));
            let top = if self.machine.big_endian {
                u64::from_be_bytes(word)
            } else {
                u64::from_le_bytes(word).wrapping_shl(spare)
            };
            *field = top.checked_shr(spare).unwrap_or(0);
            rest = rest.get(width.into()..)?;
        }
        Some(())
    }

    pub fn of_kind(&self, kind: u32) -> impl Iterator<Item = &Segment> + Clone {
        self.segments
            .iter()
            .filter(move |segment| segment.kind == kind)
    }

    /// The loadable segment that holds `size` bytes at `address`.
    fn holder(&self, address: u64, size: u64) -> Option<&Segment> {
        let end = address.checked_add(size)?;
        self.of_kind(PT_LOAD).find(|load| {
            load.address <= address
                && end - load.address <= load.memory_size
                && address - load.address < load.memory_size.max(1)
        })
    }

    /// Where in the file the `size` bytes at `address` lie.
    pub fn offset_of(&self, address: u64, size: u64) -> Option<u64> {
        self.holder(address, size)?.offset_of(address, size)
    }

    /// The first and last address that the file occupies.
    pub fn span(&self) -> (u64, u64) {
        let mut loads = self.of_kind(PT_LOAD);
        (
            loads.clone().next().map_or(0, |load| load.address),
            loads
                .by_ref()
                .last()
                .map_or(0, |load| load.address.saturating_add(load.memory_size)),
        )
    }

    /// Shows each note of this owner and type to `visit`. `owner` ends in its NUL.
    pub fn notes(
        &self,
        owner: &[u8],
        kind: u32,
        visit: &mut dyn FnMut(NoteAt),
    ) -> Result<(), Error> {
        for segment in self.of_kind(PT_NOTE) {
            let pad = |at: u64| at.next_multiple_of(if segment.align == 8 { 8 } else { 4 });
            let mut at = 0;
            while at + 12 <= segment.file_size {
                let header = self.record(segment.offset.saturating_add(at), &[[4; 3]; 2]);
                let [name_size, size, found] = header.ok_or_else(|| bad("it is cut short"))?;
                let (name_at, start) = (segment.offset + at + 12, pad(at + 12 + name_size));
                if start + size > segment.file_size {
                    return Err(bad("a note runs past its segment"));
                }
                let mut name = [0; 8];
                let name = name.get_mut(..owner.len()).unwrap_or_default();
                if found == kind.into()
                    && name_size == owner.len() as u64
                    && self.bytes.read(name_at, name).is_some()
                    && name == owner
                {
                    visit(NoteAt {
                        offset: segment.offset + start,
                        size: size as usize,
                    });
                }
                at = pad(start + size);
            }
        }
        Ok(())
    }

    /// Fills `out` with a module note's descriptor, in this machine's byte order.
    pub fn read_note(&self, note: NoteAt, out: &mut [u8]) -> Result<(), Error> {
        self.bytes
            .read(note.offset, out)
            .ok_or_else(|| bad("it is cut short"))?;
        if self.machine.big_endian != cfg!(target_endian = "big") {
            modreg::Note::swap_bytes(out);
        }
        Ok(())
    }

    /// The string at `at`, as far as it fits in `buffer`. Empty if it is not UTF-8.
    #[inline(never)]
    pub fn string<'s>(&self, at: u64, buffer: &'s mut [u8]) -> &'s str {
        let room = buffer.len().min(
            self.bytes
                .size()
                .saturating_sub(at)
                .try_into()
                .unwrap_or(usize::MAX),
        );
        let buffer = buffer.get_mut(..room).unwrap_or_default();
        let text = self
            .bytes
            .read(at, buffer)
            .and_then(|()| buffer.split(|&byte| byte == 0).next());
        core::str::from_utf8(text.unwrap_or(&[])).unwrap_or("")
    }
}
