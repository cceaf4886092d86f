//! Deciding a job's outcome, which happens once. Nothing here runs the job or its client.

use super::gate::{Frame, Site};
use super::thread::Thread;
use super::{call, counting, report};
use crate::cause::Cause;
use crate::code::reaction::Reaction;
use crate::declare::abi;
use crate::declare::descriptor::IS_HOSTED;
use crate::declare::out::Out;
use crate::declare::signature::{ANY, is_scalar};
use crate::declare::value::Value;
use crate::engine::tables::job::{Completion, Job, JobFailure, JobRef, Kept, Kind, Work};
use crate::engine::tables::listeners::{Listener, Owner};
use crate::engine::tables::modules::ModuleId;
use crate::error::{Error, ErrorKind};
use crate::fault::{Fault, Outcome, fault};
use crate::memory::rc::ArenaRc;
use crate::memory::{descriptors, loans};
use crate::text::Lossy;

pub(super) fn site(job: &Job) -> Site<'_> {
    Site::new(job.label(), job.owner().module())
}

/// Ends the work of a job, whose callback has given this status and result.
pub(crate) fn judge(thread: &Thread, job: &JobRef, status: i32, out: &mut Out<'_>) {
    let judged = call::judge(thread, site(job), status, job.declared(), out);
    conclude(thread, job, judged.map(|()| out.value()));
    if judged.is_ok() {
        descriptors::release_all(out.value());
    }
}

/// Whether `client` may take the last of the arena, and of what the platform lends.
pub(super) fn is_trusted(thread: &Thread, client: Owner) -> bool {
    let module = thread.modules().try_get(client.module());
    module.is_none_or(|module| module.image().capabilities().may_fill_arena)
}

/// Whether `client` may keep what it has just borrowed. One that is not trusted leaves the others half.
#[inline(always)]
pub(super) fn may_borrow(thread: &Thread, client: Owner, weight: usize) -> bool {
    weight == 0 || !loans::is_scarce() || is_trusted(thread, client)
}

/// Ends the work of a job with its module's reply. With a status, `value` is the message.
pub(crate) fn reply(thread: &Thread, job: &JobRef, status: i32, value: Value<'_>) {
    let (given, declared) = (value.raw().kind, job.declared());
    if status == 0 && given == declared && is_scalar(given) {
        return conclude(thread, job, Ok(value));
    }
    // The callback that replies may have a failure of its own to return.
    thread.message().aside(&mut || {
        if let (Some(text), true) = (value.as_bytes(), status != 0) {
            let error = Error::new(ErrorKind::Failed, format_args!("{}", Lossy(text)));
            thread.message().record(error.with_code(status));
        } else if status == ErrorKind::Full as i32 {
            thread.message().status(Err(fault!(NoRoomInMailbox)));
        }
        let mut out = Out::new(&mut []);
        out.set(value);
        // Unlike a handler, a reply always tags its value.
        let judged = match status == 0 && given == abi::NULL && !matches!(declared, abi::NULL | ANY)
        {
            true => Err(call::wrong_result(thread, site(job), given, declared)),
            false => call::judge(thread, site(job), status, declared, &mut out),
        };
        conclude(thread, job, judged.map(|()| out.value()));
    });
}

/// Ends the work of a job. Its outcome is kept if that is a call's first.
pub(crate) fn conclude(thread: &Thread, job: &JobRef, outcome: Outcome<'static, Value<'_>>) {
    let was_open = job.is_open();
    job.set_work(Work::Over);
    match outcome {
        Ok(result) if was_open && job.kind() == Kind::Call => {
            let kept = match result.detached() {
                Some(scalar) => Ok(Kept::Scalar(scalar)),
                None => keep_result(thread, job, result),
            };
            decide(thread, job, kept);
        }
        Ok(result) => pass_objects(thread, job, result, None),
        Err(fault) if !was_open => _ = thread.message().explain(fault),
        Err(fault) if job.kind() == Kind::Call => {
            decide(thread, job, Err(keep_failure(thread, fault)))
        }
        Err(fault) => report::log_failure(thread, job.owner().module(), fault),
    }
    thread.tables().jobs().make_due(job);
}

/// Copies a result for the job's client. If that fails, the objects in it end.
#[inline(never)]
fn keep_result(thread: &Thread, job: &Job, result: Value<'_>) -> Completion {
    let failure = match ArenaRc::new(thread.arena().allocator(), "", &[result]) {
        Ok(copy) if may_borrow(thread, job.client(), copy.weight()) => {
            return Ok(Kept::Block(copy));
        }
        Err(fault) if !IS_HOSTED || fault.cause() != Cause::NothingToBorrow => {
            JobFailure::NoRoom(0)
        }
        _ => keep_failure(thread, fault!(NoLoanForResult, job.label())),
    };
    pass_objects(thread, job, result, None);
    Err(failure)
}

#[cold]
fn keep_failure(thread: &Thread, fault: Fault<'_>) -> JobFailure {
    let error = thread.message().explain(fault);
    let status = match error.kind() {
        ErrorKind::Waiting => ErrorKind::Failed as i32,
        _ => error.code(),
    };
    match ArenaRc::new(thread.arena().allocator(), error.message(), &[]) {
        Ok(message) => JobFailure::Reported(status, message),
        Err(_) => JobFailure::NoRoom(status),
    }
}

fn decide(thread: &Thread, job: &Job, completion: Completion) {
    thread.tables().jobs().end_deadline(job);
    let mark = job.replace_mark(counting::UNCOUNTED);
    counting::call_ended(thread, mark, completion.is_err());
    if job.delivery().is_some() {
        job.set_completion(completion);
    }
}

/// Gives the objects in a job's result to a module or the host, or ends them.
pub(crate) fn pass_objects(thread: &Thread, job: &Job, result: Value<'_>, to: Option<ModuleId>) {
    if let Some(part) = thread.parts().objects()
        && !is_scalar(result.raw().kind)
    {
        (part.hand_over)(thread, result, job.owner().module(), to);
    }
}

/// Fails a job whose work is open, and has its module told. Any other is left as it is.
pub(crate) fn abort(thread: &Thread, job: &JobRef, cause: JobFailure) {
    if job.work() == Work::Open {
        job.set_work(Work::Cancelled);
        decide(thread, job, Err(cause));
        thread.tables().jobs().make_due(job);
    }
}

/// Lets go of a job's client, which has gone or no longer waits.
pub(crate) fn detach_client(thread: &Thread, job: &JobRef) {
    job.set_delivery(None);
    if job.kind() == Kind::Inbox {
        let feeds_job = |listener: &&Listener| matches!(listener.reaction(), Reaction::Inbox(id) if id == job.id());
        let listeners = thread.tables().listeners();
        if let Some(listener) = listeners.active().find(feeds_job) {
            listeners.end(listener);
        }
    }
    while let Some(completion) = job.take_completion() {
        if let (Kind::Call, Ok(kept)) = (job.kind(), completion) {
            pass_objects(thread, job, kept.value(), None);
        }
    }
    abort(thread, job, JobFailure::Cancelled);
    thread.tables().jobs().make_due(job);
}

/// The job with this id. A worker has none.
pub(super) fn find(thread: &Thread, id: u64) -> Option<JobRef> {
    let is_main = thread.gate().is_main();
    is_main.then(|| thread.tables().jobs().get(id))?
}

/// The job with this id, if its work is the calling module's.
pub(crate) fn own(thread: &Thread, frame: &Frame, id: u64) -> Option<JobRef> {
    find(thread, id)
        .filter(|job| job.owner().module() == frame.module() && job.work() != Work::Over)
}

/// The failure as the job's client gets it.
#[cold]
pub(super) fn error(job: &Job, failure: &JobFailure) -> Error {
    let name = job.label();
    let error = Error::from(match *failure {
        JobFailure::Reported(_, ref message) => fault!(Quoted, message.label()),
        JobFailure::Cancelled => fault!(CancelledByCaller, name),
        JobFailure::TimedOut => fault!(DeadlinePassed, name),
        JobFailure::Stopped => fault!(CancelledByStop, name),
        JobFailure::NoMailbox => fault!(NoMailbox, name),
        JobFailure::NoRoom(0) => fault!(NoRoomForResult, name),
        JobFailure::NoRoom(_) => fault!(NoRoomForFailure, name),
        JobFailure::Lost(count) => fault!(EventsLost, count as usize, name),
    });
    match *failure {
        JobFailure::Reported(status, _) | JobFailure::NoRoom(status) if status != 0 => {
            error.with_code(status)
        }
        _ => error,
    }
}
