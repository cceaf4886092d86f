//! The handlers and the listener of a module that has a backend, each a thunk into that backend.
//!
//! Unsafe: each adopts what the gate passes.
#![allow(unsafe_code)]

use super::handlers::with_call;
use crate::code::backend::{
    Answer, Backend, BackendRef, Caller, Handlers, Invocation, Lifecycle, Notification, Purpose,
};
use crate::code::reaction::Callback;
use crate::code::source::Code;
use crate::declare::abi::{self, RawContext, RawEvent, RawResult, RawValue};
use crate::declare::out::Out;
use crate::declare::record::{Hook, Tag};
use crate::declare::signature::{ANY, is_scalar, noun};
use crate::declare::value::Value;
use crate::engine::change::rebuild;
use crate::engine::run::gate::Site;
use crate::engine::run::{backend, timing};
use crate::engine::tables::modules::corrupt;
use crate::error::{Error, ErrorKind};
use crate::fault::fault;
use crate::linked;
use crate::memory::descriptors;
use crate::memory::erased::Erased;

impl Code {
    /// The code that `backend` stands for.
    ///
    /// # Safety
    /// The backend stays where it is until the source's token has been released.
    #[doc(hidden)]
    pub unsafe fn backend(backend: &(impl Backend + 'static)) -> Self {
        linked::BACKENDS.set();
        Self::Backend(BackendRef {
            handlers: &Handlers {
                function,
                callback,
                lifecycle,
            },
            capabilities: backend.capabilities(),
            // SAFETY: the caller's promise.
            backend: unsafe { Erased::new(backend as &dyn Backend) },
        })
    }
}

impl Caller {
    /// A listener that runs [`Backend::notify`] with this tag.
    pub fn listener(&self, tag: u8) -> Callback {
        // SAFETY: `listener` never reads through its data, and finds the backend by its context.
        unsafe { Callback::new(listener, core::ptr::without_provenance_mut(tag.into())) }
    }

    pub(super) fn backend(&self) -> Erased<dyn Backend> {
        let lent = self.module().image().backend();
        lent.unwrap_or_else(|| corrupt()).backend
    }

    /// The status for the gate. A failure's message is left with the thread.
    fn conclude(&self, outcome: Result<(), Error>) -> i32 {
        let Err(error) = outcome else { return 0 };
        let status = error.code();
        match error.kind() {
            ErrorKind::TooDeep => self.thread().message().take_back(error),
            _ => _ = self.thread().message().record(error),
        }
        status
    }

    /// Enters the backend, and leaves its result in `out` if that is of the declared type.
    fn enter(&self, invocation: &Invocation<'_>, out: &mut Out<'_>) -> i32 {
        if rebuild::is_being_built(self.thread(), self.module()) {
            return self.conclude(Err(self.module().fault().into()));
        }
        let declared = invocation.result;
        let mut wrong_tag = None;
        let deliver = &mut |Answer { value, needed }: Answer<'_>| {
            if needed > invocation.capacity && !is_scalar(declared) {
                out.claim(needed);
            } else if value.raw().kind == declared || declared == ANY {
                // If a descriptor is lost here, the call fails when this handler has returned.
                let _ = descriptors::hold_result(out, value);
            } else {
                wrong_tag = Some(value.raw().kind);
            }
        };
        let outcome = self.backend().enter(self, invocation, deliver);
        self.conclude(outcome.and(wrong_tag.map_or(Ok(()), |tag| {
            Err(fault!(WrongBackendResult, noun(tag), noun(declared)).into())
        })))
    }
}

unsafe extern "C" fn function(
    context: *const RawContext,
    args: *const RawValue,
    count: u32,
    result: *mut RawResult,
) -> i32 {
    // SAFETY: the gate enters this handler only for a function's row.
    unsafe {
        let caller = Caller::new(context);
        with_call(context, (args, count), result, &mut |_, row, args, out| {
            let invocation = Invocation {
                callback: row.callback(),
                purpose: Purpose::Call,
                args,
                result: row.shape().result(),
                capacity: out.room(),
                is_deferred: row.shape().is_deferred(),
            };
            caller.enter(&invocation, out)
        })
    }
}

/// Why a hook runs, and the tag of its result.
fn describe(hook: Hook, has_post_request: bool) -> (Purpose, u32) {
    let purpose = match hook {
        Hook::Info => return (Purpose::Info, abi::ARRAY),
        Hook::Handover => return (Purpose::Handover, abi::TEXT),
        Hook::Startup | Hook::LocalStartup | Hook::Constructor | Hook::Configure => Purpose::Build,
        Hook::Shutdown | Hook::LocalShutdown => Purpose::Stop,
        Hook::RequestStartup => Purpose::OpenRequest,
        Hook::RequestShutdown | Hook::PostRequest => Purpose::CloseRequest {
            is_last: hook == Hook::PostRequest || !has_post_request,
        },
        Hook::Change => Purpose::Change,
        Hook::Health => Purpose::Health,
        Hook::Destructor => Purpose::Destroy,
    };
    (purpose, abi::NULL)
}

unsafe extern "C" fn callback(
    context: *const RawContext,
    args: *const RawValue,
    count: u32,
    result: *mut RawResult,
) -> i32 {
    // SAFETY: only `Gate::run` enters this handler, with whole values and a whole result.
    let (caller, callback, args, out) = unsafe {
        let caller = Caller::new(context);
        let callback = caller.thread().gate().entered();
        let args = Value::from_raw_parts(args, count);
        (caller, callback, args, Out::from_raw(result))
    };
    let records = caller.module().note().records();
    let Some(record) = records.with_callback(callback) else {
        return ErrorKind::NotFound as i32;
    };
    let (purpose, result) = match (record.tag, Hook::of(record.text)) {
        (Tag::Drain, _) => (Purpose::Drain, abi::NULL),
        (Tag::Hook, Some(hook)) => describe(hook, records.hook(Hook::PostRequest).is_some()),
        _ => (Purpose::Call, record.signature().result().tag()),
    };
    let is_closing = matches!(purpose, Purpose::Drain | Purpose::Destroy);
    if is_closing && rebuild::is_lost_for_good(caller.thread(), caller.frame().object()) {
        return 0;
    }
    let invocation = Invocation {
        callback,
        purpose,
        args,
        result,
        capacity: out.room(),
        is_deferred: matches!(purpose, Purpose::Drain | Purpose::Health)
            || purpose == Purpose::Call && record.signature().is_deferred(),
    };
    caller.enter(&invocation, out)
}

unsafe extern "C" fn listener(context: *const RawContext, event: *const RawEvent) -> i32 {
    // SAFETY: the gate passes a frame, and a whole event whose values are well formed.
    let (caller, notification) = unsafe {
        let event = &*event;
        let notification = Notification {
            tag: event.data.addr() as u8,
            id: event.id,
            ready: event.ready,
            status: event.status,
            topic: Value::from_raw(event.topic),
            value: Value::from_raw(event.value),
        };
        (Caller::new(context), notification)
    };
    caller.conclude(caller.backend().notify(&caller, &notification))
}

/// # Safety
/// `context` points to a whole frame of the gate.
unsafe fn lifecycle(context: *const RawContext, event: Lifecycle) -> i32 {
    // SAFETY: the caller's promise, and the backend gets it only while `occupy` marks the gate.
    let caller = unsafe { Caller::new(context) };
    let thread = caller.thread();
    let site = Site::new(backend::name_of(event), caller.frame().module());
    let record = &mut || {
        let outcome = thread
            .gate()
            .occupy(site, || caller.backend().lifecycle(&caller, event));
        caller.conclude(outcome)
    };
    if matches!(event, Lifecycle::Starting | Lifecycle::Started) {
        return timing::timed(thread, site, record);
    }
    // An end cannot fail, nor change the message of what led to it.
    thread
        .message()
        .aside(&mut || _ = timing::timed(thread, site, record));
    if event == Lifecycle::Stopped {
        caller.module().set_lost(false);
    }
    0
}
