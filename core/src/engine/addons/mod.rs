//! Add-ons: asking the sources for them, giving them rows, opening them, and falling back to the
//! next candidate. The rest of the engine reaches this only through its part, or by a host's call
//! to load one.

pub(crate) mod candidates;
pub(crate) mod open;
pub(crate) mod stage;
