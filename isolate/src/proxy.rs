//! The host's record of one isolated add-on, and the life of its runner.
//!
//! ```text
//!                                     3
//!        1              2          ──────►
//! Idle ────► Starting ────► Running         Down
//!  ▲            │            │  │  ◄──────   │
//!  │            │            │  │     4      │
//!  │7           │6          6│  │5           │6
//!  │            │            │  ▼            │
//!  │            │            │ GivenUp       │
//!  │            ▼            │  │6           │
//!  └──────── Stopping ◄──────┴──┴────────────┘
//! ```
//!
//! 1. The module's start begins. The runner that opened the add-on is used, or else a new one.
//! 2. The module's last start-up hook has returned.
//! 3. The runner crashed, exited, hung or broke the protocol. Its pending calls fail, and its
//!    events wait for the next runner.
//! 4. The restart is due. A new runner is sent the start-up hooks, and calls queue behind them.
//! 5. As 3, but more than `restarts` times in a row by its own fault, or for its third strike.
//!    The registry quarantines the module.
//! 6. The module stops. The runner, if there is one, finishes what it was sent.
//! 7. The module's last hook has returned. The host hangs up, and the runner exits.
//!
//! A runner that ends in `Starting` or `Stopping` is not replaced: the start fails, or the stop
//! goes on. `life.rs` makes each transition.

use crate::backlog::Backlog;
use crate::channel::Channel;
use crate::fifo::Fifo;
use crate::launch::Process;
use crate::policy::{Loans, Policy};
use crate::queue::{Entry, Queue, Work};
use core::cell::{Cell, RefCell};
use modreg::__backend::Caller;
use modreg::{Error, error};
use modreg_dynload::isolation::{Limits, Sealed};
use modreg_linux::sys::{Pages, clock};
use modreg_wire::MAX_MESSAGE;

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum State {
    #[default]
    Idle,
    Starting,
    Running,
    Down,
    GivenUp,
    Stopping,
}

/// What one of the proxy's listeners is for. All but the first three stand for the add-on's own.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ListenerKind {
    /// The socket is readable.
    Channel,
    /// The runner has printed something.
    Output,
    /// A deadline or a restart is due.
    Clock,
    Timer,
    Subscriber,
    Outcome,
    Cancellation,
}

impl ListenerKind {
    /// In the order of their tags.
    pub(crate) const ALL: [Self; 7] = [
        Self::Channel,
        Self::Output,
        Self::Clock,
        Self::Timer,
        Self::Subscriber,
        Self::Outcome,
        Self::Cancellation,
    ];
}

/// How the runners of one start of the module have fared. Times are in microseconds.
#[derive(Default)]
pub(crate) struct Health {
    pub(crate) restarts: Cell<u32>,
    pub(crate) last_failure: RefCell<Option<Error>>,
    pub(crate) failures_in_a_row: Cell<u32>,
    /// The same, without those that were the environment's.
    pub(crate) own_failures: Cell<u32>,
    /// The runner that is ending could not be started, through no fault of the add-on's.
    pub(crate) is_blameless: Cell<bool>,
    /// How many granted paths were absent at the last failure.
    pub(crate) absent_paths: Cell<u32>,
    pub(crate) started_at: Cell<u64>,
    pub(crate) restart_at: Cell<u64>,
}

/// What the host is in the middle of, with this proxy.
#[derive(Default)]
pub(crate) struct Nesting {
    /// How many of the present runner's requests are being served.
    pub(crate) serving: Cell<u32>,
    /// No runner is started while this is above zero, since a caller still deals with the last one.
    pub(crate) restart_blocks: Cell<u32>,
    pub(crate) is_replaying: Cell<bool>,
    /// An outcome is being passed on, which may run a logger or a subscriber.
    pub(crate) is_concluding: Cell<bool>,
}

/// The callbacks that passed `hold_timeout`, and that the runner has yet to finish.
#[derive(Default)]
pub(crate) struct Overdue {
    /// The turn of one that is queued.
    pub(crate) turn: Cell<Option<u32>>,
    /// Nested ones, innermost first. The next `Done` is the first one's.
    pub(crate) nested: RefCell<heapless::Deque<Entry, 32>>,
    /// For each of those, the reply to the request that it runs inside. The runner cannot tell two
    /// replies apart, so each is sent when its nested callback is done.
    pub(crate) replies: RefCell<Fifo>,
    /// How many nested ones there have ever been.
    pub(crate) nested_count: Cell<u32>,
}

impl Overdue {
    pub(crate) fn has_nested(&self) -> bool {
        !self.nested.borrow().is_empty()
    }

    pub(crate) fn is_any(&self) -> bool {
        self.turn.get().is_some() || self.has_nested()
    }

    pub(crate) fn clear(&self) {
        self.turn.set(None);
        self.nested.borrow_mut().clear();
        self.replies.take();
    }
}

/// A runner that is busy takes part in the host's request only if it is called in that.
#[derive(Default)]
pub(crate) struct OpenRequest {
    /// The module's `request_startup`, once it has been entered.
    pub(crate) opening_hook: Cell<Option<u16>>,
    /// The generation of the runner that has been sent this request's opening hook or a call in it.
    pub(crate) joined_by: Cell<Option<u32>>,
}

/// What the runner found in the add-on: its note, or the names in its `ext_entry` with NULs between
/// them. Nothing vouches for it.
pub(crate) struct Declaration {
    pub(crate) text: Pages<[u8; MAX_MESSAGE]>,
    pub(crate) length: usize,
    pub(crate) callbacks: usize,
}

pub(crate) struct Proxy {
    pub(crate) addon: Sealed,
    pub(crate) declaration: RefCell<Declaration>,
    pub(crate) limits: Cell<Limits>,
    /// The start fails without the module, so it is restarted for ever.
    pub(crate) is_essential: Cell<bool>,
    pub(crate) state: Cell<State>,
    pub(crate) health: Health,
    pub(crate) process: Process,
    /// Changes when a runner ends, so that whoever was waiting for that one can tell.
    pub(crate) generation: Cell<u32>,
    pub(crate) channel: Channel,
    pub(crate) queue: Queue,
    pub(crate) backlog: RefCell<Backlog>,
    pub(crate) overdue: Overdue,
    pub(crate) loans: Loans,
    pub(crate) nesting: Nesting,
    pub(crate) request: OpenRequest,
    /// Events that never reached the add-on, and have yet to be counted in the log.
    pub(crate) lost_events: Cell<u32>,
    /// The ids of the `Channel`, `Output` and `Clock` listeners, or zero.
    pub(crate) watch: Cell<u64>,
    pub(crate) output_watch: Cell<u64>,
    pub(crate) clock: Cell<u64>,
}

impl Proxy {
    pub(crate) fn new(addon: Sealed) -> Result<Self, Error> {
        Ok(Self {
            addon,
            declaration: RefCell::new(Declaration {
                text: Pages::zeroed().map_err(|errno| errno.about("mmap"))?,
                length: 0,
                callbacks: 0,
            }),
            limits: Cell::default(),
            is_essential: Cell::new(false),
            state: Cell::default(),
            health: Health::default(),
            process: Process::default(),
            generation: Cell::new(0),
            channel: Channel::new()?,
            queue: Queue::default(),
            backlog: RefCell::default(),
            overdue: Overdue::default(),
            loans: Loans::default(),
            nesting: Nesting::default(),
            request: OpenRequest::default(),
            lost_events: Cell::new(0),
            watch: Cell::new(0),
            output_watch: Cell::new(0),
            clock: Cell::new(0),
        })
    }

    pub(crate) fn has_runner(&self) -> bool {
        self.channel.fd() >= 0
    }

    /// How many callbacks the runner has yet to do, sent or not.
    pub(crate) fn pending(&self) -> usize {
        self.queue.len() + self.backlog.borrow().entries()
    }

    /// The turn of the newest of those.
    pub(crate) fn last_turn(&self) -> u32 {
        self.queue.turn().wrapping_add(self.pending() as u32)
    }

    /// When a wait that begins now passes `hold_timeout`.
    pub(crate) fn hold_deadline(&self) -> Option<u64> {
        let millis = u64::from(self.limits.get().hold_timeout);
        (millis != 0).then(|| clock::monotonic() + millis * 1000)
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.has_runner() && self.pending() == 0
    }

    /// Whether the runner waits for a service, so that what it is sent now runs at once.
    pub(crate) fn is_serving(&self) -> bool {
        self.nesting.serving.get() > 0 && !self.overdue.has_nested()
    }

    /// Whether a call that is sent now is part of the host's request, and not of another call.
    pub(crate) fn is_in_request(&self, caller: &Caller) -> bool {
        caller.in_request() && !self.is_serving()
    }

    /// The entry for what is sent now, for the caller's module or object.
    pub(crate) fn entry(&self, caller: &Caller, work: Work) -> Entry {
        let mut entry = Entry::new(work);
        entry.object = caller.object_handle();
        entry.mode.is_nested = self.is_serving();
        entry.mode.is_replayed = self.nesting.is_replaying.get();
        entry
    }

    /// Why there is no runner.
    pub(crate) fn failure(&self) -> Error {
        let last = self.health.last_failure.borrow().clone();
        last.unwrap_or_else(|| error!(NotRunning, "it has no process"))
    }

    pub(crate) fn without_restart<T>(&self, work: impl FnOnce() -> T) -> T {
        self.nesting.restart_blocks.update(|blocks| blocks + 1);
        let result = work();
        self.nesting.restart_blocks.update(|blocks| blocks - 1);
        result
    }

    pub(crate) fn policy<'a>(&'a self, caller: &'a Caller) -> Policy<'a> {
        Policy {
            caller,
            addon: &self.addon,
            loans: &self.loans,
            ledger: &self.process.ledger,
        }
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.process.end(&self.channel, crate::channel::GRACE);
    }
}
