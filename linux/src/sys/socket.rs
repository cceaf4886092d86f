//! Unix sockets.

use super::descriptor::Fd;
use super::errno::{Errno, retry};
use super::path::Path;

fn socket(kind: i32) -> Result<Fd, Errno> {
    // SAFETY: no pointer is passed.
    Fd::new(unsafe { libc::socket(libc::AF_UNIX, kind | libc::SOCK_CLOEXEC, 0) })
}

/// The address of a socket in the file system.
struct Address(libc::sockaddr_un);

impl Address {
    const LENGTH: libc::socklen_t = size_of::<libc::sockaddr_un>() as _;

    fn new(path: &Path) -> Result<Self, Errno> {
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
        Ok(Self(address))
    }

    fn as_ptr(&self) -> *const libc::sockaddr {
        (&raw const self.0).cast()
    }

    /// Sends a datagram to the address that the first `length` bytes spell.
    fn send(&self, length: libc::socklen_t, socket: i32, bytes: &[u8]) -> Result<(), Errno> {
        let start = bytes.as_ptr().cast();
        let length = length.min(Self::LENGTH);
        // SAFETY: each length is at most that of what its pointer points to.
        Errno::check(unsafe { libc::sendto(socket, start, bytes.len(), 0, self.as_ptr(), length) })
            .map(drop)
    }
}

pub fn connect(path: &Path, flags: i32) -> Result<Fd, Errno> {
    let socket = socket(libc::SOCK_STREAM | flags)?;
    let address = Address::new(path)?;
    // SAFETY: the length is the address's.
    Errno::check(unsafe { libc::connect(socket.raw(), address.as_ptr(), Address::LENGTH) })?;
    Ok(socket)
}

/// A listening socket that only its owner can reach, from the moment that it exists.
pub fn listen(path: &Path) -> Result<Fd, Errno> {
    const BACKLOG: i32 = 64;
    let socket = socket(libc::SOCK_STREAM | libc::SOCK_NONBLOCK)?;
    // SAFETY: the length is the address's, and no other pointer is passed.
    unsafe {
        Errno::check(libc::fchmod(socket.raw(), 0o600))?;
        Errno::check(libc::bind(
            socket.raw(),
            Address::new(path)?.as_ptr(),
            Address::LENGTH,
        ))?;
        Errno::check(libc::listen(socket.raw(), BACKLOG))?;
    }
    Ok(socket)
}

/// How the abstract name starts that a broker gives each Unix socket of a confined add-on.
pub const CONFINED_PEER: &[u8] = b"\0modreg-confined-";

/// The next client, and whether it is a confined add-on, which must not get the rights of its user.
pub fn accept(listener: i32) -> Result<(Fd, bool), Errno> {
    const FAMILY: usize = size_of::<libc::sa_family_t>();
    let mut peer = [0u8; FAMILY + CONFINED_PEER.len()];
    let mut length = peer.len() as libc::socklen_t;
    let flags = libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK;
    // SAFETY: the length is the array's. The kernel cuts a longer address short.
    let client =
        Fd::new(unsafe { libc::accept4(listener, peer.as_mut_ptr().cast(), &mut length, flags) })?;
    // A read would otherwise throw away an urgent byte, and close the descriptors that came with it.
    let _ = set_option(client.raw(), libc::SO_OOBINLINE, 1);
    Ok((client, peer.ends_with(CONFINED_PEER)))
}

fn send_with(socket: i32, bytes: &[u8], flags: i32) -> Result<usize, Errno> {
    let flags = flags | libc::MSG_NOSIGNAL;
    // SAFETY: the length is the slice's.
    retry(|| unsafe { libc::send(socket, bytes.as_ptr().cast(), bytes.len(), flags) })
}

/// Never raises `SIGPIPE`.
pub fn send(socket: i32, bytes: &[u8]) -> Result<usize, Errno> {
    send_with(socket, bytes, 0)
}

/// Like [`send`] for a socket that blocks, until all has gone.
pub fn send_all(socket: i32, mut bytes: &[u8]) -> Result<(), Errno> {
    while !bytes.is_empty() {
        bytes = bytes.get(send(socket, bytes)?..).unwrap_or(&[]);
    }
    Ok(())
}

/// The peer sees the end, even if a child still holds the descriptor.
pub fn end_sending(socket: i32) {
    // SAFETY: no pointer is passed.
    unsafe { libc::shutdown(socket, libc::SHUT_WR) };
}

/// Ends a stream in both directions, and gives whether anything in it is still unread.
pub(super) fn shut(socket: i32) -> bool {
    let mut unread: i32 = 1;
    // SAFETY: this request writes one integer.
    unsafe {
        libc::shutdown(socket, libc::SHUT_RDWR);
        libc::ioctl(socket, libc::FIONREAD, &mut unread);
    }
    unread != 0
}

/// A socket for [`send_to`], which never blocks.
pub fn datagram() -> Result<Fd, Errno> {
    socket(libc::SOCK_DGRAM | libc::SOCK_NONBLOCK)
}

pub fn send_to(socket: i32, path: &Path, bytes: &[u8]) -> Result<(), Errno> {
    Address::new(path)?.send(Address::LENGTH, socket, bytes)
}

/// Two ends that keep the bounds of messages.
pub fn pair() -> Result<[Fd; 2], Errno> {
    let mut ends = [-1; 2];
    // SAFETY: the pointer is to two descriptors.
    Errno::check(unsafe {
        libc::socketpair(
            libc::AF_UNIX,
            libc::SOCK_SEQPACKET | libc::SOCK_CLOEXEC,
            0,
            ends.as_mut_ptr(),
        )
    })?;
    Ok([Fd::new(ends[0])?, Fd::new(ends[1])?])
}

pub(super) fn set_option<T>(socket: i32, option: i32, value: T) -> Result<(), Errno> {
    // SAFETY: the length is the value's.
    Errno::check(unsafe {
        libc::setsockopt(
            socket,
            libc::SOL_SOCKET,
            option,
            (&raw const value).cast(),
            size_of::<T>() as _,
        )
    })
    .map(drop)
}

/// Gives how many integers of `values` it filled in.
pub fn option(socket: i32, option: i32, values: &mut [u32]) -> Result<usize, Errno> {
    let mut length = size_of_val(values) as libc::socklen_t;
    // SAFETY: the length is the slice's.
    Errno::check(unsafe {
        libc::getsockopt(
            socket,
            libc::SOL_SOCKET,
            option,
            values.as_mut_ptr().cast(),
            &mut length,
        )
    })?;
    Ok(length as usize / size_of::<u32>())
}

/// Asks for room to send so many bytes unread, and gives what there is.
pub fn widen(socket: i32, bytes: usize) -> Result<usize, Errno> {
    let mut size = [0];
    set_option(socket, libc::SO_SNDBUF, bytes as i32)?;
    option(socket, libc::SO_SNDBUF, &mut size).map(|_| size[0] as usize)
}

/// Whether the peer has read all that was sent to it.
pub fn is_all_read(socket: i32) -> bool {
    let mut unread: i32 = 1;
    // SAFETY: this request writes one integer.
    unsafe { libc::ioctl(socket, libc::TIOCOUTQ, &mut unread) };
    unread == 0
}

/// Makes [`receive`] wait for at most `time`, which is below a second.
pub fn limit_waiting(socket: i32, time: core::time::Duration) -> Result<(), Errno> {
    set_option(
        socket,
        libc::SO_RCVTIMEO,
        libc::timeval {
            tv_sec: 0,
            tv_usec: time.subsec_micros() as _,
        },
    )
}

/// Like [`send`], without waiting for room.
pub fn send_now(socket: i32, bytes: &[u8]) -> Result<usize, Errno> {
    send_with(socket, bytes, libc::MSG_DONTWAIT)
}

/// One message, or as much of it as fits.
pub fn receive(socket: i32, bytes: &mut [u8], may_wait: bool) -> Result<usize, Errno> {
    let flags = if may_wait { 0 } else { libc::MSG_DONTWAIT };
    // SAFETY: the length is the slice's.
    Errno::check(unsafe { libc::recv(socket, bytes.as_mut_ptr().cast(), bytes.len(), flags) })
        .map(|length| length as usize)
}

/// Like [`send_to`], where a first `@` stands for the NUL of an abstract name.
pub fn notify(socket: i32, name: &Path, bytes: &[u8]) -> Result<(), Errno> {
    if !name.as_str().starts_with('@') {
        return send_to(socket, name, bytes);
    }
    let length = core::mem::offset_of!(libc::sockaddr_un, sun_path) + name.as_str().len();
    let mut address = Address::new(name)?;
    address.0.sun_path[0] = 0;
    address.send(length as _, socket, bytes)
}

/// Owns a socket that was inherited, if it is one that [`listen`] could have made.
pub fn adopt_listener(fd: i32) -> Result<Fd, Errno> {
    for (name, expected) in [
        (libc::SO_DOMAIN, libc::AF_UNIX),
        (libc::SO_TYPE, libc::SOCK_STREAM),
        (libc::SO_ACCEPTCONN, 1),
    ] {
        let mut value = [0];
        option(fd, name, &mut value)?;
        (value == [expected as u32])
            .then_some(())
            .ok_or(Errno(libc::EPROTOTYPE))?;
    }
    // SAFETY: no pointer is passed.
    unsafe {
        Errno::check(libc::fcntl(fd, libc::F_SETFD, libc::FD_CLOEXEC))?;
        Errno::check(libc::fcntl(fd, libc::F_SETFL, libc::O_NONBLOCK))?;
    }
    Fd::new(fd)
}
