//! The array of settings that a module or an object reads, with their text in the same block.
//!
//! Unsafe: makes values that point into their own block.
#![allow(unsafe_code)]

use super::arena::Allocator;
use super::block::{Block, Slot};
use crate::declare::abi::{self, Payload, RawValue};
use crate::declare::value::{Value, View};
use crate::fault::Outcome;

/// The number of values ends the block, since a module expects them at its start.
type Count = u16;

/// Takes one value, and text to put in front of it if it is text.
pub(crate) type Push<'p> = &'p mut dyn FnMut(Value<'_>, &str);

/// Scalars, and text with a NUL after it.
pub(crate) struct Values(Block);

fn view(bytes: &[u8]) -> &[Value<'_>] {
    let count = bytes
        .last_chunk()
        .map_or(0, |count| Count::from_ne_bytes(*count));
    // SAFETY: these are the bytes of a `Values`, whose `collect` wrote that many. Their text lies
    // in the same block.
    unsafe { Value::from_raw_parts(bytes.as_ptr().cast(), count.into()) }
}

impl Values {
    /// Runs `fill` twice, to measure and then to write. Gives `None` if it pushes nothing. What
    /// differs the second time is left null, and so is an array.
    pub(crate) fn collect<'f>(
        allocator: Allocator<'_>,
        fill: &dyn Fn(Push<'_>) -> Outcome<'f>,
    ) -> Outcome<'f, Option<Self>> {
        let (mut count, mut text_size): (Count, usize) = (0, 0);
        fill(&mut |value, prefix| {
            count = count.saturating_add(1);
            text_size += value
                .as_bytes()
                .map_or(0, |text| prefix.len() + text.len() + 1);
        })?;
        if count == 0 {
            return Ok(None);
        }
        let array_size = usize::from(count) * size_of::<RawValue>();
        let size = array_size
            .saturating_add(text_size)
            .saturating_add(size_of::<Count>());
        let block = Block::zeroed(allocator, size, align_of::<RawValue>())?;
        let (start, text_end) = (block.address(), size - size_of::<Count>());
        let (mut index, mut text_at) = (0, array_size);
        fill(&mut |value, prefix| {
            let raw = match value.view() {
                View::Text(text) if prefix.len() + text.len() < text_end - text_at => {
                    let (place, length) = (start.wrapping_add(text_at), prefix.len() + text.len());
                    for (at, byte) in prefix.bytes().chain(text.iter().copied()).enumerate() {
                        // SAFETY: the guard found room for these bytes, and a zero after them.
                        unsafe { place.add(at).write(byte) };
                    }
                    text_at += length + 1;
                    RawValue {
                        kind: abi::TEXT,
                        length: length as u32,
                        data: Payload { text: place },
                    }
                }
                View::Text(_) | View::Array(_) => RawValue::NULL,
                _ => value.raw(),
            };
            if index < usize::from(count) {
                // SAFETY: the block starts with room for `count` aligned values.
                unsafe { start.cast::<RawValue>().add(index).write(raw) };
            }
            index += 1;
        })?;
        // SAFETY: the block ends with room for it.
        unsafe { start.add(text_end).cast::<Count>().write_unaligned(count) };
        Ok(Some(Self(block)))
    }

    pub(crate) fn get(&self) -> &[Value<'_>] {
        view(self.0.tail())
    }
}

/// Holds the values of a module, as a [`Slot`] does.
#[derive(Default)]
pub(crate) struct ValuesSlot(Slot);

impl ValuesSlot {
    /// Empty if it holds none.
    pub(crate) fn get(&self) -> &[Value<'_>] {
        self.0.get().map_or(&[], |block| view(block.tail()))
    }

    pub(crate) fn replace(&self, values: Option<Values>) -> Option<Values> {
        self.0.replace(values.map(|values| values.0)).map(Values)
    }
}
