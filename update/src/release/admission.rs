//! Whether a release may join those that a device has: its members, its settings and its version.

use super::incoming::Incoming;
use super::ledger::{Ledger, is_in_force};
use super::store::Store;
use super::trial::each_item;
use super::verdict::{higher_in_image, version_of};
use crate::bundle::Signer;
use modreg::text::{cut, file_stem, same};
use modreg::{Config, Error, Registry, error, version};
use modreg_dynload::{RESERVED_NAMES, image};
use modreg_linux::config::installed;
use modreg_linux::config::journal::{Entry, State};
use modreg_linux::config::release_ini::{self, Item};
use modreg_linux::sys::Files;

/// One look at an offer, against the releases and modules that there are.
pub(super) struct Admission<'a, 'r> {
    pub(super) ledger: &'a Ledger,
    pub(super) registry: &'a Registry<'r>,
    pub(super) store: &'a Store,
    pub(super) new: Entry<'a>,
    /// Its files, once they are there.
    pub(super) incoming: Option<&'a Incoming>,
}

impl<'a> Admission<'a, '_> {
    fn config(&self) -> Config<'a> {
        self.registry.config()
    }

    /// The attempt of the same name that runs.
    fn current(&self) -> Option<Entry<'a>> {
        (self.ledger).wanted(self.config(), &self.store.journal, self.new.name)
    }

    fn member_version(&self, member: &str) -> Option<image::Version> {
        Some(version_of(
            self.incoming?.file(member, ".so").ok()?.as_str(),
        ))
    }

    /// Refuses to take add-ons away from the program, or from a release that would be left in part.
    pub(super) fn check_members(&self, signer: Signer) -> Result<(), Error> {
        for member in self.new.members() {
            if (self.registry.module(member)).is_ok_and(|module| module.path().is_none()) {
                return Err(error!(NameTaken, "{member} is built in"));
            } else if self.ledger.pinned.borrow().iter().any(|it| it == member) {
                let path = self.registry.module(member).ok().and_then(|it| it.path());
                return Err(error!(
                    Denied,
                    "the command line names {member} by its path, so that file would run again at the next start: use \"extension = {}\" in place of -l",
                    path.unwrap_or("PATH")
                ));
            }
        }
        let may_run = |entry: &Entry<'_>| {
            self.ledger.may_run(self.config(), entry) || entry.state == State::Staged
        };
        let journal = &self.store.journal;
        for other in journal.entries().filter(Entry::is_live) {
            let is_replaced = match other.name == self.new.name {
                true => !self.new.is_bundle || signer == Signer::Vendor,
                false => other.shares_a_member_with(&self.new) && journal.chooses(&other, &may_run),
            };
            let left = other.members().find(|name| !self.new.has_member(name));
            if let Some(left) = left.filter(|_| is_replaced) {
                return Err(error!(
                    Denied,
                    "it would replace a part of the release {0}, which also holds {left}: install a whole {0}, or uninstall that first",
                    other.name
                ));
            }
        }
        Ok(())
    }

    /// Refuses an instance whose settings would reach another module or instance, and a probe of one.
    pub(super) fn check_settings(&self, incoming: &Incoming) -> Result<(), Error> {
        let config = self.config();
        let is_taken = |name: &str| {
            let is_anothers_instance = |line: modreg::Assignment<'_>| {
                line.key.strip_prefix(':').is_some_and(|it| same(it, name))
                    && !self.new.has_member(cut(line.value, b'.').0)
                    && !installed::is_of(self.store.dir(), self.new.name, &line)
            };
            RESERVED_NAMES.contains(&name)
                || self.registry.module(name).is_ok()
                || installed::exists(config, name)
                || image::copy_of(Files::default(), config, name).is_some()
                || config.entries().any(is_anothers_instance)
        };
        let path = incoming.file(release_ini::FILE, "")?;
        let open = || Files::default().open(path.as_str());
        let is_own = |target: &str| {
            let mut is_declared = false;
            each_item(&open()?, &self.new, &mut |item| {
                is_declared |= matches!(item, Item::Assign { key, .. } if key.strip_prefix(':') == Some(target));
                Ok(())
            })?;
            Ok::<_, Error>(is_declared || self.new.has_member(target))
        };
        each_item(&open()?, &self.new, &mut |item| match item {
            Item::Assign { key, .. } => match key.strip_prefix(':').filter(|name| is_taken(name)) {
                Some(name) => Err(error!(
                    NameTaken,
                    "the device has a module or an instance called {name}: give this instance another name"
                )),
                None => Ok(()),
            },
            Item::Probe(call) if !is_own(cut(call, b'.').0)? => Err(error!(
                Denied,
                "probe = {call}: expected a call to an add-on or an instance of this release"
            )),
            _ => Ok(()),
        })
    }

    /// How the release goes down in version, if it does.
    pub(super) fn downgrade(&self) -> Option<Error> {
        let lower = |name: &str, new: &str, old: &str| {
            let what = || error!(Denied, "{name}'s version {new:?} is lower than {old:?}");
            version::compare(new, old).is_lt().then(what)
        };
        let of_member = |member: &str| {
            let new = self.member_version(member)?;
            // Within one release, its own version decides.
            let is_foreign = |path: &&str| {
                installed::place(self.store.dir(), path).is_none_or(|it| it.0 != self.new.name)
            };
            let loaded = self.registry.module(member).ok();
            let loaded = loaded.filter(|module| module.path().as_ref().is_some_and(is_foreign));
            let mut others = installed::files(self.config()).filter(is_foreign);
            let other = others
                .find(|file| file_stem(file) == member)
                .map(version_of);
            let image = higher_in_image(self.config(), member, &new);
            let loaded = loaded.map(|module| module.note().version());
            let mut olds = [loaded, other.as_deref(), image.as_deref()]
                .into_iter()
                .flatten();
            olds.find_map(|old| lower(member, &new, old))
        };
        let current = self.current();
        (current.and_then(|old| lower(self.new.name, self.new.version, old.version)))
            .or_else(|| self.new.members().find_map(of_member))
    }

    /// Whether this very release runs already. An updater that tries again must not push out the one before.
    pub(super) fn repeated(&self, id: &str, is_held: bool) -> Option<Entry<'a>> {
        let current = self.current()?;
        let is_running = |name| {
            (self.registry.module(name)).is_ok_and(|it| it.state() == modreg::State::Running)
        };
        let is_same_attempt = (id.is_empty() || id == current.id)
            && (current.state == State::Committed || current.is_held == is_held);
        let mut newer = self
            .store
            .journal
            .entries()
            .take_while(|it| !it.is(&current));
        (is_same_attempt
            && !newer.any(|entry| entry.name == current.name && entry.is_live())
            && current.is_bundle == self.new.is_bundle
            && is_in_force(self.config(), &current)
            && current.members().all(is_running)
            && (self.incoming?).is_like(&self.store.folder(&current).ok()?, current.is_bundle))
        .then_some(current)
    }
}
