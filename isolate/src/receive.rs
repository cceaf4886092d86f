//! Taking a runner's messages: the outcomes of callbacks, and requests for services.

use crate::channel::{Buffers, Received, Urgency};
use crate::protocol::MAX_RESULT;
use crate::proxy::{ListenerKind, Proxy};
use crate::queue::{Entry, Work};
use core::time::Duration;
use modreg::__backend::{Caller, Deliver, Notification, Out, Request};
use modreg::{Error, ErrorKind, Value};
use modreg_linux::deadline::restart_call_timer;
use modreg_linux::sys::clock::monotonic as now;
use modreg_wire::{FromHost, Outcome, Source, ToHost, Wire, decode};

/// How many messages of one runner are taken before the rest of the loop has its turn.
const BATCH: usize = 32;

/// What a wait is for.
#[derive(Clone, Copy)]
enum Awaited<'e> {
    /// The entry of the queue that has this turn.
    Turn(u32),
    /// An empty queue.
    Idle,
    Nested(&'e Entry),
}

#[allow(clippy::large_enum_variant, reason = "there is no heap to box it in")]
enum Step {
    NoMessage,
    Handled,
    /// The awaited callback is done.
    Finished(Result<(), Error>),
}

/// Each wait fails if the runner ends, and returns false if its limit passes first.
impl Proxy {
    /// Waits for the callback that was queued last.
    pub(crate) fn await_last(
        &self,
        caller: &Caller,
        limit: Option<Duration>,
        deliver: Deliver<'_>,
    ) -> Result<bool, Error> {
        self.wait(
            caller,
            Awaited::Turn(self.queue.last_turn()),
            limit,
            deliver,
        )
    }

    pub(crate) fn await_idle(
        &self,
        caller: &Caller,
        limit: Option<Duration>,
    ) -> Result<bool, Error> {
        self.wait(caller, Awaited::Idle, limit, &mut |_| ())
    }

    pub(crate) fn await_nested(
        &self,
        caller: &Caller,
        entry: &Entry,
        deliver: Deliver<'_>,
    ) -> Result<(), Error> {
        self.wait(caller, Awaited::Nested(entry), None, deliver)
            .map(drop)
    }

    fn wait(
        &self,
        caller: &Caller,
        awaited: Awaited<'_>,
        limit: Option<Duration>,
        deliver: Deliver<'_>,
    ) -> Result<bool, Error> {
        let generation = self.generation.get();
        let until = limit.map(|limit| now() + limit.as_micros() as u64);
        while !matches!(awaited, Awaited::Idle) || self.queue.len() > 0 {
            match self.step(caller, Some(awaited), deliver) {
                Step::Finished(result) => return result.map(|()| true),
                Step::NoMessage => self.log_output(caller),
                Step::Handled => {}
            }
            // The add-on's own `call_timeout` applies, and not the host's.
            restart_call_timer();
            self.check_deadline(caller);
            if self.generation.get() != generation {
                return Err(self.failure());
            } else if until.is_some_and(|until| until <= now()) {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

impl Proxy {
    /// Takes the messages that are there, without waiting.
    pub(crate) fn poll(&self, caller: &Caller) {
        for _ in (0..BATCH).take_while(|_| self.has_runner()) {
            if let Step::NoMessage = self.step(caller, None, &mut |_| ()) {
                break;
            }
        }
    }

    /// Takes one message. It waits for one, for a tick, only if something is awaited.
    fn step(&self, caller: &Caller, awaited: Option<Awaited<'_>>, deliver: Deliver<'_>) -> Step {
        let stepped = self.channel.with_buffers(|buffers| {
            match self
                .channel
                .receive(&mut *buffers.message, awaited.is_some())
            {
                Received::Message(length) => self.handle(caller, buffers, length, awaited, deliver),
                Received::Nothing => Some(Step::NoMessage),
                Received::End => {
                    self.lose(caller, ErrorKind::Failed, None);
                    Some(Step::Handled)
                }
            }
        });
        let senseless = "sent a message that makes no sense";
        match stepped {
            Ok(Some(step)) => return step,
            Ok(None) => self.kill(caller, ErrorKind::Failed, &senseless),
            Err(error) => self.kill(caller, error.kind(), &format_args!("was ended ({error})")),
        };
        Step::Handled
    }

    /// `None` if the message breaks the protocol.
    fn handle(
        &self,
        caller: &Caller,
        buffers: &mut Buffers,
        length: usize,
        awaited: Option<Awaited<'_>>,
        deliver: Deliver<'_>,
    ) -> Option<Step> {
        let translate = |handle| self.policy(caller).translate(handle);
        match decode(&buffers.message[..length], &mut *buffers.room, &translate)? {
            ToHost::Done {
                outcome,
                is_pending,
            } => return self.conclude(|| self.done(caller, awaited, outcome, is_pending, deliver)),
            ToHost::Request {
                request,
                owner,
                has_listener,
                capacity,
            } => {
                let buffer = &mut buffers.result[..MAX_RESULT.min(capacity as usize)];
                caller.on_behalf_of(owner, |caller| {
                    self.serve(caller, request, (owner, has_listener), buffer)
                })?;
            }
            ToHost::Ready { source, id, owner } => {
                caller.on_behalf_of(owner, |caller| self.ready(caller, source, id, owner));
            }
            ToHost::Finish { id, outcome } => {
                self.conclude(|| caller.finish_job(id, outcome.into_result(), MAX_RESULT as u32));
                let _ = self.tell(caller, FromHost::JobEnded { id });
            }
        }
        Some(Step::Handled)
    }

    /// Runs what follows from an outcome, such as a logger. The runner waits for no service meanwhile.
    pub(crate) fn conclude<T>(&self, work: impl FnOnce() -> T) -> T {
        let generation = self.generation.get();
        let serving = self.nesting.serving.take();
        let outer = self.nesting.is_concluding.replace(true);
        let result = work();
        self.nesting.is_concluding.set(outer);
        if self.generation.get() == generation {
            self.nesting.serving.set(serving);
        }
        result
    }

    /// `None` if no callback is running that could ask, or the request is for the proxy's own listener.
    fn serve(
        &self,
        caller: &Caller,
        request: Request<'_>,
        (owner, has_listener): (u64, bool),
        buffer: &mut [u8],
    ) -> Option<()> {
        let head = self.queue.head()?;
        let own_listeners = [self.watch.get(), self.output_watch.get(), self.clock.get()];
        if matches!(request, Request::Cancel { id: id @ 1.. } if own_listeners.contains(&id)) {
            return None;
        }
        let kind = match request {
            Request::Timer { .. } => ListenerKind::Timer,
            Request::Subscribe { .. } => ListenerKind::Subscriber,
            Request::Spawn => ListenerKind::Cancellation,
            _ => ListenerKind::Outcome,
        };
        let listener = has_listener.then(|| caller.listener(kind as u8));
        let request_has_ended = head.job != 0 && head.mode.in_request;
        let generation = self.generation.get();
        let serving = self.nesting.serving.get();
        let mut out = Out::new(buffer);
        self.nesting.serving.set(serving + 1);
        let answer = self.without_restart(|| {
            let policy = self.policy(caller);
            policy.check(request, owner)?;
            policy.relay(request, listener, &mut out, request_has_ended)
        });
        if self.generation.get() == generation {
            self.nesting.serving.set(serving);
            self.extend_deadline_once();
            let gives_object = matches!(request, Request::Resource { .. } | Request::Access { .. });
            let sent = answer.and_then(|answer| {
                let object = answer.as_int().filter(|_| gives_object).unwrap_or(0);
                self.reply(caller, Outcome::of(answer), out.value(), object as u64)
            });
            if let Err(error) = sent {
                let _ = self.reply(caller, Outcome::failure(&error), Value::NULL, 0);
            }
        }
        Some(())
    }

    fn reply(
        &self,
        caller: &Caller,
        outcome: Outcome<'_>,
        result: Value<'_>,
        object: u64,
    ) -> Result<(), Error> {
        let sent = self.send(caller, Urgency::Awaited, &|to| {
            caller.with_object(object, |object| {
                let reply = FromHost::Reply {
                    outcome,
                    result,
                    object,
                };
                reply.write(to)
            })
        });
        sent.map(drop)
    }

    /// Gives one of the runner's own listeners its turn in the queue.
    fn ready(&self, caller: &Caller, source: Source, id: u64, owner: u64) {
        let name = match source {
            Source::Watch => "watch",
            Source::Wake => "wake",
            _ => "task",
        };
        let mut entry = Entry::new(Work::Listener(name));
        entry.mode.is_orphaned = caller.object_handle() != owner || !caller.is_alive();
        let notification = Notification {
            tag: 0,
            id,
            ready: 0,
            status: 0,
            topic: Value::NULL,
            value: Value::NULL,
        };
        let _ = self.submit_notification(caller, entry, source, notification);
    }

    /// `None` if no callback is running.
    fn done(
        &self,
        caller: &Caller,
        awaited: Option<Awaited<'_>>,
        outcome: Outcome<'_>,
        is_pending: bool,
        deliver: Deliver<'_>,
    ) -> Option<Step> {
        let (entry, is_awaited) = match awaited {
            Some(Awaited::Nested(entry)) => (*entry, true),
            Some(Awaited::Turn(turn)) => (self.queue.pop()?, turn == self.queue.turn()),
            _ => (self.queue.pop()?, false),
        };
        let result = match (entry.job, outcome.into_result()) {
            (0, answer) => answer.map(|answer| _ = is_awaited.then(|| deliver(answer))),
            (_, Ok(_)) if is_pending && entry.may_defer => Ok(()),
            (job, answer) => {
                caller.finish_job(job, answer, MAX_RESULT as u32);
                Ok(())
            }
        };
        if !entry.mode.is_nested {
            self.policy(caller).end_call();
        }
        match result {
            _ if is_awaited => return Some(Step::Finished(result)),
            Ok(()) if entry.work == Work::Rebuilt => caller.confirm_rebuilt(entry.object),
            Ok(()) => {}
            Err(error) => self.report(caller, entry, error),
        }
        Some(Step::Handled)
    }

    /// Deals with the failure of a callback that nobody waits for.
    fn report(&self, caller: &Caller, entry: Entry, error: Error) {
        let name = entry.work.name(caller);
        if entry.mode.is_replayed && entry.object == 0 {
            // So that the message names what failed, and not what was to come next.
            self.queue.clear();
            self.kill(
                caller,
                error.kind(),
                &format_args!("failed in {name} ({error})"),
            );
        } else if error.kind() != ErrorKind::NotRunning || entry.object == 0 {
            if entry.mode.is_replayed {
                let cause = error.within(&format_args!("{}: {name}", caller.name()));
                caller.fail_instance(entry.object, &cause);
            }
            caller.log_failure(name, error);
        }
    }
}
