//! What the configuration says of an isolated add-on, and how the loader hands one to `modreg-isolate`.
//! Not part of the interface.
#![allow(missing_docs)]

use super::table::{File, Row};
use crate::keys::isolate::Pattern;
use crate::keys::{ISOLATE, SHARED_SYMBOLS, TRUSTED_KEY, isolate};
use crate::recovery::quarantine;
use crate::trust::signature::{self, KeyLines};
use core::fmt::Display;
use core::ptr::NonNull;
use modreg::keys::{ALLOW_OVERRIDE, AddonName, Key, Type};
use modreg::text::{Hint, cut, same};
use modreg::{Assignment, Code, Config, Error, Note, Opening, error};
use modreg_linux::keys::STATE_DIR;
use modreg_linux::sys::{Fd, GuardedFd, Path};

/// Runs add-ons in processes of their own. `modreg_isolate::RUNNER` is the one that there is.
pub struct Isolator {
    /// Makes the proxy of a file.
    make: fn(Sealed) -> Result<NonNull<()>, Error>,
    open: unsafe fn(NonNull<()>, &Opening<'_>) -> Result<Code, Error>,
    free: unsafe fn(NonNull<()>),
}

#[allow(unsafe_code)]
impl Isolator {
    /// # Safety
    /// `open` and `free` take what `make` gave, until `free` has. What `open` gives is valid until then.
    #[doc(hidden)]
    pub const unsafe fn new(
        make: fn(Sealed) -> Result<NonNull<()>, Error>,
        open: unsafe fn(NonNull<()>, &Opening<'_>) -> Result<Code, Error>,
        free: unsafe fn(NonNull<()>),
    ) -> Self {
        Self { make, open, free }
    }

    pub(super) fn open(&self, row: &Row, opening: &Opening<'_>) -> Result<Code, Error> {
        let make = || {
            let copy = row.checked.get().filter(|_| row.file.get().is_sealed());
            let copy = copy.ok_or_else(|| error!(Unsupported, "an isolated add-on runs from a sealed copy: isolate it by its file's name, or set sealed = On"))?;
            (self.make)(Sealed::new(copy, row.file.get(), opening)?)
        };
        let proxy = row.proxy.get().map_or_else(make, Ok)?;
        row.proxy.set(Some(proxy));
        // SAFETY: the proxy is from `make`, and the row holds it until `close`.
        unsafe { (self.open)(proxy, opening) }
    }

    /// # Safety
    /// Nothing that `open` gave for this row is used again.
    pub(super) unsafe fn close(&self, row: &Row) {
        // SAFETY: the caller's promise, and the row gives it up.
        row.proxy
            .take()
            .inspect(|&proxy| unsafe { (self.free)(proxy) });
    }
}

/// A sealed copy that has passed every check.
pub struct Sealed {
    pub copy: GuardedFd,
    /// The original file's absolute path.
    pub path: Path,
    pub is_ext_entry: bool,
    file: File,
}

impl Sealed {
    fn new(copy: i32, file: File, opening: &Opening<'_>) -> Result<Self, Error> {
        let copy = GuardedFd::new(Fd::duplicate(copy).map_err(|errno| errno.about("dup"))?);
        Ok(Self {
            copy,
            path: Path::new(opening.origin)?.absolute(),
            is_ext_entry: opening.name.is_none(),
            file,
        })
    }

    /// The module's name, or for an `ext_entry` add-on the file's.
    pub fn name(&self) -> &str {
        self.file.name()
    }

    pub fn section<'a>(&'a self, config: Config<'a>) -> Section<'a> {
        Section {
            config,
            addon: match self.is_ext_entry {
                true => AddonName::of_path(self.path.as_str()),
                false => AddonName::of_module(self.name()),
            },
        }
    }

    /// Gives the add-on a strike, if there is a `state_dir`. Returns true if that quarantines it.
    pub fn strike(&self, config: Config<'_>, cause: &dyn Display) -> bool {
        let dir = config.value(&STATE_DIR).and_then(|dir| Path::new(dir).ok());
        dir.is_some_and(|dir| quarantine::strike(&dir, &self.file, cause))
    }

    /// Keeps the add-on out after a reboot too, if there is a `state_dir`.
    pub fn quarantine(&self, config: Config<'_>, cause: &dyn Display) {
        if let Some(dir) = config.value(&STATE_DIR).and_then(|dir| Path::new(dir).ok()) {
            quarantine::record(&dir, &self.file, quarantine::STRIKES, cause);
        }
    }
}

/// The keys of `[isolate:NAME]` that have one value. Times are in milliseconds.
#[derive(Clone, Copy)]
pub struct Limits {
    /// Zero is none.
    pub memory: u64,
    /// Zero is none.
    pub disk: u64,
    pub network: bool,
    pub confine: bool,
    /// Zero is none.
    pub call_timeout: u32,
    /// Zero is none.
    pub hold_timeout: u32,
    pub restarts: u32,
    pub restart_delay: u32,
}

impl Limits {
    fn read<'a>(find: &dyn Fn(&str) -> Option<&'a str>) -> Self {
        Self {
            memory: isolate::MEMORY.read(find),
            disk: isolate::DISK.read(find),
            network: isolate::NETWORK.read(find),
            confine: isolate::CONFINE.read(find),
            call_timeout: isolate::CALL_TIMEOUT.read(find),
            hold_timeout: isolate::HOLD_TIMEOUT.read(find),
            restarts: isolate::RESTARTS.read(find),
            restart_delay: isolate::RESTART_DELAY.read(find),
        }
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self::read(&|_| None)
    }
}

/// The `[isolate:NAME]` of one add-on, which may have none.
#[derive(Clone, Copy)]
pub struct Section<'a> {
    pub config: Config<'a>,
    pub addon: AddonName<'a>,
}

impl<'a> Section<'a> {
    /// That of the add-on which is being opened.
    pub fn of(opening: &Opening<'a>) -> Self {
        let by_path = AddonName::of_path(opening.origin);
        Self {
            config: opening.config,
            addon: opening.name.map_or(by_path, AddonName::of_module),
        }
    }

    pub fn exists(self) -> bool {
        self.config.values(&ISOLATE).any(|name| self.addon.is(name))
    }

    /// Each assignment in the section, with its key's own name.
    fn entries(self) -> impl Iterator<Item = (&'a str, Assignment<'a>)> + Clone {
        self.config.entries().filter_map(move |entry| {
            let (name, key) = ISOLATE.info.split(entry.key)?;
            self.addon.is(name).then_some((key, entry))
        })
    }

    /// Every value of a key that may be repeated.
    pub fn values<T: Type>(
        self,
        key: &Key<T>,
    ) -> impl Iterator<Item = T::Value<'a>> + Clone + use<'a, T> {
        let name = key.name();
        self.entries()
            .filter(move |(own, _)| same(own, name))
            .filter_map(|(_, entry)| T::parse(entry.value))
    }

    fn best(self, key: &str) -> Option<Assignment<'a>> {
        self.entries()
            .filter(|(own, _)| same(own, key))
            .map(|(_, entry)| entry)
            .max_by_key(|entry| entry.rank)
    }

    /// The keys that may sign the add-on: the host's and the section's. With none it needs no signature.
    pub fn trusted_keys(self) -> impl Iterator<Item = &'a str> + Clone {
        let own = self.values(&isolate::TRUSTED_KEY);
        self.config.values(&TRUSTED_KEY).chain(own)
    }

    pub fn is_signed(self) -> bool {
        self.trusted_keys().next().is_some()
    }

    /// [`Section::trusted_keys`] for a runner, which verifies the private libraries: one key a line.
    pub fn key_lines(self) -> Result<KeyLines, Error> {
        signature::spell_out(&mut self.trusted_keys())
    }

    /// Changes when any line of the section does.
    pub fn hash(self) -> u32 {
        let texts = self.entries().flat_map(|(key, entry)| [key, entry.value]);
        texts.fold(1, |sum, text| {
            sum.wrapping_mul(31).wrapping_add(modreg::text::hash(text))
        })
    }

    /// Whether what the add-on opens in its own process may use its symbols.
    pub fn shares_symbols(self) -> bool {
        let mut names = self.config.values(&SHARED_SYMBOLS);
        names.any(|name| name == "*" || self.addon.is(name))
    }

    pub fn user(self) -> &'a str {
        isolate::USER.read(|name| Some(self.best(name)?.value))
    }

    /// A mistyped key would leave the add-on with other rights than were meant, so that is an error too.
    pub fn limits(self) -> Result<Limits, Error> {
        for (name, entry) in self.entries() {
            let Some(key) = isolate::TABLE.find(name) else {
                let hint = Hint::new(name, &mut isolate::TABLE.0.iter().map(|key| key.name));
                return Err(entry.locate(&error!(Setting, "unknown key {}{hint}", entry.key)));
            };
            // A value that a later one replaces may be anything.
            let counting = self.best(name).filter(|_| !key.repeats);
            counting.unwrap_or(entry).check_as(key)?;
        }
        Ok(Limits::read(&|name| Some(self.best(name)?.value)))
    }

    /// Refuses a dependency on the module `name`, unless a `call` line covers something of that
    /// module or of one of its instances.
    pub(super) fn check_dependency(self, name: &str) -> Result<(), Error> {
        let instances = self
            .config
            .entries()
            .filter_map(|entry| Some((entry.key.strip_prefix(':')?, cut(entry.value, b'.').0)));
        let own_instances = instances.clone().filter(|(_, module)| same(module, name));
        // A line for an instance must not load an add-on of that name.
        let is_instance = instances.clone().any(|(instance, _)| same(instance, name));
        let mut owners = own_instances
            .map(|(instance, _)| instance)
            .chain((!is_instance).then_some(name));
        let patterns = self.values(&isolate::CALL);
        if owners.any(|owner| patterns.clone().any(|it| Pattern::reaches(it, owner))) {
            return Ok(());
        }
        Err(error!(
            Denied,
            "no call line covers it: add call = {name}.* to [isolate:{}], or a narrower line",
            self.addon.module
        ))
    }

    /// Refuses what cannot work across two processes.
    pub(super) fn check(self, note: Option<&[u8]>) -> Result<(), Error> {
        self.limits()?;
        let mut allowed = self.config.values(&ALLOW_OVERRIDE);
        // One that merely declares an override may never install it.
        match note.and_then(Note::peek_override) {
            Some(name) if allowed.any(|name| same(name, self.addon.module)) => Err(error!(
                Unsupported,
                "cannot be isolated, since allow_override names it, and its override {name} cannot work from another process"
            )),
            _ => Ok(()),
        }
    }
}
