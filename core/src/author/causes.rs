//! The errors of `std` and of other crates as failures, with their chains of causes.
#![deny(unsafe_code)]

use super::failure::Failure;
use alloc::boxed::Box;
use alloc::string::{String, ToString};
use core::error::Error;

/// A result in which `?` takes any error, text or [`Failure`]. It needs the feature `std`.
///
/// A function, a hook or a constructor may return it, and `?` turns it into a plain
/// [`Result`](crate::Result). The caller reads each cause in turn: `no port: Permission denied`.
pub type AnyResult<T = ()> = Result<T, Box<dyn Error + Send + Sync>>;

fn chain(error: &(dyn Error + 'static)) -> Failure {
    /// No message has room for more, and a chain may be a circle.
    const MAX_CAUSES: usize = 256;
    if let Some(failure) = error.downcast_ref::<Failure>() {
        return failure.clone();
    }
    let mut text = error.to_string();
    for cause in core::iter::successors(error.source(), |&cause| cause.source()).take(MAX_CAUSES) {
        let cause = cause.to_string();
        // Some errors print their cause themselves.
        if !text.ends_with(&cause) {
            text = text + ": " + &cause;
        }
    }
    Failure::owning(
        error
            .downcast_ref::<crate::Error>()
            .map_or(0, crate::Error::code),
        text,
    )
}

impl From<Box<dyn Error + Send + Sync>> for Failure {
    fn from(error: Box<dyn Error + Send + Sync>) -> Self {
        chain(&*error)
    }
}

impl From<Box<dyn Error>> for Failure {
    fn from(error: Box<dyn Error>) -> Self {
        chain(&*error)
    }
}

impl From<std::io::Error> for Failure {
    fn from(error: std::io::Error) -> Self {
        chain(&error)
    }
}

impl From<String> for Failure {
    fn from(message: String) -> Self {
        Self::owning(0, message)
    }
}
