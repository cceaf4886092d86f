//! What a host asks [`Registry::apply`](crate::Registry::apply) to change.

use crate::declare::assignment::Assignment;
use crate::engine::tables::config::ConfigWriter;
use crate::error::Error;
use crate::linked;

/// Writes the new configuration.
pub(super) type Read<'c> = &'c mut dyn FnMut(&mut ConfigWriter<'_>) -> Result<(), Error>;

/// Picks the assignments that stay.
pub(super) type Keep<'c> = &'c dyn Fn(&Assignment<'_>) -> bool;

/// The host's own step in a switch. See [`Changes::between`].
pub(super) type Between<'c> = &'c mut dyn FnMut(Direction) -> Result<(), Error>;

/// Which way a switch is going, at the moment when neither the old modules nor the new ones run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// The old modules have stopped, and the new ones are about to start.
    Forward,
    /// The switch has failed. The new modules have stopped, and the old ones are about to start again.
    Back,
}

/// Changes that happen together or not at all.
///
/// ```
/// use modreg::{Changes, Direction, Error, Registry};
///
/// fn upgrade(registry: &mut Registry, switch_files: fn(Direction) -> Result<(), Error>) -> Result<(), Error> {
///     let mut between = switch_files;
///     let changes = Changes::new().reload(&["meter", "filter"]).load(&["uplink"]).unload(&["modem"]);
///     registry.apply(&mut changes.between(&mut between))
/// }
/// ```
#[derive(Default)]
#[must_use]
pub struct Changes<'c> {
    pub(super) load: &'c [&'c str],
    pub(super) reload: &'c [&'c str],
    pub(super) unload: &'c [&'c str],
    pub(super) read: Option<Read<'c>>,
    /// Set if `read` only adds to what this leaves of the configuration.
    pub(super) keep: Option<Keep<'c>>,
    pub(super) between: Option<Between<'c>>,
}

impl<'c> Changes<'c> {
    /// No changes.
    pub fn new() -> Self {
        Self::default()
    }

    /// Loads and starts these add-ons, by name or by path, with the modules that they require.
    pub fn load(self, load: &'c [&'c str]) -> Self {
        Self { load, ..self }
    }

    /// Switches these add-ons to the files now on disk. Their dependents and instances restart.
    pub fn reload(self, reload: &'c [&'c str]) -> Self {
        Self { reload, ..self }
    }

    /// Stops these add-ons and forgets them. A module that can do without them restarts.
    pub fn unload(self, unload: &'c [&'c str]) -> Self {
        Self { unload, ..self }
    }

    /// Replaces the configuration, as [`Registry::reconfigure`](crate::Registry::reconfigure) does.
    pub fn reconfigure(
        self,
        read: &'c mut dyn FnMut(&mut ConfigWriter<'_>) -> Result<(), Error>,
    ) -> Self {
        linked::RECONFIGURE.set();
        Self {
            read: Some(read),
            keep: None,
            ..self
        }
    }

    /// Keeps the assignments that `keep` picks, and adds those of `add`. Only the add-ons that this
    /// change names, their dependents and the instances that differ start anew. An add-on to reload
    /// gets its new file even if it does not run.
    #[doc(hidden)]
    pub fn amend(
        self,
        keep: &'c dyn Fn(&Assignment<'_>) -> bool,
        add: &'c mut dyn FnMut(&mut ConfigWriter<'_>) -> Result<(), Error>,
    ) -> Self {
        Self {
            keep: Some(keep),
            ..self.reconfigure(add)
        }
    }

    /// Runs `between` once the old modules have stopped and before the new ones start, such as to
    /// copy their data. If it or anything after it fails, it runs again with [`Direction::Back`]
    /// before the old modules start. They start even if that fails too.
    pub fn between(self, between: &'c mut dyn FnMut(Direction) -> Result<(), Error>) -> Self {
        Self {
            between: Some(between),
            ..self
        }
    }
}
