//! Switching any set of modules, and the configuration, as one operation.
//!
//! All that can be checked or opened is so while the old modules serve. [`Switch`] does the rest.

use super::changes::Changes;
use super::operation::{self, Operation};
use super::switch::{self, Switch};
use super::{lifecycle, load, reconfigure};
use crate::declare::state::State;
use crate::engine::addons::stage;
use crate::engine::run::thread::Thread;
use crate::engine::tables::plan::{Asked, Before, Need};
use crate::error::Error;
use crate::fault::{Outcome, fault};
use crate::linked;

pub(crate) fn apply(operation: &mut Operation<'_>, changes: &mut Changes<'_>) -> Result<(), Error> {
    let thread = operation.get();
    operation::between_requests(thread)?;
    let mut switch = Switch::default();
    if let Some(read) = linked::RECONFIGURE.guard(changes.read.as_mut()) {
        switch.other_config = Some(reconfigure::swap_in(thread, changes.keep, *read)?);
        switch.is_amendment = changes.keep.is_some();
    }
    operation::step(operation, |thread| plan(thread, changes, &switch))
        .inspect_err(|_| switch.abandon(thread))?;
    match &mut changes.between {
        Some(between) => switch.run(operation, *between),
        None => switch.run(operation, &mut |_| Ok(())),
    }?;
    let is_reconfigured = switch.replaced_config().is_some();
    let is_amended = switch.old_config().is_some() && switch.is_amendment;
    drop(switch);
    commit(operation.get());
    if is_reconfigured {
        operation.sweep();
        reconfigure::retry_failed(operation.get());
    } else if is_amended {
        load::start_skipped(operation.get());
    }
    operation::follow_up(operation.get());
    Ok(())
}

/// Decides which modules stay, which halt, and which get another version.
fn plan<'a>(thread: &'a Thread, changes: &'a Changes<'_>, switch: &'a Switch) -> Outcome<'a> {
    let versions = &switch.versions;
    for name in changes.reload {
        let module = load::addon(thread, name)?;
        thread.plan(module).ask(Asked::Start);
        if (module.is(State::Running) || switch.is_amendment) && versions.of(module).is_none() {
            versions.fetch(thread, module, Default::default())?;
        }
    }
    stage::provide_for_built_ins(thread);
    for request in changes.load {
        let module = stage::by_request(thread, request, None)?;
        thread.plan(module).ask(Asked::Load);
    }
    for name in changes.unload {
        let plan = thread.plan(load::addon(thread, name)?);
        if plan.is_wanted() {
            return Err(fault!(StartedAndUnloaded, *name));
        }
        plan.ask(Asked::Unload);
        plan.halt();
    }
    match switch.replaced_config() {
        Some(old) => reconfigure::plan(thread, old, versions)?,
        None => thread
            .modules()
            .all()
            .for_each(|module| _ = thread.plan(module).raise(Need::Kept)),
    }
    versions.check(thread)?;
    switch::halt_dependents(thread)?;
    versions.open(thread)
}

/// Keeps what the host loaded, and frees the rows of what it unloaded or no longer needs.
fn commit(thread: &Thread) {
    for module in thread.modules().by_row() {
        let plan = thread.plan(module);
        if plan.asked() == Asked::Load {
            module.set_manual();
        } else if plan.need() < Need::Kept
            && plan.before() != Before::Absent
            && !module.is(State::Running)
        {
            lifecycle::remove(thread, module);
        }
    }
}
