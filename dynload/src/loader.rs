//! The loader: a table of add-on files, from the first check to the mapping that outlives them.

use crate::deps::{self, Names};
use crate::elf::{Dynamic, Elf, Machine, Symbol};
use crate::library::Library;
use crate::sys::{Fd, Files, Path};
use crate::{crash, origin, quarantine, seal, search, signature, window};
use core::cell::Cell;
use core::ops::Range;
use modreg::text::{file_stem, same};
use modreg::{
    Buffer, Candidate, Code, Config, Error, Note, Opening, Query, Registry, Source, abi, error,
};

/// The largest add-on, in bytes.
pub const MAX_ADDON_FILE: usize = 256 << 20;

/// One version of an add-on. The row is free if nothing refers to it and it is not mapped.
#[derive(Clone, Copy)]
pub(crate) struct File {
    users: u16,
    library: Option<Library>,
    /// Its sealed copy, which stays open while it is mapped: glibc knows a library by its path, and
    /// would take a reused number for this one. Then the stand-in for `$ORIGIN`, until it is opened.
    copy: Option<i32>,
    stand_in: Option<i32>,
    /// Device and inode; size and time of change.
    inode: [u64; 2],
    stamp: [u64; 3],
    path_hash: u32,
    pub(crate) fingerprint: u64,
    /// In the file's own addresses until it is opened.
    span: (usize, usize),
    name: [u8; 32],
    build_id: (u8, [u8; 20]),
}

impl File {
    const FREE: Self = Self {
        users: 0,
        library: None,
        copy: None,
        stand_in: None,
        inode: [0; 2],
        stamp: [0; 3],
        path_hash: 0,
        fingerprint: 0,
        span: (0, 0),
        name: [0; 32],
        build_id: (0, [0; 20]),
    };

    pub(crate) fn name(&self) -> &str {
        core::str::from_utf8(self.name.split(|&byte| byte == 0).next().unwrap_or(&[]))
            .unwrap_or("addon")
    }

    pub(crate) fn build_id(&self) -> &[u8] {
        self.build_id.1.get(..self.build_id.0.into()).unwrap_or(&[])
    }

    pub(crate) fn memory(&self) -> Range<usize> {
        if self.library.is_some() {
            self.span.0..self.span.1
        } else {
            0..0
        }
    }

    fn is_free(&self) -> bool {
        self.users == 0 && self.library.is_none()
    }
}

struct Sealing {
    copy: fn(&Fd, &str) -> Result<Fd, Error>,
    stand_in: fn(&Dynamic<'_>, &str) -> Result<Option<Fd>, Error>,
    fingerprint: fn(i32) -> Result<u64, Error>,
    identical: fn(i32, i32) -> bool,
}

struct Recovery {
    fingerprint: fn(i32) -> Result<u64, Error>,
    check: fn(Config<'_>, &File) -> Result<(), Error>,
    starting: fn(&[Cell<File>], Option<u16>, Config<'_>),
    forget: fn(&[Cell<File>]),
}

type Verify = fn(Files<'_>, Config<'_>, &str, &Fd) -> Result<(), Error>;

/// Finds, checks and opens `.so` add-ons. Hand it to `Registry::set_source`.
///
/// It reads `extension_dir`, `deps_dir`, `shared_symbols`, `sealed`, `trusted_key`, `state_dir` and
/// `start_timeout` from the registry's configuration. `FILES` bounds the add-ons in use together
/// with the versions that stay mapped.
pub struct Loader<'a, const FILES: usize = 64> {
    table: [Cell<File>; FILES],
    /// No row from here on has ever been used.
    high: Cell<usize>,
    files: Files<'a>,
    /// The device, if it is not this one.
    foreign: Option<Machine>,
    sealed_by_default: bool,
    sealing: Option<&'static Sealing>,
    verify: Option<Verify>,
    recovery: Cell<Option<&'static Recovery>>,
}

#[allow(unsafe_code)]
impl<'a, const FILES: usize> Loader<'a, FILES> {
    /// A loader that checks files and opens them in place. It links nothing for sealing, reloading
    /// or signatures, and refuses to load where the configuration asks for those.
    ///
    /// # Safety
    /// An add-on is native code in this process. The caller vouches for every file that a request or
    /// the configuration can lead to, and that a file opened in place is not overwritten.
    pub unsafe fn new() -> Self {
        const { assert!(FILES < u16::MAX as usize) };
        Self {
            table: [const { Cell::new(File::FREE) }; FILES],
            high: Cell::new(0),
            files: Files::default(),
            foreign: None,
            sealed_by_default: false,
            sealing: None,
            verify: None,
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
        // SAFETY: a foreign loader opens no library.
        let mut loader = unsafe { Self::new() }.with_signatures();
        (loader.files, loader.foreign) = (files, Some(device));
        loader
    }

    /// Adds sealed copies, which reloading needs. `by_default` applies where `sealed` is not set.
    pub fn with_sealing(mut self, by_default: bool) -> Self {
        self.sealing = Some(&Sealing {
            copy: seal::copy,
            stand_in: origin::stand_in,
            fingerprint: seal::fingerprint,
            identical: seal::identical,
        });
        self.sealed_by_default = by_default;
        self
    }

    /// Adds the checking of signatures, for when `trusted_key` is set, and with it sealing.
    pub fn with_signatures(mut self) -> Self {
        self.verify = Some(signature::verify);
        let by_default = self.sealed_by_default;
        self.with_sealing(by_default)
    }

    /// The add-ons whose code is mapped but no longer used: each one's name and bytes of address space.
    pub fn retained(&self, visit: &mut dyn FnMut(&str, usize)) {
        let retained = self
            .rows()
            .filter(|file| file.users == 0 && file.library.is_some());
        retained.for_each(|file| visit(file.name(), file.memory().len()));
    }

    /// The rows in use, and `FILES`.
    pub fn usage(&self) -> (usize, usize) {
        (
            self.table
                .iter()
                .filter(|file| !file.get().is_free())
                .count(),
            FILES,
        )
    }

    /// The copy to read and run, if the file must or should be sealed.
    fn seal(
        &self,
        query: &Query<'_>,
        original: &Fd,
        origin: &str,
        file: &File,
    ) -> Result<Option<Fd>, Error> {
        let signed = query.config.get("trusted_key").is_some();
        // Opened in place, it would be taken for the older version that is still mapped.
        let shadowed = self.rows().any(|old| {
            let alike = old.inode == file.inode || old.path_hash == file.path_hash;
            old.library.is_some()
                && old.copy.is_none()
                && alike
                && (old.inode, old.stamp) != (file.inode, file.stamp)
        });
        let must = signed || query.reloading || shadowed;
        let configured = query.config.get("sealed").and_then(modreg::parse_bool);
        if !(must || configured.unwrap_or(self.sealed_by_default)) {
            return Ok(None);
        }
        let (Some(sealing), true) = (self.sealing, self.verify.is_some() || !signed) else {
            return Err(error!(
                Unsupported,
                "needs a sealed copy or a signature check, which this host leaves out"
            ));
        };
        match ((sealing.copy)(original, file_stem(origin)), self.verify) {
            (Ok(copy), Some(verify)) if signed => {
                verify(self.files, query.config, origin, &copy).map(|()| Some(copy))
            }
            (Err(error), _) if !must => {
                (query.warn)(&format_args!("{}: {error}; loading it in place", origin));
                Ok(None)
            }
            (copy, _) => copy.map(Some),
        }
    }

    /// All that is decided before any of the file's code runs.
    fn examine<'r>(
        &self,
        query: &Query<'r>,
        original: &Fd,
        origin: &str,
    ) -> Result<Candidate<'r>, Error> {
        let status = original.regular(MAX_ADDON_FILE)?;
        #[allow(clippy::unnecessary_cast)]
        let mut file = File {
            inode: [status.st_dev as u64, status.st_ino as u64],
            stamp: [
                status.st_size as u64,
                status.st_mtime as u64,
                status.st_mtime_nsec as u64,
            ],
            path_hash: origin.bytes().fold(0, |hash, byte| {
                (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193)
            }),
            ..File::FREE
        };
        let copy = self.seal(query, original, origin, &file)?;
        let size = copy
            .as_ref()
            .map_or(Ok(status), |copy| copy.regular(MAX_ADDON_FILE))?
            .st_size as u64;
        file.copy = copy.as_ref().map(Fd::raw);
        let read = copy.as_ref().unwrap_or(original);
        let candidate = window::onto(read, size, &mut |bytes| {
            let elf = Elf::read(bytes)?;
            let dynamic = elf.check(self.foreign.as_ref().unwrap_or(&Machine::HOST))?;
            self.enrol(query, &dynamic, (read, origin), &mut file)
        })?;
        // A new row keeps the copy open.
        if self.row(candidate.token.into()).copy == file.copy {
            copy.map(Fd::leak);
        }
        Ok(candidate)
    }

    /// Reads what a checked file declares, and gives it a row or finds the one that it has.
    #[inline(never)]
    fn enrol<'r>(
        &self,
        query: &Query<'r>,
        dynamic: &Dynamic<'_>,
        (read, origin): (&Fd, &str),
        file: &mut File,
    ) -> Result<Candidate<'r>, Error> {
        let (elf, note) = (dynamic.elf, read_note(dynamic, query.config)?);
        let name = note.as_ref().map_or(file_stem(origin), |note| {
            Note::peek_name(note).unwrap_or("")
        });
        file.name
            .iter_mut()
            .zip(name.bytes().take(31))
            .for_each(|(to, from)| *to = from);
        file.span = (elf.span().0 as usize, elf.span().1 as usize);
        let requires = requires(self.files, query.config, name, origin)?;
        let origin_text = text(query.config, origin)?;
        let recovery = self
            .recovery
            .get()
            .filter(|_| query.config.get("state_dir").is_some());
        let sealing = self.sealing.filter(|_| file.copy.is_some());
        if let Some(fingerprint) = sealing
            .map(|part| part.fingerprint)
            .or(recovery.map(|part| part.fingerprint))
        {
            file.fingerprint = fingerprint(read.raw())?;
            elf.notes(b"GNU\0", 3, &mut |id| {
                file.build_id.0 = id.size.min(20) as u8;
                elf.bytes.read(
                    id.offset,
                    file.build_id
                        .1
                        .get_mut(..id.size.min(20))
                        .unwrap_or_default(),
                );
            })?;
        }
        let token = match self.twin(file, query.reloading) {
            Some(token) => token,
            None => {
                let succeeds = query.reloading
                    || self
                        .rows()
                        .any(|old| old.library.is_some() && old.name == file.name);
                if succeeds
                    && dynamic
                        .symbols()
                        .any(|symbol| symbol.defined && symbol.binding == Symbol::UNIQUE)
                {
                    return Err(error!(
                        Invalid,
                        "has unique symbols, so the old code would run: build it with -fvisibility=hidden -fno-gnu-unique"
                    ));
                }
                let Some(token) = self.table.iter().position(|row| row.get().is_free()) else {
                    return Err(error!(
                        Full,
                        "{} add-ons are in use or stay mapped: restart, or raise FILES", FILES
                    ));
                };
                file.stand_in = sealing
                    .map_or(Ok(None), |part| (part.stand_in)(dynamic, origin))?
                    .map(Fd::leak);
                self.high.set(self.high.get().max(token + 1));
                self.change(token, |row| *row = *file);
                token
            }
        };
        self.change(token, |row| row.users += 1);
        Ok(Candidate {
            token: token as u16,
            origin: origin_text,
            note,
            requires,
        })
    }

    /// The row that holds this very add-on already.
    fn twin(&self, file: &File, reloading: bool) -> Option<usize> {
        self.rows().position(|old| {
            let same_file = (old.inode, old.stamp) == (file.inode, file.stamp);
            // While it is in use, a copy under another path is another file that claims its name.
            let may_share =
                old.users == 0 || reloading || same_file || old.path_hash == file.path_hash;
            !old.is_free()
                && match (old.copy, file.copy, self.sealing) {
                    (Some(a), Some(b), Some(part)) => {
                        may_share && old.fingerprint == file.fingerprint && (part.identical)(a, b)
                    }
                    (_, None, _) => same_file,
                    _ => same_file && old.users > 0 && !reloading,
                }
        })
    }

    fn rows(&self) -> impl Iterator<Item = File> {
        self.table.iter().take(self.high.get()).map(Cell::get)
    }

    #[inline(never)]
    fn row(&self, token: usize) -> File {
        self.table.get(token).map_or(File::FREE, Cell::get)
    }

    fn change(&self, token: usize, change: impl FnOnce(&mut File)) {
        let mut file = self.row(token);
        change(&mut file);
        self.table.get(token).inspect(|row| row.set(file));
    }

    fn map(&self, file: &mut File, opening: &Opening<'_>) -> Result<Library, Error> {
        let shared = opening
            .config
            .all("shared_symbols")
            .any(|name| name == "*" || same(name, file.name()));
        // SAFETY: whoever made the loader vouches for the file and for what it needs.
        let open = |path: Result<Path, Error>| unsafe { Library::open(&path?, shared) };
        let stand_in = file.stand_in.take().and_then(|fd| Fd::new(fd).ok());
        let helper = stand_in
            .as_ref()
            .map(|fd| open(seal::proc_path(fd.raw())))
            .transpose()?;
        let library = open(
            file.copy
                .map_or_else(|| Path::new(opening.origin), seal::proc_path),
        );
        // SAFETY: the stand-in has no code, and the add-on now holds the libraries itself.
        helper.inspect(|helper| unsafe { helper.close() });
        let (library, bias) = library.map(|library| (library, library.bias()))?;
        (file.library, file.span) = (
            Some(library),
            (
                file.span.0.wrapping_add(bias),
                file.span.1.wrapping_add(bias),
            ),
        );
        Ok(library)
    }
}

impl<const FILES: usize> Loader<'static, FILES> {
    /// Installs the handlers that name an add-on that crashes or hangs, and quarantine it if
    /// `state_dir` is set. Call it once in a process, before loading anything.
    ///
    /// They take the fatal signals and `SIGRTMIN+3`, chain to earlier handlers, and keep core dumps.
    pub fn watch_crashes(&'static self, registry: &Registry<'static>) -> Result<(), Error> {
        crash::install(&self.table, registry.activity())?;
        let recovery = &Recovery {
            fingerprint: seal::fingerprint,
            check: quarantine::check,
            starting: crash::starting,
            forget: crash::forget,
        };
        self.recovery.set(Some(recovery));
        Ok(())
    }
}

fn text<'r>(config: Config<'r>, text: &str) -> Result<Buffer<'r>, Error> {
    let mut buffer = config.buffer(text.len())?;
    buffer
        .iter_mut()
        .zip(text.bytes())
        .for_each(|(to, from)| *to = from);
    Ok(buffer)
}

#[inline(never)]
fn requires<'r>(
    files: Files<'_>,
    config: Config<'r>,
    name: &str,
    origin: &str,
) -> Result<Buffer<'r>, Error> {
    let mut names = Names::new();
    deps::read(files, config, name, origin, &mut names)?;
    text(config, &names)
}

/// The file's one module note, or `None` for an `ext_entry` add-on.
fn read_note<'r>(dynamic: &Dynamic<'_>, config: Config<'r>) -> Result<Option<Buffer<'r>>, Error> {
    let (mut found, mut count) = (None, 0);
    dynamic
        .elf
        .notes(abi::NOTE_OWNER, abi::NOTE_MODULE, &mut |note| {
            (found, count) = (Some(note), count + 1)
        })?;
    match found {
        None if dynamic.defines("get_ext_entry") => Ok(None),
        None => Err(error!(
            NoEntry,
            "has no entry: it has neither a modreg note nor get_ext_entry"
        )),
        Some(_) if count > 1 => Err(error!(
            Invalid,
            "holds {} modules, but an add-on holds one", count
        )),
        Some(note) => {
            // One byte too many is enough for the registry to refuse an oversized note.
            let mut buffer = config.buffer(note.size.min(modreg::MAX_NOTE + 1))?;
            dynamic
                .elf
                .read_note(note, &mut buffer)
                .map(|()| Some(buffer))
        }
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

    fn open(&self, opening: Opening<'_>) -> Result<Code, Error> {
        let mut file = self.row(opening.token.into());
        if self.foreign.is_some() {
            return Ok(Code::Unrun);
        } else if let (Some(recovery), false) = (self.recovery.get(), opening.essential) {
            (recovery.check)(opening.config, &file)?;
        }
        let library = file
            .library
            .map_or_else(|| self.map(&mut file, &opening), Ok);
        // A constructor may have come back in, so only what `map` changes is written.
        self.change(opening.token.into(), |row| {
            *row = File {
                users: row.users,
                ..file
            }
        });
        // SAFETY: whoever made the loader vouches for the file.
        unsafe { library?.entry(opening.name, &file.memory()) }
    }

    unsafe fn release(&self, token: u16, unmap: bool) {
        self.change(token.into(), |file| {
            file.users = file.users.saturating_sub(1);
            if let (0, true, Some(library)) = (file.users, unmap, file.library) {
                // SAFETY: the last user is gone, and the caller vouches for unmapping.
                unsafe { library.close() };
                file.library = Library::still_at(file.span.0);
            }
            if file.is_free() {
                [file.copy.take(), file.stand_in.take()]
                    .into_iter()
                    .flatten()
                    .for_each(|fd| drop(Fd::new(fd)));
            }
        });
    }

    fn starting(&self, token: Option<u16>, config: Config<'_>) {
        if let Some(recovery) = self.recovery.get() {
            (recovery.starting)(&self.table, token, config);
        }
    }
}

impl<const FILES: usize> Drop for Loader<'_, FILES> {
    fn drop(&mut self) {
        // What is still mapped keeps its descriptor for the life of the process.
        if let Some(recovery) = self.recovery.get() {
            (recovery.forget)(&self.table);
        }
    }
}
