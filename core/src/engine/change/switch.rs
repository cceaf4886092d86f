//! Halting modules and resuming them with other code or another configuration, or going back.

use super::changes::{Between, Direction};
use super::operation::{self, Operation};
use super::rollback::Rollback;
use super::versions::Versions;
use super::{instances, lifecycle, resolve};
use crate::declare::core_keys::REQUIRED;
use crate::declare::dependency::Relation;
use crate::declare::state::State;
use crate::engine::run::objects;
use crate::engine::run::thread::Thread;
use crate::engine::tables::config::Entries;
use crate::engine::tables::modules::Module;
use crate::engine::tables::objects::Object;
use crate::engine::tables::plan::{Before, Need};
use crate::error::Error;
use crate::fault::{Outcome, Subject, fail};
use crate::linked;
use crate::memory::reserve::Stage;
use crate::text::Show;
use core::fmt;

/// The running modules that rely on `used`, and so must stop before it.
pub(super) fn dependents<'a>(
    thread: &'a Thread,
    used: &'a Module,
) -> impl Iterator<Item = &'a Module> {
    let relies = move |user: &&Module| {
        let is_used = |name| {
            thread
                .modules()
                .find(name)
                .is_some_and(|other| other.id() == used.id())
                && !user.image().only_follows(thread.config(), name)
        };
        user.image()
            .dependencies()
            .any(|need| need.relation != Relation::Conflicts && is_used(need.name))
            || thread
                .overrides()
                .all()
                .any(|over| over.owner() == user.id() && over.target() == used.id())
    };
    thread
        .modules()
        .running()
        .skip_while(|other| other.id() != used.id())
        .skip(1)
        .filter(relies)
}

/// Refuses to halt the planned modules while anyone else holds one of their objects.
pub(super) fn check_unheld(thread: &Thread) -> Outcome<'static> {
    let plan = thread.tables().plan();
    let held = thread.objects().live().filter(|object| {
        !object.is_instance() && plan.is_halted(object.module()) && !plan.is_halted(object.holder())
    });
    let list = Show(|f: &mut fmt::Formatter<'_>| {
        held.clone().try_for_each(|object| {
            let holder = thread.modules().try_get(object.holder());
            let holder = Subject::Text(holder.map_or("the host", Module::name));
            let class = objects::class_name(thread, object);
            write!(f, " {class} (held by {holder})")
        })
    });
    match held.clone().next() {
        Some(_) => Err(fail!(thread.message(), ObjectsInUse, list)),
        None => Ok(()),
    }
}

/// Extends the plan to all that rely on a halted module.
pub(super) fn halt_dependents(thread: &Thread) -> Outcome<'static> {
    for module in thread.halted() {
        dependents(thread, module).for_each(|user| thread.plan(user).halt());
    }
    check_unheld(thread)
}

/// What changes. The plan says which modules halt, and those that it keeps resume.
#[derive(Default)]
pub(super) struct Switch {
    pub(super) versions: Versions,
    /// If the configuration changes: the one that is not in the table. That is first the old one.
    pub(super) other_config: Option<Entries>,
    /// The configuration changes only in lines that concern the add-ons which the switch names.
    pub(super) is_amendment: bool,
}

impl Switch {
    /// The old configuration, until a rollback has put it back.
    pub(super) fn old_config(&self) -> Option<&Entries> {
        linked::RECONFIGURE.guard(self.other_config.as_ref())
    }

    /// The old configuration, if it is replaced whole.
    pub(super) fn replaced_config(&self) -> Option<&Entries> {
        self.old_config().filter(|_| !self.is_amendment)
    }

    /// Takes back the plan, before anything has stopped.
    pub(super) fn abandon(&self, thread: &Thread) {
        operation::undo_starts(thread, thread.modules().running().len(), &|_| false);
        self.old_config().inspect(|old| old.swap(thread.entries()));
    }

    /// Halts, resumes, and then commits or rolls back.
    pub(super) fn run(
        &self,
        operation: &mut Operation<'_>,
        between: Between<'_>,
    ) -> Result<(), Error> {
        let thread = operation.get();
        let is_changed = |object: &Object| {
            let differs = |old: &Entries| !old.agrees_on(thread.entries(), object.name());
            object.is_instance() && self.old_config().is_some_and(differs)
        };
        let rollback = lifecycle::wind_down(thread, &is_changed, false)
            .and_then(|()| Rollback::reserve(thread, &is_changed))
            .inspect_err(|_| self.abandon(thread))?;
        let mut scratch = rollback.scratch(thread);
        let result = operation.with_reserve(|operation, reserve| {
            let scratch = scratch
                .as_mut()
                .map_or(&mut [][..], |block| block.tail_mut());
            let halted = operation::step(operation, |thread| rollback.halt(thread, scratch));
            operation.sweep();
            reserve.enter(Stage::Lending);
            operation.get().objects().mark();
            let Err(cause) =
                halted.and_then(|()| self.start_new(operation.get(), &rollback, between))
            else {
                return Ok(());
            };
            self.abandon(operation.get());
            operation.sweep();
            reserve.enter(Stage::Returning);
            Err(self.start_old(operation.get(), &rollback, &cause))
        });
        operation.get().leftovers().clear_handovers();
        instances::forget_undeclared(operation.get());
        result
    }

    /// Starts the new versions. If that fails, they have stopped and the rows have the old ones again.
    fn start_new(
        &self,
        thread: &Thread,
        rollback: &Rollback,
        between: Between<'_>,
    ) -> Result<(), Error> {
        let running = thread.modules().running().len();
        self.versions.exchange(thread);
        let resume = |()| {
            self.resume(thread, rollback)
                .map_err(|fault| thread.message().explain(fault))
        };
        let Err(cause) = between(Direction::Forward).and_then(resume) else {
            return Ok(());
        };
        if let Some(part) = thread.parts().objects() {
            (part.end)(thread, &|object| {
                object.is_instance() && thread.objects().is_recent(object.handle())
            });
        }
        operation::undo_starts(thread, running, &|_| false);
        self.versions.exchange(thread);
        Err(match between(Direction::Back) {
            Ok(()) => cause,
            Err(second) => Error::new(cause.kind(), format_args!("{cause}; going back: {second}")),
        })
    }

    /// Starts what was halted as it was, and gives the error of the whole switch.
    fn start_old(&self, thread: &Thread, rollback: &Rollback, cause: &Error) -> Error {
        let what = Subject::Text(
            self.replaced_config()
                .map_or("version", |_| "configuration"),
        );
        let outcome = rollback.restore(thread);
        let ending = Show(|f: &mut fmt::Formatter<'_>| match &outcome {
            Ok(()) => f.write_str("is running again"),
            Err(second) => write!(f, "failed too: {second}"),
        });
        Error::new(
            cause.kind(),
            format_args!("{cause}; the old {what} {ending}"),
        )
    }

    /// Starts all that must run for the switch to count.
    fn resume<'a>(&self, thread: &'a Thread, rollback: &Rollback) -> Outcome<'a> {
        let must_run = |module: &Module| {
            let plan = thread.plan(module);
            match plan.before() {
                Before::Absent => true,
                Before::Halted => plan.need() >= Need::Kept,
                Before::Idle(_) => plan.is_wanted(),
                Before::Running => false,
            }
        };
        let is_new = |name: &str| {
            self.old_config()
                .is_some_and(|old| old.declaration(name).is_none())
        };
        // An instance goes with a module that is unloaded.
        let has_module = |name: &str| {
            instances::module_of(thread, name)
                .is_none_or(|module| !thread.plan(module).is_unloaded())
        };
        let needed_instances = || {
            thread
                .entries()
                .instances()
                .filter(|name| (rollback.has_instance(name) || is_new(name)) && has_module(name))
        };
        for module in thread.modules().by_row().filter(|module| must_run(module)) {
            match thread.plan(module).before() {
                Before::Idle(_) => resolve::queue(thread, module)?,
                _ => module.set_state(State::Pending),
            }
        }
        if self.replaced_config().is_some() {
            // The modules below may have failed before. One that cannot be tried again keeps its reason.
            let optional = thread
                .modules()
                .by_row()
                .filter(|module| must_run(module))
                .flat_map(|module| module.image().dependencies())
                .filter(|need| need.relation == Relation::Optional)
                .map(|need| need.name);
            let named = optional
                .chain(thread.entries().all(&REQUIRED))
                .filter_map(|name| thread.modules().find(name));
            for module in named
                .chain(needed_instances().filter_map(|name| instances::module_of(thread, name)))
            {
                if thread.plan(module).need() >= Need::Kept {
                    let _ = resolve::queue(thread, module);
                }
            }
        }
        resolve::start_pending(thread);
        operation::all_run(thread, &must_run)?;
        if self.replaced_config().is_some() {
            operation::check_required(thread)?;
        }
        if let Some(part) = thread.parts().objects() {
            for name in needed_instances() {
                (part.start_instance)(thread, name)
                    .map_err(|error| thread.message().record(error))?;
            }
        }
        Ok(())
    }
}
