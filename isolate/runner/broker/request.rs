//! A system call of the runner's, with all that it points to copied.
//!
//! Nothing reads the runner's memory after this. So what is judged is what is done, whatever the
//! runner's other threads write meanwhile.

use super::denial::{Failure, fail};
use crate::calls;
use crate::sys::files::{PATH_MAX, Times};
use crate::sys::process::Scheduling;
use crate::sys::sockets::MAX_ADDRESS;
use alloc::vec::Vec;
use alloc::{format, vec};
use core::ffi::c_long;
use libc::*;
use modreg_linux::sys::{self, Errno, Fd};

/// An absolute path. One that was relative starts with the link in `/proc` to where it starts from.
pub struct Target {
    pub path: Vec<u8>,
    /// Whether a link at its end is followed.
    pub follow: bool,
}

/// What makes, removes or moves a name.
pub enum Change {
    MakeFolder {
        at: Target,
        mode: u32,
    },
    MakeNode {
        at: Target,
        mode: u32,
    },
    MakeLink {
        text: Vec<u8>,
        at: Target,
    },
    AddName {
        from: Target,
        to: Target,
    },
    Rename {
        from: Target,
        to: Target,
        flags: u32,
    },
    Remove {
        at: Target,
        flags: i32,
    },
}

pub enum Request {
    Open {
        at: Target,
        flags: i32,
        mode: u32,
    },
    Change(Change),
    SetMode {
        at: Target,
        mode: u32,
    },
    SetTimes {
        at: Target,
        times: Times,
    },
    SetLength {
        at: Target,
        length: i64,
    },
    Watch {
        inotify: i32,
        at: Target,
        mask: u32,
    },
    /// One that the filter has not passed.
    Socket {
        family: i32,
        kind: i32,
        protocol: i32,
    },
    Connect {
        socket: i32,
        address: Vec<u8>,
    },
    Bind {
        socket: i32,
        address: Vec<u8>,
    },
    Listen {
        socket: i32,
        backlog: i32,
    },
    Signal {
        thread: i32,
        signal: i32,
    },
    Schedule {
        thread: i32,
        change: Scheduling,
    },
}

pub struct Arguments<'a> {
    /// The runner's `/proc/PID/mem`.
    pub memory: &'a Fd,
    pub process: i32,
    pub call: &'a seccomp_notif,
}

/// Where a relative path starts.
pub fn start_of(process: i32, thread: i32, folder: i32) -> Vec<u8> {
    match folder {
        AT_FDCWD => format!("/proc/{process}/task/{thread}/cwd"),
        fd => format!("/proc/{process}/task/{thread}/fd/{fd}"),
    }
    .into()
}

impl Arguments<'_> {
    fn word(&self, at: usize) -> usize {
        self.call.data.args[at] as usize
    }

    fn int(&self, at: usize) -> i32 {
        self.word(at) as i32
    }

    fn bits(&self, at: usize) -> u32 {
        self.word(at) as u32
    }

    fn read(&self, address: usize, bytes: &mut [u8]) -> Result<(), Errno> {
        match sys::read_at(self.memory.raw(), bytes, address as u64) {
            Ok(length) if length == bytes.len() => Ok(()),
            _ => Err(Errno(EFAULT)),
        }
    }

    fn bytes(&self, at: usize, length: usize) -> Result<Vec<u8>, Errno> {
        let mut bytes = vec![0; length];
        self.read(self.word(at), &mut bytes).map(|()| bytes)
    }

    fn text(&self, at: usize) -> Result<Vec<u8>, Errno> {
        /// No read passes a multiple of this, so none reaches into a page that the text does not.
        const PAGE: usize = 4096;
        let mut text = Vec::new();
        let mut chunk = [0; 256];
        while text.len() < PATH_MAX {
            let address = self.word(at).wrapping_add(text.len());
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
            path: start_of(self.process, self.call.pid as i32, fd),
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

    /// A name that is itself made, moved or removed.
    fn entry(&self, folder: i32, at: usize) -> Result<Target, Errno> {
        self.target(folder, at, AT_SYMLINK_NOFOLLOW)
    }

    fn open(&self, folder: i32, at: usize, flags: i32, mode: u32) -> Result<Request, Errno> {
        // With `O_PATH` the kernel heeds no flag that writes.
        let flags = match flags & O_PATH {
            0 => flags,
            _ => flags & (O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC),
        };
        let is_exclusive = flags & (O_CREAT | O_EXCL) == O_CREAT | O_EXCL;
        let at = match is_exclusive || flags & O_NOFOLLOW != 0 {
            true => self.entry(folder, at)?,
            false => self.target(folder, at, 0)?,
        };
        Ok(Request::Open { at, flags, mode })
    }

    /// `size` is that of one field of a time.
    fn set_times(&self, number: c_long, size: usize) -> Result<Request, Errno> {
        let at = match self.word(1) {
            0 if self.int(0) == AT_FDCWD => return Err(Errno(EFAULT)),
            0 => self.descriptor(self.int(0)),
            _ => self.target(self.int(0), 1, self.int(3))?,
        };
        let mut bytes = (self.word(2) != 0).then_some([0; 32]);
        if let Some(bytes) = &mut bytes {
            self.read(self.word(2), &mut bytes[..4 * size])?;
        }
        let times = Times { number, bytes };
        Ok(Request::SetTimes { at, times })
    }

    fn address(&self) -> Result<Vec<u8>, Errno> {
        match self.bits(2) as usize {
            length @ ..=MAX_ADDRESS => self.bytes(1, length),
            _ => Err(Errno(EINVAL)),
        }
    }

    fn priority(&self, policy: Option<i32>, at: usize) -> Result<Request, Errno> {
        let mut priority = [0; 4];
        self.read(self.word(at), &mut priority)?;
        let priority = i32::from_ne_bytes(priority);
        Ok(Request::Schedule {
            thread: self.int(0),
            change: Scheduling::Priority { policy, priority },
        })
    }

    /// The forms that start from the working directory, which newer architectures lack.
    #[cfg(any(target_arch = "x86_64", target_arch = "arm", target_arch = "mips"))]
    #[allow(non_upper_case_globals, reason = "the C library's names")]
    fn older_form(&self, number: c_long) -> Result<Option<Request>, Errno> {
        let entry = |at| self.entry(AT_FDCWD, at);
        let mode = self.bits(1);
        Ok(Some(match number {
            SYS_open => self.open(AT_FDCWD, 0, self.int(1), self.bits(2))?,
            SYS_creat => self.open(AT_FDCWD, 0, O_CREAT | O_WRONLY | O_TRUNC, mode)?,
            SYS_chmod => Request::SetMode {
                at: self.target(AT_FDCWD, 0, 0)?,
                mode,
            },
            // The length is in a pair of registers, which starts at an even one.
            #[cfg(target_pointer_width = "32")]
            SYS_truncate64 => {
                let halves = [2, 3].map(|at| self.bits(at).to_ne_bytes());
                let bytes = halves.as_flattened().try_into().unwrap_or_default();
                Request::SetLength {
                    at: self.target(AT_FDCWD, 0, 0)?,
                    length: i64::from_ne_bytes(bytes),
                }
            }
            _ => Request::Change(match number {
                SYS_mkdir => Change::MakeFolder {
                    at: entry(0)?,
                    mode,
                },
                SYS_mknod => Change::MakeNode {
                    at: entry(0)?,
                    mode,
                },
                SYS_symlink => Change::MakeLink {
                    text: self.text(0)?,
                    at: entry(1)?,
                },
                SYS_link => Change::AddName {
                    from: entry(0)?,
                    to: entry(1)?,
                },
                SYS_rename => Change::Rename {
                    from: entry(0)?,
                    to: entry(1)?,
                    flags: 0,
                },
                SYS_unlink => Change::Remove {
                    at: entry(0)?,
                    flags: 0,
                },
                SYS_rmdir => Change::Remove {
                    at: entry(0)?,
                    flags: AT_REMOVEDIR,
                },
                _ => return Ok(None),
            }),
        }))
    }

    #[cfg(not(any(target_arch = "x86_64", target_arch = "arm", target_arch = "mips")))]
    fn older_form(&self, _: c_long) -> Result<Option<Request>, Errno> {
        Ok(None)
    }

    #[allow(non_upper_case_globals, reason = "the C library's names")]
    fn change(&self, number: c_long) -> Result<Option<Change>, Errno> {
        let entry = |at: usize| self.entry(self.int(at), at + 1);
        Ok(Some(match number {
            SYS_mkdirat => Change::MakeFolder {
                at: entry(0)?,
                mode: self.bits(2),
            },
            SYS_mknodat => Change::MakeNode {
                at: entry(0)?,
                mode: self.bits(2),
            },
            SYS_symlinkat => Change::MakeLink {
                text: self.text(0)?,
                at: entry(1)?,
            },
            SYS_unlinkat => Change::Remove {
                at: entry(0)?,
                flags: self.int(2),
            },
            #[cfg(not(target_arch = "riscv64"))]
            SYS_renameat => Change::Rename {
                from: entry(0)?,
                to: entry(2)?,
                flags: 0,
            },
            SYS_renameat2 => Change::Rename {
                from: entry(0)?,
                to: entry(2)?,
                flags: self.bits(4),
            },
            SYS_linkat => {
                let flags = match self.int(4) & AT_SYMLINK_FOLLOW {
                    0 => self.int(4) | AT_SYMLINK_NOFOLLOW,
                    _ => self.int(4),
                };
                Change::AddName {
                    from: self.target(self.int(0), 1, flags)?,
                    to: entry(2)?,
                }
            }
            _ => return Ok(None),
        }))
    }

    #[allow(non_upper_case_globals, reason = "the C library's names")]
    #[allow(clippy::unnecessary_cast, reason = "the types differ between targets")]
    pub fn copy(&self) -> Result<Request, Failure> {
        /// The bytes of a mask for 8192 processors.
        const MAX_MASK: usize = 1024;
        let number = c_long::from(self.call.data.nr);
        let first = self.int(0);
        Ok(match number {
            SYS_openat => self.open(first, 1, self.int(2), self.bits(3))?,
            SYS_fchmod if first < 0 => return fail(EBADF),
            SYS_fchmod => Request::SetMode {
                at: self.descriptor(first),
                mode: self.bits(1),
            },
            SYS_fchmodat => Request::SetMode {
                at: self.target(first, 1, 0)?,
                mode: self.bits(2),
            },
            calls::FCHMODAT2 => Request::SetMode {
                at: self.target(first, 1, self.int(3))?,
                mode: self.bits(2),
            },
            SYS_utimensat => self.set_times(number, size_of::<c_long>())?,
            calls::UTIMENSAT_TIME64 => self.set_times(number, size_of::<i64>())?,
            SYS_truncate => Request::SetLength {
                at: self.target(AT_FDCWD, 0, 0)?,
                length: self.word(1) as isize as i64,
            },
            SYS_inotify_add_watch => {
                let mut at = self.target(AT_FDCWD, 1, 0)?;
                at.follow = self.bits(2) & IN_DONT_FOLLOW == 0;
                Request::Watch {
                    inotify: first,
                    at,
                    mask: self.bits(2) & !IN_DONT_FOLLOW,
                }
            }
            SYS_socket => Request::Socket {
                family: first,
                kind: self.int(1),
                protocol: self.int(2),
            },
            SYS_connect => Request::Connect {
                socket: first,
                address: self.address()?,
            },
            SYS_bind => Request::Bind {
                socket: first,
                address: self.address()?,
            },
            SYS_listen => Request::Listen {
                socket: first,
                backlog: self.int(1),
            },
            SYS_tkill => Request::Signal {
                thread: first,
                signal: self.int(1),
            },
            SYS_sched_setparam => self.priority(None, 1)?,
            SYS_sched_setscheduler => self.priority(Some(self.int(1)), 2)?,
            SYS_sched_setaffinity => {
                let mask = self.bytes(2, MAX_MASK.min(self.bits(1) as usize))?;
                Request::Schedule {
                    thread: first,
                    change: Scheduling::Affinity(mask),
                }
            }
            SYS_setpriority if first == PRIO_PROCESS as i32 => Request::Schedule {
                thread: self.int(1),
                change: Scheduling::Niceness(self.int(2)),
            },
            _ => match self.change(number)? {
                Some(change) => Request::Change(change),
                None => self
                    .older_form(number)?
                    .ok_or_else(|| self.refusal(number))?,
            },
        })
    }

    /// For a call that the broker never makes.
    fn refusal(&self, number: c_long) -> Failure {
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
