//! Where `dlopen` would find a name without a slash. Not part of the interface.

use super::library::{self, Library};
use modreg::text::folder;
use modreg_linux::sys::Path;

/// The system's own folders, beside the one that holds the C library. Their libraries belong to the image.
pub const FOLDERS: [&str; 5] = ["/lib", "/usr/lib", "/lib64", "/usr/lib64", "/usr/local/lib"];

fn lies_in(path: &Path, place: &str) -> bool {
    let identity = |folder: &str| Some(Path::concat(&[folder]).ok()?.status().ok()?.identity);
    identity(folder(path.as_str())).is_some_and(|own| identity(place) == Some(own))
}

/// Which of [`FOLDERS`] the file lies directly in.
pub(super) fn folder_of(path: &Path) -> Option<&'static str> {
    FOLDERS.into_iter().find(|place| lies_in(path, place))
}

/// Whether the file lies directly in one of the system's own folders.
pub(super) fn holds(path: &Path) -> bool {
    folder_of(path).is_some()
        || library::libc_path().is_some_and(|libc| lies_in(path, folder(libc.as_str())))
}

/// Looks along the program's run path, `LD_LIBRARY_PATH` and the system's folders. Only glibc tells them.
pub fn find_in_folders(name: &str) -> Option<Path> {
    Library::program()?.search_folders(&|folder| {
        Path::literal(format_args!("{folder}/{name}"))
            .ok()
            .filter(|path| path.status().is_ok())
    })
}

/// Only `dlopen` knows the other places, such as its cache. So this opens the library, unchecked,
/// and leaves it open.
///
/// # Safety
/// The constructors of whatever it finds are sound.
#[allow(unsafe_code)]
pub unsafe fn find_by_opening(name: &str) -> Option<Path> {
    let name = Path::concat(&[name]).ok()?;
    // SAFETY: the caller's promise.
    unsafe { Library::open(&name, true) }.ok()?.path()
}
