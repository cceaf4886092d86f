//! Versions (`1.2.3-rc1+build`) and ranges (`>=1.2, <2`).

use crate::text::{cut, pieces, trim};
use core::cmp::Ordering;

fn is_number(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// The numbers and the pre-release label.
fn split(version: &str) -> (&str, &str) {
    cut(cut(version, b'+').0, b'-')
}

fn number(digits: &str) -> u32 {
    digits.bytes().fold(0u32, |sum, digit| {
        sum.wrapping_mul(10).wrapping_add(u32::from(digit - b'0'))
    })
}

/// Whether `version` is dotted numbers of up to nine digits, with an optional `-label` and `+build`.
pub fn is_valid(version: &str) -> bool {
    version.bytes().all(|byte| byte.is_ascii_graphic())
        && split(version)
            .0
            .as_bytes()
            .split(|&byte| byte == b'.')
            .all(|part| (1..=9).contains(&part.len()) && part.iter().all(u8::is_ascii_digit))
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
    let mut all = true;
    for bound in pieces(range, b',') {
        let (operator, limit) =
            bound.split_at_checked(bound.bytes().take_while(|b| b"<>=!".contains(b)).count())?;
        let order = compare(version, trim(limit));
        all &= !version.is_empty()
            & match operator.as_bytes() {
                _ if !is_valid(trim(limit)) => return None,
                b"=" | b"==" => order.is_eq(),
                b"!=" => order.is_ne(),
                b"<" => order.is_lt(),
                b"<=" => order.is_le(),
                b">" => order.is_gt(),
                b">=" => order.is_ge(),
                _ => return None,
            };
    }
    Some(all)
}
