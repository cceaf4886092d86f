//! An add-on's private libraries: those that its run path leads to.

use super::ahead::{Ahead, Route};
use super::library::{self, Library};
use super::run_path::{Found, SearchPath, Seen};
use super::table::{File, MAX_ADDON_FILE, MAX_NEEDED_NAME, Row};
use super::verified::{self, Copy, Verified};
use super::{clashes, owners, stubs, system, window};
use core::fmt::Display;
use modreg::text::Show;
use modreg::{Error, error};
use modreg_elf::names::{DT_RELR, DT_SONAME, PF_R, PF_W, PT_LOAD};
use modreg_elf::{Dynamic, Elf, Machine, musl};
use modreg_linux::sys::{Fd, MAX_PATH, Path, Status};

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
    /// In a process with other add-ons. It gets the libraries whose names are taken.
    pub(super) ahead: Option<&'a Ahead>,
}

/// What the name of a private library leads to in this process.
#[derive(Clone, Copy, PartialEq)]
enum Holder {
    /// The name is free.
    Nothing,
    /// A library that is not private, and so is taken as it is.
    Public,
    /// This very library, or one with its code that may be shared.
    Twin(Library),
    Rival(Library),
}

impl Survey<'_> {
    /// Refuses what would kill the process, or run code that is old, another add-on's or not signed.
    pub(super) fn run(&self, dynamic: &Dynamic<'_>, origin: &Path) -> Result<(), Error> {
        if !self.rows.iter().any(|row| row.lingers_beside(self.file)) {
            owners::forget(self.file);
        }
        self.check_statics(dynamic)?;
        self.follow((dynamic, origin), None, false, &mut Seen::default())?;
        match self.ahead.filter(|ahead| !ahead.is_empty()) {
            Some(ahead) => ahead.check_complete(dynamic),
            None => Ok(()),
        }
    }

    fn check_statics(&self, dynamic: &Dynamic<'_>) -> Result<(), Error> {
        clashes::check_own_statics(dynamic, self.file, self.rows, self.lends)
    }

    /// `is_linked` says that this code is in the process already, with all that it needs.
    #[inline(never)]
    fn follow(
        &self,
        (dynamic, path): (&Dynamic<'_>, &Path),
        outer: Option<&SearchPath<'_>>,
        is_linked: bool,
        seen: &mut Seen,
    ) -> Result<(), Error> {
        check_relocations(dynamic)?;
        if self.verified.is_some() && dynamic.is_filter {
            return Err(error!(
                Denied,
                "its DT_AUXILIARY or DT_FILTER would load a library that is not verified: link it without -f and -F"
            ));
        }
        let mut folders = [0; MAX_PATH];
        let search = SearchPath::new(dynamic, path, &mut folders, outer);
        if search.is_too_deep() {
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
            match search.find(name) {
                Some((found, search)) if self.verified.is_none() || !system::holds(&found.0) => {
                    self.examine(name, found, search, seen)?
                }
                _ if is_linked => {}
                found => {
                    self.leave_to_system(name, found.as_ref().map(|(found, _)| &found.0), seen)?
                }
            }
        }
        Ok(())
    }

    /// For a library that does not come with the add-on.
    #[inline(never)]
    fn leave_to_system(&self, name: &str, found: Option<&Path>, seen: &Seen) -> Result<(), Error> {
        let mut owners = owners::of(self.rows, name);
        if !seen.has_name(name)
            && !owners.clone().any(|owner| owner.name() != self.file.name() && (self.lends)(owner.name()))
            && let Some(owner) = owners.next()
            // The other's run path may have led to the very file that this search does.
            && !system::find_in_folders(name).is_some_and(|path| stubs::is_file_mapped(&path))
        {
            let is_own = owner.name() == self.file.name();
            return Err(
                match (
                    owner.name(),
                    is_own && system::find_in_folders(name).is_some(),
                ) {
                    (_, true) => error!(
                        NeedsRestart,
                        "would get the {name} that came with its old version, and not the system's: restart the program"
                    ),
                    _ if is_own => error!(
                        Invalid,
                        "its library {name} is missing, and only its old version came with one: ship it where the run path leads"
                    ),
                    (owner, _) => error!(
                        Invalid,
                        "would get the {name} that came with {owner}: isolate either, or add shared_symbols = {owner}"
                    ),
                },
            );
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
        (path, file, status): Found,
        search: &SearchPath<'_>,
        seen: &mut Seen,
    ) -> Result<(), Error> {
        let within = |error: Error| error.within(&format_args!("its library {}", path.as_str()));
        let is_new = seen.meet(name, &status);
        let (file, size) = match self.verified {
            None if !is_new => return Ok(()),
            None => (file, status.size),
            Some(verified) => {
                let copy = verified.copy(&path, &file, status.size).map_err(within)?;
                let size = copy.regular(MAX_ADDON_FILE)?.size;
                (copy, size)
            }
        };
        let mut check = |elf: &Elf<'_>| {
            (self.found)(&file);
            elf.check_length().map_err(within)?;
            let dynamic = Dynamic::read(elf).map_err(within)?;
            let holder = self.holder(name, (&path, &status), &dynamic)?;
            if let Some(verified) = self.verified {
                let soname = dynamic.string_at(dynamic.value(DT_SONAME));
                let copy = Copy {
                    file: Fd::duplicate(file.raw()).map_err(|errno| errno.about("dup"))?,
                    needs_alias: elf.string(soname, &mut [0; MAX_NEEDED_NAME]) != name,
                };
                verified.add(name, (holder == Holder::Nothing).then_some((copy, &path)))?;
            }
            if holder == Holder::Public {
                return Ok(());
            }
            let is_linked = matches!(holder, Holder::Twin(_));
            self.follow((&dynamic, &path), Some(search), is_linked, seen)
                .map_err(within)?;
            let library = (name, &path, &file);
            let route = match self.ahead {
                Some(ahead) => self.place(ahead, library, &dynamic, holder)?,
                None => None,
            };
            if route.map_or(!is_linked, |route| route != Route::Mapped) {
                self.check_statics(&dynamic).map_err(within)?;
            }
            match system::holds(&path) {
                true => Ok(()),
                false => owners::record(self.file, name, owners::folder_of(&path)),
            }
        };
        window::onto_elf(file.raw(), size, &mut |elf| Ok(check(elf))).map_err(within)?
    }

    /// The library that runs from this very file, or from a verified copy of it.
    fn mapped_from(&self, path: &Path, elf: &Elf<'_>) -> Option<Library> {
        match self.verified {
            // A copy goes by the path of its file.
            Some(_) => Library::with_loaded(path.as_c_str(), |copy| copy)
                .filter(|&copy| has_code_of(copy, elf)),
            None => stubs::mapped_from(path),
        }
    }

    /// The add-ons in use that brought a library of this name, unless this one shares it with them.
    /// Add-ons in one folder share its libraries on purpose, as do the versions of one add-on.
    fn stranger(&self, name: &str, path: &Path) -> Option<File> {
        let folder = owners::folder_of(path);
        let is_kin = |owner: File| {
            owner.name() == self.file.name() || owners::folders(&owner, name).any(|it| it == folder)
        };
        let is_used = |owner: &File| {
            let mut versions = self.rows.iter().filter(|row| row.lingers_beside(owner));
            versions.any(|row| row.users.get() > 0)
        };
        let mut owners = owners::of(self.rows, name);
        match owners.clone().any(is_kin) {
            true => None,
            false => owners.find(is_used),
        }
    }

    #[inline(never)]
    fn holder(
        &self,
        name: &str,
        (path, status): (&Path, &Status),
        dynamic: &Dynamic<'_>,
    ) -> Result<Holder, Error> {
        let elf = dynamic.elf;
        let loaded = Library::with_loaded(Path::concat(&[name])?.as_c_str(), |loaded| loaded);
        let is_this_file = |row: &&Row| {
            !row.is_free()
                && row.file.get().is_sealed()
                && row.file.get().status.is_unchanged_from(status)
        };
        let addon = self.rows.iter().find(is_this_file);
        let Some(loaded) = loaded else {
            return match addon.filter(|row| row.is_mapped()) {
                Some(addon) => self.lead_to_addon(name, addon).map(|()| Holder::Public),
                None => Ok(Holder::Nothing),
            };
        };
        if let Some(addon) = addon {
            // The name leads to that add-on's copy, unless it led to an earlier version first.
            let file = addon.file.get();
            let versions = self.rows.iter().filter(|row| row.lingers_beside(&file));
            let is_only_version = addon.is_mapped() && versions.count() == 1;
            return match is_only_version || has_code_of(loaded, elf) {
                true => Ok(Holder::Public),
                false => Err(error!(
                    NeedsRestart,
                    "links to {name}, whose old version would run: restart the program, or call it through the registry"
                )),
            };
        }
        let own = self.mapped_from(path, elf);
        let is_private = self.ahead.is_some()
            && (owners::of(self.rows, name).next().is_some()
                || loaded.path().is_some_and(|path| !system::holds(&path))
                    && !clashes::is_global(dynamic, loaded));
        if !is_private {
            if own != Some(loaded) && !has_code_of(loaded, elf) {
                (self.warn)(&format_args!(
                    "gets the {name} that is loaded already, and not its own {}: give it a name of its own",
                    path.as_str()
                ));
            }
            return Ok(Holder::Public);
        }
        // A library that asks where it lies must not find the files of another folder.
        let would_stray = || {
            let old_folder = loaded.path().map(|path| owners::folder_of(&path));
            old_folder != Some(owners::folder_of(path))
                && dynamic.symbols().any(|symbol| dynamic.is_locating(&symbol))
        };
        // Comparing reads the whole library, so it comes last.
        let is_twin = own.map_or_else(
            || self.stranger(name, path).is_none() && !would_stray() && has_code_of(loaded, elf),
            |own| own == loaded,
        );
        Ok(match is_twin {
            true => Holder::Twin(loaded),
            false => Holder::Rival(loaded),
        })
    }

    /// Makes the name of a library lead to the sealed copy of the add-on that it is.
    fn lead_to_addon(&self, name: &str, addon: &Row) -> Result<(), Error> {
        match addon.checked.get().filter(|_| cfg!(target_env = "gnu")) {
            Some(fd) => stubs::alias(self.machine, name, fd, self.may_rename)?,
            None => (self.warn)(&format_args!(
                "links to {name}, which runs from a sealed copy and so is mapped twice: set sealed = Off, or call it through the registry"
            )),
        }
        Ok(())
    }

    /// Puts a library ahead if its name is taken, or if it needs one that is ahead. Gives its route then.
    #[inline(never)]
    fn place(
        &self,
        ahead: &Ahead,
        library @ (name, path, _): (&str, &Path, &Fd),
        dynamic: &Dynamic<'_>,
        holder: Holder,
    ) -> Result<Option<Route>, Error> {
        let elf = dynamic.elf;
        let needed_routes = || {
            let route = |at| ahead.route_of(elf.string(at, &mut [0; MAX_NEEDED_NAME]));
            dynamic.needed().filter_map(route)
        };
        let fresh = self.verified.map_or(Route::File, |_| Route::Copy);
        let rival = match holder {
            Holder::Rival(rival) => rival,
            _ if needed_routes().next().is_none() => return Ok(None),
            Holder::Twin(twin) => twin,
            _ => return ahead.add(library, fresh, None).map(|()| Some(fresh)),
        };
        let stranger = self.stranger(name, path);
        if stranger.is_some() {
            ahead.has_lasting_rival.set(true);
        }
        let route = match self.mapped_from(path, elf) {
            _ if !cfg!(target_env = "gnu") || clashes::is_global(dynamic, rival) => None,
            // What it opens for itself would be found by name, or link to the rival.
            None if dynamic.opens_private_files() => None,
            None => Some(fresh),
            // It is bound to what was loaded at its time.
            Some(own) => (own != rival && needed_routes().all(|route| route == Route::Mapped))
                .then_some(Route::Mapped),
        };
        let Some(route) = route else {
            return Err(
                ahead.refusal(&Show(|f: &mut core::fmt::Formatter<'_>| match stranger {
                    Some(owner) => write!(
                        f,
                        "would get the {name} that came with {}, and not its own {}",
                        owner.name(),
                        path.as_str()
                    ),
                    None => write!(
                        f,
                        "its library {name} has changed, but the old one would run"
                    ),
                })),
            );
        };
        ahead.add(library, route, Some(rival)).map(|()| Some(route))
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
        Some(window::onto(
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
