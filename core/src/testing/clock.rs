//! The clock of a test, which moves only when it is told to or something waits for it.

use crate::platform::Platform;
use core::cell::Cell;
use core::time::Duration;

#[derive(Default)]
pub(super) struct Clock {
    micros: Cell<u64>,
    #[cfg(feature = "std")]
    threads: threads::Threads,
}

impl Clock {
    pub(super) fn advance(&self, time: Duration) {
        let micros = time.as_micros().try_into().unwrap_or(u64::MAX);
        self.micros.update(|now| now.saturating_add(micros));
    }
}

impl Platform for Clock {
    fn now(&self) -> u64 {
        self.micros.get()
    }

    /// A wait takes no real time. With no timer or thread to wait for, it could never end.
    fn wait(&self, timeout: Option<Duration>) -> bool {
        #[cfg(feature = "std")]
        let timeout = self.threads.wait(timeout);
        timeout.inspect(|&time| self.advance(time)).is_some()
    }

    #[cfg(feature = "std")]
    fn doorbell(&self) -> Option<&'static crate::Doorbell> {
        Some(self.threads.post().0)
    }

    #[cfg(feature = "std")]
    fn mailbox(&self) -> Option<&'static crate::Mailbox> {
        Some(self.threads.post().1)
    }

    /// It carries only wakes. All tests share it, so a future may be polled more often than it is woken.
    #[cfg(not(feature = "std"))]
    fn mailbox(&self) -> Option<&'static crate::Mailbox> {
        static BELL: crate::Doorbell = crate::Doorbell::new(|_| {});
        static MAILBOX: crate::Mailbox<[crate::Word; 0]> = crate::Mailbox::new();
        crate::Mailbox::open(&MAILBOX, &BELL, || {});
        Some(&MAILBOX)
    }
}

#[cfg(feature = "std")]
mod threads {
    use crate::author::blocking;
    use crate::{Doorbell, Mailbox, Word};
    use alloc::boxed::Box;
    use core::cell::{Cell, OnceCell};
    use core::time::Duration;

    const PAUSE: Duration = Duration::from_millis(1);
    /// How long a wait with no timer gives other threads, in real time.
    const MAX_REAL_WAIT: Duration = Duration::from_secs(10);

    #[derive(Default)]
    pub(super) struct Threads {
        post: OnceCell<(&'static Doorbell, &'static Mailbox)>,
        waited: Cell<Duration>,
        /// A closure's thread may have ended since the loop last looked.
        was_busy: Cell<bool>,
        started: Cell<usize>,
    }

    impl Threads {
        /// These are never freed, since a thread may wake a future after the test.
        pub(super) fn post(&self) -> (&'static Doorbell, &'static Mailbox) {
            *self.post.get_or_init(|| {
                let bell = &*Box::leak(Box::new(Doorbell::new(|_| {})));
                let mailbox: &'static Mailbox =
                    Box::leak(Box::new(Mailbox::<[Word; 16 << 10]>::new()));
                mailbox.open(bell, || std::thread::sleep(PAUSE));
                (bell, mailbox)
            })
        }

        /// Gives how far the clock is to move. It keeps real time while a closure of `blocking` runs.
        pub(super) fn wait(&self, timeout: Option<Duration>) -> Option<Duration> {
            let (started, running) = blocking::closures();
            let is_busy = self.was_busy.replace(running > 0)
                | (self.started.replace(started) != started)
                | (running > 0);
            if timeout.is_some() && !is_busy {
                return timeout;
            }
            self.waited.update(|waited| {
                if is_busy {
                    Duration::ZERO
                } else {
                    waited + PAUSE
                }
            });
            std::thread::sleep(PAUSE);
            let step = timeout.map_or(Duration::ZERO, |time| time.min(PAUSE));
            (self.waited.get() < MAX_REAL_WAIT).then_some(step)
        }
    }
}
