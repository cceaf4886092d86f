//! How each kind of callback is sent to a runner, and how long the host waits for it.
//!
//! The host's own plain call, and the hooks of a start or a stop, hold the host for up to
//! `call_timeout`. What another module waits for holds it for up to `hold_timeout`.

use crate::channel::GRACE;
use crate::proxy::{ListenerKind, Proxy, State};
use crate::queue::Work;
use crate::receive::{Awaited, after};
use crate::send::congested;
use modreg::__backend::{
    Backend, Caller, Capabilities, Deliver, Invocation, Lifecycle, Notification, Purpose,
};
use modreg::{BackendStatus, Error, abi, error};
use modreg_wire::{FromHost, Source, Wire, Writer};

fn busy() -> Error {
    error!(Busy, "its process is busy: try again")
}

impl Backend for Proxy {
    fn capabilities(&self) -> &'static Capabilities {
        &Capabilities {
            description: "isolated",
            answers_later: true,
            may_fill_arena: false,
        }
    }

    fn enter(
        &self,
        caller: &Caller,
        invocation: &Invocation<'_>,
        deliver: Deliver<'_>,
    ) -> Result<(), Error> {
        let result = self.dispatch(caller, invocation, deliver);
        if result.is_err()
            && invocation.purpose == Purpose::Build
            && (caller.object_handle() == 0 || caller.is_instance())
        {
            self.note_failed_start(caller.config(), false);
        }
        self.arm_clock(caller);
        result
    }

    fn notify(&self, caller: &Caller, notification: &Notification<'_>) -> Result<(), Error> {
        let mut result = Ok(());
        match ListenerKind::ALL[usize::from(notification.tag)] {
            ListenerKind::Channel => self.poll(caller),
            ListenerKind::Output => self.log_output(caller),
            ListenerKind::Clock => {
                self.clock.set(0);
                self.process.reap_stuck();
                self.poll(caller);
                self.pump(caller);
                self.check_deadline(caller);
                let _ = self.ensure_runner(caller);
            }
            kind => result = self.forward(caller, kind, notification),
        }
        self.arm_clock(caller);
        result
    }

    fn lifecycle(&self, caller: &Caller, event: Lifecycle) -> Result<(), Error> {
        let handle = caller.object_handle();
        match event {
            Lifecycle::Starting => self.start(caller)?,
            Lifecycle::Started => self.finish_start(caller)?,
            Lifecycle::Replayed => {
                if handle == 0 {
                    self.tell(caller, FromHost::Open)?;
                }
                let entry = self.entry(caller, Work::Rebuilt);
                let write = &|to: &mut Writer<'_>| FromHost::Sync.write(to);
                self.submit(caller, entry, write, None, &mut |_| ())?;
            }
            Lifecycle::ObjectEnded => {
                self.tell_in_turn(caller, FromHost::ObjectEnded { handle })?
            }
            _ if self.state.get() == State::Idle => {}
            Lifecycle::Stopping => self.stop(caller),
            Lifecycle::Stopped => self.finish_stop(caller),
        }
        Ok(())
    }

    fn each_denial(&self, visit: &mut dyn FnMut(&str)) {
        self.process
            .ledger
            .with_lines(|text| text.lines().for_each(visit));
    }

    fn status(&self) -> BackendStatus {
        BackendStatus {
            id: self.process.id(),
            restarts: self.health.restarts.get(),
            last_failure: self.health.last_failure.borrow().clone(),
            has_given_up: self.state.get() == State::GivenUp,
        }
    }
}

/// The ways to send a callback of the note.
impl Proxy {
    /// Whether what is sent now joins the queue, and may be waited for there.
    fn can_await_queue(&self) -> bool {
        !self.is_serving() && !self.nesting.is_replaying.get()
    }

    /// Waits for the callback, unless it is replayed. Returns false if it is not done at `until`.
    fn run(
        &self,
        caller: &Caller,
        invocation: &Invocation<'_>,
        until: Option<u64>,
        deliver: Deliver<'_>,
    ) -> Result<bool, Error> {
        let is_queued = self.can_await_queue();
        let is_done = self.submit_callback(caller, invocation, 0, until, deliver)?;
        if !is_queued {
            return Ok(is_done);
        }
        let turn = self.last_turn();
        let is_done = self.wait(caller, Awaited::Turn(turn), until, deliver)?;
        if !is_done && invocation.purpose == Purpose::Call {
            self.overdue.turn.set(Some(turn));
        }
        Ok(is_done)
    }

    /// Refuses a plain call that would hold the host again for an add-on that has yet to answer.
    fn refuse_if_overdue(&self, caller: &Caller) -> Result<(), Error> {
        let is_outermost = self.nesting.serving.get() == 0 && !self.nesting.is_concluding.get();
        if self.overdue.is_any() && is_outermost {
            // The answer may have come while the loop was held.
            self.poll(caller);
        }
        match self.overdue.is_any() {
            true => Err(error!(
                Busy,
                "it did not run, since the add-on has yet to answer what passed hold_timeout"
            )),
            false => Ok(()),
        }
    }

    /// For a hook that must not hold the host. It waits for a short grace if the runner has nothing
    /// else to do. A later failure is logged, and the end of the runner is no failure of the hook.
    fn offer(&self, caller: &Caller, invocation: &Invocation<'_>) -> Result<(), Error> {
        let generation = self.generation.get();
        let was_idle = self.is_idle();
        let until = self.is_serving().then(|| self.hold_deadline()).flatten();
        let mut result = self.submit_callback(caller, invocation, 0, until, &mut |_| ());
        if result.is_ok() && was_idle {
            let turn = Awaited::Turn(self.last_turn());
            result = self.wait(caller, turn, after(GRACE), &mut |_| ());
        }
        match self.generation.get() == generation {
            true => result.map(drop),
            false => Ok(()),
        }
    }

    /// Refuses a hook that would have to wait behind a slow callback.
    fn refuse_if_busy(&self, caller: &Caller) -> Result<(), Error> {
        let must_wait = self.state.get() == State::Running && self.can_await_queue();
        match !must_wait || self.await_idle(caller, after(GRACE))? {
            true => Ok(()),
            false => Err(busy()),
        }
    }
}

/// Which way each callback takes.
impl Proxy {
    fn dispatch(
        &self,
        caller: &Caller,
        invocation: &Invocation<'_>,
        deliver: Deliver<'_>,
    ) -> Result<(), Error> {
        // A wait that began now could take an outcome that an outer wait is for.
        let must_not_wait = self.nesting.is_concluding.get() && self.pending() > 0;
        match invocation.purpose {
            Purpose::Call | Purpose::Health | Purpose::Info | Purpose::Change | Purpose::Build
                if must_not_wait =>
            {
                Err(busy())
            }
            Purpose::Call | Purpose::Health => self.call(caller, invocation, deliver),
            Purpose::Destroy | Purpose::Drain | Purpose::Stop if !self.has_runner() => Ok(()),
            Purpose::Destroy => self.offer(caller, invocation),
            Purpose::Drain => {
                let job = take_token(caller)?.unwrap_or(0);
                self.submit_callback(caller, invocation, job, None, deliver)
                    .map(drop)
            }
            Purpose::Stop => self.run(caller, invocation, None, deliver).map(drop),
            Purpose::OpenRequest => {
                self.request.opening_hook.set(Some(invocation.callback));
                self.request.joined_by.set(None);
                match self.is_idle() {
                    true => self.join_request(caller),
                    false => Ok(()),
                }
            }
            Purpose::CloseRequest { is_last } => {
                let needs_no_opening = self.request.opening_hook.get().is_none();
                let is_due = self.has_joined_request() || self.is_idle() && needs_no_opening;
                let stays = (is_due && !is_last).then(|| self.generation.get());
                self.request.joined_by.set(stays);
                match is_due {
                    true => self.offer(caller, invocation),
                    false => Ok(()),
                }
            }
            purpose @ (Purpose::Info | Purpose::Change | Purpose::Build | Purpose::Handover) => {
                self.ensure_runner(caller)?;
                let is_part_of_a_change = purpose == Purpose::Handover
                    || purpose == Purpose::Build && caller.is_instance();
                if !is_part_of_a_change {
                    self.refuse_if_busy(caller)?;
                }
                let until = after(GRACE).filter(|_| purpose == Purpose::Info);
                self.run(caller, invocation, until, deliver)?
                    .then_some(())
                    .ok_or_else(busy)
            }
        }
    }

    fn has_joined_request(&self) -> bool {
        self.request.joined_by.get() == Some(self.generation.get())
    }

    /// Sends the module's `request_startup`, if it has one.
    fn join_request(&self, caller: &Caller) -> Result<(), Error> {
        self.request.joined_by.set(Some(self.generation.get()));
        let Some(callback) = self.request.opening_hook.get() else {
            return Ok(());
        };
        let invocation = Invocation {
            callback,
            purpose: Purpose::OpenRequest,
            args: &[],
            result: abi::NULL,
            capacity: 0,
            is_deferred: false,
        };
        caller.on_behalf_of(0, |caller| self.offer(caller, &invocation))
    }

    fn call(
        &self,
        caller: &Caller,
        invocation: &Invocation<'_>,
        deliver: Deliver<'_>,
    ) -> Result<(), Error> {
        let is_started = caller.may_take_token();
        let holds_others = caller.is_nested() && (!is_started || self.is_serving());
        if holds_others && !is_started {
            self.refuse_if_overdue(caller)?;
        }
        self.ensure_runner(caller)?;
        if !self.backlog.borrow().takes_calls() {
            return Err(congested());
        }
        let until = holds_others.then(|| self.hold_deadline()).flatten();
        if self.is_in_request(caller) && !self.has_joined_request() {
            self.join_request(caller)?;
        }
        if let Some(job) = take_token(caller)? {
            return self
                .submit_callback(caller, invocation, job, until, deliver)
                .map(drop);
        }
        let mut is_too_large = false;
        let is_done = self.run(caller, invocation, until, &mut |answer| {
            // A result that would have fitted the caller's buffer has met the limit.
            match (1..=invocation.capacity).contains(&answer.needed) {
                true => is_too_large = true,
                false => deliver(answer),
            }
        })?;
        match is_too_large {
            _ if !is_done => Err(error!(
                TimedOut,
                "it passed hold_timeout, and may still run: start the call and await its outcome, or raise hold_timeout in [isolate:{}]",
                self.addon.name()
            )),
            true => Err(error!(
                Full,
                "it ran, but its result is over 16 MiB, or its process has no memory for it"
            )),
            false => Ok(()),
        }
    }

    /// Passes on what one of the add-on's own listeners is to hear.
    fn forward(
        &self,
        caller: &Caller,
        kind: ListenerKind,
        notification: &Notification<'_>,
    ) -> Result<(), Error> {
        let (source, work) = match kind {
            ListenerKind::Subscriber => return self.forward_event(caller, notification),
            ListenerKind::Timer => (Source::Host, Work::Timer),
            ListenerKind::Outcome => (Source::Host, Work::Outcome),
            _ => (Source::Cancellation, Work::Cancellation),
        };
        let id = notification.id;
        // A timer that is late fires once, as it does in the host's process.
        let is_waiting = || self.queue.has_timer(id) || self.backlog.borrow().has_timer(id);
        if !self.has_runner() || work == Work::Timer && is_waiting() {
            return Ok(());
        }
        let mut entry = self.entry(caller, work);
        entry.listener = id;
        match self.submit_notification(caller, entry, source, *notification) {
            heard if entry.mode.is_nested => heard,
            // The listener hears that the outcome was too large to cross.
            Err(error) if notification.status == 0 => {
                let failed = Notification {
                    status: error.code(),
                    value: error.message().into(),
                    ..*notification
                };
                self.forward(caller, kind, &failed)
            }
            _ => Ok(()),
        }
    }

    /// An event waits for a runner that is busy or has yet to restart. If it cannot, its `emit` fails.
    fn forward_event(&self, caller: &Caller, event: &Notification<'_>) -> Result<(), Error> {
        let mut entry = self.entry(caller, Work::Subscriber);
        entry.listener = event.id;
        entry.mode.is_replayed = false;
        entry.is_carried_over =
            !self.has_runner() || self.nesting.is_replaying.get() || self.queue.is_rebuilding();
        match self.submit_notification(caller, entry, Source::Host, *event) {
            Err(error) if !entry.mode.is_nested => {
                self.count_lost_events(caller, 1);
                if self.lost_events.get() == 1 {
                    let name = caller.name();
                    caller.log_error(&format_args!(
                        "{name}: events for it are being lost: {error}"
                    ));
                }
                Err(error!(Waiting, "{error}"))
            }
            heard => heard,
        }
    }
}

fn take_token(caller: &Caller) -> Result<Option<u64>, Error> {
    caller.take_token(caller.listener(ListenerKind::Cancellation as u8))
}
