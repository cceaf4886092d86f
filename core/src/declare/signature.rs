//! Signatures: `scale(value:l | factor:d) -> l`.

use super::abi;
use super::descriptor::IS_HOSTED;
use crate::text::{cut, identifier_length, split_at, trim};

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
    /// `h`, on Linux.
    Descriptor,
}

impl<'a> Type<'a> {
    /// The type that has this tag, and with which the checked `text` starts.
    fn of(tag: u32, text: &'a str) -> Self {
        let named = || cut(cut(text, b'<').1, b'>').0;
        match tag {
            abi::NULL => Self::None,
            abi::LONG => Self::Int,
            abi::DOUBLE => Self::Double,
            abi::BOOL => Self::Bool,
            abi::TEXT => Self::Text,
            abi::ARRAY => Self::Array,
            abi::RESOURCE => Self::Resource(named()),
            abi::OBJECT if trim(text).starts_with('o') => Self::Object(""),
            abi::OBJECT => Self::Object(named()),
            abi::DESCRIPTOR if IS_HOSTED => Self::Descriptor,
            _ => Self::Any,
        }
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
            Self::Descriptor => abi::DESCRIPTOR,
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
        abi::DESCRIPTOR if IS_HOSTED => "a descriptor",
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

/// What a signature says apart from its names: enough to check a call.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Types {
    /// The tags of the parameters, two to a byte.
    tags: [u8; MAX_PARAMS / 2],
    count: u8,
    required: u8,
    result: u8,
    is_deferred: bool,
}

impl Types {
    /// No parameters, and no result.
    pub(crate) const NONE: Self = Self {
        tags: [0; MAX_PARAMS / 2],
        count: 0,
        required: 0,
        result: abi::NULL as u8,
        is_deferred: false,
    };

    pub(crate) const fn deferred(self, is_deferred: bool) -> Self {
        Self {
            is_deferred,
            ..self
        }
    }

    pub(crate) const fn is_deferred(&self) -> bool {
        self.is_deferred
    }

    /// How many arguments a call may have.
    pub(crate) fn counts(&self) -> core::ops::RangeInclusive<usize> {
        self.required.into()..=self.count.into()
    }

    /// The tags of the parameters, in order.
    pub(crate) fn tags(self) -> impl Iterator<Item = u32> {
        let tag = move |at: usize| Some(self.tags.get(at / 2)? >> (at % 2 * 4) & 0xf);
        (0..self.count.into()).map_while(tag).map(u32::from)
    }

    pub(crate) fn result(&self) -> u32 {
        self.result.into()
    }
}

/// What is left of a signature, from the next token on. White space may stand between any two.
struct Parser<'a>(&'a [u8]);

impl<'a> Parser<'a> {
    #[inline]
    const fn advance(&mut self, mut rest: &'a [u8]) {
        loop {
            rest = match rest {
                // This alone settles it for most bytes.
                [b'!'..=b'~', ..] => break,
                // ASCII's white space, or a no-break space.
                [b' ' | b'\t' | b'\n' | b'\x0c' | b'\r', later @ ..] | [0xc2, 0xa0, later @ ..] => {
                    later
                }
                _ => break,
            };
        }
        self.0 = rest;
    }

    /// Takes the next token if it is `byte`.
    #[inline]
    const fn take(&mut self, byte: u8) -> bool {
        match self.0 {
            [next, rest @ ..] if *next == byte => {
                self.advance(rest);
                true
            }
            _ => false,
        }
    }

    /// Takes the next token if it is an identifier.
    #[inline]
    const fn take_identifier(&mut self) -> bool {
        match self.0.split_at_checked(identifier_length(self.0)) {
            Some(([_, ..], rest)) => {
                self.advance(rest);
                true
            }
            _ => false,
        }
    }

    /// Takes a type, and returns its tag.
    #[inline(always)]
    const fn take_type(&mut self) -> Option<u8> {
        let (tag, rest, is_named) = match self.0 {
            [b'l', rest @ ..] => (abi::LONG, rest, false),
            [b'd', rest @ ..] => (abi::DOUBLE, rest, false),
            [b'b', rest @ ..] => (abi::BOOL, rest, false),
            [b's', rest @ ..] => (abi::TEXT, rest, false),
            [b'a', rest @ ..] => (abi::ARRAY, rest, false),
            [b'z', rest @ ..] => (ANY, rest, false),
            [b'h', rest @ ..] if IS_HOSTED => (abi::DESCRIPTOR, rest, false),
            [b'o', rest @ ..] => (abi::OBJECT, rest, false),
            [_, b'<', b'>', ..] => return None,
            [b'r', b'<', rest @ ..] => (abi::RESOURCE, rest, true),
            [b'O', b'<', rest @ ..] => (abi::OBJECT, rest, true),
            _ => return None,
        };
        self.advance(rest);
        if is_named {
            self.take_identifier();
            while self.take(b'.') {
                self.take_identifier();
            }
            if !self.take(b'>') {
                return None;
            }
        }
        Some(tag as u8)
    }

    /// Takes the parameters, and their closing parenthesis.
    #[inline]
    const fn take_params(&mut self) -> Option<Types> {
        let mut types = Types::NONE;
        let mut is_optional = false;
        let mut is_separated = true;
        while !self.take(b')') {
            if !is_optional && self.take(b'|') {
                is_optional = true;
                is_separated = true;
                continue;
            }
            let at = types.count as usize;
            if !(is_separated && at < MAX_PARAMS && self.take_identifier() && self.take(b':')) {
                return None;
            }
            let Some(tag) = self.take_type() else {
                return None;
            };
            types.tags[at / 2] |= tag << (at % 2 * 4);
            types.count += 1;
            types.required += !is_optional as u8;
            is_separated = self.take(b',');
        }
        Some(types)
    }

    /// Takes all that follows a function's name.
    const fn take_all(mut self) -> Option<Types> {
        let params = if let [b'(', b'*', b')', rest @ ..] = self.0 {
            self.advance(rest);
            Some(Types::NONE)
        } else if self.take(b'(') {
            self.take_params()
        } else {
            None
        };
        let Some(mut types) = params else { return None };
        if let [b'-', b'>', rest @ ..] = self.0 {
            self.advance(rest);
            let Some(tag) = self.take_type() else {
                return None;
            };
            types.result = tag;
        }
        match self.0 {
            [] => Some(types),
            _ => None,
        }
    }
}

/// The name of the parameter whose colon follows `text`.
fn last_identifier(text: &str) -> &str {
    let separator = text
        .bytes()
        .rposition(|byte| matches!(byte, b'(' | b',' | b'|'));
    trim(split_at(text, separator.map_or(0, |at| at + 1)).1)
}

/// The name, parameters and result of a function. `Display` prints it as it was declared.
#[derive(Clone, Copy, Debug)]
pub struct Signature<'a> {
    name: &'a str,
    /// From the opening parenthesis on.
    rest: &'a str,
    types: Types,
}

impl<'a> Signature<'a> {
    /// Reads a signature, or gives `None` if it is malformed.
    pub fn parse(text: &'a str) -> Option<Self> {
        let (name, rest) = split_at(text, identifier_length(text.as_bytes()));
        Self::parse_parts(name, rest).filter(|_| !name.is_empty())
    }

    /// Like [`Signature::parse`], but the name may hold anything.
    pub(crate) const fn parse_parts(name: &'a str, rest: &'a str) -> Option<Self> {
        match Parser(rest.as_bytes()).take_all() {
            Some(types) => Some(Self::from_parts(name, rest, types)),
            None => None,
        }
    }

    /// `types` are those that parsing `rest` gave.
    pub(crate) const fn from_parts(name: &'a str, rest: &'a str, types: Types) -> Self {
        Self { name, rest, types }
    }

    pub(crate) const fn types(&self) -> Types {
        self.types
    }

    /// Whether a call may finish after its handler has returned.
    pub fn is_deferred(&self) -> bool {
        self.types.is_deferred
    }

    /// The function's name.
    pub fn name(&self) -> &'a str {
        self.name
    }

    /// Its text from the opening parenthesis on.
    #[doc(hidden)]
    pub fn without_name(&self) -> &'a str {
        self.rest
    }

    /// Whether this is `name(*)`, an override that takes the arguments of any function.
    pub const fn is_generic(&self) -> bool {
        matches!(self.rest.as_bytes(), [b'(', b'*', b')', ..])
    }

    /// The parameters, in order.
    pub fn params(&self) -> impl Iterator<Item = Param<'a>> + use<'a> {
        let required = usize::from(self.types.required);
        let mut rest = self.rest;
        self.types.tags().enumerate().map(move |(at, tag)| {
            let before;
            (before, rest) = cut(rest, b':');
            Param {
                name: last_identifier(before),
                kind: Type::of(tag, rest),
                optional: at >= required,
            }
        })
    }

    /// The name of one parameter, for a message.
    pub(crate) fn param_name(&self, at: usize) -> &'a str {
        let rest = (0..at).fold(self.rest, |rest, _| cut(rest, b':').1);
        last_identifier(cut(rest, b':').0)
    }

    /// The type of the result.
    pub fn result(&self) -> Type<'a> {
        let after_arrow = cut(cut(self.rest, b')').1, b'>').1;
        Type::of(self.types.result(), after_arrow)
    }

    /// Whether this takes every call that `old` took, and gives the same result. It may have further
    /// optional parameters. Types must be exactly the same, since a bound caller converts nothing.
    pub fn serves_callers_of(&self, old: &Signature<'_>) -> bool {
        let mut params = self.params();
        let is_kept = |was: Param<'_>| {
            let is = params.next();
            is.is_some_and(|is| is.kind == was.kind && (is.optional || !was.optional))
        };
        self.result() == old.result()
            && old.params().all(is_kept)
            && params.all(|added| added.optional)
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

#[cfg(test)]
mod tests {
    use super::*;
    use std::vec::Vec;

    #[test]
    fn white_space_and_a_last_comma_change_nothing() {
        let plain = Signature::parse("f(a:o,b:O<m.c>|c:r<x>)->O<k>").unwrap();
        let loose = Signature::parse("f( a : o , b : O<m.c>, |\tc : r<x>, ) -> O<k> ").unwrap();
        let expected = [
            ("a", Type::Object(""), false),
            ("b", Type::Object("m.c"), false),
            ("c", Type::Resource("x"), true),
        ];
        for signature in [plain, loose] {
            let params = signature.params().map(|p| (p.name, p.kind, p.optional));
            assert_eq!(params.collect::<Vec<_>>(), expected);
            assert_eq!(signature.result(), Type::Object("k"));
        }
    }

    #[test]
    fn a_malformed_signature_is_refused() {
        let malformed = "f;f(;f (); f();1f();f(a);f(a:);f(a:ll);f(,);f(a:l,,);f(a:l b:l);f(|a:l|b:l);\
            f(a:r<>);f(a:r<x);f(a:r <x>);f(a:O<1>);f( *);f()->;f()- >l;f()l;f()->l l";
        for text in malformed.split(';') {
            assert!(Signature::parse(text).is_none(), "{text}");
        }
        let with = |count| std::format!("f({})", "a:z,".repeat(count));
        assert!(Signature::parse(&with(MAX_PARAMS)).is_some());
        assert!(Signature::parse(&with(MAX_PARAMS + 1)).is_none());
    }
}
