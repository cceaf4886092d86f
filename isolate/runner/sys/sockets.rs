//! Calls on a socket that is the runner's, and passing a descriptor to the broker.

use super::done;
use alloc::vec::Vec;
use core::mem::zeroed;
use modreg_linux::sys::{Errno, Fd};

/// The size of `sockaddr_storage`, which holds any address.
pub const MAX_ADDRESS: usize = 128;

pub fn family(socket: &Fd) -> Result<i32, Errno> {
    let mut family = 0i32;
    let mut length = size_of_val(&family) as libc::socklen_t;
    let place = (&raw mut family).cast();
    // SAFETY: the length is the integer's.
    done(unsafe {
        libc::getsockopt(
            socket.raw(),
            libc::SOL_SOCKET,
            libc::SO_DOMAIN,
            place,
            &mut length,
        )
    })?;
    Ok(family)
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

/// The control message that carries one descriptor.
#[repr(C)]
struct Rights {
    header: libc::cmsghdr,
    fd: i32,
}

/// Lends `call` a message of one byte and one descriptor. Gives the descriptor that is in it afterwards.
fn exchange(fd: i32, call: &dyn Fn(&mut libc::msghdr) -> isize) -> Result<i32, Errno> {
    let mut byte = 0u8;
    let mut part = libc::iovec {
        iov_base: (&raw mut byte).cast(),
        iov_len: 1,
    };
    // SAFETY: all zeros are valid for both structs.
    let (mut rights, mut message): (Rights, libc::msghdr) = unsafe { zeroed() };
    rights.header.cmsg_len = (size_of::<libc::cmsghdr>() + size_of::<i32>()) as _;
    rights.header.cmsg_level = libc::SOL_SOCKET;
    rights.header.cmsg_type = libc::SCM_RIGHTS;
    rights.fd = fd;
    message.msg_iov = &mut part;
    message.msg_iovlen = 1;
    message.msg_control = (&raw mut rights).cast();
    message.msg_controllen = size_of::<Rights>() as _;
    done(call(&mut message)).map(|()| rights.fd)
}

pub fn send_descriptor(socket: &Fd, file: &Fd) -> Result<(), Errno> {
    // SAFETY: each pointer in the message is to as many bytes as it says.
    let send =
        |message: &mut _| unsafe { libc::sendmsg(socket.raw(), message, libc::MSG_NOSIGNAL) };
    exchange(file.raw(), &send).map(drop)
}

pub fn receive_descriptor(socket: &Fd) -> Result<Fd, Errno> {
    // SAFETY: each pointer in the message is to as many bytes as it says.
    let receive = |message: &mut _| unsafe { libc::recvmsg(socket.raw(), message, 0) };
    match exchange(-1, &receive)? {
        -1 => Err(Errno(libc::EPIPE)),
        fd => Fd::new(fd),
    }
}
