//! An operation: one change of the set of running modules.
//!
//! It plans while everything still runs, then halts, resumes, and commits or rolls back. One that
//! only starts modules needs no halt, and rolls back by stopping them again.

use super::lifecycle;
use crate::declare::core_keys::REQUIRED;
use crate::declare::state::State;
use crate::engine::run::parts::Report;
use crate::engine::run::thread::{Condition, Thread, busy};
use crate::engine::run::{call, folders, lookup, report};
use crate::engine::tables::modules::{Module, ModuleId};
use crate::engine::tables::plan::{Before, Turn};
use crate::error::Error;
use crate::fault::{Outcome, fault};
use crate::linked;
use crate::memory::exclusive::Exclusive;

/// The right to change a registry. It lends the thread, and frees retired memory between loans.
pub(crate) type Operation<'a> = Exclusive<'a, Thread>;

pub(crate) type Work<'w> = &'w mut dyn FnMut(&mut Operation<'_>) -> Result<(), Error>;

/// Runs `work` between calls, with the thread marked as the host's. It starts and stops nothing.
#[inline(never)]
pub(crate) fn amend(
    operation: &mut Operation<'_>,
    thread: &Thread,
    work: Work<'_>,
) -> Result<(), Error> {
    if thread.gate().is_busy() {
        return Err(busy().into());
    } else if thread.condition() != Condition::Sound {
        return Err(fault!(Unchangeable).into());
    }
    thread.set_condition(Condition::Changing);
    let result = call::as_host(thread, || {
        let result = work(operation);
        if let Some(monitor) = thread.hooks().monitor() {
            monitor.configure(thread.config());
        }
        result
    });
    operation.sweep();
    thread.set_condition(Condition::Sound);
    result
}

/// Runs `work` with a fresh plan, and then forgets what only it needed.
#[inline(never)]
pub(crate) fn run(operation: &mut Operation<'_>, work: Work<'_>) -> Result<(), Error> {
    let thread = operation.get();
    thread.tables().plan().begin(thread.modules());
    let result = work(operation);
    let thread = operation.get();
    for module in thread.modules().by_row() {
        if thread.plan(module).turn() == Turn::Refused {
            lifecycle::remove(thread, module);
        } else if module.is(State::Pending) {
            lifecycle::tear_down(thread, module);
        } else if module.has_failed() {
            module.image().close();
        } else {
            module.set_reason(None);
        }
    }
    folders::confirm(thread);
    result
}

/// Runs a step of an operation that frees nothing in between, and words its failure.
pub(crate) fn step<'a>(
    operation: &'a Operation<'_>,
    work: impl FnOnce(&'a Thread) -> Outcome<'a>,
) -> Result<(), Error> {
    let thread = operation.get();
    work(thread).map_err(|fault| thread.message().explain(fault))
}

/// The failure of the first module that `is_needed` picks and that does not run. One that failed
/// by itself comes before those that were skipped for it.
pub(crate) fn all_run<'a>(thread: &'a Thread, is_needed: &dyn Fn(&Module) -> bool) -> Outcome<'a> {
    let missing = thread
        .modules()
        .all()
        .filter(|module| is_needed(module) && !module.is(State::Running));
    missing
        .min_by_key(|module| module.is(State::Skipped))
        .map_or(Ok(()), |module| Err(module.fault()))
}

pub(crate) fn check_required(thread: &Thread) -> Outcome<'_> {
    if !linked::HOST_KEYS.is_set() {
        return Ok(());
    }
    for name in thread.entries().all(&REQUIRED) {
        let fault = match lookup::module(thread, name) {
            Ok(module) if module.is(State::Running) => continue,
            Ok(module) => module.fault(),
            Err(fault) => fault,
        };
        return Err(thread.message().about("required", fault));
    }
    Ok(())
}

/// Tells of the modules that failed in this operation, but for those whose failure is its own: the
/// wanted ones, and `fatal`.
pub(crate) fn report_failures(thread: &Thread, fatal: Option<ModuleId>, report: Report<'_>) {
    for module in thread.modules().all().filter(|module| module.has_failed()) {
        let plan = thread.plan(module);
        if plan.turn() != Turn::Unseen && !plan.is_wanted() && fatal != Some(module.id()) {
            report(&module.fault().into());
        }
    }
}

/// Ends an operation that has completed: logs what failed beside it, and starts the instances
/// that were waiting.
pub(crate) fn follow_up(thread: &Thread) {
    let log = &mut |error: &Error| report::log_error(thread, error);
    report_failures(thread, None, log);
    if let Some(part) = thread.parts().objects() {
        (part.start_instances)(thread, log);
    }
}

/// Stops what was started on top of the first `running` modules. Each that was idle is so again,
/// and each add-on that the operation brought in goes, unless `stays` picks it.
pub(crate) fn undo_starts(thread: &Thread, running: usize, stays: &dyn Fn(&Module) -> bool) {
    lifecycle::stop_down_to(thread, running);
    for module in thread.modules().by_row() {
        let plan = thread.plan(module);
        match plan.before() {
            Before::Absent if !stays(module) => lifecycle::remove(thread, module),
            Before::Idle(state) if !module.has_failed() && !module.is(state) => {
                lifecycle::tear_down(thread, module);
                plan.reset(Before::Idle(state));
                report::set_state(thread, module, state);
            }
            _ => {}
        }
    }
}

pub(crate) fn between_requests(thread: &Thread) -> Outcome<'static> {
    match thread.request().is_open() {
        true => Err(fault!(InsideRequest)),
        false => Ok(()),
    }
}
