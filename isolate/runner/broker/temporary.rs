//! The add-on's temporary folder.

use super::disk::each_beneath;
use super::paths::join;
use crate::sys::files;
use alloc::format;
use alloc::vec::Vec;
use core::ffi::CStr;
use libc::{O_DIRECTORY, O_NOFOLLOW, O_RDONLY, S_IFDIR};
use modreg_isolate::protocol::Setup;
use modreg_linux::sys::{self, Errno, Fd};

const PREFIX: &str = "modreg-tmp.";

fn remove_all(folder: &Fd, path: &CStr) {
    let _ = each_beneath(folder, 0, &mut |folder, name, status| {
        let flags = if status.is(S_IFDIR) {
            libc::AT_REMOVEDIR
        } else {
            0
        };
        let _ = files::remove(folder, name, flags);
    });
    // The path is absolute.
    let _ = files::remove(folder, path, libc::AT_REMOVEDIR);
}

/// Opens a temporary folder of this user's, unless a broker has it.
fn take(path: &CStr) -> Result<Fd, Errno> {
    let folder = files::open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW)?;
    files::try_lock(&folder)?;
    let status = folder.status()?;
    let is_own = status.owner == sys::process::user() && status.links > 0;
    is_own.then_some(folder).ok_or(Errno(libc::ENOENT))
}

/// Removes the folders of brokers that were killed.
fn sweep(parent: &Fd, real: &[u8]) -> Result<(), Errno> {
    parent.list(&mut |name| {
        if name.starts_with(PREFIX.as_bytes())
            && let Ok(path) = files::c_string(&join(real, name))
            && let Ok(folder) = take(&path)
        {
            remove_all(&folder, &path);
        }
    })
}

pub struct Temporary {
    /// A real path.
    pub path: Vec<u8>,
    /// Open and locked.
    folder: Fd,
}

impl Temporary {
    /// Makes one in the first place that will have it. `None` on a device that has no such place.
    pub fn make(setup: &Setup<'_>) -> Option<Self> {
        let make_in = |parent: &str| {
            let parent = files::open(&files::c_string(parent.as_bytes())?, O_RDONLY | O_DIRECTORY)?;
            let real = files::name_of(&parent)?;
            sweep(&parent, &real)?;
            let attempt = || {
                let path =
                    files::make_unique_folder(&join(&real, format!("{PREFIX}XXXXXX").as_bytes()))?;
                Ok::<_, Errno>((take(&path)?, path.into_bytes()))
            };
            // Another broker's sweep may come before the lock.
            attempt().or_else(|_| attempt()).or_else(|_| attempt())
        };
        let places = [setup.temporary, "/tmp", "/var/tmp", "/dev/shm", "/run"];
        let (folder, path) = places.into_iter().find_map(|place| make_in(place).ok())?;
        Some(Self { path, folder })
    }

    pub fn remove(&self) {
        let _ = files::c_string(&self.path).map(|path| remove_all(&self.folder, &path));
    }
}
