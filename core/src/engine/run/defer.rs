//! Beginning jobs: calls that are started, tasks and drain hooks.

use super::callee::Callee;
use super::gate::{Frame, Site};
use super::thread::Thread;
use super::{call, complete, counting, listen, lookup, objects, settle, timing};
use crate::code::reaction::Callback;
use crate::code::remote::Remote;
use crate::declare::abi;
use crate::declare::arguments::Checked;
use crate::declare::outline::MAX_ALIGN;
use crate::declare::record::Record;
use crate::declare::signature::{ANY, MAX_PARAMS};
use crate::declare::state::State;
use crate::declare::value::Value;
use crate::engine::tables::functions::Function;
use crate::engine::tables::job::{Delivery, Job, JobRef, Kind, Work};
use crate::engine::tables::jobs::MAX_PENDING;
use crate::engine::tables::listeners::Owner;
use crate::engine::tables::modules::{ModuleId, WindDown, corrupt};
use crate::fault::{Outcome, fault};
use crate::linked;
use crate::mailbox::Mailbox;
use crate::memory::arena::Allocator;
use crate::memory::block::Block;
use crate::memory::copies::Copies;
use crate::memory::loans;
use crate::memory::scratch::with_scratch;
use crate::memory::slab::Placement;
use core::ffi::c_void;
use core::ptr::null_mut;

/// Who starts a call.
#[derive(Clone, Copy)]
pub(crate) struct Client {
    pub(crate) owner: Owner,
    pub(crate) delivery: Delivery,
    /// In microseconds.
    pub(crate) timeout: Option<u64>,
}

impl Client {
    fn deadline(&self, thread: &Thread) -> Outcome<'static, Option<u64>> {
        let platform = listen::platform(thread)?;
        let from_now = |timeout| platform.now().saturating_add(timeout);
        Ok(self.timeout.map(from_now))
    }
}

/// What begins the work of a job.
#[derive(Clone, Copy)]
enum Handler<'a> {
    Function(&'a Function),
    /// A method or a hook, by its index in the note.
    Callback(u16),
}

/// A checked call, as its job needs it.
struct Call<'a> {
    owner: Owner,
    label: &'a str,
    args: Checked<'a>,
    /// The tag of the result.
    declared: u32,
    is_deferred: bool,
}

impl<'a> Call<'a> {
    /// One that has neither arguments nor a result.
    fn bare(owner: Owner, label: &'a str) -> Self {
        Self {
            owner,
            label,
            args: Checked::NONE,
            declared: abi::NULL,
            is_deferred: true,
        }
    }
}

/// Starts a call and gives its id. After an error it has not run, and has no other outcome.
pub(crate) fn start<'a>(
    thread: &'a Thread,
    client: Client,
    callee: Callee<'a>,
    args: &[Value<'_>],
) -> Outcome<'a, u64> {
    lookup::ready(thread, callee.module())?;
    let mut converted = [Value::NULL; MAX_PARAMS];
    let method_label;
    let (call, handler) = match callee {
        Callee::Function(function) => {
            let call = Call {
                owner: Owner::new(function.module(), 0),
                label: function.label().name(),
                args: call::check_for(thread, function, args, &mut converted)?,
                declared: function.shape().result(),
                is_deferred: function.shape().is_deferred(),
            };
            (call, Handler::Function(function))
        }
        Callee::Method(_) if thread.parts().objects().is_none() => corrupt(),
        Callee::Method(method) => {
            method_label = objects::label(thread, method);
            let site = Site::new(method_label.as_str(), callee.module());
            let call = Call {
                owner: Owner::new(callee.module(), method.object.handle()),
                label: site.name(),
                args: call::check(thread, site, &method.signature, args, &mut converted)?,
                declared: method.signature.result().tag(),
                is_deferred: method.signature.is_deferred(),
            };
            (call, Handler::Callback(method.callback))
        }
    };
    start_checked(thread, &client, &call, handler).map(|job| job.id())
}

fn start_checked(
    thread: &Thread,
    client: &Client,
    call: &Call<'_>,
    handler: Handler<'_>,
) -> Outcome<'static, JobRef> {
    let deadline = client.deadline(thread)?;
    // What the platform opens for replies, it opens with the first call, whoever does the work.
    settle::mailbox(thread);
    let is_late = is_winding_down(thread, call.owner)
        && !is_winding_down(thread, client.owner)
        && call.owner.module() != client.owner.module();
    // A backend's plain function may finish later, but is served like a plain one while its module winds down.
    let module = || thread.modules().get(call.owner.module());
    let may_defer = call.is_deferred || module().image().capabilities().answers_later;
    let about = |fault| thread.message().about(call.label, fault);
    if may_defer {
        admit(thread, call, is_late).map_err(about)?;
    }
    let job = add_call(thread, call, client, deadline).map_err(about)?;
    job.set_late(is_late);
    if client.owner.module() != ModuleId::HOST {
        job.replace_mark(counting::call_began(thread, call.label));
    }
    let args = call.args.copied(job.arguments());
    let args = args.unwrap_or_else(|| corrupt());
    run(thread, &job, may_defer, args, handler);
    if !call.is_deferred {
        // A backend finishes a plain method before it comes to the destructor.
        job.leave_object();
    }
    Ok(job)
}

/// Starts a call of another registry's function. The host does its work.
pub(crate) fn start_remote(
    thread: &Thread,
    remote: &dyn Remote,
    client: Client,
    name: &str,
    args: &[Value<'_>],
) -> Outcome<'static, u64> {
    let call = Call {
        declared: ANY,
        ..Call::bare(Owner::HOST, name)
    };
    let job = add_call(thread, &call, &client, client.deadline(thread)?)?;
    job.set_work(Work::Open);
    if let Err(error) = remote.start(job.id(), name, args) {
        complete::conclude(thread, &job, Err(thread.message().record(error)));
    }
    Ok(job.id())
}

/// Lists a new job, which nobody waits for yet.
fn add(
    thread: &Thread,
    allocator: Allocator<'_>,
    kind: Kind,
    call: &Call<'_>,
    client: Owner,
) -> Outcome<'static, JobRef> {
    // A page of calls takes at most a 32nd of the arena.
    let rows = (thread.arena().size() / 32 / JobRef::SIZE).min(8) as u8;
    // With the flag, a host that has only tasks links no pages and copies no arguments.
    let (placement, args) = match kind {
        Kind::Call if linked::DEFERRED.is_set() => (Placement::Shared(rows), call.args),
        _ => (Placement::Private, Checked::NONE),
    };
    let copies = Copies::new(allocator, call.label, args.values())?;
    if !complete::may_borrow(thread, client, copies.weight()) {
        return Err(fault!(NothingToBorrow));
    }
    thread.tables().jobs().add(allocator, placement, |index| {
        let id = thread.tables().listeners().job_id(index);
        Job::new(id, kind, call.owner, client, copies, call.declared)
    })
}

/// Lists a call that `client` waits for.
fn add_call(
    thread: &Thread,
    call: &Call<'_>,
    client: &Client,
    deadline: Option<u64>,
) -> Outcome<'static, JobRef> {
    let allocator = thread.arena().allocator();
    let job = add(thread, allocator, Kind::Call, call, client.owner)?;
    job.set_delivery(Some(client.delivery));
    if let Some(deadline) = deadline {
        thread.tables().jobs().set_deadline(&job, deadline);
    }
    Ok(job)
}

/// Lists a job that has neither arguments nor a result.
pub(super) fn add_bare(
    thread: &Thread,
    allocator: Allocator<'_>,
    kind: Kind,
    owner: Owner,
    label: &str,
) -> Outcome<'static, JobRef> {
    add(thread, allocator, kind, &Call::bare(owner, label), owner)
}

fn is_winding_down(thread: &Thread, owner: Owner) -> bool {
    let object = || thread.objects().named_by(owner.object());
    let module = thread.modules().try_get(owner.module());
    module.is_some_and(|module| module.wind_down() != WindDown::No)
        || owner.object() != 0 && object().is_some_and(|object| object.wind_down() != WindDown::No)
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
    let gate = thread.gate();
    with_scratch(thread.arena(), job.result_capacity(), |out| {
        let mut status = 0;
        let starting = thread.tables().jobs().starting();
        let outer = starting.replace(Some(job.clone()));
        call::with_owner(thread, job.owner(), &mut |frame| {
            status = frame.for_job(may_defer, |frame| {
                timing::timed(thread, complete::site(job), &mut || match handler {
                    Handler::Function(function) => gate.call_in(frame, function, args, out),
                    Handler::Callback(index) => gate.run(frame, (job.label(), index), args, out),
                })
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
    let allocator = thread.arena().allocator();
    let job = add_bare(thread, allocator, Kind::Drain, owner, hook.text)?;
    let handler = Handler::Callback(hook.callback);
    run(thread, &job, true, Checked::NONE, handler);
    Ok(())
}

/// Starts a module's hook as a call that no wind-down waits for.
pub(super) fn start_hook(
    thread: &Thread,
    client: Client,
    module: ModuleId,
    hook: Record<'_>,
) -> Outcome<'static> {
    let call = Call::bare(Owner::new(module, 0), hook.text);
    start_checked(thread, &client, &call, Handler::Callback(hook.callback))?.set_late(true);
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

/// The id of a job whose work is open, and the address of its state.
type Opened = (u64, *mut c_void);

/// Gives a job its state and listener.
fn open(thread: &Thread, job: &Job, state: Option<Block>, terms: Terms<'_>) -> Opened {
    let address = state.as_ref().map_or(null_mut(), Block::address).cast();
    let mailbox = thread.tables().jobs().mailbox();
    let has_alarm = mailbox.is_some_and(Mailbox::is_open);
    job.open((terms.listener)(address), state, has_alarm);
    (job.id(), address)
}

fn state(allocator: Allocator<'_>, terms: Terms<'_>) -> Outcome<'static, Option<Block>> {
    if terms.align > MAX_ALIGN {
        return Err(fault!(StateAlignment));
    }
    let block = (terms.size > 0)
        .then(|| Block::zeroed(allocator, terms.size as usize, terms.align as usize));
    block.transpose()
}

/// Lets the handler that is running finish later.
pub(crate) fn take_token(
    thread: &Thread,
    frame: &Frame,
    terms: Terms<'_>,
) -> Outcome<'static, Opened> {
    if !frame.may_defer() {
        return Err(fault!(NotDeferred));
    }
    let state = state(thread.arena().allocator(), terms)?;
    let job = thread.tables().jobs().starting().get();
    frame.use_deferral();
    Ok(open(
        thread,
        &job.unwrap_or_else(|| corrupt()),
        state,
        terms,
    ))
}

/// Begins a task of the calling module or object.
pub(crate) fn spawn(thread: &Thread, frame: &Frame, terms: Terms<'_>) -> Outcome<'static, Opened> {
    listen::platform(thread)?;
    if thread.modules().get(frame.module()).is(State::Stopping) {
        return Err(fault!(ModuleStopping));
    }
    let owner = listen::owner(thread, Some(frame))?;
    let allocator = thread.allocator_in(frame);
    let state = state(allocator, terms)?;
    let job = add_bare(thread, allocator, Kind::Task, owner, "task")?;
    Ok(open(thread, &job, state, terms))
}
