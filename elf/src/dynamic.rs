//! The dynamic section, its symbols and its relocations.

use crate::fields::Fields;
use crate::file::{Elf, damaged};
use crate::machine::Libc;
use crate::names::*;
use crate::run_path::RunPath;
use modreg::Error;

/// The tags below this are read once and kept.
const LOW_TAGS: usize = DT_RELR as usize + 1;
const MAX_SIZE: u64 = 1 << 16;

/// The functions with which a library asks where it lies, and then those that open another.
const LOCATING: [&str; 5] = ["dladdr", "dladdr1", "dlinfo", "dlopen", "dlmopen"];

/// A file's dynamic section.
pub struct Dynamic<'e> {
    pub elf: &'e Elf<'e>,
    low: [u64; LOW_TAGS],
    gnu_hash: u64,
    /// Where the string table lies in the file, or `u64::MAX`.
    strings: u64,
    start: u64,
    count: u32,
    /// No entry from here on names a needed library. Linkers put those first.
    needed_end: u32,
    /// It names a library whose symbols replace its own. The dynamic loader loads that too.
    pub is_filter: bool,
}

#[derive(Clone, Copy)]
pub struct Symbol {
    pub index: u32,
    /// Where its name lies in the file.
    pub name_at: u64,
    pub address: u64,
    pub size: u64,
    pub binding: u8,
    pub kind: u8,
    pub defined: bool,
}

/// A relocation that is made at load, however lazy the binding.
#[derive(Clone, Copy)]
pub struct Relocation {
    pub symbol: u32,
    pub kind: u32,
}

fn tag_and_value(mut entry: Fields<'_>) -> (u32, u64) {
    (entry.long().try_into().unwrap_or(u32::MAX), entry.long())
}

impl<'e> Dynamic<'e> {
    #[inline(never)]
    pub fn read(elf: &'e Elf<'e>) -> Result<Self, Error> {
        let segment = elf
            .of_kind(PT_DYNAMIC)
            .next()
            .ok_or_else(|| damaged("it has no dynamic section"))?;
        let mut dynamic = Self {
            elf,
            low: [0; LOW_TAGS],
            gnu_hash: 0,
            strings: u64::MAX,
            start: segment.offset,
            count: 0,
            needed_end: 0,
            is_filter: false,
        };
        let room = segment.file_size.min(MAX_SIZE) as usize / dynamic.entry_size();
        let mut entries = elf.records(segment.offset, dynamic.entry_size(), room);
        while let Some((tag, value)) = entries.next().map(tag_and_value) {
            match tag {
                DT_NULL => {
                    dynamic.strings = dynamic.table(DT_STRTAB).unwrap_or(u64::MAX);
                    return Ok(dynamic);
                }
                DT_GNU_HASH => dynamic.gnu_hash = value,
                DT_AUXILIARY | DT_FILTER => dynamic.is_filter = true,
                _ => _ = dynamic.low.get_mut(tag as usize).map(|kept| *kept = value),
            }
            dynamic.count += 1;
            if tag == DT_NEEDED {
                dynamic.needed_end = dynamic.count;
            }
        }
        Err(damaged("its dynamic section has no end"))
    }

    fn entry_size(&self) -> usize {
        2 * self.elf.machine.long_size()
    }

    fn entry(&self, index: u32) -> Option<(u32, u64)> {
        let at = self
            .start
            .saturating_add((index as usize * self.entry_size()) as u64);
        self.elf.record(at, self.entry_size(), tag_and_value)
    }

    /// The value of a tag, or zero.
    pub fn value(&self, tag: u32) -> u64 {
        match self.low.get(tag as usize) {
            Some(&value) => value,
            None if tag == DT_GNU_HASH => self.gnu_hash,
            None => self.all(tag).next().unwrap_or(0),
        }
    }

    /// Every value of a tag.
    pub fn all(&self, tag: u32) -> impl Iterator<Item = u64> {
        let end = if tag == DT_NEEDED {
            self.needed_end
        } else {
            self.count
        };
        (0..end).filter_map(move |index| {
            self.entry(index)
                .filter(|entry| entry.0 == tag)
                .map(|entry| entry.1)
        })
    }

    /// Where in the file the table of a tag lies, if there is one.
    pub fn table(&self, tag: u32) -> Option<u64> {
        self.elf
            .offset_of(Some(self.value(tag)).filter(|&address| address != 0)?, 1)
    }

    /// Where the string at `index` of the string table lies.
    pub fn string_at(&self, index: u64) -> u64 {
        self.strings.saturating_add(index)
    }

    /// Where the names of the needed libraries lie.
    pub fn needed(&self) -> impl Iterator<Item = u64> {
        self.all(DT_NEEDED).map(|index| self.string_at(index))
    }

    /// `DT_RUNPATH`, or else `DT_RPATH`, if it has either.
    pub fn run_path_tag(&self) -> Option<u32> {
        [DT_RUNPATH, DT_RPATH]
            .into_iter()
            .find(|&tag| self.value(tag) != 0)
    }

    pub fn run_path<'s>(&self, buffer: &'s mut [u8]) -> Option<RunPath<'s>> {
        let tag = self.run_path_tag()?;
        Some(RunPath {
            folders: self.elf.string(self.string_at(self.value(tag)), buffer),
            is_inherited: tag == DT_RPATH,
        })
    }

    pub fn libc(&self) -> Option<Libc> {
        self.needed()
            .find_map(|at| Libc::of(self.elf.string(at, &mut [0; 32])))
    }

    /// Whether it was linked with `-z now`.
    pub fn binds_now(&self) -> bool {
        self.value(DT_FLAGS) & DF_BIND_NOW != 0
            || self.value(DT_FLAGS_1) & DF_1_NOW != 0
            || self.all(DT_BIND_NOW).next().is_some()
    }

    /// Without section headers, only the hash table knows how many symbols there are.
    fn symbol_count(&self) -> Option<u32> {
        let word = |table: u64, index: u64| self.elf.word(table.saturating_add(4 * index));
        if let Some(table) = self.table(DT_HASH) {
            return word(table, 1);
        }
        let table = self.table(DT_GNU_HASH)?;
        let bucket_count = word(table, 0)?;
        let first_hashed = word(table, 1)?;
        let filter_size = word(table, 2)?;
        let buckets = 4 + (u64::from(filter_size) << u8::from(self.elf.machine.wide));
        let chains = buckets + u64::from(bucket_count);
        let mut last =
            (buckets..chains).try_fold(0, |last, at| Some(word(table, at)?.max(last)))?;
        if last < first_hashed {
            // For a file that defines nothing GNU ld gives no count, but puts the strings next.
            let gap = self.value(DT_STRTAB).saturating_sub(self.value(DT_SYMTAB)) as u32;
            return Some(if first_hashed > 1 {
                first_hashed
            } else {
                gap / self.elf.machine.symbol_size() as u32
            });
        }
        // The lowest bit marks the end of a chain.
        while word(table, chains + u64::from(last - first_hashed))? & 1 == 0 {
            last = last.checked_add(1)?;
        }
        last.checked_add(1)
    }

    fn symbol(&self, index: u32, mut fields: Fields<'_>) -> Symbol {
        let name = fields.word();
        let early_address_and_size =
            (!self.elf.machine.wide).then(|| (fields.long(), fields.long()));
        let info = fields.byte();
        let _visibility = fields.byte();
        let section = fields.half();
        let (address, size) =
            early_address_and_size.unwrap_or_else(|| (fields.long(), fields.long()));
        Symbol {
            index,
            name_at: self.string_at(name.into()),
            address,
            size,
            binding: info >> 4,
            kind: info & 0xf,
            defined: section != SHN_UNDEF,
        }
    }

    /// All but the first, which is empty.
    pub fn symbols(&self) -> impl Iterator<Item = Symbol> {
        let size = self.elf.machine.symbol_size();
        let second = self
            .table(DT_SYMTAB)
            .map_or(u64::MAX, |table| table.saturating_add(size as u64));
        let indices = 1..self.symbol_count().unwrap_or(0);
        let mut records = self.elf.records(second, size, indices.len());
        indices.map_while(move |index| Some(self.symbol(index, records.next()?)))
    }

    /// Whether the symbol has one of these names, which are short.
    fn is_one_of(&self, symbol: &Symbol, names: &[&str]) -> bool {
        let mut buffer = [0; 32];
        let text = self.elf.read_some(symbol.name_at, &mut buffer);
        let is_it =
            |name: &&str| text.get(name.len()) == Some(&0) && text.starts_with(name.as_bytes());
        names.iter().any(is_it)
    }

    /// Whether the symbol is an import with which the file asks where it lies, or follows its run path.
    pub fn is_locating(&self, symbol: &Symbol) -> bool {
        !symbol.defined && self.is_one_of(symbol, &LOCATING)
    }

    /// Whether it opens libraries, and has the means to find them beside itself.
    pub fn opens_private_files(&self) -> bool {
        let imports = |names| {
            self.symbols()
                .any(|symbol| !symbol.defined && self.is_one_of(&symbol, names))
        };
        let (asking, opening) = LOCATING.split_at(3);
        imports(opening) && (self.run_path_tag().is_some() || imports(asking))
    }

    pub fn defines(&self, name: &str) -> bool {
        self.symbols()
            .any(|symbol| symbol.defined && self.is_one_of(&symbol, &[name]))
    }

    /// All but those of the procedure linkage table.
    pub fn relocations(&self) -> impl Iterator<Item = Relocation> {
        let machine = self.elf.machine;
        let plt = self.table(DT_JMPREL).map_or(0..0, |start| {
            start..start.saturating_add(self.value(DT_PLTRELSZ))
        });
        let places = [(DT_REL, DT_RELSZ, 2), (DT_RELA, DT_RELASZ, 3)]
            .into_iter()
            .filter_map(move |(tag, size, longs)| {
                let start = self.table(tag)?;
                Some(
                    (start..start.saturating_add(self.value(size)))
                        .step_by(longs * machine.long_size()),
                )
            });
        places
            .flatten()
            .filter(move |at| !plt.contains(at))
            .map_while(move |at| {
                let info = self.elf.record(at, 2 * machine.long_size(), |mut fields| {
                    let _target = fields.long();
                    fields.long()
                })?;
                let kind_bits = if machine.wide { 32 } else { 8 };
                Some(Relocation {
                    symbol: (info >> kind_bits) as u32,
                    kind: (info & ((1 << kind_bits) - 1)) as u32,
                })
            })
    }
}

/// Whether a mangled name is that of a static of the C++ library, which means its own to be shared.
pub fn is_standard_cxx(name: &[u8]) -> bool {
    // A guard, a function's local, a nested name and a `const` method each put letters in front.
    let Some(mut rest) = name.strip_prefix(b"_Z") else {
        return false;
    };
    for lead in [&b"GV"[..], b"Z", b"N", b"K"] {
        rest = rest.strip_prefix(lead).unwrap_or(rest);
    }
    rest.starts_with(b"St") || rest.starts_with(b"9__gnu_cxx")
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_the_statics_of_the_cxx_library_are_standard() {
        for (name, is_standard) in [
            ("_ZSt19piecewise_construct", true),
            ("_ZZNSt19_Sp_make_shared_tag5_S_tiEvE5__tag", true),
            ("_ZGVZNKSt8__detail11_AnyMatcherIcEclEcE5__nul", true),
            ("_ZZN6Config3theEvE3one", false),
            ("_ZN5Stats5countE", false),
        ] {
            assert_eq!(
                super::is_standard_cxx(name.as_bytes()),
                is_standard,
                "{name}"
            );
        }
    }
}
