//! What one process knows beyond the journal, and the one way in which it changes the journal.

use super::attempt::{Key, Reason, reason, reverted};
use super::store::{Store, about};
use super::verdict;
use crate::data;
use core::cell::{Cell, RefCell};
use core::fmt::Write;
use modreg::text::MAX_NAME;
use modreg::{Config, Error, Item, Level, Registry, error};
use modreg_linux::config::installed::{self, Name};
use modreg_linux::config::journal::{Entry, Journal, Origin, State};
use modreg_linux::sys::{GuardedFd, Path};

/// The topic of the events that tell of a release's new state.
const TOPIC: &str = "modreg.release";
/// A process claims this file for as long as it changes the journal or watches a trial.
const LOCK: &str = ".lock";
/// A trial fails when this many runs of the board in a row have not ended cleanly.
const MAX_RUNS: u32 = 2;
/// How many reverted attempts are remembered, of one release and of all.
const MAX_REVERTED: [usize; 2] = [3, 16];
/// More than a journal has room for.
const MAX_SET_ASIDE: usize = 100;

/// A time that never comes in this process.
pub(super) const UNTIL_RESTART: u64 = u64::MAX;

/// One attempt to install a release, as users see it.
#[derive(Clone, Copy)]
pub struct Row<'a> {
    pub(super) entry: Entry<'a>,
    /// Whether it is the one of its name that is in force.
    pub is_current: bool,
}

impl<'a> Row<'a> {
    /// Its name, version, state, id and reason, each with the word for it.
    pub fn texts(&self) -> [(&'static str, &'a str); 5] {
        let entry = self.entry;
        [
            ("name", entry.name),
            ("version", entry.version),
            ("state", entry.state.word()),
            ("id", entry.id),
            ("reason", entry.reason),
        ]
    }

    /// Whether its trial waits for `commit`.
    pub fn is_held(&self) -> bool {
        self.entry.is_held && matches!(self.entry.state, State::Trial | State::Staged)
    }

    /// Whether its trial begins at the next start.
    pub fn is_staged(&self) -> bool {
        self.entry.state == State::Staged
    }

    /// The names of its add-ons.
    pub fn addons(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        self.entry.members()
    }
}

/// Logs and emits that a release has come into a state.
pub(super) fn announce(registry: &Registry<'_>, entry: &Entry<'_>) {
    let level = match entry.state {
        State::Starting => return,
        State::Reverted | State::Staged => Level::Warning,
        State::Trial | State::Committed => Level::Info,
    };
    let Entry {
        name, version, id, ..
    } = entry;
    let [before_id, after_id] = if id.is_empty() { [""; 2] } else { [" (", ")"] };
    let space = if version.is_empty() { "" } else { " " };
    let colon = if entry.reason.is_empty() { "" } else { ": " };
    let state = format_args!("{}{colon}{}", entry.state.word(), entry.reason);
    let line = format_args!("release {name}{space}{version}{before_id}{id}{after_id}: {state}");
    registry.log(level, "modreg", &line);
    let row = Row {
        entry: *entry,
        is_current: false,
    };
    let items = row.texts().map(|(key, text)| Item::keyed(key, text));
    let _ = registry.emit(TOPIC, (&items).into());
}

/// Why a trial fails whose board has ended, if it does.
pub(super) fn orphan_fault(entry: &Entry<'_>) -> Option<&'static str> {
    match entry.state {
        State::Starting => Some("the board ended while it was being installed"),
        State::Trial if entry.is_held => Some("the board was restarted before its commit"),
        State::Trial if entry.runs >= MAX_RUNS => Some("the board died twice in its trial"),
        _ => None,
    }
}

/// What to record as an entry's `folders`, if its add-ons have those that `serial_of` gives.
pub(super) fn folder_list(
    entry: &Entry<'_>,
    serial_of: &dyn Fn(&str) -> Option<u32>,
) -> heapless::String<{ 32 * (MAX_NAME + 12) }, u16> {
    let mut list = heapless::String::new();
    for member in entry.members() {
        if let Some(serial) = serial_of(member) {
            let _ = write!(list, "{member}={serial} ");
        }
    }
    list
}

/// A new one is all zeros.
pub(super) struct Ledger {
    claim: GuardedFd,
    /// The releases that do not run in this process, although the next start judges them anew.
    set_aside: RefCell<heapless::Vec<(Key, Reason), MAX_SET_ASIDE>>,
    /// The releases that could not be switched, each with when to try that again.
    stuck: RefCell<heapless::Vec<(Name, u64), MAX_SET_ASIDE>>,
    /// The add-ons that the host has asked for by a path, and will so again at its next start.
    pub(super) pinned: RefCell<heapless::Vec<Name, 64>>,
    /// The journal has changed since the last review.
    pub(super) has_changed: Cell<bool>,
}

impl Ledger {
    pub(super) const fn new() -> Self {
        Self {
            claim: GuardedFd::none(),
            set_aside: RefCell::new(heapless::Vec::new()),
            stuck: RefCell::new(heapless::Vec::new()),
            pinned: RefCell::new(heapless::Vec::new()),
            has_changed: Cell::new(false),
        }
    }

    pub(super) fn has_claim(&self) -> bool {
        self.claim.is_some()
    }

    /// Whether another process is changing the journal, or watches a trial.
    pub(super) fn is_claimed_elsewhere(&self, store: &Store) -> bool {
        // Closing any descriptor of the file would end this process's own claim.
        let is_claimed = |path: Path| path.open_to_read().is_ok_and(|file| file.is_claimed());
        !self.has_claim() && store.path(&LOCK).is_ok_and(is_claimed)
    }

    /// Opens the store, with the right to change it until [`Ledger::let_go`].
    pub(super) fn claim(&self, registry: &Registry<'_>) -> Result<Store, Error> {
        let config = registry.config();
        if self.has_claim() {
            return Store::open(config);
        }
        // A journal of a later format is refused here, before anything is written beside it.
        let path = Store::open(config)?.path(&LOCK)?;
        let flags = libc::O_RDWR | libc::O_CREAT | libc::O_NONBLOCK;
        let lock = path.open_with_mode(flags, 0o600).map_err(about(&path))?;
        if !lock.claim() {
            return Err(error!(
                Busy,
                "another board is installing or trying a release in this install_dir: ask that one"
            ));
        }
        let mut store = Store::open(config)?;
        self.adopt(registry, &mut store)?;
        self.claim.keep(lock);
        Ok(store)
    }

    /// Whatever is unfinished under a new claim was left by a board that has ended.
    fn adopt(&self, registry: &Registry<'_>, store: &mut Store) -> Result<(), Error> {
        let config = registry.config();
        let next = store.changed(&mut |entry| {
            Some(match (orphan_fault(&entry), entry.state) {
                (Some(fault), _) => reverted(entry, fault),
                (_, State::Trial | State::Staged) if is_in_force(config, &entry) => Entry {
                    state: State::Trial,
                    runs: entry.runs + 1,
                    reason: "",
                    ..entry
                },
                (_, State::Staged) if verdict::by_settings(config, store, &entry).is_some() => {
                    reverted(
                        entry,
                        "its release.ini is altered, or has no trusted signature",
                    )
                }
                _ => entry,
            })
        })?;
        match next.entries().eq(store.journal.entries()) {
            true => Ok(()),
            false => self.record(registry, store, next),
        }
    }

    /// Gives up the claim, unless something is under way that must end with this process.
    pub(super) fn let_go(&self, config: Config<'_>) {
        let is_open = |entry: Entry<'_>| match entry.state {
            State::Starting | State::Staged => true,
            State::Trial => entry.is_held || is_in_force(config, &entry),
            State::Committed | State::Reverted => false,
        };
        let is_done = |store: Store| !store.journal.entries().any(is_open);
        if self.has_claim() && Store::open(config).is_ok_and(is_done) {
            self.claim.close();
        }
    }

    /// Says that this run has ended cleanly, so that it counts against no trial.
    pub(super) fn close(&self, config: Config<'_>) {
        if let Some(mut store) = Store::open(config).ok().filter(|_| self.has_claim())
            && store.journal.entries().any(|entry| entry.runs > 0)
            && let Ok(next) = store.changed(&mut |entry| Some(Entry { runs: 0, ..entry }))
        {
            let _ = store.write(next);
        }
        self.claim.close();
    }

    /// Writes `next` without the oldest reverted attempts, and gives the journal before it.
    pub(super) fn write(&self, store: &mut Store, next: &Journal) -> Result<Journal, Error> {
        let mut kept = next.successor()?;
        for (at, entry) in next.entries().enumerate() {
            let newer = next.entries().take(at);
            let newer = newer.filter(|other| other.state == State::Reverted);
            let of_its_name = newer.clone().filter(|other| other.name == entry.name);
            // A record is what lets a folder be erased, so it stays for as long as the folder does.
            // One that names data folders stays until a commit, in the room that it had while committed.
            let is_forgotten = entry.state == State::Reverted
                && entry.folders.is_empty()
                && (of_its_name.count() >= MAX_REVERTED[0] || newer.count() >= MAX_REVERTED[1])
                && !store.has_folder(&entry);
            if !is_forgotten {
                kept.push(&entry)?;
            }
        }
        self.has_changed.set(true);
        store.write(kept)
    }

    /// Tells of each state in the store that is not as it was in `before`.
    pub(super) fn announce_since(&self, registry: &Registry<'_>, store: &Store, before: &Journal) {
        for entry in store.journal.entries() {
            let mut old = before.entries();
            if !old.any(|old| old.is(&entry) && old.state == entry.state) {
                announce(registry, &entry);
            }
        }
    }

    /// Makes `next` the journal, and tells of it.
    pub(super) fn record(
        &self,
        registry: &Registry<'_>,
        store: &mut Store,
        next: Journal,
    ) -> Result<(), Error> {
        let before = self.write(store, &next)?;
        self.announce_since(registry, store, &before);
        Ok(())
    }

    /// Records that one attempt is reverted.
    pub(super) fn revert(
        &self,
        registry: &Registry<'_>,
        store: &mut Store,
        key: &Key,
        why: &str,
    ) -> Result<(), Error> {
        let next = store.reverting(&|entry| key.is(entry), why)?;
        self.record(registry, store, next)
    }

    /// Ends a trial. It keeps the release before this one, and the last committed one before it.
    pub(super) fn commit(
        &self,
        registry: &Registry<'_>,
        store: &mut Store,
        key: &Key,
    ) -> Result<(), Error> {
        let head = store.get(key).unwrap_or_default();
        let why = reason(&format_args!("{} took its place", head.version));
        let is_earlier = |entry: &Entry<'_>| entry.name == key.name && !key.is(entry);
        let may_return = |entry: &Entry<'_>| match entry.state {
            State::Trial => is_earlier(entry) && !entry.is_held,
            State::Committed => is_earlier(entry),
            _ => false,
        };
        let earlier = || store.journal.entries().filter(may_return);
        let previous = earlier().next();
        let committed = earlier().find(|it| it.state == State::Committed);
        let is_kept = |entry: &Entry<'_>| {
            [previous, committed]
                .iter()
                .flatten()
                .any(|it| it.is(entry))
        };
        // No step back leads to a release that both of these stand in for.
        let is_buried = |entry: &Entry<'_>| {
            let displaces = |it: &Entry<'_>| it.covers(entry);
            entry.name != key.name && displaces(&head) && committed.as_ref().is_some_and(displaces)
        };
        let folders = folder_list(&head, &|it| data::live_serial(registry.config(), it));
        let next = store.changed(&mut |mut entry| {
            let is_related = entry.shares_a_member_with(&head);
            if is_related {
                // What the modules write from now on is the owner's, whichever trial fails later.
                entry.data_mark = 0;
            }
            match entry.state {
                _ if key.is(&entry) => Some(Entry {
                    state: State::Committed,
                    runs: 0,
                    folders: &folders,
                    ..entry
                }),
                State::Reverted if is_related => Some(Entry {
                    folders: "",
                    ..entry
                }),
                State::Trial if is_earlier(&entry) && !is_kept(&entry) => {
                    Some(reverted(entry, &why))
                }
                State::Committed if is_earlier(&entry) && !is_kept(&entry) => None,
                State::Trial | State::Committed if is_buried(&entry) => Some(reverted(entry, &why)),
                _ => Some(entry),
            }
        })?;
        self.record(registry, store, next)?;
        store.tidy(registry.config());
        Ok(())
    }

    /// Passes over a release until the next start.
    pub(super) fn set_aside(&self, entry: &Entry<'_>, why: &Reason) -> Result<(), Error> {
        let pushed = (self.set_aside.borrow_mut()).push((Key::of(entry), why.clone()));
        pushed.map_err(|_| error!(Full, "too many releases have failed: restart the board"))
    }

    /// Why a release is passed over, if it is.
    pub(super) fn why_set_aside(&self, entry: &Entry<'_>) -> Option<Reason> {
        let all = self.set_aside.borrow();
        let found = all.iter().find(|(key, _)| key.is(entry));
        found.map(|(_, why)| why.clone())
    }

    /// Leaves a release as it runs until this time, or with `None` no longer.
    pub(super) fn set_stuck(&self, name: &Name, until: Option<u64>) {
        let stuck = &mut *self.stuck.borrow_mut();
        stuck.retain(|(other, _)| other != name);
        let _ = until.map(|until| stuck.push((name.clone(), until)));
    }

    pub(super) fn stuck_until(&self, name: &str) -> Option<u64> {
        let stuck = self.stuck.borrow();
        stuck.iter().find(|it| it.0 == name).map(|it| it.1)
    }

    pub(super) fn is_any_stuck_for_good(&self) -> bool {
        self.stuck.borrow().iter().any(|it| it.1 == UNTIL_RESTART)
    }

    /// Lets the releases that `is_meant` picks run again.
    pub(super) fn readmit(&self, is_meant: &dyn Fn(&Key) -> bool) {
        (self.set_aside.borrow_mut()).retain(|(key, _)| !is_meant(key));
    }

    /// Whether this process can run the release.
    pub(super) fn may_run(&self, config: Config<'_>, entry: &Entry<'_>) -> bool {
        entry.is_live()
            && (entry.state != State::Staged || is_in_force(config, entry))
            && self.why_set_aside(entry).is_none()
    }

    /// Whether its trial is under way in this process.
    pub(super) fn is_on_trial(&self, config: Config<'_>, entry: &Entry<'_>) -> bool {
        entry.state == State::Trial && is_in_force(config, entry) && self.may_run(config, entry)
    }

    /// The attempt that is to run under this name.
    pub(super) fn wanted<'j>(
        &self,
        config: Config<'_>,
        journal: &'j Journal,
        name: &str,
    ) -> Option<Entry<'j>> {
        let may_run = |entry: &Entry<'_>| self.may_run(config, entry);
        let mut entries = journal.entries();
        let head = entries.find(|entry| entry.name == name && may_run(entry));
        head.filter(|head| journal.chooses(head, &may_run))
    }

    /// Shows an attempt to `visit`. One that is passed over counts as reverted.
    pub(super) fn show(
        &self,
        config: Config<'_>,
        entry: Entry<'_>,
        visit: &mut dyn FnMut(Row<'_>),
    ) {
        let why = self.why_set_aside(&entry).filter(|_| entry.is_live());
        visit(Row {
            entry: why.as_ref().map_or(entry, |why| reverted(entry, why)),
            is_current: is_in_force(config, &entry),
        });
    }

    /// Shows each attempt to `visit`, newest first.
    pub(super) fn each(
        &self,
        config: Config<'_>,
        visit: &mut dyn FnMut(Row<'_>),
    ) -> Result<(), Error> {
        if installed::install_dir(config).is_none() {
            return Ok(());
        }
        let store = Store::open(config)?;
        if store.journal.origin == Origin::Damage {
            return Err(error!(Invalid, "{}: {}", store.dir(), installed::DAMAGED));
        }
        let entries = store.journal.entries();
        for entry in entries.filter(|entry| entry.state != State::Starting) {
            self.show(config, entry, visit);
        }
        Ok(())
    }
}

/// Whether the loader takes this attempt's files.
pub(super) fn is_in_force(config: Config<'_>, entry: &Entry<'_>) -> bool {
    installed::chosen(config, entry.name) == Some(entry.number)
}
