//! The optional parts, as the rest of the engine sees them: a table of functions each.
//!
//! `T` is always `Thread`, which holds these tables and so cannot be named here. The tables are
//! filled in `linked_parts.rs`.

use super::callee::{Callee, Method};
use crate::code::image::Image;
use crate::declare::abi::Host;
use crate::declare::note::Note;
use crate::declare::out::Out;
use crate::declare::signature::Signature;
use crate::declare::value::Value;
use crate::engine::tables::listeners::Owner;
use crate::engine::tables::modules::{Module, ModuleId};
use crate::engine::tables::objects::{InstanceName, Object};
use crate::error::Error;
use crate::fault::Outcome;
use crate::linked;
use crate::log::Level;
use crate::memory::arena::Allocator;
use crate::memory::values::Values;
use crate::text::Hint;
use core::fmt::Display;

/// What an instance was before it was halted.
pub(crate) struct PreviousInstance {
    /// The configuration may have come to name another class for the instance.
    pub(crate) class: (ModuleId, u16),
    pub(crate) settings: Option<Values>,
    /// Used if a new instance has taken the row.
    pub(crate) name_block: Option<InstanceName>,
}

/// Where problems go that do not fail an operation.
pub(crate) type Report<'r> = &'r mut dyn FnMut(&Error);

/// Judges a note that is not in the table.
pub(crate) type Look<'r> = &'r dyn Fn(Note<'_>) -> Result<(), Error>;

/// Settings of modules.
pub(crate) struct SettingsPart<T> {
    pub(crate) build: for<'a> fn(&'a T, Allocator<'_>, Note<'a>) -> Outcome<'a, Option<Values>>,
    /// Offers each first value to its on-change hook.
    pub(crate) announce: for<'a> fn(&'a T, &'a Module) -> Outcome<'a>,
    pub(crate) retry_without_refused: for<'a> fn(&mut dyn FnMut() -> Outcome<'a>) -> Outcome<'a>,
    pub(crate) end_request: fn(&T),
    /// Forgets what the open request has changed of a module that stops.
    pub(crate) forget: fn(&T, ModuleId),
}

/// Classes, resources and instances.
pub(crate) struct ObjectsPart<T> {
    pub(crate) check_kinds: for<'a> fn(&'a T, Note<'a>) -> Outcome<'a>,
    /// Checks the handles that are passed to a callback of this module.
    pub(crate) check_handles:
        for<'a> fn(&'a T, ModuleId, &Signature<'a>, &[Value<'_>]) -> Outcome<'a>,
    /// Gives the objects in a module's result to another, or ends them.
    pub(crate) hand_over: fn(&T, Value<'_>, ModuleId, Option<ModuleId>),
    /// Destroys the dropped objects, and those that the closure picks.
    pub(crate) end: fn(&T, &dyn Fn(&Object) -> bool),
    pub(crate) start_instances: fn(&T, Report<'_>),
    /// Starts the declared instance of this name, unless it runs.
    pub(crate) start_instance: fn(&T, &str) -> Result<(), Error>,
    /// Starts an instance that was halted, as it was.
    pub(crate) restart_instance: fn(&T, &str, PreviousInstance) -> Result<(), Error>,
    /// Finds `instance.method`. `None` if there is no such instance.
    pub(crate) find_method: for<'a> fn(&'a T, &str) -> Option<Outcome<'static, Method<'a>>>,
    pub(crate) method_at: fn(&T, usize, u16) -> Option<Method<'_>>,
    pub(crate) call_method:
        for<'a> fn(&'a T, Method<'a>, &[Value<'_>], &mut Out<'_>) -> Outcome<'a>,
    /// Returns false unless the configured logger took the message.
    pub(crate) log: fn(&T, Level, &str, &dyn Display) -> bool,
}

/// Deferred calls, inboxes and drain hooks. They are jobs too, and come with a [`JobsPart`].
pub(crate) struct DeferredPart<T> {
    /// A plain call of the deferred function that has this name.
    pub(crate) wait: for<'a> fn(&'a T, Callee<'a>, &str, &[Value<'_>], &mut Out<'_>) -> Outcome<'a>,
    pub(crate) keep_event: fn(&T, u64, &str, Value<'_>),
    /// Whether the modules that the plan halts, and the objects that the closure picks, may stop.
    pub(crate) wind_down: fn(&T, &dyn Fn(&Object) -> bool, bool) -> Outcome<'static>,
}

/// Tasks, and what all jobs have in common.
pub(crate) struct JobsPart<T> {
    /// Does what listeners have made due.
    pub(crate) settle: fn(&T),
    /// Ends a turn of the loop, at this time.
    pub(crate) poll: fn(&T, u64),
    pub(crate) deadline: fn(&T) -> Option<u64>,
    pub(crate) cancel: fn(&T, u64, ModuleId),
    /// Ends the jobs of the owners that the closure picks: before their last hooks, and after.
    pub(crate) end: fn(&T, &dyn Fn(Owner) -> bool, bool),
    /// Tells the host of what the end of all modules has cancelled.
    pub(crate) finish: fn(&T),
}

/// Add-ons. The first source brings this part.
pub(crate) struct AddonsPart<T> {
    /// Finds a module that an image requires, in the table or else in the sources.
    pub(crate) dependency: for<'a> fn(&'a T, &Image, &str) -> Outcome<'a, &'a Module>,
    /// Finds all that the waiting modules require.
    pub(crate) gather: fn(&T),
    /// Gives an add-on that was closed whatever its file holds now.
    pub(crate) refresh: for<'a> fn(&'a T, &'a Module) -> Outcome<'a>,
    pub(crate) open: for<'a> fn(&'a T, &'a Module) -> Outcome<'a>,
    /// Closes an add-on that has failed, and queues its next candidate if it has one.
    pub(crate) fall_back: fn(&T, &Module),
    /// Shows the note of an add-on that is not loaded. The outer error says why there is none.
    pub(crate) peek: fn(&T, &str, Look<'_>) -> Result<Result<(), Error>, Error>,
    /// Remembers the configured add-ons that were refused when they were opened.
    pub(crate) note_refusals: fn(&T),
    /// Finds the add-ons that are named, and those of the configuration.
    pub(crate) stage_all: for<'a> fn(&'a T, &[&'a str], Report<'_>) -> Outcome<'a>,
}

type Hinter = for<'a> fn(&str, &mut dyn Iterator<Item = &'a str>) -> Hint<'a>;

/// Timers, watches, wakes and topics.
pub(crate) struct EventsPart<T> {
    /// Ends the listeners that the closure picks by their module and object.
    pub(crate) end: fn(&T, &dyn Fn(ModuleId, u64) -> bool),
    /// Tells the host's subscribers of a module's new state.
    pub(crate) tell_state: fn(&T, &Module),
}

/// The parts that a host has named. The engine reads a part through its method here, which is a
/// constant `None` in a program that never names the part: see `linked.rs`.
pub(crate) struct PartTable<T: 'static> {
    /// The table of services that modules get.
    pub(crate) host: Host,
    pub(crate) jobs: Option<&'static JobsPart<T>>,
    pub(crate) deferred: Option<&'static DeferredPart<T>>,
    pub(crate) settings: Option<&'static SettingsPart<T>>,
    pub(crate) objects: Option<&'static ObjectsPart<T>>,
    pub(crate) events: Option<&'static EventsPart<T>>,
    /// Ends the overrides of a module, and those over its functions.
    pub(crate) overrides: Option<fn(&T, ModuleId)>,
    pub(crate) double: Option<fn(&str) -> Option<f64>>,
    pub(crate) hint: Option<Hinter>,
}

macro_rules! optional_parts {
    ($($name:ident, $flag:ident: $type:ty;)*) => {
        impl<T> PartTable<T> {
            /// Sets the flag of each part in this table. It is inlined into the host, where the
            /// table is a constant.
            #[inline(always)]
            pub(crate) fn link(&self) {
                $(if self.$name.is_some() {
                    linked::$flag.set();
                })*
            }

            $(pub(crate) fn $name(&self) -> Option<$type> {
                linked::$flag.guard(self.$name)
            })*
        }
    };
}

optional_parts! {
    jobs, JOBS: &'static JobsPart<T>;
    deferred, DEFERRED: &'static DeferredPart<T>;
    settings, SETTINGS: &'static SettingsPart<T>;
    objects, OBJECTS: &'static ObjectsPart<T>;
    events, EVENTS: &'static EventsPart<T>;
    overrides, OVERRIDES: fn(&T, ModuleId);
    hint, HINTS: Hinter;
}
