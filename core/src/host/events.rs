//! Events and the loop, from the host. They belong to the registry's thread, also while it has workers.
//!
//! Unsafe: hands the engine what the host lends, as `loan.rs` explains.
#![allow(unsafe_code)]

use super::loan::erase;
use super::session::Session;
use crate::code::reaction::{ForeignSubscriber, Reaction};
use crate::declare::handle::Subscription;
use crate::declare::topic::Subscriber;
use crate::declare::value::Value;
use crate::engine::run::listen::{self, ListenFor};
use crate::engine::run::{call, dispatch};
use crate::engine::tables::modules::ModuleId;
use crate::error::Error;
use crate::memory::erased::Erased;
use core::time::Duration;

/// On a worker these give `ErrorKind::WrongThread`, or do nothing.
impl<'a> Session<'a> {
    /// Delivers an event to its subscribers, in the order in which they subscribed.
    ///
    /// # Errors
    /// `Arguments` for a malformed topic, and `TooDeep` if events nest too deeply. `Full` if a
    /// subscriber's queue had no room, though the others heard the event. A subscriber's own
    /// failure is only logged.
    pub fn emit(&self, topic: &str, value: Value<'_>) -> Result<(), Error> {
        self.at_edge(call::as_host(self.thread(), || {
            dispatch::emit(self.thread(), topic, value)
        }))
    }

    /// Subscribes to a topic, or with a final `*` to all that start so.
    ///
    /// # Errors
    /// `Arguments` for a malformed pattern, and `Full` if the table of listeners or the arena has
    /// no room.
    pub fn subscribe(
        &self,
        pattern: &str,
        subscriber: &'a dyn Subscriber,
    ) -> Result<Subscription, Error> {
        let reaction = Reaction::Host(erase!(subscriber, (dyn Subscriber + 'a) => dyn Subscriber));
        self.add_subscriber(pattern, reaction)
    }

    /// The same for a host in C.
    #[doc(hidden)]
    pub fn subscribe_foreign(
        &self,
        pattern: &str,
        subscriber: ForeignSubscriber,
    ) -> Result<Subscription, Error> {
        self.add_subscriber(pattern, Reaction::Foreign(subscriber))
    }

    fn add_subscriber(&self, pattern: &str, reaction: Reaction) -> Result<Subscription, Error> {
        let added = listen::add(self.thread(), None, reaction, ListenFor::Topic(pattern));
        self.at_edge(added).map(Subscription)
    }

    /// Ends one of the host's subscriptions.
    pub fn unsubscribe(&self, subscription: Subscription) {
        listen::cancel(self.thread(), subscription.0, ModuleId::HOST);
    }

    /// Runs the watches, wakes, timers and tasks that are ready, and tells of the calls that have
    /// finished. It never blocks.
    ///
    /// # Errors
    /// `Busy` inside a call, and `Unsupported` if no platform is set. The failure of a listener or
    /// task is only logged.
    pub fn dispatch(&self) -> Result<(), Error> {
        self.at_edge(call::between_calls(self.thread(), || {
            dispatch::dispatch(self.thread())
        }))
    }

    /// How long the host may sleep before something is due. `None` means for ever.
    pub fn timeout(&self) -> Option<Duration> {
        dispatch::timeout(self.thread())
    }

    /// The same in microseconds, which takes no 64-bit division.
    #[doc(hidden)]
    pub fn timeout_micros(&self) -> Option<u64> {
        dispatch::timeout_micros(self.thread())
    }
}
