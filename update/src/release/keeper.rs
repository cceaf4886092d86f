//! Keeping a registry on the releases that should run: at its start, and then from its loop.
//!
//! Nothing here remembers a step. Each review reads the journal, judges what is in force, and
//! switches to what is wanted, so it also finishes whatever an earlier one or a power cut left.

use super::attempt::{Key, reason, reverted};
use super::ledger::{self, Ledger, Row, UNTIL_RESTART, is_in_force, orphan_fault};
use super::store::Store;
use super::switch::Switch;
use super::trial::{POLL, Prober, Standing, Trials};
use super::verdict::{self, Verdict};
use crate::data;
use core::cell::{Cell, RefCell};
use core::time::Duration;
use modreg::text::file_stem;
use modreg::{Config, Dependency, Direction, Error, ErrorKind, Level, Registry, Relation};
use modreg_linux::config::installed::{self, Name};
use modreg_linux::config::journal::{Entry, State};
use modreg_linux::sys::clock;

/// How long a switch rests that something is in the way of, in microseconds.
const REST: u64 = 1_000_000;
/// How long one rests whose modules did not start.
const LONG_REST: u64 = 60 * REST;

/// How far dependencies are followed. Optional ones may form a circle.
const MAX_DEPTH: u8 = 8;

/// Hears of a release that does not run, in place of the log.
type Report<'a> = Option<&'a mut dyn FnMut(&Error)>;

/// How far the registry has come.
#[derive(Clone, Copy, PartialEq)]
enum Phase<'a> {
    /// Nothing has been loaded.
    Unstarted,
    /// Its start has failed with this message, so nothing runs.
    FailedToStart(&'a str),
    Started,
    Running,
}

/// The releases of one registry. A new one is all zeros.
pub struct Releases {
    pub(super) ledger: Ledger,
    pub(super) trials: Trials,
    /// This process runs one command and ends, so it leaves the journal alone.
    is_brief: Cell<bool>,
    has_judged_files: Cell<bool>,
    has_judged_start: Cell<bool>,
    /// The registry's, after the last review.
    revision: Cell<u32>,
    /// When the next review is due, or zero if only a change brings one.
    due: Cell<u64>,
    /// The release whose way back an object has just blocked, or empty.
    blocked: RefCell<Name>,
}

impl Default for Releases {
    fn default() -> Self {
        Self::new()
    }
}

/// One review.
struct Review<'a, 'b, 'r> {
    releases: &'a Releases,
    registry: &'a mut Registry<'r>,
    store: Store,
    phase: Phase<'a>,
    report: &'a mut Report<'b>,
    has_switched: bool,
}

impl Review<'_, '_, '_> {
    fn judge(&self, entry: &Entry<'_>) -> Option<Verdict> {
        let ledger = &self.releases.ledger;
        let config = self.registry.config();
        let in_force = is_in_force(config, entry);
        let is_first_look = !in_force || !self.releases.has_judged_files.get();
        // Without the claim, nothing has recorded what became of the last board's trial.
        let unclaimed = || match ledger.is_claimed_elsewhere(&self.store) {
            _ if ledger.has_claim() => None,
            true => (entry.state == State::Staged).then_some("it is staged"),
            false if entry.state == State::Committed || self.releases.is_brief.get() => {
                orphan_fault(entry)
            }
            false => orphan_fault(entry).or(Some("its trial cannot be recorded in install_dir")),
        };
        let by_files = || {
            (unclaimed().map(|why| Verdict::of(entry, &why)))
                .or_else(|| verdict::by_files(config, &self.store, entry))
        };
        let at_start = self.phase != Phase::Running;
        let has_modules = in_force && self.phase != Phase::Unstarted;
        // A file that is refused gets no row, and a start that needs it ends there.
        let by_refusal = || match (self.phase, self.store.folder(entry)) {
            (Phase::FailedToStart(why), Ok(folder)) if why.contains(folder.as_str()) => {
                Some(Verdict::of(entry, &why))
            }
            _ => None,
        };
        let by_modules =
            || verdict::by_modules(self.registry, &self.store, entry, at_start).or_else(by_refusal);
        let verdict =
            (is_first_look.then(by_files).flatten()).or_else(|| has_modules.then(by_modules)?);
        verdict.filter(|_| self.may_give_way(entry))
    }

    /// With nothing to put in its place, a committed release stays for `forgive` or a retry.
    fn may_give_way(&self, entry: &Entry<'_>) -> bool {
        let config = self.registry.config();
        let may_run = |other: &Entry<'_>| self.releases.ledger.may_run(config, other);
        entry.state != State::Committed
            || verdict::has_stand_in(config, &self.store, entry, &may_run)
    }

    /// Takes the claim, unless this process is to leave the journal alone. Gives whether it has it.
    fn claim(&mut self) -> bool {
        let ledger = &self.releases.ledger;
        if !ledger.has_claim()
            && !self.releases.is_brief.get()
            && let Ok(store) = ledger.claim(self.registry)
        {
            self.store = store;
        }
        ledger.has_claim()
    }

    /// Keeps a release from running: for good if that is deserved and can be recorded.
    fn dismiss(&mut self, key: &Key, Verdict { why, is_final }: Verdict) -> Result<(), Error> {
        let ledger = &self.releases.ledger;
        if is_final
            && self.claim()
            && (ledger.revert(self.registry, &mut self.store, key, &why)).is_ok()
        {
            return Ok(());
        }
        let Some(entry) = self.store.get(key) else {
            return Ok(());
        };
        match &mut self.report {
            Some(report) => {
                let Entry { name, version, .. } = entry;
                report(&modreg::error!(Failed, "release {name} {version}: {why}"))
            }
            None => {
                let why = reason(&format_args!("until the next start: {why}"));
                ledger::announce(self.registry, &reverted(entry, &why))
            }
        }
        ledger.set_aside(&entry, &why)
    }

    fn switch(&mut self, name: &str) -> Result<(), Error> {
        let place = (self.store.dir(), &self.store.journal);
        let switch = Switch::plan(&self.releases.ledger, self.registry.config(), place, name)?;
        if switch.is_empty() {
            return Ok(());
        }
        match self.phase {
            Phase::Unstarted | Phase::FailedToStart(_) => switch.prepare(self.registry),
            Phase::Started | Phase::Running => switch.run(self.registry, Direction::Back),
        }?;
        self.has_switched = true;
        Ok(())
    }

    /// Goes back through the attempts of one release until one of them, or the image, runs.
    fn settle(&mut self, name: &str) -> Result<(), Error> {
        let ledger = &self.releases.ledger;
        loop {
            let wanted = ledger.wanted(self.registry.config(), &self.store.journal, name);
            let key = wanted.as_ref().map(Key::of);
            if let Some((key, verdict)) = key.as_ref().zip(wanted.and_then(|it| self.judge(&it))) {
                self.dismiss(key, verdict)?;
                continue;
            }
            let result = self.switch(name);
            let must_wait = self.registry.must_try_again(&result);
            let Err(error) = result else { return Ok(()) };
            let may_pass_over = |entry: &Entry<'_>| {
                !is_in_force(self.registry.config(), entry) && self.may_give_way(entry)
            };
            let failed = key.and_then(|key| self.store.get(&key));
            match (error.kind(), failed.filter(may_pass_over)) {
                _ if must_wait => self.releases.review_in(POLL),
                (ErrorKind::Busy, _) => {
                    self.releases
                        .blocked
                        .replace(name.try_into().unwrap_or_default());
                    self.releases.review_in(REST)
                }
                (ErrorKind::NeedsRestart, _) | (_, None) => return Err(error),
                (_, Some(entry)) => {
                    self.dismiss(&Key::of(&entry), Verdict::of(&entry, &error))?;
                    continue;
                }
            }
            return Ok(());
        }
    }

    /// Leaves a release as it runs now, since nothing else can be made to.
    fn give_up(&self, name: &Name, error: &Error) {
        let ledger = &self.releases.ledger;
        ledger.readmit(&|key| key.name == *name);
        let (until, when) = match error.kind() {
            ErrorKind::NeedsRestart => (UNTIL_RESTART, "before a restart"),
            _ => (clock::monotonic() + LONG_REST, "yet"),
        };
        ledger.set_stuck(name, Some(until));
        let line = format_args!("release {name} cannot go back {when}: {error}");
        self.registry.log(Level::Error, "modreg", &line);
    }

    fn settle_all(&mut self) {
        let ledger = &self.releases.ledger;
        let mut name = Name::new();
        while let Some(next) = self.store.name_after(&name) {
            name = next;
            if ledger
                .stuck_until(&name)
                .is_none_or(|at| at <= clock::monotonic())
            {
                ledger.set_stuck(&name, None);
                let _ = self
                    .settle(&name)
                    .inspect_err(|error| self.give_up(&name, error));
            }
            if let Some(until) = ledger.stuck_until(&name).filter(|&it| it != UNTIL_RESTART) {
                self.releases.review_at(until);
            }
            if self.registry.is_winding_down() {
                return self.releases.review_in(POLL);
            }
        }
    }

    /// The serial of a member's data folder: the live one if it runs from this release's file.
    fn serial_of(&self, entry: &Entry<'_>, member: &str) -> Option<u32> {
        let runs = self.registry.module(member).is_ok_and(|module| {
            let place = (module.path()).and_then(|path| installed::place(self.store.dir(), path));
            module.state() == modreg::State::Running && place == Some((entry.name, entry.number))
        });
        let live = runs.then(|| data::live_serial(self.registry.config(), member));
        live.flatten().or_else(|| entry.serial_of(member))
    }

    /// Records the data folders that a committed release runs on, if they are no longer those of its commit.
    #[inline(never)]
    fn follow_data(&mut self, name: &str) -> Result<(), Error> {
        let config = self.registry.config();
        let is_meant = |it: &Entry<'_>| {
            it.name == name && it.state == State::Committed && is_in_force(config, it)
        };
        let Some(entry) = self.store.journal.entries().find(is_meant) else {
            return Ok(());
        };
        let key = Key::of(&entry);
        let list = ledger::folder_list(&entry, &|member| self.serial_of(&entry, member));
        let folders = list.as_str();
        if folders == entry.folders || !self.claim() {
            return Ok(());
        }
        let next = self.store.changed(&mut |it| match it.state {
            State::Committed if key.is(&it) => Some(Entry { folders, ..it }),
            _ => Some(it),
        })?;
        // No state changes, so this calls for no further review.
        self.store.write(next).map(drop)
    }

    fn run(&mut self) {
        let releases = self.releases;
        let is_open = |entry: Entry<'_>| !matches!(entry.state, State::Committed | State::Reverted);
        let has_entries = self.store.journal.entries().next().is_some();
        let is_first = !releases.has_judged_files.get();
        let has_open_entries = self.store.journal.entries().any(is_open);
        // The first reviews clear away what a power cut has left.
        if is_first && has_entries || has_open_entries {
            self.claim();
        }
        if has_open_entries && !releases.ledger.has_claim() {
            // The board that has the claim may end.
            releases.review_in(10 * REST);
        }
        self.settle_all();
        releases.has_judged_files.set(true);
        if self.has_switched && self.phase != Phase::Unstarted {
            self.claim();
        }
        // A failed trial's data is parked only once the release before it has started.
        let has_garbage = match self.phase {
            Phase::Unstarted | Phase::FailedToStart(_) => false,
            Phase::Started => true,
            Phase::Running => self.has_switched,
        };
        if releases.ledger.has_claim() && has_garbage {
            clear_away(self.registry.config(), &self.store);
        } else if is_first && !releases.is_brief.get() {
            self.store.erase_dead_installs();
        }
        let mut name = Name::new();
        while let Some(next) = self.store.name_after(&name) {
            name = next;
            if let Err(error) = self.follow_data(&name) {
                let line =
                    format_args!("release {name}: its data folders are not recorded: {error}");
                self.registry.log(Level::Warning, "modreg", &line);
            }
        }
    }
}

/// Whether a module is one that `is_meant` picks, or would stop with one.
fn relies_on(
    registry: &Registry<'_>,
    name: &str,
    is_meant: &dyn Fn(&str) -> bool,
    depth: u8,
) -> bool {
    let mut needs = registry
        .module(name)
        .into_iter()
        .flat_map(|module| module.dependencies());
    let leads_to_one = |need: Dependency<'_>| {
        need.relation != Relation::Conflicts && relies_on(registry, need.name, is_meant, depth - 1)
    };
    is_meant(name) || depth > 0 && needs.any(leads_to_one)
}

/// Erases the code that nothing needs, and lets the data of failed trials go with the next copy.
pub(super) fn clear_away(config: Config<'_>, store: &Store) {
    for entry in store.journal.entries() {
        let has_failed = entry.state == State::Reverted && entry.data_mark > 0;
        if has_failed && !is_in_force(config, &entry) && store.has_folder(&entry) {
            (entry.members()).for_each(|member| data::abandon(config, member, entry.data_mark));
        }
    }
    store.tidy(config);
}

impl Releases {
    /// No release has been looked at yet.
    pub const fn new() -> Self {
        Self {
            ledger: Ledger::new(),
            trials: Trials::new(),
            is_brief: Cell::new(false),
            has_judged_files: Cell::new(false),
            has_judged_start: Cell::new(false),
            revision: Cell::new(0),
            due: Cell::new(0),
            blocked: RefCell::new(Name::new()),
        }
    }

    /// Says that this process runs one command and ends. It then runs the releases that a start
    /// would, but records nothing and counts against no trial.
    pub fn be_brief(&self) {
        self.is_brief.set(true);
    }

    fn review_at(&self, time: u64) {
        let sooner = |due| if due == 0 { time } else { time.min(due) };
        self.due.update(sooner);
    }

    fn review_in(&self, micros: u64) {
        self.review_at(clock::monotonic() + micros);
    }

    /// Gives the store as it is afterwards, and whether anything was switched.
    #[inline(never)]
    fn review(
        &self,
        registry: &mut Registry<'_>,
        phase: Phase<'_>,
        report: &mut Report<'_>,
    ) -> Option<(Store, bool)> {
        // Reading the configuration has reported what is wrong with the journal.
        let mut review = Review {
            store: Store::open(registry.config()).ok()?,
            releases: self,
            registry,
            phase,
            report,
            has_switched: false,
        };
        review.run();
        Some((review.store, review.has_switched))
    }

    /// Like `Registry::start_with`. It first takes back the releases that the last run has shown to
    /// be bad, and then those that do not start, even if a `required` module is among their add-ons.
    ///
    /// # Errors
    /// Those of `Registry::start_with`, when no release is left to take back.
    pub fn start(
        &self,
        registry: &mut Registry<'_>,
        addons: &[&str],
        mut report: Report<'_>,
    ) -> Result<(), Error> {
        let start = |registry: &mut Registry<'_>, report: &mut Report<'_>| match report {
            Some(report) => registry.start_with(addons, Some(&mut **report)),
            None => registry.start_with(addons, None),
        };
        if installed::install_dir(registry.config()).is_none() {
            return start(registry, &mut report);
        }
        self.review(registry, Phase::Unstarted, &mut report);
        while let Err(error) = start(registry, &mut report) {
            if !matches!(
                self.review(registry, Phase::FailedToStart(error.message()), &mut report),
                Some((_, true))
            ) {
                return Err(error);
            }
        }
        let is_pinned = |module: &modreg::ModuleInfo<'_>| {
            (module.path()).is_some_and(|path| path.contains('/') && addons.contains(&path))
        };
        for module in registry.modules().filter(is_pinned) {
            let name = installed::name(module.alias().unwrap_or(module.name()));
            let _ = name.map(|name| self.ledger.pinned.borrow_mut().push(name));
        }
        self.review(registry, Phase::Started, &mut report);
        while registry.is_winding_down() {
            registry.stop_waiting()?;
            self.review(registry, Phase::Started, &mut report);
        }
        self.has_judged_start.set(true);
        self.ledger.let_go(registry.config());
        Ok(())
    }

    fn is_behind(&self, registry: &Registry<'_>) -> bool {
        let has_changed =
            self.revision.get() != registry.revision() || self.ledger.has_changed.get();
        if has_changed && installed::install_dir(registry.config()).is_none() {
            // So that no turn looks the key up again before the configuration can have changed.
            self.revision.set(registry.revision());
            return false;
        }
        has_changed
    }

    /// How long the loop may sleep before [`Releases::tend`] has work. `None` means for ever.
    pub fn timeout(&self, registry: &Registry<'_>) -> Option<Duration> {
        let micros = match self.due.get() {
            _ if self.is_behind(registry) => 0,
            0 => return None,
            due => due.saturating_sub(clock::monotonic()),
        };
        let is_held_up = registry.in_request() || registry.is_winding_down();
        let least = if is_held_up { POLL } else { 0 };
        Some(Duration::from_micros(micros.max(least)))
    }

    /// Runs the trials, and takes back the releases that fail. It never waits. Call it after each
    /// `Registry::tend`.
    pub fn tend<'r>(&'r self, registry: &mut Registry<'r>, prober: Prober) {
        if self.timeout(registry) != Some(Duration::ZERO) {
            return;
        }
        // A host may serve before it starts its modules.
        let is_started = !registry
            .modules()
            .any(|it| it.state() == modreg::State::Pending);
        self.due.set(0);
        let mut is_first = true;
        while is_started && (core::mem::take(&mut is_first) | self.ledger.has_changed.take()) {
            let phase = match self.has_judged_start.get() {
                true => Phase::Running,
                false => Phase::Started,
            };
            let Some((store, _)) = self.review(registry, phase, &mut None) else {
                break;
            };
            if registry.is_winding_down() {
                break;
            }
            self.has_judged_start.set(true);
            self.run_trials(registry, store, prober);
        }
        self.ledger.has_changed.set(false);
        self.revision.set(registry.revision());
        self.ledger.let_go(registry.config());
    }

    /// It stops at the first trial that ends, since the journal is then to be reviewed.
    fn run_trials<'r>(&'r self, registry: &Registry<'r>, mut store: Store, prober: Prober) {
        let config = registry.config();
        let is_on_trial =
            |entry: &Entry<'_>| self.ledger.has_claim() && self.ledger.is_on_trial(config, entry);
        (self.trials).retain(&|key| store.get(key).is_some_and(|it| is_on_trial(&it)));
        let ended = store
            .journal
            .entries()
            .filter(is_on_trial)
            .find_map(|entry| {
                match self.trials.advance(registry, &store, &entry, prober) {
                    Standing::Open(next) => self.review_at(next),
                    Standing::Passed => return Some((Key::of(&entry), None)),
                    Standing::Failed(why) => return Some((Key::of(&entry), Some(why))),
                }
                None
            });
        let Some((key, failure)) = ended else { return };
        let recorded = match &failure {
            None => self.ledger.commit(registry, &mut store, &key),
            Some(why) => self.ledger.revert(registry, &mut store, &key, why),
        };
        if let Err(error) = recorded {
            registry.log(Level::Error, "modreg", &error);
            self.ledger.has_changed.set(false);
            self.review_in(REST);
            // A bad release must stop running even if that cannot be recorded.
            if let Some((why, entry)) = failure.zip(store.get(&key)) {
                ledger::announce(registry, &reverted(entry, &why));
                self.ledger
                    .has_changed
                    .set(self.ledger.set_aside(&entry, &why).is_ok());
            }
        }
    }

    /// If objects have just kept a release from going back: gives `free` a test for the modules whose
    /// objects are in the way.
    pub fn clear_the_way(
        &self,
        registry: &Registry<'_>,
        free: &mut dyn FnMut(&dyn Fn(&str) -> bool),
    ) {
        let config = registry.config();
        let release = self.blocked.take();
        if !release.is_empty()
            && let Some(dir) = installed::install_dir(config)
        {
            let is_member = |name: &str| {
                let mut own = installed::files(config).filter(|file| file_stem(file) == name);
                own.any(|file| installed::place(dir, file).is_some_and(|it| it.0 == release))
            };
            free(&|module| relies_on(registry, module, &is_member, MAX_DEPTH));
        }
    }

    /// Shows each attempt to install a release to `visit`, newest first.
    ///
    /// # Errors
    /// The journal cannot be read, is damaged, or is of a later format.
    pub fn each(&self, config: Config<'_>, visit: &mut dyn FnMut(Row<'_>)) -> Result<(), Error> {
        self.ledger.each(config, visit)
    }

    /// Whether a release waits for a restart, to be tried or to be taken back.
    pub fn needs_restart(&self, config: Config<'_>) -> bool {
        let mut is_staged = false;
        if self.ledger.has_claim() {
            let _ = self.each(config, &mut |row| is_staged |= row.is_staged());
        }
        is_staged || self.ledger.is_any_stuck_for_good()
    }

    /// Says that the host is ending of its own accord, so that its end counts against no trial.
    pub fn close(&self, config: Config<'_>) {
        self.ledger.close(config);
    }
}
