//! Commands from the command line or standard input.

use crate::console::Console;
use crate::fork;
use crate::log::complain;
use core::cell::{Cell, RefCell};
use core::time::Duration;
use modreg::{Error, Recipient, Registry, Subscriber, Ticket, Value, error};
use modreg_linux::sys::{PageVec, streams};
use modreg_service::Environment;
use modreg_service::attached::Attached;
use modreg_service::commands::{Buffers, Command, ResultBuffer, Stats};
use modreg_service::complete;
use modreg_service::doc::Doc;
use modreg_service::events::{self, Patterns};
use modreg_service::releases::{self, Releases};
use modreg_service::session::{RECHECK, Session};
use modreg_service::words::Word;

/// Whether more commands may come.
pub(crate) enum Input {
    Open,
    AtEnd,
    /// By a command.
    Ended,
}

/// Commands from the command line or standard input, with replies to standard output.
pub(crate) struct Shell {
    pub(crate) json: Cell<bool>,
    pub(crate) failed: Cell<bool>,
    /// A command that waited has its reply now.
    owes_prompt: Cell<bool>,
    is_subscribed: Cell<bool>,
    pub(crate) console: RefCell<Console>,
    session: RefCell<Session>,
    patterns: RefCell<Patterns>,
    buffers: RefCell<Buffers>,
    /// Unused beside a service, which has its own.
    pub(crate) releases: Releases,
}

impl Subscriber for Shell {
    fn hear_state(&self, module: &str, state: modreg::State, reason: &str) {
        events::tell_state(self, module, state, reason);
    }

    fn hear(&self, topic: &str, value: Value<'_>) {
        if events::is_watched(&self.patterns.borrow(), topic) {
            let mut line = PageVec::new();
            let mut doc = Doc::new(&mut line, self.json.get());
            doc.notice(Ok((topic, value)));
            let has_overflowed = doc.overflowed;
            drop(doc);
            if has_overflowed {
                complain(&format_args!("{topic}: an event is too long to show"))
            } else {
                self.print(&line)
            }
        }
    }
}

impl Recipient for Shell {
    fn receive(&self, ticket: Ticket, outcome: Result<Value<'_>, &Error>) {
        if self.session.borrow().awaits(ticket) {
            self.conclude(outcome);
            self.owes_prompt.set(true);
        }
    }

    fn takes_objects(&self, ticket: Ticket, result: Value<'_>) -> bool {
        self.session.borrow().takes_objects(ticket, result)
    }
}

impl Shell {
    pub(crate) const fn new() -> Self {
        Self {
            json: Cell::new(false),
            failed: Cell::new(false),
            owes_prompt: Cell::new(false),
            is_subscribed: Cell::new(false),
            console: RefCell::new(Console::new()),
            session: RefCell::new(Session::new()),
            patterns: RefCell::new(Patterns::new()),
            buffers: RefCell::new(Buffers::new()),
            releases: Releases::new(),
        }
    }

    pub(crate) fn print(&self, bytes: &[u8]) {
        if let Err(errno) = streams::output(bytes)
            && !self.failed.replace(true)
        {
            complain(&errno.about("standard output"));
        }
    }

    /// Prints the reply that `write` makes.
    pub(crate) fn answer(
        &self,
        write: &mut dyn FnMut(&mut Doc<'_>, (&mut ResultBuffer, &mut Stats)) -> Result<(), Error>,
    ) {
        let Buffers {
            result,
            reply,
            stats,
        } = &mut *self.buffers.borrow_mut();
        let outcome = write(&mut Doc::new(reply, self.json.get()), (result, stats));
        fork::end_if_child();
        if !self.is_waiting() {
            self.print(reply);
        }
        reply.clear();
        result.release();
        self.failed.set(self.failed.get() | outcome.is_err());
        if let (Err(error), false) = (outcome, self.json.get()) {
            complain(&error);
        }
    }

    /// Prints the reply of the command that was waiting.
    fn conclude(&self, outcome: Result<Value<'_>, &Error>) {
        self.answer(&mut |doc, (_, stats)| self.session.borrow_mut().conclude(doc, stats, outcome));
    }

    pub(crate) fn fail(&self, error: &Error) {
        self.answer(&mut |doc, _| doc.fail(error));
    }

    pub(crate) fn is_waiting(&self) -> bool {
        self.session.borrow().is_waiting()
    }

    /// Whether [`Shell::dispatch`] has work, though no input has come.
    pub(crate) fn can_go_on(&self, registry: &Registry<'_>) -> bool {
        self.owes_prompt.get() || self.session.borrow().can_resume(registry)
    }

    /// Runs the trials of its releases.
    pub(crate) fn tend<'r>(&'r self, registry: &mut Registry<'r>) {
        releases::tend(&self.releases, registry, &mut [&self.session].into_iter());
    }

    /// How long the loop may sleep before a trial or a command that waits must be looked at.
    pub(crate) fn timeout(&self, registry: &Registry<'_>) -> Option<Duration> {
        let recheck = self.session.borrow().awaits_change().then_some(RECHECK);
        recheck
            .into_iter()
            .chain(self.releases.timeout(registry))
            .min()
    }

    /// Gives up the call that it waits for.
    pub(crate) fn cancel(&self, registry: &Registry<'_>) {
        self.session.borrow().cancel(registry);
    }

    /// Gives the next call these descriptors.
    pub(crate) fn attach(&self, attached: Attached) {
        self.session.borrow_mut().attached = attached;
    }

    pub(crate) fn run<'r>(
        &'r self,
        registry: &mut Registry<'r>,
        environment: &Environment<'_>,
        words: &mut [Word<'_>],
    ) {
        self.command(registry, environment, &mut |command, doc| {
            command.run(words, doc)
        });
    }

    fn command<'r>(
        &'r self,
        registry: &mut Registry<'r>,
        environment: &Environment<'_>,
        run: &mut dyn FnMut(&mut Command<'_, 'r>, &mut Doc<'_>) -> Result<(), Error>,
    ) {
        let watches = |registry: &Registry<'r>,
                       change: &dyn Fn(&mut Patterns) -> Result<(), Error>| {
            if !self.is_subscribed.get() {
                registry.subscribe("*", self)?;
                self.is_subscribed.set(true);
            }
            change(&mut self.patterns.borrow_mut())
        };
        self.answer(&mut |doc, (buffer, stats)| {
            let mut command = Command {
                registry,
                environment,
                releases: &self.releases,
                session: &mut self.session.borrow_mut(),
                watches: &watches,
                stats,
                recipient: self,
                buffer,
            };
            run(&mut command, doc)
        });
    }

    /// Runs the whole lines that have been read, up to one that must wait.
    pub(crate) fn dispatch<'r>(
        &'r self,
        registry: &mut Registry<'r>,
        environment: &Environment<'_>,
    ) -> Input {
        let console = &mut *self.console.borrow_mut();
        let over = || self.session.borrow().ended || environment.power.get().is_some();
        if self.session.borrow().can_resume(registry) {
            self.command(registry, environment, &mut |command, doc| {
                command.resume(doc)
            });
            self.owes_prompt.set(true);
        }
        loop {
            if self.owes_prompt.take() && !over() && !self.is_waiting() {
                console.prompt();
            }
            if self.is_waiting() {
                return Input::Open;
            } else if over() {
                return Input::Ended;
            }
            let has_line = console.has_line(&mut |line, visit| {
                complete::each_word(registry, &self.session.borrow(), line, visit)
            });
            match has_line {
                Ok(false) if core::mem::take(&mut console.lines.at_end) => return Input::AtEnd,
                Ok(false) => return Input::Open,
                Ok(true) => console.lines.take(&mut |words| match words {
                    Ok(words) => self.run(registry, environment, words),
                    Err(error) => self.fail(&error),
                }),
                Err(error) => self.fail(&error),
            }
            self.owes_prompt.set(true);
            // Timers go on, however many lines are waiting.
            let _ = registry.dispatch().and_then(|()| registry.tend());
            self.tend(registry);
        }
    }

    pub(crate) fn close(&self, registry: &Registry<'_>) {
        if self.is_waiting() {
            self.conclude(Err(&error!(Cancelled, "the board has stopped")));
        }
        self.session.borrow_mut().close(registry);
        self.releases.close(registry.config());
    }
}
