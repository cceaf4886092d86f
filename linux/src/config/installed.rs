//! The layout of `install_dir`: each version of an add-on is a folder `NAME/N`, with `NAME.so` and its
//! `.sig` and `.deps`. The highest number is the newest. One rename adds or removes a whole version.
//! Not part of the interface.
#![allow(missing_docs)]

use crate::sys::{Files, Path};
use modreg::keys::{AddonName, EXTENSION};
use modreg::text::MAX_NAME;
use modreg::{Assignment, Config, ConfigWriter, Error, Rank, parse_int};

pub type Name = heapless::String<MAX_NAME>;

pub fn install_dir(config: Config<'_>) -> Option<&str> {
    config
        .value(&crate::keys::INSTALL_DIR)
        .map(|dir| dir.strip_suffix('/').unwrap_or(dir))
}

/// The name of an add-on's folder, if it can have one.
pub fn name(addon: &str) -> Option<Name> {
    let mut name = Name::try_from(addon).ok()?;
    name.make_ascii_lowercase();
    Some(name).filter(|name| !name.is_empty() && !name.starts_with('.') && !name.contains('/'))
}

/// The highest version below `limit`.
pub fn version_below(files: Files<'_>, dir: &str, name: &str, limit: u32) -> Option<u32> {
    let listing = files
        .find(Path::literal(format_args!("{dir}/{name}")).ok()?.as_str())
        .ok()??;
    let mut best = None;
    let number = |entry: &[u8]| {
        core::str::from_utf8(entry)
            .ok()
            .filter(|_| matches!(entry, [b'1'..=b'9', ..]))
            .and_then(parse_int)?
            .try_into()
            .ok()
    };
    let _ = listing
        .list(&mut |entry| best = best.max(number(entry).filter(|&version: &u32| version < limit)));
    best
}

pub fn file(dir: &str, name: &str, version: u32) -> Result<Path, Error> {
    Path::literal(format_args!("{dir}/{name}/{version}/{name}.so"))
}

/// Whether `add_extensions` wrote this line, and not the owner.
pub fn is_implied(entry: &Assignment<'_>) -> bool {
    entry.rank == Rank::File && entry.line == 0
}

/// Whether the add-on has a version in `install_dir`.
pub fn exists(files: Files<'_>, config: Config<'_>, addon: &str) -> bool {
    let place = install_dir(config).zip(name(addon));
    place.is_some_and(|(dir, name)| version_below(files, dir, &name, u32::MAX).is_some())
}

/// Each installed add-on is loaded, as if an `extension` named it.
pub(super) fn add_extensions(files: Files<'_>, config: &mut ConfigWriter<'_>) -> Result<(), Error> {
    let Some((dir, Ok(Some(listing)))) =
        install_dir(config.config()).map(|dir| (dir, files.find(dir)))
    else {
        return Ok(());
    };
    let mut result = Ok(());
    let _ = listing.list(&mut |entry| {
        let Some(name) = core::str::from_utf8(entry).ok().and_then(name) else {
            return;
        };
        let addon = AddonName {
            module: &name,
            path: &name,
        };
        let is_named = config
            .config()
            .values(&EXTENSION)
            .any(|given| addon.is(given));
        if result.is_ok() && !is_named && version_below(files, dir, &name, u32::MAX).is_some() {
            result = config.set(EXTENSION.name(), &name, dir, 0);
        }
    });
    result
}
