//! A signature in one word, for checking a call without reading text.

use super::abi;
use super::signature::{ANY, MAX_PARAMS, Types};
use super::value::Value;

/// Without an operating system, RAM is dearer than a quick check of long argument lists.
#[cfg(target_os = "none")]
type Word = u32;
#[cfg(not(target_os = "none"))]
type Word = u64;

const TAG_BITS: usize = 4;
const TAG_MASK: Word = (1 << TAG_BITS) - 1;
/// The result's tag is lowest. Above it is one bit for each number of arguments that is allowed.
const COUNTS_AT: usize = TAG_BITS;
/// Above those are the tags of the first parameters.
const TAGS_AT: usize = COUNTS_AT + 16;
/// The counts leave two bits for the functions whose calls by name take the slower path.
const DEFERRED: Word = 1 << (TAGS_AT - 1);
const TIMED: Word = 1 << (TAGS_AT - 2);
/// How many parameters have their tag here. A longer call is checked against the signature.
const TAGS: usize = (Word::BITS as usize - TAGS_AT) / TAG_BITS;
/// A handle must never pass on its tag alone, so its parameter gets a tag that no value has.
const HANDLE: Word = TAG_MASK;

#[derive(Clone, Copy, Default)]
#[repr(C, packed(4))]
pub(crate) struct Shape(Word);

impl Shape {
    pub(crate) fn of(types: Types) -> Self {
        let mut word = Word::from(types.result());
        for (at, tag) in types.tags().take(TAGS).enumerate() {
            let tag = match tag {
                abi::RESOURCE | abi::OBJECT => HANDLE,
                _ => Word::from(tag),
            };
            word |= tag << (TAGS_AT + TAG_BITS * at);
        }
        let (least, most) = types.counts().into_inner();
        word |= ((2 << most) - (1 << least)) << COUNTS_AT;
        Self(word | if types.is_deferred() { DEFERRED } else { 0 })
    }

    pub(crate) fn is_deferred(self) -> bool {
        self.0 & DEFERRED != 0
    }

    /// This shape, marked so that calls by name are timed.
    pub(crate) fn timed(self) -> Self {
        Self(self.0 | TIMED)
    }

    /// The tag of a parameter, if it is one of the first.
    pub(crate) fn tag(self, at: usize) -> Option<u32> {
        (at < TAGS).then(|| u32::from((self.0 >> (TAGS_AT + TAG_BITS * at) & TAG_MASK) as u8))
    }

    pub(crate) fn takes(self, count: usize) -> bool {
        count <= MAX_PARAMS && self.0 & 1 << (COUNTS_AT + count) != 0
    }

    /// Whether the tags alone show that these arguments fit.
    pub(crate) fn fits(self, args: &[Value<'_>]) -> bool {
        Self(self.0 & !(DEFERRED | TIMED)).accepts(args)
    }

    /// Whether the arguments fit, and the handler may simply be entered. Where the caller's types are
    /// constants, this is one comparison.
    #[inline(always)]
    pub(crate) fn accepts(self, args: &[Value<'_>]) -> bool {
        if args.len() > TAGS {
            return false;
        }
        let mut tags: Word = 0;
        let mut mask: Word = 0;
        let mut all = 0;
        for kind in args.iter().rev().map(|arg| arg.raw().kind) {
            tags = tags << TAG_BITS | Word::from(kind);
            mask = mask << TAG_BITS | TAG_MASK;
            all |= kind;
        }
        let count = 1 << (COUNTS_AT + args.len());
        all < ANY
            && self.0 & (mask << TAGS_AT | count | DEFERRED | TIMED) == tags << TAGS_AT | count
    }

    /// The tag of the result.
    #[inline(always)]
    pub(crate) fn result(self) -> u32 {
        u32::from((self.0 & TAG_MASK) as u8)
    }
}
