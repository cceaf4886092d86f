//! Winding down: letting the modules and objects that are about to stop finish their work.
//!
//! These units are marked, and then the loop runs on. Each has its drain hook started when its pending
//! calls are over, and so are those of all that depend on it. One wind-down is under way at a time.

use super::operation::Operation;
use super::switch::{self, Switch};
use crate::declare::core_keys::STOP_TIMEOUT;
use crate::declare::record::Record;
use crate::engine::run::thread::Thread;
use crate::engine::run::{complete, defer, dispatch, listen, lookup, report};
use crate::engine::tables::job::{Job, JobFailure, Kind};
use crate::engine::tables::listeners::Owner;
use crate::engine::tables::modules::{Module, WindDown};
use crate::engine::tables::objects::Object;
use crate::engine::tables::plan::Need;
use crate::error::Error;
use crate::fault::{Outcome, Subject, fault};
use crate::linked;

/// A module or an object.
#[derive(Clone, Copy)]
struct Unit<'a> {
    module: &'a Module,
    object: Option<&'a Object>,
}

impl<'a> Unit<'a> {
    /// Objects come before modules, and those before the modules that they depend on.
    fn all(thread: &'a Thread) -> impl Iterator<Item = Self> {
        let of_object = |object: &'a Object| Self {
            module: thread.modules().get(object.module()),
            object: Some(object),
        };
        let modules = thread.modules().running().rev().map(|module| Self {
            module,
            object: None,
        });
        thread.objects().live().map(of_object).chain(modules)
    }

    fn wind_down(self) -> WindDown {
        self.object
            .map_or(self.module.wind_down(), Object::wind_down)
    }

    fn mark(self, wind_down: WindDown) {
        match self.object {
            Some(object) => object.set_wind_down(wind_down),
            None => self.module.set_wind_down(wind_down),
        }
    }

    fn drain_hook(self, thread: &'a Thread) -> Option<Record<'a>> {
        match self.object {
            Some(object) => lookup::class_of(thread, object).1.records().drain_hook(),
            None => self.module.note().records().drain_hook(),
        }
    }

    /// Whether `job` is an open call or drain hook of this unit. A module awaits those of its objects too.
    fn awaits(self, job: &Job) -> bool {
        matches!(job.kind(), Kind::Call | Kind::Drain)
            && job.is_open()
            && !job.is_late()
            && job.owner().module() == self.module.id()
            && self
                .object
                .is_none_or(|object| object.handle() == job.owner().object())
    }

    fn has_work(self, thread: &Thread) -> bool {
        let mut jobs = thread.tables().jobs().all();
        jobs.any(|job| self.awaits(&job) && !is_orphan(thread, &job))
    }

    fn is_unfinished(self, thread: &Thread) -> bool {
        match self.wind_down() {
            WindDown::No => false,
            WindDown::Finishing => true,
            WindDown::Draining => self.has_work(thread),
        }
    }

    /// Whether something must finish before its drain hook may start.
    fn must_wait(self, thread: &'a Thread) -> bool {
        let comes_first = |other: &Self| match other.object {
            Some(_) => self.object.is_none() && other.module.id() == self.module.id(),
            None => {
                switch::dependents(thread, self.module).any(|user| user.id() == other.module.id())
            }
        };
        self.has_work(thread)
            || Self::all(thread).any(|other| other.is_unfinished(thread) && comes_first(&other))
    }

    fn drain(self, thread: &Thread) {
        self.mark(WindDown::Draining);
        let owner = Owner::new(self.module.id(), self.object.map_or(0, Object::handle));
        if let Some(hook) = self.drain_hook(thread)
            && let Err(fault) = defer::drain(thread, owner, hook)
        {
            let fault = thread.message().about(self.module.name(), fault);
            report::log_failure(thread, self.module.id(), fault);
        }
    }
}

/// Whether `job` is a call whose client has finished winding down, and so has no use for the result.
fn is_orphan(thread: &Thread, job: &Job) -> bool {
    let client = job.client().module();
    let is_draining = || {
        thread.tables().jobs().all().any(|other| {
            other.kind() == Kind::Drain && other.is_open() && other.owner().module() == client
        })
    };
    let is_marked = thread
        .modules()
        .try_get(client)
        .is_some_and(|module| module.wind_down() == WindDown::Draining);
    job.kind() == Kind::Call && is_marked && !is_draining()
}

/// Succeeds if the modules that the plan halts, and the objects that `also` picks, may stop now.
/// If not, they begin to wind down, unless others are doing so. With `is_final` they join those.
pub(crate) fn wind_down(
    thread: &Thread,
    also: &dyn Fn(&Object) -> bool,
    is_final: bool,
) -> Outcome<'static> {
    let jobs = thread.tables().jobs();
    let Some(platform) = linked::WIND_DOWN.guard(listen::platform(thread).ok()) else {
        return Ok(());
    };
    let planned = || {
        Unit::all(thread)
            .filter(|unit| thread.plan(unit.module).is_halted() || unit.object.is_some_and(also))
    };
    let is_ready = |unit: Unit<'_>| match unit.wind_down() {
        // An object that was made meanwhile gets no time of its own.
        WindDown::No if unit.module.wind_down() == WindDown::No => {
            !unit.has_work(thread) && unit.drain_hook(thread).is_none()
        }
        _ => jobs.stop_deadline().is_none(),
    };
    if (is_final || jobs.stop_deadline().is_none()) && !planned().all(is_ready) {
        let timeout = thread.config().value(&STOP_TIMEOUT);
        planned()
            .filter(|unit| unit.wind_down() == WindDown::No)
            .for_each(|unit| unit.mark(WindDown::Finishing));
        // The work goes on in the loop, where no plan is half made.
        let until = platform.now().saturating_add(u64::from(timeout) * 1000);
        jobs.set_stop_deadline(jobs.stop_deadline().or(Some(until)));
        jobs.set_wind_down_due(true);
    }
    match planned().all(is_ready) {
        true => Ok(()),
        false => Err(fault!(WindingDown)),
    }
}

/// Takes a wind-down as far as it can go now. No callback is running.
pub(crate) fn advance(thread: &Thread, now: u64) {
    let jobs = thread.tables().jobs();
    let Some(until) = jobs.stop_deadline() else {
        return;
    };
    jobs.set_wind_down_due(false);
    let is_next =
        |unit: &Unit<'_>| unit.wind_down() == WindDown::Finishing && !unit.must_wait(thread);
    while let Some(unit) = Unit::all(thread).find(is_next) {
        unit.drain(thread);
    }
    if now >= until {
        give_up(thread);
    } else if !Unit::all(thread).any(|unit| unit.is_unfinished(thread)) {
        jobs.set_stop_deadline(None);
    }
}

/// Runs the loop until the wind-down is over. Gives false if the platform cannot sleep.
pub(crate) fn wait_out(thread: &Thread) -> bool {
    let is_over = || thread.tables().jobs().stop_deadline().is_none();
    while !is_over() && dispatch::turn(thread) {}
    is_over()
}

/// Ends a wind-down at once. Each drain hook that has not run gets as far as its first wait.
pub(crate) fn give_up(thread: &Thread) {
    let jobs = thread.tables().jobs();
    let cancel = |unit: Unit<'_>| {
        let mut late = jobs
            .all()
            .filter(|job| unit.awaits(job))
            .inspect(|job| complete::abort(thread, job, JobFailure::Stopped));
        if let Some(newest) = late.next() {
            let [module, name] = [unit.module.name(), newest.label()].map(Subject::Text);
            let others = Subject::Number(late.count());
            report::warn(
                thread,
                &format_args!(
                    "{module} did not finish in time: cancelled {name} and {others} more"
                ),
            );
        }
    };
    while let Some(unit) = Unit::all(thread).find(|unit| unit.wind_down() == WindDown::Finishing) {
        cancel(unit);
        unit.drain(thread);
    }
    Unit::all(thread)
        .filter(|unit| unit.wind_down() != WindDown::No)
        .for_each(cancel);
    jobs.set_stop_deadline(None);
}

/// Takes back what is left of a wind-down that is over, since its change did not happen after all.
/// A module whose drain hook has run, or that of one of its objects, is restarted.
///
/// Its dependents may have to wind down for that. With `may_wait` they begin to, and this is due
/// again once they have.
pub(crate) fn reopen(operation: &mut Operation<'_>, may_wait: bool) -> Result<(), Error> {
    let thread = operation.get();
    linked::WIND_DOWN.set();
    thread.tables().jobs().set_reopening(false);
    let mut drained = Unit::all(thread)
        .filter(|unit| unit.wind_down() == WindDown::Draining && unit.drain_hook(thread).is_some())
        .peekable();
    let must_restart = drained.peek().is_some();
    drained.for_each(|unit| thread.plan(unit.module).halt());
    for module in thread.modules().running() {
        thread.plan(module).raise(Need::Kept);
    }
    if must_restart {
        switch::halt_dependents(thread).map_err(|fault| thread.message().explain(fault))?;
        match wind_down(thread, &|_| false, false) {
            Err(_) if may_wait => {
                thread.tables().jobs().set_reopening(true);
                return Ok(());
            }
            Err(_) => give_up(thread),
            Ok(()) => {}
        }
        Switch::default().run(operation, &mut |_| Ok(()))?;
    }
    Unit::all(operation.get()).for_each(|unit| unit.mark(WindDown::No));
    Ok(())
}

/// Whether [`reopen`] has anything to do.
pub(crate) fn is_left_over(thread: &Thread) -> bool {
    thread.tables().jobs().stop_deadline().is_none()
        && Unit::all(thread).any(|unit| unit.wind_down() != WindDown::No)
}
