//! What a firmware's loaded bytes say of its registry. `modreg::marks` describes the constants.

use modreg::marks::{self, Mark};
use modreg::{Capacities, Error, Parts, abi, error};
use modreg_elf::names::{PT_DYNAMIC, PT_LOAD};
use modreg_elf::{Elf, Fields, NoteAt};

/// Every note of ABI 1 starts with the size of its four fixed words.
const NOTE_START: u32 = 16;

/// The most built-ins and the most settings that are read from one file.
const MAX_TABLES: usize = 2000;

/// The table of one built-in.
#[derive(Clone, Copy)]
struct BuiltIn {
    note: NoteAt,
    is_in_c: bool,
}

pub struct Flash {
    /// Those of the built-ins.
    pub notes: Vec<NoteAt>,
    /// The bytes of the arena that the indexes of the built-ins in C take.
    pub indexes: usize,
    /// Those of each kind of registry that the firmware makes.
    pub capacities: Vec<Capacities>,
    pub parts: &'static Parts,
    /// The keys and values of `configure!`.
    pub settings: Vec<(String, String)>,
    /// It has a source of add-ons.
    pub has_source: bool,
    /// It calls `configure`, with text that no tool can see.
    pub configures: bool,
    /// The parts whose services a module's code asks for, each with what that code does.
    pub used_parts: Vec<(&'static str, &'static str)>,
}

pub fn capacities(mut fields: Fields<'_>) -> Capacities {
    Capacities {
        modules: fields.word(),
        functions: fields.word(),
        arena: fields.word(),
        objects: fields.word(),
        listeners: fields.word(),
    }
}

struct Scanner<'a> {
    elf: &'a Elf<'a>,
    file: &'a [u8],
}

impl Scanner<'_> {
    /// The offset in the file of each place where a loaded segment holds `wanted`.
    fn find(&self, wanted: &[u8]) -> Vec<usize> {
        let mut places = Vec::new();
        for load in self.elf.of_kind(PT_LOAD) {
            let start = load.offset as usize;
            let rest = self.file.get(start..).unwrap_or_default();
            let bytes = rest.get(..load.file_size as usize).unwrap_or(rest);
            let windows = (start..).zip(bytes.windows(wanted.len()));
            let found = windows.filter(|(_, window)| window[0] == wanted[0] && *window == wanted);
            places.extend(found.map(|(at, _)| at));
        }
        places.sort_unstable();
        places.dedup();
        places
    }

    fn has(&self, wanted: &[u8]) -> bool {
        !self.find(wanted).is_empty()
    }

    /// Where the data after each such mark starts.
    fn after(&self, mark: Mark) -> impl Iterator<Item = u64> {
        let places = self.find(&mark).into_iter();
        places.map(|at| (at + size_of::<Mark>()) as u64)
    }

    fn find_word(&self, word: u32) -> Vec<usize> {
        self.find(&match self.elf.machine.big_endian {
            true => word.to_be_bytes(),
            false => word.to_le_bytes(),
        })
    }

    /// Code also holds the first word of a table, to compare with. No note's address follows it there.
    fn built_in(&self, table: usize, is_in_c: bool) -> Option<BuiltIn> {
        let width = self.elf.machine.long_size();
        let length = if is_in_c { 16 + width } else { 3 * width };
        let (address, size) = self.elf.record(table as u64, length, |mut fields| {
            if is_in_c {
                let [_magic, _size, _abi, note_size] = [(); 4].map(|()| fields.word());
                (fields.long(), note_size.into())
            } else {
                let [_magic, address, size] = [(); 3].map(|()| fields.long());
                (address, size)
            }
        })?;
        let offset = self.elf.offset_of(address, size)?;
        let is_note = size > NOTE_START.into() && self.elf.word(offset)? == NOTE_START;
        let size = size.try_into().ok().filter(|_| is_note)?;
        Some(BuiltIn {
            note: NoteAt { offset, size },
            is_in_c,
        })
    }

    fn built_ins(&self) -> Vec<BuiltIn> {
        let mut tables = Vec::new();
        for (magic, is_in_c) in [(marks::BUILTIN, false), (abi::MAGIC, true)] {
            tables.extend(self.find_word(magic).into_iter().map(|at| (at, is_in_c)));
        }
        tables.sort_unstable();
        let tables = tables.into_iter();
        tables
            .filter_map(|(at, is_in_c)| self.built_in(at, is_in_c))
            .collect()
    }

    fn setting(&self, at: u64) -> Option<(String, String)> {
        // No registry takes a key and a value of this length, so one that is cut here is still refused.
        const LIMIT: usize = 4 * modreg::MAX_VALUE;
        let rest = self.file.get(at as usize..)?;
        let mut texts = rest.get(..LIMIT).unwrap_or(rest).split(|&byte| byte == 0);
        let key = String::from_utf8_lossy(texts.next()?);
        let value = String::from_utf8_lossy(texts.next().unwrap_or_default());
        Some((key.into(), value.into()))
    }
}

impl Flash {
    /// `None` unless the file is a statically linked program with a registry.
    pub fn read(elf: &Elf<'_>, file: &[u8]) -> Result<Option<Self>, Error> {
        if elf.of_kind(PT_DYNAMIC).next().is_some() {
            return Ok(None);
        }
        elf.check_length()
            .map_err(|_| error!(Invalid, "it is cut short"))?;
        let scanner = Scanner { elf, file };
        let parts = scanner.after(marks::PARTS).filter_map(|at| elf.word(at));
        let Some(bits) = parts.reduce(|all, bits| all | bits) else {
            return Ok(None);
        };
        let parts = Parts::from_bits(bits);
        let mut sizes: Vec<Capacities> = scanner
            .after(marks::CAPACITIES)
            .filter_map(|at| elf.record(at, size_of::<Capacities>(), capacities))
            .collect();
        sizes.sort_by_key(|sizes| (sizes.modules, sizes.functions, sizes.arena));
        sizes.dedup();
        // Deferred calls bring tasks with them.
        let jobs = match scanner.has(marks::left_out::DEFERRED.as_bytes()) {
            true => (
                marks::left_out::DEFERRED,
                "deferred",
                "tasks or started calls",
            ),
            false => (marks::left_out::TASKS, "tasks", "tasks"),
        };
        let services = [
            (marks::left_out::EVENTS, "events", "timers, wakes or topics"),
            (marks::left_out::OBJECTS, "objects", "objects"),
            (marks::left_out::OVERRIDES, "overrides", "overrides"),
            jobs,
        ];
        let built_ins = scanner.built_ins();
        let settings = Vec::from_iter(scanner.after(marks::SETTING));
        if built_ins.len().max(settings.len()) > MAX_TABLES {
            return Err(error!(
                Full,
                "it has over {MAX_TABLES} built-ins or settings"
            ));
        }
        let index = |built_in: &BuiltIn| {
            let mut note = vec![0; built_in.note.size.min(modreg::MAX_NOTE)];
            elf.read_note(built_in.note, &mut note).ok()?;
            Some(marks::index_in_arena(&note, elf.machine.long_size()))
        };
        Ok(Some(Self {
            notes: built_ins.iter().map(|built_in| built_in.note).collect(),
            indexes: built_ins
                .iter()
                .filter(|built_in| built_in.is_in_c)
                .filter_map(index)
                .sum(),
            capacities: sizes,
            parts: Box::leak(Box::new(parts)),
            settings: settings
                .into_iter()
                .filter_map(|at| scanner.setting(at))
                .collect(),
            has_source: scanner.has(&marks::SOURCE),
            configures: scanner.has(&marks::CONFIGURES),
            used_parts: services
                .into_iter()
                .filter(|(message, ..)| scanner.has(message.as_bytes()))
                .map(|(_, part, what)| (part, what))
                .collect(),
        }))
    }
}
