//! Holding an unpacked folder against the manifest and the signature that it keeps.

use super::manifest::{Digest, Entries, Hasher, MANIFEST, MAX_SIZE, SIGNATURE};
use super::summary::{MAX_SIGNATURE, Summary};
use modreg::{Config, Error, error};
use modreg_dynload::manifest::{copy, digest_of};
use modreg_linux::sys::{self, Fd, Files, Path};

pub struct Kept<'a> {
    files: Files<'a>,
    folder: &'a str,
    /// The copy that was verified.
    manifest: Fd,
    summary: Summary,
}

impl<'a> Kept<'a> {
    /// # Errors
    /// The manifest is missing or damaged, or no key that `config` trusts has signed it.
    pub fn open(files: Files<'a>, folder: &'a str, config: Config<'_>) -> Result<Self, Error> {
        let open = |name| files.open(Path::concat(&[folder, "/", name])?.as_str());
        let manifest = copy(&open(MANIFEST)?)?;
        let mut signature = [0; MAX_SIGNATURE];
        let length = sys::read_at(open(SIGNATURE)?.raw(), &mut signature, 0)?;
        let mut summary = Summary::of(&manifest)?;
        summary.verify((files, config), &manifest, &signature[..length])?;
        Ok(Self {
            files,
            folder,
            manifest,
            summary,
        })
    }

    pub fn summary(&self) -> &Summary {
        &self.summary
    }

    fn compare(&self, name: &str, digest: &Digest) -> Result<(), Error> {
        let path = Path::concat(&[self.folder, "/", name])?;
        let path = path.as_str();
        let file = self.files.open(path)?;
        file.regular(MAX_SIZE as usize)
            .map_err(|error| error.within(&path))?;
        match Hasher::of_file(file.raw()).map_err(|errno| errno.about(path))? == *digest {
            true => Ok(()),
            false => Err(error!(
                Invalid,
                "{path}: it is altered: its SHA-512 is not the one in the manifest"
            )),
        }
    }

    /// Checks one file, by its path in the folder.
    ///
    /// # Errors
    /// It is not listed, is missing, or is altered.
    pub fn check(&self, name: &str) -> Result<(), Error> {
        match digest_of(&self.manifest, name)? {
            Some(digest) => self.compare(name, &digest),
            None => Err(error!(Invalid, "{name}: the manifest does not list it")),
        }
    }

    /// Reads every file that is listed.
    ///
    /// # Errors
    /// One is missing or altered.
    pub fn check_all(&self) -> Result<(), Error> {
        let (_, mut entries) = Entries::of(&self.manifest)?;
        while let Some((entry, _)) = entries.read()? {
            self.compare(&entry.path, &entry.digest)?;
        }
        Ok(())
    }
}
