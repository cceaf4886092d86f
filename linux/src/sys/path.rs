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
use modreg::text::Show;
use modreg::{Error, error};

/// The longest path, in bytes.
pub const MAX_PATH: usize = 1023;

/// The working directory, once it is pinned.
static HOME: StaticRef<Path> = StaticRef::none();

/// Makes every relative [`Path`] mean what it means now, whichever add-on calls `chdir`.
pub fn pin_working_directory() {
    if let Some(here) = Path::working_directory()
        && let Some(place) = crate::once!(MaybeUninit<Path> = MaybeUninit::uninit())
    {
        HOME.set(place.write(here));
    }
}

type Text = heapless::String<{ MAX_PATH + 1 }, u16>;

/// A path with a NUL after it, and none inside.
#[derive(Clone, PartialEq)]
pub struct Path(Text);

impl Path {
    /// A relative path starts from the pinned working directory, if there is one.
    pub fn format(path: fmt::Arguments<'_>) -> Result<Self, Error> {
        match HOME.get() {
            Some(home) => Self::literal(path)?.starting_from(home),
            None => Self::literal(path),
        }
    }

    /// Like [`Path::format`].
    pub fn new(path: &str) -> Result<Self, Error> {
        match HOME.get() {
            Some(home) => Self::concat(&[path])?.starting_from(home),
            None => Self::concat(&[path]),
        }
    }

    #[inline(never)]
    fn starting_from(self, home: &Self) -> Result<Self, Error> {
        match self.is_relative() && Self::working_directory().as_ref() != Some(home) {
            true => self.under(home),
            false => Ok(self),
        }
    }

    /// Just this text, such as the name of a library or a symbol.
    #[inline(never)]
    pub fn literal(path: fmt::Arguments<'_>) -> Result<Self, Error> {
        Self::build(&|text| text.write_fmt(path).is_ok())
    }

    /// Like [`Path::literal`], without the cost of formatting.
    #[inline(never)]
    pub fn concat(parts: &[&str]) -> Result<Self, Error> {
        Self::build(&|text| parts.iter().all(|part| text.push_str(part).is_ok()))
    }

    /// `fill` returns false if the text did not fit.
    fn build(fill: &dyn Fn(&mut Text) -> bool) -> Result<Self, Error> {
        let mut text = Text::new();
        if !fill(&mut text) || text.as_bytes().contains(&0) || text.push_str("\0").is_err() {
            return Err(error!(Invalid, "a path is over 1023 bytes or holds a NUL"));
        }
        Ok(Self(text))
    }

    fn working_directory() -> Option<Self> {
        let mut bytes = [0u8; MAX_PATH];
        // SAFETY: the length is the buffer's.
        Errno::check(unsafe { libc::syscall(libc::SYS_getcwd, bytes.as_mut_ptr(), bytes.len()) })
            .ok()?;
        let text = CStr::from_bytes_until_nul(&bytes).ok()?.to_str().ok()?;
        Self::concat(&[text]).ok()
    }

    fn is_relative(&self) -> bool {
        !matches!(self.0.as_bytes(), [b'/' | 0, ..])
    }

    fn under(&self, folder: &Self) -> Result<Self, Error> {
        Self::concat(&[folder.as_str(), "/", self.as_str()])
    }

    /// The same file by a path from the root, if there is one within the limit.
    pub fn absolute(self) -> Self {
        let here = self.is_relative().then(Self::working_directory).flatten();
        here.and_then(|here| self.under(&here).ok()).unwrap_or(self)
    }

    pub fn as_str(&self) -> &str {
        self.0.get(..self.0.len().saturating_sub(1)).unwrap_or("")
    }

    pub fn as_c_str(&self) -> &CStr {
        // SAFETY: `build` put one NUL in it, at its end.
        unsafe { CStr::from_bytes_with_nul_unchecked(self.0.as_bytes()) }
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
    fn attempt(self, path: &str) -> Result<Result<Fd, Errno>, Error> {
        // The device would refuse a path that is too long, however short it is once mapped.
        match (&Path::new(path), self.0) {
            (Err(error), _) => Err(error.clone()),
            (Ok(real), None) => Ok(real.open_to_read()),
            (Ok(_), Some(map)) => Self::attempt_through(map, path),
        }
    }

    #[inline(never)]
    fn attempt_through(map: Mapping<'_>, path: &str) -> Result<Result<Fd, Errno>, Error> {
        let real = Show(|f: &mut fmt::Formatter<'_>| map(path, f));
        Ok(Path::format(format_args!("{real}"))?.open_to_read())
    }
}
