//! The checks of an add-on's file, and its relocation.

use super::flaw::{Checked, Flaw, need, refusal};
use super::layout::{Layout, POINTER_SIZE, put, word};
use super::processor::Processor;
use crate::names::*;
use core::ops::Range;
use modreg::__private::Subject;
use modreg::{Error, ErrorKind, Note, abi};

/// The offsets of the fields of `modreg_entry`, where a pointer has four bytes.
mod entry {
    pub const MAGIC: usize = 0;
    pub const OWN_SIZE: usize = 4;
    pub const ABI: usize = 8;
    pub const NOTE_SIZE: usize = 12;
    pub const NOTE: u32 = 16;
    pub const CALLBACKS: u32 = 20;
    pub const CALLBACK_COUNT: usize = 24;
    pub const SIZE: u32 = 28;
}

/// Its name, its address, its size, and then its kind and section.
const SYMBOL_SIZE: u32 = 16;

/// The address to change, and then the symbol's index above a byte for the kind.
type Relocation = [u8; 8];

/// An add-on's file that has passed every check but those against a device.
#[derive(Clone, Copy)]
pub struct Image<'f> {
    layout: Layout<'f>,
    processor: Processor,
    is_hard_float: bool,
    /// In the order of their addresses. Each adds the base to a word.
    relocations: &'f [Relocation],
    entry: u32,
    note: &'f [u8],
}

impl<'f> Image<'f> {
    /// Checks its headers, attributes, relocations, imports, note, entry and constructors.
    pub fn check(file: &'f [u8]) -> Result<Self, Error> {
        let layout = Layout::read(file)?;
        let (processor, is_hard_float) = Processor::of(layout.attributes)?;
        let mut image = Self {
            layout,
            processor,
            is_hard_float,
            relocations: &[],
            entry: 0,
            note: &[],
        };
        image.read_symbols()?;
        image.read_relocations()?;
        let callback_count = image.read_entry()?;
        let is_agreed = Note::count_callbacks(image.note)? == callback_count as usize;
        need(is_agreed, Flaw::Entry)?;
        Ok(image)
    }

    /// Whether a file is a shared library for Cortex-M, however its other checks would end.
    pub fn is_meant(file: &[u8]) -> bool {
        Layout::read(file).is_ok_and(|layout| Processor::of(layout.attributes).is_ok())
    }

    /// Finds the entry, and refuses any import.
    fn read_symbols(&mut self) -> Result<(), Error> {
        let layout = &self.layout;
        let hash_table = layout.tag(DT_HASH);
        need(hash_table != 0, Flaw::NoEntry)?;
        let count = word(layout.from(hash_table, 0), 4);
        let symbols = layout.at(layout.tag(DT_SYMTAB), count.saturating_mul(SYMBOL_SIZE))?;
        let strings = layout.from(layout.tag(DT_STRTAB), 0);
        for symbol in symbols
            .as_chunks::<{ SYMBOL_SIZE as usize }>()
            .0
            .iter()
            .skip(1)
        {
            let name = strings.get(word(symbol, 0) as usize..).unwrap_or_default();
            if word(symbol, 12) >> 16 == u32::from(SHN_UNDEF) {
                let name = name.split(|&byte| byte == 0).next().unwrap_or_default();
                let name = Subject::Text(core::str::from_utf8(name).unwrap_or_default());
                return Err(refusal(
                    ErrorKind::Unsupported,
                    "imports ",
                    name,
                    ": link that in",
                ));
            } else if name.starts_with(b"modreg_module_") {
                need(self.entry == 0, Flaw::SeveralEntries)?;
                self.entry = word(symbol, 4);
            }
        }
        Ok(need(self.entry != 0, Flaw::NoEntry)?)
    }

    fn read_relocations(&mut self) -> Checked {
        let layout = &self.layout;
        let has_others = layout.tag(DT_PLTRELSZ) | layout.tag(DT_RELA) | layout.tag(DT_RELR) != 0;
        need(!has_others, Flaw::Relocation)?;
        let mut relocations: &[Relocation] = layout
            .at(layout.tag(DT_REL), layout.tag(DT_RELSZ))?
            .as_chunks()
            .0;
        // GNU ld leaves the rows that it did not need after all.
        while let [used @ .., last] = relocations
            && word(last, 4) == R_ARM_NONE
        {
            relocations = used;
        }
        let mut free_from = 0;
        for relocation in relocations {
            let address = word(relocation, 0);
            need(
                word(relocation, 4) == R_ARM_RELATIVE && address >= free_from,
                Flaw::Relocation,
            )?;
            layout.at(address, POINTER_SIZE)?;
            free_from = address + POINTER_SIZE;
        }
        self.relocations = relocations;
        Ok(())
    }

    /// Where the relocated pointer at `address` leads, from the add-on's base.
    #[inline(never)]
    fn pointer(&self, address: u32) -> Checked<u32> {
        let found = self
            .relocations
            .binary_search_by_key(&address, |row| word(row, 0));
        need(found.is_ok(), Flaw::Entry)?;
        Ok(word(self.layout.from(address, 0), 0))
    }

    /// Refuses a table unless each of its pointers leads to Thumb code of the add-on.
    #[inline(never)]
    fn check_functions(&self, table: Range<u32>) -> Checked {
        let mut address = table.start;
        while address < table.end {
            let function = self.pointer(address)?;
            let is_code = function % 2 == 1 && !self.layout.from(function, PF_X).is_empty();
            need(is_code && address.is_multiple_of(POINTER_SIZE), Flaw::Entry)?;
            address += POINTER_SIZE;
        }
        Ok(())
    }

    /// Gives how many callbacks it has.
    fn read_entry(&mut self) -> Checked<u32> {
        let fields = self.layout.at(self.entry, entry::SIZE)?;
        let is_whole = word(fields, entry::MAGIC) == abi::MAGIC
            && word(fields, entry::OWN_SIZE) >= entry::SIZE
            && self.entry.is_multiple_of(POINTER_SIZE);
        need(is_whole, Flaw::Entry)?;
        need(word(fields, entry::ABI) == abi::VERSION, Flaw::Abi)?;
        let note = self.pointer(self.entry + entry::NOTE)?;
        self.note = self.layout.at(note, word(fields, entry::NOTE_SIZE))?;
        let count = word(fields, entry::CALLBACK_COUNT);
        if count > 0 {
            let first = self.pointer(self.entry + entry::CALLBACKS)?;
            self.check_functions(first..first.saturating_add(count.saturating_mul(POINTER_SIZE)))?;
        }
        let has_init = self.layout.tag(DT_INIT) | self.layout.tag(DT_FINI) != 0;
        need(!has_init, Flaw::InitFunction)?;
        self.check_functions(self.constructors())?;
        self.check_functions(self.destructors())?;
        Ok(count)
    }

    #[inline(never)]
    fn table(&self, tag: u32, size_tag: u32) -> Range<u32> {
        let start = self.layout.tag(tag);
        start..start.saturating_add(self.layout.tag(size_tag))
    }

    pub(super) fn constructors(&self) -> Range<u32> {
        self.table(DT_INIT_ARRAY, DT_INIT_ARRAYSZ)
    }

    pub(super) fn destructors(&self) -> Range<u32> {
        self.table(DT_FINI_ARRAY, DT_FINI_ARRAYSZ)
    }

    /// The bytes of RAM that its code and data take.
    pub fn size(&self) -> usize {
        self.layout.size
    }

    /// The alignment that they need.
    pub fn align(&self) -> usize {
        self.layout.align
    }

    /// Where its entry lies in them.
    pub fn entry(&self) -> usize {
        self.entry as usize
    }

    /// The descriptor of its note, for `modreg::Note::parse`.
    pub fn note(&self) -> &'f [u8] {
        self.note
    }

    /// The least core that runs it.
    pub fn processor(&self) -> Processor {
        self.processor
    }

    /// Whether it passes floats in the registers of the floating-point unit.
    pub fn is_hard_float(&self) -> bool {
        self.is_hard_float
    }

    /// Refuses a core or a firmware that it was not built for.
    pub fn fits(&self, processor: Processor, is_hard_float: bool) -> Result<(), Error> {
        let mismatch = match self.is_hard_float {
            true => Flaw::NeedsHardFloat,
            false => Flaw::NeedsSoftFloat,
        };
        need(self.is_hard_float == is_hard_float, mismatch)?;
        Ok(need(processor.runs(self.processor), Flaw::Instructions)?)
    }

    /// Fills `ram`, which has [`Image::size`] bytes, with the add-on as it is to run at `base`.
    pub fn relocate(&self, ram: &mut [u8], base: u32) {
        self.layout.copy_to(ram);
        for relocation in self.relocations {
            let address = word(relocation, 0);
            let pointer = word(ram, address as usize).wrapping_add(base);
            put(ram, address, &pointer.to_le_bytes());
        }
    }
}
