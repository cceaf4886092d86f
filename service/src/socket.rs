//! The shell's commands on a Unix socket, for many clients, on one thread that never blocks.

use crate::commands::{Buffers, Command};
use crate::connection::Client;
use crate::doc::Doc;
use crate::environment::Environment;
use crate::events::add_pattern;
use crate::lines::too_long;
use crate::listener::Listener;
use crate::outbox::Spills;
use core::cell::{Cell, RefCell};
use core::time::Duration;
use modreg::{
    Error, Recipient, Registry, Subscriber, Subscription, Ticket, Value, error, topic_matches,
};
use modreg_dynload::sys::{self, Epoll, socket};

/// How many clients a [`Service`] takes at once.
pub const MAX_CLIENTS: usize = 64;
/// Commands of one client before the others get their turn.
const BATCH: usize = 16;
/// When the service closes, a client may take its last replies in so many waits of this length.
const LAST_WAITS: usize = 5;
const LAST_WAIT: Duration = Duration::from_millis(100);

/// `board serve`, for a host with its own loop: poll [`Service::fd`], then call [`Service::dispatch`].
///
/// Its buffers are static, so a process has one: [`Service::take`] gives it. They span some 14 MB, of
/// which only the pages in use take memory.
pub struct Service {
    listening: RefCell<Option<(Listener, Subscription)>>,
    clients: [Client; MAX_CLIENTS],
    buffers: RefCell<Buffers>,
    spills: Spills,
    /// Some client's change may be waiting for a wind-down.
    has_changes: Cell<bool>,
    /// Itself, for the loans that outlast a call.
    own: Cell<Option<&'static Self>>,
}

impl Recipient for Service {
    fn receive(&self, ticket: Ticket, outcome: Result<Value<'_>, &Error>) {
        let caller = self
            .clients
            .iter()
            .find(|client| client.session.borrow().awaits(ticket));
        if let (Some(client), Some((listener, _))) = (caller, &*self.listening.borrow()) {
            self.conclude(client, outcome);
            client.plan(&listener.epoll);
        }
    }

    fn takes_objects(&self, ticket: Ticket, result: Value<'_>) -> bool {
        self.clients
            .iter()
            .any(|client| client.session.borrow().takes_objects(ticket, result))
    }
}

impl Subscriber for Service {
    fn hear(&self, topic: &str, value: Value<'_>) {
        let Some((listener, _)) = &*self.listening.borrow() else {
            return;
        };
        for client in &self.clients {
            if client
                .outbox
                .borrow()
                .patterns
                .iter()
                .any(|pattern| topic_matches(pattern, topic))
            {
                client.outbox.borrow_mut().add_event(topic, value);
                client.flush(&listener.epoll);
            }
        }
    }
}

impl Service {
    /// The process's one service, the first time. It is not listening yet.
    pub fn take() -> Option<&'static Self> {
        let service = &*modreg_dynload::once!(Service = Service::new())?;
        service.own.set(Some(service));
        Some(service)
    }

    const fn new() -> Self {
        Self {
            listening: RefCell::new(None),
            clients: [const { Client::new() }; MAX_CLIENTS],
            buffers: RefCell::new(Buffers::new()),
            spills: Spills::new(),
            has_changes: Cell::new(false),
            own: Cell::new(None),
        }
    }

    /// Listens at `path`, with mode 0600. A stale socket there is replaced; a live one or any other
    /// file is not.
    #[inline(never)]
    pub fn listen<'r>(&'r self, path: &str, registry: &Registry<'r>) -> Result<(), Error> {
        self.close(registry);
        let listener = Listener::new(path)?;
        self.listening
            .replace(Some((listener, registry.subscribe("*", self)?)));
        Ok(())
    }

    /// The one descriptor to poll for reading, or -1 while it is not listening.
    pub fn fd(&self) -> i32 {
        self.listening
            .borrow()
            .as_ref()
            .map_or(-1, |(listener, _)| listener.epoll.raw())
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
        if self.has_changes.get() {
            own.resume_changes(&listener.epoll, registry, environment);
        }
        let mut knocked = false;
        listener
            .epoll
            .ready(&mut |token, events| match usize::try_from(token)
                .ok()
                .and_then(|token| self.clients.get(token))
            {
                Some(client) => own.serve(&listener.epoll, client, events, registry, environment),
                None => knocked = true,
            });
        // Last, so that a slot that was just vacated is free, and gets no event of its last client.
        if knocked {
            self.accept(listener, registry);
        }
        if self.has_changes.get() {
            listener.knock_later();
        }
    }

    fn resume_changes(
        &'static self,
        epoll: &Epoll,
        registry: &mut Registry<'_>,
        environment: &Environment<'_>,
    ) {
        let waiting = || {
            self.clients
                .iter()
                .filter(|client| client.session.borrow().awaits_change())
        };
        for client in waiting() {
            if !registry.is_winding_down() {
                self.command(client, registry, environment, &mut |command, doc| {
                    command.resume(doc)
                });
                client.plan(epoll);
            }
        }
        self.has_changes.set(waiting().next().is_some());
    }

    fn accept(&self, listener: &Listener, registry: &Registry<'_>) {
        let Some(socket) = listener.accept() else {
            return;
        };
        // A slot is also free if an add-on has closed its socket.
        let find = |is_free: fn(&Client) -> bool| {
            (0..).zip(&self.clients).find(|(_, client)| is_free(client))
        };
        let Some((token, client)) = find(|client| !client.socket.is_some())
            .or_else(|| find(|client| client.socket.get().is_none()))
        else {
            let mut reply = heapless::Vec::<u8, 256>::new();
            let refusal = error!(
                Full,
                "the service takes at most {MAX_CLIENTS} clients at once"
            );
            let _ = Doc::new(&mut reply, true).reply(&mut |_, _| Err(refusal.clone()));
            let _ = socket::send(socket.raw(), &reply);
            return;
        };
        client.detach(&listener.epoll, registry);
        client.attach(&listener.epoll, socket, token);
    }

    fn serve(
        &'static self,
        epoll: &Epoll,
        client: &Client,
        events: i32,
        registry: &mut Registry<'_>,
        environment: &Environment<'_>,
    ) {
        let Some(fd) = client.socket.get() else {
            return client.detach(epoll, registry);
        };
        client.lines.borrow_mut().fill(fd);
        client.outbox.borrow_mut().is_deaf |= events & (libc::EPOLLHUP | libc::EPOLLERR) != 0;
        client.outbox.borrow_mut().flush(&client.socket);
        if client.lines.borrow().at_end && client.outbox.borrow().is_deaf {
            // Half a line, or half a group, may mean something that its sender did not.
            client.lines.borrow_mut().at_end = false;
            client.session.borrow_mut().ended |= !client.lines.borrow().is_ready();
        }
        for _ in (0..BATCH).take_while(|_| client.has_more() && client.outbox.borrow().has_room()) {
            self.run(client, registry, environment);
        }
        if client.outbox.borrow().is_deaf {
            client.session.borrow().cancel(registry);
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
        let (lines, session) = (&mut *client.lines.borrow_mut(), &client.session);
        if lines.take_plain() {
            client.outbox.borrow_mut().plain = true;
            return;
        }
        let refusal = lines.lacks_its_end().then(|| match lines.at_end {
            true => error!(Arguments, "the group has no end, so none of it ran"),
            false => too_long(),
        });
        session.borrow_mut().remote = true;
        session.borrow_mut().has_whole_group = lines.begins_group();
        let mut is_first = true;
        while core::mem::take(&mut is_first)
            || session.borrow().grouped && !session.borrow().ended && lines.has_line()
        {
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
        let Buffers {
            result: buffer,
            reply,
        } = &mut *self.buffers.borrow_mut();
        let watch = &|_: &Registry<'_>, pattern: &str| {
            add_pattern(&mut client.outbox.borrow_mut().patterns, pattern)
        };
        client.reply((reply, &self.spills), &mut |doc| {
            let session = &mut *client.session.borrow_mut();
            let outcome = run(
                &mut Command {
                    registry,
                    environment,
                    session,
                    watch,
                    recipient: self,
                    buffer,
                },
                doc,
            );
            self.has_changes
                .update(|any| any || session.awaits_change());
            (!session.is_waiting()).then_some(outcome)
        });
    }

    /// Replies to the command that a client waits for.
    fn conclude(&self, client: &Client, outcome: Result<Value<'_>, &Error>) {
        if let Some(own) = self.own.get() {
            client.reply(
                (&mut self.buffers.borrow_mut().reply, &own.spills),
                &mut |doc| Some(client.session.borrow_mut().conclude(doc, outcome)),
            );
        }
    }

    /// Sends the last replies, hangs up on every client, frees their objects, and removes the socket.
    pub fn close(&self, registry: &Registry<'_>) {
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
        listener.remove();
    }
}
