//! Running the listeners that are due, and delivering events.

use super::gate::{Frame, Site};
use super::thread::{Thread, too_deep};
use super::{call, listen, lookup, report};
use crate::code::reaction::Reaction;
use crate::declare::abi::RawEvent;
use crate::declare::topic;
use crate::declare::value::Value;
use crate::engine::tables::listeners::Listener;
use crate::fault::Outcome;

/// Why a listener runs.
#[derive(Clone, Copy)]
enum Occasion<'a> {
    Timer,
    Wake,
    /// With what the descriptor is ready for.
    Watch(u32),
    Event(&'a str, Value<'a>),
}

/// Runs a listener's callback, unless its owner has yet to finish starting.
fn fire(thread: &Thread, listener: &Listener, id: u64, occasion: Occasion<'_>) {
    let (name, ready, topic, value) = match occasion {
        Occasion::Timer => ("timer", 0, "", Value::NULL),
        Occasion::Wake => ("wake", 0, "", Value::NULL),
        Occasion::Watch(ready) => ("watch", ready, "", Value::NULL),
        Occasion::Event(topic, value) => ("subscriber", 0, topic, value),
    };
    let callback = match listener.reaction() {
        Reaction::Module(callback) => callback,
        Reaction::Host(subscriber) => {
            let _host = thread.gate().hold();
            return subscriber.hear(topic, value);
        }
    };
    let Ok(seat) = lookup::ready(thread, listener.owner().module()) else {
        return;
    };
    let mut run = |frame: &Frame| {
        let (size, topic) = (size_of::<RawEvent>() as u32, Value::from(topic).raw());
        let event = RawEvent {
            size,
            ready,
            id,
            topic,
            value: value.raw(),
            data: core::ptr::null_mut(),
        };
        match thread.gate().notify(frame, name, callback, event) {
            0 => Ok(()),
            status => Err(call::failure(
                thread,
                Site::new(name, frame.module()),
                status,
            )),
        }
    };
    let outcome = match listener.owner().object() {
        0 => run(seat),
        handle => thread
            .objects()
            .get(handle)
            .map_or(Ok(()), |object| call::with_object(thread, object, &mut run)),
    };
    // A runaway is reported once, to whoever began it.
    if let (Err(fault), false) = (outcome, thread.is_runaway()) {
        report::complain(thread, fault);
    }
}

/// Delivers to the subscribers that exist now, oldest first.
pub(crate) fn emit(thread: &Thread, topic: &str, value: Value<'_>) -> Outcome<'static> {
    lookup::on_main(thread)?;
    topic::check(topic, false)?;
    let listeners = thread.tables().listeners();
    let (mut last, newest) = (0, listeners.newest());
    thread.nested(&mut || {
        loop {
            let is_due =
                |next: &&Listener| last < next.id() && next.id() <= newest && next.hears(topic);
            let Some(next) = listeners
                .active()
                .filter(is_due)
                .min_by_key(|next| next.id())
            else {
                return Ok(());
            };
            last = next.id();
            fire(thread, next, last, Occasion::Event(topic, value));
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
    platform.poll(&mut |id, ready| {
        if let Some(listener) = listeners.get(id) {
            fire(thread, listener, id, Occasion::Watch(ready));
        }
    });
    for listener in listeners.active() {
        if listener
            .wake_slot()
            .is_some_and(|slot| platform.doorbell().is_some_and(|bell| bell.take(slot)))
        {
            fire(thread, listener, listener.id(), Occasion::Wake);
        }
    }
    let now = platform.now();
    let is_overdue = |listener: &&Listener| {
        listener.id() <= newest && listener.due().is_some_and(|due| due <= now)
    };
    while let Some(timer) = listeners
        .active()
        .filter(is_overdue)
        .min_by_key(|timer| (timer.due(), timer.id()))
    {
        let id = timer.id();
        if !timer.repeat_after(now) {
            listen::end(thread, timer);
        }
        fire(thread, timer, id, Occasion::Timer);
    }
    Ok(())
}

/// When the next timer is due, on the platform's clock.
pub(crate) fn deadline(thread: &Thread) -> Option<u64> {
    thread
        .tables()
        .listeners()
        .active()
        .filter_map(Listener::due)
        .min()
}
