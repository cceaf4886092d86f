//! The topics that a user watches, and an event as a line.

use crate::doc::Doc;
use core::fmt::Write;
use modreg::{Error, Item, State, Subscriber, Value, error};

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

/// Ends one watch, or all.
pub(crate) fn remove_pattern(patterns: &mut Patterns, pattern: Option<&str>) -> Result<(), Error> {
    let count = patterns.len();
    patterns.retain(|own| pattern.is_some_and(|pattern| own != pattern));
    pattern
        .filter(|_| patterns.len() == count)
        .map_or(Ok(()), |pattern| {
            Err(error!(NotFound, "this session does not watch {pattern}"))
        })
}

/// Writes one event as a line.
pub fn write_event(doc: &mut Doc<'_>, topic: &str, value: Value<'_>) {
    doc.notice(Ok((topic, value)));
}

/// Has a subscriber hear of a module's new state as an event.
pub fn tell_state(subscriber: &dyn Subscriber, module: &str, state: State, reason: &str) {
    let mut word = heapless::String::<16>::new();
    let _ = write!(word, "{state}");
    subscriber.hear(
        "modreg.state",
        (&[
            Item::keyed("module", module),
            Item::keyed("state", word.as_str()),
            Item::keyed("reason", reason),
        ])
            .into(),
    );
}
