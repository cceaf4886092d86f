//! The shell's commands on a Unix socket, for many clients, on one thread that never blocks.

use crate::commands::{Buffers, Command};
use crate::doc::Doc;
use crate::environment::Environment;
use crate::events::add_pattern;
use crate::lines::{Lines, too_long};
use crate::listener::Listener;
use crate::outbox::Outbox;
use crate::session::Session;
use core::cell::{Cell, RefCell};
use core::time::Duration;
use modreg::text::OneLine;
use modreg::{Error, Registry, Subscriber, Subscription, Value, error, topic_matches};
use modreg_dynload::sys::{self, Epoll, Kept, socket};

/// How many clients a [`Service`] takes at once.
pub const MAX_CLIENTS: usize = 16;

/// Commands of one client before the others get their turn.
const BATCH: usize = 16;
/// When the service closes, a client may take its last replies in so many waits of this length.
const LAST_WAITS: usize = 5;
const LAST_WAIT: Duration = Duration::from_millis(100);

struct Client {
    socket: Kept,
    lines: RefCell<Lines>,
    session: RefCell<Session>,
    outbox: RefCell<Outbox>,
    /// What the socket is watched for, and what its commands need of that.
    watched: Cell<i32>,
    interest: Cell<i32>,
}

/// `board serve`, for a host with its own loop: poll [`Service::fd`], then call [`Service::dispatch`].
///
/// Its buffers are static, so a process has one: [`Service::take`] gives it. They span some 8 MB, of
/// which only the pages in use take memory.
pub struct Service {
    listening: RefCell<Option<(Listener, Subscription)>>,
    clients: [Client; MAX_CLIENTS],
    buffers: RefCell<Buffers>,
}

impl Client {
    const fn new() -> Self {
        Self {
            socket: Kept::none(),
            lines: RefCell::new(Lines::new()),
            session: RefCell::new(Session::new()),
            outbox: RefCell::new(Outbox::new()),
            watched: Cell::new(0),
            interest: Cell::new(0),
        }
    }

    /// Sends what it can, and watches for room for the rest.
    fn flush(&self, epoll: &Epoll, token: usize) {
        let outbox = &mut *self.outbox.borrow_mut();
        outbox.flush(&self.socket);
        let wanted = self.interest.get() | if outbox.is_empty() { 0 } else { libc::EPOLLOUT };
        if self.watched.replace(wanted) != wanted {
            let _ = epoll.control(
                libc::EPOLL_CTL_MOD,
                self.socket.number(),
                wanted,
                token as u64,
            );
        }
    }

    fn detach(&self, epoll: &Epoll, registry: &Registry<'_>) {
        self.session.borrow_mut().close(registry);
        self.lines.borrow_mut().reset();
        self.outbox.borrow_mut().reset();
        // A child that an add-on forked may still hold the descriptor, so closing is not enough.
        if let Some(fd) = self.socket.get() {
            let _ = epoll.control(libc::EPOLL_CTL_DEL, fd, 0, 0);
            socket::end_sending(fd);
        }
        self.socket.close();
    }
}

impl Subscriber for Service {
    fn hear(&self, topic: &str, value: Value<'_>) {
        let Some((listener, _)) = &*self.listening.borrow() else {
            return;
        };
        for (token, client) in self.clients.iter().enumerate() {
            if client
                .outbox
                .borrow()
                .patterns
                .iter()
                .any(|pattern| topic_matches(pattern, topic))
            {
                client.outbox.borrow_mut().add_event(topic, value);
                client.flush(&listener.epoll, token);
            }
        }
    }
}

impl Service {
    /// The process's one service, the first time. It is not listening yet.
    pub fn take() -> Option<&'static Self> {
        crate::once!(Service = Service::new()).map(|service| &*service)
    }

    const fn new() -> Self {
        Self {
            listening: RefCell::new(None),
            clients: [const { Client::new() }; MAX_CLIENTS],
            buffers: RefCell::new(Buffers::new()),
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

    /// Accepts clients and runs the commands that have arrived. It never blocks.
    pub fn dispatch(&self, registry: &mut Registry<'_>, environment: &Environment<'_>) {
        let Some((listener, _)) = &*self.listening.borrow() else {
            return;
        };
        let mut knocked = false;
        listener
            .epoll
            .ready(&mut |token, events| match usize::try_from(token) {
                Ok(token @ ..MAX_CLIENTS) => {
                    self.serve(&listener.epoll, token, events, registry, environment)
                }
                _ => knocked = true,
            });
        // Last, so that a slot that was just vacated is free, and gets no event of its last client.
        if knocked {
            self.accept(listener, registry);
        }
    }

    fn accept(&self, listener: &Listener, registry: &Registry<'_>) {
        let Some(socket) = listener.accept() else {
            return;
        };
        // A slot is also free if an add-on has closed its socket.
        let Some((token, client)) = self
            .clients
            .iter()
            .enumerate()
            .find(|(_, client)| client.socket.get().is_none())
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
        if listener
            .epoll
            .control(
                libc::EPOLL_CTL_ADD,
                socket.raw(),
                libc::EPOLLIN,
                token as u64,
            )
            .is_ok()
        {
            client.socket.keep(socket);
            client.watched.set(libc::EPOLLIN);
            client.interest.set(libc::EPOLLIN);
        }
    }

    fn serve(
        &self,
        epoll: &Epoll,
        token: usize,
        events: i32,
        registry: &mut Registry<'_>,
        environment: &Environment<'_>,
    ) {
        let client = &self.clients[token];
        let Some(fd) = client.socket.get() else {
            return client.detach(epoll, registry);
        };
        let (mut lines, mut session) = (client.lines.borrow_mut(), client.session.borrow_mut());
        lines.fill(fd);
        client.outbox.borrow_mut().is_deaf |= events & (libc::EPOLLHUP | libc::EPOLLERR) != 0;
        client.outbox.borrow_mut().flush(&client.socket);
        if lines.at_end && client.outbox.borrow().is_deaf {
            // Half a line, or half a group, may mean something that its sender did not.
            lines.at_end = false;
            session.ended |= !lines.is_ready();
        }
        for _ in 0..BATCH {
            if !session.ended && lines.is_ready() && client.outbox.borrow().has_room() {
                self.run(client, &mut lines, &mut session, registry, environment);
            }
        }
        let has_more = !session.ended && lines.is_ready();
        let is_reading = !(session.ended || lines.at_end || lines.is_full());
        // A socket that is writable brings the next turn for commands that are left over.
        client.interest.set(
            if is_reading { libc::EPOLLIN } else { 0 } | if has_more { libc::EPOLLOUT } else { 0 },
        );
        client.flush(epoll, token);
        let outbox = client.outbox.borrow();
        let is_watching = !outbox.patterns.is_empty() && !outbox.is_deaf;
        if outbox.is_empty() && (session.ended || lines.at_end && !has_more && !is_watching) {
            drop((lines, session, outbox));
            client.detach(epoll, registry);
        }
    }

    /// Runs one command, or one whole group.
    fn run(
        &self,
        client: &Client,
        lines: &mut Lines,
        session: &mut Session,
        registry: &mut Registry<'_>,
        environment: &Environment<'_>,
    ) {
        if lines.take_plain() {
            client.outbox.borrow_mut().plain = true;
            return;
        }
        let Buffers {
            result: buffer,
            reply,
        } = &mut *self.buffers.borrow_mut();
        let watch = |_: &Registry<'_>, pattern: &str| {
            add_pattern(&mut client.outbox.borrow_mut().patterns, pattern)
        };
        let refusal = lines.lacks_its_end().then(|| match lines.at_end {
            true => error!(Arguments, "the group has no end, so none of it ran"),
            false => too_long(),
        });
        (session.remote, session.has_whole_group) = (true, lines.begins_group());
        let mut is_first = true;
        while core::mem::take(&mut is_first)
            || session.grouped && !session.ended && lines.has_line()
        {
            lines.take(&mut |words| {
                let plain = client.outbox.borrow().plain;
                let mut doc = Doc::new(reply, !plain);
                let outcome = match refusal.clone().map_or(words, Err) {
                    Ok(words) => Command {
                        registry,
                        environment,
                        session,
                        watch: &watch,
                        buffer,
                    }
                    .run(words, &mut doc),
                    Err(error) => doc.reply(&mut |_, _| Err(error.clone())),
                };
                if let (true, Err(error)) = (plain, &outcome) {
                    doc.print(format_args!("board: {}\n", OneLine(error)));
                }
                // It goes out at once, as the next command may be the process's last.
                let outbox = &mut *client.outbox.borrow_mut();
                outbox.add_reply(reply, outcome.is_ok());
                outbox.flush(&client.socket);
                reply.clear();
            });
        }
        session.ended |= refusal.is_some();
        if core::mem::take(&mut session.grouped) {
            // No request stays open for another client to fall into.
            let _ = registry.end_request();
        }
    }

    /// Sends the last replies, hangs up on every client, frees their objects, and removes the socket.
    pub fn close(&self, registry: &Registry<'_>) {
        let Some((listener, subscription)) = self.listening.take() else {
            return;
        };
        registry.unsubscribe(subscription);
        for (token, client) in self
            .clients
            .iter()
            .enumerate()
            .filter(|(_, client)| client.socket.is_some())
        {
            for _ in (0..LAST_WAITS).take_while(|_| !client.outbox.borrow().is_empty()) {
                sys::wait_writable(client.socket.number(), Some(LAST_WAIT));
                client.flush(&listener.epoll, token);
            }
            client.detach(&listener.epoll, registry);
        }
        listener.remove();
    }
}
