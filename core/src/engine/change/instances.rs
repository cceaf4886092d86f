//! Configured instances: named objects that the configuration declares as `:NAME = MODULE.CLASS`.

use crate::declare::assignment::Assignment;
use crate::declare::handle::Lifetime;
use crate::declare::note::ClassInfo;
use crate::engine::run::lookup;
use crate::engine::run::objects::{self, NewObject};
use crate::engine::run::parts::{PreviousInstance, Report};
use crate::engine::run::settings::{self, SettingsScope};
use crate::engine::run::thread::Thread;
use crate::engine::tables::modules::{Module, ModuleId};
use crate::engine::tables::objects::{Instance, InstanceName, Object, Phase};
use crate::error::Error;
use crate::fault::{Outcome, fault};
use crate::memory::block::Text;
use crate::memory::unique;
use crate::text::{cut, is_name};

/// The module that a declaration names, if it is in the table.
pub(crate) fn module_of<'a>(thread: &'a Thread, name: &str) -> Option<&'a Module> {
    thread
        .modules()
        .find(cut(thread.entries().declaration(name)?.value, b'.').0)
}

/// The module and class of a declared instance.
pub(crate) fn class_of<'a>(
    thread: &'a Thread,
    entry: &Assignment<'a>,
) -> Outcome<'a, (&'a Module, ClassInfo<'a>)> {
    let name = entry.instance().unwrap_or("");
    let owner = cut(entry.value, b'.').0;
    let found = if !is_name(name) {
        Err(fault!(BadInstanceName))
    } else if thread.modules().find(name).is_some() {
        Err(fault!(InstanceNameTaken))
    } else {
        lookup::class(thread, entry.value, ModuleId::HOST).map_err(|fault| {
            let absent = thread
                .addons()
                .filter(|_| thread.modules().find(owner).is_none());
            let refusal = absent.and_then(|addons| (addons.peek)(thread, owner, &|_| Ok(())).err());
            refusal.map_or(fault, |error| thread.message().record(error))
        })
    };
    found.map_err(|fault| {
        thread
            .message()
            .at(entry, thread.message().about(name, fault))
    })
}

/// The rows of the instances that have stopped and are no longer declared.
fn leftovers(thread: &Thread) -> impl Iterator<Item = &Object> {
    thread.objects().instances().filter(|object| {
        object.is(Phase::Vacant) && thread.entries().declaration(object.name()).is_none()
    })
}

pub(crate) fn forget_undeclared(thread: &Thread) {
    leftovers(thread).for_each(|object| object.set_instance(None));
}

/// The row of an instance. A new row gets `spare` as its name, if that is given.
fn row_for<'a>(
    thread: &'a Thread,
    name: &str,
    spare: Option<InstanceName>,
) -> Outcome<'a, &'a Object> {
    if let Some(object) = thread.objects().instance(name) {
        return Ok(object);
    }
    let free = thread.objects().free_row();
    let object = free.or_else(|full| leftovers(thread).next().ok_or(full))?;
    let name = spare.map_or_else(|| Instance::name_block(thread.allocator(), name), Ok)?;
    object.set_instance(Some(name));
    Ok(object)
}

/// Starts an instance that was halted, as it was.
pub(crate) fn restart(
    thread: &Thread,
    name: &str,
    mut previous: PreviousInstance,
) -> Result<(), Error> {
    let object = row_for(thread, name, previous.name_block.take())?;
    start(thread, object, Some(previous))
}

/// Starts an instance that is not running, as it was before or else as it is configured.
/// If that fails, its row keeps the reason.
fn start(
    thread: &Thread,
    object: &Object,
    previous: Option<PreviousInstance>,
) -> Result<(), Error> {
    let Some(instance) = object.instance().filter(|_| object.is(Phase::Vacant)) else {
        return Ok(());
    };
    let mut previous = previous;
    let outcome =
        settings::retry_without_refused(&mut || build(thread, object, &instance, previous.take()))
            .map_err(|fault| thread.message().explain(fault));
    objects::end(thread, &|_| false);
    if outcome.as_ref().err().map_or("", Error::message) != instance.reason() {
        let reason = outcome
            .as_ref()
            .err()
            .and_then(|error| Text::text(thread.allocator(), (), error).ok());
        instance.set_reason(reason);
    }
    outcome
}

fn build<'a>(
    thread: &'a Thread,
    object: &'a Object,
    instance: &Instance,
    previous: Option<PreviousInstance>,
) -> Outcome<'a> {
    let about = |fault| thread.message().about(object.name(), fault);
    instance.set_failed(false);
    let (module, class) = match previous.as_ref().map(|previous| previous.class) {
        Some((module, index)) => {
            let module = thread.modules().get(module);
            let class = module.note().classes().nth(index.into());
            (module, class.ok_or_else(|| object.fault())?)
        }
        None => {
            let declaration = thread.entries().declaration(object.name());
            class_of(thread, &declaration.ok_or_else(|| object.fault())?)?
        }
    };
    lookup::ready(thread, module.id()).map_err(about)?;
    // From here on a failure is the instance's own.
    instance.set_failed(true);
    let scope = SettingsScope::of_object(object.name(), class);
    let allocator = thread.arena().allocator_with_reserve(true);
    let settings = previous.map_or_else(
        || scope.build(thread, allocator),
        |previous| Ok(previous.settings),
    )?;
    instance.set_epoch(unique::epoch().unwrap_or(0));
    module.image().announce(true, thread.config());
    let new = NewObject {
        module,
        class,
        holder: ModuleId::HOST,
        lifetime: Lifetime::Lasting,
        allocator,
    };
    let built = objects::construct(thread, object, new, scope, settings);
    objects::end(thread, &|_| false);
    module.image().announce(false, thread.config());
    built.map_err(about)?;
    instance.set_failed(false);
    Ok(())
}

/// Gives a declared instance its row and starts it, unless it runs.
pub(crate) fn start_named(thread: &Thread, name: &str) -> Result<(), Error> {
    let object = row_for(thread, name, None).map_err(|fault| {
        let message = thread.message();
        let fault = message.about(name, fault);
        let declaration = thread.entries().declaration(name);
        message.explain(declaration.map_or(fault, |entry| message.at(&entry, fault)))
    })?;
    start(thread, object, None)
}

/// Starts the instances that are new or were waiting for their modules, in the order of the
/// configuration. Each reason is reported once.
pub(crate) fn start_waiting(thread: &Thread, report: Report<'_>) {
    for name in thread.entries().instances() {
        let instance = thread.objects().instance(name).and_then(Object::instance);
        if instance.is_some_and(|instance| instance.has_failed()) {
            continue;
        }
        let known = instance.map_or("", |instance| instance.head().reason());
        if let Err(error) = start_named(thread, name)
            && error.message() != known
        {
            report(&error);
        }
    }
}
