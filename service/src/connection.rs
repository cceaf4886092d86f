//! One client of the socket: what it has sent, what waits for it, and what it is watched for.

use crate::access::Peer;
use crate::doc::{Doc, Form};
use crate::lines::{Allowance, Lines};
use crate::outbox::Outbox;
use crate::session::Session;
use core::cell::{Cell, RefCell};
use modreg::{Config, Registry};
use modreg_linux::sys::{Epoll, Fd, GuardedFd, PageVec, closer};

pub(crate) struct Client {
    pub(crate) socket: GuardedFd,
    pub(crate) lines: RefCell<Lines>,
    pub(crate) session: RefCell<Session>,
    pub(crate) outbox: RefCell<Outbox>,
    /// What its input and its output take of `client_memory`, and whose share that is. Other clients
    /// read these while the fields above are borrowed.
    pub(crate) input_bytes: Cell<usize>,
    pub(crate) output_bytes: Cell<usize>,
    pub(crate) peer: Cell<Peer>,
    /// Its place among the clients.
    token: Cell<u64>,
    /// What the socket is watched for, and what its commands need of that.
    watched: Cell<i32>,
    interest: Cell<i32>,
}

impl Client {
    pub(crate) const fn new() -> Self {
        Self {
            socket: GuardedFd::none(),
            lines: RefCell::new(Lines::new()),
            session: RefCell::new(Session::new()),
            outbox: RefCell::new(Outbox::new()),
            input_bytes: Cell::new(0),
            output_bytes: Cell::new(0),
            peer: Cell::new(Peer::owner()),
            token: Cell::new(0),
            watched: Cell::new(0),
            interest: Cell::new(0),
        }
    }

    pub(crate) fn attach(&self, epoll: &Epoll, socket: Fd, token: u64) {
        if epoll
            .control(libc::EPOLL_CTL_ADD, socket.raw(), libc::EPOLLIN, token)
            .is_ok()
        {
            self.socket.keep(socket);
            self.token.set(token);
            self.watched.set(libc::EPOLLIN);
            self.interest.set(libc::EPOLLIN);
        } else {
            closer::hang_up(socket);
        }
    }

    pub(crate) fn detach(&self, epoll: &Epoll, registry: &Registry<'_>) {
        self.session.borrow_mut().close(registry);
        self.lines.replace(Lines::new());
        self.outbox.borrow_mut().reset();
        self.input_bytes.set(0);
        self.output_bytes.set(0);
        // A child that an add-on forked may still hold the descriptor, so closing is not enough.
        if let Some(socket) = self.socket.take() {
            let _ = epoll.control(libc::EPOLL_CTL_DEL, socket.raw(), 0, 0);
            closer::hang_up(socket);
        }
    }

    pub(crate) fn set_peer(&self, peer: Peer) {
        self.peer.set(peer);
        self.session.borrow_mut().peer = peer;
    }

    pub(crate) fn read(&self, fd: i32, allowance: Allowance<'_>) {
        let lines = &mut *self.lines.borrow_mut();
        lines.receive(fd, self.peer.get().is_limited, allowance);
        if lines.is_varlink {
            self.outbox.borrow_mut().form = Form::Varlink;
        }
    }

    /// Gives it the rights that it has under a new configuration, and ends the watches that it has lost.
    pub(crate) fn judge_anew(&self, epoll: &Epoll, config: Config<'_>) {
        let peer = Peer::at(self.socket.number(), config);
        self.set_peer(peer);
        self.outbox
            .borrow_mut()
            .patterns
            .retain(|pattern| peer.may(config, "watch", pattern));
        self.plan(epoll);
    }

    /// Sends the reply that `write` makes in `room`, unless that returns false.
    pub(crate) fn reply(
        &self,
        room: &mut PageVec,
        allowance: Allowance<'_>,
        write: &mut dyn FnMut(&mut Doc<'_>) -> bool,
    ) {
        let mut doc = Doc::of(room, self.outbox.borrow().form);
        let is_due = write(&mut doc) && !self.session.borrow().is_oneway;
        let descriptors = doc.descriptors;
        if is_due {
            // It goes out at once, as the next command may be the process's last.
            let outbox = &mut *self.outbox.borrow_mut();
            outbox.add_reply(room, descriptors, (&self.socket, allowance));
            outbox.flush(&self.socket);
            self.output_bytes.set(outbox.borrowed());
        }
        room.clear();
    }

    /// Whether it has a command that can run now.
    pub(crate) fn has_more(&self) -> bool {
        let session = self.session.borrow();
        !session.ended && !session.is_waiting() && self.lines.borrow().is_ready()
    }

    /// Whether it has hung up, and the call that it waited for holds back nothing that it has sent.
    pub(crate) fn has_given_up(&self) -> bool {
        let session = self.session.borrow();
        let must_run = session.is_paced && self.lines.borrow().has_line();
        self.outbox.borrow().is_deaf && !must_run
    }

    /// Whether nothing is left to do for it.
    pub(crate) fn is_done(&self) -> bool {
        let session = self.session.borrow();
        let outbox = self.outbox.borrow();
        let is_watching = !outbox.patterns.is_empty() && !outbox.is_deaf;
        let has_said_all = self.lines.borrow().at_end && !self.has_more() && !is_watching;
        let is_cut_off = session.awaits_events() && (session.ended || !is_watching);
        outbox.is_empty()
            && (is_cut_off || !session.is_waiting() && (session.ended || has_said_all))
    }

    /// Watches for whatever lets it go on.
    pub(crate) fn plan(&self, epoll: &Epoll) {
        let lines = self.lines.borrow();
        let session = self.session.borrow();
        self.input_bytes.set(lines.borrowed());
        let mut interest = 0;
        if !(session.ended || lines.at_end || lines.is_paused()) {
            interest |= libc::EPOLLIN;
        }
        // A socket that is writable brings the next turn.
        if self.has_more() || self.is_done() {
            interest |= libc::EPOLLOUT;
        }
        // A hang-up would be reported again and again.
        if session.is_waiting() && !session.awaits_events() && self.outbox.borrow().is_deaf {
            interest = libc::EPOLLONESHOT;
        }
        self.interest.set(interest);
        self.flush(epoll);
    }

    /// Sends what it can, and watches for room for the rest.
    pub(crate) fn flush(&self, epoll: &Epoll) {
        let outbox = &mut *self.outbox.borrow_mut();
        outbox.flush(&self.socket);
        self.output_bytes.set(outbox.borrowed());
        let wanted = self.interest.get() | if outbox.is_empty() { 0 } else { libc::EPOLLOUT };
        if self.watched.replace(wanted) != wanted {
            let socket = self.socket.number();
            let _ = epoll.control(libc::EPOLL_CTL_MOD, socket, wanted, self.token.get());
        }
    }
}
