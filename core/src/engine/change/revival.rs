//! What becomes of an isolated add-on whose process has ended: a new one, or quarantine.

use super::{lifecycle, operation, resolve, switch};
use crate::declare::abi;
use crate::declare::record::Hook;
use crate::declare::state::State;
use crate::declare::value::Value;
use crate::engine::run::settings::SettingsScope;
use crate::engine::run::thread::Thread;
use crate::engine::run::{call, complete, listen, lookup, objects};
use crate::engine::tables::job::{Kind, Work};
use crate::engine::tables::modules::Module;
use crate::engine::tables::objects::{Object, Phase};
use crate::engine::tables::plan::Before;
use crate::error::{Error, ErrorKind};
use crate::fault::Outcome;
use crate::memory::block::Text;

/// Ends all that lived in the process. Its calls fail with `cause`, and its instances wait for the
/// next. Nothing is freed, so callbacks may be running. Gives the newest handle that it ended.
pub(crate) fn abandon(thread: &Thread, module: &Module, cause: &Error) -> u64 {
    let id = module.id();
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
    listen::end_all(thread, &|owner, _| owner == id);
    let is_lost = |object: &&Object| {
        !object.is_instance() && (object.module() == id || object.holder() == id)
    };
    thread
        .objects()
        .live()
        .filter(is_lost)
        .for_each(|object| objects::mark_dropped(thread, object));
    thread
        .objects()
        .all()
        .filter(is_lost)
        .map(Object::handle)
        .max()
        .unwrap_or(0)
}

/// Runs the hooks that built a running module and its instances once more. Only a proxy that
/// returns at once may be given them, since its module looks half built meanwhile.
pub(crate) fn replay<'a>(thread: &'a Thread, module: &'a Module) -> Outcome<'a> {
    let (own, records) = (thread.context(module), module.note().records());
    let step = |hook, flag| {
        let outcome = call::hook(thread, own, records, hook);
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

/// The same for its instances.
pub(crate) fn replay_instances<'a>(thread: &'a Thread, module: &Module) -> Outcome<'a> {
    for object in thread
        .objects()
        .live()
        .filter(|object| object.is_instance() && object.module() == module.id())
    {
        let class = lookup::class_of(thread, object).1;
        object.enter(Phase::Building);
        let built = call::with_object(thread, object, &mut |frame| {
            object.with_settings(|values| {
                SettingsScope::of_object(object.name(), class).announce(thread, frame, values)
            })?;
            call::hook(thread, frame, class.records(), Hook::Constructor)
        });
        object.enter(Phase::Live);
        built?;
        call::with_object(thread, object, &mut |frame| {
            call::hook(thread, frame, class.records(), Hook::Configure)
        })?;
    }
    Ok(())
}

/// Ends an instance that the new process could not build. It starts again when it is asked to.
pub(crate) fn fail_instance(thread: &Thread, object: &Object, cause: &Error) {
    if let Some(instance) = object.instance().filter(|_| object.is(Phase::Live)) {
        instance.set_reason(
            Text::text(
                thread.arena().allocator(),
                (),
                &cause.within(&object.name()),
            )
            .ok(),
        );
        instance.set_failed(true);
        objects::mark_dropped(thread, object);
    }
}

/// A running module whose proxy has given up, and why.
fn given_up(thread: &Thread) -> Option<(&Module, Error)> {
    thread.modules().running().find_map(|module| {
        let isolation = module.image().proxy()?.standing().isolation();
        Some((
            module,
            isolation.last_failure.filter(|_| isolation.is_given_up)?,
        ))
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
    let is_halted = |other: &&Module| thread.plan(other).is_halted();
    while let Some(other) = thread.modules().running().rfind(is_halted) {
        lifecycle::stop(thread, other);
        thread.plan(other).reset(Before::Idle(State::Stopped));
        other.set_state(State::Pending);
    }
    lifecycle::fail(
        thread,
        module,
        State::Quarantined,
        (ErrorKind::Quarantined, 0),
        &cause.within(&module.name()),
    );
    resolve::start_pending(thread);
    operation::follow_up(thread);
}
