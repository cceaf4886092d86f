//! Where `dlopen` would find a name without a slash. Not part of the interface.

use super::library::Library;
use modreg_linux::sys::Path;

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
