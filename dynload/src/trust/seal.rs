//! Sealed copies: files in memory that nothing can change, and that `dlopen` reaches through `/proc`.

use super::contents::each_chunk;
use core::fmt::{self, Display, Formatter, Write};
use modreg::{Error, error};
use modreg_linux::sys::{self, BadPath, Errno, Fd, Path, Status, process};

/// The folder of this process's descriptors. gdb hangs on `/proc/self`, which for it is another.
pub(crate) struct Descriptors;

impl Display for Descriptors {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "/proc/{}/fd", process::id())
    }
}

/// The plain path of a descriptor. A sealed copy goes by it, so that a debugger can read it.
pub(crate) fn proc_path(fd: i32) -> Result<Path, Error> {
    Path::literal(format_args!("{Descriptors}/{fd}"))
}

/// Whether `path`, under `/proc`, leads to the file of `status`. In a PID namespace with another's
/// `/proc`, it would lead to a descriptor of some other process.
pub(crate) fn check_reachable(path: &Path, status: &Status) -> Result<(), Errno> {
    let found = path.status()?;
    if found.identity == status.identity {
        Ok(())
    } else {
        Err(Errno(libc::ESRCH))
    }
}

/// A sealed file that holds the `size` bytes which `fill` writes to its descriptor.
pub(crate) fn create(
    name: &str,
    size: u64,
    fill: &mut dyn FnMut(i32) -> Result<(), Errno>,
) -> Result<Fd, Error> {
    const MAX_LABEL: usize = 64;
    let unavailable =
        |what: &str, errno: Errno| error!(System, "no sealed copy can be made: {what}: {errno}");
    if size > process::file_size_limit() {
        return Err(unavailable("ulimit -f", Errno(libc::EFBIG)));
    }
    let mut path = Path::default();
    path.set(&[name.get(..name.len().min(MAX_LABEL)).unwrap_or("addon")])?;
    let copy =
        Fd::in_memory(path.as_c_str()).map_err(|errno| unavailable("memfd_create", errno))?;
    fill(copy.raw()).map_err(|errno| unavailable("copying", errno))?;
    copy.seal().map_err(|errno| unavailable("sealing", errno))?;
    path.set(&[])?;
    write!(path, "{Descriptors}/{}", copy.raw()).map_err(|_| BadPath)?;
    copy.status()
        .and_then(|status| check_reachable(&path, &status))
        .map_err(|errno| unavailable("/proc is not mounted for this process", errno))?;
    Ok(copy)
}

pub(crate) fn copy(original: &Fd, size: u64, name: &str) -> Result<Fd, Error> {
    create(name, size, &mut |copy| {
        each_chunk(original.raw(), &mut |chunk, _| sys::write_all(copy, chunk))
    })
}
