//! The first start of a registry, and its end.

use super::{keys, lifecycle, operation, resolve};
use crate::declare::core_keys::{EXTENSION, REQUIRED};
use crate::declare::state::State;
use crate::engine::run::parts::Report;
use crate::engine::run::thread::{Condition, Thread};
use crate::engine::tables::modules::{Module, ModuleId};
use crate::fault::{Fault, Outcome, fault};
use crate::linked;

pub(crate) fn no_source(request: &str) -> Fault<'_> {
    fault!(NoSource, request)
}

/// Starts the built-ins, the configuration's add-ons, and the add-ons in `wanted`. If one of the
/// last or a `required` module fails, all stop again.
pub(crate) fn boot<'a>(thread: &'a Thread, wanted: &[&'a str], report: Report<'_>) -> Outcome<'a> {
    start_all(thread, wanted, report).inspect_err(|_| lifecycle::stop_all(thread))
}

fn start_all<'a>(thread: &'a Thread, wanted: &[&'a str], report: Report<'_>) -> Outcome<'a> {
    for module in thread.modules().in_state(State::Stopped) {
        module.set_state(State::Pending);
    }
    if let Some(addons) = thread.addons() {
        (addons.stage_all)(thread, wanted, report)?;
    } else {
        let is_absent = |name: &&str| thread.modules().find(name).is_none();
        if linked::HOST_KEYS.is_set() {
            for name in thread.entries().all(&EXTENSION).filter(is_absent) {
                report(&no_source(name).into());
            }
        }
        if let Some(name) = wanted.iter().copied().find(is_absent) {
            return Err(no_source(name));
        }
    }
    resolve::start_pending(thread);
    let have_wanted = operation::all_run(thread, &|module| thread.plan(module).is_wanted());
    let fatal = first_lacking(thread).filter(|_| have_wanted.is_ok());
    operation::report_failures(thread, fatal, report);
    if let Some(addons) = thread.addons() {
        (addons.note_refusals)(thread);
    }
    if let Some(part) = thread.parts().objects() {
        (part.start_instances)(thread, report);
    }
    if thread.parts().settings().is_some() && linked::CONFIGURATION.is_set() {
        keys::check(thread, &mut |_, error| report(error));
    }
    have_wanted?;
    operation::check_required(thread)
}

/// The first `required` module that does not run, if it is in the table.
fn first_lacking(thread: &Thread) -> Option<ModuleId> {
    let mut required = linked::HOST_KEYS
        .guard(Some(thread.entries()))?
        .all(&REQUIRED)
        .map_while(|name| thread.modules().find(name));
    required
        .find(|module| !module.is(State::Running))
        .map(Module::id)
}

/// Lets go of all that the host has lent, and of the calls that it waits for.
fn forget_host(thread: &Thread) {
    thread.hooks().forget();
    if let Some(part) = thread.jobs_part() {
        (part.end)(thread, &|owner| owner.module() == ModuleId::HOST, true);
    }
}

/// Stops every module once each has finished its work.
pub(crate) fn stop(thread: &Thread) -> Outcome<'_> {
    thread
        .modules()
        .running()
        .for_each(|module| thread.plan(module).halt());
    lifecycle::wind_down(thread, &|_| false, true)?;
    lifecycle::stop_all(thread);
    Ok(())
}

/// Stops every module and gives back every add-on, for good. It does so from any state, also
/// from the middle of an operation that a panic cut short. No callback is running.
pub(crate) fn end(thread: &Thread) {
    let _host = thread.gate().hold();
    if thread.condition() != Condition::Sound {
        forget_host(thread);
    }
    thread.set_condition(Condition::Changing);
    // A module that was in the middle of its start is not among the running.
    for module in thread.modules().in_state(State::Starting) {
        lifecycle::tear_down(thread, module);
    }
    lifecycle::stop_all(thread);
    for module in thread.modules().by_row() {
        lifecycle::remove(thread, module);
    }
    thread.set_condition(Condition::Ended);
}
