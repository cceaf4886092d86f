//! Which name a file may declare, and which lines of the configuration then mean it.
//!
//! Settings, grants and topics all go by a module's name. Every candidate passes through here before
//! it gets a row, however it was asked for, so nothing else needs to doubt a name.

use super::{image, note};
use crate::keys::ISOLATE;
use modreg::keys::{AddonName, EXTENSION};
use modreg::text::{cut, folder, same};
use modreg::{Assignment, Config, Error, Query, error};
use modreg_linux::config::installed;
use modreg_linux::sys::Files;

/// The host logs and emits under these names, so no add-on may have one.
pub const RESERVED_NAMES: [&str; 2] = ["modreg", "board"];

pub(super) fn is_path(request: &str) -> bool {
    !folder(request).is_empty()
}

fn check_not_reserved(name: &str) -> Result<(), Error> {
    let head = cut(name, b'.').0;
    match RESERVED_NAMES.iter().any(|reserved| same(reserved, head)) {
        true => Err(error!(
            Denied,
            "the name {name} is reserved for the host: rename the module"
        )),
        false => Ok(()),
    }
}

fn not_as_asked(declared: &str, asked: &str) -> Error {
    error!(
        Invalid,
        "holds the module {declared}, and not {asked}: name the file {declared}.so"
    )
}

fn given_away(name: &str) -> Error {
    error!(
        NameTaken,
        "the name {name} is taken by the configuration: if this is that add-on, name the file {name}.so"
    )
}

/// What the configuration and `install_dir` say about names.
#[derive(Clone, Copy)]
pub(super) struct Names<'a> {
    pub(super) files: Files<'a>,
    pub(super) config: Config<'a>,
}

impl<'a> Names<'a> {
    fn owners_entries(self) -> impl Iterator<Item = Assignment<'a>> {
        let all = self.config.entries();
        all.filter(|entry| !installed::is_implied(entry))
    }

    /// The names and paths by which the owner asks for add-ons, with the names of their sections.
    #[inline(never)]
    pub(super) fn any_line(self, is_wanted: &dyn Fn(&str) -> bool) -> bool {
        self.owners_entries().any(|entry| {
            let loads = same(entry.key, EXTENSION.name()) || same(entry.key, ISOLATE.name());
            let section = ISOLATE.info.split(entry.key).map(|(name, _)| name);
            loads
                .then_some(entry.value)
                .or(section)
                .is_some_and(is_wanted)
        })
    }

    /// Whether a line other than `request` spells `name`.
    fn has_other_line(self, name: &str, request: &str) -> bool {
        self.any_line(&|line| line != request && AddonName::of_module(name).is(line))
    }

    fn is_installed(self, name: &str) -> bool {
        installed::exists(self.config, name)
    }

    /// Whether a search for `name` finds a file.
    pub(super) fn has_file(self, name: &str) -> bool {
        self.is_installed(name) || image::in_extension_dir(self.files, self.config, name).is_some()
    }

    /// Whether the name is that of another file than the one at `request`, leaving installed ones aside.
    fn is_anothers(self, name: &str, request: &str) -> bool {
        self.has_other_line(name, request)
            || image::in_extension_dir(self.files, self.config, name).is_some()
    }

    /// Whether any setting, instance, grant or topic goes by the name.
    fn is_mentioned(self, name: &str) -> bool {
        self.owners_entries().any(|entry| {
            let scope = entry.key.strip_prefix(':').unwrap_or(entry.key);
            [scope, entry.value]
                .iter()
                .any(|text| same(cut(text, b'.').0, name))
        })
    }

    pub(super) fn declares(self, path: &str, name: &str) -> bool {
        is_path(path) && note::peek_name(self.files, path).is_some_and(|own| own == name)
    }

    /// Whether an `isolate` line means the add-on. The rules of a line with a path belong to the name
    /// that its file declares, and so hold for each update of that name.
    pub(super) fn is_isolated(self, request: &str, addon: AddonName<'_>) -> bool {
        // Nothing tells whose update an installed file is, so it stays isolated whoever else has the name.
        let may_be_of =
            |line| self.is_installed(addon.module) || !self.is_anothers(addon.module, line);
        self.config.values(&ISOLATE).any(|line| {
            line == request
                || addon.is(line)
                || self.declares(line, addon.module) && may_be_of(line)
        })
    }

    /// Refuses the name that the file at `origin` declares, unless the owner could have meant it.
    pub(super) fn check(
        self,
        query: &Query<'_>,
        origin: &str,
        name: &str,
        is_isolated: bool,
    ) -> Result<(), Error> {
        let request = query.request;
        check_not_reserved(name)?;
        // The registry says what is wrong with a note that has no good name.
        if name.is_empty() {
            return Ok(());
        }
        let is_spelt = AddonName::of_module(name).is(request);
        if !is_path(request) {
            return is_spelt
                .then_some(())
                .ok_or_else(|| not_as_asked(name, request));
        }
        if self.config.is_empty() {
            return Ok(());
        }
        let is_line = self.any_line(&|line| line == request);
        // Two lines may name files of one name in different folders.
        let binds = |line: &str| line != request && !(is_line && is_path(line));
        let is_configured = |own: &&str| {
            self.any_line(&|line| binds(line) && AddonName::of_module(own).is(line))
                || self.is_installed(own)
        };
        let mut own_names = AddonName::spelt_by(request)
            .into_iter()
            .filter(is_configured);
        if let Some(own) = own_names.clone().next_back() {
            let is_update = |line: &str| {
                binds(line) && AddonName::of_module(own).is(line) && self.declares(line, name)
            };
            let is_own = own_names.any(|own| same(own, name));
            if !is_own && (!self.any_line(&is_update) || self.has_other_line(name, request)) {
                return Err(not_as_asked(name, own));
            }
            return Ok(());
        }
        // What is installed under the name is then an update of this very file.
        let has_updates = is_line || query.reloading || origin != request;
        match is_spelt {
            true => Ok(()),
            false if !has_updates && self.is_installed(name) => Err(given_away(name)),
            false => self.check_unclaimed(name, request, is_isolated),
        }
    }

    /// For a name that is not the file's own. Code in the host's process needs no name to reach
    /// settings and topics, so only an isolated add-on is kept from those.
    fn check_unclaimed(self, name: &str, request: &str, is_isolated: bool) -> Result<(), Error> {
        let is_claimed = match is_isolated {
            true => self.is_anothers(name, request) || self.is_mentioned(name),
            false => self.has_other_line(name, request),
        };
        match is_claimed {
            true => Err(given_away(name)),
            false => Ok(()),
        }
    }

    /// Judges the name that an `ext_entry` add-on tells once it is open. Its file's name is its identity.
    pub(super) fn check_told(
        self,
        origin: &str,
        told: &str,
        is_isolated: bool,
    ) -> Result<(), Error> {
        check_not_reserved(told)?;
        // `vault.x` would answer for the functions of `vault` that start with `x.`.
        let name = cut(told, b'.').0;
        match self.config.is_empty() || AddonName::of_module(name).is(origin) {
            true => Ok(()),
            false if is_isolated && self.is_installed(name) => Err(given_away(name)),
            false => self.check_unclaimed(name, origin, is_isolated),
        }
    }
}
