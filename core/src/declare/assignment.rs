//! One key of the configuration, with its value and its source.

use super::key::Info;
use super::setting::{MAX_VALUE, Setting};
use super::version;
use crate::error::Error;
use crate::fault::{Fault, Outcome, Subject, fault};
use core::fmt;

/// The longest key, in bytes.
pub(crate) const MAX_KEY: usize = 255;

/// Starts the key of what a reader of files has to say about them. No file can hold such a key.
pub(crate) const REMARK: char = ';';

/// `text` if it can stand for a version in a saved value. A slash tells a file from that. Without an
/// operating system there are no releases to go back to, so no flash is spent on them.
#[inline(always)]
pub(crate) fn saved_for(text: &str) -> &str {
    match cfg!(target_os = "none") || text.bytes().any(|byte| byte == b'/') {
        true => "",
        false => text,
    }
}

/// Who set a value. A later variant wins over an earlier one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Rank {
    /// The module's declaration.
    Default,
    /// An installed release's own settings.
    Release,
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
    /// The file, for [`Rank::File`] and [`Rank::Release`]. For [`Rank::Saved`] it may be the version of the
    /// add-on that took the value.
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

    pub(crate) fn default_of(setting: &Setting<'r>) -> Self {
        Self::new(setting.name, setting.default, Rank::Default)
    }

    /// `error`, led by the file and line if there are any.
    pub fn locate(&self, error: &Error) -> Error {
        if self.is_from_file() {
            error.within(self)
        } else {
            error.clone()
        }
    }

    /// The version that a saved value was saved for, or nothing if it is for every version.
    pub(crate) fn saved_for(&self) -> &'r str {
        saved_for(self.file)
    }

    /// Whether this is a saved value that `version` may see: one that no later version has taken.
    pub(crate) fn is_saved_up_to(&self, version: &str) -> bool {
        let own = self.saved_for();
        self.rank == Rank::Saved && (own.is_empty() || version::compare(own, version).is_le())
    }

    /// Whether this is a saved value that gives way to one which is saved for `version`.
    pub(crate) fn is_saved_from(&self, version: &str) -> bool {
        let own = self.saved_for();
        self.rank == Rank::Saved
            && (saved_for(version).is_empty()
                || !own.is_empty() && version::compare(own, version).is_ge())
    }

    pub(crate) fn is_from_file(&self) -> bool {
        matches!(self.rank, Rank::Release | Rank::File)
    }

    /// The name of the instance that it declares.
    pub(crate) fn instance(&self) -> Option<&'r str> {
        self.key.strip_prefix(':')
    }

    /// Refuses what no key could accept.
    pub(crate) fn validate(&self) -> Outcome<'r> {
        let Self { key, value, .. } = *self;
        if value.len() > MAX_VALUE || key.len() > MAX_KEY {
            Err(self.expected("a key of at most 255 bytes and a value of at most 4096"))
        } else if key.bytes().chain(value.bytes()).any(|byte| byte == 0) {
            Err(self.expected("no NUL byte"))
        } else {
            Ok(())
        }
    }

    /// Refuses a value that is not of the host key's type.
    pub(crate) fn validate_as(&self, key: &Info) -> Outcome<'r> {
        match (key.syntax.accepts)(self.value) {
            true => Ok(()),
            false => Err(self.expected(key.syntax.expected)),
        }
    }

    /// Checks that the value is of the host key's type.
    ///
    /// # Errors
    /// `Setting` if it is not. The message says where the value stands, and what was expected.
    pub fn check_as(&self, key: &Info) -> Result<(), Error> {
        self.validate_as(key)
            .map_err(|fault| self.locate(&fault.into()))
    }

    fn expected(&self, form: &'static str) -> Fault<'r> {
        let key = self.key.get(..MAX_KEY).unwrap_or(self.key);
        fault!(BadValue, key, form)
    }
}

impl fmt::Display for Assignment<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let file = Subject::Text(self.file);
        let line = Subject::Number(self.line as usize);
        f.write_str(match self.rank {
            Rank::Default => "default",
            Rank::Release | Rank::File => return write!(f, "{file}:{line}"),
            Rank::Saved => "saved",
            Rank::Host => "host",
            Rank::Runtime => "run time",
            Rank::Request => "this request",
        })
    }
}
