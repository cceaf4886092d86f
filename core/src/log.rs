//! Log levels and sinks.

use core::fmt::{self, Display};

/// How much a message matters. The values are those of the C ABI.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[allow(missing_docs)]
pub enum Level {
    Error = 1,
    Warning = 2,
    Info = 3,
    Debug = 4,
}

impl Level {
    /// The level nearest to a number from C.
    pub fn of(number: u32) -> Self {
        match number {
            ..=1 => Self::Error,
            2 => Self::Warning,
            3 => Self::Info,
            _ => Self::Debug,
        }
    }
}

impl Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Error => "error",
            Self::Warning => "warning",
            Self::Info => "info",
            Self::Debug => "debug",
        })
    }
}

/// Receives the level, the module (`modreg` for the registry itself) and the message, on any thread.
pub type Log<'a> = &'a (dyn Fn(Level, &str, &dyn Display) + Sync);

#[cfg(feature = "defmt")]
pub(crate) fn for_defmt(message: &dyn Display) -> impl defmt::Format {
    #[cfg(interned_wording)]
    return crate::interned::Expanded(message);
    #[cfg(not(interned_wording))]
    defmt::Display2Format(message)
}

#[cfg(feature = "defmt")]
pub(crate) fn to_defmt(level: Level, module: &str, message: &dyn Display) {
    let message = for_defmt(message);
    match level {
        Level::Error => defmt::error!("{=str}: {}", module, message),
        Level::Warning => defmt::warn!("{=str}: {}", module, message),
        Level::Info => defmt::info!("{=str}: {}", module, message),
        Level::Debug => defmt::debug!("{=str}: {}", module, message),
    }
}

#[cfg(feature = "defmt")]
impl defmt::Format for crate::error::Error {
    fn format(&self, f: defmt::Formatter<'_>) {
        defmt::Format::format(&for_defmt(self), f);
    }
}
