//! Taking a runner's messages: the outcomes of callbacks, and requests for services.

use crate::attachments::Attachments;
use crate::channel::{Buffers, Received};
use crate::proxy::{ListenerKind, Proxy};
use crate::queue::{Entry, Work};
use crate::send::congested;
use core::time::Duration;
use modreg::__backend::{Caller, Deliver, Notification, Out, Request, loans};
use modreg::{Error, ErrorKind, MAX_RESULT, Value};
use modreg_linux::deadline::restart_call_timer;
use modreg_linux::sys::clock::monotonic as now;
use modreg_wire::{FromHost, Outcome, Source, ToHost, Wire, Writer, decode_attached};

/// How many messages of one runner are taken before the rest of the loop has its turn.
const BATCH: usize = 32;

/// How long a runner that is stopped may hold the host, in microseconds. It may have stopped itself.
const MAX_STOPPED: u64 = 30_000_000;

/// The deadline of a wait that begins now.
pub(crate) fn after(time: Duration) -> Option<u64> {
    Some(now() + time.as_micros() as u64)
}

/// What a wait is for.
#[derive(Clone, Copy)]
pub(crate) enum Awaited<'e> {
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

/// Each wait fails if the runner ends, and returns false if the time `until` comes first.
impl Proxy {
    pub(crate) fn await_idle(&self, caller: &Caller, until: Option<u64>) -> Result<bool, Error> {
        self.wait(caller, Awaited::Idle, until, &mut |_| ())
    }

    pub(crate) fn await_nested(
        &self,
        caller: &Caller,
        entry: &Entry,
        until: Option<u64>,
        deliver: Deliver<'_>,
    ) -> Result<bool, Error> {
        if self.wait(caller, Awaited::Nested(entry), until, deliver)? {
            return Ok(true);
        } else if self.overdue.nested.borrow_mut().push_back(*entry).is_err() {
            return self.wait(caller, Awaited::Nested(entry), None, deliver);
        }
        self.overdue
            .nested_count
            .update(|count| count.wrapping_add(1));
        Ok(false)
    }

    pub(crate) fn wait(
        &self,
        caller: &Caller,
        awaited: Awaited<'_>,
        until: Option<u64>,
        deliver: Deliver<'_>,
    ) -> Result<bool, Error> {
        let generation = self.generation.get();
        // A quick answer takes one system call. Only a longer wait attends to the output too.
        let mut is_long = false;
        let mut stopped_for = 0;
        while !matches!(awaited, Awaited::Idle) || self.has_runner() && self.pending() > 0 {
            if is_long {
                self.channel.await_input();
            }
            match self.step(caller, Some(awaited), !is_long, deliver) {
                Step::Finished(result) => return result.map(|()| true),
                Step::NoMessage => {
                    is_long = true;
                    self.pump(caller);
                    self.log_output(caller);
                }
                Step::Handled => {}
            }
            // The add-on's own `call_timeout` applies, and not the host's.
            restart_call_timer();
            stopped_for += self.check_deadline(caller);
            if stopped_for > MAX_STOPPED && self.generation.get() == generation {
                self.kill(
                    caller,
                    ErrorKind::TimedOut,
                    &"stayed stopped while the host waited",
                );
            }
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
            if let Step::NoMessage = self.step(caller, None, false, &mut |_| ()) {
                break;
            }
        }
    }

    /// Takes one message. With `may_wait`, waits a tick for one.
    fn step(
        &self,
        caller: &Caller,
        awaited: Option<Awaited<'_>>,
        may_wait: bool,
        deliver: Deliver<'_>,
    ) -> Step {
        let stepped = self.channel.with_buffers(|buffers| {
            match self.channel.receive(&mut *buffers.message, may_wait) {
                Received::Message(received) => self.handle(
                    caller,
                    buffers,
                    &mut Attachments::new(received),
                    awaited,
                    deliver,
                ),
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
            Err(error) => {
                self.health.is_blameless.set(true);
                self.kill(caller, error.kind(), &format_args!("was ended ({error})"))
            }
        };
        Step::Handled
    }

    /// `None` if the message breaks the protocol.
    fn handle(
        &self,
        caller: &Caller,
        buffers: &mut Buffers,
        attachments: &mut Attachments,
        awaited: Option<Awaited<'_>>,
        deliver: Deliver<'_>,
    ) -> Option<Step> {
        let translate = |handle| self.policy(caller).translate(handle);
        let opened = attachments.open(&*buffers.message, &translate)?;
        let bytes = &buffers.message[..opened.length];
        let lack = &opened.lack;
        let or_lack = |outcome| lack.as_ref().map_or(outcome, Outcome::failure);
        match decode_attached(bytes, &mut *buffers.room, &translate, opened.values)? {
            ToHost::Done {
                outcome,
                is_pending,
            } => {
                return self.conclude(|| {
                    self.done(caller, awaited, or_lack(outcome), is_pending, deliver)
                });
            }
            ToHost::Request {
                request,
                owner,
                has_listener,
                capacity,
            } => {
                let request = lack.clone().map_or(Ok(request), Err);
                caller.on_behalf_of(owner, |caller| {
                    caller.with_result(capacity as usize, |whole| {
                        let mut out = whole.rest();
                        let served = self.serve(caller, request, (owner, has_listener), &mut out);
                        loans::release_all(out.value());
                        let used = out.used();
                        whole.reserve(used as usize);
                        served
                    })
                })?;
            }
            ToHost::Ready { source, id, owner } => {
                caller.on_behalf_of(owner, |caller| self.ready(caller, source, id, owner));
            }
            ToHost::EventLost => caller.count_lost_events(1),
            ToHost::Finish { id, outcome } => {
                self.conclude(|| {
                    caller.finish_job(id, or_lack(outcome).into_result(), MAX_RESULT as u32)
                });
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
    fn serve<'a>(
        &'a self,
        caller: &'a Caller,
        request: Result<Request<'_>, Error>,
        (owner, has_listener): (u64, bool),
        out: &mut Out<'a>,
    ) -> Option<()> {
        let head = self.queue.head()?;
        let request = match request {
            Ok(request) => request,
            Err(lack) => {
                let _ = self.reply(caller, Outcome::failure(&lack), Value::NULL, 0, false);
                return Some(());
            }
        };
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
        let overdue_before = self.overdue.nested_count.get();
        self.nesting.serving.set(serving + 1);
        let answer = self.without_restart(|| {
            let policy = self.policy(caller);
            policy.check(request, owner)?;
            match self.intercept(caller, &head, request, owner) {
                Some(answer) => answer,
                None => policy.relay(request, listener, out, request_has_ended),
            }
        });
        if self.generation.get() == generation {
            self.nesting.serving.set(serving);
            let must_hold =
                self.overdue.nested_count.get() != overdue_before && self.overdue.has_nested();
            let gives_object = matches!(request, Request::Resource { .. } | Request::Access { .. });
            let sent = answer.and_then(|answer| {
                let object = answer.as_int().filter(|_| gives_object).unwrap_or(0);
                self.reply(
                    caller,
                    Outcome::of(answer),
                    out.value(),
                    object as u64,
                    must_hold,
                )
            });
            if let Err(error) = sent {
                let _ = self.reply(caller, Outcome::failure(&error), Value::NULL, 0, must_hold);
            }
        }
        Some(())
    }

    /// The answer to an allowed request that is not for the registry to serve.
    fn intercept(
        &self,
        caller: &Caller,
        head: &Entry,
        request: Request<'_>,
        owner: u64,
    ) -> Option<Result<Value<'static>, Error>> {
        let is_late_listener = || {
            let has_ended = caller.object_handle() != owner || !caller.is_alive();
            head.object == owner && has_ended && !matches!(head.work, Work::Callback { .. })
        };
        match request {
            // In the host's process, the listener of an object that has ended would not have run.
            Request::Emit { .. } if owner != 0 && is_late_listener() => Some(Ok(0.into())),
            Request::Subscribe { pattern } => {
                let id = caller.resume_subscription(pattern)?;
                Some(Ok((id as i64).into()))
            }
            // Its outcome would add to a backlog that the add-on does not work off.
            Request::Start { .. } if !self.backlog.borrow().takes_calls() => Some(Err(congested())),
            _ => None,
        }
    }

    fn reply(
        &self,
        caller: &Caller,
        outcome: Outcome<'_>,
        result: Value<'_>,
        object: u64,
        must_hold: bool,
    ) -> Result<(), Error> {
        let write = |to: &mut Writer<'_>| {
            caller.with_object(object, |object| {
                let reply = FromHost::Reply {
                    outcome,
                    result,
                    object,
                };
                reply.write(to)
            })
        };
        self.send(caller, &write, &|message| match must_hold {
            true => self.overdue.replies.borrow_mut().push(&[], message),
            false => self.channel.transmit(message),
        })
    }

    /// The innermost nested callback that passed `hold_timeout`, now that it is done.
    fn take_overdue(&self) -> Option<Entry> {
        let entry = self.overdue.nested.borrow_mut().pop_front()?;
        let replies = &mut *self.overdue.replies.borrow_mut();
        // A runner that has no room for this runs into `call_timeout`.
        let _ = replies.front().map(|reply| self.channel.transmit(&reply));
        replies.pop();
        Some(entry)
    }

    /// Gives one of the runner's own listeners its turn in the queue.
    fn ready(&self, caller: &Caller, source: Source, id: u64, owner: u64) {
        let mut entry = Entry::new(match source {
            Source::Watch => Work::Watch,
            Source::Wake => Work::Wake,
            _ => Work::Task,
        });
        entry.object = owner;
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
        let (entry, is_awaited) = match (self.take_overdue(), awaited) {
            (Some(entry), _) => (entry, false),
            (None, Some(Awaited::Nested(entry))) => (*entry, true),
            (None, Some(Awaited::Turn(turn))) => (self.queue.pop()?, turn == self.queue.turn()),
            _ => (self.queue.pop()?, false),
        };
        if self.overdue.turn.get() == Some(self.queue.turn()) {
            self.overdue.turn.set(None);
        }
        let result = match (entry.job, outcome.into_result()) {
            (0, Ok(answer)) if is_awaited => {
                deliver(answer);
                Ok(())
            }
            (0, Err(error)) => Err(error),
            (_, Ok(_)) if is_pending && entry.may_defer => Ok(()),
            (job, answer) => {
                caller.finish_job(job, answer, MAX_RESULT as u32);
                Ok(())
            }
        };
        if !entry.mode.is_nested {
            self.policy(caller).end_call();
        }
        let step = match result {
            _ if is_awaited => Step::Finished(result),
            Ok(()) if entry.work == Work::Rebuilt => {
                caller.confirm_rebuilt(entry.object);
                Step::Handled
            }
            Ok(()) => Step::Handled,
            Err(error) => {
                self.report(caller, entry, error);
                Step::Handled
            }
        };
        self.pump(caller);
        if self.is_idle() {
            self.log_lost_events(caller);
        }
        Some(step)
    }

    /// Deals with the failure of a callback that nobody waits for.
    fn report(&self, caller: &Caller, entry: Entry, error: Error) {
        let name = entry.work.name(caller);
        if entry.mode.is_replayed && entry.object == 0 {
            // So that the message names what failed, and not what was to come next.
            self.count_lost_events(caller, self.queue.clear());
            let is_environments = entry.work == Work::Opening && error.kind() == ErrorKind::System;
            self.health.is_blameless.set(is_environments);
            self.kill(
                caller,
                error.kind(),
                &format_args!("failed in {name} ({error})"),
            );
        } else if error.kind() != ErrorKind::NotRunning || entry.object == 0 {
            if entry.mode.is_replayed {
                let cause = error.within(&format_args!("{}: {name}", caller.name()));
                caller.fail_instance(entry.object, &cause);
                self.note_failed_start(caller.config(), false);
            }
            caller.log_failure(name, error);
        }
    }
}
