//! Following run paths to an add-on's private libraries, as the dynamic loader does.

use super::table::MAX_NEEDED_NAME;
use super::{owners, system, window};
use modreg::Error;
use modreg::text::{folder, hash, pieces};
use modreg_elf::{Dynamic, Elf, Machine, RunPath, WithOrigin};
use modreg_linux::sys::{Fd, MAX_PATH, Path, Status};

/// Libraries beyond these limits are left to the dynamic loader alone, unless they must be verified.
const MAX_DEPTH: usize = 4;
const MAX_LIBRARIES: usize = 64;

pub(super) type Found = (Path, Fd, Status);

/// The libraries that a walk has met.
#[derive(Default)]
pub(super) struct Seen(heapless::Vec<([u64; 2], u32), MAX_LIBRARIES>);

impl Seen {
    /// Returns false if the file has been met before, or is one too many.
    pub(super) fn meet(&mut self, name: &str, file: &Status) -> bool {
        let library = (file.identity, hash(name));
        !self.0.contains(&library) && self.0.push(library).is_ok()
    }

    pub(super) fn has_name(&self, name: &str) -> bool {
        self.0.iter().any(|&(_, known)| known == hash(name))
    }
}

/// A file whose run path is in force, after those of the files that led to it.
pub(super) struct SearchPath<'a> {
    dynamic: &'a Dynamic<'a>,
    origin: &'a str,
    run_path: Option<RunPath<'a>>,
    outer: Option<&'a SearchPath<'a>>,
}

impl<'a> SearchPath<'a> {
    pub(super) fn new(
        dynamic: &'a Dynamic<'a>,
        path: &'a Path,
        folders: &'a mut [u8; MAX_PATH],
        outer: Option<&'a SearchPath<'a>>,
    ) -> Self {
        Self {
            dynamic,
            origin: folder(path.as_str()).strip_suffix('/').unwrap_or("."),
            run_path: dynamic.run_path(folders),
            outer,
        }
    }

    fn expand<'s>(&'s self, path: &'s str) -> WithOrigin<'s> {
        let origin = self.origin;
        WithOrigin { path, origin }
    }

    fn chain(&self) -> impl Iterator<Item = &SearchPath<'a>> {
        core::iter::successors(Some(self), |search| search.outer)
    }

    pub(super) fn is_too_deep(&self) -> bool {
        self.chain().count() > MAX_DEPTH
    }

    /// The library of that name, and the search that leads to it. One that an outer file needs too
    /// is loaded for that file first.
    pub(super) fn find(&self, name: &str) -> Option<(Found, &SearchPath<'a>)> {
        let needs_it = |search: &&SearchPath<'_>| {
            let elf = search.dynamic.elf;
            let mut needed = search.dynamic.needed();
            needed.any(|at| elf.string(at, &mut [0; MAX_NEEDED_NAME]) == name)
        };
        let mut users = self.chain().filter(needs_it);
        users.find_map(|search| Some((search.find_own(name)?, search)))
    }

    /// The first library of that name for this machine.
    fn find_own(&self, name: &str) -> Option<Found> {
        let machine: &Machine = &self.dynamic.elf.machine;
        let open = |path: Result<Path, Error>| {
            let path = path.ok()?;
            let file = path.open_to_read().ok()?;
            let status = file
                .status()
                .ok()
                .filter(|status| status.is(libc::S_IFREG))?;
            let is_foreign = &mut |elf: &Elf<'_>| Ok(elf.machine.fits(machine).is_err());
            let is_foreign = window::onto_elf(file.raw(), status.size, is_foreign).unwrap_or(false);
            (!is_foreign).then_some((path, file, status))
        };
        if name.contains('/') {
            let path = self.expand(name);
            return open(Path::literal(format_args!("{path}")));
        }
        let inherits =
            cfg!(target_env = "musl") || self.run_path.is_none_or(|own| own.is_inherited);
        let counts = |(depth, search): &(usize, &SearchPath<'_>)| {
            *depth == 0
                || inherits
                    && (cfg!(target_env = "musl")
                        || search.run_path.is_some_and(|run| run.is_inherited))
        };
        self.chain()
            .enumerate()
            .filter(counts)
            .find_map(|(_, search)| {
                let mut folders = pieces(search.run_path?.folders, b':');
                folders.find_map(|folder| {
                    let folder = search.expand(folder);
                    open(Path::literal(format_args!("{folder}/{name}")))
                })
            })
    }
}

/// A number that differs if an add-on lies in another folder. Given the add-on's descriptor and size,
/// it also differs if any private library is another file.
#[inline(never)]
pub(super) fn stamp(origin: &str, contents: Option<(i32, u64)>) -> u32 {
    let mut path = Path::default();
    if path.set_absolute(origin).is_err() {
        return 0;
    }
    let mut stamp = owners::folder_of(&path);
    if let Some(contents) = contents {
        stamp_file(contents, &path, None, &mut Seen::default(), &mut stamp);
    }
    stamp
}

fn stamp_file(
    (fd, size): (i32, u64),
    path: &Path,
    outer: Option<&SearchPath<'_>>,
    seen: &mut Seen,
    stamp: &mut u32,
) {
    // A damaged library is refused when the add-on is opened.
    let _ = window::onto_elf(fd, size, &mut |elf| {
        let dynamic = Dynamic::read(elf)?;
        let mut folders = [0; MAX_PATH];
        let search = SearchPath::new(&dynamic, path, &mut folders, outer);
        stamp_libraries(&search, seen, stamp);
        Ok(())
    });
}

fn stamp_libraries(search: &SearchPath<'_>, seen: &mut Seen, stamp: &mut u32) {
    let dynamic = search.dynamic;
    for at in dynamic.needed().filter(|_| !search.is_too_deep()) {
        let mut name = [0; MAX_NEEDED_NAME];
        let name = dynamic.elf.string(at, &mut name);
        let is_new =
            |((path, _, status), _): &(Found, _)| !system::holds(path) && seen.meet(name, status);
        let Some(((path, file, status), search)) = search.find(name).filter(is_new) else {
            continue;
        };
        let [seconds, nanoseconds] = status.modified;
        for part in [
            status.identity[1] as u32,
            status.size as u32,
            seconds,
            nanoseconds,
        ] {
            *stamp = (*stamp ^ part).wrapping_mul(0x0100_0193).rotate_left(13);
        }
        stamp_file((file.raw(), status.size), &path, Some(search), seen, stamp);
    }
}
