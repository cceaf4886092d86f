//! The header, the program headers and the notes.

use crate::fields::{self, Bytes, Fields, Records};
use crate::float::FloatAbi;
use crate::machine::Machine;
use crate::names::*;
use modreg::{Error, error};

const MAX_SEGMENTS: usize = 48;
/// The sizes of a note's name and descriptor, and its type.
const NOTE_HEADER: u64 = 12;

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
    fn read(mut fields: Fields<'_>, wide: bool) -> Self {
        let kind = fields.word();
        let early_flags = wide.then(|| fields.word());
        let offset = fields.long();
        let address = fields.long();
        let _physical_address = fields.long();
        Self {
            kind,
            offset,
            address,
            file_size: fields.long(),
            memory_size: fields.long(),
            flags: early_flags.unwrap_or_else(|| fields.word()),
            align: fields.long(),
        }
    }

    pub fn end(&self) -> u64 {
        self.address.saturating_add(self.memory_size)
    }

    pub fn allows(&self, access: u32) -> bool {
        self.flags & access == access
    }

    /// Where in the file a range that this segment holds lies, if it all comes from there.
    pub(crate) fn offset_of(&self, address: u64, size: u64) -> Option<u64> {
        let into = address - self.address;
        (into + size <= self.file_size).then(|| self.offset.wrapping_add(into))
    }
}

/// Where a table of headers lies.
#[derive(Clone, Copy)]
pub(crate) struct Table {
    pub(crate) offset: u64,
    pub(crate) stride: u16,
    pub(crate) count: u16,
}

/// What the file's first header says, beside the machine.
pub(crate) struct Header {
    pub(crate) kind: u16,
    pub(crate) program_headers: Table,
    pub(crate) section_headers: Table,
}

impl Header {
    /// The machine lacks the float ABI of MIPS, which a segment holds.
    #[inline(never)]
    fn read(bytes: &dyn Bytes) -> Result<(Machine, Self), Error> {
        let mut ident = [0; 6];
        bytes.read(0, &mut ident).ok_or_else(not_elf)?;
        let [magic @ .., class, order] = ident;
        if magic != MAGIC
            || !matches!(class, ELFCLASS32 | ELFCLASS64)
            || !matches!(order, ELFDATA2LSB | ELFDATA2MSB)
        {
            return Err(not_elf());
        }
        let layout = Machine {
            wide: class == ELFCLASS64,
            big_endian: order == ELFDATA2MSB,
            id: 0,
            flags: 0,
            float: None,
            libc: None,
        };
        let size = layout.header_size() - IDENT_SIZE as usize;
        let parse = |mut header: Fields<'_>| {
            let mut machine = layout;
            let kind = header.half();
            machine.id = header.half();
            let _version = header.word();
            let _entry = header.long();
            let offsets = [header.long(), header.long()];
            machine.flags = header.word();
            machine.float = FloatAbi::of_header(machine.id, machine.flags);
            let _own_size = header.half();
            let [program_headers, section_headers] = offsets.map(|offset| Table {
                offset,
                stride: header.half(),
                count: header.half(),
            });
            let header = Self {
                kind,
                program_headers,
                section_headers,
            };
            (machine, header)
        };
        fields::record(bytes, &layout, IDENT_SIZE, size, parse).ok_or_else(cut_short)
    }
}

pub struct Elf<'b> {
    pub bytes: &'b dyn Bytes,
    pub machine: Machine,
    pub segments: heapless::Vec<Segment, MAX_SEGMENTS>,
    pub(crate) header: Header,
}

pub(crate) fn damaged(what: &str) -> Error {
    error!(Invalid, "a damaged library: {what}")
}

fn cut_short() -> Error {
    damaged("it is cut short")
}

/// Where a note's descriptor lies.
#[derive(Clone, Copy)]
pub struct NoteAt {
    pub offset: u64,
    pub size: usize,
}

impl<'b> Elf<'b> {
    /// Reads the header and the program headers.
    pub fn read(bytes: &'b dyn Bytes) -> Result<Self, Error> {
        let mut elf = Self::without_segments(bytes, Header::read(bytes)?);
        elf.read_segments().map(|()| elf)
    }

    /// Like [`Elf::read`], and lends the result. Returning it would copy 2 KiB.
    pub fn with<T>(
        bytes: &'b dyn Bytes,
        work: impl FnOnce(&Self) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let mut elf = Self::without_segments(bytes, Header::read(bytes)?);
        elf.read_segments()?;
        work(&elf)
    }

    #[inline(always)]
    fn without_segments(bytes: &'b dyn Bytes, (machine, header): (Machine, Header)) -> Self {
        Self {
            bytes,
            machine,
            segments: heapless::Vec::new(),
            header,
        }
    }

    #[inline(never)]
    fn read_segments(&mut self) -> Result<(), Error> {
        let bytes = self.bytes;
        let table = self.header.program_headers;
        let size = self.machine.segment_size();
        if usize::from(table.count) > MAX_SEGMENTS
            || table.count > 0 && usize::from(table.stride) != size
        {
            return Err(damaged(
                "the count or size of its program headers is out of range",
            ));
        }
        let machine = self.machine;
        let mut headers = Records::new(bytes, &machine, table.offset, size, table.count.into());
        for _ in 0..table.count {
            let segment = Segment::read(headers.next().ok_or_else(cut_short)?, machine.wide);
            if (machine.id, segment.kind) == (EM_MIPS, PT_MIPS_ABIFLAGS) {
                let mut abi = [0; 8];
                bytes.read(segment.offset, &mut abi).ok_or_else(cut_short)?;
                self.machine.float = FloatAbi::of_mips(abi);
            }
            let _ = self.segments.push(segment);
        }
        Ok(())
    }

    /// Parses the record of `size` bytes at `at`.
    pub fn record<T>(
        &self,
        at: u64,
        size: usize,
        parse: impl FnOnce(Fields<'_>) -> T,
    ) -> Option<T> {
        fields::record(self.bytes, &self.machine, at, size, parse)
    }

    pub(crate) fn records(&self, at: u64, size: usize, count: usize) -> Records<'_> {
        Records::new(self.bytes, &self.machine, at, size, count)
    }

    pub fn word(&self, at: u64) -> Option<u32> {
        self.record(at, size_of::<u32>(), |mut fields| fields.word())
    }

    pub fn of_kind(&self, kind: u32) -> impl Iterator<Item = &Segment> + Clone {
        self.segments
            .iter()
            .filter(move |segment| segment.kind == kind)
    }

    /// The loadable segment that holds `size` bytes at `address`.
    pub fn holder(&self, address: u64, size: u64) -> Option<&Segment> {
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

    /// From the first to the last address of the loadable segments that allow `access`.
    pub fn span(&self, access: u32) -> core::ops::Range<u64> {
        let mut loads = self.of_kind(PT_LOAD).filter(|load| load.allows(access));
        let first = loads.next().map_or(0..0, |load| load.address..load.end());
        first.start..loads.last().map_or(first.end, Segment::end)
    }

    /// Shows each note of this owner and type to `visit`. `owner` ends in its NUL.
    pub fn notes(
        &self,
        owner: &[u8],
        kind: u32,
        visit: &mut dyn FnMut(NoteAt),
    ) -> Result<(), Error> {
        for segment in self.of_kind(PT_NOTE) {
            let mask = if segment.align == 8 { 7 } else { 3 };
            let pad = |at: u64| (at + mask) & !mask;
            let mut at = 0;
            while at + NOTE_HEADER <= segment.file_size {
                let header_at = segment.offset.saturating_add(at);
                let [name_size, size, found] = self
                    .record(header_at, NOTE_HEADER as usize, |mut header| {
                        [header.word(), header.word(), header.word()]
                    })
                    .ok_or_else(cut_short)?;
                let name_at = header_at + NOTE_HEADER;
                let start = pad(at + NOTE_HEADER + u64::from(name_size));
                let end = start + u64::from(size);
                if end > segment.file_size {
                    return Err(damaged("a note runs past its segment"));
                }
                let mut name = [0; 8];
                let name = name.get_mut(..owner.len()).unwrap_or_default();
                if found == kind
                    && name_size as usize == owner.len()
                    && self.bytes.read(name_at, name).is_some()
                    && name == owner
                {
                    visit(NoteAt {
                        offset: segment.offset + start,
                        size: size as usize,
                    });
                }
                at = pad(end);
            }
        }
        Ok(())
    }

    /// Fills `out` with a module note's descriptor, in this machine's byte order.
    pub fn read_note(&self, note: NoteAt, out: &mut [u8]) -> Result<(), Error> {
        self.bytes.read(note.offset, out).ok_or_else(cut_short)?;
        if self.machine.big_endian != cfg!(target_endian = "big") {
            modreg::Note::swap_bytes(out);
        }
        Ok(())
    }

    /// The bytes from `at` on, as far as the file and `buffer` go.
    #[inline(never)]
    pub(crate) fn read_some<'s>(&self, at: u64, buffer: &'s mut [u8]) -> &'s [u8] {
        let left = self.bytes.size().saturating_sub(at);
        let room = buffer.len().min(left.try_into().unwrap_or(usize::MAX));
        let buffer = buffer.get_mut(..room).unwrap_or_default();
        match self.bytes.read(at, buffer) {
            Some(()) => buffer,
            None => &[],
        }
    }

    /// The string at `at`, as far as it fits in `buffer`. Empty if it is not UTF-8.
    #[inline(never)]
    pub fn string<'s>(&self, at: u64, buffer: &'s mut [u8]) -> &'s str {
        let text = self.read_some(at, buffer).split(|&byte| byte == 0).next();
        core::str::from_utf8(text.unwrap_or(&[])).unwrap_or("")
    }
}

fn not_elf() -> Error {
    error!(Invalid, "not a shared library: it has no ELF header")
}
