//! What the device's dynamic loader would find, and what it would refuse.

use crate::object::Object;
use crate::output::read;
use crate::root::Root;
use modreg::text::folder;
use modreg_elf::{Libc, Machine, musl};
use std::collections::BTreeMap;
use std::rc::Rc;

/// The static TLS that glibc keeps for libraries opened later, unless it is tuned. Rounding leaves
/// a few bytes more, so near the limit only the device can tell.
const SPARE_TLS: u64 = 1664;
const TLS_MARGIN: u64 = 128;
/// musl is one library that answers to all of these names.
const MUSL_NAMES: [&str; 6] = [
    "libc.",
    "libm.",
    "libdl.",
    "librt.",
    "libpthread.",
    "libutil.",
];

/// A file, with the run paths that it has from those that led to it.
type Seeker = (Rc<Object>, Vec<String>);

/// A file that is in the process because of an add-on.
struct Brought {
    object: Rc<Object>,
    /// The add-on's path.
    owner: String,
    /// `shared_symbols` names the add-on.
    is_lent: bool,
}

/// What came of linking one file.
pub struct Linked {
    pub problems: Vec<String>,
    /// The paths of the libraries that come with the file.
    pub private: Vec<String>,
}

pub struct Linker<'r> {
    root: &'r Root,
    device: Machine,
    dirs: Vec<String>,
    /// What is loaded, by the names that it was asked for by.
    loaded: BTreeMap<String, Rc<Object>>,
    /// What every library can take symbols from, starting with the program.
    global: Vec<Rc<Object>>,
    /// What the program itself has loaded, with which a runner starts too.
    of_program: BTreeMap<String, Rc<Object>>,
    /// Each add-on in the host's process, and each private library of theirs.
    brought: Vec<Brought>,
    static_tls: u64,
    /// What loads, and is likely not what was meant.
    pub warnings: Vec<String>,
}

fn has(objects: &[Rc<Object>], object: &Rc<Object>) -> bool {
    objects.iter().any(|known| Rc::ptr_eq(known, object))
}

/// How a problem of `user` begins. The first of a scope is named by the caller.
fn subject(scope: &[Rc<Object>], user: &Rc<Object>) -> String {
    if Rc::ptr_eq(&scope[0], user) {
        String::new()
    } else {
        format!("{} ", user.path)
    }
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
            of_program: BTreeMap::new(),
            brought: Vec::new(),
            static_tls: 0,
            warnings: Vec::new(),
        };
        let Some(interpreter) = program.interpreter.clone() else {
            return (linker, Vec::new());
        };
        linker.dirs = linker.default_dirs(&interpreter);
        let mut problems = Vec::new();
        let name = if linker.is_musl() {
            "libc.so"
        } else {
            &interpreter[folder(&interpreter).len()..]
        };
        match linker.open(&interpreter) {
            Some(object) => _ = linker.loaded.insert(name.into(), object),
            None => problems.push(format!("its interpreter {interpreter} is missing")),
        }
        problems.extend(linker.link(program, true).problems);
        linker.of_program = linker.loaded.clone();
        (linker, problems)
    }

    fn is_musl(&self) -> bool {
        self.device.libc == Some(Libc::Musl)
    }

    fn default_dirs(&self, interpreter: &str) -> Vec<String> {
        let text = |path: &str| {
            read(&self.root.resolve(path)).map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
        };
        if let Some(arch) = interpreter
            .split_once("ld-musl-")
            .map(|(_, rest)| rest.trim_end_matches(".so.1"))
        {
            let list = text(&format!("/etc/ld-musl-{arch}.path"))
                .unwrap_or("/lib:/usr/local/lib:/usr/lib".into());
            return list
                .split([':', '\n'])
                .filter(|dir| !dir.is_empty())
                .map(String::from)
                .collect();
        }
        // glibc searches the folders of its cache, and then those that are compiled into it.
        let strings = ["/etc/ld.so.cache", interpreter]
            .map(|path| text(path).unwrap_or_default())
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

    /// The dynamic loader passes over a file for another machine, and stops at one that is no ELF file.
    fn open(&self, path: &str) -> Option<Rc<Object>> {
        let parsed = Object::parse(path, &read(&self.root.resolve(path)).ok()?);
        let object = parsed.unwrap_or_else(|damage| Object {
            path: path.into(),
            damage: Some(damage),
            ..Object::default()
        });
        object
            .machine
            .is_none_or(|machine| machine.fits(&self.device).is_ok())
            .then(|| Rc::new(object))
    }

    /// The run path that `object` hands on to the libraries that it leads to.
    fn bequest(&self, object: &Object) -> Vec<String> {
        if object.is_inherited || self.is_musl() {
            object.run_path.clone()
        } else {
            Vec::new()
        }
    }

    /// Whether a library lies outside the system's own folders.
    fn is_private(&self, library: &Object) -> bool {
        let own = self.root.resolve(folder(&library.path));
        let system = self.dirs.iter().map(String::as_str);
        !system
            .chain(modreg_dynload::system::FOLDERS)
            .any(|dir| self.root.resolve(dir) == own)
    }

    /// The library at `path`, if the board can run it beside another of the same name.
    fn beside(&self, path: &str, rival: &Brought) -> Option<Rc<Object>> {
        let own = self.loaded.get(path).cloned().or_else(|| self.open(path))?;
        let can_run = !self.is_musl()
            && !rival.is_lent
            && !own.opens_private_files
            && own.versions.is_subset(&rival.object.versions);
        can_run.then_some(own)
    }

    fn find(
        &mut self,
        name: &str,
        (user, inherited): &Seeker,
        problems: &mut Vec<String>,
    ) -> Option<Rc<Object>> {
        let is_libc = self.is_musl() && MUSL_NAMES.iter().any(|start| name.starts_with(start));
        let inherits = self.is_musl() || user.is_inherited || user.run_path.is_empty();
        let mut places = user
            .run_path
            .iter()
            .chain(inherited.iter().filter(|_| inherits))
            .chain(&self.dirs);
        let Some(known) = self.loaded.get(if is_libc { "libc.so" } else { name }) else {
            let found = if name.contains('/') {
                self.open(name)
            } else {
                places.find_map(|dir| self.open(&format!("{dir}/{name}")))
            };
            return found.inspect(|found| _ = self.loaded.insert(name.into(), found.clone()));
        };
        let own = user
            .run_path
            .iter()
            .map(|dir| format!("{dir}/{name}"))
            .find(|path| self.root.has(path));
        let is_known = |brought: &&Brought| Rc::ptr_eq(&brought.object, known);
        match (own, self.brought.iter().find(is_known)) {
            (Some(own), _) if self.root.resolve(&own) == self.root.resolve(&known.path) => {}
            (Some(own), Some(rival)) => match self.beside(&own, rival) {
                Some(library) => {
                    self.loaded.insert(own, library.clone());
                    return Some(library);
                }
                None => problems.push(format!(
                    "would get the {name} that came with {}, and not its own {own}: isolate either, or give each library a name of its own",
                    rival.owner
                )),
            },
            (Some(own), None) => self.warnings.push(format!(
                "{}: gets {}, and not its own {own}: give it a name of its own",
                user.path, known.path
            )),
            (None, Some(Brought { owner, is_lent: false, .. }))
                if !places.any(|dir| self.root.resolve(dir) == self.root.resolve(folder(&known.path))) =>
            {
                problems.push(format!(
                    "would get the {name} that came with {owner}: isolate either, or name that in shared_symbols"
                ))
            }
            (None, _) => {}
        }
        Some(known.clone())
    }

    /// A file with all that it needs, in the order of the search for symbols, and whether that is all there.
    fn gather(&mut self, file: Object, problems: &mut Vec<String>) -> (Vec<Rc<Object>>, bool) {
        let from_program = self
            .global
            .first()
            .map(|program| self.bequest(program))
            .unwrap_or_default();
        let mut scope = vec![Rc::new(file)];
        let mut is_whole = true;
        let mut queue = std::collections::VecDeque::from([(scope[0].clone(), from_program)]);
        while let Some(seeker) = queue.pop_front() {
            let user = &seeker.0;
            let subject = subject(&scope, &seeker.0);
            for name in &user.needed {
                let Some(library) = self.find(name, &seeker, problems) else {
                    problems.push(format!(
                        "{subject}needs the shared library {name}, which is missing"
                    ));
                    is_whole = false;
                    continue;
                };
                if let Some(damage) = &library.damage {
                    problems.push(format!("its library {}: {damage}", library.path));
                    is_whole = false;
                    continue;
                }
                let lacking = user.needed_versions.iter().filter(|need| {
                    need.0 == *name && !self.is_musl() && !library.versions.contains(&need.1)
                });
                problems.extend(lacking.map(|(_, version)| {
                    format!("{subject}needs version {version} of {name}, which the device's lacks")
                }));
                if !has(&scope, &library) {
                    scope.push(library.clone());
                    queue.push_back((library, [self.bequest(user), seeker.1.clone()].concat()));
                }
            }
        }
        (scope, is_whole)
    }

    /// What the C library refuses in a file that it opens while the program runs.
    fn refusal(&mut self, object: &Object) -> Option<String> {
        let libc = self
            .loaded
            .get(if self.is_musl() {
                "libc.so"
            } else {
                "libc.so.6"
            })?
            .clone();
        let is_hardened =
            libc.versions.contains("GLIBC_2.41") && !self.global.first()?.needs_executable_stack;
        // glibc wants a library that uses it to say that it needs this.
        const RELR: &str = "GLIBC_ABI_DT_RELR";
        let says_so = object.needed_versions.is_empty()
            || !object.needed.iter().any(|name| name == "libc.so.6")
            || object.needed_versions.iter().any(|need| need.1 == RELR);
        let can_unpack = if self.is_musl() {
            !libc.lacks_packed_relocations
        } else {
            libc.versions.contains(RELR) && says_so
        };
        let size = object.static_tls;
        let room = if self.is_musl() {
            0
        } else {
            SPARE_TLS.saturating_sub(self.static_tls)
        };
        let remedy = "build it with -fPIC and without the initial-exec model";
        if object.has_packed_relocations && !can_unpack {
            return Some(musl::NO_PACKED_RELOCATIONS.into());
        } else if object.needs_executable_stack && is_hardened {
            return Some("needs an executable stack, which this C library refuses: link it with -z noexecstack".into());
        } else if size > room + if self.is_musl() { 0 } else { TLS_MARGIN } {
            return Some(format!(
                "needs {size} bytes of static thread-local storage (TLS), and the C library has {room}: {remedy}"
            ));
        } else if size > room.saturating_sub(TLS_MARGIN) {
            self.warnings.push(format!(
                "{}: its {size} bytes of static thread-local storage (TLS) may not fit: {remedy}",
                object.path
            ));
        }
        self.static_tls += size;
        None
    }

    /// The problem with a file whose C++ static glibc would make one with another add-on's.
    fn shared_static(&self, object: &Object) -> Option<String> {
        let is_glibc = self.device.libc == Some(Libc::Glibc);
        let mut others = self.brought.iter().filter(|it| is_glibc && !it.is_lent);
        others.find_map(|other| {
            let (name, _) = object.statics.iter().find(|(name, constant)| {
                let theirs = other.object.statics.get(*name);
                theirs.is_some_and(|theirs| constant.is_none() || theirs != *constant)
                    && !modreg_elf::is_standard_cxx(name.as_bytes())
            })?;
            Some(format!(
                "would share the C++ static {name} with {}: isolate it, build it with -fvisibility=hidden -fno-gnu-unique, or name that in shared_symbols",
                other.owner
            ))
        })
    }

    /// Links an isolated add-on, which has a process to itself.
    pub fn link_apart(&mut self, file: Object) -> Linked {
        let loaded = std::mem::replace(&mut self.loaded, self.of_program.clone());
        let brought = std::mem::take(&mut self.brought);
        let static_tls = std::mem::take(&mut self.static_tls);
        let linked = self.link(file, false);
        self.loaded = loaded;
        self.brought = brought;
        self.static_tls = static_tls;
        linked
    }

    /// Links one file with all that it needs, and gives what is wrong. The first is the program. An
    /// add-on whose symbols are shared is bound lazily.
    pub fn link(&mut self, file: Object, is_global: bool) -> Linked {
        let is_program = self.global.is_empty();
        let mut problems = Vec::new();
        let earlier: Vec<_> = self.loaded.values().cloned().collect();
        let (scope, is_whole) = self.gather(file, &mut problems);
        for user in scope.iter().filter(|user| !has(&earlier, user)) {
            let subject = subject(&scope, user);
            let is_defined = |name: &str| {
                scope
                    .iter()
                    .chain(&self.global)
                    .any(|object| object.defined.contains(name))
            };
            let is_lazy = is_global && !is_program;
            // Without one of its libraries, every symbol of that library would be listed too.
            let missing = user.imports.iter().filter(|import| {
                is_whole && !(is_lazy && import.may_wait) && !is_defined(&import.name)
            });
            problems.extend(missing.map(|import| {
                format!(
                    "{subject}needs the symbol {}, which nothing defines",
                    import.name
                )
            }));
            problems.extend(
                (!is_program)
                    .then(|| self.refusal(user))
                    .flatten()
                    .map(|refusal| format!("{subject}{refusal}")),
            );
        }
        let private = scope[1..].iter().filter(|it| self.is_private(it));
        let private: Vec<_> = private.filter(|_| !is_program).cloned().collect();
        let new = scope[..1].iter().chain(&private);
        let new: Vec<_> = new.filter(|it| !is_program && !has(&earlier, it)).collect();
        for object in &new {
            let subject = subject(&scope, object);
            problems.extend(
                self.shared_static(object)
                    .map(|it| format!("{subject}{it}")),
            );
        }
        self.brought.extend(new.into_iter().map(|object| Brought {
            object: object.clone(),
            owner: scope[0].path.clone(),
            is_lent: is_global,
        }));
        let private = private.iter().map(|it| it.path.clone()).collect();
        if is_global {
            self.global.extend(scope);
        }
        Linked { problems, private }
    }
}
