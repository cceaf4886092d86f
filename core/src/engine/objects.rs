//! Objects and resources: slots that handles name, with their state in the arena.

use super::resolve::Report;
use super::settings::{Scope, Target};
use super::{Core, Frame, Module, NONE, Site, Thread, corrupt, mark};
use crate::abi::{self, RawObject};
use crate::arena::Block;
use crate::note::Hook;
use crate::signature::MAX_PARAMS;
use crate::text::{Lossy, Num, Show, Str, cut, same};
use crate::value::Out;
use crate::{
    Assignment, ClassInfo, Error, Handle, Item, Level, Note, Rank, Type, Value, View, error,
};
use core::cell::Cell;
use core::fmt::{self, Display};

pub(crate) struct Part {
    pub(crate) admit: fn(&Core, Note<'static>) -> Result<(), Error>,
    pub(crate) check: fn(&Thread, u16, Type<'_>, Value<'_>) -> Result<(), Error>,
    pub(crate) hand_over: fn(&Thread, Value<'_>, u16),
    pub(crate) reap: fn(&Thread),
    pub(crate) end_request: fn(&Thread),
    pub(crate) revoke: fn(&Thread, u16, bool),
    pub(crate) start_instances: fn(&Core),
    pub(crate) report: fn(&Core, Report<'_>),
    pub(crate) target: fn(&Core, &str) -> Option<Target>,
    pub(crate) log: fn(&Thread, Level, &str, &dyn Display) -> bool,
}

pub(crate) const PART: Part = Part {
    admit: Core::check_kinds,
    check: Thread::check_handle,
    hand_over: Thread::hand_over,
    reap: |thread| thread.end_objects(&|_| false),
    end_request: |thread| thread.end_objects(&|object| object.for_request.get()),
    revoke: Thread::revoke_objects,
    start_instances: Core::start_instances,
    report: Core::report_instances,
    target: Core::instance_target,
    log: Thread::log_to_instance,
};

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Phase {
    #[default]
    Free,
    /// Its constructor has not returned.
    Building,
    Live,
    /// Invalid, and waiting for the outermost call to return.
    Dropped,
    /// Its destructor is running.
    Ending,
    /// A configured instance that is not running.
    Idle,
}

#[derive(Default)]
pub(crate) struct Object {
    /// Its handle. The low half counts the objects made, so it also gives their order.
    pub(crate) handle: Cell<u64>,
    pub(crate) state: Cell<Block>,
    pub(crate) settings: Cell<Block>,
    pub(crate) overlay: Cell<Block>,
    /// For an instance: its name, and why it is idle.
    pub(crate) name: Cell<Block>,
    pub(crate) reason: Cell<Block>,
    pub(crate) module: Cell<u16>,
    pub(crate) class: Cell<u16>,
    /// The module that must not outlive it, or `NONE` for the host.
    pub(crate) holder: Cell<u16>,
    pub(crate) phase: Cell<Phase>,
    pub(crate) for_request: Cell<bool>,
    /// For an idle instance: it is to be tried again, it ran before, nobody has heard why it is idle.
    pub(crate) retry: Cell<bool>,
    pub(crate) ran: Cell<bool>,
    pub(crate) unreported: Cell<bool>,
}

impl Object {
    pub(crate) fn is(&self, phase: Phase) -> bool {
        self.phase.get() == phase
    }

    pub(crate) fn is_instance(&self) -> bool {
        !self.name.get().is_none()
    }

    pub(crate) fn handle(&self) -> Handle {
        Handle::lenient(self.handle.get())
    }

    pub(crate) fn class(&self, core: &Core) -> ClassInfo<'static> {
        core.module(self.module.get())
            .note()
            .classes()
            .nth(self.class.get().into())
            .unwrap_or_else(|| corrupt())
    }

    pub(crate) fn current_settings(&self) -> Block {
        if self.overlay.get().is_none() {
            self.settings.get()
        } else {
            self.overlay.get()
        }
    }

    pub(crate) fn raw(&self) -> RawObject {
        let (state, settings) = (self.state.get().start(), self.current_settings().start());
        let name = if self.is_instance() {
            self.name.get().start()
        } else {
            c"".as_ptr()
        };
        RawObject {
            handle: self.handle.get(),
            state,
            settings,
            name,
        }
    }
}

impl Core {
    /// The class called `module.class`, or plain `class` of the module `home`.
    pub(crate) fn class(
        &self,
        name: &str,
        home: u16,
    ) -> Result<(&'static Module, ClassInfo<'static>), Error> {
        let (module, wanted) = match (cut(name, b'.'), self.modules.get(usize::from(home))) {
            ((class, ""), Some(home)) => (home, class),
            ((_, ""), None) => {
                return Err(error!(NotFound, "{}: expected MODULE.CLASS", Str(name)));
            }
            ((module, class), _) => (self.get(module)?, class),
        };
        let classes = || module.note().classes();
        classes()
            .find(|class| same(class.name(), wanted))
            .map(|class| (module, class))
            .ok_or_else(|| {
                let hint = self.hint(wanted, &mut classes().map(|class| class.name()));
                error!(
                    NotFound,
                    "{} has no class {}{hint}",
                    module.label(),
                    Str(wanted)
                )
            })
    }
}

impl Thread {
    /// The slot that `handle` names, in whatever phase.
    pub(crate) fn slot(&self, handle: u64) -> Option<&'static Object> {
        self.objects
            .get(usize::from((handle >> 32) as u16))
            .filter(|object| object.handle.get() == handle)
    }

    pub(crate) fn object(&self, handle: u64) -> Result<&'static Object, Error> {
        self.slot(handle)
            .filter(|object| object.is(Phase::Live))
            .ok_or_else(|| {
                error!(
                    Stale,
                    "the handle's object has ended, or belongs to another thread or registry"
                )
            })
    }

    pub(crate) fn free_slot(&self) -> Result<&'static Object, Error> {
        self.objects
            .iter()
            .find(|object| object.is(Phase::Free))
            .ok_or_else(|| {
                error!(
                    Full,
                    "the table of {} objects is full: raise OBJECTS",
                    Num(self.objects.len())
                )
            })
    }

    /// Runs `work` with a context in which the object is the current one.
    pub(crate) fn with_object(
        &self,
        object: &Object,
        work: &mut dyn FnMut(&Frame) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let (raw, mut frame) = (
            object.raw(),
            super::row(self.frames, object.module.get()).clone(),
        );
        frame.raw.object = &raw;
        if matches!(object.phase.get(), Phase::Live | Phase::Dropped) {
            frame.raw.flags.set(frame.raw.flags.get() | abi::HAS_OBJECT);
        }
        work(&frame)
    }

    /// Takes a slot for a new object of `class`, with zeroed state.
    fn claim(
        &self,
        object: &'static Object,
        module: &Module,
        class: u16,
        holder: u16,
        for_request: bool,
    ) -> Result<(), Error> {
        if for_request && !self.in_request.get() {
            return Err(error!(Busy, "no request is open to make the object for"));
        }
        object
            .state
            .set(module.alloc_state(self.arena, usize::from(class) + 2)?);
        let index = (core::ptr::from_ref(object).addr() - self.objects.as_ptr().addr())
            / size_of::<Object>();
        self.serial.set(self.serial.get().wrapping_add(1).max(1));
        self.request_dirty
            .set(self.request_dirty.get() | for_request);
        object
            .handle
            .set(u64::from(self.id) << 48 | (index as u64) << 32 | u64::from(self.serial.get()));
        object.module.set(module.index);
        object.class.set(class);
        object.holder.set(holder);
        object.for_request.set(for_request);
        object.phase.set(Phase::Building);
        Ok(())
    }

    /// A resource of one of `module`'s own types. The module fills in its state.
    pub(crate) fn resource(
        &self,
        module: &Module,
        name: &str,
        for_request: bool,
    ) -> Result<&'static Object, Error> {
        let Some(class) = module
            .note()
            .classes()
            .find(|class| class.is_resource() && class.name() == name)
        else {
            return Err(error!(
                NotFound,
                "{} has no resource type {}",
                module.label(),
                Str(name)
            ));
        };
        let object = self.free_slot()?;
        self.claim(object, module, class.index, module.index, for_request)?;
        object.phase.set(Phase::Live);
        Ok(object)
    }

    pub(crate) fn create(
        &self,
        name: &str,
        given: &[Item<'_>],
        holder: u16,
        for_request: bool,
    ) -> Result<Handle, Error> {
        let (module, class) = self.core.class(name, holder)?;
        let scope = Scope {
            name,
            records: class.records(),
            tag: b'P',
        };
        for item in given {
            let key = item
                .key
                .as_str()
                .ok_or_else(|| error!(Arguments, "{}: settings need keys", Str(name)))?;
            scope.position(self.core, key)?;
            if item
                .value
                .as_bytes()
                .is_some_and(|text| text.len() > crate::MAX_VALUE || item.value.as_str().is_none())
            {
                return Err(error!(
                    Setting,
                    "{}.{}: expected at most 4096 bytes of UTF-8",
                    Str(name),
                    Str(key)
                ));
            }
        }
        let object = self.free_slot()?;
        let settings = scope.build_from(self.core, self.arena, &|setting| {
            let item = given
                .iter()
                .rfind(|item| item.key.as_str().is_some_and(|key| same(key, setting.name)));
            match item.map(|item| (item.value, item.value.as_str())) {
                None => (Assignment::new("", setting.default, Rank::Default), None),
                Some((_, Some(text))) => (Assignment::new("", text, Rank::Host), None),
                Some((value, None)) => (
                    Assignment::new("", crate::signature::noun(value.raw().kind), Rank::Host),
                    Some(value),
                ),
            }
        })?;
        self.construct(
            object,
            (module, class),
            (scope, settings),
            holder,
            for_request,
        )?;
        Ok(object.handle())
    }

    /// Builds an object in a free or idle slot. It takes over the block of settings.
    pub(crate) fn construct(
        &self,
        object: &'static Object,
        (module, class): (&Module, ClassInfo<'static>),
        (scope, settings): (Scope<'_>, Block),
        holder: u16,
        for_request: bool,
    ) -> Result<(), Error> {
        object.settings.set(settings);
        let built = (|| {
            self.ready(module.index)?;
            if class.is_resource() {
                return Err(error!(
                    Denied,
                    "{}: only {} can make this resource",
                    Str(class.name()),
                    module.label()
                ));
            }
            self.claim(object, module, class.index, holder, for_request)?;
            self.with_object(object, &mut |frame| {
                scope.announce(frame, settings)?;
                self.run_hook(frame, class.records(), Hook::Constructor)
            })
        })();
        if built.is_err() {
            self.vacate(object);
            return built;
        }
        object.phase.set(Phase::Live);
        let configured = self.with_object(object, &mut |frame| {
            self.run_hook(frame, class.records(), Hook::Configure)
        });
        configured.inspect_err(|_| self.condemn(object))
    }

    fn vacate(&self, object: &Object) {
        self.cancel_listeners(object);
        for block in [&object.state, &object.settings, &object.overlay] {
            self.arena.clear(block);
        }
        object.handle.set(0);
        object.phase.set(if object.is_instance() {
            Phase::Idle
        } else {
            Phase::Free
        });
    }

    fn cancel_listeners(&self, object: &Object) {
        if let (true, 1.., Some(part)) = (self.is_main, object.handle.get(), self.core.parts.events)
        {
            (part.revoke_object)(self.core, object.handle.get());
        }
    }

    /// Makes an object invalid at once. It is destroyed when no call can be using it.
    pub(crate) fn condemn(&self, object: &Object) {
        object.phase.set(Phase::Dropped);
        self.cancel_listeners(object);
        self.attention.set(super::ATTENTION);
        self.request_dirty.set(true);
    }

    pub(crate) fn release(&self, handle: u64) -> Result<(), Error> {
        let object = self.object(handle)?;
        if object.is_instance() {
            return Err(error!(
                Denied,
                "{} is a configured instance, which ends with its module",
                Str(object.name.get().text())
            ));
        }
        self.condemn(object);
        Ok(())
    }

    /// Destroys the dropped objects and those that `due` picks, newest first. No call is running.
    pub(crate) fn end_objects(&self, due: &dyn Fn(&Object) -> bool) {
        let doomed =
            |object: &&Object| object.is(Phase::Dropped) || object.is(Phase::Live) && due(object);
        // Until an object has been made, there is nothing to look through.
        let objects = if self.serial.get() == 0 {
            &[]
        } else {
            self.objects
        };
        while let Some(object) = objects
            .iter()
            .filter(doomed)
            .max_by_key(|object| object.handle.get() as u32)
        {
            if object.is(Phase::Live) && object.is_instance() {
                object.retry.set(true);
                object.ran.set(true);
            }
            object.phase.set(Phase::Ending);
            self.cancel_listeners(object);
            let records = object.class(self.core).records();
            if let Err(error) = self.with_object(object, &mut |frame| {
                self.run_hook(frame, records, Hook::Destructor)
            }) {
                self.complain(&error);
            }
            self.vacate(object);
        }
        self.attention.set(0);
    }

    /// For the host (`NONE`), instances are left to end with their modules.
    fn revoke_objects(&self, module: u16, held: bool) {
        self.end_objects(&|object| {
            object.module.get() == module
                || held && object.holder.get() == module && !object.is_instance()
        });
    }

    /// Refuses to stop the modules marked `RESTART` while anyone else holds one of their objects.
    pub(crate) fn check_unheld(&self) -> Result<(), Error> {
        let stopping = |index: u16| index != NONE && self.core.module(index).has(mark::RESTART);
        let held = || {
            let live = self
                .objects
                .iter()
                .filter(|object| object.is(Phase::Live) && !object.is_instance());
            live.filter(|object| stopping(object.module.get()) && !stopping(object.holder.get()))
        };
        let list = Show(|f: &mut fmt::Formatter<'_>| {
            held().try_for_each(|object| {
                let holder = self
                    .core
                    .modules
                    .get(usize::from(object.holder.get()))
                    .map_or("the host", Module::name);
                write!(f, " {} (held by {})", self.class_name(object), Str(holder))
            })
        });
        held().next().map_or(Ok(()), |_| {
            Err(error!(Busy, "objects are in use:{list}: drop them first"))
        })
    }

    pub(crate) fn class_name(&self, object: &Object) -> impl Display + use<> {
        let (module, class) = (
            self.core.module(object.module.get()).label(),
            Str(object.class(self.core).name()),
        );
        Show(move |f: &mut fmt::Formatter<'_>| write!(f, "{module}.{class}"))
    }

    /// Whether the object is of the class or kind `wanted`, as the module `home` would write it.
    pub(crate) fn is_a(&self, object: &Object, wanted: &str, home: u16) -> bool {
        let class = object.class(self.core);
        match cut(wanted, b'.') {
            (name, "") => {
                name == class.kind() || name == class.name() && object.module.get() == home
            }
            (module, name) => {
                name == class.name() && module == self.core.module(object.module.get()).name()
            }
        }
    }

    fn check_handle(&self, home: u16, kind: Type<'_>, value: Value<'_>) -> Result<(), Error> {
        let object = self.object(value.as_handle().map_or(0, Handle::bits))?;
        let (Type::Object(wanted) | Type::Resource(wanted)) = kind else {
            return Ok(());
        };
        let form_fits = object.class(self.core).is_resource() == matches!(kind, Type::Resource(_));
        if form_fits && (wanted.is_empty() || self.is_a(object, wanted, home)) {
            return Ok(());
        }
        Err(error!(
            Arguments,
            "must be {} {}, not a {}",
            Str(kind.noun()),
            Str(wanted),
            self.class_name(object)
        ))
    }

    /// A module that returns a handle gives the object to its caller.
    fn hand_over(&self, value: Value<'_>, from: u16) {
        match value.view() {
            View::Array(items) => items
                .iter()
                .for_each(|item| self.hand_over(item.value, from)),
            View::Object(handle) | View::Resource(handle) => {
                if let Some(object) = self
                    .slot(handle.bits())
                    .filter(|object| object.holder.get() == from)
                {
                    object
                        .holder
                        .set(self.site().map_or(NONE, |caller| caller.module));
                }
            }
            _ => {}
        }
    }

    pub(crate) fn method(
        &self,
        object: &Object,
        name: &[u8],
    ) -> Result<crate::note::Record<'static>, Error> {
        let methods = object.class(self.core).records().tagged(b'M');
        methods
            .clone()
            .find(|record| record.signature().name().as_bytes() == name)
            .ok_or_else(|| {
                let typed = core::str::from_utf8(name).unwrap_or("");
                let hint = self
                    .core
                    .hint(typed, &mut methods.map(|record| record.signature().name()));
                error!(
                    NotFound,
                    "{} has no method {}{hint}",
                    self.class_name(object),
                    Lossy(name)
                )
            })
    }

    pub(crate) fn call_method(
        &self,
        handle: u64,
        name: &str,
        args: &[Value<'_>],
        out: &mut Out<'_>,
    ) -> Result<(), Error> {
        let object = self.object(handle)?;
        self.ready(object.module.get())?;
        let record = self.method(object, name.as_bytes())?;
        let signature = record.signature();
        let owner = if object.is_instance() {
            &Str(object.name.get().text()) as &dyn Display
        } else {
            &self.class_name(object)
        };
        let label = crate::error::Clipped::<132>::format(format_args!("{owner}.{}", Str(name)));
        let mut checked = [Value::NULL; MAX_PARAMS];
        let args = self.check(
            Site::new(label.as_str(), object.module.get()),
            &signature,
            args,
            &mut checked,
        )?;
        self.with_object(object, &mut |frame| {
            self.run(
                frame,
                (label.as_str(), record.callback),
                args,
                signature.result().tag(),
                out,
            )
        })
    }
}
