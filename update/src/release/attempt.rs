//! Naming one attempt of the journal, and saying why it was reverted.

use core::fmt::{Display, Write};
use modreg::text::OneLine;
use modreg_linux::config::installed::Name;
use modreg_linux::config::journal::{Entry, MAX_REASON, State};

pub(super) type Reason = heapless::String<MAX_REASON, u16>;

/// As much of `text` as a journal keeps, on one line.
pub(super) fn reason(text: &dyn Display) -> Reason {
    let mut reason = Reason::new();
    // `OneLine` writes one character at a time, so all that fits is kept.
    let _ = write!(reason, "{}", OneLine(text));
    reason
}

pub(super) fn reverted<'a>(entry: Entry<'a>, reason: &'a str) -> Entry<'a> {
    Entry {
        state: State::Reverted,
        reason,
        folders: "",
        ..entry
    }
}

/// Names one entry of the journal, across its changes.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Key {
    pub(super) name: Name,
    pub(super) number: u32,
}

impl Key {
    pub(super) fn of(entry: &Entry<'_>) -> Self {
        Self {
            // The journal has checked its length.
            name: entry.name.try_into().unwrap_or_default(),
            number: entry.number,
        }
    }

    pub(super) fn is(&self, entry: &Entry<'_>) -> bool {
        self.number == entry.number && self.name == entry.name
    }
}
