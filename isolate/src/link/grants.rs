//! What a firmware may call, hear and emit.

use super::section::List;
use super::state::Link;
use modreg::__backend::{Caller, Target};
use modreg::text::cut;
use modreg::{Error, error, topic_matches};

fn covers(patterns: &List, name: &str) -> bool {
    patterns.iter().any(|pattern| topic_matches(pattern, name))
}

impl Link {
    /// Whether a topic is that of the link or of one of its modules. A module that only `*` allows
    /// counts once it has a row, so that no other module's topics can be taken.
    fn owns_topic(&self, topic: &str) -> bool {
        let owner = cut(topic, b'.').0;
        *self.name.borrow() == owner
            || owner != "*" && self.section.borrow().modules.has(owner)
            || self.running().any(|module| *module.name.borrow() == owner)
    }

    pub(super) fn may_hear(&self, topic: &str) -> bool {
        self.owns_topic(topic) || covers(&self.section.borrow().subscribe, topic)
    }

    pub(super) fn check_emit(&self, caller: &Caller, topic: &str) -> Result<(), Error> {
        match self.owns_topic(topic) || covers(&self.section.borrow().emit, topic) {
            true => Ok(()),
            false => Err(self.deny(caller, "emit", topic)),
        }
    }

    /// The firmware learns nothing of what it may not call, not even whether that exists.
    pub(super) fn check_call(&self, caller: &Caller, name: &str) -> Result<(), Error> {
        let is_granted = |name: &str| covers(&self.section.borrow().call, name);
        let resolved = caller.resolve(Target::Named { name }, |_, name| is_granted(name));
        match resolved {
            Ok(true) => Ok(()),
            Err(error) if is_granted(name) => Err(error),
            _ => Err(self.deny(caller, "call", name)),
        }
    }

    /// Logs a denial the first time that its line is lacking. `key` is also the verb.
    fn deny(&self, caller: &Caller, key: &str, name: &str) -> Error {
        let link = self.name();
        let error = error!(
            Denied,
            "may not {key} {name}: add {key} = {name} to [link:{link}]"
        );
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
        if let Ok(line) = heapless::format!(256; "{key} = {name}")
            && name.bytes().all(is_plain)
            && self.ledger.add(&line)
        {
            caller.log_error(&error.within(&link));
        }
        error
    }
}
