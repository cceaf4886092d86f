//! The callback that asks for a service, as the thunks see it.
//!
//! Unsafe: adopts pointers from a module. The file's contract is the one that `modreg.h` states: the
//! context is the one that the running callback was given, a pointer with a length covers that many
//! items, values are well formed, and results and out-parameters are writable.
#![allow(unsafe_code)]

use crate::code::reaction::{Callback, Reaction};
use crate::declare::abi::{Listener, RawContext, RawResult, RawValue};
use crate::declare::out::Out;
use crate::declare::signature::{ANY, MAX_PARAMS, is_scalar};
use crate::declare::value::{Value, overlaps, slice};
use crate::engine::run::gate::Frame;
use crate::engine::run::listen::{self, ListenFor};
use crate::engine::run::lookup;
use crate::engine::run::thread::Thread;
use crate::engine::tables::functions::Function;
use crate::fault::{Outcome, fault};
use core::ffi::c_void;

pub(super) type Cx = *const RawContext;

/// The callback that asks for a service, and the name that it passed, if any.
#[derive(Clone, Copy)]
pub(super) struct Caller<'a> {
    pub(super) thread: &'a Thread,
    pub(super) frame: &'a Frame,
    pub(super) name: &'a [u8],
}

impl<'a> Caller<'a> {
    /// # Safety
    /// The file's contract.
    pub(super) unsafe fn new(context: Cx) -> Self {
        // SAFETY: the caller's promise, and a thread starts with its gate.
        unsafe {
            let frame = Frame::of(context);
            Self {
                thread: &*frame.thread_address().cast(),
                frame,
                name: &[],
            }
        }
    }

    /// # Safety
    /// The file's contract.
    pub(super) unsafe fn naming(context: Cx, name: *const u8, length: u32) -> Self {
        // SAFETY: the caller's promise.
        unsafe {
            Self {
                name: slice(name, length),
                ..Self::new(context)
            }
        }
    }

    /// Runs a service with the name as text, and gives its status.
    #[inline(never)]
    pub(super) fn serve(self, work: &mut dyn FnMut(&'a str) -> Outcome<'a>) -> i32 {
        let name =
            core::str::from_utf8(self.name).map_err(|_| fault!(NotFound, "a name is not UTF-8"));
        self.thread.message().status(name.and_then(work))
    }

    /// Runs a service that calls further, one level deeper.
    ///
    /// # Safety
    /// The file's contract. The result may be null.
    #[inline(never)]
    pub(super) unsafe fn serve_call(
        self,
        (args, count): (*const RawValue, u32),
        result: *mut RawResult,
        work: &dyn Fn(&'a str, &[Value<'_>], &mut Out<'_>) -> Outcome<'a>,
    ) -> i32 {
        // SAFETY: the caller's promise.
        let args = unsafe { Value::from_raw_parts(args, count) };
        if !result.is_null()
            && overlaps(
                args,
                &(result.addr()..result.addr() + size_of::<RawResult>()),
            )
        {
            return self.serve(&mut |_| {
                Err(fault!(
                    Arguments,
                    "an argument is the result's own value: copy it first"
                ))
            });
        }
        let mut spare = Out::new(&mut []);
        let out = if result.is_null() {
            &mut spare
        } else {
            // SAFETY: the caller's promise.
            unsafe { Out::from_raw(result) }
        };
        out.set(Value::NULL);
        self.serve(&mut |name| self.thread.nested(&mut || work(name, args, out)))
    }

    /// The arguments of a handler in a function's row, with the tags that a bound call leaves out.
    ///
    /// # Safety
    /// They are those that the handler was given.
    pub(super) unsafe fn tagged<'r, 'v>(
        self,
        function: &Function,
        (args, count): (*const RawValue, u32),
        room: &'r mut [Value<'v>; MAX_PARAMS],
    ) -> &'r [Value<'v>] {
        let tagged = room.get_mut(..count as usize).unwrap_or_default();
        for (at, value) in tagged.iter_mut().enumerate() {
            let declared = || {
                lookup::signature(self.thread, function)
                    .params()
                    .nth(at)
                    .map_or(ANY, |param| param.kind.tag())
            };
            let tag = function.shape().tag(at).unwrap_or_else(declared);
            // SAFETY: the caller checked `count` arguments. A bound call writes only a scalar's payload.
            *value = unsafe {
                Value::from_raw(if is_scalar(tag) {
                    RawValue::scalar(tag, (*args.add(at)).data.integer)
                } else {
                    args.add(at).read()
                })
            };
        }
        tagged
    }

    /// Lends `work` the result of such a handler, whose function declares this tag.
    ///
    /// # Safety
    /// It is the one that the handler was given.
    pub(super) unsafe fn with_out(
        declared: u32,
        result: *mut RawResult,
        work: &mut dyn FnMut(&mut Out<'_>) -> i32,
    ) -> i32 {
        if !is_scalar(declared) {
            // SAFETY: for such a result, the caller has set every field.
            return work(unsafe { Out::from_raw(result) });
        }
        // A bound call leaves the fields of the buffer unset.
        let mut spare = Out::new(&mut []);
        spare.tag_scalar(declared);
        let status = work(&mut spare);
        // SAFETY: every result has room for a value.
        unsafe { (&raw mut (*result).value).write(spare.value().raw()) };
        status
    }

    /// Adds a listener.
    ///
    /// # Safety
    /// The file's contract. `id` may be null.
    pub(super) unsafe fn listen(
        self,
        (function, data): (Listener, *mut c_void),
        id: *mut u64,
        wanted: &dyn Fn(&'a str) -> ListenFor<'a>,
    ) -> i32 {
        self.serve(&mut |name| {
            // SAFETY: the caller's promise.
            let reaction = Reaction::Module(unsafe { Callback::new(function, data) });
            let made = listen::add(self.thread, Some(self.frame), reaction, wanted(name))?;
            // SAFETY: the caller's promise.
            unsafe { give(id, made) }
        })
    }
}

/// # Safety
/// `place` is null or writable.
pub(super) unsafe fn give<T>(place: *mut T, value: T) -> Outcome<'static> {
    if !place.is_null() {
        // SAFETY: the caller's promise.
        unsafe { place.write(value) };
    }
    Ok(())
}
