//! JSON as values. An object is an array whose items have keys. Not part of the interface.
#![allow(missing_docs)]

use crate::attached;
use crate::doc::{DESCRIPTOR, HEX, HEX_KEY};
use hifijson::escape::Lex as _;
use hifijson::num::Lex as _;
use hifijson::str::LexWrite as _;
use hifijson::token::Lex as _;
use hifijson::{Expect, Read, SliceLexer};
use modreg::{Error, Item, Value, error};
use modreg_linux::sys::Fd;

/// As many as a line's arrays hold, and the members of the message itself.
pub const MAX_ITEMS: usize = crate::words::MAX_ITEMS + 32;
/// As deep as a line's arrays, inside the message, its parameters and its list of arguments.
pub const MAX_DEPTH: usize = crate::words::MAX_NESTING + 3;

enum Flaw {
    Syntax(hifijson::Error),
    Other(&'static str),
    TooLarge,
}

impl<T: Into<hifijson::Error>> From<T> for Flaw {
    fn from(error: T) -> Self {
        Self::Syntax(error.into())
    }
}

/// Where the values go. As much text as the JSON has bytes is enough.
pub struct Room<'a> {
    pub text: &'a mut [u8],
    pub items: &'a mut [Item<'a>],
    /// Those that came with the message. Without any, `$fd` is an ordinary key.
    pub descriptors: &'a [Fd],
}

pub fn parse<'a>(json: &[u8], mut room: Room<'a>) -> Result<Value<'a>, Error> {
    let mut lexer = SliceLexer::new(json);
    let value = lexer.exactly_one(SliceLexer::ws_peek, |next, lexer| {
        room.value(next, lexer, 0, 0)
    });
    value.map_err(|flaw| match (flaw, json.len() - lexer.as_slice().len()) {
        (Flaw::Syntax(error), at) => error!(Arguments, "bad JSON at byte {at}: {error}"),
        (Flaw::Other(cause), at) => error!(Arguments, "bad JSON at byte {at}: {cause}"),
        (Flaw::TooLarge, _) => error!(
            Arguments,
            "a message holds at most {MAX_ITEMS} items, nested at most {MAX_DEPTH} deep"
        ),
    })
}

impl<'a> Room<'a> {
    fn keep(&mut self, length: usize) -> &'a [u8] {
        let (kept, rest) = core::mem::take(&mut self.text).split_at_mut(length);
        self.text = rest;
        kept
    }

    /// Reads what follows an opening quote to the start of the free text, and gives its length.
    fn string(&mut self, lexer: &mut SliceLexer<'_>) -> Result<usize, Flaw> {
        let push = |(text, length): &mut (&mut [u8], usize), bytes: &[u8]| {
            text.get_mut(*length..*length + bytes.len())
                .ok_or(Flaw::TooLarge)?
                .copy_from_slice(bytes);
            *length += bytes.len();
            Ok::<(), Flaw>(())
        };
        let escape = |lexer: &mut SliceLexer<'_>, out: &mut (&mut [u8], usize)| {
            let letter = lexer.take_next().unwrap_or(0);
            push(
                out,
                lexer
                    .escape(letter)
                    .map_err(hifijson::str::Error::from)?
                    .encode_utf8(&mut [0; 4])
                    .as_bytes(),
            )
        };
        let (text, length) =
            lexer.str_fold((&mut *self.text, 0), |bytes, out| push(out, bytes), escape)?;
        core::str::from_utf8(&text[..length])
            .map(|_| length)
            .map_err(|_| Flaw::Other("a string is not UTF-8"))
    }

    /// Keeps the bytes that these digits of the free text stand for.
    fn unhex(&mut self, digits: core::ops::Range<usize>) -> Result<&'a [u8], Flaw> {
        let bad = || Flaw::Other("$hex takes pairs of hexadecimal digits");
        for (to, from) in digits.clone().step_by(2).enumerate() {
            let digit = |at| {
                digits
                    .contains(&at)
                    .then(|| char::from(self.text[at]).to_digit(16))
                    .flatten()
                    .ok_or_else(bad)
            };
            self.text[to] = (digit(from)? << 4 | digit(from + 1)?) as u8;
        }
        Ok(self.keep(digits.len() / 2))
    }

    /// The first `open` items are the members so far of the arrays and objects around this value.
    fn value(
        &mut self,
        next: u8,
        lexer: &mut SliceLexer<'_>,
        depth: usize,
        open: usize,
    ) -> Result<Value<'a>, Flaw> {
        match next {
            b'"' => self
                .string(lexer.discarded())
                .map(|length| self.keep(length).into()),
            b'[' | b'{' if depth == MAX_DEPTH => Err(Flaw::TooLarge),
            b'[' | b'{' => self.group(next == b'{', lexer.discarded(), depth + 1, open),
            b'0'..=b'9' | b'-' => {
                let start = lexer.as_slice();
                let parts = lexer.num_ignore().validate()?;
                let text = core::str::from_utf8(&start[..start.len() - lexer.as_slice().len()])
                    .unwrap_or("");
                // Clients write a large float without a point, so what is no integer is a double.
                let integer = text
                    .parse::<i64>()
                    .ok()
                    .filter(|_| !(parts.dot || parts.exp));
                let double = || text.parse().ok().filter(|double: &f64| double.is_finite());
                (integer.map(Value::from))
                    .or_else(|| double().map(Value::from))
                    .ok_or(Flaw::Other("out of range for a double"))
            }
            _ => Ok(lexer
                .null_or_bool()
                .ok_or(Expect::Value)?
                .map_or(Value::NULL, Value::from)),
        }
    }

    /// Reads a member's key and its colon. Gives also whether the key is written as itself.
    fn key(&mut self, next: u8, lexer: &mut SliceLexer<'_>) -> Result<(&'a [u8], bool), Flaw> {
        lexer.expect(|_| Some(next), b'"').ok_or(Expect::String)?;
        let length = self.string(lexer)?;
        (lexer.expect(SliceLexer::ws_peek, b':')).ok_or(Expect::Colon)?;
        match self.text[..length].starts_with(HEX_KEY.as_bytes()) {
            true => Ok((self.unhex(HEX_KEY.len()..length)?, false)),
            false => Ok((self.keep(length), true)),
        }
    }

    /// Gathers the members from `first` on, and moves them to the far end of the room once all are there.
    fn group(
        &mut self,
        has_keys: bool,
        lexer: &mut SliceLexer<'_>,
        depth: usize,
        first: usize,
    ) -> Result<Value<'a>, Flaw> {
        let end = if has_keys { b'}' } else { b']' };
        let mut open = first;
        // What the whole object stands for, if it is no array.
        let mut special = None;
        lexer.seq(end, SliceLexer::ws_peek, |mut next, lexer| {
            let mut key = Value::NULL;
            // A key that makes its object special, if no other follows.
            let mut mark: &[u8] = b"";
            if has_keys {
                let (bytes, is_itself) = self.key(next, lexer)?;
                key = bytes.into();
                if is_itself && open == first {
                    mark = bytes;
                }
                next = lexer.ws_peek().ok_or(Expect::Value)?;
            }
            let value = if next == b'"' && mark == HEX.as_bytes() {
                let length = self.string(lexer.discarded())?;
                match lexer.ws_peek() == Some(end) {
                    true => *special.insert(self.unhex(0..length)?.into()),
                    false => self.keep(length).into(),
                }
            } else {
                self.value(next, lexer, depth, open)?
            };
            let may_be_descriptor = !self.descriptors.is_empty() && mark == DESCRIPTOR.as_bytes();
            if may_be_descriptor && lexer.ws_peek() == Some(end) {
                let picked = attached::pick(self.descriptors, value.as_int().unwrap_or(-1));
                let cause = "$fd takes the place of a descriptor that came with the message";
                special = Some(picked.map_err(|_| Flaw::Other(cause))?);
            }
            if special.is_none() {
                *self.items.get_mut(open).ok_or(Flaw::TooLarge)? = Item { key, value };
                open += 1;
            }
            Ok::<(), Flaw>(())
        })?;
        let start = self.items.len() - (open - first);
        self.items.copy_within(first..open, start);
        let (free, items) = core::mem::take(&mut self.items).split_at_mut(start);
        self.items = free;
        Ok(special.unwrap_or(Value::from(&*items)))
    }
}
