//! The stand-in for an isolated add-on: how each kind of callback is sent, and how long it is waited for.
//!
//! Only a plain call, and the hooks of a start or a stop, hold the host for up to `call_timeout`.

use crate::channel::MOMENT;
use crate::link::{Awaited, Give, Link, Phase};
use crate::queue::{Entry, What};
use crate::values::MAX_MESSAGE;
use crate::wire::{Cause, MAX_RESULT, Order, bits};
use core::cell::{Cell, RefCell};
use core::time::Duration;
use modreg::__proxy::{
    Answer, Declared, Ear, Entrance, Guest, Milestone, Proxy, Purpose, Signal, Standing,
};
use modreg::{Config, Error, ErrorKind, Isolation, abi, error};
use modreg_dynload::isolation::Sealed;
use modreg_linux::sys::Pages;

/// A runner that is busy takes part in a request only if it is called in that.
#[derive(Default)]
struct Request {
    /// The module's `request_startup`, once it has been entered.
    opening: Cell<Option<u16>>,
    /// The process that has been sent this request's opening or a call in it, by its generation.
    joined: Cell<Option<u32>>,
}

/// What the first process found: a note and the number of its callbacks, or the names of a legacy table.
struct Greeting {
    text: Pages<[u8; MAX_MESSAGE]>,
    length: usize,
    callbacks: usize,
}

pub(crate) struct Remote {
    pub(crate) link: Link,
    request: Request,
    greeting: RefCell<Greeting>,
}

impl Remote {
    pub(crate) fn new(addon: Sealed) -> Result<Self, Error> {
        let text = Pages::zeroed().map_err(|errno| errno.about("mmap"))?;
        Ok(Self {
            link: Link::new(addon)?,
            request: Request::default(),
            greeting: RefCell::new(Greeting {
                text,
                length: 0,
                callbacks: 0,
            }),
        })
    }

    /// Gives it a process, unless it has one or its module runs.
    pub(crate) fn open(&self, config: Config<'_>) -> Result<(), Error> {
        if self.link.is_up() || self.link.phase.get() != Phase::Idle {
            return Ok(());
        }
        self.link.greet(config, &mut |found| {
            let (Some(text), Some(callbacks)) = (
                found.get("text").and_then(|text| text.as_bytes()),
                found.get("callbacks").and_then(|count| count.as_int()),
            ) else {
                return Err(error!(Invalid, "its process did not say what it found"));
            };
            let greeting = &mut *self.greeting.borrow_mut();
            greeting.text[..text.len()].copy_from_slice(text);
            (greeting.length, greeting.callbacks) = (text.len(), callbacks as usize);
            Ok(())
        })
    }

    /// Gives the registry the note of an `ext_entry` add-on, from the names that its process sent.
    pub(crate) fn describe(&self, opening: &modreg::Opening<'_>) -> Result<(), Error> {
        let greeting = self.greeting.borrow();
        let names = greeting.text[..greeting.length].split(|&byte| byte == 0);
        modreg_dynload::ext_entry::describe(opening, names)
    }

    fn has_joined(&self) -> bool {
        self.request.joined.get() == Some(self.link.generation())
    }

    /// Sends a callback, and waits only if that is nested.
    fn send(
        &self,
        guest: Guest<'_>,
        entrance: &Entrance<'_>,
        (mut bits, job): (u32, u64),
        give: Give<'_>,
    ) -> Result<(), Error> {
        let link = &self.link;
        for (is_set, bit) in [
            (link.is_serving(), bits::NESTED),
            (link.is_replaying.get(), bits::REBUILDS),
            (entrance.is_deferred && job != 0, bits::MAY_DEFER),
        ] {
            bits |= if is_set { bit } else { 0 };
        }
        let entry = Entry {
            job,
            object: guest.object(),
            ..Entry::new(What::Callback(entrance.callback), bits)
        };
        let capacity = if job != 0 {
            MAX_RESULT as u32
        } else {
            entrance.capacity.min(MAX_RESULT as u32)
        };
        let write = &|to: &mut crate::values::Writer<'_>| {
            Link::write_context(guest, to.pair((bits, entrance.callback.into())).number(job));
            to.pair((entrance.declared, capacity))
                .list(entrance.args.iter().copied());
        };
        match link.is_serving() {
            true => link.nest(guest, Order::Enter, entry, write, give),
            false => link.post(
                guest,
                Order::Enter,
                entry,
                entrance.purpose == Purpose::Call,
                write,
            ),
        }
    }

    /// The same, and waits for it in any case.
    fn run(
        &self,
        guest: Guest<'_>,
        entrance: &Entrance<'_>,
        bits: u32,
        give: Give<'_>,
    ) -> Result<(), Error> {
        let is_sent_only = !self.link.is_serving() && !self.link.is_replaying.get();
        self.send(guest, entrance, (bits, 0), give)?;
        if is_sent_only {
            self.link.wait(
                guest,
                Awaited::Turn(self.link.queue.last_turn()),
                None,
                give,
            )?;
        }
        Ok(())
    }

    /// Sends a hook that must not hold the host. It waits for a moment if the runner has nothing
    /// else to do. A later failure is logged, and the end of the process is no failure of the hook.
    fn offer(&self, guest: Guest<'_>, entrance: &Entrance<'_>, bits: u32) -> Result<(), Error> {
        let (link, generation, was_idle) =
            (&self.link, self.link.generation(), self.link.is_idle());
        let mut result = self.send(guest, entrance, (bits, 0), &mut |_| ());
        if result.is_ok() && was_idle {
            result = link
                .wait(
                    guest,
                    Awaited::Turn(link.queue.last_turn()),
                    Some(MOMENT),
                    &mut |_| (),
                )
                .map(drop);
        }
        if link.generation() == generation {
            result
        } else {
            Ok(())
        }
    }

    /// Refuses what would have to wait behind a slow callback.
    fn await_rest(&self, guest: Guest<'_>) -> Result<(), Error> {
        let link = &self.link;
        let must_wait =
            link.phase.get() == Phase::Running && !link.is_serving() && !link.is_replaying.get();
        match !must_wait || link.wait(guest, Awaited::Rest, Some(MOMENT), &mut |_| ())? {
            true => Ok(()),
            false => Err(busy()),
        }
    }

    fn open_request(&self, guest: Guest<'_>, callback: u16) -> Result<(), Error> {
        self.request.joined.set(Some(self.link.generation()));
        let entrance = Entrance {
            callback,
            purpose: Purpose::OpenRequest,
            args: &[],
            declared: abi::NULL,
            capacity: 0,
            is_deferred: false,
        };
        guest.on_behalf_of(0, |guest| self.offer(guest, &entrance, bits::OPENS_REQUEST))
    }

    fn call(&self, guest: Guest<'_>, entrance: &Entrance<'_>, give: Give<'_>) -> Result<(), Error> {
        self.link.revive(guest)?;
        let is_in_request = guest.in_request() && !self.link.is_serving();
        if is_in_request && !self.has_joined() {
            self.request.joined.set(Some(self.link.generation()));
            self.request
                .opening
                .get()
                .map_or(Ok(()), |callback| self.open_request(guest, callback))?;
        }
        let bits = if is_in_request { bits::IN_REQUEST } else { 0 };
        if let Some(job) = guest.take_token()? {
            return self.send(guest, entrance, (bits, job), give);
        }
        let mut is_too_large = false;
        self.run(guest, entrance, bits, &mut |answer| match answer.needed {
            1.. if answer.needed <= entrance.capacity => is_too_large = true,
            _ => give(answer),
        })?;
        match is_too_large {
            true => Err(error!(
                Full,
                "it ran, but the result of an isolated add-on holds at most {MAX_RESULT} bytes"
            )),
            false => Ok(()),
        }
    }

    fn dispatch(
        &self,
        guest: Guest<'_>,
        entrance: &Entrance<'_>,
        give: Give<'_>,
    ) -> Result<(), Error> {
        let link = &self.link;
        let is_lost = guest.object() != 0
            && guest.object() <= link.health.lost_objects.get()
            && !guest.is_instance();
        match entrance.purpose {
            Purpose::Call | Purpose::Info | Purpose::Change | Purpose::Build
                if link.must_not_wait() =>
            {
                Err(busy())
            }
            Purpose::Call if link.is_serving() && link.queue.will_rebuild(guest.object()) => Err(
                error!(NotRunning, "it has yet to be made again after a restart"),
            ),
            Purpose::Call => self.call(guest, entrance, give),
            Purpose::Destroy | Purpose::Drain | Purpose::Stop if is_lost || !link.is_up() => Ok(()),
            Purpose::Destroy => self.offer(guest, entrance, bits::CLOSES),
            Purpose::Drain => self.send(
                guest,
                entrance,
                (bits::CLOSES, guest.take_token()?.unwrap_or(0)),
                give,
            ),
            Purpose::Stop => self.run(guest, entrance, bits::CLOSES, give),
            Purpose::OpenRequest => {
                self.request.opening.set(Some(entrance.callback));
                self.request.joined.set(None);
                if link.is_idle() {
                    self.open_request(guest, entrance.callback)
                } else {
                    Ok(())
                }
            }
            Purpose::CloseRequest { is_last } => {
                let is_due =
                    self.has_joined() || link.is_idle() && self.request.opening.get().is_none();
                self.request
                    .joined
                    .set((is_due && !is_last).then(|| link.generation()));
                if is_due {
                    self.offer(guest, entrance, bits::IN_REQUEST | bits::CLOSES)
                } else {
                    Ok(())
                }
            }
            // The next process hears of the value, which may be what keeps it from failing.
            Purpose::Change if link.phase.get() == Phase::Running && !link.is_up() => Ok(()),
            Purpose::Info => {
                link.revive(guest).and_then(|()| self.await_rest(guest))?;
                let is_nested = link.is_serving();
                self.send(guest, entrance, (0, 0), give)?;
                (is_nested
                    || link.wait(
                        guest,
                        Awaited::Turn(link.queue.last_turn()),
                        Some(MOMENT),
                        give,
                    )?)
                .then_some(())
                .ok_or_else(busy)
            }
            Purpose::Change | Purpose::Build | Purpose::Handover => {
                link.revive(guest)?;
                if entrance.purpose == Purpose::Change
                    || entrance.purpose == Purpose::Build && !guest.is_instance()
                {
                    self.await_rest(guest)?;
                }
                self.run(guest, entrance, 0, give)
            }
        }
    }

    fn signal(&self, guest: Guest<'_>, signal: &Signal<'_>) -> Result<(), Error> {
        let link = &self.link;
        let is_event = signal
            .topic
            .as_bytes()
            .is_some_and(|topic| !topic.is_empty());
        let (cause, name) = match signal.ear {
            Ear::Job => (Cause::Job, "a cancellation"),
            _ if is_event => (Cause::Listener, "subscriber"),
            _ => (Cause::Listener, guest.listener_name()),
        };
        // A timer that is late fires once, as it does in the host's process.
        let timer = if name == "timer" { signal.id } else { 0 };
        if !link.is_up() || timer != 0 && link.queue.has_timer(timer) {
            return Ok(());
        }
        let bits = if link.is_serving() { bits::NESTED } else { 0 };
        let entry = Entry {
            timer,
            object: guest.object(),
            ..Entry::new(What::Other(name), bits)
        };
        let write = &|to: &mut crate::values::Writer<'_>| {
            Link::write_context(guest, to.pair((bits, cause as u32)).number(signal.id));
            to.pair((signal.ready, signal.status as u32))
                .value(signal.topic)
                .value(signal.value);
        };
        if link.is_serving() {
            return link.nest(guest, Order::Signal, entry, write, &mut |_| ());
        }
        let (lost, sent) = (
            &link.loans.lost_events,
            link.post(guest, Order::Signal, entry, is_event, write),
        );
        match (sent, is_event) {
            (Err(error), true) if lost.replace(lost.get().saturating_add(1)) == 0 => {
                Err(error.within(&"events are being lost"))
            }
            (Ok(()), true) if lost.get() > 0 && link.queue.len() == 1 => {
                Err(error!(Full, "{} events were lost", lost.take()))
            }
            // Its listener hears that the outcome was too large to cross.
            (Err(error), false) if link.is_up() && signal.status == 0 => self.signal(
                guest,
                &Signal {
                    status: error.code(),
                    value: error.message().into(),
                    ..*signal
                },
            ),
            _ => Ok(()),
        }
    }

    /// Lets the runner do what it has been sent. A call that nobody waits for any more gets a moment.
    fn flush(&self, guest: Guest<'_>) {
        let link = &self.link;
        let is_given_up = link
            .queue
            .head()
            .is_some_and(|head| head.job != 0 && !guest.is_awaited(head.job));
        // One limit for all of it, since a runner can keep its own queue from ever being empty.
        let patience = match link.limits.get().call_timeout {
            _ if is_given_up => Some(MOMENT),
            0 => None,
            millis => Some(Duration::from_millis(millis.into()) + MOMENT),
        };
        if let Ok(false) = link.wait(guest, Awaited::Rest, patience, &mut |_| ()) {
            let cause = link.kill(
                guest,
                ErrorKind::Cancelled,
                &"was still busy when its module stopped,",
            );
            guest.log_failure(&cause.within(&guest.name()));
        }
    }
}

fn busy() -> Error {
    error!(Busy, "its process is busy: try again")
}

impl Standing for Remote {
    fn declared(
        &self,
        look: &mut dyn FnMut(Declared<'_>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let Greeting {
            ref text,
            length,
            callbacks,
        } = *self.greeting.borrow();
        look(Declared {
            note: &text[..length],
            callbacks,
        })
    }

    fn isolation(&self) -> Isolation {
        let (link, mut isolation) = (&self.link, Isolation::default());
        (isolation.process, isolation.restarts) = (link.process.id(), link.health.restarts.get());
        (isolation.last_failure, isolation.is_given_up) = (
            link.health.last_failure.borrow().clone(),
            link.phase.get() == Phase::GivenUp,
        );
        isolation
    }
}

impl Proxy for Remote {
    fn enter(
        &self,
        guest: Guest<'_>,
        entrance: Entrance<'_>,
        answer: &mut dyn FnMut(Answer<'_>),
    ) -> Result<(), Error> {
        let result = self.dispatch(guest, &entrance, answer);
        self.link.wind_clock(guest);
        result
    }

    fn hear(&self, guest: Guest<'_>, signal: Signal<'_>) -> Result<(), Error> {
        let mut result = Ok(());
        match signal.ear {
            Ear::Channel => self.link.drain(guest),
            Ear::Clock => self.link.tick(guest),
            Ear::Listener | Ear::Job => result = self.signal(guest, &signal),
        }
        self.link.wind_clock(guest);
        result
    }

    fn reach(&self, guest: Guest<'_>, milestone: Milestone) -> Result<(), Error> {
        let link = &self.link;
        match (milestone, link.phase.get()) {
            (Milestone::Starting, _) => {
                self.open(guest.config())?;
                link.phase.set(Phase::Starting);
                link.reset_health();
                self.request.opening.set(None);
                link.begin(guest)
            }
            (Milestone::Running, _) => link
                .tell(guest, Order::Open, &|_| ())
                .map(|()| link.phase.set(Phase::Running)),
            (Milestone::Gone, _) => {
                link.tell(guest, Order::Forget, &|to| _ = to.number(guest.object()))
            }
            (_, Phase::Idle) => Ok(()),
            (Milestone::Stopping, _) => {
                link.phase.set(Phase::Stopping);
                self.flush(guest);
                Ok(())
            }
            (Milestone::Stopped, _) => {
                self.flush(guest);
                link.hang_up(guest);
                link.phase.set(Phase::Idle);
                Ok(())
            }
        }
    }
}
