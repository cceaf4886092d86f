//! What waits to be sent to one client. Events reach it even while one of its commands is running.

use crate::calls::MAX_REPLY;
use crate::doc::{Doc, Form};
use crate::events::{Patterns, write_event};
use crate::lines::{MAX_LINE, PLAIN_DONE, PLAIN_FAILED};
use core::cell::{RefCell, RefMut};
use core::ops::{Deref, DerefMut};
use modreg::text::OneLine;
use modreg::{Value, error};
use modreg_linux::sys::{Errno, GuardedFd, socket};

/// Events are dropped, and commands wait, while this much waits for a client.
const MAX_BACKLOG: usize = 64 << 10;

/// How many clients may have a long reply waiting at once.
pub(crate) const MAX_SPILLS: usize = 16;

type Spill = heapless::Vec<u8, { MAX_REPLY + MAX_BACKLOG + MAX_LINE }>;

/// Buffers that take the longest reply. A client borrows one for as long as it needs it.
pub(crate) struct Spills([RefCell<Spill>; MAX_SPILLS]);

impl Spills {
    pub(crate) const fn new() -> Self {
        Self([const { RefCell::new(Spill::new()) }; MAX_SPILLS])
    }
}

/// Bytes in a client's own buffer, or else in a borrowed one.
struct Backlog {
    own: heapless::Vec<u8, { MAX_BACKLOG + MAX_LINE }>,
    spill: Option<RefMut<'static, Spill>>,
}

impl Backlog {
    /// Gives whether so many more bytes fit now.
    fn make_room(&mut self, more: usize, spills: &'static [RefCell<Spill>]) -> bool {
        if self.spill.is_none() && self.len() + more > self.capacity() {
            self.spill = spills.iter().find_map(|spill| spill.try_borrow_mut().ok());
            if let Some(spill) = &mut self.spill {
                spill.clear();
                let _ = spill.extend_from_slice(&self.own);
            }
        }
        self.len() + more <= self.capacity()
    }

    fn reset(&mut self) {
        self.spill = None;
        self.own.clear();
    }
}

impl Deref for Backlog {
    type Target = heapless::VecView<u8>;
    fn deref(&self) -> &Self::Target {
        self.spill
            .as_ref()
            .map_or(self.own.as_view(), |spill| spill.as_view())
    }
}

impl DerefMut for Backlog {
    fn deref_mut(&mut self) -> &mut Self::Target {
        self.spill
            .as_mut()
            .map_or(self.own.as_mut_view(), |spill| spill.as_mut_view())
    }
}

pub(crate) struct Outbox {
    bytes: Backlog,
    pub(crate) patterns: Patterns,
    /// Replies of a group that found no room. Each becomes an error, once there is some.
    owed: u32,
    dropped_events: u64,
    pub(crate) form: Form,
    /// Nothing can be sent any more. The client's commands still run.
    pub(crate) is_deaf: bool,
    /// Its user has borrowed its share of the [`Spills`].
    pub(crate) has_its_share: bool,
}

impl Outbox {
    pub(crate) const fn new() -> Self {
        Self {
            bytes: Backlog {
                own: heapless::Vec::new(),
                spill: None,
            },
            patterns: Patterns::new(),
            owed: 0,
            dropped_events: 0,
            form: Form::Json,
            is_deaf: false,
            has_its_share: false,
        }
    }

    /// It leaves the bytes alone, whose pages cost nothing until they are used.
    pub(crate) fn reset(&mut self) {
        self.bytes.reset();
        self.patterns.clear();
        self.owed = 0;
        self.dropped_events = 0;
        self.form = Form::Json;
        self.is_deaf = false;
        self.has_its_share = false;
    }

    pub(crate) fn has_spill(&self) -> bool {
        self.bytes.spill.is_some()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.bytes.is_empty() && self.owed == 0 && self.dropped_events == 0
    }

    pub(crate) fn has_room(&self) -> bool {
        self.owed == 0 && self.bytes.len() < MAX_BACKLOG
    }

    pub(crate) fn add_reply(&mut self, reply: &[u8], is_done: bool, spills: &'static Spills) {
        let spills = if self.has_its_share {
            &[][..]
        } else {
            &spills.0
        };
        if self.owed > 0 || !self.bytes.make_room(reply.len() + 1, spills) {
            self.owed += 1;
            return;
        } else if self.form == Form::Text {
            let _ = self
                .bytes
                .push(if is_done { PLAIN_DONE } else { PLAIN_FAILED });
        }
        let _ = self.bytes.extend_from_slice(reply);
    }

    pub(crate) fn add_event(&mut self, topic: &str, value: Value<'_>) {
        let mut line = heapless::Vec::<u8, MAX_LINE>::new();
        let mut doc = Doc::of(&mut line, self.form);
        write_event(&mut doc, topic, value);
        if doc.overflowed || self.dropped_events > 0 || !self.has_room() {
            self.dropped_events += 1;
        } else {
            let _ = self.bytes.extend_from_slice(&line);
        }
    }

    /// Says what was lost, now that all before it is sent.
    fn make_amends(&mut self) {
        let mut doc = Doc::of(&mut self.bytes, self.form);
        if self.owed > 0 {
            self.owed -= 1;
            let lost = error!(
                BufferTooSmall,
                "the command ran, but too much is waiting to be read for its reply to be kept"
            );
            if doc.reply(&mut |_, _| Err(lost.clone())).is_err() && self.form == Form::Text {
                doc.print(format_args!(
                    "{}board: {}\n",
                    char::from(PLAIN_FAILED),
                    OneLine(&lost)
                ));
            }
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
            match to.get().map(|fd| socket::send(fd, &self.bytes)) {
                Some(Ok(count)) => drop(self.bytes.drain(..count)),
                Some(Err(Errno(libc::EAGAIN))) => return,
                _ => self.is_deaf = true,
            }
        }
        self.bytes.reset();
        self.owed = 0;
        self.dropped_events = 0;
    }
}
