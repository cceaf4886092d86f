//! The shell's commands on a Unix socket, for many clients, on one thread that never blocks.

use crate::environment::Environment;
use crate::listener::Listener;
use crate::releases::Releases;
use crate::server::Server;
use crate::session::RECHECK;
use crate::turn::Turn;
use crate::{access, manager};
use core::time::Duration;
use modreg::{Error, Registry, error};
use modreg_linux::once;

/// `board serve`, for a host with its own loop: poll [`Service::fd`], then call [`Service::dispatch`].
///
/// Its buffers are static, so a process has one: [`Service::take`] gives it. Long commands and
/// replies take pages while they last, within the key `client_memory`.
pub struct Service {
    server: &'static Server,
}

impl Service {
    /// The process's one service, the first time. It is not listening yet.
    pub fn take() -> Option<&'static Self> {
        let server = Server::take()?;
        Some(once!(Option<Service> = None)?.insert(Self { server }))
    }

    /// Listens at `path`. A stale socket there is replaced. Its mode is 0600, unless the
    /// configuration has `[access:NAME]` sections. Whatever the mode, anyone but root and this
    /// process's user may do only what such a section grants.
    ///
    /// # Errors
    /// `Busy` if another service listens at `path`, and `Denied` if a file there is not a socket.
    /// `NotFound` or `System` if the socket cannot be made, such as in a folder that is missing or
    /// not writable. `Full` if the registry has no room for the service's subscription.
    pub fn listen<'r>(&'r self, path: &str, registry: &Registry<'r>) -> Result<(), Error> {
        self.server.hang_up(registry);
        self.open(Listener::new(path)?, registry)
    }

    /// The same for a process that a service manager may have started. It takes the socket from
    /// `LISTEN_FDS` if there is one, and needs `path` only otherwise. From the first
    /// [`Service::dispatch`] on it reports to `NOTIFY_SOCKET`, and feeds `WATCHDOG_USEC` from there.
    ///
    /// # Errors
    /// `Setting` if `LISTEN_FDS` passes anything but one listening Unix stream socket, or passes
    /// none and there is no `path`. `System` if the socket cannot be watched, or the watchdog's
    /// timer cannot be made. Otherwise as for `Service::listen`.
    pub fn listen_under_manager<'r>(
        &'r self,
        path: Option<&str>,
        registry: &Registry<'r>,
    ) -> Result<(), Error> {
        self.server.hang_up(registry);
        let mut listener = match (manager::adopt()?, path) {
            (Some(socket), _) => {
                Listener::over(socket).map_err(|errno| errno.about("LISTEN_FDS"))?
            }
            (None, Some(path)) => Listener::new(path)?,
            (None, None) => {
                return Err(error!(
                    Setting,
                    "the service has no path for its socket, and LISTEN_FDS has none"
                ));
            }
        };
        if let Some(period) = manager::watchdog_period() {
            listener
                .add_watchdog(period)
                .map_err(|errno| errno.about("WATCHDOG_USEC"))?;
        }
        self.open(listener, registry)
    }

    #[inline(never)]
    fn open(&self, listener: Listener, registry: &Registry<'_>) -> Result<(), Error> {
        listener.set_public(access::has_sections(registry.config()))?;
        // So that the first dispatch comes without a client.
        listener.knock_in(RECHECK);
        let server = self.server;
        server.revision.set(registry.revision().wrapping_sub(1));
        let subscription = registry.subscribe("*", server)?;
        server.listening.replace(Some((listener, subscription)));
        Ok(())
    }

    /// Starts the registry as `Registry::start` does, and sees to it that no release keeps it from
    /// starting. A release that the last run has shown to be bad is taken back before any of its code
    /// runs, and one that does not start is so even if a module of it is `required`.
    ///
    /// Without this, the first [`Service::dispatch`] takes such releases back.
    ///
    /// # Errors
    /// A `required` module does not start, whichever release is tried.
    pub fn start(&self, registry: &mut Registry<'_>) -> Result<(), Error> {
        self.server.releases.start(registry, &[], None)
    }

    #[doc(hidden)]
    pub fn releases(&self) -> &Releases {
        self.server.releases
    }

    /// Whether the modules or the configuration have changed since the last [`Service::dispatch`].
    /// After a change of your own, such as on SIGHUP, dispatch so that it applies to the clients.
    pub fn is_behind(&self, registry: &Registry<'_>) -> bool {
        self.server.revision.get() != registry.revision()
    }

    /// The one descriptor to poll for reading, or -1 while it is not listening.
    pub fn fd(&self) -> i32 {
        self.server.listener().map_or(-1, |it| it.epoll.raw())
    }

    /// Has [`Service::wait`] also wake for two descriptors of the host's.
    #[doc(hidden)]
    pub fn wait_also_for(&self, fds: [i32; 2]) -> Result<(), Error> {
        let added = (self.server.listener()).map_or(Ok(()), |it| it.add_hosts(fds));
        added.map_err(|errno| errno.about("epoll"))
    }

    /// Stands in for polling [`Service::fd`], and saves the next dispatch a system call. Gives which
    /// of the host's descriptors are readable, and whether there is anything to dispatch.
    #[doc(hidden)]
    pub fn wait(&self, timeout: Option<Duration>) -> [bool; 3] {
        (self.server.listener()).map_or([false; 3], |it| it.wait(timeout))
    }

    /// False while it is not listening, and once an add-on has closed its descriptors.
    pub fn is_open(&self) -> bool {
        self.server.listener().is_some_and(|it| it.is_open())
    }

    /// For a child that was forked and will not `exec`: closes the sockets, and nothing else. It
    /// would otherwise keep the next board from listening.
    pub fn disown(&self) {
        self.server
            .clients
            .iter()
            .for_each(|client| client.socket.close());
        if let Ok(Some((listener, _))) = self.server.listening.try_borrow().as_deref() {
            listener.socket.close();
        }
    }

    /// Accepts clients and runs the commands that have arrived. It never blocks. A command that must
    /// wait gets its reply in a later call of this, or of `Registry::dispatch`.
    pub fn dispatch(&self, registry: &mut Registry<'_>, environment: &Environment<'_>) {
        if let Some(listener) = &self.server.listener() {
            let mut turn = Turn {
                server: self.server,
                listener,
                registry,
                environment,
            };
            turn.take();
        }
    }

    /// Sends the last replies, hangs up on every client, frees their objects, and removes the socket.
    pub fn close(&self, registry: &Registry<'_>) {
        manager::stopping();
        self.server.hang_up(registry);
        self.server.releases.close(registry.config());
    }
}
