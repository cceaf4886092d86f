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

mod catalog;
mod traffic;

use super::port::Port;
use super::section::Section;
use crate::fifo::Fifo;
use catalog::Catalog;
use core::fmt::Arguments;
use core::time::Duration;
use modreg::{Error, ErrorKind, error};
use modreg_linux::deadline::restart_call_timer;
use modreg_linux::sys::clock::monotonic as now;
use modreg_linux::sys::{self, MAX_PATH};
use modreg_wire::link::{
    Channel, Crc, Deframer, Kind, MAX_FILTER, MAX_PAYLOAD, MIN_PAYLOAD, OVERHEAD, Side,
};

/// The bytes of the messages that wait for the firmware.
const QUEUE: usize = 48 << 10;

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
    deframer: Option<Deframer<'static>>,
    channel: Channel<'static>,
    hello: u32,
    /// When the device is next tried, or the firmware asked.
    due_at: u64,
    /// How long the firmware has left the board's questions unanswered. Time in which the board
    /// itself was held up does not count.
    silence: u64,
    /// Whether anything has arrived since the last session, such as at a wrong rate.
    has_heard_noise: bool,
    catalog: Catalog,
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

/// Its state.
impl Line {
    /// The bytes of its frames, its queue and its catalogs.
    pub(super) const MEMORY: usize = MAX_PAYLOAD + OVERHEAD + QUEUE + Catalog::MEMORY;

    pub(super) fn new(memory: &'static mut [u8; Self::MEMORY]) -> Self {
        let (arriving, rest) = memory.split_at_mut(MAX_PAYLOAD + OVERHEAD);
        let (leaving, catalogs) = rest.split_at_mut(QUEUE);
        Self {
            device: heapless::String::new(),
            baud: 0,
            timeout: 0,
            filter: heapless::String::new(),
            phase: Phase::Closed,
            port: None,
            deframer: Some(Deframer::new(arriving)),
            channel: Channel::new(Side::Board, leaving, MAX_PAYLOAD),
            hello: 0,
            due_at: 0,
            silence: 0,
            has_heard_noise: false,
            catalog: Catalog::new(catalogs),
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
        }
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
        self.catalog.bytes()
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
            self.catalog.forget();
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
        self.catalog.is_reading = false;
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
