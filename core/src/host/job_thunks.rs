//! The table of services for deferred calls and tasks.
//!
//! Unsafe: each adopts pointers from a module. The file's contract is that of `caller.rs`.
#![allow(unsafe_code)]

use super::caller::{Caller, Cx, give};
use crate::code::reaction::Callback;
use crate::declare::abi::{self, CallServices, Listener, RawReply, RawResult, RawValue};
use crate::declare::value::Value;
use crate::engine::run::callee::Callee;
use crate::engine::run::defer::{self, Begin, Client, Terms};
use crate::engine::run::{complete, fetch, listen, lookup, objects, settle};
use crate::engine::tables::job::Delivery;
use crate::error::ErrorKind;
use crate::mailbox::{self, Alarm, Mailbox};
use core::ffi::c_void;
use core::ptr::{null, null_mut};

pub(super) const CALLS: CallServices = CallServices {
    size: size_of::<CallServices>() as u32,
    defer,
    spawn,
    resume,
    finish,
    start,
    inbox,
    expect,
    fetch,
};

/// # Safety
/// The file's contract.
unsafe fn begin(
    context: Cx,
    (size, align): (u32, u32),
    listener: Option<Listener>,
    reply: *mut RawReply,
    how: Begin,
) -> i32 {
    // SAFETY: the caller's promise. A job's listener is not called once its state is freed.
    unsafe {
        let caller @ Caller { thread, frame, .. } = Caller::new(context);
        let listener = &|state| listener.map(|function| Callback::new(function, state));
        caller.serve(&mut |_| {
            listen::platform(thread)?;
            // First, since the platform is the host's code, and may come back in.
            let mailbox = settle::mailbox(thread);
            let (id, state) = how(
                thread,
                frame,
                Terms {
                    size,
                    align,
                    listener,
                },
            )?;
            let (alarm, mailbox) = (
                Alarm::of(mailbox).as_raw(),
                mailbox.map_or(null(), Mailbox::address),
            );
            give(
                reply,
                RawReply {
                    id,
                    state,
                    alarm,
                    mailbox,
                    post: mailbox::post,
                },
            )
        })
    }
}

unsafe extern "C" fn defer(
    context: Cx,
    size: u32,
    align: u32,
    listener: Option<Listener>,
    reply: *mut RawReply,
) -> i32 {
    // SAFETY: the file's contract.
    unsafe { begin(context, (size, align), listener, reply, defer::take_token) }
}

unsafe extern "C" fn spawn(
    context: Cx,
    size: u32,
    align: u32,
    listener: Option<Listener>,
    reply: *mut RawReply,
) -> i32 {
    // SAFETY: the file's contract.
    unsafe { begin(context, (size, align), listener, reply, defer::spawn) }
}

unsafe extern "C" fn resume(context: Cx, id: u64, when: u32) {
    // SAFETY: the file's contract.
    let Caller { thread, frame, .. } = unsafe { Caller::new(context) };
    let Some(job) = complete::own(thread, frame, id) else {
        return;
    };
    if when & abi::RESUME_ON_ALARM != 0 {
        job.hear_alarm();
    }
    if when & abi::RESUME_NOW != 0 {
        settle::wake(thread, &job);
    }
}

unsafe extern "C" fn finish(context: Cx, id: u64, status: i32, value: *const RawValue) -> i32 {
    // SAFETY: the file's contract.
    let (caller @ Caller { thread, frame, .. }, value) =
        unsafe { (Caller::new(context), Value::from_raw(value.read())) };
    caller.serve(&mut |_| {
        lookup::on_main(thread)?;
        complete::own(thread, frame, id).inspect(|job| complete::reply(thread, job, status, value));
        Ok(())
    })
}

unsafe extern "C" fn start(
    context: Cx,
    object: u64,
    name: *const u8,
    length: u32,
    args: *const RawValue,
    count: u32,
    timeout: u64,
    id: *mut u64,
) -> i32 {
    // SAFETY: the file's contract.
    unsafe {
        let caller @ Caller { thread, frame, .. } = Caller::naming(context, name, length);
        caller.serve_call((args, count), null_mut(), &|name, args, _| {
            let callee = match object {
                0 => lookup::callee(thread, name)?,
                _ => Callee::Method(objects::method(
                    thread,
                    thread.objects().get(object)?,
                    name,
                )?),
            };
            let (owner, timeout) = (
                listen::owner(thread, Some(frame))?,
                Some(timeout).filter(|&timeout| timeout != 0),
            );
            give(
                id,
                defer::start(
                    thread,
                    Client {
                        owner,
                        delivery: Delivery::Fetch(None),
                        timeout,
                    },
                    callee,
                    args,
                )?,
            )
        })
    }
}

unsafe extern "C" fn inbox(context: Cx, pattern: *const u8, length: u32, id: *mut u64) -> i32 {
    // SAFETY: the file's contract.
    unsafe {
        let caller = Caller::naming(context, pattern, length);
        caller.serve(&mut |pattern| give(id, fetch::inbox(caller.thread, caller.frame, pattern)?))
    }
}

unsafe extern "C" fn expect(
    context: Cx,
    id: u64,
    listener: Option<Listener>,
    data: *mut c_void,
    will_fetch: bool,
) -> i32 {
    // SAFETY: the file's contract, and a client's listener is not called once that has stopped.
    let (caller, listener) = unsafe {
        (
            Caller::new(context),
            listener.map(|function| Callback::new(function, data)),
        )
    };
    caller.serve(&mut |_| fetch::expect(caller.thread, caller.frame, id, listener, will_fetch))
}

unsafe extern "C" fn fetch(
    context: Cx,
    id: u64,
    topic: *mut RawValue,
    result: *mut RawResult,
) -> i32 {
    let is_there = core::cell::Cell::new(true);
    // SAFETY: the file's contract.
    let status = unsafe {
        let caller = Caller::new(context);
        caller.serve_call((null(), 0), result, &|_, _, out| {
            let fetched = fetch::fetch(caller.thread, caller.frame.module(), id, out)?;
            is_there.set(fetched.is_some());
            give(topic, fetched.unwrap_or(Value::NULL).raw())
        })
    };
    if is_there.get() {
        status
    } else {
        ErrorKind::Waiting as i32
    }
}
