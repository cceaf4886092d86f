//! What modules ask of the host, where that is more than one call into the rest of the engine.

use super::callee::Callee;
use super::gate::Frame;
use super::thread::Thread;
use super::{call, listen, lookup, overrides};
use crate::declare::abi;
use crate::declare::handle::Function;
use crate::declare::out::Out;
use crate::declare::signature::Signature;
use crate::declare::value::{Value, lie_in};
use crate::fault::{Fault, Outcome, fault};
use core::ops::Range;

/// Answers every query but those for the last error and for a signature.
pub(crate) fn query<'a>(thread: &'a Thread, frame: &Frame, what: u32) -> Outcome<'a, Value<'a>> {
    let module = thread.modules().get(frame.module());
    let handover = thread.tables().leftovers().handover(module.id());
    let answer = match what {
        abi::QUERY_NAME => Some(module.name().into()),
        abi::QUERY_ORIGIN => Some(module.image().place().into()),
        abi::QUERY_HANDOVER => Some(handover.map_or(Value::NULL, |(_, bytes)| bytes.into())),
        abi::QUERY_HANDOVER_VERSION => {
            Some(handover.map_or(Value::NULL, |(version, _)| version.into()))
        }
        abi::QUERY_NOW => Some((listen::platform(thread)?.now() as i64).into()),
        abi::QUERY_FUNCTION => {
            overrides::beneath(thread, frame).map(|(_, function)| function.label().name().into())
        }
        _ => None,
    };
    answer.ok_or_else(|| fault!(Unsupported, "no answer to that query here"))
}

pub(crate) fn signature_of(thread: &Thread, token: Function) -> Outcome<'_, Value<'_>> {
    Ok(signature(thread, lookup::by_token(thread, token)?)
        .without_name()
        .into())
}

/// Refuses arguments that lie where the callee may write its result. Only C can pass such.
pub(crate) fn check_apart<'a>(
    thread: &'a Thread,
    callee: Callee<'a>,
    args: &[Value<'_>],
    buffer: &Range<usize>,
) -> Outcome<'a> {
    if lie_in(args, buffer) && signature(thread, callee).result().needs_buffer() {
        return Err(overlap());
    }
    Ok(())
}

#[cold]
pub(crate) fn overlap() -> Fault<'static> {
    fault!(
        Arguments,
        "an argument lies in the buffer for the result: use another buffer"
    )
}

pub(crate) fn signature<'a>(thread: &'a Thread, callee: Callee<'a>) -> Signature<'a> {
    match callee {
        Callee::Function(function) => lookup::signature(thread, function),
        Callee::Method(method) => method.signature,
    }
}

pub(crate) fn is_deferred(callee: Callee<'_>) -> bool {
    match callee {
        Callee::Function(function) => function.shape().is_deferred(),
        Callee::Method(method) => method.signature.is_deferred(),
    }
}

/// A call from a module, which may have been written in C.
pub(crate) fn call<'a>(
    thread: &'a Thread,
    callee: Callee<'a>,
    args: &[Value<'_>],
    out: &mut Out<'_>,
) -> Outcome<'a> {
    check_apart(thread, callee, args, &out.unused())?;
    call::call(thread, callee, args, out)
}
