//! The ports that are open. Those on one serial line share its lock, and take turns.

use crate::fault::Fault;
use crate::serial::{Format, Serial};
use core::cell::{Cell, RefCell};
use core::ffi::CStr;
use core::future::poll_fn;
use core::task::{Poll, Waker};
use core::time::Duration;
use modreg::Handle;

const MAX_PORTS: usize = 64;
const MAX_WAITING: usize = 128;

struct Member {
    port: Handle,
    serial: Serial,
    format: Format,
    /// Until then, the answer to a request that was given up may still come.
    unanswered_until: Duration,
}

/// A request that has the turn on its line, or waits for it.
struct Place {
    number: u64,
    line: u32,
    waker: Option<Waker>,
}

#[derive(Default)]
pub struct Buses {
    members: RefCell<heapless::Vec<Member, MAX_PORTS>>,
    /// In the order of their asking.
    queue: RefCell<heapless::Vec<Place, MAX_WAITING>>,
    last_number: Cell<u64>,
}

/// A place in the queue, which is given up when this is dropped.
pub struct Turn<'a> {
    buses: &'a Buses,
    number: u64,
    line: u32,
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let queue = &mut *self.buses.queue.borrow_mut();
        queue.retain(|place| place.number != self.number);
        let next = queue.iter_mut().find(|place| place.line == self.line);
        next.and_then(|next| next.waker.take())
            .inspect(Waker::wake_by_ref);
    }
}

impl Buses {
    /// Lends `work` the port's own descriptor, if it is open.
    pub fn with<T>(
        &self,
        port: Handle,
        work: impl FnOnce(&Serial) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        work(
            &self
                .members
                .borrow()
                .iter()
                .find(|member| member.port == port)
                .ok_or(Fault::Gone)?
                .serial,
        )
    }

    /// Opens the port, unless it is open.
    pub fn join(&self, port: Handle, device: &CStr, format: Format) -> Result<(), Fault> {
        let members = &mut *self.members.borrow_mut();
        if members.iter().any(|member| member.port == port) {
            return Ok(());
        }
        format.speed()?;
        let opened = Serial::open(device)?;
        let serial = match members
            .iter()
            .find(|member| member.serial.line() == opened.line())
        {
            Some(other) if other.format != format => return Err(Fault::Mismatch),
            Some(other) => other.serial.share()?,
            None => opened.take(format)?,
        };
        members
            .push(Member {
                port,
                serial,
                format,
                unanswered_until: Duration::ZERO,
            })
            .map_err(|_| Fault::Crowded)
    }

    /// Waits until the port's line is free for one request.
    pub async fn turn(&self, port: Handle) -> Result<Turn<'_>, Fault> {
        self.last_number.update(|last| last + 1);
        let (number, line) = (
            self.last_number.get(),
            self.with(port, |serial| Ok(serial.line()))?,
        );
        self.queue
            .borrow_mut()
            .push(Place {
                number,
                line,
                waker: None,
            })
            .map_err(|_| Fault::Crowded)?;
        let turn = Turn {
            buses: self,
            number,
            line,
        };
        poll_fn(|context| {
            let queue = &mut *self.queue.borrow_mut();
            let mut behind_the_first = queue.iter_mut().filter(|place| place.line == line).skip(1);
            match behind_the_first.find(|place| place.number == number) {
                Some(place) => place.waker = Some(context.waker().clone()),
                None => return Poll::Ready(()),
            }
            Poll::Pending
        })
        .await;
        Ok(turn)
    }

    pub fn expect_answer(&self, port: Handle, until: Duration) {
        let members = &mut *self.members.borrow_mut();
        members
            .iter_mut()
            .filter(|member| member.port == port)
            .for_each(|member| member.unanswered_until = until);
    }

    /// When no earlier request on this turn's line can be answered any more.
    pub fn settled_at(&self, turn: &Turn<'_>) -> Duration {
        let members = self.members.borrow();
        let on_line = members
            .iter()
            .filter(|member| member.serial.line() == turn.line);
        on_line
            .map(|member| member.unanswered_until)
            .max()
            .unwrap_or_default()
    }

    pub fn close(&self, port: Handle) {
        self.members
            .borrow_mut()
            .retain(|member| member.port != port);
    }
}
