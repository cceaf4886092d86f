//! Giving the runner's sockets an address.
//!
//! The filter has decided which families the add-on may have. Only a Unix socket's address is a path,
//! so only that is judged. But the filter cannot tell one socket from another, so all come here.

use super::denial::{Failure, fail, inaccessible};
use super::session::Caller;
use crate::sys::{files, sockets};
use alloc::format;
use alloc::vec::Vec;
use libc::*;
use modreg_dynload::keys::isolate::Family;
use modreg_isolate::protocol::Kind;
use modreg_linux::sys::Fd;
use modreg_linux::sys::peer::Credentials;
use modreg_linux::sys::socket::CONFINED_PEER;

const UNIX: [u8; 2] = (AF_UNIX as sa_family_t).to_ne_bytes();

/// Why the filter has not let a socket be made.
pub fn refusal(family: i32, kind: i32, protocol: i32) -> Failure {
    let is_for_network =
        matches!(family, AF_INET | AF_INET6) || (family, protocol) == (AF_NETLINK, NETLINK_ROUTE);
    let has_connection = matches!(
        kind & !(SOCK_CLOEXEC | SOCK_NONBLOCK),
        SOCK_STREAM | SOCK_SEQPACKET
    );
    match Family::name(family) {
        _ if is_for_network => Failure::needs_line("use the network", "network = On".into()),
        Some(name) => {
            Failure::needs_line(&format!("open a {name} socket"), format!("socket = {name}"))
        }
        None if family != AF_UNIX => {
            Failure::forbidden(format_args!("open a socket of family {family}"))
        }
        None if has_connection => {
            Failure::forbidden("open a Unix socket here, since the system refuses pidfd_getfd")
        }
        None => Failure::forbidden("open a Unix datagram socket, as syslog does"),
    }
}

impl Caller<'_> {
    /// The runner's socket, unless it is a Unix one. Those only connect.
    fn borrow_to_serve(self, socket: i32) -> Result<Fd, Failure> {
        let socket = self.borrow(socket)?;
        match sockets::family(&socket)? {
            AF_UNIX => Err(Failure::forbidden("listen on a Unix socket")),
            _ => Ok(socket),
        }
    }

    pub fn bind(self, socket: i32, address: &[u8]) -> Result<(), Failure> {
        Ok(sockets::bind(&self.borrow_to_serve(socket)?, address)?)
    }

    pub fn listen(self, socket: i32, backlog: i32) -> Result<(), Failure> {
        Ok(sockets::listen(&self.borrow_to_serve(socket)?, backlog)?)
    }

    pub fn connect(self, socket: i32, address: &[u8]) -> Result<(), Failure> {
        // Judged before the socket is looked at, so that the line is named even where none can be borrowed.
        let peer = address
            .strip_prefix(&UNIX)
            .map(|path| self.pin_peer(path))
            .transpose()?;
        let socket = self.borrow(socket)?;
        match (sockets::family(&socket)?, peer) {
            (AF_UNIX, Some(peer)) => self.connect_to(&socket, &peer),
            (AF_UNIX, None) | (_, Some(_)) => fail(EAFNOSUPPORT),
            (_, None) => Ok(sockets::connect(&socket, address)?),
        }
    }

    fn pin_peer(self, path: &[u8]) -> Result<Fd, Failure> {
        let path: Vec<u8> = match path.split(|&byte| byte == 0).next().unwrap_or_default() {
            [] => return Err(Failure::forbidden("connect to an abstract Unix socket")),
            path @ [b'/', ..] => path.into(),
            path => [&self.start_of(AT_FDCWD)[..], b"/", path].concat(),
        };
        let place = self.walk_path(&path, true)?;
        match place.status {
            None => fail(ENOENT),
            Some(_) if self.grant(&[Kind::Connect], &place).is_some() => Ok(place.pin()?),
            Some(_) => Err(self.denial("connect to", "connect", &place)),
        }
    }

    /// A board takes a client of its own user for its owner, so no add-on may become one. Who listens
    /// shows only once it is too late, and not even then under socket activation. So the socket first
    /// gets a name by which every board knows to drop it.
    fn connect_to(self, socket: &Fd, peer: &Fd) -> Result<(), Failure> {
        let mark = [&UNIX[..], CONFINED_PEER].concat();
        if !sockets::own_address(socket)?.starts_with(&mark) {
            let [_, inode] = socket.status()?.identity;
            sockets::bind(socket, &[&mark[..], format!("{inode}").as_bytes()].concat())?;
        }
        sockets::connect(
            socket,
            &[&UNIX[..], files::path_through(peer).to_bytes_with_nul()].concat(),
        )?;
        if Credentials::of(socket.raw())?.pid == self.session.host as u32 {
            sockets::shut_down(socket);
            return inaccessible("connect to its own host");
        }
        Ok(())
    }
}
