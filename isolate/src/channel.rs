//! The host's end of the socket to one runner, and the buffers for it.

use crate::attachments::{Encoded, Message, Write};
use crate::fifo::{Fifo, NoRoom};
use crate::output::Output;
use core::cell::{Cell, RefCell};
use core::mem::MaybeUninit;
use core::time::Duration;
use modreg::{Error, Value};
use modreg_linux::sys::{self, Errno, Fd, GuardedFd, Pages, closer, peer, socket};
use modreg_wire::{MAX_MESSAGE, MAX_VALUES};

/// How long the host waits for what a healthy runner does at once.
pub(crate) const GRACE: Duration = Duration::from_millis(500);
/// How often a wait looks at the clock.
const TICK: Duration = Duration::from_millis(50);
/// How many messages may wait for room in the socket.
const MAX_UNSENT: usize = 4096;
/// What the kernel charges for keeping a message, at most.
const OVERHEAD: usize = 1024;
/// The kernel rounds so many of a message's bytes up to a power of two, which may double them.
const ROUNDED: usize = 16 * 1024;

/// The weight of a descriptor. A user may have only as many in sockets as one process may have open.
const DESCRIPTOR: usize = 4096;

/// Room for one message that has come.
pub(crate) struct Buffers {
    pub(crate) message: Pages<[u8; MAX_MESSAGE + 1]>,
    pub(crate) room: Pages<[MaybeUninit<Value<'static>>; MAX_VALUES]>,
}

#[allow(clippy::large_enum_variant, reason = "there is no heap to box it in")]
pub(crate) enum Received {
    Message(peer::Received),
    Nothing,
    End,
}

/// What a message counts against the socket's budget. Attachments count too, so that few are under way.
pub(crate) fn weight(message: &Message<'_>) -> usize {
    let attached = message.file_size + message.descriptors.len() * DESCRIPTOR;
    message.bytes.len() + message.bytes.len().min(ROUNDED) + OVERHEAD + attached
}

pub(crate) struct Channel {
    socket: GuardedFd,
    pub(crate) output: Output,
    /// The bytes that the socket holds.
    capacity: Cell<usize>,
    /// Messages that found the socket full.
    unsent: RefCell<Fifo>,
    outgoing: RefCell<Pages<[u8; MAX_MESSAGE]>>,
    /// Each level of nesting takes one.
    spare: RefCell<heapless::Vec<Buffers, 4>>,
}

fn no_memory(errno: Errno) -> Error {
    errno.about("memory for the runner's messages")
}

impl Channel {
    pub(crate) fn new() -> Result<Self, Error> {
        sys::lend_to_core();
        Ok(Self {
            socket: GuardedFd::none(),
            output: Output::new().map_err(no_memory)?,
            capacity: Cell::new(0),
            unsent: RefCell::default(),
            outgoing: RefCell::new(Pages::zeroed().map_err(no_memory)?),
            spare: RefCell::default(),
        })
    }

    /// Makes a socket pair, and gives the runner's end.
    pub(crate) fn open(&self) -> Result<Fd, Errno> {
        let [own, other] = socket::pair()?;
        let (own, other) = (own.above_standard()?, other.above_standard()?);
        socket::limit_waiting(own.raw(), TICK)?;
        socket::widen(other.raw(), 2 * MAX_MESSAGE)?;
        self.capacity
            .set(socket::widen(own.raw(), 2 * MAX_MESSAGE)?);
        self.socket.keep(own);
        Ok(other)
    }

    pub(crate) fn fd(&self) -> i32 {
        self.socket.number()
    }

    pub(crate) fn close(&self) {
        self.socket.get().inspect(|&fd| closer::shut_pair(fd));
        self.socket.close();
        self.unsent.take();
    }

    pub(crate) fn with_buffers<T>(&self, work: impl FnOnce(&mut Buffers) -> T) -> Result<T, Error> {
        let spare = self.spare.borrow_mut().pop();
        let new = || {
            Ok(Buffers {
                message: Pages::zeroed()?,
                room: Pages::unset()?,
            })
        };
        let mut buffers = spare.map_or_else(new, Ok).map_err(no_memory)?;
        let result = work(&mut buffers);
        let _ = self.spare.borrow_mut().push(buffers);
        Ok(result)
    }

    /// The weight that queued callbacks may have under way. The rest is for replies.
    pub(crate) fn budget(&self) -> usize {
        self.capacity.get() / 4 * 3
    }

    /// Shows `look` a message, unless it is too large or has a descriptor that is not open.
    pub(crate) fn encode<T>(
        &self,
        lend: &dyn Fn(u64),
        write: Write<'_>,
        look: &dyn Fn(&Message<'_>) -> T,
    ) -> Result<T, Error> {
        let buffer = &mut **self.outgoing.borrow_mut();
        let limit = MAX_MESSAGE.min(self.capacity.get().saturating_sub(OVERHEAD));
        let encoded = Encoded::new(write, buffer, limit, lend)?;
        Ok(look(&encoded.message(buffer)))
    }

    /// Returns false if the kernel has no room. That a runner has gone shows in `receive`, after all
    /// that it said before.
    fn try_send(&self, message: &Message<'_>) -> bool {
        let sent = peer::send_with_files(self.fd(), message.bytes, &message.descriptors, false);
        !matches!(
            sent,
            Err(Errno(
                libc::EAGAIN | libc::ENOBUFS | libc::ENOMEM | libc::ETOOMANYREFS
            ))
        )
    }

    /// Sends a message now, or else in a later [`Channel::flush`]. It never waits.
    pub(crate) fn transmit(&self, message: &Message<'_>) -> Result<(), NoRoom> {
        self.flush();
        let unsent = &mut *self.unsent.borrow_mut();
        match unsent.len() {
            0 if self.try_send(message) => Ok(()),
            MAX_UNSENT.. => Err(NoRoom),
            _ => unsent.push(&[], message),
        }
    }

    pub(crate) fn flush(&self) {
        let unsent = &mut *self.unsent.borrow_mut();
        while unsent
            .front()
            .is_some_and(|message| self.try_send(&message))
        {
            unsent.pop();
        }
    }

    pub(crate) fn has_unsent(&self) -> bool {
        self.unsent.borrow().len() > 0
    }

    /// Waits for up to one tick, until the runner has said or printed something.
    pub(crate) fn await_input(&self) {
        sys::wait([self.fd(), self.output.fd()], Some(TICK));
    }

    /// With `may_wait`, waits for up to one tick.
    pub(crate) fn receive(&self, buffer: &mut [u8], may_wait: bool) -> Received {
        match closer::receive(self.fd(), buffer, may_wait) {
            Ok(received) if received.length > 0 => Received::Message(received),
            Err(Errno(libc::EAGAIN | libc::EINTR | libc::ECONNRESET)) => Received::Nothing,
            _ => Received::End,
        }
    }
}
