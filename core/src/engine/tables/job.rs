//! One job: work that outlasts the callback in which it began.
//!
//! It has two sides. Its *work* is done by a module or object, and its *client* waits for the
//! outcome. Either may end first, and the job goes when both have.

use super::listeners::Owner;
use crate::code::reaction::{Callback, ForeignRecipient};
use crate::declare::recipient::Recipient;
use crate::declare::value::Value;
use crate::memory::block::Block;
use crate::memory::erased::Erased;
use crate::memory::rc::{ArenaRc, RcCell};
use core::cell::{Cell, RefCell};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Call,
    /// A drain hook. Like a call it is waited for, and like a task it has no client.
    Drain,
    Task,
    /// It keeps events for its client, and has no work.
    Inbox,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Work {
    /// Its handler is running, and has not taken the reply token.
    Starting,
    Open,
    /// Nobody waits for it any more, and its module has yet to be told.
    Cancelled,
    /// Its module may still be using its arguments and state.
    Abandoned,
    Over,
}

/// How a client gets its outcome.
#[derive(Clone, Copy)]
pub(crate) enum Delivery {
    Host(Erased<dyn Recipient>),
    Foreign(ForeignRecipient),
    /// Without a listener, a failure is logged.
    Listener(Option<Callback>),
    /// It comes for it. The listener says when, once.
    Fetch(Option<Callback>),
}

/// A failure that takes no memory to record.
#[derive(Clone, Copy)]
pub(crate) enum Abort {
    Cancelled,
    TimedOut,
    Stopped,
    /// There was no room for the outcome, which had this status.
    NoRoom(i32),
    /// So many events found an inbox full.
    Lost(u32),
}

/// A result, a failure or an event. Its parcel's label is the message or the topic.
pub(crate) struct Post {
    status: i32,
    later: RcCell<Post>,
}

impl Post {
    pub(crate) fn new(status: i32) -> Self {
        Self {
            status,
            later: RcCell::default(),
        }
    }

    pub(crate) fn status(&self) -> i32 {
        self.status
    }
}

pub(crate) enum Completion {
    Plain(Value<'static>),
    Abort(Abort),
    Posted(ArenaRc<Post>),
}

/// Its parcel's label names it, and the values are its arguments.
pub(crate) struct Job {
    id: u64,
    kind: Kind,
    owner: Cell<Owner>,
    /// The tag of its result.
    declared: u32,
    work: Cell<Work>,
    listener: Cell<Option<Callback>>,
    state: RefCell<Option<Block>>,
    is_resumed: Cell<bool>,
    hears_alarm: Cell<bool>,
    /// It came while its module was winding down, which does not wait for it.
    is_late: bool,
    client: Owner,
    delivery: Cell<Option<Delivery>>,
    deadline: Cell<Option<u64>>,
    /// An inbox's events, oldest first. They come before the verdict.
    events: RcCell<Post>,
    completion: RefCell<Option<Completion>>,
    /// Its place in the table and in the queue, which only those use.
    links: Links,
}

#[derive(Default)]
pub(super) struct Links {
    older: RcCell<Job>,
    next_due: RcCell<Job>,
    is_due: Cell<bool>,
}

impl Links {
    pub(super) fn older(&self) -> &RcCell<Job> {
        &self.older
    }

    pub(super) fn next_due(&self) -> &RcCell<Job> {
        &self.next_due
    }

    pub(super) fn is_due(&self) -> &Cell<bool> {
        &self.is_due
    }
}

impl Job {
    pub(crate) fn new(id: u64, kind: Kind, owner: Owner, declared: u32) -> Self {
        Self {
            id,
            kind,
            owner: Cell::new(owner),
            declared,
            work: Cell::new(if kind == Kind::Inbox {
                Work::Over
            } else {
                Work::Starting
            }),
            listener: Cell::new(None),
            state: RefCell::new(None),
            is_resumed: Cell::new(false),
            hears_alarm: Cell::new(false),
            is_late: false,
            client: owner,
            delivery: Cell::new(None),
            deadline: Cell::new(None),
            events: RcCell::default(),
            completion: RefCell::new(None),
            links: Links::default(),
        }
    }

    pub(crate) fn for_client(
        mut self,
        client: Owner,
        delivery: Delivery,
        deadline: Option<u64>,
    ) -> Self {
        self.client = client;
        self.delivery.set(Some(delivery));
        self.deadline.set(deadline);
        self
    }

    pub(crate) fn late(self, is_late: bool) -> Self {
        Self { is_late, ..self }
    }

    pub(crate) fn is_late(&self) -> bool {
        self.is_late
    }

    pub(super) fn links(&self) -> &Links {
        &self.links
    }

    pub(crate) fn id(&self) -> u64 {
        self.id
    }

    pub(crate) fn kind(&self) -> Kind {
        self.kind
    }

    pub(crate) fn owner(&self) -> Owner {
        self.owner.get()
    }

    /// Lets it outlive its object.
    pub(crate) fn leave_object(&self) {
        self.owner.update(|owner| Owner::new(owner.module(), 0));
    }

    pub(crate) fn declared(&self) -> u32 {
        self.declared
    }

    pub(crate) fn work(&self) -> Work {
        self.work.get()
    }

    pub(crate) fn set_work(&self, work: Work) {
        self.work.set(work);
    }

    /// Whether its outcome is still to be decided.
    pub(crate) fn is_open(&self) -> bool {
        matches!(self.work(), Work::Starting | Work::Open)
    }

    pub(crate) fn open(&self, listener: Option<Callback>, state: Option<Block>) {
        self.work.set(Work::Open);
        self.listener.set(listener);
        self.state.replace(state);
    }

    pub(crate) fn listener(&self) -> Option<Callback> {
        self.listener.get()
    }

    pub(crate) fn free_state(&self) {
        self.state.take();
    }

    /// Gives whether it was.
    pub(crate) fn set_resumed(&self, is_resumed: bool) -> bool {
        self.is_resumed.replace(is_resumed)
    }

    pub(crate) fn hears_alarm(&self) -> bool {
        self.hears_alarm.get()
    }

    pub(crate) fn hear_alarm(&self) {
        self.hears_alarm.set(true);
    }

    pub(crate) fn client(&self) -> Owner {
        self.client
    }

    /// `None` once its client has been told, or has gone.
    pub(crate) fn delivery(&self) -> Option<Delivery> {
        self.delivery.get()
    }

    pub(crate) fn set_delivery(&self, delivery: Option<Delivery>) {
        self.delivery.set(delivery);
    }

    pub(crate) fn deadline(&self) -> Option<u64> {
        self.deadline.get()
    }

    pub(super) fn take_deadline(&self) -> Option<u64> {
        self.deadline.take()
    }

    pub(crate) fn set_completion(&self, completion: Completion) {
        self.completion.replace(Some(completion));
    }

    pub(crate) fn has_completion(&self) -> bool {
        self.completion.borrow().is_some() || self.events.get().is_some()
    }

    pub(crate) fn take_completion(&self) -> Option<Completion> {
        match self.events.take() {
            Some(oldest) => {
                self.events.replace(oldest.later.take());
                Some(Completion::Posted(oldest))
            }
            None => self.completion.take(),
        }
    }

    /// Keeps the event that `make` gives, unless `most` wait. Once one is lost, so are the next,
    /// until the client has heard of that.
    pub(crate) fn add_event(&self, most: usize, make: impl FnOnce() -> Option<ArenaRc<Post>>) {
        let waiting = || core::iter::successors(self.events.get(), |event| event.later.get());
        let lost = match self.completion.take() {
            Some(Completion::Abort(Abort::Lost(count))) => count,
            _ => 0,
        };
        match (
            (lost == 0 && waiting().count() < most).then(make).flatten(),
            waiting().last(),
        ) {
            (None, _) => {
                self.set_completion(Completion::Abort(Abort::Lost(lost.saturating_add(1))))
            }
            (event, Some(last)) => _ = last.later.replace(event),
            (event, None) => _ = self.events.replace(event),
        }
    }
}
