//! What the host has lent to the registry: its sources, values, platform, log, observer, monitor and folders.

use crate::code::remote::Remote;
use crate::code::source::Source;
use crate::declare::abi::Handler;
use crate::declare::state::State;
use crate::fault::{Outcome, fault};
use crate::folders::Folders;
use crate::linked;
use crate::log::Level;
use crate::memory::arena::Allocator;
use crate::memory::block::{Block, Head};
use crate::memory::chain::{Chain, Link};
use crate::memory::erased::Erased;
use crate::memory::locker::AnyLocker;
use crate::monitor::Monitor;
use crate::platform::Platform;
use crate::text::cut;
use core::cell::Cell;
use core::fmt::Display;

pub(crate) type Sink = dyn Fn(Level, &str, &dyn Display) + Sync;
pub(crate) type Watcher = dyn Fn(&str, State, &str);

struct Further(Erased<dyn Source>);

impl Head for Further {}

/// A value for a module or an instance, under its key.
struct Given(&'static str, AnyLocker);

impl Head for Given {}

#[derive(Default)]
pub(crate) struct HostHooks {
    /// The first source takes nothing from the arena, so setting it cannot fail.
    source: Cell<Option<Erased<dyn Source>>>,
    further_sources: Chain<Further>,
    has_ignored_source: Cell<bool>,
    given: Chain<Given>,
    platform: Cell<Option<Erased<dyn Platform>>>,
    sink: Cell<Option<Erased<Sink>>>,
    observer: Cell<Option<Erased<Watcher>>>,
    monitor: Cell<Option<Erased<dyn Monitor>>>,
    folders: Cell<Option<Erased<dyn Folders>>>,
    remote: Cell<Option<Erased<dyn Remote>>>,
    /// Stands in for a request hook that is timed, or that a backend runs. It comes with a monitor
    /// or a source, so that a host without those does not link it.
    detour: Cell<Option<Handler>>,
}

impl HostHooks {
    /// In the order in which they are asked.
    pub(crate) fn source(&self, index: u8) -> Option<Erased<dyn Source>> {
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
    pub(crate) fn set_first_source(&self, source: Erased<dyn Source>) {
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
        allocator: Allocator<'_>,
        source: Erased<dyn Source>,
    ) -> Outcome<'static> {
        if self.source.get().is_some() {
            self.further_sources.end().push_front(Block::new(
                allocator,
                Link::new(Further(source)),
                0,
            )?);
        } else {
            self.set_first_source(source);
        }
        Ok(())
    }

    pub(crate) fn give(
        &self,
        allocator: Allocator<'_>,
        key: &'static str,
        locker: AnyLocker,
    ) -> Outcome<'static> {
        linked::GIVEN.set();
        let (scope, name) = cut(key, b'.');
        if self.given(scope, name).is_some() {
            return Err(fault!(GivenTwice, key));
        }
        let row = Block::new(allocator, Link::new(Given(key, locker)), 0)?;
        self.given.push_front(row);
        Ok(())
    }

    pub(crate) fn given(&self, scope: &str, name: &str) -> Option<AnyLocker> {
        let mut rows = self.given.iter();
        rows.find(|row| cut(row.0, b'.') == (scope, name))
            .map(|row| row.1)
    }

    pub(crate) fn platform(&self) -> Option<&(dyn Platform + 'static)> {
        Erased::held_by(&self.platform)
    }

    /// Does nothing if there is one, since that one may be watching descriptors.
    pub(crate) fn set_platform(&self, platform: Erased<dyn Platform>) {
        self.platform.set(self.platform.get().or(Some(platform)));
    }

    pub(crate) fn sink(&self) -> Option<&Sink> {
        Erased::held_by(&self.sink)
    }

    pub(crate) fn set_sink(&self, sink: Erased<Sink>) {
        self.sink.set(Some(sink));
    }

    pub(crate) fn observer(&self) -> Option<&Watcher> {
        Erased::held_by(&self.observer)
    }

    pub(crate) fn set_observer(&self, observer: Erased<Watcher>) {
        self.observer.set(Some(observer));
    }

    pub(crate) fn monitor(&self) -> Option<&(dyn Monitor + 'static)> {
        linked::MONITOR.guard(Erased::held_by(&self.monitor))
    }

    pub(crate) fn set_monitor(&self, monitor: Erased<dyn Monitor>) {
        linked::MONITOR.set();
        self.monitor.set(Some(monitor));
    }

    #[inline(always)]
    pub(crate) fn folders(&self) -> Option<&(dyn Folders + 'static)> {
        linked::FOLDERS.guard(Erased::held_by(&self.folders))
    }

    /// Does nothing if there are some, since modules may be using those.
    pub(crate) fn set_folders(&self, folders: Erased<dyn Folders>) {
        linked::FOLDERS.set();
        self.folders.set(self.folders.get().or(Some(folders)));
    }

    pub(crate) fn remote(&self) -> Option<&(dyn Remote + 'static)> {
        linked::REMOTE.guard(Erased::held_by(&self.remote))
    }

    pub(crate) fn set_remote(&self, remote: Erased<dyn Remote>) {
        linked::REMOTE.set();
        self.remote.set(Some(remote));
    }

    pub(crate) fn detour(&self) -> Option<Handler> {
        self.detour.get()
    }

    pub(crate) fn set_detour(&self, detour: Handler) {
        self.detour.set(Some(detour));
    }

    /// Lets go of all of them, for when they may be gone or may panic again.
    pub(crate) fn forget(&self) {
        self.source.set(None);
        self.platform.set(None);
        self.sink.set(None);
        self.observer.set(None);
        self.monitor.set(None);
        self.folders.set(None);
        self.remote.set(None);
    }
}
