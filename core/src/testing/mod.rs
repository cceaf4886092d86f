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

mod clock;
mod folders;
#[cfg(all(feature = "std", target_os = "linux"))]
mod system;

use crate::code::entry::Entry;
use crate::declare::{handle::Ticket, recipient::Recipient, topic::Subscriber, value::Value};
use crate::error::Error;
use crate::host::parts::Parts;
use crate::host::registry::Registry;
use crate::host::storage::Storage;
use crate::platform::Platform;
use clock::Clock;
use core::cell::UnsafeCell;
use core::fmt::Write;
use core::sync::atomic::{AtomicBool, Ordering};
use core::time::Duration;
pub use folders::Files;
use folders::TestFolders;

/// Recorded lines. Those of the log have the form `level: module: message`.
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

    fn add(&self, message: core::fmt::Arguments<'_>) {
        let mut line = LogText::new();
        let mut fits = writeln!(line, "{message}").is_ok();
        self.with(|text| fits &= text.push_str(&line).is_ok());
        assert!(fits, "the test's record is full: take it more often");
    }

    fn take(&self) -> LogText {
        let mut taken = LogText::new();
        self.with(|text| core::mem::swap(text, &mut taken));
        taken
    }
}

#[derive(Default)]
struct Heard {
    events: Recorder,
    outcomes: Recorder,
}

impl Subscriber for Heard {
    fn hear(&self, topic: &str, value: Value<'_>) {
        self.events.add(format_args!("{topic} {value}"));
    }
}

impl Recipient for Heard {
    fn receive(&self, _: Ticket, outcome: Result<Value<'_>, &Error>) {
        match outcome {
            Ok(value) => self.outcomes.add(format_args!("{value}")),
            Err(error) => self.outcomes.add(format_args!("{error:?}")),
        }
    }
}

/// A started registry with a recorded log and a clock that moves only when told to, or while a
/// call waits for a deferred function. With the feature `std`, other threads can wake a future, and
/// the clock keeps real time while a call waits for a closure of `blocking`.
pub struct Harness<'a> {
    registry: Registry<'a>,
    log: &'a Recorder,
    clock: &'a Clock,
    heard: &'a Heard,
}

/// Starts the modules with the given keys and values, runs `test`, and stops them.
///
/// # Errors
/// Any problem of the start, such as a bad or unknown setting, or the error of `test`.
pub fn run<T>(
    modules: &[Entry<'static>],
    config: &[(&str, &str)],
    test: impl FnOnce(&mut Harness<'_>) -> Result<T, Error>,
) -> Result<T, Error> {
    run_with_files(modules, config, &[], test)
}

/// Like [`run`], and says which folders the modules find.
///
/// # Errors
/// Any problem of the start, or the error of `test`.
pub fn run_with_files<T>(
    modules: &[Entry<'static>],
    config: &[(&str, &str)],
    files: &[Files<'_>],
    test: impl FnOnce(&mut Harness<'_>) -> Result<T, Error>,
) -> Result<T, Error> {
    start_and_run(modules, config, files, |_| Ok(()), test)
}

/// Like [`run`]. `prepare` runs before the start, for example to [give](Registry::give) a mock.
///
/// # Errors
/// Those of `prepare`, of the start, and of `test`.
pub fn run_with<T>(
    modules: &[Entry<'static>],
    config: &[(&str, &str)],
    prepare: impl FnOnce(&mut Registry<'_>) -> Result<(), Error>,
    test: impl FnOnce(&mut Harness<'_>) -> Result<T, Error>,
) -> Result<T, Error> {
    start_and_run(modules, config, &[], prepare, test)
}

fn start_and_run<T>(
    modules: &[Entry<'static>],
    config: &[(&str, &str)],
    files: &[Files<'_>],
    prepare: impl FnOnce(&mut Registry<'_>) -> Result<(), Error>,
    test: impl FnOnce(&mut Harness<'_>) -> Result<T, Error>,
) -> Result<T, Error> {
    #[cfg(all(feature = "std", target_os = "linux"))]
    system::lend();
    let folders = TestFolders::new(files);
    let log = Recorder::default();
    let clock = Clock::default();
    let heard = Heard::default();
    let sink = |level, module: &str, message: &dyn core::fmt::Display| {
        log.add(format_args!("{level}: {module}: {message}"))
    };
    let mut storage = Storage::<16, 512, 131_072, 64, 64>::new();
    Registry::lend(&mut storage, &Parts::ALL, |mut registry| {
        registry.set_log(&sink);
        registry.set_platform(&clock);
        registry.set_folders(&folders);
        for (key, value) in config {
            registry.configure(key, value)?;
        }
        for entry in modules {
            registry.add(*entry)?;
        }
        prepare(&mut registry)?;
        let mut first_problem = Ok(());
        registry.start_with(
            &[],
            Some(&mut |problem| first_problem = first_problem.clone().and(Err(problem.clone()))),
        )?;
        first_problem?;
        test(&mut Harness {
            registry,
            log: &log,
            clock: &clock,
            heard: &heard,
        })
    })
}

impl Harness<'_> {
    /// What was logged since the last time.
    pub fn take_log(&self) -> LogText {
        self.log.take()
    }

    /// Records the events of a topic, or with a final `*` of all that start so.
    ///
    /// # Errors
    /// `Arguments` for a malformed pattern, and `Full` if the table of listeners or the arena has
    /// no room.
    pub fn record_events(&self, pattern: &str) -> Result<(), Error> {
        self.registry.subscribe(pattern, self.heard).map(drop)
    }

    /// The recorded events since the last time, a line of `topic value` each.
    pub fn take_events(&self) -> LogText {
        self.heard.events.take()
    }

    /// Starts a call, deferred or not, and runs it until it waits. [`Harness::take_outcomes`] has its end.
    ///
    /// # Errors
    /// As for `Session::start_call`. The function's own failure is an outcome, and no error here.
    pub fn begin_call(&self, name: &str, args: &[Value<'_>]) -> Result<Ticket, Error> {
        let ticket = self.registry.start_call(name, args, None, self.heard)?;
        self.run_for(Duration::ZERO).map(|()| ticket)
    }

    /// A line for each begun call that has ended since the last time: its result, or `Kind: message`.
    pub fn take_outcomes(&self) -> LogText {
        self.heard.outcomes.take()
    }

    /// Asks a module's `health` hook, and gives it up to five seconds on the clock.
    ///
    /// # Errors
    /// The hook's failure, `TimedOut`, or the reason why the module does not run.
    pub fn health(&self, module: &str) -> Result<(), Error> {
        self.registry.ask_health(module, Duration::from_secs(5))?;
        loop {
            self.registry.dispatch()?;
            let health = self.registry.module(module)?.health();
            if let Some(verdict) = health.verdict.filter(|_| !health.is_pending) {
                return verdict;
            }
            self.clock.wait(self.registry.timeout());
        }
    }

    /// The time on the clock, which starts at zero.
    pub fn now(&self) -> Duration {
        Duration::from_micros(self.clock.now())
    }

    /// Moves the clock on in one step, and runs the timers that are then due.
    ///
    /// # Errors
    /// `Busy` inside a call. The failure of a timer or task is only logged.
    pub fn advance(&self, time: Duration) -> Result<(), Error> {
        self.clock.advance(time);
        self.registry.dispatch()
    }

    /// Moves the clock on from timer to timer, so that each runs at its own time.
    ///
    /// Panics if the modules never come to rest at one instant.
    ///
    /// # Errors
    /// As for `Harness::advance`.
    pub fn run_for(&self, time: Duration) -> Result<(), Error> {
        const MAX_ROUNDS: u32 = 100_000;
        let mut left = time;
        let mut rounds = 0;
        self.registry.dispatch()?;
        while let Some(step) = self.registry.timeout().filter(|&step| step <= left) {
            (left, rounds) = (left - step, if step.is_zero() { rounds + 1 } else { 0 });
            assert!(
                rounds < MAX_ROUNDS,
                "a task or timer keeps running without any time passing"
            );
            self.advance(step)?;
        }
        self.advance(left)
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
