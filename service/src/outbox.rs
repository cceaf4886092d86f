//! What waits to be sent to one client. Events reach it even while one of its commands is running.

use crate::doc::{Doc, Form};
use crate::events::Patterns;
use crate::lines::{Allowance, MAX_LINE};
use crate::outgoing::{Descriptors, Outgoing};
use modreg::{Value, error};
use modreg_linux::sys::{Errno, GuardedFd, PageVec};

/// Events are dropped, and commands wait, while this much waits for a client.
const MAX_BACKLOG: usize = 64 << 10;
/// So much may always wait for a client. More comes out of `client_memory`.
const OWN: usize = MAX_BACKLOG + MAX_LINE;

/// A client's socket, and what it may take of `client_memory`.
type Limits<'a> = (&'a GuardedFd, Allowance<'a>);

pub(crate) struct Outbox {
    bytes: PageVec,
    /// How many of the bytes have gone.
    sent: usize,
    descriptors: Outgoing,
    pub(crate) patterns: Patterns,
    /// Replies that found no room. Each becomes an error, once there is some.
    owed: u32,
    dropped_events: u64,
    pub(crate) form: Form,
    /// Nothing can be sent any more. The client's commands still run.
    pub(crate) is_deaf: bool,
}

impl Outbox {
    pub(crate) const fn new() -> Self {
        Self {
            bytes: PageVec::new(),
            sent: 0,
            descriptors: Outgoing::new(),
            patterns: Patterns::new(),
            owed: 0,
            dropped_events: 0,
            form: Form::Json,
            is_deaf: false,
        }
    }

    pub(crate) fn reset(&mut self) {
        self.descriptors.clear();
        *self = Self::new();
    }

    fn discard(&mut self) {
        self.bytes.clear();
        self.sent = 0;
        self.descriptors.clear();
        self.owed = 0;
        self.dropped_events = 0;
    }

    /// What it takes of `client_memory`.
    pub(crate) fn borrowed(&self) -> usize {
        self.bytes.len().saturating_sub(OWN)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.bytes.is_empty() && self.owed == 0 && self.dropped_events == 0
    }

    pub(crate) fn has_room(&self) -> bool {
        self.owed == 0 && self.bytes.len() < MAX_BACKLOG
    }

    /// It may take the pages of `reply`, and leave others there.
    pub(crate) fn add_reply(
        &mut self,
        reply: &mut PageVec,
        descriptors: Descriptors,
        (socket, allowance): Limits<'_>,
    ) {
        let start = self.bytes.len();
        let end = start + reply.len();
        let has_room = self.owed == 0 && (end <= OWN || end - OWN <= allowance());
        let is_written = has_room
            && match start == 0 && end > OWN {
                true => {
                    core::mem::swap(&mut self.bytes, reply);
                    true
                }
                false => self.bytes.extend(reply).is_ok(),
            };
        self.owed += u32::from(!self.keep(start, is_written.then_some(descriptors), socket));
    }

    /// Returns false if the event is dropped.
    pub(crate) fn add_event(
        &mut self,
        topic: &str,
        value: Value<'_>,
        (socket, allowance): Limits<'_>,
    ) -> bool {
        let start = self.bytes.len();
        let write = |bytes, form| {
            let mut doc = Doc::of(bytes, form);
            doc.notice(Ok((topic, value)));
            (!doc.overflowed && !doc.has_lost_descriptors).then_some(doc.descriptors)
        };
        let has_room = self.dropped_events == 0 && self.has_room();
        let written = has_room
            .then(|| write(&mut self.bytes, self.form))
            .flatten();
        let written = written.filter(|_| self.borrowed() == 0 || self.borrowed() <= allowance());
        let is_kept = self.keep(start, written, socket);
        self.dropped_events += u64::from(!is_kept);
        is_kept
    }

    /// Takes back the bytes from `start` on, unless they are a whole message whose descriptors find room.
    fn keep(&mut self, start: usize, written: Option<Descriptors>, socket: &GuardedFd) -> bool {
        let message = start..self.bytes.len();
        let is_kept =
            written.is_some_and(|descriptors| self.descriptors.add(message, descriptors, socket));
        if !is_kept {
            self.bytes.truncate(start);
            self.bytes.remove_start(0);
        }
        is_kept
    }

    /// Says what was lost, now that all before it is sent.
    fn make_amends(&mut self) {
        let mut doc = Doc::of(&mut self.bytes, self.form);
        if self.owed > 0 {
            self.owed -= 1;
            let lost = error!(
                BufferTooSmall,
                "the command ran, but too much is waiting to be read for its reply to be kept: read replies sooner, or raise client_memory"
            );
            let _ = doc.fail(&lost);
        } else {
            doc.notice(Err(core::mem::take(&mut self.dropped_events)));
        }
    }

    /// Sends as much as the socket takes.
    pub(crate) fn flush(&mut self, to: &GuardedFd) {
        while !self.is_empty() && !self.is_deaf {
            if self.bytes.is_empty() {
                self.make_amends();
            }
            match to
                .get()
                .map(|fd| self.descriptors.send(fd, &self.bytes, self.sent))
            {
                Some(Ok(count)) => self.sent += count,
                Some(Err(Errno(libc::EAGAIN))) => return,
                _ => self.is_deaf = true,
            }
            // Moving the rest of a long reply after each piece would take time by its square.
            if self.bytes.len() - self.sent <= self.sent.max(OWN) {
                self.descriptors.remove_start(self.sent);
                self.bytes.remove_start(core::mem::take(&mut self.sent));
            }
        }
        self.discard();
    }
}
