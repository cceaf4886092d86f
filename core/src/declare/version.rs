//! Versions (`1.2.3-rc1+build`) and ranges (`>=1.2, <2`).

use crate::text::{cut, pieces, split_at, trim};
use core::cmp::Ordering;

fn is_number(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// The numbers and the pre-release label.
const fn split(version: &str) -> (&str, &str) {
    cut(cut(version, b'+').0, b'-')
}

fn number(digits: &str) -> u32 {
    digits.bytes().fold(0u32, |sum, digit| {
        sum.wrapping_mul(10).wrapping_add(u32::from(digit - b'0'))
    })
}

/// Whether `version` is dotted numbers of up to nine digits, with an optional `-label` and `+build`.
pub const fn is_valid(version: &str) -> bool {
    let numbers = split(version).0.len();
    let mut digits = 0;
    let mut at = 0;
    while at < version.len() {
        digits = match version.as_bytes()[at] {
            byte if at >= numbers && byte.is_ascii_graphic() => digits,
            b'0'..=b'9' if digits < 9 => digits + 1,
            b'.' if digits > 0 => 0,
            _ => return false,
        };
        at += 1;
    }
    digits > 0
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

fn compare_parts(mut a: &str, mut b: &str) -> Ordering {
    while !(a.is_empty() && b.is_empty()) {
        let (x, y);
        ((x, a), (y, b)) = (cut(a, b'.'), cut(b, b'.'));
        let numeric = |part: &str| part.is_empty() || is_number(part);
        let order = if numeric(x) && numeric(y) {
            number(x).cmp(&number(y))
        } else {
            x.cmp(y)
        };
        if order.is_ne() {
            return order;
        }
    }
    Ordering::Equal
}

/// Orders by number, so `1.10` follows `1.9` and `1` equals `1.0`. A label precedes its release.
pub fn compare(a: &str, b: &str) -> Ordering {
    let (a, b) = (split(a), split(b));
    compare_parts(a.0, b.0)
        .then(a.1.is_empty().cmp(&b.1.is_empty()))
        .then_with(|| compare_parts(a.1, b.1))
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
