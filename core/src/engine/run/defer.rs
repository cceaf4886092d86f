//! Beginning jobs: calls that are started, tasks and drain hooks.

use super::callee::Callee;
use super::gate::{Frame, Site};
use super::thread::Thread;
use super::{call, complete, counting, listen, lookup, objects, settle, timing};
use crate::code::reaction::Callback;
use crate::code::remote::Remote;
use crate::declare::abi;
use crate::declare::arguments::Checked;
use crate::declare::out::Out;
use crate::declare::outline::MAX_ALIGN;
use crate::declare::record::Record;
use crate::declare::signature::{ANY, MAX_PARAMS};
use crate::declare::state::State;
use crate::declare::value::Value;
use crate::engine::tables::job::{self, Delivery, Job, JobRef, Kind, Work};
use crate::engine::tables::jobs::MAX_PENDING;
use crate::engine::tables::listeners::Owner;
use crate::engine::tables::modules::{ModuleId, WindDown, corrupt};
use crate::fault::{Outcome, fault};
use crate::memory::arena::Allocator;
use crate::memory::block::Block;
use crate::memory::copies::Copies;
use crate::memory::loans;
use crate::memory::scratch::with_scratch;
use crate::memory::slab::Placement;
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
type Handler<'h> = &'h dyn Fn(&Frame, Checked<'_>, &mut Out<'_>) -> i32;

/// A checked call, as its job needs it.
struct Call<'a> {
    owner: Owner,
    label: &'a str,
    args: Checked<'a>,
    /// The tag of the result.
    declared: u32,
    is_deferred: bool,
}

/// Starts a call and gives its id. After an error it has not run, and has no other outcome.
pub(crate) fn start<'a>(
    thread: &'a Thread,
    client: Client,
    callee: Callee<'a>,
    args: &[Value<'_>],
) -> Outcome<'a, u64> {
    let gate = thread.gate();
    let mut converted = [Value::NULL; MAX_PARAMS];
    lookup::ready(thread, callee.module())?;
    match callee {
        Callee::Function(function) => {
            let call = Call {
                owner: Owner::new(function.module(), 0),
                label: function.label().name(),
                args: call::check_for(thread, function, args, &mut converted)?,
                declared: function.shape().result(),
                is_deferred: function.shape().is_deferred(),
            };
            start_checked(thread, client, &call, &|frame, args, out| {
                gate.call_in(frame, function, args, out)
            })
        }
        Callee::Method(_) if thread.parts().objects().is_none() => Err(lookup::stale()),
        Callee::Method(method) => {
            let label = objects::label(thread, method);
            let site = Site::new(label.as_str(), method.object.module());
            let call = Call {
                owner: Owner::new(method.object.module(), method.object.handle()),
                label: label.as_str(),
                args: call::check(thread, site, &method.signature, args, &mut converted)?,
                declared: method.signature.result().tag(),
                is_deferred: method.signature.is_deferred(),
            };
            start_checked(thread, client, &call, &|frame, args, out| {
                gate.run(frame, (call.label, method.callback), args, out)
            })
        }
    }
}

fn start_checked(
    thread: &Thread,
    client: Client,
    call: &Call<'_>,
    handler: Handler<'_>,
) -> Outcome<'static, u64> {
    let platform = listen::platform(thread)?;
    let deadline = client
        .timeout
        .map(|timeout| platform.now().saturating_add(timeout));
    let is_late = is_winding_down(thread, call.owner)
        && !is_winding_down(thread, client.owner)
        && call.owner.module() != client.owner.module();
    // A backend's plain function may finish later, but is served like a plain one while its module winds down.
    let may_defer = call.is_deferred
        || thread
            .modules()
            .get(call.owner.module())
            .image()
            .capabilities()
            .answers_later;
    let about = |fault| thread.message().about(call.label, fault);
    if may_defer {
        admit(thread, call, is_late).map_err(about)?;
    }
    let is_of_module = client.owner.module() != ModuleId::HOST;
    let client = job::Client::new(client.owner, client.delivery, deadline);
    let job = add(thread, thread.arena().allocator(), Kind::Call, call, client).map_err(about)?;
    job.set_late(is_late);
    if is_of_module {
        job.replace_mark(counting::call_began(thread, call.label));
    }
    let args = call
        .args
        .copied(job.arguments())
        .unwrap_or_else(|| corrupt());
    run(thread, &job, may_defer, args, handler);
    if !call.is_deferred {
        // A backend finishes a plain method before it comes to the destructor.
        job.leave_object();
    }
    Ok(job.id())
}

/// Starts a call of another registry's function. The host does its work.
pub(crate) fn start_remote(
    thread: &Thread,
    remote: &dyn Remote,
    client: Client,
    name: &str,
    args: &[Value<'_>],
) -> Outcome<'static, u64> {
    let now = listen::platform(thread)?.now();
    let deadline = client.timeout.map(|timeout| now.saturating_add(timeout));
    let call = Call {
        owner: Owner::HOST,
        label: name,
        args: Checked::NONE,
        declared: ANY,
        is_deferred: true,
    };
    let client = job::Client::new(client.owner, client.delivery, deadline);
    let job = add(
        thread,
        thread.arena().allocator(),
        Kind::Call,
        &call,
        client,
    )?;
    job.open(None, None);
    if let Err(error) = remote.start(job.id(), name, args) {
        complete::conclude(thread, &job, Err(thread.message().record(error)));
    }
    Ok(job.id())
}

/// Lists a new job.
fn add(
    thread: &Thread,
    allocator: Allocator<'_>,
    kind: Kind,
    call: &Call<'_>,
    client: job::Client,
) -> Outcome<'static, JobRef> {
    // A page of calls takes at most a 32nd of the arena.
    let rows = (thread.arena().size() / 32 / JobRef::SIZE).min(8) as u8;
    let placement = match kind {
        Kind::Call => Placement::Shared(rows),
        _ => Placement::Private,
    };
    let copies = Copies::new(allocator, call.label, call.args.values())?;
    if !complete::may_borrow(thread, client.owner(), copies.weight()) {
        return Err(fault!(NothingToBorrow));
    }
    thread.tables().jobs().add(allocator, placement, |index| {
        let id = thread.tables().listeners().job_id(index);
        Job::new(id, kind, call.owner, client, copies, call.declared)
    })
}

/// Lists a job that has neither arguments nor a result.
pub(super) fn add_bare(
    thread: &Thread,
    allocator: Allocator<'_>,
    kind: Kind,
    owner: Owner,
    label: &str,
) -> Outcome<'static, JobRef> {
    let call = Call {
        owner,
        label,
        args: Checked::NONE,
        declared: abi::NULL,
        is_deferred: true,
    };
    add(thread, allocator, kind, &call, job::Client::none(owner))
}

fn is_winding_down(thread: &Thread, owner: Owner) -> bool {
    let object = thread.objects().named_by(owner.object());
    let module = thread.modules().try_get(owner.module());
    object.is_some_and(|object| object.wind_down() != WindDown::No)
        || module.is_some_and(|module| module.wind_down() != WindDown::No)
}

/// Refuses a further pending call. The limits are for each module, so that one which never answers
/// leaves room for the calls of the rest.
fn admit(thread: &Thread, call: &Call<'_>, is_late: bool) -> Outcome<'static> {
    let jobs = thread.tables().jobs();
    // Calls of a plain function are not counted where they need no backend either.
    let is_too_many = |calls| calls >= MAX_PENDING && call.is_deferred;
    let is_within = |(calls, bytes)| !is_too_many(calls) && bytes <= thread.arena().size() / 4;
    if is_late && call.is_deferred {
        return Err(fault!(CalleeWindingDown));
    } else if jobs.have_borrowed(call.owner.module(), loans::SHARE) {
        return Err(fault!(CallsBorrowTooMuch));
    } else if is_within(jobs.load()) {
        return Ok(());
    }
    match jobs.load_of(call.owner.module()) {
        load if is_within(load) => Ok(()),
        (calls, _) if is_too_many(calls) => Err(fault!(TooManyCalls, MAX_PENDING)),
        _ => Err(fault!(CallsTooLarge)),
    }
}

/// Whether a module's pending calls have come well towards a limit of [`admit`].
pub(crate) fn is_congested(thread: &Thread, module: ModuleId) -> bool {
    let jobs = thread.tables().jobs();
    let is_high = |(calls, bytes)| calls >= MAX_PENDING / 2 || bytes > thread.arena().size() / 8;
    is_high(jobs.load()) && is_high(jobs.load_of(module))
        || jobs.have_borrowed(module, loans::SHARE / 8)
}

/// Runs the handler of a new job.
fn run(thread: &Thread, job: &JobRef, may_defer: bool, args: Checked<'_>, handler: Handler<'_>) {
    let site = Site::new(job.label(), job.owner().module());
    with_scratch(thread.arena(), job.result_capacity(), |out| {
        let mut status = 0;
        let starting = thread.tables().jobs().starting();
        let outer = starting.replace(Some(job.clone()));
        call::with_owner(thread, job.owner(), &mut |frame| {
            status = frame.for_job(may_defer, |frame| {
                timing::timed(thread, site, &mut || handler(frame, args, out))
            });
        });
        starting.replace(outer);
        if status != 0 || job.work() == Work::Starting {
            complete::judge(thread, job, status, out);
        }
    });
    // So a future gets as far as its first wait while the request is open.
    settle::resume(thread, job);
}

/// Starts the drain hook of a module or object.
pub(crate) fn drain(thread: &Thread, owner: Owner, hook: Record<'_>) -> Outcome<'static> {
    let job = add_bare(
        thread,
        thread.arena().allocator(),
        Kind::Drain,
        owner,
        hook.text,
    )?;
    run(thread, &job, true, Checked::NONE, &|frame, args, out| {
        thread
            .gate()
            .run(frame, (hook.text, hook.callback), args, out)
    });
    Ok(())
}

/// Starts a module's hook as a call that no wind-down waits for.
pub(super) fn start_hook(
    thread: &Thread,
    client: Client,
    module: ModuleId,
    hook: Record<'_>,
) -> Outcome<'static> {
    let call = Call {
        owner: Owner::new(module, 0),
        label: hook.text,
        args: Checked::NONE,
        declared: abi::NULL,
        is_deferred: true,
    };
    let id = start_checked(thread, client, &call, &|frame, args, out| {
        let callback = (hook.text, hook.callback);
        thread.gate().run(frame, callback, args, out)
    })?;
    if let Some(job) = thread.tables().jobs().get(id) {
        job.set_late(true);
    }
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
        return Err(fault!(StateAlignment));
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
        return Err(fault!(NotDeferred));
    }
    let state = state(thread.arena().allocator(), terms)?;
    let job = thread
        .tables()
        .jobs()
        .starting()
        .get()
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
        return Err(fault!(ModuleStopping));
    }
    let owner = listen::owner(thread, Some(frame))?;
    let state = state(thread.allocator_in(frame), terms)?;
    let job = add_bare(
        thread,
        thread.allocator_in(frame),
        Kind::Task,
        owner,
        "task",
    )?;
    Ok((job.id(), open(&job, state, terms)))
}
