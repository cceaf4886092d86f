//! Doing what the board asks.

use super::end::Link;
use core::mem::MaybeUninit;
use modreg::{Registry, State, Value};
use modreg_wire::decode;
use modreg_wire::link::catalog::{Field, Window};
use modreg_wire::link::{
    Crc, Damaged, Frame, FromFirmware, Kind, MAX_VALUES, MIN_PAYLOAD, ToFirmware, Welcome,
};

/// A piece of the catalog that fits any frame.
const PIECE: usize = MIN_PAYLOAD - 24;
/// The room for the rows of an `info` hook.
const INFO: usize = 512;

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
        if registry.has_deferred_calls() {
            self.end_calls(registry);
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
            ToFirmware::Call { id, name, args } => self.call(registry, id, name, args),
            ToFirmware::Health { id, module } => self.check_health(registry, id, module),
            ToFirmware::Finish { .. } | ToFirmware::Cancel { .. }
                if !registry.has_deferred_calls() => {}
            ToFirmware::Finish { id, outcome } => self.finish(registry, id, outcome),
            ToFirmware::Cancel { id } => self.cancel(registry, id),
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
        if registry.has_deferred_calls() {
            self.follow_up_calls(registry);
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
}
