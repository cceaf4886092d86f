//! Adding, running and ending timers, watches, wakes and subscriptions.

use super::gate::{Frame, Site};
use super::thread::Thread;
use super::{call, lookup, report, timing};
use crate::code::reaction::{Callback, Reaction};
use crate::declare::abi::RawEvent;
use crate::declare::topic;
use crate::doorbell::{Doorbell, MAX_WAKES};
use crate::engine::tables::listeners::{Listener, Owner, Trigger};
use crate::engine::tables::modules::{Module, ModuleId};
use crate::engine::tables::objects::{Object, Phase};
use crate::fault::{Outcome, Subject, fault};
use crate::memory::block::Text;
use crate::platform::Platform;

/// What to listen for.
pub(crate) enum ListenFor<'a> {
    Timer {
        delay: u64,
        period: u64,
    },
    Watch {
        fd: i32,
        interest: u32,
    },
    /// Takes the bell, and the token that rings it.
    Wake(&'a dyn Fn(&'static Doorbell, u64)),
    Topic(&'a str),
}

pub(crate) fn platform(thread: &Thread) -> Outcome<'static, &dyn Platform> {
    lookup::on_main(thread)?;
    match thread.tables().hooks().platform() {
        Some(platform) => Ok(platform),
        None => Err(fault!(NoPlatform)),
    }
}

/// The module or object of `caller`, or else the host, unless it can own nothing more.
pub(crate) fn owner(thread: &Thread, caller: Option<&Frame>) -> Outcome<'static, Owner> {
    lookup::on_main(thread)?;
    let owner = caller.map_or(Owner::HOST, |frame| {
        Owner::new(frame.module(), frame.object())
    });
    let may_listen = |object: &Object| object.is(Phase::Building) || object.is(Phase::Live);
    let object = || thread.objects().named_by(owner.object());
    if owner.object() != 0 && !object().is_some_and(may_listen) {
        return Err(fault!(ObjectEnding));
    }
    Ok(owner)
}

/// Adds a listener for the module or object of `caller`, or else for the host, and gives its id.
pub(crate) fn add(
    thread: &Thread,
    caller: Option<&Frame>,
    reaction: Reaction,
    wanted: ListenFor<'_>,
) -> Outcome<'static, u64> {
    let listeners = thread.tables().listeners();
    // The row is taken first, since the platform is the host's code and may come back in.
    let listener = listeners.add(owner(thread, caller)?, reaction)?;
    let trigger = trigger(thread, caller, wanted, listener.id());
    let trigger = trigger.inspect_err(|_| _ = listeners.end(listener))?;
    listeners.arm(listener, trigger);
    Ok(listener.id())
}

fn trigger(
    thread: &Thread,
    caller: Option<&Frame>,
    wanted: ListenFor<'_>,
    id: u64,
) -> Outcome<'static, Trigger> {
    let _host = thread.gate().hold();
    match wanted {
        ListenFor::Timer { delay, period } => Ok(Trigger::Timer {
            due: platform(thread)?.now().saturating_add(delay),
            period,
        }),
        ListenFor::Watch { fd, interest } => {
            platform(thread)?
                .watch(fd, interest, id)
                .map_err(|error| thread.message().record(error))?;
            Ok(Trigger::Watch(fd))
        }
        ListenFor::Wake(take) => {
            let bell = platform(thread)?
                .doorbell()
                .ok_or_else(|| fault!(NoDoorbell))?;
            let others = || thread.tables().listeners().active();
            let is_free = |&slot: &usize| others().all(|other| other.wake_slot() != Some(slot));
            let slot = (0..MAX_WAKES)
                .find(is_free)
                .ok_or_else(|| fault!(WakesFull, MAX_WAKES))?;
            take(bell, bell.renew(slot));
            Ok(Trigger::Wake(slot))
        }
        ListenFor::Topic(pattern) => {
            topic::check(pattern, true)?;
            let allocator = caller.map_or(thread.arena().allocator(), |frame| {
                thread.allocator_in(frame)
            });
            Text::text(allocator, (), &Subject::Text(pattern)).map(Trigger::Topic)
        }
    }
}

/// Runs a listener of `owner`, and gives its status.
pub(super) fn notify(
    thread: &Thread,
    owner: Owner,
    name: &str,
    listener: Callback,
    event: &mut RawEvent,
) -> i32 {
    let mut status = 0;
    call::with_owner(thread, owner, &mut |frame| {
        status = timing::timed(thread, Site::new(name, owner.module()), &mut || {
            thread.gate().notify(frame, name, listener, event)
        });
    });
    status
}

/// Logs the failure behind the status that [`notify`] gave, unless that is zero.
pub(super) fn log_status(thread: &Thread, owner: Owner, name: &str, status: i32) {
    if status != 0 {
        let fault = call::failure(thread, Site::new(name, owner.module()), status);
        report::log_failure(thread, owner.module(), fault);
    }
}

pub(crate) fn end(thread: &Thread, listener: &Listener) {
    let listeners = thread.tables().listeners();
    let trigger = listeners.end(listener);
    let Some(platform) = thread.tables().hooks().platform() else {
        return;
    };
    let is_watched = |fd| listeners.active().any(|other| other.watches(fd));
    let _host = thread.gate().hold();
    match trigger {
        // If another listener has the number, the descriptor was closed and the number reused.
        Some(Trigger::Watch(fd)) if !is_watched(fd) => platform.unwatch(fd),
        Some(Trigger::Wake(slot)) => _ = platform.doorbell().map(|bell| bell.renew(slot)),
        _ => {}
    }
}

/// Ends a listener of `owner`. One that has ended already is no error.
pub(crate) fn cancel(thread: &Thread, id: u64, owner: ModuleId) {
    if thread.gate().is_main()
        && let Some(listener) = thread.tables().listeners().get(id)
        && listener.owner().module() == owner
    {
        end(thread, listener);
    }
}

/// Ends the listeners that `is_due` picks by their module and object.
pub(crate) fn end_all(thread: &Thread, is_due: &dyn Fn(ModuleId, u64) -> bool) {
    for listener in thread.tables().listeners().active() {
        if is_due(listener.owner().module(), listener.owner().object()) {
            end(thread, listener);
        }
    }
}

pub(crate) fn tell_state(thread: &Thread, module: &Module) {
    // A registry that is ending may have outlived its subscribers.
    let is_lent = thread.tables().hooks().platform().is_some();
    for listener in thread.tables().listeners().active().filter(|_| is_lent) {
        if let Reaction::Host(subscriber) = listener.reaction() {
            subscriber.hear_state(module.name(), module.state(), module.reason());
        }
    }
}
