//! The ports that are open. Those on one serial line share its lock, and take turns.

use crate::fault::Fault;
use crate::serial::{Format, Serial};
use core::cell::RefCell;
use core::ffi::CStr;
use modreg::{Handle, Wake};

const MAX_PORTS: usize = 64;

struct Member {
    port: Handle,
    serial: Serial,
    format: Format,
    /// It has the turn or waits for it. Such members stand in the order of their asking.
    is_queued: bool,
    /// Tells a member that had to wait.
    wake: Option<Wake>,
}

#[derive(Default)]
pub struct Buses(RefCell<heapless::Vec<Member, MAX_PORTS>>);

impl Buses {
    /// Lends `work` the port's own descriptor, if it is open.
    pub fn with<T>(
        &self,
        port: Handle,
        work: impl FnOnce(&Serial) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        work(
            &self
                .0
                .borrow()
                .iter()
                .find(|member| member.port == port)
                .ok_or(Fault::Gone)?
                .serial,
        )
    }

    /// Opens the port, unless it is open.
    pub fn join(&self, port: Handle, device: &CStr, format: Format) -> Result<(), Fault> {
        let members = &mut *self.0.borrow_mut();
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
                is_queued: false,
                wake: None,
            })
            .map_err(|_| Fault::Crowded)
    }

    /// Queues the port, unless it is queued. Gives whether the turn is its own.
    pub fn ask(&self, port: Handle, wake: Option<Wake>) -> bool {
        let members = &mut *self.0.borrow_mut();
        let Some(at) = members.iter().position(|member| member.port == port) else {
            return false;
        };
        let line = members[at].serial.line();
        members[at].wake = wake;
        if !core::mem::replace(&mut members[at].is_queued, true) {
            members[at..].rotate_left(1);
        }
        first_on(members, line).is_some_and(|first| first.port == port)
    }

    /// Takes the port out of the queue, and with `close` closes it.
    pub fn release(&self, port: Handle, close: bool) {
        let members = &mut *self.0.borrow_mut();
        let Some(at) = members.iter().position(|member| member.port == port) else {
            return;
        };
        let line = members[at].serial.line();
        members[at].is_queued = false;
        if close {
            members.remove(at);
        }
        first_on(members, line)
            .and_then(|next| next.wake.as_ref())
            .inspect(|wake| wake.wake());
    }
}

fn first_on(members: &[Member], line: u32) -> Option<&Member> {
    members
        .iter()
        .find(|member| member.is_queued && member.serial.line() == line)
}
