//! Starting, timing, ending and restarting a runner. The numbers are those of `proxy.rs`'s diagram.

use crate::channel::{Buffers, GRACE, Received};
use crate::launch;
use crate::proxy::{ListenerKind, Proxy, State};
use crate::queue::{Entry, Work};
use crate::receive::after;
use crate::retry::{self, LOOK_AGAIN};
use core::cell::Cell;
use core::fmt::Display;
use core::time::Duration;
use modreg::__backend::{Caller, Out, Request, Services};
use modreg::{Config, Error, ErrorKind, Item, abi, error};
use modreg_linux::deadline::restart_call_timer;
use modreg_linux::keys::SETTLE_TIME;
use modreg_linux::sys::child::{Exit, NOT_RUN, is_stopped};
use modreg_linux::sys::clock::monotonic as now;
use modreg_wire::{FromHost, ToHost, decode};

/// The topic of the events that tell of a runner's end and of its restart.
const TOPIC: &str = "modreg.runner";
/// The longest delay before a restart, in milliseconds.
const MAX_DELAY: u64 = 60_000;
/// How often a running callback's time is counted, and the most that one count adds, in microseconds.
/// A longer gap means that the host was stopped or held up, and the callback may have waited for it.
const SAMPLE: u64 = 100_000;
const MAX_SAMPLE: u64 = 300_000;

/// Serves a request of the proxy's own, and gives the id that it answers with.
fn ask(caller: &Caller, request: Request<'_>, kind: Option<ListenerKind>) -> Option<u64> {
    let listener = kind.map(|kind| caller.listener(kind as u8));
    let answer = caller.serve_own(request, listener, &mut Out::new(&mut []));
    Some(answer.ok()?.as_int()? as u64)
}

fn cancel(caller: &Caller, listener: &Cell<u64>) {
    let id = listener.take();
    ask(caller, Request::Cancel { id }, None);
}

fn log_line(caller: &Caller, text: &[u8]) {
    let level = modreg::Level::Warning as u32;
    ask(caller, Request::Log { level, text }, None);
}

impl Proxy {
    /// Logs what the runner has printed, in the add-on's name.
    pub(crate) fn log_output(&self, caller: &Caller) {
        let output = &self.channel.output;
        output.fill();
        self.conclude(|| output.take_lines(&mut |line| log_line(caller, line)));
        if output.fd() < 0 {
            cancel(caller, &self.output_watch);
        }
    }
}

/// The way up.
impl Proxy {
    /// Starts a runner and waits until it has opened the add-on, unless there is one or the module runs.
    pub(crate) fn open(&self, config: Config<'_>) -> Result<(), Error> {
        if self.has_runner() || self.state.get() != State::Idle {
            return Ok(());
        }
        self.spawn(config)?;
        let greeted = self
            .channel
            .with_buffers(|it| self.await_greeting(it))
            .flatten();
        self.queue.clear();
        greeted.inspect_err(|_| _ = self.process.end(&self.channel, Duration::ZERO))
    }

    fn spawn(&self, config: Config<'_>) -> Result<(), Error> {
        let limits = self.process.start(&self.addon, config, &self.channel)?;
        self.limits.set(limits);
        let mut entry = Entry::new(Work::Opening);
        entry.mode.is_replayed = self.nesting.is_replaying.get();
        self.queue.push(entry, 0);
        Ok(())
    }

    /// Keeps what the runner says that it found in the add-on.
    fn await_greeting(&self, buffers: &mut Buffers) -> Result<(), Error> {
        let length = loop {
            match self.channel.receive(&mut *buffers.message, true) {
                Received::Message(received) => break received.length,
                Received::End => {
                    let exit = self.process.end(&self.channel, Duration::ZERO);
                    let kind = match exit {
                        Some(Exit::Status(NOT_RUN)) => ErrorKind::System,
                        _ => ErrorKind::Failed,
                    };
                    let exit = launch::describe(exit);
                    return Err(Error::new(
                        kind,
                        format_args!("its process {exit} in its start"),
                    ));
                }
                Received::Nothing if self.count_time() == Time::Over => {
                    return Err(error!(
                        TimedOut,
                        "its process hung past call_timeout in its start"
                    ));
                }
                Received::Nothing => {
                    self.channel.output.fill();
                    restart_call_timer();
                }
            }
        };
        let senseless = || {
            error!(
                Invalid,
                "its process sent a message that makes no sense in its start"
            )
        };
        let message = decode(&buffers.message[..length], &mut *buffers.room, &|bits| bits);
        let Some(ToHost::Done { outcome, .. }) = message else {
            return Err(senseless());
        };
        let found = outcome.into_result()?.value;
        let text = found.get("text").and_then(|text| text.as_bytes());
        let callbacks = found.get("callbacks").and_then(|count| count.as_int());
        let (text, callbacks) = text.zip(callbacks).ok_or_else(senseless)?;
        let declaration = &mut *self.declaration.borrow_mut();
        declaration.text[..text.len()].copy_from_slice(text);
        declaration.length = text.len();
        declaration.callbacks = callbacks as usize;
        Ok(())
    }

    /// Tells a runner that has opened the add-on, or is about to, which module it is.
    fn begin(&self, caller: &Caller) -> Result<(), Error> {
        if !caller.has_deferred_calls() {
            return Err(error!(
                Unsupported,
                "isolation needs deferred calls, which this host leaves out"
            ));
        }
        self.health.started_at.set(now());
        let watch = |fd, kind: ListenerKind| {
            let watch = caller.watch(fd, abi::READABLE, caller.listener(kind as u8));
            watch.map_err(|status| caller.error(status))
        };
        self.watch
            .set(watch(self.channel.fd(), ListenerKind::Channel)?);
        if let output @ 0.. = self.channel.output.fd() {
            self.output_watch.set(watch(output, ListenerKind::Output)?);
        }
        let name = caller.name();
        let [shared, local] = caller.states();
        self.tell(
            caller,
            FromHost::Begin {
                name,
                shared,
                local,
            },
        )
    }

    /// Transition 1.
    pub(crate) fn start(&self, caller: &Caller) -> Result<(), Error> {
        self.open(caller.config())?;
        self.state.set(State::Starting);
        self.health.restarts.set(0);
        self.health.failures_in_a_row.set(0);
        self.health.own_failures.set(0);
        self.health.last_failure.take();
        self.request.opening_hook.set(None);
        self.begin(caller)
    }

    /// Transition 2.
    pub(crate) fn finish_start(&self, caller: &Caller) -> Result<(), Error> {
        self.tell(caller, FromHost::Open)?;
        self.state.set(State::Running);
        Ok(())
    }

    /// Succeeds if there is a runner. Makes transition 4 if that is due, and does not wait for it.
    pub(crate) fn ensure_runner(&self, caller: &Caller) -> Result<(), Error> {
        if self.state.get() == State::Down {
            if self.nesting.restart_blocks.get() > 0 || !self.is_restart_due(caller) {
                let cause = self.failure();
                return Err(error!(NotRunning, "it waits for a restart, since {cause}"));
            }
            caller.on_behalf_of(0, |caller| self.restart(caller));
        }
        self.has_runner()
            .then_some(())
            .ok_or_else(|| self.failure())
    }

    fn absent_paths(&self, caller: &Caller) -> u32 {
        retry::absent_paths(self.addon.section(caller.config()))
    }

    /// Says that the module or an instance could not be started, so that it is tried again if its
    /// environment is to blame.
    pub(crate) fn note_failed_start(&self, config: Config<'_>, is_blameless: bool) {
        retry::note_failure(self.addon.section(config), self.addon.name(), is_blameless);
    }

    /// A device that is plugged in again ends the delay.
    fn is_restart_due(&self, caller: &Caller) -> bool {
        let was_absent = self.health.absent_paths.get();
        now() >= self.health.restart_at.get()
            || was_absent > 0 && self.absent_paths(caller) < was_absent
    }

    fn restart(&self, caller: &Caller) {
        self.cancel_listeners(caller);
        self.state.set(State::Running);
        self.health.restarts.update(|count| count.saturating_add(1));
        self.health.started_at.set(now());
        let generation = self.generation.get();
        self.nesting.is_replaying.set(true);
        let restarted = self
            .spawn(caller.config())
            .and_then(|()| self.begin(caller))
            .and_then(|()| caller.replay());
        self.nesting.is_replaying.set(false);
        match restarted {
            Ok(()) => self.announce(caller, "restarted", ""),
            Err(error) if self.generation.get() == generation => {
                self.health.is_blameless.set(true);
                let cause = format_args!("could not be started ({error})");
                self.kill(caller, error.kind(), &cause);
            }
            Err(_) => {}
        }
    }
}

/// What has become of the time since the running callback's was last counted.
#[derive(PartialEq)]
enum Time {
    Counted,
    /// The runner is stopped, so these microseconds do not count.
    Stopped(u64),
    /// The callback has passed `call_timeout`.
    Over,
}

/// Time.
impl Proxy {
    fn count_time(&self) -> Time {
        let timeout = u64::from(self.limits.get().call_timeout) * 1000;
        let passed = self.queue.uncounted_time();
        if timeout == 0 || passed < SAMPLE / 2 {
            return Time::Counted;
        }
        let passed = passed.min(MAX_SAMPLE).min(timeout / 2);
        if self.process.id().is_some_and(is_stopped) {
            self.queue.count_time(0);
            return Time::Stopped(passed);
        }
        match self.queue.count_time(passed) >= timeout {
            true => Time::Over,
            false => Time::Counted,
        }
    }

    /// Kills a runner whose callback has passed `call_timeout`. Gives the microseconds that the
    /// runner has spent stopped since the last look.
    pub(crate) fn check_deadline(&self, caller: &Caller) -> u64 {
        match self.count_time() {
            Time::Stopped(micros) => return micros,
            Time::Over => _ = self.kill(caller, ErrorKind::TimedOut, &"hung past call_timeout"),
            Time::Counted => {}
        }
        0
    }

    /// Sets the timer for the next restart or the next look at the runner, unless it is set.
    pub(crate) fn arm_clock(&self, caller: &Caller) {
        let restart_at = self.health.restart_at.get();
        let is_timed = self.queue.len() > 0 && self.limits.get().call_timeout != 0;
        let due = match self.state.get() {
            _ if self.clock.get() != 0 => None,
            State::Down if self.health.absent_paths.get() > 0 => {
                Some(restart_at.min(now() + u64::from(LOOK_AGAIN) * 1000))
            }
            State::Down => Some(restart_at),
            _ => (is_timed || self.channel.has_unsent()).then(|| now() + SAMPLE),
        };
        if let Some(due) = due {
            let delay = due.saturating_sub(now());
            let timer = Request::Timer { delay, period: 0 };
            let id = caller.on_behalf_of(0, |caller| ask(caller, timer, Some(ListenerKind::Clock)));
            // With a full table, the next call looks at the time.
            self.clock.set(id.unwrap_or(0));
        }
    }
}

/// The way down.
impl Proxy {
    /// Gives the error that the runner's pending calls got.
    pub(crate) fn kill(&self, caller: &Caller, kind: ErrorKind, cause: &dyn Display) -> Error {
        self.lose(caller, kind, Some(cause));
        self.failure()
    }

    /// Ends the runner, and all that lived in it. Without a cause, it has hung up by itself.
    #[cold]
    pub(crate) fn lose(&self, caller: &Caller, kind: ErrorKind, cause: Option<&dyn Display>) {
        let work = self.queue.head().map(|head| head.work);
        let running = work.map(|work| work.name(caller));
        let exit = self.end_runner(caller, Duration::ZERO);
        let was_not_run = work == Some(Work::Opening) && exit == Some(Exit::Status(NOT_RUN));
        let is_blameless = self.health.is_blameless.take() || was_not_run;
        let exit = launch::describe(exit);
        let cause = error!(Failed, "{}", cause.unwrap_or(&exit));
        let error = match running {
            Some(name) => Error::new(kind, format_args!("its process {cause} in {name}")),
            None => {
                let cause = cause.message().trim_end_matches(',');
                Error::new(kind, format_args!("its process {cause}"))
            }
        };
        self.health.last_failure.replace(Some(error.clone()));
        let was_running = self.state.get() == State::Running;
        if was_running {
            self.state.set(State::Down);
        }
        // Failing its calls may run a logger or a subscriber, which may call it.
        self.without_restart(|| caller.abandon(&error));
        if was_running {
            caller.on_behalf_of(0, |caller| self.plan_restart(caller, &error, is_blameless));
        }
        self.log_lost_events(caller);
    }

    /// Hangs up, and kills the runner unless it exits within `grace`. Says how it ended.
    fn end_runner(&self, caller: &Caller, grace: Duration) -> Option<Exit> {
        self.cancel_listeners(caller);
        let exit = self.process.end(&self.channel, grace);
        self.generation.update(|count| count.wrapping_add(1));
        self.count_lost_events(caller, self.queue.clear());
        let outlives_runner = |event: &Entry| {
            event.object == 0 || caller.on_behalf_of(event.object, Caller::is_instance)
        };
        let is_running = self.state.get() == State::Running;
        let dropped = self
            .backlog
            .borrow_mut()
            .keep_events(&|event| is_running && outlives_runner(event));
        self.count_lost_events(caller, dropped);
        self.overdue.clear();
        self.loans.clear();
        self.nesting.serving.set(0);
        self.without_restart(|| {
            self.channel
                .output
                .close(&mut |line| log_line(caller, line))
        });
        exit
    }

    fn cancel_listeners(&self, caller: &Caller) {
        for listener in [&self.watch, &self.output_watch, &self.clock] {
            cancel(caller, listener);
        }
    }

    /// Completes transition 3, or makes it transition 5.
    fn plan_restart(&self, caller: &Caller, cause: &Error, is_blameless: bool) {
        let health = &self.health;
        let limits = self.limits.get();
        let settle_time = u64::from(caller.config().value(&SETTLE_TIME)) * 1_000_000;
        let is_late = now() - health.started_at.get() > settle_time;
        if is_late {
            health.failures_in_a_row.set(0);
            health.own_failures.set(0);
        }
        health.absent_paths.set(self.absent_paths(caller));
        let is_own = !is_blameless && health.absent_paths.get() == 0;
        health
            .failures_in_a_row
            .update(|count| count.saturating_add(1));
        health
            .own_failures
            .update(|count| count.saturating_add(is_own.into()));
        let failures = health.failures_in_a_row.get();
        // A late death ends each row of failures, so only strikes can add such deaths up.
        let is_struck_out = is_late && is_own && self.addon.strike(caller.config(), cause);
        let is_exhausted = health.own_failures.get() > limits.restarts;
        if (is_exhausted || is_struck_out) && !self.is_essential.get() {
            self.state.set(State::GivenUp);
            health.last_failure.replace(Some(match is_exhausted {
                true => error!(
                    Quarantined,
                    "quarantined, because {cause}, which made {failures} failures in a row"
                ),
                false => error!(
                    Quarantined,
                    "quarantined, because {cause}, which was its third strike"
                ),
            }));
            if !is_struck_out {
                self.addon.quarantine(caller.config(), cause);
            }
            return self.announce(caller, "quarantined", cause.message());
        }
        let first = u64::from(limits.restart_delay);
        let doubled = |times: u32| (first << times.min(16)).min(MAX_DELAY.max(first));
        let delay = failures.checked_sub(2).map_or(0, doubled);
        health.restart_at.set(now() + delay * 1000);
        let name = caller.name();
        caller.log_error(&format_args!(
            "{name}: {cause}; restarting it in {delay} ms"
        ));
        self.arm_clock(caller);
        self.announce(caller, "failed", cause.message());
    }

    fn announce(&self, caller: &Caller, state: &str, cause: &str) {
        let rows = [
            Item::keyed("module", caller.name()),
            Item::keyed("state", state),
            Item::keyed("cause", cause),
        ];
        let event = Request::Emit {
            topic: TOPIC,
            value: (&rows).into(),
        };
        self.without_restart(|| ask(caller, event, None));
    }

    /// Transition 6.
    pub(crate) fn stop(&self, caller: &Caller) {
        self.state.set(State::Stopping);
        self.flush(caller);
    }

    /// Transition 7.
    pub(crate) fn finish_stop(&self, caller: &Caller) {
        self.flush(caller);
        self.end_runner(caller, 2 * GRACE);
        self.log_lost_events(caller);
        self.state.set(State::Idle);
    }

    /// Lets the runner do what it has been sent. A call that nobody waits for gets only a short grace.
    fn flush(&self, caller: &Caller) {
        let head = self.queue.head();
        let is_unwanted = head.is_some_and(|head| head.job != 0 && !caller.is_awaited(head.job));
        // One limit for all of it, since a runner can keep its own queue from ever being empty.
        let limit = match self.limits.get().call_timeout {
            _ if is_unwanted => Some(GRACE),
            0 => None,
            millis => Some(Duration::from_millis(millis.into()) + GRACE),
        };
        if let Ok(false) = self.await_idle(caller, limit.and_then(after)) {
            let cause = "was still busy when its module stopped,";
            let error = self.kill(caller, ErrorKind::Cancelled, &cause);
            caller.log_error(&error.within(&caller.name()));
        }
    }
}
