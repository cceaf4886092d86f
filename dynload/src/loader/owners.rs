//! Which add-on brought which private library. The dynamic loader has one library of each name for
//! the whole process, so this record is the process's too.

use super::table::{File, Row};
use core::sync::atomic::{AtomicU32, Ordering::SeqCst};
use modreg::text::{folder, hash};
use modreg::{Error, error};
use modreg_linux::sys::Path;

const MAX_USES: usize = 256;

/// One add-on's use of one library, in hashes. A free one has no add-on.
struct Use {
    addon: AtomicU32,
    library: AtomicU32,
    folder: AtomicU32,
}

static USES: [Use; MAX_USES] = [const {
    Use {
        addon: AtomicU32::new(0),
        library: AtomicU32::new(0),
        folder: AtomicU32::new(0),
    }
}; MAX_USES];

/// Tells the folder of a file from others, however its path is spelt.
pub(super) fn folder_of(path: &Path) -> u32 {
    let status = Path::concat(&[folder(path.as_str()), "."]).map(|folder| folder.status());
    let [device, inode] = status
        .ok()
        .and_then(Result::ok)
        .unwrap_or_default()
        .identity;
    (inode ^ inode >> 32 ^ device.rotate_left(20)) as u32
}

fn uses_by(file: &File) -> impl Iterator<Item = &'static Use> + use<> {
    let addon = hash(file.name());
    USES.iter().filter(move |it| it.addon.load(SeqCst) == addon)
}

pub(super) fn has_libraries(file: &File) -> bool {
    uses_by(file).next().is_some()
}

/// Whether any add-on has come with a library. The first free place is always taken first.
pub(super) fn are_any() -> bool {
    USES[0].library.load(SeqCst) != 0
}

/// The folder from which the add-on has the library `name`, once for each of its versions.
pub(super) fn folders(file: &File, name: &str) -> impl Iterator<Item = u32> + use<> {
    let library = hash(name);
    uses_by(file)
        .filter(move |it| it.library.load(SeqCst) == library)
        .map(|it| it.folder.load(SeqCst))
}

/// The mapped add-ons that came with a library of this name.
pub(super) fn of<'a>(rows: &'a [Row], name: &'a str) -> impl Iterator<Item = File> + Clone {
    rows.iter()
        .filter(|row| row.is_mapped())
        .map(|row| row.file.get())
        .filter(move |file| folders(file, name).next().is_some())
}

/// Notes that the add-on has the library `name` from `folder`.
pub(super) fn record(file: &File, name: &str, folder: u32) -> Result<(), Error> {
    let addon = hash(file.name());
    let claim = |it: &&Use| it.addon.compare_exchange(0, addon, SeqCst, SeqCst).is_ok();
    let library = hash(name);
    let known = uses_by(file).find(|it| it.library.load(SeqCst) == library);
    let place = known.or_else(|| USES.iter().find(claim)).ok_or_else(|| {
        error!(
            Full,
            "the add-ons of one process use at most {MAX_USES} private libraries: isolate it"
        )
    })?;
    place.library.store(library, SeqCst);
    place.folder.store(folder, SeqCst);
    Ok(())
}

/// Forgets the libraries of an add-on of which no version is mapped.
pub(super) fn forget(file: &File) {
    uses_by(file).for_each(|it| it.addon.store(0, SeqCst));
}
