//! From a system call of the runner's to what the broker does for it.
//!
//! All that the call points to is copied first, and the runner's memory is not read after that. So
//! what is judged is what is done, whatever the runner's other threads write meanwhile.
#![allow(non_upper_case_globals, reason = "the C library's names")]

use super::denial::{Failure, fail};
use super::session::Caller;
use super::sockets;
use crate::calls;
use crate::sys::files::{PATH_MAX, Times};
use crate::sys::process::{self, Scheduling};
use crate::sys::sockets::MAX_ADDRESS;
use alloc::vec;
use alloc::vec::Vec;
use core::ffi::c_long;
use libc::*;
use modreg_linux::sys::{self, Errno};

/// An absolute path. One that was relative starts with the link in `/proc` to where it starts from.
pub struct Target {
    pub path: Vec<u8>,
    /// Whether a link at its end is followed.
    pub follow: bool,
}

/// The call that does the same as one which starts from the working directory. Newer architectures lack those.
#[cfg(any(target_arch = "x86_64", target_arch = "arm", target_arch = "mips"))]
fn newer_form(number: c_long, [a, b, c, ..]: [usize; 5]) -> Option<(c_long, [usize; 5])> {
    const HERE: usize = AT_FDCWD as usize;
    const CREATE: usize = (O_CREAT | O_WRONLY | O_TRUNC) as usize;
    Some(match number {
        SYS_open => (SYS_openat, [HERE, a, b, c, 0]),
        SYS_creat => (SYS_openat, [HERE, a, CREATE, b, 0]),
        SYS_chmod => (SYS_fchmodat, [HERE, a, b, 0, 0]),
        SYS_mkdir => (SYS_mkdirat, [HERE, a, b, 0, 0]),
        SYS_mknod => (SYS_mknodat, [HERE, a, b, c, 0]),
        SYS_symlink => (SYS_symlinkat, [a, HERE, b, 0, 0]),
        SYS_link => (SYS_linkat, [HERE, a, HERE, b, 0]),
        SYS_rename => (SYS_renameat, [HERE, a, HERE, b, 0]),
        SYS_unlink => (SYS_unlinkat, [HERE, a, 0, 0, 0]),
        SYS_rmdir => (SYS_unlinkat, [HERE, a, AT_REMOVEDIR as usize, 0, 0]),
        _ => return None,
    })
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "arm", target_arch = "mips")))]
fn newer_form(_: c_long, _: [usize; 5]) -> Option<(c_long, [usize; 5])> {
    None
}

pub struct Request<'a> {
    caller: Caller<'a>,
    id: u64,
    number: c_long,
    args: [usize; 5],
}

/// Copying the arguments.
impl<'a> Request<'a> {
    pub fn new(caller: Caller<'a>, call: &seccomp_notif) -> Self {
        let number = call.data.nr.into();
        let args = core::array::from_fn(|at| call.data.args[at] as usize);
        let (number, args) = newer_form(number, args).unwrap_or((number, args));
        Self {
            caller,
            id: call.id,
            number,
            args,
        }
    }

    fn int(&self, at: usize) -> i32 {
        self.args[at] as i32
    }

    fn bits(&self, at: usize) -> u32 {
        self.args[at] as u32
    }

    fn read(&self, address: usize, bytes: &mut [u8]) -> Result<(), Errno> {
        let session = self.caller.session;
        let length = sys::read_at(session.memory.raw(), bytes, address as u64);
        // A caller that a signal has taken away may have put its buffers to other use.
        session.listener.check_waiting(self.id)?;
        (length == Ok(bytes.len()))
            .then_some(())
            .ok_or(Errno(EFAULT))
    }

    fn bytes(&self, at: usize, length: usize) -> Result<Vec<u8>, Errno> {
        let mut bytes = vec![0; length];
        self.read(self.args[at], &mut bytes).map(|()| bytes)
    }

    fn text(&self, at: usize) -> Result<Vec<u8>, Errno> {
        /// No read passes a multiple of this, so none reaches into a page that the text does not.
        const PAGE: usize = 4096;
        let mut text = Vec::new();
        let mut chunk = [0; 256];
        while text.len() < PATH_MAX {
            let address = self.args[at].wrapping_add(text.len());
            let length = chunk.len().min(PAGE - address % PAGE);
            self.read(address, &mut chunk[..length])?;
            let end = chunk[..length].iter().position(|&byte| byte == 0);
            text.extend(&chunk[..end.unwrap_or(length)]);
            if end.is_some() && text.len() < PATH_MAX {
                return Ok(text);
            }
        }
        Err(Errno(ENAMETOOLONG))
    }

    /// The file of a descriptor.
    fn descriptor(&self, fd: i32) -> Target {
        Target {
            path: self.caller.start_of(fd),
            follow: true,
        }
    }

    /// `flags` are those of the calls that end in `at`.
    fn target(&self, folder: i32, at: usize, flags: i32) -> Result<Target, Errno> {
        let path = match self.text(at)? {
            path if path.is_empty() && flags & AT_EMPTY_PATH != 0 => {
                return Ok(self.descriptor(folder));
            }
            path if path.is_empty() => return Err(Errno(ENOENT)),
            path if path.starts_with(b"/") => path,
            path => [&self.descriptor(folder).path[..], b"/", &path].concat(),
        };
        let follow = flags & AT_SYMLINK_NOFOLLOW == 0;
        Ok(Target { path, follow })
    }

    /// A name that is itself made, moved or removed. Its folder is the argument `at`, and its path the next.
    fn entry(&self, at: usize) -> Result<Target, Errno> {
        self.target(self.int(at), at + 1, AT_SYMLINK_NOFOLLOW)
    }

    fn address(&self) -> Result<Vec<u8>, Errno> {
        match self.bits(2) as usize {
            length @ ..=MAX_ADDRESS => self.bytes(1, length),
            _ => Err(Errno(EINVAL)),
        }
    }
}

/// Making the call.
impl Request<'_> {
    fn open(&self) -> Result<i32, Failure> {
        // With `O_PATH` the kernel heeds no flag that writes.
        let flags = match self.int(2) {
            flags if flags & O_PATH == 0 => flags,
            flags => flags & (O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC),
        };
        let is_exclusive = flags & (O_CREAT | O_EXCL) == O_CREAT | O_EXCL;
        let mut at = self.entry(0)?;
        at.follow = !is_exclusive && flags & O_NOFOLLOW == 0;
        let file = self.caller.open(&at, flags, self.bits(3))?;
        // The answer is a step of its own, after the broker has closed its descriptor. Otherwise
        // a lock or a device could still be held when the add-on has closed the file.
        Ok(self.caller.session.listener.give(self.id, &file, flags)?)
    }

    /// `size` is that of one field of a time.
    fn set_times(&self, size: usize) -> Result<(), Failure> {
        let at = match self.args[1] {
            0 if self.int(0) == AT_FDCWD => return fail(EFAULT),
            0 => self.descriptor(self.int(0)),
            _ => self.target(self.int(0), 1, self.int(3))?,
        };
        let mut bytes = (self.args[2] != 0).then_some([0; 32]);
        if let Some(bytes) = &mut bytes {
            self.read(self.args[2], &mut bytes[..4 * size])?;
        }
        let number = self.number;
        self.caller.set_times(&at, &Times { number, bytes })
    }

    fn set_priority(&self, policy: Option<i32>, at: usize) -> Result<(), Failure> {
        let mut priority = [0; 4];
        self.read(self.args[at], &mut priority)?;
        let change = Scheduling::Priority(policy, i32::from_ne_bytes(priority));
        self.schedule(self.int(0), &change)
    }

    fn schedule(&self, thread: i32, change: &Scheduling) -> Result<(), Failure> {
        // Between these two the thread would have to end, and the kernel come round to its id.
        process::signal_thread(self.caller.session.runner, thread, 0)
            .map_err(|_| Failure::forbidden("act on a thread of another process"))?;
        Ok(process::schedule(thread, change)?)
    }

    /// Gives the call's result.
    #[allow(clippy::unnecessary_cast, reason = "the types differ between targets")]
    pub fn serve(&self) -> Result<i32, Failure> {
        /// The bytes of a mask for 8192 processors.
        const MAX_MASK: usize = 1024;
        let caller = self.caller;
        let first = self.int(0);
        match self.number {
            SYS_openat => return self.open(),
            SYS_inotify_add_watch => {
                let mut at = self.target(AT_FDCWD, 1, 0)?;
                at.follow = self.bits(2) & IN_DONT_FOLLOW == 0;
                return caller.watch(first, &at, self.bits(2) & !IN_DONT_FOLLOW);
            }
            SYS_mkdirat => caller.make_folder(&self.entry(0)?, self.bits(2)),
            SYS_mknodat => caller.make_node(&self.entry(0)?, self.bits(2)),
            SYS_symlinkat => caller.make_link(&self.text(0)?, &self.entry(1)?),
            SYS_unlinkat => caller.remove(&self.entry(0)?, self.int(2)),
            #[cfg(not(target_arch = "riscv64"))]
            SYS_renameat => caller.rename(&self.entry(0)?, &self.entry(2)?, 0),
            SYS_renameat2 => caller.rename(&self.entry(0)?, &self.entry(2)?, self.bits(4)),
            SYS_linkat => {
                let flags = match self.int(4) & AT_SYMLINK_FOLLOW {
                    0 => self.int(4) | AT_SYMLINK_NOFOLLOW,
                    _ => self.int(4),
                };
                caller.add_name(&self.target(first, 1, flags)?, &self.entry(2)?)
            }
            SYS_fchmod if first < 0 => fail(EBADF),
            SYS_fchmod => caller.set_mode(&self.descriptor(first), self.bits(1)),
            SYS_fchmodat => caller.set_mode(&self.target(first, 1, 0)?, self.bits(2)),
            calls::FCHMODAT2 => caller.set_mode(&self.target(first, 1, self.int(3))?, self.bits(2)),
            SYS_utimensat => self.set_times(size_of::<c_long>()),
            calls::UTIMENSAT_TIME64 => self.set_times(size_of::<i64>()),
            SYS_truncate => {
                caller.set_length(&self.target(AT_FDCWD, 0, 0)?, self.args[1] as isize as i64)
            }
            // The length is in a pair of registers, which starts at an even one.
            #[cfg(any(target_arch = "arm", target_arch = "mips"))]
            SYS_truncate64 => {
                let halves = [2, 3].map(|at| self.bits(at).to_ne_bytes());
                let bytes = halves.as_flattened().try_into().unwrap_or_default();
                caller.set_length(&self.target(AT_FDCWD, 0, 0)?, i64::from_ne_bytes(bytes))
            }
            SYS_socket => Err(sockets::refusal(first, self.int(1), self.int(2))),
            SYS_connect => caller.connect(first, &self.address()?),
            SYS_bind => caller.bind(first, &self.address()?),
            SYS_listen => caller.listen(first, self.int(1)),
            SYS_tkill => Ok(process::signal_thread(
                caller.session.runner,
                first,
                self.int(1),
            )?),
            SYS_sched_setparam => self.set_priority(None, 1),
            SYS_sched_setscheduler => self.set_priority(Some(self.int(1)), 2),
            SYS_sched_setaffinity => {
                let mask = self.bytes(2, MAX_MASK.min(self.bits(1) as usize))?;
                self.schedule(first, &Scheduling::Affinity(mask))
            }
            SYS_setpriority if first == PRIO_PROCESS as i32 => {
                self.schedule(self.int(1), &Scheduling::Niceness(self.int(2)))
            }
            _ => Err(self.refusal()),
        }
        .map(|()| 0)
    }

    /// For a call that the broker never makes.
    fn refusal(&self) -> Failure {
        let number = self.number;
        match calls::forbidden_name(number) {
            Some("clone" | "fork" | "vfork") => Failure::forbidden("start a process"),
            Some("setsockopt") => Failure::forbidden("set SO_LINGER"),
            Some("prctl") => Failure::forbidden(format_args!("call prctl {}", self.int(0))),
            Some(name @ ("ioctl" | "fcntl" | "fcntl64")) => {
                Failure::forbidden(format_args!("call {name} {:#x}", self.bits(1)))
            }
            Some(name) => Failure::forbidden(format_args!("call {name}")),
            None => {
                Failure::forbidden(format_args!("make system call {number}")).with_errno(ENOSYS)
            }
        }
    }
}
