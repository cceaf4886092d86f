//! What a new configuration changes: which add-ons stay, and which must restart.

use super::changes::{Keep, Read};
use super::versions::Versions;
use super::{instances, keys, resolve};
use crate::code::image::{Image, Position};
use crate::declare::assignment::Rank;
use crate::declare::core_keys::{ALLOW_OVERRIDE, EXTENSION};
use crate::declare::key::Heads;
use crate::declare::note::Note;
use crate::declare::state::State;
use crate::engine::addons::candidates::{self, Search};
use crate::engine::addons::stage;
use crate::engine::run::settings::SettingsScope;
use crate::engine::run::thread::Thread;
use crate::engine::run::{lookup, report};
use crate::engine::tables::config::{ConfigWriter, Entries};
use crate::engine::tables::modules::Module;
use crate::engine::tables::objects::Object;
use crate::engine::tables::plan::Need;
use crate::error::{Error, ErrorKind};
use crate::fault::Outcome;
use crate::memory::values::Values;
use crate::text::{cut, same};

/// Puts the configuration that `read` gives in the table, and gives the old one. What `keep` picks
/// stays, or else what the host set over the files.
pub(super) fn swap_in(
    thread: &Thread,
    keep: Option<Keep<'_>>,
    read: Read<'_>,
) -> Result<Entries, Error> {
    let config = thread.entries().empty_like();
    let mut writer = ConfigWriter::new(&config, thread.arena());
    for entry in thread.entries().iter() {
        match keep {
            Some(keep) if keep(&entry) => writer.copy(entry)?,
            None if entry.rank == Rank::Host => writer.push(entry)?,
            _ => {}
        }
    }
    read(&mut writer)?;
    config.swap(thread.entries());
    Ok(config)
}

/// Tries again what had failed under the old configuration. That may fail again without undoing
/// the change.
pub(super) fn retry_failed(thread: &Thread) {
    thread.leftovers().retain_refusals(&|_| false);
    for module in thread.modules().by_row().filter(|it| it.has_failed()) {
        let _ = resolve::queue(thread, module);
    }
    resolve::start_pending(thread);
    for instance in thread.objects().instances().filter_map(Object::instance) {
        instance.set_failed(false);
    }
}

/// Checks the new configuration, which is in the table, and decides what stays and what must halt.
pub(super) fn plan<'a>(thread: &'a Thread, old: &Entries, versions: &'a Versions) -> Outcome<'a> {
    find_new_versions(thread, old, versions)?;
    keep_what_is_needed(thread, versions)?;
    for module in thread.modules().by_row() {
        let may_override = |config: &Entries| config.lists(&ALLOW_OVERRIDE, module.name());
        let stays_as_it_is = thread.plan(module).need() >= Need::Kept
            && check_fit(thread, old, versions.after(module).note())?
                .as_ref()
                .map_or(&[][..], Values::get)
                == module.settings().get()
            && may_override(old) == may_override(thread.entries());
        if !stays_as_it_is {
            thread.plan(module).halt();
        }
    }
    check_the_rest(thread, old, versions)
}

/// Whether a key is new. A mistyped one would put a running setting back to its default, but one
/// that the running configuration has too changes nothing.
fn is_new(old: &Entries, key: &str) -> bool {
    old.assignments(key).next().is_none()
}

/// Checks all that the configuration says about one version of a module and about its instances,
/// and gives the module's settings.
fn check_fit<'a>(thread: &'a Thread, old: &Entries, note: Note<'a>) -> Outcome<'a, Option<Values>> {
    let message = thread.message();
    let check = |name: &str, scope: SettingsScope<'a>| {
        let values = scope.build(thread, thread.allocator())?;
        for entry in thread.entries().iter() {
            let (owner, setting) = cut(entry.key, b'.');
            if same(owner, name)
                && entry.rank != Rank::Saved
                && !setting.is_empty()
                && !setting.contains('.')
                && is_new(old, entry.key)
            {
                scope
                    .find(thread, setting)
                    .map_err(|fault| message.at(&entry, fault))?;
            }
        }
        Ok(values)
    };
    for entry in thread.entries().declarations() {
        let name = entry.instance().unwrap_or("");
        let (owner, class) = cut(entry.value, b'.');
        if same(owner, note.name()) {
            let class = lookup::class_in(thread, note, class)
                .map_err(|fault| message.at(&entry, message.about(name, fault)))?;
            check(name, SettingsScope::of_object(name, class))?;
        }
    }
    match thread.parts().settings() {
        Some(_) => check(note.name(), SettingsScope::of_module(note)),
        None => Ok(None),
    }
}

/// Whether the new configuration adds, removes or changes a section of this add-on.
fn is_section_changed(thread: &Thread, old: &Entries, module: &Module) -> bool {
    fn lines<'a>(
        config: &'a Entries,
        addon: &'a Image,
    ) -> impl Iterator<Item = (&'a str, &'a str)> {
        config
            .iter()
            .filter_map(move |entry| match config.keys().split(entry.key) {
                Some((group, name, key)) => (group.heads == Heads::AddonSections
                    && addon.is_meant_by(name))
                .then_some((key, entry.value)),
                None => (config.keys().heads_addon_sections(entry.key)
                    && addon.is_meant_by(entry.value))
                .then_some(("", "")),
            })
    }
    let addon = module.image();
    !lines(old, addon).eq(lines(thread.entries(), addon))
}

/// An add-on stays as it is, whatever its file holds by now, unless the configuration names another
/// file for it, changes its section, or says something that only the new contents of its file can take.
fn find_new_versions(thread: &Thread, old: &Entries, versions: &Versions) -> Outcome<'static> {
    let Some(addons) = thread.addons() else {
        return Ok(());
    };
    fn requests(config: &Entries) -> impl Iterator<Item = &str> {
        let sections = config
            .iter()
            .filter(|entry| config.keys().heads_addon_sections(entry.key));
        // An `extension` line chooses the file of an add-on that has a section too.
        config
            .all(&EXTENSION)
            .chain(sections.map(|entry| entry.value))
    }
    let names = |config: &Entries, request: &str| requests(config).any(|other| other == request);
    for request in
        requests(thread.entries()).filter(|request| thread.modules().loaded_as(request).is_none())
    {
        let Some(new) = Search::default().first_usable(thread, request, Position::default(), None)
        else {
            continue;
        };
        let is_replaced = |module: &&Module| {
            let origin = module
                .image()
                .origin()
                .filter(|_| module.is(State::Running) && versions.of(module).is_none());
            origin.is_some_and(|origin| {
                let earlier = origin.requested_as();
                let has_moved = names(old, earlier) && !names(thread.entries(), earlier);
                // Only the source can tell which module a line restricts that does not spell its name.
                let is_newly_restricted = new.is_untrusted()
                    && !module.image().is_untrusted()
                    && !module.image().is_meant_by(request);
                has_moved && !module.image().is_same_file(&new) || is_newly_restricted
            })
        };
        if let Some(module) = thread.modules().named(new.name()).filter(is_replaced) {
            versions.add(thread, module, new)?;
        }
    }
    for module in thread.modules().by_row() {
        let Some(origin) = module
            .image()
            .origin()
            .filter(|_| versions.of(module).is_none())
        else {
            continue;
        };
        if module.is(State::Running) && is_section_changed(thread, old, module) {
            versions.fetch(thread, module, origin.position())?;
            continue;
        }
        let fit = check_fit(thread, old, module.note());
        if !fit.is_err_and(|error| error.kind() != ErrorKind::Full) {
            continue;
        }
        // If the file is of no help, the misfit is reported in its turn.
        if module.is_idle() {
            let _ = (addons.refresh)(thread, module);
        } else if let Ok(Some(new)) =
            candidates::fetch(thread, origin.requested_as(), Position::default(), false)
                .inspect_err(|_| thread.message().forget())
            && !module.image().is_same_file(&new)
            && module.is(State::Running)
        {
            versions.add(thread, module, new)?;
        }
    }
    Ok(())
}

/// Finds the add-ons that the configuration names. They stay, with the built-ins, those that the
/// host loaded, and all that these require.
fn keep_what_is_needed<'a>(thread: &'a Thread, versions: &'a Versions) -> Outcome<'a> {
    let replaced = |request: &str| {
        let is_it =
            |module: &&Module| versions.of(module).and_then(Image::request) == Some(request);
        thread.modules().running().find(is_it)
    };
    let mut problem = None;
    stage::configured(thread, &replaced, &mut |_, error| {
        _ = problem.get_or_insert_with(|| error.clone())
    })?;
    if let Some(problem) = problem {
        return Err(thread.message().record(problem));
    }
    for module in thread.modules().all().filter(|module| {
        module.is_manual() || thread.plan(module).is_wanted() || !module.image().is_addon()
    }) {
        thread.plan(module).raise(Need::Kept);
    }
    stage::spread_needs(thread, &|module| versions.after(module));
    Ok(())
}

/// Checks the instances and keys that `check_fit` has not: those with no module, and the host's.
fn check_the_rest<'a>(thread: &'a Thread, old: &Entries, versions: &Versions) -> Outcome<'a> {
    let has_new_version = |scope: &str| {
        let module = thread
            .modules()
            .find(scope)
            .or_else(|| instances::module_of(thread, scope));
        module.is_some_and(|module| versions.of(module).is_some())
    };
    for entry in thread.entries().declarations() {
        if !entry.instance().is_some_and(has_new_version) {
            instances::class_of(thread, &entry)?;
        }
    }
    let mut unknown = None;
    if thread.parts().settings().is_some() {
        keys::check(thread, &mut |entry, error| {
            if has_new_version(cut(entry.key, b'.').0) {
                return;
            }
            if error.kind() == ErrorKind::NotFound && is_new(old, entry.key) {
                unknown.get_or_insert_with(|| error.clone());
            } else {
                report::log_error(thread, error);
            }
        });
    }
    unknown.map_or(Ok(()), |error| Err(thread.message().record(error)))
}
