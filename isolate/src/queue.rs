//! The callbacks that a runner has been sent and has not done, oldest first.

use core::cell::{Cell, RefCell};
use modreg::__backend::Caller;
use modreg_linux::sys::clock::monotonic as now;
use modreg_wire::Mode;

/// Calls and events take only the first of the places, so that there is room for what must arrive.
const OPTIONAL: usize = 288;
const PLACES: usize = 640;

/// What the runner has to do for an entry.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Work {
    /// Confine itself and open the add-on.
    Opening,
    Callback(u16),
    Listener(&'static str),
    /// Nothing: the entries before this one have rebuilt its module or instance.
    Rebuilt,
}

impl Work {
    pub(crate) fn name(self, caller: &Caller) -> &str {
        match self {
            Self::Opening | Self::Rebuilt => "its start",
            Self::Callback(callback) => caller.callback_name(callback),
            Self::Listener(name) => name,
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Entry {
    pub(crate) work: Work,
    pub(crate) mode: Mode,
    /// The callback may take its job's reply token.
    pub(crate) may_defer: bool,
    /// A call or an event, which is refused if the runner has too much to do.
    pub(crate) is_optional: bool,
    /// The job that its outcome is for, or zero.
    pub(crate) job: u64,
    /// The object that it runs for, or zero.
    pub(crate) object: u64,
    /// The timer that it stands for, or zero.
    pub(crate) timer: u64,
    /// What its message counts against the socket's budget.
    pub(crate) weight: usize,
}

impl Entry {
    pub(crate) fn new(work: Work) -> Self {
        Self {
            work,
            mode: Mode::default(),
            may_defer: false,
            is_optional: false,
            job: 0,
            object: 0,
            timer: 0,
            weight: 0,
        }
    }
}

#[derive(Default)]
pub(crate) struct Queue {
    entries: RefCell<heapless::Deque<Entry, PLACES>>,
    weight: Cell<usize>,
    /// How many entries have ever left.
    turn: Cell<u32>,
    /// When the oldest entry became the oldest, in microseconds.
    head_began_at: Cell<u64>,
    head_was_extended: Cell<bool>,
}

impl Queue {
    pub(crate) fn len(&self) -> usize {
        self.entries.borrow().len()
    }

    /// The turn of the entry that left last.
    pub(crate) fn turn(&self) -> u32 {
        self.turn.get()
    }

    /// The turn of the newest entry.
    pub(crate) fn last_turn(&self) -> u32 {
        self.turn.get().wrapping_add(self.len() as u32)
    }

    /// The entry that is running.
    pub(crate) fn head(&self) -> Option<Entry> {
        self.entries.borrow().front().copied()
    }

    pub(crate) fn has_room_for(&self, entry: &Entry) -> bool {
        self.len() < if entry.is_optional { OPTIONAL } else { PLACES }
    }

    pub(crate) fn weight(&self) -> usize {
        self.weight.get()
    }

    /// Whether this timer waits behind the entry that is running.
    pub(crate) fn has_timer(&self, id: u64) -> bool {
        let entries = self.entries.borrow();
        entries.iter().skip(1).any(|entry| entry.timer == id)
    }

    /// The caller has made sure that there is room.
    pub(crate) fn push(&self, entry: Entry) {
        let _ = self.entries.borrow_mut().push_back(entry);
        self.weight.update(|weight| weight + entry.weight);
        if self.len() == 1 {
            self.head_began_at.set(now());
        }
    }

    pub(crate) fn pop(&self) -> Option<Entry> {
        let entry = self.entries.borrow_mut().pop_front()?;
        self.weight.update(|weight| weight - entry.weight);
        self.turn.update(|turn| turn.wrapping_add(1));
        self.head_was_extended.set(false);
        if self.len() > 0 {
            self.head_began_at.set(now());
        }
        Some(entry)
    }

    pub(crate) fn clear(&self) {
        while self.pop().is_some() {}
    }

    pub(crate) fn head_began_at(&self) -> Option<u64> {
        (self.len() > 0).then(|| self.head_began_at.get())
    }

    /// Has the running entry count as begun so many microseconds later, the first time only.
    pub(crate) fn extend_head_once(&self, extra: u64) {
        if !self.head_was_extended.replace(true) {
            self.head_began_at.update(|began| began + extra);
        }
    }
}
