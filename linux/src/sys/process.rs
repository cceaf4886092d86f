//! This process, and the machine that it runs on.

use super::descriptor::{self, Fd};
use super::path::Path;

pub fn id() -> i32 {
    // SAFETY: no pointer is passed.
    unsafe { libc::getpid() }
}

/// Ends it without running any exit handler.
pub fn exit_at_once(status: i32) -> ! {
    super::terminal::restore();
    // SAFETY: no pointer is passed.
    unsafe { libc::_exit(status) }
}

/// Has `work` run in each child that `fork` makes. It may use only what a signal handler may.
pub fn on_fork(work: extern "C" fn()) {
    // SAFETY: it is a safe function, and the other two may be absent.
    unsafe { libc::pthread_atfork(None, None, Some(work)) };
}

/// The size past which a write raises `SIGXFSZ`.
#[allow(clippy::unnecessary_cast, reason = "the type differs between targets")]
pub fn file_size_limit() -> u64 {
    let mut limit = libc::rlimit {
        rlim_cur: libc::RLIM_INFINITY,
        rlim_max: 0,
    };
    // SAFETY: the pointer is to an `rlimit`.
    unsafe { libc::getrlimit(libc::RLIMIT_FSIZE, &mut limit) };
    limit.rlim_cur as u64
}

/// Whether a debugger is attached.
#[inline(never)]
pub fn is_traced() -> bool {
    const LABEL: &core::ffi::CStr = c"\nTracerPid:\t";
    let mut status = [0; 512];
    let flags = libc::O_RDONLY | libc::O_CLOEXEC;
    // SAFETY: the path is a C string.
    if let Ok(file) = Fd::new(unsafe { libc::open64(c"/proc/self/status".as_ptr(), flags) }) {
        let _ = descriptor::read(file.raw(), &mut status[..511]);
    }
    // SAFETY: the last byte of `status` is still NUL, and a match is followed by that at the latest.
    unsafe {
        let found = libc::strstr(status.as_ptr().cast(), LABEL.as_ptr());
        !found.is_null() && *found.cast::<u8>().add(LABEL.count_bytes()) != b'0'
    }
}

/// Whether the byte at `address` can be read. The kernel says so where the processor would fault.
pub fn is_readable(address: usize) -> bool {
    // SAFETY: the kernel only reads there, and refuses what is not mapped.
    let asked =
        unsafe { libc::syscall(libc::SYS_faccessat, libc::AT_FDCWD, address, libc::F_OK, 0) };
    super::errno::Errno::check(asked) != Err(super::errno::Errno(libc::EFAULT))
}

/// A field of `uname`.
pub fn uname(field: fn(&libc::utsname) -> &[libc::c_char]) -> heapless::Vec<u8, 65> {
    // SAFETY: all zeros are a valid `utsname`, and the pointer is to one.
    let names = unsafe {
        let mut names = core::mem::zeroed();
        libc::uname(&mut names);
        names
    };
    let bytes = field(&names).iter().map(|c| c.to_ne_bytes()[0]);
    bytes.take_while(|&byte| byte != 0).take(65).collect()
}

/// The effective user.
pub fn user() -> u32 {
    // SAFETY: it takes nothing.
    unsafe { libc::geteuid() }
}

/// A variable of the environment, if it is short and in UTF-8.
pub fn variable(name: &core::ffi::CStr) -> Option<Path> {
    // SAFETY: the name is a C string, and so is the result unless it is null.
    let value = unsafe { core::ffi::CStr::from_ptr(libc::getenv(name.as_ptr()).as_ref()?) };
    Path::concat(&[value.to_str().ok()?]).ok()
}

/// Shows `visit` each `NAME=VALUE` of the environment.
pub fn each_variable(visit: &mut dyn FnMut(&core::ffi::CStr)) {
    unsafe extern "C" {
        static environ: *const *const libc::c_char;
    }
    // SAFETY: the environment is null, or C strings up to a null. Whoever changes it answers for
    // other threads that read it, as with `getenv`.
    unsafe {
        let mut next = environ;
        while let Some(&entry) = next.as_ref().filter(|entry| !entry.is_null()) {
            visit(core::ffi::CStr::from_ptr(entry));
            next = next.add(1);
        }
    }
}
