//! What the configuration says of an isolated add-on, and the seam to `modreg-isolate`.
//! Not part of the interface.
#![allow(missing_docs)]

use super::table::{File, Row};
use crate::recovery::{quarantine, state_dir};
use core::fmt::Display;
use core::ptr::NonNull;
use modreg::__proxy::{Named, parse_scaled};
use modreg::text::{Hint, same};
use modreg::{
    Assignment, Code, Config, Error, Note, Opening, check_topic, error, parse_bool, parse_int,
    parse_seconds,
};
use modreg_linux::sys::{Fd, GuardedFd, Path};

const KEYS: [&str; 12] = [
    "user",
    "memory",
    "read",
    "write",
    "call",
    "subscribe",
    "emit",
    "network",
    "call_timeout",
    "confine",
    "restarts",
    "restart_delay",
];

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
        // SAFETY: it is from `make`, and the row holds it until `close`.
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
    /// From the root.
    pub path: Path,
    pub is_legacy: bool,
    file: File,
}

impl Sealed {
    fn new(copy: i32, file: File, opening: &Opening<'_>) -> Result<Self, Error> {
        let copy = GuardedFd::new(Fd::duplicate(copy).map_err(|errno| errno.about("dup"))?);
        Ok(Self {
            copy,
            path: Path::new(opening.origin)?.absolute(),
            is_legacy: opening.name.is_none(),
            file,
        })
    }

    /// Its module's, or for an `ext_entry` add-on its file's.
    pub fn name(&self) -> &str {
        self.file.name()
    }

    pub fn section<'a>(&'a self, config: Config<'a>) -> Section<'a> {
        Section {
            config,
            addon: Named {
                module: self.name(),
                path: self.path.as_str(),
            },
        }
    }

    /// Keeps it out after a reboot too, if there is a `state_dir`.
    pub fn quarantine(&self, config: Config<'_>, cause: &dyn Display) {
        if let Some(dir) = state_dir::of(config).and_then(|dir| Path::new(dir).ok()) {
            quarantine::record(&dir, &self.file, quarantine::STRIKES, cause);
        }
    }
}

/// The keys of `[isolate:NAME]` that have one value. Times are in milliseconds.
#[derive(Clone, Copy)]
pub struct Limits {
    /// Zero is none.
    pub memory: u64,
    pub network: bool,
    pub confine: bool,
    /// Zero is none.
    pub call_timeout: u32,
    pub restarts: u32,
    pub restart_delay: u32,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            memory: 0,
            network: false,
            confine: true,
            call_timeout: 30_000,
            restarts: 5,
            restart_delay: 100,
        }
    }
}

/// The `[isolate:NAME]` of one add-on, which may have none.
#[derive(Clone, Copy)]
pub struct Section<'a> {
    pub config: Config<'a>,
    pub addon: Named<'a>,
}

impl<'a> Section<'a> {
    pub fn exists(self) -> bool {
        self.config
            .entries()
            .any(|entry| self.addon.is_isolated_by(&entry))
    }

    fn entries(self) -> impl Iterator<Item = (&'a str, Assignment<'a>)> + Clone {
        self.config
            .entries()
            .filter_map(move |entry| Some((self.addon.key_of(&entry)?, entry)))
    }

    /// Every value of a key that may be repeated.
    pub fn all(self, key: &'static str) -> impl Iterator<Item = &'a str> + Clone {
        self.entries()
            .filter(move |(own, _)| same(own, key))
            .map(|(_, entry)| entry.value)
    }

    fn best(self, key: &str) -> Option<Assignment<'a>> {
        self.entries()
            .filter(|(own, _)| same(own, key))
            .map(|(_, entry)| entry)
            .max_by_key(|entry| entry.rank)
    }

    pub fn user(self) -> &'a str {
        self.best("user").map_or("", |entry| entry.value)
    }

    fn read<T>(
        self,
        key: &str,
        parse: fn(&str) -> Option<T>,
        expected: &str,
        place: &mut T,
    ) -> Result<(), Error> {
        if let Some(entry) = self.best(key) {
            *place = parse(entry.value).ok_or_else(|| {
                entry.locate(&error!(Setting, "{}: expected {expected}", entry.key))
            })?;
        }
        Ok(())
    }

    /// A mistyped key would leave the add-on with other rights than were meant, so that is an error too.
    pub fn limits(self) -> Result<Limits, Error> {
        const SECONDS: &str = "seconds, such as 30 or 0.5, up to 86400";
        for (key, entry) in self.entries() {
            let checked = match KEYS.into_iter().find(|known| same(known, key)) {
                None => Err(error!(
                    Setting,
                    "unknown key {}{}",
                    entry.key,
                    Hint::new(key, &mut KEYS.into_iter())
                )),
                Some("call" | "subscribe" | "emit") => {
                    check_topic(entry.value, true).map_err(|_| {
                        error!(
                            Setting,
                            "{}: expected one name, or its start and a *", entry.key
                        )
                    })
                }
                Some(_) => Ok(()),
            };
            checked.map_err(|error| entry.locate(&error))?;
        }
        let mut limits = Limits::default();
        self.read(
            "memory",
            |text| parse_scaled(text)?.try_into().ok(),
            "a size, such as 32M",
            &mut limits.memory,
        )?;
        self.read("network", parse_bool, "On or Off", &mut limits.network)?;
        self.read("confine", parse_bool, "On or Off", &mut limits.confine)?;
        self.read(
            "call_timeout",
            parse_seconds,
            SECONDS,
            &mut limits.call_timeout,
        )?;
        self.read(
            "restarts",
            |text| parse_int(text)?.try_into().ok(),
            "a count",
            &mut limits.restarts,
        )?;
        self.read(
            "restart_delay",
            parse_seconds,
            SECONDS,
            &mut limits.restart_delay,
        )?;
        Ok(limits)
    }

    /// Refuses what cannot work across two processes.
    pub(super) fn check(self, note: Option<&[u8]>) -> Result<(), Error> {
        self.limits()?;
        let refuse =
            |cause: &dyn Display| Err(error!(Unsupported, "cannot be isolated, since {cause}"));
        let first_override = note.and_then(|note| Note::parse(note).ok()?.overrides().next());
        let is_named_by = |key| {
            self.config
                .all(key)
                .any(|name| same(name, self.addon.module))
        };
        // One that merely declares an override may never install it.
        if let Some((signature, _)) = first_override.filter(|_| is_named_by("allow_override")) {
            refuse(&format_args!(
                "allow_override names it, and its override {} cannot work from another process",
                signature.name()
            ))
        } else if is_named_by("shared_symbols") {
            refuse(&"shared_symbols names it")
        } else {
            Ok(())
        }
    }
}
