//! A name and some values, copied so that they outlast their caller.

use super::arena::Allocator;
use super::rc::ArenaRc;
use crate::declare::value::Value;
use crate::fault::Outcome;

const INLINE_VALUES: usize = 3;
const INLINE_LABEL: usize = 22;

/// The usual call, with a short name and a few scalars, takes no block of the arena.
pub(crate) enum Copies {
    Inline(
        heapless::Vec<Value<'static>, INLINE_VALUES, u8>,
        heapless::String<INLINE_LABEL, u8>,
    ),
    Block(ArenaRc),
}

impl Copies {
    #[inline(always)]
    pub(crate) fn new(
        allocator: Allocator<'_>,
        label: &str,
        values: &[Value<'_>],
    ) -> Outcome<'static, Self> {
        let mut scalars = heapless::Vec::new();
        let fits = |value: &Value<'_>| {
            value
                .detached()
                .is_some_and(|scalar| scalars.push(scalar).is_ok())
        };
        match (values.iter().all(fits), label.try_into()) {
            (true, Ok(label)) => Ok(Self::Inline(scalars, label)),
            _ => ArenaRc::new(allocator, label, values).map(Self::Block),
        }
    }

    pub(crate) fn label(&self) -> &str {
        match self {
            Self::Inline(_, label) => label,
            Self::Block(block) => block.label(),
        }
    }

    pub(crate) fn values(&self) -> &[Value<'_>] {
        match self {
            Self::Inline(values, _) => values,
            Self::Block(block) => block.values(),
        }
    }

    /// What it has borrowed from the platform.
    pub(crate) fn weight(&self) -> usize {
        match self {
            Self::Inline(..) => 0,
            Self::Block(block) => block.weight(),
        }
    }

    pub(crate) fn arena_size(&self) -> usize {
        match self {
            Self::Inline(..) => 0,
            Self::Block(block) => block.size(),
        }
    }
}
