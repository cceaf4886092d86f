//! Safe wrappers for the system calls that the modreg crates share. Not part of the interface.
//!
//! Unsafe: calls libc, with pointers that come from slices and NUL-terminated buffers. Nothing here
//! allocates, and all but the formatting of an `Errno` may run in a signal handler.
#![allow(unsafe_code, missing_docs)]

use core::ffi::{CStr, c_char};
use core::fmt::{self, Display, Write};
use core::mem::MaybeUninit;
use modreg::{Error, ErrorKind, error};

// In a static link the C library must follow the crates that call it, which it does if one names it.
#[link(name = "c")]
unsafe extern "C" {}

/// The longest path, in bytes.
pub const MAX_PATH: usize = 1023;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Errno(pub i32);

impl Errno {
    pub fn last() -> Self {
        // SAFETY: the pointer is this thread's `errno`.
        Self(unsafe { *libc::__errno_location() })
    }

    /// The result of a call that gives -1 on failure.
    pub fn check<T: From<i8> + PartialEq>(result: T) -> Result<T, Self> {
        if result == T::from(-1) {
            Err(Self::last())
        } else {
            Ok(result)
        }
    }

    pub fn is_absent(self) -> bool {
        matches!(self.0, libc::ENOENT | libc::ENOTDIR)
    }

    /// An error that says what failed on.
    pub fn about(self, subject: &str) -> Error {
        let kind = if self.is_absent() {
            ErrorKind::NotFound
        } else {
            ErrorKind::System
        };
        Error::new(kind, format_args!("{}: {self}", subject))
    }
}

impl Display for Errno {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = [0u8; 96];
        // SAFETY: the length is the buffer's, less a byte that stays NUL.
        unsafe { libc::strerror_r(self.0, text.as_mut_ptr().cast(), text.len() - 1) };
        modreg::text::Lossy(CStr::from_bytes_until_nul(&text).map_or(&[], CStr::to_bytes)).fmt(f)
    }
}

/// Repeats a call that a signal interrupted.
pub fn retry(mut call: impl FnMut() -> isize) -> Result<usize, Errno> {
    loop {
        match Errno::check(call()) {
            Err(Errno(libc::EINTR)) => {}
            result => return result.map(|count| count as usize),
        }
    }
}

/// A path with a NUL after it.
#[derive(Clone)]
pub struct Path(heapless::String<{ MAX_PATH + 1 }, u16>);

impl Path {
    #[inline(never)]
    pub fn format(path: fmt::Arguments<'_>) -> Result<Self, Error> {
        let mut text = heapless::String::new();
        if text.write_fmt(path).is_err()
            || text.as_bytes().contains(&0)
            || text.push_str("\0").is_err()
        {
            return Err(error!(
                Invalid,
                "a path is over {} bytes or holds a NUL", MAX_PATH
            ));
        }
        Ok(Self(text))
    }

    pub fn new(path: &str) -> Result<Self, Error> {
        Self::format(format_args!("{}", path))
    }

    pub fn as_str(&self) -> &str {
        self.0.get(..self.0.len().saturating_sub(1)).unwrap_or("")
    }

    pub fn as_ptr(&self) -> *const c_char {
        self.0.as_ptr().cast()
    }

    pub fn open(&self, flags: i32) -> Result<Fd, Errno> {
        // SAFETY: the path ends in a NUL.
        Fd::new(unsafe {
            libc::open64(
                self.as_ptr(),
                flags | libc::O_CLOEXEC | libc::O_NOCTTY,
                0o644,
            )
        })
    }

    pub fn stat(&self) -> Result<libc::stat64, Errno> {
        // SAFETY: the path ends in a NUL.
        stat(|status| unsafe { libc::stat64(self.as_ptr(), status) })
    }

    pub fn remove(&self) -> Result<(), Errno> {
        // SAFETY: the path ends in a NUL.
        Errno::check(unsafe { libc::unlink(self.as_ptr()) }).map(drop)
    }

    pub fn rename(&self, to: &Self) -> Result<(), Errno> {
        // SAFETY: both end in a NUL.
        Errno::check(unsafe { libc::rename(self.as_ptr(), to.as_ptr()) }).map(drop)
    }

    pub fn make_folder(&self) -> Result<(), Errno> {
        // SAFETY: the path ends in a NUL.
        Errno::check(unsafe { libc::mkdir(self.as_ptr(), 0o755) }).map(drop)
    }
}

pub(crate) fn stat(call: impl FnOnce(*mut libc::stat64) -> i32) -> Result<libc::stat64, Errno> {
    let mut status = MaybeUninit::zeroed();
    // SAFETY: all zeros are a valid `stat`.
    Errno::check(call(status.as_mut_ptr())).map(|_| unsafe { status.assume_init() })
}

/// Where paths lead: to the real file system, or through a function into an image of another.
#[derive(Clone, Copy, Default)]
pub struct Files<'a>(Option<Mapping<'a>>);

/// Writes the real path for a path on the device.
type Mapping<'a> = &'a dyn Fn(&str, &mut dyn Write) -> fmt::Result;

impl<'a> Files<'a> {
    /// Paths are passed through `map`, which writes the real path.
    pub fn mapped(map: Mapping<'a>) -> Self {
        Self(Some(map))
    }

    pub(crate) fn open(self, path: &str) -> Result<Fd, Error> {
        self.attempt(path)?.map_err(|errno| errno.about(path))
    }

    /// Gives `None` if there is no such file, without the cost of wording that.
    #[inline(never)]
    pub(crate) fn find(self, path: &str) -> Result<Option<Fd>, Error> {
        match self.attempt(path)? {
            Err(errno) if errno.is_absent() => Ok(None),
            file => file.map(Some).map_err(|errno| errno.about(path)),
        }
    }

    /// Opens without blocking, so that a FIFO cannot hang the caller.
    #[inline(never)]
    fn attempt(self, path: &str) -> Result<Result<Fd, Errno>, Error> {
        let real = match self.0 {
            // The device would refuse a path that is too long, however short it is once resolved.
            Some(map) => Path::new(path).and(Path::format(format_args!(
                "{}",
                modreg::text::Show(|f: &mut fmt::Formatter<'_>| map(path, f))
            ))),
            None => Path::new(path),
        };
        real.map(|path| path.open(libc::O_RDONLY | libc::O_NONBLOCK))
    }
}

/// An open descriptor.
pub struct Fd(i32);

impl Fd {
    /// Owns the result of a call that opens a descriptor.
    pub fn new(result: i32) -> Result<Self, Errno> {
        Errno::check(result).map(Self)
    }

    pub fn raw(&self) -> i32 {
        self.0
    }

    pub fn leak(self) -> i32 {
        core::mem::ManuallyDrop::new(self).0
    }

    pub fn stat(&self) -> Result<libc::stat64, Errno> {
        // SAFETY: the pointer is to a `stat`.
        stat(|status| unsafe { libc::fstat64(self.0, status) })
    }

    /// The status of a regular file of at most `limit` bytes.
    pub(crate) fn regular(&self, limit: usize) -> Result<libc::stat64, Error> {
        match self.stat() {
            Ok(status) if status.st_mode & libc::S_IFMT != libc::S_IFREG => {
                Err(error!(Invalid, "not a regular file"))
            }
            Ok(status) if status.st_size as u64 > limit as u64 => {
                Err(error!(Invalid, "larger than the limit of {} bytes", limit))
            }
            status => status.map_err(|errno| errno.about("fstat")),
        }
    }

    /// Fills `bytes` from `offset`, as far as the file goes.
    pub fn read_at(&self, bytes: &mut [u8], offset: u64) -> Result<usize, Errno> {
        read_at(self.0, bytes, offset)
    }

    /// Replaces `bytes` with up to `most` from `offset`. Unlike an array, a vector need not be zeroed first.
    pub fn refill(
        &self,
        bytes: &mut heapless::VecView<u8>,
        offset: u64,
        most: usize,
    ) -> Result<(), Errno> {
        bytes.clear();
        // SAFETY: the length is within the capacity, and `read_raw` says how much of it was written.
        unsafe {
            let count = read_raw(
                self.0,
                bytes.as_mut_ptr(),
                bytes.capacity().min(most),
                offset,
            )?;
            bytes.set_len(count);
        }
        Ok(())
    }

    pub fn sync(&self) {
        // SAFETY: no pointer is passed.
        unsafe { libc::fsync(self.0) };
    }

    /// Shows each name in this folder to `visit`. `readdir` would allocate.
    pub(crate) fn list(&self, visit: &mut dyn FnMut(&str)) -> Result<(), Errno> {
        let mut buffer = [0u8; 4096];
        // SAFETY: no pointer is passed.
        unsafe { libc::lseek(self.0, 0, libc::SEEK_SET) };
        loop {
            // SAFETY: the length is the buffer's.
            let count = retry(|| unsafe {
                libc::syscall(
                    libc::SYS_getdents64,
                    self.0,
                    buffer.as_mut_ptr(),
                    buffer.len(),
                )
            } as isize)?;
            if count == 0 {
                return Ok(());
            }
            // Each record has its length at byte 16 and its name at byte 19.
            let mut rest = buffer.get(..count).unwrap_or(&[]);
            while let Some(&[.., low, high, _]) = rest.first_chunk::<19>()
                && let Some((record, later)) =
                    rest.split_at_checked(u16::from_ne_bytes([low, high]).max(19).into())
            {
                if let Some(name) = CStr::from_bytes_until_nul(&record[19..])
                    .ok()
                    .and_then(|name| name.to_str().ok())
                {
                    visit(name);
                }
                rest = later;
            }
        }
    }
}

impl Drop for Fd {
    fn drop(&mut self) {
        // SAFETY: this owns the descriptor.
        unsafe { libc::close(self.0) };
    }
}

pub fn read(fd: i32, bytes: &mut [u8]) -> Result<usize, Errno> {
    // SAFETY: the length is the slice's.
    retry(|| unsafe { libc::read(fd, bytes.as_mut_ptr().cast(), bytes.len()) })
}

pub(crate) fn read_at(fd: i32, bytes: &mut [u8], offset: u64) -> Result<usize, Errno> {
    // SAFETY: the length is the slice's.
    unsafe { read_raw(fd, bytes.as_mut_ptr(), bytes.len(), offset) }
}

/// # Safety
/// `length` bytes at `to` may be written.
#[inline(never)]
unsafe fn read_raw(fd: i32, to: *mut u8, length: usize, offset: u64) -> Result<usize, Errno> {
    let mut done = 0;
    while done < length {
        // SAFETY: the rest of the caller's bytes.
        match retry(|| unsafe {
            libc::pread64(
                fd,
                to.add(done).cast(),
                length - done,
                (offset + done as u64) as i64,
            )
        })? {
            0 => break,
            count => done += count,
        }
    }
    Ok(done)
}

pub fn write_all(fd: i32, mut bytes: &[u8]) -> Result<(), Errno> {
    while !bytes.is_empty() {
        // SAFETY: the length is the slice's.
        let count = retry(|| unsafe { libc::write(fd, bytes.as_ptr().cast(), bytes.len()) })?;
        bytes = bytes.get(count..).unwrap_or(&[]);
    }
    Ok(())
}

/// Writes formatted text, a short line in one call.
pub fn print(fd: i32, text: fmt::Arguments<'_>) -> Result<(), Errno> {
    struct Lines(i32, heapless::Vec<u8, 1024, u16>, Result<(), Errno>);

    impl Write for Lines {
        fn write_str(&mut self, text: &str) -> fmt::Result {
            if self.1.extend_from_slice(text.as_bytes()).is_err() {
                self.2 = self
                    .2
                    .and_then(|()| write_all(self.0, &self.1))
                    .and_then(|()| write_all(self.0, text.as_bytes()));
                self.1.clear();
            }
            Ok(())
        }
    }

    let mut lines = Lines(fd, heapless::Vec::new(), Ok(()));
    let _ = lines.write_fmt(text);
    lines.2.and_then(|()| write_all(fd, &lines.1))
}

pub fn process_id() -> i32 {
    // SAFETY: no pointer is passed.
    unsafe { libc::getpid() }
}

/// A set of descriptors to wait on.
pub struct Epoll(Fd);

impl Epoll {
    pub fn new() -> Result<Self, Errno> {
        // SAFETY: no pointer is passed.
        Fd::new(unsafe { libc::epoll_create1(libc::EPOLL_CLOEXEC) }).map(Self)
    }

    pub fn raw(&self) -> i32 {
        self.0.raw()
    }

    pub fn control(&self, operation: i32, fd: i32, events: i32, token: u64) -> Result<(), Errno> {
        let mut event = libc::epoll_event {
            events: events as u32,
            u64: token,
        };
        // SAFETY: the pointer is to an event.
        Errno::check(unsafe { libc::epoll_ctl(self.raw(), operation, fd, &mut event) }).map(drop)
    }

    /// Gives the token and events of ready descriptors, without blocking.
    pub fn ready(&self, visit: &mut dyn FnMut(u64, i32)) {
        let mut events = [libc::epoll_event { events: 0, u64: 0 }; 32];
        // SAFETY: the count is the array's.
        let count =
            unsafe { libc::epoll_wait(self.raw(), events.as_mut_ptr(), events.len() as i32, 0) };
        events
            .iter()
            .take(count.max(0) as usize)
            .for_each(|event| visit(event.u64, event.events as i32));
    }
}

/// Waits until one of `fds` is readable, `timeout` has passed or a signal has come. Negative ones
/// are passed over.
pub fn wait<const N: usize>(fds: [i32; N], timeout: Option<core::time::Duration>) -> [bool; N] {
    let mut polled = fds.map(|fd| libc::pollfd {
        fd,
        events: libc::POLLIN,
        revents: 0,
    });
    let millis = |time: core::time::Duration| {
        time.as_secs().min(1_000_000) as i32 * 1000 + time.subsec_nanos().div_ceil(1_000_000) as i32
    };
    // SAFETY: the count is the array's.
    unsafe {
        libc::poll(
            polled.as_mut_ptr(),
            N as libc::nfds_t,
            timeout.map_or(-1, millis),
        )
    };
    polled.map(|fd| fd.revents != 0)
}
