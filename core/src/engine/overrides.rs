//! Overrides: a list of handlers that stand over functions, newest first.
//!
//! An overridden slot holds `trampoline` as its handler, so handles bound earlier reach the list and
//! other functions pay nothing.
//!
//! Unsafe: the trampoline reads untagged arguments, and enters the handler at the bottom.
#![allow(unsafe_code)]

use super::call::{called, raw};
use super::{Core, Frame, Function, Thread};
use crate::abi::{self, RawContext, RawResult, RawValue};
use crate::signature::{ANY, MAX_PARAMS, noun};
use crate::text::{Str, same};
use crate::value::Out;
use crate::{Error, State, Value, error};
use core::cell::Cell;

pub(crate) struct Override {
    next: Cell<Option<&'static Override>>,
    pub(crate) function: &'static Function,
    pub(crate) name: &'static str,
    pub(crate) owner: u16,
    callback: u16,
    generic: bool,
}

impl Override {
    pub(crate) fn target(&self) -> u16 {
        self.function.site.get().module
    }
}

/// The overrides of `function` from `start` on.
pub(crate) fn over(
    function: &Function,
    start: Option<&'static Override>,
) -> impl Iterator<Item = &'static Override> {
    core::iter::successors(start, |node| node.next.get())
        .filter(move |node| core::ptr::eq(node.function, function))
}

impl Core {
    pub(crate) fn all_overrides(&self) -> impl Iterator<Item = &'static Override> + use<> {
        core::iter::successors(self.overrides.get(), |node| node.next.get())
    }

    /// Removes the overrides that `module` owns, and those of its functions.
    pub(crate) fn revoke_overrides(&self, module: u16) {
        let mut link = &self.overrides;
        while let Some(node) = link.get() {
            if node.owner != module && node.target() != module {
                link = &node.next;
                continue;
            }
            let function = node.function;
            link.set(node.next.get());
            if over(function, self.overrides.get()).next().is_none() {
                function.handler.set(
                    self.module(node.target())
                        .image
                        .get()
                        .handler(function.callback.get()),
                );
            }
            self.arena.free_placed(node);
        }
    }
}

impl Frame {
    /// Puts this module's override `name` over the function `target`.
    pub(crate) fn install(&self, target: &str, name: &str) -> Result<(), Error> {
        let (thread, module) = (self.thread(), self.owner());
        let core = thread.core;
        if !module.is(State::Starting) {
            return Err(error!(Denied, "overrides are installed in startup only"));
        } else if !core
            .config()
            .all("allow_override")
            .any(|allowed| same(allowed, module.name()))
        {
            return Err(error!(
                Denied,
                "may not override {}: add allow_override = {}",
                Str(target),
                module.label()
            ));
        }
        let Some(record) = module
            .note()
            .records()
            .tagged(b'O')
            .find(|record| record.signature().name() == name)
        else {
            return Err(error!(NotFound, "declares no override {}", Str(name)));
        };
        let function = core.lookup_slowly(target)?;
        let (ours, theirs) = (record.signature(), thread.signature(function));
        if !ours.is_generic() && !ours.same_types(&theirs) {
            return Err(error!(
                Arguments,
                "{ours} cannot override {}, which is {theirs}",
                Str(target)
            ));
        }
        let (next, generic) = (Cell::new(core.overrides.get()), ours.is_generic());
        let node = Override {
            next,
            function,
            name: ours.name(),
            owner: module.index,
            callback: record.callback,
            generic,
        };
        core.overrides.set(Some(core.arena.place(node)?));
        function.handler.set(trampoline);
        Ok(())
    }

    /// From inside an override, calls the one beneath it, or the function itself.
    pub(crate) fn call_next(&self, args: &[Value<'_>], out: &mut Out<'_>) -> Result<(), Error> {
        let (Some(node), thread) = (self.overriding, self.thread()) else {
            return Err(error!(Denied, "only an override has a function beneath it"));
        };
        let mut checked = [Value::NULL; MAX_PARAMS];
        let args = thread.check(
            node.function.site.get(),
            &thread.signature(node.function),
            args,
            &mut checked,
        )?;
        thread.descend(node.function, node.next.get(), args, out)
    }
}

impl Thread {
    /// Runs the first override of `function` from `start` on, with arguments that fit the function.
    fn descend(
        &self,
        function: &'static Function,
        start: Option<&'static Override>,
        args: &[Value<'_>],
        out: &mut Out<'_>,
    ) -> Result<(), Error> {
        let (site, declared) = (function.site.get(), function.shape.get().result());
        // An override counts from the moment its owner has started until it begins to stop.
        let Some(node) =
            over(function, start).find(|node| self.core.module(node.owner).is(State::Running))
        else {
            let handler = self
                .core
                .module(site.module)
                .image
                .get()
                .handler(function.callback.get());
            // SAFETY: this is the function's own handler, its module is ready, and the arguments fit.
            let status = unsafe {
                self.enter(
                    function.as_site(),
                    &handler.into(),
                    self.ready(site.module)?,
                    raw(args),
                    &mut out.0,
                )
            };
            return self.finish(site, status, declared, out);
        };
        let frame = Frame {
            overriding: Some(node),
            ..self.ready(node.owner)?.clone()
        };
        out.0.value = RawValue::NULL;
        self.run(
            &frame,
            (node.name, node.callback),
            args,
            if node.generic { ANY } else { declared },
            out,
        )?;
        match out.0.value.kind {
            kind if kind == declared || declared == ANY => Ok(()),
            kind => {
                let (owner, name) = (frame.owner().label(), Str(node.name));
                Err(error!(
                    Failed,
                    "{owner}: {name} returned {}, not {}",
                    Str(noun(kind)),
                    Str(noun(declared))
                ))
            }
        }
    }
}

unsafe extern "C" fn trampoline(
    context: *const RawContext,
    args: *const RawValue,
    count: u32,
    result: *mut RawResult,
) -> i32 {
    // SAFETY: this handler is only ever put in the function table.
    let (frame, function) = unsafe { called(context) };
    let (thread, shape) = (frame.thread(), function.shape.get());
    let mut tagged = [Value::NULL; MAX_PARAMS];
    let tagged = tagged.get_mut(..count as usize).unwrap_or_default();
    for (at, value) in tagged.iter_mut().enumerate() {
        let declared = || {
            thread
                .signature(function)
                .params()
                .nth(at)
                .map_or(ANY, |param| param.kind.tag())
        };
        let tag = shape.tag(at).unwrap_or_else(declared);
        // SAFETY: the caller checked `count` arguments. A bound call writes only a scalar's payload.
        *value = unsafe {
            Value::from_raw(match tag {
                ..=abi::BOOL => RawValue::scalar(tag, (*args.add(at)).data.integer),
                _ => args.add(at).read(),
            })
        };
    }
    // A bound call with a scalar result leaves the buffer's fields unset.
    let mut spare = Out::new(&mut []);
    let scalar = shape.result() <= abi::BOOL;
    // SAFETY: for any other result, the caller set all of it.
    let out = if scalar {
        &mut spare
    } else {
        unsafe { Out::from_raw(result) }
    };
    let status = thread.status(
        thread
            .descend(function, thread.core.overrides.get(), tagged, out)
            .map_err(|error| {
                // The caller puts the function's name in front again.
                error.without(function.site.get().name())
            }),
    );
    if scalar {
        // SAFETY: every result has room for a value.
        unsafe { (&raw mut (*result).value).write(spare.0.value) };
    }
    status
}
