//! The C functions that modules call, over any implementation of [`Services`].
//!
//! Unsafe: each adopts pointers from a module. The file's contract is the one that `modreg.h` states:
//! the context is the one that the running callback was given, a pointer with a length covers that
//! many items, values are well formed, and results and out-parameters are writable or null.
#![allow(unsafe_code)]

use crate::code::reaction::Callback;
use crate::code::services::{JobKind, Request, Services, Status, Target};
use crate::declare::abi::{
    self, CallServices, EventServices, Host, Listener, ObjectServices, OverrideServices,
    RawContext, RawItem, RawObject, RawReply, RawResult, RawValue, RawWake,
};
use crate::declare::handle::{Handle, Lifetime};
use crate::declare::out::Out;
use crate::declare::value::{Value, overlaps, slice};
use crate::error::ErrorKind;
use crate::memory::descriptors::copy;
use core::ffi::c_void;
use core::marker::PhantomData;

type Cx = *const RawContext;
type Args = *const RawValue;

/// The tables of `modreg.h` for `S`. A program links the services of only those that it names.
pub struct Thunks<S>(PhantomData<S>);

impl<S: Services> Thunks<S> {
    /// The host's table, with every part.
    pub const ALL: Host = Host {
        overrides: Some(&Self::OVERRIDES),
        objects: Some(&Self::OBJECTS),
        events: Some(&Self::EVENTS),
        calls: Some(&Self::CALLS),
        ..Self::HOST
    };

    pub(crate) const HOST: Host = Host {
        size: size_of::<Host>() as u32,
        abi: abi::VERSION,
        context_size: size_of::<RawContext>() as u32,
        object_size: size_of::<RawObject>() as u32,
        log: log::<S>,
        fail: fail::<S>,
        query: query::<S>,
        copy,
        call: call::<S>,
        bind: bind::<S>,
        call_bound: call_bound::<S>,
        overrides: None,
        objects: None,
        events: None,
        calls: None,
    };

    pub(crate) const OVERRIDES: OverrideServices = OverrideServices {
        size: size_of::<OverrideServices>() as u32,
        install: install::<S>,
        call_next: call_next::<S>,
    };

    pub(crate) const OBJECTS: ObjectServices = ObjectServices {
        size: size_of::<ObjectServices>() as u32,
        create: create::<S>,
        resource: resource::<S>,
        instance: instance::<S>,
        access: access::<S>,
        call_method: call_method::<S>,
        release: release::<S>,
    };

    pub(crate) const EVENTS: EventServices = EventServices {
        size: size_of::<EventServices>() as u32,
        timer: timer::<S>,
        watch: watch::<S>,
        wake: wake::<S>,
        subscribe: subscribe::<S>,
        cancel: cancel::<S>,
        emit: emit::<S>,
    };

    pub(crate) const CALLS: CallServices = CallServices {
        size: size_of::<CallServices>() as u32,
        defer: defer::<S>,
        spawn: spawn::<S>,
        resume: resume::<S>,
        finish: finish::<S>,
        start: start::<S>,
        inbox: inbox::<S>,
        expect: expect::<S>,
        fetch: fetch::<S>,
    };

    /// [`Self::CALLS`] for a host that has only tasks.
    pub(crate) const TASKS: CallServices = CallServices {
        defer: no_defer::<S>,
        start: no_start::<S>,
        inbox: no_inbox::<S>,
        expect: no_expect::<S>,
        fetch: no_fetch::<S>,
        ..Self::CALLS
    };
}

#[cold]
fn refuse(services: &impl Services, kind: ErrorKind, message: &str) -> i32 {
    services.fail(kind as i32, message.as_bytes());
    kind as i32
}

/// # Safety
/// The file's contract.
#[inline(never)]
unsafe fn text<'a>(services: &impl Services, start: *const u8, length: u32) -> Status<&'a str> {
    // SAFETY: the caller's promise.
    core::str::from_utf8(unsafe { slice(start, length) })
        .map_err(|_| refuse(services, ErrorKind::NotFound, "a name is not UTF-8"))
}

/// The module's result, emptied, or `spare` if it passed none.
///
/// # Safety
/// The file's contract.
#[inline(never)]
unsafe fn out<'o, 'a>(
    services: &impl Services,
    args: &[Value<'_>],
    result: *mut RawResult,
    spare: &'o mut Out<'a>,
) -> Status<&'o mut Out<'a>> {
    let addresses = result.addr()..result.addr() + size_of::<RawResult>();
    if result.is_null() {
        return Ok(spare);
    } else if overlaps(args, &addresses) {
        let message = "an argument is the result's own value: copy it first";
        return Err(refuse(services, ErrorKind::Arguments, message));
    }
    // SAFETY: the caller's promise, and no argument lies in the result.
    let out = unsafe { Out::from_raw(result) };
    out.set(Value::NULL);
    Ok(out)
}

/// # Safety
/// `place` is null or writable.
unsafe fn give<T>(place: *mut T, value: T) -> Status {
    if !place.is_null() {
        // SAFETY: the caller's promise.
        unsafe { place.write(value) };
    }
    Ok(())
}

/// Serves a request that answers with an id, a token or a handle, or with nothing.
#[inline(always)]
fn ask(services: &impl Services, request: Request<'_>, listener: Option<Callback>) -> Status<u64> {
    let answer = services.serve(request, listener, &mut Out::new(&mut []))?;
    Ok(answer.as_int().unwrap_or(0) as u64)
}

/// # Safety
/// The file's contract.
#[inline(always)]
unsafe fn call_target(
    services: &impl Services,
    target: Target<'_>,
    (args, count): (Args, u32),
    result: *mut RawResult,
) -> Status {
    let mut spare = Out::new(&mut []);
    // SAFETY: the caller's promise.
    let args = unsafe { Value::from_raw_parts(args, count) };
    // SAFETY: as above.
    let out = unsafe { out(services, args, result, &mut spare)? };
    services.serve(Request::Call { target, args }, None, out)?;
    Ok(())
}

/// Answers every query but that for a signature.
///
/// # Safety
/// The file's contract.
unsafe fn answer_query(services: &impl Services, what: u32, answer: *mut RawValue) -> Status {
    // SAFETY: the caller's promise.
    unsafe {
        let value = match what {
            abi::QUERY_ERROR => services.last_error(),
            abi::QUERY_DATA_DIR | abi::QUERY_SHIPPED_DIR if abi::is_about_folders(what) => {
                let out = &mut Out::over((*answer).data.text.cast_mut(), (*answer).length as usize);
                services.serve(Request::Query { what }, None, out)?;
                out.value().raw()
            }
            _ => services
                .serve(Request::Query { what }, None, &mut Out::new(&mut []))?
                .raw(),
        };
        give(answer, value)
    }
}

fn lifetime(flags: u32) -> Lifetime {
    match flags & abi::FOR_REQUEST {
        0 => Lifetime::Lasting,
        _ => Lifetime::Request,
    }
}

/// Defines the thunks that give a status. Each body is under the file's contract.
macro_rules! thunks {
    ($(fn $name:ident($services:ident $(, $arg:ident: $type:ty)*) $body:block)*) => {$(
        pub(super) unsafe extern "C" fn $name<S: Services>(context: Cx $(, $arg: $type)*) -> i32 {
            // SAFETY: the file's contract. It covers a listener too, which is not called once its
            // owner has stopped or its job's state is freed.
            let work = || -> Status { unsafe { let $services = &S::from_context(context); $body } };
            work().err().unwrap_or(0)
        }
    )*};
}

thunks! {
    fn fail(services, code: i32, message: *const u8, length: u32) {
        let status = abi::failure_status(code);
        services.fail(status, slice(message, length));
        Err(status)
    }

    fn query(services, what: u32, answer: *mut RawValue) {
        if what != abi::QUERY_SIGNATURE {
            return answer_query(services, what, answer);
        }
        let token = (*answer).data.handle;
        give(answer, services.serve(Request::Signature { token }, None, &mut Out::new(&mut []))?.raw())
    }

    fn query_without_signature(services, what: u32, answer: *mut RawValue) {
        answer_query(services, what, answer)
    }

    fn call(services, name: *const u8, length: u32, args: Args, count: u32, result: *mut RawResult) {
        let name = text(services, name, length)?;
        call_target(services, Target::Named { name }, (args, count), result)
    }

    fn bind(services, name: *const u8, length: u32, token: *mut u64) {
        let name = text(services, name, length)?;
        give(token, ask(services, Request::Bind { name }, None)?)
    }

    fn call_bound(services, token: u64, args: Args, count: u32, result: *mut RawResult) {
        call_target(services, Target::Bound { token }, (args, count), result)
    }

    fn install(services, target: *const u8, target_length: u32, name: *const u8, length: u32) {
        services.install(text(services, target, target_length)?, text(services, name, length)?)
    }

    fn call_next(services, args: Args, count: u32, result: *mut RawResult) {
        let args = Value::from_raw_parts(args, count);
        services.call_next(args, out(services, args, result, &mut Out::new(&mut []))?)
    }

    fn create(services, name: *const u8, length: u32, items: *const RawItem, count: u32, flags: u32,
              handle: *mut u64) {
        let class = text(services, name, length)?;
        let settings = slice(items.cast(), count);
        let request = Request::Create { class, settings, lifetime: lifetime(flags) };
        give(handle, ask(services, request, None)?)
    }

    fn resource(services, name: *const u8, length: u32, flags: u32, made: *mut RawObject) {
        let class = text(services, name, length)?;
        let handle = ask(services, Request::Resource { class, lifetime: lifetime(flags) }, None)?;
        give(made, services.object(handle)?)
    }

    fn instance(services, name: *const u8, length: u32, handle: *mut u64) {
        let name = text(services, name, length)?;
        give(handle, ask(services, Request::Instance { name }, None)?)
    }

    fn access(services, handle: u64, name: *const u8, length: u32, found: *mut RawObject) {
        let class = text(services, name, length)?;
        let handle = ask(services, Request::Access { object: Handle::lenient(handle), class }, None)?;
        give(found, services.object(handle)?)
    }

    fn call_method(services, handle: u64, name: *const u8, length: u32, args: Args, count: u32,
                   result: *mut RawResult) {
        let name = text(services, name, length)?;
        let target = Target::Method { object: Handle::lenient(handle), name };
        call_target(services, target, (args, count), result)
    }

    fn release(services, handle: u64) {
        ask(services, Request::Release { object: Handle::lenient(handle) }, None).map(drop)
    }

    fn timer(services, delay: u64, period: u64, function: Listener, data: *mut c_void, id: *mut u64) {
        let listener = Some(Callback::new(function, data));
        give(id, ask(services, Request::Timer { delay, period }, listener)?)
    }

    fn watch(services, fd: i32, interest: u32, function: Listener, data: *mut c_void, id: *mut u64) {
        give(id, services.watch(fd, interest, Callback::new(function, data))?)
    }

    fn wake(services, handle: *mut RawWake, function: Listener, data: *mut c_void, id: *mut u64) {
        let (new_id, new_handle) = services.wake(Callback::new(function, data))?;
        give(handle, new_handle).and(give(id, new_id))
    }

    fn subscribe(services, pattern: *const u8, length: u32, function: Listener, data: *mut c_void,
                 id: *mut u64) {
        let pattern = text(services, pattern, length)?;
        give(id, ask(services, Request::Subscribe { pattern }, Some(Callback::new(function, data)))?)
    }

    fn emit(services, topic: *const u8, length: u32, value: Args) {
        let topic = text(services, topic, length)?;
        ask(services, Request::Emit { topic, value: Value::from_raw(*value) }, None).map(drop)
    }

    fn defer(services, size: u32, align: u32, function: Option<Listener>, reply: *mut RawReply) {
        let listener = &|state| Some(Callback::new(function?, state));
        give(reply, services.begin_job(JobKind::Deferred, (size, align), listener)?)
    }

    fn spawn(services, size: u32, align: u32, function: Option<Listener>, reply: *mut RawReply) {
        let listener = &|state| Some(Callback::new(function?, state));
        give(reply, services.begin_job(JobKind::Task, (size, align), listener)?)
    }

    fn finish(services, id: u64, status: i32, value: Args) {
        services.finish(id, status, Value::from_raw(*value))
    }

    fn start(services, handle: u64, name: *const u8, length: u32, args: Args, count: u32,
             timeout: u64, id: *mut u64) {
        let name = text(services, name, length)?;
        let target = match Handle::from_bits(handle) {
            Some(object) => Target::Method { object, name },
            None => Target::Named { name },
        };
        let args = Value::from_raw_parts(args, count);
        give(id, ask(services, Request::Start { target, args, timeout }, None)?)
    }

    fn inbox(services, pattern: *const u8, length: u32, id: *mut u64) {
        let pattern = text(services, pattern, length)?;
        give(id, ask(services, Request::Inbox { pattern }, None)?)
    }

    fn expect(services, id: u64, function: Option<Listener>, data: *mut c_void, will_fetch: bool) {
        let listener = function.map(|function| Callback::new(function, data));
        ask(services, Request::Expect { id, will_fetch }, listener).map(drop)
    }

    fn fetch(services, id: u64, topic: *mut RawValue, result: *mut RawResult) {
        let mut spare = Out::new(&mut []);
        let out = out(services, &[], result, &mut spare)?;
        let fetched = services.serve(Request::Fetch { id }, None, out);
        give(topic, fetched.unwrap_or(Value::NULL).raw()).and(fetched.map(drop))
    }
}

/// Defines thunks that refuse, in place of those that the part `deferred` brings.
macro_rules! refusals {
    ($(fn $name:ident($($type:ty),*);)*) => {$(
        pub(super) unsafe extern "C" fn $name<S: Services>(context: Cx $(, _: $type)*) -> i32 {
            // SAFETY: the file's contract.
            let services = unsafe { S::from_context(context) };
            refuse(&services, ErrorKind::Unsupported, "this host leaves deferred calls out")
        }
    )*};
}

refusals! {
    fn no_defer(u32, u32, Option<Listener>, *mut RawReply);
    fn no_start(u64, *const u8, u32, Args, u32, u64, *mut u64);
    fn no_inbox(*const u8, u32, *mut u64);
    fn no_expect(u64, Option<Listener>, *mut c_void, bool);
    fn no_fetch(u64, *mut RawValue, *mut RawResult);
}

unsafe extern "C" fn log<S: Services>(context: Cx, level: u32, text: *const u8, length: u32) {
    // SAFETY: the file's contract.
    let (services, text) = unsafe { (S::from_context(context), slice(text, length)) };
    let _ = ask(&services, Request::Log { level, text }, None);
}

unsafe extern "C" fn cancel<S: Services>(context: Cx, id: u64) {
    // SAFETY: the file's contract.
    let services = unsafe { S::from_context(context) };
    let _ = ask(&services, Request::Cancel { id }, None);
}

unsafe extern "C" fn resume<S: Services>(context: Cx, id: u64, when: u32) {
    // SAFETY: the file's contract.
    unsafe { S::from_context(context) }.resume(id, when);
}
