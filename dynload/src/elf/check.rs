//! The checks that make a file safe to hand to `dlopen`, which trusts its headers.

use super::{Dynamic, Elf, Machine, PT_DYNAMIC, PT_LOAD, PT_NOTE, Segment, bad};
use modreg::{Error, error};

const PT_PHDR: u32 = 6;
const PT_TLS: u32 = 7;
const PT_EH_FRAME: u32 = 0x6474_e550;
const PT_RELRO: u32 = 0x6474_e552;
const PT_PROPERTY: u32 = 0x6474_e553;
const PT_EXIDX: u32 = 0x7000_0001;

const EXECUTE: u32 = 1;
const WRITE: u32 = 2;
const READ: u32 = 4;

/// The smallest page that Linux uses.
const PAGE: u64 = 4096;
const MAX_MEMORY: u64 = 1 << 30;

/// The dynamic tags that hold an address: each with the tag of its size, and the access it needs.
const POINTERS: [(u8, u8, u8); 12] = [
    (0, 0, 0),
    (3, 0, 0),
    (4, 0, 0),
    (5, 10, 0),
    (6, 0, 0),
    (7, 8, 0),
    (17, 18, 0),
    (23, 2, 0),
    (12, 0, EXECUTE as u8),
    (13, 0, EXECUTE as u8),
    (25, 27, WRITE as u8),
    (26, 28, WRITE as u8),
];

impl<'b> Elf<'b> {
    /// Checks that this is a whole, consistent shared library for `device`.
    #[inline(never)]
    pub fn check(&'b self, device: &Machine) -> Result<Dynamic<'b>, Error> {
        self.machine.fits(device)?;
        if self.kind != 3 {
            return Err(error!(
                Invalid,
                "not a shared library: link it with -shared"
            ));
        }
        self.check_loads()
            .and_then(|()| self.check_others())
            .and_then(|()| self.check_sections())
            .map_err(bad)?;
        let dynamic = Dynamic::read(self)?;
        for (tag, size_tag, access) in POINTERS {
            let (address, size) = (
                dynamic.value(tag),
                if size_tag == 0 {
                    1
                } else {
                    dynamic.value(size_tag)
                },
            );
            let needed = matches!(tag, 5 | 6) || address != 0 && size != 0;
            if needed && !self.grants(address, size, access.into(), None) {
                return Err(bad("its dynamic section points outside its segments"));
            }
        }
        Machine {
            libc: dynamic.libc(),
            ..self.machine
        }
        .fits(device)?;
        Ok(dynamic)
    }

    /// Whether the range comes from the file (at `offset`, if given) and is mapped with `access`.
    fn grants(&self, address: u64, size: u64, access: u32, offset: Option<u64>) -> bool {
        let Some(load) = self
            .holder(address, size)
            .filter(|load| load.flags & access == access)
        else {
            return false;
        };
        load.offset_of(address, size)
            .is_some_and(|found| offset.is_none_or(|offset| offset == found))
    }

    #[inline(never)]
    fn check_loads(&self) -> Result<(), &'static str> {
        let mut end = 0u64;
        for load in self.of_kind(PT_LOAD) {
            let skew = load.address.wrapping_sub(load.offset);
            if load.offset.saturating_add(load.file_size) > self.bytes.size() {
                return Err("a segment lies past the end of the file: is it cut short?");
            } else if (load.address | load.memory_size | load.align) >= MAX_MEMORY
                || load.file_size > load.memory_size
            {
                return Err("a segment's address or size is out of range");
            } else if load.align & load.align.wrapping_sub(1) != 0
                || skew & (load.align.max(PAGE) - 1) != 0
            {
                return Err("a segment is misaligned");
            } else if load.address & !(PAGE - 1) < end {
                return Err("its segments overlap or are out of order");
            } else if load.flags & READ == 0
                || load.file_size < load.memory_size && load.flags & WRITE == 0
            {
                return Err("a segment has impossible permissions");
            }
            end = load.address + load.memory_size;
        }
        Ok(())
    }

    #[inline(never)]
    fn check_others(&self) -> Result<(), &'static str> {
        for segment in &self.segments {
            let Segment {
                kind,
                offset,
                address,
                file_size,
                memory_size,
                align,
                ..
            } = *segment;
            let inside = |access| {
                file_size <= memory_size && self.grants(address, file_size, access, Some(offset))
            };
            let good = match kind {
                PT_DYNAMIC => inside(if segment.flags & WRITE != 0 || self.machine.id != 8 {
                    WRITE
                } else {
                    0
                }),
                PT_PHDR => inside(0) && offset == self.headers_at,
                PT_TLS => {
                    let sane = memory_size.max(file_size) < 1 << 24
                        && align <= 1 << 16
                        && align & align.wrapping_sub(1) == 0;
                    sane && (file_size == 0 || inside(0))
                }
                // Pages made read-only by mistake would fault at the first write.
                PT_RELRO => self.holder(address, 1).is_some_and(|load| {
                    let (end, load_end) = (
                        address.saturating_add(memory_size),
                        load.address + load.memory_size,
                    );
                    let padded = memory_size.saturating_sub(file_size) < PAGE
                        || end == load_end && load.file_size == file_size;
                    load.flags & WRITE != 0
                        && offset.wrapping_sub(load.offset) == address - load.address
                        && end < load_end + PAGE
                        && padded
                }),
                PT_NOTE | PT_EH_FRAME | PT_PROPERTY | PT_EXIDX if file_size | memory_size != 0 => {
                    inside(0) && file_size == memory_size
                }
                _ => continue,
            };
            if !good
                || matches!(kind, PT_DYNAMIC | PT_TLS | PT_RELRO) && self.of_kind(kind).count() > 1
            {
                return Err("a program header disagrees with its loadable segments");
            }
        }
        Ok(())
    }

    /// Where the file has section headers, they are a second description to hold the first against.
    #[inline(never)]
    fn check_sections(&self) -> Result<(), &'static str> {
        const NO_BITS: u64 = 8;
        let [start, stride, count] = self.sections;
        if start == 0 || stride != if self.machine.wide { 64 } else { 40 } {
            return Ok(());
        }
        let widths = [[4, 4, 4, 4, 4, 4], [4, 4, 8, 8, 8, 8]];
        for [_, kind, flags, address, offset, size] in
            (0..count).map_while(|at| self.record(start.saturating_add(at * stride), &widths))
        {
            let access =
                if flags & 1 != 0 { WRITE } else { 0 } | if flags & 4 != 0 { EXECUTE } else { 0 };
            let within = |kind| {
                self.of_kind(kind).any(|segment| {
                    address
                        .checked_sub(segment.address)
                        .is_some_and(|into| into.saturating_add(size) <= segment.memory_size)
                })
            };
            let thread_local = flags & 0x400 != 0;
            let good = match kind {
                _ if flags & 2 == 0 || size == 0 => true,
                _ if thread_local && !within(PT_TLS) => false,
                NO_BITS => {
                    thread_local
                        || self
                            .holder(address, size)
                            .is_some_and(|load| load.flags & access == access)
                }
                _ => {
                    self.grants(address, size, access, Some(offset))
                        && (kind != 6 || within(PT_DYNAMIC))
                }
            };
            if !good {
                return Err("its segments do not cover its sections");
            }
        }
        Ok(())
    }
}
