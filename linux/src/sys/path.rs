//! Paths, and the calls that take one.

use super::clock;
use super::descriptor::Fd;
use super::errno::Errno;
use super::once::StaticRef;
use super::status::Status;
use core::ffi::CStr;
use core::fmt::{self, Write};
use core::mem::MaybeUninit;
use core::time::Duration;
use modreg::{Error, error};

/// The longest path, in bytes.
pub const MAX_PATH: usize = 1023;

/// The working directory, once it is pinned.
static HOME: StaticRef<Path> = StaticRef::none();

/// Makes every relative [`Path`] mean what it means now, whichever add-on calls `chdir`.
pub fn pin_working_directory() {
    let mut here = Path::default();
    if here.set_working_directory()
        && let Some(place) = crate::once!(MaybeUninit<Path> = MaybeUninit::uninit())
    {
        HOME.set(place.write(here));
    }
}

/// A path is too long, or holds a NUL.
pub struct BadPath;

impl From<BadPath> for Error {
    fn from(_: BadPath) -> Self {
        error!(Invalid, "a path is over 1023 bytes or holds a NUL")
    }
}

fn is_relative(path: &str) -> bool {
    !matches!(path.as_bytes(), [] | [b'/', ..])
}

/// A path in UTF-8, with a NUL after it and none inside.
///
/// Each move copies 1 KiB and takes as much stack. Where that matters, start with the empty
/// [`Path::default`] and fill it in place.
#[derive(Clone, PartialEq)]
pub struct Path(heapless::Vec<u8, { MAX_PATH + 1 }, u16>);

impl Default for Path {
    #[inline(always)]
    fn default() -> Self {
        let mut path = Self(heapless::Vec::new());
        path.clear();
        path
    }
}

impl Write for Path {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.push(text).map_err(|BadPath| fmt::Error)
    }
}

impl Path {
    /// A relative path starts from the pinned working directory, if there is one.
    pub fn new(path: &str) -> Result<Self, Error> {
        Self::build(&|own| own.set_pinned(path))
    }

    /// Like [`Path::new`].
    pub fn format(path: fmt::Arguments<'_>) -> Result<Self, Error> {
        Self::new(Self::literal(path)?.as_str())
    }

    /// Just this text, such as the name of a library or a symbol.
    pub fn literal(path: fmt::Arguments<'_>) -> Result<Self, Error> {
        Self::build(&|own| own.write_fmt(path).map_err(|_| BadPath))
    }

    /// The link under `/proc` that leads to the file of a descriptor.
    pub(super) fn of_descriptor(fd: i32) -> Result<Self, Errno> {
        Self::literal(format_args!("/proc/self/fd/{fd}")).map_err(|_| Errno(libc::ENAMETOOLONG))
    }

    /// Like [`Path::literal`], without the cost of formatting.
    pub fn concat(parts: &[&str]) -> Result<Self, Error> {
        Self::build(&|own| own.set(parts))
    }

    /// The same file by a path from the root, if there is one within the limit.
    pub fn absolute(self) -> Self {
        Self::build(&|own| own.set_absolute(self.as_str())).unwrap_or(self)
    }

    #[inline(never)]
    fn build(fill: &dyn Fn(&mut Self) -> Result<(), BadPath>) -> Result<Self, Error> {
        let mut path = Self::default();
        fill(&mut path)?;
        Ok(path)
    }

    #[inline]
    fn clear(&mut self) {
        self.0.clear();
        // An empty vector has room.
        let _ = self.0.push(0);
    }

    /// Adds all of `text` to the end, or nothing.
    #[inline(never)]
    pub fn push(&mut self, text: &str) -> Result<(), BadPath> {
        if text.len() > self.0.capacity() - self.0.len() || text.bytes().any(|byte| byte == 0) {
            return Err(BadPath);
        }
        self.0.pop();
        // There is room for both.
        let _ = self.0.extend_from_slice(text.as_bytes());
        let _ = self.0.push(0);
        Ok(())
    }

    /// [`Path::concat`], in place.
    pub fn set(&mut self, parts: &[&str]) -> Result<(), BadPath> {
        self.clear();
        parts.iter().try_for_each(|part| self.push(part))
    }

    /// [`Path::new`], in place.
    pub fn set_pinned(&mut self, path: &str) -> Result<(), BadPath> {
        match HOME.get().filter(|_| is_relative(path)) {
            Some(home) if !(self.set_working_directory() && *self == *home) => {
                self.set(&[home.as_str(), "/", path])
            }
            _ => self.set(&[path]),
        }
    }

    /// [`Path::new`] and [`Path::absolute`], in place.
    pub fn set_absolute(&mut self, path: &str) -> Result<(), BadPath> {
        let has_folder = is_relative(path)
            && match HOME.get() {
                Some(home) => self.set(&[home.as_str()]).is_ok(),
                None => self.set_working_directory(),
            };
        match has_folder && self.push("/").and_then(|()| self.push(path)).is_ok() {
            true => Ok(()),
            false => self.set_pinned(path),
        }
    }

    /// Returns false, and leaves the path empty, if the directory has no name that fits.
    fn set_working_directory(&mut self) -> bool {
        // SAFETY: the length is within the capacity, and the result counts the bytes that were written.
        unsafe {
            let length = libc::syscall(libc::SYS_getcwd, self.0.as_mut_ptr(), MAX_PATH);
            self.0.set_len(length.max(0) as usize);
        }
        let is_text = CStr::from_bytes_with_nul(&self.0).is_ok_and(|text| text.to_str().is_ok());
        if !is_text {
            self.clear();
        }
        is_text
    }

    pub fn as_str(&self) -> &str {
        // SAFETY: all that comes before the NUL is a `str` or was checked to be one.
        unsafe { core::str::from_utf8_unchecked(self.as_c_str().to_bytes()) }
    }

    pub fn as_c_str(&self) -> &CStr {
        // SAFETY: each method leaves one NUL in the bytes, at their end.
        unsafe { CStr::from_bytes_with_nul_unchecked(&self.0) }
    }

    pub fn open(&self, flags: i32) -> Result<Fd, Errno> {
        self.open_with_mode(flags, 0o644)
    }

    /// Does not block, so that a FIFO cannot hang the caller.
    pub fn open_to_read(&self) -> Result<Fd, Errno> {
        self.open(libc::O_RDONLY | libc::O_NONBLOCK)
    }

    /// `mode` is for a file that this creates.
    pub fn open_with_mode(&self, flags: i32, mode: u32) -> Result<Fd, Errno> {
        // SAFETY: the path is a C string.
        Fd::new(unsafe {
            libc::open64(
                self.as_c_str().as_ptr(),
                flags | libc::O_CLOEXEC | libc::O_NOCTTY,
                mode,
            )
        })
    }

    /// Opens a folder and takes its lock, which lasts until it is closed. A holder that is stuck
    /// must stop nobody, so after `max_wait` it goes on without.
    pub fn lock_folder(&self, max_wait: Duration) -> Result<Fd, Errno> {
        const PAUSE_MS: u64 = 5;
        let folder = self.open(libc::O_RDONLY | libc::O_DIRECTORY)?;
        for _ in 0..max_wait.as_millis() as u32 / PAUSE_MS as u32 {
            if !folder.lock_is_taken() {
                break;
            }
            clock::sleep(Duration::from_millis(PAUSE_MS));
        }
        Ok(folder)
    }

    pub fn status(&self) -> Result<Status, Errno> {
        Status::at(libc::AT_FDCWD, self.as_c_str(), 0)
    }

    /// `access` is such as `W_OK`.
    pub fn check_access(&self, access: i32) -> Result<(), Errno> {
        // SAFETY: the path is a C string.
        Errno::check(unsafe { libc::access(self.as_c_str().as_ptr(), access) }).map(drop)
    }

    /// Where a symbolic link leads.
    pub fn target(&self) -> Result<Self, Errno> {
        let mut bytes = [0u8; MAX_PATH];
        // SAFETY: the path is a C string, and the length is the buffer's.
        let length = Errno::check(unsafe {
            libc::readlink(
                self.as_c_str().as_ptr(),
                bytes.as_mut_ptr().cast(),
                bytes.len(),
            )
        })?;
        let text =
            core::str::from_utf8(&bytes[..length as usize]).map_err(|_| Errno(libc::EILSEQ))?;
        Self::concat(&[text]).map_err(|_| Errno(libc::ENAMETOOLONG))
    }

    pub fn remove(&self) -> Result<(), Errno> {
        // SAFETY: the path is a C string.
        Errno::check(unsafe { libc::unlink(self.as_c_str().as_ptr()) }).map(drop)
    }

    pub fn remove_folder(&self) -> Result<(), Errno> {
        // SAFETY: the path is a C string.
        Errno::check(unsafe { libc::rmdir(self.as_c_str().as_ptr()) }).map(drop)
    }

    pub fn set_mode(&self, mode: u32) -> Result<(), Errno> {
        // SAFETY: the path is a C string.
        Errno::check(unsafe { libc::chmod(self.as_c_str().as_ptr(), mode) }).map(drop)
    }

    pub(crate) fn rename(&self, to: &Self) -> Result<(), Errno> {
        // SAFETY: both are C strings.
        Errno::check(unsafe { libc::rename(self.as_c_str().as_ptr(), to.as_c_str().as_ptr()) })
            .map(drop)
    }

    pub fn make_folder(&self) -> Result<(), Errno> {
        // SAFETY: the path is a C string.
        Errno::check(unsafe { libc::mkdir(self.as_c_str().as_ptr(), 0o755) }).map(drop)
    }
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

    pub fn open(self, path: &str) -> Result<Fd, Error> {
        self.attempt(path)?.map_err(|errno| errno.about(path))
    }

    /// Gives `None` if there is no such file, without the cost of wording that.
    #[inline(never)]
    pub fn find(self, path: &str) -> Result<Option<Fd>, Error> {
        match self.attempt(path)? {
            Err(errno) if errno.is_absent() => Ok(None),
            file => file.map(Some).map_err(|errno| errno.about(path)),
        }
    }

    #[inline(never)]
    fn attempt(self, path: &str) -> Result<Result<Fd, Errno>, BadPath> {
        let mut real = Path::default();
        // The device would refuse a path that is too long, however short it is once mapped.
        real.set_pinned(path)?;
        if let Some(map) = self.0 {
            real.clear();
            map(path, &mut real).map_err(|_| BadPath)?;
        }
        Ok(real.open_to_read())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_part_that_is_too_long_or_holds_a_nul_leaves_the_path_as_it_was() {
        let longest = core::str::from_utf8(&[b'x'; MAX_PATH]).unwrap();
        let mut path = Path::default();
        assert!(path.push("/").is_ok());
        assert!(path.push(longest).is_err() && path.push("a\0b").is_err());
        assert_eq!(path.as_c_str(), c"/");
        assert!(path.set(&[longest]).is_ok());
        assert_eq!(path.as_str(), longest);
    }
}
