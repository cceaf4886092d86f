//! What any thread can do with a registry: calls, requests and objects.

use crate::declare::handle::{Function, Handle, Lifetime};
use crate::declare::note::ClassInfo;
use crate::declare::out::Out;
use crate::declare::signature::Signature;
use crate::declare::value::{Item, Value};
use crate::engine::run::callee::Method;
use crate::engine::run::thread::Thread;
use crate::engine::run::{call, lookup, objects, report, request, services, set};
use crate::error::Error;
use crate::fault::Outcome;
use crate::log::Level;
use crate::memory::erased::Erased;
use core::cell::Cell;
use core::fmt::Display;
use core::marker::PhantomData;

/// One thread's way into a registry. [`Registry`](crate::Registry) and [`Worker`](crate::Worker)
/// both dereference to it.
///
/// Calls need no request. Beginning or ending one from inside a call gives `ErrorKind::Busy`.
pub struct Session<'a> {
    thread: Erased<Thread>,
    storage: PhantomData<Cell<&'a ()>>,
}

impl Session<'_> {
    pub(super) fn new(thread: Erased<Thread>) -> Self {
        Self {
            thread,
            storage: PhantomData,
        }
    }

    #[inline(always)]
    pub(super) fn thread(&self) -> &Thread {
        &self.thread
    }

    /// For what may outlive the borrow of this session, and carries the storage's lifetime.
    pub(super) fn erased(&self) -> Erased<Thread> {
        self.thread
    }

    /// The edge of the engine, where a fault becomes a message.
    #[inline(always)]
    pub(super) fn at_edge<T>(&self, outcome: Outcome<'_, T>) -> Result<T, Error> {
        outcome.map_err(|fault| self.thread.message().explain(fault))
    }

    /// Calls `module.function` or `instance.method`. Text and array results are written to `buffer`.
    ///
    /// # Errors
    /// `NotFound` for an unknown name, `Arguments` if `args` do not fit the signature, and
    /// `BufferTooSmall` if the function ran but its result does not fit. `WrongThread` if this
    /// thread may not call it. A deferred function gives `Busy` inside a call, and `Unsupported`
    /// without a platform that can wait. Otherwise the function's own failure, or the reason why
    /// its module does not run.
    #[inline(always)]
    pub fn call<'b>(
        &self,
        name: &str,
        args: &[Value<'_>],
        buffer: &'b mut [u8],
    ) -> Result<Value<'b>, Error> {
        let mut out = Out::new(buffer);
        // Without an operating system, flash is dearer than the few instructions that inlining saves.
        self.at_edge(if cfg!(target_os = "none") {
            call::by_name(self.thread(), name, args, &mut out)
        } else {
            call::by_name_quickly(self.thread(), name, args, &mut out)
        })?;
        Ok(out.value())
    }

    /// Looks up `module.function` or `instance.method` for [`Session::call_function`].
    ///
    /// # Errors
    /// `NotFound` for an unknown name, `WrongThread` if this thread may not call the function, or
    /// the reason why its module or instance does not run.
    pub fn function(&self, name: &str) -> Result<Function, Error> {
        self.at_edge(lookup::token(self.thread(), name))
    }

    /// Calls a function that was looked up in this registry.
    ///
    /// # Errors
    /// `Stale` if its module or instance has stopped since the look-up, or it is another
    /// registry's. Otherwise as for `Session::call`.
    pub fn call_function<'b>(
        &self,
        function: Function,
        args: &[Value<'_>],
        buffer: &'b mut [u8],
    ) -> Result<Value<'b>, Error> {
        self.call_function_into(function, args, &mut Out::new(buffer))
    }

    pub(crate) fn call_function_into<'b>(
        &self,
        function: Function,
        args: &[Value<'_>],
        out: &mut Out<'b>,
    ) -> Result<Value<'b>, Error> {
        let callee = self.at_edge(lookup::by_token(self.thread(), function))?;
        self.at_edge(call::call(self.thread(), callee, args, out))?;
        Ok(out.value())
    }

    /// The signature of `module.function` or `instance.method`.
    ///
    /// # Errors
    /// `NotFound` for an unknown name, `WrongThread` for an instance on a worker, or the reason why
    /// the module or instance does not run.
    pub fn signature(&self, name: &str) -> Result<Signature<'_>, Error> {
        Ok(services::signature(
            self.thread(),
            self.at_edge(lookup::callee(self.thread(), name))?,
        ))
    }

    /// Opens a request.
    ///
    /// # Errors
    /// `Busy` inside a call or request. If a `request_startup` hook fails, that is the error: those
    /// that ran are undone, and no request is open.
    #[inline(always)]
    pub fn begin_request(&self) -> Result<(), Error> {
        self.at_edge(request::begin(self.thread()))
    }

    /// Closes the request, ending its objects and undoing its settings.
    ///
    /// # Errors
    /// `Busy` inside a call, or if no request is open. The failure of a hook is only logged.
    #[inline(always)]
    pub fn end_request(&self) -> Result<(), Error> {
        self.at_edge(request::end(self.thread()))
    }

    /// Runs `work` in a request of its own.
    ///
    /// # Errors
    /// Those of `Session::begin_request` and `Session::end_request`, or else the error of `work`.
    #[inline]
    pub fn request<T>(&self, work: impl FnOnce(&Self) -> Result<T, Error>) -> Result<T, Error> {
        self.begin_request()?;
        let result = work(self);
        self.end_request()?;
        result
    }

    /// Whether a request is open.
    pub fn in_request(&self) -> bool {
        self.thread.request().is_open()
    }

    /// Changes a run-time setting on this thread, until the open request ends.
    ///
    /// # Errors
    /// `Busy` inside a call, outside a request, or if the module or instance does not run.
    /// `NotFound` for an unknown key, and `Denied` if the setting is not a run-time one. `Setting`
    /// for a malformed key, a bad value, or one that the setting's hook refuses. `WrongThread` if
    /// this thread may not call the module, and `Full` if the arena has no room.
    pub fn set_for_request(&self, key: &str, value: &str) -> Result<(), Error> {
        self.at_edge(call::between_calls(self.thread(), || {
            set::for_request(self.thread(), key, value)
        }))
    }

    /// Makes an object of `module.class`, whose module is running.
    ///
    /// Each item of `settings` is keyed by a setting's name, and is text or of the setting's type.
    ///
    /// # Errors
    /// `NotFound` for an unknown class or setting, `Setting` for a bad value, and `Arguments` for a
    /// setting without a key. `Denied` for a resource type, `Busy` for `Lifetime::Request` outside
    /// a request, and `Full` if there is no room. Otherwise the failure of one of the class's
    /// hooks, or the reason why its module cannot be called.
    pub fn create(
        &self,
        class: &str,
        settings: &[Item<'_>],
        lifetime: Lifetime,
    ) -> Result<Handle, Error> {
        let thread = self.thread();
        self.at_edge(call::as_host(thread, || {
            objects::create(thread, None, class, settings, lifetime)
        }))
    }

    /// Calls a method of an object.
    ///
    /// # Errors
    /// `Stale` if the object has ended, or belongs to another thread or registry. Otherwise as for
    /// `Session::call`.
    pub fn call_method<'b>(
        &self,
        object: Handle,
        name: &str,
        args: &[Value<'_>],
        buffer: &'b mut [u8],
    ) -> Result<Value<'b>, Error> {
        self.call_method_into(object, name, args, &mut Out::new(buffer))
    }

    pub(crate) fn call_method_into<'b>(
        &self,
        object: Handle,
        name: &str,
        args: &[Value<'_>],
        out: &mut Out<'b>,
    ) -> Result<Value<'b>, Error> {
        self.at_edge(objects::call_method(
            self.thread(),
            self.method(object, name)?,
            args,
            out,
        ))?;
        Ok(out.value())
    }

    pub(super) fn method(&self, object: Handle, name: &str) -> Result<Method<'_>, Error> {
        self.at_edge(objects::method(
            self.thread(),
            self.thread.objects().get(object.bits())?,
            name,
        ))
    }

    /// The signature of an object's method.
    ///
    /// # Errors
    /// `Stale` if the object has ended, or belongs to another thread or registry. `NotFound` if it
    /// has no such method.
    pub fn method_signature(&self, object: Handle, name: &str) -> Result<Signature<'_>, Error> {
        Ok(self.method(object, name)?.signature)
    }

    /// The name of an object's module, and its class.
    ///
    /// # Errors
    /// `Stale` if the object has ended, or belongs to another thread or registry.
    pub fn class_of(&self, object: Handle) -> Result<(&str, ClassInfo<'_>), Error> {
        let (module, class) =
            lookup::class_of(self.thread(), self.thread.objects().get(object.bits())?);
        Ok((module.name(), class))
    }

    /// Ends an object or a resource. Inside a call, its destructor waits for the outermost to return.
    ///
    /// # Errors
    /// `Stale` if it has ended already, or belongs to another thread or registry. `Denied` for a
    /// configured instance.
    pub fn release(&self, object: Handle) -> Result<(), Error> {
        self.at_edge(call::as_host(self.thread(), || {
            objects::release(self.thread(), object.bits())
        }))
    }

    /// Writes to the registry's log, and so to the configured `logger`.
    pub fn log(&self, level: Level, source: &str, message: &dyn Display) {
        call::as_host(self.thread(), || {
            report::log(self.thread(), level, source, message)
        });
    }
}
