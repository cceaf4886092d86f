//! The platform of a host in C: the reactor, with a clock that a test may take over.

use core::cell::Cell;
use core::time::Duration;
use modreg::{Doorbell, Error, Mailbox, Platform};
use modreg_linux::{Reactor, sys};

/// How long a test's call waits for a thread or a descriptor when no timer is set, in real time.
const PATIENCE: Duration = Duration::from_secs(10);

pub(crate) struct Clock {
    reactor: Reactor,
    /// The time in microseconds, once a test has stopped the clock.
    stopped: Cell<Option<u64>>,
    /// A timer may have been set by the real time.
    has_been_read: Cell<bool>,
}

impl Clock {
    pub(crate) fn new(reactor: Reactor) -> Self {
        Self {
            reactor,
            stopped: Cell::new(None),
            has_been_read: Cell::new(false),
        }
    }

    pub(crate) fn fd(&self) -> i32 {
        self.reactor.fd()
    }

    /// Sets the time to zero, and holds it there. Returns false if it is too late for that.
    pub(crate) fn stop(&self) -> bool {
        if !self.has_been_read.get() {
            self.stopped.set(Some(0));
        }
        !self.has_been_read.get()
    }

    pub(crate) fn is_stopped(&self) -> bool {
        self.stopped.get().is_some()
    }

    pub(crate) fn advance(&self, time: Duration) {
        let micros = time.as_micros().try_into().unwrap_or(u64::MAX);
        let later = self.stopped.get().map(|now| now.saturating_add(micros));
        self.stopped.set(later);
    }
}

impl Platform for Clock {
    fn now(&self) -> u64 {
        self.has_been_read.set(true);
        self.stopped.get().unwrap_or_else(|| self.reactor.now())
    }

    fn watch(&self, fd: i32, interest: u32, token: u64) -> Result<(), Error> {
        self.reactor.watch(fd, interest, token)
    }

    fn unwatch(&self, fd: i32) {
        self.reactor.unwatch(fd);
    }

    fn poll(&self, ready: &mut dyn FnMut(u64, u32)) {
        self.reactor.poll(ready);
    }

    fn doorbell(&self) -> Option<&'static Doorbell> {
        self.reactor.doorbell()
    }

    fn mailbox(&self) -> Option<&'static Mailbox> {
        self.reactor.mailbox()
    }

    /// A stopped clock jumps to the next timer, unless a descriptor is ready.
    fn wait(&self, timeout: Option<Duration>) -> bool {
        if !self.is_stopped() {
            return self.reactor.wait(timeout);
        }
        let [is_ready] = sys::wait(
            [self.fd()],
            Some(timeout.map_or(PATIENCE, |_| Duration::ZERO)),
        );
        is_ready || timeout.inspect(|&time| self.advance(time)).is_some()
    }
}
