//! Failures whose wording stays on the workstation, with defmt on bare metal.
//!
//! A message is still text, since it gains contexts, is kept as a module's reason, and passes
//! through modules. But a *reference* stands for each wording: [`START`], a number and the subjects,
//! each followed by [`SEPARATOR`]. The number holds the wording's index in defmt's table, and how many
//! subjects it has. [`Expanded`] sends a reference as defmt sends a format string and its arguments.
//!
//! Unsafe: reads the index of an interned string, which defmt has no method for.
#![allow(unsafe_code)]

use crate::text::cut;
use core::fmt::{self, Display, Write};

/// ASCII's "substitute".
pub(crate) const START: u8 = 0x1a;
/// ASCII's "unit separator".
pub(crate) const SEPARATOR: u8 = 0x1f;
/// The lowest bits of a reference's number count its subjects.
const COUNT_BITS: u32 = 3;

/// The number in a reference to this wording.
pub(crate) fn number(wording: defmt::Str, subjects: usize) -> usize {
    // SAFETY: `transmute` checks the size, and a `Str` is its index and has no padding.
    let index = unsafe { core::mem::transmute::<defmt::Str, u16>(wording) };
    usize::from(index) << COUNT_BITS | subjects
}

/// A message for defmt, with the words of each reference in it.
pub(crate) struct Expanded<'a>(pub(crate) &'a dyn Display);

impl defmt::Format for Expanded<'_> {
    fn format(&self, f: defmt::Formatter<'_>) {
        let _ = write!(Expander(f), "{}", self.0);
    }
}

struct Expander<'a>(defmt::Formatter<'a>);

impl Write for Expander<'_> {
    fn write_str(&mut self, mut text: &str) -> fmt::Result {
        while !text.is_empty() {
            let (plain, rest) = cut(text, START);
            defmt::write!(self.0, "{=str}", plain);
            text = send_reference(rest).unwrap_or(rest);
        }
        Ok(())
    }
}

/// Sends the reference that `text` starts with, and returns what follows. In a message that was
/// cut short, the missing subjects are empty.
fn send_reference(text: &str) -> Option<&str> {
    let (digits, mut rest) = cut(text, SEPARATOR);
    let number = digits.bytes().try_fold(0u32, |number, digit| {
        number
            .checked_mul(10)?
            .checked_add(char::from(digit).to_digit(10)?)
    })?;
    let index = u16::try_from(number >> COUNT_BITS)
        .ok()
        .filter(|&index| index != 0 && digits.len() < text.len())?;
    defmt::export::istr(&defmt::export::make_istr(index));
    for _ in 0..number % (1 << COUNT_BITS) {
        let subject;
        (subject, rest) = cut(rest, SEPARATOR);
        defmt::export::fmt(subject);
    }
    Some(rest)
}
