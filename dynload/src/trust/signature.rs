//! Detached Ed25519 signatures, in the format of signify and usign.

use super::contents::each_chunk;
use crate::config::files::is_inline_key;
use crate::config::ini::each_line;
use crate::sys::{Fd, Files, Path};
use base64::Engine;
use ed25519_compact::{PublicKey, Signature};
use modreg::text::{same, trim};
use modreg::{Config, Error, error};

/// The algorithm `Ed` and a key number of eight bytes lead both keys and signatures.
const PREFIX: usize = 10;

fn decode<const N: usize>(text: &str) -> Option<([u8; PREFIX], [u8; N])> {
    let mut bytes = [0; 96];
    let length = base64::engine::general_purpose::STANDARD
        .decode_slice(trim(text), &mut bytes)
        .ok()?;
    let (prefix, rest) = bytes[..length].split_first_chunk()?;
    Some((*prefix, rest.try_into().ok()?)).filter(|_| prefix.starts_with(b"Ed"))
}

/// Reads the line of base64 that follows the comment.
fn read<const N: usize>(
    files: Files<'_>,
    path: &str,
    what: &str,
) -> Result<([u8; PREFIX], [u8; N]), Error> {
    let (file, mut found) = (files.open(path)?, None);
    file.regular(4096).map_err(|error| error.within(&path))?;
    each_line(&file, path, &mut |line, _| {
        found = found.or_else(|| decode(line));
        Ok(())
    })?;
    found.ok_or_else(|| error!(Invalid, "{}: not a signify {}", path, what))
}

/// A `trusted_key`: the key itself, or the path of its file.
fn key(files: Files<'_>, value: &str) -> Result<([u8; PREFIX], [u8; 32]), Error> {
    match is_inline_key(value) {
        true => decode(value).ok_or_else(|| error!(Invalid, "{}: not a signify public key", value)),
        false => read(files, value, "public key"),
    }
}

/// Reports each `trusted_key` that cannot be read. Otherwise that shows only when an update comes.
pub fn check_keys(files: Files<'_>, config: Config<'_>, report: &mut dyn FnMut(&Error)) {
    for entry in config
        .entries()
        .filter(|entry| same(entry.key, "trusted_key"))
    {
        if let Err(error) = key(files, entry.value) {
            report(&entry.locate(&error.within(&"trusted_key")));
        }
    }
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
    let (signer, signature) = read::<64>(files, path.as_str(), "signature").map_err(denied)?;
    let mut unreadable = None;
    for value in config.all("trusted_key") {
        let key = match key(files, value) {
            Ok((number, key)) if number == signer => PublicKey::new(key),
            other => {
                unreadable = unreadable.or(other.err());
                continue;
            }
        };
        let valid = key
            .verify_incremental(&Signature::new(signature))
            .is_ok_and(|mut state| {
                let mut absorb = |chunk: &[u8], _| {
                    state.absorb(chunk);
                    Ok(())
                };
                each_chunk(copy.raw(), &mut absorb).is_ok() && state.verify().is_ok()
            });
        return if valid {
            Ok(())
        } else {
            Err(error!(Denied, "its signature does not match its contents"))
        };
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
