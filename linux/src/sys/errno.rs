//! Why a system call failed.

use core::ffi::CStr;
use core::fmt::{self, Display};
use modreg::text::Lossy;
use modreg::{Error, ErrorKind};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Errno(pub i32);

impl Errno {
    pub fn last() -> Self {
        // SAFETY: the pointer is this thread's `errno`.
        Self(unsafe { *libc::__errno_location() })
    }

    /// Puts it back, for the code that a signal interrupted.
    pub fn restore(self) {
        // SAFETY: as above.
        unsafe { *libc::__errno_location() = self.0 }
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
        Error::new(kind, format_args!("{subject}: {self}"))
    }
}

impl From<Errno> for Error {
    /// For a call that has no path to name. Otherwise see [`Errno::about`].
    fn from(errno: Errno) -> Self {
        Self::new(ErrorKind::System, format_args!("{errno}"))
    }
}

impl Display for Errno {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = [0u8; 96];
        // SAFETY: the length is the buffer's, less a byte that stays NUL.
        unsafe { libc::strerror_r(self.0, text.as_mut_ptr().cast(), text.len() - 1) };
        Lossy(CStr::from_bytes_until_nul(&text).map_or(&[], CStr::to_bytes)).fmt(f)
    }
}

/// Repeats a call that a signal interrupted.
pub(super) fn retry(mut call: impl FnMut() -> isize) -> Result<usize, Errno> {
    loop {
        match Errno::check(call()) {
            Err(Errno(libc::EINTR)) => {}
            result => return result.map(|count| count as usize),
        }
    }
}
