//! Values as safe Rust sees them, and the writing of results.
//!
//! Unsafe: reads the payload of a value by its tag, and writes through a result's buffer pointer.
#![allow(unsafe_code)]

use crate::abi::{self, Payload, RawItem, RawResult, RawValue};
use crate::text::Lossy;
use core::fmt;
use core::marker::PhantomData;
use core::num::NonZeroU64;

/// Names an object or a resource. It is checked on every use, so a stale one gives an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Handle(NonZeroU64);

impl Handle {
    /// The handle with these bits, or `None` for zero.
    pub fn from_bits(bits: u64) -> Option<Self> {
        NonZeroU64::new(bits).map(Self)
    }

    /// The handle as C sees it.
    pub fn bits(self) -> u64 {
        self.0.get()
    }

    /// Zero becomes a handle that names nothing.
    pub(crate) fn lenient(bits: u64) -> Self {
        Self::from_bits(bits).unwrap_or(Self(NonZeroU64::MAX))
    }
}

/// An argument, a result or the payload of an event. Text and arrays are borrowed for `'a`.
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
}

/// A slice from C, where an empty one may have a null pointer.
///
/// # Safety
/// Unless `count` is zero, `start` points to `count` values that stay unchanged for `'a`.
#[inline(always)]
pub(crate) unsafe fn slice<'a, T>(start: *const T, count: u32) -> &'a [T] {
    // SAFETY: the caller's promise.
    if count == 0 {
        &[]
    } else {
        unsafe { core::slice::from_raw_parts(start, count as usize) }
    }
}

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
    value: &'a [u8] => Self::borrowed(abi::TEXT, value.len(), value.as_ptr());
    value: &'a str => value.as_bytes().into();
    value: &'a [Item<'a>] => Self::borrowed(abi::ARRAY, value.len(), value.as_ptr().cast());
}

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

/// A result under construction, over a buffer that is borrowed for `'a`.
///
/// Once the buffer is full, writes only count, so the caller learns the size it needs. Values made
/// after that are null.
#[repr(transparent)]
#[doc(hidden)]
pub struct Out<'a>(pub(crate) RawResult, PhantomData<&'a mut [u8]>);

impl<'a> Out<'a> {
    #[inline(always)]
    pub(crate) fn new(buffer: &'a mut [u8]) -> Self {
        // One below the limit, so that a saturated `used` always exceeds it.
        let capacity = buffer.len().min(u32::MAX as usize - 1) as u32;
        Self(
            RawResult {
                value: RawValue::NULL,
                buffer: buffer.as_mut_ptr(),
                capacity,
                used: 0,
            },
            PhantomData,
        )
    }

    /// # Safety
    /// `result` is initialised, and it and its buffer are borrowed exclusively for `'a`.
    pub(crate) unsafe fn from_raw(result: *mut RawResult) -> &'a mut Self {
        // SAFETY: the caller's promise, and `Out` is a transparent wrapper.
        unsafe { &mut *result.cast() }
    }

    pub(crate) fn overflowed(&self) -> bool {
        self.0.used > self.0.capacity
    }

    /// The result of a call that succeeded.
    #[inline(always)]
    pub(crate) fn value(&self) -> Value<'a> {
        Value(self.0.value, PhantomData)
    }

    /// Bytes that no earlier call returned, or null when they do not fit.
    fn reserve(&mut self, size: usize) -> *mut u8 {
        let start = self.0.used;
        self.0.used = start.saturating_add(size.try_into().unwrap_or(u32::MAX));
        if self.overflowed() {
            core::ptr::null_mut()
        } else {
            self.0.buffer.wrapping_add(start as usize)
        }
    }

    /// Text made of all that `fill` passes to its argument.
    pub(crate) fn text(&mut self, fill: impl FnOnce(&mut dyn FnMut(&[u8]))) -> Value<'a> {
        let start = self.0.used;
        fill(&mut |bytes| {
            let place = self.reserve(bytes.len());
            if !place.is_null() {
                // SAFETY: `reserve` gave that many bytes, which nothing else refers to.
                unsafe { place.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
            }
        });
        if self.overflowed() {
            return Value::NULL;
        }
        Value::borrowed(
            abi::TEXT,
            (self.0.used - start) as usize,
            self.0.buffer.wrapping_add(start as usize),
        )
    }

    /// An array of up to `count` items, which ends early if `next` does.
    pub(crate) fn array(
        &mut self,
        count: usize,
        next: &mut dyn FnMut(&mut Self) -> Option<Item<'a>>,
    ) -> Value<'a> {
        // Always seven bytes for alignment, so the size reported holds for a buffer at any address.
        let block = self.reserve(count.saturating_mul(size_of::<RawItem>()).saturating_add(7));
        let items = block
            .wrapping_add(block.addr().wrapping_neg() & 7)
            .cast::<Item<'a>>();
        let mut length = 0;
        while length < count
            && let Some(item) = next(self)
        {
            if !block.is_null() {
                // SAFETY: the block holds `count` aligned items, and `length` is below `count`.
                unsafe { items.add(length).write(item) };
            }
            length += 1;
        }
        if self.overflowed() {
            Value::NULL
        } else {
            Value::borrowed(abi::ARRAY, length, items.cast())
        }
    }

    /// Like [`Out::copy`], but free for the value that a forwarded call left in this very result.
    pub(crate) fn adopt(&mut self, value: Value<'_>) -> Value<'a> {
        let (ours, theirs) = (self.0.value, value.0);
        let alike = matches!(theirs.kind, abi::TEXT | abi::ARRAY)
            && (ours.kind, ours.length) == (theirs.kind, theirs.length);
        // SAFETY: both are text or arrays, so both payloads are pointers.
        if alike && unsafe { ours.data.text == theirs.data.text } {
            self.value()
        } else {
            self.copy(value)
        }
    }

    /// A deep copy of `value` in the buffer.
    pub(crate) fn copy(&mut self, value: Value<'_>) -> Value<'a> {
        match value.view() {
            View::Text(text) => self.text(|append| append(text)),
            View::Array(items) => {
                let mut rest = items.iter();
                self.array(items.len(), &mut |out| {
                    rest.next().map(|item| Item {
                        key: out.copy(item.key),
                        value: out.copy(item.value),
                    })
                })
            }
            _ => Value(value.0, PhantomData),
        }
    }
}
