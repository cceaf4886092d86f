//! Bringing a registry's add-ons and configuration into line with a journal.

use super::ledger::Ledger;
use core::fmt::Write;
use modreg::keys::{AddonName, EXTENSION, REQUIRED};
use modreg::text::{cut, file_stem, same};
use modreg::{
    Assignment, Changes, Config, ConfigWriter, Direction, Error, Rank, Registry, Relation, State,
    error,
};
use modreg_dynload::image;
use modreg_dynload::keys::ISOLATE;
use modreg_linux::config::installed;
use modreg_linux::config::journal::{Entry, Journal};
use modreg_linux::sys::Files;

/// A release, with those that it takes the place of or gives way to.
const MAX_RELEASES: usize = 40;
/// The add-ons of two releases.
const MAX_ADDONS: usize = 64;

/// The releases whose folders change, each with the attempt that is to run.
pub(super) struct Switch<'j> {
    dir: &'j str,
    releases: heapless::Vec<(&'j str, Option<Entry<'j>>), MAX_RELEASES>,
}

/// The requests of one change. Each has a letter for its kind before it, and a NUL after it.
#[derive(Default)]
struct Requests(heapless::String<6144, u16>);

impl Requests {
    const LOAD: char = 'l';
    const RELOAD: char = 'r';
    const UNLOAD: char = 'u';
    /// No request: the name of an instance of one of the add-ons.
    const INSTANCE: char = 'i';

    fn add(&mut self, kind: char, request: &str) -> Result<(), Error> {
        write!(self.0, "{kind}{request}\0").map_err(|_| too_many())
    }

    fn of(&self, kind: char) -> Result<heapless::Vec<&str, MAX_ADDONS>, Error> {
        let mut all = heapless::Vec::new();
        for request in self.0.split('\0').filter_map(|it| it.strip_prefix(kind)) {
            all.push(request).map_err(|_| too_many())?;
        }
        Ok(all)
    }
}

fn too_many() -> Error {
    error!(Full, "too many add-ons would change at once")
}

/// Whether the owner's configuration, or a module that stays, asks for the add-on.
fn is_asked_for(registry: &Registry<'_>, name: &str, stays: &dyn Fn(&str) -> bool) -> bool {
    let config = registry.config();
    let names_it = |line: Assignment<'_>| {
        let mut loading = [EXTENSION.name(), ISOLATE.name(), REQUIRED.name()].into_iter();
        loading.any(|key| same(key, line.key)) && AddonName::of_module(name).is(line.value)
            || line.key.starts_with(':') && same(cut(line.value, b'.').0, name)
    };
    let owners_lines = config.entries().filter(|line| !installed::is_implied(line));
    let mut users = registry.modules().filter(|module| stays(module.name()));
    owners_lines.into_iter().any(names_it)
        || image::configured_path(Files::default(), config, name).is_some()
        || users.any(|user| {
            (user.dependencies()).any(|it| it.relation == Relation::Requires && it.name == name)
        })
}

impl<'j> Switch<'j> {
    /// What must change for the release `name` to run as `journal` has it.
    pub(super) fn plan(
        ledger: &Ledger,
        config: Config<'_>,
        (dir, journal): (&'j str, &'j Journal),
        name: &str,
    ) -> Result<Self, Error> {
        let mut releases = heapless::Vec::new();
        let own = journal.entries().filter(|entry| entry.name == name);
        for entry in journal.entries() {
            let is_new = releases.iter().all(|(known, _)| *known != entry.name);
            if is_new && own.clone().any(|own| own.shares_a_member_with(&entry)) {
                let wanted = ledger.wanted(config, journal, entry.name);
                if wanted.map(|it| it.number) != installed::chosen(config, entry.name) {
                    releases
                        .push((entry.name, wanted))
                        .map_err(|_| too_many())?;
                }
            }
        }
        Ok(Self { dir, releases })
    }

    pub(super) fn is_empty(&self) -> bool {
        self.releases.is_empty()
    }

    fn arriving(&self) -> impl Iterator<Item = &'j str> {
        let entries = self.releases.iter().filter_map(|(_, wanted)| *wanted);
        entries.flat_map(|entry| entry.members())
    }

    /// The add-ons that are installed now and not afterwards, each with whether its whole release goes.
    fn leaving<'c>(&self, config: Config<'c>) -> impl Iterator<Item = (&'c str, bool)> {
        installed::files(config).filter_map(|file| {
            let release = installed::place(self.dir, file)?.0;
            let (_, wanted) = self.releases.iter().find(|(name, _)| *name == release)?;
            let name = file_stem(file);
            (!self.arriving().any(|new| new == name)).then_some((name, wanted.is_none()))
        })
    }

    fn requests(&self, registry: &Registry<'_>) -> Result<Requests, Error> {
        let config = registry.config();
        let mut requests = Requests::default();
        for name in self.arriving() {
            // The line's own request is what later finds the image's copy again.
            let line = || image::configured_path(Files::default(), config, name);
            match registry.module(name) {
                Ok(_) => requests.add(Requests::RELOAD, name)?,
                Err(_) => requests.add(Requests::LOAD, line().unwrap_or(name))?,
            }
        }
        let stays = |name: &str| {
            let leaving = self.leaving(config).map(|(name, _)| name);
            !leaving.chain(self.arriving()).any(|other| other == name)
        };
        for (name, is_release_gone) in self.leaving(config) {
            let has_copy = image::copy_of(Files::default(), config, name).is_some();
            let is_refused = registry.refusals().any(|it| same(it.name, name));
            if !has_copy && config.values(&REQUIRED).any(|it| same(it, name)) {
                return Err(error!(
                    Dependency,
                    "{name} is required, and the image has no copy of it"
                ));
            }
            match registry.module(name) {
                Ok(_) if has_copy && (is_release_gone || is_asked_for(registry, name, &stays)) => {
                    requests.add(Requests::RELOAD, name)?
                }
                Ok(_) => requests.add(Requests::UNLOAD, name)?,
                Err(_) if has_copy && is_refused && is_asked_for(registry, name, &stays) => {
                    let line = image::configured_path(Files::default(), config, name);
                    requests.add(Requests::LOAD, line.unwrap_or(name))?
                }
                Err(_) => {}
            }
        }
        for instance in registry.instances() {
            if !stays(cut(instance.class, b'.').0) {
                requests.add(Requests::INSTANCE, instance.name)?;
            }
        }
        Ok(requests)
    }

    fn keeps(&self, line: &Assignment<'_>) -> bool {
        let mut releases = self.releases.iter();
        !releases.any(|(name, _)| installed::is_of(self.dir, name, line))
    }

    fn add(&self, config: &mut ConfigWriter<'_>) -> Result<(), Error> {
        let mut entries = self.releases.iter().filter_map(|(_, wanted)| *wanted);
        entries.try_for_each(|entry| installed::choose(Files::default(), config, self.dir, &entry))
    }

    /// Switches all the add-ons and their settings, or none. Like `Registry::try_apply`, it may have
    /// to be repeated after a wind-down.
    ///
    /// The way back ends their values from `set`, which only the later version may have taken.
    #[inline(never)]
    pub(super) fn run(&self, registry: &mut Registry<'_>, way: Direction) -> Result<(), Error> {
        if self.is_empty() {
            return Ok(());
        }
        let requests = self.requests(registry)?;
        let load = requests.of(Requests::LOAD)?;
        let reload = requests.of(Requests::RELOAD)?;
        let unload = requests.of(Requests::UNLOAD)?;
        let changes = Changes::new().load(&load).reload(&reload).unload(&unload);
        let is_ended = |line: &Assignment<'_>| {
            let mut scopes = requests.0.split('\0').filter_map(|it| it.get(1..));
            way == Direction::Back
                && line.rank == Rank::Runtime
                && scopes.any(|scope| same(scope, cut(line.key, b'.').0))
        };
        let keep = |line: &Assignment<'_>| self.keeps(line) && !is_ended(line);
        registry.try_apply(&mut changes.amend(&keep, &mut |config| self.add(config)))
    }

    /// The same for a registry in which nothing runs. The next start finds the new files.
    #[inline(never)]
    pub(super) fn prepare(&self, registry: &mut Registry<'_>) -> Result<(), Error> {
        let requests = self.requests(registry)?;
        // A start that has failed leaves its rows, with the old files in them.
        for kind in [Requests::RELOAD, Requests::UNLOAD] {
            (requests.of(kind)?.iter()).try_for_each(|name| registry.unload(name))?;
        }
        loop {
            let mut idle = registry.modules().filter(|it| it.path().is_some());
            let skipped = idle.find(|module| module.state() == State::Skipped);
            let name = skipped.and_then(|module| installed::Name::try_from(module.name()).ok());
            drop(idle);
            let Some(name) = name else { break };
            registry.unload(&name)?;
        }
        registry.retain_config(&|line| self.keeps(line))?;
        registry.read_config(|config| self.add(config))
    }
}
