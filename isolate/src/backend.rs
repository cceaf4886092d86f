//! How each kind of callback is sent to a runner, and how long the host waits for it.
//!
//! Only a plain call, and the hooks of a start or a stop, hold the host for up to `call_timeout`.

use crate::channel::GRACE;
use crate::protocol::MAX_RESULT;
use crate::proxy::{ListenerKind, Proxy, State};
use crate::queue::{Entry, Work};
use core::time::Duration;
use modreg::__backend::{
    Backend, Caller, Capabilities, Deliver, Invocation, Lifecycle, Notification, Purpose,
};
use modreg::{BackendStatus, Error, abi, error};
use modreg_wire::{FromHost, Source, Wire};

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
                self.submit(caller, entry, &|to| FromHost::Sync.write(to), &mut |_| ())?;
            }
            Lifecycle::ObjectEnded => self.tell(caller, FromHost::ObjectEnded { handle })?,
            _ if self.state.get() == State::Idle => {}
            Lifecycle::Stopping => self.stop(caller),
            Lifecycle::Stopped => self.finish_stop(caller),
        }
        Ok(())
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

    /// Waits for the callback, unless it is replayed. It is `Busy` if `limit` passes first.
    fn run(
        &self,
        caller: &Caller,
        invocation: &Invocation<'_>,
        limit: Option<Duration>,
        deliver: Deliver<'_>,
    ) -> Result<(), Error> {
        let is_queued = self.can_await_queue();
        self.submit_callback(caller, invocation, 0, deliver)?;
        match !is_queued || self.await_last(caller, limit, deliver)? {
            true => Ok(()),
            false => Err(busy()),
        }
    }

    /// For a hook that must not hold the host. It waits for a short grace if the runner has nothing
    /// else to do. A later failure is logged, and the end of the runner is no failure of the hook.
    fn offer(&self, caller: &Caller, invocation: &Invocation<'_>) -> Result<(), Error> {
        let generation = self.generation.get();
        let was_idle = self.is_idle();
        let mut result = self.submit_callback(caller, invocation, 0, &mut |_| ());
        if result.is_ok() && was_idle {
            result = self.await_last(caller, Some(GRACE), &mut |_| ()).map(drop);
        }
        match self.generation.get() == generation {
            true => result,
            false => Ok(()),
        }
    }

    /// Refuses a hook that would have to wait behind a slow callback.
    fn refuse_if_busy(&self, caller: &Caller) -> Result<(), Error> {
        let must_wait = self.state.get() == State::Running && self.can_await_queue();
        match !must_wait || self.await_idle(caller, Some(GRACE))? {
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
        let must_not_wait = self.nesting.is_concluding.get() && self.queue.len() > 0;
        match invocation.purpose {
            Purpose::Call | Purpose::Info | Purpose::Change | Purpose::Build if must_not_wait => {
                Err(busy())
            }
            Purpose::Call => self.call(caller, invocation, deliver),
            Purpose::Destroy | Purpose::Drain | Purpose::Stop if !self.has_runner() => Ok(()),
            Purpose::Destroy => self.offer(caller, invocation),
            Purpose::Drain => {
                let job = take_token(caller)?.unwrap_or(0);
                self.submit_callback(caller, invocation, job, deliver)
            }
            Purpose::Stop => self.run(caller, invocation, None, deliver),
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
            // The next runner hears of the value, which may be what keeps it from failing.
            Purpose::Change if self.state.get() == State::Down => Ok(()),
            purpose @ (Purpose::Info | Purpose::Change | Purpose::Build | Purpose::Handover) => {
                self.ensure_runner(caller)?;
                let is_part_of_a_change = purpose == Purpose::Handover
                    || purpose == Purpose::Build && caller.is_instance();
                if !is_part_of_a_change {
                    self.refuse_if_busy(caller)?;
                }
                let limit = (purpose == Purpose::Info).then_some(GRACE);
                self.run(caller, invocation, limit, deliver)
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
        self.ensure_runner(caller)?;
        if self.is_in_request(caller) && !self.has_joined_request() {
            self.join_request(caller)?;
        }
        if let Some(job) = take_token(caller)? {
            return self.submit_callback(caller, invocation, job, deliver);
        }
        let mut is_too_large = false;
        self.run(caller, invocation, None, &mut |answer| {
            // A result that would have fitted the caller's buffer has met the limit.
            match (1..=invocation.capacity).contains(&answer.needed) {
                true => is_too_large = true,
                false => deliver(answer),
            }
        })?;
        match is_too_large {
            true => Err(error!(
                Full,
                "it ran, but the result of an isolated add-on holds at most {MAX_RESULT} bytes"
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
        let (source, name) = match kind {
            ListenerKind::Timer => (Source::Host, "timer"),
            ListenerKind::Subscriber => (Source::Host, "subscriber"),
            ListenerKind::Outcome => (Source::Host, "outcome"),
            _ => (Source::Cancellation, "a cancellation"),
        };
        let is_timer = kind == ListenerKind::Timer;
        let is_event = kind == ListenerKind::Subscriber;
        // A timer that is late fires once, as it does in the host's process.
        if !self.has_runner() || is_timer && self.queue.has_timer(notification.id) {
            return Ok(());
        }
        let entry = Entry {
            timer: if is_timer { notification.id } else { 0 },
            is_optional: is_event,
            ..self.entry(caller, Work::Listener(name))
        };
        let lost = &self.lost_events;
        match self.submit_notification(caller, entry, source, *notification) {
            heard if entry.mode.is_nested => heard,
            Err(error) if is_event && lost.replace(lost.get().saturating_add(1)) == 0 => {
                Err(error.within(&"events are being lost"))
            }
            Ok(()) if is_event && lost.get() > 0 && self.queue.len() == 1 => {
                Err(error!(Full, "{} events were lost", lost.take()))
            }
            // The listener hears that the outcome was too large to cross.
            Err(error) if !is_event && notification.status == 0 => {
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
}

fn take_token(caller: &Caller) -> Result<Option<u64>, Error> {
    caller.take_token(caller.listener(ListenerKind::Cancellation as u8))
}
