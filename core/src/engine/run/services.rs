//! The engine's side of each service that a module can ask for.

use super::callee::{Callee, Method};
use super::defer::{self, Client, Terms};
use super::gate::Frame;
use super::listen::{self, ListenFor};
use super::thread::Thread;
use super::{call, counting, dispatch, fetch, folders, lookup, objects, overrides, report, timing};
use crate::code::reaction::{Callback, Reaction};
use crate::code::services::{Request, Target};
use crate::declare::abi;
use crate::declare::handle::{Function, Handle};
use crate::declare::out::Out;
use crate::declare::signature::Signature;
use crate::declare::value::{Value, lie_in};
use crate::engine::tables::job::Delivery;
use crate::fault::{Fault, Outcome, fault};
use crate::linked;
use crate::log::Level;
use crate::text::Lossy;
use core::ops::Range;
use core::sync::atomic::AtomicU8;

/// Serves a request of the module or object of `frame`. `None` means that `Fetch` found nothing yet.
///
/// A thunk passes one kind of request, so inlining leaves it only that arm. This is what keeps a
/// host from linking the parts that it does not name.
#[inline(always)]
pub(crate) fn serve<'a: 'r, 'r>(
    thread: &'a Thread,
    frame: &Frame,
    request: Request<'r>,
    listener: Option<Callback>,
    out: &mut Out<'a>,
) -> Outcome<'r, Option<Value<'a>>> {
    let own = frame.module();
    let listen = |wanted| match listener {
        Some(listener) => listen::add(thread, Some(frame), Reaction::Module(listener), wanted),
        None => Err(fault!(NoListener)),
    };
    let done = |()| 0;
    let number = match request {
        Request::Log { level, text } => {
            let module = thread.modules().get(own);
            report::log_for(thread, Level::of(level), module, &Lossy(text));
            0
        }
        Request::Query { what } if abi::is_about_folders(what) => {
            return folders::query(thread, thread.modules().get(own), what, out).map(Some);
        }
        Request::Query { what } => return query(thread, frame, what).map(Some),
        Request::Signature { token } => {
            let callee = lookup::by_token(thread, Function(token))?;
            return Ok(Some(signature(thread, callee).without_name().into()));
        }
        Request::Call { target, args } => {
            call(thread, find(thread, target)?, args, out).map(done)?
        }
        Request::Bind { name } => lookup::token(thread, name)?.0,
        Request::Create {
            class,
            settings,
            lifetime,
        } => nested(thread, &|| {
            objects::create(thread, Some(frame), class, settings, lifetime).map(Handle::bits)
        })?,
        Request::Resource { class, lifetime } => {
            objects::resource(thread, frame, class, lifetime)?.handle()
        }
        Request::Instance { name } => lookup::instance(thread, name)?.handle(),
        Request::Access { object, class } => {
            objects::access(thread, frame, object.bits(), class)?.handle()
        }
        Request::Release { object } => objects::release(thread, object.bits()).map(done)?,
        Request::Timer { delay, period } => listen(ListenFor::Timer { delay, period })?,
        Request::Subscribe { pattern } => listen(ListenFor::Topic(pattern))?,
        Request::Cancel { id } => {
            listen::cancel(thread, id, own);
            if let Some(part) = thread.jobs_part() {
                (part.cancel)(thread, id, own);
            }
            0
        }
        Request::Emit { topic, value } => dispatch::emit(thread, topic, value).map(done)?,
        Request::Start {
            target,
            args,
            timeout,
        } => {
            let client = Client {
                owner: listen::owner(thread, Some(frame))?,
                delivery: Delivery::Fetch(None),
                timeout: Some(timeout).filter(|&timeout| timeout != 0),
            };
            match (thread.remote(), target) {
                (Some(remote), Target::Named { name }) if lookup::is_foreign(thread, name) => {
                    defer::start_remote(thread, remote, client, name, args)?
                }
                _ => {
                    let callee = find(thread, target)?;
                    // A call that does start is counted with its job.
                    nested(thread, &|| defer::start(thread, client, callee, args)).inspect_err(
                        |_| counting::call_ended(thread, count(thread, callee), true),
                    )?
                }
            }
        }
        Request::Spawn => {
            let terms = Terms {
                size: 0,
                align: 1,
                listener: &|_| listener,
            };
            defer::spawn(thread, frame, terms)?.0
        }
        Request::Inbox { pattern } => fetch::inbox(thread, frame, pattern)?,
        Request::Expect { id, will_fetch } => {
            fetch::expect(thread, frame, id, listener, will_fetch).map(done)?
        }
        Request::Fetch { id } => return fetch::fetch(thread, own, id, out),
    };
    Ok(Some((number as i64).into()))
}

/// Inlined for the same reason as [`serve`].
#[inline(always)]
pub(crate) fn find<'a: 'n, 'n>(thread: &'a Thread, target: Target<'n>) -> Outcome<'n, Callee<'a>> {
    match target {
        Target::Named { name } => lookup::callee(thread, name),
        Target::Bound { token } => lookup::by_token(thread, Function(token)),
        Target::Method { .. } if thread.parts().objects().is_none() => Err(fault!(StaleObject)),
        Target::Method { object, name } => {
            let object = thread.objects().get(object.bits())?;
            objects::method(thread, object, name).map(Callee::Method)
        }
    }
}

/// Runs a service that may enter other callbacks, one level deeper.
fn nested<'a>(thread: &Thread, work: &dyn Fn() -> Outcome<'a, u64>) -> Outcome<'a, u64> {
    let mut number = 0;
    thread.nested(&mut || work().map(|made| number = made))?;
    Ok(number)
}

/// Answers every query but those for the last error and for a signature.
fn query<'a>(thread: &'a Thread, frame: &Frame, what: u32) -> Outcome<'a, Value<'a>> {
    let module = thread.modules().get(frame.module());
    let handover = thread.leftovers().handover(module.id());
    let answer = match what {
        abi::QUERY_NAME => Some(module.name().into()),
        abi::QUERY_ORIGIN => Some(module.image().place().into()),
        abi::QUERY_HANDOVER => Some(handover.map_or(Value::NULL, |(_, bytes)| bytes.into())),
        abi::QUERY_HANDOVER_VERSION => {
            Some(handover.map_or(Value::NULL, |(version, _)| version.into()))
        }
        abi::QUERY_NOW => Some((listen::platform(thread)?.now() as i64).into()),
        abi::QUERY_FUNCTION if linked::OVERRIDES.is_set() => {
            overrides::beneath(thread, frame).map(|(_, function)| function.label().name().into())
        }
        abi::QUERY_PROGRAM if linked::GIVEN.is_set() => {
            let is_direct = thread.gate().is_main() && !module.image().is_addon();
            is_direct.then(|| program_mark().into())
        }
        _ => None,
    };
    answer.ok_or_else(|| fault!(UnknownQuery))
}

/// A number that differs between the copies of this crate in a program and in what it has loaded.
pub(crate) fn program_mark() -> i64 {
    // Writable, so that no linker folds it together with an equal constant.
    static MARK: AtomicU8 = AtomicU8::new(0);
    (&raw const MARK).addr() as i64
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
    fault!(ArgumentInBuffer)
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
#[inline(never)]
fn call<'a>(
    thread: &'a Thread,
    callee: Callee<'a>,
    args: &[Value<'_>],
    out: &mut Out<'_>,
) -> Outcome<'a> {
    check_apart(thread, callee, args, &out.unused())?;
    let mark = count(thread, callee);
    let outcome = thread.nested(&mut || call::call(thread, callee, args, out));
    counting::call_ended(thread, mark, outcome.is_err());
    outcome
}

/// Tells the monitor that a module's call begins, and gives its mark.
#[inline(always)]
fn count(thread: &Thread, callee: Callee<'_>) -> u64 {
    #[inline(never)]
    fn of_method(thread: &Thread, method: Method<'_>) -> u64 {
        counting::call_began(thread, objects::label(thread, method).as_str())
    }
    match callee {
        _ if !timing::is_on(thread) => counting::UNCOUNTED,
        Callee::Function(function) => counting::call_began(thread, function.label().name()),
        Callee::Method(method) => of_method(thread, method),
    }
}
