//! From an open file to a row: all that is decided before any of the file's code runs.
//!
//! Each step has its buffers in a stack frame of its own, so only one step's are in use at a time.

use super::admission::{self, presumed_section};
use super::parts::{Fingerprint, cannot_isolate};
use super::source::Loader;
use super::table::{File, MAX_ADDON_FILE, Row, Seal, Trust};
use super::{clashes, deps, ext_entry, note, window};
use crate::keys;
use modreg::text::file_stem;
use modreg::{Buffer, Candidate, Config, Error, Note, Query, error};
use modreg_elf::names::{NT_GNU_BUILD_ID, PF_X};
use modreg_elf::{Dynamic, Elf};
use modreg_linux::config::installed;
use modreg_linux::keys::STATE_DIR;
use modreg_linux::sys::{Fd, Status};

/// The bytes that are checked, and then run: a sealed copy, or else the file itself.
struct Contents {
    fd: Fd,
    status: Status,
}

impl<const FILES: usize> Loader<'_, FILES> {
    pub(super) fn examine<'r>(
        &self,
        query: &Query<'r>,
        fd: Fd,
        origin: &str,
    ) -> Result<Candidate<'r>, Error> {
        let mut file = File::default();
        let contents = self.take(query, fd, origin, &mut file)?;
        let note = window::onto_elf(contents.fd.raw(), contents.status.size, &mut |elf| {
            self.read(query.config, elf, &mut file)
        })?;
        self.enrol(query, (contents, origin), note, &mut file)
    }

    /// Whether the file must or should be sealed, leaving signatures aside.
    fn seal_for(&self, query: &Query<'_>, origin: &str, file: &File) -> Seal {
        let config = query.config;
        // Opened in place, it would be taken for the older version that is still mapped.
        let shadows = |old: File| {
            (old.status.identity == file.status.identity || old.path_hash == file.path_hash)
                && !old.status.is_unchanged_from(&file.status)
        };
        let mut mapped = self.rows().iter().filter(|row| row.is_mapped());
        // Its module's name is not known yet, so an add-on that is isolated by that gets only the default.
        let isolates = self.isolator.is_some() && config.given(&keys::ISOLATE).is_some();
        let by_default = self.sealed_by_default || isolates;
        if query.reloading
            || mapped.any(|row| shadows(row.file.get()))
            || isolates && presumed_section(config, origin).exists()
        {
            Seal::Required
        } else if config.given(&keys::SEALED).unwrap_or(by_default) {
            Seal::Preferred
        } else {
            Seal::None
        }
    }

    /// Notes what the file is. Seals it if it is to be sealed, and checks the signature of that copy.
    #[inline(never)]
    fn take(
        &self,
        query: &Query<'_>,
        fd: Fd,
        origin: &str,
        file: &mut File,
    ) -> Result<Contents, Error> {
        let status = fd.regular(MAX_ADDON_FILE)?;
        *file = File::new(status, origin);
        let section = presumed_section(query.config, origin);
        let is_signed = !query.config.is_empty() && section.is_signed();
        let wanted = match is_signed {
            true => Seal::Required,
            false => self.seal_for(query, origin, file),
        };
        let sealing = match self.sealing {
            _ if wanted == Seal::None => return Ok(Contents { fd, status }),
            Some(part) if self.signatures.is_some() || !is_signed => part,
            _ => return Err(admission::cannot_verify()),
        };
        let copy = match (sealing.copy)(&fd, status.size, file_stem(origin)) {
            Ok(copy) => copy,
            Err(ref error) if wanted == Seal::Preferred => {
                (query.warn)(&format_args!("{origin}: {error}; loading it in place"));
                return Ok(Contents { fd, status });
            }
            Err(error) => return Err(error),
        };
        if let Some(part) = self.signatures.filter(|_| is_signed) {
            (part.verify)(self.files, &mut section.trusted_keys(), origin, &copy)?;
        }
        file.seal = wanted;
        let status = copy.regular(MAX_ADDON_FILE)?;
        Ok(Contents { fd: copy, status })
    }

    /// A sealed copy and a file that may get a crash record need a fingerprint.
    fn fingerprint_for(&self, config: Config<'_>, file: &File) -> Option<Fingerprint> {
        match (self.sealing, self.recovery.get()) {
            (Some(part), _) if file.is_sealed() => Some(part.fingerprint),
            (_, Some(part)) => config.value(&STATE_DIR).map(|_| part.fingerprint),
            _ => None,
        }
    }

    /// The pass over the ELF file: checks it, fills in `file`, and gives its note if it has one.
    #[inline(never)]
    fn read<'r>(
        &self,
        config: Config<'r>,
        elf: &Elf<'_>,
        file: &mut File,
    ) -> Result<Option<Buffer<'r>>, Error> {
        let dynamic = elf.check(&self.machine)?;
        [file.span, file.code] = [0, PF_X]
            .map(|access| elf.span(access))
            .map(|span| (span.start as usize, span.end as usize));
        if let Some(part) = self.sealing {
            file.needs = (part.needs)(&dynamic);
        }
        if self.fingerprint_for(config, file).is_some() {
            elf.notes(b"GNU\0", NT_GNU_BUILD_ID, &mut |id| {
                _ = elf.bytes.read(id.offset, file.resize_build_id(id.size))
            })?;
        }
        note::read(&dynamic, config)
    }

    /// Holds a checked file against the configuration, and gives it a row.
    #[inline(never)]
    fn enrol<'r>(
        &self,
        query: &Query<'r>,
        (contents, origin): (Contents, &str),
        note: Option<Buffer<'r>>,
        file: &mut File,
    ) -> Result<Candidate<'r>, Error> {
        let config = query.config;
        let fd = &contents.fd;
        let name = match &note {
            Some(note) => Note::peek_name(note).unwrap_or(""),
            None => file_stem(origin),
        };
        file.set_name(name);
        let parts = (self.files, self.signatures, self.rows());
        let (section, trust) = admission::admit(parts, query, (fd, origin), note.as_deref())?;
        file.trust = trust;
        if file.is_isolated() {
            (self.isolating.ok_or_else(cannot_isolate)?.check)(section, note.as_deref())?;
        }
        // The run path of an isolated add-on is not this process's to follow.
        let has_libraries = file.needs.second_look && !file.is_isolated();
        if let Some(part) = self.sealing.filter(|_| !self.is_offline)
            && (has_libraries || file.needs.own_folder || file.is_isolated())
        {
            let followed = has_libraries.then_some((fd.raw(), contents.status.size));
            file.surroundings = (part.stamp)(origin, followed);
        }
        let vouch = |deps, path: &str| match self.signatures {
            Some(part) => (part.vouch)(self.files, section, deps, path),
            None => Ok((deps, true)),
        };
        let (requires, is_vouched) = deps::read(self.files, config, (name, origin), &vouch)?;
        if !is_vouched && !file.is_isolated() {
            file.trust = Trust::UnsignedDeps;
        }
        if let Some(fingerprint) = self.fingerprint_for(config, file) {
            file.fingerprint = fingerprint(fd.raw())?;
            if !config.is_empty() {
                file.fingerprint ^= installed::salt(self.files, config, origin);
            }
        }
        let (note, alias) = match note {
            Some(note) => (note, None),
            None => (
                ext_entry::provisional_note(config, origin)?,
                Some(note::text(config, ext_entry::alias(query.request, origin))?),
            ),
        };
        Ok(Candidate {
            origin: note::text(config, origin)?,
            note,
            alias,
            requires,
            token: self.hold_row(file, contents, query.reloading)?,
        })
    }

    /// Counts one more user of the file's row, which is made if need be, and gives its token.
    #[inline(never)]
    fn hold_row(&self, file: &File, contents: Contents, reloading: bool) -> Result<u16, Error> {
        let is_twin = |(_, row): &(_, &Row)| self.is_twin(row, (file, &contents.fd), reloading);
        let (token, row) = match self.rows().iter().enumerate().find(is_twin) {
            Some(twin) => twin,
            None => self.new_row(file, &contents, reloading)?,
        };
        if row.users.get() == 0 && row.file.get().surroundings != file.surroundings {
            return Err(error!(
                NeedsRestart,
                "its libraries have changed, but the old ones would run: restart the program, or set sealed = On"
            ));
        }
        row.users.set(row.users.get() + 1);
        row.file.update(|known| known.with_trust(file.trust));
        let is_opened_later = self.sealing.is_some() && !self.is_offline && !row.is_mapped();
        if is_opened_later && row.checked.get().is_none() {
            row.checked.keep_known(contents.fd, &contents.status);
        }
        Ok(token as u16)
    }

    fn new_row(
        &self,
        file: &File,
        contents: &Contents,
        reloading: bool,
    ) -> Result<(usize, &Row), Error> {
        let follows_another = reloading || self.rows().iter().any(|row| row.lingers_beside(file));
        if follows_another && !file.is_isolated() {
            window::onto_elf(contents.fd.raw(), contents.status.size, &mut |elf| {
                clashes::check_no_unique(&Dynamic::read(elf)?)
            })?;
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
}
