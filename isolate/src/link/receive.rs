//! Passing on what a firmware says. `caller` is always the link's own row.

use super::state::{Link, Listener, MAX_SERVED, Pending, Standing, ask, reworded};
use core::mem::MaybeUninit;
use modreg::__backend::{Answer, Caller, Notification, Request, Target};
use modreg::text::{Lossy, hash};
use modreg::{Error, Item, Level, Value, View, error};
use modreg_wire::link::{FromFirmware, MAX_BOARD_VALUES, MAX_PAYLOAD, ToFirmware};
use modreg_wire::{Outcome, decode};

/// The topic of the events that tell of a link's going down and coming up.
const TOPIC: &str = "modreg.link";
/// How many messages are taken before the rest of the loop has its turn.
const BATCH: usize = 64;
/// The longest message of a failure that a firmware keeps.
const MAX_FAILURE: usize = 96;

/// Shows `look` a message, or `None` if it is malformed or holds more than plain values.
#[inline(never)]
pub(super) fn with_message<T>(bytes: &[u8], look: impl FnOnce(Option<FromFirmware<'_>>) -> T) -> T {
    let mut room = [MaybeUninit::uninit(); MAX_BOARD_VALUES];
    // No handle is zero, so a message that holds one is not read.
    look(decode(bytes, &mut room, &|_| 0))
}

fn log(caller: &Caller, level: u32, text: &[u8]) {
    let _ = ask(caller, Request::Log { level, text }, None);
}

fn say(caller: &Caller, level: Level, text: core::fmt::Arguments<'_>) {
    log(
        caller,
        level as u32,
        error!(Failed, "{text}").message().as_bytes(),
    );
}

/// Ends the objects that a result has handed to the link.
fn release_objects(caller: &Caller, value: Value<'_>) {
    match value.view() {
        View::Array(items) => items.iter().for_each(|item| {
            release_objects(caller, item.key);
            release_objects(caller, item.value);
        }),
        View::Object(object) | View::Resource(object) => {
            if let modreg::__backend::ObjectRelation::Own = caller.relation_to(object.bits()) {
                let _ = ask(caller, Request::Release { object }, None);
            }
        }
        _ => {}
    }
}

impl Link {
    /// Does all that is due, and never blocks.
    pub(super) fn turn(&'static self, caller: &Caller) {
        self.line.borrow_mut().turn();
        if core::mem::take(&mut self.line.borrow_mut().has_news) && self.check_up().is_ok() {
            self.review(caller);
        }
        let mut is_drained = false;
        for _ in 0..BATCH {
            let Some(bytes) = self.line.borrow_mut().next_message() else {
                is_drained = true;
                break;
            };
            with_message(&bytes, |message| self.take(caller, message));
        }
        if is_drained && self.line.borrow().is_lost() {
            self.fail_calls(caller);
            self.unwatch(caller);
            self.line.borrow_mut().recover();
        }
        self.report(caller);
    }

    fn take(&self, caller: &Caller, message: Option<FromFirmware<'_>>) {
        match message {
            Some(FromFirmware::Finish { id, outcome }) => {
                if let Some(pending) = self.take_pending(&|pending| pending.id == id) {
                    let module = pending.module.name();
                    let result = match outcome.status {
                        0 => Ok(outcome.value),
                        status => Err(reworded(
                            status,
                            outcome.value.as_bytes(),
                            &module,
                            "health",
                        )),
                    };
                    self.finish(caller, pending, result);
                }
            }
            // Its session has ended, so nobody waits for it.
            Some(FromFirmware::Call { .. }) if self.line.borrow().is_lost() => {}
            Some(FromFirmware::Call { id, name, args }) => {
                if let Err(error) = self.start_call(caller, id, name, args) {
                    self.answer(id, Outcome::failure(&error));
                }
            }
            Some(FromFirmware::Cancel { id }) => {
                let served = self
                    .served
                    .borrow()
                    .iter()
                    .find(|call| call.0 == id)
                    .copied();
                served.map(|(_, id)| ask(caller, Request::Cancel { id }, None));
            }
            Some(FromFirmware::Emit { topic, value }) if self.check_emit(caller, topic).is_ok() => {
                self.arriving.set(topic.as_ptr().addr());
                let _ = ask(caller, Request::Emit { topic, value }, None);
                self.arriving.set(0);
            }
            Some(FromFirmware::Emit { .. }) => {}
            Some(FromFirmware::Log {
                level,
                source,
                text,
            }) => self.log(caller, level, source, text),
            Some(FromFirmware::Lost { count }) => say(
                caller,
                Level::Warning,
                format_args!("the firmware could not send {count} log lines and events"),
            ),
            Some(FromFirmware::Catalog { .. } | FromFirmware::Changed) | None => self.break_off(),
        }
    }

    pub(super) fn break_off(&self) {
        let cause = format_args!("the firmware sent a message that makes no sense");
        self.line.borrow_mut().lose(cause, false);
    }

    fn finish(&self, caller: &Caller, pending: Pending, result: Result<Value<'_>, Error>) {
        if pending.job != 0 {
            let mut answer = Some(result.map(|value| Answer { value, needed: 0 }));
            caller.on_behalf_of_module(&pending.module.name(), &mut |caller| {
                if let Some(answer) = answer.take() {
                    caller.finish_job(pending.job, answer, MAX_PAYLOAD as u32);
                }
            });
        } else if let Err(error) = result {
            let cause = error.within(&"the firmware refuses a setting");
            pending.module.standing.replace(Standing::GivenUp(cause));
            self.needs_tending.set(true);
        }
    }

    fn fail_calls(&self, caller: &Caller) {
        let error = error!(NotRunning, "{}; the call may have run", self.down());
        while let Some(pending) = self.take_pending(&|_| true) {
            if pending.job != 0 {
                self.finish(caller, pending, Err(error.clone()));
            }
        }
        for (_, id) in self.served.take() {
            let _ = ask(caller, Request::Cancel { id }, None);
        }
    }

    /// A line of a module that has no row is the link's.
    fn log(&self, caller: &Caller, level: u8, source: &str, text: &[u8]) {
        if self.running().any(|module| *module.name.borrow() == source) {
            caller.on_behalf_of_module(source, &mut |caller| log(caller, level.into(), text));
        } else {
            say(
                caller,
                Level::of(level.into()),
                format_args!("{source}: {}", Lossy(text)),
            );
        }
    }

    fn start_call(
        &self,
        caller: &Caller,
        id: u32,
        name: &str,
        args: &[Value<'_>],
    ) -> Result<(), Error> {
        self.check_call(caller, name)?;
        if self.served.borrow().is_full() {
            return Err(error!(
                Full,
                "a firmware has at most {MAX_SERVED} calls under way"
            ));
        }
        let start = Request::Start {
            target: Target::Named { name },
            args,
            timeout: 0,
        };
        let job = ask(caller, start, None)?;
        let expect = Request::Expect {
            id: job,
            will_fetch: false,
        };
        ask(caller, expect, Some(Listener::Outcome))?;
        let _ = self.served.borrow_mut().push((id, job));
        Ok(())
    }

    /// Sends the outcome of a call of the firmware's, unless its session has ended.
    pub(super) fn pass_outcome(&self, caller: &Caller, heard: &Notification<'_>) {
        let index = self
            .served
            .borrow()
            .iter()
            .position(|call| call.1 == heard.id);
        if let Some(index) = index {
            let (id, _) = self.served.borrow_mut().swap_remove(index);
            let outcome = Outcome {
                status: heard.status,
                ..Outcome::of(heard.value)
            };
            self.answer(id, outcome);
        }
        release_objects(caller, heard.value);
    }

    /// An outcome that cannot cross becomes a failure that says so.
    fn answer(&self, id: u32, outcome: Outcome<'_>) {
        let send = |mut outcome: Outcome<'_>| {
            if let Some(text) = outcome.value.as_bytes().filter(|_| outcome.status != 0) {
                outcome.value = text[..text.len().min(MAX_FAILURE)].into();
            }
            self.line
                .borrow_mut()
                .send(&ToFirmware::Finish { id, outcome })
        };
        let sent = send(outcome).or_else(|error| send(Outcome::failure(&error.within(&"it ran"))));
        let line = &mut *self.line.borrow_mut();
        if sent.is_err() && line.has_session() {
            line.lose(format_args!("the firmware does not keep up"), true);
        }
    }

    /// Sends an event of the board's. One that finds the link down is dropped, since a command that
    /// came much later could do harm.
    pub(super) fn pass_event(
        &self,
        caller: &Caller,
        event: &Notification<'_>,
    ) -> Result<(), Error> {
        let topic = event.topic.as_str().unwrap_or("");
        if topic.as_ptr().addr() == self.arriving.get() || !self.may_hear(topic) {
            return Ok(());
        }
        let value = event.value;
        let line = &mut *self.line.borrow_mut();
        if !line.is_up() {
            self.lost_events.update(|count| count.saturating_add(1));
            caller.count_lost_events(1);
            return Ok(());
        }
        let sent = line.send(&ToFirmware::Emit { topic, value });
        sent.inspect_err(|_| caller.count_lost_events(1))
            .map_err(|error| match error.kind() {
                modreg::ErrorKind::Busy => error!(Waiting, "{error}"),
                _ => error.within(&topic),
            })
    }

    /// Tells the log and the subscribers when the link comes up, or is down for a new reason.
    pub(super) fn report(&self, caller: &Caller) {
        let cause = {
            let line = self.line.borrow();
            line.cause().filter(|_| !line.is_up()).cloned()
        };
        let state = cause
            .as_ref()
            .map_or(0, |cause| hash(cause.message()).max(1));
        if self.reported.replace(state) == state {
            return;
        }
        self.needs_tending.set(true);
        match (&cause, self.lost_events.get()) {
            (Some(_), _) => caller.log_error(&self.down()),
            (None, 0) => say(caller, Level::Info, format_args!("the link is up")),
            (None, count) => {
                self.lost_events.set(0);
                let text = format_args!(
                    "the link is up, and {count} events for the firmware were dropped"
                );
                say(caller, Level::Warning, text);
            }
        }
        let name = self.name();
        let rows = [
            Item::keyed("link", name.as_str()),
            Item::keyed("state", if cause.is_some() { "down" } else { "up" }),
            Item::keyed("cause", cause.as_ref().map_or("", Error::message)),
        ];
        let value = (&rows).into();
        let _ = ask(
            caller,
            Request::Emit {
                topic: TOPIC,
                value,
            },
            None,
        );
    }
}
