//! Timers, watches, wakes and subscriptions: one table of listeners, each with an owner.

use super::call::too_deep;
use super::objects::Phase;
use super::{Core, Frame, NONE, Site, Thread};
use crate::abi::{self, RawEvent};
use crate::arena::Block;
use crate::platform::MAX_WAKES;
use crate::text::{Num, Str};
use crate::{Error, Platform, Subscriber, Value, error};
use core::cell::Cell;
use core::ffi::c_void;

/// The longest topic, in bytes.
pub const MAX_TOPIC: usize = 127;

pub(crate) struct Part {
    pub(crate) revoke: fn(&Core, u16),
    pub(crate) revoke_object: fn(&Core, u64),
}

pub(crate) const PART: Part = Part {
    revoke: |core, module| core.cancel_all(&|listener| listener.owner.get() == module),
    revoke_object: |core, handle| core.cancel_all(&|listener| listener.object.get() == handle),
};

#[derive(Clone, Copy, Default)]
pub(crate) enum Trigger {
    #[default]
    Free,
    Timer {
        due: u64,
        period: u64,
    },
    Watch(i32),
    Wake(usize),
    Topic(Block),
}

#[derive(Clone, Copy)]
pub(crate) enum Action {
    Module(abi::Listener, *mut c_void),
    Host(&'static dyn Subscriber),
}

#[derive(Default)]
pub(crate) struct Listener {
    /// The count of listeners made, above the slot's index. Zero when free.
    pub(crate) id: Cell<u64>,
    object: Cell<u64>,
    trigger: Cell<Trigger>,
    action: Cell<Option<Action>>,
    owner: Cell<u16>,
}

/// Refuses what is not a topic or, with `pattern`, not a topic that may end in `*`.
#[doc(hidden)]
pub fn check_topic(topic: &str, pattern: bool) -> Result<(), Error> {
    let name = if pattern {
        topic.strip_suffix('*').unwrap_or(topic)
    } else {
        topic
    };
    if (1..=MAX_TOPIC).contains(&topic.len())
        && name
            .bytes()
            .all(|byte| byte.is_ascii_graphic() && byte != b'*')
    {
        return Ok(());
    }
    Err(error!(
        Arguments,
        "a topic is 1 to 127 visible ASCII characters; only a pattern may end in *"
    ))
}

/// Whether `topic` is `pattern`, or starts with what precedes its final `*`.
pub fn topic_matches(pattern: &str, topic: &str) -> bool {
    pattern
        .strip_suffix('*')
        .map_or(pattern == topic, |prefix| topic.starts_with(prefix))
}

impl Core {
    pub(crate) fn the_platform(&self) -> Result<&'static dyn Platform, Error> {
        self.platform.get().ok_or_else(|| {
            error!(
                Unsupported,
                "this host runs no timers or watches: it has set no platform"
            )
        })
    }

    fn active(&self) -> impl Iterator<Item = &'static Listener> + use<> {
        // Each takes the first free slot, so none lies beyond the count of those made.
        let made = usize::try_from(self.serial.get()).unwrap_or(usize::MAX);
        self.listeners
            .iter()
            .take(made)
            .filter(|listener| listener.id.get() != 0)
    }

    fn listener(&self, id: u64) -> Option<&'static Listener> {
        self.listeners
            .get(usize::from(id as u16))
            .filter(|listener| id != 0 && listener.id.get() == id)
    }

    /// Takes a slot for `frame`'s module or object, or for the host. `arm` gets the id to come.
    pub(crate) fn listen(
        &self,
        frame: Option<&Frame>,
        action: Action,
        arm: &mut dyn FnMut(u64) -> Result<Trigger, Error>,
    ) -> Result<u64, Error> {
        let object = frame.map_or(0, Frame::object_handle);
        if object != 0
            && !self
                .main()
                .slot(object)
                .is_some_and(|object| object.is(Phase::Building) || object.is(Phase::Live))
        {
            return Err(error!(Stale, "the object is ending"));
        }
        let Some((index, listener)) = (0..)
            .zip(self.listeners)
            .find(|(_, listener)| listener.id.get() == 0)
        else {
            return Err(error!(
                Full,
                "the table of {} listeners is full: raise LISTENERS",
                Num(self.listeners.len())
            ));
        };
        self.serial.set(self.serial.get() + 1);
        let id = self.serial.get() << 16 | index;
        // Held from here on, since the platform is the host's code and may come back in.
        listener.id.set(id);
        listener.object.set(object);
        listener.owner.set(frame.map_or(NONE, |frame| frame.module));
        listener.action.set(Some(action));
        listener
            .trigger
            .set(arm(id).inspect_err(|_| listener.id.set(0))?);
        Ok(id)
    }

    pub(crate) fn arm_timer(&self, delay: u64, period: u64) -> Result<Trigger, Error> {
        Ok(Trigger::Timer {
            due: self.the_platform()?.now().saturating_add(delay),
            period,
        })
    }

    pub(crate) fn arm_wake(&self) -> Result<(Trigger, &'static crate::Doorbell, u64), Error> {
        let bell = self
            .the_platform()?
            .doorbell()
            .ok_or_else(|| error!(Unsupported, "this host has no doorbell for wakes"))?;
        let free = |slot: &usize| {
            !self
                .active()
                .any(|other| matches!(other.trigger.get(), Trigger::Wake(taken) if taken == *slot))
        };
        let slot = (0..MAX_WAKES)
            .find(free)
            .ok_or_else(|| error!(Full, "all {} wake handles are in use", Num(MAX_WAKES)))?;
        Ok((Trigger::Wake(slot), bell, bell.renew(slot)))
    }

    pub(crate) fn arm_topic(&self, pattern: &str) -> Result<Trigger, Error> {
        check_topic(pattern, true)?;
        self.arena
            .text(format_args!("{}", Str(pattern)))
            .map(Trigger::Topic)
    }

    /// Ends a listener of `owner`. One that has ended already is no error.
    pub(crate) fn cancel(&self, id: u64, owner: u16) {
        let Some(listener) = self
            .listener(id)
            .filter(|listener| listener.owner.get() == owner)
        else {
            return;
        };
        listener.id.set(0);
        let watched = |fd| {
            self.active()
                .any(|other| matches!(other.trigger.get(), Trigger::Watch(theirs) if theirs == fd))
        };
        match (listener.trigger.take(), self.platform.get()) {
            (Trigger::Topic(pattern), _) => self.arena.free(pattern),
            // If another listener has the number, the descriptor was closed and the number reused.
            (Trigger::Watch(fd), Some(platform)) if !watched(fd) => platform.unwatch(fd),
            (Trigger::Wake(slot), Some(platform)) => {
                _ = platform.doorbell().map(|bell| bell.renew(slot))
            }
            _ => {}
        }
    }

    fn cancel_all(&self, due: &dyn Fn(&Listener) -> bool) {
        for listener in self.active().filter(|listener| due(listener)) {
            self.cancel(listener.id.get(), listener.owner.get());
        }
    }

    /// When the next timer is due, on the platform's clock.
    pub(crate) fn deadline(&self) -> Option<u64> {
        self.active().filter_map(|listener| listener.due()).min()
    }
}

impl Listener {
    fn due(&self) -> Option<u64> {
        if let Trigger::Timer { due, .. } = self.trigger.get() {
            Some(due)
        } else {
            None
        }
    }
}

impl Thread {
    /// Runs a listener's callback, unless its owner has yet to finish starting.
    #[allow(unsafe_code)]
    fn fire(
        &self,
        listener: &Listener,
        id: u64,
        what: &'static str,
        ready: u32,
        (topic, value): (&str, Value<'_>),
    ) {
        let (callback, data) = match listener.action.get() {
            Some(Action::Module(callback, data)) => (callback, data),
            Some(Action::Host(subscriber)) => return subscriber.hear(topic, value),
            None => return,
        };
        let Ok(frame) = self.ready(listener.owner.get()) else {
            return;
        };
        let (size, topic) = (size_of::<RawEvent>() as u32, Value::from(topic).raw());
        let (event, site) = (
            RawEvent {
                size,
                ready,
                id,
                topic,
                value: value.raw(),
                data,
            },
            Site::new(what, frame.module),
        );
        let mut run = |frame: &Frame| {
            let outer = self.current.replace(&site);
            // SAFETY: the module gave this callback and data, and both it and the object are running.
            let status = unsafe { callback(core::ptr::from_ref(frame).cast(), &event) };
            self.current.set(outer);
            if status == 0 {
                Ok(())
            } else {
                Err(self.failure(site, status))
            }
        };
        let result = match listener.object.get() {
            0 => run(frame),
            handle => self
                .object(handle)
                .map_or(Ok(()), |object| self.with_object(object, &mut run)),
        };
        // A runaway is reported once, to whoever began it.
        if let (Err(error), false) = (result, self.runaway.get()) {
            self.complain(&error);
        }
    }

    /// Delivers to the subscribers that exist now, oldest first.
    pub(crate) fn emit(&self, topic: &str, value: Value<'_>) -> Result<(), Error> {
        check_topic(topic, false)?;
        let (core, mut last) = (self.core, 0);
        let end = (core.serial.get() + 1) << 16;
        let wants = |listener: &&Listener| matches!(listener.trigger.get(), Trigger::Topic(pattern) if topic_matches(pattern.text(), topic));
        self.nested(&mut || {
            while let Some(next) = core
                .active()
                .filter(|next| (last + 1..end).contains(&next.id.get()))
                .filter(wants)
                .min_by_key(|next| next.id.get())
            {
                last = next.id.get();
                self.fire(next, last, "subscriber", 0, (topic, value));
                if self.runaway.get() {
                    return Err(too_deep());
                }
            }
            Ok(())
        })
    }

    /// Runs what is ready or due. Each listener runs at most once, so this always returns.
    pub(crate) fn dispatch(&self) -> Result<(), Error> {
        let (core, nothing) = (self.core, ("", Value::NULL));
        let platform = core.the_platform()?;
        let end = (core.serial.get() + 1) << 16;
        platform.poll(&mut |id, ready| {
            if let Some(listener) = core.listener(id) {
                self.fire(listener, id, "watch", ready, nothing);
            }
        });
        for listener in core.active() {
            if let Trigger::Wake(slot) = listener.trigger.get()
                && platform.doorbell().is_some_and(|bell| bell.take(slot))
            {
                self.fire(listener, listener.id.get(), "wake", 0, nothing);
            }
        }
        let now = platform.now();
        let overdue = |listener: &&Listener| {
            listener.id.get() < end && listener.due().is_some_and(|due| due <= now)
        };
        while let Some(listener) = core
            .active()
            .filter(overdue)
            .min_by_key(|listener| (listener.due(), listener.id.get()))
        {
            let id = listener.id.get();
            match listener.trigger.get() {
                // Whole periods from the first deadline, so neither drift nor a burst after a stall.
                Trigger::Timer {
                    due,
                    period: period @ 1..,
                } if now < u64::MAX => {
                    let due = (now - (now - due) % period).saturating_add(period);
                    listener.trigger.set(Trigger::Timer { due, period });
                }
                _ => core.cancel(id, listener.owner.get()),
            }
            self.fire(listener, id, "timer", 0, nothing);
        }
        Ok(())
    }
}
