//! Lines that were meant to restrict an add-on, and do not. Each refuses the add-ons that it may mean.

use super::identity::{Names, is_path};
use super::table::Row;
use super::{ext_entry, note};
use crate::keys::{ISOLATE, TRUSTED_KEY};
use modreg::keys::{AddonName, EXTENSION, Info, MIN_VERSION};
use modreg::text::{Hint, cut, first_word, is_name, is_slip, same};
use modreg::{Assignment, Error, Note, Rank, error, parse_bool};
use modreg_linux::config::installed;

/// The add-on that is being loaded.
#[derive(Clone, Copy)]
struct Subject<'a> {
    names: Names<'a>,
    rows: &'a [Row],
    request: &'a str,
    note: Option<&'a [u8]>,
    /// The name that its section goes by.
    identity: AddonName<'a>,
    /// That name, and those of its file.
    addon: AddonName<'a>,
    name: &'a str,
    is_isolated: bool,
}

impl Subject<'_> {
    /// Whether any word of `text` is the add-on's name, or a `*`.
    fn is_in(self, text: &str) -> bool {
        text.split(|letter: char| letter.is_whitespace() || matches!(letter, ',' | ':'))
            .any(|word| word == "*" || self.addon.is(word) || self.addon.is(cut(word, b'.').0))
    }

    /// Whether `typed` names no add-on, and nearly names this one. `cam2` is no slip for `cam1`.
    fn is_mistyped_as(self, typed: &str) -> bool {
        let [_, name] = AddonName::spelt_by(typed);
        let [stem, own_stem] = [name, self.name].map(|it| it.trim_end_matches(char::is_numeric));
        let has_prefix = name
            .strip_prefix("lib")
            .is_some_and(|it| same(it, self.name));
        let is_near =
            is_slip(name, self.name) && !same(stem, own_stem) || has_prefix || self.is_in(typed);
        !self.addon.is(typed) && is_near && !self.exists(typed)
    }

    /// Whether there is an add-on that `typed` names, or an `extension` line says that it is merely absent.
    fn exists(self, typed: &str) -> bool {
        let Names { files, config } = self.names;
        let [_, name] = AddonName::spelt_by(typed);
        let spells = |line: &str| AddonName::of_module(name).is(line);
        let is_there = |path: &str| is_path(path) && matches!(files.find(path), Ok(Some(_)));
        let leads_to_it =
            |line: &str| spells(line) && is_there(line) || self.names.declares(line, name);
        let is_in_use = |row: &Row| row.users.get() > 0 && same(row.file.get().name(), name);
        config.values(&EXTENSION).any(spells)
            || match is_path(typed) {
                true => is_there(typed),
                false => {
                    self.names.has_file(name)
                        || self.names.any_line(&leads_to_it)
                        || self.rows.iter().any(is_in_use)
                }
            }
    }

    /// Whether `min_version = TYPED` means the add-on and misses it, since only the exact name counts there.
    fn is_missed_by_floor(self, typed: &str) -> bool {
        let [file_name, _] = AddonName::spelt_by(self.addon.path);
        let alias = ext_entry::alias(self.request, self.addon.path);
        let exact = self.note.map_or(alias, |_| self.name);
        !same(typed, exact)
            && (self.identity.is(typed) || same(typed, file_name) || self.is_mistyped_as(typed))
    }

    /// The restricting key that a line in the form of a module's setting was meant to be for this add-on.
    fn meant_by_setting(self, entry: &Assignment<'_>) -> Option<&'static str> {
        let (scope, setting) = cut(entry.key, b'.');
        let word = cut(setting, b'.').0;
        let meant = self
            .names
            .config
            .keys()
            .restriction_like(word)
            .map(|key| key.name);
        let meant = meant.or_else(|| Hint::new(word, &mut [ISOLATE.name()].into_iter()).0)?;
        let isolates = meant == ISOLATE.name();
        let is_meant = match self.addon.is(scope) {
            true => !self
                .note
                .is_some_and(|note| Note::peek_setting(note, setting)),
            false => isolates && self.addon.is(entry.value),
        };
        let asks_nothing = isolates && (self.is_isolated || parse_bool(entry.value) == Some(false));
        (is_meant && !asks_nothing && entry.rank != Rank::Saved).then_some(meant)
    }

    /// Whether the add-on may be an update of the file at `path`, which no longer tells its name.
    fn may_be_update_of(self, path: &str) -> bool {
        let names = self.names;
        installed::install_dir(names.config).is_some_and(|dir| self.addon.path.starts_with(dir))
            && is_path(path)
            && !names.any_line(&|line| self.addon.is(line))
            && !AddonName::spelt_by(path)
                .iter()
                .any(|it| names.has_file(it))
            && note::peek_name(names.files, path).is_none()
    }

    /// The restricting key that an unknown key was meant to be.
    fn meant_by(self, key: &str) -> Option<&'static Info> {
        let keys = self.names.config.keys();
        if keys.find(key).is_some() {
            return None;
        }
        let head = cut(cut(first_word(key).0, b'.').0, b':').0;
        let whole = cut(key, b'.').0;
        // A key with only a dot may be any module's setting, so it must be nearer than the others.
        let is_setting = head == whole && whole != key;
        let mut restricting = keys.top_level().filter(|key| key.restricts);
        let hinted = |known: &&Info| {
            [head, whole, cut(head, b'_').0]
                .iter()
                .any(|word| Hint::new(word, &mut [known.name].into_iter()).0.is_some())
        };
        keys.restriction_like(head)
            .or_else(|| restricting.find(hinted).filter(|_| !is_setting))
    }

    /// Whether `scope` is a plain name that is neither the add-on's nor like a restricting key.
    fn is_unrelated(self, scope: &str) -> bool {
        let keys = self.names.config.keys();
        is_name(scope) && !self.addon.is(scope) && keys.restriction_like(scope).is_none()
    }

    /// What the owner should write in place of `entry`, if that fails to restrict the add-on.
    fn judge(self, entry: &Assignment<'_>) -> Result<(), Error> {
        let Assignment { key, value, .. } = *entry;
        let name = self.name;
        let isolate = || {
            Err(error!(
                Setting,
                "this line may be meant to isolate {name}: write [isolate:{name}], or remove it"
            ))
        };
        if let Some((section, _)) = ISOLATE.info.split(key) {
            let is_lost = match self.identity.is(section) {
                true => !self.is_isolated,
                false => self.addon.is(section) || self.is_mistyped_as(section),
            };
            return if is_lost { isolate() } else { Ok(()) };
        } else if same(key, ISOLATE.name()) {
            let is_meant = || {
                self.addon.is(value) || self.is_mistyped_as(value) || self.may_be_update_of(value)
            };
            return if !self.is_isolated && is_meant() {
                isolate()
            } else {
                Ok(())
            };
        }
        let floor = first_word(value).0;
        let as_setting = self.meant_by_setting(entry);
        let is_for_it = as_setting.is_some();
        match as_setting.or_else(|| Some(self.meant_by(key)?.name)) {
            None if same(key, MIN_VERSION.name()) && self.is_missed_by_floor(floor) => {}
            Some(meant) if meant == MIN_VERSION.name() && (is_for_it || self.is_in(floor)) => {}
            Some(meant) if meant == TRUSTED_KEY.name() => {
                return Err(error!(
                    Setting,
                    "{key} may be meant to demand signatures: write {meant}, or remove it"
                ));
            }
            Some(meant) if meant == ISOLATE.name() => {
                let after = |separator| cut(key, separator).1;
                let texts = [key, value, after(b'.'), after(b'_'), after(b'-')];
                let is_meant = is_for_it || texts.into_iter().any(|text| self.is_in(text));
                return if is_meant { isolate() } else { Ok(()) };
            }
            _ => return Ok(()),
        }
        Err(error!(
            Setting,
            "this line may be meant for {name}: write min_version = {name} VERSION, or remove it"
        ))
    }
}

/// Refuses the add-on at `origin` if a line was meant to restrict it, and does not.
#[inline(never)]
pub(super) fn check(
    (names, rows): (Names<'_>, &[Row]),
    addon: AddonName<'_>,
    (request, origin, note): (&str, &str, Option<&[u8]>),
    is_isolated: bool,
) -> Result<(), Error> {
    let [_, file_name] = AddonName::spelt_by(origin);
    let subject = Subject {
        names,
        rows,
        request,
        note,
        identity: addon,
        // A line that spells only the file's name is not about the module, but was meant to be.
        addon: AddonName {
            path: origin,
            ..addon
        },
        name: if addon.module.is_empty() {
            file_name
        } else {
            addon.module
        },
        is_isolated,
    };
    // Most lines are other modules' settings, and come in runs. A run's scope is judged once.
    let mut run = ("", false);
    let owners_entries = names
        .config
        .entries()
        .filter(|it| !installed::is_implied(it));
    for entry in owners_entries {
        let (scope, setting) = cut(entry.key, b'.');
        let is_harmless = |key: &Info| !key.restricts;
        if setting.is_empty() && names.config.keys().find(entry.key).is_some_and(is_harmless) {
            continue;
        }
        if scope != run.0 {
            run = (scope, subject.is_unrelated(scope));
        }
        let may_isolate = || Hint::new(cut(setting, b'.').0, &mut [ISOLATE.name()].into_iter());
        if !run.1 || setting.is_empty() || may_isolate().0.is_some() {
            subject
                .judge(&entry)
                .map_err(|error| entry.locate(&error))?;
        }
    }
    Ok(())
}
