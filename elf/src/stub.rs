//! Writes a library that has no code: only a dynamic section, which steers the dynamic loader.

use crate::machine::Machine;
use crate::names::*;
use core::fmt::{Display, Write};

/// The parts of the file, by offset. Before `HASH` lie the headers.
const HASH: usize = 288;
/// The one symbol is the null one, and the hash table before it has one empty bucket.
const SYMBOLS: usize = HASH + 16;
const CONSTRUCTORS: usize = SYMBOLS + 24;
/// For MIPS: a global offset table with only the two entries that the dynamic loader fills.
const GOT: usize = CONSTRUCTORS + 8;
/// For MIPS: all zeros, which suit every float ABI. A file without them rules out 64-bit registers.
const ABI_FLAGS: usize = GOT + 16;
const DYNAMIC: usize = ABI_FLAGS + 24;
const STRINGS: usize = 1608;
const SIZE: usize = 6216;
/// No Linux has a larger page.
const PAGE: u64 = 1 << 16;

/// Each method gives `None` once the stub is full.
pub struct Stub {
    machine: Machine,
    image: heapless::Vec<u8, SIZE, u16>,
    /// Where the next field goes.
    at: usize,
}

impl Write for Stub {
    fn write_str(&mut self, text: &str) -> core::fmt::Result {
        self.image
            .extend_from_slice(text.as_bytes())
            .map_err(|_| core::fmt::Error)
    }
}

impl Stub {
    pub fn new(machine: Machine) -> Self {
        let mut image = heapless::Vec::new();
        // A string table starts with the empty string.
        let _ = image.resize(STRINGS + 1, 0);
        Self {
            machine,
            image,
            at: DYNAMIC,
        }
    }

    fn put(&mut self, width: usize, value: u64) -> Option<()> {
        let field = self
            .image
            .get_mut(..STRINGS)?
            .get_mut(self.at..self.at + width)?;
        field.copy_from_slice(value.to_le_bytes().get(..width)?);
        if self.machine.big_endian {
            field.reverse();
        }
        self.at += width;
        Some(())
    }

    fn put_all(&mut self, width: usize, values: &[u64]) -> Option<()> {
        values.iter().try_for_each(|&value| self.put(width, value))
    }

    fn entry(&mut self, tag: u32, value: u64) -> Option<()> {
        self.put_all(self.machine.long_size(), &[tag.into(), value])
    }

    /// Adds an entry such as `DT_NEEDED`, whose value is a string.
    pub fn text(&mut self, tag: u32, text: &dyn Display) -> Option<()> {
        let index = self.image.len() - STRINGS;
        write!(self, "{text}\0").ok()?;
        self.entry(tag, index as u64)
    }

    /// Gives it a constructor, which glibc runs before those of the libraries that come with it.
    /// The address is that of a function in the process that is to load it.
    pub fn constructor(&mut self, address: usize) -> Option<()> {
        let next_entry = core::mem::replace(&mut self.at, CONSTRUCTORS);
        self.put(self.machine.long_size(), address as u64)?;
        self.at = next_entry;
        self.entry(DT_INIT_ARRAY, CONSTRUCTORS as u64)?;
        self.entry(DT_INIT_ARRAYSZ, self.machine.long_size() as u64)?;
        self.entry(DT_FLAGS_1, DF_1_INITFIRST)
    }

    fn segment(&mut self, kind: u32, start: usize, size: usize, align: u64) -> Option<()> {
        let start = start as u64;
        let size = size as u64;
        let flags = u64::from(PF_R | PF_W);
        let (early_flags, late_flags) = if self.machine.wide { (4, 0) } else { (0, 4) };
        self.put(4, kind.into())?;
        self.put(early_flags, flags)?;
        self.put_all(self.machine.long_size(), &[start, start, start, size, size])?;
        self.put(late_flags, flags)?;
        self.put(self.machine.long_size(), align)
    }

    fn header(&mut self) -> Option<()> {
        let machine = self.machine;
        let class = if machine.wide { ELFCLASS64 } else { ELFCLASS32 };
        let order = if machine.big_endian {
            ELFDATA2MSB
        } else {
            ELFDATA2LSB
        };
        let own_size = machine.header_size() as u64;
        let entry = 0;
        let section_headers = 0;
        let segments = if machine.id == EM_MIPS { 4 } else { 3 };
        self.at = 0;
        MAGIC
            .iter()
            .chain(&[class, order, EV_CURRENT])
            .try_for_each(|&byte| self.put(1, byte.into()))?;
        self.at = IDENT_SIZE as usize;
        self.put_all(2, &[ET_DYN.into(), machine.id.into()])?;
        self.put(4, EV_CURRENT.into())?;
        self.put_all(machine.long_size(), &[entry, own_size, section_headers])?;
        self.put(4, machine.flags.into())?;
        self.put_all(
            2,
            &[own_size, machine.segment_size() as u64, segments, 0, 0, 0],
        )
    }

    /// The whole file.
    pub fn finish(&mut self) -> Option<&[u8]> {
        let size = self.image.len();
        let symbol_size = self.machine.symbol_size();
        let is_mips = self.machine.id == EM_MIPS;
        if is_mips {
            // Its dynamic loader reads these without asking whether they are there.
            self.entry(DT_PLTGOT, GOT as u64)?;
            self.entry(DT_MIPS_LOCAL_GOTNO, 2)?;
            self.entry(DT_MIPS_SYMTABNO, 1)?;
            self.entry(DT_MIPS_GOTSYM, 1)?;
        }
        for (tag, value) in [
            (DT_HASH, HASH),
            (DT_STRTAB, STRINGS),
            (DT_SYMTAB, SYMBOLS),
            (DT_STRSZ, size - STRINGS),
            (DT_SYMENT, symbol_size),
            (DT_NULL, 0),
        ] {
            self.entry(tag, value as u64)?;
        }
        self.header()?;
        self.segment(PT_LOAD, 0, size, PAGE)?;
        self.segment(PT_DYNAMIC, DYNAMIC, STRINGS - DYNAMIC, 8)?;
        // Without this, loading it would make the stack executable.
        self.segment(PT_GNU_STACK, 0, 0, 16)?;
        if is_mips {
            self.segment(PT_MIPS_ABIFLAGS, ABI_FLAGS, DYNAMIC - ABI_FLAGS, 8)?;
        }
        self.at = HASH;
        let buckets = 1;
        let symbols = 1;
        self.put_all(4, &[buckets, symbols])?;
        Some(&self.image)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::file::Elf;

    #[test]
    fn a_stub_of_any_class_and_byte_order_passes_the_checks_and_reads_back() {
        let forms = [(false, false), (false, true), (true, false), (true, true)];
        let kinds = [(EM_RISCV, Some(crate::FloatAbi::Hard)), (EM_MIPS, None)];
        for ((wide, big_endian), (id, float)) in forms
            .into_iter()
            .flat_map(|form| kinds.map(|kind| (form, kind)))
        {
            let machine = Machine {
                wide,
                big_endian,
                id,
                flags: 5,
                float,
                libc: None,
            };
            let mut stub = Stub::new(machine);
            stub.text(DT_NEEDED, &"libsdk.so")
                .and(stub.text(DT_RPATH, &"/opt"))
                .and(stub.constructor(64))
                .unwrap();
            let bytes = stub.finish().unwrap();
            let elf = Elf::read(&bytes).unwrap();
            let dynamic = elf.check(&machine).unwrap();
            assert_eq!(elf.machine, machine);
            assert_eq!(
                elf.string(dynamic.needed().next().unwrap(), &mut [0; 16]),
                "libsdk.so"
            );
            assert_eq!(dynamic.run_path(&mut [0; 16]).unwrap().folders, "/opt");
        }
    }
}
