//! The messages that wait in the host until a runner has done enough of the earlier ones.

use crate::attachments::Message;
use crate::fifo::{Fifo, NoRoom};
use crate::queue::{Entry, Work};
use modreg_wire::{Reader, Wire, encode};

/// An event is refused while so many callbacks wait, or so many bytes.
pub(crate) const MAX_EVENTS: usize = 16_384;
const EVENT_BYTES: usize = 8 << 20;
/// A call is refused past this, which leaves room for all the outcomes that must arrive.
const CALL_BYTES: usize = 16 << 20;
/// Room for an encoded entry.
const HEAD: usize = 48;
/// How many waiting timers are known by their ids.
const MAX_TIMERS: usize = 1024;

#[derive(Default)]
pub(crate) struct Backlog {
    /// Each record is an entry, or `None` for a message that gets no `Done`, and then the message.
    records: Fifo,
    entries: usize,
    timers: heapless::Vec<u64, MAX_TIMERS>,
}

impl Backlog {
    pub(crate) fn is_empty(&self) -> bool {
        self.records.len() == 0
    }

    /// How many of the messages get a `Done`.
    pub(crate) fn entries(&self) -> usize {
        self.entries
    }

    pub(crate) fn has_timer(&self, id: u64) -> bool {
        self.timers.contains(&id)
    }

    pub(crate) fn takes_events(&self) -> bool {
        self.entries < MAX_EVENTS && self.records.size() < EVENT_BYTES
    }

    pub(crate) fn takes_calls(&self) -> bool {
        self.records.size() < CALL_BYTES
    }

    pub(crate) fn push(
        &mut self,
        entry: Option<Entry>,
        message: &Message<'_>,
    ) -> Result<(), NoRoom> {
        let mut head = [0; HEAD];
        let length = encode(&entry, &mut head);
        debug_assert!(length.is_some_and(|length| length <= HEAD));
        self.records.push(&head, message)?;
        self.entries += usize::from(entry.is_some());
        if let Some(timer) = entry.filter(|entry| entry.work == Work::Timer) {
            let _ = self.timers.push(timer.listener);
        }
        Ok(())
    }

    pub(crate) fn front(&self) -> Option<(Option<Entry>, Message<'_>)> {
        let mut message = self.records.front()?;
        let head = message.bytes.split_off(..HEAD)?;
        let entry = Wire::read(&mut Reader::new(head, &mut [], &|handle| handle)?)?;
        Some((entry, message))
    }

    pub(crate) fn pop(&mut self) {
        if let Some(entry) = self.front().and_then(|(entry, _)| entry) {
            self.entries -= 1;
            if entry.work == Work::Timer {
                self.timers.retain(|&id| id != entry.listener);
            }
        }
        self.records.pop();
    }

    /// Drops all but the events that `is_wanted` picks, and gives how many events it dropped.
    pub(crate) fn keep_events(&mut self, is_wanted: &dyn Fn(&Entry) -> bool) -> u32 {
        let mut old = core::mem::take(self);
        let mut lost = 0;
        while !old.is_empty() {
            if let Some((Some(mut event), message)) = old.front()
                && event.work == Work::Subscriber
            {
                event.is_carried_over = true;
                lost += u32::from(!is_wanted(&event) || self.push(Some(event), &message).is_err());
            }
            old.pop();
        }
        lost
    }
}
