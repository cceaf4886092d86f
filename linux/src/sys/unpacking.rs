//! The calls that unpacking a stream into a folder needs.

use super::descriptor::Fd;
use super::errno::{Errno, retry};
use super::path::Path;
use core::ffi::CStr;
use core::ptr::null_mut;

/// Moves up to `most` bytes between two pipes. It never blocks, whatever flags another holder of
/// `from` has given it.
pub fn splice_now(from: i32, to: i32, most: usize) -> Result<usize, Errno> {
    let flags = libc::SPLICE_F_NONBLOCK;
    // SAFETY: no pointer is passed but null.
    retry(|| unsafe { libc::splice(from, null_mut(), to, null_mut(), most, flags) })
}

/// Has the kernel begin to write a file to the disk, so that a later sync finds less to do.
pub fn start_writing(fd: i32) {
    // SAFETY: no pointer is passed.
    unsafe { libc::sync_file_range(fd, 0, 0, libc::SYNC_FILE_RANGE_WRITE) };
}

/// Returns once a file or folder is on the disk.
pub fn sync(path: &Path) -> Result<(), Errno> {
    super::descriptor::sync(path.open_to_read()?.raw())
}

pub fn make_link(path: &Path, target: &Path) -> Result<(), Errno> {
    // SAFETY: both are C strings.
    Errno::check(unsafe { libc::symlink(target.as_c_str().as_ptr(), path.as_c_str().as_ptr()) })
        .map(drop)
}

/// What a file system can still take from a user without privileges.
pub struct Room {
    pub bytes: u64,
    pub block: u64,
    pub files: u64,
}

/// A file system that keeps no count, as ramfs does not, has all the room that can be named.
#[allow(clippy::unnecessary_cast, reason = "the types differ between targets")]
pub fn room(folder: &Path) -> Result<Room, Errno> {
    // SAFETY: all zeros are a valid `statvfs`, and the path is a C string.
    let found = unsafe {
        let mut found: libc::statvfs64 = core::mem::zeroed();
        Errno::check(libc::statvfs64(folder.as_c_str().as_ptr(), &mut found)).map(|_| found)?
    };
    let counted = |total: u64, free: u64| if total == 0 { u64::MAX } else { free };
    let block = found.f_frsize as u64;
    Ok(Room {
        bytes: counted(found.f_blocks as u64, found.f_bavail as u64 * block),
        block,
        files: counted(found.f_files as u64, found.f_favail as u64),
    })
}

/// Removes a file, or a folder with all that it holds, and follows no link. What is absent is no error.
pub fn erase(path: &Path) -> Result<(), Errno> {
    erase_at(libc::AT_FDCWD, path.as_c_str(), MAX_DEPTH)
}

/// How deep the folders that are erased may nest.
pub const MAX_DEPTH: u8 = 34;

/// Like [`erase`], for a name in an open folder.
pub fn erase_in(folder: &Fd, name: &CStr) -> Result<(), Errno> {
    erase_at(folder.raw(), name, MAX_DEPTH)
}

fn erase_at(parent: i32, name: &CStr, depth: u8) -> Result<(), Errno> {
    // SAFETY: the name is a C string.
    let unlink = |flags| Errno::check(unsafe { libc::unlinkat(parent, name.as_ptr(), flags) });
    match unlink(0) {
        Ok(_) | Err(Errno(libc::ENOENT)) => return Ok(()),
        Err(Errno(libc::EISDIR)) => {}
        Err(errno) => return Err(errno),
    }
    let depth = depth.checked_sub(1).ok_or(Errno(libc::ELOOP))?;
    let flags = libc::O_RDONLY | libc::O_DIRECTORY | libc::O_NOFOLLOW | libc::O_CLOEXEC;
    // SAFETY: the name is a C string.
    let folder = Fd::new(unsafe { libc::openat64(parent, name.as_ptr(), flags) })?;
    loop {
        let mut outcome = Ok(());
        let mut has_found = false;
        super::folder::each(&folder, &mut |name| {
            has_found = true;
            outcome = outcome.and(erase_at(folder.raw(), name, depth));
            Ok(())
        })?;
        // Some file systems pass over names when others are removed during a listing.
        match outcome.and_then(|()| unlink(libc::AT_REMOVEDIR)) {
            Err(Errno(libc::ENOTEMPTY)) if has_found && outcome.is_ok() => {}
            removed => return removed.map(drop),
        }
    }
}
