//! The loader, as a registry's source of add-ons.

use super::admission::{self, SIGNATURES, Signatures, presumed_section};
use super::identity::Names;
use super::isolation::{Isolator, Section};
use super::library::{self, Exported, Library};
use super::linking::{self, Request};
use super::table::{File, LinkNeeds, MAX_ADDON_FILE, Mapping, Row, Seal, Trust};
use super::{clashes, ext_entry, note, run_path, search, stubs, window};
use crate::keys;
use crate::recovery::watch::Phase;
use crate::recovery::{handlers, quarantine, starts, supervise, watch};
use crate::trust::{contents, seal};
use core::cell::Cell;
use modreg::keys::{AddonName, HostKeys};
use modreg::text::{file_stem, same};
use modreg::{
    Buffer, Candidate, Code, Config, Error, Note, Opening, Query, Registry, Restriction, Source,
    error,
};
use modreg_elf::names::{NT_GNU_BUILD_ID, PF_X};
use modreg_elf::{Dynamic, Elf, Machine};
use modreg_linux::config::installed;
use modreg_linux::keys::STATE_DIR;
use modreg_linux::sys::{Fd, Files};

/// The parts. Each is a table of functions, so that a host links only those that it names.
struct Sealing {
    copy: fn(&Fd, u64, &str) -> Result<Fd, Error>,
    identify: Identify,
    is_twin: fn(&Row, &Fd) -> bool,
    needs: fn(&Dynamic<'_>) -> LinkNeeds,
    stamp: fn(&Dynamic<'_>, &str, bool) -> u32,
    open: unsafe fn(&Request<'_>) -> Result<Mapping, Error>,
    still_open: fn(i32) -> Option<Library>,
}

struct Recovery {
    identify: Identify,
    check: fn(Config<'_>, &File) -> Result<(), Error>,
    starting: fn(&[Row], Option<u16>, Config<'_>),
    enter: fn(&[Row], Option<(u16, Phase)>) -> Option<(u16, Phase)>,
    forget: fn(&[Row]),
}

struct Isolating {
    check: fn(Section<'_>, Option<&[u8]>) -> Result<(), Error>,
    open: fn(&Isolator, &Row, &Opening<'_>) -> Result<Code, Error>,
    restriction: fn() -> Restriction,
}

const ISOLATING: Isolating = Isolating {
    check: |section, note| section.check(note),
    open: Isolator::open,
    restriction: || {
        Restriction::untrusted(|config, addon, name| {
            Section { config, addon }.check_dependency(name)
        })
    },
};

type Identify = fn(&Elf<'_>, &Fd, &mut File) -> Result<(), Error>;

/// Finds, checks and opens `.so` add-ons. Hand it to `Registry::set_source`.
///
/// It reads `extension_dir`, `deps_dir`, `shared_symbols`, `sealed`, `trusted_key`, `state_dir` and
/// `start_timeout`, and the `[isolate:NAME]` sections, from the registry's configuration. `FILES` bounds the add-ons in use together
/// with the versions that stay mapped.
pub struct Loader<'a, const FILES: usize = 64> {
    table: [Row; FILES],
    /// No row from here on has ever been used.
    high: Cell<usize>,
    files: Files<'a>,
    machine: Machine,
    /// It judges the image of another device.
    is_offline: bool,
    sealed_by_default: bool,
    sealing: Option<&'static Sealing>,
    signatures: Option<&'static Signatures>,
    isolating: Option<&'static Isolating>,
    isolator: Option<&'static Isolator>,
    recovery: Cell<Option<&'static Recovery>>,
}

fn left_out() -> Error {
    error!(Unsupported, "is to be isolated, which this host leaves out")
}

/// Gives a file its fingerprint and build id.
fn identify(elf: &Elf<'_>, contents: &Fd, file: &mut File) -> Result<(), Error> {
    file.fingerprint = contents::fingerprint(contents.raw())?;
    elf.notes(b"GNU\0", NT_GNU_BUILD_ID, &mut |id| {
        _ = elf.bytes.read(id.offset, file.resize_build_id(id.size))
    })
}

#[allow(unsafe_code)]
impl<'a, const FILES: usize> Loader<'a, FILES> {
    /// A loader that checks files and opens them in place. It links nothing for sealing, reloading,
    /// signatures or looking at private libraries, and refuses to load where the configuration asks
    /// for those.
    ///
    /// # Safety
    /// An add-on is native code in this process. The caller vouches for every file that a request or
    /// the configuration can lead to, and that a file opened in place is not overwritten.
    pub unsafe fn new() -> Self {
        const { assert!(FILES < u16::MAX as usize) };
        Self {
            table: core::array::from_fn(|_| Row::default()),
            high: Cell::new(0),
            files: Files::default(),
            machine: library::own_machine(),
            is_offline: false,
            sealed_by_default: false,
            sealing: None,
            signatures: None,
            isolating: None,
            isolator: None,
            recovery: Cell::new(None),
        }
    }

    /// A loader for a long-running host: it seals by default, and checks signatures.
    ///
    /// # Safety
    /// As for [`Loader::new`].
    pub unsafe fn full() -> Self {
        // SAFETY: the caller's promise.
        unsafe { Self::new() }.with_signatures().with_sealing(true)
    }

    /// A loader that checks the image of another device, and runs nothing.
    #[doc(hidden)]
    pub fn offline(device: Machine, files: Files<'a>) -> Self {
        // SAFETY: it opens no library.
        let mut loader = unsafe { Self::new() }.with_signatures();
        (loader.files, loader.machine, loader.is_offline) = (files, device, true);
        loader.isolating = Some(&ISOLATING);
        loader
    }

    /// Adds sealed copies, which reloading needs, and the checks of how an add-on will link.
    /// `by_default` applies where `sealed` is not set.
    pub fn with_sealing(mut self, by_default: bool) -> Self {
        self.sealing = Some(&Sealing {
            copy: seal::copy,
            identify,
            is_twin: |row, copy| {
                row.checked
                    .get()
                    .is_some_and(|old| contents::identical(old, copy.raw()))
            },
            needs: linking::needs,
            stamp: run_path::stamp,
            open: linking::open,
            still_open: stubs::loaded_from,
        });
        self.sealed_by_default = by_default;
        self
    }

    /// Adds the checking of signatures, for when `trusted_key` is set, and with it sealing.
    pub fn with_signatures(mut self) -> Self {
        self.signatures = Some(&SIGNATURES);
        crate::trust::settings::enable();
        let by_default = self.sealed_by_default;
        self.with_sealing(by_default)
    }

    /// Adds `[isolate:NAME]`, and with it sealing. Give it `modreg_isolate::RUNNER`. Without this, an
    /// add-on that the configuration isolates is refused.
    pub fn with_isolation(mut self, isolator: &'static Isolator) -> Self {
        (self.isolating, self.isolator) = (Some(&ISOLATING), Some(isolator));
        let by_default = self.sealed_by_default;
        self.with_sealing(by_default)
    }

    /// The add-ons whose code is mapped but no longer used: each one's name and bytes of address space.
    pub fn retained(&self, visit: &mut dyn FnMut(&str, usize)) {
        for row in self
            .rows()
            .iter()
            .filter(|row| row.users.get() == 0 && row.is_mapped())
        {
            visit(row.file.get().name(), row.memory().len());
        }
    }

    /// The rows in use, and `FILES`.
    pub fn usage(&self) -> (usize, usize) {
        (
            self.rows().iter().filter(|row| !row.is_free()).count(),
            FILES,
        )
    }

    /// The strikes that `state_dir` holds against the add-on `name`.
    pub fn strikes(&self, config: Config<'_>, name: &str) -> u8 {
        let mut files = self
            .rows()
            .iter()
            .filter(|row| row.users.get() > 0)
            .map(|row| row.file.get());
        quarantine::strikes(
            config,
            name,
            files.find(|file| same(file.name(), name)).as_ref(),
        )
    }

    /// Whether the candidate with this token is to run in a process of its own.
    #[doc(hidden)]
    pub fn is_isolated(&self, token: u16) -> bool {
        let row = self.table.get(usize::from(token));
        row.is_some_and(|row| row.file.get().is_isolated())
    }

    fn rows(&self) -> &[Row] {
        self.table.get(..self.high.get()).unwrap_or(&[])
    }

    /// Whether the file must or should be sealed.
    fn seal_for(&self, query: &Query<'_>, origin: &str, file: &File) -> Seal {
        // Opened in place, it would be taken for the older version that is still mapped.
        let is_shadowed = self
            .rows()
            .iter()
            .filter(|row| row.is_mapped())
            .map(|row| row.file.get())
            .any(|old| {
                (old.status.identity == file.status.identity || old.path_hash == file.path_hash)
                    && !old.status.is_unchanged_from(&file.status)
            });
        // Its module's name is not known yet, so an add-on that is isolated by that gets only the default.
        let isolates = self.isolator.is_some() && query.config.given(&keys::ISOLATE).is_some();
        let section = presumed_section(query.config, origin);
        let is_signed = !query.config.is_empty() && section.is_signed();
        if is_signed || query.reloading || is_shadowed || isolates && section.exists() {
            Seal::Required
        } else if query
            .config
            .given(&keys::SEALED)
            .unwrap_or(self.sealed_by_default || isolates)
        {
            Seal::Preferred
        } else {
            Seal::None
        }
    }

    /// The descriptor to read and run: a sealed copy, or else the file's own.
    #[inline(never)]
    fn seal(
        &self,
        query: &Query<'_>,
        original: Fd,
        origin: &str,
        file: &mut File,
    ) -> Result<Fd, Error> {
        let wanted = self.seal_for(query, origin, file);
        let section = presumed_section(query.config, origin);
        let is_signed = !query.config.is_empty() && section.is_signed();
        if wanted == Seal::None {
            return Ok(original);
        }
        let Some(sealing) = self
            .sealing
            .filter(|_| self.signatures.is_some() || !is_signed)
        else {
            return Err(admission::cannot_verify());
        };
        let copy = match (sealing.copy)(&original, file.status.size, file_stem(origin)) {
            Err(error) if wanted == Seal::Preferred => {
                (query.warn)(&format_args!("{origin}: {error}; loading it in place"));
                return Ok(original);
            }
            copy => copy?,
        };
        if let Some(part) = self.signatures.filter(|_| is_signed) {
            (part.verify)(self.files, &mut section.trusted_keys(), origin, &copy)?;
        }
        file.seal = wanted;
        Ok(copy)
    }

    /// All that is decided before any of the file's code runs.
    fn examine<'r>(
        &self,
        query: &Query<'r>,
        original: Fd,
        origin: &str,
    ) -> Result<Candidate<'r>, Error> {
        let mut file = File::new(original.regular(MAX_ADDON_FILE)?, origin);
        let contents = self.seal(query, original, origin, &mut file)?;
        let size = if file.is_sealed() {
            contents.regular(MAX_ADDON_FILE)?.size
        } else {
            file.status.size
        };
        let candidate =
            window::onto_elf::<{ window::LARGE }, _>(contents.raw(), size, &mut |elf| {
                self.enrol(
                    query,
                    &elf.check(&self.machine)?,
                    (&contents, origin),
                    &mut file,
                )
            })?;
        let row = self.table.get(usize::from(candidate.token));
        if let Some(row) = row.filter(|row| {
            self.sealing.is_some()
                && !self.is_offline
                && !row.is_mapped()
                && row.checked.get().is_none()
        }) {
            row.checked.keep(contents);
        }
        Ok(candidate)
    }

    /// Reads what a checked file declares, and gives it a row or finds the one that it has.
    #[inline(never)]
    fn enrol<'r>(
        &self,
        query: &Query<'r>,
        dynamic: &Dynamic<'_>,
        (contents, origin): (&Fd, &str),
        file: &mut File,
    ) -> Result<Candidate<'r>, Error> {
        let elf = dynamic.elf;
        let note = note::read(dynamic, query.config)?;
        let declared = note
            .as_ref()
            .map(|note| Note::peek_name(note).unwrap_or(""));
        let name = declared.unwrap_or(file_stem(origin));
        file.set_name(name);
        let parts = (self.files, self.signatures, self.rows());
        let (section, trust) = admission::admit(parts, query, (contents, origin), note.as_deref())?;
        file.trust = trust;
        if file.is_isolated() {
            (self.isolating.ok_or_else(left_out)?.check)(section, note.as_deref())?;
        }
        [file.span, file.code] = [0, PF_X]
            .map(|access| elf.span(access))
            .map(|span| (span.start as usize, span.end as usize));
        if let Some(part) = self.sealing {
            file.needs = (part.needs)(dynamic);
            // The run path of an isolated add-on is not this process's to follow.
            let has_libraries = file.needs.second_look && !file.is_isolated();
            if !self.is_offline && (has_libraries || file.needs.own_folder || file.is_isolated()) {
                file.surroundings = (part.stamp)(dynamic, origin, has_libraries);
            }
        }
        let vouch = |deps, path: &str| match self.signatures {
            Some(part) => (part.vouch)(self.files, section, deps, path),
            None => Ok((deps, true)),
        };
        let (requires, is_vouched) =
            note::requires(self.files, query.config, (name, origin), &vouch)?;
        if !is_vouched && !file.is_isolated() {
            file.trust = Trust::UnsignedDeps;
        }
        let (note, alias) = match note {
            Some(note) => (note, None),
            None => (
                ext_entry::provisional_note(query.config, origin)?,
                Some(note::text(
                    query.config,
                    ext_entry::alias(query.request, origin),
                )?),
            ),
        };
        let for_copy = self
            .sealing
            .filter(|_| file.is_sealed())
            .map(|part| part.identify);
        let for_records = self
            .recovery
            .get()
            .filter(|_| query.config.value(&STATE_DIR).is_some())
            .map(|part| part.identify);
        if let Some(identify) = for_copy.or(for_records) {
            identify(elf, contents, file)?;
            if !query.config.is_empty() {
                file.fingerprint ^= installed::salt(self.files, query.config, origin);
            }
        }
        let origin = note::text(query.config, origin)?;
        let twin = self
            .rows()
            .iter()
            .enumerate()
            .find(|(_, row)| self.is_twin(row, (file, contents), query.reloading));
        let (token, row) = twin.map_or_else(|| self.new_row(query, dynamic, file), Ok)?;
        if row.users.get() == 0 && row.file.get().surroundings != file.surroundings {
            return Err(error!(
                NeedsRestart,
                "its libraries have changed, but the old ones would run: restart the program, or set sealed = On"
            ));
        }
        row.users.set(row.users.get() + 1);
        row.file.update(|known| known.with_trust(file.trust));
        Ok(Candidate {
            token: token as u16,
            origin,
            note,
            alias,
            requires,
        })
    }

    fn new_row(
        &self,
        query: &Query<'_>,
        dynamic: &Dynamic<'_>,
        file: &File,
    ) -> Result<(usize, &Row), Error> {
        if !file.is_isolated()
            && (query.reloading || self.rows().iter().any(|row| row.lingers_beside(file)))
        {
            clashes::check_no_unique(dynamic)?;
        }
        let free = self.table.iter().enumerate().find(|(_, row)| row.is_free());
        let (token, row) = free.ok_or_else(|| {
            error!(
                NeedsRestart,
                "this program needs a restart, since {FILES} add-ons are in use or stay mapped: restart it, isolate the add-on, or raise FILES"
            )
        })?;
        self.high.set(self.high.get().max(token + 1));
        row.file.set(*file);
        Ok((token, row))
    }

    /// Whether a row holds this very add-on already.
    fn is_twin(&self, row: &Row, (file, contents): (&File, &Fd), reloading: bool) -> bool {
        let old = row.file.get();
        let is_used = row.users.get() > 0;
        let same_file = old.status.is_unchanged_from(&file.status);
        // While it is in use, a copy under another path is another file that claims its name.
        let may_share = !is_used || reloading || same_file || old.path_hash == file.path_hash;
        !row.is_free()
            && match (old.is_sealed(), self.sealing.filter(|_| file.is_sealed())) {
                (_, None) => same_file,
                (true, Some(part)) => {
                    may_share
                        && (old.surroundings == file.surroundings || is_used && !reloading)
                        && old.fingerprint == file.fingerprint
                        && (self.is_offline || (part.is_twin)(row, contents))
                }
                (false, Some(_)) => same_file && is_used && !reloading,
            }
    }

    fn map(&self, row: &Row, opening: &Opening<'_>) -> Result<Mapping, Error> {
        let file = row.file.get();
        let is_global = linking::lends(opening.config, file.name());
        // An add-on in this process has no section, so only the host's keys count.
        let keys = opening.config.values(&keys::TRUSTED_KEY);
        let part = self.signatures.filter(|_| keys.clone().next().is_some());
        let check = part.map(|part| {
            move |path: &str, copy: &Fd| (part.verify)(self.files, &mut keys.clone(), path, copy)
        });
        let open = self
            .sealing
            .map_or(linking::open_by_path as _, |part| part.open);
        // SAFETY: whoever made the loader vouches for the file and for what it needs.
        let mapping = unsafe {
            open(&Request {
                row,
                rows: self.rows(),
                opening,
                is_global,
                check: check.as_ref().map(|check| check as _),
            })
        }?;
        row.mapping.set(Some(mapping));
        if self.sealing.is_some() && !row.file.get().is_sealed() {
            row.checked.close();
        }
        Ok(mapping)
    }

    /// # Safety
    /// Nothing runs its code any more.
    unsafe fn unmap(&self, token: u16, row: &Row, mapping: Mapping) {
        let address = row.memory().start;
        let recovery = self.recovery.get();
        let outer = recovery.map(|part| (part.enter)(&self.table, Some((token, Phase::Unloading))));
        // SAFETY: the caller's promise.
        mapping
            .stub
            .into_iter()
            .chain([mapping.library])
            .for_each(|library| unsafe { library.close() });
        recovery
            .zip(outer)
            .map(|(part, outer)| (part.enter)(&self.table, outer));
        // Versions of an add-on may go by one name, so a copy is known by its descriptor.
        let copy = self
            .sealing
            .and_then(|part| Some((part, row.checked.get()?)));
        let left = copy.map_or_else(
            || Library::still_at(address),
            |(part, fd)| (part.still_open)(fd),
        );
        row.mapping.set(left.map(|library| Mapping {
            library,
            stub: None,
            ..mapping
        }));
    }
}

impl<const FILES: usize> Loader<'static, FILES> {
    /// Installs the handlers that name an add-on that crashes, exits or hangs at its start, and
    /// quarantine it if `state_dir` is set. Call it once in a process, before loading anything.
    ///
    /// They take the fatal signals, chain to earlier handlers, and keep core dumps. While an add-on
    /// starts under a `start_timeout`, a thread watches the time. See also [`watch_threads!`](crate::watch_threads!).
    ///
    /// # Errors
    /// `Busy` if it has been called before in this process.
    pub fn watch_crashes(&'static self, registry: &Registry<'static>) -> Result<(), Error> {
        handlers::install(&self.table, self, registry.activity())?;
        self.recovery.set(Some(&Recovery {
            identify,
            check: quarantine::check,
            starting: supervise::starting,
            enter: watch::enter,
            forget: watch::forget,
        }));
        Ok(())
    }

    /// After [`Loader::watch_crashes`]: counts the starts that die with nobody to blame, and leaves
    /// add-ons out after three in a row. Programs that share a `state_dir` each name another `role`.
    ///
    /// The host must then say when it is well, with [`Loader::settled`] and [`Loader::stopped`].
    pub fn guard_starts(&self, role: &str) {
        starts::guard(role);
    }

    /// Says that the host has run well for a while. Call it about once a minute. Each call also
    /// tries one add-on that was left out, and from the sixtieth on, strikes lapse.
    pub fn settled(&self, registry: &mut Registry<'_>) {
        supervise::settled(self.rows(), registry);
    }

    /// Says that the host has done its work, so that its end is no death.
    pub fn stopped(&self) {
        starts::clear();
    }
}

#[allow(unsafe_code)]
// SAFETY: whoever made the loader vouches for the files. A library is closed only after its last
// token is released.
unsafe impl<const FILES: usize> Source for Loader<'_, FILES> {
    fn find<'r>(&self, query: Query<'r>) -> Result<Option<Candidate<'r>>, Error> {
        search::candidate(self.files, &query, &|file, path| {
            self.examine(&query, file, path)
        })
    }

    fn restriction(&self, token: u16) -> Option<Restriction> {
        let make = match self.table.get(usize::from(token))?.file.get().trust {
            Trust::Full => return None,
            Trust::UnsignedDeps => self.signatures?.restriction,
            Trust::Isolated => self.isolating?.restriction,
        };
        Some(make())
    }

    fn open(&self, opening: Opening<'_>) -> Result<Code, Error> {
        let Some(row) = self
            .table
            .get(usize::from(opening.token))
            .filter(|_| !self.is_offline)
        else {
            return Ok(Code::Unrun);
        };
        if let Some(recovery) = self.recovery.get().filter(|_| !opening.essential) {
            (recovery.check)(opening.config, &row.file.get())?;
        }
        let section = Section {
            config: opening.config,
            addon: opening
                .name
                .map_or(AddonName::of_path(opening.origin), AddonName::of_module),
        };
        // The row tells of the last path that led to the file, which may have been another.
        let is_isolated =
            row.file.get().is_isolated() || !opening.config.is_empty() && section.exists();
        let describe = |note: Buffer<'_>| {
            let told = ext_entry::name_in(&note);
            let names = Names {
                files: self.files,
                config: opening.config,
            };
            names.check_told(opening.origin, told, is_isolated)?;
            (opening.describe)(note)
        };
        let mut opening: Opening<'_> = opening;
        opening.describe = &describe;
        if is_isolated {
            let (isolator, part) = self.isolator.zip(self.isolating).ok_or_else(left_out)?;
            return (part.open)(isolator, row, &opening);
        }
        let mapping = row
            .mapping
            .get()
            .map_or_else(|| self.map(row, &opening), Ok)?;
        // SAFETY: whoever made the loader vouches for the file.
        match unsafe { mapping.library.entry(opening.name, &row.memory()) }? {
            Exported::Entry(raw) => Ok(Code::Entry(raw)),
            Exported::ExtEntry(table) => table.adapt(&opening),
        }
    }

    unsafe fn release(&self, token: u16, unmap: bool) {
        let Some(row) = self.table.get(usize::from(token)) else {
            return;
        };
        row.users.set(row.users.get().saturating_sub(1));
        if let Some(mapping) = row.mapping.get().filter(|_| unmap && row.users.get() == 0) {
            // SAFETY: the last user is gone, and the caller vouches for unmapping.
            unsafe { self.unmap(token, row, mapping) };
        }
        if let Some(isolator) = self.isolator.filter(|_| row.users.get() == 0) {
            // SAFETY: the last user is gone.
            unsafe { isolator.close(row) };
        }
        if row.is_free() {
            row.checked.close();
            row.home.close();
        }
    }

    fn declare_keys(&self, known: &HostKeys) {
        keys::declare(known);
    }

    fn starting(&self, token: Option<u16>, config: Config<'_>) {
        // What happens in another process is no fault of this one.
        let is_here = |token: &u16| {
            self.table
                .get(usize::from(*token))
                .is_some_and(|row| !row.file.get().is_isolated())
        };
        if let Some(recovery) = self.recovery.get() {
            (recovery.starting)(&self.table, token.filter(is_here), config);
        }
    }
}

impl<const FILES: usize> Drop for Loader<'_, FILES> {
    fn drop(&mut self) {
        if let Some(recovery) = self.recovery.get() {
            (recovery.forget)(&self.table);
        }
        // What is still mapped goes by the names of its descriptors for the life of the process.
        for row in self.table.iter_mut().filter(|row| row.is_mapped()) {
            core::mem::forget(core::mem::take(row));
        }
    }
}
