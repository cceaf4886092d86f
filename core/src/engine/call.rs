//! Checking a call and making it.
//!
//! Unsafe: every jump into a module's handler is here, in `Thread::enter`.
#![allow(unsafe_code)]

use super::{Frame, Function, Module, NONE, Site, Thread, corrupt, row};
use crate::abi::{self, Handler, RawResult, RawValue};
use crate::note::{Hook, Records};
use crate::signature::{ANY, MAX_PARAMS, noun};
use crate::text::{Num, Show, Str};
use crate::value::Out;
use crate::{Error, ErrorKind, Signature, State, Type, Value, error};
use core::cell::Cell;
use core::fmt::{self, Display};

/// How deeply calls and events may nest.
pub const MAX_DEPTH: u8 = if cfg!(target_os = "none") { 8 } else { 32 };

impl Site {
    /// `name` must outlive every use of the site.
    pub(crate) const fn new(name: &str, module: u16) -> Self {
        Self {
            name: name.as_ptr(),
            length: name.len() as u16,
            module,
        }
    }

    #[inline(always)]
    pub(crate) fn name(self) -> &'static str {
        // SAFETY: a site holds a whole `str`: a constant, or part of a running module's note or keys.
        unsafe {
            core::str::from_utf8_unchecked(core::slice::from_raw_parts(
                self.name,
                self.length.into(),
            ))
        }
    }
}

/// Marks the thread as busy until it is dropped.
pub(crate) struct Busy<'t>(&'t Thread, *const Site);

impl Drop for Busy<'_> {
    fn drop(&mut self) {
        self.0.current.set(self.1);
    }
}

/// One level of nesting, which ends even if a host's callback panics.
struct Level<'t>(&'t Thread, u8);

impl Drop for Level<'_> {
    fn drop(&mut self) {
        self.0.depth.set(self.1);
        self.0.runaway.set(self.0.runaway.get() && self.1 > 0);
    }
}

impl Thread {
    /// Runs a handler.
    ///
    /// # Safety
    /// `handler` belongs to the open code of `frame`'s module, the module's state is as that
    /// callback expects, and the arguments and result fit its declaration.
    #[inline(always)]
    pub(crate) unsafe fn enter(
        &self,
        site: *const Site,
        handler: &Cell<Handler>,
        frame: &Frame,
        (args, count): (*const RawValue, u32),
        result: *mut RawResult,
    ) -> i32 {
        let outer = self.current.replace(site);
        // SAFETY: the caller's promise. The pointer covers the whole frame, which services rely on.
        let status =
            unsafe { handler.get()(core::ptr::from_ref(frame).cast(), args, count, result) };
        self.current.set(outer);
        status
    }

    pub(crate) fn site(&self) -> Option<Site> {
        // SAFETY: `current` is null or was set by a caller that is still waiting with that site alive.
        unsafe { self.current.get().as_ref().copied() }
    }

    /// Keeps everything alive while host code looks at it.
    pub(crate) fn hold(&self) -> Busy<'_> {
        const HOST: &Site = &Site::new("", NONE);
        let outer = self.current.get();
        self.current.set(if outer.is_null() { HOST } else { outer });
        Busy(self, outer)
    }

    /// Runs `work` as the host, inside a call or not, and then destroys what it dropped.
    pub(crate) fn as_host<T>(&self, work: impl FnOnce() -> T) -> T {
        let busy = self.hold();
        let result = work();
        drop(busy);
        self.tidy();
        result
    }

    /// Runs `work`, which may free what callbacks see. So it is refused inside one.
    #[inline(never)]
    pub(crate) fn exclusive(
        &self,
        work: &mut dyn FnMut() -> Result<(), Error>,
    ) -> Result<(), Error> {
        if !self.current.get().is_null() {
            return Err(busy());
        }
        // A panic in a host callback leaves the thread busy for good, which keeps the tables safe.
        let busy = core::mem::ManuallyDrop::new(self.hold());
        let result = work();
        drop(core::mem::ManuallyDrop::into_inner(busy));
        self.tidy();
        result
    }

    /// Destroys dropped objects, unless a call is still running.
    #[inline(never)]
    pub(crate) fn tidy(&self) {
        if self.attention.get() != 0
            && self.current.get().is_null()
            && let Some(part) = self.core.parts.objects
        {
            let _busy = self.hold();
            (part.reap)(self);
        }
    }

    /// Counts one level of nesting. Past the limit, every level fails until all have returned, so
    /// that a loop with two branches ends as quickly as a loop with one.
    pub(crate) fn nested(&self, work: &mut dyn FnMut() -> Result<(), Error>) -> Result<(), Error> {
        let depth = self.depth.get();
        self.runaway.set(self.runaway.get() || depth >= MAX_DEPTH);
        if self.runaway.get() {
            return Err(too_deep());
        }
        self.depth.set(depth + 1);
        let _level = Level(self, depth);
        work()
    }

    /// Displays a site as `module.function` or `module: hook`.
    pub(crate) fn describe(&self, site: Site) -> impl Display + use<> {
        let module = self
            .core
            .modules
            .get(usize::from(site.module))
            .map_or("", Module::name);
        Show(move |f: &mut fmt::Formatter<'_>| {
            if !site.name().as_bytes().contains(&b'.') {
                f.write_str(module)?;
                f.write_str(": ")?;
            }
            f.write_str(site.name())
        })
    }

    /// The error behind a handler's status.
    #[cold]
    #[inline(never)]
    pub(crate) fn failure(&self, site: Site, status: i32) -> Error {
        let site = self.describe(site);
        match self.pending.take().filter(|error| error.code() == status) {
            // Said once, or each level of a runaway call would push the cause further out.
            Some(error)
                if error.kind() == ErrorKind::TooDeep && !error.message().starts_with("calls") =>
            {
                error
            }
            Some(error) => error.within(&site),
            None => {
                let (sign, code) = (
                    Str(if status < 0 { "-" } else { "" }),
                    Num(status.unsigned_abs() as usize),
                );
                error!(Failed, "{site}: failed with code {sign}{code}").with_code(status)
            }
        }
    }

    /// Turns what a handler left into a result of the type `declared`.
    #[inline(never)]
    pub(crate) fn finish(
        &self,
        site: Site,
        status: i32,
        declared: u32,
        out: &mut Out<'_>,
    ) -> Result<(), Error> {
        let (name, kind) = (self.describe(site), out.0.value.kind);
        let result =
            if out.overflowed() && (status == 0 || status == ErrorKind::BufferTooSmall as i32) {
                let (needed, given) = (Num(out.0.used as usize), Num(out.0.capacity as usize));
                Err(error!(
                    BufferTooSmall,
                    "{name} ran, but its result needs {needed} bytes and the buffer has {given}"
                )
                .with_needed(out.0.used))
            } else if status != 0 {
                Err(self.failure(site, status))
            } else if declared == abi::NULL || declared <= abi::BOOL && kind == abi::NULL {
                out.0.value.kind = declared;
                Ok(())
            } else if kind == declared || declared == ANY {
                if let (abi::ARRAY.., Some(part)) = (kind, self.core.parts.objects) {
                    (part.hand_over)(self, out.value(), site.module);
                }
                Ok(())
            } else {
                Err(error!(
                    Failed,
                    "{name} returned {}, but declares {}",
                    Str(noun(kind)),
                    Str(noun(declared))
                ))
            };
        self.tidy();
        result
    }

    #[inline(always)]
    pub(crate) fn call(
        &self,
        name: &str,
        args: &[Value<'_>],
        out: &mut Out<'_>,
    ) -> Result<(), Error> {
        match self.core.lookup(name) {
            Some(function) => self.call_function(function, args, out),
            None => self.call_missed(name, args, out),
        }
    }

    #[cold]
    #[inline(never)]
    fn call_missed(&self, name: &str, args: &[Value<'_>], out: &mut Out<'_>) -> Result<(), Error> {
        self.call_slowly(self.core.lookup_slowly(name)?, args, out)
    }

    /// [`Thread::call`] in little code.
    #[inline(never)]
    pub(crate) fn call_compactly(
        &self,
        name: &str,
        args: &[Value<'_>],
        out: &mut Out<'_>,
    ) -> Result<(), Error> {
        self.call_function_compactly(self.core.resolve(name)?, args, out)
    }

    #[inline(never)]
    pub(crate) fn call_function_compactly(
        &self,
        function: &Function,
        args: &[Value<'_>],
        out: &mut Out<'_>,
    ) -> Result<(), Error> {
        self.call_function(function, args, out)
    }

    #[inline(always)]
    pub(crate) fn call_function(
        &self,
        function: &Function,
        args: &[Value<'_>],
        out: &mut Out<'_>,
    ) -> Result<(), Error> {
        let (frame, shape) = (
            row(self.frames, function.site.get().module),
            function.shape.get(),
        );
        if frame.epoch.get() == 0 || !shape.accepts(args) {
            return self.call_slowly(function, args, out);
        }
        // A handler need not tag a fixed scalar. If it tags one otherwise, `finish` says so.
        let (declared, scalar) = (shape.result(), shape.result() <= abi::BOOL);
        if scalar {
            out.0.value.kind = declared;
        }
        // SAFETY: the epoch says that the module runs on this thread, and the tags match its shape.
        let status = unsafe {
            self.enter(
                function.as_site(),
                &function.handler,
                frame,
                raw(args),
                &mut out.0,
            )
        };
        if status == self.attention.get() && scalar && out.0.value.kind == declared {
            return Ok(());
        }
        self.finish(function.site.get(), status, declared, out)
    }

    /// For arguments that need more than their tags compared, and for errors.
    #[inline(never)]
    pub(crate) fn call_slowly(
        &self,
        function: &Function,
        args: &[Value<'_>],
        out: &mut Out<'_>,
    ) -> Result<(), Error> {
        let (frame, site) = (self.ready(function.site.get().module)?, function.site.get());
        let mut checked = [Value::NULL; MAX_PARAMS];
        let args = self.check(site, &self.signature(function), args, &mut checked)?;
        // SAFETY: the module runs on this thread, and the arguments were checked.
        let status = unsafe {
            self.enter(
                function.as_site(),
                &function.handler,
                frame,
                raw(args),
                &mut out.0,
            )
        };
        self.finish(site, status, function.shape.get().result(), out)
    }

    pub(crate) fn signature(&self, function: &Function) -> Signature<'static> {
        let mut records = self
            .core
            .module(function.site.get().module)
            .note()
            .records();
        let record = records.find(|record| record.rest.callbacks() > function.callback.get());
        record.unwrap_or_else(|| corrupt()).signature()
    }

    /// The module's frame, if it may be called on this thread.
    #[inline(never)]
    pub(crate) fn ready(&self, module: u16) -> Result<&'static Frame, Error> {
        let (frame, module) = (row(self.frames, module), self.core.module(module));
        if frame.epoch.get() != 0 {
            Ok(frame)
        } else if !self.is_main && module.is(State::Running) && !module.note().threads() {
            Err(error!(
                WrongThread,
                "{} has not opted into threads",
                module.label()
            ))
        } else {
            Err(module.error())
        }
    }

    /// Checks `args` against `signature`, and copies them to `checked` with integers widened.
    #[inline(never)]
    pub(crate) fn check<'c, 'v>(
        &self,
        site: Site,
        signature: &Signature<'_>,
        args: &[Value<'v>],
        checked: &'c mut [Value<'v>; MAX_PARAMS],
    ) -> Result<&'c [Value<'v>], Error> {
        let name = self.describe(site);
        let mut params = signature.params();
        let mut count = 0;
        for (place, &arg) in checked.iter_mut().zip(args) {
            let Some(param) = params.next() else { break };
            let (wanted, given) = (param.kind.tag(), arg.raw().kind);
            *place = match (param.kind, arg.as_int(), self.core.parts.objects) {
                (Type::Double, Some(integer), _) => (integer as f64).into(),
                _ if wanted != given && wanted != ANY => {
                    let (param, wanted, given) =
                        (Str(param.name), Str(noun(wanted)), Str(noun(given)));
                    return Err(error!(
                        Arguments,
                        "{name}: {param} must be {wanted}, not {given}"
                    ));
                }
                (Type::Object(_) | Type::Resource(_), _, Some(part)) => {
                    let fits = (part.check)(self, site.module, param.kind, arg);
                    fits.map_err(|error| error.within(&Str(param.name)).within(&name))?;
                    arg
                }
                _ => arg,
            };
            count += 1;
        }
        if count < args.len() || params.next().is_some_and(|param| !param.optional) {
            return Err(error!(
                Arguments,
                "{name}: wrong number of arguments ({}) for {signature}",
                Num(args.len())
            ));
        }
        Ok(checked.get(..count).unwrap_or(&[]))
    }

    /// Runs a callback of `frame`'s module that is not in the function table.
    ///
    /// The caller has checked `args`, and runs the callback only at its place in the lifecycle.
    #[inline(never)]
    pub(crate) fn run(
        &self,
        frame: &Frame,
        (name, callback): (&str, u16),
        args: &[Value<'_>],
        declared: u32,
        out: &mut Out<'_>,
    ) -> Result<(), Error> {
        let (site, handler) = (
            Site::new(name, frame.module),
            frame.owner().image.get().handler(callback),
        );
        // SAFETY: the index is from the module's own note, and the rest is as the line above says.
        let status = unsafe { self.enter(&site, &handler.into(), frame, raw(args), &mut out.0) };
        self.finish(site, status, declared, out)
    }

    /// Runs a hook that takes and returns nothing, if it is among `records`.
    #[inline(never)]
    pub(crate) fn run_hook(
        &self,
        frame: &Frame,
        records: Records<'static>,
        hook: Hook,
    ) -> Result<(), Error> {
        let Some(record) = records.hook(hook) else {
            return Ok(());
        };
        self.run(
            frame,
            (record.text, record.callback),
            &[],
            abi::NULL,
            &mut Out::new(&mut []),
        )
    }

    /// Runs a closing hook, which cannot stop what is under way.
    #[inline(never)]
    pub(crate) fn run_closing(&self, frame: &Frame, records: Records<'static>, hook: Hook) {
        if let Err(error) = self.run_hook(frame, records, hook) {
            self.complain(&error);
        }
    }
}

impl Function {
    /// Points at the whole slot, so that the site leads back to it.
    #[inline(always)]
    pub(crate) fn as_site(&self) -> *const Site {
        core::ptr::from_ref(self).cast()
    }
}

/// The function that `context` was called for.
///
/// # Safety
/// Only a handler taken from the function table may ask, with the context that it was given.
pub(crate) unsafe fn called<'c>(context: *const abi::RawContext) -> (&'c Frame, &'static Function) {
    // SAFETY: `Thread::enter` passed a frame, and made the slot the current site.
    unsafe {
        let frame = &*context.cast::<Frame>();
        (frame, &*frame.thread().current.get().cast::<Function>())
    }
}

#[inline(always)]
pub(crate) fn raw(args: &[Value<'_>]) -> (*const RawValue, u32) {
    (args.as_ptr().cast(), args.len() as u32)
}

#[cold]
pub(crate) fn busy() -> Error {
    error!(Busy, "busy: not possible inside a call")
}

pub(crate) fn too_deep() -> Error {
    error!(
        TooDeep,
        "calls and events nest more than {} deep: is there a loop?",
        Num(MAX_DEPTH.into())
    )
}
