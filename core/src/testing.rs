//! A harness for testing one module in a plain `cargo test`.
//!
//! ```
//! use modreg::Context;
//!
//! fn hello(cx: &Context<Greeter>) -> i64 {
//!     cx.log(modreg::Level::Info, "called");
//!     cx.settings().times.get()
//! }
//!
//! modreg::module! {
//!     pub Greeter {
//!         name: "greeter",
//!         version: "1.0.0",
//!         settings: { times: int(1, 9) = "1" },
//!         functions: { hello(cx) },
//!     }
//! }
//!
//! modreg::testing::run(&[modreg::entry!(Greeter)], &[("greeter.times", "3")], |test| {
//!     assert_eq!(test.call("greeter.hello", &[], &mut [])?.as_int(), Some(3));
//!     assert_eq!(test.take_log().as_str(), "info: greeter: called\n");
//!     Ok(())
//! })?;
//! # Ok::<(), modreg::Error>(())
//! ```
#![cfg(target_has_atomic = "8")]

use crate::code::entry::Entry;
use crate::error::Error;
use crate::host::registry::Registry;
use crate::host::storage::Storage;
use crate::platform::Platform;
use core::cell::{Cell, UnsafeCell};
use core::fmt::Write;
use core::sync::atomic::{AtomicBool, Ordering};
use core::time::Duration;

/// Lines of the form `level: module: message`.
pub type LogText = heapless::String<16_384>;

/// A log sink must be `Sync`, and `core` has no mutex.
#[derive(Default)]
struct Recorder(AtomicBool, UnsafeCell<LogText>);

#[allow(unsafe_code)]
// SAFETY: the flag is a lock around the text.
unsafe impl Sync for Recorder {}

impl Recorder {
    #[allow(unsafe_code)]
    fn with(&self, change: impl FnOnce(&mut LogText)) {
        while self.0.swap(true, Ordering::Acquire) {
            core::hint::spin_loop();
        }
        // SAFETY: this thread holds the lock.
        change(unsafe { &mut *self.1.get() });
        self.0.store(false, Ordering::Release);
    }
}

struct Clock(Cell<u64>);

impl Platform for Clock {
    fn now(&self) -> u64 {
        self.0.get()
    }

    /// A wait takes no real time. With no timer to wait for, it could never end.
    fn wait(&self, timeout: Option<Duration>) -> bool {
        timeout
            .inspect(|time| {
                self.0
                    .update(|now| now.saturating_add(time.as_micros() as u64))
            })
            .is_some()
    }
}

/// A started registry with a recorded log and a clock that moves only when told to, or while a
/// call waits for a deferred function.
pub struct Harness<'a> {
    registry: Registry<'a>,
    log: &'a Recorder,
    clock: &'a Clock,
}

/// Starts the modules with the given keys and values, runs `test`, and stops them.
///
/// Any problem of the start, such as a bad or unknown setting, is returned as the error.
pub fn run<T>(
    modules: &[Entry<'static>],
    config: &[(&str, &str)],
    test: impl FnOnce(&mut Harness<'_>) -> Result<T, Error>,
) -> Result<T, Error> {
    let (log, clock) = (Recorder::default(), Clock(Cell::new(0)));
    let sink = |level, module: &str, message: &dyn core::fmt::Display| {
        let mut line = LogText::new();
        let mut fits = writeln!(line, "{level}: {module}: {message}").is_ok();
        log.with(|text| fits &= text.push_str(&line).is_ok());
        assert!(fits, "the test's log is full: call take_log more often");
    };
    let mut storage = Storage::<16, 512, 131_072, 64, 64>::new();
    let mut registry = Registry::new(&mut storage);
    registry.set_log(&sink);
    registry.set_platform(&clock);
    config
        .iter()
        .try_for_each(|(key, value)| registry.configure(key, value))?;
    modules.iter().try_for_each(|entry| registry.add(*entry))?;
    let mut first = None;
    registry.start_with(
        &[],
        Some(&mut |problem| _ = first.get_or_insert_with(|| problem.clone())),
    )?;
    first.map_or_else(
        || {
            test(&mut Harness {
                registry,
                log: &log,
                clock: &clock,
            })
        },
        Err,
    )
}

impl Harness<'_> {
    /// What was logged since the last time.
    pub fn take_log(&self) -> LogText {
        let mut taken = LogText::new();
        self.log.with(|text| core::mem::swap(text, &mut taken));
        taken
    }

    /// The time on the clock, which starts at zero.
    pub fn now(&self) -> Duration {
        Duration::from_micros(self.clock.0.get())
    }

    /// Moves the clock on in one step, and runs the timers that are then due.
    pub fn advance(&self, time: Duration) -> Result<(), Error> {
        self.clock
            .0
            .set(self.clock.0.get().saturating_add(time.as_micros() as u64));
        self.registry.dispatch()
    }
}

impl<'a> core::ops::Deref for Harness<'a> {
    type Target = Registry<'a>;

    fn deref(&self) -> &Registry<'a> {
        &self.registry
    }
}

impl<'a> core::ops::DerefMut for Harness<'a> {
    fn deref_mut(&mut self) -> &mut Registry<'a> {
        &mut self.registry
    }
}
