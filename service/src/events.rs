//! The topics that a user watches, and an event as a line.

use crate::doc::Doc;
use modreg::{Error, Value, error};

const MAX_WATCHES: usize = 8;

pub type Patterns = heapless::Vec<heapless::String<{ modreg::MAX_TOPIC }>, MAX_WATCHES>;

/// Adds the pattern of a `watch`.
pub fn add_pattern(patterns: &mut Patterns, pattern: &str) -> Result<(), Error> {
    modreg::check_topic(pattern, true)?;
    let full = || error!(Full, "a session watches at most {MAX_WATCHES} topics");
    patterns
        .push(pattern.try_into().map_err(|_| full())?)
        .map_err(|_| full())
}

/// Writes one event as a line.
pub fn write_event(doc: &mut Doc<'_>, topic: &str, value: Value<'_>) {
    if doc.json {
        doc.object("", |doc| {
            doc.text("event", topic);
            doc.value("value", value, &mut |_| 0);
        });
    } else {
        doc.print(format_args!("{topic} "));
        doc.typed(value, &mut |_| 0);
    }
    doc.bytes(b"\n");
}
