//! `install`, `commit`, `rollback`, `uninstall` and `wait`, in a form that can be tried again.

use super::attempt::{Key, reverted};
use super::install::{Context, Install, Options, Permit};
use super::keeper::{Releases, clear_away};
use super::ledger::{UNTIL_RESTART, is_in_force};
use super::outcome::{Outcome, Progress};
use super::store::Store;
use super::switch::Switch;
use super::verdict;
use crate::offer::Offer;
use core::fmt::{self, Display, Formatter};
use modreg::text::Hint;
use modreg::{Config, Direction, Error, ErrorKind, Registry, error};
use modreg_linux::config::installed::{self, Name};
use modreg_linux::config::journal::{Entry, Journal, State};

#[allow(clippy::large_enum_variant, reason = "there is no heap to box it in")]
enum Command {
    Install(Install),
    Commit,
    Rollback,
    Uninstall,
    /// With the attempt, once that has been found.
    Wait(Option<Key>),
}

/// A command that concerns a release.
pub struct Update {
    command: Command,
    /// Empty for an install, and where only an id is given.
    name: Name,
    options: Options,
}

/// As it was typed.
impl Display for Update {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (verb, subject) = match &self.command {
            Command::Install(install) => ("install", install.path.as_str()),
            Command::Commit => ("commit", self.name.as_str()),
            Command::Rollback => ("rollback", self.name.as_str()),
            Command::Uninstall => ("uninstall", self.name.as_str()),
            Command::Wait(_) => ("wait", self.name.as_str()),
        };
        let Options {
            is_held,
            is_older,
            id,
        } = &self.options;
        let words = [
            (!subject.is_empty(), " ", subject),
            (*is_held, " ", "--hold"),
            (*is_older, " ", "--older"),
            (!id.is_empty(), " --id ", id),
        ];
        f.write_str(verb)?;
        let mut given = words.into_iter().filter(|word| word.0);
        given.try_for_each(|(_, before, word)| write!(f, "{before}{word}"))
    }
}

/// Why an attempt can be neither committed nor waited for.
fn not_running(entry: &Entry<'_>) -> Error {
    let Entry {
        name,
        version,
        reason,
        ..
    } = entry;
    match entry.state {
        State::Reverted => error!(Failed, "{name} {version} was reverted: {reason}"),
        State::Staged => error!(
            NeedsRestart,
            "{name} {version} is staged, and needs a restart"
        ),
        _ => error!(Failed, "{name} {version} is not the release that runs"),
    }
}

impl Update {
    /// Installs these files.
    pub fn install(offer: Offer, options: Options) -> Self {
        Self {
            command: Command::Install(Install::new(offer)),
            name: Name::new(),
            options,
        }
    }

    /// One of `commit`, `rollback`, `uninstall` and `wait`. With an id, `name` may be empty.
    ///
    /// # Errors
    /// There is no such command, or no release can have that name.
    pub fn named(verb: &str, name: &str, options: Options) -> Result<Self, Error> {
        let command = match verb {
            "commit" => Command::Commit,
            "rollback" => Command::Rollback,
            "uninstall" => Command::Uninstall,
            "wait" => Command::Wait(None),
            _ => return Err(error!(NotFound, "no command {verb}")),
        };
        let name = match name {
            "" if !options.id.is_empty() => Name::new(),
            _ => installed::name(name)
                .ok_or_else(|| error!(Invalid, "{name:?} cannot be the name of a release"))?,
        };
        Ok(Self {
            command,
            name,
            options,
        })
    }

    /// The release that the command names. If it gives only an id, that id's release, which the
    /// command keeps to from then on. Empty if there is none.
    pub fn release(&mut self, config: Config<'_>) -> &str {
        if let Some(store) = Store::open(config).ok().filter(|_| self.name.is_empty())
            && let Some(entry) = self.attempts(&store.journal).next()
        {
            self.name = Key::of(&entry).name;
        }
        &self.name
    }

    /// Whether it changes nothing, so that it need not go on for a client that has left.
    pub fn only_waits(&self) -> bool {
        matches!(self.command, Command::Wait(_))
    }

    /// The attempts that the command may mean, newest first.
    fn attempts<'j>(&self, journal: &'j Journal) -> impl Iterator<Item = Entry<'j>> + use<'j> {
        let name = self.name.clone();
        let id = self.options.id.clone();
        journal.entries().filter(move |entry| {
            entry.state != State::Starting
                && (name.is_empty() || name == entry.name)
                && (id.is_empty() || id == entry.id)
        })
    }

    fn unknown(&self, store: &Store) -> Error {
        let name = &self.name;
        let installed = store.journal.entries().filter(Entry::is_live);
        match installed.clone().find(|entry| entry.has_member(name)) {
            _ if !self.options.id.is_empty() => {
                error!(NotFound, "no release has the id {}", self.options.id)
            }
            Some(release) if release.name != name => error!(
                NotFound,
                "{name} is an add-on of the release {}: name that", release.name
            ),
            _ => {
                let hint = Hint::new(
                    name,
                    &mut installed.map(|it| it.name).filter(|it| name != it),
                );
                error!(NotFound, "{name} has no installed version{hint}")
            }
        }
    }

    /// Goes on as far as it can. Call it again after a failure that `Registry::must_try_again` picks.
    ///
    /// # Errors
    /// The release is refused, does not start or is unknown, or `install_dir` cannot be written to.
    /// What runs, and what runs after a restart, is then as it was. For `wait`, the trial has failed.
    pub fn attempt(
        &mut self,
        releases: &Releases,
        registry: &mut Registry<'_>,
        permit: Permit<'_>,
    ) -> Result<Progress, Error> {
        let ledger = &releases.ledger;
        let progress = match &mut self.command {
            Command::Wait(_) => return self.wait(releases, registry.config()),
            Command::Install(install) => install.attempt(&mut Context {
                ledger,
                registry,
                options: &self.options,
                permit,
            }),
            Command::Commit => self.commit(releases, registry).map(Progress::Done),
            Command::Rollback | Command::Uninstall => {
                self.take_back(releases, registry).map(Progress::Done)
            }
        };
        ledger.let_go(registry.config());
        progress
    }

    fn wait(&mut self, releases: &Releases, config: Config<'_>) -> Result<Progress, Error> {
        let is_unchanged = !releases.ledger.has_changed.get();
        if let Command::Wait(Some(key)) = &self.command
            && is_unchanged
            && releases.trials.has_passed(key) == Some(false)
        {
            return Ok(Progress::Pending(None));
        }
        let store = Store::open(config)?;
        let entry = match &self.command {
            Command::Wait(Some(key)) => store.get(key),
            _ => self.attempts(&store.journal).next(),
        };
        let entry = entry.ok_or_else(|| self.unknown(&store))?;
        let key = Key::of(&entry);
        self.command = Command::Wait(Some(key.clone()));
        if let Some(why) = releases.ledger.why_set_aside(&entry) {
            return Err(not_running(&reverted(entry, &why)));
        }
        let wanted = releases.ledger.wanted(config, &store.journal, entry.name);
        let has_passed = releases.trials.has_passed(&key) == Some(true) && entry.is_held;
        let runs_still = is_in_force(config, &entry);
        let is_stuck = releases.ledger.stuck_until(entry.name).is_some();
        let done = Ok(Progress::Done(Outcome::of(Some(key))));
        match entry.state {
            State::Committed => done,
            State::Trial if wanted == Some(entry) && has_passed => done,
            State::Trial if wanted == Some(entry) => Ok(Progress::Pending(None)),
            // A script must find the release before it running.
            State::Reverted if runs_still && !is_stuck => Ok(Progress::Pending(None)),
            State::Reverted if runs_still => Err(error!(
                Failed,
                "{}; it runs until a restart",
                not_running(&entry)
            )),
            _ => Err(not_running(&entry)),
        }
    }

    /// Opens the store for a change, unless it has nothing that the command could mean.
    fn claim(&self, releases: &Releases, registry: &Registry<'_>) -> Result<Store, Error> {
        let store = Store::open(registry.config())?;
        let has_any = self.attempts(&store.journal).next().is_some();
        match has_any {
            true => releases.ledger.claim(registry),
            false => Ok(store),
        }
    }

    fn commit(&self, releases: &Releases, registry: &Registry<'_>) -> Result<Outcome, Error> {
        let ledger = &releases.ledger;
        let config = registry.config();
        let mut store = self.claim(releases, registry)?;
        let is_on_trial = |entry: &Entry<'_>| ledger.is_on_trial(config, entry);
        let newest = self.attempts(&store.journal).next();
        let newest = newest.ok_or_else(|| self.unknown(&store))?;
        let running = self.attempts(&store.journal).find(is_on_trial);
        let entry = running
            .filter(|_| self.options.id.is_empty())
            .unwrap_or(newest);
        let key = Key::of(&entry);
        match ledger.why_set_aside(&entry) {
            Some(why) => return Err(not_running(&reverted(entry, &why))),
            None if is_on_trial(&entry) => ledger.commit(registry, &mut store, &key)?,
            None if entry.state == State::Committed => {}
            None => return Err(not_running(&entry)),
        }
        Ok(Outcome::of(Some(key)))
    }

    /// The attempt that `rollback` takes back. With an id, there may be none.
    fn to_roll_back<'s>(
        &self,
        releases: &Releases,
        config: Config<'_>,
        store: &'s Store,
    ) -> Result<Option<Entry<'s>>, Error> {
        let is_eligible =
            |entry: &Entry<'_>| entry.is_live() && releases.ledger.why_set_aside(entry).is_none();
        let head_of = |name: &str| {
            let mut own = store.journal.entries().filter(|entry| entry.name == name);
            own.find(is_eligible)
        };
        let meant = match self.options.id.is_empty() {
            true => Some(head_of(&self.name).ok_or_else(|| self.unknown(store))?),
            false => (self.attempts(&store.journal).next())
                .filter(Entry::is_live)
                .filter(|it| !is_eligible(it) || head_of(it.name) == Some(*it)),
        };
        // An updater undoes its own first install, and then there was nothing before.
        let is_first = |entry: &Entry<'_>| {
            let mut live = store.journal.entries().filter(Entry::is_live);
            live.all(|it| it.is(entry) || !it.shares_a_member_with(entry))
        };
        if let Some(entry) = meant.filter(|it| it.state == State::Committed)
            && (self.options.id.is_empty() || !is_first(&entry))
            && !verdict::has_stand_in(config, store, &entry, &is_eligible)
        {
            return Err(error!(
                NotFound,
                "{0} has no earlier version that could run: uninstall {0} removes it", entry.name
            ));
        }
        Ok(meant)
    }

    /// The journal without what the command takes back, and the newest of that.
    fn without(
        &self,
        releases: &Releases,
        config: Config<'_>,
        store: &Store,
    ) -> Result<Option<(Key, Journal)>, Error> {
        if let Command::Rollback = self.command {
            let Some(head) = self.to_roll_back(releases, config, store)? else {
                return Ok(None);
            };
            let next = store.reverting(&|entry| entry.is(&head), "it was rolled back")?;
            return Ok(Some((Key::of(&head), next)));
        }
        let head = self.attempts(&store.journal).find(Entry::is_live);
        let head = head.ok_or_else(|| self.unknown(store))?;
        // A release that this one has taken the place of must not come back.
        let goes = |entry: &Entry<'_>| {
            entry.state != State::Reverted
                && (entry.name == head.name || is_in_force(config, &head) && head.covers(entry))
        };
        let next = store.reverting(&goes, "it was uninstalled")?;
        Ok(Some((Key::of(&head), next)))
    }

    /// The journal changes first, so that a release which dies as it stops does not come back.
    fn take_back(
        &self,
        releases: &Releases,
        registry: &mut Registry<'_>,
    ) -> Result<Outcome, Error> {
        let ledger = &releases.ledger;
        let mut store = self.claim(releases, registry)?;
        let Some((key, next)) = self.without(releases, registry.config(), &store)? else {
            return Ok(Outcome::of(None));
        };
        // The next start would pass over these, so they must not run until then either.
        for entry in next.entries().filter(|entry| entry.name == key.name) {
            let config = registry.config();
            if ledger.may_run(config, &entry)
                && !is_in_force(config, &entry)
                && let Some(verdict) = verdict::by_image(config, &store, &entry)
                    .or_else(|| verdict::by_settings(config, &store, &entry))
            {
                ledger.set_aside(&entry, &verdict.why)?;
            }
        }
        let before = ledger.write(&mut store, &next)?;
        let place = (store.dir(), &store.journal);
        let switched = Switch::plan(ledger, registry.config(), place, &key.name)
            .and_then(|switch| switch.run(registry, Direction::Back));
        let needs_restart =
            (switched.as_ref()).is_err_and(|it| it.kind() == ErrorKind::NeedsRestart);
        if let Some(error) = switched.err().filter(|_| !needs_restart) {
            return Err(match ledger.write(&mut store, &before) {
                Ok(_) => error,
                Err(second) => error!(
                    System,
                    "{error}; it is taken back as soon as it can be, since {second}"
                ),
            });
        }
        ledger.set_stuck(&key.name, needs_restart.then_some(UNTIL_RESTART));
        ledger.announce_since(registry, &store, &before);
        clear_away(registry.config(), &store);
        if matches!(self.command, Command::Uninstall) && !needs_restart {
            // A record stays only while it has a folder to erase.
            let stays = |entry: &Entry<'_>| entry.name != key.name || store.has_folder(entry);
            let next = store.changed(&mut |entry| Some(entry).filter(stays));
            let _ = next.and_then(|next| ledger.write(&mut store, &next));
        }
        Ok(Outcome {
            key: Some(key),
            needs_restart,
        })
    }
}
