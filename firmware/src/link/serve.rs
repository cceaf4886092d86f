//! Doing what the board asks.

use super::calls::{Call, Stage};
use super::end::{Link, down};
use core::mem::MaybeUninit;
use core::time::Duration;
use modreg::text::hash;
use modreg::{Error, Registry, State, Ticket, Value};
use modreg_wire::decode;
use modreg_wire::link::catalog::{Field, Window};
use modreg_wire::link::{
    Crc, Damaged, Frame, FromFirmware, Kind, MAX_VALUES, MIN_PAYLOAD, ToFirmware, Welcome,
};

/// A piece of the catalog that fits any frame.
const PIECE: usize = MIN_PAYLOAD - 24;
/// The room for the rows of an `info` hook.
const INFO: usize = 512;
/// The board has a limit of its own. This one ends a check that it has given up.
const HEALTH_TIMEOUT: Duration = Duration::from_secs(60);

impl Link<'_> {
    /// Does what the board has asked, and never blocks. Call it in each turn of the loop, which
    /// sleeps no longer than `Session::timeout` says. [`Link::poll`] calls it for you.
    pub fn serve<'a>(&'a self, registry: &mut Registry<'a>) {
        let now = registry.remote_clock();
        self.tell_of_changes(registry);
        // A callback that comes back in finds it taken.
        if let Ok(mut deframer) = self.deframer.try_borrow_mut()
            && let Some(frame) = deframer.frame()
        {
            match frame {
                Ok(frame) if frame.header.is_from_firmware => {}
                Ok(frame) => self.take_frame(registry, &frame, now),
                Err(Damaged::Noise) => self.channel.borrow_mut().ask_again(),
                Err(Damaged::Version(_)) => self.disown(0),
            }
            deframer.clear();
        }
        if self.is_connected() && now >= self.expires_at.get() {
            self.end_session(registry);
        }
        self.follow_up(registry);
        if self.channel.borrow().has_output() {
            self.wake_carrier();
        }
    }

    fn disown(&self, session: u32) {
        let channel = &mut *self.channel.borrow_mut();
        channel.send_alone(Kind::Unknown, session, &[]);
    }

    fn take_frame<'a>(&'a self, registry: &mut Registry<'a>, frame: &Frame<'_>, now: u64) {
        if let (Kind::Hello, Some(patience)) = (frame.header.kind, frame.payload.first_chunk()) {
            self.patience.set(u32::from_le_bytes(*patience));
            self.greet(registry, frame.header.session, now);
        } else if self.channel.borrow().owns(&frame.header) {
            self.channel.borrow_mut().acknowledge(frame);
            while let Some(message) = self.next_message(frame) {
                self.take_message(registry, message);
            }
        } else {
            return self.disown(frame.header.session);
        }
        // What was asked may have taken long, and the board could not be heard meanwhile.
        let patience = u64::from(self.patience.get()) * 1000;
        self.expires_at.set(registry.remote_clock() + patience);
    }

    fn greet(&self, registry: &Registry<'_>, hello: u32, now: u64) {
        let is_repeated = self.hello.replace(hello) == hello && self.is_connected();
        if !is_repeated {
            self.end_session(registry);
            // With the time in it, not even a greeting that is played again revives an old session.
            let mixed = Crc(self.last_session.get() ^ hello).with(&now.to_le_bytes());
            self.last_session.set(mixed.0.max(1));
            self.revision.set(registry.revision());
        }
        let channel = &mut *self.channel.borrow_mut();
        let welcome = Welcome {
            hello,
            payload: channel.payload() as u16,
        };
        channel.open(self.last_session.get(), channel.payload());
        channel.send_alone(Kind::Welcome, channel.session(), &welcome.to_bytes());
    }

    fn end_session(&self, registry: &Registry<'_>) {
        if !self.is_connected() {
            return;
        }
        self.channel.borrow_mut().close();
        self.filter.borrow_mut().clear();
        for row in self.incoming.rows() {
            cancel(registry, row.replace(Call::FREE));
        }
        for row in self.outgoing.rows() {
            let call = row.replace(Call::FREE);
            if call.stage != Stage::Free {
                registry.finish_remote(call.key, Err(down()));
            }
        }
    }

    fn can_answer(&self) -> bool {
        let channel = self.channel.borrow();
        channel.room() >= channel.payload()
    }

    fn next_message<'f>(&self, frame: &Frame<'f>) -> Option<&'f [u8]> {
        self.channel.borrow().peek(frame)?;
        self.is_stalled.set(!self.can_answer());
        match self.is_stalled.get() {
            true => None,
            false => self.channel.borrow_mut().take(frame),
        }
    }

    #[inline(never)]
    fn take_message<'a>(&'a self, registry: &mut Registry<'a>, bytes: &[u8]) {
        let mut room = [MaybeUninit::uninit(); MAX_VALUES];
        // No handle is zero, so a message that holds one is not read.
        let Some(message) = decode(bytes, &mut room, &|_| 0) else {
            return;
        };
        match message {
            ToFirmware::Call { id, name, args } => {
                self.begin(id, Stage::Running, &mut || {
                    let start =
                        |session: &modreg::Session<'a>| session.start_call(name, args, None, self);
                    match registry.in_request() {
                        true => start(registry),
                        false => registry.request(start),
                    }
                    .map(Ticket::bits)
                });
                // A result leaves now, while there is sure to be room for it.
                let _ = registry.dispatch();
            }
            ToFirmware::Health { id, module } => self.begin(id, Stage::Checking, &mut || {
                registry.ask_health(module, HEALTH_TIMEOUT)?;
                Ok(hash(module).into())
            }),
            ToFirmware::Finish { id, outcome } => {
                if let Some(row) = self.outgoing.with_id(id) {
                    let outcome = outcome.into_result().map(|answer| answer.value);
                    registry.finish_remote(row.replace(Call::FREE).key, outcome);
                }
            }
            ToFirmware::Cancel { id } => {
                if let Some(row) = self.incoming.with_id(id) {
                    cancel(registry, row.get());
                }
            }
            ToFirmware::Emit { topic, value } => {
                self.arriving.set(topic.as_ptr().addr());
                let _ = registry.emit(topic, value);
                self.arriving.set(0);
            }
            ToFirmware::Read { offset } => self.send_catalog(registry, offset),
            ToFirmware::Filter { patterns } => {
                let filter = &mut *self.filter.borrow_mut();
                filter.clear();
                let _ = filter.push_str(patterns);
            }
            ToFirmware::Set { id, key, value } => {
                let was_known = self.revision.get() == registry.revision();
                let outcome = registry.set(key, value);
                if was_known {
                    self.revision.set(registry.revision());
                }
                self.answer(id, outcome.as_ref().map(|()| Value::NULL));
            }
            ToFirmware::Info { id, module } => self.send_info(registry, id, module),
        }
    }

    /// Begins work that is answered later. `start` gives its key.
    fn begin(&self, id: u32, stage: Stage, start: &mut dyn FnMut() -> Result<u64, Error>) {
        let Some(row) = self.incoming.free_row() else {
            self.refuse(
                id,
                "it did not run, since the firmware has 12 calls under way",
            );
            return;
        };
        match start() {
            Ok(key) => row.set(Call { stage, id, key }),
            Err(error) => _ = self.answer(id, Err(&error)),
        }
    }

    #[inline(never)]
    fn send_info(&self, registry: &Registry<'_>, id: u32, module: &str) {
        let mut buffer = [0; INFO];
        let rows = registry.info(module, &mut buffer);
        self.answer(id, rows.as_ref().map(|&rows| rows.into()));
    }

    #[inline(never)]
    fn send_catalog(&self, registry: &Registry<'_>, offset: u32) {
        let mut piece = [0; PIECE];
        let mut window = Window::new(offset as usize, &mut piece);
        for module in registry.modules() {
            window.add(Field::Note, module.note().bytes());
            if module.state() != State::Running {
                window.add(Field::Failure, module.reason().as_bytes());
            }
            let _ = registry.settings(module.name(), &mut |setting| {
                window.add(Field::Setting, setting.source.value.as_bytes())
            });
        }
        let (length, checksum, bytes) = window.finish();
        let _ = self.send(&FromFirmware::Catalog {
            length,
            checksum,
            bytes,
        });
    }

    fn tell_of_changes(&self, registry: &Registry<'_>) {
        if self.is_connected()
            && self.revision.get() != registry.revision()
            && self.send(&FromFirmware::Changed).is_ok()
        {
            self.revision.set(registry.revision());
        }
    }

    /// Sends what has waited for room or for the registry.
    fn follow_up(&self, registry: &Registry<'_>) {
        if !self.is_connected() {
            return;
        }
        for row in self.incoming.rows() {
            let Call { stage, id, key } = row.get();
            let is_answered = match stage {
                Stage::Unanswered => {
                    self.refuse(id, "it ran, but the link had no room for its result")
                }
                Stage::Checking => self.answer_health(registry, id, key as u32),
                _ => false,
            };
            if is_answered {
                row.set(Call::FREE);
            }
        }
        for row in self.outgoing.rows() {
            let mut call = row.get();
            if call.stage == Stage::Sent
                && !registry.awaits_remote(call.key)
                && self.send(&FromFirmware::Cancel { id: call.id }).is_ok()
            {
                call.stage = Stage::Cancelled;
                row.set(call);
            }
        }
        if let count @ 1.. = self.lost.get()
            && self.channel.borrow().is_settled()
            && self.send(&FromFirmware::Lost { count }).is_ok()
        {
            self.lost.set(0);
        }
        if self.can_answer() && self.is_stalled.take() {
            self.channel.borrow_mut().ask_again();
        }
    }

    /// Returns false while the check goes on, or there is no room for its verdict.
    fn answer_health(&self, registry: &Registry<'_>, id: u32, name_hash: u32) -> bool {
        let mut modules = registry.modules();
        let Some(module) = modules.find(|module| hash(module.name()) == name_hash) else {
            return self.refuse(id, "the module has gone");
        };
        let health = module.health();
        match &health.verdict {
            _ if health.is_pending => false,
            Some(Err(error)) => self.answer(id, Err(error)),
            _ => self.answer(id, Ok(Value::NULL)),
        }
    }
}

/// Gives up a call of the board's, if it still runs.
fn cancel(registry: &Registry<'_>, call: Call) {
    if call.stage == Stage::Running {
        registry.cancel_call(Ticket::from_bits(call.key));
    }
}
