//! `modreg check`: the device's own registry and loader, run over an image with no code opened.

use crate::bundle::overlay::Overlay;
use crate::inspect::Declared;
use crate::links::Linker;
use crate::object::Object;
use crate::output::{Result, emit, read, texts};
use crate::report::{self, other_bad_settings};
use crate::root::Root;
use modreg::text::file_stem;
use modreg::{
    Candidate, Code, Entry, Error, Opening, Parts, Query, Registry, Restriction, Source, error,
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
    #[arg(short, long, value_name = "PATH")]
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
        let shared = modreg_dynload::shares_symbols(opening.config, name);
        let section = Section::of(&opening);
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
        return report::draw(&registry, &problems);
    }
    emit(json, |doc| {
        doc.plain("ok", &problems.is_empty());
        doc.show("machine", &declared.machine);
        doc.text("config", if config.is_empty() { "none" } else { config });
        report::started(doc, &registry);
        let unchecked = report::running(&registry).filter(|module| module.alias().is_some());
        texts(
            doc,
            "unchecked",
            unchecked.filter_map(|module| module.path()),
        );
        doc.object("usage", |doc| {
            usage
                .iter()
                .for_each(|table| describe::usage(doc, table.table, table.used, table.capacity))
        });
        texts(doc, "warnings", &warnings);
        texts(doc, "problems", &problems);
    })?;
    Ok(problems.is_empty())
}
