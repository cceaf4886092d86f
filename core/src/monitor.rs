//! Letting a host see each callback begin and end.

use crate::code::source::Source;
use crate::engine::tables::config::Config;
use core::fmt::Display;

/// The callback that a thread is inside.
#[non_exhaustive]
pub struct Running<'r> {
    /// The module's name.
    pub module: &'r str,
    /// `module.function`, `instance.method` or the name of a hook.
    pub callback: &'r str,
    /// The [`Source`]'s token, for an add-on.
    pub token: Option<u16>,
    pub(crate) source: usize,
}

impl Running<'_> {
    /// Whether the module is an add-on of `source`, and so whether the token is one of that source's.
    pub fn is_from(&self, source: *const dyn Source) -> bool {
        self.source == source.addr()
    }
}

/// Stands around every callback on the registry's thread, but for those of a bound call.
/// `modreg_dynload::Timekeeper` is one that finds slow and hanging ones.
pub trait Monitor {
    /// Calls `run`, once. `warn` writes to the registry's log.
    fn around(&self, callback: &Running<'_>, run: &mut dyn FnMut(), warn: &dyn Fn(&dyn Display));

    /// Whether a module's next line goes to the log.
    fn may_log(&self, _module: &str, _level: crate::log::Level) -> bool {
        true
    }

    /// Shows each line of the log, wherever that then goes. `source` is a module's name, or `modreg`.
    fn logged(&self, _level: crate::log::Level, _source: &str, _message: &dyn Display) {}

    /// A module calls or starts the function or method `name`. A mark other than zero comes back in
    /// [`Monitor::call_ended`].
    fn call_began(&self, _name: &str) -> u64 {
        0
    }

    /// The call that got this mark has its outcome.
    fn call_ended(&self, _mark: u64, _has_failed: bool) {}

    /// So many events for this module found no room, or were lost with its code.
    fn events_lost(&self, _module: &str, _count: u32) {}

    /// Shows the configuration, whenever that may have changed.
    fn configure(&self, _config: Config<'_>) {}
}
