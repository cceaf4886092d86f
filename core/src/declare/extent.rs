//! How large values may be where they are copied or sent.

use super::value::{Item, Value, View};
use crate::error;
use crate::error::Error;

/// The most bytes of text, keys included, in all the arguments of a call, in a result or in an event
/// that leaves its program.
pub const MAX_VALUE_BYTES: usize = 16 << 20;
/// The most items in all the arrays of such values.
pub const MAX_VALUE_ITEMS: usize = 100_000;
/// How deeply those arrays may nest.
pub const MAX_VALUE_DEPTH: usize = 32;
/// The size of a buffer that holds any result within those limits.
pub const MAX_RESULT: usize = 20 << 20;

// Each item may be an array, whose alignment takes less than a further value.
const _: () = assert!(MAX_VALUE_BYTES + MAX_VALUE_ITEMS * (size_of::<Item<'_>>() + 8) < MAX_RESULT);

/// What some values hold together.
#[doc(hidden)]
#[derive(Clone, Copy, Default)]
pub struct Extent {
    pub bytes: usize,
    pub items: usize,
}

impl Extent {
    /// Counts one more value. It stops at the first limit that is passed.
    ///
    /// # Errors
    /// `Full`, past [`MAX_VALUE_BYTES`], [`MAX_VALUE_ITEMS`] or [`MAX_VALUE_DEPTH`].
    pub fn add(&mut self, value: Value<'_>) -> Result<(), Error> {
        self.add_at(value, 0).ok_or_else(Self::too_large)
    }

    /// The error for values past a limit.
    #[cold]
    pub fn too_large() -> Error {
        error!(
            Full,
            "a call, a result or an event holds at most 16 MiB of text and {MAX_VALUE_ITEMS} items, nested {MAX_VALUE_DEPTH} deep"
        )
    }

    fn add_at(&mut self, value: Value<'_>, depth: usize) -> Option<()> {
        match value.view() {
            View::Text(text) => self.bytes = self.bytes.saturating_add(text.len()),
            View::Array(items) => {
                self.items = self.items.saturating_add(items.len());
                if self.items > MAX_VALUE_ITEMS || depth == MAX_VALUE_DEPTH {
                    return None;
                }
                for item in items {
                    self.add_at(item.key, depth + 1)?;
                    self.add_at(item.value, depth + 1)?;
                }
            }
            _ => {}
        }
        (self.bytes <= MAX_VALUE_BYTES).then_some(())
    }
}
