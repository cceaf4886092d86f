//! One job: work that outlasts the callback in which it began, such as a pending call.
//!
//! A job has two sides. A module or object does its *work*, and its *client* waits for the outcome.
//! Either side may end first, and the job leaves the table when both have.
//!
//! ```text
//!  WORK                                       CLIENT
//!   1                                          1
//!   v        2                                 v
//!  Starting ----------------------+           waiting: has a `Delivery`
//!   | 3                           |            | 2, 4, 5     |
//!   v        4                    v            v             |
//!  Open -----------------------> Over         decided: has a | 9
//!   | 5                           ^  ^        `Completion`   |
//!   v        6                    |  |         | 8, 9        |
//!  Cancelled ---------------------+  |         v             |
//!   | 7      4                       |        gone <---------+
//!  Abandoned ------------------------+
//! ```
//!
//! 1. `defer::start` lists the job and runs its handler. A task starts as `Open`, without a client.
//!    An inbox starts as `Over`, and its client takes one event after another.
//! 2. The handler returns a result or a failure: `complete::judge`.
//! 3. The handler takes the reply token: `defer::take_token`.
//! 4. The module replies, or its future ends: `complete::reply` and `complete::judge`. A module that
//!    stops ends its abandoned jobs too, in `settle::end`.
//! 5. The client cancels or goes, the deadline passes, or the module stops: `complete::abort`.
//! 6. The module's listener hears of the cancellation, and lets go: `settle::tell_cancelled`.
//! 7. The module has no listener, or answers that it still uses the arguments and the state.
//! 8. The client is told, or fetches the outcome: `settle::tell_client` and `fetch::fetch`.
//! 9. The client stops first: `complete::detach_client`.
//!
//! Only the first of 2, 4 and 5 decides the outcome. 6, 7 and 8 happen at the top of the loop, so
//! no future is dropped while it is polled, and no client is told inside another's callback.

use super::listeners::Owner;
use crate::code::reaction::{Callback, ForeignRecipient};
use crate::declare::abi;
use crate::declare::extent::MAX_RESULT;
use crate::declare::recipient::Recipient;
use crate::declare::signature::needs_buffer;
use crate::declare::value::Value;
use crate::linked;
use crate::memory::block::Block;
use crate::memory::copies::Copies;
use crate::memory::erased::Erased;
use crate::memory::rc::{ArenaRc, RcCell};
use crate::memory::slab::SlabRc;
use core::cell::{Cell, RefCell};

pub(crate) type JobRef = SlabRc<Job>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Call,
    /// A drain hook. Like a call it is waited for, and like a task it has no client.
    Drain,
    Task,
    /// Keeps events for its client, and has no work.
    Inbox,
}

/// The left side of the diagram above.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Work {
    /// The handler is running, and has not taken the reply token.
    Starting,
    Open,
    /// Nobody waits for the job any more, and its module has yet to be told.
    Cancelled,
    /// The module was told, and may still be using the job's arguments and state.
    Abandoned,
    Over,
}

/// How a client gets its outcome.
#[derive(Clone, Copy)]
pub(crate) enum Delivery {
    Host(Erased<dyn Recipient>),
    Foreign(ForeignRecipient),
    /// The listener gets the outcome. Without a listener, a failure is logged.
    Listener(Option<Callback>),
    /// The client calls `fetch`. The listener fires once, when a result is ready.
    Fetch(Option<Callback>),
    /// A health check, whose outcome stays in the table. The one before the latest stays too.
    Verdict {
        is_latest: bool,
    },
}

/// In place of a deadline, which is otherwise in microseconds.
const NO_DEADLINE: u64 = u64::MAX;

/// A result or an event that waits for its client.
pub(crate) enum Kept {
    Scalar(Value<'static>),
    /// The label is an event's topic.
    Block(ArenaRc),
}

impl Kept {
    pub(crate) fn value(&self) -> Value<'_> {
        match self {
            Self::Scalar(value) => *value,
            Self::Block(block) => block.value(),
        }
    }
}

/// Why a client gets no result. Only the first takes memory to record.
pub(crate) enum JobFailure {
    /// The work failed with this status. The label is the message.
    Reported(i32, ArenaRc),
    Cancelled,
    TimedOut,
    Stopped,
    /// The work waits for a wake that the platform cannot deliver.
    NoMailbox,
    /// There was no room for the outcome, which had this status.
    NoRoom(i32),
    /// So many events found an inbox full.
    Lost(u32),
}

/// An outcome that waits for its client.
pub(crate) type Completion = Result<Kept, JobFailure>;

pub(crate) struct Job {
    id: u64,
    kind: Kind,
    /// The job's name for messages, and its arguments.
    call: Copies,
    /// The tag of the result.
    declared: u8,
    /// The call came while its module was winding down, which does not wait for it.
    is_late: Cell<bool>,
    /// What the monitor knows the call by.
    mark: Cell<u64>,

    owner: Cell<Owner>,
    work: Cell<Work>,
    listener: Cell<Option<Callback>>,
    state: Cell<Option<Block>>,
    is_resumed: Cell<bool>,
    /// `None` if the alarm that the job was given wakes nobody.
    hears_alarm: Cell<Option<bool>>,

    client: Owner,
    delivery: Cell<Option<Delivery>>,
    deadline: Cell<u64>,
    /// An inbox's events, oldest first. They come before the completion.
    events: RcCell<ArenaRc>,
    completion: RefCell<Option<Completion>>,

    /// The job's place in the queue of `Jobs`.
    next_due: RcCell<JobRef>,
    is_due: Cell<bool>,
}

impl Job {
    /// `client` waits only once the job has a [`Delivery`].
    #[inline(always)]
    pub(crate) fn new(
        id: u64,
        kind: Kind,
        owner: Owner,
        client: Owner,
        call: Copies,
        declared: u32,
    ) -> Self {
        Self {
            id,
            kind,
            call,
            declared: declared as u8,
            is_late: Cell::new(false),
            mark: Cell::new(0),
            owner: Cell::new(owner),
            work: Cell::new(Work::Starting),
            listener: Cell::new(None),
            state: Cell::new(None),
            is_resumed: Cell::new(false),
            hears_alarm: Cell::new(None),
            client,
            delivery: Cell::new(None),
            deadline: Cell::new(NO_DEADLINE),
            events: RcCell::default(),
            completion: RefCell::new(None),
            next_due: RcCell::default(),
            is_due: Cell::new(false),
        }
    }

    pub(crate) fn id(&self) -> u64 {
        self.id
    }

    /// Without deferred calls every job is a task, which has no client, deadline or result. This
    /// and the methods for those say so through the flag, and the code for the rest is not linked.
    pub(crate) fn kind(&self) -> Kind {
        linked::DEFERRED
            .guard(Some(self.kind))
            .unwrap_or(Kind::Task)
    }

    pub(crate) fn label(&self) -> &str {
        self.call.label()
    }

    pub(crate) fn arguments(&self) -> &[Value<'_>] {
        self.call.values()
    }

    /// The bytes of the arena that the job takes, without its state.
    pub(crate) fn size(&self) -> usize {
        JobRef::SIZE + self.call.arena_size()
    }

    /// What its arguments have borrowed from the platform.
    pub(crate) fn weight(&self) -> usize {
        self.call.weight()
    }

    pub(crate) fn declared(&self) -> u32 {
        linked::DEFERRED
            .guard(Some(self.declared.into()))
            .unwrap_or(abi::NULL)
    }

    /// The most bytes that its result may take in a buffer.
    pub(crate) fn result_capacity(&self) -> usize {
        if needs_buffer(self.declared()) {
            MAX_RESULT
        } else {
            0
        }
    }

    pub(crate) fn is_late(&self) -> bool {
        self.is_late.get()
    }

    pub(crate) fn set_late(&self, is_late: bool) {
        self.is_late.set(is_late);
    }

    pub(crate) fn replace_mark(&self, mark: u64) -> u64 {
        self.mark.replace(mark)
    }

    pub(crate) fn owner(&self) -> Owner {
        self.owner.get()
    }

    /// Lets the job outlive its object.
    pub(crate) fn leave_object(&self) {
        self.owner.update(|owner| Owner::new(owner.module(), 0));
    }

    pub(crate) fn work(&self) -> Work {
        self.work.get()
    }

    pub(crate) fn set_work(&self, work: Work) {
        self.work.set(work);
    }

    /// Whether the outcome is still to be decided.
    pub(crate) fn is_open(&self) -> bool {
        matches!(self.work(), Work::Starting | Work::Open)
    }

    /// A job that `has_alarm` keeps that alarm, and any other gets none later.
    pub(crate) fn open(&self, listener: Option<Callback>, state: Option<Block>, has_alarm: bool) {
        self.work.set(Work::Open);
        self.listener.set(listener);
        self.state.set(state);
        self.hears_alarm.set(has_alarm.then_some(false));
    }

    pub(crate) fn listener(&self) -> Option<Callback> {
        self.listener.get()
    }

    pub(crate) fn free_state(&self) {
        self.state.take();
    }

    /// Returns what it was before.
    pub(crate) fn set_resumed(&self, is_resumed: bool) -> bool {
        self.is_resumed.replace(is_resumed)
    }

    pub(crate) fn hears_alarm(&self) -> bool {
        self.hears_alarm.get() == Some(true)
    }

    /// Returns false if the job has no alarm.
    pub(crate) fn hear_alarm(&self) -> bool {
        self.hears_alarm.update(|hears| hears.map(|_| true));
        self.hears_alarm()
    }

    pub(crate) fn client(&self) -> Owner {
        self.client
    }

    /// `None` once the client has been told, or has gone.
    pub(crate) fn delivery(&self) -> Option<Delivery> {
        linked::DEFERRED.guard(self.delivery.get())
    }

    pub(crate) fn set_delivery(&self, delivery: Option<Delivery>) {
        self.delivery.set(delivery);
    }

    pub(crate) fn deadline(&self) -> Option<u64> {
        linked::DEFERRED
            .guard(Some(self.deadline.get()).filter(|&deadline| deadline != NO_DEADLINE))
    }

    pub(super) fn set_deadline(&self, deadline: Option<u64>) {
        self.deadline.set(deadline.unwrap_or(NO_DEADLINE));
    }

    pub(super) fn next_due(&self) -> &RcCell<JobRef> {
        &self.next_due
    }

    /// Returns what it was before.
    pub(super) fn set_due(&self, is_due: bool) -> bool {
        self.is_due.replace(is_due)
    }

    pub(crate) fn set_completion(&self, completion: Completion) {
        self.completion.replace(Some(completion));
    }

    pub(crate) fn has_completion(&self) -> bool {
        linked::DEFERRED.is_set()
            && (self.completion.borrow().is_some() || self.events.get().is_some())
    }

    /// Shows `look` a call's outcome, if it has one, and leaves that in place.
    pub(crate) fn with_completion<T>(&self, look: impl FnOnce(&Completion) -> T) -> Option<T> {
        self.completion.borrow().as_ref().map(look)
    }

    pub(crate) fn take_completion(&self) -> Option<Completion> {
        match self.events.take() {
            Some(oldest) => {
                self.events.replace(oldest.next().take());
                Some(Ok(Kept::Block(oldest)))
            }
            None => self.completion.take(),
        }
    }

    /// Keeps the event that `make` gives, unless `most` wait. Once one is lost, so are the next,
    /// until the client has heard of the loss. Returns false if the event is lost.
    pub(crate) fn add_event(&self, most: usize, make: impl FnOnce() -> Option<ArenaRc>) -> bool {
        let waiting = || core::iter::successors(self.events.get(), |event| event.next().get());
        let lost = match self.completion.take() {
            Some(Err(JobFailure::Lost(count))) => count,
            _ => 0,
        };
        let event = (lost == 0 && waiting().count() < most).then(make).flatten();
        let is_kept = event.is_some();
        match (event, waiting().last()) {
            (None, _) => self.set_completion(Err(JobFailure::Lost(lost.saturating_add(1)))),
            (event, Some(last)) => _ = last.next().replace(event),
            (event, None) => _ = self.events.replace(event),
        }
        is_kept
    }
}
