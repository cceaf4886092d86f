//! The registry as one Embassy task, which sleeps until a timer, an interrupt or another task has
//! work for a module.
//!
//! A module's tasks can await Embassy's timers, signals and channels, and an interrupt can ring a
//! [`Wake`](modreg::Wake). The feature `integrated-timers` of `embassy-time-queue-utils` must stay
//! off, since that queue serves only the executor's own tasks.
//!
//! ```no_run
//! use modreg::{Error, Parts, Registry, Storage};
//! use modreg_firmware::embassy::Host;
//!
//! async fn modules() -> Result<(), Error> {
//!     const PARTS: Parts = Parts::NONE.deferred();
//!     let storage = modreg::storage!(Storage<4, 8, 2048, 0, 4>);
//!     let host = Host::new(Registry::with_parts(storage, &PARTS))?;
//!     host.with(|registry| {
//!         registry.add_builtins()?;
//!         registry.start()
//!     })?;
//!     Err(host.run().await)
//! }
//! ```

use core::cell::{Cell, RefCell};
use core::future::poll_fn;
use core::task::{Poll, Waker};
use critical_section::Mutex;
use embassy_time_driver::TICK_HZ;
use modreg::{Doorbell, Error, Mailbox, Platform, Registry, Word, error};

static BELL: Doorbell = Doorbell::new(|_| wake_loop());
/// Room for four replies that interrupts post to deferred calls, before the loop has read one.
static MAILBOX: Mailbox<[Word; 16]> = Mailbox::new();
/// The task that awaits [`Host::run`].
static SLEEPER: Mutex<Cell<Option<Waker>>> = Mutex::new(Cell::new(None));
/// Two registries cannot share the statics above.
static HAS_HOST: Mutex<Cell<bool>> = Mutex::new(Cell::new(false));

fn wake_loop() {
    if let Some(waker) = critical_section::with(|section| SLEEPER.borrow(section).take()) {
        waker.wake();
    }
}

/// A tick lasts `MICROS / TICKS` microseconds. In lowest terms, no product below can overflow
/// within centuries, and a clock of 1 MHz needs no division.
const TICKS: u64 = TICK_HZ / common_factor(TICK_HZ, 1_000_000);
const MICROS: u64 = 1_000_000 / common_factor(TICK_HZ, 1_000_000);

const fn common_factor(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { common_factor(b, a % b) }
}

/// Rounded up, so that the loop never wakes just before a deadline.
fn ticks(micros: u64) -> u64 {
    micros.saturating_mul(TICKS).div_ceil(MICROS)
}

struct Embassy;

impl Platform for Embassy {
    fn now(&self) -> u64 {
        embassy_time_driver::now() * MICROS / TICKS
    }

    fn doorbell(&self) -> Option<&'static Doorbell> {
        Some(&BELL)
    }

    fn mailbox(&self) -> Option<&'static Mailbox> {
        Some(&MAILBOX)
    }
}

/// The right to the statics of this file.
struct Claim;

impl Drop for Claim {
    fn drop(&mut self) {
        critical_section::with(|section| HAS_HOST.borrow(section).set(false));
    }
}

/// A registry that runs on Embassy. Futures and tasks of one executor can share it.
///
/// It never blocks. So a deferred function is called with `start_call`, and a module that stops has
/// its pending calls cancelled at once.
pub struct Host<'a> {
    registry: RefCell<Registry<'a>>,
    _claim: Claim,
}

impl<'a> Host<'a> {
    /// Gives `registry` Embassy's clock and wakes. Start its modules afterwards.
    ///
    /// # Errors
    /// `Busy` if the program has a host already, or the registry has another platform, whose wakes
    /// would never reach this loop.
    pub fn new(mut registry: Registry<'a>) -> Result<Self, Error> {
        if registry.has_platform()
            || critical_section::with(|section| HAS_HOST.borrow(section).replace(true))
        {
            return Err(error!(Busy, "there is another Host or platform already"));
        }
        // An interrupt cannot wait for the loop to make room.
        Mailbox::open(&MAILBOX, &BELL, || {});
        registry.set_platform(&Embassy);
        Ok(Self {
            registry: RefCell::new(registry),
            _claim: Claim,
        })
    }

    /// Lends `work` the registry. The loop then looks at what that has begun, such as a timer.
    ///
    /// # Errors
    /// That of `work`, or `Busy` inside another loan or a callback.
    pub fn with<T>(
        &self,
        work: impl FnOnce(&mut Registry<'a>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let result = work(&mut *self.borrow()?);
        wake_loop();
        result
    }

    fn borrow(&self) -> Result<core::cell::RefMut<'_, Registry<'a>>, Error> {
        let registry = self.registry.try_borrow_mut();
        registry.map_err(|_| error!(Busy, "busy: not possible inside a call"))
    }

    /// Runs the modules' timers, wakes and tasks. It returns only if the registry has become
    /// unusable, with the cause. Dropping the future pauses the modules until the next `run`.
    pub async fn run(&self) -> Error {
        poll_fn(|context| self.turn(context.waker(), |_| {})).await
    }

    /// Like [`Host::run`], and also serves a link over the two halves of a port. The link has been
    /// [attached](crate::Link::attach) to this registry.
    #[cfg(feature = "link")]
    pub async fn run_linked(
        &self,
        link: &'a crate::Link<'_>,
        reader: impl embedded_io_async::Read,
        writer: impl embedded_io_async::Write,
    ) -> Error {
        let mut carrying = core::pin::pin!(link.carry(reader, writer));
        poll_fn(|context| {
            let Poll::Pending = carrying.as_mut().poll(context);
            self.turn(context.waker(), |registry| link.serve(registry))
        })
        .await
    }

    /// Runs `first` and what is due, and has `waker` woken when there is more.
    fn turn(&self, waker: &Waker, first: impl FnOnce(&mut Registry<'a>)) -> Poll<Error> {
        // Before anything is looked at, so that a wake during this turn brings another.
        let own = Some(waker.clone());
        critical_section::with(|section| SLEEPER.borrow(section).replace(own));
        let timeout = self.borrow().and_then(|mut registry| {
            first(&mut registry);
            registry.dispatch().map(|()| registry.timeout_micros())
        });
        match timeout {
            Err(error) => return Poll::Ready(error),
            Ok(None) => {}
            Ok(Some(0)) => waker.wake_by_ref(),
            Ok(Some(micros)) => {
                let at = embassy_time_driver::now().saturating_add(ticks(micros));
                embassy_time_driver::schedule_wake(at, waker);
            }
        }
        Poll::Pending
    }
}
