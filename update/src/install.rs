//! `install` and `rollback`.
//!
//! Each attempt changes `install_dir`, switches the module, and takes the change back unless that
//! worked. So nothing is left half done while a wind-down runs, and a start after a power cut finds
//! either the new version ahead of the old, or the old alone.

use crate::versions::Versions;
use core::fmt::{self, Display, Formatter};
use modreg::text::{file_stem, folder};
use modreg::{Error, ErrorKind, Registry, State, error};
use modreg_linux::config::installed::{self, Name};
use modreg_linux::sys::Path;

/// A change to what is installed.
pub enum Update {
    /// Installs this file.
    Install(Path),
    /// Takes back the newest version of this add-on.
    Rollback(Path),
}

impl Display for Update {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Install(file) => write!(f, "install {}", file.as_str()),
            Self::Rollback(name) => write!(f, "rollback {}", name.as_str()),
        }
    }
}

/// The name under which a file is installed, if it passes every check that needs none of its code.
fn examine(registry: &mut Registry<'_>, path: &str) -> Result<Name, Error> {
    let mut name = None;
    registry.examine(path, &mut |found| name = installed::name(found))?;
    name.ok_or_else(|| {
        error!(
            Invalid,
            "{path}: {} cannot be the name of an installed add-on",
            file_stem(path)
        )
    })
}

/// The installed version that runs, if it is one.
fn running(registry: &Registry<'_>, versions: &Versions<'_>, name: &str) -> Option<u32> {
    versions.version_at(
        registry
            .module(name)
            .ok()
            .filter(|module| module.state() == State::Running)?
            .path()?,
    )
}

/// Has the first candidate run.
fn switch(registry: &mut Registry<'_>, name: &str) -> Result<(), Error> {
    if registry.module(name).is_ok() {
        registry.try_reload(name)
    } else {
        registry.load(name)
    }
}

impl Update {
    /// A `file` without a folder lies in the working directory.
    pub fn install(file: &str) -> Result<Self, Error> {
        Path::format(format_args!(
            "{}{file}",
            if folder(file).is_empty() { "./" } else { "" }
        ))
        .map(Self::Install)
    }

    /// `name` is that of an installed add-on.
    pub fn rollback(name: &str) -> Result<Self, Error> {
        Path::concat(&[name]).map(Self::Rollback)
    }

    /// Makes the change, or none of it. Repeat the call while `Registry::must_try_again` says so.
    pub fn attempt(&self, registry: &mut Registry<'_>) -> Result<(), Error> {
        let dir = Path::literal(format_args!("{}", Versions::dir(registry.config())?))?;
        match self {
            Self::Install(file) => {
                let name = examine(registry, file.as_str())?;
                let versions = Versions::new(dir.as_str(), &name)?;
                install(registry, &versions, &name, file.as_str())
                    .inspect_err(|_| versions.tidy(&|_| true))
            }
            Self::Rollback(name) => rollback(
                registry,
                &Versions::new(dir.as_str(), name.as_str())?,
                name.as_str(),
            ),
        }
    }
}

fn install(
    registry: &mut Registry<'_>,
    versions: &Versions<'_>,
    name: &str,
    file: &str,
) -> Result<(), Error> {
    if registry
        .module(name)
        .is_ok_and(|module| module.path().is_none())
    {
        return Err(error!(NameTaken, "{file}: {name} is built in"));
    }
    // Someone may be writing to the file, so what counts is the copy.
    if examine(registry, versions.draft(file)?.as_str())? != name {
        return Err(error!(Busy, "{file}: it changed while it was copied"));
    }
    let before = running(registry, versions, name);
    let newest = versions.newest();
    let was_running = registry
        .module(name)
        .is_ok_and(|module| module.state() == State::Running);
    if before.is_some_and(|version| before == newest && versions.is_draft_of(version)) {
        // An updater that tries again must not push out the version before.
        versions.tidy(&|_| true);
        return Ok(());
    }
    let version = versions.publish()?;
    let switched = switch(registry, name).and_then(|()| match registry.module(name)? {
        _ if running(registry, versions, name) == Some(version) => Ok(()),
        module => Err(error!(
            Failed,
            "{}; an earlier version is running",
            module.fallback()
        )),
    });
    match &switched {
        Ok(()) => versions.tidy(&|other| {
            other == version || Some(other) == if was_running { before } else { newest }
        }),
        Err(error) => versions
            .retire(version)
            .map_err(|second| error!(System, "{error}; and it could not be removed: {second}"))?,
    }
    switched
}

fn rollback(registry: &mut Registry<'_>, versions: &Versions<'_>, name: &str) -> Result<(), Error> {
    let version = versions
        .newest()
        .ok_or_else(|| error!(NotFound, "{name} has no installed version to take back"))?;
    versions.retire(version)?;
    let switched = switch(registry, name).map_err(|error| match error.kind() {
        ErrorKind::NotFound => error!(NotFound, "{name} has no earlier version ({error})"),
        _ => error,
    });
    if switched.is_err() {
        versions.restore(version)?;
    }
    versions.tidy(&|_| true);
    switched
}
