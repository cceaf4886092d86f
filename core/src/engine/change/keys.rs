//! Finding the keys of the configuration that nothing reads.

use crate::declare::assignment::{Assignment, REMARK, Rank};
use crate::declare::core_keys::{EXTENSION, LOGGER, MIN_VERSION};
use crate::declare::key::{AddonName, Heads, Info};
use crate::engine::run::lookup;
use crate::engine::run::parts::AddonsPart;
use crate::engine::run::set::Target;
use crate::engine::run::settings::{self, SettingsScope};
use crate::engine::run::thread::Thread;
use crate::engine::tables::modules::ModuleId;
use crate::error::{Error, ErrorKind};
use crate::fault::{Outcome, fault};
use crate::linked;
use crate::text::{cut, file_stem, first_word, same};

/// Shows `report` each assignment that is at fault, and why.
pub(crate) fn check(thread: &Thread, report: &mut dyn FnMut(&Assignment<'_>, &Error)) {
    let entries = thread.entries().iter();
    for entry in entries.filter(|entry| entry.instance().is_none()) {
        let checked = match entry.key.strip_prefix(REMARK) {
            _ if !linked::HOST_KEYS.is_set() => check_setting(thread, entry.key),
            Some("") => {
                report(&entry, &fault!(FileProblem, entry.file, entry.value).into());
                continue;
            }
            Some(_) if entry.rank == Rank::Host => continue,
            Some(key) => check_not_hidden(thread, key),
            None => match thread.entries().keys().split(entry.key) {
                Some((group, name, _)) => check_has_section(thread, group, name, entry.key),
                None if cut(entry.key, b'.').0 != entry.key => check_setting(thread, entry.key),
                None => check_host_key(thread, entry),
            },
        };
        if let (Err(fault), Rank::Saved) = (checked, entry.rank) {
            settings::skip_saved(thread, entry, fault);
        } else if let Err(fault) = checked {
            let message = thread.message();
            report(&entry, &message.explain(message.at(&entry, fault)));
        }
    }
}

fn check_host_key<'a>(thread: &'a Thread, entry: Assignment<'a>) -> Outcome<'a> {
    let Assignment { key, value, .. } = entry;
    let keys = thread.entries().keys();
    let Some(known) = keys.find(key) else {
        let hint = thread.hint(key, &mut keys.top_level().map(|known| known.name));
        return Err(fault!(UnknownKey, key; hint));
    };
    // The value may have been assigned before its key was declared.
    entry.validate_as(known)?;
    // An instance whose class is missing passes, having been reported as such.
    let can_log = |entry: Assignment<'_>| {
        lookup::class(thread, entry.value, ModuleId::HOST)
            .map_or(true, |(_, class)| class.kind() == LOGGER.name())
    };
    if same(key, MIN_VERSION.name()) && !is_any_module(thread, first_word(value).0) {
        Err(fault!(MinVersionOfNothing, value))
    } else if same(key, LOGGER.name())
        && !value.is_empty()
        && !thread.entries().declaration(value).is_some_and(can_log)
    {
        Err(fault!(NotALogger, value))
    } else {
        Ok(())
    }
}

/// The crate that declared `group` judges the keys of its sections. It never sees those of an
/// add-on that has no section, so they are reported here.
fn check_has_section<'a>(
    thread: &Thread,
    group: &Info,
    name: &'a str,
    key: &'a str,
) -> Outcome<'a> {
    let mut headers = thread.entries().all_named(group.name);
    if group.heads != Heads::AddonSections || headers.any(|path| AddonName::of_path(path).is(name))
    {
        return Ok(());
    }
    Err(fault!(NoSection, key, cut(key, b'.').0))
}

fn is_asked_for_in_vain(thread: &Thread, name: &str) -> bool {
    linked::HOST_KEYS.is_set()
        && thread
            .entries()
            .iter()
            .any(|entry| asks_in_vain(thread, &entry, name))
}

fn is_any_module(thread: &Thread, name: &str) -> bool {
    let is_on_disk = |addons: &AddonsPart<Thread>| {
        !(addons.peek)(thread, name, &|_| Ok(()))
            .is_err_and(|error| error.kind() == ErrorKind::NotFound)
    };
    thread
        .modules()
        .all()
        .any(|module| same(module.name(), name) || same(module.image().file_name(), name))
        || is_asked_for_in_vain(thread, name)
        || thread.addons().is_some_and(is_on_disk)
}

/// `key` is what a host's key that stood in a section would have been as a setting.
fn check_not_hidden<'a>(thread: &'a Thread, key: &'a str) -> Outcome<'a> {
    let (scope, name) = cut(key, b'.');
    let is_meant =
        || thread.entries().setting(scope, name).is_none() && check_setting(thread, key).is_ok();
    let exists = Target::named(thread, scope).is_ok() || !is_asked_for_in_vain(thread, scope);
    match exists && is_meant() {
        true => Err(fault!(HiddenHostKey, name, key)),
        false => Ok(()),
    }
}

fn check_setting<'a>(thread: &'a Thread, key: &'a str) -> Outcome<'a> {
    let (scope, name) = cut(key, b'.');
    let missing = match Target::named(thread, scope) {
        Ok(_) if name.bytes().any(|byte| byte == b'.') => {
            return Err(fault!(BadInstanceKey, key));
        }
        Ok(target) => return target.scope.find(thread, name).map(drop),
        // An instance whose class is missing, or an add-on that was refused, has been reported as such.
        Err(_) if is_asked_for_in_vain(thread, scope) => {
            return Ok(());
        }
        Err(missing) => missing,
    };
    // An add-on that is loaded later may have its settings in the file all the same.
    let peeked = thread.addons().and_then(|addons| {
        (addons.peek)(thread, scope, &|note| {
            Ok(SettingsScope::of_module(note)
                .find(thread, name)
                .map(drop)?)
        })
        .ok()
    });
    match peeked {
        Some(found) => found.map_err(|error| thread.message().record(error)),
        None => Err(thread.message().within(&fault!(UnknownKey, key), missing)),
    }
}

/// Whether `entry` declares the instance `name`, or names a file of that name that was not loaded.
fn asks_in_vain(thread: &Thread, entry: &Assignment<'_>, name: &str) -> bool {
    if let Some(instance) = entry.instance() {
        return same(instance, name);
    }
    let stem = file_stem(entry.value);
    (same(entry.key, EXTENSION.name()) || thread.entries().keys().heads_addon_sections(entry.key))
        && (same(stem, name) || stem.strip_prefix("lib") == Some(name))
        && thread.modules().loaded_as(entry.value).is_none()
}
