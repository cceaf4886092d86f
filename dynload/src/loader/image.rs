//! The image's own copy of an add-on, which an installed one stands in for. Not part of the interface.
#![allow(missing_docs)]

use super::note;
pub use super::note::{Version, peek_version as version_of};
use crate::keys::{EXTENSION_DIR, ISOLATE};
use modreg::Config;
use modreg::keys::{AddonName, EXTENSION};
use modreg::text::{folder, pieces};
use modreg_linux::sys::{Files, Path};

/// The path by which an `extension` or `isolate` line asks for the add-on `name`.
pub fn configured_path<'c>(files: Files<'_>, config: Config<'c>, name: &str) -> Option<&'c str> {
    let lines = config.values(&EXTENSION).chain(config.values(&ISOLATE));
    let mut paths = lines.filter(|line| !folder(line).is_empty());
    paths.find(|path| match note::peek_name(files, path) {
        Some(declared) => declared == name,
        None => AddonName::of_module(name).is(path),
    })
}

/// The first file that a search for `name` finds in `extension_dir`.
pub(super) fn in_extension_dir(files: Files<'_>, config: Config<'_>, name: &str) -> Option<Path> {
    pieces(config.value(&EXTENSION_DIR), b':').find_map(|dir| {
        ["/", "/lib"].into_iter().find_map(|prefix| {
            let path = Path::concat(&[dir, prefix, name, ".so"]).ok()?;
            files.find(path.as_str()).ok()?.map(|_| path)
        })
    })
}

/// The file that would run as `name` if nothing were installed.
pub fn copy_of(files: Files<'_>, config: Config<'_>, name: &str) -> Option<Path> {
    match configured_path(files, config, name) {
        Some(path) => files.find(path).ok()?.and(Path::concat(&[path]).ok()),
        None => in_extension_dir(files, config, name),
    }
}
