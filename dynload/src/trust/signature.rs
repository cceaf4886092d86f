//! Holding a file against its `.sig` file and the trusted keys.

use super::contents::each_chunk;
use crate::keys::{PublicKey, TRUSTED_KEY};
use modreg::text::same;
use modreg::{Config, Error, error};
use modreg_elf::signify::{Key, Line, Signed};
use modreg_linux::config::ini::each_line;
use modreg_linux::sys::{Errno, Fd, Files, Path};

/// Reads the line of base64 that follows the comment.
fn read<const N: usize>(files: Files<'_>, path: &str, what: &str) -> Result<Line<N>, Error> {
    let file = files.open(path)?;
    let mut found = None;
    file.regular(4096).map_err(|error| error.within(&path))?;
    each_line(&file, path, &mut |line, _| {
        found = found.or_else(|| Line::find(line.as_bytes()));
        Ok(())
    })?;
    found.ok_or_else(|| error!(Invalid, "{}: not a signify {}", path, what))
}

/// A `trusted_key`: the key itself, or the path of its file.
fn key(files: Files<'_>, value: &str) -> Result<Key, Error> {
    match PublicKey::is_inline(value) {
        true => Key::find(value.as_bytes())
            .ok_or_else(|| error!(Invalid, "{}: not a signify public key", value)),
        false => read(files, value, "public key"),
    }
}

/// Reports each `trusted_key` that cannot be read. Otherwise that shows only when an update comes.
pub fn check_keys(files: Files<'_>, config: Config<'_>, report: &mut dyn FnMut(&Error)) {
    for entry in config
        .entries()
        .filter(|entry| same(entry.key, TRUSTED_KEY.name()))
    {
        if let Err(error) = key(files, entry.value) {
            report(&entry.locate(&error.within(&"trusted_key")));
        }
    }
}

/// Its buffers and those for reading a key are never on the stack together.
#[inline(never)]
fn check(signed: &Signed, key: &Key, copy: &Fd) -> Result<(), Error> {
    signed.check(key, &mut |state| {
        let mut absorb = |chunk: &[u8], _| {
            state.absorb(chunk);
            Ok(())
        };
        each_chunk::<Errno>(copy.raw(), &mut absorb).is_ok()
    })
}

/// Checks `copy`, which is sealed, against `origin.sig` and the trusted keys.
pub(crate) fn verify(
    files: Files<'_>,
    config: Config<'_>,
    origin: &str,
    copy: &Fd,
) -> Result<(), Error> {
    let path = Path::literal(format_args!("{origin}.sig"))?;
    let denied = |cause: Error| {
        error!(
            Denied,
            "trusted_key is set, so it needs a valid signature: {cause}"
        )
    };
    let signed = read::<64>(files, path.as_str(), "signature").map_err(denied)?;
    let mut unreadable = None;
    for value in config.values(&TRUSTED_KEY) {
        let key = match key(files, value) {
            Ok(key) if signed.is_by(&key) => key,
            other => {
                unreadable = unreadable.or(other.err());
                continue;
            }
        };
        return check(&signed, &key, copy);
    }
    Err(unreadable.map_or_else(
        || {
            error!(
                Denied,
                "its signature is by a key that is not a trusted_key"
            )
        },
        denied,
    ))
}
