//! System calls by what the filter does with them, on each architecture.

use core::ffi::c_long;
use libc::*;
use modreg::{Error, error};

/// The kernel's name for this architecture's calls, where the lists below have been tried.
const ARCHITECTURE: Option<u32> = match () {
    () if cfg!(all(target_arch = "x86_64", target_pointer_width = "64")) => Some(0xc000_003e),
    () if cfg!(all(target_arch = "aarch64", target_endian = "little")) => Some(0xc000_00b7),
    () if cfg!(all(target_arch = "arm", target_endian = "little")) => Some(0x4000_0028),
    () if cfg!(all(target_arch = "mips", target_endian = "little")) => Some(0x4000_0008),
    () if cfg!(target_arch = "mips") => Some(8),
    () => None,
};

/// Refuses an architecture on which the filter has not been tried.
pub fn architecture() -> Result<u32, Error> {
    ARCHITECTURE.ok_or_else(|| error!(Unsupported, "cannot be confined, since the filter of system calls has not been tried on this architecture: set confine = Off"))
}

/// From 403 on, a call has one number everywhere, to which MIPS adds its own base.
const fn common(number: c_long) -> c_long {
    number + if cfg!(target_arch = "mips") { 4000 } else { 0 }
}

/// `utimensat` with 64-bit times, on a 32-bit architecture.
pub const UTIMENSAT_TIME64: c_long = common(412);
pub const FCHMODAT2: c_long = common(452);

/// Calls that act only on what the process has, or that tell what any process may know.
pub const FREE: [&[c_long]; 5] = [EVERYWHERE, OLDER, NARROW, OWN, OF_LIBC];

#[rustfmt::skip]
const EVERYWHERE: &[c_long] = &[
    // Descriptors that it has. It can make more of the kinds that lead nowhere else.
    SYS_read, SYS_write, SYS_sendto, SYS_recvfrom, SYS_readv, SYS_writev, SYS_preadv, SYS_pwritev, SYS_preadv2, SYS_pwritev2,
    SYS_close, SYS_close_range, SYS_dup, SYS_dup3, SYS_pipe2, SYS_lseek, SYS_fsync, SYS_fdatasync, SYS_ftruncate, SYS_fallocate,
    SYS_flock, SYS_getdents64, SYS_sendfile, SYS_copy_file_range, SYS_splice, SYS_tee, SYS_vmsplice, SYS_readahead, SYS_ppoll,
    SYS_pselect6, SYS_epoll_create1, SYS_epoll_ctl, SYS_epoll_pwait, SYS_epoll_pwait2, SYS_eventfd2, SYS_signalfd4,
    SYS_timerfd_create, SYS_timerfd_settime, SYS_timerfd_gettime, SYS_memfd_create, SYS_inotify_init1, SYS_inotify_rm_watch,
    // Sockets that it has.
    SYS_sendmsg, SYS_recvmsg, SYS_sendmmsg, SYS_recvmmsg, SYS_shutdown, SYS_getsockopt, SYS_getsockname, SYS_getpeername,
    SYS_accept, SYS_accept4,
    // Looking at a path. The broker could answer only by writing to the caller's memory, which is never safe.
    SYS_statx, SYS_fstat, SYS_faccessat, SYS_faccessat2, SYS_readlinkat, SYS_getcwd, SYS_chdir, SYS_fchdir, SYS_umask, SYS_statfs,
    SYS_fstatfs,
    // Memory.
    SYS_brk, SYS_munmap, SYS_mremap, SYS_mprotect, SYS_madvise, SYS_msync, SYS_mlock, SYS_mlock2, SYS_munlock, SYS_mlockall,
    SYS_munlockall, SYS_mincore, SYS_membarrier, SYS_get_mempolicy, SYS_set_mempolicy, SYS_mbind, SYS_pkey_alloc, SYS_pkey_free,
    SYS_pkey_mprotect,
    // Its own threads and signals. It has no child to wait for.
    SYS_futex, SYS_futex_waitv, SYS_set_robust_list, SYS_set_tid_address, SYS_sched_yield, SYS_sched_getaffinity, SYS_sched_getparam,
    SYS_sched_getscheduler, SYS_sched_getattr, SYS_sched_get_priority_min, SYS_sched_get_priority_max, SYS_sched_rr_get_interval,
    SYS_getpriority, SYS_exit, SYS_exit_group, SYS_rt_sigaction, SYS_rt_sigprocmask, SYS_rt_sigreturn, SYS_rt_sigpending,
    SYS_rt_sigsuspend, SYS_rt_sigtimedwait, SYS_sigaltstack, SYS_restart_syscall, SYS_setrlimit, SYS_wait4, SYS_waitid,
    // Time, and what it may know of itself and the machine.
    SYS_clock_gettime, SYS_clock_getres, SYS_clock_nanosleep, SYS_nanosleep, SYS_gettimeofday, SYS_setitimer, SYS_getitimer,
    SYS_timer_create, SYS_timer_settime, SYS_timer_gettime, SYS_timer_getoverrun, SYS_timer_delete, SYS_times, SYS_getrusage,
    SYS_getpid, SYS_getppid, SYS_gettid, SYS_getuid, SYS_geteuid, SYS_getgid, SYS_getegid, SYS_getresuid, SYS_getresgid,
    SYS_getgroups, SYS_uname, SYS_sysinfo, SYS_getcpu, SYS_getrandom,
];

/// glibc aborts a thread that cannot make this call. musl never does, and its bindings lack the number.
const OF_LIBC: &[c_long] = &[
    #[cfg(target_env = "gnu")]
    SYS_rseq,
];

/// The forms that newer architectures lack.
#[cfg(any(target_arch = "x86_64", target_arch = "arm", target_arch = "mips"))]
#[rustfmt::skip]
const OLDER: &[c_long] = &[
    SYS_poll, SYS_epoll_create, SYS_epoll_wait, SYS_eventfd, SYS_signalfd, SYS_inotify_init, SYS_dup2, SYS_pipe, SYS_pause, SYS_stat,
    SYS_lstat, SYS_access, SYS_readlink, SYS_getdents, SYS_getpgrp,
];
#[cfg(not(any(target_arch = "x86_64", target_arch = "arm", target_arch = "mips")))]
const OLDER: &[c_long] = &[];

/// The forms of 32-bit architectures.
#[cfg(any(target_arch = "arm", target_arch = "mips"))]
#[rustfmt::skip]
const NARROW: &[c_long] = &[
    SYS_mmap2, SYS__llseek, SYS_stat64, SYS_lstat64, SYS_fstat64, SYS_statfs64, SYS_fstatfs64, SYS_ftruncate64, SYS_sendfile64,
    SYS_send, SYS_recv, SYS_sigreturn, SYS_nice,
    // With 64-bit times: the clocks, sleeps and timers; `pselect6` and `ppoll`; `recvmmsg`; `rt_sigtimedwait`, `futex` and
    // `sched_rr_get_interval`.
    common(403), common(406), common(407), common(408), common(409), common(410), common(411), common(413), common(414),
    common(417), common(421), common(422), common(423),
];
#[cfg(not(any(target_arch = "arm", target_arch = "mips")))]
const NARROW: &[c_long] = &[];

#[cfg(target_arch = "x86_64")]
#[rustfmt::skip]
const OWN: &[c_long] = &[
    SYS_pread64, SYS_pwrite64, SYS_mmap, SYS_newfstatat, SYS_fadvise64, SYS_sync_file_range, SYS_getrlimit, SYS_select, SYS_alarm,
    SYS_time, SYS_arch_prctl,
];
#[cfg(target_arch = "aarch64")]
#[rustfmt::skip]
const OWN: &[c_long] = &[SYS_pread64, SYS_pwrite64, SYS_mmap, SYS_newfstatat, SYS_fadvise64, SYS_sync_file_range, SYS_getrlimit];
#[cfg(target_arch = "arm")]
#[rustfmt::skip]
const OWN: &[c_long] = &[
    SYS_pread64, SYS_pwrite64, SYS__newselect, SYS_fstatat64, SYS_ugetrlimit, SYS_getuid32, SYS_geteuid32, SYS_getgid32, SYS_getegid32,
    SYS_getresuid32, SYS_getresgid32, SYS_getgroups32,
    // `fadvise64_64` and `sync_file_range2`, which the bindings for musl lack.
    270, 341,
    // ARM's own `cacheflush`, `set_tls` and `get_tls`.
    0xf_0002, 0xf_0005, 0xf_0006,
];
#[cfg(target_arch = "mips")]
#[rustfmt::skip]
const OWN: &[c_long] = &[
    SYS_mmap, SYS_sync_file_range, SYS_getrlimit, SYS_alarm, SYS_time, SYS_waitpid, SYS_cacheflush, SYS_set_thread_area,
    // `_newselect`, `pread64`, `pwrite64`, `fadvise64` and `fstatat64`, which the bindings for musl lack.
    4142, 4200, 4201, 4254, 4293,
];
#[cfg(not(any(
    target_arch = "x86_64",
    target_arch = "aarch64",
    target_arch = "arm",
    target_arch = "mips"
)))]
const OWN: &[c_long] = &[];

/// Calls that libraries try, and do without. They fail at once with these errors, and are not logged.
#[rustfmt::skip]
pub const OPTIONAL: [(&[c_long], i32); 3] = [
    // The filter and the broker could not see what these do. Each has an older way.
    (&[SYS_clone3, SYS_openat2, SYS_io_uring_setup], ENOSYS),
    (&[SYS_getxattr, SYS_lgetxattr, SYS_fgetxattr, SYS_listxattr, SYS_llistxattr, SYS_flistxattr], EOPNOTSUPP),
    // SQLite and libuv give each file that they make the owner that it has already.
    (&[SYS_fchown, #[cfg(target_arch = "arm")] SYS_fchown32], EPERM),
];

/// Lists calls with their names, which still have `SYS_` in front.
macro_rules! named {
    ($($(#[$condition:meta])* $call:ident),* $(,)?) => {
        &[$($(#[$condition])* ($call, stringify!($call))),*]
    };
}

/// Calls that reach beyond the process: always, or with the arguments that the filter does not pass.
#[rustfmt::skip]
const FORBIDDEN: &[(c_long, &str)] = named![
    SYS_clone, SYS_execve, SYS_execveat, SYS_kill, SYS_tgkill, SYS_rt_sigqueueinfo, SYS_rt_tgsigqueueinfo, SYS_ptrace,
    SYS_process_vm_readv, SYS_process_vm_writev, SYS_process_madvise, SYS_pidfd_open, SYS_pidfd_getfd, SYS_pidfd_send_signal,
    SYS_kcmp, SYS_prctl, SYS_prlimit64, SYS_setpriority, SYS_sched_setattr, SYS_ioprio_set, SYS_seccomp, SYS_ioctl, SYS_fcntl, SYS_setsockopt,
    SYS_socketpair, SYS_fchownat, SYS_setxattr, SYS_lsetxattr, SYS_fsetxattr, SYS_removexattr, SYS_lremovexattr, SYS_fremovexattr,
    SYS_setuid, SYS_setgid, SYS_setreuid, SYS_setregid, SYS_setresuid, SYS_setresgid, SYS_setgroups, SYS_capset, SYS_setsid,
    SYS_setpgid, SYS_mount, SYS_umount2, SYS_chroot, SYS_pivot_root, SYS_unshare, SYS_setns, SYS_reboot, SYS_sync, SYS_syncfs,
    SYS_syslog, SYS_settimeofday, SYS_clock_settime, SYS_adjtimex, SYS_clock_adjtime, SYS_sethostname, SYS_init_module,
    SYS_finit_module, SYS_delete_module, SYS_bpf, SYS_perf_event_open, SYS_userfaultfd, SYS_keyctl, SYS_add_key, SYS_request_key,
    SYS_mq_open, SYS_mq_unlink, SYS_open_by_handle_at, SYS_fanotify_init, SYS_personality,
    #[cfg(any(target_arch = "x86_64", target_arch = "arm", target_arch = "mips"))] SYS_fork,
    #[cfg(any(target_arch = "x86_64", target_arch = "arm", target_arch = "mips"))] SYS_chown,
    #[cfg(any(target_arch = "x86_64", target_arch = "arm", target_arch = "mips"))] SYS_lchown,
    #[cfg(any(target_arch = "x86_64", target_arch = "arm"))] SYS_vfork,
    #[cfg(any(target_arch = "arm", target_arch = "mips"))] SYS_fcntl64,
    #[cfg(target_arch = "arm")] SYS_chown32,
    #[cfg(target_arch = "arm")] SYS_lchown32,
    #[cfg(not(target_arch = "mips"))] SYS_shmget,
    #[cfg(not(target_arch = "mips"))] SYS_semget,
    #[cfg(not(target_arch = "mips"))] SYS_msgget,
];

/// The name of a call that is forbidden. `None` for one that is unknown.
pub fn forbidden_name(number: c_long) -> Option<&'static str> {
    let (_, name) = FORBIDDEN.iter().find(|call| call.0 == number)?;
    name.strip_prefix("SYS_")
}
