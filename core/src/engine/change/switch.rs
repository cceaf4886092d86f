//! Halting modules and resuming them with other code or another configuration, or going back.

use super::operation::{self, Operation};
use super::rollback::{Rollback, Versions};
use super::{instances, lifecycle, resolve};
use crate::declare::dependency::Relation;
use crate::declare::state::State;
use crate::engine::run::objects;
use crate::engine::run::thread::Thread;
use crate::engine::tables::config::Entries;
use crate::engine::tables::modules::Module;
use crate::engine::tables::objects::Object;
use crate::engine::tables::plan::{Before, Need};
use crate::error::{Error, ErrorKind};
use crate::fault::{Outcome, Subject};
use crate::memory::reserve::{Reserve, Stage};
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
        };
        user.image()
            .dependencies()
            .any(|need| need.relation != Relation::Conflicts && is_used(need.name))
            || thread
                .tables()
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
            let holder = thread
                .modules()
                .try_get(object.holder())
                .map_or("the host", Module::name);
            write!(
                f,
                " {} (held by {})",
                objects::class_name(thread, object),
                Subject::Text(holder)
            )
        })
    });
    match held.clone().next() {
        Some(_) => Err(thread.message().word(
            ErrorKind::Busy,
            format_args!("objects are in use:{list}: drop them first"),
        )),
        None => Ok(()),
    }
}

/// Extends the plan to all that rely on a halted module.
pub(super) fn halt_dependents(thread: &Thread) -> Outcome<'static> {
    for module in thread
        .modules()
        .running()
        .filter(|module| thread.plan(module).is_halted())
    {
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
}

impl Switch {
    /// Whether the configuration says anything else about an instance than it did.
    fn is_changed(&self, thread: &Thread, name: &str) -> bool {
        self.other_config
            .as_ref()
            .is_some_and(|old| !old.agrees_on(thread.entries(), name))
    }

    /// Takes back the plan, before anything has stopped.
    pub(super) fn abandon(&self, thread: &Thread) {
        operation::undo_starts(thread, thread.modules().running().len(), &|_| false);
        self.other_config
            .as_ref()
            .inspect(|old| old.swap(thread.entries()));
    }

    /// Halts, resumes, and then commits or rolls back.
    pub(super) fn run(&self, operation: &mut Operation<'_>) -> Result<(), Error> {
        let thread = operation.get();
        let is_changed =
            |object: &Object| object.is_instance() && self.is_changed(thread, object.name());
        lifecycle::wind_down(thread, &is_changed, false).inspect_err(|_| self.abandon(thread))?;
        let rollback =
            Rollback::reserve(thread, &is_changed).inspect_err(|_| self.abandon(thread))?;
        let mut scratch = rollback.scratch(thread);
        let result = operation.with_reserve(|operation, reserve| {
            let scratch = scratch
                .as_mut()
                .map_or(&mut [][..], |block| block.tail_mut());
            self.halt_and_resume(operation, reserve, &rollback, scratch)
        });
        operation.get().tables().leftovers().clear_handovers();
        instances::forget_undeclared(operation.get());
        result
    }

    fn halt_and_resume(
        &self,
        operation: &mut Operation<'_>,
        reserve: &Reserve<'_>,
        rollback: &Rollback,
        scratch: &mut [u8],
    ) -> Result<(), Error> {
        let halted = operation::step(operation, |thread| rollback.halt(thread, scratch));
        operation.sweep();
        reserve.enter(Stage::Lending);
        let thread = operation.get();
        let running = thread.modules().running().len();
        thread.objects().mark();
        let cause = match halted {
            Ok(()) => {
                self.versions.exchange(thread);
                let Err(cause) = self.resume(thread, rollback) else {
                    return Ok(());
                };
                let is_new = |object: &Object| {
                    object.is_instance() && thread.objects().is_recent(object.handle())
                };
                thread
                    .parts()
                    .objects()
                    .inspect(|part| (part.end)(thread, &is_new));
                operation::undo_starts(thread, running, &|_| false);
                self.versions.exchange(thread);
                cause
            }
            Err(cause) => cause,
        };
        self.abandon(thread);
        operation.sweep();
        reserve.enter(Stage::Returning);
        let what = Subject::Text(if self.other_config.is_some() {
            "configuration"
        } else {
            "version"
        });
        Err(match rollback.restore(operation.get()) {
            Ok(()) => Error::new(
                cause.kind(),
                format_args!("{cause}; the old {what} is running again"),
            ),
            Err(second) => Error::new(
                cause.kind(),
                format_args!("{cause}; the old {what} failed too: {second}"),
            ),
        })
    }

    /// Starts all that must run for the switch to count.
    fn resume(&self, thread: &Thread, rollback: &Rollback) -> Result<(), Error> {
        let must_run = |module: &Module| match thread.plan(module).before() {
            Before::Halted => thread.plan(module).need() >= Need::Kept,
            before => before == Before::Absent,
        };
        let is_new = |name: &str| {
            self.other_config
                .as_ref()
                .is_some_and(|old| old.declaration(name).is_none())
        };
        let needed_instances = || {
            thread
                .entries()
                .instances()
                .filter(|name| rollback.has_instance(name) || is_new(name))
        };
        for module in thread.modules().all().filter(|module| must_run(module)) {
            module.set_state(State::Pending);
        }
        if self.other_config.is_some() {
            // These may have failed before. If they cannot be tried, they keep their reasons.
            let optional = thread
                .modules()
                .by_row()
                .filter(|module| must_run(module))
                .flat_map(|module| module.image().dependencies());
            let optional = optional
                .filter(|need| need.relation == Relation::Optional)
                .map(|need| need.name);
            let named = optional
                .chain(thread.entries().all("required"))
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
        let explain = |fault| thread.message().explain(fault);
        operation::all_run(thread, &must_run).map_err(explain)?;
        if self.other_config.is_some() {
            operation::check_required(thread).map_err(explain)?;
        }
        thread.parts().objects().map_or(Ok(()), |part| {
            needed_instances().try_for_each(|name| (part.start_instance)(thread, name))
        })
    }
}
