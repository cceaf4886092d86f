//! One module's folders, and the switch from one to another.
//!
//! ```text
//!                     marker       live    parked A   parked B, or the draft
//!  settled            at A         A                  B
//!    begin: 1         at A to B    A                  B
//!           2         at A to B            A          B
//!           3         at A to B    B       A                     the module starts
//!  confirm            at B         B       A
//! ```
//!
//! Each step is one rename, and is on the disk before the next. Until `confirm`, [`History::undo`] leads
//! back to the first row from any other, so a module that is cut off while it converts its files
//! finds a new copy next time.

use super::names::{Entry, Id, Marker};
use super::tree;
use modreg::Config;
use modreg_linux::config::state;
use modreg_linux::notify;
use modreg_linux::sys::unpacking::erase_in;
use modreg_linux::sys::{Errno, Fd, folder};

pub(super) struct History<'a> {
    /// `state_dir/data`.
    pub(super) root: &'a Fd,
    pub(super) module: &'a str,
}

/// Opens `state_dir/data`. `EINVAL` if there is no `state_dir` that lasts.
pub(super) fn open_root(config: Config<'_>) -> Result<Fd, Errno> {
    let path = state::data_root(config).map_err(|_| Errno(libc::EINVAL))?;
    path.open(libc::O_RDONLY | libc::O_DIRECTORY)
}

/// Shows `visit` each name in `root` that stands for something, with its module.
fn each_entry(root: &Fd, visit: &mut dyn FnMut(&str, Entry)) -> Result<(), Errno> {
    root.list(&mut |name| {
        if let Some((module, entry)) = Entry::parse(name) {
            visit(module, entry);
        }
    })
}

/// The serial of the next copy. All modules share the count, so one number marks a moment for all.
pub(super) fn next_serial(root: &Fd) -> Result<u32, Errno> {
    let mut highest = 0;
    each_entry(root, &mut |_, entry| match entry {
        Entry::Parked(id) | Entry::Tried(id) => highest = highest.max(id.serial),
        Entry::Marker(Marker { at, to, .. }) => {
            highest = highest.max(at.serial).max(to.unwrap_or(at).serial)
        }
        _ => {}
    })?;
    Ok(highest + 1)
}

/// Looking.
impl History<'_> {
    /// The first of the module's entries that `pick` takes.
    pub(super) fn find<T>(&self, pick: impl Fn(Entry) -> Option<T>) -> Result<Option<T>, Errno> {
        let mut found = None;
        self.each(&mut |entry| found = found.take().or_else(|| pick(entry)))?;
        Ok(found)
    }

    pub(super) fn each(&self, visit: &mut dyn FnMut(Entry)) -> Result<(), Errno> {
        each_entry(self.root, &mut |module, entry| {
            if module == self.module {
                visit(entry);
            }
        })
    }

    /// `EPROTO` if there is one that this release cannot read, or more than one.
    pub(super) fn marker(&self) -> Result<Option<Marker>, Errno> {
        let mut found = Ok(None);
        self.each(&mut |entry| match (entry, found) {
            (Entry::Marker(marker), Ok(None)) => found = Ok(Some(marker)),
            (Entry::Marker(_) | Entry::Unknown, _) => found = Err(Errno(libc::EPROTO)),
            _ => {}
        })?;
        found
    }

    pub(super) fn state(&self) -> Result<Marker, Errno> {
        Ok(self.marker()?.unwrap_or(Marker::at(Id::FIRST)))
    }

    fn exists(&self, entry: Entry) -> Result<bool, Errno> {
        folder::status(self.root, &entry.name(self.module)).map(|status| status.is_some())
    }

    pub(super) fn open(&self, entry: Entry) -> Result<Fd, Errno> {
        folder::open_folder(self.root, &entry.name(self.module))
    }

    /// One that is absent is empty.
    pub(super) fn is_empty(&self, entry: Entry) -> Result<bool, Errno> {
        match self.open(entry) {
            Err(Errno(libc::ENOENT)) => Ok(true),
            opened => tree::is_empty(&opened?),
        }
    }

    fn parked(&self, serial: u32) -> Result<Option<Id>, Errno> {
        self.find(|entry| match entry {
            Entry::Parked(id) if id.serial == serial => Some(id),
            _ => None,
        })
    }

    /// The nearest of the folders that `from` descends from which `is_wanted` picks. It looks no further
    /// than one that has been deleted.
    pub(super) fn original(
        &self,
        mut from: Id,
        is_wanted: &dyn Fn(Id) -> bool,
    ) -> Result<Option<Id>, Errno> {
        while let Some(parent) = self
            .parked(from.parent)?
            .filter(|it| it.serial < from.serial)
        {
            if is_wanted(parent) {
                return Ok(Some(parent));
            }
            from = parent;
        }
        Ok(None)
    }

    /// The data version of the files in the live folder, unless it has none.
    pub(super) fn found_version(&self) -> Result<Option<u32>, Errno> {
        let marker = self.state()?;
        let live = marker.to.unwrap_or(marker.at);
        let (source, id) = match self.parked(live.parent)? {
            Some(original) if marker.is_copying => (Entry::Parked(original), original),
            _ => (Entry::Live, live),
        };
        Ok((!self.is_empty(source)?).then_some(id.version))
    }
}

/// Changing. No module is using the live folder, except in [`History::confirm`].
impl History<'_> {
    pub(super) fn rename(&self, from: Entry, to: Entry) -> Result<(), Errno> {
        folder::rename(self.root, &from.name(self.module), &to.name(self.module))
    }

    pub(super) fn erase_draft(&self) -> Result<(), Errno> {
        match self.exists(Entry::Draft)? {
            true => erase_in(self.root, &Entry::Draft.name(self.module)),
            false => Ok(()),
        }
    }

    /// Opens the live folder, and makes it if it is absent. No switch is under way.
    pub(super) fn open_live(&self) -> Result<Fd, Errno> {
        if !self.exists(Entry::Live)? {
            folder::make_folder(self.root, &Entry::Live.name(self.module), 0o700)?;
            folder::sync(self.root)?;
        }
        self.open(Entry::Live)
    }

    /// Copies the folder `from`, which lies at `place`, for a module that declares `version`. The copies
    /// of failed trials make room for it.
    fn make_draft(&self, place: Entry, from: Id, version: u32) -> Result<Id, Errno> {
        let has_files = !self.is_empty(place)?;
        if has_files {
            // The loop cannot feed a watchdog meanwhile. Its next feeding brings the usual limit back.
            let _ = notify::send(format_args!("EXTEND_TIMEOUT_USEC=3600000000"));
        }
        let serial = next_serial(self.root)?;
        let tried = |entry| matches!(entry, Entry::Tried(_)).then_some(entry);
        self.erase_draft()?;
        while let Some(copy) = self.find(tried)? {
            self.rename(copy, Entry::Draft)?;
            self.erase_draft()?;
        }
        tree::copy(
            &self.open(place)?,
            self.root,
            &Entry::Draft.name(self.module),
        )?;
        if has_files {
            // Some file systems tell only now that they are full.
            folder::sync_file_system(self.root)?;
        }
        Ok(Id {
            version,
            serial,
            parent: from.serial,
        })
    }

    /// Makes the live folder one for `version`: a parked one if that fits, and otherwise a copy.
    /// After an error, call [`History::undo`].
    ///
    /// `committed` is the serial of the folder that a committed release has. If that release has given
    /// way, an older folder is live, and the history goes on from the release's.
    pub(super) fn begin(&self, version: u32, committed: Option<u32>) -> Result<(), Errno> {
        let marker = self.marker()?;
        let at = marker.map_or(Id::FIRST, |marker| marker.at);
        let waiting = match committed {
            Some(serial) if serial > at.serial => self.parked(serial)?,
            _ => None,
        };
        let (place, from) = waiting.map_or((Entry::Live, at), |id| (Entry::Parked(id), id));
        let fits = |id: Id| id.version == version;
        let parked = (waiting.filter(|&id| fits(id)))
            .or(self.original(from, &fits)?)
            .or(self.original(at, &fits)?);
        let (source, to) = match parked {
            Some(id) => (Entry::Parked(id), id),
            None => (Entry::Draft, self.make_draft(place, from, version)?),
        };
        let switch = Marker {
            at,
            to: Some(to),
            is_copying: parked.is_none(),
        };
        let settled = Entry::Marker(Marker::at(at));
        if marker.is_none() {
            let flags = libc::O_WRONLY | libc::O_CREAT;
            folder::open(self.root, &settled.name(self.module), flags, 0o644)?;
        }
        // Or `undo` would take that for the live folder.
        if self.exists(Entry::Parked(at))? {
            return Err(Errno(libc::EEXIST));
        }
        self.rename(settled, Entry::Marker(switch))?;
        self.rename(Entry::Live, Entry::Parked(at))?;
        self.rename(source, Entry::Live)
    }

    /// Makes a switch count, with all that the module has converted.
    pub(super) fn confirm(&self) -> Result<(), Errno> {
        let marker = self.state()?;
        let Some(to) = marker.to else {
            return folder::sync(self.root);
        };
        if marker.is_copying && self.found_version()?.is_some() {
            folder::sync_file_system(self.root)?;
        }
        self.rename(Entry::Marker(marker), Entry::Marker(Marker::at(to)))
    }

    /// Takes back a switch that has not been confirmed, however far it or an earlier `undo` came.
    pub(super) fn undo(&self) -> Result<(), Errno> {
        let marker = self.state()?;
        if let Some(to) = marker.to {
            let old = Entry::Parked(marker.at);
            if self.exists(old)? {
                if self.exists(Entry::Live)? {
                    self.erase_draft()?;
                    let home = match marker.is_copying {
                        true => Entry::Draft,
                        false => Entry::Parked(to),
                    };
                    self.rename(Entry::Live, home)?;
                }
                self.rename(old, Entry::Live)?;
            }
            self.rename(Entry::Marker(marker), Entry::Marker(Marker::at(marker.at)))?;
        }
        // A draft that stays does no harm, and is erased next time.
        let _ = self.erase_draft();
        Ok(())
    }
}
