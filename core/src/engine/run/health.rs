//! Health checks. Each is a call of the module's `health` hook, whose job stays listed as its verdict.

use super::defer::{self, Client};
use super::thread::Thread;
use super::{complete, lookup};
use crate::declare::record::Hook;
use crate::engine::tables::job::{Delivery, JobFailure, JobRef};
use crate::engine::tables::listeners::Owner;
use crate::engine::tables::modules::Module;
use crate::error::Error;
use crate::fault::{Outcome, Subject};

/// What is known of a module's health. See [`Session::ask_health`](crate::Session::ask_health).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Health {
    /// A check is under way.
    pub is_pending: bool,
    /// The outcome of the last check that has finished since the module's start. A module that does
    /// not run is unhealthy, and one that runs and has no `health` hook is healthy.
    pub verdict: Option<Result<(), Error>>,
}

/// The module's latest check, or the one before that.
fn check(thread: &Thread, module: &Module, latest: bool) -> Option<JobRef> {
    thread.tables().jobs().all().find(|job| {
        job.owner().module() == module.id()
            && matches!(job.delivery(), Some(Delivery::Verdict { is_latest }) if is_latest == latest)
    })
}

/// Begins a check, unless one is under way or none is needed. `timeout` is in microseconds.
pub(crate) fn ask(thread: &Thread, module: &Module, timeout: Option<u64>) -> Outcome<'static> {
    let hook = module.note().records().hook(Hook::Health);
    let Some(hook) = hook.filter(|_| lookup::ready(thread, module.id()).is_ok()) else {
        return Ok(());
    };
    if let Some(latest) = check(thread, module, true) {
        if !latest.has_completion() {
            return Ok(());
        }
        if let Some(earlier) = check(thread, module, false) {
            complete::detach_client(thread, &earlier);
        }
        latest.set_delivery(Some(Delivery::Verdict { is_latest: false }));
    }
    let client = Client {
        owner: Owner::HOST,
        delivery: Delivery::Verdict { is_latest: true },
        timeout,
    };
    defer::start_hook(thread, client, module.id(), hook)
        .map_err(|fault| thread.message().about(module.name(), fault))
}

pub(crate) fn of(thread: &Thread, module: &Module) -> Health {
    let verdict_of = |job: JobRef| {
        job.with_completion(|completion| match completion {
            Ok(_) => Ok(()),
            Err(failure @ JobFailure::Reported(..)) => Err(complete::error(&job, failure)),
            Err(failure) => {
                Err(complete::error(&job, failure).within(&Subject::Text(module.name())))
            }
        })
    };
    let latest = check(thread, module, true);
    Health {
        is_pending: latest.as_ref().is_some_and(|job| !job.has_completion()),
        verdict: match lookup::ready(thread, module.id()) {
            Err(fault) => Some(Err(fault.into())),
            Ok(_) if !module.note().has_health() => Some(Ok(())),
            Ok(_) => latest
                .and_then(verdict_of)
                .or_else(|| check(thread, module, false).and_then(verdict_of)),
        },
    }
}
