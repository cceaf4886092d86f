//! Which system calls the process may make. Any other fails with `EPERM`.
//!
//! Landlock judges the calls that open, make and remove files. Those that it does not see, such as
//! `chmod`, are not on the list.

use alloc::vec::Vec;
use core::ffi::c_long;
use libc::*;
use modreg::{Error, error};
use modreg_linux::sys::{Errno, process};

/// The kernel's name for this architecture's calls, where the list below has been tried.
const ARCHITECTURE: Option<u32> = match () {
    () if cfg!(target_arch = "x86_64") => Some(0xc000_003e),
    () if cfg!(all(target_arch = "aarch64", target_endian = "little")) => Some(0xc000_00b7),
    () if cfg!(all(target_arch = "arm", target_endian = "little")) => Some(0x4000_0028),
    () => None,
};

/// Refuses an architecture on which the filter has not been tried.
pub fn architecture() -> Result<u32, Error> {
    ARCHITECTURE.ok_or_else(|| error!(Unsupported, "cannot be confined, since the filter of system calls has not been tried on this architecture: set confine = Off"))
}

/// glibc aborts a thread that cannot make this call. musl never does, and its bindings lack the number.
const OF_LIBC: &[c_long] = &[
    #[cfg(target_env = "gnu")]
    SYS_rseq,
];

#[rustfmt::skip]
const EVERYWHERE: &[c_long] = &[
    // Descriptors that it has.
    SYS_read, SYS_write, SYS_sendto, SYS_recvfrom, SYS_readv, SYS_writev, SYS_pread64, SYS_pwrite64, SYS_preadv, SYS_pwritev,
    SYS_close, SYS_close_range, SYS_dup, SYS_dup3, SYS_pipe2, SYS_lseek, SYS_fsync, SYS_fdatasync, SYS_ftruncate, SYS_fallocate,
    SYS_flock, SYS_getdents64, SYS_sendfile, SYS_copy_file_range, SYS_ppoll, SYS_pselect6, SYS_epoll_create1, SYS_epoll_ctl,
    SYS_epoll_pwait, SYS_eventfd2, SYS_signalfd4, SYS_timerfd_create, SYS_timerfd_settime, SYS_timerfd_gettime,
    // Sockets that it has.
    SYS_sendmsg, SYS_recvmsg, SYS_sendmmsg, SYS_recvmmsg, SYS_shutdown, SYS_getsockopt, SYS_getsockname,
    SYS_getpeername,
    // Files.
    SYS_statx, SYS_fstat, SYS_faccessat, SYS_faccessat2, SYS_readlinkat, SYS_getcwd, SYS_chdir, SYS_fchdir, SYS_umask, SYS_mkdirat,
    SYS_unlinkat, SYS_renameat2, SYS_linkat, SYS_symlinkat, SYS_mknodat, SYS_statfs, SYS_fstatfs,
    // Memory.
    SYS_brk, SYS_munmap, SYS_mremap, SYS_mprotect, SYS_madvise, SYS_msync, SYS_mlock, SYS_munlock, SYS_membarrier,
    // Its own threads and signals.
    SYS_futex, SYS_set_robust_list, SYS_set_tid_address, SYS_sched_yield, SYS_sched_getaffinity, SYS_sched_getparam,
    SYS_sched_getscheduler, SYS_sched_get_priority_min, SYS_sched_get_priority_max, SYS_getpriority, SYS_exit, SYS_exit_group,
    SYS_rt_sigaction, SYS_rt_sigprocmask, SYS_rt_sigreturn, SYS_rt_sigpending, SYS_rt_sigsuspend, SYS_rt_sigtimedwait,
    SYS_sigaltstack, SYS_restart_syscall,
    // Time, and what it may know of itself and the machine.
    SYS_clock_gettime, SYS_clock_getres, SYS_clock_nanosleep, SYS_nanosleep, SYS_gettimeofday, SYS_setitimer, SYS_getitimer,
    SYS_timer_create, SYS_timer_settime, SYS_timer_gettime, SYS_timer_delete, SYS_times, SYS_getrusage, SYS_getpid, SYS_getppid,
    SYS_gettid, SYS_getuid, SYS_geteuid, SYS_getgid, SYS_getegid, SYS_getgroups, SYS_uname, SYS_sysinfo, SYS_getcpu, SYS_getrandom,
];

/// The forms that newer architectures lack.
#[cfg(any(target_arch = "x86_64", target_arch = "arm"))]
#[rustfmt::skip]
const OLDER: &[c_long] = &[
    SYS_poll, SYS_epoll_create, SYS_epoll_wait, SYS_eventfd, SYS_dup2, SYS_pipe, SYS_pause, SYS_stat, SYS_lstat, SYS_access,
    SYS_readlink, SYS_mkdir, SYS_rmdir, SYS_unlink, SYS_rename, SYS_link, SYS_symlink, SYS_creat, SYS_renameat,
];
#[cfg(not(any(target_arch = "x86_64", target_arch = "arm")))]
const OLDER: &[c_long] = &[];

#[cfg(target_arch = "x86_64")]
const OWN: &[c_long] = &[
    SYS_mmap,
    SYS_newfstatat,
    SYS_getrlimit,
    SYS_select,
    SYS_alarm,
    SYS_time,
    SYS_arch_prctl,
];
#[cfg(target_arch = "aarch64")]
const OWN: &[c_long] = &[SYS_mmap, SYS_newfstatat, SYS_renameat];
#[cfg(target_arch = "arm")]
#[rustfmt::skip]
const OWN: &[c_long] = &[
    SYS_mmap2, SYS__llseek, SYS__newselect, SYS_stat64, SYS_lstat64, SYS_fstat64, SYS_fstatat64, SYS_statfs64, SYS_fstatfs64,
    SYS_ftruncate64, SYS_sendfile64, SYS_send, SYS_recv, SYS_sigreturn, SYS_ugetrlimit, SYS_getuid32, SYS_geteuid32, SYS_getgid32,
    SYS_getegid32, SYS_getgroups32,
    // With 64-bit times: the clocks, sleeps and timers; `pselect6` and `ppoll`; `recvmmsg`, `rt_sigtimedwait` and `futex`.
    403, 406, 407, 408, 409, 410, 411, 413, 414, 417, 421, 422,
    // ARM's own `cacheflush`, `set_tls` and `get_tls`.
    0xf_0002, 0xf_0005, 0xf_0006,
];
#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64", target_arch = "arm")))]
const OWN: &[c_long] = &[];

const ALLOW: u32 = SECCOMP_RET_ALLOW;
const DENY: u32 = SECCOMP_RET_ERRNO | EPERM as u32;
/// Makes the C library use the older call, whose arguments a filter can see.
const ABSENT: u32 = SECCOMP_RET_ERRNO | ENOSYS as u32;

/// An argument, a mask for it, and the values that it is compared with.
struct Test<'a>(u32, u32, &'a [u32]);

struct Filter(Vec<sock_filter>);

impl Filter {
    fn push(&mut self, code: u32, k: u32, (jt, jf): (usize, usize)) {
        self.0.push(sock_filter {
            code: code as u16,
            jt: jt as u8,
            jf: jf as u8,
            k,
        });
    }

    fn load(&mut self, offset: usize) {
        self.push(BPF_LD | BPF_W | BPF_ABS, offset as u32, (0, 0));
    }

    fn give(&mut self, verdict: u32) {
        self.push(BPF_RET | BPF_K, verdict, (0, 0));
    }

    /// Gives `verdict` if the loaded word is one of at most 255 values, and otherwise goes on.
    fn give_if_any(&mut self, values: impl ExactSizeIterator<Item = u32>, verdict: u32) {
        let count = values.len();
        for (at, value) in values.enumerate() {
            self.push(
                BPF_JMP | BPF_JEQ | BPF_K,
                value,
                (count - 1 - at, usize::from(at + 1 == count)),
            );
        }
        if count > 0 {
            self.give(verdict);
        }
    }

    fn calls(&mut self, calls: &[c_long], verdict: u32) {
        self.give_if_any(calls.iter().map(|&call| call as u32), verdict);
    }

    /// A call gets `verdict` if the test holds, and otherwise the opposite.
    fn call_if(&mut self, call: c_long, Test(argument, mask, values): Test<'_>, verdict: u32) {
        self.push(
            BPF_JMP | BPF_JEQ | BPF_K,
            call as u32,
            (0, values.len() + 4),
        );
        // Each of these is an `int` to the kernel, which ignores the upper half.
        self.load(core::mem::offset_of!(seccomp_data, args) + size_of::<u64>() * argument as usize);
        self.push(BPF_ALU | BPF_AND | BPF_K, mask, (0, 0));
        self.give_if_any(values.iter().copied(), verdict);
        self.give(if verdict == ALLOW { DENY } else { ALLOW });
    }
}

/// `scopes_signals` says that Landlock keeps signals inside the process.
#[allow(clippy::unnecessary_cast, reason = "the types differ between targets")]
pub fn enforce(network: bool, scopes_signals: bool) -> Result<(), Error> {
    const F_SETSIG: u32 = 10;
    const F_SETOWN_EX: u32 = 15;
    const FIOSETOWN: u32 = 0x8901;
    const SIOCSPGRP: u32 = 0x8902;
    const FS_IOC_FSSETXATTR: u32 = 0x401c_5820;
    let architecture = architecture()?;
    let (mut filter, own_id) = (Filter(Vec::with_capacity(320)), [process::id() as u32]);
    let is = |argument, values| Test(argument, u32::MAX, values);
    filter.load(core::mem::offset_of!(seccomp_data, arch));
    filter.push(BPF_JMP | BPF_JEQ | BPF_K, architecture, (1, 0));
    filter.give(DENY);
    filter.load(core::mem::offset_of!(seccomp_data, nr));
    [EVERYWHERE, OLDER, OWN, OF_LIBC]
        .into_iter()
        .for_each(|calls| filter.calls(calls, ALLOW));
    filter.calls(&[SYS_clone3, SYS_openat2], ABSENT);
    filter.call_if(
        SYS_clone,
        Test(0, CLONE_THREAD as u32, &[CLONE_THREAD as u32]),
        ALLOW,
    );
    // Before its version 3, Landlock lets a file that is only read be truncated. And it sees no
    // opening that is for neither reading nor writing.
    let (mode, unseen) = (
        (O_TRUNC | O_WRONLY | O_RDWR) as u32,
        [O_TRUNC, O_WRONLY | O_RDWR, O_TRUNC | O_WRONLY | O_RDWR].map(|flags| flags as u32),
    );
    filter.call_if(SYS_openat, Test(2, mode, &unseen), DENY);
    #[cfg(any(target_arch = "x86_64", target_arch = "arm"))]
    filter.call_if(SYS_open, Test(1, mode, &unseen), DENY);
    // These have signals sent to another process, type into a terminal, or change a file's attributes.
    let owners = [F_SETOWN as u32, F_SETSIG, F_SETOWN_EX, F_SETLEASE as u32];
    filter.call_if(SYS_fcntl, is(1, &owners), DENY);
    #[cfg(target_arch = "arm")]
    filter.call_if(SYS_fcntl64, is(1, &owners), DENY);
    let requests = [
        TIOCSTI as u32,
        TIOCLINUX as u32,
        FIOSETOWN,
        SIOCSPGRP,
        FS_IOC_SETFLAGS as u32,
        FS_IOC_FSSETXATTR,
    ];
    filter.call_if(SYS_ioctl, is(1, &requests), DENY);
    [
        SYS_kill,
        SYS_tgkill,
        SYS_rt_sigqueueinfo,
        SYS_rt_tgsigqueueinfo,
    ]
    .into_iter()
    .for_each(|call| filter.call_if(call, is(0, &own_id), ALLOW));
    match scopes_signals {
        true => filter.calls(&[SYS_tkill], ALLOW),
        false => filter.call_if(SYS_tkill, is(0, &own_id), ALLOW),
    }
    [SYS_prlimit64, SYS_sched_setaffinity]
        .into_iter()
        .for_each(|call| filter.call_if(call, is(0, &[0]), ALLOW));
    filter.call_if(
        SYS_prctl,
        is(
            0,
            &[
                PR_SET_NAME as u32,
                PR_GET_NAME as u32,
                PR_GET_NO_NEW_PRIVS as u32,
            ],
        ),
        ALLOW,
    );
    // A socket that lingers, sent over the channel, would hold the host when that drops it.
    filter.call_if(SYS_setsockopt, is(2, &[SO_LINGER as u32]), DENY);
    // A pair of streams is a pipe. One of datagrams could be aimed at any socket with a name.
    filter.call_if(
        SYS_socketpair,
        Test(
            1,
            !((SOCK_CLOEXEC | SOCK_NONBLOCK) as u32),
            &[SOCK_STREAM as u32],
        ),
        ALLOW,
    );
    if network {
        filter.call_if(SYS_socket, is(0, &[AF_INET as u32, AF_INET6 as u32]), ALLOW);
        filter.calls(
            &[SYS_connect, SYS_bind, SYS_listen, SYS_accept, SYS_accept4],
            ALLOW,
        );
    }
    filter.give(DENY);
    let program = sock_fprog {
        len: filter.0.len() as u16,
        filter: filter.0.as_mut_ptr(),
    };
    // SAFETY: the pointer is to a program, whose length is that of its instructions.
    let result =
        Errno::check(unsafe { prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &raw const program) });
    result.map(drop).map_err(|errno| error!(Unsupported, "cannot be confined, since this kernel has no seccomp filters ({errno}): enable them, or set confine = Off"))
}
