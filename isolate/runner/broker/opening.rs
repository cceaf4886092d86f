//! Opening a file for the runner, and the calls that need the same rights as that.

use super::denial::{Failure, fail};
use super::request::Target;
use super::rules::WRITERS;
use super::session::Caller;
use super::walk::Place;
use crate::sys::files::{self, Times};
use libc::*;
use modreg_dynload::standalone::{self, Contents};
use modreg_isolate::protocol::Kind;
use modreg_linux::sys::{Errno, Fd, Status};

/// The flags that are passed on. `O_ASYNC` is not among them, since its signals would come here.
const PASSED: i32 = O_RDONLY
    | O_WRONLY
    | O_RDWR
    | O_CREAT
    | O_EXCL
    | O_TRUNC
    | O_APPEND
    | O_NONBLOCK
    | O_SYNC
    | O_DSYNC
    | O_DIRECT
    | O_DIRECTORY
    | O_NOATIME
    | O_TMPFILE;

/// The grants under which a file may be read, whatever it holds.
const READERS: &[Kind] = &[Kind::Own, Kind::Read, Kind::Write, Kind::Sink];

impl Caller<'_> {
    pub fn open(self, at: &Target, flags: i32, mode: u32) -> Result<Fd, Failure> {
        let place = self.walk(at)?;
        let is_nameless = flags & O_TMPFILE == O_TMPFILE;
        match place.status {
            None if flags & O_CREAT == 0 => return fail(ENOENT),
            None if place.wants_folder => return fail(EISDIR),
            Some(_) if flags & (O_CREAT | O_EXCL) == O_CREAT | O_EXCL => return fail(EEXIST),
            // The kernel hands over no `O_PATH` descriptor, so one that reads stands in. That would
            // start a device, or wait for a FIFO's writer.
            Some(_) if flags & O_PATH != 0 && !place.is(S_IFREG) && !place.is(S_IFDIR) => {
                return fail(EOPNOTSUPP);
            }
            _ => {}
        }
        let flags = flags & PASSED;
        let writes =
            flags & (O_WRONLY | O_RDWR | O_TRUNC) != 0 || is_nameless || place.status.is_none();
        match &self.session.temporary {
            _ if !writes => {
                let file = self.open_to_read(&place, flags & !O_CREAT)?;
                if let Some(disk) = self.disk(&place) {
                    disk.note_reader(&file)?;
                }
                Ok(file)
            }
            // glibc's `tmpfile` pays no heed to `TMPDIR`.
            Some(temporary) if is_nameless && at.path == b"/tmp" => {
                let own = self.walk_path(&temporary.path, false)?;
                self.open_to_write(&own, flags, mode)
            }
            _ => self.open_to_write(&place, flags, mode),
        }
    }

    fn open_to_read(self, place: &Place, flags: i32) -> Result<Fd, Failure> {
        let is_free = match place.nameless {
            // Its own sealed copy is one. It has this file open already, since it can hold none by
            // `O_PATH`, and a file in memory is always open for reading.
            Some(_) => place.real.starts_with(b"/memfd:"),
            None => self.check_proc(place, false)?,
        };
        let any = [READERS, &[Kind::System, Kind::Library]].concat();
        let grant = is_free
            .then_some(Kind::Read)
            .or_else(|| self.grant(&any, place));
        let denial = || self.denial("read", "read", place);
        let is_library_grant = match grant.ok_or_else(denial)? {
            Kind::System => false,
            Kind::Library => true,
            _ => return Ok(place.open(flags, 0)?),
        };
        // The file is judged once it is open, so that it cannot be swapped for another.
        if !is_library_grant || place.is(S_IFREG) {
            let file = place.open(flags & !O_DIRECT, 0)?;
            match standalone::contents(&file)? {
                Contents::Library => return Ok(file),
                Contents::Other if !is_library_grant => return Ok(file),
                Contents::Other if self.grant(&[Kind::System], place).is_some() => return Ok(file),
                Contents::Other | Contents::Addon => {}
            }
        } else if self.grant(&[Kind::System], place).is_some() && place.is(S_IFDIR) {
            return Ok(place.open(flags | O_DIRECTORY, 0)?);
        }
        self.grant(READERS, place).ok_or_else(denial)?;
        Ok(place.open(flags, 0)?)
    }

    fn open_to_write(self, place: &Place, flags: i32, mode: u32) -> Result<Fd, Failure> {
        let is_output =
            |file: Status| Status::of(STDERR_FILENO).is_ok_and(|own| own.identity == file.identity);
        if place.nameless.is_some() {
            // `/dev/stdout` and `/dev/stderr` lead to the pipe that the broker has too.
            if place.status.is_some_and(is_output) {
                return Ok(Fd::duplicate(STDERR_FILENO)?);
            }
        } else if self.check_proc(place, true)? {
            return Ok(place.open(flags & !O_CREAT, 0)?);
        }
        let is_nameless = flags & O_TMPFILE == O_TMPFILE;
        let mut flags = flags;
        if place.status.is_none() {
            // A name that must be new is mostly random, so the line names its folder.
            if flags & O_EXCL != 0 && self.grant(WRITERS, place).is_none() {
                self.require_folder("make", place)?;
            }
            self.require_creation(place)?;
        } else {
            match self.grant(&[Kind::Sink, Kind::Own, Kind::Write], place) {
                None => return Err(self.denial("write", "write", place)),
                Some(_) if is_nameless => self.admit(place)?,
                // A device that is pulled at this moment must not become a file.
                Some(_) if !place.is(S_IFREG) => flags &= !O_CREAT,
                Some(_) => {}
            }
        }
        let mode = match flags & O_CREAT != 0 || is_nameless {
            true => self.permissions(place, mode & !self.umask()?, false),
            false => 0,
        };
        if let Some(disk) = self.disk(place) {
            return Ok(disk.open(place, &|| place.open(flags, mode))?);
        }
        let file = place.open(flags, mode)?;
        if file.status()?.is(S_IFREG) {
            self.session.disk.note_other_writer();
        }
        Ok(file)
    }

    pub fn set_length(self, at: &Target, length: i64) -> Result<(), Failure> {
        let place = self.walk_to_existing(at)?;
        if !place.is(S_IFREG) {
            return fail(if place.is(S_IFDIR) { EISDIR } else { EINVAL });
        }
        let file = self.open_to_write(&place, O_WRONLY | O_NONBLOCK, 0)?;
        Ok(files::set_length(&file, length)?)
    }

    pub fn watch(self, inotify: i32, at: &Target, mask: u32) -> Result<i32, Failure> {
        let place = self.walk_to_existing(at)?;
        let any = [READERS, &[Kind::System]].concat();
        if !self.check_proc(&place, false)? && self.grant(&any, &place).is_none() {
            return Err(self.denial("watch", "read", &place));
        }
        let inotify = self.borrow(inotify)?;
        Ok(files::add_watch(&inotify, &place.pin()?, mask)?)
    }

    /// Pins a file whose mode or times are to change. A descriptor that may only read is not enough.
    fn pin_to_change(self, at: &Target) -> Result<(Place, Fd), Failure> {
        let place = self.walk_to_existing(at)?;
        if place.nameless.is_none() {
            self.check_proc(&place, true)?;
        }
        match self.grant(WRITERS, &place) {
            Some(_) => Ok(place.pin().map(|file| (place, file))?),
            None if place.nameless.is_some() => fail(EPERM),
            None => Err(self.denial("change", "write", &place).with_errno(EPERM)),
        }
    }

    pub fn set_times(self, at: &Target, times: &Times) -> Result<(), Failure> {
        let (_, file) = self.pin_to_change(at)?;
        Ok(files::set_times(&file, times)?)
    }

    pub fn set_mode(self, at: &Target, mode: u32) -> Result<(), Failure> {
        let (place, file) = self.pin_to_change(at)?;
        let status = file.status()?;
        if mode & (S_ISUID | S_ISGID) != 0 {
            return Err(Failure::forbidden("make a file set-ID"));
        } else if status.is(S_IFLNK) {
            return Err(Errno(EOPNOTSUPP).into());
        } else if ![S_IFREG, S_IFDIR, S_IFIFO]
            .into_iter()
            .any(|kind| status.is(kind))
        {
            // That would give the device or the socket to every user.
            return Err(Failure::forbidden_path("change the mode of", &place.real));
        }
        let mode = self.permissions(&place, mode, status.is(S_IFDIR));
        Ok(files::set_mode(&file, mode)?)
    }
}
