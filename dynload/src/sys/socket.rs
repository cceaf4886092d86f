//! Unix sockets.

use super::descriptor::Fd;
use super::errno::{Errno, retry};
use super::path::Path;
use core::ptr::null_mut;

fn socket(kind: i32) -> Result<Fd, Errno> {
    // SAFETY: no pointer is passed.
    Fd::new(unsafe { libc::socket(libc::AF_UNIX, kind | libc::SOCK_CLOEXEC, 0) })
}

/// Lends `call` the address of `path`, with its length.
fn with_address(
    path: &Path,
    call: impl FnOnce(*const libc::sockaddr, libc::socklen_t) -> isize,
) -> Result<(), Errno> {
    let mut address = libc::sockaddr_un {
        sun_family: libc::AF_UNIX as _,
        sun_path: [0; 108],
    };
    match path.as_str().len() {
        0 => return Err(Errno(libc::ENOENT)),
        length if length >= address.sun_path.len() => return Err(Errno(libc::ENAMETOOLONG)),
        _ => {}
    }
    for (to, from) in address.sun_path.iter_mut().zip(path.as_str().bytes()) {
        *to = from as _;
    }
    Errno::check(call(
        (&raw const address).cast(),
        size_of_val(&address) as _,
    ))
    .map(drop)
}

pub fn connect(path: &Path, flags: i32) -> Result<Fd, Errno> {
    let socket = socket(libc::SOCK_STREAM | flags)?;
    with_address(
        path,
        // SAFETY: the length is the address's.
        |address, length| unsafe { libc::connect(socket.raw(), address, length) } as isize,
    )?;
    Ok(socket)
}

/// A listening socket that only its owner can reach, from the moment that it exists.
pub fn listen(path: &Path) -> Result<Fd, Errno> {
    const BACKLOG: i32 = 64;
    let socket = socket(libc::SOCK_STREAM | libc::SOCK_NONBLOCK)?;
    // SAFETY: the length is the address's, and no other pointer is passed.
    unsafe {
        Errno::check(libc::fchmod(socket.raw(), 0o600))?;
        with_address(path, |address, length| {
            libc::bind(socket.raw(), address, length) as isize
        })?;
        Errno::check(libc::listen(socket.raw(), BACKLOG))?;
    }
    Ok(socket)
}

pub fn accept(listener: i32) -> Result<Fd, Errno> {
    // SAFETY: the address is not asked for.
    Fd::new(unsafe {
        libc::accept4(
            listener,
            null_mut(),
            null_mut(),
            libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK,
        )
    })
}

/// Never raises `SIGPIPE`.
pub fn send(socket: i32, bytes: &[u8]) -> Result<usize, Errno> {
    // SAFETY: the length is the slice's.
    retry(|| unsafe {
        libc::send(
            socket,
            bytes.as_ptr().cast(),
            bytes.len(),
            libc::MSG_NOSIGNAL,
        )
    })
}

/// The peer sees the end, even if a child still holds the descriptor.
pub fn end_sending(socket: i32) {
    // SAFETY: no pointer is passed.
    unsafe { libc::shutdown(socket, libc::SHUT_WR) };
}

/// A socket for [`send_to`], which never blocks.
pub fn datagram() -> Result<Fd, Errno> {
    socket(libc::SOCK_DGRAM | libc::SOCK_NONBLOCK)
}

pub fn send_to(socket: i32, path: &Path, bytes: &[u8]) -> Result<(), Errno> {
    // SAFETY: each length is that of what its pointer points to.
    with_address(path, |address, length| unsafe {
        libc::sendto(
            socket,
            bytes.as_ptr().cast(),
            bytes.len(),
            0,
            address,
            length,
        )
    })
}
