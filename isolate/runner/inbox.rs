//! Events that wait until the add-on fetches them. The host's arena could not hold a burst, so to the
//! host an inbox is a plain subscription.

use crate::socket::{self, Inbound};
use alloc::collections::VecDeque;
use alloc::rc::Rc;
use alloc::string::String;
use core::cell::{Cell, RefCell};
use modreg::__backend::{Callback, Out, loans};
use modreg::{Error, Value, error};
use modreg_wire::{FromHost, ToHost};

/// Further events are lost while so many wait, or so many bytes, or attachments of `loans::SHARE`.
const MAX_EVENTS: usize = 16_384;
const MAX_BYTES: usize = 2 << 20;

#[derive(Default)]
pub struct Inbox {
    pattern: String,
    events: RefCell<VecDeque<Rc<Inbound>>>,
    bytes: Cell<usize>,
    attached_weight: Cell<usize>,
    /// Once one is lost, so are the next, until the add-on has heard of the loss.
    lost: Cell<u32>,
    /// Fires once, when there is something to fetch.
    pub waiter: Cell<Option<Callback>>,
}

impl Inbox {
    pub fn new(pattern: &str) -> Self {
        Self {
            pattern: pattern.into(),
            ..Self::default()
        }
    }

    pub fn has_news(&self) -> bool {
        !self.events.borrow().is_empty() || self.lost.get() > 0
    }

    /// Keeps a `Notify`. Fails for the first of each run of events that find no room.
    pub fn keep(&self, event: &Rc<Inbound>) -> Result<(), Error> {
        let events = &mut *self.events.borrow_mut();
        let has_room = events.len() < MAX_EVENTS
            && self.bytes.get() < MAX_BYTES
            && self.attached_weight.get() < loans::SHARE;
        if self.lost.get() == 0 && has_room && event.lack.is_none() {
            self.attached_weight
                .update(|weight| weight + event.attached_weight);
            self.bytes.update(|bytes| bytes + event.size());
            events.push_back(event.clone());
            return Ok(());
        }
        socket::send(&ToHost::EventLost)?;
        if self.lost.replace(self.lost.get().saturating_add(1)) == 0 {
            return Err(error!(
                Full,
                "events on {} are being lost, since it does not read them", self.pattern
            ));
        }
        Ok(())
    }

    /// Copies the oldest event to `out`, and gives its topic. `None` if there is none yet.
    pub fn fetch<'a>(&self, out: &mut Out<'a>) -> Result<Option<Value<'a>>, Error> {
        let Some(event) = self.events.borrow_mut().pop_front() else {
            return match self.lost.take() {
                0 => Ok(None),
                count => Err(error!(Full, "{count} events on {} were lost", self.pattern)),
            };
        };
        self.bytes.update(|bytes| bytes - event.size());
        self.attached_weight
            .update(|weight| weight - event.attached_weight);
        let FromHost::Notify { notification, .. } = event.message() else {
            unreachable!()
        };
        let topic = out.copy(notification.topic);
        loans::hold_result(out, notification.value)?;
        match out.overflowed() {
            true => Err(error!(
                BufferTooSmall,
                "{}: the event does not fit its buffer", self.pattern
            )),
            false => Ok(Some(topic)),
        }
    }
}
