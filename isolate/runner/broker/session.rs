//! What the broker knows of its runner, and the checks that all calls share.

use super::denial::{Failure, fail};
use super::disk::Disk;
use super::paths::{in_process, join, parent};
use super::request::Target;
use super::rules::{Rules, WRITERS};
use super::temporary::Temporary;
use super::walk::Place;
use crate::sys::files;
use crate::sys::listener::Listener;
use crate::sys::process::{self, Mutex};
use alloc::format;
use alloc::vec::Vec;
use modreg_isolate::protocol::Kind;
use modreg_linux::sys::{self, Errno, Fd};

pub struct Session {
    pub listener: Listener,
    /// The runner's. It is only read: a write could land after the caller has moved on.
    pub memory: Fd,
    pub root: Fd,
    pub runner: i32,
    /// A handle on the runner, if the system lets the broker borrow its descriptors.
    pub handle: Option<Fd>,
    pub host: i32,
    pub host_user: u32,
    pub user: u32,
    pub rules: Rules,
    pub temporary: Option<Temporary>,
    pub disk: Disk,
    /// Held while a name is judged and then made, moved or removed.
    pub changing: Mutex<()>,
}

/// One call of one of the runner's threads.
#[derive(Clone, Copy)]
pub struct Caller<'a> {
    pub session: &'a Session,
    pub thread: i32,
}

impl<'a> Caller<'a> {
    /// Where a relative path starts.
    pub fn start_of(self, folder: i32) -> Vec<u8> {
        let task = format!("/proc/{}/task/{}", self.session.runner, self.thread);
        match folder {
            libc::AT_FDCWD => format!("{task}/cwd").into(),
            fd => format!("{task}/fd/{fd}").into(),
        }
    }

    pub fn walk(self, target: &Target) -> Result<Place, Failure> {
        self.walk_path(&target.path, target.follow)
    }

    /// That a file is absent is no denial: `stat` tells as much, and programs look in many places.
    pub fn walk_to_existing(self, target: &Target) -> Result<Place, Failure> {
        let place = self.walk(target)?;
        place.status.map_or(fail(libc::ENOENT), |_| Ok(place))
    }

    /// One of `kinds` that has a grant for the place.
    pub fn grant(self, kinds: &[Kind], place: &Place) -> Option<Kind> {
        self.find_grant(kinds, &place.real, place)
    }

    /// The denial that `KEY = PATH` would lift, where the path is the place's.
    pub fn denial(self, verb: &str, key: &str, place: &Place) -> Failure {
        if place.nameless.is_some() {
            return Failure::forbidden("reopen a descriptor whose file has no name")
                .with_errno(libc::EACCES);
        }
        // A process has another id each time.
        let path = match in_process(&place.real) {
            Some((id, inside)) if id == self.session.runner => join(b"/proc/self", inside),
            Some(_) => b"/proc".into(),
            None => place.real.clone(),
        };
        Failure::needs_path(verb, &place.real, key, &path)
    }

    /// Whether the add-on may change what the place's folder holds.
    pub fn owns_folder(self, place: &Place) -> bool {
        self.find_grant(WRITERS, parent(&place.real), place)
            .is_some()
    }

    pub fn require_folder(self, verb: &str, place: &Place) -> Result<(), Failure> {
        let denial = || Failure::needs_path(verb, &place.real, "write", parent(&place.real));
        self.owns_folder(place).then_some(()).ok_or_else(denial)
    }

    /// For a file or folder that is to be made. A grant may name one that is absent, and the add-on
    /// may then make it. Not in `/dev`, where it would keep the device from coming back.
    pub fn require_creation(self, place: &Place) -> Result<(), Failure> {
        if self.session.disk.depth_of(&place.real) == Some(0) {
            // The host makes the data folder, when the add-on asks for it.
            return fail(libc::ENOENT);
        } else if !self.owns_folder(place) {
            if self.grant(WRITERS, place).is_none() {
                return Err(self.denial("make", "write", place));
            } else if place.real.starts_with(b"/dev/") && !place.real.starts_with(b"/dev/shm/") {
                return fail(libc::ENOENT);
            }
        }
        self.admit(place)
    }

    /// The count of `disk`, if the place is in one of the add-on's own folders.
    pub fn disk(self, place: &Place) -> Option<&'a Disk> {
        let disk = &self.session.disk;
        disk.depth_of(&place.real).map(|_| disk)
    }

    /// Refuses a new name in those folders, if they are full.
    pub fn admit(self, place: &Place) -> Result<(), Failure> {
        self.disk(place)
            .map_or(Ok(()), |disk| disk.admit(&place.real))
    }

    /// The permissions that a file gets for `mode`: never set-ID. In the add-on's own folders its user
    /// keeps those that are needed to measure, copy and remove it.
    pub fn permissions(self, place: &Place, mode: u32, is_folder: bool) -> u32 {
        let kept = match (self.disk(place), is_folder) {
            (None, _) => 0,
            (Some(_), false) => 0o600,
            (Some(_), true) => 0o700,
        };
        mode & (0o777 | libc::S_ISVTX) | kept
    }

    /// The caller's. The broker's own is zero.
    pub fn umask(self) -> Result<u32, Errno> {
        let path = format!("/proc/{}/task/{}/status", self.session.runner, self.thread);
        let status = files::open(&files::c_string(path.as_bytes())?, libc::O_RDONLY)?;
        let mut text = [0; 256];
        let length = sys::read(status.raw(), &mut text)?;
        let mut lines = text[..length].split(|&byte| byte == b'\n');
        let digits = lines.find_map(|line| line.strip_prefix(b"Umask:\t"));
        let parse = |digits| u32::from_str_radix(core::str::from_utf8(digits).ok()?, 8).ok();
        digits.and_then(parse).ok_or(Errno(libc::EIO))
    }

    /// The broker's descriptor for the same open file as one of the runner's.
    pub fn borrow(self, fd: i32) -> Result<Fd, Failure> {
        let lacking = || {
            Failure::forbidden("use inotify or sockets here, since the system refuses pidfd_getfd")
        };
        let handle = self.session.handle.as_ref().ok_or_else(lacking)?;
        Ok(process::borrow(handle, fd)?)
    }
}
