//! Topics, and the patterns that subscribers name.

use super::value::Value;
use crate::error::Error;
use crate::fault::{Outcome, fault};

/// The longest topic, in bytes.
pub const MAX_TOPIC: usize = 127;

/// Hears events for the host. Any `Fn(&str, Value<'_>)` is one.
pub trait Subscriber {
    /// Takes the topic and value of an event.
    fn hear(&self, topic: &str, value: Value<'_>);

    /// Takes each change of a module's state, whatever the pattern. `reason` is empty unless the state is a failure.
    fn hear_state(&self, _module: &str, _state: super::state::State, _reason: &str) {}
}

impl<F: Fn(&str, Value<'_>)> Subscriber for F {
    fn hear(&self, topic: &str, value: Value<'_>) {
        self(topic, value);
    }
}

/// Refuses what is not a topic or, with `pattern`, not a topic that may end in `*`.
pub(crate) fn check(topic: &str, pattern: bool) -> Outcome<'static> {
    let name = topic.strip_suffix('*').filter(|_| pattern).unwrap_or(topic);
    let visible = name
        .bytes()
        .all(|byte| byte.is_ascii_graphic() && byte != b'*');
    if visible && (1..=MAX_TOPIC).contains(&topic.len()) {
        return Ok(());
    }
    Err(fault!(BadTopic, MAX_TOPIC))
}

/// Checks a topic or a pattern, for the other modreg crates.
#[doc(hidden)]
pub fn check_topic(topic: &str, pattern: bool) -> Result<(), Error> {
    Ok(check(topic, pattern)?)
}

/// Whether `topic` is `pattern`, or starts with what precedes its final `*`.
pub fn topic_matches(pattern: &str, topic: &str) -> bool {
    pattern
        .strip_suffix('*')
        .map_or(pattern == topic, |prefix| topic.starts_with(prefix))
}
