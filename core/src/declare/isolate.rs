//! Which add-ons the configuration isolates: `isolate = NAME`, and the keys `isolate:NAME.KEY`.

use super::assignment::Assignment;
use crate::text::{file_stem, same};

const PREFIX: &str = "isolate:";

/// An add-on, by the two things that it can be called.
#[doc(hidden)]
#[derive(Clone, Copy)]
pub struct Named<'a> {
    pub module: &'a str,
    pub path: &'a str,
}

impl Named<'_> {
    /// Whether a name or a path in the configuration means it.
    pub fn is(self, given: &str) -> bool {
        let (given, own) = (file_stem(given), file_stem(self.path));
        [Some(self.module), Some(own), own.strip_prefix("lib")]
            .into_iter()
            .flatten()
            .any(|name| same(name, given))
    }

    pub fn is_isolated_by(self, entry: &Assignment<'_>) -> bool {
        same(entry.key, "isolate") && self.is(entry.value)
    }

    /// The key of `entry`, if that stands in this add-on's section.
    pub fn key_of<'e>(self, entry: &Assignment<'e>) -> Option<&'e str> {
        split(entry.key)
            .filter(|(name, _)| self.is(name))
            .map(|(_, key)| key)
    }
}

/// The name and the key, for a key of such a section.
pub(crate) fn split(key: &str) -> Option<(&str, &str)> {
    Some(crate::text::cut(key.strip_prefix(PREFIX)?, b'.'))
}
