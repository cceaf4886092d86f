//! Bytes in a sealed file in memory: one side writes them, and any other maps them without a copy.

use super::descriptor::{Fd, write_all};
use super::errno::Errno;
use super::process;
use super::status::Status;
use core::ptr::{NonNull, null_mut};
use modreg::{Descriptor, Error, error};

/// Bytes that nothing can change any more, behind a descriptor. Pass it as an argument or a result of type `h`.
///
/// ```
/// use modreg_linux::{Mapping, SealedBuffer};
///
/// let frame = SealedBuffer::filled(640 * 480, |pixels| pixels.fill(7))?;
/// let pixels = Mapping::new(frame.lend(), 1 << 20)?;
/// assert_eq!((pixels.len(), pixels[0]), (640 * 480, 7));
/// # Ok::<(), modreg::Error>(())
/// ```
pub struct SealedBuffer(Fd);

fn about(errno: Errno) -> Error {
    errno.about("a sealed buffer")
}

/// A file in memory that is yet to be sealed.
#[doc(hidden)]
pub struct Unsealed {
    file: Fd,
    /// How much more may be written before the kernel would raise `SIGXFSZ`.
    room: u64,
}

impl Unsealed {
    pub fn new() -> Result<Self, Errno> {
        const MFD_NOEXEC_SEAL: u32 = 8;
        let make = |flags: u32| {
            let flags = flags | libc::MFD_CLOEXEC | libc::MFD_ALLOW_SEALING;
            // SAFETY: the label is a C string.
            Fd::new(
                unsafe { libc::syscall(libc::SYS_memfd_create, c"modreg".as_ptr(), flags) } as i32,
            )
        };
        Ok(Self {
            // Kernels before 6.3 do not know the flag, and later ones may need it.
            file: make(MFD_NOEXEC_SEAL).or_else(|_| make(0))?,
            room: process::file_size_limit(),
        })
    }

    fn grow(&mut self, length: usize) -> Result<(), Errno> {
        self.room = (self.room.checked_sub(length as u64)).ok_or(Errno(libc::EFBIG))?;
        Ok(())
    }

    pub fn append(&mut self, bytes: &[u8]) -> Result<(), Errno> {
        self.grow(bytes.len())?;
        write_all(self.file.raw(), bytes)
    }

    pub fn seal(self) -> Result<Fd, Errno> {
        self.file.seal().map(|()| self.file)
    }
}

impl SealedBuffer {
    /// One that holds a copy of `bytes`.
    ///
    /// # Errors
    /// `System` if there is no memory or no free descriptor.
    pub fn new(bytes: &[u8]) -> Result<Self, Error> {
        let mut unsealed = Unsealed::new().map_err(about)?;
        unsealed.append(bytes).map_err(about)?;
        // SAFETY: no pointer is passed.
        unsafe { libc::lseek(unsealed.file.raw(), 0, libc::SEEK_SET) };
        unsealed.seal().map(Self).map_err(about)
    }

    /// One of `length` bytes, which are zeros until `fill` has written them in place.
    ///
    /// # Errors
    /// As for [`SealedBuffer::new`].
    pub fn filled(length: usize, fill: impl FnOnce(&mut [u8])) -> Result<Self, Error> {
        let mut unsealed = Unsealed::new().map_err(about)?;
        unsealed.grow(length).map_err(about)?;
        let fd = unsealed.file.raw();
        // With its pages taken now, no write to the mapping can fault.
        // SAFETY: no pointer is passed.
        while length > 0 && unsafe { libc::fallocate64(fd, 0, 0, length as _) } != 0 {
            if Errno::last() != Errno(libc::EINTR) {
                return Err(about(Errno::last()));
            }
        }
        let access = libc::PROT_READ | libc::PROT_WRITE;
        // A page that is never touched would still count as a hole, which `populate` may refuse.
        let kind = libc::MAP_SHARED | libc::MAP_POPULATE;
        let pages = Mapping::map(fd, length, access, kind).map_err(about)?;
        // SAFETY: nothing else has the file yet. A child that kept the mapping would prevent the seal.
        unsafe {
            libc::madvise(pages.start.as_ptr().cast(), length, libc::MADV_DONTFORK);
            fill(core::slice::from_raw_parts_mut(
                pages.start.as_ptr(),
                length,
            ));
        }
        drop(pages);
        unsealed.seal().map(Self).map_err(about)
    }

    /// The buffer as an argument. To return it without `std`, pass this to `Setup::hold`.
    pub fn lend(&self) -> Descriptor<'_> {
        self.0.lend()
    }
}

#[cfg(feature = "std")]
impl From<SealedBuffer> for std::os::fd::OwnedFd {
    fn from(buffer: SealedBuffer) -> Self {
        // SAFETY: the buffer gives up its descriptor.
        unsafe { std::os::fd::FromRawFd::from_raw_fd(buffer.0.leak()) }
    }
}

/// The bytes of a sealed buffer. Whoever made it cannot change them, and reading them never faults.
/// They stay after the descriptor is closed.
pub struct Mapping {
    start: NonNull<u8>,
    length: usize,
}

// SAFETY: the bytes never change.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

/// Whether a file is in ordinary memory, and can neither be written nor shrink.
fn is_sealed(fd: i32) -> bool {
    const NEEDED: i32 = libc::F_SEAL_WRITE | libc::F_SEAL_SHRINK | libc::F_SEAL_GROW;
    const TMPFS_MAGIC: u32 = 0x0102_1994;
    // SAFETY: all zeros are a valid `statfs`, and the one pointer is to that.
    unsafe {
        let seals = libc::fcntl(fd, libc::F_GET_SEALS);
        let mut system: libc::statfs64 = core::mem::zeroed();
        // A file of huge pages has seals too, and faults when none is left.
        seals >= 0
            && seals & NEEDED == NEEDED
            && libc::fstatfs64(fd, &mut system) == 0
            && system.f_type as u32 == TMPFS_MAGIC
    }
}

impl Mapping {
    /// Maps a buffer of at most `limit` bytes. With `std`, a `BorrowedFd` will do.
    ///
    /// # Errors
    /// `Arguments` unless it is a `memfd` that is sealed against writing, shrinking and growing, and
    /// within `limit`. `System` if there is no memory or address space for it.
    pub fn new<'a>(buffer: impl Into<Descriptor<'a>>, limit: usize) -> Result<Self, Error> {
        Self::of(buffer.into().number().unwrap_or(-1), limit)
    }

    fn of(fd: i32, limit: usize) -> Result<Self, Error> {
        // The seals come first, since until then the size may change.
        if !is_sealed(fd) {
            return Err(error!(
                Arguments,
                "the descriptor is no sealed buffer: it must be a memfd with F_SEAL_WRITE, F_SEAL_SHRINK and F_SEAL_GROW"
            ));
        }
        let size = Status::of(fd).map_err(about)?.size;
        if size > limit.min(isize::MAX as usize) as u64 {
            return Err(error!(
                Arguments,
                "a sealed buffer of {size} bytes is over the limit of {limit}"
            ));
        }
        // Before Linux 6.7, no shared mapping of a sealed file is allowed.
        let pages =
            Self::map(fd, size as usize, libc::PROT_READ, libc::MAP_PRIVATE).map_err(about)?;
        pages.populate(fd).map_err(about)?;
        Ok(pages)
    }

    fn map(fd: i32, length: usize, access: i32, kind: i32) -> Result<Self, Errno> {
        let start = match length {
            0 => NonNull::<u8>::dangling().as_ptr().cast(),
            // SAFETY: it asks for new addresses.
            _ => unsafe { libc::mmap(null_mut(), length, access, kind, fd, 0) },
        };
        let start = NonNull::new(start.cast()).filter(|_| start != libc::MAP_FAILED);
        Ok(Self {
            start: start.ok_or_else(Errno::last)?,
            length,
        })
    }

    /// Reading a hole takes a page, and raises `SIGBUS` if there is none. So this fills the holes
    /// now or, before Linux 5.14, refuses a file that has one.
    fn populate(&self, fd: i32) -> Result<(), Errno> {
        const MADV_POPULATE_READ: i32 = 22;
        if self.length == 0 {
            return Ok(());
        }
        // SAFETY: these are its own pages, and their contents stay.
        match Errno::check(unsafe {
            libc::madvise(self.start.as_ptr().cast(), self.length, MADV_POPULATE_READ)
        }) {
            Err(Errno(libc::EINVAL)) => {}
            filled => return filled.map(drop),
        }
        // SAFETY: no pointer is passed.
        let seek = |offset, whence| unsafe { libc::lseek64(fd, offset, whence) };
        let position = seek(0, libc::SEEK_CUR);
        let hole = seek(0, libc::SEEK_HOLE);
        seek(position, libc::SEEK_SET);
        (hole == self.length as i64)
            .then_some(())
            .ok_or(Errno(libc::ENODATA))
    }
}

impl core::ops::Deref for Mapping {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: this owns a mapping of that length, of a file that cannot change.
        unsafe { core::slice::from_raw_parts(self.start.as_ptr(), self.length) }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        if self.length > 0 {
            // SAFETY: this owns the pages.
            unsafe { libc::munmap(self.start.as_ptr().cast(), self.length) };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_buffer_that_is_filled_in_part_has_no_hole() {
        let buffer = SealedBuffer::filled(1 << 20, |bytes| bytes[0] = 1);
        let buffer = buffer.ok().unwrap();
        // SAFETY: no pointer is passed.
        let hole = unsafe { libc::lseek64(buffer.0.raw(), 0, libc::SEEK_HOLE) };
        assert_eq!(hole, 1 << 20);
    }
}
