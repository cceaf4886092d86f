//! The writing of a result into its caller's buffer.
//!
//! Unsafe: writes through the buffer's pointer, and makes values that point into it.
#![allow(unsafe_code, missing_docs)]

use super::abi::{self, RawResult, RawValue};
use super::value::{Item, Value, View};
use core::marker::PhantomData;
use core::ops::Range;

/// A result under construction, over a buffer that is borrowed for `'a`.
///
/// Once the buffer is full, writes only count, so the caller learns the size it needs. Values made
/// after that are null.
#[repr(transparent)]
#[doc(hidden)]
pub struct Out<'a>(RawResult, PhantomData<&'a mut [u8]>);

impl<'a> Out<'a> {
    #[inline(always)]
    pub fn new(buffer: &'a mut [u8]) -> Self {
        // SAFETY: the buffer is borrowed exclusively, and only ever gets initialised bytes.
        unsafe { Self::over(buffer.as_mut_ptr(), buffer.len()) }
    }

    pub(crate) fn unset(buffer: &'a mut [core::mem::MaybeUninit<u8>]) -> Self {
        // SAFETY: the buffer is borrowed exclusively.
        unsafe { Self::over(buffer.as_mut_ptr().cast(), buffer.len()) }
    }

    /// # Safety
    /// The `length` bytes at `buffer` are borrowed exclusively for `'a`. They need not be initialised.
    #[inline(always)]
    pub(crate) unsafe fn over(buffer: *mut u8, length: usize) -> Self {
        // One below the limit, so that a saturated `used` always exceeds it.
        let capacity = length.min(u32::MAX as usize - 1) as u32;
        Self(
            RawResult {
                value: RawValue::NULL,
                buffer,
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

    /// For a handler, which leaves a value there that lies in the buffer.
    #[inline(always)]
    pub(crate) fn as_raw(&mut self) -> *mut RawResult {
        &mut self.0
    }

    #[doc(hidden)]
    pub fn overflowed(&self) -> bool {
        self.0.used > self.0.capacity
    }

    pub fn used(&self) -> u32 {
        self.0.used
    }

    pub(crate) fn capacity(&self) -> u32 {
        self.0.capacity
    }

    /// The bytes that are left.
    pub fn room(&self) -> u32 {
        self.0.capacity.saturating_sub(self.0.used)
    }

    /// An empty result over the bytes that are left, for a shorter time. [`Out::reserve`] counts what it used.
    pub fn rest(&mut self) -> Out<'_> {
        // SAFETY: no value lies in those bytes yet, and they are borrowed with `self`.
        unsafe {
            Out::over(
                self.0.buffer.wrapping_add(self.0.used as usize),
                self.room() as usize,
            )
        }
    }

    /// Counts a result that does not fit.
    pub(crate) fn claim(&mut self, needed: u32) {
        self.reserve(needed.max(self.room().saturating_add(1)) as usize);
    }

    /// One that a result of `needed` bytes has overflowed. Nothing is ever written to it.
    pub(crate) fn lacking(needed: u32, capacity: u32) -> Self {
        let mut out = Self::new(&mut []);
        out.0.capacity = capacity.min(u32::MAX - 1);
        out.claim(needed);
        out
    }

    /// The addresses that later writes may change.
    pub(crate) fn unused(&self) -> Range<usize> {
        let at = |offset: u32| self.0.buffer.addr().saturating_add(offset as usize);
        at(self.0.used)..at(self.0.capacity)
    }

    /// The result of a call that succeeded.
    #[inline(always)]
    pub fn value(&self) -> Value<'a> {
        // SAFETY: it is null, or what `set` or a handler left.
        unsafe { Value::from_raw(self.0.value) }
    }

    #[inline(always)]
    pub(crate) fn tag(&self) -> u32 {
        self.0.value.kind
    }

    #[inline(always)]
    pub(crate) fn set(&mut self, value: Value<'a>) {
        self.0.value = value.raw();
    }

    /// Says which scalar the payload is, which a handler need not do. Any other tag is ignored.
    #[inline(always)]
    pub(crate) fn tag_scalar(&mut self, tag: u32) {
        if tag <= abi::BOOL {
            self.0.value.kind = tag;
        }
    }

    /// Bytes that no earlier call returned, or null when they do not fit.
    pub fn reserve(&mut self, size: usize) -> *mut u8 {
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
        let first = self.0.buffer.wrapping_add(start as usize);
        // SAFETY: those bytes were just written, and later writes go after them.
        unsafe { super::value::slice(first.cast_const(), self.0.used - start) }.into()
    }

    /// An array of up to `count` items, which ends early if `next` does.
    pub(crate) fn array(
        &mut self,
        count: usize,
        next: &mut dyn FnMut(&mut Self) -> Option<Item<'a>>,
    ) -> Value<'a> {
        // Always the most that alignment can take, so the size reported holds at any address.
        const PADDING: usize = align_of::<Item<'_>>() - 1;
        let block = self.reserve(
            count
                .saturating_mul(size_of::<Item<'_>>())
                .saturating_add(PADDING),
        );
        let items = block
            .wrapping_add(block.addr().wrapping_neg() & PADDING)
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
            return Value::NULL;
        }
        // SAFETY: that many were just written, and later writes go after them.
        unsafe { super::value::slice(items.cast_const(), length as u32) }.into()
    }

    /// Like [`Out::copy`], but free for the value that a forwarded call left in this very result.
    pub(crate) fn adopt(&mut self, value: Value<'_>) -> Value<'a> {
        let identical = match (self.value().view(), value.view()) {
            (View::Text(ours), View::Text(theirs)) => core::ptr::eq(ours, theirs),
            (View::Array(ours), View::Array(theirs)) => core::ptr::eq(ours, theirs),
            _ => false,
        };
        if identical {
            self.value()
        } else {
            self.copy(value)
        }
    }

    /// The bytes that deep copies of `values` take.
    pub(crate) fn measure(values: &[Value<'_>]) -> usize {
        let mut out = Out::new(&mut []);
        values.iter().for_each(|&value| _ = out.copy(value));
        out.used() as usize
    }

    /// Makes a deep copy of `value` the result.
    pub fn set_copy(&mut self, value: Value<'_>) {
        let copy = self.copy(value);
        self.set(copy);
    }

    /// A deep copy of `value` in the buffer. A descriptor in it is still the lender's, so the caller
    /// duplicates that before the copy goes to anyone who may keep it.
    pub fn copy(&mut self, value: Value<'_>) -> Value<'a> {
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
            // SAFETY: any other value points to nothing, or to a static.
            _ => unsafe { Value::from_raw(value.raw()) },
        }
    }
}
