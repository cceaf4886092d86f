//! Holding a file against its `.sig` file, or its bundle's signed manifest, and the trusted keys.

use super::contents::each_chunk;
use super::manifest;
use crate::keys::{ISOLATE, PublicKey, TRUSTED_KEY};
use core::fmt::Write;
use modreg::text::{Lossy, same};
use modreg::{Assignment, Config, Error, error};
use modreg_elf::signify::{Key, Sha512, Signed};
use modreg_linux::sys::{self, Errno, Fd, Files, Path};

/// The largest file of a key or a signature, in bytes.
const MAX_FILE: usize = 4096;

/// Shows `parse` a file of signify, which holds a `what`.
#[inline(never)]
fn read<T>(
    files: Files<'_>,
    path: &str,
    what: &str,
    parse: &mut dyn FnMut(&[u8]) -> Option<T>,
) -> Result<T, Error> {
    let file = files.open(path)?;
    file.regular(MAX_FILE)
        .map_err(|error| error.within(&path))?;
    let mut text = heapless::Vec::<u8, MAX_FILE>::new();
    sys::refill(file.raw(), &mut text, 0, MAX_FILE).map_err(|errno| errno.about(path))?;
    parse(&text).ok_or_else(|| error!(Invalid, "{}: not a signify {}", path, what))
}

/// Shows `parse` a `trusted_key`, which is the key itself or the path of its file.
fn read_key<T>(
    files: Files<'_>,
    value: &str,
    parse: &mut dyn FnMut(&[u8]) -> Option<T>,
) -> Result<T, Error> {
    match PublicKey::is_inline(value) {
        true => parse(value.as_bytes())
            .ok_or_else(|| error!(Invalid, "{}: not a signify public key", value)),
        false => read(files, value, "public key", parse),
    }
}

/// Keys in base64, each with a newline after it.
pub type KeyLines = heapless::String<2048, u16>;

/// Spells out values of `trusted_key`, for a process that is to open no key's file. One that cannot
/// be read is left out, unless none can.
pub(crate) fn spell_out(values: &mut dyn Iterator<Item = &str>) -> Result<KeyLines, Error> {
    let mut lines = KeyLines::new();
    let mut add = |text: &[u8]| {
        let mut own = text.split(|byte| matches!(byte, b'\n' | b'\r'));
        let line = own.find(|line| Key::find(line).is_some())?;
        Some(writeln!(lines, "{}", Lossy(line.trim_ascii())))
    };
    let mut unreadable = None;
    for value in values {
        match read_key(Files::default(), value, &mut add) {
            Ok(Ok(())) => {}
            Ok(Err(_)) => {
                return Err(error!(
                    Full,
                    "an isolated add-on has at most 35 trusted keys"
                ));
            }
            Err(error) => unreadable = Some(error),
        }
    }
    unreadable
        .filter(|_| lines.is_empty())
        .map_or(Ok(lines), Err)
}

/// Whether the file at `path` has a signature to check, of either kind.
pub(crate) fn exists(files: Files<'_>, path: &str) -> Result<bool, Error> {
    let mut other = Path::concat(&[path, ".sig"])?;
    let beside = files.find(other.as_str())?;
    Ok(beside.is_some() || manifest::find_listing(files, path, &mut other)?.is_some())
}

/// Reports each `trusted_key` that cannot be read. Otherwise that shows only when an update comes.
pub fn check_keys(files: Files<'_>, config: Config<'_>, report: &mut dyn FnMut(&Error)) {
    let is_key = |entry: &Assignment<'_>| {
        let in_section = ISOLATE.info.split(entry.key).map(|(_, key)| key);
        same(in_section.unwrap_or(entry.key), TRUSTED_KEY.name())
    };
    for entry in config.entries().filter(is_key) {
        if let Err(error) = read_key(files, entry.value, &mut Key::find) {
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

fn denied(cause: &Error) -> Error {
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
        false => check_by(files, keys, &signature_beside(files, origin)?, copy),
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
    let mut path = Path::default();
    let listing = manifest::find_listing(files, origin, &mut path);
    let Some(listing) = listing.as_ref().map_err(denied)? else {
        return Ok(false);
    };
    let path = path.as_str();
    signature_beside(files, path)
        .and_then(|signed| check_by(files, keys, &signed, &listing.copy))
        .map_err(|error| error.within(&path))?;
    let mut hash = Sha512::new();
    each_chunk::<Errno>(copy.raw(), &mut |chunk, _| {
        hash.update(chunk);
        Ok(())
    })?;
    match hash.finalize() == listing.digest {
        true => Ok(true),
        false => Err(error!(
            Denied,
            "it is altered: its SHA-512 is not the one in {path}"
        )),
    }
}

#[inline(never)]
fn signature_beside(files: Files<'_>, origin: &str) -> Result<Signed, Error> {
    let mut path = Path::default();
    path.set(&[origin, ".sig"])?;
    read(files, path.as_str(), "signature", &mut Signed::find).map_err(|error| denied(&error))
}

/// Checks that one of these values of `trusted_key` has signed `copy`.
#[inline(never)]
pub fn check_by(
    files: Files<'_>,
    keys: &mut dyn Iterator<Item = &str>,
    signed: &Signed,
    copy: &Fd,
) -> Result<(), Error> {
    check(signed, &signer(files, keys, signed)?, copy)
}

/// The one of these values of `trusted_key` that a signature names.
#[inline(never)]
fn signer(
    files: Files<'_>,
    keys: &mut dyn Iterator<Item = &str>,
    signed: &Signed,
) -> Result<Key, Error> {
    let mut refusal = None;
    for value in keys {
        match read_key(files, value, &mut Key::find) {
            Ok(key) if signed.is_by(&key) => return Ok(key),
            Err(ref error) if refusal.is_none() => refusal = Some(denied(error)),
            _ => {}
        }
    }
    Err(refusal.unwrap_or_else(|| {
        error!(
            Denied,
            "its signature is by a key that is not a trusted_key"
        )
    }))
}
