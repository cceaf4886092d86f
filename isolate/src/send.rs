//! Sending messages to a runner.

use crate::channel::{Unsent, Urgency, Write};
use crate::protocol::{MAX_RESULT, too_large};
use crate::proxy::Proxy;
use crate::queue::{Entry, Work};
use modreg::__backend::{Caller, Deliver, Invocation, Notification, Purpose};
use modreg::{Error, ErrorKind, error};
use modreg_wire::{FromHost, Source, Wire, Writer};

impl Proxy {
    /// Gives what the message counts against the socket's budget.
    pub(crate) fn send(
        &self,
        caller: &Caller,
        urgency: Urgency,
        write: Write<'_>,
    ) -> Result<usize, Error> {
        if !self.has_runner() {
            return Err(self.failure());
        }
        let lend = |handle| self.loans.lend(handle);
        let sent = self.channel.send(urgency, &lend, write);
        sent.map_err(|unsent| match unsent {
            Unsent::TooLarge => too_large(),
            Unsent::Congested => self.congested(caller, urgency),
        })
    }

    /// A message that must arrive finds no room only if the runner has stopped reading.
    fn congested(&self, caller: &Caller, urgency: Urgency) -> Error {
        match urgency {
            Urgency::Optional(_) => {
                error!(Full, "its process has too much waiting for it: try again")
            }
            _ => self.kill(caller, ErrorKind::Failed, &"stopped reading"),
        }
    }

    /// Sends a message that gets no `Done`.
    pub(crate) fn tell(&self, caller: &Caller, message: FromHost<'_>) -> Result<(), Error> {
        self.send(caller, Urgency::Needed, &|to| message.write(to))
            .map(drop)
    }

    /// Sends a message that gets a `Done`. A nested callback runs at once, and its result goes to
    /// `deliver`. Any other is queued behind what was sent before.
    pub(crate) fn submit(
        &self,
        caller: &Caller,
        entry: Entry,
        write: Write<'_>,
        deliver: Deliver<'_>,
    ) -> Result<(), Error> {
        if entry.mode.is_nested {
            self.send(caller, Urgency::Awaited, write)?;
            return self.await_nested(caller, &entry, deliver);
        }
        let urgency = match entry.is_optional {
            true => Urgency::Optional(self.queue.weight()),
            false => Urgency::Needed,
        };
        if !self.queue.has_room_for(&entry) {
            return Err(self.congested(caller, urgency));
        }
        let weight = self.send(caller, urgency, write)?;
        self.queue.push(Entry { weight, ..entry });
        Ok(())
    }

    /// Sends a callback of the note, whose outcome goes to `job` unless that is zero.
    pub(crate) fn submit_callback(
        &self,
        caller: &Caller,
        &(mut invocation): &Invocation<'_>,
        job: u64,
        deliver: Deliver<'_>,
    ) -> Result<(), Error> {
        invocation.is_deferred &= job != 0;
        if job != 0 || invocation.capacity > MAX_RESULT as u32 {
            invocation.capacity = MAX_RESULT as u32;
        }
        let mut entry = self.entry(caller, Work::Callback(invocation.callback));
        entry.job = job;
        entry.may_defer = invocation.is_deferred;
        entry.is_optional = invocation.purpose == Purpose::Call;
        entry.mode.in_request = match invocation.purpose {
            Purpose::Call => self.is_in_request(caller),
            purpose => matches!(purpose, Purpose::CloseRequest { .. }),
        };
        let write = &|to: &mut Writer<'_>| {
            caller.with_context(|context| {
                let mode = entry.mode;
                FromHost::Enter {
                    mode,
                    context,
                    invocation,
                    job,
                }
                .write(to)
            })
        };
        self.submit(caller, entry, write, deliver)
    }

    pub(crate) fn submit_notification(
        &self,
        caller: &Caller,
        entry: Entry,
        source: Source,
        notification: Notification<'_>,
    ) -> Result<(), Error> {
        let write = &|to: &mut Writer<'_>| {
            caller.with_context(|context| {
                let mode = entry.mode;
                FromHost::Notify {
                    mode,
                    context,
                    source,
                    notification,
                }
                .write(to)
            })
        };
        self.submit(caller, entry, write, &mut |_| ())
    }
}
