//! The callbacks of a link's rows.
//!
//! A call that was started is sent, and the loop goes on. A plain call, a `set` and an `info` hook
//! hold the board until the firmware answers, for a bounded time, and fail at once while the link is down.

use super::note::Offer;
use super::receive::with_message;
use super::state::{Link, Listener, Module, Standing, ask, outdated, reworded};
use core::fmt::Write;
use modreg::__backend::{
    Answer, Backend, Caller, Capabilities, Deliver, Invocation, Lifecycle, Notification, Purpose,
    Request,
};
use modreg::text::cut;
use modreg::{BackendStatus, Error, ErrorKind, Item, Value, error};
use modreg_wire::link::{FromFirmware, ToFirmware};

/// How long an `info` hook may hold the board, in microseconds.
const INFO_TIMEOUT: u64 = 500_000;

const LINKED: &Capabilities = &Capabilities {
    description: "linked",
    answers_later: true,
    may_fill_arena: false,
};

impl Link {
    fn start(&self, caller: &Caller) -> Result<(), Error> {
        if !caller.has_deferred_calls() {
            return Err(error!(
                Unsupported,
                "a link needs deferred calls, which this host leaves out"
            ));
        }
        self.prepare(caller.config())?;
        self.ledger.open(true)?;
        let everything = Request::Subscribe { pattern: "*" };
        ask(caller, everything, Some(Listener::Subscriber))?;
        self.is_running.set(true);
        self.needs_tending.set(true);
        // Each row is held against this catalog when it starts.
        self.line.borrow_mut().has_news = false;
        self.report(caller);
        Ok(())
    }

    fn describe(&self, deliver: Deliver<'_>) {
        let line = self.line.borrow();
        let section = self.section.borrow();
        let mut modules = heapless::String::<2048>::new();
        for offer in Offer::all(line.catalog().unwrap_or(&[])) {
            let _ = write!(modules, "{} ", offer.name());
        }
        let payload = if line.is_up() { line.payload() } else { 0 };
        let rows = [
            Item::keyed("device", section.device.as_str()),
            Item::keyed("baud", i64::from(section.baud)),
            Item::keyed("firmware_modules", modules.trim_end()),
            Item::keyed("message_bytes", payload as i64),
            Item::keyed("damaged_frames", i64::from(line.counts.damaged_frames)),
        ];
        deliver(Answer {
            value: (&rows).into(),
            needed: 0,
        });
    }

    /// Sends a request, and holds the board for up to `limit` until it is answered.
    fn hold<'m>(
        &self,
        (caller, callback): (&Caller, &str),
        limit: u64,
        make: &dyn Fn(u32) -> ToFirmware<'m>,
        deliver: Deliver<'_>,
    ) -> Result<(), Error> {
        let id = self.next_id();
        let answer = {
            let line = &mut *self.line.borrow_mut();
            if line.is_overdue() {
                // The answer may have come while the loop was held.
                line.turn();
            }
            if line.is_overdue() && line.is_up() {
                return Err(error!(
                    Busy,
                    "it did not run, since the firmware has yet to answer an earlier request"
                ));
            }
            line.send(&make(id))?;
            line.await_answer(id, limit)
        };
        let Some(bytes) = answer else {
            let link = self.name();
            return Err(match self.check_up() {
                Err(down) => error!(NotRunning, "{down}; it may have run"),
                Ok(()) => error!(
                    TimedOut,
                    "the firmware has not answered in {} ms, and may still do it: start a call and await its outcome, or raise hold_timeout in [link:{link}]",
                    limit / 1000
                ),
            });
        };
        with_message(&bytes, |message| match message {
            Some(FromFirmware::Finish { outcome, .. }) if outcome.status == 0 => {
                deliver(Answer {
                    value: outcome.value,
                    needed: 0,
                });
                Ok(())
            }
            Some(FromFirmware::Finish { outcome, .. }) => Err(reworded(
                outcome.status,
                outcome.value.as_bytes(),
                caller.name(),
                callback,
            )),
            _ => {
                self.break_off();
                Err(self.down())
            }
        })
    }

    fn hold_timeout(&self) -> u64 {
        self.section.borrow().hold_timeout
    }

    fn change(&self, caller: &Caller, invocation: &Invocation<'_>) -> Result<(), Error> {
        let value = invocation.args.first().copied().unwrap_or(Value::NULL);
        let Some((key, value)) = self.plan_change(caller, invocation.callback.into(), value)?
        else {
            return Ok(());
        };
        let (key, value) = (key.as_str(), value.as_str());
        self.has_sent_settings.set(true);
        let set = &|id| ToFirmware::Set { id, key, value };
        let result = self.hold(
            (caller, cut(key, b'.').1),
            self.hold_timeout(),
            set,
            &mut |_| (),
        );
        // The firmware may yet take the value that the board has now refused.
        if result
            .as_ref()
            .is_err_and(|error| error.kind() == ErrorKind::TimedOut)
        {
            self.line.borrow_mut().reread();
        }
        result
    }
}

/// The link's own row. Links are never freed, so `'static` is the lifetime of every one.
pub(super) struct LinkRow(pub(super) &'static Link);

impl Backend for LinkRow {
    fn capabilities(&self) -> &'static Capabilities {
        LINKED
    }

    fn enter(
        &self,
        _: &Caller,
        invocation: &Invocation<'_>,
        deliver: Deliver<'_>,
    ) -> Result<(), Error> {
        match invocation.purpose {
            Purpose::Info => self.0.describe(deliver),
            _ => self.0.check_up()?,
        }
        Ok(())
    }

    fn notify(&self, caller: &Caller, notification: &Notification<'_>) -> Result<(), Error> {
        let link = self.0;
        let mut result = Ok(());
        match Listener::ALL[usize::from(notification.tag)] {
            Listener::Subscriber => result = link.pass_event(caller, notification),
            Listener::Outcome => link.pass_outcome(caller, notification),
            Listener::Clock => {
                link.clock.set((0, 0));
                link.turn(caller);
            }
            Listener::Port | Listener::Cancellation => link.turn(caller),
        }
        link.resume(caller);
        result
    }

    fn lifecycle(&self, caller: &Caller, event: Lifecycle) -> Result<(), Error> {
        match event {
            Lifecycle::Starting => self.0.start(caller)?,
            Lifecycle::Started => self.0.resume(caller),
            Lifecycle::Stopped if self.0.is_running.get() => self.0.close(),
            _ => {}
        }
        Ok(())
    }

    fn status(&self) -> BackendStatus {
        self.0.status()
    }

    fn each_denial(&self, visit: &mut dyn FnMut(&str)) {
        self.0
            .ledger
            .with_lines(|text| text.lines().for_each(visit));
    }
}

/// The row of one of the firmware's modules.
pub(super) struct ModuleRow {
    pub(super) link: &'static Link,
    pub(super) module: &'static Module,
}

impl ModuleRow {
    fn start(&self, caller: &Caller) -> Result<(), Error> {
        let link = self.link;
        if !link.section.borrow().allows(caller.name()) {
            let (name, link) = (caller.name(), link.name());
            return Err(error!(Denied, "[link:{link}] has no line module = {name}"));
        } else if !link.check_current(caller)? {
            return Err(outdated());
        }
        self.module.standing.replace(Standing::Current);
        Ok(())
    }

    fn check_ready(&self) -> Result<(), Error> {
        self.link.check_up()?;
        match &*self.module.standing.borrow() {
            Standing::Current => Ok(()),
            Standing::Outdated => Err(outdated()),
            Standing::GivenUp(cause) => Err(cause.clone()),
        }
    }

    fn dispatch(
        &self,
        caller: &Caller,
        invocation: &Invocation<'_>,
        deliver: Deliver<'_>,
    ) -> Result<(), Error> {
        let link = self.link;
        if invocation.purpose != Purpose::Change || caller.is_alive() {
            self.check_ready()?;
        }
        let module = caller.name();
        let callback = caller.callback_name(invocation.callback);
        let mut name = heapless::String::<256>::new();
        write!(name, "{module}.{callback}")
            .map_err(|_| error!(Full, "its name is too long for a link"))?;
        let (name, args) = (name.as_str(), invocation.args);
        let request = &|id| match invocation.purpose {
            Purpose::Info => ToFirmware::Info { id, module },
            Purpose::Health => ToFirmware::Health { id, module },
            _ => ToFirmware::Call { id, name, args },
        };
        let limit = match invocation.purpose {
            Purpose::Change => return link.change(caller, invocation),
            Purpose::Info => INFO_TIMEOUT,
            _ if caller.is_nested() => link.hold_timeout(),
            _ => link.hold_timeout().max(link.line.borrow().patience()),
        };
        let Some(job) = caller.take_token(caller.listener(Listener::Cancellation as u8))? else {
            return link.hold((caller, callback), limit, request, deliver);
        };
        link.submit(self.module, job, request)
    }
}

impl Backend for ModuleRow {
    fn capabilities(&self) -> &'static Capabilities {
        LINKED
    }

    fn enter(
        &self,
        caller: &Caller,
        invocation: &Invocation<'_>,
        deliver: Deliver<'_>,
    ) -> Result<(), Error> {
        let result = self.dispatch(caller, invocation, deliver);
        self.link.resume(caller);
        result
    }

    /// A module's row has only the listeners of its pending calls.
    fn notify(&self, caller: &Caller, notification: &Notification<'_>) -> Result<(), Error> {
        if let Some(pending) = self
            .link
            .take_pending(&|pending| pending.job == notification.id)
        {
            let _ = self
                .link
                .line
                .borrow_mut()
                .send(&ToFirmware::Cancel { id: pending.id });
            self.link.resume(caller);
        }
        Ok(())
    }

    fn lifecycle(&self, caller: &Caller, event: Lifecycle) -> Result<(), Error> {
        match event {
            Lifecycle::Starting => self.start(caller)?,
            Lifecycle::Started => self.module.is_running.set(true),
            Lifecycle::Stopped => {
                self.module.is_running.set(false);
                let pending = &mut *self.link.pending.borrow_mut();
                pending.retain(|pending| !core::ptr::eq(pending.module, self.module));
            }
            _ => {}
        }
        Ok(())
    }

    fn status(&self) -> BackendStatus {
        match &*self.module.standing.borrow() {
            Standing::GivenUp(cause) => BackendStatus {
                last_failure: Some(cause.clone()),
                has_given_up: true,
                ..BackendStatus::default()
            },
            _ => self.link.status(),
        }
    }
}
