//! Changing over to a new configuration, or not at all.

use super::operation::{self, Operation};
use super::rollback::Versions;
use super::switch::{self, Switch};
use super::{instances, keys, lifecycle, reload, resolve};
use crate::code::image::{Image, Position};
use crate::declare::assignment::Rank;
use crate::declare::isolate::Named;
use crate::declare::note::Note;
use crate::declare::state::State;
use crate::engine::addons::{candidates, stage};
use crate::engine::run::settings::SettingsScope;
use crate::engine::run::thread::Thread;
use crate::engine::run::{lookup, report};
use crate::engine::tables::config::{ConfigWriter, Entries};
use crate::engine::tables::modules::Module;
use crate::engine::tables::objects::Object;
use crate::engine::tables::plan::{Before, Need};
use crate::error::{Error, ErrorKind};
use crate::fault::fault;
use crate::memory::values::Values;
use crate::text::{cut, same};

type Read<'r> = &'r mut dyn FnMut(&mut ConfigWriter<'_>) -> Result<(), Error>;

pub(crate) fn reconfigure(operation: &mut Operation<'_>, read: Read<'_>) -> Result<(), Error> {
    let (thread, config) = (operation.get(), Entries::default());
    operation::between_requests(thread)?;
    let mut writer = ConfigWriter::new(&config, thread.arena());
    for entry in thread
        .entries()
        .iter()
        .filter(|entry| entry.rank == Rank::Host)
    {
        writer.push(entry)?;
    }
    read(&mut writer)?;
    config.swap(thread.entries());
    let switch = Switch {
        other_config: Some(config),
        ..Switch::default()
    };
    plan(thread, &switch).inspect_err(|_| switch.abandon(thread))?;
    switch.run(operation)?;
    drop(switch);
    commit(operation);
    Ok(())
}

/// Removes what the configuration no longer needs, and tries again what had failed before. That
/// may fail again without undoing the change.
fn commit(operation: &mut Operation<'_>) {
    let thread = operation.get();
    thread.tables().leftovers().retain_refusals(&|_| false);
    let leaves = |module: &&Module| {
        thread.plan(module).need() < Need::Kept && thread.plan(module).before() != Before::Absent
    };
    for module in thread
        .modules()
        .by_row()
        .filter(leaves)
        .filter(|module| !module.is(State::Running))
    {
        lifecycle::remove(thread, module);
    }
    operation.sweep();
    let thread = operation.get();
    for module in thread
        .modules()
        .by_row()
        .filter(|module| module.has_failed())
    {
        let _ = resolve::queue(thread, module);
    }
    resolve::start_pending(thread);
    for instance in thread.objects().instances().filter_map(Object::instance) {
        instance.set_failed(false);
    }
    operation::follow_up(thread);
}

/// Checks the new configuration, which is in the table, and decides what stays and what must halt.
fn plan(thread: &Thread, switch: &Switch) -> Result<(), Error> {
    let Some(old) = &switch.other_config else {
        return Ok(());
    };
    let explain = |fault| thread.message().explain(fault);
    find_new_versions(thread, old, &switch.versions)?;
    keep_what_is_needed(thread, &switch.versions)?;
    for module in thread.modules().by_row() {
        let (new, plan) = (switch.versions.of(module), thread.plan(module));
        let may_override = |config: &Entries| {
            config
                .all("allow_override")
                .any(|name| same(name, module.name()))
        };
        let stays_as_it_is = plan.need() >= Need::Kept
            && check_fit(thread, old, new.unwrap_or(module.image()).note())?
                .as_ref()
                .map_or(&[][..], Values::get)
                == module.settings().get()
            && new.is_none()
            && may_override(old) == may_override(thread.entries());
        if !stays_as_it_is {
            plan.halt();
        }
    }
    check_the_rest(thread, old, &switch.versions)?;
    switch::halt_dependents(thread).map_err(explain)?;
    for module in thread.modules().running() {
        switch
            .versions
            .of(module)
            .map_or(Ok(()), |new| reload::open_new(thread, module, new))?;
    }
    Ok(())
}

/// Whether a key is new. A mistyped one would put a running setting back to its default, but one
/// that the running configuration has too changes nothing.
fn is_new(old: &Entries, key: &str) -> bool {
    !old.iter().any(|entry| same(entry.key, key))
}

/// Checks all that the configuration says about one version of a module and about its instances,
/// and gives the module's settings.
fn check_fit(thread: &Thread, old: &Entries, note: Note<'_>) -> Result<Option<Values>, Error> {
    let check = |name: &str, scope: SettingsScope<'_>| {
        let values = scope
            .build(thread, thread.arena().allocator())
            .map_err(|fault| thread.message().explain(fault))?;
        for entry in thread.entries().iter() {
            let (owner, setting) = cut(entry.key, b'.');
            if same(owner, name)
                && !setting.is_empty()
                && !setting.contains('.')
                && entry.rank != Rank::Saved
                && is_new(old, entry.key)
            {
                scope
                    .find(thread, setting)
                    .map_err(|fault| entry.locate(&fault.into()))?;
            }
        }
        Ok::<_, Error>(values)
    };
    for entry in thread
        .entries()
        .instances()
        .filter_map(|name| thread.entries().declaration(name))
    {
        let (name, (owner, class)) = (entry.instance().unwrap_or(""), cut(entry.value, b'.'));
        if same(owner, note.name()) {
            let class = lookup::class_in(thread, note, class);
            let class = class.map_err(|fault| {
                entry.locate(
                    &thread
                        .message()
                        .explain(thread.message().about(name, fault)),
                )
            })?;
            check(name, SettingsScope::of_object(name, class))?;
        }
    }
    match thread.parts().settings() {
        Some(_) => check(note.name(), SettingsScope::of_module(note)),
        None => Ok(None),
    }
}

/// Whether the new configuration moves an add-on to another process, or changes what it may do there.
fn is_isolated_otherwise(thread: &Thread, old: &Entries, module: &Module) -> bool {
    fn terms<'a>(
        config: &'a Entries,
        named: Named<'a>,
    ) -> impl Iterator<Item = (&'a str, &'a str)> {
        config.iter().filter_map(move |entry| {
            if named.is_isolated_by(&entry) {
                Some(("", ""))
            } else {
                named.key_of(&entry).zip(Some(entry.value))
            }
        })
    }
    let named = module.image().named();
    !terms(old, named).eq(terms(thread.entries(), named))
}

/// An add-on stays as it is, whatever its file holds by now, unless the configuration names another
/// file for it, isolates it otherwise, or says something that only the new contents of its file can take.
fn find_new_versions(thread: &Thread, old: &Entries, versions: &Versions) -> Result<(), Error> {
    let Some(addons) = thread.addons() else {
        return Ok(());
    };
    let add = |module: &Module, new: Image| {
        reload::prepare(thread, module, &new).map_err(|fault| thread.message().explain(fault))?;
        Ok::<_, Error>(versions.add(thread, module, new)?)
    };
    let names =
        |config: &Entries, request: &str| config.all("extension").any(|other| other == request);
    for request in thread
        .entries()
        .all("extension")
        .filter(|request| thread.modules().loaded_as(request).is_none())
    {
        let Some(new) = candidates::first_usable(thread, request, Position::default(), None).image
        else {
            continue;
        };
        let is_replaced = |module: &&Module| {
            let origin = module
                .image()
                .origin()
                .filter(|_| module.is(State::Running) && versions.of(module).is_none());
            origin.is_some_and(|origin| {
                names(old, origin.requested_as()) && !names(thread.entries(), origin.requested_as())
            }) && !module.image().is_same_file(&new)
        };
        if let Some(module) = thread.modules().named(new.name()).filter(is_replaced) {
            add(module, new)?;
        }
    }
    for module in thread
        .modules()
        .by_row()
        .filter(|module| versions.of(module).is_none())
    {
        if let Some(origin) = module
            .image()
            .origin()
            .filter(|_| module.is(State::Running) && is_isolated_otherwise(thread, old, module))
        {
            let new = candidates::fetch(thread, origin.requested_as(), origin.position(), true)?;
            add(
                module,
                new.ok_or_else(|| fault!(NotFound, "{}: its file is gone", module.name()))?,
            )?;
            continue;
        }
        let fit = check_fit(thread, old, module.note());
        let is_misfit = fit.is_err_and(|error| error.kind() != ErrorKind::Full);
        let Some(origin) = module.image().origin().filter(|_| is_misfit) else {
            continue;
        };
        // If the file is of no help, the misfit is reported in its turn.
        if module.is_idle() {
            let _ = (addons.refresh)(thread, module);
        } else if let Ok(Some(new)) =
            candidates::fetch(thread, origin.requested_as(), Position::default(), false)
            && !module.image().is_same_file(&new)
            && module.is(State::Running)
        {
            add(module, new)?;
        }
    }
    Ok(())
}

/// Finds the add-ons that the configuration names. They stay, with the built-ins, those that the
/// host loaded, and all that these require.
fn keep_what_is_needed(thread: &Thread, versions: &Versions) -> Result<(), Error> {
    let is_new_version = |module: &&Module, request: &str| {
        versions
            .of(module)
            .and_then(Image::origin)
            .is_some_and(|origin| origin.requested_as() == request)
    };
    let replaced = |request: &str| {
        thread
            .modules()
            .running()
            .find(|module| is_new_version(module, request))
    };
    stage::provide_for_built_ins(thread);
    let mut problem = None;
    stage::configured(thread, &replaced, &mut |_, error| {
        _ = problem.get_or_insert_with(|| error.clone())
    })
    .map_err(|fault| thread.message().explain(fault))?;
    problem.map_or(Ok(()), Err)?;
    for module in thread
        .modules()
        .all()
        .filter(|module| module.is_manual() || !module.image().is_addon())
    {
        thread.plan(module).raise(Need::Kept);
    }
    stage::spread_needs(thread, &|module| {
        versions.of(module).unwrap_or(module.image())
    });
    Ok(())
}

/// Checks the instances and keys that `check_fit` has not: those with no module, and the host's.
fn check_the_rest(thread: &Thread, old: &Entries, versions: &Versions) -> Result<(), Error> {
    let has_new_version = |scope: &str| {
        let module = thread
            .modules()
            .find(scope)
            .or_else(|| instances::module_of(thread, scope));
        module.is_some_and(|module| versions.of(module).is_some())
    };
    for entry in thread
        .entries()
        .instances()
        .filter(|name| !has_new_version(name))
        .filter_map(|name| thread.entries().declaration(name))
    {
        instances::class_of(thread, &entry).map_err(|fault| thread.message().explain(fault))?;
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
    unknown.map_or(Ok(()), Err)
}
