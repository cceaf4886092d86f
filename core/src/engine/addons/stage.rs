//! Giving add-ons their rows, where they wait for a start, and changing the file that a row has.

use super::candidates::Search;
use crate::code::image::{Image, Position};
use crate::declare::assignment::Assignment;
use crate::declare::core_keys::{EXTENSION, REQUIRED};

use crate::declare::key::AddonName;
use crate::declare::state::State;
use crate::engine::change::{lifecycle, resolve};
use crate::engine::run::parts::Report;
use crate::engine::run::report;
use crate::engine::run::thread::Thread;
use crate::engine::tables::modules::Module;
use crate::engine::tables::plan::{Asked, Need, Turn};
use crate::error::{Error, ErrorKind};
use crate::fault::{Outcome, Subject, fault};
use crate::memory::block::Text;
use crate::text::{cut, is_name, same};
use core::fmt::Display;

/// Lets the waiting built-ins take their memory and rows before any add-on can.
pub(crate) fn provide_for_built_ins(thread: &Thread) {
    let waiting = thread.modules().in_state(State::Pending);
    for module in waiting.filter(|module| !module.image().is_addon()) {
        // Whatever fails here fails again at its start, and is reported then.
        let _ = lifecycle::provide(thread, module);
    }
}

/// Logs that a module is not on its first candidate, and keeps the first cause.
fn note_fallback(thread: &Thread, module: &Module, cause: &dyn Display) {
    let place = Subject::Text(module.image().place());
    report::warn(thread, &format_args!("{cause}; falling back to {place}"));
    let kept = module.image().origin().map(|origin| origin.fallback());
    if let Some(kept) = kept.filter(|kept| kept.get().is_none()) {
        kept.set(Text::text(thread.allocator(), (), cause).ok());
    }
}

/// Gives an add-on a row, or finds the one that it has. With `name`, the note must agree.
pub(crate) fn by_request<'a>(
    thread: &'a Thread,
    request: &str,
    name: Option<&str>,
) -> Outcome<'a, &'a Module> {
    let modules = thread.modules();
    let message = thread.message();
    let mut search = Search::default();
    let Some(image) = search.first_usable(thread, request, Position::default(), name) else {
        let is_absent = search
            .refusal()
            .is_none_or(|error| error.kind() == ErrorKind::NotFound);
        let listed = modules
            .find(request)
            .filter(|_| is_absent || thread.addons().is_none());
        return listed.ok_or_else(|| search.failure(thread, fault!(NoAddon, request)));
    };
    if let Some(twin) = modules
        .all()
        .find(|module| module.image().is_same_file(&image))
    {
        return Ok(twin);
    }
    let holder = modules
        .named(image.name())
        .and_then(|module| Some((module, module.image().origin()?)));
    let module = match holder {
        Some((module, _)) if module.has_failed() => {
            modules.exchange(module, &image);
            module.set_state(State::Pending);
            module
        }
        // This candidate was tried, and the module is the one that took its place.
        Some((module, origin))
            if origin.position() != Position::default() && origin.requested_as() == request =>
        {
            return Ok(module);
        }
        _ => lifecycle::register(thread, &image).map_err(|fault| message.detach(fault))?,
    };
    search
        .refusal()
        .inspect(|why| note_fallback(thread, module, why));
    Ok(module)
}

/// Finds a module, in the table or else in the sources.
pub(crate) fn require<'a>(thread: &'a Thread, name: &str) -> Outcome<'a, &'a Module> {
    thread
        .modules()
        .find(name)
        .map_or_else(|| by_request(thread, name, Some(name)), Ok)
}

/// Like [`require`], for a dependency of `user`, which may have no right to have it loaded.
pub(crate) fn dependency<'a>(
    thread: &'a Thread,
    user: &Image,
    name: &str,
) -> Outcome<'a, &'a Module> {
    match user.denial_of(thread.config(), name) {
        Some(denial) => thread
            .modules()
            .find(name)
            .ok_or_else(|| thread.message().record(denial)),
        None => require(thread, name),
    }
}

/// Finds the add-ons of the first start.
pub(crate) fn all<'a>(thread: &'a Thread, wanted: &[&'a str], report: Report<'_>) -> Outcome<'a> {
    provide_for_built_ins(thread);
    for request in wanted {
        let module = by_request(thread, request, None)?;
        module.set_manual();
        thread.plan(module).ask(Asked::Start);
    }
    configured(thread, &|_| None, &mut |request, error| {
        // Without room for this, the report is all that tells of it.
        let _ = thread
            .leftovers()
            .add_refusal(thread.allocator(), request, error);
        report(error);
    })
}

/// Remembers the configured add-ons that were refused when they were opened, since their rows go.
pub(crate) fn note_refusals(thread: &Thread) {
    for module in thread.modules().all() {
        if let Some(request) = module.image().request()
            && thread.plan(module).turn() == Turn::Refused
        {
            let reason = Subject::Text(module.reason());
            let _ = thread
                .leftovers()
                .add_refusal(thread.allocator(), request, &reason);
        }
    }
}

/// Finds and keeps the add-ons that the configuration names, but for the requests to which `known`
/// has the answer. Only a `required` one fails this: `refused` hears of the others.
pub(crate) fn configured<'a>(
    thread: &'a Thread,
    known: &dyn Fn(&str) -> Option<&'a Module>,
    refused: &mut dyn FnMut(&str, &Error),
) -> Outcome<'a> {
    let entries = thread.entries();
    let keep = |module: &Module| _ = thread.plan(module).raise(Need::Kept);
    let mut refuse = |entry: Assignment<'_>, fault| {
        refused(
            entry.value,
            &thread.message().explain(thread.message().at(&entry, fault)),
        )
    };
    for entry in entries
        .iter()
        .filter(|entry| same(entry.key, EXTENSION.name()))
    {
        // What this line loaded earlier stays as it is, whatever its file holds by now.
        let loaded = known(entry.value).or_else(|| thread.modules().loaded_as(entry.value));
        match loaded.map_or_else(|| by_request(thread, entry.value, None), Ok) {
            Ok(module) => keep(module),
            // A required add-on is looked for again below, where its failure fails the start.
            Err(_) if entries.all(&REQUIRED).any(|name| name == entry.value) => {}
            Err(fault) => refuse(entry, fault),
        }
    }
    let keys = entries.keys();
    for entry in entries.iter().filter(|entry| {
        keys.heads_addon_sections(entry.key) || keys.loads(entry.key) && is_name(entry.value)
    }) {
        let is_meant = |module: &&Module| module.image().is_meant_by(entry.value);
        let is_its_file = |path| AddonName::of_path(path).is(entry.value);
        let found = match thread.modules().all().find(is_meant) {
            Some(module) => Ok(module),
            // The add-on's `extension` line has reported the refusal.
            None if entries.all(&EXTENSION).any(is_its_file) => continue,
            None => by_request(thread, entry.value, None),
        };
        match found {
            Ok(module) if module.image().is_addon() => keep(module),
            Ok(module) => refuse(entry, fault!(KeyNeedsAddon, module.name(), entry.key)),
            Err(fault) => refuse(entry, fault),
        }
    }
    for entry in entries.iter().filter(|entry| entry.instance().is_some()) {
        // If this fails, the instance says so when its turn comes.
        let _ = require(thread, cut(entry.value, b'.').0).map(keep);
    }
    for name in thread.entries().all(&REQUIRED) {
        keep(require(thread, name).map_err(|fault| thread.message().about("required", fault))?);
    }
    Ok(())
}

/// Finds what the needed modules require, which is then needed as much as they are.
pub(crate) fn spread_needs<'a>(thread: &'a Thread, image_of: &dyn Fn(&'a Module) -> &'a Image) {
    let mut has_grown = true;
    while core::mem::take(&mut has_grown) {
        for module in thread.modules().by_row() {
            let need = thread.plan(module).need();
            let image = image_of(module);
            for name in image.requirements().filter(|_| need > Need::Unknown) {
                has_grown |= image.denial_of(thread.config(), name).is_none()
                    && require(thread, name).is_ok_and(|other| thread.plan(other).raise(need));
            }
        }
    }
}

/// Finds all required modules before any starts, so that no order of requests changes the result.
pub(crate) fn gather(thread: &Thread) {
    let is_new =
        |module: &&Module| module.is(State::Pending) && thread.plan(module).turn() == Turn::Unseen;
    while thread.modules().by_row().any(|module| is_new(&module)) {
        for module in thread.modules().by_row().filter(is_new) {
            thread.plan(module).set_turn(Turn::Gathered);
            for name in module.image().binding_requirements(thread.config()) {
                // The resolver asks again for one that is missing, and reports why.
                let _ = dependency(thread, module.image(), name)
                    .map(|other| resolve::queue(thread, other));
            }
        }
    }
    for name in thread.entries().all(&REQUIRED) {
        thread
            .modules()
            .find(name)
            .inspect(|module| _ = thread.plan(module).raise(Need::Essential));
    }
    spread_essential(thread);
}

/// Like [`spread_needs`], among the modules that are in the table.
fn spread_essential(thread: &Thread) {
    let is_essential = |module: &&Module| thread.plan(module).need() == Need::Essential;
    let mut has_grown = true;
    while core::mem::take(&mut has_grown) {
        for module in thread.modules().all().filter(is_essential) {
            let names = module.image().binding_requirements(thread.config());
            for other in names.filter_map(|name| thread.modules().find(name)) {
                has_grown |= thread.plan(other).raise(Need::Essential);
            }
        }
    }
}

/// Gives an add-on that was closed whatever its file holds now.
pub(crate) fn refresh<'a>(thread: &'a Thread, module: &'a Module) -> Outcome<'a> {
    let origin = module.image().origin();
    let Some(origin) = origin.filter(|origin| origin.token().is_none()) else {
        return Ok(());
    };
    let request = origin.requested_as();
    let name = module.image().file_name();
    let mut search = Search::default();
    let Some(image) = search.first_usable(thread, request, Position::default(), Some(name)) else {
        return Err(search.failure(thread, module.fault()));
    };
    let checked = thread.modules().check_name(&image, module.id());
    checked.map_err(|fault| thread.message().detach(fault))?;
    thread.modules().exchange(module, &image);
    search
        .refusal()
        .inspect(|why| note_fallback(thread, module, why));
    Ok(())
}

/// Closes an add-on that has failed, and queues its next candidate if it has one.
pub(crate) fn fall_back(thread: &Thread, module: &Module) {
    let Some(origin) = module.image().origin() else {
        return;
    };
    module.image().close();
    let next = Position {
        attempt: origin.position().attempt.saturating_add(1),
        ..origin.position()
    };
    let name = Some(module.image().file_name());
    let image = Search::default().first_usable(thread, origin.requested_as(), next, name);
    let Some(image) = image.filter(|image| thread.modules().check_name(image, module.id()).is_ok())
    else {
        return;
    };
    image
        .origin()
        .inspect(|new| new.fallback().set(origin.fallback().take()));
    thread.modules().exchange(module, &image);
    note_fallback(thread, module, &Subject::Text(module.reason()));
    module.set_state(State::Pending);
    thread.plan(module).set_turn(Turn::Unseen);
}
