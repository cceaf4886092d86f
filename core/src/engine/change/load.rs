//! Loading, retrying and unloading one add-on.
//!
//! These stop nothing that must start again. So they take a shorter way than `apply`, and a host
//! that uses only them links no rollback.

use super::{lifecycle, operation, resolve, switch};

use crate::declare::state::State;
use crate::engine::addons::stage;
use crate::engine::run::lookup;
use crate::engine::run::thread::Thread;
use crate::engine::tables::modules::Module;
use crate::engine::tables::plan::{Asked, Before, Turn};
use crate::fault::{Outcome, Subject, fail, fault};
use crate::text::{Show, cut};
use core::fmt;

pub(crate) fn load<'a>(thread: &'a Thread, request: &'a str) -> Outcome<'a> {
    stage::provide_for_built_ins(thread);
    let module = stage::by_request(thread, request, None)?;
    module.set_manual();
    bring_up(thread, module, &|| Ok(()))
}

/// Tries again to start a module, an instance with its module, or a configured file that was refused.
pub(crate) fn retry<'a>(thread: &'a Thread, name: &'a str) -> Outcome<'a> {
    let mut refusals = thread.leftovers().refusals();
    let is_refused = refusals.any(|(request, _)| request == name);
    if is_refused && thread.modules().find(name).is_none() {
        return bring_up(thread, stage::by_request(thread, name, None)?, &|| Ok(()));
    }
    let declared = thread
        .entries()
        .declaration(name)
        .zip(thread.parts().objects());
    let Some((entry, part)) = declared.filter(|_| thread.modules().find(name).is_none()) else {
        return bring_up(thread, lookup::module(thread, name)?, &|| Ok(()));
    };
    let start =
        || (part.start_instance)(thread, name).map_err(|error| thread.message().record(error));
    match stage::require(thread, cut(entry.value, b'.').0) {
        // If the module cannot run, the instance's reason says why.
        Ok(module) => match bring_up(thread, module, &start) {
            Err(_) if module.has_failed() => start(),
            outcome => outcome,
        },
        Err(_) => start(),
    }
}

/// Starts `module` with what it needs and runs `then`, or stops again all that this started.
pub(crate) fn bring_up<'a>(
    thread: &'a Thread,
    module: &'a Module,
    then: &dyn Fn() -> Outcome<'a>,
) -> Outcome<'a> {
    let running = thread.modules().running().len();
    thread.plan(module).ask(Asked::Start);
    let outcome = resolve::queue(thread, module).and_then(|()| {
        resolve::start_pending(thread);
        if module.is(State::Running) {
            then()
        } else {
            Err(module.fault())
        }
    });
    if outcome.is_ok() {
        start_skipped(thread);
        operation::follow_up(thread);
        return outcome;
    }
    // A refused file leaves no trace. Otherwise what failed stays listed, with its reason.
    let is_refused = thread.plan(module).turn() == Turn::Refused;
    thread.message().aside(&mut || {
        operation::undo_starts(thread, running, &|other| other.has_failed() && !is_refused);
        // Built-ins that were added start with the next load, whatever becomes of that.
        resolve::start_pending(thread);
    });
    outcome
}

/// Starts the modules that were skipped for want of one that runs now.
pub(super) fn start_skipped(thread: &Thread) {
    let is_due = |module: &&Module| {
        let needs = || {
            module
                .image()
                .requirements()
                .map(|name| thread.modules().find(name))
        };
        let runs = |other: Option<&Module>| other.is_some_and(|other| other.is(State::Running));
        let is_new = |other: &Module| thread.plan(other).before() != Before::Running;
        // A dependency that is absent may have been removed again by a load that failed.
        let worth_loading = needs().flatten().any(is_new)
            && needs().flatten().all(|other| other.is(State::Running));
        module.is(State::Skipped)
            && thread.plan(module).turn() == Turn::Unseen
            && (needs().all(runs) || worth_loading)
    };
    while let Some(module) = thread.modules().all().find(is_due) {
        if resolve::queue(thread, module).is_ok() {
            resolve::start_pending(thread);
        }
    }
}

pub(crate) fn addon<'a>(thread: &'a Thread, name: &'a str) -> Outcome<'a, &'a Module> {
    let module = lookup::module(thread, name)?;
    if module.image().is_addon() {
        return Ok(module);
    }
    Err(fault!(BuiltIn, module.name()))
}

/// Unloading takes no memory, so nothing can fail once the add-on has begun to stop.
pub(crate) fn unload<'a>(thread: &'a Thread, name: &'a str) -> Outcome<'a> {
    let module = addon(thread, name)?;
    if switch::dependents(thread, module).next().is_some() {
        let names = Show(|f: &mut fmt::Formatter<'_>| {
            switch::dependents(thread, module)
                .try_for_each(|user| write!(f, " {}", Subject::Text(user.name())))
        });
        let name = Subject::Text(module.name());
        return Err(fail!(thread.message(), StillUsed, name, names));
    }
    thread.plan(module).halt();
    switch::check_unheld(thread)?;
    lifecycle::wind_down(thread, &|_| false, false)?;
    lifecycle::remove(thread, module);
    Ok(())
}
