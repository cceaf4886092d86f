//! The system calls that the modules use.
//!
//! Unsafe: calls libc, with pointers that come from slices and NUL-terminated buffers.
#![allow(unsafe_code)]
// Each feature uses only some of these.
#![cfg_attr(
    not(all(feature = "led", feature = "log", feature = "sys", feature = "thermal")),
    allow(dead_code)
)]

use core::ffi::CStr;
use core::fmt::{Arguments, Write};
use modreg::text::Lossy;
use modreg::{Failure, Result, Scope, Setup};

/// Why a call failed.
pub(crate) struct Errno(i32);

fn check(result: isize) -> Result<usize, Errno> {
    // SAFETY: the pointer is this thread's `errno`.
    usize::try_from(result).map_err(|_| Errno(unsafe { *libc::__errno_location() }))
}

impl Errno {
    pub(crate) fn about<S: Scope>(&self, cx: &Setup<S>, subject: Arguments<'_>) -> Failure {
        let mut text = [0u8; 96];
        // SAFETY: the length is the buffer's, less a byte that stays NUL.
        unsafe { libc::strerror_r(self.0, text.as_mut_ptr().cast(), text.len() - 1) };
        cx.fail(format_args!("{subject}: {}", Lossy(until_nul(&text))))
    }
}

fn until_nul(bytes: &[u8]) -> &[u8] {
    CStr::from_bytes_until_nul(bytes).map_or(bytes, CStr::to_bytes)
}

pub(crate) struct File(i32);

impl File {
    pub(crate) fn open(path: Arguments<'_>, flags: i32) -> Result<Self, Errno> {
        let mut text = heapless::String::<1024>::new();
        write!(text, "{path}\0").map_err(|_| Errno(libc::ENAMETOOLONG))?;
        // SAFETY: the path ends in a NUL.
        let fd = unsafe {
            libc::open64(
                text.as_ptr().cast(),
                flags | libc::O_CLOEXEC | libc::O_NONBLOCK | libc::O_NOCTTY,
                0o640,
            )
        };
        check(fd as isize).map(|_| Self(fd))
    }

    pub(crate) fn datagram_socket() -> Result<Self, Errno> {
        // SAFETY: no pointer is passed.
        let fd = unsafe {
            libc::socket(
                libc::AF_UNIX,
                libc::SOCK_DGRAM | libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK,
                0,
            )
        };
        check(fd as isize).map(|_| Self(fd))
    }

    pub(crate) fn send_to(&self, path: &str, bytes: &[u8]) -> Result<(), Errno> {
        let mut address = libc::sockaddr_un {
            sun_family: libc::AF_UNIX as _,
            sun_path: [0; 108],
        };
        if path.len() >= address.sun_path.len() {
            return Err(Errno(libc::ENAMETOOLONG));
        }
        address
            .sun_path
            .iter_mut()
            .zip(path.bytes())
            .for_each(|(to, from)| *to = from as _);
        let size = size_of_val(&address) as libc::socklen_t;
        // SAFETY: each length is that of what its pointer points to.
        check(unsafe {
            libc::sendto(
                self.0,
                bytes.as_ptr().cast(),
                bytes.len(),
                0,
                (&raw const address).cast(),
                size,
            )
        })
        .map(drop)
    }

    pub(crate) fn write(&self, bytes: &[u8]) -> Result<(), Errno> {
        write(self.0, bytes)
    }

    /// Shows each name in this folder to `visit`. `readdir` would allocate.
    pub(crate) fn names(&self, mut visit: impl FnMut(&[u8])) -> Result<(), Errno> {
        let mut records = [0u8; 2048];
        // SAFETY: the length is the slice's.
        let fill = |records: &mut [u8]| unsafe {
            libc::syscall(
                libc::SYS_getdents64,
                self.0,
                records.as_mut_ptr(),
                records.len(),
            )
        };
        while let end @ 1.. = check(fill(&mut records) as isize)? {
            let mut at = 0;
            while at < end {
                visit(until_nul(&records[at + 19..]));
                at += usize::from(u16::from_ne_bytes([records[at + 16], records[at + 17]]));
            }
        }
        Ok(())
    }
}

impl Drop for File {
    fn drop(&mut self) {
        // SAFETY: this owns the descriptor.
        unsafe { libc::close(self.0) };
    }
}

/// One write, as a sysfs attribute and a shared log both need.
pub(crate) fn write(fd: i32, bytes: &[u8]) -> Result<(), Errno> {
    // SAFETY: the length is the slice's.
    let count = check(unsafe { libc::write(fd, bytes.as_ptr().cast(), bytes.len()) })?;
    if count == bytes.len() {
        Ok(())
    } else {
        Err(Errno(libc::ENOSPC))
    }
}

/// The start of a text file, without white space around it.
pub(crate) fn read<'b, S: Scope>(
    cx: &Setup<S>,
    path: Arguments<'_>,
    buffer: &'b mut [u8],
) -> Result<&'b str> {
    let count = File::open(path, libc::O_RDONLY).and_then(|file| {
        // SAFETY: the length is the slice's.
        check(unsafe { libc::read(file.0, buffer.as_mut_ptr().cast(), buffer.len()) })
    });
    let text = core::str::from_utf8(&buffer[..count.map_err(|errno| errno.about(cx, path))?]);
    text.map(str::trim_ascii)
        .map_err(|_| cx.fail(format_args!("{path}: not text")))
}

/// A file that holds one integer.
pub(crate) fn read_int<S: Scope>(cx: &Setup<S>, path: Arguments<'_>) -> Result<i64> {
    modreg::parse_int(read(cx, path, &mut [0; 32])?)
        .ok_or_else(|| cx.fail(format_args!("{path}: not an integer")))
}

/// A field of `uname`.
pub(crate) fn uname(field: fn(&libc::utsname) -> &[libc::c_char]) -> heapless::Vec<u8, 65> {
    // SAFETY: all zeros are a valid `utsname`, and the pointer is to one.
    let names = unsafe {
        let mut names = core::mem::zeroed();
        libc::uname(&mut names);
        names
    };
    field(&names)
        .iter()
        .map(|c| c.to_ne_bytes()[0])
        .take_while(|&byte| byte != 0)
        .take(65)
        .collect()
}
