//! The conversation with one add-on's runner: sending callbacks, waiting for them, and what follows
//! when the process ends.

use crate::asks;
use crate::channel::{Channel, Desk, MOMENT, Received, Unsent, Urgency};
use crate::launch::{self, Process};
use crate::queue::{Entry, Queue, What};
use crate::rules::{Loans, Rules};
use crate::values::{Writer, too_large};
use crate::wire::{Ask, Cause, MAX_RESULT, Message, Order, Outcome, Service, bits};
use core::cell::{Cell, RefCell};
use core::fmt::Display;
use core::time::Duration;
use modreg::__proxy::{Answer, Ear, Guest};
use modreg::{Error, ErrorKind, Item, Value, error};
use modreg_dynload::isolation::{Limits, Sealed};
use modreg_linux::deadline;
use modreg_linux::keys::SETTLE_TIME;
use modreg_linux::sys::clock::monotonic as now;

/// The topic of the events that tell of a runner's end and of its restart.
const TOPIC: &str = "modreg.runner";
/// The longest delay before a restart, in milliseconds.
const MAX_DELAY: u64 = 60_000;
/// How many messages of one runner are taken before the rest of the loop has its turn.
const BATCH: usize = 32;
const OPENING: &str = "its start";

/// Where the module is in its life, whether or not it has a process.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Phase {
    #[default]
    Idle,
    Starting,
    Running,
    /// It failed too often.
    GivenUp,
    Stopping,
}

/// What a wait is for.
#[derive(Clone, Copy)]
pub(crate) enum Awaited<'e> {
    /// The entry of the queue that has this turn. Its outcome is the waiter's.
    Turn(u32),
    /// An empty queue.
    Rest,
    Nested(&'e Entry),
}

#[allow(clippy::large_enum_variant, reason = "there is no heap to box it in")]
enum Step {
    Nothing,
    Other,
    Finished(Result<(), Error>),
}

pub(crate) type Write<'w> = &'w dyn Fn(&mut Writer<'_>);
pub(crate) type Give<'g> = &'g mut dyn FnMut(Answer<'_>);

/// How the processes of one start of a module have fared.
#[derive(Default)]
pub(crate) struct Health {
    pub(crate) restarts: Cell<u32>,
    pub(crate) last_failure: RefCell<Option<Error>>,
    in_a_row: Cell<u32>,
    started_at: Cell<u64>,
    restart_at: Cell<u64>,
    /// No object up to this handle, but for an instance, lives in the present process.
    pub(crate) lost_objects: Cell<u64>,
}

pub(crate) struct Link {
    pub(crate) addon: Sealed,
    pub(crate) is_essential: Cell<bool>,
    pub(crate) phase: Cell<Phase>,
    pub(crate) health: Health,
    pub(crate) process: Process,
    pub(crate) channel: Channel,
    pub(crate) queue: Queue,
    pub(crate) loans: Loans,
    pub(crate) limits: Cell<Limits>,
    /// Changes when a process ends, so that whoever was waiting for that one can tell.
    generation: Cell<u32>,
    /// How many of the present process's requests are being served, and how many of any process's.
    serving: Cell<u32>,
    depth: Cell<u32>,
    pub(crate) is_replaying: Cell<bool>,
    is_concluding: Cell<bool>,
    /// The link's own listeners, or zero.
    watch: Cell<u64>,
    clock: Cell<u64>,
}

fn answer_of(outcome: Outcome<'_>) -> Result<Answer<'_>, Error> {
    match outcome {
        Outcome {
            status: 0,
            value,
            needed,
        } => Ok(Answer { value, needed }),
        Outcome { status, value, .. } => Err(Guest::failure(status, value.as_bytes())),
    }
}

/// Sending.
impl Link {
    pub(crate) fn new(addon: Sealed) -> Result<Self, Error> {
        Ok(Self {
            addon,
            is_essential: Cell::new(false),
            phase: Cell::default(),
            health: Health::default(),
            process: Process::default(),
            channel: Channel::new()?,
            queue: Queue::default(),
            loans: Loans::default(),
            limits: Cell::default(),
            generation: Cell::new(0),
            serving: Cell::new(0),
            depth: Cell::new(0),
            is_replaying: Cell::new(false),
            is_concluding: Cell::new(false),
            watch: Cell::new(0),
            clock: Cell::new(0),
        })
    }

    pub(crate) fn is_up(&self) -> bool {
        self.channel.fd() >= 0
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.is_up() && self.queue.len() == 0
    }

    /// Whether the runner waits for a service, so that what it is sent now runs at once.
    pub(crate) fn is_serving(&self) -> bool {
        self.serving.get() > 0
    }

    /// Whether a wait that began now could take an outcome that an outer wait is for.
    pub(crate) fn must_not_wait(&self) -> bool {
        self.is_concluding.get() && self.queue.len() > 0
    }

    /// Runs what follows from an outcome, such as a logger. The runner waits for nothing meanwhile.
    fn conclude<T>(&self, work: impl FnOnce() -> T) -> T {
        let (generation, serving, outer) = (
            self.generation.get(),
            self.serving.take(),
            self.is_concluding.replace(true),
        );
        let result = work();
        self.is_concluding.set(outer);
        if self.generation.get() == generation {
            self.serving.set(serving);
        }
        result
    }

    pub(crate) fn generation(&self) -> u32 {
        self.generation.get()
    }

    pub(crate) fn failure(&self) -> Error {
        self.health
            .last_failure
            .borrow()
            .clone()
            .unwrap_or_else(|| error!(NotRunning, "it has no process"))
    }

    fn send(
        &self,
        guest: Guest<'_>,
        order: Order,
        urgency: Urgency,
        write: Write<'_>,
    ) -> Result<usize, Error> {
        self.channel
            .send(order, urgency, &|handle| self.loans.lend(handle), write)
            .map_err(|unsent| match (unsent, urgency) {
                (Unsent::TooLarge, _) => too_large(),
                (Unsent::Congested, Urgency::Optional(_)) => congested(),
                (Unsent::Congested, _) => self.kill(guest, ErrorKind::Failed, &"stopped reading"),
            })
    }

    /// Sends what gets no `Done`.
    pub(crate) fn tell(
        &self,
        guest: Guest<'_>,
        order: Order,
        write: Write<'_>,
    ) -> Result<(), Error> {
        match self.is_up() {
            true => self.send(guest, order, Urgency::Needed, write).map(drop),
            false => Err(self.failure()),
        }
    }

    /// Sends a callback that runs after those that were sent before.
    pub(crate) fn post(
        &self,
        guest: Guest<'_>,
        order: Order,
        entry: Entry,
        is_optional: bool,
        write: Write<'_>,
    ) -> Result<(), Error> {
        let urgency = match (self.queue.has_room(is_optional), is_optional) {
            _ if !self.is_up() => return Err(self.failure()),
            (true, true) => Urgency::Optional(self.queue.weight()),
            (true, false) => Urgency::Needed,
            (false, true) => return Err(congested()),
            (false, false) => return Err(self.kill(guest, ErrorKind::Failed, &"stopped reading")),
        };
        let weight = self.send(guest, order, urgency, write)?;
        self.queue.push(Entry { weight, ..entry }, now);
        Ok(())
    }

    /// Runs a callback inside the one whose request is being served.
    pub(crate) fn nest(
        &self,
        guest: Guest<'_>,
        order: Order,
        entry: Entry,
        write: Write<'_>,
        give: Give<'_>,
    ) -> Result<(), Error> {
        self.send(guest, order, Urgency::Awaited, write)?;
        self.wait(guest, Awaited::Nested(&entry), None, give)
            .map(drop)
    }

    /// Writes the context of a callback: its flags, the module's settings and the object.
    pub(crate) fn write_context(guest: Guest<'_>, to: &mut Writer<'_>) {
        guest.with_settings(|settings| _ = to.number(guest.flags().into()).packed(settings));
        asks::write_object(guest, guest.object(), to);
    }
}

fn congested() -> Error {
    error!(Full, "its process has too much waiting for it: try again")
}

/// Receiving.
impl Link {
    /// Takes the runner's messages until `awaited` has come. Gives false if `patience` ends first.
    pub(crate) fn wait(
        &self,
        guest: Guest<'_>,
        awaited: Awaited<'_>,
        patience: Option<Duration>,
        give: Give<'_>,
    ) -> Result<bool, Error> {
        let (generation, until) = (
            self.generation.get(),
            patience.map(|time| now() + time.as_micros() as u64),
        );
        while !matches!(awaited, Awaited::Rest) || self.queue.len() > 0 {
            if let Step::Finished(result) = self.step(guest, Some(awaited), give) {
                return result.map(|()| true);
            }
            // Its own `call_timeout` applies, and not the host's.
            deadline::restart_call_timer();
            self.check_deadline(guest);
            if self.generation.get() != generation {
                return Err(self.failure());
            } else if until.is_some_and(|until| until <= now()) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Takes the messages that are there.
    pub(crate) fn drain(&self, guest: Guest<'_>) {
        for _ in 0..BATCH {
            if !self.is_up() || matches!(self.step(guest, None, &mut |_| ()), Step::Nothing) {
                break;
            }
        }
    }

    /// Takes one message. It waits for that only if something is awaited.
    fn step(&self, guest: Guest<'_>, awaited: Option<Awaited<'_>>, give: Give<'_>) -> Step {
        let stepped = self.channel.with_desk(
            |Desk {
                 message,
                 items,
                 result,
             }| {
                let length = match self.channel.receive(&mut **message, awaited.is_some()) {
                    Received::Message(length) => length,
                    Received::Nothing => return Some(Step::Nothing),
                    Received::End => {
                        self.lose(guest, ErrorKind::Failed, None);
                        return Some(Step::Other);
                    }
                };
                let translate = |handle| self.rules(guest).translate(handle);
                match Message::read(&message[..length], &mut **items, &translate)? {
                    Message::Done {
                        outcome,
                        is_pending,
                    } => {
                        return self
                            .conclude(|| self.done(guest, awaited, (outcome, is_pending), give));
                    }
                    Message::Ask(ask) => self.serve(guest, &ask, &mut **result)?,
                    Message::Ready { cause, id, object } => {
                        self.signal_ready(guest, cause, (id, object))
                    }
                    Message::Post { id, outcome } => {
                        self.conclude(|| guest.finish(id, answer_of(outcome), MAX_RESULT as u32));
                        let _ = self.tell(guest, Order::Over, &|to| _ = to.number(id));
                    }
                }
                Some(Step::Other)
            },
        );
        match stepped {
            Ok(Some(step)) => return step,
            Ok(None) => self.kill(
                guest,
                ErrorKind::Failed,
                &"sent a message that makes no sense",
            ),
            Err(error) => self.kill(guest, error.kind(), &format_args!("was ended ({error})")),
        };
        Step::Other
    }

    fn rules<'a>(&'a self, guest: Guest<'a>) -> Rules<'a> {
        Rules {
            guest,
            addon: &self.addon,
            loans: &self.loans,
        }
    }

    /// `None` if no callback is running that could ask.
    fn serve(&self, guest: Guest<'_>, ask: &Ask<'_>, buffer: &mut [u8]) -> Option<()> {
        let (head, generation) = (self.queue.head()?, self.generation.get());
        // The link's listeners are its module's too.
        if ask.service == Service::Cancel
            && [self.watch.get(), self.clock.get()].contains(&ask.numbers[0])
            && ask.numbers[0] != 0
        {
            return None;
        }
        guest.on_behalf_of(ask.object, |guest| {
            let outer = (
                self.serving.replace(self.serving.get() + 1),
                self.depth.replace(self.depth.get() + 1),
            );
            let served = asks::serve(
                self.rules(guest),
                ask,
                head.job != 0 && head.bits & bits::IN_REQUEST != 0,
                buffer,
            );
            self.depth.set(outer.1);
            if self.generation.get() == generation {
                self.serving.set(outer.0);
                self.excuse_lateness();
                let reply = |served| {
                    self.send(guest, Order::Reply, Urgency::Awaited, &|to| {
                        asks::write_reply(guest, served, to)
                    })
                };
                if let Err(error) = reply(&served)
                    && self.is_up()
                {
                    let _ = self.send(guest, Order::Reply, Urgency::Awaited, &|to| {
                        Outcome::failure(&error).write(to)
                    });
                }
            }
        });
        Some(())
    }

    fn signal_ready(&self, guest: Guest<'_>, cause: Cause, (id, object): (u64, u64)) {
        let name = match cause {
            Cause::Watch => "watch",
            Cause::Wake => "wake",
            _ => "task",
        };
        guest.on_behalf_of(object, |guest| {
            let bits = if guest.object() == object && guest.is_alive() {
                0
            } else {
                bits::ORPHANED
            };
            let _ = self.post(
                guest,
                Order::Signal,
                Entry::new(What::Other(name), bits),
                false,
                &|to| {
                    Self::write_context(guest, to.pair((bits, cause as u32)).number(id));
                    to.pair((0, 0)).value(Value::NULL).value(Value::NULL);
                },
            );
        });
    }

    /// `None` if no callback is running.
    fn done(
        &self,
        guest: Guest<'_>,
        awaited: Option<Awaited<'_>>,
        (outcome, is_pending): (Outcome<'_>, bool),
        give: Give<'_>,
    ) -> Option<Step> {
        let (entry, is_awaited) = match awaited {
            Some(Awaited::Nested(entry)) => (*entry, true),
            _ => (
                self.queue.pop(now)?,
                matches!(awaited, Some(Awaited::Turn(turn)) if turn == self.queue.left()),
            ),
        };
        let result = match (entry.job, answer_of(outcome)) {
            (1.., Ok(_)) if is_pending && entry.bits & bits::MAY_DEFER != 0 => Ok(()),
            (job @ 1.., answer) => {
                guest.finish(job, answer, MAX_RESULT as u32);
                Ok(())
            }
            (0, answer) => answer.map(|answer| {
                if is_awaited {
                    give(answer)
                }
            }),
        };
        while entry.bits & bits::NESTED == 0
            && let Some(handle) = self
                .loans
                .for_call
                .try_borrow_mut()
                .ok()
                .and_then(|mut made| made.pop())
        {
            let _ = guest.release(handle);
        }
        match result {
            _ if is_awaited => return Some(Step::Finished(result)),
            Ok(()) => {}
            Err(error) => self.report(guest, entry, error),
        }
        Some(Step::Other)
    }

    fn name_of<'g>(guest: Guest<'g>, entry: Entry) -> &'g str {
        match entry.what {
            What::Callback(callback) => guest.callback_name(callback),
            What::Other(name) => name,
        }
    }

    /// For the failure of a callback that nobody waits for.
    fn report(&self, guest: Guest<'_>, entry: Entry, error: Error) {
        let name = Self::name_of(guest, entry);
        if entry.bits & bits::REBUILDS != 0 && entry.object == 0 {
            // So that the message names what failed, and not what was to come next.
            self.queue.clear();
            self.kill(
                guest,
                error.kind(),
                &format_args!("failed in {name} ({error})"),
            );
        } else if error.kind() != ErrorKind::NotRunning || entry.object == 0 {
            if entry.bits & bits::REBUILDS != 0 {
                guest.fail_instance(
                    entry.object,
                    &error.within(&format_args!("{}: {name}", guest.name())),
                );
            }
            guest.report(name, error);
        }
    }
}

/// Time, ends and restarts.
impl Link {
    fn deadline(&self) -> Option<u64> {
        let timeout = Some(u64::from(self.limits.get().call_timeout) * 1000)
            .filter(|&timeout| timeout != 0)?;
        Some(self.queue.since()? + timeout)
    }

    /// It has waited for a service, which something else may have held up. So it gets a moment more, once.
    fn excuse_lateness(&self) {
        if let (Some(deadline), Some(since)) = (self.deadline(), self.queue.since())
            && let Some(overdue) = (now() + MOMENT.as_micros() as u64).checked_sub(deadline)
        {
            self.queue.excuse(since + overdue);
        }
    }

    fn check_deadline(&self, guest: Guest<'_>) {
        if self.deadline().is_some_and(|deadline| deadline <= now()) {
            self.kill(guest, ErrorKind::TimedOut, &"hung past call_timeout");
        }
    }

    /// Sets the link's timer for whatever comes next, unless it is set. A deadline only moves away.
    pub(crate) fn wind_clock(&self, guest: Guest<'_>) {
        let restart = (!self.is_up() && self.phase.get() == Phase::Running)
            .then(|| self.health.restart_at.get());
        if let Some(due) = restart
            .or(self.deadline())
            .filter(|_| self.clock.get() == 0)
        {
            // With a full table, the next call looks at the time.
            self.clock.set(
                guest
                    .on_behalf_of(0, |guest| {
                        guest.timer(Ear::Clock, due.saturating_sub(now()), 0)
                    })
                    .unwrap_or(0),
            );
        }
    }

    pub(crate) fn tick(&self, guest: Guest<'_>) {
        self.clock.set(0);
        self.process.reap_stuck();
        self.drain(guest);
        self.check_deadline(guest);
        let _ = self.revive(guest);
    }

    pub(crate) fn kill(&self, guest: Guest<'_>, kind: ErrorKind, cause: &dyn Display) -> Error {
        self.lose(guest, kind, Some(cause));
        self.failure()
    }

    /// Ends the process, and all that lived in it. Without a cause, it has hung up.
    #[cold]
    fn lose(&self, guest: Guest<'_>, kind: ErrorKind, cause: Option<&dyn Display>) {
        [self.watch.take(), self.clock.take()]
            .into_iter()
            .for_each(|id| guest.cancel(id));
        let exit = launch::describe(self.process.end(&self.channel, Duration::ZERO));
        let cause = cause.unwrap_or(&exit);
        let error = match self.queue.head() {
            Some(head) => Error::new(
                kind,
                format_args!("its process {cause} in {}", Self::name_of(guest, head)),
            ),
            None => Error::new(
                kind,
                format_args!(
                    "its process {}",
                    error!(Failed, "{cause}").message().trim_end_matches(',')
                ),
            ),
        };
        self.forget_process();
        self.health.last_failure.replace(Some(error.clone()));
        self.health
            .lost_objects
            .update(|lost| lost.max(guest.abandon(&error)));
        if self.phase.get() == Phase::Running {
            guest.on_behalf_of(0, |guest| self.plan_restart(guest, &error));
        }
    }

    /// Lets the process end by itself, after its module's last hook.
    pub(crate) fn hang_up(&self, guest: Guest<'_>) {
        [self.watch.take(), self.clock.take()]
            .into_iter()
            .for_each(|id| guest.cancel(id));
        self.process.end(&self.channel, 2 * MOMENT);
        self.forget_process();
    }

    fn forget_process(&self) {
        self.generation
            .update(|generation| generation.wrapping_add(1));
        self.queue.clear();
        self.loans.clear();
        self.serving.set(0);
    }

    fn plan_restart(&self, guest: Guest<'_>, cause: &Error) {
        let (health, limits) = (&self.health, self.limits.get());
        let settle_time = guest.config().value(&SETTLE_TIME);
        let has_settled = now() - health.started_at.get() > u64::from(settle_time) * 1_000_000;
        let failures = if has_settled {
            1
        } else {
            health.in_a_row.get().saturating_add(1)
        };
        health.in_a_row.set(failures);
        if failures > limits.restarts && !self.is_essential.get() {
            self.phase.set(Phase::GivenUp);
            self.addon.quarantine(guest.config(), cause);
            let verdict = error!(
                Quarantined,
                "quarantined, because {cause}, which made {failures} failures in a row"
            );
            health.last_failure.replace(Some(verdict));
            return self.announce(guest, "quarantined", cause.message());
        }
        let doubled = |times: u32| {
            (u64::from(limits.restart_delay) << times.min(16))
                .min(MAX_DELAY.max(limits.restart_delay.into()))
        };
        let delay = failures.checked_sub(2).map_or(0, doubled);
        health.restart_at.set(now() + delay * 1000);
        guest.log_failure(&format_args!(
            "{}: {cause}; restarting it in {delay} ms",
            guest.name()
        ));
        self.wind_clock(guest);
        self.announce(guest, "failed", cause.message());
    }

    fn announce(&self, guest: Guest<'_>, state: &str, cause: &str) {
        let rows = [
            Item::keyed("module", guest.name()),
            Item::keyed("state", state),
            Item::keyed("cause", cause),
        ];
        // A subscriber that calls it must not start the next process while this one's end is handled.
        self.depth.update(|depth| depth + 1);
        let _ = guest.emit(TOPIC, (&rows).into());
        self.depth.update(|depth| depth - 1);
    }

    /// Has a process that is greeted or still opening its add-on begin as the module.
    pub(crate) fn begin(&self, guest: Guest<'_>) -> Result<(), Error> {
        self.health.started_at.set(now());
        self.watch.set(guest.watch_channel(self.channel.fd())?);
        let [shared, local] = guest.states();
        self.tell(guest, Order::Begin, &|to| {
            _ = to.text(guest.name().as_bytes()).pair(shared).pair(local)
        })
    }

    /// Forgets the failures of an earlier start of the module.
    pub(crate) fn reset_health(&self) {
        self.health.restarts.set(0);
        self.health.in_a_row.set(0);
        self.health.last_failure.take();
    }

    /// Succeeds if there is a process. It starts one if that is due, without waiting for it.
    pub(crate) fn revive(&self, guest: Guest<'_>) -> Result<(), Error> {
        if self.is_up() {
            return Ok(());
        } else if self.phase.get() != Phase::Running {
            return Err(self.failure());
        } else if self.depth.get() > 0 || now() < self.health.restart_at.get() {
            return Err(error!(
                NotRunning,
                "it waits for a restart, since {}",
                self.failure()
            ));
        }
        guest.on_behalf_of(0, |guest| {
            guest.cancel(self.clock.take());
            self.health
                .restarts
                .update(|restarts| restarts.saturating_add(1));
            self.health.started_at.set(now());
            let generation = self.generation.get();
            self.is_replaying.set(true);
            let restarted = self
                .process
                .start(&self.addon, guest.config(), &self.channel)
                .and_then(|_| {
                    self.queue
                        .push(Entry::new(What::Other(OPENING), bits::REBUILDS), now);
                    self.begin(guest)?;
                    guest.replay(|| self.tell(guest, Order::Open, &|_| ()))
                });
            self.is_replaying.set(false);
            match restarted {
                Ok(()) => self.announce(guest, "restarted", ""),
                Err(error) if self.generation.get() == generation => {
                    _ = self.kill(
                        guest,
                        error.kind(),
                        &format_args!("could not be started ({error})"),
                    )
                }
                Err(_) => {}
            }
            self.is_up().then_some(()).ok_or_else(|| self.failure())
        })
    }

    /// Starts a process and waits until it has opened the add-on. Gives `look` what it found there.
    pub(crate) fn greet(
        &self,
        config: modreg::Config<'_>,
        look: &mut dyn FnMut(Value<'_>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.limits
            .set(self.process.start(&self.addon, config, &self.channel)?);
        self.queue.push(Entry::new(What::Other(OPENING), 0), now);
        let greeted = self.channel.with_desk(|Desk { message, items, .. }| {
            loop {
                match self.channel.receive(&mut **message, true) {
                    Received::Message(length) => {
                        return match Message::read(&message[..length], &mut **items, &|handle| {
                            handle
                        }) {
                            Some(Message::Done { outcome, .. }) => look(answer_of(outcome)?.value),
                            _ => Err(error!(
                                Invalid,
                                "its process sent a message that makes no sense in {OPENING}"
                            )),
                        };
                    }
                    Received::End => {
                        let exit =
                            launch::describe(self.process.end(&self.channel, Duration::ZERO));
                        return Err(error!(Failed, "its process {exit} in {OPENING}"));
                    }
                    Received::Nothing
                        if self.deadline().is_some_and(|deadline| deadline <= now()) =>
                    {
                        return Err(error!(
                            TimedOut,
                            "its process hung past call_timeout in {OPENING}"
                        ));
                    }
                    Received::Nothing => deadline::restart_call_timer(),
                }
            }
        });
        self.queue.clear();
        greeted
            .flatten()
            .inspect_err(|_| _ = self.process.end(&self.channel, Duration::ZERO))
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.process.end(&self.channel, MOMENT);
    }
}
