//! Values as safe Rust sees them.
//!
//! Unsafe: reads the payload of a value by its tag.
#![allow(unsafe_code)]

use super::abi::{self, Payload, RawItem, RawValue};
use super::descriptor::{Descriptor, IS_HOSTED};
use super::handle::Handle;
use crate::text::Lossy;
use core::fmt;
use core::marker::PhantomData;
use core::ops::Range;

/// An argument, a result or the payload of an event. Text, arrays and descriptors are borrowed for `'a`.
///
/// Make one with `From`, and take it apart with [`Value::view`] or an `as_` method.
/// Making one from text or an array panics beyond `u32::MAX` bytes or items.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Value<'a>(RawValue, PhantomData<&'a [u8]>);

/// One element of an array.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Item<'a> {
    /// Null in a plain list.
    pub key: Value<'a>,
    /// The element.
    pub value: Value<'a>,
}

impl<'a> Item<'a> {
    /// An element without a key.
    pub fn new(value: impl Into<Value<'a>>) -> Self {
        Self {
            key: Value::NULL,
            value: value.into(),
        }
    }

    /// An element with a key.
    pub fn keyed(key: &'a str, value: impl Into<Value<'a>>) -> Self {
        Self {
            key: key.into(),
            value: value.into(),
        }
    }
}

/// A [`Value`] in a form to `match` on.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum View<'a> {
    Null,
    Int(i64),
    Double(f64),
    Bool(bool),
    Text(&'a [u8]),
    Array(&'a [Item<'a>]),
    Resource(Handle),
    Object(Handle),
    Descriptor(Descriptor<'a>),
}

/// A slice from C, where an empty one may have a null pointer.
///
/// # Safety
/// Unless `count` is zero, `start` points to `count` values that stay unchanged for `'a`.
#[inline(always)]
pub(crate) unsafe fn slice<'a, T>(start: *const T, count: u32) -> &'a [T] {
    if count == 0 {
        &[]
    } else {
        // SAFETY: the caller's promise.
        unsafe { core::slice::from_raw_parts(start, count as usize) }
    }
}

/// Whether any byte of `items` lies among these addresses.
pub(crate) fn overlaps<T>(items: &[T], addresses: &Range<usize>) -> bool {
    let own = items.as_ptr_range();
    own.start.addr().max(addresses.start) < own.end.addr().min(addresses.end)
}

/// Whether any of the values, or any text or item that they point to, lies among these addresses.
#[doc(hidden)]
pub fn lie_in(values: &[Value<'_>], addresses: &Range<usize>) -> bool {
    let points_there = |value: &Value<'_>| match value.view() {
        View::Text(text) => overlaps(text, addresses),
        View::Array(items) => items
            .iter()
            .flat_map(|item| [&item.key, &item.value])
            .any(|part| lie_in(core::slice::from_ref(part), addresses)),
        _ => false,
    };
    !addresses.is_empty() && (overlaps(values, addresses) || values.iter().any(points_there))
}

const _: () = assert!(size_of::<Item<'_>>() == size_of::<RawItem>());

impl<'a> Value<'a> {
    /// The absence of a value.
    pub const NULL: Self = Self(RawValue::NULL, PhantomData);

    /// Adopts a value from C.
    ///
    /// # Safety
    /// The payload matches the tag, and all that it points to stays unchanged for `'a`.
    #[inline(always)]
    pub const unsafe fn from_raw(raw: RawValue) -> Self {
        Self(raw, PhantomData)
    }

    /// Adopts `count` values from C.
    ///
    /// # Safety
    /// As for [`Value::from_raw`], for each of them and for the array itself.
    #[inline(always)]
    pub unsafe fn from_raw_parts(start: *const RawValue, count: u32) -> &'a [Self] {
        // SAFETY: the caller's promise, and `Value` is a transparent wrapper.
        unsafe { slice(start.cast(), count) }
    }

    /// The value as C sees it.
    #[inline(always)]
    pub const fn raw(&self) -> RawValue {
        self.0
    }

    /// An argument for a parameter of type `r`.
    pub fn resource(handle: Handle) -> Self {
        Self(
            RawValue::scalar(abi::RESOURCE, handle.bits() as i64),
            PhantomData,
        )
    }

    #[inline(always)]
    fn borrowed(kind: u32, length: usize, start: *const u8) -> Self {
        let Ok(length) = u32::try_from(length) else {
            panic!("a value holds at most 4 GiB")
        };
        let mut data = Payload { integer: 0 };
        data.text = start;
        Self(RawValue { kind, length, data }, PhantomData)
    }

    /// The value as an enum.
    #[inline(always)]
    pub fn view(&self) -> View<'a> {
        let RawValue { kind, length, data } = self.0;
        // SAFETY: every constructor pairs the tag with its payload and borrows what that points to.
        unsafe {
            match kind {
                abi::LONG => View::Int(data.integer),
                abi::DOUBLE => View::Double(data.real),
                abi::BOOL => View::Bool(data.integer != 0),
                abi::TEXT => View::Text(slice(data.text, length)),
                abi::ARRAY => View::Array(slice(data.items.cast(), length)),
                abi::RESOURCE => View::Resource(Handle::lenient(data.handle)),
                abi::OBJECT => View::Object(Handle::lenient(data.handle)),
                abi::DESCRIPTOR if IS_HOSTED => View::Descriptor(Descriptor::from_raw(self.0)),
                _ => View::Null,
            }
        }
    }

    /// The integer, if it is one.
    #[inline(always)]
    pub fn as_int(&self) -> Option<i64> {
        if let View::Int(value) = self.view() {
            Some(value)
        } else {
            None
        }
    }

    /// The double, if it is one.
    pub fn as_double(&self) -> Option<f64> {
        if let View::Double(value) = self.view() {
            Some(value)
        } else {
            None
        }
    }

    /// The boolean, if it is one.
    pub fn as_bool(&self) -> Option<bool> {
        if let View::Bool(value) = self.view() {
            Some(value)
        } else {
            None
        }
    }

    /// The bytes, if it is text.
    pub fn as_bytes(&self) -> Option<&'a [u8]> {
        if let View::Text(value) = self.view() {
            Some(value)
        } else {
            None
        }
    }

    /// The text, if it is text in UTF-8.
    pub fn as_str(&self) -> Option<&'a str> {
        core::str::from_utf8(self.as_bytes()?).ok()
    }

    /// The items, if it is an array.
    pub fn as_array(&self) -> Option<&'a [Item<'a>]> {
        if let View::Array(value) = self.view() {
            Some(value)
        } else {
            None
        }
    }

    /// The handle, if it is an object or a resource.
    pub fn as_handle(&self) -> Option<Handle> {
        if let View::Object(handle) | View::Resource(handle) = self.view() {
            Some(handle)
        } else {
            None
        }
    }

    /// The descriptor, if it is one.
    pub fn as_descriptor(&self) -> Option<Descriptor<'a>> {
        if let View::Descriptor(descriptor) = self.view() {
            Some(descriptor)
        } else {
            None
        }
    }

    /// Shows `visit` each descriptor in the value, at any depth.
    pub fn each_descriptor(&self, visit: &mut dyn FnMut(Descriptor<'a>)) {
        match self.view() {
            View::Descriptor(descriptor) => visit(descriptor),
            View::Array(items) if IS_HOSTED => {
                for item in items {
                    item.key.each_descriptor(visit);
                    item.value.each_descriptor(visit);
                }
            }
            _ => {}
        }
    }

    /// The value with a `'static` lifetime, unless it borrows something.
    pub(crate) fn detached(&self) -> Option<Value<'static>> {
        let borrows = matches!(self.0.kind, abi::TEXT | abi::ARRAY)
            || IS_HOSTED && self.0.kind == abi::DESCRIPTOR;
        (!borrows).then_some(Value(self.0, PhantomData))
    }

    /// The first item of an array with this key.
    pub fn get(&self, key: &str) -> Option<Self> {
        self.as_array()?
            .iter()
            .find(|item| item.key.as_bytes() == Some(key.as_bytes()))
            .map(|item| item.value)
    }
}

macro_rules! conversions {
    ($($value:ident: $type:ty => $made:expr;)*) => {$(
        impl<'a> From<$type> for Value<'a> {
            #[inline(always)]
            fn from($value: $type) -> Self { $made }
        }
    )*};
}

conversions! {
    value: i64 => Self(RawValue::scalar(abi::LONG, value), PhantomData);
    value: i32 => i64::from(value).into();
    value: u32 => i64::from(value).into();
    value: i16 => i64::from(value).into();
    value: i8 => i64::from(value).into();
    value: u16 => i64::from(value).into();
    value: u8 => i64::from(value).into();
    value: f64 => Self(RawValue::scalar(abi::DOUBLE, value.to_bits() as i64), PhantomData);
    value: bool => Self(RawValue::scalar(abi::BOOL, value.into()), PhantomData);
    value: Handle => Self(RawValue::scalar(abi::OBJECT, value.bits() as i64), PhantomData);
    value: Descriptor<'a> => Self(value.raw(), PhantomData);
    value: &'a [u8] => Self::borrowed(abi::TEXT, value.len(), value.as_ptr());
    value: &'a str => value.as_bytes().into();
    value: &'a [Item<'a>] => Self::borrowed(abi::ARRAY, value.len(), value.as_ptr().cast());
}

#[cfg(all(feature = "std", target_os = "linux"))]
conversions! { value: std::os::fd::BorrowedFd<'a> => Descriptor::from(value).into(); }

impl<'a, const N: usize> From<&'a [Item<'a>; N]> for Value<'a> {
    fn from(items: &'a [Item<'a>; N]) -> Self {
        items.as_slice().into()
    }
}

impl PartialEq for Value<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.view() == other.view()
    }
}

impl fmt::Debug for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.view() {
            View::Text(text) => write!(f, "\"{}\"", text.escape_ascii()),
            _ => fmt::Display::fmt(self, f),
        }
    }
}

/// Text prints bare, but is quoted and escaped inside an array: `[1, name: "a\n"]`.
impl fmt::Display for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.view() {
            View::Null => f.write_str("null"),
            View::Int(value) => write!(f, "{value}"),
            View::Double(value) => write!(f, "{value:?}"),
            View::Bool(value) => write!(f, "{value}"),
            View::Text(text) => Lossy(text).fmt(f),
            View::Resource(handle) | View::Object(handle) => write!(f, "@{:x}", handle.bits()),
            View::Descriptor(descriptor) => fmt::Debug::fmt(&descriptor, f),
            View::Array(items) => {
                f.write_str("[")?;
                for (at, item) in items.iter().enumerate() {
                    f.write_str(if at > 0 { ", " } else { "" })?;
                    match item.key.view() {
                        View::Null => {}
                        View::Text(key) => write!(f, "{}: ", key.escape_ascii())?,
                        _ => write!(f, "{:?}: ", item.key)?,
                    }
                    write!(f, "{:?}", item.value)?;
                }
                f.write_str("]")
            }
        }
    }
}
