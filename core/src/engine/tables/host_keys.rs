//! The tables of host keys that one registry knows.

use crate::declare::core_keys;
use crate::declare::key::{Heads, Info, Place, Table};
use crate::text::{is_slip, same};
use core::cell::Cell;

/// How many tables may be declared, beside the core's.
const MAX_TABLES: usize = if cfg!(target_os = "none") { 4 } else { 8 };

/// The host keys that a registry knows. Any other key without a dot is reported as unknown.
#[derive(Clone, Default)]
pub struct HostKeys([Cell<Option<&'static Table>>; MAX_TABLES]);

impl HostKeys {
    /// Adds a table, unless it is known. From then on, a bad value for one of its keys is refused
    /// when it is assigned. Past eight tables, or four on bare metal, further keys stay unknown.
    pub fn declare(&self, table: &'static Table) {
        let fits = |slot: &&Cell<Option<&Table>>| {
            slot.get().is_none_or(|known| core::ptr::eq(known, table))
        };
        if let Some(slot) = self.0.iter().find(fits) {
            slot.set(Some(table));
        }
    }

    pub(crate) fn swap(&self, other: &Self) {
        for (own, other) in self.0.iter().zip(&other.0) {
            own.set(other.replace(own.get()));
        }
    }

    /// Every key, also those of sections.
    pub fn all(&self) -> impl Iterator<Item = &'static Info> {
        (0..=MAX_TABLES)
            .map_while(|index| match index.checked_sub(1) {
                None => Some(&core_keys::TABLE),
                Some(slot) => self.0.get(slot)?.get(),
            })
            .flat_map(|table| table.0)
    }

    /// The keys that belong to no section.
    pub fn top_level(&self) -> impl Iterator<Item = &'static Info> {
        self.all()
            .filter(|key| !matches!(key.place, Place::Section(_)))
    }

    /// The key of this name that belongs to no section.
    pub fn find(&self, name: &str) -> Option<&'static Info> {
        self.top_level().find(|key| same(key.name, name))
    }

    /// The key of this name in `[GROUP:NAME]`.
    pub fn find_in(&self, group: &str, name: &str) -> Option<&'static Info> {
        self.all().find(|key| {
            matches!(key.place, Place::Section(own) if own == group) && same(key.name, name)
        })
    }

    /// For `GROUP:NAME.KEY`: the key `GROUP`, the `NAME` and the `KEY`.
    pub fn split<'a>(&self, whole: &'a str) -> Option<(&'static Info, &'a str, &'a str)> {
        whole.bytes().find(|&byte| byte == b':')?;
        self.all()
            .find_map(|group| group.split(whole).map(|(name, key)| (group, name, key)))
    }

    /// The restricting key from which `word` is one edit away at most.
    #[doc(hidden)]
    pub fn restriction_like(&self, word: &str) -> Option<&'static Info> {
        self.top_level()
            .find(|key| key.restricts && is_slip(word, key.name))
    }

    /// Whether `whole` is a key of a section that names an add-on to load.
    pub(crate) fn loads(&self, whole: &str) -> bool {
        let key = self.split(whole);
        let key = key.and_then(|(group, _, key)| self.find_in(group.name, key));
        key.is_some_and(|key| key.loads)
    }

    /// Whether `name` is that of a key which heads the sections of add-ons.
    pub(crate) fn heads_addon_sections(&self, name: &str) -> bool {
        // Most keys are settings, and need no search.
        !name.bytes().any(|byte| byte == b'.')
            && self
                .find(name)
                .is_some_and(|key| key.heads == Heads::AddonSections)
    }
}
