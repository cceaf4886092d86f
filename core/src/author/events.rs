//! Timers, watches, wakes and topics, from a module.

use super::context::{Context, Setup, len};
use super::failure::{NO_EVENTS, Result, check};
use crate::declare::abi::{self, EventServices, RawEvent, RawWake};
use crate::declare::handle::Subscription;
use crate::declare::value::Value;
use core::ffi::c_void;
use core::time::Duration;

/// What a descriptor is ready for. Combine them with `|`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ready(pub(crate) u32);

impl Ready {
    /// A read would not block.
    pub const READABLE: Self = Self(abi::READABLE);
    /// A write would not block.
    pub const WRITABLE: Self = Self(abi::WRITABLE);
    /// The other end is gone, or there is an error. Reported whether asked for or not.
    pub const HANGUP: Self = Self(abi::HANGUP);

    /// Whether any of `other` is set.
    pub fn has(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }
}

impl core::ops::BitOr for Ready {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// Why a listener runs.
pub struct Event(RawEvent);

impl Event {
    /// Copies the fields that every host's event has.
    ///
    /// # Safety
    /// `raw` is the event of the running listener, and the copy does not outlive that.
    pub(crate) unsafe fn read(raw: *const RawEvent) -> Self {
        // SAFETY: the caller's promise.
        unsafe {
            let mut event = RawEvent::new((*raw).id, (*raw).ready);
            event.topic = (*raw).topic;
            event.value = (*raw).value;
            Self(event)
        }
    }

    /// The timer, watch, wake or subscription.
    pub fn id(&self) -> Subscription {
        Subscription(self.0.id)
    }

    /// For a watch, what the descriptor is ready for.
    pub fn ready(&self) -> Ready {
        Ready(self.0.ready)
    }

    /// For a subscription, the topic.
    pub fn topic(&self) -> &str {
        // SAFETY: the host keeps the event's values alive while its listener runs.
        unsafe { Value::from_raw(self.0.topic) }
            .as_str()
            .unwrap_or("")
    }

    /// For a subscription, the value.
    pub fn value(&self) -> Value<'_> {
        // SAFETY: as for `topic`.
        unsafe { Value::from_raw(self.0.value) }
    }
}

/// Has a listener run on the registry's thread, from any thread or interrupt.
///
/// Several wakes before the listener runs count as one. After its owner has stopped, waking does nothing.
#[derive(Clone, Copy)]
pub struct Wake(RawWake, Subscription);

// SAFETY: the host promises that `ring` may be called from any thread, at any later time.
unsafe impl Send for Wake {}
// SAFETY: as above.
unsafe impl Sync for Wake {}

impl Wake {
    /// Asks for the listener to run.
    pub fn wake(&self) {
        if let Some(ring) = self.0.ring {
            // SAFETY: these are the three fields as the host gave them.
            unsafe { ring(self.0.bell, self.0.token) }
        }
    }

    /// The id of its listener, for [`Setup::cancel`].
    pub fn id(&self) -> Subscription {
        self.1
    }
}

/// A listener runs with the context of the module or object that asked for it.
type Listener<S> = fn(&Context<S>, &Event) -> Result;

pub(crate) fn micros(time: Duration) -> u64 {
    time.as_secs()
        .saturating_mul(1_000_000)
        .saturating_add(time.subsec_nanos().div_ceil(1000).into())
}

impl<S> Setup<S> {
    pub(crate) fn events(&self) -> Result<&EventServices> {
        // SAFETY: every host's table has this field.
        unsafe { (*self.host()).events }.ok_or(NO_EVENTS)
    }

    fn listen(
        &self,
        listener: Listener<S>,
        add: impl FnOnce(&EventServices, *mut c_void, *mut u64) -> i32,
    ) -> Result<Subscription> {
        let mut id = 0;
        check(add(self.events()?, listener as *mut c_void, &mut id)).map(|()| Subscription(id))
    }

    fn timer(&self, delay: u64, period: u64, listener: Listener<S>) -> Result<Subscription> {
        // SAFETY: this is the callback's context, and `deliver` expects a listener as its data.
        self.listen(listener, |events, data, id| unsafe {
            (events.timer)(self.raw, delay, period, self.deliver, data, id)
        })
    }

    /// Runs `listener` once, after `delay`.
    ///
    /// # Errors
    /// `Unsupported` in a host without events or a platform, `Full` if the table of listeners is,
    /// `WrongThread` on a worker, and `Stale` in an object that is ending.
    pub fn after(&self, delay: Duration, listener: Listener<S>) -> Result<Subscription> {
        self.timer(micros(delay), 0, listener)
    }

    /// Runs `listener` every `period`, without drift. After a stall, missed runs are dropped.
    ///
    /// # Errors
    /// As for `Setup::after`.
    pub fn every(&self, period: Duration, listener: Listener<S>) -> Result<Subscription> {
        self.timer(micros(period), micros(period).max(1), listener)
    }

    /// Runs `listener` for as long as `fd` is ready. Cancel the watch before closing `fd`.
    ///
    /// # Errors
    /// As for `Setup::after`, or the platform's refusal. On Linux that is `Busy` if `fd` is watched
    /// already, `Arguments` for a plain file, and otherwise `System`.
    pub fn watch(&self, fd: i32, interest: Ready, listener: Listener<S>) -> Result<Subscription> {
        // SAFETY: as in `timer`.
        self.listen(listener, |events, data, id| unsafe {
            (events.watch)(self.raw, fd, interest.0, self.deliver, data, id)
        })
    }

    /// A handle with which other threads have `listener` run.
    ///
    /// # Errors
    /// As for `Setup::after`. Also `Unsupported` if the platform has no doorbell, and `Full` if all
    /// `MAX_WAKES` handles are in use.
    pub fn waker(&self, listener: Listener<S>) -> Result<Wake> {
        let mut wake = RawWake {
            token: 0,
            bell: core::ptr::null(),
            ring: None,
        };
        // SAFETY: as in `timer`.
        let id = self.listen(listener, |events, data, id| unsafe {
            (events.wake)(self.raw, &mut wake, self.deliver, data, id)
        })?;
        Ok(Wake(wake, id))
    }

    /// Runs `listener` for each event on a topic, or with a final `*` on all that start so.
    ///
    /// # Errors
    /// `Arguments` for a malformed pattern, and `Full` if the table of listeners or the arena has
    /// no room. `Unsupported` if the host leaves events out, `WrongThread` on a worker, and `Stale`
    /// in an object that is ending.
    pub fn subscribe(&self, pattern: &str, listener: Listener<S>) -> Result<Subscription> {
        let pattern = pattern.as_bytes();
        // SAFETY: as in `timer`, and the length is the pattern's.
        self.listen(listener, |events, data, id| unsafe {
            (events.subscribe)(
                self.raw,
                pattern.as_ptr(),
                len(pattern),
                self.deliver,
                data,
                id,
            )
        })
    }

    /// Ends a timer, watch, wake, subscription or task of this module, if it has not ended already.
    pub fn cancel(&self, id: Subscription) {
        if let Ok(events) = self.events() {
            // SAFETY: this is the callback's context, and the host checks the id.
            unsafe { (events.cancel)(self.raw, id.0) }
        }
    }

    /// Delivers an event to its subscribers before returning.
    ///
    /// # Errors
    /// `Arguments` for a malformed topic, `TooDeep` if events nest too deeply, `WrongThread` on a
    /// worker, and `Unsupported` if the host leaves events out. `Full` if a subscriber's queue had
    /// no room, though the others heard the event. A subscriber's own failure is only logged.
    pub fn emit<'v>(&self, topic: &str, value: impl Into<Value<'v>>) -> Result {
        // SAFETY: this is the callback's context, and the length is the topic's.
        check(unsafe {
            (self.events()?.emit)(
                self.raw,
                topic.as_ptr(),
                len(topic.as_bytes()),
                &value.into().raw(),
            )
        })
    }

    /// The time on the host's monotonic clock.
    ///
    /// # Errors
    /// `Unsupported` if the host has no platform, and `WrongThread` on a worker.
    pub fn now(&self) -> Result<Duration> {
        Ok(Duration::from_micros(
            self.query(abi::QUERY_NOW)?.as_int().unwrap_or(0) as u64,
        ))
    }
}
