//! Declared settings, and the spellings of their values.

use super::value::Value;
use crate::fault::{Fault, Subject, fault};
use crate::text::{cut, pieces, same, trim};
use core::fmt;

/// The longest value of a setting, in bytes.
pub const MAX_VALUE: usize = 4096;

/// What a setting holds. `Display` gives the accepted forms in words.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SettingType<'a> {
    /// `bool`
    Bool,
    /// `int`, or `int(MIN, MAX)` with both ends included.
    Int(i64, i64),
    /// `size`: a number of bytes.
    Size,
    /// `double`
    Double,
    /// `text`
    Text,
    /// `path`: text that is relative to the file that sets it.
    Path,
    /// `choice(A, B)`: the words between the parentheses. The value is the index of one.
    Choice(&'a str),
}

impl<'a> SettingType<'a> {
    /// Takes a value that is not text, if it has this type.
    pub(crate) fn accept(self, value: Value<'_>) -> Option<Value<'_>> {
        match (self, value.as_int()) {
            (Self::Int(min, max), Some(integer)) if (min..=max).contains(&integer) => Some(value),
            (Self::Size, Some(0..)) => Some(value),
            (Self::Double, Some(integer)) => Some((integer as f64).into()),
            (Self::Double, _) => value
                .as_double()
                .filter(|number| number.is_finite())
                .map(Value::from),
            (Self::Bool, _) => value.as_bool().map(Value::from),
            _ => None,
        }
    }

    /// The value that `text` spells, if it is one of this type.
    #[doc(hidden)]
    pub fn parse(self, text: &str) -> Option<Value<'_>> {
        self.read(text, parse_double)
    }

    /// The value that `text` spells. Doubles go through `double`, so a host can leave their parser out.
    #[doc(hidden)]
    pub fn read<'t>(self, text: &'t str, double: fn(&str) -> Option<f64>) -> Option<Value<'t>> {
        Some(match self {
            Self::Bool => parse_bool(text)?.into(),
            Self::Int(min, max) => parse_scaled(text)
                .filter(|value| (min..=max).contains(value))?
                .into(),
            Self::Size => parse_scaled(text).filter(|&value| value >= 0)?.into(),
            Self::Double => double(trim(text))?.into(),
            Self::Text | Self::Path => text.into(),
            Self::Choice(words) => {
                (pieces(words, b',').position(|word| same(word, trim(text)))? as i64).into()
            }
        })
    }
}

impl fmt::Display for SettingType<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match *self {
            Self::Bool => "On, Off, Yes, No, True, False, 1 or 0",
            Self::Int(i64::MIN, i64::MAX) => "an integer",
            Self::Int(min, max) => {
                return write!(f, "an integer from {} to {}", Integer(min), Integer(max));
            }
            Self::Size => "a size, such as 512, 64K, 2M or 1G",
            Self::Double => "a number, such as 1.5",
            Self::Text => "text",
            Self::Path => "a path",
            Self::Choice(words) => return write!(f, "one of {}", Subject::Text(words)),
        })
    }
}

/// Displays without the code for padding, as a [`Subject`] does, or that for 64-bit division.
struct Integer(i64);

impl fmt::Display for Integer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        /// Writes the digits from the place of `unit` up, and returns the rest.
        fn digits(f: &mut fmt::Formatter<'_>, mut rest: u64, unit: u64) -> Result<u64, fmt::Error> {
            if let Some(higher) = unit.checked_mul(10).filter(|&higher| higher <= rest) {
                rest = digits(f, rest, higher)?;
            }
            let mut digit = 0;
            while rest >= unit {
                rest -= unit;
                digit += 1;
            }
            fmt::Display::fmt(&Subject::Number(digit), f).map(|()| rest)
        }
        f.write_str(if self.0 < 0 { "-" } else { "" })?;
        digits(f, self.0.unsigned_abs(), 1).map(drop)
    }
}

/// A setting as its module declares it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Setting<'a> {
    /// Its name within the module or class.
    pub name: &'a str,
    /// Its type.
    pub kind: SettingType<'a>,
    /// Its default, spelt as in a configuration file.
    pub default: &'a str,
    /// Whether it may change while the module runs.
    pub runtime: bool,
    /// Whether output masks its value.
    pub secret: bool,
}

impl<'a> Setting<'a> {
    /// `text`, or a mask if the setting is secret.
    pub fn masked<'t>(&self, text: &'t str) -> &'t str {
        if self.secret { "********" } else { text }
    }
}

/// A setting's type, without what stands in its parentheses.
#[derive(Clone, Copy)]
enum Keyword {
    Bool,
    Int,
    Size,
    Double,
    Text,
    Path,
    Choice,
}

/// A setting's record, parsed. The record has a name, a type, flags and a default, with tabs between them.
#[derive(Clone, Copy)]
pub(crate) struct SettingFields {
    keyword: Keyword,
    runtime: bool,
    secret: bool,
    /// Where in the record the text between the type's parentheses lies.
    detail_at: u16,
    detail_length: u16,
    default_at: u16,
}

/// Which field of a setting's record is wrong.
#[derive(Clone, Copy)]
pub(crate) enum SettingFlaw {
    Type,
    Flags,
}

impl SettingFields {
    pub(super) const fn parse(record: &str) -> Result<Self, SettingFlaw> {
        let (name, rest) = cut(record, b'\t');
        let (kind, rest) = cut(rest, b'\t');
        let (mut flags, default) = cut(rest, b'\t');
        let (keyword, rest) = cut(kind, b'(');
        let detail = cut(rest, b')').0;
        let (min, max) = cut(detail, b',');
        let mut fields = Self {
            keyword: match trim(keyword).as_bytes() {
                b"bool" => Keyword::Bool,
                b"int"
                    if min.is_empty() || parse_int(min).is_some() && parse_int(max).is_some() =>
                {
                    Keyword::Int
                }
                b"size" => Keyword::Size,
                b"double" => Keyword::Double,
                b"text" => Keyword::Text,
                b"path" => Keyword::Path,
                b"choice" => Keyword::Choice,
                _ => return Err(SettingFlaw::Type),
            },
            runtime: false,
            secret: false,
            detail_at: (name.len() + "\t".len() + kind.len() - rest.len()) as u16,
            detail_length: detail.len() as u16,
            default_at: (record.len() - default.len()) as u16,
        };
        while !flags.is_empty() {
            let flag;
            (flag, flags) = cut(flags, b',');
            match trim(flag).as_bytes() {
                b"runtime" => fields.runtime = true,
                b"secret" => fields.secret = true,
                b"" => {}
                _ => return Err(SettingFlaw::Flags),
            }
        }
        Ok(fields)
    }

    /// `record` is the one that was parsed, and starts with `name`.
    pub(super) fn setting<'a>(self, name: &'a str, record: &'a str) -> Setting<'a> {
        let start = usize::from(self.detail_at);
        let detail = record.get(start..start + usize::from(self.detail_length));
        let detail = detail.unwrap_or("");
        Setting {
            name,
            kind: match self.keyword {
                Keyword::Bool => SettingType::Bool,
                Keyword::Int => {
                    let (min, max) = cut(detail, b',');
                    let limits = parse_int(min).zip(parse_int(max));
                    let (min, max) = limits.unwrap_or((i64::MIN, i64::MAX));
                    SettingType::Int(min, max)
                }
                Keyword::Size => SettingType::Size,
                Keyword::Double => SettingType::Double,
                Keyword::Text => SettingType::Text,
                Keyword::Path => SettingType::Path,
                Keyword::Choice => SettingType::Choice(detail),
            },
            default: record.get(self.default_at.into()..).unwrap_or(""),
            runtime: self.runtime,
            secret: self.secret,
        }
    }
}

impl SettingFlaw {
    /// The refusal of `record`, in the module or object `owner`.
    pub(super) fn fault<'a>(self, owner: &'a str, record: &'a str) -> Fault<'a> {
        let (name, rest) = cut(record, b'\t');
        let (kind, rest) = cut(rest, b'\t');
        match self {
            Self::Type => fault!(BadSettingType, owner, name, kind),
            Self::Flags => fault!(BadSettingFlags, owner, name, cut(rest, b'\t').0),
        }
    }
}

/// Reads On, Off, Yes, No, True, False, 1 or 0, in any letter case.
pub fn parse_bool(text: &str) -> Option<bool> {
    let is_any = |words: [&str; 4]| words.iter().any(|word| same(word, trim(text)));
    if is_any(["on", "yes", "true", "1"]) {
        Some(true)
    } else {
        is_any(["off", "no", "false", "0"]).then_some(false)
    }
}

/// Reads a signed decimal or `0x` hexadecimal integer. Leading zeros do not mean octal.
pub const fn parse_int(text: &str) -> Option<i64> {
    let (negative, digits) = match trim(text).as_bytes() {
        [b'-', rest @ ..] => (true, rest),
        [b'+', rest @ ..] | rest => (false, rest),
    };
    let (radix, mut digits) = match digits {
        [b'0', b'x' | b'X', rest @ ..] => (16, rest),
        _ => (10, digits),
    };
    if digits.is_empty() {
        return None;
    }
    let mut sum = 0u64;
    while let [byte, rest @ ..] = digits {
        let (Some(digit), Some(shifted)) = (
            (*byte as char).to_digit(radix),
            sum.checked_mul(radix as u64),
        ) else {
            return None;
        };
        // A sum that saturates is out of range below.
        sum = shifted.saturating_add(digit as u64);
        digits = rest;
    }
    match negative {
        true => 0i64.checked_sub_unsigned(sum),
        false => 0i64.checked_add_unsigned(sum),
    }
}

/// Reads up to a day in seconds, with at most three decimals, and gives milliseconds.
pub(crate) fn parse_seconds(text: &str) -> Option<u32> {
    const DAY: u32 = 86_400_000;
    let (whole, decimals) = cut(trim(text), b'.');
    if whole.is_empty() || decimals.len() > 3 {
        return None;
    }
    let thousandths = decimals.bytes().chain(core::iter::repeat(b'0')).take(3);
    whole.bytes().chain(thousandths).try_fold(0, |sum, digit| {
        Some(sum * 10 + char::from(digit).to_digit(10)?).filter(|&sum| sum <= DAY)
    })
}

/// An integer with an optional K, M or G, each 1024 times the last.
pub(crate) fn parse_scaled(text: &str) -> Option<i64> {
    let text = trim(text);
    let shift = match text.as_bytes().last()?.to_ascii_lowercase() {
        b'k' => 10,
        b'm' => 20,
        b'g' => 30,
        _ => return parse_int(text),
    };
    let value = parse_int(text.get(..text.len() - 1)?)?;
    (value << shift >> shift == value).then_some(value << shift)
}

pub(crate) fn parse_double(text: &str) -> Option<f64> {
    text.parse().ok().filter(|value: &f64| value.is_finite())
}

#[cfg(test)]
mod tests {
    use super::Integer;
    use std::string::ToString;

    #[test]
    fn a_limit_is_worded_as_the_standard_library_words_it() {
        for limit in [i64::MIN, -100, -10, -9, -1, 0, 9, 10, 905, i64::MAX] {
            assert_eq!(Integer(limit).to_string(), limit.to_string());
        }
    }
}
