//! The host table: the C functions that modules call, each a thunk into the engine.
//!
//! Unsafe: each adopts pointers from a module. The file's contract is that of `caller.rs`.
#![allow(unsafe_code)]

use super::caller::{Caller, Cx, give};
use crate::declare::abi::{
    self, EventServices, Host, Listener, ObjectServices, OverrideServices, RawContext, RawItem,
    RawObject, RawResult, RawValue, RawWake,
};
use crate::declare::handle::{Function, Lifetime};
use crate::declare::out::Out;
use crate::declare::signature::MAX_PARAMS;
use crate::declare::value::{Value, slice};
use crate::doorbell::Doorbell;
use crate::engine::run::callee::Callee;
use crate::engine::run::listen::{self, ListenFor};
use crate::engine::run::{call, dispatch, lookup, objects, overrides, report, request, services};
use crate::error::{Error, ErrorKind};
use crate::log::Level;
use crate::text::Lossy;
use core::ffi::c_void;

pub(super) const HOST: Host = Host {
    size: size_of::<Host>() as u32,
    abi: abi::VERSION,
    context_size: size_of::<RawContext>() as u32,
    object_size: size_of::<RawObject>() as u32,
    log,
    fail,
    query,
    copy,
    call,
    bind,
    call_bound,
    overrides: None,
    objects: None,
    events: None,
    calls: None,
};

pub(super) const OVERRIDES: OverrideServices = OverrideServices {
    size: size_of::<OverrideServices>() as u32,
    install,
    call_next,
};

pub(super) const OBJECTS: ObjectServices = ObjectServices {
    size: size_of::<ObjectServices>() as u32,
    create,
    resource,
    instance,
    access,
    call_method,
    release,
};

pub(super) const EVENTS: EventServices = EventServices {
    size: size_of::<EventServices>() as u32,
    timer,
    watch,
    wake,
    subscribe,
    cancel,
    emit,
};

fn lifetime(flags: u32) -> Lifetime {
    if flags & abi::FOR_REQUEST != 0 {
        Lifetime::Request
    } else {
        Lifetime::Lasting
    }
}

unsafe extern "C" fn log(context: Cx, level: u32, text: *const u8, length: u32) {
    // SAFETY: the file's contract.
    let Caller {
        thread,
        frame,
        name: text,
    } = unsafe { Caller::naming(context, text, length) };
    report::log_for(
        thread,
        Level::of(level),
        thread.modules().get(frame.module()),
        &Lossy(text),
    );
}

unsafe extern "C" fn fail(context: Cx, code: i32, text: *const u8, length: u32) -> i32 {
    // SAFETY: the file's contract.
    let Caller {
        thread, name: text, ..
    } = unsafe { Caller::naming(context, text, length) };
    let code = if code == 0 || code == abi::RESERVED_STATUS {
        ErrorKind::Failed as i32
    } else {
        code
    };
    thread
        .message()
        .tell(Error::new(ErrorKind::Failed, format_args!("{}", Lossy(text))).with_code(code));
    code
}

unsafe extern "C" fn query(context: Cx, what: u32, answer: *mut RawValue) -> i32 {
    // SAFETY: the file's contract. The text of an error is promised only until the next service.
    unsafe {
        let caller @ Caller { thread, frame, .. } = Caller::new(context);
        caller.serve(&mut |_| match what {
            abi::QUERY_ERROR => give(
                answer,
                thread.message().with_text(|text| Value::from(text).raw()),
            ),
            abi::QUERY_SIGNATURE => give(
                answer,
                services::signature_of(thread, Function((*answer).data.handle))?.raw(),
            ),
            _ => give(answer, services::query(thread, frame, what)?.raw()),
        })
    }
}

/// `modreg_host.copy`.
///
/// # Safety
/// The file's contract.
pub unsafe extern "C" fn copy(value: *const RawValue, result: *mut RawResult) {
    // SAFETY: the file's contract.
    let (value, out) = unsafe { (Value::from_raw(value.read()), Out::from_raw(result)) };
    let copy = out.copy(value);
    out.set(copy);
}

unsafe extern "C" fn call(
    context: Cx,
    name: *const u8,
    length: u32,
    args: *const RawValue,
    count: u32,
    result: *mut RawResult,
) -> i32 {
    // SAFETY: the file's contract.
    unsafe {
        let caller @ Caller { thread, .. } = Caller::naming(context, name, length);
        caller.serve_call((args, count), result, &|name, args, out| {
            services::call(thread, lookup::callee(thread, name)?, args, out)
        })
    }
}

unsafe extern "C" fn bind(context: Cx, name: *const u8, length: u32, token: *mut u64) -> i32 {
    // SAFETY: the file's contract.
    unsafe {
        let caller = Caller::naming(context, name, length);
        caller.serve(&mut |name| give(token, lookup::token(caller.thread, name)?.0))
    }
}

unsafe extern "C" fn call_bound(
    context: Cx,
    token: u64,
    args: *const RawValue,
    count: u32,
    result: *mut RawResult,
) -> i32 {
    // SAFETY: the file's contract.
    unsafe {
        let caller @ Caller { thread, .. } = Caller::new(context);
        caller.serve_call((args, count), result, &|_, args, out| {
            services::call(
                thread,
                lookup::by_token(thread, Function(token))?,
                args,
                out,
            )
        })
    }
}

unsafe extern "C" fn install(
    context: Cx,
    target: *const u8,
    target_length: u32,
    name: *const u8,
    length: u32,
) -> i32 {
    // SAFETY: the file's contract.
    let (caller, name) = unsafe {
        (
            Caller::naming(context, target, target_length),
            slice(name, length),
        )
    };
    let name = core::str::from_utf8(name).unwrap_or("");
    caller.serve(&mut |target| {
        overrides::install(caller.thread, caller.frame, (target, name), trampoline)
    })
}

unsafe extern "C" fn call_next(
    context: Cx,
    args: *const RawValue,
    count: u32,
    result: *mut RawResult,
) -> i32 {
    // SAFETY: the file's contract.
    unsafe {
        let caller @ Caller { thread, frame, .. } = Caller::new(context);
        caller.serve_call((args, count), result, &|_, args, out| {
            if let Some((_, function)) = overrides::beneath(thread, frame) {
                services::check_apart(thread, Callee::Function(function), args, &out.unused())?;
            }
            overrides::call_next(thread, frame, args, out)
        })
    }
}

/// The handler of a function that an override stands over.
unsafe extern "C" fn trampoline(
    context: Cx,
    args: *const RawValue,
    count: u32,
    result: *mut RawResult,
) -> i32 {
    // SAFETY: this handler is only ever put in a function's row.
    unsafe {
        let (caller, mut room) = (Caller::new(context), [Value::NULL; MAX_PARAMS]);
        let function = caller.thread.gate().called();
        let args = caller.tagged(function, (args, count), &mut room);
        Caller::with_out(function.shape().result(), result, &mut |out| {
            overrides::enter(caller.thread, function, args, out)
        })
    }
}

unsafe extern "C" fn create(
    context: Cx,
    name: *const u8,
    length: u32,
    settings: *const RawItem,
    count: u32,
    flags: u32,
    handle: *mut u64,
) -> i32 {
    // SAFETY: the file's contract, and `Item` has the layout of `RawItem`.
    unsafe {
        let caller @ Caller { thread, frame, .. } = Caller::naming(context, name, length);
        let settings = slice(settings.cast(), count);
        caller.serve(&mut |name| {
            thread.nested(&mut || {
                give(
                    handle,
                    objects::create(thread, Some(frame), name, settings, lifetime(flags))?.bits(),
                )
            })
        })
    }
}

unsafe extern "C" fn resource(
    context: Cx,
    name: *const u8,
    length: u32,
    flags: u32,
    object: *mut RawObject,
) -> i32 {
    // SAFETY: the file's contract.
    unsafe {
        let caller @ Caller { thread, frame, .. } = Caller::naming(context, name, length);
        caller.serve(&mut |name| {
            give(
                object,
                call::raw_object(
                    thread,
                    objects::resource(thread, frame, name, lifetime(flags))?,
                ),
            )
        })
    }
}

unsafe extern "C" fn instance(context: Cx, name: *const u8, length: u32, handle: *mut u64) -> i32 {
    // SAFETY: the file's contract.
    unsafe {
        let caller = Caller::naming(context, name, length);
        caller.serve(&mut |name| give(handle, lookup::instance(caller.thread, name)?.handle()))
    }
}

unsafe extern "C" fn access(
    context: Cx,
    handle: u64,
    name: *const u8,
    length: u32,
    object: *mut RawObject,
) -> i32 {
    // SAFETY: the file's contract.
    unsafe {
        let caller @ Caller { thread, frame, .. } = Caller::naming(context, name, length);
        caller.serve(&mut |name| {
            give(
                object,
                call::raw_object(thread, objects::access(thread, frame, handle, name)?),
            )
        })
    }
}

unsafe extern "C" fn call_method(
    context: Cx,
    handle: u64,
    name: *const u8,
    length: u32,
    args: *const RawValue,
    count: u32,
    result: *mut RawResult,
) -> i32 {
    // SAFETY: the file's contract.
    unsafe {
        let caller @ Caller { thread, .. } = Caller::naming(context, name, length);
        caller.serve_call((args, count), result, &|name, args, out| {
            let method = objects::method(thread, thread.objects().get(handle)?, name)?;
            services::call(thread, Callee::Method(method), args, out)
        })
    }
}

unsafe extern "C" fn release(context: Cx, handle: u64) -> i32 {
    // SAFETY: the file's contract.
    let caller = unsafe { Caller::new(context) };
    caller.serve(&mut |_| objects::release(caller.thread, handle))
}

unsafe extern "C" fn timer(
    context: Cx,
    delay: u64,
    period: u64,
    function: Listener,
    data: *mut c_void,
    id: *mut u64,
) -> i32 {
    // SAFETY: the file's contract.
    unsafe {
        Caller::new(context).listen((function, data), id, &|_| ListenFor::Timer {
            delay,
            period,
        })
    }
}

unsafe extern "C" fn watch(
    context: Cx,
    fd: i32,
    interest: u32,
    function: Listener,
    data: *mut c_void,
    id: *mut u64,
) -> i32 {
    // SAFETY: the file's contract.
    unsafe {
        Caller::new(context).listen((function, data), id, &|_| ListenFor::Watch { fd, interest })
    }
}

unsafe extern "C" fn ring(bell: *const c_void, token: u64) {
    // SAFETY: `wake` paired this function with a `&'static Doorbell`.
    unsafe { &*bell.cast::<Doorbell>() }.ring(token);
}

unsafe extern "C" fn wake(
    context: Cx,
    handle: *mut RawWake,
    function: Listener,
    data: *mut c_void,
    id: *mut u64,
) -> i32 {
    // SAFETY: the file's contract.
    unsafe {
        let take = |bell: &'static Doorbell, token| {
            handle.write(RawWake {
                token,
                bell: core::ptr::from_ref(bell).cast(),
                ring: Some(ring),
            })
        };
        Caller::new(context).listen((function, data), id, &|_| ListenFor::Wake(&take))
    }
}

unsafe extern "C" fn subscribe(
    context: Cx,
    pattern: *const u8,
    length: u32,
    function: Listener,
    data: *mut c_void,
    id: *mut u64,
) -> i32 {
    // SAFETY: the file's contract.
    unsafe {
        Caller::naming(context, pattern, length).listen((function, data), id, &ListenFor::Topic)
    }
}

unsafe extern "C" fn cancel(context: Cx, id: u64) {
    // SAFETY: the file's contract.
    let Caller { thread, frame, .. } = unsafe { Caller::new(context) };
    listen::cancel(thread, id, frame.module());
    thread
        .jobs_part()
        .inspect(|part| (part.cancel)(thread, id, frame.module()));
}

unsafe extern "C" fn emit(
    context: Cx,
    topic: *const u8,
    length: u32,
    value: *const RawValue,
) -> i32 {
    // SAFETY: the file's contract.
    let (caller, value) = unsafe {
        (
            Caller::naming(context, topic, length),
            Value::from_raw(value.read()),
        )
    };
    caller.serve(&mut |topic| dispatch::emit(caller.thread, topic, value))
}

/// The handler of a request hook that must go through `Gate::run`.
pub(super) unsafe extern "C" fn timed_hook(
    context: Cx,
    _: *const RawValue,
    _: u32,
    _: *mut RawResult,
) -> i32 {
    // SAFETY: the gate passes a step its module's context.
    let Caller { thread, frame, .. } = unsafe { Caller::new(context) };
    request::run_timed(thread, frame)
}
