//! Private libraries whose names lead to other code in this process, and how they run all the same.
//!
//! The dynamic loader keeps one library for each name, and that *rival* may be an earlier version or
//! another add-on's. glibc binds a symbol to the first library of a `dlopen` that has it. So the stub
//! which brings in the add-on lists these files by their paths, ahead of every name. The rival is still
//! searched after them, and its symbol versions are the ones that are checked.

use super::library::Library;
use super::{clashes, window};
use core::cell::{Cell, RefCell};
use core::fmt::Display;
use core::ops::Range;
use modreg::text::{Lossy, hash};
use modreg::{Error, error};
use modreg_elf::{Dynamic, Symbol};
use modreg_linux::sys::{Fd, Path};

const MAX_AHEAD: usize = 32;
/// How many symbols an add-on and its libraries may use that the rivals have too.
const MAX_CONTESTED: usize = 2048;

/// How the dynamic loader is led to a library.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Route {
    /// By its verified copy.
    Copy,
    /// By its file.
    File,
    /// It is mapped already, for an earlier add-on.
    Mapped,
}

struct Entry {
    name: u32,
    path: Range<usize>,
    file: Fd,
    route: Route,
    rival: Option<Library>,
}

/// Each library stands after those that it needs.
#[derive(Default)]
pub(super) struct Ahead {
    entries: RefCell<heapless::Vec<Entry, MAX_AHEAD>>,
    paths: RefCell<heapless::String<4096, u16>>,
    /// A rival came with an add-on that is to stay, so a restart would not remove it.
    pub(super) has_lasting_rival: Cell<bool>,
}

impl Ahead {
    pub(super) fn is_empty(&self) -> bool {
        self.entries.borrow().is_empty()
    }

    pub(super) fn route_of(&self, name: &str) -> Option<Route> {
        let name = hash(name);
        let entries = self.entries.borrow();
        let entry = entries.iter().find(|entry| entry.name == name);
        entry.map(|entry| entry.route)
    }

    pub(super) fn add(
        &self,
        (name, path, file): (&str, &Path, &Fd),
        route: Route,
        rival: Option<Library>,
    ) -> Result<(), Error> {
        let too_many = || self.refusal(&"too many of its libraries have names that are taken");
        let mut paths = self.paths.borrow_mut();
        let start = paths.len();
        paths.push_str(path.as_str()).map_err(|_| too_many())?;
        let entry = Entry {
            name: hash(name),
            path: start..paths.len(),
            file: Fd::duplicate(file.raw()).map_err(|errno| errno.about("dup"))?,
            route,
            rival,
        };
        let mut entries = self.entries.borrow_mut();
        entries.push(entry).map_err(|_| too_many())
    }

    /// Shows each library before those that it needs, until `visit` gives `None`. glibc runs
    /// constructors in the opposite order.
    pub(super) fn each(&self, visit: &mut dyn FnMut(&str, &Fd, Route) -> Option<()>) -> Option<()> {
        let paths = self.paths.borrow();
        let entries = self.entries.borrow();
        entries
            .iter()
            .rev()
            .try_for_each(|entry| visit(paths.get(entry.path.clone())?, &entry.file, entry.route))
    }

    /// Refuses the add-on, with the remedy that fits its rivals.
    pub(super) fn refusal(&self, cause: &dyn Display) -> Error {
        match self.has_lasting_rival.get() {
            true => error!(
                Invalid,
                "{cause}: isolate either, or give each library a name of its own"
            ),
            false => error!(
                NeedsRestart,
                "{cause}: restart the program, or give each version a name of its own"
            ),
        }
    }

    /// Refuses an add-on that would take a symbol from a rival, because its own libraries lack it.
    #[inline(never)]
    pub(super) fn check_complete(&self, addon: &Dynamic<'_>) -> Result<(), Error> {
        let entries = self.entries.borrow();
        let rivals = || entries.iter().filter_map(|entry| entry.rival);
        let is_needed = |symbol: &Symbol| !symbol.defined;
        let hash_of = |name: &core::ffi::CStr| hash(name.to_str().unwrap_or(""));
        let contested = RefCell::new(heapless::Vec::<u32, MAX_CONTESTED>::new());
        let collect = |dynamic: &Dynamic<'_>| {
            clashes::find_symbol(dynamic, &is_needed, &|_, name| {
                let mut contested = contested.borrow_mut();
                let hash = hash_of(name);
                let at = contested.binary_search(&hash).err()?;
                rivals().find(|rival| rival.defines(name))?;
                contested.insert(at, hash).err()?;
                Some(self.refusal(&"it uses too many symbols of a library whose name is taken"))
            })
        };
        let strike_out = |dynamic: &Dynamic<'_>| {
            clashes::find_symbol(dynamic, &clashes::is_exported, &|_, name| {
                let mut contested = contested.borrow_mut();
                let at = contested.binary_search(&hash_of(name)).ok()?;
                contested.remove(at);
                None
            })
        };
        let report = |dynamic: &Dynamic<'_>| {
            clashes::find_symbol(dynamic, &is_needed, &|_, name| {
                contested.borrow().binary_search(&hash_of(name)).ok()?;
                Some(self.refusal(&format_args!(
                    "its own libraries lack {}, which it would get from another of the same name",
                    Lossy(name.to_bytes())
                )))
            })
        };
        let passes: [&dyn Fn(&Dynamic<'_>) -> Option<Error>; 3] = [&collect, &strike_out, &report];
        for pass in passes {
            pass(addon).map_or(Ok(()), Err)?;
            for Entry { file, .. } in entries.iter() {
                let size = file.status().map_err(|errno| errno.about("fstat"))?.size;
                window::onto_elf(file.raw(), size, &mut |elf| {
                    pass(&Dynamic::read(elf)?).map_or(Ok(()), Err)
                })?;
            }
        }
        Ok(())
    }

    /// Gives the remedy for a `dlopen` that failed because a rival lacks a symbol version.
    pub(super) fn explain(&self, error: Error) -> Error {
        match !self.is_empty() && error.message().contains("version `") {
            true => self
                .refusal(&"it needs a symbol version that a loaded library of the same name lacks"),
            false => error,
        }
    }
}
