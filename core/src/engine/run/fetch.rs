//! The client's side of a job, for a module or for a host that waits: inboxes, fetching, cancelling.

use super::callee::Callee;
use super::defer::{self, Client};
use super::gate::Frame;
use super::listen::{self, ListenFor};
use super::thread::Thread;
use super::{call, complete, counting, dispatch, settle};
use crate::code::reaction::{Callback, Reaction};
use crate::declare::out::Out;
use crate::declare::topic;
use crate::declare::value::Value;
use crate::engine::tables::job::{Delivery, JobFailure, JobRef, Kept, Kind, Work};
use crate::engine::tables::jobs::MAX_QUEUED_EVENTS;
use crate::engine::tables::listeners::Owner;
use crate::engine::tables::modules::ModuleId;
use crate::fault::{Outcome, Subject, fault};
use crate::memory::loans;
use crate::memory::rc::ArenaRc;

/// The job with this id, while `client` waits for it.
fn awaited(thread: &Thread, client: ModuleId, id: u64) -> Outcome<'static, JobRef> {
    complete::find(thread, id)
        .filter(|job| job.client().module() == client && job.delivery().is_some())
        .ok_or_else(|| fault!(StaleCall))
}

/// Subscribes to events that wait until they are fetched.
pub(crate) fn inbox(thread: &Thread, frame: &Frame, pattern: &str) -> Outcome<'static, u64> {
    let owner = listen::owner(thread, Some(frame))?;
    topic::check(pattern, true)?;
    let allocator = thread.allocator_in(frame);
    let job = defer::add_bare(thread, allocator, Kind::Inbox, owner, pattern)?;
    job.set_work(Work::Over);
    job.set_delivery(Some(Delivery::Fetch(None)));
    let reaction = Reaction::Inbox(job.id());
    listen::add(thread, Some(frame), reaction, ListenFor::Topic(pattern))
        .inspect_err(|_| complete::detach_client(thread, &job))?;
    Ok(job.id())
}

pub(crate) fn keep_event(thread: &Thread, id: u64, topic: &str, value: Value<'_>) {
    if let Some(job) = thread.tables().jobs().get(id) {
        let arena = thread.arena();
        let may_fill = complete::is_trusted(thread, job.client());
        let is_kept = job.add_event(MAX_QUEUED_EVENTS, || {
            let event = ArenaRc::new(arena.allocator(), topic, &[value]).ok();
            let event = event.filter(|event| event.weight() == 0 || !loans::is_scarce());
            event.filter(|_| may_fill || arena.used() <= arena.size() / 8 * 7)
        });
        if !is_kept {
            counting::events_lost(thread, job.client().module(), 1);
        }
        thread.tables().jobs().make_due(&job);
    }
}

/// Says which listener hears of a job's outcome. With `will_fetch`, it hears only that there is one.
pub(crate) fn expect(
    thread: &Thread,
    frame: &Frame,
    id: u64,
    listener: Option<Callback>,
    will_fetch: bool,
) -> Outcome<'static> {
    let job = awaited(thread, frame.module(), id)?;
    if job.client().object() != frame.object() || job.kind() == Kind::Inbox && !will_fetch {
        return Err(fault!(ForeignCall));
    }
    job.set_delivery(Some(if will_fetch {
        Delivery::Fetch(listener)
    } else {
        Delivery::Listener(listener)
    }));
    if job.has_completion() {
        thread.tables().jobs().make_due(&job);
    }
    Ok(())
}

/// Copies a call's result, or an inbox's oldest event, to `out`. Gives the event's topic, or
/// `None` if there is nothing yet.
pub(crate) fn fetch<'o>(
    thread: &Thread,
    client: ModuleId,
    id: u64,
    out: &mut Out<'o>,
) -> Outcome<'static, Option<Value<'o>>> {
    let job = awaited(thread, client, id)?;
    let Some(completion) = job.take_completion() else {
        return Ok(None);
    };
    if job.kind() == Kind::Call {
        job.set_delivery(None);
        thread.tables().jobs().make_due(&job);
    }
    let kept =
        completion.map_err(|failure| thread.message().record(complete::error(&job, &failure)))?;
    let topic = match &kept {
        Kept::Block(block) => out.copy(block.label().into()),
        Kept::Scalar(_) => Value::NULL,
    };
    let copy = out.copy(kept.value());
    out.set(copy);
    let held = call::hold_descriptors(thread, complete::site(&job), out);
    if job.kind() == Kind::Call {
        let holder = (!out.overflowed() && held.is_ok()).then_some(client);
        complete::pass_objects(thread, &job, kept.value(), holder);
    }
    if out.overflowed() {
        return Err(call::too_large(thread, &Subject::Text(job.label()), out));
    }
    held.map(|()| Some(topic))
}

/// Cancels a call that `client` has started, or ends one of its tasks or inboxes. Any other id is
/// no error.
pub(crate) fn cancel(thread: &Thread, id: u64, client: ModuleId) {
    let is_own = |job: &JobRef| job.client().module() == client && job.kind() != Kind::Drain;
    match complete::find(thread, id).filter(is_own) {
        Some(job) if matches!(job.delivery(), Some(Delivery::Fetch(_))) => {
            complete::detach_client(thread, &job)
        }
        Some(job) => complete::abort(thread, &job, JobFailure::Cancelled),
        None => {}
    }
}

/// A plain call of a deferred function. It runs the loop until the outcome is there.
pub(crate) fn wait<'a>(
    thread: &'a Thread,
    callee: Callee<'a>,
    name: &str,
    args: &[Value<'_>],
    out: &mut Out<'_>,
) -> Outcome<'a> {
    let refuse = |fault| Err(thread.message().about(name, fault));
    if !thread.gate().is_main() {
        return refuse(fault!(WaitOnWorker));
    } else if thread.gate().is_busy() {
        return refuse(fault!(WaitInCallback));
    }
    let client = Client {
        owner: Owner::HOST,
        delivery: Delivery::Fetch(None),
        timeout: None,
    };
    let id = call::as_host(thread, || defer::start(thread, client, callee, args))?;
    let outcome = loop {
        match fetch(thread, ModuleId::HOST, id, out) {
            Ok(None) if dispatch::turn(thread) => {}
            Ok(None) => {
                cancel(thread, id, ModuleId::HOST);
                break refuse(fault!(WaitWithoutSleep));
            }
            outcome => break outcome.map(drop),
        }
    };
    thread
        .message()
        .aside(&mut || call::as_host(thread, || settle::settle(thread)));
    outcome
}
