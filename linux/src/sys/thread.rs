//! The threads that keep time.

use super::errno::Errno;
use core::ffi::c_void;
use core::mem::zeroed;
use core::ptr::null_mut;

const STACK: usize = 256 << 10;

pub type Id = libc::pthread_t;

pub fn current() -> Id {
    // SAFETY: it takes nothing.
    unsafe { libc::pthread_self() }
}

/// Starts a thread that takes no signal but those in `taken`.
pub fn spawn(work: extern "C" fn(*mut c_void) -> *mut c_void, taken: &[i32]) -> Result<Id, Errno> {
    // SAFETY: all zeros are valid for each C struct, and each pointer passed is to one.
    unsafe {
        let (mut blocked, mut earlier, mut attributes, mut thread) =
            (zeroed(), zeroed(), zeroed(), zeroed());
        libc::sigfillset(&mut blocked);
        taken
            .iter()
            .for_each(|&signal| _ = libc::sigdelset(&mut blocked, signal));
        libc::pthread_sigmask(libc::SIG_SETMASK, &blocked, &mut earlier);
        libc::pthread_attr_init(&mut attributes);
        libc::pthread_attr_setstacksize(&mut attributes, STACK);
        let status = libc::pthread_create(&mut thread, &attributes, work, null_mut());
        libc::pthread_attr_destroy(&mut attributes);
        libc::pthread_sigmask(libc::SIG_SETMASK, &earlier, null_mut());
        if status == 0 {
            Ok(thread)
        } else {
            Err(Errno(status))
        }
    }
}

/// The kernel's number for this thread. Unlike an [`Id`], it is harmless once the thread has ended.
pub fn number() -> i32 {
    // SAFETY: it takes nothing.
    unsafe { libc::syscall(libc::SYS_gettid) as i32 }
}

/// Aborts the process in the thread with this number, so that a core dump shows that one. If it
/// takes no signals, this thread aborts.
pub fn abort_in(number: i32) -> ! {
    // SAFETY: no pointer is passed.
    unsafe {
        libc::syscall(
            libc::SYS_tgkill,
            super::process::id(),
            number,
            libc::SIGABRT,
        );
        super::clock::sleep(core::time::Duration::from_millis(300));
        libc::abort()
    }
}
