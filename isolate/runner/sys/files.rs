//! Calls on one name in an open folder, and on an open file.

use super::done;
use alloc::ffi::CString;
use alloc::format;
use alloc::vec::Vec;
use core::ffi::{CStr, c_long};
use core::mem::{MaybeUninit, zeroed};
use modreg_linux::sys::{Errno, Fd, Status};

/// The kernel's limit on a path, with its NUL.
pub const PATH_MAX: usize = libc::PATH_MAX as usize;

pub fn c_string(bytes: &[u8]) -> Result<CString, Errno> {
    CString::new(bytes).map_err(|_| Errno(libc::EINVAL))
}

/// This process's own path to the file of a descriptor. It leads to that very file, whatever has
/// its name by now, and no further if the file is a link.
pub fn path_through(file: &Fd) -> CString {
    CString::new(format!("/proc/self/fd/{}", file.raw())).unwrap_or_default()
}

fn open_from(folder: i32, name: &CStr, flags: i32, mode: u32) -> Result<Fd, Errno> {
    let flags = flags | libc::O_CLOEXEC | libc::O_NOCTTY;
    // SAFETY: the name is a C string.
    Fd::new(unsafe { libc::openat64(folder, name.as_ptr(), flags, mode) })
}

pub fn open(path: &CStr, flags: i32) -> Result<Fd, Errno> {
    open_from(libc::AT_FDCWD, path, flags, 0)
}

pub fn open_in(folder: &Fd, name: &CStr, flags: i32, mode: u32) -> Result<Fd, Errno> {
    open_from(folder.raw(), name, flags, mode)
}

/// Holds on to what has the name now, without opening it or following it.
pub fn pin(folder: &Fd, name: &CStr) -> Result<Fd, Errno> {
    open_in(folder, name, libc::O_PATH | libc::O_NOFOLLOW, 0)
}

fn read_link_from(folder: i32, name: &CStr) -> Result<Vec<u8>, Errno> {
    let mut room = MaybeUninit::<[u8; PATH_MAX]>::uninit();
    let start = room.as_mut_ptr().cast::<u8>();
    // SAFETY: the name is a C string, and the kernel says how much of the room it has written.
    unsafe {
        let length = libc::readlinkat(folder, name.as_ptr(), start.cast(), PATH_MAX);
        match Errno::check(length)? as usize {
            PATH_MAX => Err(Errno(libc::ENAMETOOLONG)),
            length => Ok(core::slice::from_raw_parts(start, length).into()),
        }
    }
}

/// The text of a link that [`pin`] holds.
pub fn link_text(link: &Fd) -> Result<Vec<u8>, Errno> {
    read_link_from(link.raw(), c"")
}

/// What the kernel calls an open file: its path without links, or such as `pipe:[7]`.
pub fn name_of(file: &Fd) -> Result<Vec<u8>, Errno> {
    read_link_from(libc::AT_FDCWD, &path_through(file))
}

/// The names in a folder, without `.` and `..`.
pub fn names_in(folder: &Fd) -> Result<Vec<CString>, Errno> {
    let mut names = Vec::new();
    open_in(folder, c".", libc::O_RDONLY, 0)?.list(&mut |name| {
        if !matches!(name, b"." | b"..") {
            names.extend(CString::new(name));
        }
    })?;
    Ok(names)
}

#[derive(Clone, Copy, PartialEq)]
pub enum FileSystem {
    Proc,
    Sys,
    Other,
}

pub fn file_system(file: &Fd) -> Result<FileSystem, Errno> {
    // SAFETY: all zeros are a valid `statfs64`, and the pointer is to one.
    let facts = unsafe {
        let mut facts = zeroed();
        done(libc::fstatfs64(file.raw(), &mut facts)).map(|()| facts)?
    };
    Ok(match facts.f_type as u32 {
        0x9fa0 => FileSystem::Proc,
        0x6265_6572 => FileSystem::Sys,
        _ => FileSystem::Other,
    })
}

/// `mode` includes the kind of file.
pub fn make_node(folder: &Fd, name: &CStr, mode: u32) -> Result<(), Errno> {
    // SAFETY: the name is a C string.
    done(unsafe { libc::mknodat(folder.raw(), name.as_ptr(), mode, 0) })
}

pub fn make_link(text: &CStr, folder: &Fd, name: &CStr) -> Result<(), Errno> {
    // SAFETY: both are C strings.
    done(unsafe { libc::symlinkat(text.as_ptr(), folder.raw(), name.as_ptr()) })
}

/// Gives a pinned file one more name.
pub fn add_name(file: &Fd, folder: &Fd, name: &CStr) -> Result<(), Errno> {
    let old = path_through(file);
    let here = libc::AT_FDCWD;
    let follow = libc::AT_SYMLINK_FOLLOW;
    // SAFETY: both are C strings.
    done(unsafe { libc::linkat(here, old.as_ptr(), folder.raw(), name.as_ptr(), follow) })
}

pub fn remove(folder: &Fd, name: &CStr, flags: i32) -> Result<(), Errno> {
    // SAFETY: the name is a C string.
    done(unsafe { libc::unlinkat(folder.raw(), name.as_ptr(), flags) })
}

pub fn rename(from: (&Fd, &CStr), to: (&Fd, &CStr), flags: u32) -> Result<(), Errno> {
    let old = from.1.as_ptr();
    let new = to.1.as_ptr();
    let call = libc::SYS_renameat2;
    // SAFETY: both names are C strings.
    done(unsafe { libc::syscall(call, from.0.raw(), old, to.0.raw(), new, flags) })
}

pub fn set_mode(file: &Fd, mode: u32) -> Result<(), Errno> {
    // SAFETY: the path is a C string.
    done(unsafe { libc::chmod(path_through(file).as_ptr(), mode) })
}

/// The two times of `utimensat`, as its caller laid them out.
pub struct Times {
    /// Which form of the call that is.
    pub number: c_long,
    /// `None` is now. The widest form fills all of it.
    pub bytes: Option<[u8; 32]>,
}

pub fn set_times(file: &Fd, times: &Times) -> Result<(), Errno> {
    let path = path_through(file);
    let bytes = times.bytes.as_ref();
    let start = bytes.map_or(core::ptr::null(), |bytes| bytes.as_ptr());
    // SAFETY: the path is a C string, and the times are null or as long as any form reads.
    done(unsafe { libc::syscall(times.number, libc::AT_FDCWD, path.as_ptr(), start, 0) })
}

pub fn set_length(file: &Fd, length: i64) -> Result<(), Errno> {
    // SAFETY: no pointer is passed.
    done(unsafe { libc::ftruncate64(file.raw(), length) })
}

/// Gives the number of the watch.
pub fn add_watch(inotify: &Fd, file: &Fd, mask: u32) -> Result<i32, Errno> {
    let path = path_through(file);
    // SAFETY: the path is a C string.
    Errno::check(unsafe { libc::inotify_add_watch(inotify.raw(), path.as_ptr(), mask) })
}

/// Makes a folder that only this user can enter, and gives its path. `pattern` ends in `XXXXXX`.
pub fn make_unique_folder(pattern: &[u8]) -> Result<CString, Errno> {
    let mut path = c_string(pattern)?.into_bytes_with_nul();
    // SAFETY: the path is a C string, of which only the last letters are replaced.
    if unsafe { libc::mkdtemp(path.as_mut_ptr().cast()) }.is_null() {
        return Err(Errno::last());
    }
    c_string(&path[..pattern.len()])
}

/// Takes the lock of a folder until that is closed, unless another has it.
pub fn try_lock(folder: &Fd) -> Result<(), Errno> {
    // SAFETY: no pointer is passed.
    done(unsafe { libc::flock(folder.raw(), libc::LOCK_EX | libc::LOCK_NB) })
}

/// Whether anything but `reader` has a file of this user's open, be it by a descriptor, one that is
/// under way in a socket, or a mapping. The kernel gives a write lease only if nothing has. This
/// fails where the kernel or the file system has no leases.
pub fn is_open_elsewhere(reader: &Fd) -> Result<bool, Errno> {
    // SAFETY: no pointer is passed.
    let lease = |kind: i32| done(unsafe { libc::fcntl(reader.raw(), libc::F_SETLEASE, kind) });
    match lease(libc::F_WRLCK) {
        Err(Errno(libc::EAGAIN)) => Ok(true),
        taken => taken.and_then(|()| lease(libc::F_UNLCK)).map(|()| false),
    }
}

/// How many descriptors a process has for a file.
pub fn count_descriptors(process: i32, file: &Fd) -> Result<usize, Errno> {
    let identity = file.status()?.identity;
    let path = c_string(format!("/proc/{process}/fd").as_bytes())?;
    let folder = open(&path, libc::O_PATH)?;
    let is_for_it = |name: &&CString| {
        Status::at(folder.raw(), name, 0).is_ok_and(|status| status.identity == identity)
    };
    Ok(names_in(&folder)?.iter().filter(is_for_it).count())
}
