//! Versions (`1.2.3-rc1+build`) and ranges (`>=1.2, <2`).

use crate::text::{cut, pieces, split_at, trim};
use core::cmp::Ordering;

/// The numbers and the pre-release label.
const fn split(version: &str) -> (&str, &str) {
    cut(cut(version, b'+').0, b'-')
}

fn starts_with_digit(text: &str) -> bool {
    matches!(text.as_bytes(), [b'0'..=b'9', ..])
}

/// Takes the leading digits, and a dot after them. Without digits, the number is zero.
fn take_number(text: &mut &str) -> u32 {
    let mut rest = text.as_bytes();
    let mut number = 0u32;
    while let [digit @ b'0'..=b'9', later @ ..] = rest {
        number = number
            .wrapping_mul(10)
            .wrapping_add(u32::from(digit - b'0'));
        rest = later;
    }
    let rest = rest.strip_prefix(b".").unwrap_or(rest);
    *text = split_at(text, text.len() - rest.len()).1;
    number
}

/// Whether `version` is dotted numbers of up to nine digits, with an optional `-label` and `+build`.
pub const fn is_valid(version: &str) -> bool {
    let mut rest = version.as_bytes();
    let mut digits = 0;
    while let [byte @ (b'0'..=b'9' | b'.'), later @ ..] = rest {
        digits = match (*byte, digits) {
            (b'.', 0) | (b'0'..=b'9', 9) => return false,
            (b'.', _) => 0,
            _ => digits + 1,
        };
        rest = later;
    }
    if let [b'-' | b'+', ..] = rest {
        while let [b'!'..=b'~', later @ ..] = rest {
            rest = later;
        }
    }
    digits > 0 && rest.is_empty()
}

/// Reads one bound of a range: whether it accepts a lower, an equal and a higher version, and its limit.
const fn bound(text: &str) -> Option<([bool; 3], &str)> {
    let (accepts, operator) = match text.as_bytes() {
        [b'=', b'=', ..] => ([false, true, false], "=="),
        [b'!', b'=', ..] => ([true, false, true], "!="),
        [b'<', b'=', ..] => ([true, true, false], "<="),
        [b'>', b'=', ..] => ([false, true, true], ">="),
        [b'=', ..] => ([false, true, false], "="),
        [b'<', ..] => ([true, false, false], "<"),
        [b'>', ..] => ([false, false, true], ">"),
        _ => return None,
    };
    let limit = trim(split_at(text, operator.len()).1);
    match is_valid(limit) {
        true => Some((accepts, limit)),
        false => None,
    }
}

/// Whether [`matches`] can read `range`.
pub(super) const fn is_range(mut range: &str) -> bool {
    while !range.is_empty() {
        let (piece, rest) = cut(range, b',');
        if !trim(piece).is_empty() && bound(trim(piece)).is_none() {
            return false;
        }
        range = rest;
    }
    true
}

/// A number without its leading zeros. In a label it may be of any size, as a date with its time is.
fn digits(part: &str) -> Option<&[u8]> {
    let mut digits = part.as_bytes();
    while let [b'0', rest @ ..] = digits {
        digits = rest;
    }
    digits.iter().all(u8::is_ascii_digit).then_some(digits)
}

fn compare_labels(mut a: &str, mut b: &str) -> Ordering {
    while !(a.is_empty() && b.is_empty()) {
        let (x, rest_of_a) = cut(a, b'.');
        let (y, rest_of_b) = cut(b, b'.');
        a = rest_of_a;
        b = rest_of_b;
        let order = match (digits(x), digits(y)) {
            (Some(x), Some(y)) => x.len().cmp(&y.len()).then(x.cmp(y)),
            _ => x.cmp(y),
        };
        if order.is_ne() {
            return order;
        }
    }
    Ordering::Equal
}

/// Orders by number, so `1.10` follows `1.9` and `1` equals `1.0`. A label precedes its release.
pub fn compare(mut a: &str, mut b: &str) -> Ordering {
    while starts_with_digit(a) || starts_with_digit(b) {
        let order = take_number(&mut a).cmp(&take_number(&mut b));
        if order.is_ne() {
            return order;
        }
    }
    if a.is_empty() && b.is_empty() {
        return Ordering::Equal;
    }
    let a = split(a).1;
    let b = split(b).1;
    a.is_empty()
        .cmp(&b.is_empty())
        .then_with(|| compare_labels(a, b))
}

/// Whether `version` meets every comma-separated bound of `range`. `None` if the range is malformed.
///
/// A bound is `=`, `!=`, `<`, `<=`, `>` or `>=` and a version. The empty range accepts everything.
pub fn matches(range: &str, version: &str) -> Option<bool> {
    pieces(range, b',').try_fold(true, |all, piece| {
        let ([lower, equal, higher], limit) = bound(piece)?;
        let is_met = match compare(version, limit) {
            Ordering::Less => lower,
            Ordering::Equal => equal,
            Ordering::Greater => higher,
        };
        Some(all && is_met && !version.is_empty())
    })
}
