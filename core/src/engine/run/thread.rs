//! One thread's view of a registry: its gate, arena, objects and open request.

use super::gate::{Frame, Gate, ModuleContext};
use super::parts::{AddonsPart, DeferredPart, JobsPart, PartTable};
use super::steps::Request;
use crate::code::remote::Remote;
use crate::engine::tables::config::{Config, Entries};
use crate::engine::tables::functions::Functions;
use crate::engine::tables::hooks::HostHooks;
use crate::engine::tables::leftovers::Leftovers;
use crate::engine::tables::message::Message;
use crate::engine::tables::modules::{Module, ModuleId, Modules};
use crate::engine::tables::objects::Objects;
use crate::engine::tables::overlay::Overlay;
use crate::engine::tables::overrides::Overrides;
use crate::engine::tables::plan::Row;
use crate::engine::tables::shared::Tables;
use crate::fault::{Fault, Outcome, fault};
use crate::linked;
use crate::memory::arena::{Allocator, Arena};
use crate::memory::erased::Erased;
use crate::monitor::Monitor;
use crate::text::Hint;
use core::cell::Cell;

/// How deeply calls and events may nest.
pub const MAX_DEPTH: u8 = if cfg!(target_os = "none") { 8 } else { 32 };

/// Whether the registry can be changed.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Condition {
    Sound,
    /// A change is under way. If it stays so, a host's callback panicked in the middle.
    Changing,
    /// The modules have been stopped for good.
    Ended,
}

/// All that belongs to one thread.
#[repr(C)]
pub(crate) struct Thread {
    /// First, so that a frame's pointer to it leads here.
    gate: Gate,
    request: Request,
    depth: Cell<u8>,
    /// The nesting limit was hit, and the calls that led there have not all returned.
    is_runaway: Cell<bool>,
    is_logging: Cell<bool>,
    condition: Cell<Condition>,
    revision: Cell<u32>,
    parts: &'static PartTable<Self>,
    addons: Cell<Option<&'static AddonsPart<Self>>>,
    arena: Erased<Arena>,
    objects: Objects,
    overlay: Overlay,
    message: Message,
}

/// Puts a cell's value back when it is dropped, even if a host's callback panics.
struct Restore<'a, T: Copy>(&'a Cell<T>, T);

impl<T: Copy> Drop for Restore<'_, T> {
    fn drop(&mut self) {
        self.0.set(self.1);
    }
}

impl Thread {
    pub(crate) fn new(
        gate: Gate,
        parts: &'static PartTable<Self>,
        arena: Erased<Arena>,
        objects: Objects,
    ) -> Self {
        Self {
            gate,
            request: Request::default(),
            depth: Cell::new(0),
            is_runaway: Cell::new(false),
            is_logging: Cell::new(false),
            condition: Cell::new(Condition::Sound),
            revision: Cell::new(0),
            parts,
            addons: Cell::new(None),
            arena,
            objects,
            overlay: Overlay::default(),
            message: Message::default(),
        }
    }

    #[inline(always)]
    pub(crate) fn gate(&self) -> &Gate {
        &self.gate
    }

    #[inline(always)]
    pub(crate) fn tables(&self) -> &Tables {
        self.gate.tables()
    }

    pub(crate) fn modules(&self) -> &Modules {
        self.tables().modules()
    }

    /// The running modules that the operation under way is to halt, in the order of their start.
    pub(crate) fn halted(&self) -> impl DoubleEndedIterator<Item = &Module> {
        let running = self.modules().running();
        running.filter(|module| self.plan(module).is_halted())
    }

    #[inline(always)]
    pub(crate) fn functions(&self) -> &Functions {
        self.tables().functions()
    }

    pub(crate) fn overrides(&self) -> &Overrides {
        self.tables().overrides()
    }

    pub(crate) fn leftovers(&self) -> &Leftovers {
        self.tables().leftovers()
    }

    #[inline(always)]
    pub(crate) fn hooks(&self) -> &HostHooks {
        self.tables().hooks()
    }

    /// `None` on a worker.
    #[inline(always)]
    pub(crate) fn monitor(&self) -> Option<&(dyn Monitor + 'static)> {
        self.hooks().monitor().filter(|_| self.gate.is_main())
    }

    pub(crate) fn entries(&self) -> &Entries {
        self.tables().config()
    }

    pub(crate) fn config(&self) -> Config<'_> {
        Config::new(self.entries(), &self.arena)
    }

    /// What the operation that is under way knows about a module.
    pub(crate) fn plan(&self, module: &Module) -> &Row {
        self.tables().plan().of(module)
    }

    #[inline(never)]
    pub(crate) fn context(&self, module: &Module) -> &ModuleContext {
        self.gate.context(module.id())
    }

    #[inline(always)]
    pub(crate) fn request(&self) -> &Request {
        &self.request
    }

    pub(crate) fn objects(&self) -> &Objects {
        &self.objects
    }

    pub(crate) fn overlay(&self) -> &Overlay {
        &self.overlay
    }

    pub(crate) fn message(&self) -> &Message {
        &self.message
    }

    pub(crate) fn parts(&self) -> &'static PartTable<Self> {
        self.parts
    }

    /// `None` on a worker.
    pub(crate) fn jobs_part(&self) -> Option<&'static JobsPart<Self>> {
        self.parts.jobs().filter(|_| self.gate.is_main())
    }

    /// `None` on a worker.
    pub(crate) fn deferred_part(&self) -> Option<&'static DeferredPart<Self>> {
        self.parts.deferred().filter(|_| self.gate.is_main())
    }

    pub(crate) fn addons(&self) -> Option<&'static AddonsPart<Self>> {
        linked::ADDONS.guard(self.addons.get())
    }

    pub(crate) fn set_addons(&self, part: &'static AddonsPart<Self>) {
        linked::ADDONS.set();
        self.addons.set(Some(part));
    }

    pub(crate) fn condition(&self) -> Condition {
        self.condition.get()
    }

    pub(crate) fn set_condition(&self, condition: Condition) {
        self.condition.set(condition);
        self.revision.update(|revision| revision.wrapping_add(1));
    }

    /// `None` on a worker.
    #[inline(always)]
    pub(crate) fn remote(&self) -> Option<&(dyn Remote + 'static)> {
        self.hooks().remote().filter(|_| self.gate.is_main())
    }

    pub(crate) fn revision(&self) -> u32 {
        self.revision.get()
    }

    pub(crate) fn arena(&self) -> &Arena {
        &self.arena
    }

    /// Allocates what a rollback leaves alone.
    pub(crate) fn allocator(&self) -> Allocator<'_> {
        self.arena.allocator()
    }

    /// Allocates what ends with this module. If a rollback would stop the module, it may use the reserve.
    pub(crate) fn allocator_for(&self, module: ModuleId) -> Allocator<'_> {
        self.arena
            .allocator_with_reserve(self.tables().plan().is_tentative(module))
    }

    /// Like [`Thread::allocator_for`], for what a callback registers. That ends with its object if it runs for one.
    pub(crate) fn allocator_in(&self, frame: &Frame) -> Allocator<'_> {
        let is_tentative = self.tables().plan().is_tentative(frame.module());
        self.arena
            .allocator_with_reserve(is_tentative || self.objects.is_recent(frame.object()))
    }

    /// The candidate that is nearest to a misspelt name, if this host gives hints.
    pub(crate) fn hint<'a>(
        &self,
        typed: &str,
        candidates: &mut dyn Iterator<Item = &'a str>,
    ) -> Hint<'a> {
        self.parts
            .hint()
            .map_or(Hint(None), |hint| hint(typed, candidates))
    }

    /// Counts one level of nesting. Past the limit, every level fails until all have returned, so
    /// that a loop with two branches ends as quickly as a loop with one.
    pub(crate) fn nested<'a>(&self, work: &mut dyn FnMut() -> Outcome<'a>) -> Outcome<'a> {
        let depth = self.depth.get();
        self.is_runaway
            .update(|is_runaway| depth > 0 && is_runaway || depth >= MAX_DEPTH);
        if self.is_runaway.get() {
            return Err(too_deep());
        }
        let _level = Restore(&self.depth, self.depth.replace(depth + 1));
        work()
    }

    /// Whether a module's service or the log has led here, and not the host's own call.
    pub(crate) fn is_nested(&self) -> bool {
        self.depth.get() > 0 || self.is_logging.get()
    }

    pub(crate) fn is_runaway(&self) -> bool {
        self.depth.get() > 0 && self.is_runaway.get()
    }

    /// Runs `work`, unless the logger is running already.
    pub(crate) fn logging(&self, work: impl FnOnce() -> bool) -> bool {
        let outer = Restore(&self.is_logging, self.is_logging.replace(true));
        !outer.1 && work()
    }
}

#[cold]
pub(crate) fn too_deep() -> Fault<'static> {
    fault!(TooDeep, usize::from(MAX_DEPTH))
}

#[cold]
pub(crate) fn busy() -> Fault<'static> {
    fault!(InsideCall)
}
