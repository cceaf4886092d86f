//! How far a command has come, and what it has acted on.

use super::attempt::Key;
use super::keeper::Releases;
use super::ledger::Row;
use super::store::Store;
use modreg::Config;

/// What a command has come to.
pub struct Outcome {
    /// The attempt that it has acted on, if any.
    pub(super) key: Option<Key>,
    /// The modules that it has taken back run until the next start.
    pub needs_restart: bool,
}

impl Outcome {
    pub(super) fn of(key: Option<Key>) -> Self {
        Self {
            key,
            needs_restart: false,
        }
    }

    /// Shows the attempt that the command has acted on to `visit`, if there is one.
    pub fn show(&self, releases: &Releases, config: Config<'_>, visit: &mut dyn FnMut(Row<'_>)) {
        if let Some((key, store)) = self.key.as_ref().zip(Store::open(config).ok())
            && let Some(entry) = store.get(key)
        {
            releases.ledger.show(config, entry, visit);
        }
    }
}

/// How far a command has come.
pub enum Progress {
    /// It is over.
    Done(Outcome),
    /// Try it again a little later, or as soon as this descriptor is readable.
    Pending(Option<i32>),
}
