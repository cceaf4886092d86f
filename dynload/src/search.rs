//! From a name or path to a file.

use crate::sys::{Fd, Files, Path};
use core::fmt::{self, Write};
use modreg::text::{Show, Str, folder, pieces};
use modreg::{Error, ErrorKind, Query, error};

/// Opens the candidate that `query` asks for.
pub(crate) fn candidate(files: Files<'_>, query: &Query<'_>) -> Result<Option<(Path, Fd)>, Error> {
    let request = query.request;
    if !folder(request).is_empty() {
        return if query.attempt == 0 {
            Ok(Some((Path::new(request)?, files.open(request)?)))
        } else {
            Ok(None)
        };
    }
    let (name, dirs) =
        (request.strip_suffix(".so").unwrap_or(request), query.config.get("extension_dir").unwrap_or(""));
    let lowered = Show(|f: &mut fmt::Formatter<'_>| {
        name.chars().try_for_each(|c| f.write_char(c.to_ascii_lowercase()))
    });
    let spellings: [&dyn fmt::Display; 2] = [&Str(name), &lowered];
    let spellings =
        spellings.get(..1 + usize::from(name.bytes().any(|byte| byte.is_ascii_uppercase()))).unwrap_or(&[]);
    let mut skip = query.attempt;
    for dir in pieces(dirs, b':') {
        for (name, prefix) in spellings.iter().flat_map(|name| [(name, ""), (name, "lib")]) {
            let path = Path::format(format_args!(
                "{}/{}{name}.so",
                Str(dir.strip_suffix('/').unwrap_or(dir)),
                Str(prefix)
            ))?;
            match files.open(path.as_str()) {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                file if skip == 0 => return Ok(Some((path, file?))),
                _ => skip -= 1,
            }
        }
    }
    let name = Str(name);
    match (query.attempt, dirs) {
        (1.., _) => Ok(None),
        (0, "") => Err(error!(
            NotFound,
            "{name}: no extension_dir is set: set it, or give a path such as ./{name}.so"
        )),
        (0, _) => Err(error!(NotFound, "{name}: no {name}.so or lib{name}.so in {}", Str(dirs))),
    }
}
