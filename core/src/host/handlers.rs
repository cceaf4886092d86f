//! The handlers that the registry puts in the place of a module's own.
//!
//! Unsafe: each adopts what the gate passes.
#![allow(unsafe_code)]

use crate::declare::abi::{RawContext, RawResult, RawValue};
use crate::declare::out::Out;
use crate::declare::signature::{ANY, MAX_PARAMS, is_scalar};
use crate::declare::value::Value;
use crate::engine::run::gate::Frame;
use crate::engine::run::thread::Thread;
use crate::engine::run::{lookup, overrides, request};
use crate::engine::tables::functions::Function;

/// # Safety
/// `context` is the one that a running handler was given.
unsafe fn adopt<'a>(context: *const RawContext) -> (&'a Thread, &'a Frame) {
    // SAFETY: the caller's promise, and a frame's gate is the first field of its thread.
    unsafe {
        let frame = Frame::of(context);
        (&*frame.thread_address().cast(), frame)
    }
}

/// Gives `work` the function, arguments and result of a handler in a function's row. It fills in
/// what a bound call leaves out: the tags of scalars, and the buffer of a scalar result.
///
/// # Safety
/// These are what the gate passed to such a handler, which has not called further.
pub(super) unsafe fn with_call(
    context: *const RawContext,
    (args, count): (*const RawValue, u32),
    result: *mut RawResult,
    work: &mut dyn FnMut(&Thread, &Function, &[Value<'_>], &mut Out<'_>) -> i32,
) -> i32 {
    // SAFETY: the caller's promise.
    let (thread, _) = unsafe { adopt(context) };
    // SAFETY: as above.
    let function = unsafe { thread.gate().called() };
    let mut room = [Value::NULL; MAX_PARAMS];
    let tagged = room.get_mut(..count as usize).unwrap_or_default();
    for (at, value) in tagged.iter_mut().enumerate() {
        let declared = || {
            let param = lookup::signature(thread, function).params().nth(at);
            param.map_or(ANY, |param| param.kind.tag())
        };
        let tag = function.shape().tag(at).unwrap_or_else(declared);
        // SAFETY: `count` arguments were checked. A bound call writes only a scalar's payload.
        *value = unsafe {
            Value::from_raw(match is_scalar(tag) {
                true => RawValue::scalar(tag, (*args.add(at)).data.integer),
                false => args.add(at).read(),
            })
        };
    }
    let declared = function.shape().result();
    if !is_scalar(declared) {
        // SAFETY: for such a result, every caller sets every field.
        return work(thread, function, tagged, unsafe { Out::from_raw(result) });
    }
    let mut spare = Out::new(&mut []);
    spare.tag_scalar(declared);
    let status = work(thread, function, tagged, &mut spare);
    // SAFETY: every result has room for a value.
    unsafe { (&raw mut (*result).value).write(spare.value().raw()) };
    status
}

/// The handler of a function that an override stands over.
pub(super) unsafe extern "C" fn trampoline(
    context: *const RawContext,
    args: *const RawValue,
    count: u32,
    result: *mut RawResult,
) -> i32 {
    // SAFETY: this handler is only ever put in a function's row.
    unsafe { with_call(context, (args, count), result, &mut overrides::enter) }
}

/// The handler of a request hook that must go through `Gate::run`.
pub(super) unsafe extern "C" fn timed_hook(
    context: *const RawContext,
    _: *const RawValue,
    _: u32,
    _: *mut RawResult,
) -> i32 {
    // SAFETY: the gate passes a step its module's context.
    let (thread, frame) = unsafe { adopt(context) };
    request::run_timed(thread, frame)
}
