//! Descriptors that stay open while add-ons run.

use super::descriptor::Fd;
use super::errno::{Errno, retry};
use super::status::Status;
use core::sync::atomic::{AtomicI32, AtomicU32, Ordering::SeqCst};

/// An add-on may close a descriptor that is not its own, and then get its number for a file that
/// is. So this knows its file, and gives the number only while it still leads there.
///
/// An empty one is all zeros, so that a static of them takes no room in the program's file.
#[derive(Default)]
pub struct GuardedFd {
    /// One more than the number.
    successor: AtomicI32,
    identity: AtomicU32,
}

fn identify(status: &Status) -> u32 {
    let [device, inode] = status.identity;
    let mixed = inode ^ device.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (mixed ^ mixed >> 32) as u32
}

impl GuardedFd {
    pub const fn none() -> Self {
        Self {
            successor: AtomicI32::new(0),
            identity: AtomicU32::new(0),
        }
    }

    pub fn new(fd: Fd) -> Self {
        let guarded = Self::none();
        guarded.keep(fd);
        guarded
    }

    /// Guards `fd` from now on, and closes the earlier descriptor.
    pub fn keep(&self, fd: Fd) {
        let status = fd.status().unwrap_or_default();
        self.keep_known(fd, &status);
    }

    /// Like [`GuardedFd::keep`], for a caller that has the file's status.
    pub fn keep_known(&self, fd: Fd, status: &Status) {
        // If the old number was lost, the new descriptor may have it, for the same file even.
        if self.number() != fd.raw() {
            self.close();
        }
        self.identity.store(identify(status), SeqCst);
        self.successor.store(fd.leak() + 1, SeqCst);
    }

    /// Its number without the check, for waiting on, or -1.
    pub fn number(&self) -> i32 {
        self.successor.load(SeqCst) - 1
    }

    pub fn is_some(&self) -> bool {
        self.number() >= 0
    }

    /// The status of `fd`, if that leads to the guarded file.
    fn status_through(&self, fd: i32) -> Option<Status> {
        let status = (fd >= 0).then(|| Status::of(fd))?.ok()?;
        (identify(&status) == self.identity.load(SeqCst)).then_some(status)
    }

    /// Whether `fd` leads to the guarded file.
    pub fn is_file_of(&self, fd: i32) -> bool {
        self.status_through(fd).is_some()
    }

    /// The number, while it still leads to the guarded file.
    pub fn get(&self) -> Option<i32> {
        Some(self.number()).filter(|&fd| self.is_file_of(fd))
    }

    /// Like [`GuardedFd::get`], with the status that the check has read.
    pub fn get_with_status(&self) -> Option<(i32, Status)> {
        let fd = self.number();
        Some((fd, self.status_through(fd)?))
    }

    /// One write at `offset`, if the descriptor is still the guarded file's.
    pub fn write_at(&self, bytes: &[u8], offset: u32) -> Result<(), Errno> {
        let fd = self.get().ok_or(Errno(libc::EBADF))?;
        // SAFETY: the length is the slice's.
        retry(|| unsafe { libc::pwrite64(fd, bytes.as_ptr().cast(), bytes.len(), offset.into()) })
            .map(drop)
    }

    /// Gives up the descriptor, if it is still the guarded file's.
    pub fn take(&self) -> Option<Fd> {
        let own = self.get();
        self.successor.store(0, SeqCst);
        Fd::new(own?).ok()
    }

    pub fn close(&self) {
        drop(self.take());
    }
}

impl Drop for GuardedFd {
    fn drop(&mut self) {
        self.close();
    }
}
