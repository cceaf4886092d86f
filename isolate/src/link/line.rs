//! The sessions of a link. Nothing here runs a callback: what arrives waits in an inbox.
//!
//! ```text
//!           1              2             3
//!  Closed ────► Greeting ────► Reading ────► Up
//!    ▲            ▲  │            │           │
//!    │5          5│  │4           │4          │4
//!    └────────── Lost ◄───────────┴───────────┘
//! ```
//!
//! 1. The device opens. That is tried twice a second.
//! 2. The firmware answers a `Hello`.
//! 3. Its catalog has been read. When that changes it is read again, and the line stays up.
//! 4. The device has gone, or the firmware has been reset, is silent or breaks the protocol.
//! 5. The inbox has been worked off and the pending calls have failed: [`Line::recover`].

use super::port::Port;
use super::section::Section;
use crate::attachments::Message;
use crate::fifo::Fifo;
use core::borrow::{Borrow, BorrowMut};
use core::fmt::Arguments;
use core::time::Duration;
use modreg::{Error, ErrorKind, error};
use modreg_linux::deadline::restart_call_timer;
use modreg_linux::sys::clock::monotonic as now;
use modreg_linux::sys::{self, MAX_PATH, Pages};
use modreg_wire::decode;
use modreg_wire::link::{
    Channel, Crc, Damaged, Deframer, Frame, FromFirmware, Kind, MAX_FILTER, MAX_PAYLOAD,
    MAX_VALUES, MIN_PAYLOAD, OVERHEAD, Refusal, Side, ToFirmware, VERSION, Welcome,
};

/// The bytes of the messages that wait for the firmware, and of those that wait for the board.
const QUEUE: usize = 48 << 10;
const MAX_INBOX: usize = 256 << 10;
/// What calls and events leave of the queue, for answers and cancellations.
const RESERVE: usize = 16 << 10;
const MAX_CATALOG: usize = 128 << 10;
/// How many reads one turn makes, so that a flood cannot hold the loop.
const MAX_READS: usize = 8;

/// In microseconds: between tries to open the device, between greetings, what an answer may take
/// beside its bytes, and between tries to write to a full port.
const REOPEN: u64 = 500_000;
const GREET: u64 = 250_000;
const LATENCY: u64 = 50_000;
const REWRITE: u64 = 5_000;

pub(super) type Bytes = heapless::Vec<u8, MAX_PAYLOAD>;

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Closed,
    Greeting,
    Reading,
    Up,
    Lost { has_port: bool },
}

struct Catalog {
    bytes: Pages<[u8; MAX_CATALOG]>,
    length: usize,
    /// The length and checksum that the firmware gives for the whole.
    stamp: Option<(u32, u32)>,
}

impl Catalog {
    fn new() -> Result<Self, Error> {
        Ok(Self {
            bytes: Pages::zeroed().map_err(|errno| errno.about("mmap"))?,
            length: 0,
            stamp: None,
        })
    }
}

#[derive(Clone, Copy, Default)]
pub(super) struct Counts {
    /// How often the line has come up.
    pub(super) sessions: u32,
    pub(super) damaged_frames: u32,
}

pub(super) struct Line {
    device: heapless::String<MAX_PATH>,
    baud: u32,
    timeout: u64,
    filter: heapless::String<MAX_FILTER>,
    phase: Phase,
    port: Option<Port>,
    /// `None` while a frame is taken from it.
    deframer: Option<Deframer<Mapped<{ MAX_PAYLOAD + OVERHEAD }>>>,
    channel: Channel<Mapped<QUEUE>>,
    hello: u32,
    /// When the device is next tried, or the firmware asked.
    due_at: u64,
    /// How long the firmware has left the board's questions unanswered. Time in which the board
    /// itself was held up does not count.
    silence: u64,
    /// Whether anything has arrived since the last session, such as at a wrong rate.
    has_heard_noise: bool,
    catalog: Catalog,
    next_catalog: Catalog,
    /// A `Read` is under way.
    is_reading: bool,
    /// The catalog has changed since that `Read` was sent.
    must_reread: bool,
    inbox: Fifo,
    is_stalled: bool,
    /// The id that [`Line::await_answer`] waits for, and the answer once it is there.
    awaited: Option<u32>,
    answer: Option<Bytes>,
    /// A request whose caller has stopped waiting, until it is answered.
    overdue: Option<u32>,
    /// The line was down when it was last stopped.
    was_down: bool,
    /// Why the line is down, or last was.
    cause: Option<Error>,
    /// Calls are pending, so a lost answer must be noticed soon.
    pub(super) is_busy: bool,
    /// The catalog has been read anew, and the rows have yet to be held against it.
    pub(super) has_news: bool,
    pub(super) counts: Counts,
}

struct Mapped<const N: usize>(Pages<[u8; N]>);

impl<const N: usize> Mapped<N> {
    fn new() -> Result<Self, Error> {
        Ok(Self(Pages::zeroed().map_err(|errno| errno.about("mmap"))?))
    }
}

impl<const N: usize> Borrow<[u8]> for Mapped<N> {
    fn borrow(&self) -> &[u8] {
        &*self.0
    }
}

impl<const N: usize> BorrowMut<[u8]> for Mapped<N> {
    fn borrow_mut(&mut self) -> &mut [u8] {
        &mut *self.0
    }
}

/// Its state.
impl Line {
    pub(super) fn new() -> Result<Self, Error> {
        Ok(Self {
            device: heapless::String::new(),
            baud: 0,
            timeout: 0,
            filter: heapless::String::new(),
            phase: Phase::Closed,
            port: None,
            deframer: Some(Deframer::new(Mapped::new()?)),
            channel: Channel::new(Side::Board, Mapped::new()?, MAX_PAYLOAD),
            hello: 0,
            due_at: 0,
            silence: 0,
            has_heard_noise: false,
            catalog: Catalog::new()?,
            next_catalog: Catalog::new()?,
            is_reading: false,
            must_reread: false,
            inbox: Fifo::default(),
            is_stalled: false,
            awaited: None,
            answer: None,
            overdue: None,
            was_down: false,
            cause: None,
            is_busy: false,
            has_news: false,
            counts: Counts::default(),
        })
    }

    pub(super) fn is_up(&self) -> bool {
        self.phase == Phase::Up
    }

    pub(super) fn has_session(&self) -> bool {
        matches!(self.phase, Phase::Reading | Phase::Up)
    }

    pub(super) fn is_lost(&self) -> bool {
        matches!(self.phase, Phase::Lost { .. })
    }

    pub(super) fn cause(&self) -> Option<&Error> {
        self.cause.as_ref()
    }

    /// The descriptor to watch.
    pub(super) fn fd(&self) -> Option<i32> {
        self.port.as_ref().filter(|_| !self.is_lost()).map(Port::fd)
    }

    /// The last catalog, unless none has been read from this device.
    pub(super) fn catalog(&self) -> Option<&[u8]> {
        let catalog = &self.catalog;
        catalog.stamp.map(|_| &catalog.bytes[..catalog.length])
    }

    pub(super) fn payload(&self) -> usize {
        self.channel.payload()
    }

    pub(super) fn is_overdue(&self) -> bool {
        self.overdue.is_some()
    }

    /// How long a frame and its answer may take.
    fn round_trip(&self) -> u64 {
        const BITS: u64 = 10;
        let bytes = match self.has_session() {
            true => 2 * (self.payload() + OVERHEAD) as u64,
            false => 2 * MIN_PAYLOAD as u64,
        };
        LATENCY + bytes * BITS * 1_000_000 / u64::from(self.baud.max(1))
    }

    /// The section's `timeout`, unless the line is too slow for that.
    pub(super) fn patience(&self) -> u64 {
        self.timeout.max(3 * self.round_trip())
    }

    /// When [`Line::turn`] or the inbox next has work.
    pub(super) fn deadline(&self) -> u64 {
        match () {
            () if self.is_lost() || self.has_news || self.inbox.len() > 0 => 0,
            () if self.has_session() && self.channel.has_output() => {
                self.due_at.min(now() + REWRITE)
            }
            () => self.due_at,
        }
    }
}

/// The way up and down.
impl Line {
    /// Closes the device, and takes what the section says for the next time that it is opened.
    pub(super) fn prepare(&mut self, section: &Section, filter: &str) {
        if self.device != section.device {
            self.catalog.stamp = None;
            self.was_down = false;
        }
        self.close();
        self.device.clone_from(&section.device);
        self.baud = section.baud;
        self.timeout = section.timeout;
        self.filter = filter.try_into().unwrap_or_default();
    }

    /// Closes a line that has been in use.
    pub(super) fn stop(&mut self) {
        self.was_down = !self.has_session();
        self.close();
    }

    pub(super) fn close(&mut self) {
        self.lose(format_args!("it has been stopped"), false);
        self.recover();
        self.cause = None;
        self.due_at = 0;
        self.counts = Counts::default();
    }

    /// Waits until the line is up, or has failed to come up. A running board does not wait again for
    /// a firmware that it knows to be silent.
    pub(super) fn connect(&mut self) {
        let until = now() + u64::from(!self.was_down) * self.patience();
        self.turn();
        // A firmware that has answered gets as long again for its catalog, however it drags that out.
        let limit = |line: &Self| until + u64::from(line.has_session()) * line.patience();
        while !self.is_up() && self.fd().is_some() && now() < limit(self) {
            self.sleep(limit(self));
        }
        if self.cause.is_none() && !self.is_up() {
            self.cause = Some(self.silence_cause());
        }
    }

    fn sleep(&mut self, until: u64) {
        let wanted = match self.has_session() && self.channel.has_output() {
            true => now() + REWRITE,
            false => self.due_at,
        };
        let time = Duration::from_micros(wanted.min(until).saturating_sub(now()));
        sys::wait([self.fd().unwrap_or(-1)], Some(time));
        restart_call_timer();
        self.turn();
    }

    fn silence_cause(&self) -> Error {
        let device = &self.device;
        match self.has_heard_noise {
            true => error!(
                NotRunning,
                "only noise comes from {device}: is its rate {}?", self.baud
            ),
            false => error!(NotRunning, "the firmware on {device} does not answer"),
        }
    }

    /// Transition 4.
    #[cold]
    pub(super) fn lose(&mut self, cause: Arguments<'_>, has_port: bool) {
        let has_port = has_port && self.fd().is_some();
        self.cause = Some(Error::new(ErrorKind::NotRunning, cause));
        self.phase = Phase::Lost { has_port };
        self.channel.close();
        self.port.iter().for_each(Port::discard_output);
    }

    fn lose_device(&mut self) {
        let device = self.device.clone();
        self.lose(format_args!("{device} has gone"), false);
    }

    /// Transition 5.
    pub(super) fn recover(&mut self) {
        let Phase::Lost { has_port } = self.phase else {
            return;
        };
        self.inbox = Fifo::default();
        self.overdue = None;
        self.is_reading = false;
        self.is_stalled = false;
        self.has_news = false;
        if has_port {
            self.begin_greeting();
            // A peer that ends each session at once must not keep the board busy.
            self.due_at += LATENCY / 10;
        } else {
            self.port = None;
            self.phase = Phase::Closed;
            self.due_at = now() + REOPEN;
        }
    }

    fn begin_greeting(&mut self) {
        let mixed = Crc(self.hello ^ sys::process::id() as u32).with(&now().to_le_bytes());
        self.hello = mixed.0;
        self.phase = Phase::Greeting;
        self.has_heard_noise = false;
        self.silence = 0;
        self.due_at = now();
    }

    /// Reads what has arrived, does what is due, and writes what the device takes.
    pub(super) fn turn(&mut self) {
        self.receive();
        if self.due_at <= now() {
            self.pass_deadline();
        }
        self.flush();
    }

    fn pass_deadline(&mut self) {
        match self.phase {
            Phase::Closed => match Port::open(&self.device, self.baud) {
                Ok(port) => {
                    self.port = Some(port);
                    self.deframer.iter_mut().for_each(Deframer::clear);
                    self.begin_greeting();
                }
                Err(error) => {
                    self.cause = Some(error);
                    self.due_at = now() + REOPEN;
                }
            },
            Phase::Greeting => {
                let is_other_version = |cause: &Error| cause.kind() == ErrorKind::Unsupported;
                if self.silence >= self.patience() && !self.cause().is_some_and(is_other_version) {
                    self.cause = Some(self.silence_cause());
                }
                // The firmware outwaits the board, which then knows first that the session is over.
                let patience = (3 * self.patience() / 1000) as u32;
                self.channel
                    .send_alone(Kind::Hello, self.hello, &patience.to_le_bytes());
                self.expect_answer(GREET.max(self.round_trip()));
            }
            Phase::Reading | Phase::Up if self.silence >= self.patience() => {
                let cause = self.silence_cause();
                self.lose(format_args!("{cause}"), true);
            }
            Phase::Reading | Phase::Up => {
                self.channel.ask_again();
                self.expect_answer(self.round_trip());
            }
            Phase::Lost { .. } => {}
        }
    }

    fn expect_answer(&mut self, within: u64) {
        self.silence += within;
        self.due_at = now() + within;
    }
}

/// Sending.
impl Line {
    /// Queues a message, which leaves with the next [`Line::flush`].
    pub(super) fn send(&mut self, message: &ToFirmware<'_>) -> Result<(), Error> {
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

    pub(super) fn flush(&mut self) {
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
    pub(super) fn await_answer(&mut self, id: u32, limit: u64) -> Option<Bytes> {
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

    /// Has the catalog read anew.
    pub(super) fn reread(&mut self) {
        self.must_reread = self.is_reading;
        if !self.is_reading {
            self.next_catalog.length = 0;
            self.read_on();
        }
    }

    fn read_on(&mut self) {
        let offset = self.next_catalog.length as u32;
        self.is_reading = true;
        if self.send(&ToFirmware::Read { offset }).is_err() && self.has_session() {
            self.lose(format_args!("the firmware does not keep up"), true);
        }
    }
}

/// Receiving.
impl Line {
    pub(super) fn next_message(&mut self) -> Option<Bytes> {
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

    fn receive(&mut self) {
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
            let is_waiting = self.is_busy || self.is_reading || self.awaited.is_some();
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
            }) if self.is_reading => self.take_piece((length, checksum), bytes),
            _ if self.inbox.push(&[], &Message::plain(message)).is_ok() => {}
            _ => self.lose(format_args!("the board is out of memory"), true),
        }
    }

    fn take_piece(&mut self, stamp: (u32, u32), piece: &[u8]) {
        self.is_reading = false;
        let next = &mut self.next_catalog;
        let has_changed = next.stamp.replace(stamp) != Some(stamp) && next.length > 0;
        if self.must_reread || has_changed {
            return self.reread();
        } else if self.catalog.stamp != Some(stamp) {
            let whole = stamp.0 as usize;
            let end = next.length + piece.len();
            if whole > MAX_CATALOG || end > whole || piece.is_empty() && end < whole {
                let cause = format_args!(
                    "the firmware's catalog is malformed, or over {MAX_CATALOG} bytes"
                );
                return self.lose(cause, false);
            }
            next.bytes[next.length..end].copy_from_slice(piece);
            next.length = end;
            if end < whole {
                return self.read_on();
            }
            core::mem::swap(&mut self.catalog, next);
        }
        self.has_news = true;
        if core::mem::replace(&mut self.phase, Phase::Up) != Phase::Up {
            self.counts.sessions = self.counts.sessions.saturating_add(1);
        }
    }
}
