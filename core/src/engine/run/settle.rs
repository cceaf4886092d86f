//! Doing what is due for jobs: resuming and cancelling their work, and telling their clients.

use super::gate::Site;
use super::thread::Thread;
use super::{call, complete, report, timing};
use crate::code::reaction::Callback;
use crate::declare::abi::{self, RawEvent};
use crate::declare::handle::Ticket;
use crate::declare::recipient::Recipient;
use crate::declare::value::Value;
use crate::engine::tables::job::{Abort, Delivery, JobRef, Work};
use crate::engine::tables::listeners::Owner;
use crate::engine::tables::modules::ModuleId;
use crate::error::ErrorKind;
use crate::fault::fail;
use crate::linked;
use crate::mailbox::{Alarm, Mailbox};
use crate::memory::loans;
use crate::memory::scratch::with_scratch;

/// How many times in a row the queue is worked off. What has become due by then waits for the next
/// turn of the loop, so that a future which is always ready starves nobody.
const ROUNDS: usize = 4;

/// Runs a listener of `owner`, and gives its status.
fn notify(
    thread: &Thread,
    (owner, name): (Owner, &str),
    listener: Callback,
    mut event: RawEvent,
) -> i32 {
    let mut status = 0;
    call::with_owner(thread, owner, &mut |frame| {
        status = timing::timed(thread, Site::new(name, owner.module()), &mut || {
            thread.gate().notify(frame, name, listener, &mut event)
        });
    });
    status
}

/// Lets a job's work go on, if it has asked to. Its listener is not running.
pub(crate) fn resume(thread: &Thread, job: &JobRef) {
    let is_due =
        job.work() == Work::Open && job.set_resumed(false) && call::is_alive(thread, job.owner());
    let Some(listener) = job.listener().filter(|_| is_due) else {
        return;
    };
    with_scratch(thread.arena(), job.result_capacity(), |out| {
        let mut event = RawEvent::new(job.id(), abi::RESUMED);
        event.result = out.as_raw();
        match notify(thread, (job.owner(), job.label()), listener, event) {
            status if status == ErrorKind::Waiting as i32 => {}
            status => complete::judge(thread, job, status, out),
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
        let event = RawEvent::new(job.id(), abi::CANCELLED);
        match notify(thread, (job.owner(), job.label()), listener, event) {
            status if status == ErrorKind::Busy as i32 && job.work() == Work::Cancelled => {
                return job.set_work(Work::Abandoned);
            }
            status if status == ErrorKind::Busy as i32 || status == 0 => {}
            status => {
                let site = Site::new(job.label(), job.owner().module());
                report::log_failure(thread, site.owner(), call::failure(thread, site, status));
            }
        }
        job.set_work(Work::Over);
    });
}

fn tell_host(thread: &Thread, job: &JobRef, recipient: &dyn Recipient) {
    job.set_delivery(None);
    let Some(completion) = job.take_completion() else {
        return;
    };
    let (ticket, result, _host) = (
        Ticket(job.id()),
        complete::value(&completion),
        thread.gate().hold(),
    );
    if let Some(error) = complete::error(job, &completion) {
        return recipient.receive(ticket, Err(&error));
    }
    complete::pass_objects(
        thread,
        job,
        result,
        recipient
            .takes_objects(ticket, result)
            .then_some(ModuleId::HOST),
    );
    recipient.receive(ticket, Ok(result));
}

fn tell_module(thread: &Thread, job: &JobRef, listener: Callback, event: RawEvent) {
    const NAME: &str = "outcome";
    let status = notify(thread, (job.client(), NAME), listener, event);
    if status != 0 {
        report::log_failure(
            thread,
            job.client().module(),
            call::failure(thread, Site::new(NAME, job.client().module()), status),
        );
    }
}

/// Tells the client of a job that has its outcome.
fn tell_client(thread: &Thread, job: &JobRef) {
    let mut event = RawEvent::new(job.id(), 0);
    match job.delivery() {
        Some(Delivery::Host(recipient)) => tell_host(thread, job, &*recipient),
        Some(Delivery::Foreign(recipient)) => tell_host(thread, job, &recipient),
        // A dropped object lets go of its calls when it is destroyed.
        _ if !call::is_alive(thread, job.client()) => {}
        None | Some(Delivery::Fetch(None) | Delivery::Verdict { .. }) => {}
        Some(Delivery::Fetch(Some(listener))) => {
            job.set_delivery(Some(Delivery::Fetch(None)));
            tell_module(thread, job, listener, event);
        }
        Some(Delivery::Listener(listener)) => {
            job.set_delivery(None);
            let Some(completion) = job.take_completion() else {
                return;
            };
            let (result, error) = (
                complete::value(&completion),
                complete::error(job, &completion),
            );
            complete::pass_objects(thread, job, result, listener.map(|_| job.client().module()));
            event.status = error.as_ref().map_or(0, |error| error.code());
            event.value = error
                .as_ref()
                .map_or(result, |error| Value::from(error.message()))
                .raw();
            match (listener, &error) {
                (Some(listener), _) => tell_module(thread, job, listener, event),
                (None, Some(error)) => report::log_error_of(thread, job.client().module(), error),
                (None, None) => {}
            }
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
    for last in core::iter::from_fn(|| jobs.last_due()).take(ROUNDS) {
        while let Some(job) = jobs.take_due() {
            resume(thread, &job);
            if job.work() == Work::Cancelled {
                tell_cancelled(thread, &job);
            }
            if job.has_completion() {
                tell_client(thread, &job);
            }
            clear(thread, &job);
            if job.is(&last) {
                break;
            }
        }
    }
    jobs.trim(true);
}

pub(crate) fn mailbox(thread: &Thread) -> Option<&'static Mailbox> {
    let _host = thread.gate().hold();
    thread.tables().hooks().platform()?.mailbox()
}

/// Takes in what other threads have left and what time has brought, and then settles.
pub(crate) fn poll(thread: &Thread, now: u64) {
    let jobs = thread.tables().jobs();
    // A reply that came after its job had gone may hold pages or descriptors.
    if jobs.is_empty() && jobs.last_due().is_none() && loans::borrowed() == 0 {
        return;
    }
    let mailbox = mailbox(thread);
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
    if jobs.deadline().is_some_and(|deadline| deadline <= now) {
        jobs.all()
            .filter(|job| job.deadline().is_some_and(|deadline| deadline <= now))
            .for_each(|job| complete::abort(thread, &job, Abort::TimedOut));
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
        let site = Site::new(job.label(), job.owner().module());
        let fault = fail!(thread.message(), NoMailbox, call::describe(thread, site));
        report::log_failure(thread, site.owner(), fault);
    }
    complete::abort(thread, job, Abort::NoMailbox);
}

/// When [`poll`] next has something to do.
pub(crate) fn deadline(thread: &Thread) -> Option<u64> {
    let jobs = thread.tables().jobs();
    let has_work = jobs.is_wind_down_due()
        || jobs.last_due().is_some()
        || !jobs.is_empty() && Alarm::of(mailbox(thread)).count() != jobs.alarms();
    [has_work.then_some(0), jobs.deadline(), jobs.stop_deadline()]
        .into_iter()
        .flatten()
        .min()
}

/// Ends the jobs of the modules or objects that `is_due` picks, and detaches them from their calls. None of
/// those jobs' listeners is running. With `is_gone`, their owner has run its last hook.
pub(crate) fn end(thread: &Thread, is_due: &dyn Fn(Owner) -> bool, is_gone: bool) {
    let jobs = thread.tables().jobs();
    let is_running =
        |job: &JobRef| is_due(job.owner()) && (job.is_open() || job.work() == Work::Cancelled);
    while let Some(job) = jobs.all().find(is_running) {
        complete::abort(thread, &job, Abort::Stopped);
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
    while thread.tables().jobs().last_due().is_some() {
        settle(thread);
    }
}
