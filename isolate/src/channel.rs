//! The host's end of the socket to one runner, and the buffers for it.

use crate::output::Output;
use crate::protocol::MAX_RESULT;
use core::cell::{Cell, RefCell};
use core::mem::MaybeUninit;
use core::time::Duration;
use modreg::{Error, Value};
use modreg_linux::sys::{self, Errno, Fd, GuardedFd, Pages, socket};
use modreg_wire::{MAX_MESSAGE, MAX_VALUES, Writer};

/// How long the host waits for what a healthy runner does at once.
pub(crate) const GRACE: Duration = Duration::from_millis(500);
/// How often a wait looks at the clock.
const TICK: Duration = Duration::from_millis(50);
/// What the kernel charges for keeping a message, at most.
const OVERHEAD: usize = 1024;
/// The kernel rounds so many of a message's bytes up to a power of two, which may double them.
const ROUNDED: usize = 16 * 1024;

/// Room for one message that has come, and for the result of the service that it asks for.
pub(crate) struct Buffers {
    pub(crate) message: Pages<[u8; MAX_MESSAGE + 1]>,
    pub(crate) room: Pages<[MaybeUninit<Value<'static>>; MAX_VALUES]>,
    pub(crate) result: Pages<[u8; MAX_RESULT]>,
}

/// Writes one message.
pub(crate) type Write<'w> = &'w dyn Fn(&mut Writer<'_>);

pub(crate) enum Received {
    Message(usize),
    Nothing,
    End,
}

/// Why a message was not sent.
pub(crate) enum Unsent {
    TooLarge,
    /// The runner has yet to read too much.
    Congested,
}

/// What a message may do when the socket is filling up.
#[derive(Clone, Copy)]
pub(crate) enum Urgency {
    /// It is refused unless it fits the budget, beside so many bytes that are under way.
    Optional(usize),
    /// It must arrive, and the budget leaves room for it.
    Needed,
    /// The runner is reading, so room will come.
    Awaited,
}

pub(crate) struct Channel {
    socket: GuardedFd,
    pub(crate) output: Output,
    /// The bytes that optional messages may have under way.
    budget: Cell<usize>,
    outgoing: RefCell<Pages<[u8; MAX_MESSAGE]>>,
    /// Each level of nesting takes one.
    spare: RefCell<heapless::Vec<Buffers, 4>>,
}

fn no_memory(errno: Errno) -> Error {
    errno.about("memory for the runner's messages")
}

impl Channel {
    pub(crate) fn new() -> Result<Self, Error> {
        Ok(Self {
            socket: GuardedFd::none(),
            output: Output::new().map_err(no_memory)?,
            budget: Cell::new(0),
            outgoing: RefCell::new(Pages::zeroed().map_err(no_memory)?),
            spare: RefCell::default(),
        })
    }

    /// Makes a socket pair, and gives the runner's end.
    pub(crate) fn open(&self) -> Result<Fd, Errno> {
        let [own, other] = socket::pair()?;
        socket::limit_waiting(own.raw(), TICK)?;
        socket::widen(other.raw(), 2 * MAX_MESSAGE)?;
        self.budget
            .set(socket::widen(own.raw(), 2 * MAX_MESSAGE)? / 4 * 3);
        self.socket.keep(own);
        Ok(other)
    }

    pub(crate) fn fd(&self) -> i32 {
        self.socket.number()
    }

    pub(crate) fn close(&self) {
        self.socket.get().inspect(|&fd| socket::end_sending(fd));
        self.socket.close();
    }

    pub(crate) fn with_buffers<T>(&self, work: impl FnOnce(&mut Buffers) -> T) -> Result<T, Error> {
        let spare = self.spare.borrow_mut().pop();
        let new = || {
            Ok(Buffers {
                message: Pages::zeroed()?,
                room: Pages::unset()?,
                result: Pages::zeroed()?,
            })
        };
        let mut buffers = spare.map_or_else(new, Ok).map_err(no_memory)?;
        let result = work(&mut buffers);
        let _ = self.spare.borrow_mut().push(buffers);
        Ok(result)
    }

    /// Gives what the message counts against the budget. That a runner has gone shows in `receive`,
    /// after all that it said before.
    pub(crate) fn send(
        &self,
        urgency: Urgency,
        lend: &dyn Fn(u64),
        write: Write<'_>,
    ) -> Result<usize, Unsent> {
        let buffer = &mut **self.outgoing.borrow_mut();
        let mut writer = Writer::new(buffer, lend);
        write(&mut writer);
        let length = writer.finish().ok_or(Unsent::TooLarge)?;
        let weight = length + length.min(ROUNDED) + OVERHEAD;
        if matches!(urgency, Urgency::Optional(under_way @ 1..) if under_way + weight > self.budget.get())
        {
            return Err(Unsent::Congested);
        }
        let attempt = || socket::send_now(self.fd(), &buffer[..length]);
        let sent = match (attempt(), urgency) {
            (Err(Errno(libc::EAGAIN)), Urgency::Awaited)
                if (0..2).any(|_| sys::wait_writable(self.fd(), Some(GRACE))) =>
            {
                attempt()
            }
            (sent, _) => sent,
        };
        match sent {
            Ok(_) | Err(Errno(libc::EPIPE | libc::ECONNRESET)) => Ok(weight),
            Err(Errno(libc::EMSGSIZE)) => Err(Unsent::TooLarge),
            Err(_) => Err(Unsent::Congested),
        }
    }

    /// With `may_wait`, waits for up to one tick.
    pub(crate) fn receive(&self, buffer: &mut [u8], may_wait: bool) -> Received {
        match socket::receive(self.fd(), buffer, may_wait) {
            Ok(length @ 1..) => Received::Message(length),
            Err(Errno(libc::EAGAIN | libc::EINTR | libc::ECONNRESET)) => Received::Nothing,
            _ => Received::End,
        }
    }
}
