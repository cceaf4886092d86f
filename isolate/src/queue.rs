//! The callbacks that a runner has been sent and has not done, oldest first.

use core::cell::{Cell, RefCell};
use modreg::__backend::Caller;
use modreg_linux::sys::clock::monotonic as now;
use modreg_wire::{Mode, wire};

/// How many callbacks are under way at once. Further ones wait in the backlog.
const WINDOW: usize = 64;
/// Only the hooks of a restart, which pass the backlog, go beyond the window.
const PLACES: usize = 640;

/// What the runner has to do for an entry.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Work {
    /// Confine itself and open the add-on.
    Opening,
    /// Nothing: the entries before this one have rebuilt its module or instance.
    Rebuilt,
    Callback {
        index: u16,
    },
    Timer,
    Subscriber,
    Outcome,
    Cancellation,
    Watch,
    Wake,
    Task,
}

wire!(enum Work {
    0 => Opening, 1 => Rebuilt, 2 => Callback { index }, 3 => Timer, 4 => Subscriber, 5 => Outcome,
    6 => Cancellation, 7 => Watch, 8 => Wake, 9 => Task,
});

impl Work {
    pub(crate) fn name(self, caller: &Caller) -> &str {
        match self {
            Self::Opening | Self::Rebuilt => "its start",
            Self::Callback { index } => caller.callback_name(index),
            Self::Timer => "timer",
            Self::Subscriber => "subscriber",
            Self::Outcome => "outcome",
            Self::Cancellation => "a cancellation",
            Self::Watch => "watch",
            Self::Wake => "wake",
            Self::Task => "task",
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Entry {
    pub(crate) work: Work,
    pub(crate) mode: Mode,
    /// The callback may take its job's reply token.
    pub(crate) may_defer: bool,
    /// An event that was meant for an earlier runner, or came when there was none.
    pub(crate) is_carried_over: bool,
    /// The job that its outcome is for, or zero.
    pub(crate) job: u64,
    /// The object that it runs for, or zero.
    pub(crate) object: u64,
    /// The host's listener that it stands for, or zero.
    pub(crate) listener: u64,
}

wire!(struct Entry { work, mode, may_defer, is_carried_over, job, object, listener });

impl Entry {
    pub(crate) fn new(work: Work) -> Self {
        Self {
            work,
            mode: Mode::default(),
            may_defer: false,
            is_carried_over: false,
            job: 0,
            object: 0,
            listener: 0,
        }
    }
}

#[derive(Default)]
pub(crate) struct Queue {
    /// Each with what its message counts against the socket's budget.
    entries: RefCell<heapless::Deque<(Entry, usize), PLACES>>,
    weight: Cell<usize>,
    /// How many entries have ever left.
    turn: Cell<u32>,
    /// How long the oldest entry has run, and up to when that has been counted, in microseconds.
    head_time: Cell<u64>,
    counted_at: Cell<u64>,
}

impl Queue {
    pub(crate) fn len(&self) -> usize {
        self.entries.borrow().len()
    }

    /// The turn of the entry that left last.
    pub(crate) fn turn(&self) -> u32 {
        self.turn.get()
    }

    /// The entry that is running.
    pub(crate) fn head(&self) -> Option<Entry> {
        self.entries.borrow().front().map(|head| head.0)
    }

    pub(crate) fn is_full(&self) -> bool {
        self.entries.borrow().is_full()
    }

    pub(crate) fn is_within_window(&self, weight: usize, budget: usize) -> bool {
        self.len() == 0 || self.len() < WINDOW && self.weight.get() + weight <= budget
    }

    /// Whether the last that was sent is a hook of a restart.
    pub(crate) fn is_rebuilding(&self) -> bool {
        let entries = self.entries.borrow();
        entries.back().is_some_and(|last| last.0.mode.is_replayed)
    }

    /// Whether this timer waits behind the entry that is running.
    pub(crate) fn has_timer(&self, id: u64) -> bool {
        let entries = self.entries.borrow();
        entries
            .iter()
            .skip(1)
            .any(|(entry, _)| entry.listener == id)
    }

    /// The caller has made sure that there is room.
    pub(crate) fn push(&self, entry: Entry, weight: usize) {
        let _ = self.entries.borrow_mut().push_back((entry, weight));
        self.weight.update(|sum| sum + weight);
        if self.len() == 1 {
            self.counted_at.set(now());
        }
    }

    pub(crate) fn pop(&self) -> Option<Entry> {
        let (entry, weight) = self.entries.borrow_mut().pop_front()?;
        self.weight.update(|sum| sum - weight);
        self.turn.update(|turn| turn.wrapping_add(1));
        self.head_time.set(0);
        if self.len() > 0 {
            self.counted_at.set(now());
        }
        Some(entry)
    }

    /// Gives how many events there were among the entries.
    pub(crate) fn clear(&self) -> u32 {
        let entries = core::iter::from_fn(|| self.pop());
        entries
            .filter(|entry| entry.work == Work::Subscriber)
            .count() as u32
    }

    /// The time since the running entry's was last counted. Zero if none is running.
    pub(crate) fn uncounted_time(&self) -> u64 {
        match self.len() {
            0 => 0,
            _ => now() - self.counted_at.get(),
        }
    }

    /// Charges so much of that time to the running entry, and gives its sum.
    pub(crate) fn count_time(&self, micros: u64) -> u64 {
        self.counted_at.set(now());
        self.head_time.update(|time| time + micros);
        self.head_time.get()
    }
}
