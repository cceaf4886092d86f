//! Values as bytes. Not part of the interface.
//!
//! A message is a byte for its kind, two for the number of items in its arrays, and then values.
//! A value is a byte for its tag and eight for its payload or length, in the machine's order. Text
//! is followed by its bytes and a NUL, and an array by the key and the value of each item.
//!
//! Unsafe: fills the room for items.
#![allow(unsafe_code, missing_docs)]

use core::mem::MaybeUninit;
use modreg::{Error, Handle, Item, Value, View, abi, error};

/// The most bytes of one call, event or result between the two processes, with all its values.
pub const MAX_MESSAGE: usize = 128 << 10;
/// The most items in all the arrays of one.
pub const MAX_ITEMS: usize = 4096;
/// How deeply its arrays may nest.
pub const MAX_NESTING: usize = 32;
const HEADER: usize = 3;
const HEAD: usize = 9;

/// Writes a message. Past the end of its buffer it only counts.
pub struct Writer<'a> {
    buffer: &'a mut [u8],
    length: usize,
    items: usize,
    is_too_deep: bool,
    /// Sees each handle.
    lend: &'a dyn Fn(u64),
}

impl<'a> Writer<'a> {
    pub fn new(buffer: &'a mut [u8], kind: u8, lend: &'a dyn Fn(u64)) -> Self {
        let mut writer = Self {
            buffer,
            length: 0,
            items: 0,
            is_too_deep: false,
            lend,
        };
        writer.bytes(&[kind, 0, 0]);
        writer
    }

    #[inline(always)]
    fn put(&mut self, at: usize, bytes: &[u8]) {
        if let Some(place) = self.buffer.get_mut(at..at.saturating_add(bytes.len())) {
            place.copy_from_slice(bytes);
        }
    }

    #[inline(always)]
    fn bytes(&mut self, bytes: &[u8]) {
        self.put(self.length, bytes);
        self.length = self.length.saturating_add(bytes.len());
    }

    fn head(&mut self, tag: u32, payload: u64) -> &mut Self {
        let mut head = [tag as u8; HEAD];
        head[1..].copy_from_slice(&payload.to_ne_bytes());
        self.bytes(&head);
        self
    }

    pub fn number(&mut self, number: u64) -> &mut Self {
        self.head(abi::LONG, number)
    }

    /// Two small numbers in the place of one.
    pub fn pair(&mut self, (first, second): (u32, u32)) -> &mut Self {
        self.number(u64::from(first) << 32 | u64::from(second))
    }

    pub fn text(&mut self, text: &[u8]) -> &mut Self {
        self.head(abi::TEXT, text.len() as u64).bytes(text);
        self.bytes(&[0]);
        self
    }

    pub fn value(&mut self, value: Value<'_>) -> &mut Self {
        self.nested(value, 0)
    }

    fn nested(&mut self, value: Value<'_>, depth: usize) -> &mut Self {
        match value.view() {
            View::Int(number) => self.number(number as u64),
            View::Double(number) => self.head(abi::DOUBLE, number.to_bits()),
            View::Bool(truth) => self.head(abi::BOOL, truth.into()),
            View::Text(text) => self.text(text),
            View::Object(handle) | View::Resource(handle) => {
                (self.lend)(handle.bits());
                self.head(value.raw().kind, handle.bits())
            }
            View::Array(items) => {
                self.items = self.items.saturating_add(items.len());
                self.is_too_deep |= depth == MAX_NESTING;
                self.head(abi::ARRAY, items.len() as u64);
                for item in items
                    .iter()
                    .take(if self.is_too_deep || self.items > MAX_ITEMS {
                        0
                    } else {
                        MAX_ITEMS
                    })
                {
                    self.nested(item.key, depth + 1)
                        .nested(item.value, depth + 1);
                }
                self
            }
            _ => self.head(abi::NULL, 0),
        }
    }

    /// Their number, and then each.
    pub fn list<'v>(&mut self, values: impl Iterator<Item = Value<'v>> + Clone) -> &mut Self {
        self.number(values.clone().count() as u64);
        values.for_each(|value| _ = self.value(value));
        self
    }

    /// A list without arrays as one text, which can be compared as it is.
    pub fn packed(&mut self, values: &[Value<'_>]) -> &mut Self {
        let start = self.head(abi::TEXT, 0).length;
        values.iter().for_each(|&value| _ = self.value(value));
        self.put(
            start - (HEAD - 1),
            &((self.length - start) as u64).to_ne_bytes(),
        );
        self.bytes(&[0]);
        self
    }

    /// Gives the length of the message, unless it is past a limit. It is whole only if the buffer is that long.
    pub fn finish(mut self) -> Option<usize> {
        self.put(1, &(self.items as u16).to_ne_bytes());
        (self.length <= MAX_MESSAGE && self.items <= MAX_ITEMS && !self.is_too_deep)
            .then_some(self.length)
    }
}

#[cold]
pub fn too_large() -> Error {
    error!(
        Full,
        "what goes to or from an isolated add-on holds at most {MAX_MESSAGE} bytes and {MAX_ITEMS} items, nested {MAX_NESTING} deep"
    )
}

/// How many items a message says that it has.
pub fn items_in(message: &[u8]) -> usize {
    message.first_chunk().map_or(0, |&[_, first, second]| {
        u16::from_ne_bytes([first, second]).into()
    })
}

/// Reads a message that nothing vouches for. `None` means that it is malformed.
pub struct Reader<'a> {
    rest: &'a [u8],
    room: &'a mut [MaybeUninit<Item<'static>>],
    /// Gives the handle that stands for each that was sent.
    translate: &'a dyn Fn(u64) -> u64,
}

impl<'a> Reader<'a> {
    /// Gives the kind too.
    pub fn new(
        message: &'a [u8],
        room: &'a mut [MaybeUninit<Item<'static>>],
        translate: &'a dyn Fn(u64) -> u64,
    ) -> Option<(u8, Self)> {
        let (&[kind, ..], rest) = message
            .split_first_chunk::<HEADER>()
            .filter(|_| message.len() <= MAX_MESSAGE)?;
        Some((
            kind,
            Self {
                rest,
                room: room.get_mut(..items_in(message))?,
                translate,
            },
        ))
    }

    /// For what [`Writer::packed`] wrote.
    pub fn packed(text: &'a [u8]) -> impl Iterator<Item = Value<'a>> {
        let mut reader = Self {
            rest: text,
            room: &mut [],
            translate: &|handle| handle,
        };
        core::iter::from_fn(move || reader.value())
    }

    fn head(&mut self) -> Option<(u32, u64)> {
        let (&[tag, ref payload @ ..], rest) = self.rest.split_first_chunk::<HEAD>()?;
        self.rest = rest;
        Some((tag.into(), u64::from_ne_bytes(*payload)))
    }

    pub fn number(&mut self) -> Option<u64> {
        self.head()
            .filter(|head| head.0 == abi::LONG)
            .map(|head| head.1)
    }

    pub fn pair(&mut self) -> Option<(u32, u32)> {
        self.number().map(|both| ((both >> 32) as u32, both as u32))
    }

    /// The next pair, which stays to be read.
    pub fn peek_pair(&self) -> Option<(u32, u32)> {
        Reader {
            rest: self.rest,
            room: &mut [],
            translate: self.translate,
        }
        .pair()
    }

    pub fn text(&mut self) -> Option<&'a [u8]> {
        self.value()?.as_bytes()
    }

    pub fn value(&mut self) -> Option<Value<'a>> {
        self.nested(0)
    }

    fn nested(&mut self, depth: usize) -> Option<Value<'a>> {
        let (tag, payload) = self.head()?;
        let handle = || Handle::from_bits((self.translate)(payload));
        Some(match tag {
            abi::NULL => Value::NULL,
            abi::LONG => (payload as i64).into(),
            abi::DOUBLE => f64::from_bits(payload).into(),
            abi::BOOL => (payload != 0).into(),
            abi::OBJECT => handle()?.into(),
            abi::RESOURCE => Value::resource(handle()?),
            abi::TEXT => {
                let (text, rest) = self.rest.split_at_checked(payload.try_into().ok()?)?;
                self.rest = rest.strip_prefix(&[0])?;
                text.into()
            }
            abi::ARRAY if depth < MAX_NESTING => {
                let items = self.take_items(payload.try_into().ok()?)?;
                for item in items.iter_mut() {
                    *item = Item {
                        key: self.nested(depth + 1)?,
                        value: self.nested(depth + 1)?,
                    };
                }
                Value::from(&*items)
            }
            _ => return None,
        })
    }

    fn take_items(&mut self, count: usize) -> Option<&'a mut [Item<'a>]> {
        let (taken, rest) = core::mem::take(&mut self.room).split_at_mut_checked(count)?;
        self.room = rest;
        taken.fill(MaybeUninit::new(Item::new(Value::NULL)));
        // SAFETY: each was just written. The shorter lifetime does no harm to the room's owner, for
        // whom they are not initialised.
        Some(unsafe { core::slice::from_raw_parts_mut(taken.as_mut_ptr().cast(), count) })
    }

    /// Shows `take` each value of a list. It may refuse one.
    pub fn list(&mut self, take: &mut dyn FnMut(Value<'a>) -> Option<()>) -> Option<()> {
        (0..self.number()?).try_for_each(|_| take(self.value()?))
    }

    pub fn end(&self) -> Option<()> {
        self.rest.is_empty().then_some(())
    }
}
