//! The host table: what modules call.
//!
//! Unsafe: each function adopts pointers from a module. All share one contract, which `modreg.h`
//! states: the context is the one that the running callback was given, a pointer with a length
//! covers that many items, values are well formed, and results and out-parameters are writable.
#![allow(unsafe_code)]

use super::events::{Action, Trigger};
use super::{Frame, Thread};
use crate::abi::*;
use crate::text::{Lossy, Str};
use crate::value::{Out, slice};
use crate::{Doorbell, Error, ErrorKind, Level, Value, error};
use core::ffi::c_void;

type Cx = *const RawContext;

pub(crate) const HOST: Host = Host {
    size: size_of::<Host>() as u32,
    abi: VERSION,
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
};

pub(crate) const OVERRIDES: OverrideServices = OverrideServices {
    size: size_of::<OverrideServices>() as u32,
    install,
    call_next,
};

pub(crate) const OBJECTS: ObjectServices = ObjectServices {
    size: size_of::<ObjectServices>() as u32,
    create,
    resource,
    instance,
    access,
    call_method,
    release,
};

pub(crate) const EVENTS: EventServices = EventServices {
    size: size_of::<EventServices>() as u32,
    timer,
    watch,
    wake,
    subscribe,
    cancel,
    emit,
};

impl Thread {
    /// The status for C, with the error kept for whoever that status reaches.
    #[inline(never)]
    pub(crate) fn status(&self, result: Result<(), Error>) -> i32 {
        let Err(error) = result else { return 0 };
        let code = error.code();
        self.pending.set(Some(error));
        code
    }

    /// A token for a function, which goes stale when its module stops.
    pub(crate) fn bind_token(&self, name: &str) -> Result<u64, Error> {
        let function = self.core.resolve(name)?;
        let frame = self.ready(function.site.get().module)?;
        let index = (core::ptr::from_ref(function).addr()
            - self.core.functions.rows().as_ptr().addr())
            / size_of_val(function);
        Ok(u64::from(frame.epoch.get()) << 32 | u64::from(frame.module) << 16 | index as u64)
    }

    pub(crate) fn call_token(
        &self,
        token: u64,
        args: &[Value<'_>],
        out: &mut Out<'_>,
    ) -> Result<(), Error> {
        let (module, generation) = ((token >> 16) as u16, (token >> 32) as u32);
        match (
            self.core.functions.rows().get(usize::from(token as u16)),
            self.core.modules.get(usize::from(module)),
        ) {
            (Some(function), Some(owner))
                if function.site.get().module == module && owner.generation.get() == generation =>
            {
                self.call_function_compactly(function, args, out)
            }
            _ => Err(stale()),
        }
    }
}

#[cold]
pub(crate) fn stale() -> Error {
    error!(
        Stale,
        "the function's module has stopped since it was bound: bind it again"
    )
}

impl Frame {
    pub(crate) fn object_handle(&self) -> u64 {
        // SAFETY: `with_object` keeps the record alive for as long as its frame.
        unsafe { self.raw.object.as_ref() }.map_or(0, |object| object.handle)
    }

    fn on_main(&self) -> Result<&'static Thread, Error> {
        let thread = self.thread();
        if thread.is_main {
            Ok(thread)
        } else {
            Err(error!(
                WrongThread,
                "only the registry's thread has events and instances"
            ))
        }
    }
}

/// Runs a service, with the name that it was passed, if any.
#[inline(never)]
unsafe fn serve(
    context: Cx,
    name: *const u8,
    length: u32,
    work: &mut dyn FnMut(&Frame, &str) -> Result<(), Error>,
) -> i32 {
    // SAFETY: the file's contract; every context that a callback gets is the start of a frame.
    let (frame, name) = unsafe { (&*context.cast::<Frame>(), slice(name, length)) };
    frame.thread().status(match core::str::from_utf8(name) {
        Ok(name) => work(frame, name),
        Err(_) => Err(error!(NotFound, "a name is not UTF-8")),
    })
}

type Callee<'c> = &'c dyn Fn(&Frame, &str, &[Value<'_>], &mut Out<'_>) -> Result<(), Error>;

/// Runs a service that calls further, one level deeper. The result may be null.
#[inline(never)]
unsafe fn serve_call(
    context: Cx,
    name: (*const u8, u32),
    args: (*const RawValue, u32),
    result: *mut RawResult,
    callee: Callee<'_>,
) -> i32 {
    let mut spare = Out::new(&mut []);
    // SAFETY: the file's contract.
    unsafe {
        let out = if result.is_null() {
            &mut spare
        } else {
            Out::from_raw(result)
        };
        let args = Value::from_raw_parts(args.0, args.1);
        serve(context, name.0, name.1, &mut |frame, name| {
            out.0.value = RawValue::NULL;
            frame
                .thread()
                .nested(&mut || callee(frame, name, args, out))
        })
    }
}

unsafe extern "C" fn log(context: Cx, level: u32, text: *const u8, length: u32) {
    // SAFETY: the file's contract.
    let (frame, text) = unsafe { (&*context.cast::<Frame>(), slice(text, length)) };
    frame
        .thread()
        .log(Level::of(level), frame.owner().name(), &Lossy(text));
}

unsafe extern "C" fn fail(context: Cx, code: i32, text: *const u8, length: u32) -> i32 {
    // SAFETY: the file's contract.
    let (frame, text) = unsafe { (&*context.cast::<Frame>(), slice(text, length)) };
    let code = if code == 0 || code == super::ATTENTION {
        ErrorKind::Failed as i32
    } else {
        code
    };
    frame
        .thread()
        .status(Err(error!(Failed, "{}", Lossy(text)).with_code(code)))
}

unsafe extern "C" fn query(context: Cx, what: u32, answer: *mut RawValue) -> i32 {
    let mut work = |frame: &Frame, _: &str| {
        let (thread, module) = (frame.thread(), frame.owner());
        let handover = module.handover.get().bytes().split_first_chunk();
        let value = match (what, frame.overriding) {
            (QUERY_NAME, _) => module.name().into(),
            (QUERY_ORIGIN, _) => module.image.get().origin().into(),
            (QUERY_ERROR, _) => {
                // SAFETY: nothing else refers to the cell, and the text is promised only until the next service.
                unsafe { (*thread.pending.as_ptr()).as_ref() }
                    .map_or("", Error::message)
                    .into()
            }
            (QUERY_HANDOVER, _) => handover.map_or(Value::NULL, |(_, bytes)| bytes.into()),
            (QUERY_HANDOVER_VERSION, _) => handover.map_or(Value::NULL, |(version, _)| {
                u32::from_ne_bytes(*version).into()
            }),
            (QUERY_NOW, _) => (frame.on_main()?.core.the_platform()?.now() as i64).into(),
            (QUERY_FUNCTION, Some(node)) => node.function.site.get().name().into(),
            _ => return Err(error!(Unsupported, "no answer to that query here")),
        };
        // SAFETY: the file's contract.
        unsafe { answer.write(value.raw()) };
        Ok(())
    };
    // SAFETY: the file's contract.
    unsafe { serve(context, core::ptr::null(), 0, &mut work) }
}

unsafe extern "C" fn copy(value: *const RawValue, result: *mut RawResult) {
    // SAFETY: the file's contract.
    let (value, out) = unsafe { (Value::from_raw(value.read()), Out::from_raw(result)) };
    out.0.value = out.copy(value).raw();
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
        serve_call(
            context,
            (name, length),
            (args, count),
            result,
            &|frame, name, args, out| frame.thread().call_compactly(name, args, out),
        )
    }
}

unsafe extern "C" fn bind(context: Cx, name: *const u8, length: u32, token: *mut u64) -> i32 {
    // SAFETY: the file's contract.
    unsafe {
        serve(context, name, length, &mut |frame, name| {
            frame
                .thread()
                .bind_token(name)
                .map(|bound| token.write(bound))
        })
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
        serve_call(
            context,
            NO_NAME,
            (args, count),
            result,
            &|frame, _, args, out| frame.thread().call_token(token, args, out),
        )
    }
}

const NO_NAME: (*const u8, u32) = (core::ptr::null(), 0);

unsafe extern "C" fn install(
    context: Cx,
    target: *const u8,
    target_length: u32,
    name: *const u8,
    length: u32,
) -> i32 {
    // SAFETY: the file's contract.
    unsafe {
        let name = core::str::from_utf8(slice(name, length)).unwrap_or("");
        serve(context, target, target_length, &mut |frame, target| {
            frame.install(target, name)
        })
    }
}

unsafe extern "C" fn call_next(
    context: Cx,
    args: *const RawValue,
    count: u32,
    result: *mut RawResult,
) -> i32 {
    // SAFETY: the file's contract.
    unsafe {
        serve_call(
            context,
            NO_NAME,
            (args, count),
            result,
            &|frame, _, args, out| frame.call_next(args, out),
        )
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
        serve(context, name, length, &mut |frame, name| {
            let (thread, settings) = (frame.thread(), slice(settings.cast(), count));
            thread.nested(&mut || {
                thread
                    .create(name, settings, frame.module, flags & FOR_REQUEST != 0)
                    .map(|made| handle.write(made.bits()))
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
        serve(context, name, length, &mut |frame, name| {
            frame
                .thread()
                .resource(frame.owner(), name, flags & FOR_REQUEST != 0)
                .map(|made| object.write(made.raw()))
        })
    }
}

unsafe extern "C" fn instance(context: Cx, name: *const u8, length: u32, handle: *mut u64) -> i32 {
    // SAFETY: the file's contract.
    unsafe {
        serve(context, name, length, &mut |frame, name| {
            frame
                .on_main()?
                .core
                .live_instance(name)
                .map(|found| handle.write(found.handle.get()))
        })
    }
}

unsafe extern "C" fn access(
    context: Cx,
    handle: u64,
    name: *const u8,
    length: u32,
    object: *mut RawObject,
) -> i32 {
    let mut work = |frame: &Frame, name: &str| {
        let (thread, found) = (frame.thread(), frame.thread().object(handle)?);
        if found.module.get() != frame.module || found.class(thread.core).name() != name {
            return Err(error!(
                Arguments,
                "the handle is of a {}, not of this module's {}",
                thread.class_name(found),
                Str(name)
            ));
        }
        // SAFETY: the file's contract.
        unsafe { object.write(found.raw()) };
        Ok(())
    };
    // SAFETY: the file's contract.
    unsafe { serve(context, name, length, &mut work) }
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
        serve_call(
            context,
            (name, length),
            (args, count),
            result,
            &|frame, name, args, out| frame.thread().call_method(handle, name, args, out),
        )
    }
}

unsafe extern "C" fn release(context: Cx, handle: u64) -> i32 {
    // SAFETY: the file's contract.
    unsafe {
        serve(context, NO_NAME.0, 0, &mut |frame, _| {
            frame.thread().release(handle)
        })
    }
}

type Arm<'a> = &'a dyn Fn(&super::Core, &str, u64) -> Result<Trigger, Error>;

/// Adds a listener. `id` may be null.
unsafe fn listen(
    context: Cx,
    name: (*const u8, u32),
    callback: Listener,
    data: *mut c_void,
    id: *mut u64,
    arm: Arm<'_>,
) -> i32 {
    // SAFETY: the file's contract.
    unsafe {
        serve(context, name.0, name.1, &mut |frame, name| {
            let core = frame.on_main()?.core;
            let made = core.listen(Some(frame), Action::Module(callback, data), &mut |id| {
                arm(core, name, id)
            })?;
            if !id.is_null() {
                id.write(made);
            }
            Ok(())
        })
    }
}

unsafe extern "C" fn timer(
    context: Cx,
    delay: u64,
    period: u64,
    callback: Listener,
    data: *mut c_void,
    id: *mut u64,
) -> i32 {
    // SAFETY: the file's contract.
    unsafe {
        listen(context, NO_NAME, callback, data, id, &|core, _, _| {
            core.arm_timer(delay, period)
        })
    }
}

unsafe extern "C" fn watch(
    context: Cx,
    fd: i32,
    interest: u32,
    callback: Listener,
    data: *mut c_void,
    id: *mut u64,
) -> i32 {
    let arm = |core: &super::Core, _: &str, id| {
        core.the_platform()?
            .watch(fd, interest, id)
            .map(|()| Trigger::Watch(fd))
    };
    // SAFETY: the file's contract.
    unsafe { listen(context, NO_NAME, callback, data, id, &arm) }
}

unsafe extern "C" fn ring(bell: *const c_void, token: u64) {
    // SAFETY: `wake` paired this function with a `&'static Doorbell`.
    unsafe { &*bell.cast::<Doorbell>() }.ring(token);
}

unsafe extern "C" fn wake(
    context: Cx,
    handle: *mut RawWake,
    callback: Listener,
    data: *mut c_void,
    id: *mut u64,
) -> i32 {
    // SAFETY: the file's contract.
    unsafe {
        listen(context, NO_NAME, callback, data, id, &|core, _, _| {
            let (trigger, bell, token) = core.arm_wake()?;
            handle.write(RawWake {
                token,
                bell: core::ptr::from_ref(bell).cast(),
                ring: Some(ring),
            });
            Ok(trigger)
        })
    }
}

unsafe extern "C" fn subscribe(
    context: Cx,
    pattern: *const u8,
    length: u32,
    callback: Listener,
    data: *mut c_void,
    id: *mut u64,
) -> i32 {
    // SAFETY: the file's contract.
    unsafe {
        listen(
            context,
            (pattern, length),
            callback,
            data,
            id,
            &|core, pattern, _| core.arm_topic(pattern),
        )
    }
}

unsafe extern "C" fn cancel(context: Cx, id: u64) {
    // SAFETY: the file's contract.
    unsafe {
        serve(context, NO_NAME.0, 0, &mut |frame, _| {
            frame
                .on_main()
                .map(|thread| thread.core.cancel(id, frame.module))
        })
    };
}

unsafe extern "C" fn emit(
    context: Cx,
    topic: *const u8,
    length: u32,
    value: *const RawValue,
) -> i32 {
    // SAFETY: the file's contract.
    unsafe {
        serve(context, topic, length, &mut |frame, topic| {
            frame.on_main()?.emit(topic, Value::from_raw(value.read()))
        })
    }
}
