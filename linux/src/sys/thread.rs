//! Starting a thread without a heap, and signalling one.

use super::errno::Errno;
use super::signals;
use core::ffi::c_void;
use core::mem::zeroed;
use core::ptr::null_mut;
use core::sync::atomic::{AtomicUsize, Ordering::SeqCst};

const STACK: usize = 256 << 10;

/// Starts a thread that takes no signal but those in `taken`.
///
/// # Safety
/// `work` may be given `argument` on another thread.
pub unsafe fn create(
    work: extern "C" fn(*mut c_void) -> *mut c_void,
    argument: *mut c_void,
    taken: &[i32],
) -> Result<usize, Errno> {
    // SAFETY: all zeros are valid for each C struct, and each pointer passed is to one.
    unsafe {
        let mut attributes = zeroed();
        let mut thread = zeroed();
        libc::pthread_attr_init(&mut attributes);
        libc::pthread_attr_setstacksize(&mut attributes, STACK);
        let status = signals::with_all_blocked(taken, || {
            libc::pthread_create(&mut thread, &attributes, work, argument)
        });
        libc::pthread_attr_destroy(&mut attributes);
        match status {
            0 => Ok(thread as usize),
            _ => Err(Errno(status)),
        }
    }
}

/// # Safety
/// `thread` is from [`create`], and is joined once.
pub(super) unsafe fn join(thread: usize) {
    // SAFETY: the caller's promise.
    unsafe { libc::pthread_join(thread as libc::pthread_t, null_mut()) };
}

/// Holds at most one thread.
pub struct Slot(AtomicUsize);

impl Slot {
    pub const fn empty() -> Self {
        Self(AtomicUsize::new(0))
    }

    /// Starts a thread, unless the slot has one. It takes no signal but those in `taken`.
    pub fn spawn(
        &self,
        work: extern "C" fn(*mut c_void) -> *mut c_void,
        taken: &[i32],
    ) -> Result<(), Errno> {
        if self.0.load(SeqCst) == 0 {
            // SAFETY: `work` is safe to call with any argument.
            self.0
                .store(unsafe { create(work, null_mut(), taken) }?, SeqCst);
        }
        Ok(())
    }

    /// Waits for the thread to end, if there is one.
    pub fn join(&self) {
        if let thread @ 1.. = self.0.swap(0, SeqCst) {
            // SAFETY: `spawn` made the thread, and the swap lets one caller join it.
            unsafe { join(thread) };
        }
    }
}

/// The kernel's number for this thread. Unlike a `pthread_t`, it is harmless once the thread has ended.
pub fn number() -> i32 {
    // SAFETY: it takes nothing.
    unsafe { libc::syscall(libc::SYS_gettid) as i32 }
}

/// Aborts the process in the thread with this number, so that a core dump shows that one. If it
/// takes no signals, this thread runs `last` and aborts.
pub fn abort_in(number: i32, last: &dyn Fn()) -> ! {
    // SAFETY: no pointer is passed.
    unsafe {
        libc::syscall(
            libc::SYS_tgkill,
            super::process::id(),
            number,
            libc::SIGABRT,
        );
        super::clock::sleep(core::time::Duration::from_millis(300));
        last();
        libc::abort()
    }
}
