//! One turn of a service: it accepts clients and runs the commands that have arrived.

use crate::access::{self, Peer};
use crate::attached::Attached;
use crate::commands::{Buffers, Command};
use crate::connection::Client;
use crate::doc::{Doc, FRAMED, Form};
use crate::environment::Environment;
use crate::events::Patterns;
use crate::lines::{Lines, MAX_LINE};
use crate::listener::{FEED, Listener};
use crate::server::Server;
use crate::session::RECHECK;
use crate::{clients, manager, releases};
use modreg::{Error, Level, Registry, State, error};
use modreg_linux::keys::CLIENT_MEMORY;
use modreg_linux::sys::{Fd, clock, closer, socket};

/// Commands of one client before the others get their turn.
const BATCH: usize = 16;

type Run<'f, 'r> = &'f mut dyn FnMut(&mut Command<'_, 'r>, &mut Doc<'_>) -> Result<(), Error>;

pub(crate) struct Turn<'t, 'r> {
    pub(crate) server: &'static Server,
    pub(crate) listener: &'t Listener,
    pub(crate) registry: &'t mut Registry<'r>,
    pub(crate) environment: &'t Environment<'t>,
}

impl<'r> Turn<'_, 'r> {
    pub(crate) fn take(&mut self) {
        let server = self.server;
        let listener = self.listener;
        let _ = self.registry.tend();
        let mut sessions = server.clients.iter().map(|client| &client.session);
        releases::tend(server.releases, self.registry, &mut sessions);
        if server.has_changes.get() {
            self.resume_changes();
        }
        self.catch_up();
        let mut knocked = false;
        listener.each_ready(&mut |token, events| {
            let place = usize::try_from(token).unwrap_or(usize::MAX);
            match server.clients.get(place) {
                Some(client) => self.serve(client, events),
                None if token == FEED => {
                    listener.rewind_watchdog();
                    manager::notify(format_args!("WATCHDOG=1"));
                }
                None => knocked = true,
            }
        });
        // Last, so that a slot that was just vacated is free, and gets no event of its last client.
        if knocked && let Some(socket) = listener.accept() {
            self.admit(socket);
        }
        let registry = &*self.registry;
        if let Some(timekeeper) = self.environment.timekeeper {
            timekeeper.report(registry, false);
        }
        let stats = &mut server.buffers.borrow_mut().stats;
        if stats.has_unlogged() {
            stats.report_unlogged(registry, clock::monotonic());
        }
        if manager::awaits_ready() && !registry.is_winding_down() {
            manager::ready();
        }
        let must_recheck =
            manager::awaits_ready() || server.has_changes.get() || stats.has_unlogged();
        let delays = [
            must_recheck.then_some(RECHECK),
            server.releases.timeout(registry),
        ];
        if let Some(delay) = delays.into_iter().flatten().min() {
            listener.knock_in(delay);
        }
    }

    /// Applies the access sections as they now are, and tells the service manager how things stand.
    fn catch_up(&self) {
        let server = self.server;
        let registry = &*self.registry;
        if server.revision.replace(registry.revision()) == registry.revision() {
            return;
        }
        let config = registry.config();
        server.memory.set(match config.value(&CLIENT_MEMORY) {
            0 => isize::MAX as usize,
            bytes => bytes.min(isize::MAX as u64) as usize,
        });
        let complain = &mut |error: &Error| registry.log(Level::Error, "modreg", error);
        let fingerprint = access::fingerprint(config);
        if server.checked.replace(fingerprint) != fingerprint {
            access::check(Default::default(), config, complain);
            if let Err(error) = self.listener.set_public(access::has_sections(config)) {
                complain(&error);
            }
            for client in clients::connected(server.clients) {
                client.judge_anew(&self.listener.epoll, config);
            }
        }
        let states = registry.modules().map(|module| module.state());
        let running = states.filter(|&state| state == State::Running).count();
        let others = registry.modules().count() + registry.refusals().count() - running;
        let remark =
            match self.environment.is_loader_full() || server.releases.needs_restart(config) {
                true => "; it needs a restart",
                false => "",
            };
        manager::notify(format_args!(
            "STATUS={running} modules run, and {others} do not{remark}"
        ));
    }

    fn resume_changes(&mut self) {
        let clients = self.server.clients;
        let is_waiting = |client: &Client| client.session.borrow().awaits_change();
        for client in clients {
            if client.session.borrow().can_resume(self.registry) {
                // The change before it may have been one of the access sections.
                self.catch_up();
                self.command(client, &mut |command, doc| command.resume(doc));
                client.plan(&self.listener.epoll);
            }
        }
        self.server.has_changes.set(clients.iter().any(is_waiting));
    }

    fn admit(&self, socket: Fd) {
        let epoll = &self.listener.epoll;
        let peer = Peer::at(socket.raw(), self.registry.config());
        match clients::place_for(self.server.clients, peer) {
            Ok((token, client)) => {
                client.detach(epoll, self.registry);
                client.set_peer(peer);
                client.attach(epoll, socket, token);
            }
            Err(refusal) => {
                let stats = &mut self.server.buffers.borrow_mut().stats;
                stats.log_denial(self.registry, &format_args!("{peer}: {refusal}"));
                let mut reply = heapless::Vec::<u8, 256>::new();
                let _ = Doc::new(&mut reply, true).fail(&refusal);
                let _ = socket::send(socket.raw(), &reply);
                closer::hang_up(socket);
            }
        }
    }

    fn serve(&mut self, client: &Client, events: i32) {
        let epoll = &self.listener.epoll;
        let Some(fd) = client.socket.get() else {
            return client.detach(epoll, self.registry);
        };
        client.read(fd, &|| {
            self.server.allowance(client, client.output_bytes.get())
        });
        client.outbox.borrow_mut().is_deaf |= events & (libc::EPOLLHUP | libc::EPOLLERR) != 0;
        client.outbox.borrow_mut().flush(&client.socket);
        if client.lines.borrow().at_end && client.outbox.borrow().is_deaf {
            // Half a line, or half a group, may mean something that its sender did not.
            client.lines.borrow_mut().at_end = false;
            client.session.borrow_mut().ended |= !client.lines.borrow().is_ready();
        }
        for _ in (0..BATCH).take_while(|_| client.has_more() && client.outbox.borrow().has_room()) {
            self.run(client);
            self.catch_up();
        }
        if client.has_given_up() {
            client.session.borrow_mut().stop_waiting(self.registry);
        }
        client.outbox.borrow_mut().flush(&client.socket);
        if client.is_done() {
            client.detach(epoll, self.registry)
        } else {
            client.plan(epoll)
        }
    }

    /// Runs one command, or one whole group.
    fn run(&mut self, client: &Client) {
        let lines = &mut *client.lines.borrow_mut();
        client.session.borrow_mut().remote = true;
        if lines.take_exactly(FRAMED) {
            client.outbox.borrow_mut().form = Form::Framed;
        } else if lines.is_varlink {
            client.session.borrow_mut().attached = lines.take_attached();
            let strings = &mut *self.server.strings.borrow_mut();
            lines.take_message(&mut |message| {
                self.command(client, &mut |command, doc| {
                    command.run_varlink(message, strings, doc)
                });
            });
            strings.clear();
        } else {
            self.run_lines(client, lines);
        }
        client.session.borrow_mut().attached = Attached::new();
    }

    fn run_lines(&mut self, client: &Client, lines: &mut Lines) {
        let session = &client.session;
        let refusal = lines.lacks_its_end().then(|| match lines.at_end {
            true => error!(Arguments, "the group has no end, so none of it ran"),
            false => error!(Arguments, "over the socket a group is not longer than {MAX_LINE} bytes: send a long command outside it"),
        });
        session.borrow_mut().has_whole_group = lines.begins_group();
        loop {
            session.borrow_mut().attached = lines.take_attached();
            lines.take(&mut |words| {
                let mut words = refusal.clone().map_or(words, Err);
                self.command(client, &mut |command, doc| match &mut words {
                    Ok(words) => command.run(words, doc),
                    Err(error) => doc.fail(error),
                });
            });
            if !session.borrow().grouped || session.borrow().ended || !lines.has_line() {
                break;
            }
        }
        session.borrow_mut().ended |= refusal.is_some();
        if core::mem::take(&mut session.borrow_mut().grouped) {
            // No request stays open for another client to fall into.
            let _ = self.registry.end_request();
        }
    }

    fn command(&mut self, client: &Client, run: Run<'_, 'r>) {
        let server = self.server;
        clients::set_limits(server.clients, client, self.registry);
        let Buffers {
            result,
            reply,
            stats,
        } = &mut *server.buffers.borrow_mut();
        stats.lost_events = server.lost_events.get();
        let watches = &|_: &Registry<'_>, change: &dyn Fn(&mut Patterns) -> Result<(), Error>| {
            change(&mut client.outbox.borrow_mut().patterns)
        };
        // The command is about to give back what its line took.
        client.reply(reply, &|| server.allowance(client, 0), &mut |doc| {
            let session = &mut *client.session.borrow_mut();
            let mut command = Command {
                registry: self.registry,
                environment: self.environment,
                releases: server.releases,
                session,
                watches,
                stats,
                recipient: server,
                buffer: result,
            };
            let _ = run(&mut command, doc);
            if session.awaits_change() {
                server.has_changes.set(true);
            }
            if let Some(fd) = session.awaited_descriptor() {
                self.listener.knock_on(fd);
            }
            !session.is_waiting()
        });
        result.release();
    }
}
