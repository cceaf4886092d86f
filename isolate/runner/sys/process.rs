//! What a broker does to its runner's process, and its own threads.

use super::done;
use alloc::boxed::Box;
use alloc::ffi::CString;
use core::cell::UnsafeCell;
use core::ffi::{CStr, c_long, c_void};
use core::mem::zeroed;
use core::ptr::{null, null_mut};
use core::time::Duration;
use modreg_linux::sys::{Errno, Fd, thread};

/// Gives the child's id, or `None` in the child.
///
/// # Safety
/// The process has one thread.
pub unsafe fn fork() -> Result<Option<i32>, Errno> {
    // SAFETY: the caller's promise.
    Errno::check(unsafe { libc::fork() }).map(|id| (id != 0).then_some(id))
}

fn all_signals() -> libc::sigset_t {
    // SAFETY: all zeros are a valid set, and the pointer is to it.
    unsafe {
        let mut all = zeroed();
        libc::sigfillset(&mut all);
        all
    }
}

/// `how` is `SIG_BLOCK` or `SIG_UNBLOCK`.
pub fn mask_all_signals(how: i32) {
    // SAFETY: the pointer is to a set.
    unsafe { libc::sigprocmask(how, &all_signals(), null_mut()) };
}

/// Takes the next of the blocked signals, unless `limit`, which is below a second, passes first.
pub fn take_signal(limit: Option<Duration>) -> Option<i32> {
    // SAFETY: all zeros are a valid time, and each pointer is null or to a local.
    unsafe {
        let mut time: libc::timespec = zeroed();
        time.tv_nsec = limit.unwrap_or_default().subsec_nanos() as _;
        let time = limit.map_or(null(), |_| &raw const time);
        Errno::check(libc::sigtimedwait(&all_signals(), null_mut(), time)).ok()
    }
}

pub fn signal(process: i32, signal: i32) {
    // SAFETY: no pointer is passed.
    unsafe { libc::kill(process, signal) };
}

/// The kernel refuses a thread that is not of this process.
pub fn signal_thread(process: i32, thread: i32, signal: i32) -> Result<(), Errno> {
    // SAFETY: no pointer is passed.
    done(unsafe { libc::syscall(libc::SYS_tgkill, process, thread, signal) })
}

/// A handle on a process, if the system lets this one [`borrow`] from it. The default profiles of containers do not.
pub fn lender(process: i32) -> Result<Fd, Errno> {
    // SAFETY: no pointer is passed.
    let handle = Fd::new(unsafe { libc::syscall(libc::SYS_pidfd_open, process, 0) } as i32)?;
    borrow(&handle, libc::STDERR_FILENO).map(|_| handle)
}

/// A descriptor for the same open file as `fd` of that process.
pub fn borrow(process: &Fd, fd: i32) -> Result<Fd, Errno> {
    // SAFETY: no pointer is passed.
    Fd::new(unsafe { libc::syscall(libc::SYS_pidfd_getfd, process.raw(), fd, 0) } as i32)
}

/// A change to how a thread is scheduled.
pub enum Scheduling {
    /// Without a policy, the thread keeps the one that it has.
    Priority(Option<i32>, i32),
    Niceness(i32),
    Affinity(alloc::vec::Vec<u8>),
}

pub fn schedule(thread: i32, change: &Scheduling) -> Result<(), Errno> {
    // SAFETY: the kernel's `sched_param` is one integer, and the mask's length is the vector's.
    done::<c_long>(unsafe {
        match change {
            Scheduling::Priority(Some(policy), priority) => {
                libc::syscall(libc::SYS_sched_setscheduler, thread, *policy, priority)
            }
            Scheduling::Priority(None, priority) => {
                libc::syscall(libc::SYS_sched_setparam, thread, priority)
            }
            &Scheduling::Niceness(niceness) => {
                libc::syscall(libc::SYS_setpriority, libc::PRIO_PROCESS, thread, niceness)
            }
            Scheduling::Affinity(mask) => libc::syscall(
                libc::SYS_sched_setaffinity,
                thread,
                mask.len(),
                mask.as_ptr(),
            ),
        }
    })
}

/// Lets no file of a child grow past `bytes`, nor past the limit that this process has.
pub fn limit_file_size(child: i32, bytes: u64) {
    // The kernel's `rlimit64`: the soft limit, and the hard one.
    let mut limits = [0u64; 2];
    let resource = libc::RLIMIT_FSIZE;
    let none = null_mut::<u64>();
    // SAFETY: each pointer is null or to such a pair.
    unsafe {
        if libc::syscall(libc::SYS_prlimit64, 0, resource, none, limits.as_mut_ptr()) == 0 {
            limits[0] = limits[0].min(bytes);
            libc::syscall(libc::SYS_prlimit64, child, resource, limits.as_ptr(), none);
        }
    }
}

/// Gives the kernel back the pages of the main thread's stack that deeper calls have left behind.
#[inline(never)]
pub fn trim_stack() {
    /// A multiple of every page size.
    const DEPTH: usize = 64 << 10;
    /// Covers this frame, and that of `madvise`.
    const IN_USE: usize = 2 << 10;
    // SAFETY: no pointer is passed.
    let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
    let end = ((&raw const page).addr() - IN_USE) / page * page;
    let start = core::ptr::without_provenance_mut(end - DEPTH);
    // SAFETY: no live frame is in these pages, and the kernel maps nothing else so near to the stack.
    unsafe { libc::madvise(start, DEPTH, libc::MADV_DONTNEED) };
}

/// Has modes count just as they are given.
pub fn clear_umask() {
    // SAFETY: no pointer is passed.
    unsafe { libc::umask(0) };
}

/// Names the process for `ps`.
pub fn set_name(name: &CStr) {
    // SAFETY: the name is a C string.
    unsafe { libc::prctl(libc::PR_SET_NAME, name.as_ptr()) };
}

/// `entry` is `NAME=VALUE`.
///
/// # Safety
/// The process has one thread.
pub unsafe fn set_variable(entry: &[u8]) {
    if let Ok(entry) = CString::new(entry) {
        // SAFETY: the C string is leaked, and nothing reads the environment meanwhile.
        unsafe { libc::putenv(entry.into_raw()) };
    }
}

/// Starts a thread that nobody joins. It takes no signal.
pub fn spawn<W: FnOnce() + Send + 'static>(work: W) -> Result<(), Errno> {
    extern "C" fn start<W: FnOnce()>(work: *mut c_void) -> *mut c_void {
        // SAFETY: `spawn` gives up its box.
        let work = unsafe { Box::from_raw(work.cast::<W>()) };
        work();
        null_mut()
    }
    // SAFETY: `start` takes the box, and `W` may go to another thread.
    unsafe {
        // glibc would give each thread a heap of its own.
        #[cfg(target_env = "gnu")]
        libc::mallopt(libc::M_ARENA_MAX, 1);
        thread::create(start::<W>, Box::into_raw(Box::new(work)).cast(), &[]).map(drop)
    }
}

/// A value that one thread has at a time.
pub struct Mutex<T> {
    /// Boxed, since it must not move.
    lock: Box<UnsafeCell<libc::pthread_mutex_t>>,
    value: UnsafeCell<T>,
}

// SAFETY: `with` lends the value to one thread at a time.
unsafe impl<T: Send> Sync for Mutex<T> {}

impl<T> Mutex<T> {
    pub fn new(value: T) -> Self {
        Self {
            lock: UnsafeCell::new(libc::PTHREAD_MUTEX_INITIALIZER).into(),
            value: value.into(),
        }
    }

    /// Holds the lock until the result is dropped. A thread that takes it twice hangs.
    pub fn lock(&self) -> Held<'_> {
        // SAFETY: the lock is initialised, and does not move.
        unsafe { libc::pthread_mutex_lock(self.lock.get()) };
        Held(&self.lock)
    }

    pub fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        let _held = self.lock();
        // SAFETY: the lock is held while the value is lent.
        work(unsafe { &mut *self.value.get() })
    }
}

pub struct Held<'a>(&'a UnsafeCell<libc::pthread_mutex_t>);

impl Drop for Held<'_> {
    fn drop(&mut self) {
        // SAFETY: this thread took the lock, since a `Held` cannot be sent to another.
        unsafe { libc::pthread_mutex_unlock(self.0.get()) };
    }
}
