//! Timing each callback, logging those that hold the loop, limiting what modules log, and keeping what `stats` and `log` show.

use super::accounts::{Accounts, Losses};
use super::tally::Tally;
use super::{current, deadline};
use crate::keys;
use crate::log::{levels, recent::Recent};
use crate::sys::clock;
use core::cell::{Cell, Ref, RefCell};
use core::fmt::Display;
use core::time::Duration;
use modreg::keys::STOP_TIMEOUT;
use modreg::text::Show;
use modreg::{Config, Error, Monitor, Running, error};
use modreg::{Level, Session};

/// One module is logged at most once in so many microseconds.
const QUIET_TIME: u64 = 60_000_000;
/// How many modules may be in their quiet time at once.
const MAX_OFFENDERS: usize = 16;

#[derive(Clone, Copy, Default)]
struct Offender {
    /// A hash of its name.
    module: u32,
    quiet_until: u64,
    unlogged: u32,
}

/// The [`Monitor`] that applies `slow_call`, `call_timeout` and `log_limit`. Hand it to `Registry::set_monitor`
/// before any module starts. It also counts the calls between modules, and keeps the last lines of the log.
///
/// With `call_timeout` set it starts a thread, which sleeps while no callback runs. After
/// `Loader::watch_crashes`, a hang is struck like a crash.
pub struct Timekeeper {
    /// In microseconds, or zero.
    slow_call: Cell<u64>,
    /// The time that the current callback has spent in others which were found slow themselves.
    excused: Cell<u64>,
    offenders: [Cell<Offender>; MAX_OFFENDERS],
    /// The time that the current callback has spent in any others.
    nested: Cell<u64>,
    log_limit: Cell<u32>,
    accounts: Accounts,
    calls: RefCell<Tally>,
    recent: Recent,
}

impl Timekeeper {
    /// The process's one timekeeper.
    ///
    /// # Errors
    /// `Busy` if it has been taken before.
    pub fn take() -> Result<&'static Self, Error> {
        const NOBODY: Offender = Offender {
            module: 0,
            quiet_until: 0,
            unlogged: 0,
        };
        let own = crate::once!(
            Timekeeper = Timekeeper {
                slow_call: Cell::new(0),
                excused: Cell::new(0),
                nested: Cell::new(0),
                log_limit: Cell::new(0),
                accounts: Accounts::new(),
                calls: RefCell::new(Tally::new()),
                recent: Recent::new(),
                offenders: [const { Cell::new(NOBODY) }; MAX_OFFENDERS],
            }
        );
        own.map(|own| &*own).ok_or_else(|| {
            error!(
                Busy,
                "calls are watched already: a process has one timekeeper"
            )
        })
    }

    /// How long the module's callbacks have held the registry's thread, without the others that they called.
    pub fn time_in(&self, module: &str) -> Duration {
        Duration::from_micros(self.accounts.charge(module, 0))
    }

    #[doc(hidden)]
    pub fn losses(&self, module: &str) -> Losses {
        self.accounts.lose_events(module, 0)
    }

    /// The calls that modules have made.
    #[doc(hidden)]
    pub fn calls(&self) -> Ref<'_, Tally> {
        self.calls.borrow()
    }

    #[doc(hidden)]
    pub fn recent(&self) -> &Recent {
        &self.recent
    }

    /// Logs how many lines `log_limit` has dropped, once its ten seconds are over or with `at_once`.
    /// The next callback does so too. Gives how long it is until there is more to tell.
    pub fn report(&self, session: &Session<'_>, at_once: bool) -> Option<Duration> {
        let now = self.accounts.due().map(|_| clock::monotonic())?;
        self.accounts
            .report(if at_once { u64::MAX } else { now }, &|text| {
                session.log(Level::Warning, "modreg", text)
            });
        self.accounts
            .due()
            .map(|due| Duration::from_micros(due.saturating_sub(now)))
    }

    /// Gives how many of the module's slow callbacks went unlogged, if this one is to be logged.
    fn admit(&self, module: &str, now: u64) -> Option<u32> {
        let module = modreg::text::hash(module);
        let own = self
            .offenders
            .iter()
            .find(|offender| offender.get().module == module);
        let place = own.or_else(|| {
            self.offenders
                .iter()
                .min_by_key(|offender| offender.get().quiet_until)
        })?;
        let last = place.get();
        if now < last.quiet_until {
            own?.set(Offender {
                unlogged: last.unlogged.saturating_add(1),
                ..last
            });
            return None;
        }
        place.set(Offender {
            module,
            quiet_until: now + QUIET_TIME,
            unlogged: 0,
        });
        Some(own.map_or(0, |_| last.unlogged))
    }
}

impl Monitor for Timekeeper {
    fn around(&self, callback: &Running<'_>, run: &mut dyn FnMut(), warn: &dyn Fn(&dyn Display)) {
        let start = clock::monotonic();
        let outer_excused = self.excused.take();
        let outer_nested = self.nested.take();
        self.accounts.report(start, warn);
        current::within(callback, start, &mut || {
            deadline::on_callback();
            run();
        });
        let end = clock::monotonic();
        let excused = self.excused.get();
        self.accounts.charge(
            callback.module,
            (end - start).saturating_sub(self.nested.replace(outer_nested + end - start)),
        );
        let is_slow = self.slow_call.get() != 0 && end - start - excused > self.slow_call.get();
        self.excused
            .set(outer_excused + if is_slow { end - start } else { excused });
        if let Some(unlogged) = is_slow.then(|| self.admit(callback.module, end)).flatten() {
            let more = Show(|f: &mut core::fmt::Formatter<'_>| match unlogged {
                0 => Ok(()),
                _ => write!(
                    f,
                    " ({unlogged} more of its slow callbacks were not logged)"
                ),
            });
            let name = deadline::name(callback);
            let millis = (end - start) / 1000;
            warn(&format_args!(
                "{name} held the loop for {millis} ms, which is over slow_call{more}"
            ));
            // The logger's own time is nobody's fault.
            self.excused
                .update(|_| outer_excused + clock::monotonic() - start);
        }
    }

    fn may_log(&self, module: &str, level: Level) -> bool {
        levels::of(module.as_bytes()).is_none_or(|least| level <= least)
            && self
                .accounts
                .admit(module, level, clock::monotonic(), self.log_limit.get())
    }

    fn logged(&self, level: Level, source: &str, message: &dyn Display) {
        if levels::shows(level, source) {
            self.recent.add(clock::monotonic(), level, source, message);
        }
    }

    fn call_began(&self, name: &str) -> u64 {
        self.calls
            .try_borrow_mut()
            .map_or(0, |mut calls| calls.begin(name))
    }

    fn call_ended(&self, mark: u64, has_failed: bool) {
        if let Ok(mut calls) = self.calls.try_borrow_mut() {
            calls.end(mark, has_failed);
        }
    }

    fn events_lost(&self, module: &str, count: u32) {
        self.accounts.lose_events(module, count.into());
    }

    fn configure(&self, config: Config<'_>) {
        config.keys().declare(&keys::TABLE);
        self.log_limit.set(config.value(&keys::LOG_LIMIT));
        self.slow_call
            .set(u64::from(config.value(&keys::SLOW_CALL)) * 1000);
        deadline::set_limits(
            config.value(&keys::CALL_TIMEOUT),
            config.value(&STOP_TIMEOUT),
        );
    }
}
