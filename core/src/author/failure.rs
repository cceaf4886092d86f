//! How a module's callbacks fail.

use crate::declare::abi;
use crate::error::ErrorKind;
use core::fmt;

/// Why a callback failed: a status code and a message.
///
/// Text converts into one, so `Err("no such pin".into())` and `ok_or("no such pin")?` work.
/// [`Setup::fail`](crate::Setup::fail) makes one with a formatted message. With the feature `std`, a
/// `String`, an I/O error and the error of an `AnyResult` convert too. Return such a failure before 64
/// more are made, or it loses its message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Failure {
    pub(crate) code: i32,
    /// Empty when the host already has the message.
    pub(crate) message: &'static str,
    /// Stands for a message that was made at run time.
    #[cfg(feature = "std")]
    pub(crate) ticket: Option<core::num::NonZeroU32>,
}

/// What callbacks and services return.
pub type Result<T = (), E = Failure> = core::result::Result<T, E>;

impl Failure {
    /// A failure with a code of the module's own, which should be positive.
    pub const fn new(code: i32, message: &'static str) -> Self {
        Self {
            code: if code == 0 || code == abi::RESERVED_STATUS {
                ErrorKind::Failed as i32
            } else {
                code
            },
            ..Self::told(0, message)
        }
    }

    const fn told(code: i32, message: &'static str) -> Self {
        Self {
            code,
            message,
            #[cfg(feature = "std")]
            ticket: None,
        }
    }

    /// One whose message the host has.
    pub(crate) const fn of_host(code: i32) -> Self {
        Self::told(code, "")
    }

    pub(crate) fn with_message<T>(&self, read: impl FnOnce(&str) -> T) -> T {
        #[cfg(feature = "std")]
        if let Some(message) = self.ticket.and_then(super::messages::find) {
            return read(message.as_str());
        }
        read(self.message)
    }

    /// The status code.
    pub fn code(&self) -> i32 {
        self.code
    }

    /// The kind behind the code.
    pub fn kind(&self) -> ErrorKind {
        ErrorKind::of(self.code)
    }
}

/// The message of a service's failure stays with the host: see [`Setup::last_error`](crate::Setup::last_error).
impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.with_message(|message| match message {
            "" => write!(f, "{:?}", self.kind()),
            _ => f.write_str(message),
        })
    }
}

impl core::error::Error for Failure {}

impl From<&'static str> for Failure {
    fn from(message: &'static str) -> Self {
        Self::new(0, message)
    }
}

pub(crate) fn check(status: i32) -> Result {
    if status == 0 {
        Ok(())
    } else {
        Err(Failure::of_host(status))
    }
}

pub(crate) const LEFT_OUT: Failure = Failure::new(
    ErrorKind::Unsupported as i32,
    "this host leaves that service out",
);

pub(crate) const NO_DEFERRED_CALLS: Failure = Failure::new(
    ErrorKind::Unsupported as i32,
    "needs a newer host, or one that does not leave deferred calls out",
);
