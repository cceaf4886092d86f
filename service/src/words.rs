//! Splitting a command into words, and turning words into values. Not part of the interface.
//!
//! Escapes are undone in place, so the values borrow from the line.
#![allow(missing_docs)]

use crate::attached;
use core::fmt::{self, Write};
use modreg::text::Lossy;
use modreg::{Error, Item, MAX_PARAMS, Signature, Type, Value, error, parse_bool, parse_int};
use modreg_linux::sys::Fd;

pub const MAX_WORDS: usize = 40;
/// Items of all the arrays of one command.
pub const MAX_ITEMS: usize = modreg::MAX_VALUE_ITEMS;
pub(crate) const MAX_NESTING: usize = 8;

/// `module.function`, `instance.method` or `module.class.method`.
pub(crate) type Name = heapless::String<256>;
/// One more than a function takes, so that the registry words the error for too many.
pub(crate) type Arguments<'a> = heapless::Vec<Value<'a>, { MAX_PARAMS + 1 }>;
/// Gives the value for `@N` or an instance's name.
pub type Handles<'h> = &'h mut dyn FnMut(&str) -> Result<Value<'static>, Error>;

/// It is cut short if it is too long.
pub(crate) fn name_of(text: fmt::Arguments<'_>) -> Name {
    let mut name = Name::new();
    let _ = name.write_fmt(text);
    name
}

/// Room for the items of one command.
pub(crate) type ItemRoom = modreg_linux::sys::ItemRoom<256>;

pub(crate) fn lend(room: &mut ItemRoom, count: usize) -> Result<&mut [Item<'_>], Error> {
    room.lend(count)
        .map_err(|errno| errno.about("memory for the command's arrays"))
}

/// No more items than this can be in a word or in JSON: each follows a comma or a bracket.
pub(crate) fn most_items(text: &[u8]) -> usize {
    let starts_item = |byte: &&u8| matches!(byte, b',' | b'[' | b'{');
    text.iter().filter(starts_item).count()
}

#[derive(Default)]
pub struct Word<'a> {
    pub bytes: &'a mut [u8],
    /// Quoted text is text, even where any type would do.
    pub quoted: bool,
}

pub type Words<'a> = heapless::Vec<Word<'a>, MAX_WORDS>;

impl<'a> Word<'a> {
    pub fn bare(bytes: &'a mut [u8]) -> Self {
        Self {
            bytes,
            quoted: false,
        }
    }

    pub fn text(self) -> Result<&'a str, Error> {
        let bytes: &'a [u8] = self.bytes;
        // It may be a secret, so it is not shown.
        core::str::from_utf8(bytes).map_err(|_| error!(Arguments, "an argument is not UTF-8"))
    }
}

/// The length of the start of `text`, up to a byte that `ends` outside quotes and brackets.
fn extent(text: &[u8], ends: fn(u8) -> bool) -> Result<usize, Error> {
    let mut quote = None;
    let mut depth = 0;
    let mut escaped = false;
    let is_array = text.trim_ascii_start().starts_with(b"[") || !ends(b' ');
    for (at, &byte) in text.iter().enumerate() {
        match (quote, byte) {
            _ if core::mem::take(&mut escaped) => {}
            (Some(b'"'), b'\\') => escaped = true,
            (Some(open), _) if open == byte => quote = None,
            (Some(_), _) => {}
            (None, b'"' | b'\'') => quote = Some(byte),
            (None, b'[') if is_array => depth += 1,
            (None, b']') if depth > 0 => depth -= 1,
            _ if depth == 0 && ends(byte) => return Ok(at),
            _ => {}
        }
    }
    match (quote, depth) {
        (None, 0) => Ok(text.len()),
        (Some(_), _) => Err(error!(Arguments, "a quote is not closed")),
        _ => Err(error!(Arguments, "a [ is not closed")),
    }
}

fn trim(mut bytes: &mut [u8]) -> &mut [u8] {
    let start = bytes.len() - bytes.trim_ascii_start().len();
    bytes = &mut bytes[start..];
    let end = bytes.trim_ascii_end().len();
    &mut bytes[..end]
}

/// Removes the quotes of a word, and undoes the escapes between double ones. An array stays as it is.
fn unquote(bytes: &mut [u8]) -> Result<Word<'_>, Error> {
    if bytes.starts_with(b"[") {
        return Ok(Word::bare(bytes));
    }
    let mut from = 0;
    let mut to = 0;
    let mut quote = None;
    let mut quoted = false;
    while let Some(&byte) = bytes.get(from) {
        from += 1;
        bytes[to] = match (quote, byte) {
            (None, b'"' | b'\'') => {
                (quote, quoted) = (Some(byte), true);
                continue;
            }
            (Some(open), _) if open == byte => {
                quote = None;
                continue;
            }
            (Some(b'"'), b'\\') => {
                let hex = |byte: &u8| char::from(*byte).to_digit(16).map(|digit| digit as u8);
                let escape = match &bytes[from..] {
                    [b'n', ..] => Some((b'\n', 1)),
                    [b't', ..] => Some((b'\t', 1)),
                    [b'r', ..] => Some((b'\r', 1)),
                    [b'0', ..] => Some((0, 1)),
                    [same @ (b'\\' | b'"' | b'\''), ..] => Some((*same, 1)),
                    [b'x', high, low, ..] => hex(high)
                        .zip(hex(low))
                        .map(|(high, low)| (high << 4 | low, 3)),
                    _ => None,
                };
                let (byte, length) = escape.ok_or_else(|| {
                    error!(Arguments, r#"the escapes are \n \t \r \0 \\ \" and \xHH"#)
                })?;
                from += length;
                byte
            }
            _ => byte,
        };
        to += 1;
    }
    Ok(Word {
        bytes: &mut bytes[..to],
        quoted,
    })
}

/// A line without the byte order mark that an editor may have put before it.
pub(crate) fn without_mark(line: &[u8]) -> &[u8] {
    line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line)
}

/// The words of a line. One that starts with `#` has none.
pub fn split(line: &mut [u8]) -> Result<Words<'_>, Error> {
    let skip = line.len() - without_mark(line).len();
    let mut rest = trim(&mut line[skip..]);
    let mut words = Words::new();
    while !(rest.is_empty() || words.is_empty() && rest.starts_with(b"#")) {
        let (word, later) = rest.split_at_mut(extent(rest, |byte| byte.is_ascii_whitespace())?);
        words
            .push(unquote(word)?)
            .map_err(|_| error!(Arguments, "a command has at most {MAX_WORDS} words"))?;
        rest = trim(later);
    }
    Ok(words)
}

/// Converts the words of a call by the function's signature.
pub(crate) fn arguments<'a, 'w: 'a>(
    words: &mut dyn Iterator<Item = Word<'w>>,
    signature: Signature<'_>,
    room: &'a mut ItemRoom,
    descriptors: &'a [Fd],
    handles: Handles<'_>,
) -> Result<Arguments<'a>, Error> {
    let params: heapless::Vec<_, MAX_PARAMS> = signature.params().collect();
    let words: heapless::Vec<_, { MAX_PARAMS + 1 }> = words.take(MAX_PARAMS + 1).collect();
    let arrays = (words.iter().zip(&params))
        .filter(|(_, param)| matches!(param.kind, Type::Array | Type::Any));
    let count = arrays.map(|(word, _)| most_items(word.bytes)).sum();
    let mut reader = Reader {
        items: lend(room, usize::min(count, MAX_ITEMS))?,
        descriptors,
        handles,
    };
    let mut args = Arguments::new();
    for word in words {
        let _ = args.push(match params.get(args.len()) {
            Some(param) => reader
                .value(word, param.kind)
                .map_err(|error| error.within(&param.name))?,
            None => Value::NULL,
        });
    }
    Ok(args)
}

/// Turns words into values.
pub struct Reader<'a, 'h> {
    /// Room for the items of arrays.
    pub items: &'a mut [Item<'a>],
    /// Those that came with the command, for `&N`. Without any, such a word may be text.
    pub descriptors: &'a [Fd],
    pub handles: Handles<'h>,
}

impl<'a> Reader<'a, '_> {
    pub fn value(&mut self, word: Word<'a>, kind: Type<'_>) -> Result<Value<'a>, Error> {
        self.nested(word, kind, 0)
    }

    fn nested(
        &mut self,
        mut word: Word<'a>,
        kind: Type<'_>,
        depth: usize,
    ) -> Result<Value<'a>, Error> {
        if kind == Type::Array {
            word.bytes = trim(word.bytes);
        }
        let is_array = word.bytes.starts_with(b"[") && word.bytes.ends_with(b"]");
        if is_array && (kind == Type::Array || kind == Type::Any && !word.quoted) {
            let end = word.bytes.len() - 1;
            return self.array(&mut word.bytes[1..end], depth + 1);
        }
        let bytes: &'a [u8] = word.bytes;
        if kind == Type::Text || kind == Type::Any && word.quoted {
            return Ok(bytes.into());
        }
        let text = core::str::from_utf8(bytes).unwrap_or("");
        let digits = text.trim_start_matches(['-', '+']);
        let has_digit = text.bytes().any(|byte| byte.is_ascii_digit());
        let is_integer = !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit());
        let place = text.strip_prefix('&').and_then(parse_int);
        if let Some(place) = place
            && (kind == Type::Descriptor || kind == Type::Any && !self.descriptors.is_empty())
        {
            return attached::pick(self.descriptors, place);
        }
        let value = match kind {
            Type::Descriptor => {
                return Err(error!(
                    Arguments,
                    "must be a descriptor that came with the command, such as &0"
                ));
            }
            Type::Int | Type::Any if is_integer && parse_int(text).is_none() => {
                return Err(error!(
                    Arguments,
                    "{text} is out of range for a 64-bit integer"
                ));
            }
            Type::Double | Type::Any if has_digit && text.parse().is_ok_and(f64::is_infinite) => {
                return Err(error!(Arguments, "{text} is out of range for a double"));
            }
            Type::Int => parse_int(text).map(Value::from),
            Type::Double => text.parse::<f64>().ok().map(Value::from),
            Type::Bool => parse_bool(text).map(Value::from),
            Type::Object(_) | Type::Resource(_) => Some((self.handles)(text)?),
            Type::Any => Some(match text {
                "null" => Value::NULL,
                "true" | "false" => (text == "true").into(),
                _ if text.starts_with('@') => (self.handles)(text)?,
                _ => {
                    let number = || text.parse::<f64>().ok().filter(|_| has_digit);
                    parse_int(text)
                        .map(Value::from)
                        .or_else(|| number().map(Value::from))
                        .unwrap_or(bytes.into())
                }
            }),
            _ => None,
        };
        let noun = kind.noun();
        value.ok_or_else(|| error!(Arguments, "must be {noun}, not \"{}\"", Lossy(bytes)))
    }

    /// Reads `1, two, key: "three"`.
    fn array(&mut self, mut text: &'a mut [u8], depth: usize) -> Result<Value<'a>, Error> {
        let mut count = 0;
        let mut rest = &*text;
        while !rest.trim_ascii_start().is_empty() && count <= MAX_ITEMS {
            rest = rest
                .get(extent(rest, |byte| byte == b',')? + 1..)
                .unwrap_or(&[]);
            count += 1;
        }
        let Some((items, others)) = core::mem::take(&mut self.items)
            .split_at_mut_checked(count)
            .filter(|_| depth <= MAX_NESTING)
        else {
            return Err(error!(
                Arguments,
                "arrays hold at most {MAX_ITEMS} items, nested at most {MAX_NESTING} deep"
            ));
        };
        self.items = others;
        for item in items.iter_mut() {
            let (mut element, later) = text.split_at_mut(extent(text, |byte| byte == b',')?);
            text = later.get_mut(1..).unwrap_or_default();
            item.key = Value::NULL;
            let colon = extent(element, |byte| byte == b':')?;
            if colon < element.len() {
                let (key, value) = element.split_at_mut(colon);
                (item.key, element) = (
                    self.nested(unquote(trim(key))?, Type::Text, depth)?,
                    &mut value[1..],
                );
            }
            item.value = self.nested(unquote(trim(element))?, Type::Any, depth)?;
        }
        Ok(Value::from(&*items))
    }
}
