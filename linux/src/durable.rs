//! Writing files so that a power cut leaves each whole or absent: write, sync, rename, sync the folder.
//!
//! Every state file goes through here. It may all run in a signal handler.
#![allow(missing_docs)]

use crate::sys::{self, Errno, Fd, Path};
use core::cell::Cell;
use core::time::Duration;
use modreg::Error;
use modreg::text::folder;

/// Makes the folder `dir` if need be, and takes its lock until the result is closed. Programs that
/// share a folder take turns in this way.
pub fn lock(dir: &Path) -> Result<Fd, Error> {
    const MAX_WAIT: Duration = Duration::from_secs(3);
    make_folders(dir)?;
    dir.lock_folder(MAX_WAIT).map_err(about(dir))
}

fn about(path: &Path) -> impl Fn(Errno) -> Error {
    |errno| errno.about(path.as_str())
}

fn open_folder(dir: &Path) -> Result<Fd, Error> {
    dir.open(libc::O_RDONLY | libc::O_DIRECTORY)
        .map_err(about(dir))
}

/// Returns once the names in the folder `dir` are on the disk.
pub fn sync_folder(dir: &Path) -> Result<(), Error> {
    sys::sync(open_folder(dir)?.raw()).map_err(about(dir))
}

/// Makes the folder `dir` and those above it, as far as they are absent, and syncs their names.
pub fn make_folders(dir: &Path) -> Result<(), Error> {
    let whole = dir.as_str();
    if dir.status().is_ok() {
        return Ok(());
    }
    let slashes = whole.bytes().enumerate().filter(|it| it.1 == b'/');
    for end in slashes.map(|it| it.0).chain([whole.len()]) {
        let part = Path::concat(&[whole.get(..end).unwrap_or(whole)])?;
        if end > 0 && part.status().is_err() {
            match part.make_folder() {
                Ok(()) | Err(Errno(libc::EEXIST)) => sync_parent(&part)?,
                Err(errno) => return Err(errno.about(part.as_str())),
            }
        }
    }
    Ok(())
}

fn parent(path: &Path) -> Result<Path, Error> {
    Path::literal(format_args!("{}.", folder(path.as_str())))
}

fn sync_parent(path: &Path) -> Result<(), Error> {
    sync_folder(&parent(path)?)
}

/// Gives a file or folder a name that is free, and syncs the folder of that name.
/// After an error it has its old name.
pub fn rename(from: &Path, to: &Path) -> Result<(), Error> {
    from.rename(to).map_err(about(to))?;
    sync_parent(to).inspect_err(|_| _ = to.rename(from))
}

/// Replaces part of a file in place, which needs no new room and keeps a lock that is held on it. A
/// power cut may tear `bytes`, unless they lie in one sector.
pub fn overwrite(fd: i32, offset: u32, bytes: &[u8]) -> Result<(), Errno> {
    sys::write_all_at(fd, bytes, offset).and_then(|()| sys::sync(fd))
}

/// A file that is being written. It is removed when dropped, unless it was kept or put in place.
pub struct NewFile {
    file: Fd,
    path: Path,
    is_synced: Cell<bool>,
    is_kept: Cell<bool>,
}

impl NewFile {
    /// Whatever an earlier attempt left at `path` is removed, and never written through.
    pub fn create(path: Path, mode: u32) -> Result<Self, Error> {
        let _ = path.remove();
        let flags = libc::O_WRONLY | libc::O_CREAT | libc::O_EXCL;
        let file = path.open_with_mode(flags, mode).map_err(about(&path))?;
        Ok(Self {
            file,
            path,
            is_synced: Cell::new(false),
            is_kept: Cell::new(false),
        })
    }

    pub fn write(&self, bytes: &[u8]) -> Result<(), Error> {
        self.is_synced.set(false);
        sys::write_all(self.file.raw(), bytes).map_err(about(&self.path))
    }

    /// Returns once the contents are on the disk. The last step does this too, so call it only to
    /// hear of a full disk sooner.
    pub fn sync(&self) -> Result<(), Error> {
        if !self.is_synced.get() {
            sys::sync(self.file.raw()).map_err(about(&self.path))?;
            self.is_synced.set(true);
        }
        Ok(())
    }

    /// Keeps it under its own name. That suits a file which is empty, or whose folder is renamed later.
    pub fn keep(&self) -> Result<(), Error> {
        self.sync()?;
        self.is_kept.set(true);
        sync_parent(&self.path)
    }

    /// Puts it in the place of `target`, which is in the same folder.
    pub fn replace(&self, target: &Path) -> Result<(), Error> {
        self.sync()?;
        // Opened first, so that a lack of descriptors fails while the old file is still there.
        let folder = open_folder(&parent(target)?)?;
        self.path.rename(target).map_err(about(target))?;
        self.is_kept.set(true);
        sys::sync(folder.raw()).map_err(|errno| {
            let error = errno.about(target.as_str());
            modreg::error!(System, "{error}; the change may count all the same")
        })
    }
}

impl Drop for NewFile {
    fn drop(&mut self) {
        if !self.is_kept.get() {
            let _ = self.path.remove();
        }
    }
}
