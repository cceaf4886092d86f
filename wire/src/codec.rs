//! Fields and values as bytes.
//!
//! A message starts with two bytes that count the values in its lists and arrays, so that a reader
//! can make room for them. Its fields follow in order. Numbers are little-endian. Text is a length,
//! the bytes and a NUL. An enum or a value starts with a byte for its tag.
//!
//! Unsafe: fills the room for values.
#![allow(unsafe_code)]

use core::mem::MaybeUninit;
use modreg::{Handle, Item, Value, View, abi};

/// The most bytes of one message.
pub const MAX_MESSAGE: usize = 128 << 10;
/// The most items in all the arrays of one message.
pub const MAX_ITEMS: usize = 4096;
/// How deeply arrays may nest.
pub const MAX_NESTING: usize = 32;
/// Room for any message: each item's key and value, and the arguments and settings.
pub const MAX_VALUES: usize = 3 * MAX_ITEMS;

/// The tag that stands for the next of the values that travel beside a message. Only Linux has any.
const ATTACHED: u8 = 0x80;
const MAY_ATTACH: bool = cfg!(target_os = "linux");

/// Where a reader puts the values of lists and arrays.
pub type Room = [MaybeUninit<Value<'static>>];

/// What can be a message, or a field of one. [`wire!`](crate::wire!) implements it.
pub trait Wire<'a>: Sized {
    fn write(&self, to: &mut Writer<'_>);
    /// `None` if the bytes are malformed.
    fn read(from: &mut Reader<'a>) -> Option<Self>;
}

/// Implements [`Wire`] for a struct or an enum, from the names of its fields and the tags of its
/// variants. It does not compile if a field or a variant is left out.
#[macro_export]
macro_rules! wire {
    (struct $type:ty { $($field:ident),* $(,)? }) => {
        impl<'a> $crate::Wire<'a> for $type {
            fn write(&self, to: &mut $crate::Writer<'_>) {
                $($crate::Wire::write(&self.$field, to);)*
            }

            fn read(from: &mut $crate::Reader<'a>) -> Option<Self> {
                Some(Self { $($field: $crate::Wire::read(from)?),* })
            }
        }
    };
    (enum $type:ty { $($tag:literal => $variant:ident $({ $($field:ident),* })?),* $(,)? }) => {
        impl<'a> $crate::Wire<'a> for $type {
            fn write(&self, to: &mut $crate::Writer<'_>) {
                match self {$(
                    Self::$variant $({ $($field),* })? => {
                        <u8 as $crate::Wire>::write(&$tag, to);
                        $($($crate::Wire::write($field, to);)*)?
                    }
                )*}
            }

            fn read(from: &mut $crate::Reader<'a>) -> Option<Self> {
                Some(match <u8 as $crate::Wire>::read(from)? {
                    $($tag => Self::$variant $({ $($field: $crate::Wire::read(from)?),* })?,)*
                    _ => return None,
                })
            }
        }
    };
}

/// Writes a message, and gives its length as [`Writer::finish`] does.
pub fn encode<'a>(message: &impl Wire<'a>, buffer: &mut [u8]) -> Option<usize> {
    let mut writer = Writer::new(buffer, &|_| ());
    message.write(&mut writer);
    writer.finish()
}

/// Reads a whole message that nothing vouches for. See [`Reader::new`].
pub fn decode<'a, T: Wire<'a>>(
    bytes: &'a [u8],
    room: &'a mut Room,
    translate: &'a dyn Fn(u64) -> u64,
) -> Option<T> {
    let mut reader = Reader::new(bytes, room, translate)?;
    T::read(&mut reader).filter(|_| reader.is_at_end())
}

/// Like [`decode`], for a message that came with these values. See [`Writer::attaching`].
pub fn decode_attached<'a, T: Wire<'a>>(
    bytes: &'a [u8],
    room: &'a mut Room,
    translate: &'a dyn Fn(u64) -> u64,
    attached: &'a [Item<'a>],
) -> Option<T> {
    let mut reader = Reader::new(bytes, room, translate)?;
    reader.attached = attached;
    T::read(&mut reader).filter(|_| reader.is_at_end())
}

/// How many values a message says that it needs room for.
pub fn room_needed(bytes: &[u8]) -> usize {
    let count = bytes.first_chunk().copied();
    count.map_or(0, u16::from_le_bytes).into()
}

/// Writes a message. Past the end of its buffer it only counts.
pub struct Writer<'a> {
    buffer: &'a mut [u8],
    length: usize,
    values: usize,
    items: usize,
    depth: usize,
    is_past_limit: bool,
    /// It has met no object, resource or descriptor, which mean nothing in another registry.
    pub(crate) is_plain: bool,
    on_handle: &'a dyn Fn(u64),
    attach: Option<&'a dyn Fn(Value<'_>) -> bool>,
}

impl<'a> Writer<'a> {
    /// `on_handle` sees each handle that is written.
    pub fn new(buffer: &'a mut [u8], on_handle: &'a dyn Fn(u64)) -> Self {
        Self {
            buffer,
            length: size_of::<u16>(),
            values: 0,
            items: 0,
            depth: 0,
            is_past_limit: false,
            is_plain: true,
            on_handle,
            attach: None,
        }
    }

    /// Offers `attach` each descriptor, and each text or array that is in no array. It returns true
    /// for those that it sends beside the message. A descriptor cannot be written in any other way.
    pub fn attaching(self, attach: &'a dyn Fn(Value<'_>) -> bool) -> Self {
        Self {
            attach: Some(attach),
            ..self
        }
    }

    fn attaches(&self, value: Value<'_>) -> bool {
        let may_leave = match value.raw().kind {
            abi::TEXT | abi::ARRAY => self.depth == 0,
            kind => kind == abi::DESCRIPTOR,
        };
        may_leave && self.attach.is_some_and(|attach| attach(value))
    }

    #[inline(always)]
    fn bytes(&mut self, bytes: &[u8]) {
        let end = self.length.saturating_add(bytes.len());
        if let Some(place) = self.buffer.get_mut(self.length..end) {
            place.copy_from_slice(bytes);
        }
        self.length = end;
    }

    /// The message's length, or `None` past a limit. It is whole only if the buffer is that long.
    pub fn finish(self) -> Option<usize> {
        if let Some(count) = self.buffer.first_chunk_mut() {
            *count = (self.values as u16).to_le_bytes();
        }
        let fits = self.length <= MAX_MESSAGE && self.values <= MAX_VALUES;
        (fits && !self.is_past_limit).then_some(self.length)
    }
}

/// Reads a message field by field.
pub struct Reader<'a> {
    rest: &'a [u8],
    room: &'a mut Room,
    items: usize,
    depth: usize,
    translate: &'a dyn Fn(u64) -> u64,
    attached: &'a [Item<'a>],
}

impl<'a> Reader<'a> {
    /// `translate` gives the handle that stands for each one that was sent.
    pub fn new(
        bytes: &'a [u8],
        room: &'a mut Room,
        translate: &'a dyn Fn(u64) -> u64,
    ) -> Option<Self> {
        let count = room_needed(bytes);
        let fits = bytes.len() <= MAX_MESSAGE && count <= MAX_VALUES;
        Some(Self {
            rest: bytes.get(size_of::<u16>()..).filter(|_| fits)?,
            room: room.get_mut(..count)?,
            items: 0,
            depth: 0,
            translate,
            attached: &[],
        })
    }

    pub fn is_at_end(&self) -> bool {
        self.rest.is_empty()
    }

    /// Each is taken once, and none adds to the depth of an array, so the limits hold for the whole.
    fn next_attached(&mut self) -> Option<Value<'a>> {
        let value = self.attached.split_off_first()?.value;
        (self.depth == 0 || value.as_array().is_none()).then_some(value)
    }

    fn values(&mut self, count: usize) -> Option<&'a [Value<'a>]> {
        let (taken, rest) = core::mem::take(&mut self.room).split_at_mut_checked(count)?;
        self.room = rest;
        let first = taken.as_mut_ptr().cast::<Value<'a>>();
        for at in 0..count {
            let value = Value::read(self)?;
            // SAFETY: `taken` has `count` places. The shorter lifetime does no harm to the room's
            // owner, for whom they are not initialised.
            unsafe { first.add(at).write(value) };
        }
        // SAFETY: each was just written, and the room is borrowed for `'a`.
        Some(unsafe { core::slice::from_raw_parts(first, count) })
    }
}

macro_rules! numbers {
    ($($type:ty),*) => {$(
        impl Wire<'_> for $type {
            fn write(&self, to: &mut Writer<'_>) {
                to.bytes(&self.to_le_bytes());
            }

            fn read(from: &mut Reader<'_>) -> Option<Self> {
                let (bytes, rest) = from.rest.split_first_chunk()?;
                from.rest = rest;
                Some(Self::from_le_bytes(*bytes))
            }
        }
    )*};
}

numbers!(u8, u16, u32, u64, i32, i64, f64);

impl Wire<'_> for bool {
    fn write(&self, to: &mut Writer<'_>) {
        u8::from(*self).write(to);
    }

    fn read(from: &mut Reader<'_>) -> Option<Self> {
        [false, true].get(usize::from(u8::read(from)?)).copied()
    }
}

impl<'a, T: Wire<'a>> Wire<'a> for Option<T> {
    fn write(&self, to: &mut Writer<'_>) {
        self.is_some().write(to);
        self.iter().for_each(|inner| inner.write(to));
    }

    fn read(from: &mut Reader<'a>) -> Option<Self> {
        match bool::read(from)? {
            true => T::read(from).map(Some),
            false => Some(None),
        }
    }
}

impl<'a, A: Wire<'a>, B: Wire<'a>> Wire<'a> for (A, B) {
    fn write(&self, to: &mut Writer<'_>) {
        self.0.write(to);
        self.1.write(to);
    }

    fn read(from: &mut Reader<'a>) -> Option<Self> {
        Some((A::read(from)?, B::read(from)?))
    }
}

/// What is read is followed by a NUL, as C expects of a setting or a name.
impl<'a> Wire<'a> for &'a [u8] {
    fn write(&self, to: &mut Writer<'_>) {
        (self.len() as u32).write(to);
        to.bytes(self);
        0u8.write(to);
    }

    fn read(from: &mut Reader<'a>) -> Option<Self> {
        let length = u32::read(from)? as usize;
        let (text, rest) = from.rest.split_at_checked(length)?;
        from.rest = rest.strip_prefix(&[0])?;
        Some(text)
    }
}

impl<'a> Wire<'a> for &'a str {
    fn write(&self, to: &mut Writer<'_>) {
        Wire::write(&self.as_bytes(), to);
    }

    fn read(from: &mut Reader<'a>) -> Option<Self> {
        core::str::from_utf8(Wire::read(from)?).ok()
    }
}

impl Wire<'_> for Handle {
    fn write(&self, to: &mut Writer<'_>) {
        to.is_plain = false;
        (to.on_handle)(self.bits());
        self.bits().write(to);
    }

    fn read(from: &mut Reader<'_>) -> Option<Self> {
        Self::from_bits((from.translate)(u64::read(from)?))
    }
}

impl<'a> Wire<'a> for &'a [Value<'a>] {
    fn write(&self, to: &mut Writer<'_>) {
        to.values = to.values.saturating_add(self.len());
        (self.len() as u16).write(to);
        self.iter().for_each(|value| value.write(to));
    }

    fn read(from: &mut Reader<'a>) -> Option<Self> {
        let count = u16::read(from)?;
        from.values(count.into())
    }
}

impl<'a> Wire<'a> for &'a [Item<'a>] {
    fn write(&self, to: &mut Writer<'_>) {
        to.items = to.items.saturating_add(self.len());
        to.is_past_limit |= to.items > MAX_ITEMS || to.depth == MAX_NESTING;
        if to.is_past_limit {
            return;
        }
        to.values = to.values.saturating_add(2 * self.len());
        (self.len() as u16).write(to);
        to.depth += 1;
        for item in *self {
            item.key.write(to);
            item.value.write(to);
        }
        to.depth -= 1;
    }

    fn read(from: &mut Reader<'a>) -> Option<Self> {
        let count = usize::from(u16::read(from)?);
        from.items += count;
        if from.items > MAX_ITEMS || from.depth == MAX_NESTING {
            return None;
        }
        from.depth += 1;
        let values = from.values(2 * count)?;
        from.depth -= 1;
        // SAFETY: an `Item` is two values in C's layout.
        Some(unsafe { core::slice::from_raw_parts(values.as_ptr().cast(), count) })
    }
}

impl<'a> Wire<'a> for Value<'a> {
    fn write(&self, to: &mut Writer<'_>) {
        if MAY_ATTACH && to.attaches(*self) {
            return ATTACHED.write(to);
        }
        let tag = self.raw().kind as u8;
        match self.view() {
            View::Int(number) => (tag, number).write(to),
            View::Double(number) => (tag, number).write(to),
            View::Bool(truth) => (tag, truth).write(to),
            View::Text(text) => (tag, text).write(to),
            View::Array(items) => (tag, items).write(to),
            View::Object(handle) | View::Resource(handle) => (tag, handle).write(to),
            View::Descriptor(_) => {
                to.is_plain = false;
                to.is_past_limit = true;
            }
            _ => (abi::NULL as u8).write(to),
        }
    }

    fn read(from: &mut Reader<'a>) -> Option<Self> {
        Some(match u8::read(from)?.into() {
            abi::NULL => Self::NULL,
            abi::LONG => i64::read(from)?.into(),
            abi::DOUBLE => f64::read(from)?.into(),
            abi::BOOL => bool::read(from)?.into(),
            abi::TEXT => <&[u8]>::read(from)?.into(),
            abi::ARRAY => <&[Item<'_>]>::read(from)?.into(),
            abi::OBJECT => Handle::read(from)?.into(),
            abi::RESOURCE => Self::resource(Handle::read(from)?),
            tag if MAY_ATTACH && tag == ATTACHED.into() => from.next_attached()?,
            _ => return None,
        })
    }
}
