//! The dynamic section and its symbols.

use super::{Elf, Libc, PT_DYNAMIC, bad};
use modreg::Error;

const NEEDED: u64 = 1;
const GNU_HASH: u64 = 0x6fff_fef5;

/// A file's dynamic section.
pub struct Dynamic<'e> {
    pub elf: &'e Elf<'e>,
    /// The values of the low tags, with that of `DT_GNU_HASH` in place of tag zero.
    values: [u64; 38],
    start: u64,
    count: u64,
}

#[derive(Clone, Copy)]
pub struct Symbol {
    pub index: u64,
    /// Where its name lies in the file.
    pub name_at: u64,
    pub binding: u8,
    pub defined: bool,
}

impl Symbol {
    pub const WEAK: u8 = 2;
    pub const UNIQUE: u8 = 10;
}

impl<'e> Dynamic<'e> {
    #[inline(never)]
    pub fn read(elf: &'e Elf<'e>) -> Result<Self, Error> {
        let segment = elf
            .of_kind(PT_DYNAMIC)
            .next()
            .ok_or_else(|| bad("it has no dynamic section"))?;
        let mut dynamic = Self {
            elf,
            values: [0; 38],
            start: segment.offset,
            count: 0,
        };
        while (dynamic.count + 1) << (3 + u8::from(elf.machine.wide))
            <= segment.file_size.min(1 << 16)
        {
            match dynamic.entry(dynamic.count) {
                Some([0, _]) => return Ok(dynamic),
                Some([GNU_HASH, value]) => dynamic.values[0] = value,
                Some([tag @ ..38, value]) => dynamic.values[tag as usize] = value,
                Some(_) => {}
                None => break,
            }
            dynamic.count += 1;
        }
        Err(bad("its dynamic section has no end"))
    }

    fn entry(&self, index: u64) -> Option<[u64; 2]> {
        self.elf.record(
            self.start
                .saturating_add(index << (3 + u8::from(self.elf.machine.wide))),
            &[[4; 2], [8; 2]],
        )
    }

    /// The value of a tag below 38, or zero.
    pub fn value(&self, tag: u8) -> u64 {
        self.values.get(usize::from(tag)).copied().unwrap_or(0)
    }

    /// Every value of a tag.
    pub fn all(&self, tag: u64) -> impl Iterator<Item = u64> {
        (0..self.count).filter_map(move |index| {
            self.entry(index)
                .filter(|entry| entry[0] == tag)
                .map(|entry| entry[1])
        })
    }

    /// Where the string at `index` of the string table lies.
    pub fn string_at(&self, index: u64) -> u64 {
        self.elf
            .offset_of(self.value(5), 1)
            .map_or(u64::MAX, |table| table.saturating_add(index))
    }

    /// Where the names of the needed libraries lie.
    pub fn needed(&self) -> impl Iterator<Item = u64> {
        self.all(NEEDED).map(|index| self.string_at(index))
    }

    /// `DT_RUNPATH`, or else `DT_RPATH`, with its tag.
    pub fn run_path<'s>(&self, buffer: &'s mut [u8]) -> Option<(u8, &'s str)> {
        let tag = [29, 15].into_iter().find(|&tag| self.value(tag) != 0)?;
        Some((
            tag,
            self.elf.string(self.string_at(self.value(tag)), buffer),
        ))
    }

    pub fn libc(&self) -> Option<Libc> {
        self.needed()
            .find_map(|at| Libc::of(self.elf.string(at, &mut [0; 32])))
    }

    /// Without section headers, only the hash table knows how many symbols there are.
    fn symbol_count(&self) -> Option<u64> {
        let word = |table: u64, index: u64| {
            self.elf
                .record(table.saturating_add(4 * index), &[[4]; 2])
                .map(|[word]| word)
        };
        if self.value(4) != 0 {
            return word(self.elf.offset_of(self.value(4), 8)?, 1);
        }
        let table = self.elf.offset_of(self.value(0), 16)?;
        let (buckets, first) = (word(table, 0)?, word(table, 1)?);
        let start = 4 + (word(table, 2)? << u8::from(self.elf.machine.wide));
        let mut last = (0..buckets).try_fold(0, |last, bucket| {
            Some(word(table, start + bucket)?.max(last))
        })?;
        if last < first {
            // For a file that defines nothing GNU ld gives no count, but puts the strings next.
            let size = if self.elf.machine.wide { 24 } else { 16 };
            return Some(if first > 1 {
                first
            } else {
                (self.value(5).saturating_sub(self.value(6)) as u32 / size).into()
            });
        }
        while word(table, start + buckets + last - first)? & 1 == 0 {
            last += 1;
        }
        Some(last + 1)
    }

    pub fn symbols(&self) -> impl Iterator<Item = Symbol> {
        let (table, size) = (
            self.elf.offset_of(self.value(6), 1),
            if self.elf.machine.wide { 24 } else { 16 },
        );
        (1..self.symbol_count().unwrap_or(0)).map_while(move |index| {
            let [name, _, info, _, section] = self.elf.record(
                table?.saturating_add(index * size),
                &[[4, 8, 1, 1, 2], [4, 0, 1, 1, 2]],
            )?;
            Some(Symbol {
                index,
                name_at: self.string_at(name),
                binding: (info >> 4) as u8,
                defined: section != 0,
            })
        })
    }

    pub fn defines(&self, name: &str) -> bool {
        self.symbols()
            .any(|symbol| symbol.defined && self.elf.string(symbol.name_at, &mut [0; 48]) == name)
    }
}
