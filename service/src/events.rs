//! The topics that a user watches.

use core::fmt::Write;
use modreg::{Error, Item, State, Subscriber, error, topic_matches};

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

pub fn is_watched(patterns: &Patterns, topic: &str) -> bool {
    patterns.iter().any(|pattern| topic_matches(pattern, topic))
}

/// Has a subscriber hear of a module's new state as an event.
pub fn tell_state(subscriber: &dyn Subscriber, module: &str, state: State, reason: &str) {
    let mut word = heapless::String::<16>::new();
    let _ = write!(word, "{state}");
    let items = [
        Item::keyed("module", module),
        Item::keyed("state", word.as_str()),
        Item::keyed("reason", reason),
    ];
    subscriber.hear("modreg.state", (&items).into());
}
