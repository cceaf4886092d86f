//! Sealed copies: files in memory that nothing can change, and that `dlopen` reaches through `/proc`.

use crate::sys::{self, Errno, Fd, Path};
use modreg::{Error, error};

/// gdb hangs on `/proc/self`, which for it is another process.
pub(crate) fn proc_path(fd: i32) -> Result<Path, Error> {
    Path::format(format_args!("/proc/{}/fd/{}", sys::process_id(), fd))
}

/// Shows the contents of a file to `visit`, piece by piece, with each piece's offset.
pub(crate) fn each_chunk(
    fd: i32,
    visit: &mut dyn FnMut(&[u8], u64) -> Result<(), Errno>,
) -> Result<(), Errno> {
    let (mut chunk, mut at) = ([0; 8192], 0);
    // Bounded, for a file that grows as fast as it is read.
    while at <= crate::MAX_ADDON_FILE as u64 {
        let count = sys::read_at(fd, &mut chunk, at)?;
        visit(&chunk[..count], at)?;
        if count < chunk.len() {
            return Ok(());
        }
        at += count as u64;
    }
    Err(Errno(libc::EFBIG))
}

/// A sealed file that holds what `fill` writes to its descriptor.
#[allow(unsafe_code)]
pub(crate) fn create(
    name: &str,
    fill: &mut dyn FnMut(i32) -> Result<(), Errno>,
) -> Result<Fd, Error> {
    const MFD_EXEC: u32 = 0x10;
    let unavailable =
        |what, errno: Errno| error!(System, "no sealed copy can be made: {}: {errno}", what);
    let label = Path::new(name.get(..name.len().min(64)).unwrap_or("addon"))?;
    let make = |flags: u32| {
        // SAFETY: the name ends in a NUL.
        Fd::new(unsafe {
            libc::syscall(
                libc::SYS_memfd_create,
                label.as_ptr(),
                flags | libc::MFD_CLOEXEC | libc::MFD_ALLOW_SEALING,
            )
        } as i32)
    };
    // Kernels before 6.3 do not know the flag, and later ones may need it.
    let copy = make(MFD_EXEC)
        .or_else(|_| make(0))
        .map_err(|errno| unavailable("memfd_create", errno))?;
    fill(copy.raw()).map_err(|errno| unavailable("copying", errno))?;
    let seals = libc::F_SEAL_SEAL | libc::F_SEAL_SHRINK | libc::F_SEAL_GROW | libc::F_SEAL_WRITE;
    // SAFETY: no pointer is passed.
    Errno::check(unsafe { libc::fcntl(copy.raw(), libc::F_ADD_SEALS, seals) })
        .map_err(|errno| unavailable("sealing", errno))?;
    // In a PID namespace with another's /proc, that path would be some other process's file.
    let identity = |status: libc::stat64| (status.st_dev, status.st_ino);
    match proc_path(copy.raw())?.stat().map(identity) {
        Ok(found) if Ok(found) == copy.stat().map(identity) => Ok(copy),
        found => Err(unavailable(
            "/proc is not mounted for this process",
            found.err().unwrap_or(Errno(libc::ESRCH)),
        )),
    }
}

pub(crate) fn copy(original: &Fd, name: &str) -> Result<Fd, Error> {
    create(name, &mut |copy| {
        each_chunk(original.raw(), &mut |chunk, _| sys::write_all(copy, chunk))
    })
}

pub(crate) static CHECKSUM: crc::Crc<u64> = crc::Crc::<u64>::new(&crc::CRC_64_XZ);

/// Tells versions apart. It is no defence against forgery.
pub(crate) fn fingerprint(fd: i32) -> Result<u64, Error> {
    let mut digest = CHECKSUM.digest();
    let read = each_chunk(fd, &mut |chunk, _| {
        digest.update(chunk);
        Ok(())
    });
    read.map(|()| digest.finalize())
        .map_err(|errno| errno.about("read"))
}

/// Whether two files of one size hold the same bytes.
pub(crate) fn identical(a: i32, b: i32) -> bool {
    let mut other = [0; 8192];
    let mut compare = |chunk: &[u8], at| match sys::read_at(b, &mut other, at)? {
        count if other[..count] == *chunk => Ok(()),
        _ => Err(Errno(0)),
    };
    each_chunk(a, &mut compare).is_ok()
}
