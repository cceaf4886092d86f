//! An author's own structs and enums, through serde and in the shape of JSON.
//!
//! This does without `serde_json`. That crate adds impls such as `u32: PartialEq<Value>`, which
//! break type inference in every crate that depends on this one, once any of them turns the feature on.

mod read;
mod write;

use super::convert::FromValue;
use super::failure::Result;
use super::param::converted;
use super::scope::TypeLetter;
use crate::declare::value::Value;
use crate::error;
use crate::error::Error;
use serde::de::DeserializeOwned;

/// A parameter or result of any type that serde can read or write. It needs the feature `serde`.
///
/// It has the shape that `serde_json` gives it. So a double that is not finite is written as null,
/// and text must be UTF-8. A field that is wrong, missing or unknown is named in the error.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Serde<T>(pub T);

impl<T> core::ops::Deref for Serde<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<'a, T: DeserializeOwned> FromValue<'a> for Serde<T> {
    const LETTER: TypeLetter = ("z", "");

    fn from_value(value: Value<'a>) -> Result<Self, Error> {
        let mut unknown = None;
        let mut note_unknown = |path: serde_ignored::Path<'_>| {
            unknown.get_or_insert(error!(Arguments, "unknown field `{path}`"));
        };
        let reader = serde_ignored::Deserializer::new(read::Reader(value), &mut note_unknown);
        let read = serde_path_to_error::deserialize(reader);
        // A misspelt field is also a missing one, and its spelling says more.
        match unknown {
            Some(error) => Err(error),
            None => read
                .map(Serde)
                .map_err(|error| error!(Arguments, "{error}")),
        }
    }
}

converted!([T: DeserializeOwned] Serde<T>);
