//! `slow_call`: timing each callback, and logging those that hold the loop.

use super::{current, sentry};
use crate::sys::clock;
use core::cell::Cell;
use core::fmt::Display;
use modreg::text::Show;
use modreg::{Config, DEFAULT_STOP_TIMEOUT, Error, Monitor, Running, error, parse_seconds};

/// `slow_call`, in milliseconds.
const DEFAULT_SLOW_CALL: u32 = 1000;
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

/// The [`Monitor`] that applies `slow_call` and `call_timeout`. Hand it to `Registry::set_monitor`
/// before any module starts.
///
/// With `call_timeout` set it starts a thread, which sleeps while no callback runs. After
/// `Loader::watch_crashes`, a hang is struck like a crash.
pub struct Timekeeper {
    /// In microseconds, or zero.
    slow_call: Cell<u64>,
    /// The time that the current callback has spent in others which were found slow themselves.
    excused: Cell<u64>,
    offenders: [Cell<Offender>; MAX_OFFENDERS],
}

impl Timekeeper {
    /// The process's one timekeeper, the first time.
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
        let (start, outer_excused) = (clock::monotonic(), self.excused.take());
        current::within(callback, &mut || {
            sentry::rouse();
            run();
        });
        let (end, excused) = (clock::monotonic(), self.excused.get());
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
            let (name, millis) = (sentry::name(callback), (end - start) / 1000);
            warn(&format_args!(
                "{name} held the loop for {millis} ms, which is over slow_call{more}"
            ));
            // The logger's own time is nobody's fault.
            self.excused
                .update(|_| outer_excused + clock::monotonic() - start);
        }
    }

    fn configure(&self, config: Config<'_>) {
        let millis = |key, default| config.get(key).and_then(parse_seconds).unwrap_or(default);
        self.slow_call
            .set(u64::from(millis("slow_call", DEFAULT_SLOW_CALL)) * 1000);
        sentry::set_limits(
            millis("call_timeout", 0),
            millis("stop_timeout", DEFAULT_STOP_TIMEOUT),
        );
    }
}
