//! The states of a module.

use core::fmt;

/// Where a module is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum State {
    /// Known, and waiting for a start.
    Pending = 0,
    /// Its start-up hooks are running.
    Starting = 1,
    /// It can be called.
    Running = 2,
    /// Its closing hooks are running.
    Stopping = 3,
    /// Its closing hooks have run.
    Stopped = 4,
    /// It was refused, or a step of its start failed.
    Failed = 5,
    /// A module that it needs is not running.
    Skipped = 6,
    /// It crashed or hung earlier.
    Quarantined = 7,
}

impl State {
    pub(crate) fn is_failure(self) -> bool {
        matches!(self, Self::Failed | Self::Skipped | Self::Quarantined)
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Pending => "pending",
            Self::Starting => "starting",
            Self::Running => "running",
            Self::Stopping => "stopping",
            Self::Stopped => "stopped",
            Self::Failed => "failed",
            Self::Skipped => "skipped",
            Self::Quarantined => "quarantined",
        })
    }
}

/// Hears a module's name, its new state, and the reason if that state is a failure.
pub type Observer<'a> = &'a dyn Fn(&str, State, &str);
