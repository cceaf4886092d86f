//! The socket's file, and accepting clients there.

use core::cell::{Cell, RefCell};
use core::time::Duration;
use modreg::text::folder;
use modreg::{Error, error};
use modreg_linux::sys::{Epoll, Errno, Fd, GuardedFd, Path, clock, closer, socket};

/// The token of whatever says that a client may be waiting.
pub(crate) const KNOCK: u64 = u64::MAX;
/// That of the timer for a service manager's watchdog.
pub(crate) const FEED: u64 = u64::MAX - 1;
/// Those of the host's own descriptors, for [`Listener::wait`].
const HOSTS: [u64; 2] = [u64::MAX - 2, u64::MAX - 3];
/// How long accepting rests when there is no descriptor for a client.
const REST: Duration = Duration::from_millis(100);
/// How long one board waits for another to begin listening in the same folder.
const MAX_WAIT: Duration = Duration::from_secs(5);

pub(crate) struct Listener {
    pub(crate) socket: GuardedFd,
    pub(crate) epoll: Epoll,
    /// The tokens and events that [`Listener::wait`] has found, until they are served.
    found: RefCell<heapless::Vec<(u64, i32), { Epoll::BATCH }>>,
    /// Ends a rest. A kernel may lack such timers.
    alarm: GuardedFd,
    watchdog: Option<(GuardedFd, Duration)>,
    /// The socket's file and its identity, unless a service manager has made it.
    file: Option<(Path, [u64; 2])>,
    /// Its mode lets anyone connect.
    is_public: Cell<bool>,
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
        let file = Path::new(path)?;
        let failed = |errno: Errno| errno.about(path);
        // Between its `bind` and its `listen`, another board's socket would look stale.
        let _turn = Path::format(format_args!("{}.", folder(path)))?.lock_folder(MAX_WAIT);
        remove_if_stale(&file, path)?;
        let socket = socket::listen(&file).map_err(failed)?;
        let identity = file.status().map_err(failed)?.identity;
        Ok(Self {
            file: Some((file.absolute(), identity)),
            ..Self::over(socket).map_err(failed)?
        })
    }

    /// For a socket that is listening already.
    pub(crate) fn over(socket: Fd) -> Result<Self, Errno> {
        let epoll = Epoll::new()?;
        let alarm = clock::alarm().map_or(GuardedFd::none(), GuardedFd::new);
        for fd in [socket.raw()].into_iter().chain(alarm.get()) {
            epoll.control(libc::EPOLL_CTL_ADD, fd, libc::EPOLLIN, KNOCK)?;
        }
        Ok(Self {
            socket: GuardedFd::new(socket),
            epoll,
            found: RefCell::default(),
            alarm,
            watchdog: None,
            file: None,
            is_public: Cell::new(false),
        })
    }

    /// Has [`FEED`] come up soon, and then each `period` after [`Listener::rewind_watchdog`].
    pub(crate) fn add_watchdog(&mut self, period: Duration) -> Result<(), Errno> {
        let timer = clock::alarm()?;
        self.epoll
            .control(libc::EPOLL_CTL_ADD, timer.raw(), libc::EPOLLIN, FEED)?;
        clock::set_alarm(timer.raw(), Duration::from_nanos(1));
        self.watchdog = Some((GuardedFd::new(timer), period));
        Ok(())
    }

    pub(crate) fn rewind_watchdog(&self) {
        if let Some((timer, period)) = &self.watchdog
            && let Some(timer) = timer.get()
        {
            clock::set_alarm(timer, *period);
            modreg_linux::watchdog::fed(*period);
        }
    }

    pub(crate) fn add_hosts(&self, fds: [i32; 2]) -> Result<(), Errno> {
        (fds.into_iter().zip(HOSTS)).try_for_each(|(fd, token)| {
            self.epoll
                .control(libc::EPOLL_CTL_ADD, fd, libc::EPOLLIN, token)
        })
    }

    /// Gives which of the host's two descriptors are readable, and whether any other is ready.
    pub(crate) fn wait(&self, timeout: Option<Duration>) -> [bool; 3] {
        let found = &mut *self.found.borrow_mut();
        found.clear();
        let mut hosts = [false; 2];
        self.epoll.wait(timeout, &mut |token, events| match HOSTS
            .iter()
            .position(|&own| own == token)
        {
            Some(at) => hosts[at] = true,
            None => _ = found.push((token, events)),
        });
        [hosts[0], hosts[1], !found.is_empty()]
    }

    /// Shows `visit` what the last wait has found, or else what is ready now.
    pub(crate) fn each_ready(&self, visit: &mut dyn FnMut(u64, i32)) {
        if self.found.borrow().is_empty() {
            self.wait(Some(Duration::ZERO));
        }
        for (token, events) in self.found.borrow_mut().drain(..) {
            visit(token, events);
        }
    }

    /// Its path, while that leads to this socket.
    fn own_file(&self) -> Option<&Path> {
        let (path, identity) = self.file.as_ref()?;
        path.status()
            .is_ok_and(|status| status.identity == *identity)
            .then_some(path)
    }

    /// Lets everyone connect, or the owner alone. A mode that someone else has set stays until this changes.
    pub(crate) fn set_public(&self, is_public: bool) -> Result<(), Error> {
        if self.is_public.get() != is_public
            && let Some(path) = self.own_file()
        {
            let mode = if is_public { 0o666 } else { 0o600 };
            (path.set_mode(mode)).map_err(|errno| errno.about(path.as_str()))?;
            self.is_public.set(is_public);
        }
        Ok(())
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
                let events = if must_rest { 0 } else { libc::EPOLLIN };
                let _ = (self.epoll).control(libc::EPOLL_CTL_MOD, socket, events, KNOCK);
            }
            None if must_rest => clock::sleep(REST),
            None => {}
        }
        let (client, is_confined) = accepted.ok()?;
        if is_confined {
            closer::hang_up(client);
            return None;
        }
        Some(client)
    }

    /// Has the descriptor become readable after `delay`, although no client does anything.
    pub(crate) fn knock_in(&self, delay: Duration) {
        // Zero would stop the timer.
        let delay = delay.max(Duration::from_nanos(1));
        (self.alarm.get()).inspect(|&alarm| clock::set_alarm(alarm, delay));
    }

    /// The same, each time that `fd` becomes readable, until that is closed.
    pub(crate) fn knock_on(&self, fd: i32) {
        let events = libc::EPOLLIN | libc::EPOLLET;
        let _ = self.epoll.control(libc::EPOLL_CTL_ADD, fd, events, KNOCK);
    }

    /// Removes the file, unless another board's has taken its place.
    pub(crate) fn remove(self) {
        let _ = self.own_file().map(Path::remove);
        // Clients that it has not accepted may have sent descriptors.
        self.socket.get().inspect(|&socket| closer::adopt(socket));
    }
}
