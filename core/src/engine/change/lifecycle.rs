//! Starting and stopping one module.

use crate::code::backend::Lifecycle;
use crate::code::image::Image;
use crate::declare::abi;
use crate::declare::dependency::Relation;
use crate::declare::note::{Note, StateOf};
use crate::declare::record::{Hook, Tag};
use crate::declare::state::State;
use crate::engine::run::gate::{StateKind, run_nothing};
use crate::engine::run::objects::allocate_state;
use crate::engine::run::thread::Thread;
use crate::engine::run::{backend, call, folders, report, request, timing};
use crate::engine::tables::modules::{Module, ModuleId, Reason, WindDown};
use crate::engine::tables::objects::Object;
use crate::engine::tables::plan::{Before, Turn};
use crate::error::ErrorKind;
use crate::fault::{Outcome, fault};
use crate::linked;
use crate::memory::block::Block;
use crate::memory::unique;
use core::fmt::Display;

fn conflicts(one: Note<'_>, other: Note<'_>) -> bool {
    one.has(Tag::Conflicts)
        && one.dependencies().any(|need| {
            need.relation == Relation::Conflicts
                && need.name == other.name()
                && need.accepts(other.version())
        })
}

/// The refusals that need only the note, for `note` in the row of `module`.
pub(crate) fn admit<'a>(thread: &'a Thread, module: &Module, note: Note<'a>) -> Outcome<'a> {
    // Of two that are both waiting, what ran before comes first, and then the firmware's own.
    let rank = |module: &Module| (thread.plan(module).is_halted(), !module.image().is_addon());
    let is_untrusted = module.image().is_untrusted();
    // A change must not fail because an untrusted add-on, which it restarts, objects to a newcomer.
    let may_object = !is_untrusted || !thread.plan(module).is_halted();
    admit_beside(thread, module, (note, may_object), &|other| {
        let comes_first = is_untrusted || rank(other) > rank(module);
        let stands = other.is(State::Running) || other.is(State::Pending) && comes_first;
        stands.then(|| other.image())
    })
}

/// Like [`admit`]. `rival` gives the image of each other module that must not be in conflict.
/// The conflicts that `note` itself declares count only with `may_object`.
pub(crate) fn admit_beside<'a>(
    thread: &'a Thread,
    module: &Module,
    (note, may_object): (Note<'a>, bool),
    rival: &dyn Fn(&'a Module) -> Option<&'a Image>,
) -> Outcome<'a> {
    if thread.modules().any_conflict() || note.has(Tag::Conflicts) {
        let others = thread
            .modules()
            .all()
            .filter(|other| other.id() != module.id());
        for other in others.filter_map(rival) {
            if may_object && conflicts(note, other.note())
                || !other.is_untrusted() && conflicts(other.note(), note)
            {
                return Err(fault!(Conflict, note.name(), other.name()));
            }
        }
    }
    let missing = match (thread.parts().objects(), thread.parts().settings()) {
        _ if note.has_deferred_work() && thread.parts().deferred().is_none() => "deferred calls",
        _ if note.has(Tag::Deferral) && thread.parts().jobs().is_none() => "tasks",
        (Some(part), _) => return (part.check_kinds)(thread, note),
        (None, _) if note.has_classes() => "objects",
        (None, None) if note.has(Tag::Setting) => "settings",
        _ => return Ok(()),
    };
    Err(fault!(MissingPart, note.name(), missing))
}

fn provide_state(
    thread: &Thread,
    module: &Module,
    kind: StateKind,
    which: StateOf,
) -> Outcome<'static> {
    if !thread.gate().has_state(module.id(), kind) {
        let block = allocate_state(thread, thread.allocator_for(module.id()), module, which)?;
        thread.gate().set_state(module.id(), kind, block);
    }
    Ok(())
}

/// Gives a module the memory and the rows that it needs in order to run, unless it has them.
pub(crate) fn provide<'a>(thread: &'a Thread, module: &'a Module) -> Outcome<'a> {
    let functions = thread.functions();
    let allocator = thread.allocator_for(module.id());
    if let Some(part) = thread.parts().settings()
        && module.settings().get().is_empty()
    {
        let values = (part.build)(thread, allocator, module.note())?;
        module.settings().replace(values);
    }
    provide_state(thread, module, StateKind::Shared, StateOf::Shared)?;
    provide_state(thread, module, StateKind::Local, StateOf::Local)?;
    functions
        .publish(allocator, module, run_nothing)
        .map_err(|fault| {
            if module.image().is_addon() {
                thread.plan(module).set_turn(Turn::Refused);
            }
            thread.message().about(module.name(), fault)
        })
}

/// Starts a module whose dependencies are running, or else undoes the steps that completed.
pub(crate) fn start<'a>(thread: &'a Thread, module: &'a Module) -> Outcome<'a> {
    let mut attempt = || try_start(thread, module).inspect_err(|_| tear_down(thread, module));
    let outcome = match thread.parts().settings() {
        Some(part) => (part.retry_without_refused)(&mut attempt),
        None => attempt(),
    };
    module.image().announce(false, thread.config());
    outcome?;
    thread.modules().add_running(module);
    module.count_start();
    report::set_state(thread, module, State::Running);
    Ok(())
}

fn try_start<'a>(thread: &'a Thread, module: &'a Module) -> Outcome<'a> {
    let epoch = unique::epoch().ok_or_else(|| fault!(TooManyStarts, module.name()))?;
    admit(thread, module, module.note())?;
    provide(thread, module)?;
    if let Some(addons) = thread.addons().filter(|_| module.image().is_addon()) {
        (addons.open)(thread, module)?;
    }
    folders::prepare(thread, module)?;
    thread.functions().connect(module, &|function| {
        if timing::is_on(thread) {
            function.set_timed();
        }
        thread.gate().own_handler(function)
    });
    let own = thread.context(module);
    own.point_to_settings(module.settings().get());
    report::set_state(thread, module, State::Starting);
    backend::announce(thread, own, Lifecycle::Starting)?;
    if let Some(part) = thread.parts().settings() {
        (part.announce)(thread, module)?;
    }
    call::module_hook(thread, module, Hook::Startup)?;
    attach(thread, module, epoch)?;
    backend::announce(thread, own, Lifecycle::Started)
}

/// Builds the local state of a module whose shared state is built, and opens it to calls on this
/// thread. After an error, [`detach`] undoes the steps that completed.
pub(crate) fn attach(thread: &Thread, module: &Module, epoch: u32) -> Outcome<'static> {
    let own = thread.context(module);
    own.mark(abi::HAS_SHARED, true);
    own.point_to_settings(module.settings().get());
    provide_state(thread, module, StateKind::Local, StateOf::Local)?;
    call::module_hook(thread, module, Hook::LocalStartup)?;
    own.mark(abi::HAS_LOCAL, true);
    own.set_epoch(epoch);
    request::join(thread, module)
}

pub(crate) fn detach(thread: &Thread, module: &Module) {
    let own = thread.context(module);
    request::leave(thread, module);
    own.set_epoch(0);
    revoke(thread, module.id(), false);
    if own.mark(abi::HAS_LOCAL, false) {
        call::teardown_hook(thread, own, module.note().records(), Hook::LocalShutdown);
    }
    thread.gate().set_state(module.id(), StateKind::Local, None);
}

/// Ends what a module registered, and the objects of its classes; with `held`, also those that it
/// holds. An instance ends only with its own module.
#[inline(never)]
pub(crate) fn revoke(thread: &Thread, module: ModuleId, held: bool) {
    let parts = thread.parts();
    if thread.gate().is_main() && module != ModuleId::HOST {
        parts
            .jobs()
            .inspect(|part| (part.end)(thread, &|owner| owner.module() == module, held));
        parts
            .events()
            .inspect(|part| (part.end)(thread, &|owner, _| owner == module));
        parts.overrides().inspect(|end| end(thread, module));
    }
    if let Some(part) = parts.objects() {
        (part.end)(thread, &|object| {
            object.module() == module || held && object.holder() == module && !object.is_instance()
        });
    }
}

/// Undoes exactly the steps of a start that completed, and frees what was provided.
#[inline(never)]
pub(crate) fn tear_down(thread: &Thread, module: &Module) {
    let own = thread.context(module);
    let _ = backend::announce(thread, own, Lifecycle::Stopping);
    detach(thread, module);
    if own.mark(abi::HAS_SHARED, false) {
        call::teardown_hook(thread, own, module.note().records(), Hook::Shutdown);
    }
    let _ = backend::announce(thread, own, Lifecycle::Stopped);
    folders::release(thread, module);
    revoke(thread, module.id(), true);
    thread.functions().withdraw(module);
    module.set_wind_down(WindDown::No);
    own.point_to_settings(&[]);
    if let Some(part) = thread.parts().settings() {
        (part.forget)(thread, module.id());
    }
    module.settings().replace(None);
    thread
        .gate()
        .set_state(module.id(), StateKind::Shared, None);
}

/// Stops a running module, and leaves its code open.
pub(crate) fn stop(thread: &Thread, module: &Module) {
    report::set_state(thread, module, State::Stopping);
    tear_down(thread, module);
    thread.modules().remove_running(module);
    report::set_state(thread, module, State::Stopped);
}

/// Stops modules, last started first, until `count` are left.
pub(crate) fn stop_down_to(thread: &Thread, count: usize) {
    while let Some(module) = thread.modules().running().skip(count).next_back() {
        stop(thread, module);
    }
}

/// Ends the open request and the host's objects, and stops every module.
pub(crate) fn stop_all(thread: &Thread) {
    request::abort(thread);
    revoke(thread, ModuleId::HOST, true);
    stop_down_to(thread, 0);
    if let Some(part) = thread.jobs_part() {
        thread.tables().jobs().set_stop_deadline(None);
        (part.finish)(thread);
    }
}

/// Succeeds if the modules that the plan halts, and the objects that `also` picks, have finished
/// their work. If not, they begin to. With `is_final`, they do so even while others are.
pub(crate) fn wind_down(
    thread: &Thread,
    also: &dyn Fn(&Object) -> bool,
    is_final: bool,
) -> Outcome<'static> {
    linked::WIND_DOWN.set();
    thread
        .deferred_part()
        .map_or(Ok(()), |part| (part.wind_down)(thread, also, is_final))
}

/// Records why a module does not run, and turns to its next candidate if it has one.
pub(crate) fn fail(thread: &Thread, module: &Module, kind: ErrorKind, text: &dyn Display) {
    let state = match kind {
        ErrorKind::Quarantined => State::Quarantined,
        _ => State::Failed,
    };
    fail_as(thread, module, state, Reason::new(kind, 0), text);
}

/// Like [`fail`], in any state of failure.
#[inline(never)]
pub(super) fn fail_as(
    thread: &Thread,
    module: &Module,
    state: State,
    reason: Reason,
    text: &dyn Display,
) {
    let plan = thread.plan(module);
    tear_down(thread, module);
    let kept = Block::text(thread.allocator(), reason, text);
    // A reason that the arena cannot keep for later is told now.
    module.set_reason(kept.inspect_err(|_| report::log_error(thread, text)).ok());
    if plan.turn() != Turn::Refused {
        plan.set_turn(Turn::Tried);
    }
    report::set_state(thread, module, state);
    // A halted module keeps its code, for a rollback.
    if let Some(addons) = thread.addons().filter(|_| !plan.is_halted()) {
        (addons.fall_back)(thread, module);
    }
}

/// Starts a module, or records why it does not run.
pub(crate) fn start_or_fail(thread: &Thread, module: &Module) {
    match start(thread, module) {
        Ok(()) => thread.plan(module).set_turn(Turn::Tried),
        Err(fault) => {
            let error = thread.message().explain(fault);
            fail(thread, module, error.kind(), &error);
        }
    }
}

/// Frees a module's row, and stops it first if it runs.
#[inline(never)]
pub(crate) fn remove(thread: &Thread, module: &Module) {
    if module.is(State::Running) {
        stop(thread, module);
    }
    tear_down(thread, module);
    thread.modules().remove(module);
}

/// Gives a built-in or an add-on a row, where it waits to be started.
pub(crate) fn register<'a: 'i, 'i>(
    thread: &'a Thread,
    image: &'i Image,
) -> Outcome<'i, &'a Module> {
    let module = thread.modules().add(image)?;
    thread.plan(module).reset(Before::Absent);
    Ok(module)
}
