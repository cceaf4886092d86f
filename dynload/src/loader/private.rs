//! An add-on's private libraries: those that its run path leads to.

use super::library::{self, Library};
use super::table::{File, Row};
use super::{stubs, window};
use core::fmt::Display;
use modreg::text::{folder, pieces};
use modreg::{Error, error};
use modreg_elf::names::{DT_RELR, PF_R, PF_W, PT_LOAD};
use modreg_elf::{Dynamic, Elf, Machine, RunPath, WithOrigin, musl};
use modreg_linux::sys::{Fd, MAX_PATH, Path, Status};

/// Libraries beyond these limits are left to the dynamic loader alone.
const MAX_DEPTH: usize = 4;
const MAX_LIBRARIES: usize = 64;
pub(super) const MAX_NEEDED_NAME: usize = 256;

/// A file whose run path is in force, after those of the files that led to it.
struct SearchPath<'a> {
    origin: &'a str,
    run_path: Option<RunPath<'a>>,
    outer: Option<&'a SearchPath<'a>>,
}

impl SearchPath<'_> {
    fn chain(&self) -> impl Iterator<Item = &SearchPath<'_>> {
        core::iter::successors(Some(self), |search| search.outer)
    }

    /// The first library of that name for this machine.
    fn find(&self, name: &str, machine: &Machine) -> Option<(Path, Fd, Status)> {
        let open = |path: Result<Path, Error>| {
            let path = path.ok()?;
            let file = path.open_to_read().ok()?;
            let status = file
                .status()
                .ok()
                .filter(|status| status.is(libc::S_IFREG))?;
            let is_foreign =
                window::onto::<{ window::SMALL }, _>(file.raw(), status.size, &mut |bytes| {
                    Elf::read(bytes).is_ok_and(|elf| elf.machine.fits(machine).is_err())
                });
            (!is_foreign).then_some((path, file, status))
        };
        if name.contains('/') {
            return open(Path::literal(format_args!(
                "{}",
                WithOrigin {
                    path: name,
                    origin: self.origin
                }
            )));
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
                folders.find_map(|path| {
                    open(Path::literal(format_args!(
                        "{}/{name}",
                        WithOrigin {
                            path,
                            origin: search.origin
                        }
                    )))
                })
            })
    }
}

/// One look at all the private libraries of an add-on that is about to be opened.
pub(super) struct Survey<'a> {
    pub(super) file: &'a File,
    pub(super) rows: &'a [Row],
    pub(super) machine: Machine,
    pub(super) may_rename: bool,
    pub(super) warn: &'a dyn Fn(&dyn Display),
    /// Sees each library.
    pub(super) found: &'a dyn Fn(&Fd),
}

type Seen = heapless::Vec<[u64; 2], MAX_LIBRARIES>;

impl Survey<'_> {
    /// Refuses what would kill the process or run old code, and warns of what would be shared.
    pub(super) fn run(&self, dynamic: &Dynamic<'_>, origin: &Path) -> Result<(), Error> {
        self.follow(dynamic, origin, None, &mut Seen::new())
    }

    #[inline(never)]
    fn follow(
        &self,
        dynamic: &Dynamic<'_>,
        path: &Path,
        outer: Option<&SearchPath<'_>>,
        seen: &mut Seen,
    ) -> Result<(), Error> {
        check_relocations(dynamic)?;
        let mut folders = [0; MAX_PATH];
        let origin = folder(path.as_str()).strip_suffix('/').unwrap_or(".");
        let search = SearchPath {
            origin,
            run_path: dynamic.run_path(&mut folders),
            outer,
        };
        for at in dynamic
            .needed()
            .filter(|_| search.chain().count() <= MAX_DEPTH)
        {
            let mut name = [0; MAX_NEEDED_NAME];
            let name = dynamic.elf.string(at, &mut name);
            let Some((path, file, status)) = search.find(name, &self.machine) else {
                continue;
            };
            if seen.contains(&status.identity) || seen.push(status.identity).is_err() {
                continue;
            }
            window::onto::<{ window::SMALL }, _>(file.raw(), status.size, &mut |bytes| {
                let within =
                    |error: Error| error.within(&format_args!("its library {}", path.as_str()));
                let elf = Elf::read(bytes).map_err(within)?;
                (self.found)(&file);
                if self.is_loaded(name, (&path, &status), &elf)? {
                    return Ok(());
                }
                elf.check_length().map_err(within)?;
                self.follow(
                    &Dynamic::read(&elf).map_err(within)?,
                    &path,
                    Some(&search),
                    seen,
                )
                .map_err(within)
            })?;
        }
        Ok(())
    }

    /// Whether the dynamic loader will take a library that it has, in place of this file.
    #[inline(never)]
    fn is_loaded(
        &self,
        name: &str,
        (path, status): (&Path, &Status),
        elf: &Elf<'_>,
    ) -> Result<bool, Error> {
        let succeeds = self.rows.iter().any(|row| row.lingers_beside(self.file));
        let is_copy = |row: &&Row| {
            row.is_mapped()
                && row.file.get().is_sealed()
                && row.file.get().status.is_unchanged_from(status)
        };
        let copy = self.rows.iter().find(is_copy);
        // Only a new version of the add-on needs to know, and comparing reads the whole library.
        let has_its_code = Library::with_loaded(Path::concat(&[name])?.as_c_str(), |loaded| {
            succeeds && has_code_of(loaded, elf)
        });
        match (has_its_code, copy) {
            (None, None) => return Ok(false),
            (None, Some(other)) => match other.checked.get().filter(|_| cfg!(target_env = "gnu")) {
                Some(fd) => stubs::alias(self.machine, name, fd, self.may_rename)?,
                None => (self.warn)(&format_args!(
                    "links to {name}, which runs from a sealed copy and so is mapped twice: set sealed = Off, or call it through the registry"
                )),
            },
            // The name leads to the copy, unless it led to an earlier version first.
            (Some(_), Some(other))
                if self
                    .rows
                    .iter()
                    .filter(|row| row.lingers_beside(&other.file.get()))
                    .count()
                    == 1 => {}
            (Some(_), None) if stubs::is_file_mapped(path) => {}
            (Some(true), _) if succeeds => {}
            (Some(false), _) if succeeds => {
                return Err(error!(
                    Invalid,
                    "its library {name} has changed, but the old one would run: restart the program, or give each version a name of its own"
                ));
            }
            (Some(_), _) => (self.warn)(&format_args!(
                "gets the {name} that is loaded already, and not its own {}: give each a name of its own",
                path.as_str()
            )),
        }
        Ok(true)
    }
}

/// Whether the read-only parts of a file, with its build id, are what `loaded` has in memory.
fn has_code_of(loaded: Library, elf: &Elf<'_>) -> bool {
    let mut chunk = [0; 2048];
    elf.of_kind(PT_LOAD)
        .filter(|load| load.allows(PF_R) && !load.allows(PF_W))
        .all(|load| {
            (0..load.file_size).step_by(chunk.len()).all(|into| {
                let length = (load.file_size - into).min(chunk.len() as u64) as usize;
                let part = &mut chunk[..length];
                elf.bytes
                    .read(load.offset.saturating_add(into), part)
                    .is_some()
                    && loaded.holds(load.address.wrapping_add(into) as usize, part)
            })
        })
}

fn check_relocations(dynamic: &Dynamic<'_>) -> Result<(), Error> {
    let libc_lacks_them = || {
        let file = library::libc_path()?.open(libc::O_RDONLY).ok()?;
        Some(window::onto::<{ window::SMALL }, _>(
            file.raw(),
            file.status().ok()?.size,
            &mut musl::lacks_packed_relocations,
        ))
    };
    match cfg!(target_env = "musl")
        && dynamic.value(DT_RELR) != 0
        && libc_lacks_them() == Some(true)
    {
        true => Err(error!(Unsupported, "{}", musl::NO_PACKED_RELOCATIONS)),
        false => Ok(()),
    }
}
