//! From a name or path to a file.

use super::{image, note};
use crate::keys::{EXTENSION_DIR, ISOLATE};
use core::fmt::{self, Write};
use modreg::keys::{AddonName, EXTENSION};
use modreg::text::{Show, file_stem, folder, pieces, same};
use modreg::{Buffer, Error, Query, Rank, error};
use modreg_linux::config::installed;
use modreg_linux::sys::{BadPath, Fd, Files, Path};

/// Opens the file that `query` asks for. Its path comes in the arena, to take no stack while the file is examined.
#[inline(never)]
pub(super) fn open<'r>(
    files: Files<'_>,
    query: &Query<'r>,
) -> Result<Option<(Fd, Buffer<'r>)>, Error> {
    let found = |file, path: &str| match note::text(query.config, path) {
        Ok(path) => Ok(Some((file, path))),
        Err(error) => Err(error.within(&path)),
    };
    let request = query.request;
    crate::keys::link::check_free(query.config, request)?;
    let mut skip = query.attempt;
    if let Some(name) = installed(files, query) {
        let (paths, may_fall_back) = installed::candidates(query.config, &name);
        for path in paths {
            if skip == 0 {
                // One that is missing must not look like the end of the search.
                let file = files.find(path)?;
                return found(
                    file.ok_or_else(|| error!(Invalid, "{path}: it is missing"))?,
                    path,
                );
            }
            skip -= 1;
        }
        if !may_fall_back {
            return Ok(None);
        }
    }
    if !folder(request).is_empty() {
        return if skip == 0 {
            found(files.open(request)?, request)
        } else {
            Ok(None)
        };
    }
    let name = request.strip_suffix(".so").unwrap_or(request);
    if name.is_empty() {
        return Err(error!(Invalid, "the name of an add-on is missing"));
    }
    let dirs = query.config.value(&EXTENSION_DIR);
    let lowered = Show(|f: &mut fmt::Formatter<'_>| {
        name.chars()
            .try_for_each(|c| f.write_char(c.to_ascii_lowercase()))
    });
    let spellings: [&dyn fmt::Display; 2] = [&name, &lowered];
    let spellings = spellings
        .get(..1 + usize::from(name.bytes().any(|byte| byte.is_ascii_uppercase())))
        .unwrap_or(&[]);
    let mut path = Path::default();
    for dir in pieces(dirs, b':') {
        for (name, prefix) in spellings
            .iter()
            .flat_map(|name| [(name, "/"), (name, "/lib")])
        {
            path.set(&[dir.strip_suffix('/').unwrap_or(dir), prefix])?;
            write!(path, "{name}.so").map_err(|_| BadPath)?;
            match files.find(path.as_str()).transpose() {
                None => {}
                Some(file) if skip == 0 => return found(file?, path.as_str()),
                _ => skip -= 1,
            }
        }
    }
    // An installed add-on is loaded by its name, although a line may have a path for the image's copy.
    if !query.config.is_empty()
        && query.reloading
        && let Some(path) = image::configured_path(files, query.config, name).filter(|_| skip == 0)
    {
        return found(files.open(path)?, path);
    }
    match (query.attempt, dirs) {
        (1.., _) => Ok(None),
        (0, "") => Err(error!(
            NotFound,
            "{name}: no extension_dir is set: set it, or give a path such as ./{name}.so"
        )),
        (0, _) => Err(error!(
            NotFound,
            "{name}: no {name}.so or lib{name}.so in {dirs}"
        )),
    }
}

/// The name of the installed add-on that comes before any other file. A path that neither the
/// configuration names nor a running add-on came by means just that file.
#[inline(never)]
fn installed(files: Files<'_>, query: &Query<'_>) -> Option<installed::Name> {
    if query.config.is_empty() {
        return None;
    }
    installed::files(query.config).next()?;
    let request = query.request;
    if folder(request).is_empty() {
        return installed::name(file_stem(request));
    }
    let is_configured = query.config.entries().any(|entry| {
        // `-i FILE` means that file, as `-l FILE` does.
        let isolates = same(entry.key, ISOLATE.name()) && entry.rank == Rank::File;
        entry.value == request && (isolates || same(entry.key, EXTENSION.name()))
    });
    if !query.reloading && !is_configured {
        return None;
    }
    let declared = note::peek_name(files, request);
    let name = AddonName::spelt_by(request)
        .into_iter()
        .chain(declared.as_deref())
        .find(|name| installed::exists(query.config, name))?;
    installed::name(name)
}
