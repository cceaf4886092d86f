//! The callbacks that a runner has been sent and has not done, oldest first.

use crate::wire::bits;
use core::cell::{Cell, RefCell};

/// Calls and events take only the first of these places, so that there is room for what must arrive.
const OPTIONAL: usize = 288;
const PLACES: usize = 640;

/// What is running, for messages.
#[derive(Clone, Copy)]
pub(crate) enum What {
    Callback(u16),
    Other(&'static str),
}

#[derive(Clone, Copy)]
pub(crate) struct Entry {
    pub(crate) what: What,
    /// Those of its message.
    pub(crate) bits: u32,
    /// The job that its outcome is for, or zero.
    pub(crate) job: u64,
    /// The object that it runs for, or zero.
    pub(crate) object: u64,
    /// The timer that it stands for, or zero.
    pub(crate) timer: u64,
    pub(crate) weight: usize,
}

impl Entry {
    pub(crate) fn new(what: What, bits: u32) -> Self {
        Self {
            what,
            bits,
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
    /// How many have ever left it.
    left: Cell<u32>,
    /// When the oldest came to be so, in microseconds.
    since: Cell<u64>,
    /// Its time has been counted anew once.
    was_excused: Cell<bool>,
}

impl Queue {
    pub(crate) fn len(&self) -> usize {
        self.entries.borrow().len()
    }

    pub(crate) fn left(&self) -> u32 {
        self.left.get()
    }

    /// What [`Queue::left`] will be when the newest entry has just left.
    pub(crate) fn last_turn(&self) -> u32 {
        self.left.get().wrapping_add(self.len() as u32)
    }

    pub(crate) fn head(&self) -> Option<Entry> {
        self.entries.borrow().front().copied()
    }

    pub(crate) fn has_room(&self, is_optional: bool) -> bool {
        self.len() < if is_optional { OPTIONAL } else { PLACES }
    }

    pub(crate) fn weight(&self) -> usize {
        self.weight.get()
    }

    /// Whether it waits behind the one that is running.
    pub(crate) fn has_timer(&self, id: u64) -> bool {
        self.entries
            .borrow()
            .iter()
            .skip(1)
            .any(|entry| entry.timer == id)
    }

    /// Whether a callback that makes this object anew waits behind the one that is running.
    pub(crate) fn will_rebuild(&self, object: u64) -> bool {
        let rebuilds = |entry: &Entry| entry.object == object && entry.bits & bits::REBUILDS != 0;
        object != 0
            && self.head().is_some_and(|head| head.object != object)
            && self.entries.borrow().iter().any(rebuilds)
    }

    /// There is room for it.
    pub(crate) fn push(&self, entry: Entry, now: impl FnOnce() -> u64) {
        let _ = self.entries.borrow_mut().push_back(entry);
        self.weight.update(|weight| weight + entry.weight);
        if self.len() == 1 {
            self.since.set(now());
        }
    }

    pub(crate) fn pop(&self, now: impl FnOnce() -> u64) -> Option<Entry> {
        let entry = self.entries.borrow_mut().pop_front()?;
        self.weight.update(|weight| weight - entry.weight);
        self.left.update(|left| left.wrapping_add(1));
        self.was_excused.set(false);
        if self.len() > 0 {
            self.since.set(now());
        }
        Some(entry)
    }

    pub(crate) fn clear(&self) {
        while self.pop(|| 0).is_some() {}
    }

    /// When the oldest began, if there is one.
    pub(crate) fn since(&self) -> Option<u64> {
        (self.len() > 0).then(|| self.since.get())
    }

    /// Has the oldest count as begun at `since`, unless it has been excused before.
    pub(crate) fn excuse(&self, since: u64) {
        if !self.was_excused.replace(true) {
            self.since.set(since);
        }
    }
}
