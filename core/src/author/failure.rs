//! How a module's callbacks fail.

use crate::declare::abi;
use crate::error::ErrorKind;

/// Why a callback failed: a status code and a message.
///
/// Text converts into one, so `Err("no such pin".into())` and `ok_or("no such pin")?` work.
/// [`Setup::fail`](crate::Setup::fail) makes one with a formatted message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Failure {
    pub(crate) code: i32,
    /// Empty when the host already has the message.
    pub(crate) message: &'static str,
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
            message,
        }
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

impl From<&'static str> for Failure {
    fn from(message: &'static str) -> Self {
        Self::new(0, message)
    }
}

pub(crate) fn check(status: i32) -> Result {
    if status == 0 {
        Ok(())
    } else {
        Err(Failure {
            code: status,
            message: "",
        })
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
