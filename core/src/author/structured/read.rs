//! A [`Value`] as a serde deserializer.
#![deny(unsafe_code)]

use crate::declare::value::{Item, Value, View};
use alloc::string::{String, ToString};
use serde::de::value::{Error, MapAccessDeserializer, MapDeserializer, SeqDeserializer};
use serde::de::{Deserializer, Error as _, IntoDeserializer, Visitor};
use serde::forward_to_deserialize_any;

pub(super) struct Reader<'a>(pub(super) Value<'a>);

/// The key of an item. As in JSON it is text, which may spell a number or a boolean.
struct Key(String);

fn has_key(item: &Item<'_>) -> bool {
    item.key != Value::NULL
}

fn members<'de, 'a>(
    items: &'a [Item<'a>],
) -> MapDeserializer<'de, impl Iterator<Item = (Key, Reader<'a>)>, Error> {
    let member = |item: &Item<'a>| (Key(item.key.to_string()), Reader(item.value));
    MapDeserializer::new(items.iter().map(member))
}

impl<'de> Deserializer<'de> for Reader<'_> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.0.view() {
            View::Null => visitor.visit_unit(),
            View::Int(number @ 0..) => visitor.visit_u64(number.unsigned_abs()),
            View::Int(number) => visitor.visit_i64(number),
            View::Double(number) if number.is_finite() => visitor.visit_f64(number),
            View::Bool(flag) => visitor.visit_bool(flag),
            View::Text(bytes) => match core::str::from_utf8(bytes) {
                Ok(text) => visitor.visit_str(text),
                Err(_) => Err(Error::custom("text is not UTF-8")),
            },
            View::Array(items) if !items.iter().any(has_key) => {
                SeqDeserializer::new(items.iter().map(|item| Reader(item.value)))
                    .deserialize_any(visitor)
            }
            View::Array(items) if items.iter().all(has_key) => {
                members(items).deserialize_any(visitor)
            }
            _ => Err(Error::custom(format_args!(
                "{} has no form in JSON",
                self.0
            ))),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.0.view() {
            View::Null => visitor.visit_none(),
            _ => visitor.visit_some(self),
        }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    /// An empty map arrives as an empty array, like an empty list.
    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.0.view() {
            View::Array([]) => visitor.visit_map(members(&[])),
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        _: &[&str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.deserialize_map(visitor)
    }

    /// A variant is its name, or a map from its name to its contents.
    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &str,
        _: &[&str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        match (self.0.as_str(), self.0.view()) {
            (Some(name), _) => visitor.visit_enum(name.into_deserializer()),
            (_, View::Array(items @ [item])) if has_key(item) => {
                visitor.visit_enum(MapAccessDeserializer::new(members(items)))
            }
            _ => self.deserialize_any(visitor),
        }
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf
        unit unit_struct seq tuple tuple_struct identifier ignored_any
    }
}

/// Methods that read a key as the given type, if it spells one.
macro_rules! parsed {
    ($visit:ident: $($method:ident)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            match self.0.parse() {
                Ok(value) => visitor.$visit(value),
                Err(_) => visitor.visit_string(self.0),
            }
        }
    )*};
}

impl<'de> Deserializer<'de> for Key {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_string(self.0)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &str,
        _: &[&str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_enum(self.0.into_deserializer())
    }

    parsed!(visit_bool: deserialize_bool);
    parsed!(visit_i64: deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64);
    parsed!(visit_u64: deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64);
    parsed!(visit_i128: deserialize_i128);
    parsed!(visit_u128: deserialize_u128);
    parsed!(visit_f64: deserialize_f32 deserialize_f64);

    forward_to_deserialize_any! {
        char str string bytes byte_buf option unit unit_struct seq tuple tuple_struct map struct
        identifier ignored_any
    }
}

impl IntoDeserializer<'_> for Reader<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl IntoDeserializer<'_> for Key {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}
