//! Sending messages to a runner: at once, or through the backlog once it has room for them.

use crate::attachments::{Message, Write};
use crate::channel::weight;
use crate::fifo::NoRoom;
use crate::proxy::Proxy;
use crate::queue::{Entry, Work};
use modreg::__backend::{Caller, Deliver, Invocation, Notification, Purpose};
use modreg::{Error, ErrorKind, MAX_RESULT, error};
use modreg_wire::{FromHost, Source, Wire, Writer};

pub(crate) fn congested() -> Error {
    error!(Full, "its process has too much waiting for it: try again")
}

/// Sends or keeps a message.
type Put<'p> = &'p dyn Fn(&Message<'_>) -> Result<(), NoRoom>;

impl Proxy {
    /// Encodes a message for `put`. The error is that the message cannot be sent, or that there is
    /// no room for its attachments.
    fn encode(&self, write: Write<'_>, put: Put<'_>) -> Result<Result<(), NoRoom>, Error> {
        let lend = |handle| self.loans.lend(handle);
        self.channel
            .encode(&lend, write, &|message| match put(message) {
                Err(NoRoom) if !message.descriptors.is_empty() => Err(congested()),
                put => Ok(put),
            })?
    }

    /// For a message that must arrive. That finds no room only if the runner makes the host say
    /// more and more, and reads none of it.
    pub(crate) fn send(
        &self,
        caller: &Caller,
        write: Write<'_>,
        put: Put<'_>,
    ) -> Result<(), Error> {
        if !self.has_runner() {
            return Err(self.failure());
        }
        self.encode(write, put)?
            .map_err(|NoRoom| self.kill(caller, ErrorKind::Failed, &"stopped reading"))
    }

    /// Sends a message that gets no `Done`, ahead of the backlog.
    pub(crate) fn tell(&self, caller: &Caller, message: FromHost<'_>) -> Result<(), Error> {
        self.send(caller, &|to| message.write(to), &|message| {
            self.channel.transmit(message)
        })
    }

    /// Sends a message that gets no `Done`, behind the backlog.
    pub(crate) fn tell_in_turn(&self, caller: &Caller, message: FromHost<'_>) -> Result<(), Error> {
        self.send(caller, &|to| message.write(to), &|message| {
            self.enqueue(None, message)
        })
    }

    fn is_within_window(&self, entry: Option<Entry>, message: &Message<'_>) -> bool {
        entry.is_none()
            || self
                .queue
                .is_within_window(weight(message), self.channel.budget())
    }

    fn commit(&self, entry: Option<Entry>, message: &Message<'_>) -> Result<(), NoRoom> {
        if self.queue.is_full() {
            return Err(NoRoom);
        }
        self.channel.transmit(message)?;
        if let Some(entry) = entry {
            self.queue.push(entry, weight(message));
        }
        Ok(())
    }

    fn enqueue(&self, entry: Option<Entry>, message: &Message<'_>) -> Result<(), NoRoom> {
        let backlog = &mut *self.backlog.borrow_mut();
        let is_next = match entry {
            Some(entry) if entry.mode.is_replayed => true,
            Some(entry) if entry.is_carried_over => false,
            _ => backlog.is_empty() && self.is_within_window(entry, message),
        };
        match is_next {
            true => self.commit(entry, message),
            false => backlog.push(entry, message),
        }
    }

    /// Sends what waits, as far as there is room. A new runner must have been rebuilt first, or
    /// its failure would take the messages with it.
    pub(crate) fn pump(&self, caller: &Caller) {
        self.channel.flush();
        let backlog = &mut *self.backlog.borrow_mut();
        let send_next = |(entry, message): (_, Message<'_>)| {
            let may_go = self.has_runner()
                && !self.queue.is_rebuilding()
                && self.is_within_window(entry, &message);
            // An event that is dropped would change the turns of the callbacks behind it.
            (may_go && self.commit(entry, &message).is_ok()).then_some(entry)
        };
        while let Some(entry) = { backlog.front().and_then(send_next) } {
            if entry.is_some_and(|it| it.is_carried_over && !caller.has_listener(it.listener)) {
                self.count_lost_events(caller, 1);
            }
            backlog.pop();
        }
    }

    /// Sends a message that gets a `Done`. A nested callback runs at once, and its result goes to
    /// `deliver`. Returns false if that is still running at `until`.
    pub(crate) fn submit(
        &self,
        caller: &Caller,
        entry: Entry,
        write: Write<'_>,
        until: Option<u64>,
        deliver: Deliver<'_>,
    ) -> Result<bool, Error> {
        if entry.mode.is_nested {
            self.send(caller, write, &|message| self.channel.transmit(message))?;
            return self.await_nested(caller, &entry, until, deliver);
        }
        let put = &|message: &Message<'_>| self.enqueue(Some(entry), message);
        match entry.work {
            Work::Subscriber if !self.backlog.borrow().takes_events() => Err(congested()),
            Work::Subscriber => self.encode(write, put)?.map_err(|NoRoom| congested()),
            _ => self.send(caller, write, put),
        }
        .map(|()| true)
    }

    /// Sends a callback of the note, whose outcome goes to `job` unless that is zero.
    pub(crate) fn submit_callback(
        &self,
        caller: &Caller,
        &(mut invocation): &Invocation<'_>,
        job: u64,
        until: Option<u64>,
        deliver: Deliver<'_>,
    ) -> Result<bool, Error> {
        invocation.is_deferred &= job != 0;
        if job != 0 || invocation.capacity > MAX_RESULT as u32 {
            invocation.capacity = MAX_RESULT as u32;
        }
        let index = invocation.callback;
        let mut entry = self.entry(caller, Work::Callback { index });
        entry.job = job;
        entry.may_defer = invocation.is_deferred;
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
        self.submit(caller, entry, write, until, deliver)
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
        let until = self.hold_deadline();
        self.submit(caller, entry, write, until, &mut |_| ())
            .map(drop)
    }

    pub(crate) fn count_lost_events(&self, caller: &Caller, count: u32) {
        caller.count_lost_events(count);
        self.lost_events.update(|lost| lost.saturating_add(count));
    }

    pub(crate) fn log_lost_events(&self, caller: &Caller) {
        if let count @ 1.. = self.lost_events.take() {
            let name = caller.name();
            let text = format_args!("{name}: {count} events for it were lost");
            self.conclude(|| self.without_restart(|| caller.log_error(&text)));
        }
    }
}
