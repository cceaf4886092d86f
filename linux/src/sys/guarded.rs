//! Descriptors that stay open while add-ons run.

use super::descriptor::Fd;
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

fn identify(fd: i32) -> Option<u32> {
    let [device, inode] = Status::of(fd).ok()?.identity;
    let mixed = inode ^ device.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    Some((mixed ^ mixed >> 32) as u32)
}

impl GuardedFd {
    pub const fn none() -> Self {
        Self {
            successor: AtomicI32::new(0),
            identity: AtomicU32::new(0),
        }
    }

    pub fn new(fd: Fd) -> Self {
        let kept = Self::none();
        kept.keep(fd);
        kept
    }

    /// Closes what it had.
    pub fn keep(&self, fd: Fd) {
        // If the old number was lost, the new descriptor may have it, for the same file even.
        if self.number() != fd.raw() {
            self.close();
        }
        self.identity.store(identify(fd.raw()).unwrap_or(0), SeqCst);
        self.successor.store(fd.leak() + 1, SeqCst);
    }

    /// Its number without the check, for waiting on, or -1.
    pub fn number(&self) -> i32 {
        self.successor.load(SeqCst) - 1
    }

    pub fn is_some(&self) -> bool {
        self.number() >= 0
    }

    /// Whether `fd` leads to its file.
    pub fn is_file_of(&self, fd: i32) -> bool {
        fd >= 0 && identify(fd) == Some(self.identity.load(SeqCst))
    }

    pub fn get(&self) -> Option<i32> {
        Some(self.number()).filter(|&fd| self.is_file_of(fd))
    }

    pub fn close(&self) {
        let own = self.get();
        self.successor.store(0, SeqCst);
        drop(own.map(Fd::new));
    }
}

impl Drop for GuardedFd {
    fn drop(&mut self) {
        self.close();
    }
}
