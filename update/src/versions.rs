//! Adding versions to `install_dir` and taking them away, so that a power cut leaves each whole or absent.

use modreg::text::{file_stem, folder};
use modreg::{Config, Error, error};
use modreg_dynload::MAX_ADDON_FILE;
use modreg_dynload::contents::{each_chunk, identical};
use modreg_linux::config::installed::{self, Name};
use modreg_linux::durable::{self, NewFile};
use modreg_linux::sys::{Errno, Files, Path};

/// The folders that are no version: one that is being filled, and one that is on its way out.
const DRAFT: &str = "new";
const RETIRED: &str = "old";
const SUFFIXES: [&str; 3] = [".so", ".so.sig", ".deps"];

/// The installed versions of one add-on.
pub(crate) struct Versions<'a> {
    dir: &'a str,
    name: Name,
}

/// Returns false if there is no file at `from`.
fn copy(from: &Path, to: Path) -> Result<bool, Error> {
    let Some(source) = Files::default().find(from.as_str())? else {
        return Ok(false);
    };
    source
        .regular(MAX_ADDON_FILE)
        .map_err(|error| error.within(&from.as_str()))?;
    let target = NewFile::create(to, 0o644)?;
    each_chunk(source.raw(), &mut |chunk, _| target.write(chunk))?;
    target.keep().map(|()| true)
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

    /// Copies `file` with what lies beside it, and gives the path of the copy. It is no version yet.
    pub(crate) fn draft(&self, file: &str) -> Result<Path, Error> {
        self.erase(DRAFT).and_then(|()| self.erase(RETIRED))?;
        let top = Path::new(self.dir)?;
        for place in [&top, &self.path(&"")?, &self.path(&DRAFT)?] {
            place.make_folder().or_else(|errno| {
                if errno == Errno(libc::EEXIST) {
                    Ok(())
                } else {
                    Err(errno.about(place.as_str()))
                }
            })?;
        }
        let target = |suffix: &str| self.path(&format_args!("{DRAFT}/{}{suffix}", self.name));
        copy(&Path::new(file)?, target(".so")?)?;
        copy(
            &Path::format(format_args!("{file}.sig"))?,
            target(".so.sig")?,
        )?;
        for stem in [self.name.as_str(), file_stem(file)] {
            if copy(
                &Path::format(format_args!("{}{stem}.deps", folder(file)))?,
                target(".deps")?,
            )? {
                break;
            }
        }
        durable::sync_folder(&top)?;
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
