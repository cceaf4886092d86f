//! Calls on the names in an open folder, and those that copy a file. None follows a link.

use super::descriptor::Fd;
use super::errno::{Errno, retry};
use super::status::Status;
use core::ffi::CStr;

/// One name in a folder.
pub type Name = heapless::CString<256>;

fn done(result: i32) -> Result<(), Errno> {
    Errno::check(result).map(drop)
}

/// `mode` is for a file that this creates.
pub fn open(folder: &Fd, name: &CStr, flags: i32, mode: u32) -> Result<Fd, Errno> {
    let flags = flags | libc::O_NOFOLLOW | libc::O_NONBLOCK | libc::O_CLOEXEC | libc::O_NOCTTY;
    // SAFETY: the name is a C string.
    Fd::new(unsafe { libc::openat64(folder.raw(), name.as_ptr(), flags, mode) })
}

pub fn open_folder(folder: &Fd, name: &CStr) -> Result<Fd, Errno> {
    open(folder, name, libc::O_RDONLY | libc::O_DIRECTORY, 0)
}

/// `None` if nothing has the name.
pub fn status(folder: &Fd, name: &CStr) -> Result<Option<Status>, Errno> {
    match Status::at(folder.raw(), name, libc::AT_SYMLINK_NOFOLLOW) {
        Err(Errno(libc::ENOENT)) => Ok(None),
        status => status.map(Some),
    }
}

/// Shows `visit` each name but `.` and `..`, until it fails.
pub fn each(folder: &Fd, visit: &mut dyn FnMut(&CStr) -> Result<(), Errno>) -> Result<(), Errno> {
    let mut outcome = Ok(());
    folder.list(&mut |bytes| {
        let mut name = Name::new();
        if outcome.is_ok() && !matches!(bytes, b"." | b"..") {
            outcome = match name.extend_from_bytes(bytes) {
                Ok(()) => visit(&name),
                Err(_) => Err(Errno(libc::ENAMETOOLONG)),
            };
        }
    })?;
    outcome
}

pub fn make_folder(folder: &Fd, name: &CStr, mode: u32) -> Result<(), Errno> {
    // SAFETY: the name is a C string.
    done(unsafe { libc::mkdirat(folder.raw(), name.as_ptr(), mode) })
}

pub fn make_fifo(folder: &Fd, name: &CStr, mode: u32) -> Result<(), Errno> {
    // SAFETY: the name is a C string.
    done(unsafe { libc::mkfifoat(folder.raw(), name.as_ptr(), mode) })
}

/// Makes a link in `to` with the name and the text of one in `from`.
#[inline(never)]
pub fn copy_link(from: &Fd, to: &Fd, name: &CStr) -> Result<(), Errno> {
    let mut text = [0u8; libc::PATH_MAX as usize + 1];
    // SAFETY: the name is a C string, and so is the text, whose last byte is never written.
    unsafe {
        let start = text.as_mut_ptr().cast();
        Errno::check(libc::readlinkat(
            from.raw(),
            name.as_ptr(),
            start,
            text.len() - 1,
        ))?;
        done(libc::symlinkat(start, to.raw(), name.as_ptr()))
    }
}

/// Copies the first `size` bytes into an empty file. Holes stay holes.
pub fn copy_contents(from: &Fd, to: &Fd, size: u64) -> Result<(), Errno> {
    const CHUNK: i64 = 1 << 24;
    // SAFETY: no pointer is passed.
    let seek =
        |file: &Fd, at, whence| Errno::check(unsafe { libc::lseek64(file.raw(), at, whence) });
    let size = size as i64;
    let mut at = 0;
    while at < size {
        at = match seek(from, at, libc::SEEK_DATA) {
            Err(Errno(libc::ENXIO)) => break,
            found => found.unwrap_or(at),
        };
        let end = seek(from, at, libc::SEEK_HOLE).map_or(size, |hole| hole.clamp(at, size.max(at)));
        seek(to, at, libc::SEEK_SET)?;
        let count = (end - at).min(CHUNK) as usize;
        // SAFETY: the pointer is to an offset.
        if retry(|| unsafe { libc::sendfile64(to.raw(), from.raw(), &mut at, count) })? == 0 {
            break;
        }
    }
    // SAFETY: no pointer is passed.
    done(unsafe { libc::ftruncate64(to.raw(), size) })
}

/// Returns once the new name is on the disk.
pub fn rename(folder: &Fd, from: &CStr, to: &CStr) -> Result<(), Errno> {
    // SAFETY: both are C strings.
    done(unsafe { libc::renameat(folder.raw(), from.as_ptr(), folder.raw(), to.as_ptr()) })?;
    sync(folder)
}

/// Returns once the names in a folder are on the disk.
pub fn sync(folder: &Fd) -> Result<(), Errno> {
    super::descriptor::sync(folder.raw())
}

/// Returns once all that has been written to the folder's file system is on the disk.
pub fn sync_file_system(folder: &Fd) -> Result<(), Errno> {
    // SAFETY: no pointer is passed.
    done(unsafe { libc::syncfs(folder.raw()) })
}

/// With `None` the group stays.
pub fn set_owner(folder: &Fd, name: &CStr, user: u32, group: Option<u32>) -> Result<(), Errno> {
    let group = group.unwrap_or(u32::MAX);
    let flags = libc::AT_SYMLINK_NOFOLLOW;
    // SAFETY: the name is a C string.
    done(unsafe { libc::fchownat(folder.raw(), name.as_ptr(), user, group, flags) })
}

pub fn set_mode(file: &Fd, mode: u32) -> Result<(), Errno> {
    // SAFETY: no pointer is passed.
    done(unsafe { libc::fchmod(file.raw(), mode) })
}

/// Gives a file the time of the last change that `like` has.
pub fn set_modified(file: &Fd, like: &Status) -> Result<(), Errno> {
    // SAFETY: all zeros are a valid time, and the pointer is to two.
    unsafe {
        let mut time: libc::timespec = core::mem::zeroed();
        time.tv_sec = like.modified[0] as _;
        time.tv_nsec = like.modified[1] as _;
        done(libc::futimens(file.raw(), [time, time].as_ptr()))
    }
}

/// `kind` is `LOCK_SH`, `LOCK_EX` or `LOCK_UN`. Returns false if another's lock is in the way. A file
/// system that has no locks never refuses.
pub fn lock(folder: &Fd, kind: i32) -> bool {
    // SAFETY: no pointer is passed.
    done(unsafe { libc::flock(folder.raw(), kind | libc::LOCK_NB) })
        != Err(Errno(libc::EWOULDBLOCK))
}
