//! Finding the keys of the configuration that nothing reads.

use crate::declare::assignment::{Assignment, HOST_KEYS};
use crate::engine::run::lookup;
use crate::engine::run::set::Target;
use crate::engine::run::settings::Scope;
use crate::engine::run::thread::Thread;
use crate::engine::tables::modules::ModuleId;
use crate::error::Error;
use crate::fault::{Outcome, Subject, fault};
use crate::text::{cut, file_stem, same};

/// Shows `report` each assignment that is at fault, and why.
pub(crate) fn check(thread: &Thread, report: &mut dyn FnMut(&Assignment<'_>, &Error)) {
    for entry in thread
        .entries()
        .iter()
        .filter(|entry| entry.instance().is_none())
    {
        let checked = if entry.key.bytes().any(|byte| byte == b'.') {
            check_setting(thread, entry.key)
        } else {
            check_host_key(thread, entry)
        };
        if let Err(fault) = checked {
            report(&entry, &entry.locate(&thread.message().explain(fault)));
        }
    }
}

fn check_host_key<'a>(
    thread: &'a Thread,
    Assignment { key, value, .. }: Assignment<'a>,
) -> Outcome<'a> {
    // An instance whose class is missing passes, having been reported as such.
    let can_log = |entry: Assignment<'_>| {
        lookup::class(thread, entry.value, ModuleId::HOST)
            .map_or(true, |(_, class)| class.kind() == "logger")
    };
    if !HOST_KEYS.iter().any(|known| same(known, key)) {
        Err(fault!(
            NotFound,
            "unknown key {}{?}",
            key,
            thread.hint(key, &mut HOST_KEYS.iter().copied())
        ))
    } else if same(key, "logger")
        && !value.is_empty()
        && !thread.entries().declaration(value).is_some_and(can_log)
    {
        Err(fault!(
            Setting,
            "logger = {}: expected an instance or class of the kind logger",
            value
        ))
    } else {
        Ok(())
    }
}

fn check_setting<'a>(thread: &'a Thread, key: &'a str) -> Outcome<'a> {
    let (scope, name) = cut(key, b'.');
    let missing = match Target::named(thread, scope) {
        Ok(_) if name.bytes().any(|byte| byte == b'.') => {
            return Err(fault!(
                NotFound,
                "unknown key {}: an instance is [MODULE.CLASS:NAME]",
                key
            ));
        }
        Ok(target) => return target.scope.find(thread, name).map(drop),
        // An instance whose class is missing, or an add-on that was refused, has been reported as such.
        Err(_)
            if thread
                .entries()
                .iter()
                .any(|entry| asks_in_vain(thread, &entry, scope)) =>
        {
            return Ok(());
        }
        Err(missing) => missing,
    };
    // An add-on that is loaded later may have its settings in the file all the same.
    let peeked = thread.addons().and_then(|addons| {
        (addons.peek)(thread, scope, &|note| {
            Ok(Scope::of_module(note).find(thread, name).map(drop)?)
        })
        .ok()
    });
    match peeked {
        Some(found) => found.map_err(|error| thread.message().tell(error)),
        None => Err(thread
            .message()
            .within(&format_args!("unknown key {}", Subject::Text(key)), missing)),
    }
}

/// Whether `entry` declares the instance `name`, or names a file of that name that was not loaded.
fn asks_in_vain(thread: &Thread, entry: &Assignment<'_>, name: &str) -> bool {
    if let Some(instance) = entry.instance() {
        return same(instance, name);
    }
    let stem = file_stem(entry.value);
    same(entry.key, "extension")
        && (same(stem, name) || stem.strip_prefix("lib") == Some(name))
        && thread.modules().loaded_as(entry.value).is_none()
}
