//! The socket's file, and accepting clients there.

use core::time::Duration;
use modreg::text::folder;
use modreg::{Error, error};
use modreg_dynload::sys::{Epoll, Errno, Fd, Kept, Path, clock, socket};

/// The token of whatever says that a client may be waiting.
pub(crate) const KNOCK: u64 = u64::MAX;
/// How long accepting rests when there is no descriptor for a client.
const REST: Duration = Duration::from_millis(100);
/// How often a change that waits for a wind-down is looked at.
const RECHECK: Duration = Duration::from_millis(20);
/// How long one board waits for another to begin listening in the same folder.
const PATIENCE: Duration = Duration::from_secs(5);

pub(crate) struct Listener {
    pub(crate) socket: Kept,
    pub(crate) epoll: Epoll,
    /// Ends a rest. A kernel may lack such timers.
    alarm: Kept,
    path: Path,
    /// Of the socket's file.
    identity: [u64; 2],
}

fn remove_if_stale(file: &Path, path: &str) -> Result<(), Error> {
    let Ok(status) = file.status() else {
        return Ok(());
    };
    if !status.is(libc::S_IFSOCK) {
        return Err(error!(Denied, "{path}: exists, and is not a socket"));
    }
    match socket::connect(file, libc::SOCK_NONBLOCK) {
        Ok(_) | Err(Errno(libc::EAGAIN)) => {
            Err(error!(Busy, "{path}: another service is listening there"))
        }
        Err(Errno(libc::ECONNREFUSED)) => file.remove().map_err(|errno| errno.about(path)),
        Err(errno) => Err(errno.about(path)),
    }
}

impl Listener {
    pub(crate) fn new(path: &str) -> Result<Self, Error> {
        let (file, failed) = (Path::new(path)?, |errno: Errno| errno.about(path));
        // Between its `bind` and its `listen`, another board's socket would look stale.
        let _turn = Path::format(format_args!("{}.", folder(path)))?.lock_folder(PATIENCE);
        remove_if_stale(&file, path)?;
        let (epoll, socket) = (
            Epoll::new().map_err(failed)?,
            socket::listen(&file).map_err(failed)?,
        );
        let alarm = clock::alarm().map_or(Kept::none(), Kept::new);
        for fd in [socket.raw()].into_iter().chain(alarm.get()) {
            epoll
                .control(libc::EPOLL_CTL_ADD, fd, libc::EPOLLIN, KNOCK)
                .map_err(failed)?;
        }
        let identity = file.status().map_err(failed)?.identity;
        Ok(Self {
            socket: Kept::new(socket),
            epoll,
            alarm,
            path: file.absolute(),
            identity,
        })
    }

    pub(crate) fn is_open(&self) -> bool {
        self.epoll.is_open() && self.socket.get().is_some()
    }

    /// The next client, if there is one and a descriptor for it.
    pub(crate) fn accept(&self) -> Option<Fd> {
        let socket = self.socket.get()?;
        let accepted = socket::accept(socket);
        let must_rest = !matches!(
            accepted,
            Ok(_) | Err(Errno(libc::EAGAIN | libc::ECONNABORTED | libc::EINTR))
        );
        match self.alarm.get() {
            Some(alarm) => {
                clock::set_alarm(alarm, if must_rest { REST } else { Duration::ZERO });
                let _ = self.epoll.control(
                    libc::EPOLL_CTL_MOD,
                    socket,
                    if must_rest { 0 } else { libc::EPOLLIN },
                    KNOCK,
                );
            }
            None if must_rest => clock::sleep(REST),
            None => {}
        }
        accepted.ok()
    }

    /// Has the descriptor become readable soon, although no client does anything.
    pub(crate) fn knock_later(&self) {
        self.alarm
            .get()
            .inspect(|&alarm| clock::set_alarm(alarm, RECHECK));
    }

    /// Removes the file, unless another board's has taken its place.
    pub(crate) fn remove(self) {
        if self
            .path
            .status()
            .is_ok_and(|status| status.identity == self.identity)
        {
            let _ = self.path.remove();
        }
    }
}
