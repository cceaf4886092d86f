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

/// Shows `visit` all that is beneath a folder, with its folder and name. A folder comes after what it holds.
fn each_beneath(folder: &Fd, depth: usize, visit: &mut dyn FnMut(&Fd, &CStr, &Status)) {
    for name in files::names_in(folder).unwrap_or_default() {
        let Ok(Some(status)) = files::status_in(folder, &name) else {
            continue;
        };
        if status.is(S_IFDIR)
            && depth < MAX_DEPTH
            && let Ok(inner) = files::pin(folder, &name)
        {
            each_beneath(&inner, depth + 1, visit);
        }
        visit(folder, &name, &status);
    }
}

fn remove_all(folder: &Fd, path: &CStr) {
    each_beneath(folder, 0, &mut |folder, name, status| {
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
    /// Adds a regular file to `open`, unless it is there.
    fn watch(&mut self, file: &Fd) -> Result<(), Errno> {
        let identity = file.status()?.identity;
        let is_same = |other: &Fd| other.status().is_ok_and(|other| other.identity == identity);
        if self.open.is_empty() {
            // The first thread is to start looking.
            process::signal(sys::process::id(), libc::SIGIO);
        }
        if !self.open.iter().any(is_same) {
            self.open.push(files::open(
                &files::path_through(file),
                O_RDONLY | O_NONBLOCK,
            )?);
        }
        Ok(())
    }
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
        let _ = files::c_string(&self.path).map(|path| remove_all(&self.folder, &path));
    }

    pub fn holds(&self, real: &[u8]) -> bool {
        paths::covers(&self.path, real)
    }

    /// Gives what the folder takes, and sets the runner's limit on a file's size to match.
    fn measure(&self, usage: &mut Usage) -> u64 {
        let mut open = Vec::new();
        usage.open.retain(|file| {
            let is_open = files::may_be_open_elsewhere(file);
            match file.status() {
                Ok(status) if is_open => open.push(status),
                Ok(status) if status.links > 0 => {
                    usage.settled = usage.settled.saturating_add(weight(&status))
                }
                _ => {}
            }
            is_open
        });
        let growing = open.iter().map(weight).fold(0, u64::saturating_add);
        // Reading the whole folder pays only if the error could matter.
        if usage.is_stale && usage.settled > self.limit / 64 {
            usage.is_stale = false;
            usage.settled = 0;
            each_beneath(&self.folder, 0, &mut |_, _, status| {
                let is_open = open.iter().any(|file| file.identity == status.identity);
                let weight = if is_open || status.is(S_IFDIR) {
                    0
                } else {
                    weight(status)
                };
                usage.settled = usage.settled.saturating_add(weight).saturating_add(ENTRY);
            });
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
            let is_counted = self.limit != 0 && place.is(S_IFREG);
            let file = is_counted
                .then(|| place.open(O_RDONLY | O_NONBLOCK, 0))
                .transpose()?;
            remove()?;
            usage.is_stale = true;
            match file.filter(files::may_be_open_elsewhere) {
                Some(file) => usage.watch(&file),
                None => Ok(()),
            }
        })
    }

    /// Says that a file is about to be written again.
    pub fn note_change(&self) {
        self.usage.with(|usage| usage.is_stale = true);
    }

    /// Counts the file that `open` opens for writing.
    pub fn open(&self, open: &dyn Fn() -> Result<Fd, Errno>) -> Result<Fd, Errno> {
        let file = match open() {
            // It has met the brief lease of `measure`.
            Err(Errno(libc::EWOULDBLOCK)) => self.usage.with(|_| open()),
            file => file,
        }?;
        if self.limit == 0 || !file.status()?.is(S_IFREG) {
            return Ok(file);
        }
        self.usage.with(|usage| {
            usage.watch(&file)?;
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

    pub fn can_grow(&self) -> bool {
        self.usage.with(|usage| !usage.open.is_empty())
    }

    /// The margin is for blocks that a file system rounds up to, or sets aside.
    pub fn is_well_over(&self) -> bool {
        let most = self.limit.saturating_add(self.limit / 8 + 16 * ENTRY);
        self.usage
            .with(|usage| !usage.open.is_empty() && self.measure(usage) > most)
    }
}
