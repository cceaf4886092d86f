//! The folders that are kept beside the live ones, and what the releases record of them.

use super::history::{History, next_serial, open_root};
use super::names::{Entry, Id};
use modreg::{Config, Error, FolderUser, error};
use modreg_linux::config::journal::{Journal, Origin, State};
use modreg_linux::config::{installed, state};
use modreg_linux::sys::{Errno, Files, Path};

/// A data folder that its module is not using.
#[derive(Clone, Copy)]
pub struct Kept<'a> {
    /// Where it lies.
    pub path: &'a str,
    /// The data version of its files.
    pub version: u32,
    /// A rollback to that data version would return to it. Otherwise it is a copy that an earlier version has taken the place of.
    pub is_original: bool,
}

/// Shows `visit` each of a module's parked folders, oldest first, and whether the live one descends from it.
fn each_parked(history: &History<'_>, visit: &mut dyn FnMut(Entry, Id, bool)) -> Result<(), Errno> {
    let live = history.state()?.at;
    let mut floor = 0;
    loop {
        let mut next: Option<(Entry, Id)> = None;
        history.each(&mut |entry| {
            if let Entry::Parked(id) | Entry::Tried(id) = entry
                && id.serial >= floor
                && next.is_none_or(|(_, other)| id.serial < other.serial)
            {
                next = Some((entry, id));
            }
        })?;
        let Some((entry, id)) = next else {
            return Ok(());
        };
        floor = id.serial + 1;
        let is_original = history.original(live, &|other| other == id)?.is_some();
        visit(entry, id, is_original);
    }
}

/// Shows `visit` each folder that is kept for a module and holds anything, oldest first.
pub fn each_kept(config: Config<'_>, module: &str, visit: &mut dyn FnMut(Kept<'_>)) {
    let (Ok(top), Ok(root)) = (state::data_root(config), &open_root(config)) else {
        return;
    };
    let history = History { root, module };
    let _ = each_parked(&history, &mut |entry, id, is_original| {
        let name = entry.name(module);
        let path = Path::concat(&[top.as_str(), "/", name.to_str().unwrap_or("")]);
        if let Ok(path) = path
            && history.is_empty(entry) != Ok(true)
        {
            visit(Kept {
                path: path.as_str(),
                version: id.version,
                is_original,
            });
        }
    });
}

/// The serial of a module's live folder, for the journal to record. `None` if the module
/// has never had a data version.
pub fn live_serial(config: Config<'_>, module: &str) -> Option<u32> {
    let root = &open_root(config).ok()?;
    let marker = History { root, module }.marker().ok()??;
    Some(marker.to.unwrap_or(marker.at).serial)
}

/// What the journal has recorded of that for a module which is about to start: in the release that
/// its file is of, or else in the last one that was committed before.
///
/// Without the journal an installed add-on could go on from the wrong folder, so that is an error. The
/// image's add-ons are what runs then, and must start.
pub(super) fn committed_serial(user: &FolderUser<'_>) -> Result<Option<u32>, Error> {
    let Some(dir) = installed::install_dir(user.config) else {
        return Ok(None);
    };
    let own = user.path.and_then(|path| installed::place(dir, path));
    let journal = match Journal::read(Files::default(), dir) {
        Ok(journal) if journal.origin != Origin::Damage => journal,
        _ if own.is_none() => return Ok(None),
        Ok(_) => {
            return Err(error!(
                System,
                "{dir}: its journal is damaged, or cannot be read"
            ));
        }
        Err(error) => return Err(error),
    };
    let release = (journal.entries())
        .skip_while(|it| own.is_some_and(|own| own != (it.name, it.number)))
        .filter(|it| it.state == State::Committed || !it.folders.is_empty())
        .find(|it| it.has_member(user.name));
    Ok(release.and_then(|it| it.serial_of(user.name)))
}

/// Stands for this moment, before an install. See [`abandon`].
pub fn mark(config: Config<'_>) -> u32 {
    match open_root(config) {
        Err(Errno(libc::ENOENT)) => 1,
        root => root.and_then(|root| next_serial(&root)).unwrap_or(u32::MAX),
    }
}

/// Says that the trial which began at `mark` has gone back without a commit. The copies that it has
/// left then stay only until the module's next copy is made. Without this they stay for good.
pub fn abandon(config: Config<'_>, module: &str, mark: u32) {
    let Ok(root) = &open_root(config) else {
        return;
    };
    let history = History { root, module };
    if history.state().is_ok_and(|marker| marker.to.is_none()) {
        let _ = each_parked(&history, &mut |entry, id, is_original| {
            if entry == Entry::Parked(id) && id.serial >= mark && !is_original {
                let _ = history.rename(entry, Entry::Tried(id));
            }
        });
    }
}
