//! Values that own their contents, and so can be kept or sent to another thread.

use crate::author::convert::FromValue;
use crate::author::scope::TypeLetter;
use crate::declare::handle::Handle;
use crate::declare::out::Out;
use crate::declare::value::{Item, Value, View};
use crate::error::Error;
use alloc::string::String;
use alloc::vec::Vec;
use core::fmt;
#[cfg(all(feature = "std", target_os = "linux"))]
use {alloc::sync::Arc, std::os::fd::AsFd, std::os::fd::OwnedFd};

/// A [`Value`] that borrows nothing. Make one with `From`, or copy one with [`FromValue`].
///
/// ```
/// use modreg::OwnedValue;
///
/// let row = OwnedValue::keyed([("name", "fan".into()), ("speeds", OwnedValue::list([1, 2]))]);
/// assert_eq!(row.to_string(), r#"[name: "fan", speeds: [1, 2]]"#);
/// assert_eq!(row.get("speeds").unwrap().read::<Vec<u32>>()?, [1, 2]);
/// # Ok::<(), modreg::Error>(())
/// ```
#[derive(Clone, Default)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum OwnedValue {
    #[default]
    Null,
    Int(i64),
    Double(f64),
    Bool(bool),
    Text(Vec<u8>),
    /// Each item's key, which is null in a plain list, and its value.
    Array(Vec<(OwnedValue, OwnedValue)>),
    Resource(Handle),
    Object(Handle),
    /// It is closed with the last clone of the value.
    #[cfg(all(feature = "std", target_os = "linux"))]
    Descriptor(Arc<OwnedFd>),
}

impl OwnedValue {
    /// An array without keys.
    pub fn list(items: impl IntoIterator<Item: Into<Self>>) -> Self {
        let items = items.into_iter().map(|item| (Self::Null, item.into()));
        Self::Array(items.collect())
    }

    /// An array with keys.
    pub fn keyed<'k>(items: impl IntoIterator<Item = (&'k str, Self)>) -> Self {
        let items = items.into_iter().map(|(key, item)| (key.into(), item));
        Self::Array(items.collect())
    }

    /// The first item of an array with this key.
    pub fn get(&self, key: &str) -> Option<&Self> {
        let Self::Array(items) = self else {
            return None;
        };
        let is_wanted = |found: &Self| matches!(found, Self::Text(text) if text == key.as_bytes());
        Some(&items.iter().find(|(found, _)| is_wanted(found))?.1)
    }

    /// The value as an ordinary type.
    ///
    /// # Errors
    /// `Arguments`, with the place in the value that is not as `T` needs.
    pub fn read<T: for<'a> FromValue<'a>>(&self) -> Result<T, Error> {
        self.with_value(|value| T::from_value(value))
    }

    /// Lends it to `work` as a [`Value`], such as for an argument.
    pub fn with_value<T>(&self, work: impl FnOnce(Value<'_>) -> T) -> T {
        lend(core::slice::from_ref(self), |values| work(values[0]))
    }

    /// [`FromValue::from_value`], as one function for values of every lifetime.
    #[cfg(all(feature = "std", unix))]
    pub(super) fn copy_of(value: Value<'_>) -> Result<Self, Error> {
        Self::from_value(value)
    }

    /// Only the items of arrays are written to `out`.
    fn as_value<'a>(&'a self, out: &mut Out<'a>) -> Value<'a> {
        match self {
            Self::Null => Value::NULL,
            Self::Int(number) => (*number).into(),
            Self::Double(number) => (*number).into(),
            Self::Bool(truth) => (*truth).into(),
            Self::Text(text) => text.as_slice().into(),
            Self::Resource(handle) => Value::resource(*handle),
            Self::Object(handle) => (*handle).into(),
            #[cfg(all(feature = "std", target_os = "linux"))]
            Self::Descriptor(fd) => fd.as_fd().into(),
            Self::Array(items) => {
                let mut rest = items.iter();
                out.array(items.len(), &mut |out| {
                    rest.next().map(|(key, value)| Item {
                        key: key.as_value(out),
                        value: value.as_value(out),
                    })
                })
            }
        }
    }
}

pub(super) fn lend<T>(owned: &[OwnedValue], work: impl FnOnce(&[Value<'_>]) -> T) -> T {
    let mut counter = Out::new(&mut []);
    owned
        .iter()
        .for_each(|value| _ = value.as_value(&mut counter));
    let mut items = alloc::boxed::Box::new_uninit_slice(counter.used() as usize);
    let mut out = Out::unset(&mut items);
    let values: Vec<_> = owned.iter().map(|value| value.as_value(&mut out)).collect();
    work(&values)
}

impl FromValue<'_> for OwnedValue {
    const LETTER: TypeLetter = ("z", "");

    fn from_value(value: Value<'_>) -> Result<Self, Error> {
        let pair =
            |item: &Item<'_>| Ok((Self::from_value(item.key)?, Self::from_value(item.value)?));
        Ok(match value.view() {
            View::Null => Self::Null,
            View::Int(number) => Self::Int(number),
            View::Double(number) => Self::Double(number),
            View::Bool(truth) => Self::Bool(truth),
            View::Text(text) => Self::Text(text.into()),
            View::Array(items) => {
                Self::Array(items.iter().map(pair).collect::<Result<_, Error>>()?)
            }
            View::Resource(handle) => Self::Resource(handle),
            View::Object(handle) => Self::Object(handle),
            #[cfg(all(feature = "std", target_os = "linux"))]
            View::Descriptor(descriptor) => descriptor.try_clone()?.into(),
            #[cfg(not(all(feature = "std", target_os = "linux")))]
            View::Descriptor(_) => {
                return Err(crate::error!(
                    Unsupported,
                    "owning a descriptor needs modreg's feature std"
                ));
            }
        })
    }
}

macro_rules! conversions {
    ($($variant:ident: $($type:ty),*;)*) => {$($(
        impl From<$type> for OwnedValue {
            fn from(value: $type) -> Self {
                Self::$variant(value.into())
            }
        }
    )*)*};
}

conversions! {
    Int: i64, i32, u32, i16, u16, i8, u8;
    Double: f64, f32;
    Bool: bool;
    Text: &str, String, &[u8], Vec<u8>;
    Object: Handle;
}

#[cfg(all(feature = "std", target_os = "linux"))]
conversions! { Descriptor: OwnedFd; }

impl PartialEq for OwnedValue {
    fn eq(&self, other: &Self) -> bool {
        self.with_value(|own| other.with_value(|other| own == other))
    }
}

impl fmt::Debug for OwnedValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.with_value(|value| fmt::Debug::fmt(&value, f))
    }
}

/// As for a [`Value`].
impl fmt::Display for OwnedValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.with_value(|value| fmt::Display::fmt(&value, f))
    }
}
