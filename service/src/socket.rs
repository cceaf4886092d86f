//! The shell's commands on a Unix socket, for many clients, on one thread that never blocks.

use crate::access::{self, Peer};
use crate::attached::Attached;
use crate::clients::{self, MAX_CLIENTS};
use crate::commands::{Buffers, Command};
use crate::connection::Client;
use crate::doc::Doc;
use crate::doc::Form;
use crate::environment::Environment;
use crate::events::{Patterns, tell_state};
use crate::lines::MAX_LINE;
use crate::listener::{FEED, Listener};
use crate::manager;
use crate::plain::{FRAMED, PLAIN};
use crate::releases::{self, Releases};
use crate::session::RECHECK;
use core::cell::{Cell, RefCell};
use core::time::Duration;
use modreg::{
    Error, Recipient, Registry, Subscriber, Subscription, Ticket, Value, error, topic_matches,
};
use modreg::{Level, State};
use modreg_linux::keys::CLIENT_MEMORY;
use modreg_linux::once;
use modreg_linux::sys::{self, Fd, PageVec, clock, closer, socket};

/// Commands of one client before the others get their turn.
const BATCH: usize = 16;
/// When the service closes, a client may take its last replies in so many waits of this length.
const LAST_WAITS: usize = 5;
const LAST_WAIT: Duration = Duration::from_millis(100);

/// `board serve`, for a host with its own loop: poll [`Service::fd`], then call [`Service::dispatch`].
///
/// Its buffers are static, so a process has one: [`Service::take`] gives it. Long commands and
/// replies take pages while they last, within the key `client_memory`.
pub struct Service {
    listening: RefCell<Option<(Listener, Subscription)>>,
    clients: &'static [Client; MAX_CLIENTS],
    buffers: &'static RefCell<Buffers>,
    /// The value of `client_memory`.
    memory: Cell<usize>,
    /// Counted apart from the other statistics, which a command that emits has borrowed.
    lost_events: Cell<u64>,
    releases: &'static Releases,
    /// Some client's change may be waiting for a wind-down.
    has_changes: Cell<bool>,
    /// Room for the strings of a Varlink message.
    strings: RefCell<PageVec>,
    /// The registry's, when the rights were last worked out.
    revision: Cell<u32>,
    /// The access sections that were last checked, as a hash.
    checked: Cell<u32>,
    /// Itself, for the loans that outlast a call.
    own: Cell<Option<&'static Self>>,
}

impl Recipient for Service {
    fn receive(&self, ticket: Ticket, outcome: Result<Value<'_>, &Error>) {
        self.buffers.borrow_mut().stats.pending.remove(ticket);
        if let (Some(client), Some((listener, _))) = (
            clients::caller_of(self.clients, ticket),
            &*self.listening.borrow(),
        ) {
            self.conclude(client, outcome);
            client.plan(&listener.epoll);
        }
    }

    fn takes_objects(&self, ticket: Ticket, result: Value<'_>) -> bool {
        clients::caller_of(self.clients, ticket)
            .is_some_and(|client| client.session.borrow().takes_objects(ticket, result))
    }
}

impl Subscriber for Service {
    fn hear_state(&self, module: &str, state: State, reason: &str) {
        tell_state(self, module, state, reason);
    }

    fn hear(&self, topic: &str, value: Value<'_>) {
        let Some((listener, _)) = &*self.listening.borrow() else {
            return;
        };
        for client in self.clients {
            if client
                .outbox
                .borrow()
                .patterns
                .iter()
                .any(|pattern| topic_matches(pattern, topic))
            {
                let allowance = &|| self.allowance(client, client.input_bytes.get());
                if !client
                    .outbox
                    .borrow_mut()
                    .add_event(topic, value, (&client.socket, allowance))
                {
                    self.lost_events.update(|count| count + 1);
                }
                client.flush(&listener.epoll);
            }
        }
    }
}

impl Service {
    /// The process's one service, the first time. It is not listening yet.
    pub fn take() -> Option<&'static Self> {
        // Each of the large ones is all zeros, and so takes no room in the program's file.
        let service = &*once!(Option<Service> = None)?.insert(Self {
            listening: RefCell::new(None),
            clients: once!([Client; MAX_CLIENTS] = [const { Client::new() }; _])?,
            buffers: once!(RefCell<Buffers> = RefCell::new(Buffers::new()))?,
            memory: Cell::new(0),
            lost_events: Cell::new(0),
            releases: once!(Releases = Releases::new())?,
            has_changes: Cell::new(false),
            strings: RefCell::default(),
            revision: Cell::new(0),
            checked: Cell::new(0),
            own: Cell::new(None),
        });
        service.own.set(Some(service));
        Some(service)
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
        self.hang_up(registry);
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
        self.hang_up(registry);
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
    fn open<'r>(&'r self, listener: Listener, registry: &Registry<'r>) -> Result<(), Error> {
        listener.set_public(access::has_sections(registry.config()))?;
        // So that the first dispatch comes without a client.
        listener.knock_in(RECHECK);
        self.revision.set(registry.revision().wrapping_sub(1));
        self.listening
            .replace(Some((listener, registry.subscribe("*", self)?)));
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
        self.releases.start(registry, &[], None)
    }

    #[doc(hidden)]
    pub fn releases(&self) -> &Releases {
        self.releases
    }

    /// Whether the modules or the configuration have changed since the last [`Service::dispatch`].
    /// After a change of your own, such as on SIGHUP, dispatch so that it applies to the clients.
    pub fn is_behind(&self, registry: &Registry<'_>) -> bool {
        self.revision.get() != registry.revision()
    }

    /// Applies the access sections as they now are, and tells the service manager how things stand.
    fn catch_up(
        &self,
        listener: &Listener,
        registry: &Registry<'_>,
        environment: &Environment<'_>,
    ) {
        if self.revision.replace(registry.revision()) == registry.revision() {
            return;
        }
        let config = registry.config();
        let memory = Some(config.value(&CLIENT_MEMORY)).filter(|&bytes| bytes > 0);
        self.memory
            .set(memory.unwrap_or(u64::MAX).min(isize::MAX as u64) as usize);
        let complain = &mut |error: &Error| registry.log(Level::Error, "modreg", error);
        let fingerprint = access::fingerprint(config);
        if self.checked.replace(fingerprint) != fingerprint {
            access::check(Default::default(), config, complain);
            let _ = listener
                .set_public(access::has_sections(config))
                .inspect_err(|error| complain(error));
            self.clients
                .iter()
                .filter(|client| client.socket.is_some())
                .for_each(|client| client.judge_anew(&listener.epoll, config));
        }
        let running = registry
            .modules()
            .filter(|module| module.state() == State::Running)
            .count();
        let others = registry.modules().count() + registry.refusals().count() - running;
        let remark = if environment.is_loader_full() || self.releases.needs_restart(config) {
            "; it needs a restart"
        } else {
            ""
        };
        manager::notify(format_args!(
            "STATUS={running} modules run, and {others} do not{remark}"
        ));
    }

    /// The one descriptor to poll for reading, or -1 while it is not listening.
    pub fn fd(&self) -> i32 {
        self.listening
            .borrow()
            .as_ref()
            .map_or(-1, |(listener, _)| listener.epoll.raw())
    }

    /// Has [`Service::wait`] also wake for two descriptors of the host's.
    #[doc(hidden)]
    pub fn wait_also_for(&self, fds: [i32; 2]) -> Result<(), Error> {
        let listening = self.listening.borrow();
        let added = listening
            .as_ref()
            .map_or(Ok(()), |(listener, _)| listener.add_hosts(fds));
        added.map_err(|errno| errno.about("epoll"))
    }

    /// Stands in for polling [`Service::fd`], and saves the next dispatch a system call. Gives which
    /// of the host's descriptors are readable, and whether there is anything to dispatch.
    #[doc(hidden)]
    pub fn wait(&self, timeout: Option<Duration>) -> [bool; 3] {
        let listening = self.listening.borrow();
        listening
            .as_ref()
            .map_or([false; 3], |(listener, _)| listener.wait(timeout))
    }

    /// False while it is not listening, and once an add-on has closed its descriptors.
    pub fn is_open(&self) -> bool {
        self.listening
            .borrow()
            .as_ref()
            .is_some_and(|(listener, _)| listener.is_open())
    }

    /// For a child that was forked and will not `exec`: closes the sockets, and nothing else. It
    /// would otherwise keep the next board from listening.
    pub fn disown(&self) {
        self.clients.iter().for_each(|client| client.socket.close());
        if let Ok(Some((listener, _))) = self.listening.try_borrow().as_deref() {
            listener.socket.close();
        }
    }

    /// Accepts clients and runs the commands that have arrived. It never blocks. A command that must
    /// wait gets its reply in a later call of this, or of `Registry::dispatch`.
    pub fn dispatch(&self, registry: &mut Registry<'_>, environment: &Environment<'_>) {
        let (Some((listener, _)), Some(own)) = (&*self.listening.borrow(), self.own.get()) else {
            return;
        };
        let _ = registry.tend();
        let mut sessions = self.clients.iter().map(|client| &client.session);
        releases::tend(self.releases, registry, &mut sessions);
        if self.has_changes.get() {
            own.resume_changes(listener, registry, environment);
        }
        self.catch_up(listener, registry, environment);
        let mut knocked = false;
        listener.each_ready(&mut |token, events| match usize::try_from(token)
            .ok()
            .and_then(|token| self.clients.get(token))
        {
            Some(client) => own.serve(listener, client, events, registry, environment),
            None if token == FEED => {
                listener.rewind_watchdog();
                manager::notify(format_args!("WATCHDOG=1"));
            }
            None => knocked = true,
        });
        // Last, so that a slot that was just vacated is free, and gets no event of its last client.
        if knocked && let Some(socket) = listener.accept() {
            self.admit(listener, socket, registry);
        }
        environment
            .timekeeper
            .inspect(|timekeeper| _ = timekeeper.report(registry, false));
        let stats = &mut self.buffers.borrow_mut().stats;
        if stats.has_unlogged() {
            stats.report_unlogged(registry, clock::monotonic());
        }
        if manager::awaits_ready() && !registry.is_winding_down() {
            manager::ready();
        }
        let must_recheck =
            manager::awaits_ready() || self.has_changes.get() || stats.has_unlogged();
        let delays = [
            must_recheck.then_some(RECHECK),
            self.releases.timeout(registry),
        ];
        if let Some(delay) = delays.into_iter().flatten().min() {
            listener.knock_in(delay);
        }
    }

    fn resume_changes(
        &'static self,
        listener: &Listener,
        registry: &mut Registry<'_>,
        environment: &Environment<'_>,
    ) {
        let waiting = || {
            self.clients
                .iter()
                .filter(|client| client.session.borrow().awaits_change())
        };
        for client in waiting() {
            if client.session.borrow().can_resume(registry) {
                // The change before it may have been one of the access sections.
                self.catch_up(listener, registry, environment);
                self.command(client, registry, environment, &mut |command, doc| {
                    command.resume(doc)
                });
                client.plan(&listener.epoll);
            }
        }
        self.has_changes.set(waiting().next().is_some());
    }

    fn admit(&self, listener: &Listener, socket: Fd, registry: &Registry<'_>) {
        let peer = Peer::at(socket.raw(), registry.config());
        let refusal = match clients::place_for(self.clients, peer) {
            Ok((token, client)) => {
                client.detach(&listener.epoll, registry);
                client.set_peer(peer);
                return client.attach(&listener.epoll, socket, token);
            }
            Err(refusal) => refusal,
        };
        let stats = &mut self.buffers.borrow_mut().stats;
        stats.log_denial(registry, &format_args!("{peer}: {refusal}"));
        let mut reply = heapless::Vec::<u8, 256>::new();
        let _ = Doc::new(&mut reply, true).reply(&mut |_, _| Err(refusal.clone()));
        let _ = socket::send(socket.raw(), &reply);
        closer::hang_up(socket);
    }

    /// How much of `client_memory` one buffer of a client may take, if its other one takes `beside`.
    fn allowance(&self, client: &Client, beside: usize) -> usize {
        clients::allowance(self.clients, client, self.memory.get(), beside)
    }

    fn serve(
        &'static self,
        listener: &Listener,
        client: &Client,
        events: i32,
        registry: &mut Registry<'_>,
        environment: &Environment<'_>,
    ) {
        let epoll = &listener.epoll;
        let Some(fd) = client.socket.get() else {
            return client.detach(epoll, registry);
        };
        client.read(fd, &|| self.allowance(client, client.output_bytes.get()));
        client.outbox.borrow_mut().is_deaf |= events & (libc::EPOLLHUP | libc::EPOLLERR) != 0;
        client.outbox.borrow_mut().flush(&client.socket);
        if client.lines.borrow().at_end && client.outbox.borrow().is_deaf {
            // Half a line, or half a group, may mean something that its sender did not.
            client.lines.borrow_mut().at_end = false;
            client.session.borrow_mut().ended |= !client.lines.borrow().is_ready();
        }
        for _ in (0..BATCH).take_while(|_| client.has_more() && client.outbox.borrow().has_room()) {
            self.run(client, registry, environment);
            self.catch_up(listener, registry, environment);
        }
        if client.has_given_up() {
            client.session.borrow_mut().stop_waiting(registry);
        }
        client.outbox.borrow_mut().flush(&client.socket);
        if client.is_done() {
            client.detach(epoll, registry)
        } else {
            client.plan(epoll)
        }
    }

    /// Runs one command, or one whole group.
    fn run(
        &'static self,
        client: &Client,
        registry: &mut Registry<'_>,
        environment: &Environment<'_>,
    ) {
        let lines = &mut *client.lines.borrow_mut();
        let session = &client.session;
        session.borrow_mut().remote = true;
        let is_framed = lines.take_exactly(FRAMED);
        if is_framed || lines.take_exactly(PLAIN) {
            client.outbox.borrow_mut().form = Form::Text;
            client.outbox.borrow_mut().is_framed = is_framed;
            return;
        } else if lines.is_varlink {
            session.borrow_mut().attached = lines.take_attached();
            let strings = &mut *self.strings.borrow_mut();
            lines.take_message(&mut |message| {
                self.command(client, registry, environment, &mut |command, doc| {
                    command.run_varlink(message, strings, doc)
                });
            });
            strings.clear();
            session.borrow_mut().attached = Attached::new();
            return;
        }
        let refusal = lines.lacks_its_end().then(|| match lines.at_end {
            true => error!(Arguments, "the group has no end, so none of it ran"),
            false => error!(Arguments, "over the socket a group is not longer than {MAX_LINE} bytes: send a long command outside it"),
        });
        session.borrow_mut().has_whole_group = lines.begins_group();
        let mut is_first = true;
        while core::mem::take(&mut is_first)
            || session.borrow().grouped && !session.borrow().ended && lines.has_line()
        {
            session.borrow_mut().attached = lines.take_attached();
            lines.take(&mut |words| {
                let mut words = refusal.clone().map_or(words, Err);
                self.command(
                    client,
                    registry,
                    environment,
                    &mut |command, doc| match &mut words {
                        Ok(words) => command.run(words, doc),
                        Err(error) => doc.reply(&mut |_, _| Err(error.clone())),
                    },
                );
            });
        }
        session.borrow_mut().attached = Attached::new();
        session.borrow_mut().ended |= refusal.is_some();
        if core::mem::take(&mut session.borrow_mut().grouped) {
            // No request stays open for another client to fall into.
            let _ = registry.end_request();
        }
    }

    fn command<'r>(
        &'static self,
        client: &Client,
        registry: &mut Registry<'r>,
        environment: &Environment<'_>,
        run: &mut dyn FnMut(&mut Command<'_, 'r>, &mut Doc<'_>) -> Result<(), Error>,
    ) {
        clients::set_limits(self.clients, client, registry);
        let Buffers {
            result: buffer,
            reply,
            stats,
        } = &mut *self.buffers.borrow_mut();
        stats.lost_events = self.lost_events.get();
        let watches = &|_: &Registry<'_>, change: &dyn Fn(&mut Patterns) -> Result<(), Error>| {
            change(&mut client.outbox.borrow_mut().patterns)
        };
        // The command is about to give back what its line took.
        client.reply(reply, &|| self.allowance(client, 0), &mut |doc| {
            let session = &mut *client.session.borrow_mut();
            let outcome = run(
                &mut Command {
                    registry,
                    environment,
                    releases: self.releases,
                    session,
                    watches,
                    stats,
                    recipient: self,
                    buffer,
                },
                doc,
            );
            self.has_changes
                .update(|any| any || session.awaits_change());
            if let (Some(fd), Some((listener, _))) =
                (session.awaited_descriptor(), &*self.listening.borrow())
            {
                listener.knock_on(fd);
            }
            (!session.is_waiting()).then_some(outcome)
        });
        buffer.release();
    }

    /// Replies to the command that a client waits for.
    fn conclude(&self, client: &Client, outcome: Result<Value<'_>, &Error>) {
        let Buffers { reply, stats, .. } = &mut *self.buffers.borrow_mut();
        let allowance = &|| self.allowance(client, client.input_bytes.get());
        client.reply(reply, allowance, &mut |doc| {
            Some(client.session.borrow_mut().conclude(doc, stats, outcome))
        });
    }

    /// Sends the last replies, hangs up on every client, frees their objects, and removes the socket.
    pub fn close(&self, registry: &Registry<'_>) {
        manager::stopping();
        self.hang_up(registry);
        self.releases.close(registry.config());
    }

    fn hang_up(&self, registry: &Registry<'_>) {
        let Some((listener, subscription)) = self.listening.take() else {
            return;
        };
        registry.unsubscribe(subscription);
        for client in self.clients.iter().filter(|client| client.socket.is_some()) {
            if client.session.borrow().is_waiting() {
                client.session.borrow().cancel(registry);
                self.conclude(client, Err(&error!(Cancelled, "the service has closed")));
            }
            for _ in (0..LAST_WAITS).take_while(|_| !client.outbox.borrow().is_empty()) {
                sys::wait_writable(client.socket.number(), Some(LAST_WAIT));
                client.flush(&listener.epoll);
            }
            client.detach(&listener.epoll, registry);
        }
        self.buffers
            .borrow_mut()
            .stats
            .report_unlogged(registry, u64::MAX);
        listener.remove();
    }
}
