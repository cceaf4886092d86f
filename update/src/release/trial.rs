//! Watching the releases that are on trial: their clocks, their `health` hooks and their probes.

use super::attempt::{Key, Reason, reason};
use super::store::Store;
use core::cell::RefCell;
use core::time::Duration;
use modreg::{Config, Error, Recipient, Registry, State, Ticket, Value, error};
use modreg_linux::config::installed;
use modreg_linux::config::journal::Entry;
use modreg_linux::config::release_ini::{self, Item};
use modreg_linux::keys::{HEALTH_TIMEOUT, SETTLE_TIME, TRIAL_TIME};
use modreg_linux::sys::{Fd, Files, clock};

/// The `health` hook of each add-on, and then the probes.
const MAX_CHECKS: usize = 32 + release_ini::MAX_PROBES;
/// Further trials are watched once these have ended.
const MAX_TRIALS: usize = 32;
/// One check fails a trial by failing this often in a row.
const MAX_FAILURES: u8 = 3;
/// A held trial fails after this many times `trial_time`.
const MAX_HOLD: u64 = 10;
/// The checks are made at least this often in `trial_time`, and at least once in so many microseconds.
const ROUNDS: u64 = 6;
const MAX_PAUSE: u64 = 10_000_000;
/// How often a check that has not answered is looked at, in microseconds.
pub(super) const POLL: u64 = 20_000;

/// Starts the call that a probe spells, as a client would type it, with a time limit.
pub type Prober =
    for<'r> fn(&Registry<'r>, &str, Option<Duration>, &'r dyn Recipient) -> Result<Ticket, Error>;

/// In microseconds.
fn trial_time(config: Config<'_>) -> u64 {
    let settle_time = || u64::from(config.value(&SETTLE_TIME)) * 1000;
    config
        .given(&TRIAL_TIME)
        .map_or_else(settle_time, u64::from)
        * 1000
}

fn pause(config: Config<'_>) -> u64 {
    (trial_time(config) / ROUNDS).min(MAX_PAUSE)
}

/// Shows each item of a bundle's `release.ini` to `visit`.
pub(super) fn each_item(
    file: &Fd,
    entry: &Entry<'_>,
    visit: &mut dyn FnMut(Item<'_>) -> Result<(), Error>,
) -> Result<(), Error> {
    let is_member = |name: &str| entry.has_member(name);
    release_ini::read(file, release_ini::FILE, &is_member, &mut |it, _| visit(it))
}

/// How a trial stands.
#[allow(clippy::large_enum_variant, reason = "there is no heap to box it in")]
pub(super) enum Standing {
    /// Look again at this time.
    Open(u64),
    Passed,
    Failed(Reason),
}

#[derive(Clone, Copy, PartialEq)]
enum Awaited {
    Nothing,
    Health,
    Probe(Ticket),
}

/// What has come of one check.
#[allow(clippy::large_enum_variant, reason = "there is no heap to box it in")]
enum Check {
    Pending,
    Done(Result<(), Error>),
    /// There are no more.
    End,
}

/// One trial. Times are in microseconds.
struct Watch {
    key: Key,
    began: u64,
    /// Since then every add-on has run without a break.
    steady_since: u64,
    /// The starts and restarts of its add-ons, added up.
    starts: u32,
    /// When the next round of checks begins, or the present one began.
    round_at: u64,
    /// The check that the round has come to.
    check: usize,
    awaited: Awaited,
    failures: [u8; MAX_CHECKS],
    /// It has been healthy for `trial_time`, and waits for `commit`.
    has_passed: bool,
}

/// Takes the outcomes of probes. They come inside a dispatch, when the watches may be in use.
pub(super) struct Outcomes(RefCell<heapless::Vec<(Ticket, Result<(), Error>), MAX_TRIALS>>);

impl Recipient for Outcomes {
    fn receive(&self, ticket: Ticket, outcome: Result<Value<'_>, &Error>) {
        let outcome = outcome.map(drop).map_err(Error::clone);
        let outcomes = &mut *self.0.borrow_mut();
        if outcomes.is_full() {
            // Only those of trials that have ended can lie here for long.
            let _ = outcomes.remove(0);
        }
        let _ = outcomes.push((ticket, outcome));
    }

    fn takes_objects(&self, _: Ticket, _: Value<'_>) -> bool {
        false
    }
}

impl Outcomes {
    fn take(&self, ticket: Ticket) -> Option<Result<(), Error>> {
        let outcomes = &mut *self.0.borrow_mut();
        let at = outcomes.iter().position(|outcome| outcome.0 == ticket)?;
        Some(outcomes.remove(at).1)
    }
}

/// What a watch works with.
struct Subject<'a, 'r> {
    registry: &'a Registry<'r>,
    store: &'a Store,
    entry: &'a Entry<'a>,
    prober: Prober,
    outcomes: &'r Outcomes,
}

impl Subject<'_, '_> {
    fn timeout(&self) -> Duration {
        Duration::from_millis(self.registry.config().value(&HEALTH_TIMEOUT).into())
    }

    /// Lends the text of a probe to `work`, if the release has that many.
    fn with_probe<T>(&self, index: usize, work: &dyn Fn(&str) -> T) -> Result<Option<T>, Error> {
        let mut found = None;
        let mut places = 0..;
        let folder = self.store.folder(self.entry)?;
        let config = self.registry.config();
        let Some(file) = installed::settings(Files::default(), config, folder.as_str())? else {
            return Ok(None);
        };
        each_item(&file, self.entry, &mut |item| {
            if let Item::Probe(text) = item
                && places.next() == Some(index)
            {
                found = Some(work(text));
            }
            Ok(())
        })?;
        Ok(found)
    }

    /// The starts of its add-ons, added up, unless one of them does not run.
    fn starts(&self) -> Option<u32> {
        self.entry.members().try_fold(0u32, |sum, name| {
            let module = self.registry.module(name).ok()?;
            let status = module.backend_status();
            let is_up = module.state() == State::Running
                && status.as_ref().is_none_or(|status| status.id.is_some());
            let restarts = status.map_or(0, |status| status.restarts);
            is_up.then(|| sum.wrapping_add(module.starts()).wrapping_add(restarts))
        })
    }

    fn is_any_unloaded(&self) -> bool {
        let mut members = self.entry.members();
        members.any(|name| self.registry.module(name).is_err())
    }
}

impl Watch {
    fn ask_health(&mut self, subject: &Subject<'_, '_>, name: &str) -> Check {
        let registry = subject.registry;
        let has_hook = registry.module(name).is_ok_and(|it| it.note().has_health());
        if has_hook
            && self.awaited == Awaited::Nothing
            && let Err(error) = registry.ask_health(name, subject.timeout())
        {
            return Check::Done(Err(error));
        }
        self.awaited = Awaited::Health;
        match registry.module(name).map(|module| module.health()) {
            Ok(health) if health.is_pending => Check::Pending,
            Ok(health) => Check::Done(health.verdict.unwrap_or(Ok(()))),
            Err(error) => Check::Done(Err(error)),
        }
    }

    fn probe(&mut self, subject: &Subject<'_, '_>, index: usize) -> Check {
        if let Awaited::Probe(ticket) = self.awaited {
            return (subject.outcomes.take(ticket)).map_or(Check::Pending, Check::Done);
        }
        let timeout = Some(subject.timeout()).filter(|time| !time.is_zero());
        let start =
            |text: &str| (subject.prober)(subject.registry, text, timeout, subject.outcomes);
        match subject.with_probe(index, &start) {
            Ok(None) => Check::End,
            Ok(Some(Ok(ticket))) => {
                self.awaited = Awaited::Probe(ticket);
                Check::Pending
            }
            Ok(Some(Err(error))) | Err(error) => Check::Done(Err(error)),
        }
    }

    /// Goes on with the round. Returns true once it is over.
    fn check_all(&mut self, subject: &Subject<'_, '_>) -> Result<bool, Error> {
        let members = subject.entry.members();
        while self.check < MAX_CHECKS {
            let member = members.clone().nth(self.check);
            let check = match member {
                Some(name) => self.ask_health(subject, name),
                None => self.probe(subject, self.check - members.clone().count()),
            };
            let failures = &mut self.failures[self.check];
            match check {
                Check::Pending => return Ok(false),
                Check::End => break,
                Check::Done(Ok(())) => *failures = 0,
                Check::Done(Err(_)) if *failures + 1 < MAX_FAILURES => *failures += 1,
                Check::Done(Err(error)) => {
                    let what = member.map_or("a probe", |_| "a health hook");
                    return Err(error!(Failed, "{what} failed three times running: {error}"));
                }
            }
            self.awaited = Awaited::Nothing;
            self.check += 1;
        }
        Ok(true)
    }

    fn advance(&mut self, subject: &Subject<'_, '_>) -> Standing {
        let config = subject.registry.config();
        let time = trial_time(config);
        let now = clock::monotonic();
        let expiry = match subject.entry.is_held {
            true => self.began + MAX_HOLD * time,
            false => u64::MAX,
        };
        if now >= expiry {
            return Standing::Failed(reason(&"no commit came within ten times trial_time"));
        } else if now < self.round_at {
            return Standing::Open(self.round_at.min(expiry));
        }
        // What the owner has unloaded fails no check, and passes none.
        let is_over = match subject.is_any_unloaded() {
            true => Ok(true),
            false => self.check_all(subject),
        };
        match is_over {
            Err(error) => return Standing::Failed(reason(&error)),
            Ok(false) => return Standing::Open(now + POLL),
            Ok(true) => {}
        }
        let starts = subject.starts();
        if starts != Some(self.starts) {
            self.steady_since = now;
            self.starts = starts.unwrap_or(self.starts);
        }
        let due = self.steady_since + time;
        self.has_passed = self.round_at >= due && self.failures.iter().all(|&count| count == 0);
        self.check = 0;
        self.awaited = Awaited::Nothing;
        let is_last_to_come = self.round_at < due;
        self.round_at = now + pause(config);
        if is_last_to_come {
            self.round_at = self.round_at.min(due);
        }
        match self.has_passed && !subject.entry.is_held {
            true => Standing::Passed,
            false => Standing::Open(self.round_at.min(expiry)),
        }
    }
}

/// A new one is all zeros.
pub(super) struct Trials {
    watches: RefCell<heapless::Vec<Watch, MAX_TRIALS>>,
    outcomes: Outcomes,
}

impl Trials {
    pub(super) const fn new() -> Self {
        Self {
            watches: RefCell::new(heapless::Vec::new()),
            outcomes: Outcomes(RefCell::new(heapless::Vec::new())),
        }
    }

    /// Ends the watches that `is_open` does not pick.
    pub(super) fn retain(&self, is_open: &dyn Fn(&Key) -> bool) {
        (self.watches.borrow_mut()).retain(|watch| is_open(&watch.key));
    }

    /// For a trial that is watched: whether it has been healthy for `trial_time`.
    pub(super) fn has_passed(&self, key: &Key) -> Option<bool> {
        let watches = self.watches.borrow();
        let watch = watches.iter().find(|watch| watch.key == *key);
        watch.map(|watch| watch.has_passed)
    }

    /// Makes the checks that are due for a release that is on trial and in force.
    pub(super) fn advance<'r>(
        &'r self,
        registry: &Registry<'r>,
        store: &Store,
        entry: &Entry<'_>,
        prober: Prober,
    ) -> Standing {
        let subject = Subject {
            registry,
            store,
            entry,
            prober,
            outcomes: &self.outcomes,
        };
        let watches = &mut *self.watches.borrow_mut();
        if let Some(watch) = watches.iter_mut().find(|watch| watch.key.is(entry)) {
            return watch.advance(&subject);
        }
        let now = clock::monotonic();
        let round_at = now + pause(registry.config());
        let _ = watches.push(Watch {
            key: Key::of(entry),
            began: now,
            steady_since: now,
            starts: subject.starts().unwrap_or(0),
            round_at,
            check: 0,
            awaited: Awaited::Nothing,
            failures: [0; _],
            has_passed: false,
        });
        Standing::Open(round_at)
    }
}
