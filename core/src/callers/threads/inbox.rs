//! The events that wait for one subscriber on another thread.

use super::slot::{closed, lock};
use crate::author::convert::FromValue;
use crate::callers::owned::OwnedValue;
use crate::declare::descriptor::MAX_DESCRIPTORS;
use crate::declare::out::Out;
use crate::declare::topic::topic_matches;
use crate::declare::value::Value;
use crate::error;
use crate::error::Error;
use alloc::collections::VecDeque;
use alloc::string::String;
use core::task::{Context, Poll, Waker};
use std::sync::Mutex;

const MAX_EVENTS: usize = 16_384;
/// A descriptor counts as its share of these.
const MAX_BYTES: usize = 32 << 20;

enum Entry {
    /// A topic, its value, and the bytes of that.
    Event(String, OwnedValue, usize),
    /// How many events in a row found no room.
    Lost(usize),
}

#[derive(Default)]
struct Waiting {
    entries: VecDeque<Entry>,
    bytes: usize,
    is_closed: bool,
    waker: Option<Waker>,
}

pub(super) struct Inbox {
    pattern: String,
    waiting: Mutex<Waiting>,
}

impl Inbox {
    pub(super) fn new(pattern: &str) -> Self {
        Self {
            pattern: pattern.into(),
            waiting: Mutex::default(),
        }
    }

    fn change(&self, work: impl FnOnce(&mut Waiting)) {
        let mut waiting = lock(&self.waiting);
        work(&mut waiting);
        let waker = waiting.waker.take();
        drop(waiting);
        waker.into_iter().for_each(Waker::wake);
    }

    pub(super) fn offer(&self, topic: &str, value: Value<'_>) {
        if !topic_matches(&self.pattern, topic) {
            return;
        }
        let mut size = Out::measure(&[value]);
        value.each_descriptor(&mut |_| size = size.saturating_add(MAX_BYTES / MAX_DESCRIPTORS));
        self.change(|waiting| {
            let has_room = waiting.entries.len() < MAX_EVENTS && size <= MAX_BYTES - waiting.bytes;
            let copy = has_room.then(|| OwnedValue::from_value(value));
            match (copy, waiting.entries.back_mut()) {
                (Some(Ok(copy)), _) => {
                    waiting.bytes += size;
                    waiting
                        .entries
                        .push_back(Entry::Event(topic.into(), copy, size));
                }
                (_, Some(Entry::Lost(count))) => *count = count.saturating_add(1),
                _ => waiting.entries.push_back(Entry::Lost(1)),
            }
        });
    }

    pub(super) fn close(&self) {
        self.change(|waiting| waiting.is_closed = true);
    }

    pub(super) fn poll(&self, context: &Context<'_>) -> Poll<Result<(String, OwnedValue), Error>> {
        let mut waiting = lock(&self.waiting);
        Poll::Ready(match waiting.entries.pop_front() {
            Some(Entry::Event(topic, value, size)) => {
                waiting.bytes -= size;
                Ok((topic, value))
            }
            Some(Entry::Lost(count)) => {
                Err(error!(Full, "{count} events on {} were lost", self.pattern))
            }
            None if waiting.is_closed => Err(closed()),
            None => {
                waiting.waker = Some(context.waker().clone());
                return Poll::Pending;
            }
        })
    }
}
