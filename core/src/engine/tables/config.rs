//! The configuration: keys and values with their sources, in the order in which they were given.

use super::host_keys::HostKeys;
use crate::declare::assignment::{Assignment, MAX_KEY, REMARK, Rank};
use crate::declare::key::{Key, Type};
use crate::error::Error;
use crate::fault::{Outcome, Subject};
use crate::linked;
use crate::memory::arena::Arena;
use crate::memory::block::{Block, Buffer, Head};
use crate::memory::keyed::{self, Branching, KeyedBlock, KeyedChain, KeyedNode};
use crate::text::{cut, same};
use core::cell::Cell;
use core::fmt::{Display, Write};

/// The key, the value and the file's name follow in the same block.
struct Line {
    key_length: u8,
    value_length: u16,
    /// Its line in the file. A saved value has here the mark of the version that has refused it, or zero.
    number: Cell<u32>,
    rank: Rank,
}

impl Head for Line {}

impl keyed::Key for Line {
    fn hash(&self, tail: &str) -> u32 {
        hash(&[tail.get(..self.key_length.into()).unwrap_or("")])
    }
}

/// The hash of the key that these pieces spell, in any letter case. Without an operating system all
/// keys share one, so the few lines of a firmware form a plain list.
fn hash(pieces: &[&str]) -> u32 {
    const GOLDEN_RATIO: u32 = 0x9e37_79b9;
    const LOWER_CASE: u8 = 0x20;
    if cfg!(target_os = "none") {
        return 0;
    }
    let mut hash = 0u32;
    for byte in pieces.iter().flat_map(|piece| piece.bytes()) {
        hash = (hash ^ u32::from(byte | LOWER_CASE)).wrapping_mul(GOLDEN_RATIO);
    }
    // The index starts from the lowest bits, and a product mixes the highest best.
    hash.swap_bytes()
}

fn assignment(line: KeyedNode<'_, Line>) -> Assignment<'_> {
    let (key, rest) = line
        .tail()
        .split_at_checked(line.key_length.into())
        .unwrap_or_default();
    let (value, file) = rest
        .split_at_checked(line.value_length.into())
        .unwrap_or_default();
    Assignment {
        key,
        value,
        rank: line.rank,
        file,
        line: line.number.get(),
    }
}

fn is_setting(entry: &Assignment<'_>, scope: &str, name: &str) -> bool {
    let (left, right) = cut(entry.key, b'.');
    same(right, name) && same(left, scope)
}

/// Stands for a version that has refused a saved value. It is never zero.
fn mark_of(version: &str) -> u32 {
    crate::text::hash(version) | 1
}

#[derive(Default)]
pub(crate) struct Entries {
    lines: KeyedChain<Line>,
    keys: HostKeys,
}

impl Entries {
    /// No assignments, and the same host keys.
    pub(crate) fn empty_like(&self) -> Self {
        Self {
            lines: KeyedChain::default(),
            keys: self.keys.clone(),
        }
    }

    pub(crate) fn keys(&self) -> &HostKeys {
        &self.keys
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = Assignment<'_>> + Clone {
        self.lines
            .iter()
            .take_while(|_| linked::CONFIGURATION.is_set())
            .map(assignment)
    }

    /// Every assignment to `key`, in order.
    pub(crate) fn assignments<'a: 'k, 'k>(
        &'a self,
        key: &'k str,
    ) -> impl Iterator<Item = Assignment<'a>> + Clone + use<'a, 'k> {
        let near = self
            .lines
            .near(hash(&[key]))
            .take_while(|_| linked::CONFIGURATION.is_set());
        near.map(assignment)
            .filter(move |entry| same(entry.key, key))
    }

    /// Every value of a key that may be repeated.
    pub(crate) fn all<T: Type>(
        &self,
        key: &Key<T>,
    ) -> impl Iterator<Item = &str> + Clone + use<'_, T> {
        self.all_named(key.name())
    }

    /// Whether one of the values of `key` is `name`, in any letter case.
    pub(crate) fn lists<T: Type>(&self, key: &Key<T>, name: &str) -> bool {
        self.all(key).any(|listed| same(listed, name))
    }

    pub(crate) fn all_named(&self, key: &'static str) -> impl Iterator<Item = &str> + Clone {
        self.assignments(key).map(|entry| entry.value)
    }

    /// Of the assignments to a key that `is_wanted` picks, the last one of the highest rank.
    #[inline(never)]
    fn best(
        &self,
        key: &[&str],
        is_wanted: &dyn Fn(&Assignment<'_>) -> bool,
    ) -> Option<Assignment<'_>> {
        let mut best: Option<KeyedNode<'_, Line>> = None;
        for line in self.lines.near(hash(key)) {
            if best.is_none_or(|best| line.rank >= best.rank) && is_wanted(&assignment(line)) {
                best = Some(line);
            }
        }
        linked::CONFIGURATION.guard(best).map(assignment)
    }

    /// The value that counts for one of the host's keys.
    pub(crate) fn get(&self, key: &str) -> Option<&str> {
        self.best(&[key], &|entry| same(entry.key, key))
            .map(|entry| entry.value)
    }

    /// The assignment that counts for `scope.name`.
    #[inline(always)]
    pub(crate) fn setting(&self, scope: &str, name: &str) -> Option<Assignment<'_>> {
        linked::CONFIGURATION
            .guard(Some(self))?
            .given_setting(scope, name)
    }

    fn given_setting(&self, scope: &str, name: &str) -> Option<Assignment<'_>> {
        self.best(&[scope, ".", name], &|entry| is_setting(entry, scope, name))
    }

    /// Like [`Entries::setting`], as if nothing were saved.
    pub(crate) fn unsaved_setting(&self, scope: &str, name: &str) -> Option<Assignment<'_>> {
        self.best(&[scope, ".", name], &|entry| {
            entry.rank != Rank::Saved && is_setting(entry, scope, name)
        })
    }

    /// The saved value of `scope.name` for this version of its module, unless that has refused it.
    /// Of the values for one key, those for later versions come later.
    pub(crate) fn saved_setting(
        &self,
        scope: &str,
        name: &str,
        version: &str,
    ) -> Option<Assignment<'_>> {
        let is_wanted = |entry: &Assignment<'_>| {
            entry.is_saved_up_to(version) && is_setting(entry, scope, name)
        };
        self.best(&[scope, ".", name], &is_wanted)
            .filter(|entry| entry.line != mark_of(version))
    }

    /// Keeps the saved values of `key` from this version of its module, and from no other.
    pub(crate) fn refuse_saved(&self, key: &str, version: &str) {
        for line in self.lines.near(hash(&[key])) {
            if line.rank == Rank::Saved && same(assignment(line).key, key) {
                line.number.set(mark_of(version));
            }
        }
    }

    pub(crate) fn has(&self, key: &str, rank: Rank) -> bool {
        self.best(&[key], &|entry| entry.rank == rank && same(entry.key, key))
            .is_some()
    }

    pub(crate) fn remove(&self, key: &str, rank: Rank) {
        if self.has(key, rank) {
            self.retain(&mut |entry| !(entry.rank == rank && same(entry.key, key)));
        }
    }

    /// The declaration that counts for an instance. Its value is `module.class`.
    pub(crate) fn declaration(&self, name: &str) -> Option<Assignment<'_>> {
        self.best(&[":", name], &|entry| {
            entry.instance().is_some_and(|other| same(other, name))
        })
    }

    /// Whether both give an instance the same class, and the same text for each of its settings.
    pub(crate) fn agrees_on(&self, other: &Self, instance: &str) -> bool {
        fn text<'a>(entry: Option<Assignment<'a>>) -> Option<&'a str> {
            entry.map(|entry| entry.value)
        }
        let keys = self
            .iter()
            .chain(other.iter())
            .map(|entry| cut(entry.key, b'.'));
        text(self.declaration(instance)) == text(other.declaration(instance))
            && keys
                .filter(|(scope, _)| same(scope, instance))
                .all(|(scope, name)| {
                    text(self.setting(scope, name)) == text(other.setting(scope, name))
                })
    }

    /// The names of the instances. One that is declared twice comes twice.
    pub(crate) fn instances(&self) -> impl Iterator<Item = &str> {
        self.iter().filter_map(|entry| entry.instance())
    }

    /// The declaration that counts for each of [`Entries::instances`].
    pub(crate) fn declarations(&self) -> impl Iterator<Item = Assignment<'_>> {
        self.instances().filter_map(|name| self.declaration(name))
    }

    pub(crate) fn retain(&self, keep: &mut dyn FnMut(Assignment<'_>) -> bool) {
        self.lines
            .append(&self.lines, &mut |line| keep(assignment(line)));
    }

    pub(crate) fn swap(&self, other: &Self) {
        self.lines.swap(&other.lines);
        self.keys.swap(&other.keys);
    }

    /// Moves all of `other` to the end.
    pub(crate) fn append(&self, other: &Self) {
        self.lines.append(&other.lines, &mut |_| true);
    }
}

/// A view of a registry's configuration.
#[derive(Clone, Copy)]
pub struct Config<'r> {
    entries: &'r Entries,
    arena: &'r Arena,
}

impl<'r> Config<'r> {
    pub(crate) fn new(entries: &'r Entries, arena: &'r Arena) -> Self {
        Self { entries, arena }
    }

    /// Whether nothing is assigned. In a program that never assigns anything this is a constant, so
    /// the code that it guards is not linked.
    #[inline(always)]
    pub fn is_empty(self) -> bool {
        !linked::CONFIGURATION.is_set() || self.entries.iter().next().is_none()
    }

    /// Every assignment, in order.
    pub fn entries(self) -> impl Iterator<Item = Assignment<'r>> + Clone {
        self.entries
            .iter()
            .filter(|entry| !entry.key.starts_with(REMARK))
    }

    /// The value that counts for `key`: the last one of the highest rank.
    pub fn get(self, key: &str) -> Option<&'r str> {
        self.entries.get(key)
    }

    /// Every value of a key that may be repeated.
    pub fn all(self, key: &'static str) -> impl Iterator<Item = &'r str> + Clone {
        self.entries.all_named(key)
    }

    /// The value of a host key, or its default.
    pub fn value<T: Type>(self, key: &Key<T>) -> T::Value<'r> {
        key.read(|name| self.get(name))
    }

    /// The value of a host key, if it is set.
    pub fn given<T: Type>(self, key: &Key<T>) -> Option<T::Value<'r>> {
        self.get(key.name()).and_then(T::parse)
    }

    /// Every value of a host key that may be repeated.
    pub fn values<T: Type>(
        self,
        key: &Key<T>,
    ) -> impl Iterator<Item = T::Value<'r>> + Clone + use<'r, T> {
        self.all(key.name()).filter_map(T::parse)
    }

    /// The host keys that the registry knows.
    pub fn keys(self) -> &'r HostKeys {
        self.entries.keys()
    }

    /// Borrows `len` zeroed bytes from the registry's arena.
    ///
    /// # Errors
    /// `Full` if the arena has no room.
    pub fn buffer(self, len: usize) -> Result<Buffer<'r>, Error> {
        Ok(Buffer::new(self.arena, len)?)
    }
}

/// Takes the assignments of configuration files.
pub struct ConfigWriter<'r> {
    config: Config<'r>,
}

impl<'r> ConfigWriter<'r> {
    pub(crate) fn new(entries: &'r Entries, arena: &'r Arena) -> Self {
        Self {
            config: Config { entries, arena },
        }
    }

    /// What has been assigned so far.
    pub fn config(&self) -> Config<'r> {
        self.config
    }

    /// Adds `key = value`, as read at `file:line`.
    ///
    /// # Errors
    /// `Setting` for a key over 255 bytes, a value over 4096, a NUL byte in either, or a value that
    /// is not of its host key's type. `Full` if the arena has no room.
    pub fn set(&mut self, key: &str, value: &str, file: &str, line: u32) -> Result<(), Error> {
        let entry = Assignment {
            key,
            value,
            rank: Rank::File,
            file,
            line,
        };
        self.push(entry)
            .map_err(|fault| entry.locate(&fault.into()))
    }

    /// Adds a value that the command `save` has kept. `source` is the version that it was saved for, or
    /// else its file, or empty. Add a key's values in the order of their versions.
    #[doc(hidden)]
    pub fn set_saved(&mut self, key: &str, value: &str, source: &str) -> Result<(), Error> {
        Ok(self.push(Assignment {
            file: source,
            ..Assignment::new(key, value, Rank::Saved)
        })?)
    }

    /// Adds a line of an installed release, which ranks below the files.
    #[doc(hidden)]
    pub fn set_shipped(
        &mut self,
        key: &str,
        value: &str,
        file: &str,
        line: u32,
    ) -> Result<(), Error> {
        Ok(self.push(Assignment {
            key,
            value,
            rank: Rank::Release,
            file,
            line,
        })?)
    }

    /// Keeps something for a source of add-ons, also across a reconfigure. `key` starts with a
    /// semicolon, so no file can hold it and [`Config::entries`] passes over it.
    #[doc(hidden)]
    pub fn set_hidden(&mut self, key: &str, value: &str) -> Result<(), Error> {
        Ok(self.push(Assignment::new(key, value, Rank::Host))?)
    }

    /// Adds an assignment of another configuration, as it is.
    pub(crate) fn copy(&mut self, entry: Assignment<'_>) -> Outcome<'static> {
        self.line(entry).map(|line| self.link(line))
    }

    /// Keeps a problem with `file` that stops nothing, to be reported with the unknown keys.
    #[doc(hidden)]
    pub fn remark(&mut self, problem: &str, file: &str) -> Result<(), Error> {
        self.set(REMARK.encode_utf8(&mut [0]), problem, file, 0)
    }

    /// Keeps that a host's key stood in a section, to be reported if `setting` exists.
    #[doc(hidden)]
    pub fn remark_hidden(
        &mut self,
        setting: &dyn Display,
        file: &str,
        line: u32,
    ) -> Result<(), Error> {
        let mut key = heapless::String::<MAX_KEY>::new();
        write!(key, "{REMARK}{setting}").map_or(Ok(()), |()| self.set(&key, "", file, line))
    }

    /// Adds an assignment whole, or not at all.
    pub(crate) fn push<'e>(&mut self, entry: Assignment<'e>) -> Outcome<'e> {
        linked::HOST_KEYS.set();
        entry.validate()?;
        if let Some(key) = self.config.keys().find(entry.key) {
            entry.validate_as(key)?;
        }
        // `logger = MODULE.CLASS` is short for an instance called `logger`.
        if same(entry.key, "logger") && !cut(entry.value, b'.').1.is_empty() {
            let choice = self.line(Assignment {
                value: "logger",
                ..entry
            })?;
            self.link(self.line(Assignment {
                key: ":logger",
                ..entry
            })?);
            self.link(choice);
        } else {
            self.link(self.line(entry)?);
        }
        Ok(())
    }

    /// Like [`ConfigWriter::push`], for a key that is known to be `scope.setting`.
    pub(crate) fn push_setting<'e>(&mut self, entry: Assignment<'e>) -> Outcome<'e> {
        entry.validate()?;
        self.link(self.line(entry)?);
        Ok(())
    }

    /// Adds a setting that a firmware has saved. Unlike `set_saved`, it links no host keys.
    #[doc(hidden)]
    pub fn restore(&mut self, key: &str, value: &str) -> Result<(), Error> {
        Ok(self.push_setting(Assignment::new(key, value, Rank::Saved))?)
    }

    fn line(&self, entry: Assignment<'_>) -> Outcome<'static, KeyedBlock<Line>> {
        let line = Line {
            key_length: entry.key.len() as u8,
            value_length: entry.value.len() as u16,
            number: Cell::new(entry.line),
            rank: entry.rank,
        };
        let [key, value, file] = [entry.key, entry.value, entry.file].map(Subject::Text);
        Block::text(
            self.config.arena.allocator(),
            Branching::link(line),
            &format_args!("{key}{value}{file}"),
        )
    }

    fn link(&mut self, line: KeyedBlock<Line>) {
        linked::CONFIGURATION.set();
        self.config.entries.lines.push(line);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_assignment_of_the_highest_rank_counts() {
        let entries = Entries::default();
        let mut writer = ConfigWriter::new(&entries, crate::memory::arena::for_test(4096));
        for (key, value, rank) in [
            ("m.n", "host", Rank::Host),
            ("M.N", "later host", Rank::Host),
            ("m.n", "file", Rank::File),
            ("logger", "log.file", Rank::File),
        ] {
            assert!(writer.push(Assignment::new(key, value, rank)).is_ok());
        }
        assert_eq!(entries.setting("m", "n").unwrap().value, "later host");
        assert_eq!(
            entries
                .declaration(entries.get("logger").unwrap())
                .unwrap()
                .value,
            "log.file"
        );
    }

    #[test]
    fn the_index_finds_what_a_scan_finds_after_each_change() {
        let entries = Entries::default();
        let arena = crate::memory::arena::for_test(1 << 16);
        let key = |number: u32| std::format!("m{}.Key_{}", number % 5, number % 23);
        for round in 0..400 {
            let more = Entries::default();
            let key = key(round * round);
            let value = std::format!("{round}");
            let rank = [Rank::File, Rank::Saved][round as usize % 2];
            let pushed = ConfigWriter::new(&more, arena).push(Assignment::new(&key, &value, rank));
            assert!(pushed.is_ok());
            if round % 7 == 0 {
                entries.remove(&key, rank);
            }
            entries.append(&more);
            more.swap(&entries);
            let scanned = more.iter().filter(|entry| entry.key == key);
            let key = key.to_uppercase();
            let found = more.assignments(&key).map(|entry| entry.value);
            assert!(found.eq(scanned.map(|entry| entry.value)), "{round}");
            assert_eq!(more.iter().last().unwrap().value, value);
            more.swap(&entries);
        }
    }
}
