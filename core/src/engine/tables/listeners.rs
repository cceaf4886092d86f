//! Timers, watches, wakes and subscriptions, each with an owner.

use super::earliest::Earliest;
use super::modules::ModuleId;
use crate::code::reaction::Reaction;
use crate::declare::topic::topic_matches;
use crate::fault::{Outcome, fault};
use crate::linked;
use crate::memory::block::Text;
use crate::memory::table::{Table, Vector};
use crate::memory::unique::Ids;
use core::cell::{Cell, RefCell};

/// What a listener waits for. Times are in microseconds.
pub(crate) enum Trigger {
    /// A period of zero fires once.
    Timer {
        due: u64,
        period: u64,
    },
    Watch(i32),
    /// A slot of the doorbell.
    Wake(usize),
    Topic(Text),
}

/// Whose a listener or a job is.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Owner {
    module: ModuleId,
    object: u64,
}

impl Owner {
    pub(crate) const HOST: Self = Self::new(ModuleId::HOST, 0);

    /// `object` is the handle of one of the module's objects, or zero for the module itself.
    pub(crate) const fn new(module: ModuleId, object: u64) -> Self {
        Self { module, object }
    }

    pub(crate) fn module(self) -> ModuleId {
        self.module
    }

    #[inline(always)]
    pub(crate) fn object(self) -> u64 {
        linked::OBJECTS.guard(Some(self.object)).unwrap_or(0)
    }
}

/// A row.
pub(crate) struct Listener {
    /// Zero while the row is free.
    id: Cell<u64>,
    owner: Cell<Owner>,
    reaction: Cell<Reaction>,
    trigger: RefCell<Option<Trigger>>,
    /// A subscription whose code has ended, and has yet to be rebuilt.
    is_lost: Cell<bool>,
}

impl Listener {
    pub(crate) fn id(&self) -> u64 {
        self.id.get()
    }

    pub(crate) fn owner(&self) -> Owner {
        self.owner.get()
    }

    pub(crate) fn reaction(&self) -> Reaction {
        self.reaction.get()
    }

    pub(crate) fn due(&self) -> Option<u64> {
        match *self.trigger.borrow() {
            Some(Trigger::Timer { due, .. }) => Some(due),
            _ => None,
        }
    }

    fn repeat_after(&self, now: u64) -> bool {
        let Some(Trigger::Timer {
            due,
            period: period @ 1..,
        }) = &mut *self.trigger.borrow_mut()
        else {
            return false;
        };
        *due = (now - remainder(now.saturating_sub(*due), *period)).saturating_add(*period);
        *due > now
    }

    pub(crate) fn wake_slot(&self) -> Option<usize> {
        match *self.trigger.borrow() {
            Some(Trigger::Wake(slot)) => Some(slot),
            _ => None,
        }
    }

    pub(crate) fn watches(&self, fd: i32) -> bool {
        matches!(*self.trigger.borrow(), Some(Trigger::Watch(own)) if own == fd)
    }

    pub(crate) fn is_lost(&self) -> bool {
        self.is_lost.get()
    }

    pub(crate) fn set_lost(&self, is_lost: bool) {
        self.is_lost.set(is_lost);
    }

    pub(crate) fn is_subscription(&self) -> bool {
        matches!(&*self.trigger.borrow(), Some(Trigger::Topic(_)))
    }

    pub(crate) fn has_pattern(&self, wanted: &str) -> bool {
        matches!(&*self.trigger.borrow(), Some(Trigger::Topic(pattern)) if pattern.tail() == wanted)
    }

    pub(crate) fn hears(&self, topic: &str) -> bool {
        matches!(&*self.trigger.borrow(), Some(Trigger::Topic(pattern)) if topic_matches(pattern.tail(), topic))
    }
}

pub(crate) struct Listeners {
    rows: Table<Listener>,
    ids: Ids,
    earliest: Earliest,
    wakes: Cell<u8>,
}

impl Listeners {
    pub(crate) fn new(rows: Vector<Listener>) -> Self {
        let free_row = |_| Listener {
            id: Cell::new(0),
            owner: Cell::new(Owner::HOST),
            reaction: Cell::new(Reaction::Inbox(0)),
            trigger: RefCell::new(None),
            is_lost: Cell::new(false),
        };
        Self {
            rows: Table::new(rows, free_row),
            ids: Ids::default(),
            earliest: Earliest::default(),
            wakes: Cell::new(0),
        }
    }

    pub(crate) fn capacity(&self) -> usize {
        self.rows.capacity()
    }

    pub(crate) fn active(&self) -> impl Iterator<Item = &Listener> {
        self.rows.iter().filter(|listener| listener.id() != 0)
    }

    pub(crate) fn get(&self, id: u64) -> Option<&Listener> {
        self.rows
            .get(Ids::index(id))
            .filter(|listener| id != 0 && listener.id() == id)
    }

    /// Ids rise, so this tells the listeners that exist now from those that come later.
    pub(crate) fn newest(&self) -> u64 {
        self.ids.newest()
    }

    /// An id for the job in this row of the slab. No listener has it, so one `cancel` serves both.
    pub(crate) fn job_id(&self, index: u16) -> u64 {
        self.ids.next(index)
    }

    pub(crate) fn arm(&self, listener: &Listener, trigger: Trigger) {
        listener.trigger.replace(Some(trigger));
        self.wakes
            .update(|wakes| wakes + u8::from(listener.wake_slot().is_some()));
        self.earliest.add(listener.due());
    }

    /// Frees a row.
    pub(crate) fn end(&self, listener: &Listener) -> Option<Trigger> {
        self.wakes
            .update(|wakes| wakes - u8::from(listener.wake_slot().is_some()));
        self.earliest.remove(listener.due());
        listener.id.set(0);
        listener.trigger.take()
    }

    /// Moves a periodic timer past `now`, by whole periods, so that it neither drifts nor bursts
    /// after a stall. Returns false if the timer does not repeat.
    pub(crate) fn repeat_after(&self, timer: &Listener, now: u64) -> bool {
        self.earliest.remove(timer.due());
        let repeats = timer.repeat_after(now);
        self.earliest.add(timer.due());
        repeats
    }

    /// When the next timer is due.
    pub(crate) fn deadline(&self) -> Option<u64> {
        self.earliest
            .get(&|| self.active().filter_map(Listener::due).min())
    }

    pub(crate) fn has_wakes(&self) -> bool {
        self.wakes.get() > 0
    }

    /// Takes a row, which waits for nothing until it is armed.
    pub(crate) fn add(&self, owner: Owner, reaction: Reaction) -> Outcome<'static, &Listener> {
        let freed = self.rows.iter().find(|listener| listener.id() == 0);
        let Some(listener) = freed.or_else(|| self.rows.grow()) else {
            return Err(fault!(ListenersFull, self.capacity()));
        };
        listener.id.set(self.ids.next(self.rows.index_of(listener)));
        listener.owner.set(owner);
        listener.set_lost(false);
        listener.reaction.set(reaction);
        Ok(listener)
    }
}

/// `time % period`, without the 500 bytes of 64-bit division on a microcontroller. `period` is not zero.
fn remainder(mut time: u64, period: u64) -> u64 {
    while time >= period {
        let mut periods = period;
        while periods <= time / 2 {
            periods *= 2;
        }
        time -= periods;
    }
    time
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reused_row_answers_only_to_its_new_id() {
        let listeners = Listeners::new(crate::memory::table::for_test::<_, 1>());
        let add = || {
            listeners
                .add(Owner::HOST, crate::model::idle_reaction())
                .ok()
                .map(Listener::id)
        };
        let first = add().unwrap();
        assert_eq!(add(), None);
        listeners.end(listeners.get(first).unwrap());
        let second = add().unwrap();
        assert!(
            second > first && listeners.get(first).is_none() && listeners.get(second).is_some()
        );
    }

    #[test]
    fn the_remainder_is_that_of_a_division() {
        let edges = [1, 2, 3, 1000, 1 << 32, u64::MAX / 2, u64::MAX - 1, u64::MAX];
        for time in edges {
            for period in edges {
                assert_eq!(super::remainder(time, period), time % period);
            }
        }
    }
}
