//! Holding an unpacked folder against the manifest and the signature that it keeps.

use super::manifest::{Hasher, MANIFEST, MAX_SIZE, SIGNATURE};
use super::summary::{MAX_SIGNATURE, Summary};
use modreg::{Config, Error, error};
use modreg_dynload::manifest::{copy, digest_of};
use modreg_linux::sys::{self, Files, Path};

/// Checks the signature of the manifest in `folder`, and the file `name` against that manifest.
///
/// # Errors
/// The manifest is damaged or has no trusted signature, or the file is unlisted, missing or altered.
pub fn check_kept(
    files: Files<'_>,
    config: Config<'_>,
    folder: &str,
    name: &str,
) -> Result<(), Error> {
    let folder = folder.trim_end_matches('/');
    let open = |name| files.open(Path::concat(&[folder, "/", name])?.as_str());
    let manifest = copy(&open(MANIFEST)?)?;
    let mut signature = [0; MAX_SIGNATURE];
    let length = sys::read_at(open(SIGNATURE)?.raw(), &mut signature, 0)?;
    Summary::of(&manifest)?.verify((files, config), &manifest, &signature[..length])?;
    let file = open(name)?;
    file.regular(MAX_SIZE as usize)
        .map_err(|error| error.within(&name))?;
    let cause = match digest_of(&manifest, name)? {
        Some(digest) if Hasher::of_file(file.raw())? == digest => return Ok(()),
        Some(_) => "it is altered: its SHA-512 is not the one in the manifest",
        None => "the manifest does not list it",
    };
    Err(error!(Invalid, "{folder}/{name}: {cause}"))
}
