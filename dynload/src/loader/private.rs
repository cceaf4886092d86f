//! An add-on's private libraries: those that its run path leads to.

use super::library::{self, Library};
use super::table::{File, MAX_ADDON_FILE, MAX_NEEDED_NAME, Row};
use super::verified::{self, Copy, Verified};
use super::{clashes, owners, stubs, system, window};
use core::fmt::Display;
use modreg::text::{folder, pieces};
use modreg::{Error, error};
use modreg_elf::names::{DT_RELR, DT_SONAME, PF_R, PF_W, PT_LOAD};
use modreg_elf::{Dynamic, Elf, Machine, RunPath, WithOrigin, musl};
use modreg_linux::sys::{Fd, MAX_PATH, Path, Status};

/// Libraries beyond these limits are left to the dynamic loader alone, unless they must be verified.
const MAX_DEPTH: usize = 4;
const MAX_LIBRARIES: usize = 64;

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
    /// Whether the add-on of this name lends its symbols to later ones.
    pub(super) lends: &'a dyn Fn(&str) -> bool,
    /// For an add-on that is signed. It gets every library that is needed.
    pub(super) verified: Option<&'a Verified<'a>>,
}

type Seen = heapless::Vec<[u64; 2], MAX_LIBRARIES>;

impl Survey<'_> {
    /// Refuses what would kill the process, or run code that is old, another add-on's or not signed.
    pub(super) fn run(&self, dynamic: &Dynamic<'_>, origin: &Path) -> Result<(), Error> {
        if !self.succeeds() {
            owners::forget(self.file);
        }
        self.follow(dynamic, origin, None, &mut Seen::new())
    }

    /// Whether an earlier version of the add-on is mapped.
    fn succeeds(&self) -> bool {
        self.rows.iter().any(|row| row.lingers_beside(self.file))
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
        if self.verified.is_some() && dynamic.is_filter() {
            return Err(error!(
                Denied,
                "its DT_AUXILIARY or DT_FILTER would load a library that is not verified: link it without -f and -F"
            ));
        }
        clashes::check_own_statics(dynamic, self.rows, self.lends)?;
        let mut folders = [0; MAX_PATH];
        let origin = folder(path.as_str()).strip_suffix('/').unwrap_or(".");
        let search = SearchPath {
            origin,
            run_path: dynamic.run_path(&mut folders),
            outer,
        };
        if search.chain().count() > MAX_DEPTH {
            return match self.verified {
                Some(_) => Err(verified::too_many()),
                None => Ok(()),
            };
        }
        for at in dynamic.needed() {
            let mut name = [0; MAX_NEEDED_NAME];
            let name = dynamic.elf.string(at, &mut name);
            if self.verified.is_some_and(|verified| verified.has(name)) {
                continue;
            }
            match search.find(name, &self.machine) {
                Some(found) if self.verified.is_none() || !system::holds(&found.0) => {
                    self.examine(name, found, &search, seen)?
                }
                found => self.leave_to_system(name, found.as_ref().map(|found| &found.0))?,
            }
        }
        Ok(())
    }

    /// For a library that does not come with the add-on.
    #[inline(never)]
    fn leave_to_system(&self, name: &str, found: Option<&Path>) -> Result<(), Error> {
        let is_own = owners::folders(self.file, name).next().is_some();
        let mut owners = owners::of(self.rows, name);
        if !is_own
            && !owners.clone().any(|owner| (self.lends)(owner.name()))
            && let Some(owner) = owners.next()
            // The other's run path may have led to the very file that this search does.
            && !system::find_in_folders(name).is_some_and(|path| stubs::is_file_mapped(&path))
        {
            let owner = owner.name();
            return Err(error!(
                Invalid,
                "would get the {name} that came with {owner}: isolate either, or add shared_symbols = {owner}"
            ));
        }
        match self.verified {
            // The dynamic loader would take whatever appears there by then.
            Some(_) if name.contains('/') && found.is_none() => {
                Err(error!(Invalid, "its library {name} is missing"))
            }
            Some(verified) => {
                if let Some(folder) = found.and_then(system::folder_of) {
                    verified.search_in(folder);
                }
                verified.add(name, None)
            }
            None => Ok(()),
        }
    }

    /// Checks one library that a run path leads to, and then those that it needs.
    fn examine(
        &self,
        name: &str,
        (path, file, status): (Path, Fd, Status),
        search: &SearchPath<'_>,
        seen: &mut Seen,
    ) -> Result<(), Error> {
        let within = |error: Error| error.within(&format_args!("its library {}", path.as_str()));
        let is_new = !seen.contains(&status.identity) && seen.push(status.identity).is_ok();
        let (file, size) = match self.verified {
            None if !is_new => return Ok(()),
            None => (file, status.size),
            Some(verified) => {
                let copy = verified.copy(&path, &file, status.size).map_err(within)?;
                let size = copy.regular(MAX_ADDON_FILE)?.size;
                (copy, size)
            }
        };
        window::onto::<{ window::SMALL }, _>(file.raw(), size, &mut |bytes| {
            let elf = Elf::read(bytes).map_err(within)?;
            (self.found)(&file);
            if self.is_loaded(name, (&path, &status), &elf)? {
                return self.verified.map_or(Ok(()), |it| it.add(name, None));
            }
            elf.check_length().map_err(within)?;
            let dynamic = Dynamic::read(&elf).map_err(within)?;
            self.record(name, &path)?;
            if let Some(verified) = self.verified {
                let soname = dynamic.string_at(dynamic.value(DT_SONAME));
                let copy = Copy {
                    file: Fd::duplicate(file.raw()).map_err(|errno| errno.about("dup"))?,
                    needs_alias: elf.string(soname, &mut [0; MAX_NEEDED_NAME]) != name,
                };
                verified.add(name, Some((copy, &path)))?;
            }
            self.follow(&dynamic, &path, Some(search), seen)
                .map_err(within)
        })
    }

    #[inline(never)]
    fn record(&self, name: &str, path: &Path) -> Result<(), Error> {
        match system::holds(path) {
            true => Ok(()),
            false => owners::record(self.file, name, owners::folder_of(path)),
        }
    }

    /// Whether the dynamic loader will take a library that it has, in place of this file.
    #[inline(never)]
    fn is_loaded(
        &self,
        name: &str,
        (path, status): (&Path, &Status),
        elf: &Elf<'_>,
    ) -> Result<bool, Error> {
        let folder = owners::folder_of(path);
        let mut owners = owners::of(self.rows, name);
        // Add-ons in one folder share its libraries on purpose, as do the versions of one add-on.
        let is_shared = owners.clone().any(|owner| {
            owner.name() == self.file.name() || owners::folders(&owner, name).any(|it| it == folder)
        });
        let is_copy = |row: &&Row| {
            row.is_mapped()
                && row.file.get().is_sealed()
                && row.file.get().status.is_unchanged_from(status)
        };
        let copy = self.rows.iter().find(is_copy);
        let other_owner = owners.next().filter(|_| !is_shared);
        let succeeds = is_shared || self.succeeds() && other_owner.is_none();
        // Comparing reads the whole library, so it is done only where the answer counts.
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
            (Some(_), _) => {
                return match other_owner {
                    Some(owner) => Err(error!(
                        Invalid,
                        "would get the {name} that came with {}, and not its own {}: isolate either, or give each library a name of its own",
                        owner.name(),
                        path.as_str()
                    )),
                    None => {
                        (self.warn)(&format_args!(
                            "gets the {name} that is loaded already, and not its own {}: give it a name of its own",
                            path.as_str()
                        ));
                        Ok(true)
                    }
                };
            }
        }
        if is_shared {
            self.record(name, path)?;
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
