//! The calls of process 1. Those that touch other processes or the machine refuse in any other.

use super::errno::Errno;
use super::process;
use core::ffi::CStr;
use core::ptr::null;

/// Proof that this is process 1, of the machine or of a container. A forked child's copy proves
/// nothing, so each use asks again.
pub struct ProcessOne(());

impl ProcessOne {
    pub fn get() -> Option<Self> {
        Self::check().ok().map(Self)
    }

    fn check() -> Result<(), Errno> {
        if process::id() == 1 {
            Ok(())
        } else {
            Err(Errno(libc::EPERM))
        }
    }

    /// Has Ctrl-Alt-Del send `SIGINT`. The kernel grants that only to the machine's own init, so it
    /// also tells whether this is that.
    pub fn take_reset_key(&self) -> bool {
        self.power(libc::RB_DISABLE_CAD).is_ok()
    }

    /// `command` is such as `RB_POWER_OFF`.
    pub fn power(&self, command: i32) -> Result<(), Errno> {
        Self::check()?;
        // SAFETY: no pointer is passed.
        Errno::check(unsafe { libc::reboot(command) }).map(drop)
    }

    /// `process` may be -1, for every other one.
    pub fn signal(&self, process: i32, signal: i32) {
        // SAFETY: no pointer is passed.
        let _ = Self::check().map(|()| unsafe { libc::kill(process, signal) });
    }

    pub fn mount(&self, kind: &CStr, place: &CStr) -> Result<(), Errno> {
        Self::check()?;
        // SAFETY: all are C strings.
        unsafe {
            libc::mkdir(place.as_ptr(), 0o755);
            Errno::check(libc::mount(
                kind.as_ptr(),
                place.as_ptr(),
                kind.as_ptr(),
                libc::MS_NOSUID,
                null(),
            ))
            .map(drop)
        }
    }

    /// Makes a file system read-only, which leaves it clean.
    pub fn freeze(&self, place: &CStr) -> Result<(), Errno> {
        Self::check()?;
        // SAFETY: the place is a C string, and a remount needs no other.
        Errno::check(unsafe {
            libc::mount(
                null(),
                place.as_ptr(),
                null(),
                libc::MS_REMOUNT | libc::MS_RDONLY,
                null(),
            )
        })
        .map(drop)
    }

    pub fn sync(&self) {
        // SAFETY: it takes nothing.
        unsafe { libc::sync() };
    }

    /// Gives each closed standard descriptor to the console. The kernel leaves them closed if the
    /// image has no `/dev/console`.
    pub fn open_console(&self) {
        for fd in 0..=libc::STDERR_FILENO {
            // SAFETY: the paths are C strings, and `open` gives the lowest free number.
            unsafe {
                if libc::fcntl(fd, libc::F_GETFD) < 0
                    && libc::open(c"/dev/console".as_ptr(), libc::O_RDWR | libc::O_NOCTTY) < 0
                {
                    libc::open(c"/dev/null".as_ptr(), libc::O_RDWR);
                }
            }
        }
    }

    /// Gives the child's id, or zero in the child. That leads a session whose terminal is the
    /// console, so that Ctrl-C reaches it.
    ///
    /// # Safety
    /// The process has one thread.
    pub unsafe fn fork(&self) -> Result<i32, Errno> {
        // SAFETY: with one thread, the child's state is whole. No pointer is passed.
        unsafe {
            let child = Errno::check(libc::fork())?;
            if child == 0 && libc::setsid() > 0 {
                libc::ioctl(libc::STDIN_FILENO, libc::TIOCSCTTY, 1);
            }
            Ok(child)
        }
    }

    /// The id and status of a child that has ended, if one has. An error means that there is none at all.
    pub fn reap(&self) -> Result<Option<(i32, i32)>, Errno> {
        let mut status = 0;
        // SAFETY: the pointer is to an integer.
        let child = Errno::check(unsafe { libc::waitpid(-1, &mut status, libc::WNOHANG) })?;
        Ok((child != 0).then_some((child, status)))
    }
}
