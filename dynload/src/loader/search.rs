//! From a name or path to a file.

use crate::keys::EXTENSION_DIR;
use core::fmt::{self, Write};
use modreg::keys::EXTENSION;
use modreg::text::file_stem;
use modreg::text::{Show, folder, pieces};
use modreg::{Error, Query, error};
use modreg_linux::config::installed;
use modreg_linux::sys::{Fd, Files, Path};

/// Opens the candidate that `query` asks for, and shows it to `examine` with its path.
#[inline(never)]
pub(crate) fn candidate<T>(
    files: Files<'_>,
    query: &Query<'_>,
    examine: &dyn Fn(Fd, &str) -> Result<T, Error>,
) -> Result<Option<T>, Error> {
    let found = |file: Fd, path: &str| {
        examine(file, path)
            .map(Some)
            .map_err(|error| error.within(&path))
    };
    let request = query.request;
    let mut skip = query.attempt;
    if let Some((dir, name)) = installed(query) {
        let below = |limit| installed::version_below(files, dir, &name, limit);
        for version in core::iter::successors(below(u32::MAX), |&version| below(version)) {
            if skip == 0 {
                let path = installed::file(dir, &name, version)?;
                // One that is missing must not look like the end of the search.
                let file = files
                    .find(path.as_str())?
                    .ok_or_else(|| error!(Invalid, "{}: it is missing", path.as_str()))?;
                return found(file, path.as_str());
            }
            skip -= 1;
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
    let dirs = query.config.value(&EXTENSION_DIR);
    let lowered = Show(|f: &mut fmt::Formatter<'_>| {
        name.chars()
            .try_for_each(|c| f.write_char(c.to_ascii_lowercase()))
    });
    let spellings: [&dyn fmt::Display; 2] = [&name, &lowered];
    let spellings = spellings
        .get(..1 + usize::from(name.bytes().any(|byte| byte.is_ascii_uppercase())))
        .unwrap_or(&[]);
    for dir in pieces(dirs, b':') {
        for (name, prefix) in spellings
            .iter()
            .flat_map(|name| [(name, ""), (name, "lib")])
        {
            let path = Path::literal(format_args!(
                "{}/{prefix}{name}.so",
                dir.strip_suffix('/').unwrap_or(dir)
            ))?;
            match files.find(path.as_str()).transpose() {
                None => {}
                Some(file) if skip == 0 => return found(file?, path.as_str()),
                _ => skip -= 1,
            }
        }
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

/// Where the installed versions are that come before any other. A path that neither the
/// configuration names nor a running add-on came by means just that file.
fn installed<'r>(query: &Query<'r>) -> Option<(&'r str, installed::Name)> {
    let dir = installed::install_dir(query.config)?;
    let request = query.request;
    let is_configured = || {
        query
            .config
            .values(&EXTENSION)
            .any(|given| given == request)
    };
    let stem = file_stem(request);
    match folder(request).is_empty() {
        true => Some((dir, installed::name(stem)?)),
        false => Some((
            dir,
            installed::name(stem.strip_prefix("lib").unwrap_or(stem))?,
        ))
        .filter(|_| query.reloading || is_configured()),
    }
}
