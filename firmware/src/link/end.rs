//! A link's state, and what the registry tells it.

use super::calls::Calls;
use core::cell::{Cell, RefCell};
use core::fmt::{Display, Write};
use core::task::Waker;
use modreg::__backend::Remote;
use modreg::text::pieces;
use modreg::{Error, ErrorKind, Level, Registry, Value, topic_matches};
use modreg_wire::Outcome;
use modreg_wire::link::{
    Channel, Deframer, FromFirmware, Kind, MAX_FILTER, MAX_PAYLOAD, MIN_PAYLOAD, OVERHEAD, Refusal,
    Side,
};

/// A frame that arrives and one that leaves each take a share of the memory, and the queue the rest.
const SHARES: usize = 6;
/// The most bytes of a line of the log.
const MAX_LINE: usize = 160;

/// Offers a registry's modules to a board, over a serial line.
///
/// The board can call every module of the registry, and change its run-time settings. It hears
/// their events and their log. A module here can start a call of any module that is not here, which
/// goes to the board.
///
/// ```
/// use embedded_io::{Read, ReadReady, Write, WriteReady};
/// use modreg::{Error, Registry};
/// use modreg_firmware::Link;
///
/// fn run<'a>(
///     registry: &mut Registry<'a>,
///     link: &'a Link<'_>,
///     mut uart: impl Read + ReadReady + Write + WriteReady,
/// ) -> Result<(), Error> {
///     link.attach(registry);
///     registry.start()?;
///     loop {
///         link.poll(registry, &mut uart);
///         registry.dispatch()?;
///     }
/// }
/// ```
pub struct Link<'m> {
    pub(super) deframer: RefCell<Deframer<'m>>,
    pub(super) channel: RefCell<Channel<'m>>,
    /// The number in the board's last greeting.
    pub(super) hello: Cell<u32>,
    /// The last session, which the next one differs from.
    pub(super) last_session: Cell<u32>,
    /// How long the board may be silent, in milliseconds.
    pub(super) patience: Cell<u32>,
    pub(super) expires_at: Cell<u64>,
    /// The registry's revision that the board knows of.
    pub(super) revision: Cell<u32>,
    /// A message of the board's was left, since there was no room to answer it.
    pub(super) is_stalled: Cell<bool>,
    pub(super) incoming: Calls,
    pub(super) outgoing: Calls,
    pub(super) last_id: Cell<u32>,
    /// The patterns of the topics that the board wants.
    pub(super) filter: RefCell<heapless::String<MAX_FILTER, u8>>,
    /// The address of the topic of the board's event that is being delivered, which must not go back.
    pub(super) arriving: Cell<usize>,
    /// Log lines and events that were not sent.
    pub(super) lost: Cell<u32>,
    /// The task that carries the bytes, while it has none to send.
    pub(super) carrier: Cell<Option<Waker>>,
}

impl<'m> Link<'m> {
    /// The least memory of a link, in bytes.
    pub const MIN_MEMORY: usize = 1536;

    /// A link whose frames and queue lie in `memory`. One call, result or event may take a little
    /// under a sixth of that, and at most 4 KiB. 3072 bytes suit most firmwares.
    pub fn new<const N: usize>(memory: &'m mut [u8; N]) -> Self {
        const { assert!(N >= Link::MIN_MEMORY, "a link needs at least 1536 bytes") };
        Self::over(memory)
    }

    /// Like [`Link::new`], for a size that is known only at run time. `None` if that is below
    /// [`Link::MIN_MEMORY`].
    pub fn in_memory(memory: &'m mut [u8]) -> Option<Self> {
        (memory.len() >= Self::MIN_MEMORY).then(|| Self::over(memory))
    }

    fn over(memory: &'m mut [u8]) -> Self {
        const { assert!(Link::MIN_MEMORY / SHARES - OVERHEAD >= MIN_PAYLOAD) };
        let frame = (memory.len() / SHARES).min(MAX_PAYLOAD + OVERHEAD);
        let (arriving, leaving) = memory.split_at_mut(frame);
        let mut channel = Channel::new(Side::Firmware, leaving, frame - OVERHEAD);
        // A board that had a session before the reset need not wait to find that out.
        channel.send_alone(Kind::Unknown, 0, &[]);
        Self {
            deframer: RefCell::new(Deframer::new(arriving)),
            channel: RefCell::new(channel),
            hello: Cell::new(0),
            last_session: Cell::new(0),
            patience: Cell::new(0),
            expires_at: Cell::new(0),
            revision: Cell::new(0),
            is_stalled: Cell::new(false),
            incoming: Calls::new(),
            outgoing: Calls::new(),
            last_id: Cell::new(0),
            filter: RefCell::default(),
            arriving: Cell::new(0),
            lost: Cell::new(0),
            carrier: Cell::new(None),
        }
    }

    /// Joins the link to a registry, which needs a platform. Call it before the start, and the board
    /// gets the log of that too. A registry has one link.
    ///
    /// Only with `Parts::deferred` can the modules call the board, answer its health checks, or have objects.
    pub fn attach<'a>(&'a self, registry: &mut Registry<'a>) {
        registry.set_remote(self);
    }

    /// Whether a board is there.
    pub fn is_connected(&self) -> bool {
        self.channel.borrow().session() != 0
    }

    pub(super) fn wake_carrier(&self) {
        if let Some(waker) = self.carrier.take() {
            waker.wake();
        }
    }

    /// Queues a message. All but an answer leave room for the largest answer.
    #[inline(never)]
    pub(super) fn send(&self, message: &FromFirmware<'_>) -> Result<(), Refusal> {
        self.wake_carrier();
        let channel = &mut *self.channel.borrow_mut();
        let reserve = match message {
            FromFirmware::Finish { .. } | FromFirmware::Catalog { .. } => 0,
            _ => channel.payload(),
        };
        channel.push(message, reserve)
    }

    /// Answers a request of the board's. Returns false if there is no room.
    #[inline(never)]
    pub(super) fn answer(&self, id: u32, outcome: Result<Value<'_>, &Error>) -> bool {
        let outcome = outcome.map_or_else(Outcome::failure, Outcome::of);
        let text = match self.send(&FromFirmware::Finish { id, outcome }) {
            Ok(()) => return true,
            Err(Refusal::NoRoom) => return false,
            Err(Refusal::NotPlain) => "it ran, but an object cannot cross a link",
            Err(Refusal::TooLarge) => "it ran, but its result is too large for the link's memory",
        };
        self.refuse(id, text)
    }

    /// Answers with `ErrorKind::Full`. Returns false if there is no room.
    #[inline(never)]
    pub(super) fn refuse(&self, id: u32, text: &str) -> bool {
        let outcome = Outcome {
            status: ErrorKind::Full as i32,
            ..Outcome::of(text.into())
        };
        self.send(&FromFirmware::Finish { id, outcome }).is_ok()
    }

    fn send_or_count(&self, message: &FromFirmware<'_>) {
        if self.send(message).is_err() {
            self.lost.update(|count| count.saturating_add(1));
        }
    }
}

/// Takes as much of a line as fits.
struct Line {
    bytes: [u8; MAX_LINE],
    length: usize,
}

impl Write for Line {
    fn write_str(&mut self, text: &str) -> core::fmt::Result {
        for (to, from) in self.bytes.iter_mut().skip(self.length).zip(text.bytes()) {
            *to = from;
            self.length += 1;
        }
        Ok(())
    }
}

impl Remote for Link<'_> {
    fn log(&self, level: Level, source: &str, message: &dyn Display) {
        let mut line = Line {
            bytes: [0; MAX_LINE],
            length: 0,
        };
        let _ = write!(line, "{message}");
        self.send_or_count(&FromFirmware::Log {
            level: level as u8,
            source,
            text: line.bytes.get(..line.length).unwrap_or(&[]),
        });
    }

    fn hear(&self, topic: &str, value: Value<'_>) {
        let is_wanted = pieces(&self.filter.borrow(), b',').any(|it| topic_matches(it, topic));
        if is_wanted && topic.as_ptr().addr() != self.arriving.get() {
            self.send_or_count(&FromFirmware::Emit { topic, value });
        }
    }

    fn start(&self, job: u64, name: &str, args: &[Value<'_>]) -> Result<(), Error> {
        self.call_board(job, name, args)
    }

    fn deadline(&self) -> Option<u64> {
        self.is_connected().then(|| self.expires_at.get())
    }
}
