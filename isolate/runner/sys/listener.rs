//! The descriptor on which a seccomp filter hands over system calls. See `seccomp_unotify(2)`.

use super::done;
use core::mem::zeroed;
use libc::{seccomp_notif, seccomp_notif_addfd, seccomp_notif_resp, sock_filter, sock_fprog};
use modreg_linux::sys::{Errno, Fd};

pub struct Listener(pub Fd);

impl Listener {
    /// Puts this process under the filter, for good.
    pub fn install(filter: &[sock_filter]) -> Result<Self, Errno> {
        let program = sock_fprog {
            len: filter.len() as u16,
            filter: filter.as_ptr().cast_mut(),
        };
        let attempt = |flags: libc::c_ulong| {
            let flags = flags | libc::SECCOMP_FILTER_FLAG_NEW_LISTENER;
            let mode = libc::SECCOMP_SET_MODE_FILTER;
            // SAFETY: the kernel only reads the program, whose length is that of its instructions.
            Fd::new(
                unsafe { libc::syscall(libc::SYS_seccomp, mode, flags, &raw const program) } as i32,
            )
        };
        // From Linux 5.19 on, a signal need not restart a call that the broker may have made already.
        match attempt(libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV) {
            Err(Errno(libc::EINVAL)) => attempt(0),
            installed => installed,
        }
        .map(Self)
    }

    /// # Safety
    /// `T` is what the request takes.
    unsafe fn control<T>(&self, request: libc::Ioctl, argument: &mut T) -> Result<i32, Errno> {
        // SAFETY: the caller's promise.
        Errno::check(unsafe { libc::ioctl(self.0.raw(), request, core::ptr::from_mut(argument)) })
    }

    /// Has the kernel switch straight between caller and broker, where it can.
    pub fn prefer_same_processor(&self) {
        const SYNC_WAKE_UP: libc::c_ulong = 1;
        // SAFETY: no pointer is passed.
        unsafe {
            libc::ioctl(
                self.0.raw(),
                libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS,
                SYNC_WAKE_UP,
            )
        };
    }

    /// Waits for a call. `ENOENT` means that its caller gave up first.
    pub fn receive(&self) -> Result<seccomp_notif, Errno> {
        // SAFETY: all zeros are a valid notification, which is what the request takes.
        unsafe {
            let mut call: seccomp_notif = zeroed();
            self.control(libc::SECCOMP_IOCTL_NOTIF_RECV, &mut call)?;
            Ok(call)
        }
    }

    /// Whether every thread under the filter has ended.
    pub fn is_deserted(&self) -> bool {
        let mut hangup = libc::pollfd {
            fd: self.0.raw(),
            events: 0,
            revents: 0,
        };
        // SAFETY: the pointer is to one record.
        unsafe { libc::poll(&mut hangup, 1, 0) };
        hangup.revents & libc::POLLHUP != 0
    }

    /// Fails unless the caller still waits.
    pub fn check_waiting(&self, mut id: u64) -> Result<(), Errno> {
        // SAFETY: the request takes an id.
        done(unsafe { self.control(libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &mut id) }?)
    }

    /// Ends a call. There is deliberately no way to let one continue: the kernel would read its
    /// arguments again, after another thread has had time to rewrite them.
    pub fn answer(&self, id: u64, result: Result<i32, Errno>) {
        let mut answer = seccomp_notif_resp {
            id,
            val: result.unwrap_or(0).into(),
            error: result.err().map_or(0, |errno| -errno.0),
            flags: 0,
        };
        // SAFETY: the request takes a response. It fails only if nobody waits for that any more.
        let _ = unsafe { self.control(libc::SECCOMP_IOCTL_NOTIF_SEND, &mut answer) };
    }

    /// Gives the caller a descriptor for `file`, and returns its number. Of `flags`, only `O_CLOEXEC` counts.
    pub fn give(&self, id: u64, file: &Fd, flags: i32) -> Result<i32, Errno> {
        let mut gift = seccomp_notif_addfd {
            id,
            flags: 0,
            srcfd: file.raw() as u32,
            newfd: 0,
            newfd_flags: (flags & libc::O_CLOEXEC) as u32,
        };
        // SAFETY: the request takes this struct.
        unsafe { self.control(libc::SECCOMP_IOCTL_NOTIF_ADDFD, &mut gift) }
    }

    /// Whether the kernel can hand over a descriptor, as from Linux 5.9 on. No call may be waiting.
    pub fn can_give_descriptors(&self) -> bool {
        self.give(0, &self.0, 0) == Err(Errno(libc::ENOENT))
    }
}
