//! Lines that were meant to restrict an add-on, and do not. Each refuses the add-ons that it may mean.

use super::identity::{Names, is_path};
use super::isolation::Section;
use super::note;
use crate::keys::{ISOLATE, TRUSTED_KEY};
use modreg::keys::{AddonName, EXTENSION, Info, MIN_VERSION};
use modreg::text::{Hint, cut, is_slip, same};
use modreg::{Assignment, Error, error};
use modreg_linux::config::installed;

/// The add-on that is being loaded.
#[derive(Clone, Copy)]
struct Subject<'a> {
    names: Names<'a>,
    addon: AddonName<'a>,
    name: &'a str,
    is_isolated: bool,
    is_installed: bool,
}

impl Subject<'_> {
    /// Whether any word of `text` is the add-on's name, or a `*`.
    fn is_in(self, text: &str) -> bool {
        text.split([' ', '\t', ',', ':'])
            .any(|word| word == "*" || self.addon.is(word) || self.addon.is(cut(word, b'.').0))
    }

    /// Whether `typed` names no add-on, and nearly names this one. `cam2` is no slip for `cam1`.
    fn is_mistyped_as(self, typed: &str) -> bool {
        let Names { files, config } = self.names;
        let [_, name] = AddonName::spelt_by(typed);
        let [stem, own_stem] = [name, self.name].map(|it| it.trim_end_matches(char::is_numeric));
        let is_near = is_slip(name, self.name) && !same(stem, own_stem) || self.is_in(typed);
        // An `extension` line that spells it likewise says that the add-on is merely absent.
        let exists = || match is_path(typed) {
            true => matches!(files.find(typed), Ok(Some(_))),
            false => self.names.has_file(name),
        } || config.values(&EXTENSION).any(|line| AddonName::of_module(name).is(line));
        !self.addon.is(typed) && is_near && !exists()
    }

    /// Whether the add-on may be an update of the file at `path`, which no longer tells its name.
    fn may_be_update_of(self, path: &str) -> bool {
        let names = self.names;
        self.is_installed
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
        let head = key.split(['.', ':', ' ']).next().unwrap_or(key);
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

    /// What the owner should write in place of `entry`, if that fails to restrict the add-on.
    fn judge(self, entry: &Assignment<'_>) -> Result<(), Error> {
        let Assignment { key, value, .. } = *entry;
        let config = self.names.config;
        let name = self.name;
        let isolate = || {
            Err(error!(
                Setting,
                "this line may be meant to isolate {name}: write [isolate:{name}], or remove it"
            ))
        };
        if let Some((section, _)) = ISOLATE.info.split(key) {
            let addon = AddonName::of_module(section);
            let has_header = Section { config, addon }.exists();
            let is_meant = self.addon.is(section) || self.is_mistyped_as(section);
            return if is_meant && !has_header && !(self.is_isolated && self.addon.is(section)) {
                isolate()
            } else {
                Ok(())
            };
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
        let floor = cut(value, b' ').0;
        match self.meant_by(key).map(|meant| meant.name) {
            None if same(key, MIN_VERSION.name()) && self.is_mistyped_as(floor) => {}
            Some(meant) if meant == MIN_VERSION.name() && self.is_in(floor) => {}
            Some(meant) if meant == TRUSTED_KEY.name() => {
                return Err(error!(
                    Setting,
                    "{key} may be meant to demand signatures: write {meant}, or remove it"
                ));
            }
            Some(meant) if meant == ISOLATE.name() => {
                let after = |separator| cut(key, separator).1;
                let texts = [key, value, after(b'.'), after(b'_'), after(b'-')];
                let is_meant = texts.into_iter().any(|text| self.is_in(text));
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
    names: Names<'_>,
    addon: AddonName<'_>,
    origin: &str,
    is_isolated: bool,
) -> Result<(), Error> {
    let [_, file_name] = AddonName::spelt_by(origin);
    let subject = Subject {
        names,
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
        is_installed: installed::install_dir(names.config)
            .is_some_and(|dir| origin.starts_with(dir)),
    };
    names
        .config
        .entries()
        .try_for_each(|entry| subject.judge(&entry).map_err(|error| entry.locate(&error)))
}
