//! Names, and displaying text without a heap.

// The hidden items serve the other modreg crates.

use core::fmt::{self, Write};

/// The longest name of a module, class, instance or setting, in bytes.
pub const MAX_NAME: usize = 31;

/// The longest name of a function or method, in bytes.
pub const MAX_FUNCTION_NAME: usize = 63;

/// Whether `name` matches `[a-z][a-z0-9_]*` and has at most [`MAX_NAME`] bytes.
pub const fn is_name(name: &str) -> bool {
    let bytes = name.as_bytes();
    let mut at = 0;
    while at < bytes.len() {
        if !(bytes[at].is_ascii_lowercase() || (at > 0 && matches!(bytes[at], b'0'..=b'9' | b'_')))
        {
            return false;
        }
        at += 1;
    }
    at > 0 && at <= MAX_NAME
}

/// The length of the `[A-Za-z_][A-Za-z0-9_]*` with which `text` starts. Zero if that is over [`MAX_FUNCTION_NAME`].
#[inline]
pub(crate) const fn identifier_length(text: &[u8]) -> usize {
    const IS_PART: &[bool; 128] = &{
        let mut table = [false; 128];
        let mut byte = 0u8;
        while byte.is_ascii() {
            table[byte as usize] = byte.is_ascii_alphanumeric() || byte == b'_';
            byte += 1;
        }
        table
    };
    let mut length = 0;
    while length < text.len() && text[length].is_ascii() && IS_PART[text[length] as usize] {
        length += 1;
    }
    match (text, length) {
        ([b'0'..=b'9', ..], _) => 0,
        (_, length @ ..=MAX_FUNCTION_NAME) => length,
        _ => 0,
    }
}

/// `==` for constants.
#[doc(hidden)]
pub const fn equal(a: &str, b: &str) -> bool {
    let mut at = 0;
    while at < a.len() && at < b.len() && a.as_bytes()[at] == b.as_bytes()[at] {
        at += 1;
    }
    at == a.len() && at == b.len()
}

/// Splits at the first `separator`, an ASCII byte. Without one, the second half is empty.
#[inline]
#[doc(hidden)]
pub const fn cut(text: &str, separator: u8) -> (&str, &str) {
    let mut at = 0;
    while at < text.len() && text.as_bytes()[at] != separator {
        at += 1;
    }
    let (before, rest) = split_at(text, at);
    (before, split_at(rest, 1).1)
}

/// Splits before the byte `at`. Where no character starts there, the second half is empty.
#[inline]
pub(crate) const fn split_at(text: &str, at: usize) -> (&str, &str) {
    match text.split_at_checked(at) {
        Some(halves) => halves,
        None => (text, ""),
    }
}

/// `text` without white space at either end: that of ASCII, and the no-break spaces that come with pasted text.
#[doc(hidden)]
pub const fn trim(mut text: &str) -> &str {
    loop {
        text = text.trim_ascii();
        text = match text.as_bytes() {
            [0xc2, 0xa0, ..] => split_at(text, NO_BREAK_SPACE.len()).1,
            [rest @ .., 0xc2, 0xa0] => split_at(text, rest.len()).0,
            _ => return text,
        };
    }
}

const NO_BREAK_SPACE: &str = "\u{a0}";

/// The first word of `text` and the rest, parted by the white space that [`trim`] takes.
#[doc(hidden)]
pub fn first_word(text: &str) -> (&str, &str) {
    let text = trim(text);
    let is_blank = |pair: &[u8]| pair[0].is_ascii_whitespace() || pair == NO_BREAK_SPACE.as_bytes();
    let end = text.as_bytes().windows(2).position(is_blank);
    let (word, rest) = split_at(text, end.unwrap_or(text.len()));
    (word, trim(rest))
}

/// The trimmed, non-empty pieces of `text` between `separator`s.
#[doc(hidden)]
pub fn pieces(mut text: &str, separator: u8) -> impl Iterator<Item = &str> + Clone {
    core::iter::from_fn(move || {
        while !text.is_empty() {
            let (piece, rest) = cut(text, separator);
            text = rest;
            if !trim(piece).is_empty() {
                return Some(trim(piece));
            }
        }
        None
    })
}

/// Equality without regard to ASCII case.
#[inline(never)]
#[doc(hidden)]
pub fn same(a: &str, b: &str) -> bool {
    a.len() == b.len() && compare_names(a, b).is_eq()
}

/// Orders without regard to ASCII case.
pub(crate) fn compare_names(a: &str, b: &str) -> core::cmp::Ordering {
    let mut a = a.as_bytes();
    let mut b = b.as_bytes();
    while let ([x, rest_of_a @ ..], [y, rest_of_b @ ..]) = (a, b) {
        if x != y {
            let order = x.to_ascii_lowercase().cmp(&y.to_ascii_lowercase());
            if order.is_ne() {
                return order;
            }
        }
        a = rest_of_a;
        b = rest_of_b;
    }
    a.len().cmp(&b.len())
}

/// The FNV-1a hash of `text`, from zero.
#[doc(hidden)]
pub fn hash(text: &str) -> u32 {
    const FNV_PRIME: u32 = 0x0100_0193;
    text.bytes().fold(0, |hash, byte| {
        (hash ^ u32::from(byte)).wrapping_mul(FNV_PRIME)
    })
}

/// `path` up to and including its last slash.
#[doc(hidden)]
pub fn folder(path: &str) -> &str {
    path.bytes()
        .rposition(|byte| byte == b'/')
        .and_then(|slash| path.get(..=slash))
        .unwrap_or("")
}

/// The name that keys a file's `.deps`: `/lib/libfan.so` gives `libfan`.
#[doc(hidden)]
pub fn file_stem(path: &str) -> &str {
    let file = path.get(folder(path).len()..).unwrap_or(path);
    file.strip_suffix(".so").unwrap_or(file)
}

/// Displays bytes as UTF-8, with U+FFFD for each invalid sequence.
pub struct Lossy<'a>(pub &'a [u8]);

impl fmt::Display for Lossy<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // `utf8_chunks` would link a second check of UTF-8 beside that of `from_utf8`.
        let mut rest = self.0;
        while let Err(error) = core::str::from_utf8(rest) {
            let (valid, invalid) = rest
                .split_at_checked(error.valid_up_to())
                .unwrap_or_default();
            f.write_str(core::str::from_utf8(valid).unwrap_or(""))?;
            f.write_str("\u{fffd}")?;
            let skipped = error.error_len().unwrap_or(invalid.len());
            rest = invalid.get(skipped..).unwrap_or(&[]);
        }
        f.write_str(core::str::from_utf8(rest).unwrap_or(""))
    }
}

/// Displays on one line, with control characters escaped, so that text cannot forge a line of a log.
pub struct OneLine<D>(pub D);

impl<D: fmt::Display> fmt::Display for OneLine<D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        struct Escaper<'a, 'f>(&'a mut fmt::Formatter<'f>);

        impl Write for Escaper<'_, '_> {
            fn write_str(&mut self, text: &str) -> fmt::Result {
                text.chars().try_for_each(|c| match c.is_control() {
                    true => c.escape_default().try_for_each(|c| self.0.write_char(c)),
                    false => self.0.write_char(c),
                })
            }
        }

        Escaper(f).write_fmt(format_args!("{}", &self.0 as &dyn fmt::Display))
    }
}

/// Displays whatever the closure writes.
pub struct Show<F: Fn(&mut fmt::Formatter<'_>) -> fmt::Result>(pub F);

impl<F: Fn(&mut fmt::Formatter<'_>) -> fmt::Result> fmt::Display for Show<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0(f)
    }
}

/// Displays `: did you mean NAME?` for the candidate nearest to a misspelt name, or nothing.
#[doc(hidden)]
pub struct Hint<'a>(pub Option<&'a str>);

impl<'a> Hint<'a> {
    /// Picks the nearest of `candidates`, if it is near enough to be a slip of the hand: one edit
    /// for every three letters, and never all of them.
    pub fn new(typed: &str, candidates: &mut dyn Iterator<Item = &'a str>) -> Self {
        let allowed = (typed.len() / 3).max(1);
        let mut fewest = typed.len().min(allowed + 1);
        let mut nearest = None;
        for candidate in candidates {
            let edits = distance(typed.as_bytes(), candidate.as_bytes(), allowed);
            if edits < fewest {
                (fewest, nearest) = (edits, Some(candidate));
            }
        }
        Self(nearest)
    }
}

impl fmt::Display for Hint<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(name) = self.0 else { return Ok(()) };
        [": did you mean ", name, "?"]
            .into_iter()
            .try_for_each(|part| f.write_str(part))
    }
}

/// Whether one edit at most turns `typed` into `known`.
#[doc(hidden)]
pub fn is_slip(typed: &str, known: &str) -> bool {
    distance(typed.as_bytes(), known.as_bytes(), 1) <= 1
}

/// The fewest edits from one to the other. An edit adds, drops or changes a letter, or swaps two neighbours.
/// Past `most`, it may give any larger number.
fn distance(typed: &[u8], known: &[u8], most: usize) -> usize {
    // Each letter that `known` lacks takes an edit, and so does each letter of difference in length.
    let lacks = |letter: &&u8| !known.iter().any(|own| own.eq_ignore_ascii_case(letter));
    if typed.len().max(known.len()) > MAX_FUNCTION_NAME
        || typed.len().abs_diff(known.len()) > most
        || typed.iter().filter(lacks).nth(most).is_some()
    {
        return usize::MAX;
    }
    let is_same = |i: usize, j: usize| typed[i].eq_ignore_ascii_case(&known[j]);
    // The edits from a start of `typed` to each start of `known`.
    let mut row: [u8; MAX_FUNCTION_NAME + 1] = core::array::from_fn(|at| at as u8);
    let mut last = row;
    for i in 0..typed.len() {
        let before_last = core::mem::replace(&mut last, row);
        row[0] = i as u8 + 1;
        for j in 0..known.len() {
            let changed = last[j] + u8::from(!is_same(i, j));
            row[j + 1] = changed.min(row[j] + 1).min(last[j + 1] + 1);
            if i > 0 && j > 0 && is_same(i, j - 1) && is_same(i - 1, j) {
                row[j + 1] = row[j + 1].min(before_last[j - 1] + 1);
            }
        }
    }
    row[known.len()].into()
}

#[cfg(test)]
mod tests {
    use super::{Hint, Lossy};
    use std::string::{String, ToString};

    #[test]
    fn invalid_bytes_are_replaced_as_the_standard_library_does() {
        for bytes in [
            &b""[..],
            b"a\xffb",
            b"\xe2\x82",
            b"\xe2\x82a\xc3\xa9\x80\x80",
        ] {
            assert_eq!(Lossy(bytes).to_string(), String::from_utf8_lossy(bytes));
        }
    }

    #[test]
    fn a_slip_of_the_hand_gets_a_hint_and_another_word_gets_none() {
        let hint =
            |typed| Hint::new(typed, &mut ["drop", "list", "reconfigure", "a"].into_iter()).0;
        assert_eq!(
            ["lsit", "lst", "Dropp", "reconfig"].map(|typed| hint(typed).is_some()),
            [true, true, true, false]
        );
        assert_eq!(["stop", "test", "b", ""].map(hint), [None; 4]);
        assert_eq!(hint("reconfgiur"), Some("reconfigure"));
    }
}
