//! Lines of text files, and the syntax of one INI line. Not part of the interface.
#![allow(missing_docs)]

use crate::sys::{self, Fd};
use core::fmt::{Arguments, Write};
use modreg::text::cut;
use modreg::{Error, MAX_VALUE, error};

pub const MAX_LINE: usize = 8192;

/// Shows each line of a UTF-8 file to `visit`, with its number. LF, CRLF and CR all end a line.
/// An error gets the path and the line in front.
#[inline(never)]
pub fn each_line(
    file: &Fd,
    path: &str,
    visit: &mut dyn FnMut(&str, u32) -> Result<(), Error>,
) -> Result<(), Error> {
    let mut line = heapless::Vec::<u8, MAX_LINE, u16>::new();
    let mut chunk = [0; 512];
    let mut number = 1;
    let mut after_cr = false;
    loop {
        let count = sys::read(file.raw(), &mut chunk).map_err(|errno| errno.about(path))?;
        for &byte in if count == 0 {
            b"\r"
        } else {
            chunk.get(..count).unwrap_or(&[])
        } {
            let result = match (byte, core::mem::replace(&mut after_cr, byte == b'\r')) {
                (b'\n', true) => continue,
                (b'\n' | b'\r', _) => match core::str::from_utf8(&line) {
                    Ok(text) if !line.contains(&0) => {
                        visit(text.strip_prefix('\u{feff}').unwrap_or(text), number)
                    }
                    _ => Err(error!(
                        Setting,
                        "the text is not UTF-8: save the file in that encoding"
                    )),
                },
                _ if line.push(byte).is_ok() => continue,
                _ => Err(error!(
                    Setting,
                    "the line is longer than {} bytes", MAX_LINE
                )),
            };
            result.map_err(|error| error.within(&format_args!("{}:{}", path, number)))?;
            line.clear();
            number += 1;
        }
        if count == 0 {
            return Ok(());
        }
    }
}

#[derive(Debug, PartialEq)]
pub enum Line<'a> {
    Blank,
    Section(&'a str),
    /// The key. The value is in the caller's buffer.
    Pair(&'a str),
}

pub type ValueText = heapless::String<MAX_VALUE, u16>;

fn is_comment(text: &str) -> bool {
    matches!(text.trim_start().as_bytes(), [] | [b';' | b'#', ..])
}

/// Reads one line. The error says what is wrong with it, and never quotes a value, which may be secret.
pub fn parse_line<'a>(line: &'a str, value: &mut ValueText) -> Result<Line<'a>, &'static str> {
    let line = line.trim();
    if is_comment(line) {
        return Ok(Line::Blank);
    } else if let Some(rest) = line.strip_prefix('[') {
        let (name, after) = cut(rest, b']');
        let closed = name.len() < rest.len() && is_comment(after);
        return if closed {
            Ok(Line::Section(name.trim()))
        } else {
            Err("expected [SECTION] alone on its line")
        };
    }
    let (key, text) = cut(line, b'=');
    if key.len() == line.len()
        || key.trim().is_empty()
        || key.starts_with(':')
        || key.bytes().any(|byte| byte == b';')
    {
        return Err("expected KEY = VALUE");
    }
    value.clear();
    let too_long = |_| "the value is longer than 4096 bytes";
    let mut chars = text.trim().chars();
    let quote = match chars.next() {
        Some(quote @ ('"' | '\'')) => quote,
        Some('“' | '‘' | '„') => return Err("the value has curly quotes: use \" or '"),
        _ => {
            let text = cut(text, b';').0.trim();
            let mut before_marks = text.rsplit('#').skip(1);
            if before_marks.any(|before| before.ends_with(char::is_whitespace)) {
                return Err(
                    "a # after a value is ambiguous: start a comment with ; or put the value in quotes",
                );
            }
            return value
                .push_str(text)
                .map(|()| Line::Pair(key.trim()))
                .map_err(too_long);
        }
    };
    loop {
        let mut next = chars.next().ok_or("the value has no closing quote")?;
        if next == quote {
            return if is_comment(chars.as_str()) {
                Ok(Line::Pair(key.trim()))
            } else {
                Err("text follows the closing quote")
            };
        } else if quote == '"'
            && next == '\\'
            && matches!(chars.as_str().as_bytes(), [b'"' | b'\\', ..])
        {
            next = chars.next().unwrap_or(next);
        }
        value.push(next).map_err(too_long)?;
    }
}

/// Whether the `;` that ends a line's unquoted value stands inside a word, as in `password = ab;cd`.
fn is_cut_short(line: &str) -> bool {
    let text = cut(line, b'=').1.trim();
    let (value, comment) = cut(text, b';');
    let is_in_word = |letter: char| !letter.is_whitespace();
    !text.starts_with(['"', '\'']) && value.ends_with(is_in_word) && comment.starts_with(is_in_word)
}

pub(super) const CUT_SHORT: &str = "a ; inside a word cuts the value short: put the value in quotes, or a space before the comment";

/// A line of an INI file that is not blank.
pub(super) enum Statement<'a> {
    Section(&'a str),
    Pair {
        key: &'a str,
        value: &'a str,
        /// The value may have been meant to hold its comment too.
        is_cut_short: bool,
    },
}

/// Shows `visit` each statement of a regular file of at most `limit` bytes, with its line.
pub(super) fn each_statement(
    file: &Fd,
    path: &str,
    limit: usize,
    visit: &mut dyn FnMut(Statement<'_>, u32) -> Result<(), Error>,
) -> Result<(), Error> {
    file.regular(limit).map_err(|error| error.within(&path))?;
    let mut value = ValueText::new();
    each_line(file, path, &mut |text, line| {
        let statement = match parse_line(text, &mut value) {
            Err(cause) => return Err(error!(Setting, "{cause}")),
            Ok(Line::Blank) => return Ok(()),
            Ok(Line::Section(header)) => Statement::Section(header),
            Ok(Line::Pair(key)) => Statement::Pair {
                key,
                value: &value,
                is_cut_short: is_cut_short(text),
            },
        };
        visit(statement, line)
    })
}

/// The name of a key or a section.
pub(super) type Key = heapless::String<255>;

pub(super) fn lower_case(text: Arguments<'_>) -> Result<Key, Error> {
    let mut key = Key::new();
    key.write_fmt(text)
        .map_err(|_| error!(Setting, "a key or section is longer than 255 bytes"))?;
    key.make_ascii_lowercase();
    Ok(key)
}
