//! A serde serializer. It builds a tree first, since an array's length is needed before its items.

use super::Serde;
use crate::author::failure::{Failure, Result};
use crate::author::output::{Output, outputs};
use crate::author::scope::TypeLetter;
use crate::declare::value::Value;
use alloc::collections::BTreeMap;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use serde::de::value::Error;
use serde::ser::{self, Error as _, Serialize, Serializer};

enum Tree {
    Null,
    Bool(bool),
    Int(i128),
    Double(f64),
    Text(String),
    List(Vec<Tree>),
    Map(BTreeMap<String, Tree>),
}

const NO_FORM: Failure = Failure::new(0, "serde cannot give the result the shape of JSON");

outputs! {
    [] Tree, ("z", ""), |tree, out| match tree {
        Tree::Null => Ok(Value::NULL),
        Tree::Bool(flag) => flag.write(out),
        Tree::Int(number) => number.write(out),
        Tree::Double(number) => number.is_finite().then_some(number).write(out),
        Tree::Text(text) => text.write(out),
        Tree::List(items) => items.write(out),
        Tree::Map(members) => members.write(out),
    };
    [T: Serialize] Serde<T>, ("z", ""), |value, out| value.0.serialize(Builder).map_err(|_| NO_FORM)?.write(out);
}

impl Tree {
    /// This as the contents of an enum's variant, if it is that.
    fn in_variant(self, variant: Option<&str>) -> Self {
        match variant {
            Some(name) => Self::Map([(name.into(), self)].into()),
            None => self,
        }
    }
}

struct Builder;

/// A list or a map that is being built.
#[derive(Default)]
struct Compound {
    variant: Option<&'static str>,
    items: Vec<Tree>,
    members: BTreeMap<String, Tree>,
    /// Of the member whose value comes next.
    key: String,
}

fn compound(variant: Option<&'static str>) -> Result<Compound, Error> {
    Ok(Compound {
        variant,
        ..Compound::default()
    })
}

/// The methods of [`Serializer`] that are not generic, one to a line.
macro_rules! methods {
    ($($method:ident($($name:tt: $type:ty),*) -> $output:ty = $value:expr;)*) => {$(
        fn $method(self, $($name: $type),*) -> Result<$output, Error> {
            $value
        }
    )*};
}

impl Serializer for Builder {
    type Ok = Tree;
    type Error = Error;
    type SerializeSeq = Compound;
    type SerializeTuple = Compound;
    type SerializeTupleStruct = Compound;
    type SerializeTupleVariant = Compound;
    type SerializeMap = Compound;
    type SerializeStruct = Compound;
    type SerializeStructVariant = Compound;

    methods! {
        serialize_bool(flag: bool) -> Tree = Ok(Tree::Bool(flag));
        serialize_i8(number: i8) -> Tree = Ok(Tree::Int(number.into()));
        serialize_i16(number: i16) -> Tree = Ok(Tree::Int(number.into()));
        serialize_i32(number: i32) -> Tree = Ok(Tree::Int(number.into()));
        serialize_i64(number: i64) -> Tree = Ok(Tree::Int(number.into()));
        serialize_i128(number: i128) -> Tree = Ok(Tree::Int(number));
        serialize_u8(number: u8) -> Tree = Ok(Tree::Int(number.into()));
        serialize_u16(number: u16) -> Tree = Ok(Tree::Int(number.into()));
        serialize_u32(number: u32) -> Tree = Ok(Tree::Int(number.into()));
        serialize_u64(number: u64) -> Tree = Ok(Tree::Int(number.into()));
        serialize_u128(number: u128) -> Tree = number.try_into().map(Tree::Int).map_err(Error::custom);
        serialize_f32(number: f32) -> Tree = Ok(Tree::Double(number.into()));
        serialize_f64(number: f64) -> Tree = Ok(Tree::Double(number));
        serialize_char(text: char) -> Tree = Ok(Tree::Text(text.into()));
        serialize_str(text: &str) -> Tree = Ok(Tree::Text(text.into()));
        serialize_bytes(bytes: &[u8]) -> Tree = bytes.serialize(Builder);
        serialize_none() -> Tree = Ok(Tree::Null);
        serialize_unit() -> Tree = Ok(Tree::Null);
        serialize_unit_struct(_: &str) -> Tree = Ok(Tree::Null);
        serialize_unit_variant(_: &str, _: u32, name: &str) -> Tree = Ok(Tree::Text(name.into()));
        serialize_seq(_: Option<usize>) -> Compound = compound(None);
        serialize_tuple(_: usize) -> Compound = compound(None);
        serialize_tuple_struct(_: &str, _: usize) -> Compound = compound(None);
        serialize_tuple_variant(_: &str, _: u32, name: &'static str, _: usize) -> Compound = compound(Some(name));
        serialize_map(_: Option<usize>) -> Compound = compound(None);
        serialize_struct(_: &str, _: usize) -> Compound = compound(None);
        serialize_struct_variant(_: &str, _: u32, name: &'static str, _: usize) -> Compound = compound(Some(name));
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<Tree, Error> {
        value.serialize(self)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(
        self,
        _: &str,
        value: &T,
    ) -> Result<Tree, Error> {
        value.serialize(self)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &str,
        _: u32,
        name: &str,
        value: &T,
    ) -> Result<Tree, Error> {
        Ok(value.serialize(self)?.in_variant(Some(name)))
    }
}

/// The traits through which serde fills a [`Compound`], with the method of each that adds to it.
macro_rules! compounds {
    ($($trait:ident::$method:ident($($key:ident)?) -> $kind:ident($field:ident).$add:ident;)*) => {$(
        impl ser::$trait for Compound {
            type Ok = Tree;
            type Error = Error;

            fn $method<T: Serialize + ?Sized>(&mut self, $($key: &str,)? value: &T) -> Result<(), Error> {
                self.$field.$add($($key.into(),)? value.serialize(Builder)?);
                Ok(())
            }

            fn end(self) -> Result<Tree, Error> {
                Ok(Tree::$kind(self.$field).in_variant(self.variant))
            }
        }
    )*};
}

compounds! {
    SerializeSeq::serialize_element() -> List(items).push;
    SerializeTuple::serialize_element() -> List(items).push;
    SerializeTupleStruct::serialize_field() -> List(items).push;
    SerializeTupleVariant::serialize_field() -> List(items).push;
    SerializeStruct::serialize_field(key) -> Map(members).insert;
    SerializeStructVariant::serialize_field(key) -> Map(members).insert;
}

impl ser::SerializeMap for Compound {
    type Ok = Tree;
    type Error = Error;

    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Result<(), Error> {
        self.key = match key.serialize(Builder)? {
            Tree::Text(text) => text,
            Tree::Int(number) => number.to_string(),
            Tree::Double(number) if number.is_finite() => alloc::format!("{number:?}"),
            Tree::Bool(flag) => flag.to_string(),
            _ => return Err(Error::custom("a key must be text, a number or a boolean")),
        };
        Ok(())
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), Error> {
        let key = core::mem::take(&mut self.key);
        self.members.insert(key, value.serialize(Builder)?);
        Ok(())
    }

    fn end(self) -> Result<Tree, Error> {
        Ok(Tree::Map(self.members))
    }
}
