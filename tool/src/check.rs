//! `modreg check`: the device's own registry and loader, run over an image with no code opened.

use crate::bundle::overlay::Overlay;
use crate::inspect::Declared;
use crate::links::Linker;
use crate::object::Object;
use crate::output::{Result, emit, read};
use crate::root::Root;
use modreg::keys::AddonName;
use modreg::text::{cut, file_stem};
use modreg::{
    Candidate, Code, Entry, Error, Opening, Parts, Query, Registry, Relation, Restriction, Source,
    State, error,
};
use modreg_dynload::isolation::Section;
use modreg_dynload::{Loader, keys, read_config_in};
use modreg_elf::Libc;
use modreg_linux::sys::Files;
use modreg_service::describe;
use std::cell::RefCell;
use std::fmt::Write;
use std::path::PathBuf;

const PROGRAMS: [&str; 5] = [
    "/usr/bin/board",
    "/usr/sbin/board",
    "/bin/board",
    "/sbin/board",
    "/init",
];
const CONFIG: &str = "/etc/board.ini";

#[derive(clap::Args)]
pub struct Options {
    /// A microcontroller's firmware, as an ELF file. With --root, a bundle to check on that image
    #[arg(required_unless_present = "root")]
    pub file: Option<PathBuf>,
    /// The image's root folder. Other paths, and symbolic links, resolve inside it
    #[arg(long, value_name = "ROOTFS")]
    pub root: Option<PathBuf>,
    /// The host program [default: board in /usr/bin, /usr/sbin, /bin or /sbin, or /init]
    #[arg(long, value_name = "PATH", requires = "root")]
    program: Option<String>,
    /// Its configuration [default: /etc/board.ini, if there is one]
    #[arg(long, value_name = "PATH")]
    pub config: Option<String>,
    /// Draws the modules and their dependencies, for Graphviz
    #[arg(long, conflicts_with = "json")]
    pub dot: bool,
}

/// The loader, with a check of linking where the device would call `dlopen`.
struct Offline<'a> {
    loader: Loader<'a, 1024>,
    root: &'a Root,
    overlay: Option<&'a Overlay>,
    files: Files<'a>,
    libc: Option<Libc>,
    linker: RefCell<Linker<'a>>,
    /// A module fails with its first problem of linking. These are the others.
    further: RefCell<Vec<String>>,
}

impl Offline<'_> {
    /// Holds a private library against its signature, if its add-on needs one.
    fn verify_library(&self, section: Section<'_>, path: &str) -> std::result::Result<(), Error> {
        let mut keys = section.trusted_keys();
        if !section.is_signed() {
            Ok(())
        } else if self.libc == Some(Libc::Musl) {
            Err(error!(
                Unsupported,
                "{}",
                modreg_elf::musl::NO_VERIFIED_LIBRARIES
            ))
        } else {
            modreg_dynload::verify_signature(self.files, &mut keys, path, &self.files.open(path)?)
        }
    }
}

#[allow(unsafe_code)]
// SAFETY: it gives no code.
unsafe impl Source for Offline<'_> {
    fn find<'r>(&self, mut query: Query<'r>) -> std::result::Result<Option<Candidate<'r>>, Error> {
        let shipped = self.overlay.and_then(|it| it.file_for(query.request));
        query.request = shipped.unwrap_or(query.request);
        self.loader.find(query)
    }

    fn restriction(&self, token: u16) -> Option<Restriction> {
        self.loader.restriction(token)
    }

    fn open(&self, opening: Opening<'_>) -> std::result::Result<Code, Error> {
        let bytes =
            read(&self.root.resolve(opening.origin)).map_err(|error| error!(System, "{error}"))?;
        let object = Object::parse(opening.origin, &bytes)?;
        if let Some(entry) = opening
            .name
            .map(|name| format!("modreg_module_{name}"))
            .filter(|entry| !object.defined.contains(entry))
        {
            return Err(error!(NoEntry, "has no entry: it does not export {entry}"));
        }
        let name = opening.name.unwrap_or(file_stem(opening.origin));
        let shared = opening
            .config
            .values(&keys::SHARED_SYMBOLS)
            .any(|other| other == "*" || other.eq_ignore_ascii_case(name));
        let section = Section {
            config: opening.config,
            addon: opening
                .name
                .map_or(AddonName::of_path(opening.origin), AddonName::of_module),
        };
        let linked = match self.loader.is_isolated(opening.token) {
            true => self.linker.borrow_mut().link_apart(object),
            false => self.linker.borrow_mut().link(object, shared),
        };
        let unverified = linked.private.iter().filter_map(|path| {
            let error = self.verify_library(section, path).err()?;
            Some(format!("its library {path}: {error}"))
        });
        let mut problems = unverified.chain(linked.problems);
        let first = problems.next();
        self.further
            .borrow_mut()
            .extend(problems.map(|problem| format!("{}: {problem}", opening.origin)));
        first.map_or(Ok(Code::Unrun), |problem| Err(error!(Invalid, "{problem}")))
    }

    unsafe fn release(&self, token: u16, unmap: bool) {
        // SAFETY: the caller's promise.
        unsafe { self.loader.release(token, unmap) }
    }
}

/// Gives whether the image is sound.
pub fn run(options: &Options, json: bool) -> Result<bool> {
    let folder = options.root.as_ref().ok_or("name the image with --root")?;
    let overlay = options.file.as_deref().map(Overlay::open).transpose()?;
    let overlay = overlay.as_ref();
    let root = Root {
        mount: overlay.map(|it| (it.place.clone().into(), it.bundle.folder.clone())),
        folder: folder
            .canonicalize()
            .and_then(|root| root.join(".").metadata().map(|_| root))
            .map_err(|error| format!("{}: {error}", folder.display()))?,
    };
    let program = options
        .program
        .as_deref()
        .or(PROGRAMS.into_iter().find(|path| root.has(path)));
    let program = program.ok_or("the image has no board or /init: name its host with --program")?;
    let config = options
        .config
        .as_deref()
        .unwrap_or(if root.resolve(CONFIG).exists() {
            CONFIG
        } else {
            ""
        });
    let bytes = read(&root.resolve(program))?;
    let within = |error: Error| error.within(&program);
    let mut declared = Declared::parse(&bytes).map_err(within)?;
    let object = Object::parse(program, &bytes).map_err(within)?;
    let capacities = declared.capacities.ok_or(format!(
        "{program} records no capacities: give it its memory with modreg::storage! or MODREG_STORAGE"
    ))?;
    declared.machine.libc = object.interpreter.as_deref().and_then(Libc::of);
    let loads_addons = object.imports("dlopen");
    let (linker, problems) = Linker::new(&root, declared.machine, object);
    let problems = RefCell::new(
        problems
            .into_iter()
            .map(|problem| format!("{program}: {problem}"))
            .collect::<Vec<_>>(),
    );
    let note = |problem: &dyn std::fmt::Display| problems.borrow_mut().push(problem.to_string());

    let map = |path: &str, out: &mut dyn Write| write!(out, "{}", root.resolve(path).display());
    let files = Files::mapped(&map);
    let source = Offline {
        loader: Loader::offline(declared.machine, files),
        root: &root,
        overlay,
        files,
        libc: declared.machine.libc,
        linker: linker.into(),
        further: RefCell::default(),
    };
    let logged = std::sync::Mutex::new(Vec::new());
    let log = |level, _: &str, message: &dyn std::fmt::Display| {
        logged
            .lock()
            .into_iter()
            .filter(|_| level == modreg::Level::Error)
            .for_each(|mut logged| logged.push(message.to_string()));
    };
    let memory = Box::leak(Box::new_uninit_slice(capacities.memory_size().min(1 << 31)));
    let links = modreg_isolate::Links::offline();
    let mut registry = Registry::in_memory(memory, &capacities, &Parts::ALL)?;
    registry.set_log(&log);
    if loads_addons {
        registry.set_source(&source);
        registry.add_source(&links)?;
    }
    for built_in in &declared.notes {
        let _ = registry
            .add(Entry::unrun(built_in.bytes()))
            .inspect_err(|error| note(error));
    }
    let read = |writer: &mut modreg::ConfigWriter<'_>| read_config_in(files, writer, config);
    let _ = registry
        .read_config(|writer| match overlay {
            Some(overlay) => overlay.configure(writer, &read),
            None => read(writer),
        })
        .inspect_err(|error| note(error));
    if let Some(overlay) = overlay {
        overlay.admit(&mut registry, (files, &declared.machine), &note);
    }
    let _ = registry
        .start_with(&[], Some(&mut |error| note(error)))
        .inspect_err(|error| note(error));
    registry
        .modules()
        .filter(|module| !module.fallback().is_empty())
        .for_each(|module| note(&module.fallback()));
    for denial in registry.modules().flat_map(|module| module.denials()) {
        note(&denial);
    }
    if loads_addons {
        modreg_dynload::check_keys(files, registry.config(), &mut |error| note(error));
        let beside = format!(
            "{}{}",
            modreg::text::folder(program),
            modreg_isolate::PROGRAM
        );
        let runner = registry.config().value(&keys::RUNNER).unwrap_or(&beside);
        if registry.config().given(&keys::ISOLATE).is_some() && !root.has(runner) {
            note(&format_args!(
                "an add-on is isolated, but the image has no {runner}: put it there, or set runner"
            ));
        }
    }
    modreg_service::access::check(files, registry.config(), &mut |error| note(error));
    let usage: Vec<_> = registry.usage().collect();
    other_bad_settings(&mut registry, &note);

    let mut problems = problems.take();
    problems.extend(source.further.take());
    problems.extend(
        logged
            .lock()
            .map(|logged| logged.clone())
            .unwrap_or_default(),
    );
    let warnings = std::mem::take(&mut source.linker.borrow_mut().warnings);
    let mut seen = std::collections::BTreeSet::new();
    problems.retain(|problem| seen.insert(problem.clone()));
    if options.dot {
        problems
            .iter()
            .for_each(|problem| eprintln!("modreg: {}", modreg::text::OneLine(problem)));
        return crate::output::print(graph(&registry)?.as_bytes()).map(|()| problems.is_empty());
    }
    emit(json, |doc| {
        doc.plain("ok", &problems.is_empty());
        doc.show("machine", &declared.machine);
        doc.text("config", if config.is_empty() { "none" } else { config });
        let running = || {
            registry
                .modules()
                .filter(|module| module.state() == State::Running)
        };
        doc.list("order", |doc| {
            running().for_each(|module| doc.text("", display_name(module)))
        });
        doc.list("instances", |doc| {
            registry
                .instances()
                .for_each(|instance| doc.text("", instance.name))
        });
        doc.list("unchecked", |doc| {
            running()
                .filter(|module| module.alias().is_some())
                .for_each(|module| doc.text("", module.path().unwrap_or("")))
        });
        doc.object("usage", |doc| {
            usage
                .iter()
                .for_each(|table| describe::usage(doc, table.table, table.used, table.capacity))
        });
        doc.list("warnings", |doc| {
            warnings.iter().for_each(|warning| doc.text("", warning))
        });
        doc.list("problems", |doc| {
            problems.iter().for_each(|problem| doc.text("", problem))
        });
    })?;
    Ok(problems.is_empty())
}

/// An `ext_entry` add-on tells its name only when it runs, so here it goes by its file's.
fn display_name(module: modreg::ModuleInfo<'_>) -> &str {
    if module.alias().is_some() {
        file_stem(module.name())
    } else {
        module.name()
    }
}

/// A module is refused for its first bad value. This finds its others, by offering each in turn.
pub fn other_bad_settings(registry: &mut Registry<'_>, note: &dyn Fn(&dyn std::fmt::Display)) {
    let mut counting = std::collections::BTreeMap::new();
    for entry in registry.config().entries() {
        let scope = cut(entry.key, b'.').0;
        let failed_instance = registry
            .instances()
            .any(|instance| instance.name == scope && instance.state == State::Failed);
        if failed_instance
            || registry
                .module(scope)
                .is_ok_and(|module| !module.reason().is_empty())
        {
            counting.insert(
                entry.key.to_lowercase(),
                (entry.value.to_owned(), entry.to_string()),
            );
        }
    }
    for (key, (value, source)) in counting {
        if let Some(error) = registry
            .set(&key, &value)
            .err()
            .filter(|error| error.kind() == modreg::ErrorKind::Setting)
        {
            note(&error.within(&source));
        }
    }
}

pub fn graph(registry: &Registry<'_>) -> Result<String> {
    let mut out = String::from("digraph modules {\n");
    for module in registry.modules() {
        let name = display_name(module);
        let shape = if module.path().is_some() {
            "ellipse"
        } else {
            "box"
        };
        let colour = if module.reason().is_empty() {
            "black"
        } else {
            "red"
        };
        writeln!(
            out,
            "    {name:?} [label={:?}, shape={shape}, color={colour}];",
            format!("{name} {}", module.note().version())
        )?;
        for need in module.dependencies() {
            let style = match need.relation {
                Relation::Requires => "style=solid",
                Relation::Optional => "style=dashed",
                _ => "style=dotted, arrowhead=tee",
            };
            writeln!(
                out,
                "    {name:?} -> {:?} [label={:?}, {style}];",
                need.name, need.range
            )?;
        }
    }
    Ok(out + "}\n")
}
