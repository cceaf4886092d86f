//! The add-on's listeners and jobs. The host keeps its timers, subscriptions and calls, and this
//! only knows what to run for each. Descriptors, wakes and resumptions cannot leave the process.

use crate::heap::Block;
use crate::inbox::Inbox;
use crate::state::Call;
use alloc::rc::Rc;
use alloc::vec::Vec;
use core::cell::{Cell, OnceCell, RefCell};
use core::ffi::c_void;
use core::sync::atomic::{AtomicBool, AtomicI32, Ordering::SeqCst};
use modreg::__backend::Callback;
use modreg::abi::{self, RawAlarm, RawWake};
use modreg::{Doorbell, Error, MAX_WAKES, Platform, error};
use modreg_dynload::Reactor;
use modreg_linux::sys::{self, Fd};
use modreg_wire::Source;

/// The ids of watches and wakes start here, above any of the host's.
pub const FIRST_OWN_ID: u64 = 1 << 63;
const BELL_TOKEN: u64 = 0;

static EVENT_FD: AtomicI32 = AtomicI32::new(-1);
static BELL: Doorbell = Doorbell::new(|_| notify_loop());
static IS_ALARMED: AtomicBool = AtomicBool::new(false);
pub static ALARM: RawAlarm = RawAlarm { ring: alarm };

fn notify_loop() {
    let _ = sys::write(EVENT_FD.load(SeqCst), &1u64.to_ne_bytes());
}

extern "C" fn alarm(_: *const RawAlarm) {
    IS_ALARMED.store(true, SeqCst);
    notify_loop();
}

extern "C" fn ring(_: *const c_void, token: u64) {
    BELL.ring(token);
}

pub struct Job {
    _state: Block,
    /// `None` for a task.
    pub call: Option<Call>,
    pub hears_alarm: Cell<bool>,
    /// It has replied or been cancelled. Its memory may be in use until the host says that it is over.
    pub is_closed: Cell<bool>,
}

impl Job {
    pub fn new(state: Block, call: Option<Call>) -> Self {
        Self {
            _state: state,
            call,
            hears_alarm: Cell::new(false),
            is_closed: Cell::new(false),
        }
    }
}

pub enum Role {
    /// The outcome of a call.
    Outcome,
    /// Hears that there is something to fetch. It never runs if its call is cancelled.
    Fetch,
    OneShotTimer,
    /// A periodic timer or a subscription.
    Repeating,
    Inbox(Inbox),
    Watch(i32),
    Wake(usize),
    Job(Job),
}

pub struct Slot {
    pub id: u64,
    /// The object that it belongs to, or zero.
    pub owner: u64,
    pub listener: Option<Callback>,
    pub role: Role,
    /// While a watch, a wake, an inbox or a job is due: the `ready` of its event.
    pub due: Cell<Option<u32>>,
}

impl Slot {
    pub fn job(&self) -> Option<&Job> {
        if let Role::Job(job) = &self.role {
            Some(job)
        } else {
            None
        }
    }

    pub fn inbox(&self) -> Option<&Inbox> {
        match &self.role {
            Role::Inbox(inbox) => Some(inbox),
            _ => None,
        }
    }

    /// The listener to run now.
    pub fn take_listener(&self) -> Option<Callback> {
        self.inbox()
            .map_or(self.listener, |inbox| inbox.waiter.take())
    }

    /// Makes an inbox due if it has news that the add-on waits for.
    pub fn check_inbox(&self) {
        let is_due = |inbox: &Inbox| inbox.has_news() && inbox.waiter.get().is_some();
        self.due.set(self.inbox().is_some_and(is_due).then_some(0));
    }

    /// A call of the add-on's to itself has one id for both its job and its outcome.
    fn is(&self, source: Source, id: u64) -> bool {
        self.id == id
            && self.job().is_some() == matches!(source, Source::Cancellation | Source::Task)
    }

    pub fn source(&self) -> Source {
        match self.role {
            Role::Watch(_) => Source::Watch,
            Role::Wake(_) | Role::Inbox(_) => Source::Wake,
            Role::Job(_) => Source::Task,
            _ => Source::Host,
        }
    }
}

#[derive(Default)]
pub struct Listeners {
    /// A slot moves to the end when it has its turn.
    slots: RefCell<Vec<Rc<Slot>>>,
    own_ids: Cell<u64>,
    /// Made when the first watch, wake or alarm needs it.
    reactor: OnceCell<Reactor>,
}

impl Listeners {
    pub fn add(&self, slot: Slot) {
        self.remove(slot.source(), slot.id);
        self.slots.borrow_mut().push(Rc::new(slot));
    }

    pub fn find(&self, source: Source, id: u64) -> Option<Rc<Slot>> {
        self.slots
            .borrow()
            .iter()
            .find(|slot| slot.is(source, id))
            .cloned()
    }

    pub fn remove(&self, source: Source, id: u64) {
        self.remove_all(&|slot| slot.is(source, id));
    }

    pub fn remove_all(&self, is_due: &dyn Fn(&Slot) -> bool) {
        self.slots.borrow_mut().retain(|slot| {
            match (is_due(slot), &slot.role) {
                (false, _) => return true,
                (true, &Role::Watch(fd)) => {
                    _ = self.reactor.get().inspect(|reactor| reactor.unwatch(fd))
                }
                (true, &Role::Wake(place)) => _ = BELL.renew(place),
                _ => {}
            }
            false
        });
    }

    pub fn new_id(&self) -> u64 {
        FIRST_OWN_ID + self.own_ids.replace(self.own_ids.get() + 1)
    }

    pub fn reactor(&self) -> Result<&Reactor, Error> {
        if let Some(reactor) = self.reactor.get() {
            return Ok(reactor);
        }
        let reactor = Reactor::new()?;
        let bell = Fd::event().map_err(|errno| errno.about("eventfd"))?;
        reactor.watch(bell.raw(), abi::READABLE, BELL_TOKEN)?;
        EVENT_FD.store(bell.leak(), SeqCst);
        Ok(self.reactor.get_or_init(|| reactor))
    }

    /// What to wait on beside the socket, if anything.
    pub fn fd(&self) -> Option<i32> {
        self.reactor.get().map(Reactor::fd)
    }

    /// A free place of the bell, and the handle that rings it.
    pub fn new_wake(&self) -> Result<(usize, RawWake), Error> {
        self.reactor()?;
        let is_free = |place: &usize| {
            !self
                .slots
                .borrow()
                .iter()
                .any(|slot| matches!(slot.role, Role::Wake(own) if own == *place))
        };
        let place = (0..MAX_WAKES)
            .find(is_free)
            .ok_or_else(|| error!(Full, "all {MAX_WAKES} wake handles are in use"))?;
        Ok((
            place,
            RawWake {
                token: BELL.renew(place),
                bell: core::ptr::null(),
                ring: Some(ring),
            },
        ))
    }

    /// Looks at the descriptors and at what other threads have rung.
    pub fn refresh(&self) {
        let Some(reactor) = self.reactor.get() else {
            return;
        };
        let slots = self.slots.borrow();
        slots
            .iter()
            .filter(|slot| matches!(slot.role, Role::Watch(_)))
            .for_each(|slot| slot.due.set(None));
        reactor.poll(
            &mut |token, ready| match slots.iter().find(|slot| slot.id == token) {
                Some(slot) => slot.due.set(Some(ready)),
                None => _ = sys::read(EVENT_FD.load(SeqCst), &mut [0; 8]),
            },
        );
        let is_alarmed = IS_ALARMED.swap(false, SeqCst);
        for slot in slots.iter() {
            match &slot.role {
                &Role::Wake(place) if BELL.take(place) => slot.due.set(Some(0)),
                Role::Job(job) if is_alarmed && job.hears_alarm.get() && !job.is_closed.get() => {
                    slot.due.set(Some(abi::RESUMED))
                }
                _ => {}
            }
        }
    }

    /// Of the slots that are due and that `is_wanted` picks, the one that has waited longest.
    pub fn next_due(&self, is_wanted: &dyn Fn(&Slot) -> bool) -> Option<Rc<Slot>> {
        let slots = &mut *self.slots.borrow_mut();
        let slot = slots.remove(
            slots
                .iter()
                .position(|slot| slot.due.get().is_some() && is_wanted(slot))?,
        );
        slots.push(slot.clone());
        Some(slot)
    }
}
