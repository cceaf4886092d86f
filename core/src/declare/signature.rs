//! Signatures: `scale(value:l | factor:d) -> l`.

use super::abi;
use crate::text::{cut, is_identifier, pieces, trim};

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

    /// Whether a result of this type may be written to the caller's buffer.
    pub fn needs_buffer(self) -> bool {
        needs_buffer(self.tag())
    }

    pub(crate) fn is_handle(self) -> bool {
        matches!(self, Self::Resource(_) | Self::Object(_))
    }

    /// The tag of a value of this type, or [`ANY`].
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

/// Stands for `z` among the tags of values.
pub(crate) const ANY: u32 = 8;

/// The type that has this tag, in words.
pub(crate) fn noun(tag: u32) -> &'static str {
    match tag {
        abi::NULL => "null",
        abi::LONG => "an integer",
        abi::DOUBLE => "a double",
        abi::BOOL => "a boolean",
        abi::TEXT => "text",
        abi::ARRAY => "an array",
        abi::RESOURCE => "a resource",
        abi::OBJECT => "an object",
        _ => "any value",
    }
}

/// Whether a result with this tag is no value, an integer, a double or a boolean.
#[inline(always)]
pub(crate) fn is_scalar(tag: u32) -> bool {
    tag <= abi::BOOL
}

/// Whether a result with this tag may be written to the caller's buffer.
pub(crate) fn needs_buffer(tag: u32) -> bool {
    matches!(tag, abi::TEXT | abi::ARRAY | ANY)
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
    /// From the opening parenthesis on.
    rest: &'a str,
    is_deferred: bool,
}

impl<'a> Signature<'a> {
    /// Reads a signature, or gives `None` if it is malformed.
    pub fn parse(text: &'a str) -> Option<Self> {
        let signature = Self::trusted(text);
        let mut params = signature.raw_params().enumerate();
        let whole = is_identifier(signature.name)
            && params.all(|(at, param)| param.is_some() && at < MAX_PARAMS)
            && signature.raw_result().is_some();
        whole.then_some(signature)
    }

    pub(crate) fn trusted(text: &'a str) -> Self {
        let name = cut(text, b'(').0;
        Self {
            name,
            rest: text.get(name.len()..).unwrap_or(""),
            is_deferred: false,
        }
    }

    pub(crate) fn deferred(self, is_deferred: bool) -> Self {
        Self {
            is_deferred,
            ..self
        }
    }

    /// Whether a call may finish after its handler has returned.
    pub fn is_deferred(&self) -> bool {
        self.is_deferred
    }

    /// A function without parameters, whose name may hold anything.
    pub(crate) fn bare(name: &'a str) -> Self {
        Self {
            name,
            rest: "()",
            is_deferred: false,
        }
    }

    /// The function's name.
    pub fn name(&self) -> &'a str {
        self.name
    }

    pub(crate) fn without_name(&self) -> &'a str {
        self.rest
    }

    /// Whether this is `name(*)`, an override that takes the arguments of any function.
    pub fn is_generic(&self) -> bool {
        self.rest.as_bytes().starts_with(b"(*)")
    }

    fn raw_params(&self) -> impl Iterator<Item = Option<Param<'a>>> + use<'a> {
        let (mut current, mut later) = cut(
            if self.is_generic() {
                ""
            } else {
                cut(self.rest, b')').0.get(1..).unwrap_or("")
            },
            b'|',
        );
        let mut optional = false;
        core::iter::from_fn(move || {
            if trim(current).is_empty() {
                (current, optional) = (trim(core::mem::take(&mut later)), true);
            }
            if current.is_empty() {
                return None;
            }
            let (piece, rest) = cut(current, b',');
            let (name, kind) = cut(piece, b':');
            let name = trim(name);
            current = rest;
            let kind = Type::parse(trim(kind)).filter(|_| is_identifier(name));
            Some(kind.map(|kind| Param {
                name,
                kind,
                optional,
            }))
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
}

impl core::fmt::Display for Signature<'_> {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        [self.name, self.rest]
            .iter()
            .try_for_each(|part| f.write_str(part))
    }
}
