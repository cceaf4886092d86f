//! The host keys that this crate reads, and those that several crates above it share.

use modreg::keys::{Count, FilePath, Heads, Key, Place, Seconds, Size, Text, Type};

modreg::host_keys! {
    /// A folder whose `*.ini` files follow, in name order. It may be absent. A link in it that leads
    /// nowhere is reported, and passed over.
    CONF_DIR: FilePath = Key::new("conf_dir", Place::Anywhere);
    /// The folder for crash records, saved settings and data folders.
    STATE_DIR: FilePath = Key::new("state_dir", Place::Anywhere);
    /// The folder for installed releases.
    INSTALL_DIR: FilePath = Key::new("install_dir", Place::Top);
    /// Seconds of running after which a death is no longer early.
    SETTLE_TIME: SettleTime = Key::new("settle_time", Place::Top).default("60");
    /// Seconds for which a new release must be healthy. The default is `settle_time`.
    TRIAL_TIME: TrialTime = Key::new("trial_time", Place::Top);
    /// Seconds after which a callback is logged as slow, or 0 for never.
    SLOW_CALL: Seconds = Key::new("slow_call", Place::Top).default("1");
    /// Seconds after which a callback has hung and the process aborts, or 0 for no limit.
    CALL_TIMEOUT: Seconds = Key::new("call_timeout", Place::Top).default("0");
    /// Seconds after which a `health` hook has failed, or 0 for no limit.
    HEALTH_TIMEOUT: Seconds = Key::new("health_timeout", Place::Top).default("5");
    /// Lines that one module may log in ten seconds, or 0 for no limit.
    LOG_LIMIT: LogLimit = Key::new("log_limit", Place::Top).default("1000");
    /// What all clients of the socket together may make the host hold of long commands and unread replies, or 0 for no limit.
    CLIENT_MEMORY: Size = Key::new("client_memory", Place::Top).default("128M");
    /// Names an `[access:NAME]` section, which grants commands to clients of the socket.
    ACCESS: Text = Key::new("access", Place::Top).heads(Heads::Sections);
}

/// Whole seconds, from one to a day.
pub struct SettleTime;

impl Type for SettleTime {
    type Value<'a> = u32;
    const EXPECTED: &'static str = "seconds, from 1 to 86400";

    fn parse(text: &str) -> Option<u32> {
        Count::parse(text).filter(|seconds| (1..=86_400).contains(seconds))
    }
}

/// Seconds above zero, with up to three decimals. It reads as milliseconds.
pub struct TrialTime;

impl Type for TrialTime {
    type Value<'a> = u32;
    const EXPECTED: &'static str = "seconds above 0, such as 60 or 0.5, up to 86400";

    fn parse(text: &str) -> Option<u32> {
        Seconds::parse(text).filter(|&millis| millis > 0)
    }
}

/// A number of lines.
pub struct LogLimit;

impl Type for LogLimit {
    type Value<'a> = u32;
    const EXPECTED: &'static str = "lines in ten seconds, or 0 for no limit";

    fn parse(text: &str) -> Option<u32> {
        Count::parse(text)
    }
}
