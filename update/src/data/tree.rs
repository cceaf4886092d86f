//! Work on all that a folder holds. It follows no link, since the files are a module's.

use core::ffi::CStr;
use libc::{O_CREAT, O_EXCL, O_RDONLY, O_WRONLY, S_IFDIR, S_IFIFO, S_IFLNK, S_IFMT, S_IFREG};
use modreg_linux::sys::unpacking::MAX_DEPTH;
use modreg_linux::sys::{Errno, Fd, Status, folder};

pub(super) fn is_empty(top: &Fd) -> Result<bool, Errno> {
    match folder::each(top, &mut |_| Err(Errno(libc::ENOTEMPTY))) {
        Err(Errno(libc::ENOTEMPTY)) => Ok(false),
        listed => listed.map(|()| true),
    }
}

fn deeper(depth: u8) -> Result<u8, Errno> {
    (depth < MAX_DEPTH)
        .then_some(depth + 1)
        .ok_or(Errno(libc::ENAMETOOLONG))
}

/// Copies the folder `from` to the new name `to`, with owners, permissions and times. Sockets and
/// devices are left out, and each name of a file becomes a file of its own.
pub(super) fn copy(from: &Fd, parent: &Fd, to: &CStr) -> Result<(), Errno> {
    copy_folder(from, parent, to, 1)
}

fn copy_folder(from: &Fd, parent: &Fd, name: &CStr, depth: u8) -> Result<(), Errno> {
    // Until it is whole, it is closed to the module's user.
    folder::make_folder(parent, name, 0o700)?;
    let to = folder::open_folder(parent, name)?;
    folder::each(from, &mut |name| copy_entry(from, &to, name, depth))?;
    let mut like = from.status()?;
    // Or a host that is not root could not erase it.
    like.mode |= 0o700;
    finish(parent, name, &to, &like)
}

fn copy_entry(from: &Fd, to: &Fd, name: &CStr, depth: u8) -> Result<(), Errno> {
    let Some(status) = folder::status(from, name)? else {
        return Ok(());
    };
    match status.mode & S_IFMT {
        S_IFDIR => copy_folder(&folder::open_folder(from, name)?, to, name, deeper(depth)?),
        S_IFREG => {
            let source = folder::open(from, name, O_RDONLY, 0)?;
            let like = source.status()?;
            let target = folder::open(to, name, O_WRONLY | O_CREAT | O_EXCL, 0o600)?;
            folder::copy_contents(&source, &target, like.size)?;
            finish(to, name, &target, &like)
        }
        S_IFLNK => folder::copy_link(from, to, name).and_then(|()| own(to, name, &status)),
        S_IFIFO => {
            folder::make_fifo(to, name, status.mode & 0o777).and_then(|()| own(to, name, &status))
        }
        _ => Ok(()),
    }
}

/// A host that is not root, or a file system without owners, leaves the copy to the host's user.
fn if_allowed(outcome: Result<(), Errno>) -> Result<(), Errno> {
    match outcome {
        Err(Errno(libc::EPERM | libc::EINVAL | libc::EOPNOTSUPP)) => Ok(()),
        outcome => outcome,
    }
}

fn own(parent: &Fd, name: &CStr, like: &Status) -> Result<(), Errno> {
    if_allowed(folder::set_owner(
        parent,
        name,
        like.owner,
        Some(like.group),
    ))
}

fn finish(parent: &Fd, name: &CStr, file: &Fd, like: &Status) -> Result<(), Errno> {
    if_allowed(folder::set_mode(file, like.mode & 0o777))?;
    if_allowed(folder::set_modified(file, like))?;
    own(parent, name, like)
}

/// Gives a folder to `user`, and with it all that its owner has in it. The top comes last, so work
/// that was cut short is done again.
pub(super) fn give(top: &Fd, user: u32) -> Result<(), Errno> {
    match top.status()?.owner {
        owner if owner == user => Ok(()),
        owner => give_from(top, (owner, user), 1),
    }
}

fn give_from(top: &Fd, (old, new): (u32, u32), depth: u8) -> Result<(), Errno> {
    folder::each(top, &mut |name| match folder::status(top, name)? {
        Some(status) if status.owner != old => Ok(()),
        Some(status) if status.is(S_IFDIR) => {
            give_from(&folder::open_folder(top, name)?, (old, new), deeper(depth)?)
        }
        Some(_) => folder::set_owner(top, name, new, None),
        None => Ok(()),
    })?;
    folder::set_owner(top, c".", new, None)
}
