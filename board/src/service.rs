//! The shell's commands on a Unix socket, for many clients, on one thread that never blocks.

use crate::commands::{self, Command, Environment, Patterns, Session};
use crate::doc::Doc;
use crate::os;
use crate::shell::{Buffers, Lines, MAX_LINE, MAX_REPLY, too_long};
use core::cell::{Cell, RefCell};
use modreg::{Error, Registry, Subscriber, Subscription, Value, error, topic_matches};
use modreg_dynload::sys::{Epoll, Errno, Fd, Path};

/// How many clients a [`Service`] takes at once.
pub const MAX_CLIENTS: usize = 16;

/// The line with which `board --socket` asks for text. The reply then starts with a byte of status.
pub(crate) const PLAIN: &[u8] = b"plain\n";
pub(crate) const PLAIN_FAILED: u8 = b'-';

/// Events are dropped, and counted, while this much waits for a client.
const MAX_BACKLOG: usize = 64 << 10;
/// Commands of one client before the others get their turn.
const BATCH: usize = 16;
const LISTENER: u64 = u64::MAX;

/// The half of a client that events reach, even while one of its commands is running.
struct Outbox {
    socket: Option<Fd>,
    bytes: heapless::Vec<u8, { MAX_REPLY + MAX_BACKLOG + MAX_LINE }>,
    patterns: Patterns,
    dropped: u64,
    plain: bool,
    broken: bool,
    /// What the descriptor is being watched for, apart from writing.
    interest: i32,
}

struct Client {
    lines: RefCell<Lines>,
    session: RefCell<Session>,
    outbox: RefCell<Outbox>,
}

struct Listening {
    socket: Fd,
    epoll: Epoll,
    path: Path,
    subscription: Subscription,
}

/// `board serve`, for a host with its own loop: poll [`Service::fd`], then call [`Service::dispatch`].
///
/// Its buffers are static, so a process has one: [`Service::take`] gives it. They span some 8 MB, of
/// which only the pages in use take memory.
pub struct Service {
    listening: RefCell<Option<Listening>>,
    clients: [Client; MAX_CLIENTS],
    buffers: RefCell<Buffers>,
    /// Accepting has failed for want of descriptors, and is off until a client leaves.
    paused: Cell<bool>,
}

impl Outbox {
    fn push(&mut self, bytes: &[u8]) {
        self.broken |= self.bytes.extend_from_slice(bytes).is_err();
    }

    fn flush(&mut self, epoll: &Epoll, index: usize) {
        let Some(socket) = &self.socket else { return };
        while !(self.broken || self.bytes.is_empty() && self.dropped == 0) {
            if self.bytes.is_empty() {
                let (count, mut doc) = (
                    core::mem::take(&mut self.dropped),
                    Doc::new(&mut self.bytes, !self.plain),
                );
                doc.object("", |doc| doc.plain("dropped", &count));
                doc.bytes(if self.plain { b"" } else { b"\n" });
            }
            match os::send(socket, &self.bytes) {
                Ok(count) => drop(self.bytes.drain(..count)),
                Err(Errno(libc::EAGAIN)) => break,
                Err(_) => self.broken = true,
            }
        }
        let writing = if self.bytes.is_empty() {
            0
        } else {
            libc::EPOLLOUT
        };
        self.broken |= epoll
            .control(
                libc::EPOLL_CTL_MOD,
                socket.raw(),
                self.interest | writing,
                index as u64,
            )
            .is_err();
    }
}

impl Subscriber for Service {
    fn hear(&self, topic: &str, value: Value<'_>) {
        let Some(listening) = &*self.listening.borrow() else {
            return;
        };
        for (index, client) in self.clients.iter().enumerate() {
            let outbox = &mut *client.outbox.borrow_mut();
            if outbox
                .patterns
                .iter()
                .any(|pattern| topic_matches(pattern, topic))
            {
                let mut line = heapless::Vec::<u8, MAX_LINE>::new();
                let mut doc = Doc::new(&mut line, !outbox.plain);
                commands::write_event(&mut doc, topic, value);
                let fits =
                    !doc.overflowed && outbox.dropped == 0 && outbox.bytes.len() < MAX_BACKLOG;
                if fits {
                    outbox.push(&line)
                } else {
                    outbox.dropped += 1
                }
                outbox.flush(&listening.epoll, index);
            }
        }
    }
}

/// Whether the next command can run: a group waits for its `end`, so that it holds no one up.
fn is_ready(lines: &Lines) -> bool {
    let mut whole = lines
        .bytes
        .split_inclusive(|&byte| byte == b'\n')
        .filter(|line| line.ends_with(b"\n") || lines.at_end);
    let waits = whole
        .next()
        .is_some_and(|line| line.trim_ascii() == b"begin")
        && !whole.any(|line| line.trim_ascii() == b"end");
    lines.has_line() && (!waits || lines.at_end || lines.bytes.is_full())
}

impl Service {
    /// The process's one service, the first time. It is not listening yet.
    pub fn take() -> Option<&'static Self> {
        crate::once!(Service = Service::new()).map(|service| &*service)
    }

    const fn new() -> Self {
        #[allow(clippy::declare_interior_mutable_const)]
        const CLIENT: Client = Client {
            lines: RefCell::new(Lines::new()),
            session: RefCell::new(Session::new()),
            outbox: RefCell::new(Outbox {
                socket: None,
                bytes: heapless::Vec::new(),
                patterns: Patterns::new(),
                dropped: 0,
                plain: false,
                broken: false,
                interest: 0,
            }),
        };
        Self {
            listening: RefCell::new(None),
            clients: [CLIENT; MAX_CLIENTS],
            buffers: RefCell::new(Buffers::new()),
            paused: Cell::new(false),
        }
    }

    /// Listens at `path`, with mode 0600. A stale socket there is replaced; a live one or any other
    /// file is not.
    #[inline(never)]
    pub fn listen<'r>(&'r self, path: &str, registry: &Registry<'r>) -> Result<(), Error> {
        self.close(registry);
        let (file, failed) = (Path::new(path)?, |errno: Errno| errno.about(path));
        if let Ok(status) = file.stat() {
            match os::connect(path, libc::SOCK_NONBLOCK) {
                _ if status.st_mode & libc::S_IFMT != libc::S_IFSOCK => {
                    return Err(error!(Denied, "{path}: exists, and is not a socket"));
                }
                Ok(_) | Err(Errno(libc::EAGAIN)) => {
                    return Err(error!(Busy, "{path}: another service is listening there"));
                }
                Err(Errno(libc::ECONNREFUSED)) => file.remove().map_err(failed)?,
                Err(errno) => return Err(failed(errno)),
            }
        }
        let (epoll, socket) = (
            Epoll::new().map_err(failed)?,
            os::listen(path).map_err(failed)?,
        );
        epoll
            .control(libc::EPOLL_CTL_ADD, socket.raw(), libc::EPOLLIN, LISTENER)
            .map_err(failed)?;
        self.listening.replace(Some(Listening {
            socket,
            epoll,
            path: file,
            subscription: registry.subscribe("*", self)?,
        }));
        Ok(())
    }

    /// The one descriptor to poll for reading, or -1 while it is not listening.
    pub fn fd(&self) -> i32 {
        self.listening
            .borrow()
            .as_ref()
            .map_or(-1, |listening| listening.epoll.raw())
    }

    /// Accepts clients and runs the commands that have arrived. It never blocks.
    pub fn dispatch(&self, registry: &mut Registry<'_>, environment: &Environment<'_>) {
        let Some(listening) = &*self.listening.borrow() else {
            return;
        };
        let mut knocked = false;
        listening.epoll.ready(&mut |token, events| match self
            .clients
            .get(token.min(MAX_CLIENTS as u64) as usize)
        {
            Some(client) => self.serve(
                listening,
                (client, token as usize),
                events,
                registry,
                environment,
            ),
            None => knocked = true,
        });
        // Last, so that a slot that was just vacated is free, and gets no event of its last client.
        if knocked {
            self.accept(listening);
        }
    }

    fn accept(&self, listening: &Listening) {
        let socket = match os::accept(&listening.socket) {
            Ok(socket) => socket,
            Err(Errno(libc::EMFILE | libc::ENFILE))
                if self
                    .clients
                    .iter()
                    .any(|client| client.outbox.borrow().socket.is_some()) =>
            {
                return self.pause(listening, true);
            }
            Err(_) => return,
        };
        let Some(index) = self
            .clients
            .iter()
            .position(|client| client.outbox.borrow().socket.is_none())
        else {
            let mut reply = heapless::Vec::<u8, 256>::new();
            let _ = Doc::new(&mut reply, true).reply(&mut |_, _| {
                Err(error!(
                    Full,
                    "the service takes at most {MAX_CLIENTS} clients at once"
                ))
            });
            let _ = os::send(&socket, &reply);
            return;
        };
        if listening
            .epoll
            .control(
                libc::EPOLL_CTL_ADD,
                socket.raw(),
                libc::EPOLLIN,
                index as u64,
            )
            .is_ok()
        {
            let outbox = &mut *self.clients[index].outbox.borrow_mut();
            (outbox.socket, outbox.interest) = (Some(socket), libc::EPOLLIN);
            self.clients[index].session.borrow_mut().remote = true;
        }
    }

    fn pause(&self, listening: &Listening, pause: bool) {
        if self.paused.replace(pause) != pause {
            let _ = listening.epoll.control(
                libc::EPOLL_CTL_MOD,
                listening.socket.raw(),
                if pause { 0 } else { libc::EPOLLIN },
                LISTENER,
            );
        }
    }

    fn serve(
        &self,
        listening: &Listening,
        (client, index): (&Client, usize),
        events: i32,
        registry: &mut Registry<'_>,
        environment: &Environment<'_>,
    ) {
        let Some(fd) = client.outbox.borrow().socket.as_ref().map(Fd::raw) else {
            return;
        };
        let (mut lines, mut session) = (client.lines.borrow_mut(), client.session.borrow_mut());
        let vanished = events & (libc::EPOLLHUP | libc::EPOLLERR) != 0;
        lines.fill(fd);
        if vanished && lines.at_end {
            // Half a line, or half a group, may mean something that its sender did not.
            lines.at_end = false;
            session.ended |= !is_ready(&lines) || lines.bytes.is_full();
        }
        client.outbox.borrow_mut().flush(&listening.epoll, index);
        let may_go_on = |lines: &Lines, session: &Session| {
            !session.ended
                && is_ready(lines)
                && (vanished || client.outbox.borrow().bytes.len() < MAX_BACKLOG)
        };
        for _ in 0..BATCH {
            if may_go_on(&lines, &session) {
                self.run(client, &mut lines, &mut session, registry, environment);
            }
        }
        let mut outbox = client.outbox.borrow_mut();
        let more = !session.ended && is_ready(&lines);
        let reading = !(session.ended || lines.at_end || lines.bytes.is_full());
        // A socket that is writable brings the next turn for commands that are left over.
        outbox.interest =
            if reading { libc::EPOLLIN } else { 0 } | if more { libc::EPOLLOUT } else { 0 };
        outbox.flush(&listening.epoll, index);
        let finished = session.ended || lines.at_end && !more && outbox.patterns.is_empty();
        if finished && (outbox.bytes.is_empty() || vanished)
            || outbox.broken && !(vanished && (more || reading))
        {
            drop((lines, session, outbox));
            self.detach(listening, client, registry);
        }
    }

    fn detach(&self, listening: &Listening, client: &Client, registry: &Registry<'_>) {
        client.session.borrow_mut().close(registry);
        client.lines.borrow_mut().reset();
        let outbox = &mut *client.outbox.borrow_mut();
        if let Some(socket) = outbox.socket.take() {
            // A child that an add-on forked may still hold the descriptor, so closing is not enough.
            let _ = listening
                .epoll
                .control(libc::EPOLL_CTL_DEL, socket.raw(), 0, 0);
        }
        outbox.bytes.clear();
        outbox.patterns.clear();
        (outbox.dropped, outbox.plain, outbox.broken) = (0, false, false);
        self.pause(listening, false);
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
        if lines.bytes.starts_with(PLAIN) {
            client.outbox.borrow_mut().plain = true;
            return lines.take(&mut |_| {});
        }
        let Buffers {
            result: buffer,
            reply,
        } = &mut *self.buffers.borrow_mut();
        let watch = |_: &Registry<'_>, pattern: &str| {
            commands::add_pattern(&mut client.outbox.borrow_mut().patterns, pattern)
        };
        let mut each = lines
            .bytes
            .split(|&byte| byte == b'\n')
            .map(<[u8]>::trim_ascii);
        let unfinished = each.next() == Some(b"begin") && !each.any(|line| line == b"end");
        let refusal = || {
            if lines.at_end {
                error!(Arguments, "the group has no end, so none of it ran")
            } else {
                too_long()
            }
        };
        let refusal = unfinished.then(refusal);
        let mut first = true;
        while core::mem::take(&mut first) || session.grouped && !session.ended && lines.has_line() {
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
                    doc.print(format_args!("board: {}\n", modreg::text::OneLine(error)));
                }
                let outbox = &mut *client.outbox.borrow_mut();
                outbox.push(if !plain {
                    b""
                } else if outcome.is_ok() {
                    b"+"
                } else {
                    &[PLAIN_FAILED]
                });
                outbox.push(reply);
                reply.clear();
            });
        }
        session.ended |= unfinished;
        if core::mem::take(&mut session.grouped) {
            // However the group was spelt, no request stays open for another client to fall into.
            let _ = registry.end_request();
        }
    }

    /// Hangs up on every client, frees their objects, and removes the socket.
    pub fn close(&self, registry: &Registry<'_>) {
        let Some(listening) = self.listening.take() else {
            return;
        };
        registry.unsubscribe(listening.subscription);
        for (index, client) in self
            .clients
            .iter()
            .enumerate()
            .filter(|(_, client)| client.outbox.borrow().socket.is_some())
        {
            client.outbox.borrow_mut().flush(&listening.epoll, index);
            self.detach(&listening, client, registry);
        }
        let _ = listening.path.remove();
    }
}
