//! `board shell`, and the gathering of lines that the service shares.

use crate::commands::{self, Command, Environment, MAX_RESULT, Patterns, Session};
use crate::doc::Doc;
use crate::os;
use crate::program::complain;
use crate::words::{self, Word};
use core::cell::{Cell, RefCell};
use modreg::{Error, Registry, Subscriber, Value, error, topic_matches};
use modreg_dynload::sys::{self, Errno};

/// The longest command, in bytes. Over the socket, also the longest group from `begin` to `end`.
pub const MAX_LINE: usize = 16 << 10;

/// The longest reply, in bytes. A result of control characters takes six times its size in JSON.
pub(crate) const MAX_REPLY: usize = 6 * MAX_RESULT + 64;

/// Input that is gathered until it makes lines.
pub(crate) struct Lines {
    pub(crate) bytes: heapless::Vec<u8, { MAX_LINE + 1 }>,
    /// The rest of a line that was too long is being thrown away.
    skipping: bool,
    pub(crate) at_end: bool,
}

pub(crate) fn too_long() -> Error {
    error!(
        Arguments,
        "a line, or over the socket a group, is longer than {MAX_LINE} bytes"
    )
}

impl Lines {
    pub(crate) const fn new() -> Self {
        Self {
            bytes: heapless::Vec::new(),
            skipping: false,
            at_end: false,
        }
    }

    pub(crate) fn reset(&mut self) {
        self.bytes.clear();
        (self.skipping, self.at_end) = (false, false);
    }

    /// Reads once, if there is room.
    pub(crate) fn fill(&mut self, fd: i32) {
        let mut chunk = [0; 4096];
        let room = chunk.len().min(self.bytes.capacity() - self.bytes.len());
        match sys::read(fd, &mut chunk[..room]) {
            Ok(count @ 1..) => _ = self.bytes.extend_from_slice(&chunk[..count]),
            Err(Errno(libc::EAGAIN)) => {}
            _ => self.at_end |= room > 0,
        }
    }

    pub(crate) fn has_line(&self) -> bool {
        self.bytes.contains(&b'\n') || self.bytes.is_full() || self.at_end && !self.bytes.is_empty()
    }

    /// Gives the words of the next line to `run`, unless it is blank. Call it only after `has_line`.
    pub(crate) fn take(&mut self, run: &mut dyn FnMut(Result<&mut [Word<'_>], Error>)) {
        let newline = self.bytes.iter().position(|&byte| byte == b'\n');
        let (end, overlong) = (
            newline.map_or(self.bytes.len(), |at| at + 1),
            newline.is_none() && self.bytes.is_full(),
        );
        match (core::mem::replace(&mut self.skipping, overlong), overlong) {
            (true, _) => {}
            (false, true) => run(Err(too_long())),
            (false, false) => match words::split(&mut self.bytes[..end]) {
                Ok(words) if words.is_empty() => {}
                Ok(mut words) => run(Ok(&mut words)),
                Err(error) => run(Err(error)),
            },
        }
        self.bytes.drain(..end);
    }
}

/// The buffers of whichever command is running.
pub(crate) struct Buffers {
    pub(crate) result: heapless::Vec<u8, MAX_RESULT>,
    pub(crate) reply: heapless::Vec<u8, MAX_REPLY>,
}

impl Buffers {
    pub(crate) const fn new() -> Self {
        Self {
            result: heapless::Vec::new(),
            reply: heapless::Vec::new(),
        }
    }
}

/// Commands from the command line or standard input, with replies to standard output.
pub(crate) struct Shell {
    pub(crate) json: Cell<bool>,
    pub(crate) failed: Cell<bool>,
    lines: RefCell<Lines>,
    session: RefCell<Session>,
    patterns: RefCell<Patterns>,
    pub(crate) buffers: RefCell<Buffers>,
}

impl Subscriber for Shell {
    fn hear(&self, topic: &str, value: Value<'_>) {
        if self
            .patterns
            .borrow()
            .iter()
            .any(|pattern| topic_matches(pattern, topic))
        {
            let mut line = heapless::Vec::<u8, MAX_LINE>::new();
            let mut doc = Doc::new(&mut line, self.json.get());
            commands::write_event(&mut doc, topic, value);
            if doc.overflowed {
                complain(&format_args!("{topic}: an event is too long to show"))
            } else {
                self.print(&line)
            }
        }
    }
}

impl Shell {
    pub(crate) const fn new() -> Self {
        Self {
            json: Cell::new(false),
            failed: Cell::new(false),
            lines: RefCell::new(Lines::new()),
            session: RefCell::new(Session::new()),
            patterns: RefCell::new(Patterns::new()),
            buffers: RefCell::new(Buffers::new()),
        }
    }

    pub(crate) fn print(&self, bytes: &[u8]) {
        if let Err(errno) = os::output(bytes)
            && !self.failed.replace(true)
        {
            complain(&errno.about("standard output"));
        }
    }

    /// Prints the reply that `write` makes.
    pub(crate) fn answer(
        &self,
        write: &mut dyn FnMut(
            &mut Doc<'_>,
            &mut heapless::Vec<u8, MAX_RESULT>,
        ) -> Result<(), Error>,
    ) {
        let Buffers { result, reply } = &mut *self.buffers.borrow_mut();
        let outcome = write(&mut Doc::new(reply, self.json.get()), result);
        self.print(reply);
        reply.clear();
        self.failed.set(self.failed.get() | outcome.is_err());
        if let (Err(error), false) = (outcome, self.json.get()) {
            complain(&error);
        }
    }

    pub(crate) fn fail(&self, error: &Error) {
        self.answer(&mut |doc, _| doc.reply(&mut |_, _| Err(error.clone())));
    }

    pub(crate) fn run<'r>(
        &'r self,
        registry: &mut Registry<'r>,
        environment: &Environment<'_>,
        words: &mut [Word<'_>],
    ) {
        let watch = |registry: &Registry<'r>, pattern: &str| {
            if self.patterns.borrow().is_empty() {
                modreg::check_topic(pattern, true).and_then(|()| registry.subscribe("*", self))?;
            }
            commands::add_pattern(&mut self.patterns.borrow_mut(), pattern)
        };
        let session = &mut *self.session.borrow_mut();
        self.answer(&mut |doc, buffer| {
            Command {
                registry,
                environment,
                session,
                watch: &watch,
                buffer,
            }
            .run(words, doc)
        });
    }

    pub(crate) fn prompt(&self) {
        if os::is_terminal(0) && !self.json.get() {
            self.print(b"board> ");
        }
    }

    /// Reads what standard input has, and runs its whole lines. False once the session is over.
    pub(crate) fn dispatch<'r>(
        &'r self,
        registry: &mut Registry<'r>,
        environment: &Environment<'_>,
    ) -> bool {
        let lines = &mut *self.lines.borrow_mut();
        let over = || self.session.borrow().ended || environment.power.get().is_some();
        lines.fill(0);
        while lines.has_line() && !over() {
            lines.take(&mut |words| match words {
                Ok(words) => self.run(registry, environment, words),
                Err(error) => self.fail(&error),
            });
            if !over() {
                self.prompt();
            }
            // Timers go on, however many lines are waiting.
            let _ = registry.dispatch();
        }
        !(lines.at_end || over())
    }

    pub(crate) fn close(&self, registry: &Registry<'_>) {
        self.session.borrow_mut().close(registry);
    }
}
