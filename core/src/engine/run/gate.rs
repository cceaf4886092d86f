//! The one way into a module's code. It marks the thread, builds the context and reads the status.
//!
//! Unsafe: jumps to callbacks, and owns the blocks of state behind a context's raw pointers. A
//! callback is always looked up in the image of the module whose context it gets.
#![allow(unsafe_code)]

use crate::code::backend::Lifecycle;
use crate::code::image::Callable;
use crate::code::reaction::Callback;
use crate::declare::abi::{
    self, Handler, Host, RawContext, RawEvent, RawObject, RawResult, RawValue,
};
use crate::declare::arguments::Checked;
use crate::declare::out::Out;
use crate::declare::signature::is_scalar;
use crate::declare::value::Value;
use crate::engine::tables::functions::Function;
use crate::engine::tables::modules::{Module, ModuleId};
use crate::engine::tables::shared::Tables;
use crate::linked;
use crate::memory::block::{Block, Head};
use crate::memory::erased::Erased;
use crate::memory::label::Label;
use crate::memory::table::{Table, Vector};
use core::cell::Cell;
use core::ptr::{null, null_mut};

/// What a thread is running: the name of a callback, and its module.
pub(crate) type Site<'a> = Label<'a, ModuleId>;

const MAY_DEFER: u16 = u16::MAX;

/// A module's context. A call to an object or an override gets an altered copy.
#[repr(C)]
pub(crate) struct Frame {
    /// First, so that the pointer which a callback gets leads back here.
    raw: RawContext,
    gate: *const Gate,
    /// Names the module's start while it may be called on this thread, and is otherwise zero.
    epoch: Cell<u32>,
    module: ModuleId,
    /// In an override: one more than its place among the overrides. In a handler that may take a
    /// reply token: [`MAY_DEFER`]. Otherwise zero.
    role: Cell<u16>,
}

impl Frame {
    /// # Safety
    /// `context` is the one that a running callback was given.
    pub(crate) unsafe fn of<'a>(context: *const RawContext) -> &'a Self {
        // SAFETY: every context that the gate passes is the start of a frame.
        unsafe { &*context.cast() }
    }

    /// The address of the thread that begins with this frame's gate.
    pub(crate) fn thread_address(&self) -> *const () {
        self.gate.cast()
    }

    pub(crate) fn module(&self) -> ModuleId {
        self.module
    }

    #[inline(always)]
    pub(crate) fn epoch(&self) -> u32 {
        self.epoch.get()
    }

    /// For C hosts, which compare it in their own code.
    pub(crate) fn epoch_address(&self) -> *const u32 {
        self.epoch.as_ptr()
    }

    /// The handle of the object that the callback runs for, or zero.
    pub(crate) fn object(&self) -> u64 {
        // SAFETY: `for_object` keeps the record alive for as long as its frame.
        unsafe { self.raw.object.as_ref() }.map_or(0, |object| object.handle)
    }

    /// The place of the override that is running, if one is.
    pub(crate) fn overriding(&self) -> Option<u16> {
        linked::OVERRIDES.guard(self.role.get().checked_sub(1).filter(|_| !self.may_defer()))
    }

    pub(crate) fn may_defer(&self) -> bool {
        self.role.get() == MAY_DEFER
    }

    /// A handler takes its token once.
    pub(crate) fn use_deferral(&self) {
        self.role.set(0);
    }

    pub(crate) fn has(&self, flag: u32) -> bool {
        self.raw.flags.get() & flag != 0
    }

    fn copy(&self) -> Self {
        Self {
            raw: self.raw.clone(),
            epoch: self.epoch.clone(),
            role: self.role.clone(),
            ..*self
        }
    }

    /// Runs `work` with a context in which `object` is the current one.
    pub(crate) fn for_object<T>(
        &self,
        object: &RawObject,
        is_built: bool,
        work: impl FnOnce(&Self) -> T,
    ) -> T {
        let mut frame = self.copy();
        frame.raw.object = object;
        frame.raw.flags.update(|flags| {
            if is_built {
                flags | abi::HAS_OBJECT
            } else {
                flags
            }
        });
        work(&frame)
    }

    /// Runs `work` with a context for the override at `place`.
    pub(crate) fn for_override<T>(&self, place: u16, work: impl FnOnce(&Self) -> T) -> T {
        work(&Self {
            role: Cell::new(place + 1),
            ..self.copy()
        })
    }

    /// Runs `work` with a context for the handler of a job.
    pub(crate) fn for_job<T>(&self, may_defer: bool, work: impl FnOnce(&Self) -> T) -> T {
        work(&Self {
            role: Cell::new(if may_defer { MAY_DEFER } else { 0 }),
            ..self.copy()
        })
    }
}

/// A module's own frame on one thread. It owns the local state, and on the registry's thread the
/// shared state too.
#[repr(transparent)]
pub(crate) struct ModuleContext(Frame);

impl core::ops::Deref for ModuleContext {
    type Target = Frame;

    #[inline(always)]
    fn deref(&self) -> &Frame {
        &self.0
    }
}

impl ModuleContext {
    /// Marks a state as built or not, and returns whether it was built before.
    pub(crate) fn mark(&self, flag: u32, is_built: bool) -> bool {
        let was_built = self.has(flag);
        self.raw.flags.update(|flags| {
            if is_built {
                flags | flag
            } else {
                flags & !flag
            }
        });
        was_built
    }

    /// Opens the module to calls, or with zero closes it.
    pub(crate) fn set_epoch(&self, epoch: u32) {
        self.epoch.set(epoch);
    }

    /// Replace this pointer before freeing the settings.
    pub(crate) fn point_to_settings(&self, values: &[Value<'_>]) {
        self.raw.settings.set(if values.is_empty() {
            null()
        } else {
            values.as_ptr().cast()
        });
    }
}

/// The two blocks of state that a module's context has.
#[derive(Clone, Copy)]
pub(crate) enum StateKind {
    Shared,
    Local,
}

/// One request hook of one module, ready to run.
#[repr(C)]
pub(crate) struct Step {
    site: Site<'static>,
    handler: Handler,
    frame: Erased<Frame>,
}

impl Head for Step {}

impl Step {
    pub(crate) fn site(&self) -> Site<'static> {
        self.site
    }
}

/// The site of a callback that is not in the function table, and its index in the note.
#[repr(C)]
struct Entered<'a> {
    site: Site<'a>,
    callback: u16,
}

/// Marks the thread as busy until it is dropped.
pub(crate) struct Hold<'a> {
    gate: &'a Gate,
    outer: *const Site<'static>,
}

impl Drop for Hold<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.gate.current.set(self.outer);
    }
}

impl Hold<'_> {
    /// Runs a request hook. The thread stays marked with it, which saves a store for each.
    #[inline(always)]
    pub(crate) fn take(&self, step: &Step) -> i32 {
        self.gate.current.set(&step.site);
        let context = core::ptr::from_ref::<Frame>(&step.frame).cast();
        // SAFETY: a step exists only while its module runs on this thread, and these hooks use
        // neither arguments nor a result.
        unsafe { (step.handler)(context, null(), 0, null_mut()) }
    }
}

/// The first two fields are `modreg_thread_` in `modreg_host.h`, which C hosts read inline.
#[repr(C)]
pub(crate) struct Gate {
    /// Null between calls. Inside one, nothing that a callback can see may be freed.
    current: Cell<*const Site<'static>>,
    /// The reserved status while dropped objects wait for the outermost call to return, and
    /// otherwise zero. So a call is done when its status equals this, which takes one comparison.
    attention: Cell<i32>,
    is_main: bool,
    tables: Erased<Tables>,
    contexts: Table<ModuleContext>,
}

impl Gate {
    /// # Safety
    /// The gate is put at `place`, at the start of its thread, and stays there.
    pub(crate) unsafe fn new(
        place: *const Self,
        tables: Erased<Tables>,
        contexts: Vector<ModuleContext>,
        host: &'static Host,
        is_main: bool,
    ) -> Self {
        let contexts = Table::new(contexts, |index| {
            let raw = RawContext {
                host,
                shared: Cell::new(null_mut()),
                local: Cell::new(null_mut()),
                settings: Cell::new(null()),
                object: null(),
                flags: Cell::new(0),
            };
            ModuleContext(Frame {
                raw,
                gate: place,
                epoch: Cell::new(0),
                module: ModuleId::new(index),
                role: Cell::new(0),
            })
        });
        Self {
            current: Cell::new(null()),
            attention: Cell::new(0),
            is_main,
            tables,
            contexts,
        }
    }

    #[inline(always)]
    pub(crate) fn tables(&self) -> &Tables {
        &self.tables
    }

    pub(crate) fn is_main(&self) -> bool {
        self.is_main || !linked::WORKERS.is_set()
    }

    #[inline(always)]
    pub(crate) fn context(&self, module: ModuleId) -> &ModuleContext {
        module.row(self.contexts.all())
    }

    fn state(&self, module: ModuleId, kind: StateKind) -> &Cell<*mut core::ffi::c_void> {
        match kind {
            StateKind::Shared => &self.context(module).raw.shared,
            StateKind::Local => &self.context(module).raw.local,
        }
    }

    pub(crate) fn has_state(&self, module: ModuleId, kind: StateKind) -> bool {
        !self.state(module, kind).get().is_null()
    }

    /// Gives a module a block of state, and frees the one that it had. Panics if that is built, or
    /// any callback is running, or it is the shared state on a worker.
    pub(crate) fn set_state(&self, module: ModuleId, kind: StateKind, block: Option<Block>) {
        let is_ours = match kind {
            StateKind::Shared => self.is_main && !self.context(module).has(abi::HAS_SHARED),
            StateKind::Local => !self.context(module).has(abi::HAS_LOCAL),
        };
        assert!(
            is_ours && self.caller() == ModuleId::HOST,
            "modreg: state is in use"
        );
        let earlier = self
            .state(module, kind)
            .replace(Block::into_raw(block).cast());
        // SAFETY: only this function puts a pointer there, but for a worker's shared state.
        drop(unsafe { Block::from_raw(earlier.cast()) });
    }

    /// Lets a worker's module use the shared state that it has on the registry's thread.
    pub(crate) fn share(&self, main: &ModuleContext) {
        assert!(!self.is_main, "modreg: state is in use");
        self.state(main.module, StateKind::Shared)
            .set(main.raw.shared.get());
    }

    #[inline(always)]
    pub(crate) fn is_busy(&self) -> bool {
        !self.current.get().is_null()
    }

    /// Shows the innermost callback to `look`. It takes no lock, so a signal handler may ask.
    pub(crate) fn with_site<T>(&self, look: impl FnOnce(Option<Site<'_>>) -> T) -> T {
        // SAFETY: `current` is null, or was set by a caller that still waits with that site alive.
        look(unsafe { self.current.get().as_ref().copied() })
    }

    /// The module whose callback is innermost, or the host.
    pub(crate) fn caller(&self) -> ModuleId {
        self.with_site(|site| site.map_or(ModuleId::HOST, Site::owner))
    }

    /// Marks the thread as running the host's own code, inside a callback or not.
    #[inline(always)]
    pub(crate) fn hold(&self) -> Hold<'_> {
        const HOST: &Site<'static> = &Site::new("", ModuleId::HOST);
        Hold {
            gate: self,
            outer: self.current.replace(HOST),
        }
    }

    /// Like [`Gate::hold`] between calls, for a caller whose next step marks the thread anyway.
    #[inline(always)]
    pub(crate) fn hold_for_steps(&self) -> Hold<'_> {
        Hold {
            gate: self,
            outer: self.current.get(),
        }
    }

    /// The status of a call that leaves nothing more to do.
    #[inline(always)]
    pub(crate) fn plain_status(&self) -> i32 {
        self.attention.get()
    }

    pub(crate) fn wants_attention(&self) -> bool {
        self.attention.get() != 0
    }

    pub(crate) fn set_attention(&self, wanted: bool) {
        self.attention
            .set(if wanted { abi::RESERVED_STATUS } else { 0 });
    }

    /// Runs a handler. It is fetched last, so that a call can go straight through its row.
    ///
    /// # Safety
    /// `site` is alive, and is a function's row if the handler came from one. The handler belongs
    /// to the open code of `frame`'s module, and the arguments and result fit its declaration.
    #[inline(always)]
    unsafe fn enter(
        &self,
        site: *const Site<'_>,
        handler: impl FnOnce() -> Handler,
        frame: &Frame,
        (args, count): (*const RawValue, u32),
        result: *mut RawResult,
    ) -> i32 {
        let outer = self.current.replace(site.cast());
        // SAFETY: the caller's promise. The pointer covers the whole frame, which services rely on.
        let status = unsafe { handler()(core::ptr::from_ref(frame).cast(), args, count, result) };
        self.current.set(outer);
        status
    }

    /// Calls a function whose arguments were checked when it was bound.
    ///
    /// # Safety
    /// `frame` is that of the function's module, whose epoch is still the one of the binding. The
    /// arguments are of the bound types, and `result` has a buffer unless it is a scalar.
    #[inline(always)]
    pub(crate) unsafe fn call_bound(
        &self,
        function: &Function,
        frame: &Frame,
        args: (*const RawValue, u32),
        result: *mut RawResult,
    ) -> i32 {
        let site = core::ptr::from_ref(function).cast();
        // SAFETY: the caller's promise, and a function's row starts with its site.
        unsafe { self.enter(site, || function.handler(), frame, args, result) }
    }

    /// Calls a function, if it runs on this thread and the tags alone show that the arguments fit.
    #[inline(always)]
    pub(crate) fn try_call(
        &self,
        function: &Function,
        args: &[Value<'_>],
        out: &mut Out<'_>,
    ) -> Option<i32> {
        let frame = self.contexts.all().get(function.module().index())?;
        let shape = function.shape();
        if frame.epoch() == 0 || !shape.accepts(args) {
            return None;
        }
        // A handler need not tag a scalar.
        if is_scalar(shape.result()) {
            out.tag_scalar(shape.result());
        }
        // SAFETY: the epoch says that the module runs on this thread, and the tags match.
        Some(unsafe { self.call_bound(function, frame, raw(args), out.as_raw()) })
    }

    /// Calls a function, or the overrides over it. Panics unless its module runs on this thread.
    pub(crate) fn call(&self, function: &Function, args: Checked<'_>, out: &mut Out<'_>) -> i32 {
        self.call_in(self.context(function.module()), function, args, out)
    }

    /// Like [`Gate::call`], with a copy of the module's context.
    pub(crate) fn call_in(
        &self,
        frame: &Frame,
        function: &Function,
        args: Checked<'_>,
        out: &mut Out<'_>,
    ) -> i32 {
        self.call_through(frame, function, function.handler(), args, out)
    }

    /// Calls the function itself, beneath any override.
    pub(crate) fn call_own(
        &self,
        function: &Function,
        args: Checked<'_>,
        out: &mut Out<'_>,
    ) -> i32 {
        let own = self.context(function.module());
        self.call_through(own, function, self.own_handler(function), args, out)
    }

    fn call_through(
        &self,
        frame: &Frame,
        function: &Function,
        handler: Handler,
        args: Checked<'_>,
        out: &mut Out<'_>,
    ) -> i32 {
        assert!(
            frame.epoch() != 0 && frame.module == function.module(),
            "modreg: a stopped module was called"
        );
        let site = core::ptr::from_ref(function).cast();
        // SAFETY: both callers pass a handler of this function. Its module runs on this thread,
        // and the arguments were checked.
        unsafe { self.enter(site, || handler, frame, raw(args.values()), out.as_raw()) }
    }

    fn callable(&self, module: ModuleId, callback: u16) -> Callable {
        self.tables.modules().get(module).image().callable(callback)
    }

    fn handler(&self, module: ModuleId, callback: u16) -> Handler {
        match self.callable(module, callback) {
            Callable::Handler(handler) => handler,
            Callable::Backend(handlers) => handlers.callback,
            _ => run_nothing,
        }
    }

    /// The handler for the row of a function that no override stands over.
    pub(crate) fn own_handler(&self, function: &Function) -> Handler {
        match self.callable(function.module(), function.callback()) {
            Callable::Handler(handler) => handler,
            Callable::Adapted(..) if linked::ADDONS.is_set() => run_adapted,
            Callable::Backend(handlers) => handlers.function,
            _ => run_nothing,
        }
    }

    /// Runs a hook, a method or an override of `frame`'s module, by its index in the note.
    #[inline(never)]
    pub(crate) fn run(
        &self,
        frame: &Frame,
        (name, callback): (&str, u16),
        args: Checked<'_>,
        out: &mut Out<'_>,
    ) -> i32 {
        let entered = Entered {
            site: Site::new(name, frame.module),
            callback,
        };
        let handler = self.handler(frame.module, callback);
        let site = (&raw const entered).cast();
        // SAFETY: the handler is from the module's own image, and the arguments were checked.
        unsafe { self.enter(site, || handler, frame, raw(args.values()), out.as_raw()) }
    }

    /// Prepares a request hook, for as long as its module runs on this thread. `detour` stands in for
    /// its handler, and takes neither arguments nor a result.
    pub(crate) fn step(
        &self,
        module: &Module,
        (name, callback): (&'static str, u16),
        detour: Option<Handler>,
    ) -> Step {
        // SAFETY: the context lies in the thread's storage, as does every step.
        let frame = unsafe { Erased::new(&self.context(module.id()).0) };
        Step {
            site: Site::new(name, module.id()),
            handler: detour.unwrap_or(self.handler(module.id(), callback)),
            frame,
        }
    }

    /// Runs a listener that `frame`'s module gave. `event` gets its data.
    pub(crate) fn notify(
        &self,
        frame: &Frame,
        name: &str,
        callback: Callback,
        event: &mut RawEvent,
    ) -> i32 {
        let site = Site::new(name, frame.module);
        let (function, data) = callback.parts();
        event.data = data;
        let outer = self.current.replace(core::ptr::from_ref(&site).cast());
        // SAFETY: the module vouched for the callback, and its listeners end before it stops.
        let status = unsafe { function(core::ptr::from_ref(frame).cast(), event) };
        self.current.set(outer);
        status
    }

    /// Tells the backend of `frame`'s module, if it has one, and gives a status.
    pub(crate) fn announce(&self, frame: &Frame, event: Lifecycle) -> i32 {
        let backend = self.tables.modules().get(frame.module).image().backend();
        // SAFETY: the pointer covers the whole frame.
        backend.map_or(0, |backend| unsafe {
            (backend.handlers.lifecycle)(core::ptr::from_ref(frame).cast(), event)
        })
    }

    /// Runs `work` as a callback at `site` would run.
    pub(crate) fn occupy<T>(&self, site: Site<'_>, work: impl FnOnce() -> T) -> T {
        let _marked = Hold {
            gate: self,
            outer: self.current.replace(core::ptr::from_ref(&site).cast()),
        };
        work()
    }

    /// The function that a handler was called for.
    ///
    /// # Safety
    /// Only a handler that was taken from a function's row may ask, before it calls further.
    pub(crate) unsafe fn called(&self) -> &Function {
        // SAFETY: such a handler is entered with the row as the current site.
        unsafe { &*self.current.get().cast() }
    }

    /// The index of the callback that a handler was entered for.
    ///
    /// # Safety
    /// Only a handler that [`Gate::run`] entered may ask, before it calls further.
    pub(crate) unsafe fn entered(&self) -> u16 {
        // SAFETY: such a handler has this as the current site.
        unsafe { (*self.current.get().cast::<Entered<'_>>()).callback }
    }
}

#[inline(always)]
fn raw(args: &[Value<'_>]) -> (*const RawValue, u32) {
    (args.as_ptr().cast(), args.len() as u32)
}

/// The handler of a module that has no code.
pub(crate) unsafe extern "C" fn run_nothing(
    _: *const RawContext,
    _: *const RawValue,
    _: u32,
    result: *mut RawResult,
) -> i32 {
    if !result.is_null() {
        // SAFETY: a result that is not null has room for a value.
        unsafe { (&raw mut (*result).value).write(RawValue::NULL) };
    }
    0
}

/// The handler of every function that a source calls for the registry.
unsafe extern "C" fn run_adapted(
    context: *const RawContext,
    _: *const RawValue,
    _: u32,
    _: *mut RawResult,
) -> i32 {
    // SAFETY: only `own_handler` gives this out, for a function's row, whose add-on is open.
    unsafe {
        let gate = &*Frame::of(context).gate;
        let function = gate.called();
        if let Callable::Adapted(call, table) =
            gate.callable(function.module(), function.callback())
        {
            call(table, function.callback().into());
        }
    }
    0
}
