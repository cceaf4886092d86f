//! Adding versions to `install_dir` and taking them away, so that a power cut leaves each whole or absent.

use crate::incoming::{Incoming, make_folder};
use modreg::{Config, Error, error};
use modreg_dynload::contents::identical;
use modreg_linux::config::installed::{self, Name};
use modreg_linux::durable;
use modreg_linux::sys::{Errno, Files, Path};

/// The folders that are no version: one that is being filled, and one that is on its way out.
const DRAFT: &str = "new";
const RETIRED: &str = "old";
const SUFFIXES: [&str; 4] = [".so", ".so.sig", ".deps", ".deps.sig"];

/// The installed versions of one add-on.
pub(crate) struct Versions<'a> {
    dir: &'a str,
    name: Name,
}

impl<'a> Versions<'a> {
    pub(crate) fn dir(config: Config<'a>) -> Result<&'a str, Error> {
        installed::install_dir(config)
            .ok_or_else(|| error!(Denied, "no install_dir is set, so nothing can be installed"))
    }

    pub(crate) fn new(dir: &'a str, addon: &str) -> Result<Self, Error> {
        Ok(Self {
            dir,
            name: installed::name(addon).ok_or_else(|| {
                error!(Invalid, "{addon} cannot be the name of an installed add-on")
            })?,
        })
    }

    fn path(&self, inside: &dyn core::fmt::Display) -> Result<Path, Error> {
        Path::format(format_args!("{}/{}/{inside}", self.dir, self.name))
    }

    fn below(&self, limit: u32) -> Option<u32> {
        installed::version_below(Files::default(), self.dir, &self.name, limit)
    }

    pub(crate) fn newest(&self) -> Option<u32> {
        self.below(u32::MAX)
    }

    /// The version that lies at `path`, if one does.
    pub(crate) fn version_at(&self, path: &str) -> Option<u32> {
        core::iter::successors(self.newest(), |&version| self.below(version)).find(|&version| {
            installed::file(self.dir, &self.name, version).is_ok_and(|file| file.as_str() == path)
        })
    }

    fn erase(&self, inside: &str) -> Result<(), Error> {
        for suffix in SUFFIXES {
            let _ = self
                .path(&format_args!("{inside}/{}{suffix}", self.name))?
                .remove();
        }
        let place = self.path(&inside)?;
        place.remove_folder().or_else(|errno| {
            if errno.is_absent() {
                Ok(())
            } else {
                Err(errno.about(place.as_str()))
            }
        })
    }

    fn rename(
        &self,
        from: &dyn core::fmt::Display,
        to: &dyn core::fmt::Display,
    ) -> Result<(), Error> {
        durable::rename(&self.path(from)?, &self.path(to)?)
    }

    /// Moves the incoming files here, and gives the add-on's new path. They are no version yet.
    pub(crate) fn draft(&self, incoming: &Incoming<'_>) -> Result<Path, Error> {
        self.erase(DRAFT).and_then(|()| self.erase(RETIRED))?;
        make_folder(&self.path(&"")?)?;
        make_folder(&self.path(&DRAFT)?)?;
        let target = |suffix: &str| self.path(&format_args!("{DRAFT}/{}{suffix}", self.name));
        for (copy, suffix) in incoming.paths()?.iter().zip(SUFFIXES) {
            let copy = Path::new(copy.as_str())?;
            if !copy.status().is_err_and(Errno::is_absent) {
                durable::rename(&copy, &target(suffix)?)?;
            }
        }
        durable::sync_folder(&Path::new(self.dir)?)?;
        durable::sync_folder(&Path::format(format_args!("{}/..", self.dir))?)?;
        target(".so")
    }

    /// Whether the draft is that version over again.
    pub(crate) fn is_draft_of(&self, version: u32) -> bool {
        let open = |inside: &dyn core::fmt::Display, suffix| {
            self.path(&format_args!("{inside}/{}{suffix}", self.name))
                .ok()?
                .open(libc::O_RDONLY)
                .ok()
        };
        SUFFIXES.into_iter().all(
            |suffix| match (open(&DRAFT, suffix), open(&version, suffix)) {
                (Some(new), Some(old)) => identical(new.raw(), old.raw()),
                (new, old) => new.is_none() && old.is_none(),
            },
        )
    }

    /// Makes the draft the newest version.
    pub(crate) fn publish(&self) -> Result<u32, Error> {
        let version = self.newest().map_or(1, |newest| newest + 1);
        self.rename(&DRAFT, &version).map(|()| version)
    }

    /// Takes a version out of use. Until [`Versions::tidy`] it can be restored.
    pub(crate) fn retire(&self, version: u32) -> Result<(), Error> {
        self.erase(RETIRED)
            .and_then(|()| self.rename(&version, &RETIRED))
    }

    pub(crate) fn restore(&self, version: u32) -> Result<(), Error> {
        self.rename(&RETIRED, &version)
    }

    /// Removes the versions that `keep` does not pick, and all that is no version. What stays by
    /// mishap does no harm.
    pub(crate) fn tidy(&self, keep: &dyn Fn(u32) -> bool) {
        for version in core::iter::successors(self.newest(), |&version| self.below(version))
            .filter(|&version| !keep(version))
        {
            let _ = self.retire(version);
        }
        let _ = (
            self.erase(DRAFT),
            self.erase(RETIRED),
            self.path(&"").map(|own| own.remove_folder()),
        );
    }
}
