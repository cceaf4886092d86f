//! What any thread can do with a registry: calls, requests and objects.

use crate::engine::{NONE, Thread};
use crate::value::Out;
use crate::{ClassInfo, Error, Handle, Item, Level, Rank, Signature, Value};
use core::cell::Cell;
use core::fmt::Display;
use core::marker::PhantomData;

/// One thread's way into a registry. [`Registry`](crate::Registry) and [`Worker`](crate::Worker)
/// both dereference to it.
///
/// Calls need no request. Beginning or ending one from inside a call gives `ErrorKind::Busy`.
pub struct Session<'a> {
    pub(crate) thread: &'static Thread,
    storage: PhantomData<Cell<&'a ()>>,
}

/// A function that was looked up once. Its arguments are checked on each call, so it suits callers
/// that learn the signature at run time. It goes stale when its module stops.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Function(pub(crate) u64);

/// When an object ends at the latest, unless its module stops first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lifetime {
    /// When it is dropped.
    Lasting,
    /// With the open request.
    Request,
}

impl Session<'_> {
    pub(crate) fn new(thread: &'static Thread) -> Self {
        Self {
            thread,
            storage: PhantomData,
        }
    }

    /// Calls `module.function`. Text and array results are written to `buffer`.
    #[inline(always)]
    pub fn call<'b>(
        &self,
        name: &str,
        args: &[Value<'_>],
        buffer: &'b mut [u8],
    ) -> Result<Value<'b>, Error> {
        let mut out = Out::new(buffer);
        // Without an operating system, flash is dearer than the few instructions that inlining saves.
        if cfg!(target_os = "none") {
            self.thread.call_compactly(name, args, &mut out)?;
        } else {
            self.thread.call(name, args, &mut out)?;
        }
        Ok(out.value())
    }

    /// Looks up `module.function` for [`Session::call_function`].
    pub fn function(&self, name: &str) -> Result<Function, Error> {
        self.thread.bind_token(name).map(Function)
    }

    /// Calls a function that was looked up in this registry.
    pub fn call_function<'b>(
        &self,
        function: Function,
        args: &[Value<'_>],
        buffer: &'b mut [u8],
    ) -> Result<Value<'b>, Error> {
        let mut out = Out::new(buffer);
        self.thread
            .call_token(function.0, args, &mut out)
            .map(|()| out.value())
    }

    /// The signature of `module.function`.
    pub fn signature(&self, name: &str) -> Result<Signature<'_>, Error> {
        Ok(self.thread.signature(self.thread.core.resolve(name)?))
    }

    /// Opens a request. If a `request_startup` hook fails, those that ran are undone and none is open.
    #[inline(always)]
    pub fn begin_request(&self) -> Result<(), Error> {
        self.thread.begin_request()
    }

    /// Closes the request, ending its objects and undoing its settings.
    #[inline(always)]
    pub fn end_request(&self) -> Result<(), Error> {
        self.thread.end_request()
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
        self.thread.in_request.get()
    }

    /// Changes a run-time setting on this thread, until the open request ends.
    pub fn set_for_request(&self, key: &str, value: &str) -> Result<(), Error> {
        self.thread
            .exclusive(&mut || self.thread.set(key, value, Rank::Request))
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
        self.thread.as_host(|| {
            self.thread
                .create(class, settings, NONE, lifetime == Lifetime::Request)
        })
    }

    /// Calls a method of an object.
    pub fn call_method<'b>(
        &self,
        object: Handle,
        name: &str,
        args: &[Value<'_>],
        buffer: &'b mut [u8],
    ) -> Result<Value<'b>, Error> {
        let mut out = Out::new(buffer);
        self.thread
            .call_method(object.bits(), name, args, &mut out)
            .map(|()| out.value())
    }

    /// The signature of an object's method.
    pub fn method_signature(&self, object: Handle, name: &str) -> Result<Signature<'_>, Error> {
        Ok(self
            .thread
            .method(self.thread.object(object.bits())?, name.as_bytes())?
            .signature())
    }

    /// The name of an object's module, and its class.
    pub fn class_of(&self, object: Handle) -> Result<(&str, ClassInfo<'_>), Error> {
        let (object, core) = (self.thread.object(object.bits())?, self.thread.core);
        Ok((core.module(object.module.get()).name(), object.class(core)))
    }

    /// Ends an object or a resource. Inside a call, its destructor waits for the outermost to return.
    pub fn release(&self, object: Handle) -> Result<(), Error> {
        self.thread.as_host(|| self.thread.release(object.bits()))
    }

    /// Writes to the registry's log, and so to the configured `logger`.
    pub fn log(&self, level: Level, source: &str, message: &dyn Display) {
        self.thread
            .as_host(|| self.thread.log(level, source, message));
    }
}
