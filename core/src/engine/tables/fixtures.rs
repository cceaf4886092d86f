//! What the host has lent to the registry: its sources, platform, log, observer and monitor.

use crate::code::source::Source;
use crate::declare::state::State;
use crate::fault::Outcome;
use crate::log::Level;
use crate::memory::arena::Room;
use crate::memory::block::{Block, Head};
use crate::memory::chain::{Chain, Link};
use crate::memory::rows::Resident;
use crate::monitor::Monitor;
use crate::platform::Platform;
use core::cell::Cell;
use core::fmt::Display;

pub(crate) type Sink = dyn Fn(Level, &str, &dyn Display) + Sync;
pub(crate) type Watcher = dyn Fn(&str, State, &str);

struct Further(Resident<dyn Source>);

impl Head for Further {}

#[derive(Default)]
pub(crate) struct Fixtures {
    /// The first source takes nothing from the arena, so setting it cannot fail.
    source: Cell<Option<Resident<dyn Source>>>,
    further_sources: Chain<Further>,
    has_ignored_source: Cell<bool>,
    platform: Cell<Option<Resident<dyn Platform>>>,
    sink: Cell<Option<Resident<Sink>>>,
    observer: Cell<Option<Resident<Watcher>>>,
    monitor: Cell<Option<Resident<dyn Monitor>>>,
}

impl Fixtures {
    /// In the order in which they are asked.
    pub(crate) fn source(&self, index: u8) -> Option<Resident<dyn Source>> {
        match index.checked_sub(1) {
            None => self.source.get(),
            Some(index) => self
                .further_sources
                .iter()
                .nth(index.into())
                .map(|further| further.0),
        }
    }

    /// Does nothing if there is one.
    pub(crate) fn set_first_source(&self, source: Resident<dyn Source>) {
        match self.source.get() {
            None => self.source.set(Some(source)),
            Some(_) => self.has_ignored_source.set(true),
        }
    }

    /// Whether a source was ignored, once there is a sink to tell.
    pub(crate) fn take_ignored_source(&self) -> bool {
        self.sink.get().is_some() && self.has_ignored_source.take()
    }

    pub(crate) fn add_source(
        &self,
        room: Room<'_>,
        source: Resident<dyn Source>,
    ) -> Outcome<'static> {
        if self.source.get().is_some() {
            self.further_sources
                .end()
                .push_front(Block::new(room, Link::new(Further(source)), 0)?);
        } else {
            self.set_first_source(source);
        }
        Ok(())
    }

    pub(crate) fn platform(&self) -> Option<&(dyn Platform + 'static)> {
        Resident::held_by(&self.platform)
    }

    /// Does nothing if there is one, since that one may be watching descriptors.
    pub(crate) fn set_platform(&self, platform: Resident<dyn Platform>) {
        self.platform.set(self.platform.get().or(Some(platform)));
    }

    pub(crate) fn sink(&self) -> Option<&Sink> {
        Resident::held_by(&self.sink)
    }

    pub(crate) fn set_sink(&self, sink: Resident<Sink>) {
        self.sink.set(Some(sink));
    }

    pub(crate) fn observer(&self) -> Option<&Watcher> {
        Resident::held_by(&self.observer)
    }

    pub(crate) fn set_observer(&self, observer: Resident<Watcher>) {
        self.observer.set(Some(observer));
    }

    pub(crate) fn monitor(&self) -> Option<&(dyn Monitor + 'static)> {
        Resident::held_by(&self.monitor)
    }

    pub(crate) fn set_monitor(&self, monitor: Resident<dyn Monitor>) {
        self.monitor.set(Some(monitor));
    }

    /// Lets go of all of them, for when they may be gone or may panic again.
    pub(crate) fn forget(&self) {
        self.source.set(None);
        self.platform.set(None);
        self.sink.set(None);
        self.observer.set(None);
        self.monitor.set(None);
    }
}
