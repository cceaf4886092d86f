//! What becomes of a module whose backend has lost its code: it is rebuilt, or quarantined.
//!
//! The module and each instance are *lost* from [`abandon`] until the backend confirms that their
//! replayed hooks have run. They keep their rows, handles and bindings meanwhile.
//!
//! - A call from outside is let through, since the backend queues it behind those hooks.
//! - Their subscriptions go on, since the backend keeps events too. Each that those hooks do not
//!   make again then ends.
//! - A request of the code itself comes from inside one of them. While it is served, [`Unbuilt`]
//!   puts what is lost in the state that it had during its first start. So no service needs a
//!   check of its own.

use super::{lifecycle, operation, resolve, switch};
use crate::code::reaction::Reaction;
use crate::declare::abi;
use crate::declare::record::Hook;
use crate::declare::state::State;
use crate::declare::value::Value;
use crate::engine::run::gate::Frame;
use crate::engine::run::settings::SettingsScope;
use crate::engine::run::thread::Thread;
use crate::engine::run::{call, complete, listen, lookup, objects};
use crate::engine::tables::job::{Kind, Work};
use crate::engine::tables::listeners::{Listener, Owner};
use crate::engine::tables::modules::Module;
use crate::engine::tables::objects::{Object, Phase};
use crate::engine::tables::plan::Before;
use crate::error::{Error, ErrorKind};
use crate::fault::Outcome;
use crate::memory::block::Text;

fn instances<'a>(thread: &'a Thread, module: &'a Module) -> impl Iterator<Item = &'a Object> {
    let all = thread.objects().instances();
    all.filter(|object| object.module() == module.id())
}

/// Fails the module's pending calls with `cause`, ends its objects and other listeners, and marks it,
/// its instances and their subscriptions as lost. Nothing is freed, so callbacks may be running.
pub(crate) fn abandon(thread: &Thread, module: &Module, cause: &Error) {
    let id = module.id();
    module.set_lost(true);
    for job in thread.tables().jobs().all() {
        if job.client().module() == id && job.delivery().is_some() {
            complete::detach_client(thread, &job);
        }
        match job.kind() {
            _ if job.owner().module() != id || job.work() != Work::Open => {}
            Kind::Call => complete::reply(thread, &job, cause.code(), cause.message().into()),
            _ => complete::reply(thread, &job, 0, Value::NULL),
        }
    }
    for listener in thread.tables().listeners().active() {
        let is_kept =
            matches!(listener.reaction(), Reaction::Module(_)) && listener.is_subscription();
        match listener.owner().module() == id {
            true if is_kept => listener.set_lost(true),
            true => listen::end(thread, listener),
            false => {}
        }
    }
    for object in thread.objects().all() {
        let is_own = object.module() == id;
        let is_live = object.is(Phase::Live);
        if is_own && (is_live || !object.is_instance()) {
            object.set_lost(true);
        }
        if (is_own || object.holder() == id) && is_live && !object.is_instance() {
            objects::mark_dropped(thread, object);
        }
    }
}

fn lost_subscriptions(thread: &Thread, owner: Owner) -> impl Iterator<Item = &Listener> {
    let all = thread.tables().listeners().active();
    all.filter(move |listener| listener.is_lost() && listener.owner() == owner)
}

pub(crate) fn resume_subscription(thread: &Thread, owner: Owner, pattern: &str) -> Option<u64> {
    let listener = lost_subscriptions(thread, owner).find(|lost| lost.has_pattern(pattern))?;
    listener.set_lost(false);
    Some(listener.id())
}

pub(crate) fn end_lost_subscriptions(thread: &Thread, owner: Owner) {
    lost_subscriptions(thread, owner).for_each(|listener| listen::end(thread, listener));
}

/// Whether an object's state went with its code and is never rebuilt, so it needs no closing hook.
pub(crate) fn is_lost_for_good(thread: &Thread, handle: u64) -> bool {
    let object = thread.objects().named_by(handle);
    object.is_some_and(|object| object.is_lost() && !object.is_instance())
}

/// Closes a lost module to calls, and has its lost instances count as under construction, until it
/// is dropped.
pub(crate) struct Unbuilt<'a> {
    thread: &'a Thread,
    module: &'a Module,
    epoch: u32,
    /// False inside another of these, which has hidden them all.
    hid_instances: bool,
}

impl<'a> Unbuilt<'a> {
    pub(crate) fn hide(thread: &'a Thread, module: &'a Module) -> Self {
        let epoch = thread.context(module).epoch();
        if module.is_lost() {
            thread.context(module).set_epoch(0);
        }
        Self {
            thread,
            module,
            epoch,
            hid_instances: move_lost(thread, module, Phase::Live, Phase::Building),
        }
    }
}

impl Drop for Unbuilt<'_> {
    fn drop(&mut self) {
        self.thread.context(self.module).set_epoch(self.epoch);
        if self.hid_instances {
            move_lost(self.thread, self.module, Phase::Building, Phase::Live);
        }
    }
}

/// Moves the lost instances on from one phase. Returns false if there were none.
fn move_lost(thread: &Thread, module: &Module, from: Phase, to: Phase) -> bool {
    let lost = instances(thread, module).filter(|object| object.is_lost() && object.is(from));
    lost.fold(false, |_, object| {
        object.enter(to);
        true
    })
}

/// Whether [`Unbuilt`] hides the module, so that none of its callbacks may run.
pub(crate) fn is_being_built(thread: &Thread, module: &Module) -> bool {
    module.is_lost() && module.is(State::Running) && thread.context(module).epoch() == 0
}

/// Tells a backend that the hooks which build a frame's module or object have been entered.
type Replayed<'r> = &'r dyn Fn(&Frame) -> Result<(), Error>;

/// Enters the hooks that built a running module and its instances once more.
pub(crate) fn replay(thread: &Thread, module: &Module, done: Replayed<'_>) -> Result<(), Error> {
    let explain = |fault| thread.message().explain(fault);
    replay_module(thread, module).map_err(explain)?;
    done(thread.context(module))?;
    for object in instances(thread, module).filter(|object| object.is(Phase::Live)) {
        let class = lookup::class_of(thread, object).1;
        object.set_lost(true);
        object.enter(Phase::Building);
        let built = call::with_object(thread, object, &mut |frame| {
            let scope = SettingsScope::of_object(object.name(), class);
            object.with_settings(|values| scope.announce(thread, frame, values))?;
            call::hook(thread, frame, class.records(), Hook::Constructor)
        });
        object.enter(Phase::Live);
        built.map_err(explain)?;
        call::in_object(thread, object, |frame| {
            done(frame)?;
            call::hook(thread, frame, class.records(), Hook::Configure).map_err(explain)
        })?;
    }
    Ok(())
}

/// Leaves both states marked as built, whatever fails.
fn replay_module<'a>(thread: &'a Thread, module: &'a Module) -> Outcome<'a> {
    let own = thread.context(module);
    let step = |hook, flag| {
        let outcome = call::module_hook(thread, module, hook);
        own.mark(flag, true);
        outcome
    };
    own.mark(abi::HAS_SHARED | abi::HAS_LOCAL, false);
    let announced = thread
        .parts()
        .settings()
        .map_or(Ok(()), |part| (part.announce)(thread, module));
    announced
        .and(step(Hook::Startup, abi::HAS_SHARED))
        .and(step(Hook::LocalStartup, abi::HAS_LOCAL))
}

/// Ends an instance that could not be rebuilt. It starts again when it is asked to.
pub(crate) fn fail_instance(thread: &Thread, object: &Object, cause: &Error) {
    if let Some(instance) = object.instance().filter(|_| object.is(Phase::Live)) {
        let reason = cause.within(&object.name());
        instance.set_reason(Text::text(thread.allocator(), (), &reason).ok());
        instance.set_failed(true);
        objects::mark_dropped(thread, object);
    }
}

/// A running module whose backend has given up, and why.
fn given_up(thread: &Thread) -> Option<(&Module, Error)> {
    thread.modules().running().find_map(|module| {
        let status = module.image().backend()?.backend.status();
        Some((module, status.last_failure.filter(|_| status.has_given_up)?))
    })
}

pub(crate) fn is_any_given_up(thread: &Thread) -> bool {
    given_up(thread).is_some()
}

/// Quarantines such a module. Its next candidate takes its place, and what relied on it starts again.
pub(crate) fn quarantine(thread: &Thread) {
    let Some((module, cause)) = given_up(thread) else {
        return;
    };
    thread.plan(module).halt();
    // Whoever holds their objects cannot keep a dead module running.
    let _ = switch::halt_dependents(thread);
    while let Some(other) = thread.halted().next_back() {
        lifecycle::stop(thread, other);
        thread.plan(other).reset(Before::Idle(State::Stopped));
        other.set_state(State::Pending);
    }
    let reason = cause.within(&module.name());
    lifecycle::fail(thread, module, ErrorKind::Quarantined, &reason);
    resolve::start_pending(thread);
    operation::follow_up(thread);
}
