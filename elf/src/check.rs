//! The checks that make a file safe to hand to `dlopen`, which trusts its headers.

use crate::dynamic::Dynamic;
use crate::fields::Fields;
use crate::file::{Elf, Segment, damaged};
use crate::machine::Machine;
use crate::names::*;
use modreg::{Error, error};

/// The smallest page that Linux uses.
const PAGE: u64 = 4096;
/// The most address space that a library may take, and the most of it that is thread-local.
const MAX_MEMORY: u64 = 1 << 30;
const MAX_THREAD_LOCAL: u64 = 1 << 28;
/// A library may be linked at any address that a process can have.
const MAX_ADDRESS: u64 = 1 << 56;

/// Each tag whose value is an address, with the tag of its size and the access that it needs.
const POINTERS: [(u32, Option<u32>, u32); 13] = [
    (DT_GNU_HASH, None, 0),
    (DT_PLTGOT, None, 0),
    (DT_HASH, None, 0),
    (DT_STRTAB, Some(DT_STRSZ), 0),
    (DT_SYMTAB, None, 0),
    (DT_RELA, Some(DT_RELASZ), 0),
    (DT_REL, Some(DT_RELSZ), 0),
    (DT_RELR, Some(DT_RELRSZ), 0),
    (DT_JMPREL, Some(DT_PLTRELSZ), 0),
    (DT_INIT, None, PF_X),
    (DT_FINI, None, PF_X),
    (DT_INIT_ARRAY, Some(DT_INIT_ARRAYSZ), PF_W),
    (DT_FINI_ARRAY, Some(DT_FINI_ARRAYSZ), PF_W),
];

fn is_alignment(align: u64) -> bool {
    align == 0 || align.is_power_of_two()
}

fn page_of(address: u64) -> u64 {
    address & !(PAGE - 1)
}

impl<'b> Elf<'b> {
    /// Checks that this is a whole, consistent shared library for `device`.
    #[inline(never)]
    pub fn check(&'b self, device: &Machine) -> Result<Dynamic<'b>, Error> {
        self.machine.fits(device)?;
        if self.header.kind != ET_DYN {
            return Err(error!(
                Invalid,
                "not a shared library: link it with -shared"
            ));
        }
        self.check_loads().map_err(damaged)?;
        if !self.segments.iter().all(|segment| self.agrees(segment)) {
            return Err(damaged(
                "a program header disagrees with its loadable segments",
            ));
        } else if !self.covers_its_sections() {
            return Err(damaged("its segments do not cover its sections"));
        }
        let dynamic = Dynamic::read(self)?;
        for &(tag, size_tag, access) in &POINTERS {
            let address = dynamic.value(tag);
            let size = size_tag.map_or(1, |tag| dynamic.value(tag));
            let is_used = matches!(tag, DT_STRTAB | DT_SYMTAB) || address != 0 && size != 0;
            if is_used && self.offset_with(address, size, access).is_none() {
                return Err(damaged("its dynamic section points outside its segments"));
            }
        }
        Machine {
            libc: dynamic.libc(),
            ..self.machine
        }
        .fits(device)?;
        Ok(dynamic)
    }

    /// Refuses a file that is too short for its loadable segments. Mapping one raises SIGBUS.
    pub fn check_length(&self) -> Result<(), Error> {
        if self
            .of_kind(PT_LOAD)
            .all(|load| self.is_long_enough_for(load))
        {
            Ok(())
        } else {
            Err(damaged(PAST_THE_END))
        }
    }

    fn is_long_enough_for(&self, load: &Segment) -> bool {
        load.offset.saturating_add(load.file_size) <= self.bytes.size()
    }

    /// Where in the file a range lies, if it is mapped with `access`.
    fn offset_with(&self, address: u64, size: u64, access: u32) -> Option<u64> {
        self.holder(address, size)
            .filter(|load| load.allows(access))?
            .offset_of(address, size)
    }

    fn check_loads(&self) -> Result<(), &'static str> {
        let start = self.span(0).start;
        let mut earlier = None::<&Segment>;
        let skew = |load: &Segment| load.address.wrapping_sub(load.offset);
        for load in self.of_kind(PT_LOAD) {
            // A page that two segments share holds what the later one says, with its permissions.
            let spoils = |earlier: &Segment| {
                let can_share = skew(earlier) == skew(load)
                    && load.allows(earlier.flags)
                    && earlier.file_size == earlier.memory_size;
                earlier.end()
                    > if can_share {
                        load.address
                    } else {
                        page_of(load.address)
                    }
            };
            if !self.is_long_enough_for(load) {
                return Err(PAST_THE_END);
            } else if earlier.is_some_and(spoils) {
                return Err("its segments overlap or are out of order");
            } else if load.end() >= MAX_ADDRESS
                || load.end() - start >= MAX_MEMORY
                || load.align > MAX_MEMORY
                || load.file_size > load.memory_size
            {
                return Err("a segment's address or size is out of range");
            } else if !is_alignment(load.align) || skew(load) % PAGE != 0 {
                return Err("a segment is misaligned");
            } else if load.flags & (PF_R | PF_X) == 0
                || load.file_size < load.memory_size && !load.allows(PF_W)
            {
                return Err("a segment has impossible permissions");
            }
            earlier = Some(load);
        }
        Ok(())
    }

    /// Whether a segment that describes a part of the loadable ones does so truly.
    fn agrees(&self, segment: &Segment) -> bool {
        let Segment {
            kind,
            offset,
            address,
            file_size,
            memory_size,
            align,
            flags,
        } = *segment;
        let is_inside = |access| {
            file_size <= memory_size && self.offset_with(address, file_size, access) == Some(offset)
        };
        let is_alone = || self.of_kind(kind).count() == 1;
        match kind {
            PT_DYNAMIC => is_alone() && is_inside(flags & PF_W),
            PT_PHDR => is_inside(0) && offset == self.header.program_headers.offset,
            PT_TLS => {
                let is_sane = memory_size.max(file_size) < MAX_THREAD_LOCAL
                    && align < MAX_THREAD_LOCAL
                    && is_alignment(align);
                is_alone() && is_sane && (file_size == 0 || is_inside(0))
            }
            PT_GNU_RELRO => is_alone() && (memory_size == 0 || self.can_protect(segment)),
            PT_NOTE | PT_GNU_EH_FRAME | PT_GNU_PROPERTY | PT_ARM_EXIDX
                if file_size | memory_size != 0 =>
            {
                is_inside(0) && file_size == memory_size
            }
            _ => true,
        }
    }

    /// Pages that are made read-only by mistake would fault at the first write. A linker may pad
    /// the range to its own page size, past the end of a segment that it fills.
    fn can_protect(&self, relro: &Segment) -> bool {
        let Some(load) = self.holder(relro.address, 1) else {
            return false;
        };
        let next = self
            .of_kind(PT_LOAD)
            .find(|next| next.address > load.address);
        let limit = next.map_or(load.end() + PAGE - 1, |next| next.address);
        let fills_its_segment = relro.end() >= load.end() && load.file_size == relro.file_size;
        load.allows(PF_W)
            && relro.offset.wrapping_sub(load.offset) == relro.address - load.address
            && page_of(relro.end()) <= limit
            && (fills_its_segment
                || relro.memory_size.saturating_sub(relro.file_size) < load.align.max(PAGE)
                    && relro.end() < load.end() + PAGE)
    }

    /// Where the file has section headers, they are a second description to hold the first against.
    #[inline(never)]
    fn covers_its_sections(&self) -> bool {
        let table = self.header.section_headers;
        let size = self.machine.section_size();
        if table.offset == 0 || usize::from(table.stride) != size {
            return true;
        }
        let mut headers = self.records(table.offset, size, table.count.into());
        while let Some(header) = headers.next() {
            if !self.covers(header) {
                return false;
            }
        }
        true
    }

    fn covers(&self, mut section: Fields<'_>) -> bool {
        let _name = section.word();
        let kind = section.word();
        let flags = section.long();
        let address = section.long();
        let offset = section.long();
        let size = section.long();
        let has = |flag| flags & flag != 0;
        let access =
            if has(SHF_WRITE) { PF_W } else { 0 } | if has(SHF_EXECINSTR) { PF_X } else { PF_R };
        let lies_in = |kind| {
            self.of_kind(kind).any(|segment| {
                segment.address <= address && address.saturating_add(size) <= segment.end()
            })
        };
        match kind {
            _ if !has(SHF_ALLOC) || size == 0 => true,
            _ if has(SHF_TLS) && !lies_in(PT_TLS) => false,
            SHT_NOBITS => {
                has(SHF_TLS)
                    || self
                        .holder(address, size)
                        .is_some_and(|load| load.allows(access))
            }
            _ => {
                self.offset_with(address, size, access) == Some(offset)
                    && (kind != SHT_DYNAMIC || lies_in(PT_DYNAMIC))
            }
        }
    }
}

const PAST_THE_END: &str = "a segment lies past the end of the file: is it cut short?";
