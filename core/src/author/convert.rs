//! Reading a [`Value`] as an ordinary Rust type, at any depth.
#![deny(unsafe_code)]

use super::scope::TypeLetter;
use crate::declare::handle::Handle;
use crate::declare::signature::noun;
use crate::declare::value::{Item, Value, View};
use crate::error;
use crate::error::Error;

/// A type that is read from a [`Value`]: an element of a parameter, or the result of an [`Import`](crate::Import).
///
/// These are the numbers, `bool`, `&str`, `&[u8]`, `&[Item]`, [`Handle`], [`Descriptor`](crate::Descriptor), [`Value`], `Option` and tuples; with the
/// feature `alloc`, `String`, `Vec` and `BTreeMap`; with `std`, `HashMap` and `OwnedFd`; and with `serde`, `Serde`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be read from a module's value",
    note = "`modreg::FromValue` lists the types: `String` and `Vec` need modreg's feature `alloc` or `std`, and a struct of your own goes in `modreg::Serde`"
)]
pub trait FromValue<'a>: Sized {
    #[doc(hidden)]
    const LETTER: TypeLetter;

    /// Reads `value` as this type.
    ///
    /// # Errors
    /// `Arguments` if the value does not fit the type. The message says where in the value the
    /// mismatch lies, and what was expected there.
    fn from_value(value: Value<'a>) -> Result<Self, Error>;

    /// The letter of a `Vec` of these.
    #[doc(hidden)]
    const VEC_LETTER: TypeLetter = ("a", "");

    #[cfg(feature = "alloc")]
    #[doc(hidden)]
    fn vec_from_value(value: Value<'a>) -> Result<alloc::vec::Vec<Self>, Error> {
        let items = items(value)?;
        (0..items.len()).map(|at| element(items, at)).collect()
    }
}

pub(super) fn expected(wanted: &str, value: Value<'_>) -> Error {
    error!(
        Arguments,
        "expected {wanted}, not {}",
        noun(value.raw().kind)
    )
}

pub(super) fn items(value: Value<'_>) -> Result<&[Item<'_>], Error> {
    value.as_array().ok_or_else(|| expected("an array", value))
}

fn element<'a, T: FromValue<'a>>(items: &'a [Item<'a>], at: usize) -> Result<T, Error> {
    T::from_value(items[at].value).map_err(|error| error.within(&format_args!("item {at}")))
}

macro_rules! integers {
    ($($type:ty $({ $($more:item)* })?),*) => {$(
        impl<'a> FromValue<'a> for $type {
            const LETTER: TypeLetter = ("l", "");

            fn from_value(value: Value<'a>) -> Result<Self, Error> {
                let number = value.as_int().ok_or_else(|| expected("an integer", value))?;
                Self::try_from(number).map_err(|_| error!(Arguments, "{number} is out of range for {}", stringify!($type)))
            }

            $($($more)*)?
        }
    )*};
}

integers!(i8, i16, u16, i32, u32, i64, u64, i128, u128, isize, usize, u8 {
    const VEC_LETTER: TypeLetter = ("s", "");

    #[cfg(feature = "alloc")]
    fn vec_from_value(value: Value<'a>) -> Result<alloc::vec::Vec<u8>, Error> {
        <&[u8]>::from_value(value).map(Into::into)
    }
});

macro_rules! readers {
    ($([$($generics:tt)*] $type:ty, $letter:expr, |$value:ident| $read:expr;)*) => {$(
        impl<'a, $($generics)*> FromValue<'a> for $type {
            const LETTER: TypeLetter = $letter;

            fn from_value($value: Value<'a>) -> Result<Self, Error> {
                $read
            }
        }
    )*};
}
#[cfg(any(feature = "alloc", target_os = "linux"))]
pub(super) use readers;

readers! {
    [] f64, ("d", ""), |value| match value.view() {
        View::Double(number) => Ok(number),
        View::Int(number) => Ok(number as f64),
        _ => Err(expected("a number", value)),
    };
    [] f32, ("d", ""), |value| f64::from_value(value).map(|number| number as f32);
    [] bool, ("b", ""), |value| value.as_bool().ok_or_else(|| expected("a boolean", value));
    [] &'a [u8], ("s", ""), |value| value.as_bytes().ok_or_else(|| expected("text", value));
    [] &'a str, ("s", ""), |value| {
        core::str::from_utf8(FromValue::from_value(value)?).map_err(|_| error!(Arguments, "text is not UTF-8"))
    };
    [] &'a [Item<'a>], ("a", ""), |value| items(value);
    [] Handle, ("o", ""), |value| value.as_handle().ok_or_else(|| expected("an object", value));
    [] Value<'a>, ("z", ""), |value| Ok(value);
    [] (), ("", ""), |value| (value == Value::NULL).then_some(()).ok_or_else(|| expected("null", value));
    [T: FromValue<'a>] Option<T>, ("z", ""), |value| (value != Value::NULL).then(|| T::from_value(value)).transpose();
}

/// Invokes `$each!` with the types and indices of every tuple that is not empty.
macro_rules! for_tuples {
    ($each:ident) => {
        $crate::author::convert::for_tuples!($each [] A 0 B 1 C 2 D 3 E 4 F 5 G 6 H 7 I 8 J 9 K 10 L 11);
    };
    ($each:ident [$($done:tt)*] $name:ident $at:tt $($rest:tt)*) => {
        $each!($($done)* $name $at);
        $crate::author::convert::for_tuples!($each [$($done)* $name $at] $($rest)*);
    };
    ($each:ident $done:tt) => {};
}
pub(super) use for_tuples;

macro_rules! tuple {
    ($($name:ident $at:tt)*) => {
        readers! {
            [$($name: FromValue<'a>),*] ($($name,)*), ("a", ""), |value| {
                let items = items(value)?;
                let count = [$($at),*].len();
                if items.len() != count {
                    return Err(error!(Arguments, "expected {count} items, not {}", items.len()));
                }
                Ok(($(element(items, $at)?,)*))
            };
        }
    };
}

for_tuples!(tuple);
