//! An author's own structs and enums, through serde and in the shape of JSON.

use super::convert::{FromValue, readers};
use super::failure::{Failure, Result};
use super::output::{List, Map, Output, outputs};
use super::param::converted;
use super::scope::Letter;
use crate::declare::out::Out;
use crate::declare::value::{Item, Value, View};
use crate::error;
use crate::error::Error;
use alloc::string::{String, ToString};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value as Json;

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

fn to_json(value: Value<'_>) -> Result<Json, Error> {
    let member = |item: &Item<'_>| {
        let key = item.key.to_string();
        let json = to_json(item.value).map_err(|error| error.within(&key))?;
        Ok((key, json))
    };
    let has_key = |item: &Item<'_>| item.key != Value::NULL;
    Ok(match value.view() {
        View::Null => Json::Null,
        View::Int(number) => number.into(),
        View::Double(number) if number.is_finite() => number.into(),
        View::Bool(flag) => flag.into(),
        View::Text(_) => String::from_value(value)?.into(),
        View::Array(items) if !items.iter().any(has_key) => items
            .iter()
            .map(|item| to_json(item.value))
            .collect::<Result<_, _>>()?,
        View::Array(items) if items.iter().all(has_key) => {
            items.iter().map(member).collect::<Result<_, Error>>()?
        }
        _ => return Err(error!(Arguments, "{value} has no form in JSON")),
    })
}

/// The part of `json` where an error lies.
fn part_at<'j>(json: &'j mut Json, path: &serde_path_to_error::Path) -> Option<&'j mut Json> {
    use serde_path_to_error::Segment;
    path.iter().try_fold(json, |part, segment| match segment {
        Segment::Seq { index } => part.get_mut(index),
        Segment::Map { key } | Segment::Enum { variant: key } => part.get_mut(key),
        Segment::Unknown => None,
    })
}

fn read<T: DeserializeOwned>(value: Value<'_>) -> Result<T, Error> {
    let (mut json, mut first_error) = (to_json(value)?, None);
    loop {
        let mut unknown = None;
        let note = &mut |path: serde_ignored::Path<'_>| {
            _ = unknown.get_or_insert(error!(Arguments, "unknown field `{path}`"))
        };
        let failed =
            match serde_path_to_error::deserialize(serde_ignored::Deserializer::new(&json, note)) {
                Ok(read) => return unknown.map_or(Ok(read), Err),
                Err(failed) => failed,
            };
        let error = unknown.unwrap_or_else(|| error!(Arguments, "{failed}"));
        // An empty map arrives as an empty list. If that is what failed, it is tried as a map.
        match part_at(&mut json, failed.path()) {
            Some(part) if part.as_array().is_some_and(|items| items.is_empty()) => {
                *part = Json::Object(Default::default());
                first_error = Some((failed.path().to_string(), error));
            }
            _ => {
                let as_a_list = first_error.filter(|(path, _)| *path == failed.path().to_string());
                return Err(as_a_list.map_or(error, |(_, error)| error));
            }
        }
    }
}

struct Written(Json);

const NO_FORM: Failure = Failure::new(0, "serde cannot give the result the shape of JSON");

fn write<'o>(json: Json, out: &mut Out<'o>) -> Result<Value<'o>> {
    match json {
        Json::Null => Ok(Value::NULL),
        Json::Bool(flag) => flag.write(out),
        Json::Number(number) => match number.as_i128() {
            Some(integer) => integer.write(out),
            None => number.as_f64().write(out),
        },
        Json::String(text) => text.write(out),
        Json::Array(items) => List(items.into_iter().map(Written)).write(out),
        Json::Object(members) => {
            Map(members.into_iter().map(|(key, json)| (key, Written(json)))).write(out)
        }
    }
}

readers! { [T: DeserializeOwned] Serde<T>, ("z", ""), |value| read(value).map(Serde); }

converted!([T: DeserializeOwned] Serde<T>);

outputs! {
    [] Written, ("z", ""), |value, out| write(value.0, out);
    [T: Serialize] Serde<T>, ("z", ""), |value, out| write(serde_json::to_value(value.0).map_err(|_| NO_FORM)?, out);
}
