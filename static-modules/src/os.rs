//! Files, as the modules use them, with failures that name the path.
// Each feature uses only some of these.
#![cfg_attr(
    not(all(feature = "led", feature = "log", feature = "sys", feature = "thermal")),
    allow(dead_code)
)]

use core::fmt::Arguments;
use modreg::{Result, Scope, Setup};
use modreg_linux::sys::{self, Errno, Fd, Path};

/// Opens a file without blocking, and lends it to `work`.
fn with_file<S: Scope, T>(
    cx: &Setup<S>,
    path: Arguments<'_>,
    flags: i32,
    work: impl FnOnce(&Fd) -> Result<T, Errno>,
) -> Result<T> {
    const MODE: u32 = 0o640;
    let whole = Path::format(path).map_err(|_| Errno(libc::ENAMETOOLONG));
    let file = whole.and_then(|whole| whole.open_with_mode(flags | libc::O_NONBLOCK, MODE));
    file.and_then(|file| work(&file))
        .map_err(|errno| cx.fail(format_args!("{path}: {errno}")))
}

/// Shows each name in a folder to `visit`.
pub(crate) fn list<S: Scope>(
    cx: &Setup<S>,
    path: Arguments<'_>,
    visit: &mut dyn FnMut(&[u8]),
) -> Result {
    with_file(cx, path, libc::O_RDONLY, |folder| folder.list(visit))
}

/// One write, as a sysfs attribute and a shared log both need.
pub(crate) fn write<S: Scope>(
    cx: &Setup<S>,
    path: Arguments<'_>,
    flags: i32,
    bytes: &[u8],
) -> Result {
    with_file(cx, path, libc::O_WRONLY | flags, |file| {
        match sys::write(file.raw(), bytes)? {
            count if count == bytes.len() => Ok(()),
            _ => Err(Errno(libc::ENOSPC)),
        }
    })
}

/// The start of a text file, without white space around it.
pub(crate) fn read<'b, S: Scope>(
    cx: &Setup<S>,
    path: Arguments<'_>,
    buffer: &'b mut [u8],
) -> Result<&'b str> {
    let count = with_file(cx, path, libc::O_RDONLY, |file| {
        sys::read(file.raw(), buffer)
    })?;
    let text = core::str::from_utf8(&buffer[..count]);
    text.map(str::trim_ascii)
        .map_err(|_| cx.fail(format_args!("{path}: not text")))
}

/// A file that holds one integer.
pub(crate) fn read_int<S: Scope>(cx: &Setup<S>, path: Arguments<'_>) -> Result<i64> {
    modreg::parse_int(read(cx, path, &mut [0; 32])?)
        .ok_or_else(|| cx.fail(format_args!("{path}: not an integer")))
}
