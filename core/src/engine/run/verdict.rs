//! Deciding a job's outcome, which happens once. Nothing here runs the job or its client.

use super::gate::{Frame, Site};
use super::thread::Thread;
use super::{call, report};
use crate::declare::abi;
use crate::declare::out::Out;
use crate::declare::signature::ANY;
use crate::declare::value::Value;
use crate::engine::tables::job::{Cut, Job, Kind, Post, Verdict, Work};
use crate::engine::tables::modules::ModuleId;
use crate::error::{Error, ErrorKind};
use crate::fault::{Outcome, fault};
use crate::memory::parcel::Parcel;
use crate::text::Lossy;

fn site(job: &Parcel<Job>) -> Site<'_> {
    Site::new(job.label(), job.owner().module())
}

/// Ends the work of a job, whose callback has given this status and result.
pub(crate) fn judge(thread: &Thread, job: &Parcel<Job>, status: i32, out: &mut Out<'_>) {
    let judged = call::judge(thread, site(job), status, job.declared(), out);
    conclude(thread, job, judged.map(|()| out.value()));
}

/// Ends the work of a job with its module's reply. With a status, `value` is the message.
pub(crate) fn reply(thread: &Thread, job: &Parcel<Job>, status: i32, value: Value<'_>) {
    // The callback that replies may have a failure of its own to return.
    thread.message().aside(&mut || {
        if let (Some(text), true) = (value.as_bytes(), status != 0) {
            let error = Error::new(ErrorKind::Failed, format_args!("{}", Lossy(text)));
            thread.message().tell(error.with_code(status));
        } else if status == ErrorKind::Full as i32 {
            thread.message().status(Err(fault!(
                Full,
                "it ran, but there was no room for its result"
            )));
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
            false => judge(thread, job, status, &mut out),
        }
    });
}

fn conclude(thread: &Thread, job: &Parcel<Job>, outcome: Outcome<'static, Value<'_>>) {
    let was_open = job.is_open();
    job.set_work(Work::Over);
    let posted = |status, message: &str, values: &[Value<'_>]| {
        let parcel = Parcel::new(thread.arena().room(), Post::new(status), message, values);
        parcel.map_or(Verdict::Cut(Cut::NoRoom(status)), Verdict::Posted)
    };
    let verdict = match outcome {
        Err(fault) if was_open && job.kind() != Kind::Call => {
            report::complain(thread, fault);
            None
        }
        Err(fault) => {
            let error = thread.message().explain(fault);
            let code = Some(error.code()).filter(|&code| code != ErrorKind::Waiting as i32);
            was_open.then(|| {
                posted(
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
                    .map_or_else(|| posted(0, "", &[value]), Verdict::Plain)
            });
            if matches!(kept, None | Some(Verdict::Cut(_))) {
                pass_objects(thread, job, value, None);
            }
            kept
        }
    };
    if let Some(verdict) = verdict {
        decide(thread, job, verdict);
    }
    thread.tables().jobs().make_due(job);
}

fn decide(thread: &Thread, job: &Job, verdict: Verdict) {
    thread.tables().jobs().end_deadline(job);
    if job.way().is_some() {
        job.set_verdict(verdict);
    }
}

/// Gives the objects in a job's result to a module or the host, or ends them.
pub(crate) fn pass_objects(thread: &Thread, job: &Job, result: Value<'_>, to: Option<ModuleId>) {
    if let Some(part) = thread.seams().objects {
        (part.hand_over)(thread, result, job.owner().module(), to);
    }
}

/// Fails a job whose work is open, and has its module told. Any other is left as it is.
pub(crate) fn cut(thread: &Thread, job: &Parcel<Job>, cause: Cut) {
    if job.work() == Work::Open {
        job.set_work(Work::Cancelled);
        decide(thread, job, Verdict::Cut(cause));
        thread.tables().jobs().make_due(job);
    }
}

/// Says that a job's client has gone.
pub(crate) fn forsake(thread: &Thread, job: &Parcel<Job>) {
    job.set_way(None);
    while let Some(verdict) = job.take_verdict() {
        if job.kind() == Kind::Call {
            pass_objects(thread, job, value(&verdict), None);
        }
    }
    cut(thread, job, Cut::Cancelled);
    thread.tables().jobs().make_due(job);
}

/// The job with this id, if its work is the calling module's.
pub(crate) fn own(thread: &Thread, frame: &Frame, id: u64) -> Option<Parcel<Job>> {
    let job = thread
        .gate()
        .is_main()
        .then(|| thread.tables().jobs().get(id))?;
    job.filter(|job| job.owner().module() == frame.module() && job.work() != Work::Over)
}

/// Null for a failure.
pub(crate) fn value(verdict: &Verdict) -> Value<'_> {
    match verdict {
        Verdict::Plain(value) => *value,
        Verdict::Posted(post) => post.values().first().copied().unwrap_or(Value::NULL),
        Verdict::Cut(_) => Value::NULL,
    }
}

/// The failure, if it is one.
pub(crate) fn error(job: &Parcel<Job>, verdict: &Verdict) -> Option<Error> {
    let name = job.label();
    Some(match *verdict {
        Verdict::Plain(_) => return None,
        Verdict::Posted(ref post) if post.status() == 0 => return None,
        Verdict::Posted(ref post) => {
            Error::from(fault!(Failed, "{}", post.label())).with_code(post.status())
        }
        Verdict::Cut(Cut::Cancelled) => {
            fault!(Cancelled, "{}: cancelled by its caller", name).into()
        }
        Verdict::Cut(Cut::TimedOut) => {
            fault!(TimedOut, "{}: no answer before the deadline", name).into()
        }
        Verdict::Cut(Cut::Stopped) => fault!(
            Cancelled,
            "{}: cancelled, since its module or object stopped first",
            name
        )
        .into(),
        Verdict::Cut(Cut::NoRoom(0)) => fault!(
            Full,
            "{}: it ran, but the arena has no room for its result: raise ARENA",
            name
        )
        .into(),
        Verdict::Cut(Cut::NoRoom(status)) => Error::from(fault!(
            Failed,
            "{}: it failed, and the arena has no room for the cause",
            name
        ))
        .with_code(status),
        Verdict::Cut(Cut::Lost(count)) => {
            fault!(Full, "{} events on {} were lost", count as usize, name).into()
        }
    })
}
