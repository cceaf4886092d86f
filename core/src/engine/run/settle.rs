//! Doing what is due for jobs: resuming and cancelling their work, and telling their clients.

use super::thread::Thread;
use super::{call, complete, listen, report};
use crate::code::reaction::Callback;
use crate::declare::abi::{self, RawEvent};
use crate::declare::handle::Ticket;
use crate::declare::recipient::Recipient;
use crate::declare::value::Value;
use crate::engine::tables::job::{Delivery, JobFailure, JobRef, Work};
use crate::engine::tables::listeners::Owner;
use crate::error::{Error, ErrorKind};
use crate::fault::fail;
use crate::linked;
use crate::mailbox::{Alarm, Mailbox};
use crate::memory::loans;
use crate::memory::scratch::with_scratch;

/// How many times in a row the queue is worked off. What has become due by then waits for the next
/// turn of the loop, so that a future which is always ready starves nobody.
const ROUNDS: usize = 4;

/// Lets a job's work go on, if it has asked to. Its listener is not running.
#[inline]
pub(crate) fn resume(thread: &Thread, job: &JobRef) {
    if job.work() == Work::Open
        && job.set_resumed(false)
        && let Some(listener) = job.listener()
        && call::is_alive(thread, job.owner())
    {
        continue_work(thread, job, listener);
    }
}

#[inline(never)]
fn continue_work(thread: &Thread, job: &JobRef, listener: Callback) {
    with_scratch(thread.arena(), job.result_capacity(), |out| {
        let mut event = RawEvent::new(job.id(), abi::RESUMED);
        event.result = out.as_raw();
        let status = listen::notify(thread, job.owner(), job.label(), listener, &mut event);
        if status != ErrorKind::Waiting as i32 {
            complete::judge(thread, job, status, out);
        }
    });
}

/// Tells a module that nobody waits for a job any more.
fn tell_cancelled(thread: &Thread, job: &JobRef) {
    let Some(listener) = job.listener() else {
        return job.set_work(Work::Abandoned);
    };
    // The job stays `Cancelled` meanwhile, so the module is told again if the host panics first.
    thread.message().aside(&mut || {
        let event = &mut RawEvent::new(job.id(), abi::CANCELLED);
        let status = listen::notify(thread, job.owner(), job.label(), listener, event);
        if status != ErrorKind::Busy as i32 {
            listen::log_status(thread, job.owner(), job.label(), status);
        } else if job.work() == Work::Cancelled {
            return job.set_work(Work::Abandoned);
        }
        job.set_work(Work::Over);
    });
}

/// A module as the recipient of a call's outcome.
struct ModuleClient<'a> {
    thread: &'a Thread,
    owner: Owner,
    listener: Option<Callback>,
}

impl Recipient for ModuleClient<'_> {
    fn receive(&self, Ticket(id): Ticket, outcome: Result<Value<'_>, &Error>) {
        const NAME: &str = "outcome";
        if let Some(listener) = self.listener {
            let mut event = RawEvent::new(id, 0);
            event.status = outcome.map_or_else(Error::code, |_| 0);
            event.value = outcome.unwrap_or_else(|error| error.message().into()).raw();
            let status = listen::notify(self.thread, self.owner, NAME, listener, &mut event);
            listen::log_status(self.thread, self.owner, NAME, status);
        } else if let Err(error) = outcome {
            report::log_error_of(self.thread, self.owner.module(), error);
        }
    }

    fn takes_objects(&self, _: Ticket, _: Value<'_>) -> bool {
        self.listener.is_some()
    }
}

/// Gives a call's outcome to its client, which then no longer waits.
fn deliver(thread: &Thread, job: &JobRef, recipient: &dyn Recipient) {
    let ticket = Ticket(job.id());
    let _host = thread.gate().hold();
    job.set_delivery(None);
    match &job.take_completion() {
        Some(Ok(kept)) => {
            let is_taken = recipient.takes_objects(ticket, kept.value());
            let holder = is_taken.then_some(job.client().module());
            complete::pass_objects(thread, job, kept.value(), holder);
            recipient.receive(ticket, Ok(kept.value()));
        }
        Some(Err(failure)) => recipient.receive(ticket, Err(&complete::error(job, failure))),
        None => {}
    }
}

/// Tells the client of a job that has its outcome.
fn tell_client(thread: &Thread, job: &JobRef) {
    let module = |listener| ModuleClient {
        thread,
        owner: job.client(),
        listener,
    };
    match job.delivery() {
        Some(Delivery::Host(recipient)) => deliver(thread, job, &*recipient),
        Some(Delivery::Foreign(recipient)) => deliver(thread, job, &recipient),
        None | Some(Delivery::Fetch(None) | Delivery::Verdict { .. }) => {}
        // A dropped object lets go of its calls when it is destroyed.
        _ if !call::is_alive(thread, job.client()) => {}
        Some(Delivery::Listener(listener)) => deliver(thread, job, &module(listener)),
        Some(Delivery::Fetch(listener)) => {
            job.set_delivery(Some(Delivery::Fetch(None)));
            module(listener).receive(Ticket(job.id()), Ok(Value::NULL));
        }
    }
}

/// Frees what nothing needs any more. None of the job's callbacks is running.
fn clear(thread: &Thread, job: &JobRef) {
    if job.work() == Work::Over {
        job.free_state();
        if job.delivery().is_none() {
            thread.tables().jobs().remove(job);
        }
    }
}

/// Works off the queue. No callback is running.
pub(crate) fn settle(thread: &Thread) {
    let jobs = thread.tables().jobs();
    for _ in (0..ROUNDS).take_while(|_| jobs.due() > 0) {
        for job in core::iter::from_fn(|| jobs.take_due()).take(jobs.due()) {
            resume(thread, &job);
            if job.work() == Work::Cancelled {
                tell_cancelled(thread, &job);
            }
            if job.has_completion() {
                tell_client(thread, &job);
            }
            clear(thread, &job);
        }
    }
    jobs.trim(true);
}

/// The platform's mailbox. It is asked until it has one.
pub(crate) fn mailbox(thread: &Thread) -> Option<&'static Mailbox> {
    let jobs = thread.tables().jobs();
    if jobs.mailbox().is_none() {
        let _host = thread.gate().hold();
        jobs.set_mailbox(thread.tables().hooks().platform()?.mailbox());
        jobs.set_alarms(Alarm::of(jobs.mailbox()).count());
    }
    jobs.mailbox()
}

/// Takes in what other threads have left and what time has brought, and then settles.
pub(crate) fn poll(thread: &Thread, now: u64) {
    let jobs = thread.tables().jobs();
    // A late reply to an earlier registry with the same mailbox may hold pages or descriptors.
    let mailbox = match loans::borrowed() {
        0 => jobs.mailbox(),
        _ => mailbox(thread),
    };
    if let Some(mailbox) = linked::DEFERRED.guard(mailbox) {
        mailbox.collect(&mut |id, status, value| {
            if let Some(job) = jobs.get(id).filter(|job| job.work() != Work::Over) {
                complete::reply(thread, &job, status, value);
                // One at a time, so that the arena need not hold all their results at once.
                settle(thread);
            }
        });
    }
    let alarms = Alarm::of(mailbox).count();
    if alarms != jobs.alarms() {
        jobs.set_alarms(alarms);
        jobs.all()
            .filter(|job| job.hears_alarm())
            .for_each(|job| wake(thread, &job));
    }
    let has_passed = |deadline: Option<u64>| deadline.is_some_and(|deadline| deadline <= now);
    if has_passed(jobs.deadline()) {
        for job in jobs.all().filter(|job| has_passed(job.deadline())) {
            complete::abort(thread, &job, JobFailure::TimedOut);
        }
    }
    settle(thread);
}

/// Has a job's listener run soon.
pub(crate) fn wake(thread: &Thread, job: &JobRef) {
    job.set_resumed(true);
    thread.tables().jobs().make_due(job);
}

/// Has a job's listener run after each ring of the alarm. If no ring could wake the loop, the job fails.
pub(crate) fn hear_alarm(thread: &Thread, job: &JobRef) {
    if job.hear_alarm() {
        return;
    }
    if job.delivery().is_none() {
        let site = complete::site(job);
        let fault = fail!(thread.message(), NoMailbox, call::describe(thread, site));
        report::log_failure(thread, site.owner(), fault);
    }
    complete::abort(thread, job, JobFailure::NoMailbox);
}

/// When [`poll`] next has something to do.
pub(crate) fn deadline(thread: &Thread) -> Option<u64> {
    let jobs = thread.tables().jobs();
    let has_rung = Alarm::of(jobs.mailbox()).count() != jobs.alarms();
    let is_woken = has_rung && jobs.all().any(|job| job.hears_alarm());
    if is_woken || jobs.due() > 0 || jobs.is_wind_down_due() {
        return Some(0);
    }
    jobs.deadline()
        .into_iter()
        .chain(jobs.stop_deadline())
        .min()
}

/// Ends the jobs of the modules or objects that `is_due` picks, and detaches them from their calls. None of
/// those jobs' listeners is running. With `is_gone`, their owner has run its last hook.
pub(crate) fn end(thread: &Thread, is_due: &dyn Fn(Owner) -> bool, is_gone: bool) {
    let jobs = thread.tables().jobs();
    let is_running =
        |job: &JobRef| is_due(job.owner()) && (job.is_open() || job.work() == Work::Cancelled);
    while let Some(job) = jobs.all().find(is_running) {
        complete::abort(thread, &job, JobFailure::Stopped);
        tell_cancelled(thread, &job);
    }
    let is_left = |job: &JobRef| match job.delivery() {
        Some(Delivery::Verdict { .. }) => is_due(job.owner()),
        delivery => delivery.is_some() && is_due(job.client()),
    };
    while let Some(job) = jobs.all().find(is_left) {
        complete::detach_client(thread, &job);
    }
    for job in jobs.all().filter(|job| is_gone && is_due(job.owner())) {
        job.set_work(Work::Over);
        clear(thread, &job);
    }
    // What has gone from the table must be free before its module starts again.
    jobs.retain_due(&|job| !(is_gone && is_due(job.owner()) && job.delivery().is_none()));
    jobs.trim(false);
    // A wind-down may have been waiting for these.
    jobs.set_wind_down_due(true);
}

/// Tells the host of every call that it still waits for, once all modules have stopped.
pub(crate) fn finish(thread: &Thread) {
    while thread.tables().jobs().due() > 0 {
        settle(thread);
    }
}
