//! Running the listeners that are due, and delivering events.

use super::gate::Site;
use super::thread::{Thread, too_deep};
use super::{call, listen, lookup, report, timing};
use crate::code::reaction::Reaction;
use crate::declare::abi::RawEvent;
use crate::declare::topic::{self, Subscriber};
use crate::declare::value::Value;
use crate::engine::tables::listeners::Listener;
use crate::error::ErrorKind;
use crate::fault::{Outcome, fault};
use crate::memory::descriptors;
use core::time::Duration;

/// Why a listener runs.
#[derive(Clone, Copy)]
enum Firing<'a> {
    Timer,
    Wake,
    /// With what the descriptor is ready for.
    Watch(u32),
    Event(&'a str, Value<'a>),
}

/// Runs a listener's callback, unless its owner has yet to finish starting. Returns false if the
/// owner's backend had no room for the event.
fn fire(thread: &Thread, listener: &Listener, id: u64, firing: Firing<'_>) -> bool {
    let (name, ready, topic, value) = match firing {
        Firing::Timer => ("timer", 0, "", Value::NULL),
        Firing::Wake => ("wake", 0, "", Value::NULL),
        Firing::Watch(ready) => ("watch", ready, "", Value::NULL),
        Firing::Event(topic, value) => ("subscriber", 0, topic, value),
    };
    let callback = match listener.reaction() {
        Reaction::Module(callback) => callback,
        Reaction::Host(subscriber) => {
            let _host = thread.gate().hold();
            subscriber.hear(topic, value);
            return true;
        }
        Reaction::Foreign(subscriber) => {
            let _host = thread.gate().hold();
            subscriber.hear(topic, value);
            return true;
        }
        Reaction::Inbox(inbox) => {
            thread
                .deferred_part()
                .inspect(|part| (part.keep_event)(thread, inbox, topic, value));
            return true;
        }
    };
    let (owner, mut status) = (listener.owner(), 0);
    if !call::is_alive(thread, owner) {
        return true;
    }
    let (site, mut event) = (Site::new(name, owner.module()), RawEvent::new(id, ready));
    (event.topic, event.value) = (Value::from(topic).raw(), value.raw());
    call::with_owner(thread, owner, &mut |frame| {
        status = timing::timed(thread, site, &mut || {
            thread.gate().notify(frame, name, callback, &mut event)
        });
    });
    let has_backend = || {
        thread
            .modules()
            .get(owner.module())
            .image()
            .backend()
            .is_some()
    };
    if status == ErrorKind::Waiting as i32 && has_backend() {
        return false;
    }
    // A runaway is reported once, to whoever began it.
    if status != 0 && !thread.is_runaway() {
        report::log_failure(thread, owner.module(), call::failure(thread, site, status));
    }
    true
}

/// Fires a listener at the top of the loop, and then settles the jobs that the listener has moved on.
fn fire_and_settle(thread: &Thread, listener: &Listener, id: u64, firing: Firing<'_>) {
    fire(thread, listener, id, firing);
    thread.jobs_part().inspect(|part| (part.settle)(thread));
    descriptors::close_all();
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
            let Some(next) = listeners
                .active()
                .filter(is_due)
                .min_by_key(|next| next.id())
            else {
                return outcome;
            };
            last = next.id();
            if !fire(thread, next, last, Firing::Event(topic, value)) {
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
    let (platform, listeners) = (listen::platform(thread)?, thread.tables().listeners());
    let newest = listeners.newest();
    descriptors::close_all();
    platform.poll(&mut |id, ready| {
        if let Some(listener) = listeners.get(id) {
            fire_and_settle(thread, listener, id, Firing::Watch(ready));
        }
    });
    for listener in listeners.active().take_while(|_| listeners.has_wakes()) {
        if listener
            .wake_slot()
            .is_some_and(|slot| platform.doorbell().is_some_and(|bell| bell.take(slot)))
        {
            fire_and_settle(thread, listener, listener.id(), Firing::Wake);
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
        fire_and_settle(thread, timer, id, Firing::Timer);
    }
    thread.jobs_part().inspect(|part| (part.poll)(thread, now));
    Ok(())
}

/// How long the host may sleep. `None` means for ever.
pub(crate) fn timeout(thread: &Thread) -> Option<Duration> {
    let platform = listen::platform(thread).ok()?;
    let deadlines = [
        thread.tables().listeners().deadline(),
        thread.jobs_part().and_then(|part| (part.deadline)(thread)),
        thread.remote().and_then(|remote| remote.deadline()),
    ];
    let deadline = deadlines.into_iter().flatten().min()?;
    Some(Duration::from_micros(
        deadline.saturating_sub(platform.now()),
    ))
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
