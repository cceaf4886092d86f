//! A bundle that the device's own reader has unpacked into a temporary folder.

use super::release::Release;
use crate::output::Result;
use modreg_linux::sys::{self, Files};
use modreg_update::bundle::{self, Reader, Summary};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

/// A folder that only this user can enter, and that is removed when this is dropped.
struct Temporary(PathBuf);

impl Temporary {
    fn new() -> Result<Self> {
        let base = std::env::temp_dir();
        let mut attempt = 0;
        loop {
            let path = base.join(format!("modreg-bundle-{}-{attempt}", std::process::id()));
            match std::fs::DirBuilder::new().mode(0o700).create(&path) {
                Ok(()) => return Ok(Self(path)),
                Err(error) if error.kind() == std::io::ErrorKind::AlreadyExists => attempt += 1,
                Err(error) => return Err(format!("{}: {error}", base.display()).into()),
            }
        }
    }
}

impl Drop for Temporary {
    fn drop(&mut self) {
        let _ = std::fs::remove_dir_all(&self.0);
    }
}

pub struct Opened {
    pub folder: PathBuf,
    pub summary: Summary,
    pub release: Release,
    _place: Temporary,
}

pub fn is_bundle(path: &Path) -> bool {
    path.is_file()
        && (Files::default().open(&path.to_string_lossy()))
            .is_ok_and(|it| bundle::is_bundle(it.raw()))
}

impl Opened {
    /// Checks every file against the manifest, but not the signature.
    pub fn open(path: &Path) -> Result<Self> {
        let file = Files::default().open(&path.to_string_lossy())?;
        Self::unpack(file).map_err(|error| format!("{}: {error}", path.display()).into())
    }

    fn unpack(file: sys::Fd) -> Result<Self> {
        let mut reader = Reader::open(file)?;
        let place = Temporary::new()?;
        let folder = place.0.join("release");
        reader.unpack(&sys::Path::new(&folder.to_string_lossy())?)?;
        let summary = reader.summary().clone();
        Ok(Self {
            release: Release::read(&folder, summary.addons.iter().map(|name| name.as_str()))?,
            folder,
            summary,
            _place: place,
        })
    }
}
