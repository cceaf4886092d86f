//! One key of the configuration with its value, and the checks on the host's own keys.

use super::setting::{MAX_VALUE, parse_bool, parse_int, parse_seconds};
use super::signature::Signature;
use super::version;
use crate::error::Error;
use crate::fault::{Outcome, Subject, fault};
use crate::text::{cut, is_name, same, trim};
use core::fmt;

/// The longest key, in bytes.
pub(crate) const MAX_KEY: usize = 255;
/// The longest `start_timeout`, in seconds.
const DAY: i64 = 86_400;

/// `stop_timeout` where it is not set, in milliseconds.
#[doc(hidden)]
pub const DEFAULT_STOP_TIMEOUT: u32 = 30_000;

/// The keys that belong to the host and not to a module.
pub const HOST_KEYS: &[&str] = &[
    "extension",
    "extension_dir",
    "deps_dir",
    "conf_dir",
    "required",
    "allow_override",
    "class_kind",
    "logger",
    "shared_symbols",
    "trusted_key",
    "min_version",
    "sealed",
    "state_dir",
    "start_timeout",
];

/// Further keys of the host. They count only before a file's first section, so they hide no setting.
pub(crate) const LEADING_KEYS: &[&str] = &[
    "settle_time",
    "stop_timeout",
    "slow_call",
    "call_timeout",
    "isolate",
    "runner",
    "access",
    "install_dir",
    "log_limit",
];

/// Starts the key of what a reader of files has to say about them. No file can hold such a key.
pub(crate) const REMARK: char = ';';

/// Who set a value. A later variant wins over an earlier one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Rank {
    /// The module's declaration.
    Default,
    /// A configuration file.
    File,
    /// The command `save`.
    Saved,
    /// [`Registry::configure`](crate::Registry::configure), or `-d`.
    Host,
    /// [`Registry::set`](crate::Registry::set).
    Runtime,
    /// [`Session::set_for_request`](crate::Session::set_for_request).
    Request,
}

/// One key with its value. `Display` gives its source, such as `board.ini:12`.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Assignment<'r> {
    /// A host key, `module.setting`, `instance.setting`, or `:instance`.
    pub key: &'r str,
    /// The value as it was typed. It is not masked.
    pub value: &'r str,
    /// Who set it.
    pub rank: Rank,
    /// The file, for [`Rank::File`].
    pub file: &'r str,
    /// The line in that file.
    pub line: u32,
}

impl<'r> Assignment<'r> {
    pub(crate) fn new(key: &'r str, value: &'r str, rank: Rank) -> Self {
        Self {
            key,
            value,
            rank,
            file: "",
            line: 0,
        }
    }

    /// `error`, led by the file and line if there are any.
    pub fn locate(&self, error: &Error) -> Error {
        if self.rank == Rank::File {
            error.within(self)
        } else {
            error.clone()
        }
    }

    /// The name of the instance that it declares.
    pub(crate) fn instance(&self) -> Option<&'r str> {
        self.key.strip_prefix(':')
    }

    /// Refuses what no module could accept, and bad values of the host's own keys.
    pub(crate) fn validate(&self) -> Outcome<'r> {
        let Self { key, value, .. } = *self;
        let is_floor = || {
            let (name, least) = cut(value, b' ');
            !name.is_empty() && version::is_valid(trim(least))
        };
        let is_method = || {
            let (kind, method) = cut(value, b'.');
            is_name(kind) && Signature::parse(method).is_some()
        };
        let is_time_limit = ["stop_timeout", "slow_call", "call_timeout"]
            .iter()
            .any(|limit| same(key, limit));
        let expected = if value.len() > MAX_VALUE || key.len() > MAX_KEY {
            "a key of at most 255 bytes and a value of at most 4096"
        } else if key.bytes().chain(value.bytes()).any(|byte| byte == 0) {
            "no NUL byte"
        } else if same(key, "sealed") && parse_bool(value).is_none() {
            "On or Off"
        } else if same(key, "start_timeout") && !matches!(parse_int(value), Some(0..=DAY)) {
            "seconds, from 0 to 86400"
        } else if same(key, "settle_time") && !matches!(parse_int(value), Some(1..=DAY)) {
            "seconds, from 1 to 86400"
        } else if same(key, "log_limit") && !matches!(parse_int(value), Some(0..=0xffff_ffff)) {
            "lines in ten seconds, or 0 for no limit"
        } else if is_time_limit && parse_seconds(value).is_none() {
            "seconds, such as 30 or 0.5, up to 86400"
        } else if same(key, "min_version") && !is_floor() {
            "NAME VERSION"
        } else if same(key, "class_kind") && !is_method() {
            "KIND.SIGNATURE, such as sensor.read() -> d"
        } else {
            return Ok(());
        };
        Err(fault!(
            Setting,
            "{}: expected {}",
            key.get(..MAX_KEY).unwrap_or(key),
            expected
        ))
    }
}

impl fmt::Display for Assignment<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (file, line) = (
            Subject::Text(self.file),
            Subject::Number(self.line as usize),
        );
        f.write_str(match self.rank {
            Rank::Default => "default",
            Rank::File => return write!(f, "{file}:{line}"),
            Rank::Saved => "saved",
            Rank::Host => "host",
            Rank::Runtime => "run time",
            Rank::Request => "this request",
        })
    }
}
