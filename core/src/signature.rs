//! Signatures: `scale(value:l | factor:d) -> l`.

use crate::text::{cut, is_identifier, pieces, trim};
use crate::{Value, abi};

/// The most parameters that a function can have.
pub const MAX_PARAMS: usize = 12;

/// The type of a parameter or result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Type<'a> {
    /// No result.
    None,
    /// `l`
    Int,
    /// `d`
    Double,
    /// `b`
    Bool,
    /// `s`
    Text,
    /// `a`
    Array,
    /// `z`
    Any,
    /// `r<TYPE>`
    Resource(&'a str),
    /// `O<CLASS>` or `O<KIND>`; the name is empty for `o`.
    Object(&'a str),
}

impl<'a> Type<'a> {
    fn parse(text: &'a str) -> Option<Self> {
        let named = || {
            text.get(2..text.len() - 1)
                .filter(|name| pieces(name, b'.').all(is_identifier))
        };
        Some(match text.as_bytes() {
            b"l" => Self::Int,
            b"d" => Self::Double,
            b"b" => Self::Bool,
            b"s" => Self::Text,
            b"a" => Self::Array,
            b"z" => Self::Any,
            b"o" => Self::Object(""),
            [b'r', b'<', _, .., b'>'] => Self::Resource(named()?),
            [b'O', b'<', _, .., b'>'] => Self::Object(named()?),
            _ => return None,
        })
    }

    /// The type in words, such as `an integer`.
    pub fn noun(self) -> &'static str {
        noun(self.tag())
    }

    /// The tag of a value of this type; 8 for any.
    pub(crate) fn tag(self) -> u32 {
        match self {
            Self::None => abi::NULL,
            Self::Int => abi::LONG,
            Self::Double => abi::DOUBLE,
            Self::Bool => abi::BOOL,
            Self::Text => abi::TEXT,
            Self::Array => abi::ARRAY,
            Self::Resource(_) => abi::RESOURCE,
            Self::Object(_) => abi::OBJECT,
            Self::Any => ANY,
        }
    }
}

pub(crate) const ANY: u32 = 8;

pub(crate) fn noun(tag: u32) -> &'static str {
    pieces(
        "null,an integer,a double,a boolean,text,an array,a resource,an object",
        b',',
    )
    .nth(tag as usize)
    .unwrap_or("any value")
}

/// One parameter of a [`Signature`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Param<'a> {
    /// Its name.
    pub name: &'a str,
    /// Its type.
    pub kind: Type<'a>,
    /// Whether it follows the `|`.
    pub optional: bool,
}

/// The name, parameters and result of a function. `Display` prints it as it was declared.
#[derive(Clone, Copy, Debug)]
pub struct Signature<'a> {
    name: &'a str,
    /// All after the opening parenthesis.
    rest: &'a str,
}

impl<'a> Signature<'a> {
    /// Reads a signature, or gives `None` if it is malformed.
    pub fn parse(text: &'a str) -> Option<Self> {
        let signature = Self::trusted(text);
        (is_identifier(signature.name) && signature.shape().is_some()).then_some(signature)
    }

    pub(crate) fn trusted(text: &'a str) -> Self {
        let (name, rest) = cut(text, b'(');
        Self { name, rest }
    }

    /// A function of an `ext_entry` add-on, whose name may hold anything.
    pub(crate) fn bare(name: &'a str) -> Self {
        Self { name, rest: ")" }
    }

    /// The function's name.
    pub fn name(&self) -> &'a str {
        self.name
    }

    /// Whether this is `name(*)`, an override that takes the arguments of any function.
    pub fn is_generic(&self) -> bool {
        self.rest.as_bytes().starts_with(b"*)")
    }

    fn raw_params(&self) -> impl Iterator<Item = Option<Param<'a>>> + use<'a> {
        let (mut current, mut later) = cut(
            if self.is_generic() {
                ""
            } else {
                cut(self.rest, b')').0
            },
            b'|',
        );
        let mut optional = false;
        core::iter::from_fn(move || {
            if trim(current).is_empty() {
                (current, optional) = (core::mem::take(&mut later), true);
            }
            let (piece, rest) = cut(current, b',');
            let (name, kind) = cut(piece, b':');
            let (name, more) = (trim(name), !trim(current).is_empty());
            current = rest;
            let kind = Type::parse(trim(kind)).filter(|_| is_identifier(name));
            more.then(|| {
                kind.map(|kind| Param {
                    name,
                    kind,
                    optional,
                })
            })
        })
    }

    /// The parameters, in order.
    pub fn params(&self) -> impl Iterator<Item = Param<'a>> + use<'a> {
        self.raw_params().flatten()
    }

    fn raw_result(&self) -> Option<Type<'a>> {
        let (params, result) = cut(self.rest, b')');
        match trim(result) {
            _ if params.len() == self.rest.len() => None,
            "" => Some(Type::None),
            result => Type::parse(trim(result.strip_prefix("->")?)),
        }
    }

    /// The type of the result.
    pub fn result(&self) -> Type<'a> {
        self.raw_result().unwrap_or(Type::None)
    }

    /// Whether both take and return the same types. Names do not count.
    pub fn same_types(&self, other: &Signature<'_>) -> bool {
        let types = |param: Param<'a>| (param.kind, param.optional);
        self.result() == other.result()
            && self
                .params()
                .map(types)
                .eq(other.params().map(|p| (p.kind, p.optional)))
    }

    pub(crate) fn shape(&self) -> Option<Shape> {
        let (mut tags, mut least, mut count): (Word, Word, usize) = (0, 0, 0);
        for param in self.raw_params() {
            let param = param.filter(|_| count < MAX_PARAMS)?;
            // A handle must never pass on its tag alone, so it gets a code that no value has.
            let code = if matches!(param.kind, Type::Resource(_) | Type::Object(_)) {
                15
            } else {
                param.kind.tag()
            };
            if count < Shape::TAGS {
                tags |= Word::from(code) << (4 * count);
            }
            least += Word::from(!param.optional);
            count += 1;
        }
        let counts: Word = (2 << count) - (1 << least);
        Some(Shape(
            tags << 20 | counts << 4 | Word::from(self.raw_result()?.tag()),
        ))
    }
}

impl core::fmt::Display for Signature<'_> {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        [self.name, "(", self.rest]
            .iter()
            .try_for_each(|part| f.write_str(part))
    }
}

#[cfg(not(target_os = "none"))]
type Word = u64;
#[cfg(target_os = "none")]
type Word = u32;

/// A signature in one word, for checking a call without reading text. From the low end: four bits for
/// the result's tag, sixteen for the numbers of arguments that it takes, and four for each parameter's tag.
#[derive(Clone, Copy, Default)]
#[repr(C, packed(4))]
pub(crate) struct Shape(Word);

impl Shape {
    /// How many parameters have their tag here: eleven, or three on bare metal. A call with more
    /// arguments is checked against the signature's text.
    const TAGS: usize = Word::BITS as usize / 4 - 5;

    pub(crate) fn tag(self, at: usize) -> Option<u32> {
        (at < Self::TAGS).then(|| u32::from((self.0 >> 20 >> (4 * at)) as u8 & 15))
    }

    pub(crate) fn takes(self, count: usize) -> bool {
        count <= MAX_PARAMS && self.0 & 16 << count != 0
    }

    /// Whether the tags alone show that these arguments fit. Where the caller's types are constants,
    /// this is one comparison.
    #[inline(always)]
    pub(crate) fn accepts(self, args: &[Value<'_>]) -> bool {
        if args.len() > Self::TAGS {
            return false;
        }
        let (mut tags, mut mask, mut any): (Word, Word, u32) = (0, 0, 0);
        for kind in args.iter().rev().map(|arg| arg.raw().kind) {
            (tags, mask, any) = (tags << 4 | Word::from(kind), mask << 4 | 15, any | kind);
        }
        let count = 16 << args.len();
        any < ANY && self.0 & (mask << 20 | count) == tags << 20 | count
    }

    #[inline(always)]
    pub(crate) fn result(self) -> u32 {
        u32::from(self.0 as u8 & 15)
    }
}
