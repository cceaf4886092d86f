//! `NAME.deps`: further required modules, one a line. Not part of the interface.
#![allow(missing_docs)]

use super::note;
use crate::keys::{DEPS_DIR, EXTENSION_DIR, ISOLATE};
use modreg::keys::{AddonName, EXTENSION, REQUIRED};
use modreg::text::{cut, folder, pieces, trim};
use modreg::{Buffer, Config, Error, error};
use modreg_linux::config::{ini::each_line, installed};
use modreg_linux::sys::{Fd, Files, Path};

const MAX_FILE: usize = 65_536;

/// The name on a line, which is empty for a blank or a comment.
pub fn parse_line(line: &str) -> Result<&str, &'static str> {
    let name = trim(cut(line, b'#').0);
    match name
        .bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || b"_-.+".contains(&byte))
    {
        true if !name.ends_with(".so.so") => Ok(name.strip_suffix(".so").unwrap_or(name)),
        _ => Err("expected one module's name"),
    }
}

/// Takes a `.deps` file and its path. Gives the contents to read, and whether they are trusted.
pub(crate) type Vouch<'v> = &'v dyn Fn(Fd, &str) -> Result<(Fd, bool), Error>;

/// Refuses a name in a `.deps` file that is not trusted, unless the configuration has it too.
pub(crate) fn check_named(
    config: Config<'_>,
    user: AddonName<'_>,
    name: &str,
) -> Result<(), Error> {
    let mut named = config
        .values(&EXTENSION)
        .chain(config.values(&ISOLATE))
        .chain(config.values(&REQUIRED));
    match named.any(|given| AddonName::of_module(name).is(given)) {
        true => Ok(()),
        false => Err(error!(
            Denied,
            "{}.deps has no signature: sign it, or add extension = {name}", user.module
        )),
    }
}

/// The names in the first `name.deps` in `deps_dir`, or else beside `origin` or in `extension_dir`,
/// each with a newline after it. The flag is false if there is such a file, and it is not trusted.
#[inline(never)]
pub(crate) fn read<'r>(
    files: Files<'_>,
    config: Config<'r>,
    (name, origin): (&str, &str),
    vouch: Vouch<'_>,
) -> Result<(Buffer<'r>, bool), Error> {
    let own = folder(origin).strip_suffix('/').unwrap_or(".");
    let (first, rest) = config
        .given(&DEPS_DIR)
        // An installed version has brought its own.
        .filter(|_| installed::install_dir(config).is_none_or(|dir| !origin.starts_with(dir)))
        .map_or((Some(own), config.given(&EXTENSION_DIR)), |dirs| {
            (None, Some(dirs))
        });
    let mut path = Path::default();
    for dir in first
        .into_iter()
        .chain(pieces(rest.unwrap_or(""), b':').filter(|dir| Some(*dir) != first))
    {
        path.set(&[dir, "/", name, ".deps"])?;
        if let Some(file) = files.find(path.as_str())? {
            return read_file(config, file, path.as_str(), vouch);
        }
    }
    Ok((config.buffer(0)?, true))
}

#[inline(never)]
fn read_file<'r>(
    config: Config<'r>,
    file: Fd,
    path: &str,
    vouch: Vouch<'_>,
) -> Result<(Buffer<'r>, bool), Error> {
    file.regular(MAX_FILE)
        .map_err(|error| error.within(&path))?;
    let (file, is_trusted) = vouch(file, path)?;
    let mut names = heapless::String::<1024, u16>::new();
    each_line(&file, path, &mut |line, _| match parse_line(line) {
        Ok("") => Ok(()),
        Ok(name) => names
            .push_str(name)
            .and(names.push_str("\n"))
            .map_err(|_| error!(Invalid, "more than 1024 bytes of names")),
        Err(cause) => Err(error!(Invalid, "{}", cause)),
    })?;
    Ok((note::text(config, &names)?, is_trusted))
}
