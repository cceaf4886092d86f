//! Calls on a socket that is the runner's.

use super::done;
use alloc::vec::Vec;
use modreg_linux::sys::socket::option;
use modreg_linux::sys::{Errno, Fd};

/// The size of `sockaddr_storage`, which holds any address.
pub const MAX_ADDRESS: usize = 128;

pub fn family(socket: &Fd) -> Result<i32, Errno> {
    let mut family = [0];
    option(socket.raw(), libc::SO_DOMAIN, &mut family).map(|_| family[0] as i32)
}

pub fn connect(socket: &Fd, address: &[u8]) -> Result<(), Errno> {
    // SAFETY: the length is the slice's, which only the kernel reads.
    done(unsafe { libc::connect(socket.raw(), address.as_ptr().cast(), address.len() as _) })
}

pub fn bind(socket: &Fd, address: &[u8]) -> Result<(), Errno> {
    // SAFETY: the length is the slice's, which only the kernel reads.
    done(unsafe { libc::bind(socket.raw(), address.as_ptr().cast(), address.len() as _) })
}

pub fn listen(socket: &Fd, backlog: i32) -> Result<(), Errno> {
    // SAFETY: no pointer is passed.
    done(unsafe { libc::listen(socket.raw(), backlog) })
}

pub fn shut_down(socket: &Fd) {
    // SAFETY: no pointer is passed.
    unsafe { libc::shutdown(socket.raw(), libc::SHUT_RDWR) };
}

pub fn own_address(socket: &Fd) -> Result<Vec<u8>, Errno> {
    let mut address = [0u8; MAX_ADDRESS];
    let mut length = MAX_ADDRESS as libc::socklen_t;
    // SAFETY: the length is the array's.
    done(unsafe { libc::getsockname(socket.raw(), address.as_mut_ptr().cast(), &mut length) })?;
    Ok(address[..MAX_ADDRESS.min(length as usize)].into())
}
