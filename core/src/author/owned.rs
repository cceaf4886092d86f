//! Parameters and results that live on the heap.

use super::convert::{FromValue, items, readers};
use super::failure::Result;
use super::output::{Map, Output, outputs};
use super::param::converted;
use super::scope::TypeLetter;
use crate::declare::setting::parse_int;
use crate::declare::value::{Item, Value};
use crate::error;
use crate::error::Error;
use alloc::borrow::Cow;
use alloc::collections::BTreeMap;
use alloc::string::String;
use alloc::vec::Vec;

fn pair<'a, K: FromValue<'a>, T: FromValue<'a>>(item: &Item<'a>) -> Result<(K, T), Error> {
    if item.key == Value::NULL {
        return Err(error!(Arguments, "expected a key for each item"));
    }
    // JSON and the shell write every key as text.
    let number = item
        .key
        .as_str()
        .filter(|_| K::LETTER.0 == "l")
        .and_then(parse_int);
    let read = || {
        Ok((
            K::from_value(number.map_or(item.key, Value::from))?,
            T::from_value(item.value)?,
        ))
    };
    read().map_err(|error: Error| error.within(&item.key))
}

readers! {
    [] String, ("s", ""), |value| <&str>::from_value(value).map(Into::into);
    [T: FromValue<'a>] Vec<T>, T::VEC_LETTER, |value| T::vec_from_value(value);
    [K: FromValue<'a> + Ord, T: FromValue<'a>] BTreeMap<K, T>, ("a", ""), |value| items(value)?.iter().map(pair).collect();
}

converted!([] String, [T: FromValue<'a>] Vec<T>, [K: FromValue<'a> + Ord, T: FromValue<'a>] BTreeMap<K, T>);

outputs! {
    [] String, ("s", ""), |value, out| value.as_str().write(out);
    [] Cow<'_, str>, ("s", ""), |value, out| value.as_bytes().write(out);
    [T: Output] Vec<T>, T::VEC_LETTER, |value, out| T::write_vec(value, out);
    [K: Output, T: Output] BTreeMap<K, T>, ("a", ""), |value, out| Map(value).write(out);
}

#[cfg(feature = "std")]
mod hashed {
    use super::*;
    use core::hash::{BuildHasher, Hash};
    use std::collections::HashMap;

    readers! {
        [K: FromValue<'a> + Eq + Hash, T: FromValue<'a>, H: BuildHasher + Default] HashMap<K, T, H>, ("a", ""),
            |value| items(value)?.iter().map(pair).collect();
    }

    converted!([K: FromValue<'a> + Eq + Hash, T: FromValue<'a>, H: BuildHasher + Default] HashMap<K, T, H>);

    outputs! { [K: Output, T: Output, H] HashMap<K, T, H>, ("a", ""), |value, out| Map(value).write(out); }
}
