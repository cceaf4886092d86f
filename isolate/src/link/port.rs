//! The device of a link: a serial port or a Unix socket, which never blocks.

use modreg::{Error, error};
use modreg_linux::sys::{self, Errno, GuardedFd, Path, serial, socket};

#[derive(Default)]
pub(super) struct Port {
    fd: GuardedFd,
    is_socket: bool,
}

impl Port {
    pub(super) fn open(device: &str, baud: u32) -> Result<Self, Error> {
        let path = Path::new(device)?;
        let explain = |errno: Errno| match errno.0 {
            libc::ENOTTY => error!(System, "{device} is neither a serial port nor a socket"),
            libc::EBUSY => error!(System, "{device} is in use by another program or link"),
            _ => error!(System, "{device}: {errno}"),
        };
        let status = path.status().map_err(explain)?;
        let is_socket = status.is(libc::S_IFSOCK);
        let fd = match is_socket {
            true => socket::connect(&path, libc::SOCK_NONBLOCK),
            false if !status.is(libc::S_IFCHR) => Err(Errno(libc::ENOTTY)),
            false => path
                .open(libc::O_RDWR | libc::O_NONBLOCK)
                .and_then(|fd| serial::take(&fd, baud).map(|()| fd)),
        };
        Ok(Self {
            fd: GuardedFd::new(fd.map_err(explain)?),
            is_socket,
        })
    }

    pub(super) fn fd(&self) -> i32 {
        self.fd.number()
    }

    /// `None` if the device has gone.
    fn transfer(&self, work: impl FnOnce(i32) -> Result<usize, Errno>) -> Option<usize> {
        match work(self.fd.get()?) {
            Ok(count @ 1..) => Some(count),
            // An rpmsg tty gives the second while all its buffers are in use.
            Err(Errno(libc::EAGAIN | libc::ENOMEM)) => Some(0),
            _ => None,
        }
    }

    /// Zero if nothing has arrived, and `None` if the device has gone.
    pub(super) fn read(&self, bytes: &mut [u8]) -> Option<usize> {
        self.transfer(|fd| sys::read(fd, bytes))
    }

    /// Zero if there is no room, and `None` if the device has gone.
    pub(super) fn write(&self, bytes: &[u8]) -> Option<usize> {
        self.transfer(|fd| match self.is_socket {
            true => socket::send(fd, bytes),
            false => sys::write(fd, bytes),
        })
    }

    pub(super) fn discard_output(&self) {
        if let Some(fd) = self.fd.get().filter(|_| !self.is_socket) {
            serial::discard_output(fd);
        }
    }
}

impl Drop for Port {
    fn drop(&mut self) {
        self.discard_output();
    }
}
