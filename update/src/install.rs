//! `install` and `rollback`.
//!
//! Each attempt changes `install_dir`, switches the module, and takes the change back unless that
//! worked. So nothing is left half done while a wind-down runs, and a start after a power cut finds
//! either the new version ahead of the old, or the old alone.

use crate::incoming::Incoming;
use crate::offer::Offer;
use crate::versions::Versions;
use core::fmt::{self, Display, Formatter};
use modreg::keys::EXTENSION;
use modreg::text::{file_stem, folder};
use modreg::{Error, ErrorKind, Registry, State, error};
use modreg_dynload::keys::ISOLATE;
use modreg_linux::config::installed::{self, Name};
use modreg_linux::sys::Path;

/// A change to what is installed.
pub enum Update {
    /// Installs these files.
    Install(Offer),
    /// Takes back the newest version of this add-on.
    Rollback(Path),
}

/// An add-on that has passed its checks, and is about to be installed.
#[derive(Clone, Copy)]
pub struct Candidate<'a> {
    /// The name that it is installed under.
    pub name: &'a str,
    /// Empty if it declares none.
    pub version: &'a str,
    /// The version that is loaded under that name, or else the one that a `load` or a start would find.
    pub replaces: Option<&'a str>,
}

/// May refuse a candidate.
type Permit<'a> = &'a mut dyn FnMut(&Registry<'_>, &Candidate<'_>) -> Result<(), Error>;

type Version = heapless::String<255>;

fn keep(version: &str) -> Result<Version, Error> {
    version
        .try_into()
        .map_err(|_| error!(Invalid, "its version is longer than 255 bytes"))
}

impl Display for Update {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Install(offer) => write!(f, "install {}", offer.path.as_str()),
            Self::Rollback(name) => write!(f, "rollback {}", name.as_str()),
        }
    }
}

/// The name under which a file is installed and its version, if it passes every check that needs
/// none of its code.
fn examine(registry: &mut Registry<'_>, path: &str) -> Result<(Name, Version), Error> {
    let mut found = None;
    registry.examine(path, &mut |name, version| {
        found = installed::name(name).map(|name| Ok((name, keep(version)?)))
    })?;
    found.ok_or_else(|| {
        error!(
            Invalid,
            "{path}: {} cannot be the name of an installed add-on",
            file_stem(path)
        )
    })?
}

/// See [`Candidate::replaces`].
fn current_version(registry: &mut Registry<'_>, name: &str) -> Result<Option<Version>, Error> {
    if let Ok(module) = registry.module(name) {
        return keep(module.note().version()).map(Some);
    }
    let mut request = Path::concat(&[name])?;
    for line in 0.. {
        // A file that cannot be loaded must not stand in the way of its replacement.
        match examine(registry, request.as_str()) {
            Ok((found, version)) if found == name => return Ok(Some(version)),
            _ => {}
        }
        let config = registry.config();
        let named = config.values(&EXTENSION).chain(config.values(&ISOLATE));
        let is_idle = |path: &&str| registry.modules().all(|module| module.path() != Some(path));
        match named
            .filter(|given| !folder(given).is_empty())
            .filter(is_idle)
            .nth(line)
        {
            Some(path) => request = Path::concat(&[path])?,
            None => break,
        }
    }
    Ok(None)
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
    /// `name` is that of an installed add-on.
    pub fn rollback(name: &str) -> Result<Self, Error> {
        Path::concat(&[name]).map(Self::Rollback)
    }

    /// Makes the change, or none of it. Repeat the call while `Registry::must_try_again` says so.
    pub fn attempt(&self, registry: &mut Registry<'_>, permit: Permit<'_>) -> Result<(), Error> {
        let dir = Path::literal(format_args!("{}", Versions::dir(registry.config())?))?;
        match self {
            Self::Install(offer) => {
                let incoming = Incoming::copy(dir.as_str(), offer)?;
                let [copy, ..] = incoming.paths()?;
                let (name, version) = examine(registry, copy.as_str())
                    .map_err(|error| incoming.as_offered(&error))?;
                let current = current_version(registry, &name)?;
                let candidate = Candidate {
                    name: &name,
                    version: &version,
                    replaces: current.as_deref(),
                };
                permit(registry, &candidate)?;
                let versions = Versions::new(dir.as_str(), &name)?;
                install(registry, &versions, &name, incoming, offer.path.as_str())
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
    incoming: Incoming<'_>,
    file: &str,
) -> Result<(), Error> {
    if registry
        .module(name)
        .is_ok_and(|module| module.path().is_none())
    {
        return Err(error!(NameTaken, "{file}: {name} is built in"));
    }
    let draft = versions.draft(&incoming)?;
    drop(incoming);
    // Only under the module's name is its `.deps` sure to be read.
    examine(registry, draft.as_str())?;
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
