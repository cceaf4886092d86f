//! Beginning jobs: calls that are started, tasks and drain hooks.

use super::callee::Callee;
use super::gate::{Frame, Site};
use super::thread::Thread;
use super::{call, complete, listen, lookup, objects, settle, timing};
use crate::code::reaction::Callback;
use crate::declare::abi;
use crate::declare::arguments::Checked;
use crate::declare::out::Out;
use crate::declare::outline::MAX_ALIGN;
use crate::declare::record::Record;
use crate::declare::signature::{MAX_PARAMS, needs_buffer};
use crate::declare::state::State;
use crate::declare::value::Value;
use crate::engine::tables::job::{Delivery, Job, Kind, Work};
use crate::engine::tables::jobs::MAX_PENDING;
use crate::engine::tables::listeners::Owner;
use crate::engine::tables::modules::{WindDown, corrupt};
use crate::fault::{Outcome, fault};
use crate::memory::arena::Allocator;
use crate::memory::block::Block;
use crate::memory::rc::ArenaRc;
use crate::memory::scratch::Scratch;
use core::ffi::c_void;

/// Who starts a call.
#[derive(Clone, Copy)]
pub(crate) struct Client {
    pub(crate) owner: Owner,
    pub(crate) delivery: Delivery,
    /// In microseconds.
    pub(crate) timeout: Option<u64>,
}

/// Takes a job's handler through the gate.
type Handler<'h> = &'h dyn Fn(&Frame, &mut Out<'_>) -> i32;

/// Starts a call and gives its id. After an error it has not run, and has no other outcome.
pub(crate) fn start<'a>(
    thread: &'a Thread,
    client: Client,
    callee: Callee<'a>,
    args: &[Value<'_>],
) -> Outcome<'a, u64> {
    let (gate, mut converted) = (thread.gate(), [Value::NULL; MAX_PARAMS]);
    let platform = listen::platform(thread)?;
    let deadline = client
        .timeout
        .map(|timeout| platform.now().saturating_add(timeout));
    // An isolated function finishes later, but is served like a plain one while its module winds down.
    let is_proxied = thread.modules().get(callee.module()).image().is_proxied();
    let begin = |owner: Owner, label: &str, declared, is_deferred: bool, args: Checked<'_>| {
        let is_late = is_winding_down(thread, owner)
            && !is_winding_down(thread, client.owner)
            && owner.module() != client.owner.module();
        if is_deferred || is_proxied {
            admit(thread, owner, is_deferred && is_late, label)?;
        }
        let job = Job::new(
            thread.tables().listeners().spare_id(),
            Kind::Call,
            owner,
            declared,
        );
        let job = job
            .for_client(client.owner, client.delivery, deadline)
            .late(is_late);
        ArenaRc::new(thread.arena().allocator(), job, label, args.values())
            .map_err(|fault| thread.message().about(label, fault))
    };
    match callee {
        Callee::Function(function) => {
            lookup::ready(thread, function.module())?;
            let (args, shape) = (
                call::check_for(thread, function, args, &mut converted)?,
                function.shape(),
            );
            let owner = Owner::new(function.module(), 0);
            let job = begin(
                owner,
                function.label().name(),
                shape.result(),
                shape.is_deferred(),
                args,
            )?;
            let args = args.copied(job.values()).unwrap_or_else(|| corrupt());
            run(
                thread,
                &job,
                shape.is_deferred() || is_proxied,
                &|frame, out| gate.call_in(frame, function, args, out),
            );
            Ok(job.id())
        }
        Callee::Method(method) => {
            let (object, signature) = (method.object, method.signature);
            lookup::ready(thread, object.module())?;
            let label = objects::label(thread, method);
            let args = call::check(
                thread,
                Site::new(label.as_str(), object.module()),
                &signature,
                args,
                &mut converted,
            )?;
            let owner = Owner::new(object.module(), object.handle());
            let job = begin(
                owner,
                label.as_str(),
                signature.result().tag(),
                signature.is_deferred(),
                args,
            )?;
            let args = args.copied(job.values()).unwrap_or_else(|| corrupt());
            run(
                thread,
                &job,
                signature.is_deferred() || is_proxied,
                &|frame, out| gate.run(frame, (job.label(), method.callback), args, out),
            );
            if !signature.is_deferred() {
                // A runner finishes a plain method before it comes to the destructor.
                job.leave_object();
            }
            Ok(job.id())
        }
    }
}

fn is_winding_down(thread: &Thread, owner: Owner) -> bool {
    let object = thread.objects().named_by(owner.object());
    let module = thread.modules().try_get(owner.module());
    object.is_some_and(|object| object.wind_down() != WindDown::No)
        || module.is_some_and(|module| module.wind_down() != WindDown::No)
}

/// Refuses a further pending call. The limits are for each module, so that one which never answers
/// leaves room for the calls of the rest.
fn admit(thread: &Thread, owner: Owner, is_late: bool, label: &str) -> Outcome<'static> {
    let (jobs, share) = (thread.tables().jobs(), thread.arena().size() / 4);
    let is_within = |(calls, bytes)| calls < MAX_PENDING && bytes <= share;
    let fault = if is_late {
        fault!(
            Busy,
            "it is about to stop, and takes no further deferred calls"
        )
    } else if is_within(jobs.load()) {
        return Ok(());
    } else {
        match jobs.load_of(owner.module()) {
            load if is_within(load) => return Ok(()),
            (MAX_PENDING.., _) => fault!(
                Full,
                "{} calls of its module are pending, which is the most",
                MAX_PENDING
            ),
            _ => fault!(
                Full,
                "the pending calls of its module take a quarter of the arena: raise ARENA"
            ),
        }
    };
    Err(thread.message().about(label, fault))
}

/// Enters a new job in the table, and runs its handler.
fn run(thread: &Thread, job: &ArenaRc<Job>, may_defer: bool, handler: Handler<'_>) {
    thread.tables().jobs().add(job);
    let (site, mut status) = (Site::new(job.label(), job.owner().module()), 0);
    let mut scratch = Scratch::new(thread.arena(), needs_buffer(job.declared()));
    let mut out = scratch.out();
    call::with_owner(thread, job.owner(), &mut |frame| {
        status = frame.for_job(may_defer, |frame| {
            timing::timed(thread, site, &mut || handler(frame, &mut out))
        });
    });
    if status != 0 || job.work() == Work::Starting {
        complete::judge(thread, job, status, &mut out);
    }
    drop(scratch);
    // So a future gets as far as its first wait while the request is open.
    settle::resume(thread, job);
}

/// Starts the drain hook of a module or object.
pub(crate) fn drain(thread: &Thread, owner: Owner, hook: Record<'_>) -> Outcome<'static> {
    let job = Job::new(
        thread.tables().listeners().spare_id(),
        Kind::Drain,
        owner,
        abi::NULL,
    );
    let job = ArenaRc::new(thread.arena().allocator(), job, hook.text, &[])?;
    run(thread, &job, true, &|frame, out| {
        thread
            .gate()
            .run(frame, (hook.text, hook.callback), Checked::NONE, out)
    });
    Ok(())
}

/// What a module gives for the work of a job.
#[derive(Clone, Copy)]
pub(crate) struct Terms<'a> {
    pub(crate) size: u32,
    pub(crate) align: u32,
    /// Makes the job's listener, which gets the state as its data.
    pub(crate) listener: &'a dyn Fn(*mut c_void) -> Option<Callback>,
}

/// Begins the work of a job, and gives its id and its state.
pub(crate) type Begin = fn(&Thread, &Frame, Terms<'_>) -> Outcome<'static, (u64, *mut c_void)>;

/// Gives a job its state and listener, and gives the state's address.
fn open(job: &Job, state: Option<Block>, terms: Terms<'_>) -> *mut c_void {
    let address = state
        .as_ref()
        .map_or(core::ptr::null_mut(), Block::address)
        .cast();
    job.open((terms.listener)(address), state);
    address
}

fn state(allocator: Allocator<'_>, terms: Terms<'_>) -> Outcome<'static, Option<Block>> {
    if terms.align > MAX_ALIGN {
        return Err(fault!(Arguments, "state is aligned to at most 4096"));
    }
    let block = (terms.size > 0)
        .then(|| Block::zeroed(allocator, terms.size as usize, terms.align as usize));
    block.transpose()
}

/// Lets the handler that is running finish later. Gives the id and the state of its job.
pub(crate) fn take_token(
    thread: &Thread,
    frame: &Frame,
    terms: Terms<'_>,
) -> Outcome<'static, (u64, *mut c_void)> {
    if !frame.may_defer() {
        return Err(fault!(
            Denied,
            "only a handler that is declared deferred takes a reply token, and only once"
        ));
    }
    let state = state(thread.arena().allocator(), terms)?;
    // Handlers nest, so the one that is running has the newest job that is starting.
    let job = thread
        .tables()
        .jobs()
        .all()
        .find(|job| job.work() == Work::Starting)
        .unwrap_or_else(|| corrupt());
    frame.use_deferral();
    Ok((job.id(), open(&job, state, terms)))
}

/// Begins a task of the calling module or object. Gives its id and its state.
pub(crate) fn spawn(
    thread: &Thread,
    frame: &Frame,
    terms: Terms<'_>,
) -> Outcome<'static, (u64, *mut c_void)> {
    listen::platform(thread)?;
    if thread.modules().get(frame.module()).is(State::Stopping) {
        return Err(fault!(NotRunning, "the module is stopping"));
    }
    let (owner, allocator) = (
        listen::owner(thread, Some(frame))?,
        thread.allocator_in(frame),
    );
    let job = Job::new(
        thread.tables().listeners().spare_id(),
        Kind::Task,
        owner,
        abi::NULL,
    );
    let job = ArenaRc::new(allocator, job, "task", &[])?;
    let state = open(&job, state(allocator, terms)?, terms);
    thread.tables().jobs().add(&job);
    Ok((job.id(), state))
}
