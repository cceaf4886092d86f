//! Making objects and resources, calling their methods, and ending them.

use super::callee::{Callee, Method};
use super::gate::{Frame, Site};
use super::settings::SettingsScope;
use super::thread::Thread;
use super::{backend, call, lookup};
use crate::code::backend::Lifecycle;
use crate::declare::assignment::{Assignment, Rank};
use crate::declare::core_keys::LOGGER;
use crate::declare::handle::{Handle, Lifetime};
use crate::declare::note::{ClassInfo, StateOf};
use crate::declare::out::Out;
use crate::declare::record::{Hook, Tag};
use crate::declare::setting::MAX_VALUE;
use crate::declare::signature::{MAX_PARAMS, Param, Type, noun};
use crate::declare::value::{Item, Value, View};
use crate::engine::tables::listeners::Owner;
use crate::engine::tables::modules::{Module, ModuleId};
use crate::engine::tables::objects::{Object, Ownership, Phase};
use crate::error::Clipped;
use crate::fault::{Outcome, Subject, fail, fault};
use crate::log::Level;
use crate::memory::arena::Allocator;
use crate::memory::block::Block;
use crate::memory::values::Values;
use crate::text::{MAX_FUNCTION_NAME, MAX_NAME, Show, cut, same};
use core::fmt::{self, Display};

/// The longest `module.class.method`, and room for the mark of a cut.
const MAX_LABEL: usize = 2 * MAX_NAME + MAX_FUNCTION_NAME + "..".len() + "...".len();
/// The longest message that a logger gets, in bytes.
const MAX_LOG: usize = 1024;

/// A zeroed block of state, unless the note gives it no size.
pub(crate) fn allocate_state(
    thread: &Thread,
    allocator: Allocator<'_>,
    module: &Module,
    which: StateOf,
) -> Outcome<'static, Option<Block>> {
    let (size, align) = module.note().state(which);
    let block = (size > 0).then(|| Block::zeroed(allocator, size as usize, align as usize));
    block
        .transpose()
        .map_err(|fault| thread.message().about(module.name(), fault))
}

/// Displays `module.class`.
pub(crate) fn class_name(thread: &Thread, object: &Object) -> impl Display {
    let (module, class) = lookup::class_of(thread, object);
    Show(move |f: &mut fmt::Formatter<'_>| {
        let [module, class] = [module.name(), class.name()].map(Subject::Text);
        write!(f, "{module}.{class}")
    })
}

/// The class, owner and memory of an object that is being made.
#[derive(Clone, Copy)]
pub(crate) struct NewObject<'a> {
    pub(crate) module: &'a Module,
    pub(crate) class: ClassInfo<'a>,
    pub(crate) holder: ModuleId,
    pub(crate) lifetime: Lifetime,
    pub(crate) allocator: Allocator<'a>,
}

/// Begins an object in a vacant row, with zeroed state.
fn claim(
    thread: &Thread,
    object: &Object,
    new: NewObject<'_>,
    settings: Option<Values>,
) -> Outcome<'static> {
    let for_request = new.lifetime == Lifetime::Request;
    if for_request && !thread.request().is_open() {
        return Err(fault!(NoRequestForObject));
    }
    let class = new.class.index();
    let state = allocate_state(thread, new.allocator, new.module, StateOf::Class(class))?;
    let ownership = Ownership::new(new.module.id(), class, new.holder, for_request);
    thread.objects().claim(object, ownership, state, settings);
    if for_request {
        thread.request().set_dirty(true);
    }
    Ok(())
}

/// A resource of one of the calling module's own types. The module fills in its state.
pub(crate) fn resource<'a>(
    thread: &'a Thread,
    frame: &Frame,
    name: &'a str,
    lifetime: Lifetime,
) -> Outcome<'a, &'a Object> {
    let module = thread.modules().get(frame.module());
    let mut classes = module.note().classes();
    let class = classes.find(|class| class.is_resource() && class.name() == name);
    let class = class.ok_or_else(|| fault!(NoResourceType, module.name(), name))?;
    let object = thread.objects().free_row()?;
    let new = NewObject {
        module,
        class,
        holder: module.id(),
        lifetime,
        allocator: thread.allocator_in(frame),
    };
    claim(thread, object, new, None)?;
    object.enter(Phase::Live);
    Ok(object)
}

/// An object for the module of `caller`, or else for the host.
pub(crate) fn create<'a>(
    thread: &'a Thread,
    caller: Option<&Frame>,
    name: &'a str,
    given: &'a [Item<'_>],
    lifetime: Lifetime,
) -> Outcome<'a, Handle> {
    let holder = caller.map_or(ModuleId::HOST, Frame::module);
    let (module, class) = lookup::class(thread, name, holder)?;
    let scope = SettingsScope::of_object(name, class);
    for item in given {
        let key = item
            .key
            .as_str()
            .ok_or_else(|| fault!(SettingWithoutKey, name))?;
        scope.find(thread, key)?;
        if item
            .value
            .as_bytes()
            .is_some_and(|text| text.len() > MAX_VALUE || item.value.as_str().is_none())
        {
            return Err(fault!(SettingTooLong, name, key, MAX_VALUE));
        }
    }
    let object = thread.objects().free_row()?;
    let allocator = caller.map_or(thread.allocator_for(module.id()), |frame| {
        thread.allocator_in(frame)
    });
    let settings = scope.build_from(thread, allocator, &|setting| {
        let item = given
            .iter()
            .rfind(|item| item.key.as_str().is_some_and(|key| same(key, setting.name)));
        match item.map(|item| (item.value, item.value.as_str())) {
            None => (Assignment::new("", setting.default, Rank::Default), None),
            Some((_, Some(text))) => (Assignment::new("", text, Rank::Host), None),
            Some((value, None)) => (
                Assignment::new("", noun(value.raw().kind), Rank::Host),
                Some(value),
            ),
        }
    })?;
    let new = NewObject {
        module,
        class,
        holder,
        lifetime,
        allocator,
    };
    construct(thread, object, new, scope, settings)?;
    Ok(Handle::lenient(object.handle()))
}

/// Builds an object in a vacant row.
pub(crate) fn construct<'a>(
    thread: &'a Thread,
    object: &Object,
    new: NewObject<'a>,
    scope: SettingsScope<'a>,
    settings: Option<Values>,
) -> Outcome<'a> {
    lookup::ready(thread, new.module.id())?;
    if new.class.is_resource() {
        return Err(fault!(ForeignResource, new.class.name(), new.module.name()));
    }
    claim(thread, object, new, settings)?;
    let records = new.class.records();
    call::with_object(thread, object, &mut |frame| {
        object.with_settings(|values| scope.announce(thread, frame, values))?;
        call::hook(thread, frame, records, Hook::Constructor)
    })
    .inspect_err(|_| vacate(thread, object))?;
    object.enter(Phase::Live);
    call::with_object(thread, object, &mut |frame| {
        call::hook(thread, frame, records, Hook::Configure)
    })
    .inspect_err(|_| mark_dropped(thread, object))
}

fn end_listeners(thread: &Thread, object: &Object) {
    if let Some(part) = thread.parts().events().filter(|_| thread.gate().is_main()) {
        (part.end)(thread, &|_, owner| owner == object.handle());
    }
}

fn end_jobs(thread: &Thread, object: &Object, is_gone: bool) {
    if let Some(part) = thread.jobs_part() {
        (part.end)(thread, &|owner| owner.object() == object.handle(), is_gone);
    }
}

fn vacate(thread: &Thread, object: &Object) {
    end_jobs(thread, object, true);
    end_listeners(thread, object);
    call::with_owner(
        thread,
        Owner::new(object.module(), object.handle()),
        &mut |frame| _ = backend::announce(thread, frame, Lifecycle::ObjectEnded),
    );
    object.vacate();
}

/// Makes an object invalid at once. It is destroyed when no call can be using it.
pub(crate) fn mark_dropped(thread: &Thread, object: &Object) {
    object.enter(Phase::Dropped);
    end_listeners(thread, object);
    thread.gate().set_attention(true);
    thread.request().set_dirty(true);
}

pub(crate) fn release(thread: &Thread, handle: u64) -> Outcome<'_> {
    let object = thread.objects().get(handle)?;
    if object.is_instance() {
        return Err(fault!(InstanceDropped, object.name()));
    }
    mark_dropped(thread, object);
    Ok(())
}

/// Destroys the dropped objects and the live ones that `is_due` picks, newest first. No call is running.
pub(crate) fn end(thread: &Thread, is_due: &dyn Fn(&Object) -> bool) {
    let is_ending =
        |object: &&Object| object.is(Phase::Dropped) || object.is(Phase::Live) && is_due(object);
    while let Some(object) = thread
        .objects()
        .all()
        .filter(is_ending)
        .max_by_key(|object| object.handle())
    {
        object.enter(Phase::Ending);
        end_jobs(thread, object, false);
        end_listeners(thread, object);
        let (_, class) = lookup::class_of(thread, object);
        let _ = call::with_object(thread, object, &mut |frame| {
            call::teardown_hook(thread, frame, class.records(), Hook::Destructor);
            Ok(())
        });
        vacate(thread, object);
    }
    thread.gate().set_attention(false);
}

/// An object or resource of the calling module's own type `name`.
pub(crate) fn access<'a>(
    thread: &'a Thread,
    frame: &Frame,
    handle: u64,
    name: &str,
) -> Outcome<'a, &'a Object> {
    let object = thread.objects().get(handle)?;
    if object.module() == frame.module() && lookup::class_of(thread, object).1.name() == name {
        return Ok(object);
    }
    let found = class_name(thread, object);
    let name = Subject::Text(name);
    Err(fail!(thread.message(), ForeignHandle, found, name))
}

/// Checks an argument whose tag fits `param`. A class without a dot is one of the module `home`.
pub(crate) fn check_handle<'a>(
    thread: &'a Thread,
    home: ModuleId,
    param: Param<'a>,
    value: Value<'_>,
) -> Outcome<'a> {
    let (Type::Object(wanted) | Type::Resource(wanted)) = param.kind else {
        return Ok(());
    };
    let about = |fault| thread.message().about(param.name, fault);
    let object = thread
        .objects()
        .get(value.as_handle().map_or(0, Handle::bits))
        .map_err(about)?;
    let (module, class) = lookup::class_of(thread, object);
    let is_wanted = match cut(wanted, b'.') {
        (name, "") => {
            name.is_empty() || name == class.kind() || name == class.name() && module.id() == home
        }
        (owner, name) => name == class.name() && owner == module.name(),
    };
    if is_wanted && class.is_resource() == matches!(param.kind, Type::Resource(_)) {
        return Ok(());
    }
    let [form, wanted] = [param.kind.noun(), wanted].map(Subject::Text);
    let found = class_name(thread, object);
    let fault = fail!(thread.message(), WrongClass, form, wanted, found);
    Err(about(fault))
}

/// A module that returns a handle gives the object to its caller. If nobody takes it, it ends.
pub(crate) fn hand_over(thread: &Thread, value: Value<'_>, from: ModuleId, to: Option<ModuleId>) {
    match value.view() {
        View::Array(items) => {
            for item in items {
                hand_over(thread, item.key, from, to);
                hand_over(thread, item.value, from, to);
            }
        }
        View::Object(handle) | View::Resource(handle) => {
            if let Some(object) = thread
                .objects()
                .named_by(handle.bits())
                .filter(|object| object.holder() == from)
            {
                match to {
                    Some(holder) => object.give_to(holder),
                    None => _ = release(thread, handle.bits()),
                }
            }
        }
        _ => {}
    }
}

pub(crate) fn method<'a: 'n, 'n>(
    thread: &'a Thread,
    object: &'a Object,
    name: &'n str,
) -> Outcome<'n, Method<'a>> {
    let methods = lookup::class_of(thread, object)
        .1
        .records()
        .tagged(Tag::Method);
    let found = methods.clone().find(|record| record.name() == name);
    found
        .map(|record| Method {
            object,
            signature: record.signature(),
            callback: record.callback,
        })
        .ok_or_else(|| {
            let hint = thread.hint(name, &mut methods.map(|record| record.name()));
            let class = class_name(thread, object);
            fail!(thread.message(), NoMethod, class, Subject::Text(name), hint)
        })
}

/// Finds `instance.method`. `None` if no instance has that name, or a module has it too.
pub(crate) fn find_method<'a>(
    thread: &'a Thread,
    name: &str,
) -> Option<Outcome<'static, Method<'a>>> {
    let (instance, wanted) = cut(name, b'.');
    thread
        .entries()
        .declaration(instance)
        .filter(|_| !wanted.is_empty() && thread.modules().find(instance).is_none())?;
    let found =
        lookup::instance(thread, instance).and_then(|object| method(thread, object, wanted));
    Some(found.map_err(|fault| thread.message().detach(fault)))
}

/// The method with this callback, of the live object in this row.
pub(crate) fn method_at(thread: &Thread, row: usize, callback: u16) -> Option<Method<'_>> {
    let object = thread
        .objects()
        .at(row)
        .filter(|object| object.is(Phase::Live))?;
    let record = lookup::class_of(thread, object)
        .1
        .records()
        .with_callback(callback)?;
    (record.tag == Tag::Method).then(|| Method {
        object,
        signature: record.signature(),
        callback,
    })
}

/// `instance.method`, or `module.class.method`.
pub(crate) fn label(
    thread: &Thread,
    Method {
        object, signature, ..
    }: Method<'_>,
) -> Clipped<MAX_LABEL> {
    let owner: &dyn Display = if object.is_instance() {
        &Subject::Text(object.name())
    } else {
        &class_name(thread, object)
    };
    Clipped::format(format_args!("{owner}.{}", Subject::Text(signature.name())))
}

pub(crate) fn call_method<'a>(
    thread: &'a Thread,
    method: Method<'a>,
    args: &[Value<'_>],
    out: &mut Out<'_>,
) -> Outcome<'a> {
    let Method {
        object,
        signature,
        callback,
    } = method;
    lookup::ready(thread, object.module())?;
    let label = label(thread, method);
    if let Some(part) = thread
        .parts()
        .deferred()
        .filter(|_| signature.is_deferred())
    {
        return (part.wait)(thread, Callee::Method(method), label.as_str(), args, out);
    }
    let mut converted = [Value::NULL; MAX_PARAMS];
    let site = Site::new(label.as_str(), object.module());
    let args = call::check(thread, site, &signature, args, &mut converted)?;
    let declared = signature.result().tag();
    call::with_object(thread, object, &mut |frame| {
        call::run(thread, frame, (site.name(), callback), args, declared, out)
    })
}

/// Sends a message to the instance that `logger` names. Returns false unless the message was taken.
pub(crate) fn log(thread: &Thread, level: Level, source: &str, message: &dyn Display) -> bool {
    let logger = thread
        .gate()
        .is_main()
        .then(|| lookup::instance(thread, thread.entries().get(LOGGER.name())?).ok());
    logger.flatten().is_some_and(|logger| {
        thread.logging(|| {
            let text = Clipped::<MAX_LOG>::format(format_args!("{message}"));
            let args = [
                Value::from(level as u32),
                source.into(),
                text.as_str().into(),
            ];
            method(thread, logger, "log")
                .and_then(|log| call_method(thread, log, &args, &mut Out::new(&mut [])))
                .is_ok()
        })
    })
}
