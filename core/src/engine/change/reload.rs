//! Switching an add-on to the file that is now on disk.

use super::operation::{self, Operation};
use super::switch::{self, Switch};
use super::{lifecycle, load, resolve};
use crate::code::image::{Image, Position};
use crate::declare::dependency::{Dependency, Relation};
use crate::declare::state::State;
use crate::engine::addons::{candidates, open, stage};
use crate::engine::run::thread::Thread;
use crate::engine::tables::modules::Module;
use crate::engine::tables::plan::Need;
use crate::error::Error;
use crate::fault::{Fault, Outcome, fault};
use crate::text::same;

pub(crate) fn reload(operation: &mut Operation<'_>, name: &str) -> Result<(), Error> {
    let (thread, switch) = (operation.get(), Switch::default());
    let explain = |fault| thread.message().explain(fault);
    let module = load::addon(thread, name).map_err(explain)?;
    operation::between_requests(thread)?;
    if !module.is(State::Running) {
        return load::bring_up(thread, module, &|| Ok(())).map_err(explain);
    }
    plan(thread, module, &switch).inspect_err(|_| switch.abandon(thread))?;
    switch.run(operation)?;
    operation::follow_up(operation.get());
    Ok(())
}

fn plan(thread: &Thread, module: &Module, switch: &Switch) -> Result<(), Error> {
    let explain = |fault| thread.message().explain(fault);
    thread.plan(module).halt();
    switch::halt_dependents(thread).map_err(explain)?;
    for other in thread.modules().running() {
        thread.plan(other).raise(Need::Kept);
    }
    let request = module
        .image()
        .origin()
        .map_or("", |origin| origin.requested_as());
    let new = candidates::fetch(thread, request, Position::default(), true)?;
    let new = new.ok_or_else(|| fault!(NotFound, "{}: its file is gone", module.name()))?;
    prepare(thread, module, &new).map_err(explain)?;
    for user in switch::dependents(thread, module) {
        check_range(thread, user.image(), module, &new).map_err(explain)?;
    }
    for other in new
        .dependencies()
        .filter(Dependency::is_required)
        .filter_map(|need| thread.modules().find(need.name))
    {
        check_range(thread, &new, other, other.image()).map_err(explain)?;
    }
    open_new(thread, module, &new)?;
    Ok(switch.versions.add(thread, module, new)?)
}

/// Refuses `new` in the row of `used` if `user` does not take its version.
fn check_range<'a>(
    thread: &'a Thread,
    user: &'a Image,
    used: &Module,
    new: &'a Image,
) -> Outcome<'a> {
    let needs = user
        .dependencies()
        .filter(|need| need.relation != Relation::Conflicts);
    let version = new.note().version();
    match needs
        .filter(|need| need.name == used.name())
        .find(|need| !need.accepts(version))
    {
        Some(need) => Err(thread.message().within(
            &fault!(Dependency, "{}: needs {}", user.name(), need.name),
            resolve::out_of_range(need, version),
        )),
        None => Ok(()),
    }
}

fn renamed<'a>(module: &'a Module, new: &'a Image) -> Fault<'a> {
    fault!(
        Invalid,
        "{}: holds {}, not {}",
        new.place(),
        new.name(),
        module.name()
    )
}

/// All that can be checked of a new version while the old one serves. It finds what that requires.
pub(super) fn prepare<'a>(thread: &'a Thread, module: &'a Module, new: &'a Image) -> Outcome<'a> {
    if new.alias().is_some() != module.image().alias().is_some()
        || new.alias().is_none() && new.name() != module.name()
    {
        return Err(renamed(module, new));
    }
    lifecycle::admit(thread, module, new.note())?;
    let room = thread
        .tables()
        .functions()
        .check_room(new.note(), module.note().function_count());
    room.map_err(|fault| thread.message().about(new.place(), fault))?;
    if let Some(part) = thread.parts().settings() {
        (part.build)(thread, thread.arena().allocator(), new.note())?;
    }
    for need in new.dependencies().filter(Dependency::is_required) {
        let lead = fault!(Dependency, "{}: needs {}", new.place(), need.name);
        stage::require(thread, need.name).map_err(|fault| thread.message().within(&lead, fault))?;
    }
    Ok(())
}

/// Opens a new version while the old one serves.
pub(super) fn open_new(thread: &Thread, module: &Module, new: &Image) -> Result<(), Error> {
    let opened = open::image(thread, module, new);
    new.origin()
        .inspect(|origin| origin.announce(false, thread.config()));
    opened?;
    if same(new.name(), module.name()) {
        Ok(())
    } else {
        Err(renamed(module, new).into())
    }
}
