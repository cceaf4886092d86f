//! The host's end of the socket to one runner, and the buffers for it.

use crate::values::{MAX_ITEMS, MAX_MESSAGE, Writer};
use crate::wire::{MAX_RESULT, Order};
use core::cell::{Cell, RefCell};
use core::mem::MaybeUninit;
use core::time::Duration;
use modreg::{Error, Item};
use modreg_linux::sys::{self, Errno, Fd, GuardedFd, Pages, socket};

/// How long the host waits for what a healthy runner does at once.
pub(crate) const MOMENT: Duration = Duration::from_millis(500);
/// How often a wait looks at the clock.
const TICK: Duration = Duration::from_millis(50);
/// What the kernel charges for keeping a message, at most.
const OVERHEAD: usize = 1024;
/// It rounds so many of a message's bytes up to a power of two, which may double them.
const ROUNDED: usize = 16 * 1024;

/// Room for one message that has come, and for the result of the service that it asks for.
pub(crate) struct Desk {
    pub(crate) message: Pages<[u8; MAX_MESSAGE + 1]>,
    pub(crate) items: Pages<[MaybeUninit<Item<'static>>; MAX_ITEMS]>,
    pub(crate) result: Pages<[u8; MAX_RESULT]>,
}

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
    /// It leaves room for the others, beside so many bytes that are under way.
    Optional(usize),
    Needed,
    /// The runner is reading, so room will come.
    Awaited,
}

pub(crate) struct Channel {
    socket: GuardedFd,
    /// The bytes that optional messages may have under way.
    budget: Cell<usize>,
    outgoing: RefCell<Pages<[u8; MAX_MESSAGE]>>,
    /// Each level of nesting takes one.
    spare: RefCell<heapless::Vec<Desk, 4>>,
}

fn no_memory(errno: Errno) -> Error {
    errno.about("memory for the runner's messages")
}

impl Channel {
    pub(crate) fn new() -> Result<Self, Error> {
        Ok(Self {
            socket: GuardedFd::none(),
            budget: Cell::new(0),
            outgoing: RefCell::new(Pages::zeroed().map_err(no_memory)?),
            spare: RefCell::default(),
        })
    }

    /// Gives the other end.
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

    pub(crate) fn with_desk<T>(&self, work: impl FnOnce(&mut Desk) -> T) -> Result<T, Error> {
        let spare = self.spare.borrow_mut().pop();
        let new = || {
            Ok(Desk {
                message: Pages::zeroed()?,
                items: Pages::unset()?,
                result: Pages::zeroed()?,
            })
        };
        let mut desk = spare.map_or_else(new, Ok).map_err(no_memory)?;
        let result = work(&mut desk);
        let _ = self.spare.borrow_mut().push(desk);
        Ok(result)
    }

    /// Gives what the message counts against the budget. That a runner has gone shows in `receive`,
    /// after all that it said before.
    pub(crate) fn send(
        &self,
        order: Order,
        urgency: Urgency,
        lend: &dyn Fn(u64),
        write: &dyn Fn(&mut Writer<'_>),
    ) -> Result<usize, Unsent> {
        let buffer = &mut **self.outgoing.borrow_mut();
        let mut writer = Writer::new(buffer, order as u8, lend);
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
                if (0..2).any(|_| sys::wait_writable(self.fd(), Some(MOMENT))) =>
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

    /// With `may_wait`, for up to one tick.
    pub(crate) fn receive(&self, buffer: &mut [u8], may_wait: bool) -> Received {
        match socket::receive(self.fd(), buffer, may_wait) {
            Ok(length @ 1..) => Received::Message(length),
            Err(Errno(libc::EAGAIN | libc::EINTR | libc::ECONNRESET)) => Received::Nothing,
            _ => Received::End,
        }
    }
}
