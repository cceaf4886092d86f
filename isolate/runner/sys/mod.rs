//! The system calls that only confinement makes. They allocate, so they are not in `modreg-linux`.
//!
//! Unsafe: calls libc, with pointers that come from slices, C strings and locals.

pub mod files;
pub mod listener;
pub mod process;
pub mod sockets;

use modreg_linux::sys::Errno;

/// The outcome of a call whose result says no more than whether it failed.
fn done<T: From<i8> + PartialEq>(result: T) -> Result<(), Errno> {
    Errno::check(result).map(drop)
}
