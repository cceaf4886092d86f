//! The add-on's temporary folder, and keeping that within `disk`.
//!
//! Without a mount of its own the kernel has no quota for it, and no write passes the broker. So:
//!
//! - a new name or file is refused with `ENOSPC` once the folder is full;
//! - while a temporary file is open, `RLIMIT_FSIZE` fails a write past the room that is left. That
//!   limit is for all files, so it is given up once the add-on writes one elsewhere;
//! - while one is open, the broker also looks ten times a second, and ends a runner that is well over.
//!
//! A file counts for as long as it is open, even without a name.

use super::denial::{Denial, Failure, fail};
use super::paths::{self, below, join};
use super::walk::Place;
use crate::sys::files;
use crate::sys::process::{self, Mutex};
use alloc::format;
use alloc::vec::Vec;
use core::ffi::CStr;
use libc::{O_DIRECTORY, O_NOFOLLOW, O_NONBLOCK, O_RDONLY, S_IFDIR, S_IFREG};
use modreg_linux::sys::{self, Errno, Fd, Status};

const PREFIX: &str = "modreg-tmp.";
/// What a name counts for, beside its file.
const ENTRY: u64 = 4096;
/// How deep its folders may nest.
const MAX_DEPTH: usize = 32;

/// A sparse file counts in full, since a mapping can fill it unseen.
fn weight(file: &Status) -> u64 {
    file.size.max(file.blocks.saturating_mul(512))
}

/// Shows `visit` all that is beneath a folder, with its folder and name. A folder comes after what it
/// holds. It goes on after an error, and gives the first.
fn each_beneath(
    folder: &Fd,
    depth: usize,
    visit: &mut dyn FnMut(&Fd, &CStr, &Status),
) -> Result<(), Errno> {
    let mut show = |name: &CStr| {
        let status = files::status_in(folder, name)?.ok_or(Errno(libc::ENOENT))?;
        if status.is(S_IFDIR) && depth < MAX_DEPTH {
            each_beneath(&files::pin(folder, name)?, depth + 1, visit)?;
        }
        visit(folder, name, &status);
        Ok(())
    };
    let mut outcome = Ok(());
    for name in files::names_in(folder)? {
        outcome = outcome.and(show(&name));
    }
    outcome
}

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

#[derive(Default)]
struct Usage {
    /// Each file that the runner has opened for writing or has removed, and may still have open.
    open: Vec<Fd>,
    /// At least what all the others take.
    settled: u64,
    /// A file that `settled` counts may be gone, or open again.
    is_stale: bool,
    has_other_writer: bool,
    is_limited: bool,
}

impl Usage {
    /// Adds the reader of a regular file to `open`, unless that has one.
    fn watch(&mut self, reader: Fd) -> Result<(), Errno> {
        let identity = reader.status()?.identity;
        let is_same = |other: &Fd| other.status().is_ok_and(|other| other.identity == identity);
        if self.open.is_empty() {
            // The first thread is to start looking.
            process::signal(sys::process::id(), libc::SIGIO);
        }
        if !self.open.iter().any(is_same) {
            self.open.push(reader);
        }
        Ok(())
    }
}

fn reader_of(file: &Fd) -> Result<Fd, Errno> {
    files::open(&files::path_through(file), O_RDONLY | O_NONBLOCK)
}

pub struct Temporary {
    /// A real path.
    pub path: Vec<u8>,
    /// Open and locked.
    folder: Fd,
    runner: i32,
    /// Zero is no limit.
    limit: u64,
    usage: Mutex<Usage>,
}

impl Temporary {
    /// Makes one in the first place that will have it. `None` on a device that has no such place.
    pub fn make(preferred: &str, runner: i32, limit: u64) -> Option<Self> {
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
        let places = [preferred, "/tmp", "/var/tmp", "/dev/shm", "/run"];
        let (folder, path) = places.into_iter().find_map(|place| make_in(place).ok())?;
        Some(Self {
            path,
            folder,
            runner,
            limit,
            usage: Mutex::new(Usage::default()),
        })
    }

    pub fn remove(&self) {
        // These may be all the descriptors that the broker can have.
        self.usage.with(|usage| usage.open.clear());
        let _ = files::c_string(&self.path).map(|path| remove_all(&self.folder, &path));
    }

    pub fn holds(&self, real: &[u8]) -> bool {
        paths::covers(&self.path, real)
    }

    /// Whether the runner may have the file of `reader` open. Without leases only descriptors tell.
    fn may_be_open(&self, reader: &Fd) -> bool {
        files::is_open_elsewhere(reader).unwrap_or_else(|_| {
            // The broker's come first, since one of them may be on its way to the runner.
            files::count_descriptors(sys::process::id(), reader) != Ok(1)
                || files::count_descriptors(self.runner, reader) != Ok(0)
        })
    }

    /// What all names take, and all files but those in `open`. A file with many names counts once.
    fn count_settled(&self, open: &[Status]) -> Result<u64, Errno> {
        let mut counted = Vec::new();
        let mut sum = 0u64;
        each_beneath(&self.folder, 0, &mut |_, _, status| {
            sum = sum.saturating_add(ENTRY);
            if !status.is(S_IFDIR)
                && !open.iter().any(|file| file.identity == status.identity)
                && let Err(at) = counted.binary_search(&status.identity)
            {
                counted.insert(at, status.identity);
                sum = sum.saturating_add(weight(status));
            }
        })?;
        Ok(sum)
    }

    /// Gives what the folder takes, and sets the runner's limit on a file's size to match.
    fn measure(&self, usage: &mut Usage) -> u64 {
        let mut open = Vec::new();
        usage.open.retain(|file| {
            let is_open = self.may_be_open(file);
            match file.status() {
                Ok(status) if is_open => open.push(status),
                Ok(status) if status.links > 0 => {
                    usage.settled = usage.settled.saturating_add(weight(&status))
                }
                // A file that never had a name was admitted as one.
                _ => usage.is_stale = true,
            }
            is_open
        });
        let growing = open.iter().map(weight).fold(0, u64::saturating_add);
        // Reading the whole folder pays only if the error could matter.
        if usage.is_stale
            && usage.settled > self.limit / 64
            && let Ok(settled) = self.count_settled(&open)
        {
            usage.is_stale = false;
            usage.settled = settled;
        }
        let used = usage.settled.saturating_add(growing);
        let largest = open
            .iter()
            .map(weight)
            .max()
            .filter(|_| !usage.has_other_writer);
        if core::mem::replace(&mut usage.is_limited, largest.is_some()) || largest.is_some() {
            let room = self.limit.saturating_sub(used);
            process::limit_file_size(
                self.runner,
                largest.map_or(u64::MAX, |size| size.saturating_add(room)),
            );
        }
        used
    }

    pub fn denial(&self) -> Denial {
        let line = format!("disk = {}M", self.limit.div_ceil(1 << 20).saturating_mul(2));
        Denial {
            errno: Errno(libc::ENOSPC),
            action: "put more in its temporary folder".into(),
            line: Some(line),
        }
    }

    /// Counts a new name at this real path, unless there is no room for it.
    pub fn admit(&self, real: &[u8]) -> Result<(), Failure> {
        if paths::names(below(&self.path, real).unwrap_or_default()).count() > MAX_DEPTH {
            return fail(libc::ENAMETOOLONG);
        }
        self.usage.with(|usage| {
            if self.limit != 0 && self.measure(usage) >= self.limit {
                return Err(Failure::Denied(self.denial()));
            }
            usage.settled = usage.settled.saturating_add(ENTRY);
            Ok(())
        })
    }

    /// Runs `remove`, which takes away the name of `place`. Its file goes on counting while that is open.
    pub fn remove_name(
        &self,
        place: &Place,
        remove: &dyn Fn() -> Result<(), Errno>,
    ) -> Result<(), Errno> {
        self.usage.with(|usage| {
            // Another thread may have made the file since the walk.
            let status = files::status_in(&place.folder, &place.name)?;
            let is_counted = self.limit != 0 && status.is_some_and(|status| status.is(S_IFREG));
            let reader = is_counted
                .then(|| place.open(O_RDONLY | O_NONBLOCK, 0))
                .transpose()?;
            remove()?;
            usage.is_stale = true;
            match reader.filter(|reader| self.may_be_open(reader)) {
                Some(reader) => usage.watch(reader),
                None => Ok(()),
            }
        })
    }

    /// Counts a file that has lost its name just as it was opened for reading.
    pub fn note_reader(&self, file: &Fd) -> Result<(), Errno> {
        let status = file.status()?;
        if self.limit == 0 || status.links > 0 || !status.is(S_IFREG) {
            return Ok(());
        }
        self.usage.with(|usage| usage.watch(reader_of(file)?))
    }

    /// Counts the file that `open` opens for writing at `place`.
    pub fn open(&self, place: &Place, open: &dyn Fn() -> Result<Fd, Errno>) -> Result<Fd, Errno> {
        let file = match open() {
            // It has met the brief lease of `measure`.
            Err(Errno(libc::EWOULDBLOCK)) => self.usage.with(|_| open()),
            file => file,
        }?;
        if self.limit == 0 || !file.status()?.is(S_IFREG) {
            return Ok(file);
        }
        self.usage.with(|usage| {
            usage.watch(reader_of(&file)?)?;
            // In one step with that, or a count in between would leave the file in both sums.
            usage.is_stale |= place.status.is_some() || file.status()?.size > 0;
            self.measure(usage);
            Ok(file)
        })
    }

    /// The runner is about to get a file elsewhere to write, which `disk` must not limit.
    pub fn note_other_writer(&self) {
        self.usage.with(|usage| {
            if !core::mem::replace(&mut usage.has_other_writer, true) && usage.is_limited {
                self.measure(usage);
            }
        });
    }

    /// The margin is for blocks that a file system rounds up to, or sets aside.
    fn most(&self) -> u64 {
        self.limit.saturating_add(self.limit / 8 + 16 * ENTRY)
    }

    /// Whether the folder can grow unseen, or has grown too much by a file that is closed again.
    pub fn needs_watching(&self) -> bool {
        let is_in_doubt = |usage: &mut Usage| !usage.open.is_empty() || usage.settled > self.most();
        self.limit != 0 && self.usage.with(is_in_doubt)
    }

    pub fn is_well_over(&self) -> bool {
        self.limit != 0 && self.usage.with(|usage| self.measure(usage)) > self.most()
    }
}
