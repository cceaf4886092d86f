//! From a name or path to a file.

use crate::sys::{Fd, Files, Path};
use core::fmt::{self, Write};
use modreg::text::{Show, folder, pieces};
use modreg::{Error, Query, error};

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
    if !folder(request).is_empty() {
        return if query.attempt == 0 {
            found(files.open(request)?, request)
        } else {
            Ok(None)
        };
    }
    let (name, dirs) = (
        request.strip_suffix(".so").unwrap_or(request),
        query.config.get("extension_dir").unwrap_or(""),
    );
    let lowered = Show(|f: &mut fmt::Formatter<'_>| {
        name.chars()
            .try_for_each(|c| f.write_char(c.to_ascii_lowercase()))
    });
    let spellings: [&dyn fmt::Display; 2] = [&name, &lowered];
    let spellings = spellings
        .get(..1 + usize::from(name.bytes().any(|byte| byte.is_ascii_uppercase())))
        .unwrap_or(&[]);
    let mut skip = query.attempt;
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
