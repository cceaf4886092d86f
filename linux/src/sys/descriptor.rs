//! Open files.

use super::errno::{Errno, retry};
use super::status::Status;
use core::ffi::CStr;
use core::sync::atomic::{AtomicBool, AtomicPtr, Ordering::SeqCst};
use modreg::{Descriptor, Error, error};

/// The `fn(i32)` that closes marked descriptors. It is null until there has been one.
static CLOSER: AtomicPtr<()> = AtomicPtr::new(core::ptr::null_mut());
/// By number. Any higher number counts as marked, once there is a closer.
static IS_MARKED: [AtomicBool; 4096] = [const { AtomicBool::new(false) }; _];

fn closer() -> Option<fn(i32)> {
    // SAFETY: it is null, or `close_elsewhere` made it from such a function.
    unsafe { core::mem::transmute(CLOSER.load(SeqCst)) }
}

/// Has `close` close this descriptor when its `Fd` is dropped, unless its file is in memory.
pub(super) fn close_elsewhere(fd: i32, close: fn(i32)) {
    // SAFETY: no pointer is passed.
    if unsafe { libc::fcntl(fd, libc::F_GET_SEALS) } < 0 {
        CLOSER.store(close as *mut (), SeqCst);
        if let Some(mark) = IS_MARKED.get(fd as usize) {
            mark.store(true, SeqCst);
        }
    }
}

/// An open descriptor.
pub struct Fd(i32);

impl Fd {
    /// Owns the result of a call that opens a descriptor.
    pub fn new(result: i32) -> Result<Self, Errno> {
        Errno::check(result).map(Self)
    }

    /// Another descriptor for the same open file, above the standard ones.
    pub fn duplicate(fd: i32) -> Result<Self, Errno> {
        // SAFETY: no pointer is passed.
        let copy =
            Self::new(unsafe { libc::fcntl(fd, libc::F_DUPFD_CLOEXEC, libc::STDERR_FILENO + 1) })?;
        // Even a module's own descriptor may be a copy of a marked one.
        if let Some(close) = closer() {
            close_elsewhere(copy.0, close);
        }
        Ok(copy)
    }

    /// The same open file under a number that nothing prints to. One is free once a standard stream is closed.
    pub fn above_standard(self) -> Result<Self, Errno> {
        match self.0 > libc::STDERR_FILENO {
            true => Ok(self),
            false => Self::duplicate(self.0),
        }
    }

    /// The reading and the writing end of a pipe that never blocks.
    pub fn pipe() -> Result<(Self, Self), Errno> {
        let mut ends = [-1; 2];
        // SAFETY: the pointer is to two descriptors.
        Errno::check(unsafe {
            libc::pipe2(ends.as_mut_ptr(), libc::O_CLOEXEC | libc::O_NONBLOCK)
        })?;
        Ok((Self(ends[0]), Self(ends[1])))
    }

    /// A counter that is readable while it is not zero.
    pub fn event() -> Result<Self, Errno> {
        // SAFETY: no pointer is passed.
        Self::new(unsafe { libc::eventfd(0, libc::EFD_CLOEXEC | libc::EFD_NONBLOCK) })
    }

    /// A file in memory that can be sealed and run.
    pub fn in_memory(label: &CStr) -> Result<Self, Errno> {
        const MFD_EXEC: u32 = 0x10;
        let make = |flags: u32| {
            let flags = flags | libc::MFD_CLOEXEC | libc::MFD_ALLOW_SEALING;
            // SAFETY: the label is a C string.
            Self::new(
                unsafe { libc::syscall(libc::SYS_memfd_create, label.as_ptr(), flags) } as i32,
            )
        };
        // Kernels before 6.3 do not know the flag, and later ones may need it.
        make(MFD_EXEC).or_else(|_| make(0))
    }

    /// Lets nothing change a file in memory any more.
    pub fn seal(&self) -> Result<(), Errno> {
        let seals =
            libc::F_SEAL_SEAL | libc::F_SEAL_SHRINK | libc::F_SEAL_GROW | libc::F_SEAL_WRITE;
        // SAFETY: no pointer is passed.
        Errno::check(unsafe { libc::fcntl(self.0, libc::F_ADD_SEALS, seals) }).map(drop)
    }

    pub fn raw(&self) -> i32 {
        self.0
    }

    /// The descriptor as a value.
    pub fn lend(&self) -> Descriptor<'_> {
        // SAFETY: this owns it.
        unsafe { Descriptor::lent(self.0) }
    }

    pub fn is_open(fd: i32) -> bool {
        // SAFETY: no pointer is passed.
        unsafe { libc::fcntl(fd, libc::F_GETFD) >= 0 }
    }

    pub fn leak(self) -> i32 {
        core::mem::ManuallyDrop::new(self).0
    }

    pub fn status(&self) -> Result<Status, Errno> {
        Status::of(self.0)
    }

    /// The status of a regular file of at most `limit` bytes.
    pub fn regular(&self, limit: usize) -> Result<Status, Error> {
        match self.status() {
            Ok(status) if !status.is(libc::S_IFREG) => Err(error!(Invalid, "not a regular file")),
            Ok(status) if status.size > limit as u64 => {
                Err(error!(Invalid, "larger than the limit of {limit} bytes"))
            }
            status => status.map_err(|errno| errno.about("fstat")),
        }
    }

    /// Takes the lock of a file or folder until this is closed. Gives whether another holds it.
    pub fn lock_is_taken(&self) -> bool {
        // SAFETY: no pointer is passed.
        Errno::check(unsafe { libc::flock(self.0, libc::LOCK_EX | libc::LOCK_NB) })
            == Err(Errno(libc::EWOULDBLOCK))
    }

    /// Claims a file for this process, and not for its children. Gives false if another has it.
    pub fn claim(&self) -> bool {
        // SAFETY: no pointer is passed.
        let claimed = Errno::check(unsafe { libc::lockf(self.0, libc::F_TLOCK, 0) });
        !matches!(claimed, Err(Errno(libc::EAGAIN | libc::EACCES)))
    }

    /// Whether another process has made a [`Fd::claim`] on the file.
    pub fn is_claimed(&self) -> bool {
        // SAFETY: no pointer is passed.
        let tested = Errno::check(unsafe { libc::lockf(self.0, libc::F_TEST, 0) });
        matches!(tested, Err(Errno(libc::EAGAIN | libc::EACCES)))
    }

    /// Reads on until `pick` takes a line. Of a longer line it is shown the first 1024 bytes.
    pub fn find_line<T>(&self, pick: &mut dyn FnMut(&[u8]) -> Option<T>) -> Option<T> {
        let mut start = heapless::Vec::<u8, 1024>::new();
        let mut chunk = [0; 1024];
        while let count @ 1.. = read(self.0, &mut chunk).ok()? {
            for &byte in &chunk[..count] {
                if byte != b'\n' {
                    let _ = start.push(byte);
                } else if let Some(found) = pick(&start) {
                    return Some(found);
                } else {
                    start.clear();
                }
            }
        }
        pick(&start)
    }

    /// Shows each name in this folder to `visit`. `readdir` would allocate.
    pub fn list(&self, visit: &mut dyn FnMut(&[u8])) -> Result<(), Errno> {
        /// A record ends its header with its own length and a byte of type. Its name follows.
        const HEADER: usize = 19;
        let mut buffer = [0u8; 4096];
        // SAFETY: no pointer is passed.
        unsafe { libc::lseek(self.0, 0, libc::SEEK_SET) };
        // SAFETY: the length is the slice's.
        let fill = |to: &mut [u8]| unsafe {
            libc::syscall(libc::SYS_getdents64, self.0, to.as_mut_ptr(), to.len())
        };
        while let count @ 1.. = retry(|| fill(&mut buffer) as isize)? {
            let mut rest = buffer.get(..count).unwrap_or(&[]);
            while let Some(&[.., first, second, _type]) = rest.first_chunk::<HEADER>()
                && let Some((record, later)) =
                    rest.split_at_checked(HEADER.max(u16::from_ne_bytes([first, second]).into()))
            {
                visit(CStr::from_bytes_until_nul(&record[HEADER..]).map_or(&[], CStr::to_bytes));
                rest = later;
            }
        }
        Ok(())
    }
}

impl Drop for Fd {
    fn drop(&mut self) {
        let mark = IS_MARKED.get(self.0 as usize);
        match closer().filter(|_| mark.is_none_or(|mark| mark.swap(false, SeqCst))) {
            Some(close) => close(self.0),
            // SAFETY: this owns the descriptor.
            None => _ = unsafe { libc::close(self.0) },
        }
    }
}

pub fn read(fd: i32, bytes: &mut [u8]) -> Result<usize, Errno> {
    // SAFETY: the length is the slice's.
    retry(|| unsafe { libc::read(fd, bytes.as_mut_ptr().cast(), bytes.len()) })
}

/// Fills `bytes` from `offset`, as far as the file goes.
pub fn read_at(fd: i32, bytes: &mut [u8], offset: u64) -> Result<usize, Errno> {
    // SAFETY: the length is the slice's.
    unsafe { read_raw(fd, bytes.as_mut_ptr(), bytes.len(), offset) }
}

/// Replaces `bytes` with up to `most` from `offset`. Unlike an array, a vector need not be zeroed first.
pub fn refill(
    fd: i32,
    bytes: &mut heapless::VecView<u8>,
    offset: u64,
    most: usize,
) -> Result<(), Errno> {
    bytes.clear();
    // SAFETY: the length is within the capacity, and `read_raw` says how much of it was written.
    unsafe {
        let count = read_raw(fd, bytes.as_mut_ptr(), bytes.capacity().min(most), offset)?;
        bytes.set_len(count);
    }
    Ok(())
}

/// # Safety
/// `length` bytes at `to` may be written.
#[inline(never)]
unsafe fn read_raw(fd: i32, to: *mut u8, length: usize, offset: u64) -> Result<usize, Errno> {
    let mut done = 0;
    while done < length {
        let at = (offset + done as u64) as i64;
        // SAFETY: the rest of the caller's bytes.
        match retry(|| unsafe { libc::pread64(fd, to.add(done).cast(), length - done, at) })? {
            0 => break,
            count => done += count,
        }
    }
    Ok(done)
}

/// One write, as a sysfs attribute and a shared log both need.
pub fn write(fd: i32, bytes: &[u8]) -> Result<usize, Errno> {
    // SAFETY: the length is the slice's.
    retry(|| unsafe { libc::write(fd, bytes.as_ptr().cast(), bytes.len()) })
}

pub fn write_all(fd: i32, mut bytes: &[u8]) -> Result<(), Errno> {
    while !bytes.is_empty() {
        bytes = bytes.get(write(fd, bytes)?..).unwrap_or(&[]);
    }
    Ok(())
}

pub fn write_all_at(fd: i32, mut bytes: &[u8], mut offset: u32) -> Result<(), Errno> {
    while !bytes.is_empty() {
        // SAFETY: the length is the slice's.
        let count = retry(|| unsafe {
            libc::pwrite64(fd, bytes.as_ptr().cast(), bytes.len(), offset.into())
        })?;
        bytes = bytes.get(count..).unwrap_or(&[]);
        offset += count as u32;
    }
    Ok(())
}

/// Returns once the file is on the disk. Some file systems cannot say so of a folder.
pub(crate) fn sync(fd: i32) -> Result<(), Errno> {
    // SAFETY: no pointer is passed.
    match Errno::check(unsafe { libc::fsync(fd) }) {
        Err(Errno(libc::EINVAL)) | Ok(_) => Ok(()),
        Err(errno) => Err(errno),
    }
}

/// Makes `fd`, which is the caller's own, another descriptor for the file of `other`.
pub fn redirect(fd: i32, other: i32) -> Result<(), Errno> {
    // SAFETY: no pointer is passed.
    Errno::check(unsafe { libc::dup3(other, fd, libc::O_CLOEXEC) }).map(drop)
}
