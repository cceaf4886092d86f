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
    pub fn function(&self, name: &str) -> Result<Function, Error> {
        self.at_edge(lookup::token(self.thread(), name))
    }

    /// Calls a function that was looked up in this registry.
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
    pub fn signature(&self, name: &str) -> Result<Signature<'_>, Error> {
        Ok(services::signature(
            self.thread(),
            self.at_edge(lookup::callee(self.thread(), name))?,
        ))
    }

    /// Opens a request. If a `request_startup` hook fails, those that ran are undone and none is open.
    #[inline(always)]
    pub fn begin_request(&self) -> Result<(), Error> {
        self.at_edge(request::begin(self.thread()))
    }

    /// Closes the request, ending its objects and undoing its settings.
    #[inline(always)]
    pub fn end_request(&self) -> Result<(), Error> {
        self.at_edge(request::end(self.thread()))
    }

    /// Runs `work` in a request of its own.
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
    pub fn set_for_request(&self, key: &str, value: &str) -> Result<(), Error> {
        self.at_edge(call::between_calls(self.thread(), || {
            set::for_request(self.thread(), key, value)
        }))
    }

    /// Makes an object of `module.class`, whose module is running.
    ///
    /// Each item of `settings` is keyed by a setting's name, and is text or of the setting's type.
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
    pub fn method_signature(&self, object: Handle, name: &str) -> Result<Signature<'_>, Error> {
        Ok(self.method(object, name)?.signature)
    }

    /// The name of an object's module, and its class.
    pub fn class_of(&self, object: Handle) -> Result<(&str, ClassInfo<'_>), Error> {
        let (module, class) =
            lookup::class_of(self.thread(), self.thread.objects().get(object.bits())?);
        Ok((module.name(), class))
    }

    /// Ends an object or a resource. Inside a call, its destructor waits for the outermost to return.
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
