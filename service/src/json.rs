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
        room.value(next, lexer, 0)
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

/// The elements of the array or object whose inside is `rest`, if that is well formed.
fn count(rest: &[u8]) -> usize {
    let mut lexer = SliceLexer::new(rest);
    let mut depth = 0;
    let mut commas = 0;
    if matches!(lexer.ws_peek(), Some(b']' | b'}')) {
        return 0;
    }
    loop {
        match (lexer.take_next(), depth) {
            (None, _) | (Some(b']' | b'}'), 0) => return commas + 1,
            (Some(b'"'), _) => _ = hifijson::str::Lex::str_ignore(&mut lexer),
            (Some(b'[' | b'{'), _) => depth += 1,
            (Some(b']' | b'}'), _) => depth -= 1,
            (Some(b','), 0) => commas += 1,
            _ => {}
        }
    }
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

    fn value(
        &mut self,
        next: u8,
        lexer: &mut SliceLexer<'_>,
        depth: usize,
    ) -> Result<Value<'a>, Flaw> {
        match next {
            b'"' => self
                .string(lexer.discarded())
                .map(|length| self.keep(length).into()),
            b'[' | b'{' if depth == MAX_DEPTH => Err(Flaw::TooLarge),
            b'[' | b'{' => self.group(next == b'{', lexer.discarded(), depth + 1),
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

    fn group(
        &mut self,
        has_keys: bool,
        lexer: &mut SliceLexer<'_>,
        depth: usize,
    ) -> Result<Value<'a>, Flaw> {
        let (items, rest) = core::mem::take(&mut self.items)
            .split_at_mut_checked(count(lexer.as_slice()))
            .ok_or(Flaw::TooLarge)?;
        self.items = rest;
        let is_alone = items.len() == 1;
        let mut free = items.iter_mut();
        // What the whole object stands for, if it is no array.
        let mut special = None;
        lexer.seq(
            if has_keys { b'}' } else { b']' },
            SliceLexer::ws_peek,
            |mut next, lexer| {
                let mut key = Value::NULL;
                if has_keys {
                    lexer.expect(|_| Some(next), b'"').ok_or(Expect::String)?;
                    let length = self.string(lexer)?;
                    lexer
                        .expect(SliceLexer::ws_peek, b':')
                        .ok_or(Expect::Colon)?;
                    next = lexer.ws_peek().ok_or(Expect::Value)?;
                    if is_alone && next == b'"' && self.text[..length] == *HEX.as_bytes() {
                        let length = self.string(lexer.discarded())?;
                        return self
                            .unhex(0..length)
                            .map(|found| special = Some(found.into()));
                    }
                    if is_alone
                        && !self.descriptors.is_empty()
                        && self.text[..length] == *DESCRIPTOR.as_bytes()
                    {
                        let place = self.value(next, lexer, depth)?.as_int().unwrap_or(-1);
                        let unknown = |_| {
                            Flaw::Other(
                                "$fd takes the place of a descriptor that came with the message",
                            )
                        };
                        special = Some(attached::pick(self.descriptors, place).map_err(unknown)?);
                        return Ok(());
                    }
                    key = if self.text[..length].starts_with(HEX_KEY.as_bytes()) {
                        self.unhex(HEX_KEY.len()..length)?
                    } else {
                        self.keep(length)
                    }
                    .into();
                }
                *free.next().ok_or(Expect::CommaOrEnd)? = Item {
                    key,
                    value: self.value(next, lexer, depth)?,
                };
                Ok(())
            },
        )?;
        Ok(special.unwrap_or(Value::from(&*items)))
    }
}
