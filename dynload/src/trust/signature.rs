//! Holding a file against its `.sig` file, or its bundle's signed manifest, and the trusted keys.

use super::contents::each_chunk;
use super::manifest::{self, Hasher};
use crate::keys::{ISOLATE, PublicKey, TRUSTED_KEY};
use core::fmt::Write;
use modreg::text::same;
use modreg::{Assignment, Config, Error, error};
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

/// Keys in base64, each with a newline after it.
pub type KeyLines = heapless::String<2048, u16>;

/// Spells out values of `trusted_key`, for a process that is to open no key's file. One that cannot
/// be read is left out, unless none can.
pub(crate) fn spell_out(values: &mut dyn Iterator<Item = &str>) -> Result<KeyLines, Error> {
    let mut lines = KeyLines::new();
    let mut add = |line: &str, _| match Key::find(line.as_bytes()) {
        Some(_) => writeln!(lines, "{}", line.trim())
            .map_err(|_| error!(Full, "an isolated add-on has at most 35 trusted keys")),
        None => Ok(()),
    };
    let mut unreadable = None;
    for value in values {
        match key(Files::default(), value) {
            Err(error) => unreadable = Some(error),
            Ok(_) if PublicKey::is_inline(value) => add(value, 0)?,
            Ok(_) => each_line(&Files::default().open(value)?, value, &mut add)?,
        }
    }
    unreadable
        .filter(|_| lines.is_empty())
        .map_or(Ok(lines), Err)
}

/// Whether the file at `path` has a signature to check, of either kind.
pub(crate) fn exists(files: Files<'_>, path: &str) -> Result<bool, Error> {
    let beside = files.find(Path::concat(&[path, ".sig"])?.as_str())?;
    Ok(beside.is_some() || manifest::find_listing(files, path)?.is_some())
}

/// Reports each `trusted_key` that cannot be read. Otherwise that shows only when an update comes.
pub fn check_keys(files: Files<'_>, config: Config<'_>, report: &mut dyn FnMut(&Error)) {
    let is_key = |entry: &Assignment<'_>| {
        let in_section = ISOLATE.info.split(entry.key).map(|(_, key)| key);
        same(in_section.unwrap_or(entry.key), TRUSTED_KEY.name())
    };
    for entry in config.entries().filter(is_key) {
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

fn denied(cause: Error) -> Error {
    error!(
        Denied,
        "trusted_key is set, so it needs a valid signature: {cause}"
    )
}

/// Checks `copy`, which is sealed, against these values of `trusted_key`. The signature is that of a
/// manifest which lists `origin`, or else `origin.sig`.
pub fn verify(
    files: Files<'_>,
    keys: &mut dyn Iterator<Item = &str>,
    origin: &str,
    copy: &Fd,
) -> Result<(), Error> {
    match check_listed(files, keys, origin, copy)? {
        true => Ok(()),
        false => check_beside(files, keys, origin, copy),
    }
}

/// Returns false if no manifest lists `origin`. Its buffers are then off the stack again.
#[inline(never)]
fn check_listed(
    files: Files<'_>,
    keys: &mut dyn Iterator<Item = &str>,
    origin: &str,
    copy: &Fd,
) -> Result<bool, Error> {
    let Some(listing) = manifest::find_listing(files, origin).map_err(denied)? else {
        return Ok(false);
    };
    let path = listing.path.as_str();
    check_beside(files, keys, path, &listing.copy).map_err(|error| error.within(&path))?;
    match Hasher::of_file(copy.raw())? == listing.digest {
        true => Ok(true),
        false => Err(error!(
            Denied,
            "it is altered: its SHA-512 is not the one in {path}"
        )),
    }
}

#[inline(never)]
fn check_beside(
    files: Files<'_>,
    keys: &mut dyn Iterator<Item = &str>,
    origin: &str,
    copy: &Fd,
) -> Result<(), Error> {
    let path = Path::literal(format_args!("{origin}.sig"))?;
    let signed = read::<64>(files, path.as_str(), "signature").map_err(denied)?;
    check_by(files, keys, &signed, copy)
}

/// Checks that one of these values of `trusted_key` has signed `copy`.
pub fn check_by(
    files: Files<'_>,
    keys: &mut dyn Iterator<Item = &str>,
    signed: &Signed,
    copy: &Fd,
) -> Result<(), Error> {
    let mut unreadable = None;
    for value in keys {
        let key = match key(files, value) {
            Ok(key) if signed.is_by(&key) => key,
            other => {
                unreadable = unreadable.or(other.err());
                continue;
            }
        };
        return check(signed, &key, copy);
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
