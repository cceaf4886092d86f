//! The table of services that the add-on gets. Most are passed on to the host.
//!
//! The file's contract is the one that `modreg.h` states: the context is the running callback's, a
//! pointer with a length covers that many items, and results and out-parameters are writable.

use crate::executor::Frame;
use crate::heap::Block;
use crate::listeners::{ALARM, FIRST_OWN_ID, Job, Role, Slot};
use crate::post::{self, Letter};
use crate::state::{Call, Failure};
use alloc::rc::Rc;
use core::cell::Cell;
use core::ffi::c_void;
use core::ptr::{null, null_mut};
use modreg::__proxy::copy;
use modreg::abi::{
    self, CallServices, EventServices, Host, Listener, ObjectServices, OverrideServices,
    RawContext, RawItem, RawObject, RawReply, RawResult, RawValue, RawWake,
};
use modreg::text::Lossy;
use modreg::{Error, ErrorKind, Item, Platform, Value, error};
use modreg_isolate::wire::{Ask, Cause, MAX_ARGS, Message, Outcome, Service};
use modreg_linux::sys::clock;

type Cx = *const RawContext;
type Args = *const RawValue;
/// Zero is success.
type Status<T = ()> = Result<T, i32>;

pub const HOST: Host = Host {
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
    overrides: Some(&OverrideServices {
        size: size_of::<OverrideServices>() as u32,
        install,
        call_next,
    }),
    objects: Some(&ObjectServices {
        size: size_of::<ObjectServices>() as u32,
        create,
        resource,
        instance,
        access,
        call_method,
        release,
    }),
    events: Some(&EventServices {
        size: size_of::<EventServices>() as u32,
        timer,
        watch,
        wake,
        subscribe,
        cancel,
        emit,
    }),
    calls: Some(&CallServices {
        size: size_of::<CallServices>() as u32,
        defer,
        spawn,
        resume,
        finish,
        start,
        inbox,
        expect,
        fetch,
    }),
};

/// Defines services. Each body is under the file's contract, has the `Frame`, and gives a [`Status`].
macro_rules! services {
    ($(fn $name:ident($frame:ident $(, $arg:ident: $type:ty)*) $body:block)*) => {$(
        unsafe extern "C" fn $name(context: Cx $(, $arg: $type)*) -> i32 {
            // SAFETY: the file's contract, and every context is the start of a frame.
            let work = || -> Status { unsafe { let $frame = &*context.cast::<Frame<'_>>(); $body } };
            work().err().unwrap_or(0)
        }
    )*};
}

/// # Safety
/// The file's contract.
unsafe fn slice<'a, T>(start: *const T, count: u32) -> &'a [T] {
    if count == 0 {
        return &[];
    }
    // SAFETY: the caller's promise.
    unsafe { core::slice::from_raw_parts(start, count as usize) }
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

impl Frame<'_> {
    fn refuse(&self, error: Error) -> i32 {
        self.runner.failure.replace(Failure::of(&error));
        error.code()
    }

    /// Gives the reply even if that is a failure, whose message it keeps.
    fn exchange(
        &self,
        service: Service,
        numbers: [u64; 2],
        name: &[u8],
        args: &[Value<'_>],
    ) -> Status<(Outcome<'static>, Letter)> {
        let args = args.iter().copied().take(MAX_ARGS).collect();
        // A callback that runs meanwhile must not change the message that this one is about to return.
        let earlier = self.runner.failure.take();
        let reply = self.runner.ask(Ask {
            service,
            object: self.owner,
            numbers,
            name,
            args,
        });
        self.runner.failure.replace(earlier);
        let (outcome, letter) = reply.map_err(|error| self.refuse(error))?;
        if let Some(text) = outcome.value.as_bytes().filter(|_| outcome.status != 0) {
            self.runner.failure.replace(Failure {
                code: outcome.status,
                text: text.into(),
            });
        }
        Ok((outcome, letter))
    }

    fn ask(
        &self,
        service: Service,
        numbers: [u64; 2],
        name: &[u8],
        args: &[Value<'_>],
    ) -> Status<(Value<'static>, Letter)> {
        match self.exchange(service, numbers, name, args)? {
            (
                Outcome {
                    status: 0, value, ..
                },
                letter,
            ) => Ok((value, letter)),
            (outcome, _) => Err(outcome.status),
        }
    }

    fn ask_number(
        &self,
        service: Service,
        numbers: [u64; 2],
        name: &[u8],
        args: &[Value<'_>],
    ) -> Status<u64> {
        self.ask(service, numbers, name, args)
            .map(|(value, _)| value.as_int().unwrap_or(0) as u64)
    }

    fn ask_object(&self, service: Service, number: u64, name: &[u8]) -> Status<RawObject> {
        let (_, mut letter) = self.ask(service, [number, 0], name, &[])?;
        let view = self
            .runner
            .objects
            .read(&mut letter.from)
            .flatten()
            .ok_or(ErrorKind::Stale as i32)?;
        self.kept.borrow_mut().0.push(view.clone());
        Ok(view.raw())
    }

    /// Asks for a service whose value goes to `result`, and gives the rest of the reply.
    ///
    /// # Safety
    /// The file's contract. The result may be null.
    unsafe fn ask_into(
        &self,
        (service, number, name): (Service, u64, &[u8]),
        args: &[Value<'_>],
        result: *mut RawResult,
    ) -> Status<Letter> {
        // SAFETY: the caller's promise.
        unsafe {
            let room = result
                .as_ref()
                .map_or(0, |result| result.capacity.saturating_sub(result.used));
            let (outcome, letter) = self.exchange(service, [number, room.into()], name, args)?;
            if !result.is_null() {
                (*result).used = (*result).used.saturating_add(outcome.needed);
                copy(
                    &if outcome.status == 0 {
                        outcome.value.raw()
                    } else {
                        RawValue::NULL
                    },
                    result,
                );
            }
            if outcome.status == 0 {
                Ok(letter)
            } else {
                Err(outcome.status)
            }
        }
    }

    /// # Safety
    /// `place` is null or writable.
    unsafe fn listen(
        &self,
        id: u64,
        (listener, data): (Listener, *mut c_void),
        role: Role,
        place: *mut u64,
    ) -> Status {
        self.runner.listeners.add(Slot {
            id,
            owner: self.owner,
            listener: Some(listener),
            data,
            role,
            due: Cell::new(None),
        });
        // SAFETY: the caller's promise.
        unsafe { give(place, id) }
    }

    fn state(&self, shape: (u32, u32)) -> Status<Block> {
        Block::zeroed(shape)
            .ok_or_else(|| self.refuse(error!(Arguments, "state is aligned to a power of two")))
    }

    fn open_job(
        &self,
        id: u64,
        state: Block,
        listener: Option<Listener>,
        call: Option<Rc<Call>>,
    ) -> RawReply {
        let (data, job) = (
            state.address(),
            Job {
                _state: state,
                call,
                hears_alarm: Cell::new(false),
                is_closed: Cell::new(false),
            },
        );
        self.runner.listeners.add(Slot {
            id,
            owner: self.owner,
            listener,
            data,
            role: Role::Job(job),
            due: Cell::new(None),
        });
        RawReply {
            id,
            state: data,
            alarm: &ALARM,
            mailbox: null(),
            post,
        }
    }
}

services! {
    fn write_log(frame, level: u32, text: *const u8, length: u32) {
        let earlier = frame.runner.failure.borrow().clone();
        let _ = frame.ask(Service::Log, [level.into(), 0], slice(text, length.min(1 << 16)), &[]);
        frame.runner.failure.replace(earlier);
        Ok(())
    }

    fn fail(frame, code: i32, text: *const u8, length: u32) {
        let code = if code == 0 || code == i32::MIN { ErrorKind::Failed as i32 } else { code };
        frame.runner.failure.replace(Failure { code, text: slice(text, length.min(1 << 10)).into() });
        Err(code)
    }

    fn query(frame, what: u32, answer: *mut RawValue) {
        give(answer, match (what, frame.runner.module.get()) {
            (abi::QUERY_NAME, Some(module)) => Value::from(&module.name[..]).raw(),
            (abi::QUERY_ERROR, _) => Value::from(&frame.runner.failure.borrow().text[..]).raw(),
            (abi::QUERY_NOW, _) => Value::from(clock::monotonic() as i64).raw(),
            _ => {
                let token = if what == abi::QUERY_SIGNATURE { (*answer).data.handle } else { 0 };
                let (value, letter) = frame.ask(Service::Query, [what.into(), token], b"", &[])?;
                frame.kept.borrow_mut().1.push(letter.parcel);
                value.raw()
            }
        })
    }

    fn call(frame, name: *const u8, length: u32, args: Args, count: u32, result: *mut RawResult) {
        frame.ask_into((Service::Call, 0, slice(name, length)), Value::from_raw_parts(args, count), result).map(drop)
    }

    fn bind(frame, name: *const u8, length: u32, token: *mut u64) {
        give(token, frame.ask_number(Service::Bind, [0, 0], slice(name, length), &[])?)
    }

    fn call_bound(frame, token: u64, args: Args, count: u32, result: *mut RawResult) {
        frame.ask_into((Service::CallBound, token, b""), Value::from_raw_parts(args, count), result).map(drop)
    }

    fn install(frame, target: *const u8, target_length: u32, _name: *const u8, _length: u32) {
        Err(frame.refuse(error!(Unsupported, "may not override {}, since it is isolated", Lossy(slice(target, target_length)))))
    }

    fn call_next(frame, _args: Args, _count: u32, _result: *mut RawResult) {
        Err(frame.refuse(error!(Denied, "only an override has a function beneath it")))
    }

    fn create(frame, name: *const u8, length: u32, settings: *const RawItem, count: u32, flags: u32, handle: *mut u64) {
        let settings: &[Item<'_>] = slice(settings.cast(), count);
        give(handle, frame.ask_number(Service::Create, [flags.into(), 0], slice(name, length), &[settings.into()])?)
    }

    fn resource(frame, name: *const u8, length: u32, flags: u32, object: *mut RawObject) {
        give(object, frame.ask_object(Service::Resource, flags.into(), slice(name, length))?)
    }

    fn instance(frame, name: *const u8, length: u32, handle: *mut u64) {
        give(handle, frame.ask_number(Service::Instance, [0, 0], slice(name, length), &[])?)
    }

    fn access(frame, handle: u64, name: *const u8, length: u32, object: *mut RawObject) {
        give(object, frame.ask_object(Service::Access, handle, slice(name, length))?)
    }

    fn call_method(frame, handle: u64, name: *const u8, length: u32, args: Args, count: u32, result: *mut RawResult) {
        frame.ask_into((Service::CallMethod, handle, slice(name, length)), Value::from_raw_parts(args, count), result).map(drop)
    }

    fn release(frame, handle: u64) {
        frame.ask(Service::Release, [handle, 0], b"", &[]).map(drop)
    }

    fn timer(frame, delay: u64, period: u64, listener: Listener, data: *mut c_void, id: *mut u64) {
        frame.listen(frame.ask_number(Service::Timer, [delay, period], b"", &[])?, (listener, data), Role::Timer { repeats: period != 0 }, id)
    }

    fn watch(frame, fd: i32, interest: u32, listener: Listener, data: *mut c_void, id: *mut u64) {
        let (listeners, new) = (&frame.runner.listeners, frame.runner.listeners.new_id());
        listeners.reactor().and_then(|reactor| reactor.watch(fd, interest, new)).map_err(|error| frame.refuse(error))?;
        frame.listen(new, (listener, data), Role::Watch(fd), id)
    }

    fn wake(frame, handle: *mut RawWake, listener: Listener, data: *mut c_void, id: *mut u64) {
        let (place, made) = frame.runner.listeners.new_wake().map_err(|error| frame.refuse(error))?;
        give(handle, made).and(frame.listen(frame.runner.listeners.new_id(), (listener, data), Role::Wake(place), id))
    }

    fn subscribe(frame, pattern: *const u8, length: u32, listener: Listener, data: *mut c_void, id: *mut u64) {
        frame.listen(frame.ask_number(Service::Subscribe, [0, 0], slice(pattern, length), &[])?, (listener, data), Role::Subscription, id)
    }

    fn end_listener(frame, id: u64) {
        // A call that is cancelled still has its outcome, and a task is told by the host.
        frame.runner.listeners.remove_all(&|slot| slot.id == id && !matches!(slot.role, Role::Outcome | Role::Job(_)));
        if id < FIRST_OWN_ID {
            frame.ask(Service::Cancel, [id, 0], b"", &[])?;
        }
        Ok(())
    }

    fn emit(frame, topic: *const u8, length: u32, value: Args) {
        frame.ask(Service::Emit, [0, 0], slice(topic, length), Value::from_raw_parts(value, 1)).map(drop)
    }

    fn defer(frame, size: u32, align: u32, listener: Option<Listener>, reply: *mut RawReply) {
        let state = frame.state((size, align))?;
        let denied = || frame.refuse(error!(Denied, "only a handler that is declared deferred takes a reply token, and only once"));
        let call = frame.deferrable.take().ok_or_else(denied)?;
        give(reply, frame.open_job(call.job, state, listener, Some(call)))
    }

    fn spawn(frame, size: u32, align: u32, listener: Option<Listener>, reply: *mut RawReply) {
        let state = frame.state((size, align))?;
        give(reply, frame.open_job(frame.ask_number(Service::Spawn, [0, 0], b"", &[])?, state, listener, None))
    }

    fn plan_resumption(frame, id: u64, when: u32) {
        let slot = frame.runner.listeners.find(Cause::Job, id).ok_or(0)?;
        let job = slot.job().filter(|job| !job.is_closed.get()).ok_or(0)?;
        if when & abi::RESUME_NOW != 0 {
            slot.due.set(Some(abi::RESUMED));
        }
        if when & abi::RESUME_ON_ALARM != 0 {
            job.hears_alarm.set(frame.runner.listeners.reactor().is_ok());
        }
        Ok(())
    }

    fn finish(frame, id: u64, status: i32, value: Args) {
        frame.runner.listeners.find(Cause::Job, id).as_deref().and_then(Slot::job).inspect(|job| job.is_closed.set(true));
        post(null(), id, status, value);
        Ok(())
    }

    fn start(frame, object: u64, name: *const u8, length: u32, args: Args, count: u32, timeout: u64, id: *mut u64) {
        give(id, frame.ask_number(Service::Start, [object, timeout], slice(name, length), Value::from_raw_parts(args, count))?)
    }

    fn inbox(frame, pattern: *const u8, length: u32, id: *mut u64) {
        give(id, frame.ask_number(Service::Inbox, [0, 0], slice(pattern, length), &[])?)
    }

    fn expect(frame, id: u64, listener: Option<Listener>, data: *mut c_void, will_fetch: bool) {
        // First, since the host may refuse, and have sent word to the old one before that.
        frame.runner.listeners.remove_all(&|slot| slot.id == id && matches!(slot.role, Role::Outcome | Role::Fetch));
        frame.ask(Service::Expect, [id, will_fetch.into()], b"", &[listener.is_some().into()])?;
        listener.map_or(Ok(()), |listener| frame.listen(id, (listener, data), if will_fetch { Role::Fetch } else { Role::Outcome }, null_mut()))
    }

    fn fetch(frame, id: u64, topic: *mut RawValue, result: *mut RawResult) {
        let mut letter = frame.ask_into((Service::Fetch, id, b""), &[], result)?;
        let Some(result) = result.as_mut() else { return give(topic, RawValue::NULL) };
        // The topic lies in the buffer too.
        let value = result.value;
        copy(&letter.from.value().unwrap_or(Value::NULL).raw(), result);
        give(topic, core::mem::replace(&mut result.value, value))
    }
}

unsafe extern "C" fn log(context: Cx, level: u32, text: *const u8, length: u32) {
    // SAFETY: the file's contract.
    unsafe { write_log(context, level, text, length) };
}

unsafe extern "C" fn cancel(context: Cx, id: u64) {
    // SAFETY: the file's contract.
    unsafe { end_listener(context, id) };
}

unsafe extern "C" fn resume(context: Cx, id: u64, when: u32) {
    // SAFETY: the file's contract.
    unsafe { plan_resumption(context, id, when) };
}

/// `modreg_reply.post`, from any thread.
unsafe extern "C" fn post(_: *const c_void, id: u64, status: i32, value: Args) -> i32 {
    // SAFETY: the file's contract.
    let value = unsafe { Value::from_raw(value.read()) };
    post::send_outcome(
        Outcome {
            status,
            needed: 0,
            value,
        },
        &|outcome| Message::Post { id, outcome },
    )
}
