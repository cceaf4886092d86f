//! Sending messages and taking frames.

use super::{Bytes, LATENCY, Line, Phase};
use crate::attachments::Message;
use modreg::{Error, error};
use modreg_linux::sys::clock::monotonic as now;
use modreg_wire::decode;
use modreg_wire::link::{
    Damaged, Frame, FromFirmware, Kind, MAX_VALUES, Refusal, ToFirmware, VERSION, Welcome,
};

/// The bytes of the messages that wait for the board.
const MAX_INBOX: usize = 256 << 10;
/// What calls and events leave of the queue, for answers and cancellations.
const RESERVE: usize = 16 << 10;
/// How many reads one turn makes, so that a flood cannot hold the loop.
const MAX_READS: usize = 8;

/// Sending.
impl Line {
    /// Queues a message, which leaves with the next [`Line::flush`].
    pub(crate) fn send(&mut self, message: &ToFirmware<'_>) -> Result<(), Error> {
        let reserve = match message {
            ToFirmware::Finish { .. } | ToFirmware::Cancel { .. } | ToFirmware::Read { .. } => 0,
            _ => RESERVE,
        };
        if !self.has_session() {
            return Err(error!(NotRunning, "the link is down"));
        }
        self.due_at = self.due_at.min(now() + self.round_trip());
        let pushed = self.channel.push(message, reserve);
        pushed.map_err(|refusal| match refusal {
            Refusal::NotPlain => error!(
                Unsupported,
                "an object, a resource or a descriptor cannot cross a link"
            ),
            Refusal::TooLarge => error!(
                Full,
                "a message to this firmware holds at most {} bytes, and {MAX_VALUES} values, of which an item is two",
                self.payload()
            ),
            Refusal::NoRoom => error!(Busy, "too much is waiting for the firmware: try again"),
        })
    }

    pub(crate) fn flush(&mut self) {
        let mut chunk = [0; 1024];
        while let Some(port) = self.port.as_ref().filter(|_| !self.is_lost())
            && let count @ 1.. = self.channel.output(&mut chunk)
        {
            match port.write(&chunk[..count]) {
                Some(0) => break,
                Some(count) => self.channel.advance(count),
                None => self.lose_device(),
            }
        }
    }

    /// Holds the board until the request `id` is answered. `None` if the session or the time ends first.
    pub(crate) fn await_answer(&mut self, id: u32, limit: u64) -> Option<Bytes> {
        let until = now() + limit;
        self.awaited = Some(id);
        self.flush();
        while self.answer.is_none() && self.has_session() && now() < until {
            self.sleep(until);
        }
        self.awaited = None;
        if self.answer.is_none() {
            self.overdue = Some(id);
        }
        self.answer.take()
    }
}

/// Receiving.
impl Line {
    pub(crate) fn next_message(&mut self) -> Option<Bytes> {
        let Some(message) = self.inbox.front() else {
            if core::mem::take(&mut self.is_stalled) {
                self.channel.ask_again();
            }
            return None;
        };
        let message = Bytes::from_slice(message.bytes).ok();
        self.inbox.pop();
        message
    }

    pub(super) fn receive(&mut self) {
        let Some(mut deframer) = self.deframer.take() else {
            return;
        };
        let mut chunk = [0; 4096];
        for _ in 0..MAX_READS {
            let Some(port) = self.port.as_ref().filter(|_| !self.is_lost()) else {
                break;
            };
            let Some(count) = port.read(&mut chunk) else {
                self.lose_device();
                break;
            };
            self.has_heard_noise |= count > 0 && self.phase == Phase::Greeting;
            let mut rest = &chunk[..count];
            while !rest.is_empty() {
                rest = &rest[deframer.feed(rest)..];
                if let Some(frame) = deframer.frame() {
                    self.take_frame(frame);
                    deframer.clear();
                }
            }
            if count < chunk.len() {
                break;
            }
        }
        self.deframer = Some(deframer);
    }

    fn take_frame(&mut self, frame: Result<Frame<'_>, Damaged>) {
        let frame = match frame {
            Ok(frame) => frame,
            Err(Damaged::Noise) => {
                self.counts.damaged_frames = self.counts.damaged_frames.saturating_add(1);
                return self.channel.ask_again();
            }
            Err(Damaged::Version(version)) => {
                let cause = error!(
                    Unsupported,
                    "the firmware has version {version} of the link, and this board version {VERSION}"
                );
                if self.has_session() {
                    self.lose(format_args!(""), true);
                }
                self.cause = Some(cause);
                return;
            }
        };
        self.has_heard_noise = false;
        let header = frame.header;
        match header.kind {
            _ if !header.is_from_firmware => {}
            Kind::Welcome if self.phase == Phase::Greeting => {
                if let Some(welcome) =
                    Welcome::parse(frame.payload).filter(|it| it.hello == self.hello)
                {
                    self.begin_session(header.session, welcome);
                }
            }
            // It has just booted. If that was the end of this session, it says so next.
            Kind::Unknown if header.session == 0 => {
                self.channel.ask_again();
                if self.phase == Phase::Greeting {
                    self.due_at = self.due_at.min(now() + LATENCY);
                }
            }
            Kind::Unknown if self.has_session() && header.session == self.channel.session() => self
                .lose(
                    format_args!("the firmware was reset, or has given up the session"),
                    true,
                ),
            _ if self.channel.owns(&header) => self.take_data(&frame),
            _ => {}
        }
    }

    /// Transition 2.
    fn begin_session(&mut self, session: u32, welcome: Welcome) {
        self.channel.open(session, welcome.payload.into());
        self.channel.ask_again();
        self.phase = Phase::Reading;
        self.silence = 0;
        let filter = self.filter.clone();
        let _ = self.send(&ToFirmware::Filter { patterns: &filter });
        self.reread();
    }

    fn take_data(&mut self, frame: &Frame<'_>) {
        let has_progressed = self.channel.acknowledge(frame);
        while let Some(message) = self.channel.peek(frame).filter(|_| self.has_session()) {
            self.is_stalled = self.inbox.size() > MAX_INBOX;
            if self.is_stalled {
                break;
            }
            self.channel.take(frame);
            self.take_message(message);
        }
        if has_progressed {
            let is_waiting = self.is_busy || self.catalog.is_reading || self.awaited.is_some();
            self.silence = 0;
            self.due_at = now()
                + match is_waiting || !self.channel.is_settled() {
                    true => self.round_trip(),
                    false => self.patience() / 3,
                };
        }
    }

    fn take_message(&mut self, message: &[u8]) {
        let finished = FromFirmware::finished(message);
        match decode(message, &mut [], &|_| 0) {
            _ if finished.is_some() && finished == self.awaited => {
                self.answer = Bytes::from_slice(message).ok()
            }
            _ if finished.is_some() && finished == self.overdue => self.overdue = None,
            Some(FromFirmware::Changed) => self.reread(),
            Some(FromFirmware::Catalog {
                length,
                checksum,
                bytes,
            }) if self.catalog.is_reading => self.take_piece((length, checksum), bytes),
            _ if self.inbox.push(&[], &Message::plain(message)).is_ok() => {}
            _ => self.lose(format_args!("the board is out of memory"), true),
        }
    }
}
