//! A callback's view of its module and its host.

use super::failure::{
    Failure, NO_DEFERRED_CALLS, NO_OBJECTS, NO_OVERRIDES, NO_TASKS, Result, check,
};
use super::scope::{Class, Module, Res, Resource, Scope};
use crate::declare::abi::{
    self, CallServices, Host, ObjectServices, RawContext, RawObject, RawValue,
};
use crate::declare::handle::{Function, Handle, Lifetime};
use crate::declare::out::Out;
use crate::declare::value::{Item, Value};
use crate::error::{Clipped, Error, ErrorKind};
use crate::fault::Subject;
use crate::linked;
use crate::log::Level;
use crate::text::Show;
use core::fmt::Display;
use core::marker::PhantomData;
use core::mem::MaybeUninit;

/// The longest message that a module formats, in bytes.
const MAX_TEXT: usize = 512;

/// A length for the ABI. Whatever is longer is cut, which no valid name or argument list is.
pub(crate) fn len<T>(items: &[T]) -> u32 {
    items.len().min(u32::MAX as usize) as u32
}

/// A pointer to state, which the host leaves null when it has no size.
pub(crate) fn state<T>(raw: *mut core::ffi::c_void) -> *mut T {
    if size_of::<T>() == 0 {
        core::ptr::dangling_mut()
    } else {
        raw.cast()
    }
}

/// The host's services, for a callback that runs while state is being built or destroyed.
///
/// A [`Context`] dereferences to this.
#[repr(C)]
pub struct Setup<S> {
    pub(crate) raw: *const RawContext,
    /// Runs a listener under the panic guard of the final artefact.
    pub(crate) deliver: abi::Listener,
    pub(crate) scope: PhantomData<fn(S) -> S>,
}

/// The module's state and the host's services, for a callback of a running module or object.
#[repr(transparent)]
pub struct Context<S>(pub(crate) Setup<S>);

impl<S> core::ops::Deref for Context<S> {
    type Target = Setup<S>;

    #[inline(always)]
    fn deref(&self) -> &Setup<S> {
        &self.0
    }
}

type Shared<S> = <<S as Scope>::Module as Module>::Shared;
type Local<S> = <<S as Scope>::Module as Module>::Local;

impl<S: Scope> Context<S> {
    /// The module's shared state.
    #[inline(always)]
    pub fn shared(&self) -> &Shared<S> {
        // SAFETY: a `Context` is only made for callbacks that run while both states are built.
        unsafe { &*state(self.raw().shared.get()) }
    }

    /// This thread's local state.
    #[inline(always)]
    pub fn local(&self) -> &Local<S> {
        // SAFETY: as for `shared`.
        unsafe { &*state(self.raw().local.get()) }
    }

    /// The object that this callback runs for.
    pub fn this(&self) -> &S
    where
        S: Class,
    {
        // SAFETY: a class's `Context` is only made for an object whose constructor has returned.
        unsafe { &*state(self.object().state) }
    }
}

impl<S> Setup<S> {
    #[inline(always)]
    pub(crate) fn raw(&self) -> &RawContext {
        // SAFETY: a `Setup` lives inside the callback that was given this context.
        unsafe { &*self.raw }
    }

    /// The host's table, which outlives every context. It has every field up to `events`.
    #[inline(always)]
    pub(crate) fn host(&self) -> *const Host {
        self.raw().host
    }

    /// A copy for a cold path, so that the usual one keeps nothing on the stack.
    #[inline(always)]
    pub(crate) fn erased(&self) -> Setup<()> {
        Setup {
            raw: self.raw,
            deliver: self.deliver,
            scope: PhantomData,
        }
    }

    /// The object that a callback of a class or resource type runs for. No other callback may ask.
    pub(crate) fn object(&self) -> &RawObject {
        // SAFETY: the host sets `object` for each such callback.
        unsafe { &*self.raw().object }
    }

    /// The name of that object, which is empty unless it is a configured instance.
    pub(crate) fn object_name(&self) -> &str {
        // SAFETY: the name is a C string that outlives the object.
        unsafe { core::ffi::CStr::from_ptr(self.object().name) }
            .to_str()
            .unwrap_or("")
    }

    /// The status for a failure, with its message passed to the host.
    #[cold]
    pub(crate) fn status(&self, failure: Failure) -> i32 {
        match failure.message() {
            "" => failure.code(),
            message => self.set_error(failure.code(), message),
        }
    }

    /// Gives the host the message of a failure, and returns its status.
    pub(crate) fn set_error(&self, code: i32, message: &str) -> i32 {
        // SAFETY: this is the callback's context, and the length is the text's.
        unsafe { ((*self.host()).fail)(self.raw, code, message.as_ptr(), len(message.as_bytes())) }
    }

    /// Asks the host. The caller shortens the lifetime to what `modreg.h` promises for `what`.
    pub(crate) fn query(&self, what: u32) -> Result<Value<'_>> {
        let mut answer = RawValue::NULL;
        // SAFETY: this is the callback's context, and the host answers with a well-formed value.
        unsafe {
            check(((*self.host()).query)(self.raw, what, &mut answer))
                .map(|()| Value::from_raw(answer))
        }
    }

    pub(crate) fn query_text(&self, what: u32) -> &str {
        self.query(what)
            .ok()
            .and_then(|answer| answer.as_str())
            .unwrap_or("")
    }

    /// The services for deferred calls.
    pub(crate) fn calls(&self) -> Result<&CallServices> {
        self.tasks().map_err(|_| NO_DEFERRED_CALLS)
    }

    /// The same table, for code that needs only tasks. An older host's table ends before it.
    pub(crate) fn tasks(&self) -> Result<&CallServices> {
        const END: usize = core::mem::offset_of!(Host, calls) + size_of::<usize>();
        let host = self.host();
        // SAFETY: every table starts with its size, and `calls` is read only if that covers it.
        let calls = unsafe { ((*host).size as usize >= END).then(|| (*host).calls) };
        calls.flatten().ok_or(NO_TASKS)
    }

    fn objects(&self) -> Result<&ObjectServices> {
        // SAFETY: every host's table has this field.
        unsafe { (*self.host()).objects }.ok_or(NO_OBJECTS)
    }

    pub(crate) fn overrides(&self) -> Result<&abi::OverrideServices> {
        // SAFETY: every host's table has this field.
        unsafe { (*self.host()).overrides }.ok_or(NO_OVERRIDES)
    }

    /// The module's name.
    pub fn name(&self) -> &str {
        self.query_text(abi::QUERY_NAME)
    }

    /// The add-on's path, or `built-in`.
    pub fn origin(&self) -> &str {
        self.query_text(abi::QUERY_ORIGIN)
    }

    /// While a reload starts this module: the version and bytes that its predecessor handed over.
    pub fn handover(&self) -> Option<(u32, &[u8])> {
        let version = self.query(abi::QUERY_HANDOVER_VERSION).ok()?.as_int()?;
        Some((
            version as u32,
            self.query(abi::QUERY_HANDOVER).ok()?.as_bytes()?,
        ))
    }

    /// Logs a message of up to 512 bytes.
    pub fn log(&self, level: Level, message: impl Display) {
        let text = Clipped::<MAX_TEXT>::format(format_args!("{message}"));
        // SAFETY: this is the callback's context, and the length is the text's.
        unsafe {
            ((*self.host()).log)(
                self.raw,
                level as u32,
                text.as_str().as_ptr(),
                len(text.as_str().as_bytes()),
            )
        }
    }

    /// A failure with a formatted message. Return it before using another service that may fail.
    pub fn fail(&self, message: impl Display) -> Failure {
        let text = Clipped::<MAX_TEXT>::format(format_args!("{message}"));
        Failure::of_host(self.set_error(0, text.as_str()))
    }

    pub(crate) fn fail_with(&self, error: &Error) -> Failure {
        Failure::of_host(self.set_error(error.code(), error.message()))
    }

    /// A copy of the message of the service that failed last.
    pub fn last_error(&self) -> impl Display + use<S> {
        let copy = Clipped::<MAX_TEXT>::format(format_args!(
            "{}",
            Subject::Text(self.query_text(abi::QUERY_ERROR))
        ));
        Show(move |f: &mut core::fmt::Formatter<'_>| f.write_str(copy.as_str()))
    }

    /// Calls `module.function` or `instance.method`. Text and array results are written to `buffer`.
    ///
    /// # Errors
    /// `NotFound` for an unknown name, `Arguments` if `args` do not fit the signature, and
    /// `BufferTooSmall` if the function ran but its result does not fit. `Busy` if it is deferred,
    /// `TooDeep` if calls nest too deeply, and `WrongThread` if this thread may not call it.
    /// Otherwise the function's own failure, or the reason why its module does not run.
    pub fn call<'b>(
        &self,
        name: &str,
        args: &[Value<'_>],
        buffer: &'b mut [u8],
    ) -> Result<Value<'b>> {
        linked::MODULE_CALLS.set();
        let mut out = Out::new(buffer);
        let name = name.as_bytes();
        // SAFETY: this is the callback's context, and each length is its slice's.
        check(unsafe {
            ((*self.host()).call)(
                self.raw,
                name.as_ptr(),
                len(name),
                args.as_ptr().cast(),
                len(args),
                out.as_raw(),
            )
        })?;
        Ok(out.value())
    }

    /// Looks up `module.function` once, for [`Setup::call_function`].
    ///
    /// # Errors
    /// `NotFound` for an unknown name, `WrongThread` if this thread may not call the function, or
    /// the reason why its module or instance does not run.
    pub fn function(&self, name: &str) -> Result<Function> {
        linked::BOUND_CALLS.set();
        let mut token = 0;
        // SAFETY: as in `call`.
        check(unsafe {
            ((*self.host()).bind)(self.raw, name.as_ptr(), len(name.as_bytes()), &mut token)
        })?;
        Ok(Function(token))
    }

    /// Calls a function that was looked up before.
    ///
    /// # Errors
    /// `Stale` if its module or instance has stopped since the look-up. Otherwise as for
    /// `Setup::call`.
    pub fn call_function<'b>(
        &self,
        function: Function,
        args: &[Value<'_>],
        buffer: &'b mut [u8],
    ) -> Result<Value<'b>> {
        self.call_into(function, args, &mut Out::new(buffer))
    }

    pub(crate) fn call_into<'b>(
        &self,
        function: Function,
        args: &[Value<'_>],
        out: &mut Out<'b>,
    ) -> Result<Value<'b>> {
        linked::BOUND_CALLS.set();
        // SAFETY: as in `call`. The host checks the token.
        check(unsafe {
            ((*self.host()).call_bound)(
                self.raw,
                function.0,
                args.as_ptr().cast(),
                len(args),
                out.as_raw(),
            )
        })?;
        Ok(out.value())
    }

    /// In `startup`: puts this module's declared override `name` over `module.function`.
    ///
    /// # Errors
    /// `Denied` outside `startup`, or unless `allow_override` names this module. `NotFound` if
    /// `target` or `name` is unknown, and `Arguments` if their types differ. `Unsupported` if
    /// `target` is deferred, or the host leaves overrides out. It also fails if the target's module
    /// does not run, or the arena is full.
    pub fn install_override(&self, target: &str, name: &str) -> Result {
        let install = self.overrides()?.install;
        let target = target.as_bytes();
        let name = name.as_bytes();
        // SAFETY: as in `call`.
        check(unsafe {
            install(
                self.raw,
                target.as_ptr(),
                len(target),
                name.as_ptr(),
                len(name),
            )
        })
    }

    /// In an override: calls the function beneath it.
    ///
    /// # Errors
    /// `Denied` outside an override, and `Unsupported` if the host leaves overrides out. Otherwise
    /// the call fails as `Setup::call` does.
    pub fn call_next<'b>(&self, args: &[Value<'_>], buffer: &'b mut [u8]) -> Result<Value<'b>> {
        let mut out = Out::new(buffer);
        let next = self.overrides()?.call_next;
        // SAFETY: as in `call`.
        check(unsafe { next(self.raw, args.as_ptr().cast(), len(args), out.as_raw()) })?;
        Ok(out.value())
    }

    /// Makes an object of `module.class`, or of this module's `class`, with keyed settings.
    ///
    /// # Errors
    /// `NotFound` for an unknown class or setting, `Setting` for a bad value, and `Arguments` for a
    /// setting without a key. `Denied` for a resource type, `Busy` for `Lifetime::Request` outside
    /// a request, `Full` if there is no room, and `Unsupported` if the host leaves objects out.
    /// Otherwise the failure of one of the class's hooks, or the reason why its module cannot be
    /// called.
    pub fn create(&self, class: &str, settings: &[Item<'_>], lifetime: Lifetime) -> Result<Handle> {
        let mut handle = 0;
        let class = class.as_bytes();
        let create = self.objects()?.create;
        // SAFETY: as in `call`.
        check(unsafe {
            create(
                self.raw,
                class.as_ptr(),
                len(class),
                settings.as_ptr().cast(),
                len(settings),
                flags(lifetime),
                &mut handle,
            )
        })?;
        Ok(Handle::lenient(handle))
    }

    /// The object of a configured instance.
    ///
    /// # Errors
    /// `NotFound` if there is no such instance, `NotRunning` if it does not run, `WrongThread` on a
    /// worker, and `Unsupported` if the host leaves objects out.
    pub fn instance(&self, name: &str) -> Result<Handle> {
        let mut handle = 0;
        // SAFETY: as in `call`.
        check(unsafe {
            (self.objects()?.instance)(self.raw, name.as_ptr(), len(name.as_bytes()), &mut handle)
        })?;
        Ok(Handle::lenient(handle))
    }

    /// Calls a method of an object.
    ///
    /// # Errors
    /// `Stale` if the object has ended or is another thread's, and `Unsupported` if the host leaves
    /// objects out. Otherwise as for `Setup::call`.
    pub fn call_method<'b>(
        &self,
        object: Handle,
        name: &str,
        args: &[Value<'_>],
        buffer: &'b mut [u8],
    ) -> Result<Value<'b>> {
        self.objects()?;
        self.call_method_into(object, name, args, &mut Out::new(buffer))
    }

    /// Every typed caller links this, so it must not say that the module needs objects: see `marks::left_out`.
    pub(crate) fn call_method_into<'b>(
        &self,
        object: Handle,
        name: &str,
        args: &[Value<'_>],
        out: &mut Out<'b>,
    ) -> Result<Value<'b>> {
        const NONE: Failure = Failure::new(ErrorKind::Stale as i32, "this host has no objects");
        let name = name.as_bytes();
        // SAFETY: every host's table has this field.
        let call = unsafe { (*self.host()).objects }.ok_or(NONE)?.call_method;
        // SAFETY: as in `call`.
        check(unsafe {
            call(
                self.raw,
                object.bits(),
                name.as_ptr(),
                len(name),
                args.as_ptr().cast(),
                len(args),
                out.as_raw(),
            )
        })?;
        Ok(out.value())
    }

    /// Ends an object or resource. It is invalid at once, and destroyed when the outermost call returns.
    ///
    /// # Errors
    /// `Stale` if it has ended already or is another thread's, `Denied` for a configured instance,
    /// and `Unsupported` if the host leaves objects out.
    pub fn release(&self, object: Handle) -> Result {
        // SAFETY: this is the callback's context, and the host checks the handle.
        check(unsafe { (self.objects()?.release)(self.raw, object.bits()) })
    }
}

fn flags(lifetime: Lifetime) -> u32 {
    if lifetime == Lifetime::Request {
        abi::FOR_REQUEST
    } else {
        0
    }
}

/// The array of settings as the struct that the macro made for it.
///
/// # Safety
/// `raw` holds the values of `T`'s fields, and outlives `'a`.
#[inline(always)]
unsafe fn fields<'a, T>(raw: *const RawValue) -> &'a T {
    // SAFETY: the caller's promise; each field is one value.
    unsafe { &*state(raw.cast_mut().cast()) }
}

impl<S: Scope> Setup<S> {
    /// The settings of the module or, in a class, of the object. They never change during a call.
    #[inline(always)]
    pub fn settings(&self) -> &S::Settings {
        // SAFETY: the host built the array from the note's records, in the order of the fields.
        unsafe {
            fields(if S::IS_CLASS {
                self.object().settings
            } else {
                self.raw().settings.get()
            })
        }
    }

    /// The module's settings, also from a class.
    pub fn module_settings(&self) -> &<S::Module as Scope>::Settings {
        // SAFETY: as for `settings`.
        unsafe { fields(self.raw().settings.get()) }
    }

    /// `raw`, if the host says that the state behind `flag` is built.
    fn built<T>(&self, flag: u32, raw: *mut core::ffi::c_void) -> Option<&T> {
        // SAFETY: the flag is set from when the constructor has returned until the destructor is
        // called, and neither happens while another callback of the module is waiting.
        (self.raw().flags.get() & flag != 0).then(|| unsafe { &*state(raw) })
    }

    /// The shared state, once `startup` has returned and until `shutdown`.
    pub fn try_shared(&self) -> Option<&Shared<S>> {
        self.built(abi::HAS_SHARED, self.raw().shared.get())
    }

    /// This thread's local state, while it exists.
    pub fn try_local(&self) -> Option<&Local<S>> {
        self.built(abi::HAS_LOCAL, self.raw().local.get())
    }

    /// The object, while it exists.
    pub fn try_this(&self) -> Option<&S>
    where
        S: Class,
    {
        self.built(abi::HAS_OBJECT, self.object().state)
    }

    /// The object's handle.
    pub fn handle(&self) -> Handle
    where
        S: Class,
    {
        Handle::lenient(self.object().handle)
    }

    /// The name of the configured instance. Empty for any other object.
    pub fn instance_name(&self) -> &str
    where
        S: Class,
    {
        self.object_name()
    }

    /// Moves `value` into the arena. It is dropped when the resource ends.
    ///
    /// # Errors
    /// `Full` if the table of objects or the arena has no room, and `Busy` for `Lifetime::Request`
    /// outside a request. `NotFound` if the module does not declare `T`, and `Unsupported` if the
    /// host leaves objects out.
    pub fn resource<T: Resource<Module = S::Module>>(
        &self,
        value: T,
        lifetime: Lifetime,
    ) -> Result<Res<'_, T>> {
        let mut made = MaybeUninit::<RawObject>::uninit();
        let make = self.objects()?.resource;
        // SAFETY: on success the host has filled in `made`, with room for the type that the note
        // lists under this name. No callback runs before the value is written.
        unsafe {
            check(make(
                self.raw,
                T::NAME.as_ptr(),
                len(T::NAME.as_bytes()),
                flags(lifetime),
                made.as_mut_ptr(),
            ))?;
            let made = made.assume_init();
            let place = state::<T>(made.state);
            place.write(value);
            Ok(Res {
                handle: Handle::lenient(made.handle),
                state: &*place,
            })
        }
    }

    /// The state of an object or resource of one of this module's own types.
    ///
    /// # Errors
    /// `Stale` if the object has ended or is another thread's, `Arguments` if it is not a `T`, and
    /// `Unsupported` if the host leaves objects out.
    pub fn access<T: Scope<Module = S::Module>>(&self, handle: Handle) -> Result<&T> {
        let mut found = MaybeUninit::<RawObject>::uninit();
        let access = self.objects()?.access;
        const { assert!(T::IS_CLASS, "only a class or resource type has objects") };
        // SAFETY: the host checked that the object is built, and of the type that this module's note
        // lists under this name. It is not destroyed before the outermost call returns.
        unsafe {
            check(access(
                self.raw,
                handle.bits(),
                T::NAME.as_ptr(),
                len(T::NAME.as_bytes()),
                found.as_mut_ptr(),
            ))?;
            Ok(&*state(found.assume_init().state))
        }
    }
}
