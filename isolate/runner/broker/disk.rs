//! Keeping the add-on's own folders, the temporary one and that for its data, within `disk`.
//!
//! Without a mount of their own the kernel has no quota for them, and no write passes the broker. So:
//!
//! - a new name or file is refused with `ENOSPC` once they are full;
//! - while a file in them is open, `RLIMIT_FSIZE` fails a write past the room that is left. That
//!   limit is for all files, so it is given up once the add-on writes one elsewhere;
//! - while one is open, the broker also looks ten times a second, and ends a runner that is well over.
//!
//! A file counts for as long as it is open, even without a name.

use super::denial::{Denial, Failure, fail};
use super::paths::{self, below};
use super::walk::Place;
use crate::sys::files;
use crate::sys::process::{self, Mutex};
use alloc::format;
use alloc::vec::Vec;
use core::ffi::CStr;
use libc::{O_DIRECTORY, O_NOFOLLOW, O_NONBLOCK, O_RDONLY, S_IFDIR, S_IFREG};
use modreg_linux::sys::{self, Errno, Fd, Status, folder};

/// What a name counts for, beside its file.
const ENTRY: u64 = 4096;
/// How deep the folders may nest.
const MAX_DEPTH: usize = 32;

/// A sparse file counts in full, since a mapping can fill it unseen.
fn weight(file: &Status) -> u64 {
    file.size.max(file.blocks.saturating_mul(512))
}

/// Shows `visit` all that is beneath a folder, with its folder and name. A folder comes after what it
/// holds. It goes on after an error, and gives the first.
pub fn each_beneath(
    folder: &Fd,
    depth: usize,
    visit: &mut dyn FnMut(&Fd, &CStr, &Status),
) -> Result<(), Errno> {
    let mut show = |name: &CStr| {
        let status = folder::status(folder, name)?.ok_or(Errno(libc::ENOENT))?;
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
    /// What the folders took before the runner wrote to them.
    found: Option<u64>,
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

pub struct Disk {
    /// The real paths of the folders. Each may be absent.
    tops: Vec<Vec<u8>>,
    runner: i32,
    /// Zero is no limit.
    limit: u64,
    usage: Mutex<Usage>,
}

impl Disk {
    pub fn new(tops: Vec<Vec<u8>>, runner: i32, limit: u64) -> Self {
        Self {
            tops,
            runner,
            limit,
            usage: Mutex::new(Usage::default()),
        }
    }

    /// Closes the files that it counts, which may be all the descriptors that the broker can have.
    pub fn close(&self) {
        self.usage.with(|usage| usage.open.clear());
    }

    /// How many names a real path has below its folder. `None` if it is in neither.
    pub fn depth_of(&self, real: &[u8]) -> Option<usize> {
        let inside = self.tops.iter().find_map(|top| below(top, real))?;
        Some(paths::names(inside).count())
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
        let count = &mut |_: &Fd, _: &CStr, status: &Status| {
            sum = sum.saturating_add(ENTRY);
            if !status.is(S_IFDIR)
                && !open.iter().any(|file| file.identity == status.identity)
                && let Err(at) = counted.binary_search(&status.identity)
            {
                counted.insert(at, status.identity);
                sum = sum.saturating_add(weight(status));
            }
        };
        for top in &self.tops {
            match files::open(&files::c_string(top)?, O_RDONLY | O_DIRECTORY | O_NOFOLLOW) {
                Err(errno) if errno.is_absent() => {}
                folder => each_beneath(&folder?, 0, count)?,
            }
        }
        Ok(sum)
    }

    /// Runs `work` with the count. That begins at the first use, and so after the host has put the
    /// data folder of the add-on's version in place.
    fn with_usage<T>(&self, work: impl FnOnce(&mut Usage) -> T) -> T {
        self.usage.with(|usage| {
            if usage.found.is_none() && self.limit != 0 {
                // What cannot be read now is counted at the next look.
                let found = self.count_settled(&[]);
                usage.is_stale = found.is_err();
                usage.settled = found.unwrap_or(self.limit / 2);
                usage.found = Some(usage.settled);
            }
            work(usage)
        })
    }

    /// Gives what the folders take, and sets the runner's limit on a file's size to match.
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
            let most = largest.map_or(u64::MAX, |size| size.saturating_add(room));
            process::limit_file_size(self.runner, most);
        }
        used
    }

    pub fn denial(&self) -> Denial {
        let line = format!("disk = {}M", self.limit.div_ceil(1 << 20).saturating_mul(2));
        Denial {
            errno: Errno(libc::ENOSPC),
            action: "put more in its temporary folder or its data folder".into(),
            line: Some(line),
        }
    }

    /// Counts a new name at this real path, unless there is no room for it.
    pub fn admit(&self, real: &[u8]) -> Result<(), Failure> {
        if self.depth_of(real) > Some(MAX_DEPTH) {
            return fail(libc::ENAMETOOLONG);
        }
        self.with_usage(|usage| {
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
        self.with_usage(|usage| {
            // Another thread may have made the file since the walk.
            let status = folder::status(&place.folder, &place.name)?;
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
        self.with_usage(|usage| usage.watch(reader_of(file)?))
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
        self.with_usage(|usage| {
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

    /// The margin is for blocks that a file system rounds up to, or sets aside. An add-on that finds
    /// more data than the limit may still run, and delete some.
    fn most(&self, usage: &Usage) -> u64 {
        let allowed = self.limit.max(usage.found.unwrap_or(0));
        allowed.saturating_add(self.limit / 8 + 16 * ENTRY)
    }

    /// Whether the folders can grow unseen, or have grown too much by a file that is closed again.
    pub fn needs_watching(&self) -> bool {
        let is_in_doubt =
            |usage: &mut Usage| !usage.open.is_empty() || usage.settled > self.most(usage);
        self.limit != 0 && self.usage.with(is_in_doubt)
    }

    pub fn is_well_over(&self) -> bool {
        self.limit != 0
            && self
                .usage
                .with(|usage| self.measure(usage) > self.most(usage))
    }
}
