//! The commands on their way to the registry's thread, and the descriptor that wakes it.

use super::inbox::Inbox;
use super::slot::lock;
use crate::callers::owned::OwnedValue;
use crate::declare::handle::Handle;
use crate::declare::value::Value;
use crate::error;
use crate::error::Error;
use crate::host::registry::Registry;
use alloc::boxed::Box;
use alloc::string::String;
use alloc::sync::{Arc, Weak};
use alloc::vec::Vec;
use core::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::io::{PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Mutex, OnceLock};
use std::thread::ThreadId;

/// What is to be called.
pub(crate) struct Request {
    pub(crate) object: Option<Handle>,
    /// `module.function`, `instance.method`, or the object's method.
    pub(crate) name: String,
    /// The signature that a generated caller was written for.
    pub(crate) expected: Option<&'static str>,
    pub(crate) args: Vec<OwnedValue>,
}

/// What both threads know of one call.
#[derive(Default)]
pub(super) struct Progress {
    is_given_up: AtomicBool,
    pub(super) ticket: OnceLock<crate::declare::handle::Ticket>,
}

impl Progress {
    pub(super) fn is_given_up(&self) -> bool {
        self.is_given_up.load(SeqCst)
    }

    /// Gives whether this is the first time.
    pub(super) fn give_up(&self) -> bool {
        !self.is_given_up.swap(true, SeqCst)
    }
}

pub(super) type Reply = Box<dyn FnOnce(Result<Value<'_>, &Error>) + Send>;

pub(super) struct Call {
    pub(super) request: Request,
    pub(super) progress: Arc<Progress>,
    pub(super) reply: Reply,
}

pub(super) enum Command {
    Call(Call),
    Cancel(Arc<Progress>),
    Subscribe(Weak<Inbox>, Box<dyn FnOnce(Result<(), Error>) + Send>),
    Run(Box<dyn FnOnce(&mut Registry<'_>) + Send>),
}

#[derive(Default)]
struct State {
    commands: Vec<Command>,
    /// The pipe holds one byte. It never holds more, so neither end blocks.
    is_signalled: bool,
    is_closed: bool,
    /// The last handle has been dropped.
    is_abandoned: bool,
    /// The thread that took commands last.
    server: Option<ThreadId>,
}

pub(super) struct Channel {
    state: Mutex<State>,
    reader: PipeReader,
    writer: PipeWriter,
}

impl Channel {
    pub(super) fn new() -> Result<Self, Error> {
        let (reader, writer) = std::io::pipe().map_err(|cause| error!(System, "pipe: {cause}"))?;
        Ok(Self {
            state: Mutex::default(),
            reader,
            writer,
        })
    }

    pub(super) fn fd(&self) -> BorrowedFd<'_> {
        self.reader.as_fd()
    }

    fn signal(&self, state: &mut State) {
        state.is_signalled = state.is_signalled || (&self.writer).write_all(&[0]).is_ok();
    }

    /// Makes the registry's thread look again.
    pub(super) fn wake(&self) {
        self.signal(&mut lock(&self.state));
    }

    /// A closed channel drops the command, which fails whoever waits for it.
    pub(super) fn push(&self, command: Command) {
        let mut state = lock(&self.state);
        if state.is_closed {
            // The command may hold a handle, whose drop takes the lock.
            drop(state);
            return drop(command);
        }
        state.commands.push(command);
        self.signal(&mut state);
    }

    pub(super) fn take(&self) -> Vec<Command> {
        let mut state = lock(&self.state);
        state.server = Some(std::thread::current().id());
        if core::mem::take(&mut state.is_signalled) {
            let _ = (&self.reader).read_exact(&mut [0]);
        }
        core::mem::take(&mut state.commands)
    }

    pub(super) fn close(&self) {
        lock(&self.state).is_closed = true;
        drop(self.take());
    }

    pub(super) fn abandon(&self) {
        let mut state = lock(&self.state);
        state.is_abandoned = true;
        self.signal(&mut state);
    }

    /// Whether no command is left, and none can come.
    pub(super) fn is_finished(&self) -> bool {
        let state = lock(&self.state);
        (state.is_abandoned || state.is_closed) && state.commands.is_empty()
    }

    /// Refuses the thread that would have to do what it is about to wait for.
    pub(super) fn check_may_sleep(&self) -> Result<(), Error> {
        if lock(&self.state).server != Some(std::thread::current().id()) {
            return Ok(());
        }
        Err(error!(
            WrongThread,
            "the registry's own thread cannot wait for a handle: call the registry, or await"
        ))
    }
}
