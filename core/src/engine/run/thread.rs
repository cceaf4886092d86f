//! One thread's view of a registry, and the seams behind which its optional parts lie.

use super::gate::{Frame, Gate, Seat, Step};
use crate::declare::abi::{Handler, Host};
use crate::declare::note::Note;
use crate::declare::out::Out;
use crate::declare::signature::{Param, Signature};
use crate::declare::value::Value;
use crate::engine::tables::config::{Config, Entries};
use crate::engine::tables::functions::Function;
use crate::engine::tables::listeners::Owner;
use crate::engine::tables::message::Message;
use crate::engine::tables::modules::{Module, ModuleId, Modules};
use crate::engine::tables::objects::Nameplate;
use crate::engine::tables::objects::{Object, Objects};
use crate::engine::tables::overlay::Overlay;
use crate::engine::tables::plan::Row;
use crate::engine::tables::shared::Tables;
use crate::error::Error;
use crate::fault::{Fault, Outcome, fault};
use crate::log::Level;
use crate::memory::arena::{Arena, Room};
use crate::memory::chain::Chain;
use crate::memory::exclusive::Exclusive;
use crate::memory::rows::Resident;
use crate::memory::values::Values;
use crate::text::Hint;
use core::cell::Cell;
use core::fmt::Display;

/// How deeply calls and events may nest.
pub const MAX_DEPTH: u8 = if cfg!(target_os = "none") { 8 } else { 32 };

/// Where problems go that do not fail an operation.
pub(crate) type Report<'r> = &'r mut dyn FnMut(&Error);

/// Judges a note that is not in the table.
pub(crate) type Look<'r> = &'r dyn Fn(Note<'_>) -> Result<(), Error>;

/// Settings of modules.
pub(crate) struct SettingsPart {
    pub(crate) build: for<'a> fn(&'a Thread, Room<'_>, Note<'a>) -> Outcome<'a, Option<Values>>,
    /// Offers each first value to its on-change hook.
    pub(crate) announce: for<'a> fn(&'a Thread, &'a Module) -> Outcome<'a>,
    pub(crate) past_refusals: for<'a> fn(&Thread, &mut dyn FnMut() -> Outcome<'a>) -> Outcome<'a>,
    pub(crate) end_request: fn(&Thread),
    /// Forgets what the open request has changed of a module that stops.
    pub(crate) forget: fn(&Thread, ModuleId),
    pub(crate) check_keys: fn(&Thread, Report<'_>),
}

/// Classes, resources and instances.
pub(crate) struct ObjectsPart {
    pub(crate) check_kinds: for<'a> fn(&'a Thread, Note<'a>) -> Outcome<'a>,
    /// Checks a handle that is passed to a callback of this module.
    pub(crate) check_handle: for<'a> fn(&'a Thread, ModuleId, Param<'a>, Value<'_>) -> Outcome<'a>,
    /// Gives the objects in a module's result to another, or ends them.
    pub(crate) hand_over: fn(&Thread, Value<'_>, ModuleId, Option<ModuleId>),
    /// Destroys the dropped objects, and those that the closure picks.
    pub(crate) end: fn(&Thread, &dyn Fn(&Object) -> bool),
    pub(crate) start_instances: fn(&Thread, Report<'_>),
    /// Starts the declared instance of this name, unless it runs.
    pub(crate) start_instance: fn(&Thread, &str) -> Result<(), Error>,
    /// Starts an instance that was halted, as it was.
    pub(crate) restart_instance: fn(&Thread, &str, Former) -> Result<(), Error>,
    /// Finds `instance.method`. `None` if there is no such instance.
    pub(crate) find_method: for<'a> fn(&'a Thread, &str) -> Option<Outcome<'static, Method<'a>>>,
    pub(crate) method_at: fn(&Thread, usize, u16) -> Option<Method<'_>>,
    pub(crate) call_method:
        for<'a> fn(&'a Thread, Method<'a>, &[Value<'_>], &mut Out<'_>) -> Outcome<'a>,
    /// Gives whether the configured logger took the message.
    pub(crate) log: fn(&Thread, Level, &str, &dyn Display) -> bool,
}

/// Deferred calls, tasks and drain hooks.
pub(crate) struct JobsPart {
    /// A plain call of the deferred function that has this name.
    pub(crate) wait:
        for<'a> fn(&'a Thread, Callee<'a>, &str, &[Value<'_>], &mut Out<'_>) -> Outcome<'a>,
    /// Does what listeners have made due.
    pub(crate) settle: fn(&Thread),
    /// Ends a turn of the loop, at this time.
    pub(crate) poll: fn(&Thread, u64),
    pub(crate) deadline: fn(&Thread) -> Option<u64>,
    pub(crate) keep_event: fn(&Thread, u64, &str, Value<'_>),
    pub(crate) cancel: fn(&Thread, u64, ModuleId),
    /// Ends the jobs of the owners that the closure picks: before their last hooks, and after.
    pub(crate) end: fn(&Thread, &dyn Fn(Owner) -> bool, bool),
    /// Tells the host of what the end of all modules has cancelled.
    pub(crate) finish: fn(&Thread),
    /// Whether the modules that the plan halts, and the objects that the closure picks, may stop.
    pub(crate) wind_down: fn(&Thread, &dyn Fn(&Object) -> bool, bool) -> Outcome<'static>,
    pub(crate) give_up: fn(&Thread),
    /// Runs the loop until the wind-down is over. Gives false if the platform cannot sleep.
    pub(crate) wait_out: fn(&Thread) -> bool,
    /// Whether a wind-down has left marks for a change that did not happen.
    pub(crate) is_left_over: fn(&Thread) -> bool,
    pub(crate) reopen: fn(&mut Exclusive<'_, Thread>) -> Result<(), Error>,
}

/// Add-ons. The first source brings this part.
pub(crate) struct AddonsPart {
    /// Finds a module, in the table or else in the sources.
    pub(crate) require: for<'a> fn(&'a Thread, &str) -> Outcome<'a, &'a Module>,
    /// Finds all that the waiting modules require.
    pub(crate) gather: fn(&Thread),
    /// Gives an add-on that was closed whatever its file holds now.
    pub(crate) refresh: for<'a> fn(&'a Thread, &'a Module) -> Outcome<'a>,
    pub(crate) open: for<'a> fn(&'a Thread, &'a Module) -> Outcome<'a>,
    /// Closes an add-on that has failed, and queues its next candidate if it has one.
    pub(crate) fall_back: fn(&Thread, &Module),
    /// Shows the note of an add-on that is not loaded. The outer error says why there is none.
    pub(crate) peek: fn(&Thread, &str, Look<'_>) -> Result<Result<(), Error>, Error>,
    /// Remembers the configured add-ons that were refused when they were opened.
    pub(crate) note_refusals: fn(&Thread),
    /// Finds the add-ons that are named, and those of the configuration.
    pub(crate) stage_all: for<'a> fn(&'a Thread, &[&'a str], Report<'_>) -> Outcome<'a>,
}

type Hinter = for<'a> fn(&str, &mut dyn Iterator<Item = &'a str>) -> Hint<'a>;

/// The parts that a host has named. The engine reaches a part only through here, so a host that
/// leaves it out does not link it.
pub(crate) struct Seams {
    /// The table of services that modules get.
    pub(crate) host: Host,
    /// Stands in for a request hook while there is a monitor, and for an isolated add-on.
    pub(crate) timed_hook: Handler,
    pub(crate) jobs: Option<&'static JobsPart>,
    pub(crate) settings: Option<&'static SettingsPart>,
    pub(crate) objects: Option<&'static ObjectsPart>,
    /// Ends the listeners that the closure picks by their module and object.
    pub(crate) events: Option<fn(&Thread, &dyn Fn(ModuleId, u64) -> bool)>,
    /// Tells the host's subscribers of a module's new state.
    pub(crate) states: Option<fn(&Thread, &Module)>,
    /// Ends the overrides of a module, and those over its functions.
    pub(crate) overrides: Option<fn(&Thread, ModuleId)>,
    pub(crate) double: Option<fn(&str) -> Option<f64>>,
    pub(crate) hint: Option<Hinter>,
}

/// What an instance was before it was halted.
pub(crate) struct Former {
    /// The configuration may have come to name another class for it.
    pub(crate) class: (ModuleId, u16),
    pub(crate) settings: Option<Values>,
    /// For if a new instance has taken its row.
    pub(crate) nameplate: Option<Nameplate>,
}

/// A method of a live object.
#[derive(Clone, Copy)]
pub(crate) struct Method<'a> {
    pub(crate) object: &'a Object,
    pub(crate) signature: Signature<'a>,
    pub(crate) callback: u16,
}

/// What a name with a dot can call.
#[derive(Clone, Copy)]
pub(crate) enum Callee<'a> {
    Function(&'a Function),
    Method(Method<'a>),
}

impl Callee<'_> {
    pub(crate) fn module(self) -> ModuleId {
        match self {
            Self::Function(function) => function.module(),
            Self::Method(method) => method.object.module(),
        }
    }
}

/// A thread's request. Each hook has a list of just the modules that declare it, in running order.
#[derive(Default)]
pub(crate) struct Request {
    steps: [Chain<Step>; 3],
    is_open: Cell<bool>,
    /// It made or dropped objects, or changed settings.
    is_dirty: Cell<bool>,
}

/// The hooks of a request, in the order in which they run.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Moment {
    Startup,
    Shutdown,
    Post,
}

impl Request {
    #[inline(always)]
    pub(crate) fn steps(&self, moment: Moment) -> &Chain<Step> {
        &self.steps[moment as usize]
    }

    #[inline(always)]
    pub(crate) fn is_open(&self) -> bool {
        self.is_open.get()
    }

    #[inline(always)]
    pub(crate) fn set_open(&self, is_open: bool) {
        self.is_open.set(is_open);
    }

    #[inline(always)]
    pub(crate) fn is_dirty(&self) -> bool {
        self.is_dirty.get()
    }

    pub(crate) fn set_dirty(&self, is_dirty: bool) {
        self.is_dirty.set(is_dirty);
    }
}

/// Whether the registry can be changed.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Health {
    Sound,
    /// A change is under way. If it stays so, a host's callback panicked in the middle.
    Changing,
    /// Its modules have been stopped for good.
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
    health: Cell<Health>,
    revision: Cell<u32>,
    seams: &'static Seams,
    addons: Cell<Option<&'static AddonsPart>>,
    arena: Resident<Arena>,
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
        seams: &'static Seams,
        arena: Resident<Arena>,
        objects: Objects,
    ) -> Self {
        Self {
            gate,
            request: Request::default(),
            depth: Cell::new(0),
            is_runaway: Cell::new(false),
            is_logging: Cell::new(false),
            health: Cell::new(Health::Sound),
            revision: Cell::new(0),
            seams,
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
    pub(crate) fn seat(&self, module: &Module) -> &Seat {
        self.gate.seat(module.id())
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

    pub(crate) fn seams(&self) -> &'static Seams {
        self.seams
    }

    /// `None` on a worker.
    pub(crate) fn jobs_part(&self) -> Option<&'static JobsPart> {
        self.seams.jobs.filter(|_| self.gate.is_main())
    }

    pub(crate) fn addons(&self) -> Option<&'static AddonsPart> {
        self.addons.get()
    }

    pub(crate) fn set_addons(&self, part: &'static AddonsPart) {
        self.addons.set(Some(part));
    }

    pub(crate) fn health(&self) -> Health {
        self.health.get()
    }

    pub(crate) fn set_health(&self, health: Health) {
        self.health.set(health);
        self.revision.update(|revision| revision.wrapping_add(1));
    }

    pub(crate) fn revision(&self) -> u32 {
        self.revision.get()
    }

    pub(crate) fn arena(&self) -> &Arena {
        &self.arena
    }

    /// Room for what ends with this module. If a rollback would stop it, that includes the reserve.
    pub(crate) fn room_for(&self, module: ModuleId) -> Room<'_> {
        self.arena
            .room_with_reserve(self.tables().plan().is_tentative(module))
    }

    /// The same for what a callback registers, which ends with its object if it runs for one.
    pub(crate) fn room_in(&self, frame: &Frame) -> Room<'_> {
        let is_tentative = self.tables().plan().is_tentative(frame.module());
        self.arena
            .room_with_reserve(is_tentative || self.objects.is_recent(frame.object()))
    }

    /// The candidate that is nearest to a misspelt name, if this host gives hints.
    pub(crate) fn hint<'a>(
        &self,
        typed: &str,
        candidates: &mut dyn Iterator<Item = &'a str>,
    ) -> Hint<'a> {
        self.seams
            .hint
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
    fault!(
        TooDeep,
        "calls and events nest more than {} deep: is there a loop?",
        usize::from(MAX_DEPTH)
    )
}

#[cold]
pub(crate) fn busy() -> Fault<'static> {
    fault!(Busy, "busy: not possible inside a call")
}
