//! Running the listeners that are due, and delivering events.

use super::thread::{Thread, too_deep};
use super::{call, listen, lookup};
use crate::code::reaction::Reaction;
use crate::declare::abi::RawEvent;
use crate::declare::topic::{self, Subscriber};
use crate::declare::value::Value;
use crate::engine::tables::listeners::Listener;
use crate::error::ErrorKind;
use crate::fault::{Outcome, fault};
use crate::memory::descriptors;
use core::time::Duration;

/// Runs a module's listener, unless its owner has yet to finish starting. Returns false if the
/// owner's backend had no room for the event.
fn fire(thread: &Thread, listener: &Listener, name: &str, event: &mut RawEvent) -> bool {
    let owner = listener.owner();
    let (Reaction::Module(callback), true) = (listener.reaction(), call::is_alive(thread, owner))
    else {
        return true;
    };
    let status = listen::notify(thread, owner, name, callback, event);
    let backend = || thread.modules().get(owner.module()).image().backend();
    if status == ErrorKind::Waiting as i32 && backend().is_some() {
        return false;
    }
    // A runaway is reported once, to whoever began it.
    if !thread.is_runaway() {
        listen::log_status(thread, owner, name, status);
    }
    true
}

/// Fires a timer, wake or watch at the top of the loop, and then settles the jobs that it has moved
/// on. `ready` is what a watch's descriptor is ready for.
fn fire_and_settle(thread: &Thread, listener: &Listener, name: &str, id: u64, ready: u32) {
    let mut event = RawEvent::new(id, ready);
    event.topic = Value::from("").raw();
    fire(thread, listener, name, &mut event);
    thread.jobs_part().inspect(|part| (part.settle)(thread));
    descriptors::close_all();
}

/// Gives an event to one subscriber. Returns false if that had no room for it.
fn deliver(thread: &Thread, listener: &Listener, topic: &str, value: Value<'_>) -> bool {
    let _host = thread.gate().hold();
    match (listener.reaction(), thread.deferred_part()) {
        (Reaction::Host(subscriber), _) => subscriber.hear(topic, value),
        (Reaction::Foreign(subscriber), _) => subscriber.hear(topic, value),
        (Reaction::Inbox(inbox), Some(part)) => (part.keep_event)(thread, inbox, topic, value),
        _ => {
            let mut event = RawEvent::new(listener.id(), 0);
            event.topic = Value::from(topic).raw();
            event.value = value.raw();
            return fire(thread, listener, "subscriber", &mut event);
        }
    }
    true
}

/// Delivers to the subscribers that exist now, oldest first. If one has no room, the rest still
/// hear the event, and then this fails.
pub(crate) fn emit(thread: &Thread, topic: &str, value: Value<'_>) -> Outcome<'static> {
    lookup::on_main(thread)?;
    topic::check(topic, false)?;
    thread.remote().inspect(|remote| remote.hear(topic, value));
    let listeners = thread.tables().listeners();
    let (mut last, newest) = (0, listeners.newest());
    thread.nested(&mut || {
        let mut outcome = Ok(());
        loop {
            let is_due =
                |next: &&Listener| last < next.id() && next.id() <= newest && next.hears(topic);
            let due = listeners.active().filter(is_due);
            let Some(next) = due.min_by_key(|next| next.id()) else {
                return outcome;
            };
            last = next.id();
            if !deliver(thread, next, topic, value) {
                outcome = Err(fault!(EventQueueFull));
            }
            if thread.is_runaway() {
                return Err(too_deep());
            }
        }
    })
}

/// Runs what is ready or due. Each listener runs at most once, so this always returns.
pub(crate) fn dispatch(thread: &Thread) -> Outcome<'static> {
    let platform = listen::platform(thread)?;
    let listeners = thread.tables().listeners();
    let newest = listeners.newest();
    descriptors::close_all();
    platform.poll(&mut |id, ready| {
        if let Some(listener) = listeners.get(id) {
            fire_and_settle(thread, listener, "watch", id, ready);
        }
    });
    let has_rung = |slot| platform.doorbell().is_some_and(|bell| bell.take(slot));
    for listener in listeners.active().take_while(|_| listeners.has_wakes()) {
        if listener.wake_slot().is_some_and(has_rung) {
            fire_and_settle(thread, listener, "wake", listener.id(), 0);
        }
    }
    let now = platform.now();
    let is_overdue = |listener: &&Listener| {
        listener.id() <= newest && listener.due().is_some_and(|due| due <= now)
    };
    let first_overdue = || {
        listeners.deadline().filter(|&deadline| deadline <= now)?;
        listeners
            .active()
            .filter(is_overdue)
            .min_by_key(|timer| (timer.due(), timer.id()))
    };
    while let Some(timer) = first_overdue() {
        let id = timer.id();
        if !listeners.repeat_after(timer, now) {
            listen::end(thread, timer);
        }
        fire_and_settle(thread, timer, "timer", id, 0);
    }
    thread.jobs_part().inspect(|part| (part.poll)(thread, now));
    Ok(())
}

/// How long the host may sleep. `None` means for ever.
pub(crate) fn timeout(thread: &Thread) -> Option<Duration> {
    timeout_micros(thread).map(Duration::from_micros)
}

pub(crate) fn timeout_micros(thread: &Thread) -> Option<u64> {
    let platform = listen::platform(thread).ok()?;
    let deadlines = [
        thread.tables().listeners().deadline(),
        thread.jobs_part().and_then(|part| (part.deadline)(thread)),
        thread.remote().and_then(|remote| remote.deadline()),
    ];
    let deadline = deadlines.into_iter().flatten().min()?;
    Some(deadline.saturating_sub(platform.now()))
}

/// Sleeps until something is ready, and dispatches it. Gives false if the platform cannot sleep.
pub(crate) fn turn(thread: &Thread) -> bool {
    let turned = call::between_calls(thread, || match timeout(thread) {
        Some(Duration::ZERO) => dispatch(thread),
        timeout if listen::platform(thread)?.wait(timeout) => dispatch(thread),
        _ => Err(fault!(CannotSleep)),
    });
    turned.is_ok()
}
