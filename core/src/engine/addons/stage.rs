//! Giving add-ons their rows, where they wait for a start, and changing the file that a row has.

use super::candidates::{self, Search};
use crate::code::image::{Image, Position};
use crate::declare::core_keys::{EXTENSION, REQUIRED};
use crate::declare::dependency::Dependency;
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
    for module in thread
        .modules()
        .all()
        .filter(|module| module.is(State::Pending) && !module.image().is_addon())
    {
        // Whatever fails here fails again at its start, and is reported then.
        let _ = lifecycle::provide(thread, module);
    }
}

/// Logs that a module is not on its first candidate, and keeps the first cause.
fn note_fallback(thread: &Thread, module: &Module, cause: &dyn Display) {
    report::warn(
        thread,
        &format_args!(
            "{cause}; falling back to {}",
            Subject::Text(module.image().place())
        ),
    );
    if let Some(origin) = module
        .image()
        .origin()
        .filter(|origin| origin.fallback().get().is_none())
    {
        origin
            .fallback()
            .set(Text::text(thread.arena().allocator(), (), cause).ok());
    }
}

/// Gives an add-on a row, or finds the one that it has. With `name`, the note must agree.
pub(crate) fn by_request<'a>(
    thread: &'a Thread,
    request: &str,
    name: Option<&str>,
) -> Outcome<'a, &'a Module> {
    let (modules, message) = (thread.modules(), thread.message());
    let Search { image, refusal } =
        candidates::first_usable(thread, request, Position::default(), name);
    let Some(image) = image else {
        let error = refusal.unwrap_or_else(|| candidates::absent(request).into());
        let is_absent = error.kind() == ErrorKind::NotFound || thread.addons().is_none();
        return modules
            .find(request)
            .filter(|_| is_absent)
            .ok_or_else(|| message.record(error));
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
        _ => lifecycle::register(thread, &image).map_err(|fault| message.record(fault.into()))?,
    };
    refusal.inspect(|refusal| note_fallback(thread, module, refusal));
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
            .tables()
            .leftovers()
            .add_refusal(thread.arena().allocator(), request, error);
        report(error);
    })
}

/// Remembers the configured add-ons that were refused when they were opened, since their rows go.
pub(crate) fn note_refusals(thread: &Thread) {
    for module in thread
        .modules()
        .all()
        .filter(|module| thread.plan(module).turn() == Turn::Refused)
    {
        if let Some(origin) = module.image().origin() {
            let _ = thread.tables().leftovers().add_refusal(
                thread.arena().allocator(),
                origin.requested_as(),
                &Subject::Text(module.reason()),
            );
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
    let keep = |module: &Module| _ = thread.plan(module).raise(Need::Kept);
    for entry in thread
        .entries()
        .iter()
        .filter(|entry| same(entry.key, EXTENSION.name()))
    {
        // What this line loaded earlier stays as it is, whatever its file holds by now.
        let loaded = known(entry.value).or_else(|| thread.modules().loaded_as(entry.value));
        match loaded.map_or_else(|| by_request(thread, entry.value, None), Ok) {
            Ok(module) => keep(module),
            // A required add-on is looked for again below, where its failure fails the start.
            Err(_)
                if thread
                    .entries()
                    .all(&REQUIRED)
                    .any(|name| name == entry.value) => {}
            Err(fault) => refused(entry.value, &entry.locate(&thread.message().explain(fault))),
        }
    }
    for entry in thread.entries().iter().filter(|entry| {
        let keys = thread.entries().keys();
        keys.heads_addon_sections(entry.key) || keys.loads(entry.key) && is_name(entry.value)
    }) {
        let loaded = thread
            .modules()
            .all()
            .find(|module| module.image().is_meant_by(entry.value));
        if loaded.is_none()
            && thread
                .entries()
                .all(&EXTENSION)
                .any(|path| AddonName::of_path(path).is(entry.value))
        {
            // The add-on's `extension` line has reported the refusal.
            continue;
        }
        let addon = loaded
            .map_or_else(|| by_request(thread, entry.value, None), Ok)
            .and_then(|module| match module.image().is_addon() {
                true => Ok(module),
                false => Err(fault!(KeyNeedsAddon, module.name(), entry.key)),
            });
        match addon {
            Ok(module) => keep(module),
            Err(fault) => refused(entry.value, &entry.locate(&thread.message().explain(fault))),
        }
    }
    for entry in thread
        .entries()
        .iter()
        .filter(|entry| entry.instance().is_some())
    {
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
            for other in image
                .dependencies()
                .filter(|other| other.is_required() && need > Need::Unknown)
                .filter(|other| image.denial_of(thread.config(), other.name).is_none())
            {
                has_grown |=
                    require(thread, other.name).is_ok_and(|other| thread.plan(other).raise(need));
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
            for need in module
                .image()
                .dependencies()
                .filter(Dependency::is_required)
                .filter(|need| !module.image().only_follows(thread.config(), need.name))
            {
                // The resolver asks again for one that is missing, and reports why.
                let _ = dependency(thread, module.image(), need.name)
                    .map(|other| resolve::queue(thread, other));
            }
        }
    }
    let mut required = thread
        .entries()
        .all(&REQUIRED)
        .filter_map(|name| thread.modules().find(name))
        .peekable();
    if required.peek().is_some() {
        required.for_each(|module| _ = thread.plan(module).raise(Need::Essential));
        spread_essential(thread);
    }
}

/// Like [`spread_needs`], among the modules that are in the table.
fn spread_essential(thread: &Thread) {
    let mut has_grown = true;
    while core::mem::take(&mut has_grown) {
        for module in thread
            .modules()
            .all()
            .filter(|module| thread.plan(module).need() == Need::Essential)
        {
            let needs = module
                .image()
                .dependencies()
                .filter(Dependency::is_required)
                .filter(|need| !module.image().only_follows(thread.config(), need.name));
            for other in needs.filter_map(|need| thread.modules().find(need.name)) {
                has_grown |= thread.plan(other).raise(Need::Essential);
            }
        }
    }
}

/// Gives an add-on that was closed whatever its file holds now.
pub(crate) fn refresh<'a>(thread: &'a Thread, module: &'a Module) -> Outcome<'a> {
    let Some(origin) = module
        .image()
        .origin()
        .filter(|origin| origin.token().is_none())
    else {
        return Ok(());
    };
    let Search { image, refusal } = candidates::first_usable(
        thread,
        origin.requested_as(),
        Position::default(),
        Some(module.image().file_name()),
    );
    let Some(image) = image else {
        return Err(refusal.map_or(module.fault(), |error| thread.message().record(error)));
    };
    thread
        .modules()
        .check_name(&image, module.id())
        .map_err(|fault| thread.message().record(fault.into()))?;
    thread.modules().exchange(module, &image);
    refusal.inspect(|refusal| note_fallback(thread, module, refusal));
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
    let image = candidates::first_usable(
        thread,
        origin.requested_as(),
        next,
        Some(module.image().file_name()),
    )
    .image;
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
