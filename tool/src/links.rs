//! What the device's dynamic loader would find: libraries, symbols and symbol versions.

use crate::root::Root;
use modreg::text::folder;
use modreg_dynload::elf::{Dynamic, Elf, Libc, Machine, PT_INTERP, Symbol};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

const VERSION_DEFINITIONS: u64 = 0x6fff_fffc;
const VERSION_NEEDS: u64 = 0x6fff_fffe;

#[derive(Default)]
pub struct Object {
    path: String,
    machine: Option<Machine>,
    pub interpreter: Option<String>,
    needed: Vec<String>,
    run_path: Vec<String>,
    /// `DT_RPATH`, unlike `DT_RUNPATH`, also serves the libraries that it leads to.
    inherited: bool,
    defined: BTreeSet<String>,
    undefined: Vec<String>,
    versions: BTreeSet<String>,
    /// A library, and a version that it must have.
    needed_versions: Vec<(String, String)>,
}

/// The offsets of a chain of records, each with the distance to the next at `link`.
fn chain<'e>(elf: &'e Elf<'_>, start: Option<u64>, link: u64) -> impl Iterator<Item = u64> + 'e {
    let next = move |&at: &u64| {
        elf.record(at.saturating_add(link), &[[4]; 2])
            .filter(|step| step[0] != 0)
            .map(|step| at + step[0])
    };
    std::iter::successors(start, next).take(4096)
}

impl Object {
    pub fn defines(&self, symbol: &str) -> bool {
        self.defined.contains(symbol)
    }

    pub fn imports(&self, symbol: &str) -> bool {
        self.undefined.iter().any(|name| name == symbol)
    }

    pub fn parse(path: &str, bytes: &[u8]) -> Result<Self, modreg::Error> {
        let elf = Elf::read(&bytes)?;
        let string = |at| elf.string(at, &mut [0; 4096]).to_owned();
        let interpreter = elf
            .of_kind(PT_INTERP)
            .next()
            .map(|segment| string(segment.offset));
        let mut object = Self {
            path: path.into(),
            machine: Some(elf.machine),
            interpreter,
            ..Self::default()
        };
        let Ok(dynamic) = Dynamic::read(&elf) else {
            return Ok(object);
        };
        object.needed = dynamic.needed().map(string).collect();
        if let Some((tag, dirs)) = dynamic.run_path(&mut [0; 4096]) {
            let expand = |dir: &str| {
                dir.replace("${ORIGIN}", folder(path))
                    .replace("$ORIGIN", folder(path))
            };
            (object.run_path, object.inherited) =
                (dirs.split(':').map(expand).collect(), tag == 15);
        }
        for symbol in dynamic.symbols() {
            match (symbol.defined, symbol.binding) {
                (_, 0) | (false, Symbol::WEAK) => {}
                (true, _) => _ = object.defined.insert(string(symbol.name_at)),
                (false, _) => object.undefined.push(string(symbol.name_at)),
            }
        }
        let table = |tag| {
            dynamic
                .all(tag)
                .next()
                .and_then(|address| elf.offset_of(address, 1))
        };
        let word = |at: u64| elf.record(at, &[[4]; 2]).map_or(0, |word| word[0]);
        let name = |at: u64| string(dynamic.string_at(word(at)));
        object.versions = chain(&elf, table(VERSION_DEFINITIONS), 16)
            .map(|at| name(at + word(at + 12)))
            .collect();
        for library in chain(&elf, table(VERSION_NEEDS), 12) {
            let is_weak = |at: &u64| {
                elf.record(at + 4, &[[2]; 2])
                    .is_some_and(|flags| flags[0] & 2 != 0)
            };
            let versions =
                chain(&elf, Some(library + word(library + 8)), 12).filter(|at| !is_weak(at));
            object
                .needed_versions
                .extend(versions.map(|at| (name(library + 4), name(at + 8))));
        }
        Ok(object)
    }
}

pub struct Linker<'r> {
    root: &'r Root,
    device: Machine,
    dirs: Vec<String>,
    /// What is loaded, by the names that it was asked for by.
    loaded: BTreeMap<String, Rc<Object>>,
    /// What every library can take symbols from.
    global: Vec<Rc<Object>>,
}

impl<'r> Linker<'r> {
    /// Links the program, and gives its problems too.
    pub fn new(root: &'r Root, device: Machine, program: Object) -> (Self, Vec<String>) {
        let mut linker = Self {
            root,
            device,
            dirs: Vec::new(),
            loaded: BTreeMap::new(),
            global: Vec::new(),
        };
        let Some(interpreter) = program.interpreter.clone() else {
            return (linker, Vec::new());
        };
        linker.dirs = linker.default_dirs(&interpreter);
        let mut problems = Vec::new();
        match linker.open(&interpreter) {
            Some(object) if device.libc == Some(Libc::Musl) => {
                _ = linker.loaded.insert("libc.so".into(), object)
            }
            Some(object) => {
                _ = linker
                    .loaded
                    .insert(interpreter[folder(&interpreter).len()..].into(), object)
            }
            None => problems.push(format!("its interpreter {interpreter} is missing")),
        }
        problems.extend(linker.link(program, true, false));
        (linker, problems)
    }

    fn default_dirs(&self, interpreter: &str) -> Vec<String> {
        let read = |path: &str| {
            std::fs::read(self.root.resolve(path))
                .map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
        };
        if let Some(arch) = interpreter
            .split_once("ld-musl-")
            .map(|(_, rest)| rest.trim_end_matches(".so.1"))
        {
            let list = read(&format!("/etc/ld-musl-{arch}.path"))
                .unwrap_or("/lib:/usr/local/lib:/usr/lib".into());
            return list
                .split([':', '\n'])
                .filter(|dir| !dir.is_empty())
                .map(String::from)
                .collect();
        }
        // glibc searches the folders of its cache, and then those that are compiled into it.
        let strings = [
            read("/etc/ld.so.cache").unwrap_or_default(),
            read(interpreter).unwrap_or_default(),
        ]
        .join("\0");
        let is_path = |text: &&str| {
            text.starts_with('/')
                && text.contains("/lib")
                && text.bytes().all(|byte| byte.is_ascii_graphic())
        };
        let mut dirs: Vec<String> = Vec::new();
        for dir in strings.split('\0').filter(is_path).map(folder) {
            dirs.extend((!dirs.iter().any(|known| known == dir)).then(|| dir.to_owned()));
        }
        dirs.into_iter()
            .chain(["/lib".into(), "/usr/lib".into()])
            .collect()
    }

    fn open(&self, path: &str) -> Option<Rc<Object>> {
        let object =
            Object::parse(path, &crate::inspect::read(&self.root.resolve(path)).ok()?).ok()?;
        object
            .machine?
            .fits(&self.device)
            .ok()
            .map(|()| Rc::new(object))
    }

    /// Links one file with all that it needs, and gives what is missing.
    pub fn link(&mut self, file: Object, global: bool, lazy: bool) -> Vec<String> {
        let (mut scope, mut problems, mut at) = (vec![Rc::new(file)], Vec::new(), 0);
        let musl = self.device.libc == Some(Libc::Musl);
        let mut inherited = Vec::new();
        while let Some(user) = scope.get(at).cloned() {
            let subject = if at == 0 {
                String::new()
            } else {
                format!("{} ", user.path)
            };
            for name in &user.needed {
                // musl is one library that answers to all of these names.
                let is_libc = musl
                    && [
                        "libc.",
                        "libm.",
                        "libdl.",
                        "librt.",
                        "libpthread.",
                        "libutil.",
                    ]
                    .iter()
                    .any(|part| name.starts_with(part));
                let places = user.run_path.iter().chain(&inherited).chain(&self.dirs);
                let mut places = places.map(|dir| {
                    if name.contains('/') {
                        name.clone()
                    } else {
                        format!("{dir}/{name}")
                    }
                });
                let Some(library) = self
                    .loaded
                    .get(if is_libc { "libc.so" } else { name })
                    .cloned()
                    .or_else(|| places.find_map(|path| self.open(&path)))
                else {
                    problems.push(format!(
                        "{subject}needs the shared library {name}, which is missing"
                    ));
                    continue;
                };
                for (_, version) in user
                    .needed_versions
                    .iter()
                    .filter(|need| need.0 == *name && !musl && !library.versions.contains(&need.1))
                {
                    problems.push(format!(
                        "{subject}needs version {version} of {name}, which the device's lacks"
                    ));
                }
                self.loaded.insert(name.clone(), library.clone());
                scope.extend(
                    (!scope.iter().any(|known| Rc::ptr_eq(known, &library))).then_some(library),
                );
            }
            inherited.extend(
                user.run_path
                    .iter()
                    .filter(|_| user.inherited || musl)
                    .cloned(),
            );
            at += 1;
        }
        // Without one of its libraries, every symbol of that library would be listed too.
        if !lazy
            && !problems
                .iter()
                .any(|problem| problem.ends_with("is missing"))
        {
            for (at, user) in scope
                .iter()
                .enumerate()
                .filter(|(_, user)| !self.global.iter().any(|known| Rc::ptr_eq(known, user)))
            {
                let missing = user.undefined.iter().filter(|name| {
                    !scope
                        .iter()
                        .chain(&self.global)
                        .any(|object| object.defined.contains(*name))
                });
                let subject = if at == 0 {
                    String::new()
                } else {
                    format!("{} ", user.path)
                };
                problems.extend(missing.map(|name| {
                    format!("{subject}needs the symbol {name}, which nothing defines")
                }));
            }
        }
        if global {
            self.global.extend(scope);
        }
        problems
    }
}
