//! How a module's callbacks fail.

use crate::declare::abi;
use crate::error::ErrorKind;
use crate::marks::left_out;
use core::fmt;

/// Why a callback failed: a status code and a message.
///
/// Text converts into one, so `Err("no such pin".into())` and `ok_or("no such pin")?` work.
/// [`Setup::fail`](crate::Setup::fail) makes one with a formatted message. With the feature `std`, a
/// `String`, an I/O error and the error of an `AnyResult` convert too.
#[derive(Clone, Debug)]
pub struct Failure {
    code: i32,
    /// Empty when the host already has the message, or if it is `owned`.
    message: &'static str,
    #[cfg(feature = "std")]
    owned: Option<alloc::boxed::Box<str>>,
}

/// With or without the feature `std`, a failure has a destructor. So constant code that compiles
/// without that feature compiles with it.
impl Drop for Failure {
    #[inline(always)]
    fn drop(&mut self) {}
}

impl PartialEq for Failure {
    fn eq(&self, other: &Self) -> bool {
        (self.code, self.message()) == (other.code, other.message())
    }
}

impl Eq for Failure {}

/// What callbacks and services return.
pub type Result<T = (), E = Failure> = core::result::Result<T, E>;

impl Failure {
    /// A failure with a code of the module's own, which should be positive.
    pub const fn new(code: i32, message: &'static str) -> Self {
        let mut failure = Self::of_host(match code {
            0 | abi::RESERVED_STATUS => ErrorKind::Failed as i32,
            code => code,
        });
        failure.message = message;
        failure
    }

    /// A failure whose message the host has.
    pub(crate) const fn of_host(code: i32) -> Self {
        Self {
            code,
            message: "",
            #[cfg(feature = "std")]
            owned: None,
        }
    }

    #[cfg(feature = "std")]
    pub(super) fn owning(code: i32, message: alloc::string::String) -> Self {
        let mut failure = Self::new(code, "");
        failure.owned = Some(message.into());
        failure
    }

    /// Empty when the host already has the message.
    pub(crate) fn message(&self) -> &str {
        #[cfg(feature = "std")]
        if let Some(owned) = &self.owned {
            return owned;
        }
        self.message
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
        match self.message() {
            "" => write!(f, "{:?}", self.kind()),
            message => f.write_str(message),
        }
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

const fn unsupported(message: &'static str) -> Failure {
    Failure::new(ErrorKind::Unsupported as i32, message)
}

pub(crate) const NO_EVENTS: Failure = unsupported(left_out::EVENTS);
pub(crate) const NO_OBJECTS: Failure = unsupported(left_out::OBJECTS);
pub(crate) const NO_OVERRIDES: Failure = unsupported(left_out::OVERRIDES);
pub(crate) const NO_TASKS: Failure = unsupported(left_out::TASKS);
pub(crate) const NO_DEFERRED_CALLS: Failure = unsupported(left_out::DEFERRED);
