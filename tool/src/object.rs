//! What the dynamic loader reads of one ELF file.

use modreg::text::folder;
use modreg_elf::names::*;
use modreg_elf::{Dynamic, Elf, Machine, WithOrigin, musl};
use std::collections::{BTreeMap, BTreeSet};

/// The offsets of the fields of `Verdef`, `Verneed` and `Vernaux`, which are the same in both classes.
const VD_AUX: u64 = 12;
const VD_NEXT: u64 = 16;
const VN_FILE: u64 = 4;
const VN_AUX: u64 = 8;
const VN_NEXT: u64 = 12;
const VNA_FLAGS: u64 = 4;
const VNA_NAME: u64 = 8;
const VNA_NEXT: u64 = 12;
const MAX_RECORDS: usize = 4096;
const MAX_STRING: usize = 4096;

pub struct Import {
    pub name: String,
    /// Only calls use it, and the file allows them to be bound at the first.
    pub may_wait: bool,
}

#[derive(Default)]
pub struct Object {
    pub path: String,
    pub machine: Option<Machine>,
    pub interpreter: Option<String>,
    /// Why mapping it would kill the process.
    pub damage: Option<modreg::Error>,
    pub needed: Vec<String>,
    pub run_path: Vec<String>,
    /// The run path is a `DT_RPATH`.
    pub is_inherited: bool,
    pub defined: BTreeSet<String>,
    /// The `STB_GNU_UNIQUE` symbols: C++ statics, of which glibc keeps one for the process. Each that
    /// is constant has its first bytes.
    pub statics: BTreeMap<String, Option<Vec<u8>>>,
    pub imports: Vec<Import>,
    pub opens_private_files: bool,
    pub versions: BTreeSet<String>,
    /// A library, and a version that it must have.
    pub needed_versions: Vec<(String, String)>,
    /// Bytes of thread-local data that need a place in every thread's static block.
    pub static_tls: u64,
    pub has_packed_relocations: bool,
    /// It is a musl from before `DT_RELR`.
    pub lacks_packed_relocations: bool,
    pub needs_executable_stack: bool,
}

/// The offsets of a chain of records, each with the distance to the next at `link`.
fn chain<'e>(elf: &'e Elf<'_>, start: Option<u64>, link: u64) -> impl Iterator<Item = u64> + 'e {
    let next = move |&at: &u64| {
        elf.word(at.saturating_add(link))
            .filter(|&step| step != 0)
            .map(|step| at + u64::from(step))
    };
    std::iter::successors(start, next).take(MAX_RECORDS)
}

fn string(elf: &Elf<'_>, at: u64) -> String {
    elf.string(at, &mut [0; MAX_STRING]).to_owned()
}

impl Object {
    pub fn imports(&self, symbol: &str) -> bool {
        self.imports.iter().any(|import| import.name == symbol)
    }

    pub fn parse(path: &str, bytes: &[u8]) -> Result<Self, modreg::Error> {
        let elf = Elf::read(&bytes)?;
        let stack = elf.of_kind(PT_GNU_STACK).next();
        let mut object = Self {
            path: path.into(),
            machine: Some(elf.machine),
            interpreter: elf
                .of_kind(PT_INTERP)
                .next()
                .map(|segment| string(&elf, segment.offset)),
            damage: elf.check_length().err(),
            // Without the header, the older architectures assume the worst.
            needs_executable_stack: stack
                .map_or(![EM_AARCH64, EM_RISCV].contains(&elf.machine.id), |stack| {
                    stack.allows(PF_X)
                }),
            ..Self::default()
        };
        if let Ok(dynamic) = Dynamic::read(&elf) {
            object.read_libraries(&dynamic);
            object.read_symbols(&dynamic);
            object.read_versions(&dynamic);
            object.opens_private_files = dynamic.opens_private_files();
            object.has_packed_relocations = dynamic.value(DT_RELR) != 0;
            object.lacks_packed_relocations =
                path.contains("ld-musl") && musl::lacks_packed_relocations(&bytes);
        }
        Ok(object)
    }

    fn read_libraries(&mut self, dynamic: &Dynamic<'_>) {
        let origin = folder(&self.path).strip_suffix('/').unwrap_or(".");
        let expand = |path: &str| WithOrigin { path, origin }.to_string();
        self.needed = dynamic
            .needed()
            .map(|at| expand(&string(dynamic.elf, at)))
            .collect();
        if let Some(run_path) = dynamic.run_path(&mut [0; MAX_STRING]) {
            self.run_path = run_path.folders.split(':').map(expand).collect();
            self.is_inherited = run_path.is_inherited;
        }
    }

    fn read_symbols(&mut self, dynamic: &Dynamic<'_>) {
        let elf = dynamic.elf;
        let binds_now = dynamic.binds_now();
        let bound_at_load: BTreeSet<u32> = dynamic
            .relocations()
            .map(|relocation| relocation.symbol)
            .collect();
        let mut own = BTreeSet::from([0]);
        for symbol in dynamic.symbols() {
            let name = || string(elf, symbol.name_at);
            let constant = || {
                let holder = elf.holder(symbol.address, 1);
                holder.filter(|load| !load.allows(PF_W) && symbol.kind != STT_TLS)?;
                let mut bytes = vec![0; symbol.size.min(MAX_STRING as u64) as usize];
                elf.bytes
                    .read(elf.offset_of(symbol.address, 1)?, &mut bytes)?;
                Some(bytes)
            };
            own.extend(symbol.defined.then_some(symbol.index));
            if symbol.defined && symbol.binding == STB_GNU_UNIQUE {
                self.statics.insert(name(), constant());
            }
            match (symbol.defined, symbol.binding) {
                (_, STB_LOCAL) | (false, STB_WEAK) => {}
                (true, _) => _ = self.defined.insert(name()),
                (false, _) => self.imports.push(Import {
                    name: name(),
                    may_wait: !binds_now && !bound_at_load.contains(&symbol.index),
                }),
            }
        }
        let by_offset = [
            (EM_X86_64, R_X86_64_TPOFF64),
            (EM_ARM, R_ARM_TLS_TPOFF32),
            (EM_AARCH64, R_AARCH64_TLS_TPREL),
        ];
        let is_static = match by_offset
            .into_iter()
            .find(|known| known.0 == elf.machine.id)
        {
            Some((_, kind)) => dynamic
                .relocations()
                .any(|relocation| relocation.kind == kind && own.contains(&relocation.symbol)),
            None => dynamic.value(DT_FLAGS) & DF_STATIC_TLS != 0,
        };
        self.static_tls = elf
            .of_kind(PT_TLS)
            .next()
            .filter(|_| is_static)
            .map_or(0, |segment| segment.memory_size);
    }

    fn read_versions(&mut self, dynamic: &Dynamic<'_>) {
        let elf = dynamic.elf;
        let word = |at: u64| u64::from(elf.word(at).unwrap_or(0));
        let name = |at: u64| string(elf, dynamic.string_at(word(at)));
        self.versions = chain(elf, dynamic.table(DT_VERDEF), VD_NEXT)
            .map(|at| name(at + word(at + VD_AUX)))
            .collect();
        for library in chain(elf, dynamic.table(DT_VERNEED), VN_NEXT) {
            let is_weak = |at: &u64| {
                elf.record(at + VNA_FLAGS, size_of::<u16>(), |mut fields| fields.half())
                    .is_some_and(|flags| flags & VER_FLG_WEAK != 0)
            };
            let versions = chain(elf, Some(library + word(library + VN_AUX)), VNA_NEXT)
                .filter(|at| !is_weak(at));
            self.needed_versions
                .extend(versions.map(|at| (name(library + VN_FILE), name(at + VNA_NAME))));
        }
    }
}
