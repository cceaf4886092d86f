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
use crate::engine::tables::job::{Abort, Completion, Job, JobRef, Kind, Stored, Work};
use crate::engine::tables::listeners::{Listener, Owner};
use crate::engine::tables::modules::ModuleId;
use crate::error::{Error, ErrorKind};
use crate::fault::{Fault, Outcome, fault};
use crate::memory::rc::ArenaRc;
use crate::memory::{descriptors, loans};
use crate::text::Lossy;

fn site(job: &JobRef) -> Site<'_> {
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

/// Whether `client` may keep what it has just borrowed. One that is not trusted leaves the others half.
#[inline(always)]
pub(crate) fn may_borrow(thread: &Thread, client: Owner, weight: usize) -> bool {
    let is_trusted = || {
        let module = thread.modules().try_get(client.module());
        module.is_none_or(|module| module.image().capabilities().may_fill_arena)
    };
    weight == 0 || !loans::is_scarce() || is_trusted()
}

/// Ends the work of a job with its module's reply. With a status, `value` is the message.
pub(crate) fn reply(thread: &Thread, job: &JobRef, status: i32, value: Value<'_>) {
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
        match status == 0 && out.tag() == abi::NULL && !matches!(job.declared(), abi::NULL | ANY) {
            true => conclude(
                thread,
                job,
                Err(call::wrong_result(
                    thread,
                    site(job),
                    abi::NULL,
                    job.declared(),
                )),
            ),
            false => {
                let judged = call::judge(thread, site(job), status, job.declared(), &mut out);
                conclude(thread, job, judged.map(|()| out.value()));
            }
        }
    });
}

pub(crate) fn conclude(thread: &Thread, job: &JobRef, outcome: Outcome<'static, Value<'_>>) {
    let was_open = job.is_open();
    job.set_work(Work::Over);
    let copy = |status, message: &str, values: &[Value<'_>]| {
        let allocator = thread.arena().allocator();
        match ArenaRc::new(allocator, Stored::new(status), message, values)? {
            copy if may_borrow(thread, job.client(), copy.weight()) => Ok(copy),
            _ => Err(fault!(NothingToBorrow)),
        }
    };
    let store = |status, message: &str, values: &[Value<'_>]| {
        let mut stored = copy(status, message, values);
        let is_of_loans = |fault: Fault<'_>| fault.cause() == Cause::NothingToBorrow;
        if IS_HOSTED && stored.as_ref().is_err_and(|&fault| is_of_loans(fault)) {
            let error = Error::from(fault!(NoLoanForResult, job.label()));
            stored = copy(error.code(), error.message(), &[]);
        }
        stored.map_or(
            Completion::Aborted(Abort::NoRoom(status)),
            Completion::Stored,
        )
    };
    let completion = match outcome {
        Err(fault) if was_open && job.kind() != Kind::Call => {
            report::log_failure(thread, job.owner().module(), fault);
            None
        }
        Err(fault) => {
            let error = thread.message().explain(fault);
            let code = Some(error.code()).filter(|&code| code != ErrorKind::Waiting as i32);
            was_open.then(|| {
                store(
                    code.unwrap_or(ErrorKind::Failed as i32),
                    error.message(),
                    &[],
                )
            })
        }
        Ok(value) => {
            let kept = was_open.then(|| {
                value
                    .detached()
                    .map_or_else(|| store(0, "", &[value]), Completion::Scalar)
            });
            let is_kept = match &kept {
                Some(Completion::Stored(stored)) => !IS_HOSTED || stored.status() == 0,
                kept => matches!(kept, Some(Completion::Scalar(_))),
            };
            if !is_kept {
                pass_objects(thread, job, value, None);
            }
            kept
        }
    };
    if let Some(completion) = completion {
        decide(thread, job, completion);
    }
    thread.tables().jobs().make_due(job);
}

fn decide(thread: &Thread, job: &Job, completion: Completion) {
    thread.tables().jobs().end_deadline(job);
    let mark = job.replace_mark(counting::UNCOUNTED);
    counting::call_ended(thread, mark, completion.is_failure());
    if job.delivery().is_some() {
        job.set_completion(completion);
    }
}

/// Gives the objects in a job's result to a module or the host, or ends them.
pub(crate) fn pass_objects(thread: &Thread, job: &Job, result: Value<'_>, to: Option<ModuleId>) {
    if let Some(part) = thread
        .parts()
        .objects()
        .filter(|_| !is_scalar(result.raw().kind))
    {
        (part.hand_over)(thread, result, job.owner().module(), to);
    }
}

/// Fails a job whose work is open, and has its module told. Any other is left as it is.
pub(crate) fn abort(thread: &Thread, job: &JobRef, cause: Abort) {
    if job.work() == Work::Open {
        job.set_work(Work::Cancelled);
        decide(thread, job, Completion::Aborted(cause));
        thread.tables().jobs().make_due(job);
    }
}

/// Lets go of a job's client, which has gone or no longer waits.
pub(crate) fn detach_client(thread: &Thread, job: &JobRef) {
    job.set_delivery(None);
    if job.kind() == Kind::Inbox {
        let feeds_job = |listener: &&Listener| matches!(listener.reaction(), Reaction::Inbox(id) if id == job.id());
        let listeners = thread.tables().listeners();
        listeners
            .active()
            .find(feeds_job)
            .map(|listener| listeners.end(listener));
    }
    while let Some(completion) = job.take_completion() {
        if job.kind() == Kind::Call {
            pass_objects(thread, job, value(&completion), None);
        }
    }
    abort(thread, job, Abort::Cancelled);
    thread.tables().jobs().make_due(job);
}

/// The job with this id, if its work is the calling module's.
pub(crate) fn own(thread: &Thread, frame: &Frame, id: u64) -> Option<JobRef> {
    let job = thread
        .gate()
        .is_main()
        .then(|| thread.tables().jobs().get(id))?;
    job.filter(|job| job.owner().module() == frame.module() && job.work() != Work::Over)
}

/// Null for a failure.
pub(crate) fn value(completion: &Completion) -> Value<'_> {
    match completion {
        Completion::Scalar(value) => *value,
        Completion::Stored(stored) => stored.values().first().copied().unwrap_or(Value::NULL),
        Completion::Aborted(_) => Value::NULL,
    }
}

/// The failure, if it is one.
pub(crate) fn error(job: &JobRef, completion: &Completion) -> Option<Error> {
    let name = job.label();
    Some(match *completion {
        Completion::Scalar(_) => return None,
        Completion::Stored(ref stored) if stored.status() == 0 => return None,
        Completion::Stored(ref stored) => {
            Error::from(fault!(Quoted, stored.label())).with_code(stored.status())
        }
        Completion::Aborted(Abort::Cancelled) => fault!(CancelledByCaller, name).into(),
        Completion::Aborted(Abort::TimedOut) => fault!(DeadlinePassed, name).into(),
        Completion::Aborted(Abort::Stopped) => fault!(CancelledByStop, name).into(),
        Completion::Aborted(Abort::NoMailbox) => fault!(NoMailbox, name).into(),
        Completion::Aborted(Abort::NoRoom(0)) => fault!(NoRoomForResult, name).into(),
        Completion::Aborted(Abort::NoRoom(status)) => {
            Error::from(fault!(NoRoomForFailure, name)).with_code(status)
        }
        Completion::Aborted(Abort::Lost(count)) => fault!(EventsLost, count as usize, name).into(),
    })
}
