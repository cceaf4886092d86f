//! Which optional capabilities this program uses at all.
//!
//! A flag is set only by the code that a host names in order to get the capability. In a program
//! that never names it, link-time optimisation finds no store to the flag, makes it a constant, and
//! removes every branch behind it. Without that optimisation the flags cost a load each.
//!
//! A registry is a plain type in the manual, so a type parameter cannot do this job.

use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// One that is `ALWAYS` set is a constant from the start.
pub(crate) struct Flag<const ALWAYS: bool = false>(AtomicBool);

/// For what is worth leaving out of a firmware, but not worth a load on a quick path elsewhere.
type FirmwareFlag = Flag<{ cfg!(not(target_os = "none")) }>;

impl<const ALWAYS: bool> Flag<ALWAYS> {
    const fn new() -> Self {
        Self(AtomicBool::new(false))
    }

    /// Call this before any registry or worker relies on the capability. A thread that shares that
    /// registry gets it through some synchronisation, and so sees the flag too.
    #[inline(always)]
    pub(crate) fn set(&self) {
        if !ALWAYS {
            self.0.store(true, Relaxed);
        }
    }

    #[inline(always)]
    pub(crate) fn is_set(&self) -> bool {
        ALWAYS || self.0.load(Relaxed)
    }

    /// `value`, which is always `None` unless the flag is set.
    #[inline(always)]
    pub(crate) fn guard<T>(&self, value: Option<T>) -> Option<T> {
        value.filter(|_| self.is_set())
    }
}

pub(crate) static SETTINGS: Flag = Flag::new();
pub(crate) static OBJECTS: Flag = Flag::new();
pub(crate) static EVENTS: Flag = Flag::new();
pub(crate) static JOBS: Flag = Flag::new();
pub(crate) static DEFERRED: Flag = Flag::new();
pub(crate) static WIND_DOWN: Flag = Flag::new();
pub(crate) static REQUEST_SETTINGS: Flag = Flag::new();
pub(crate) static OVERRIDES: Flag = Flag::new();
pub(crate) static GIVEN: Flag = Flag::new();
pub(crate) static HINTS: Flag = Flag::new();
pub(crate) static ADDONS: Flag = Flag::new();
pub(crate) static CONFIGURATION: Flag = Flag::new();
/// The configuration may hold more than the settings that were set or saved at run time.
pub(crate) static HOST_KEYS: Flag = Flag::new();
pub(crate) static ROLLBACK: Flag = Flag::new();
pub(crate) static RECONFIGURE: Flag = Flag::new();
pub(crate) static MONITOR: Flag = Flag::new();
pub(crate) static FOLDERS: Flag = Flag::new();
pub(crate) static WORKERS: Flag = Flag::new();
pub(crate) static BACKENDS: Flag = Flag::new();
pub(crate) static REMOTE: Flag = Flag::new();
pub(crate) static RESTRICTIONS: Flag = Flag::new();

/// A built-in in Rust sets this before it calls another module by name.
pub(crate) static MODULE_CALLS: FirmwareFlag = Flag::new();
/// The same, before it binds a function or calls one that is bound.
pub(crate) static BOUND_CALLS: FirmwareFlag = Flag::new();
pub(crate) static HANDOVERS: FirmwareFlag = Flag::new();
pub(crate) static REQUESTS: FirmwareFlag = Flag::new();
