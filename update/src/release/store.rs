//! The disk's side of `install_dir`: writing the journal, and making and erasing releases' folders.

use super::attempt::{Key, reverted};
use core::fmt::Display;
use modreg::{Config, Error, error};
use modreg_dynload::image;
use modreg_linux::config::installed::{self, Name};
use modreg_linux::config::journal::{self, Entry, Journal, Origin, SLOT, State};
use modreg_linux::durable::{self, NewFile};
use modreg_linux::sys::{Errno, Files, Path, unpacking};

/// The start of the name of a folder that an install is filling.
pub(super) const INCOMING: &str = ".incoming";

/// `install_dir`, with its journal as that was when it was read.
pub(super) struct Store {
    dir: Path,
    pub(super) journal: Journal,
}

pub(super) fn about(path: &Path) -> impl Fn(Errno) -> Error {
    |errno| errno.about(path.as_str())
}

impl Store {
    pub(super) fn open(config: Config<'_>) -> Result<Self, Error> {
        let dir = installed::install_dir(config)
            .ok_or_else(|| error!(Denied, "no install_dir is set, so nothing can be installed"))?;
        let mut store = Self {
            dir: Path::concat(&[dir])?,
            journal: Journal::read(Files::default(), dir)?,
        };
        if store.journal.origin == Origin::Folders {
            store.journal = store.with_versions()?;
        }
        Ok(store)
    }

    /// The folders of modreg 0.2 tell no versions, so those come from the add-ons.
    fn with_versions(&self) -> Result<Journal, Error> {
        let mut journal = self.journal.successor()?;
        for entry in self.journal.entries() {
            let file = self.file(&entry, entry.members)?;
            let version = image::version_of(Files::default(), file.as_str()).unwrap_or_default();
            journal.push(&Entry {
                version: &version,
                ..entry
            })?;
        }
        Ok(journal)
    }

    pub(super) fn dir(&self) -> &str {
        self.dir.as_str()
    }

    pub(super) fn path(&self, inside: &dyn Display) -> Result<Path, Error> {
        Path::format(format_args!("{}/{inside}", self.dir()))
    }

    /// As the configuration spells it, with a slash at its end.
    pub(super) fn folder(&self, entry: &Entry<'_>) -> Result<Path, Error> {
        installed::folder(self.dir(), entry)
    }

    /// As the configuration spells it.
    pub(super) fn file(&self, entry: &Entry<'_>, member: &str) -> Result<Path, Error> {
        installed::file(self.dir(), entry, member)
    }

    pub(super) fn has_folder(&self, entry: &Entry<'_>) -> bool {
        let folder = self.path(&format_args!("{}/{}", entry.name, entry.number));
        folder.is_ok_and(|folder| folder.status().is_ok())
    }

    pub(super) fn get(&self, key: &Key) -> Option<Entry<'_>> {
        self.journal.entries().find(|entry| key.is(entry))
    }

    /// Steps through the names of the releases, also while the journal changes. Begin with an empty one.
    pub(super) fn name_after(&self, name: &str) -> Option<Name> {
        let names = self.journal.entries().map(|entry| entry.name);
        names.filter(|&other| other > name).min()?.try_into().ok()
    }

    /// The journal with each entry as `change` gives it. `None` leaves one out.
    pub(super) fn changed<'s>(
        &'s self,
        change: &mut dyn FnMut(Entry<'s>) -> Option<Entry<'s>>,
    ) -> Result<Journal, Error> {
        let mut next = self.journal.successor()?;
        for entry in self.journal.entries().filter_map(change) {
            next.push(&entry)?;
        }
        Ok(next)
    }

    /// The journal in which the attempts that `goes` picks are reverted.
    pub(super) fn reverting(
        &self,
        goes: &dyn Fn(&Entry<'_>) -> bool,
        why: &str,
    ) -> Result<Journal, Error> {
        self.changed(&mut |it| Some(if goes(&it) { reverted(it, why) } else { it }))
    }

    /// Makes `next` the journal, and gives the one before. After an error that one counts still,
    /// unless the error says otherwise. Nothing is erased on the word of either until a sync succeeds.
    pub(super) fn write(&mut self, mut next: Journal) -> Result<Journal, Error> {
        next.sequence = self.journal.sequence.saturating_add(1);
        let slot = next.slot()?;
        next.origin = Origin::Slot(match self.journal.origin {
            Origin::Slot(current) => self.overwrite(current, slot.as_bytes())?,
            Origin::Folders | Origin::Damage => self.create(slot.as_bytes())?,
        });
        Ok(core::mem::replace(&mut self.journal, next))
    }

    /// Returns a slot that holds the new text. The other may be torn.
    fn overwrite(&self, current: usize, text: &[u8]) -> Result<usize, Error> {
        let path = self.path(&journal::FILE)?;
        let file = path.open(libc::O_WRONLY).map_err(about(&path))?;
        let put = |slot: usize, text| durable::overwrite(file.raw(), (slot * SLOT) as u32, text);
        let spare = 1 - current;
        // A process that was killed may have left the current slot in memory only.
        put(current, &[]).map_err(about(&path))?;
        if let Err(errno) = put(spare, text) {
            // The text may have arrived all the same, and must not count.
            let error = errno.about(path.as_str());
            let is_there = || {
                Journal::read(Files::default(), self.dir())
                    .is_ok_and(|it| it.sequence > self.journal.sequence)
            };
            return Err(match put(spare, &[0]).is_err() && is_there() {
                true => error!(
                    System,
                    "{error}; the change may count all the same: see releases"
                ),
                false => error,
            });
        }
        // This copy only guards against a sector that goes bad later.
        let _ = put(current, text);
        Ok(spare)
    }

    /// Writes every byte of the file, so that no later change needs a new block.
    fn create(&self, text: &[u8]) -> Result<usize, Error> {
        const ZEROS: [u8; 4096] = [0; _];
        let target = self.path(&journal::FILE)?;
        let draft = self.path(&format_args!("{}.new", journal::FILE))?;
        let _ = unpacking::erase(&draft);
        let file = NewFile::create(draft, 0o644)?;
        for _ in 0..2 {
            file.write(text)?;
            for done in (text.len()..SLOT).step_by(ZEROS.len()) {
                file.write(&ZEROS[..ZEROS.len().min(SLOT - done)])?;
            }
        }
        if target.status().is_ok_and(|it| it.is(libc::S_IFDIR)) {
            unpacking::erase(&target).map_err(about(&target))?;
        }
        let replaced = file.replace(&target);
        if replaced.is_err() && self.journal.origin == Origin::Folders {
            // It may have its name, and must not count.
            let _ = target.remove();
        }
        replaced.map(|()| 0)
    }

    /// A number for a new folder of the release `name`, at which nothing lies.
    pub(super) fn free_number(&self, name: &str) -> Result<u32, Error> {
        for number in self.journal.next_number..u32::MAX {
            let place = self.path(&format_args!("{name}/{number}"))?;
            if place.status().is_err() && place.target().is_err() {
                return Ok(number);
            }
        }
        Err(error!(Full, "install_dir has used up its numbers"))
    }

    /// Moves a folder that is whole on the disk to its place. The journal must name that already.
    /// No other folder is ever renamed, since overlayfs cannot rename one that came with the image.
    pub(super) fn publish(&self, from: &Path, entry: &Entry<'_>) -> Result<(), Error> {
        let parent = self.path(&entry.name)?;
        if !parent.status().is_ok_and(|it| it.is(libc::S_IFDIR)) {
            let _ = parent.remove();
            parent.make_folder().map_err(about(&parent))?;
        }
        durable::sync_folder(&self.path(&".")?)?;
        let place = self.path(&format_args!("{}/{}", entry.name, entry.number))?;
        durable::rename(from, &place)
    }

    /// Erases the folders of the journal's releases that nothing needs, and those of installs that
    /// have died. What stays by mishap does no harm, and goes the next time.
    pub(super) fn tidy(&self, config: Config<'_>) {
        // Only a journal that is on the disk may decide what goes.
        let is_synced = |path: Path| unpacking::sync(&path).is_ok();
        if matches!(self.journal.origin, Origin::Slot(_))
            && self.path(&journal::FILE).is_ok_and(is_synced)
            && self.path(&".").is_ok_and(is_synced)
        {
            let mut name = Name::new();
            while let Some(next) = self.name_after(&name) {
                name = next;
                self.tidy_release(config, &name);
            }
        }
        self.erase_dead_installs();
    }

    /// This needs no claim, since a living install has locked its folder.
    pub(super) fn erase_dead_installs(&self) {
        erase_in(self.dir(), &|name, path| {
            let is_locked = || path.open_to_read().is_ok_and(|it| it.lock_is_taken());
            name.starts_with(INCOMING) && !is_locked()
        });
    }

    fn tidy_release(&self, config: Config<'_>, name: &str) {
        let Ok(parent) = self.path(&name) else { return };
        let is_needed = |number| {
            let mut own = self.journal.entries().filter(|it| it.name == name);
            own.any(|it| it.number == number && it.state != State::Reverted)
                || installed::chosen(config, name) == Some(number)
        };
        // modreg 0.2 filled `new` and emptied `old`.
        erase_in(parent.as_str(), &|folder, _| {
            let number = journal::folder_number(folder.as_bytes());
            number.map_or(matches!(folder, "new" | "old"), |it| !is_needed(it))
        });
        let _ = parent.remove_folder();
    }
}

/// Erases what `is_garbage` picks in a folder, by its name and its path.
fn erase_in(folder: &str, is_garbage: &dyn Fn(&str, &Path) -> bool) {
    let Ok(Some(listing)) = Files::default().find(folder) else {
        return;
    };
    let _ = listing.list(&mut |name| {
        let name = core::str::from_utf8(name).unwrap_or(".");
        let path = Path::format(format_args!("{folder}/{name}"));
        if let Some(path) = path.ok().filter(|path| is_garbage(name, path)) {
            let _ = unpacking::erase(&path);
        }
    });
}
