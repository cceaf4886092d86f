//! The secret keys and the signatures of signify and usign.

use crate::output::{Result, read};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use modreg_elf::signify::{Key, Signed};
use modreg_update::bundle::manifest::Hasher;
use std::io::{IsTerminal, Read};
use std::path::Path;

/// Holds a key or a signature. The feature `alloc` of `base64` would reach the device's crates too.
const MAX_LINE: usize = 128;

/// The first line of base64 that holds `N` bytes and starts with `magic`.
fn decode<const N: usize>(text: &[u8], magic: &[u8]) -> Option<[u8; N]> {
    text.split(|&byte| byte == b'\n').find_map(|line| {
        let mut bytes = [0; MAX_LINE];
        let length = STANDARD.decode_slice(line.trim_ascii(), &mut bytes).ok()?;
        let bytes = &bytes[..length];
        bytes.starts_with(magic).then(|| bytes.try_into().ok())?
    })
}

fn decode_secret(text: &[u8]) -> Option<[u8; 104]> {
    decode(text, b"EdBK")
}

pub fn is_secret_key(text: &[u8]) -> bool {
    decode_secret(text).is_some()
}

/// The comment is fixed, so that a bundle's bytes do not depend on where it was signed.
fn signature_file(signature: &[u8]) -> String {
    let mut line = [0; MAX_LINE];
    let length = STANDARD.encode_slice(signature, &mut line).unwrap_or(0);
    let line = String::from_utf8_lossy(&line[..length]);
    format!("untrusted comment: signature of a modreg bundle\n{line}\n")
}

/// As signify does, it asks a terminal, and otherwise takes a line of the standard input.
fn passphrase(key: &Path) -> Result<String> {
    if std::io::stdin().is_terminal() {
        let prompt = format!("passphrase of {}: ", key.display());
        return Ok(rpassword::prompt_password(prompt)?);
    }
    match std::io::stdin().lines().next().transpose()? {
        Some(line) if !line.is_empty() => Ok(line),
        _ => Err("it has a passphrase: give that on the standard input".into()),
    }
}

fn sign_with(key: &Path, manifest: &[u8]) -> Result<String> {
    let mut text = Vec::new();
    // It may be a pipe, so that the key never lies on a disk.
    std::fs::File::open(key)?
        .take(4096)
        .read_to_end(&mut text)?;
    let bytes = decode_secret(&text).ok_or("not a signify secret key")?;
    let rounds = u32::from_be_bytes(bytes[4..8].try_into()?);
    let (salt, rest) = bytes[8..].split_at(16);
    let (checksum, rest) = rest.split_at(8);
    let (number, masked) = rest.split_at(8);
    let mut secret = [0; 64];
    if rounds > 0 {
        bcrypt_pbkdf::bcrypt_pbkdf(passphrase(key)?, salt, rounds, &mut secret)
            .map_err(|error| error.to_string())?;
    }
    (secret.iter_mut().zip(masked)).for_each(|(mask, byte)| *mask ^= byte);
    let mut hasher = Hasher::default();
    hasher.update(&secret);
    match (hasher.finish().starts_with(checksum), rounds) {
        (true, _) => {}
        (false, 0) => return Err("the key is damaged".into()),
        (false, _) => return Err("the passphrase is wrong".into()),
    }
    let signature = ed25519_compact::SecretKey::new(secret).sign(manifest, None);
    Ok(signature_file(&[b"Ed", number, &signature[..]].concat()))
}

/// The text of `manifest.sig`.
pub fn sign(key: &Path, manifest: &[u8]) -> Result<String> {
    sign_with(key, manifest).map_err(|error| format!("{}: {error}", key.display()).into())
}

/// The text of `manifest.sig`, from a signature that was made elsewhere.
pub fn adopt(path: &Path) -> Result<String> {
    let signature = decode::<74>(&read(path)?, b"Ed");
    let signature = signature.ok_or(format!("{}: not a signify signature", path.display()))?;
    Ok(signature_file(&signature))
}

pub fn verify(public_key: &Path, signature: &str, manifest: &[u8]) -> Result {
    let name = public_key.display();
    let key = Key::find(&read(public_key)?).ok_or(format!("{name}: not a signify public key"))?;
    let signed = Signed::find(signature.as_bytes()).filter(|signed| signed.is_by(&key));
    let signed = signed.ok_or(format!("the signature is not by {name}"))?;
    let checked = signed.check(&key, &mut |state| {
        state.absorb(manifest);
        true
    });
    Ok(checked.map_err(|_| "the signature is of another manifest: sign this folder's anew")?)
}

/// The number of the key that made a signature.
pub fn key_number(signature: &[u8]) -> Option<String> {
    let bytes = decode::<74>(signature, b"Ed")?;
    Some(bytes[2..10].iter().map(|it| format!("{it:02x}")).collect())
}
