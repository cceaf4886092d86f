//! A registry on another processor, as this one's modules reach it.

use crate::declare::value::Value;
use crate::error::Error;
use crate::log::Level;
use core::fmt::Display;

/// Takes what this registry's modules log and emit, and the calls that they start of modules that
/// are not here. Only the registry's thread calls it, and it never calls back in.
pub trait Remote {
    /// Takes a line of the log, beside the sink.
    fn log(&self, level: Level, source: &str, message: &dyn Display);

    /// Takes an event, before its subscribers.
    fn hear(&self, topic: &str, value: Value<'_>);

    /// Takes a call. Unless this fails, the host must later give `job` to `Session::finish_remote`.
    fn start(&self, job: u64, name: &str, args: &[Value<'_>]) -> Result<(), Error>;

    /// When the host's loop must next turn, on the platform's clock.
    fn deadline(&self) -> Option<u64>;
}
