//! The handlers and the listener of an isolated add-on, each a thunk into its proxy.
//! Not part of the interface.
//!
//! Unsafe: each adopts what the gate passes. Only an image that holds a `P` gives them out.
#![allow(unsafe_code, missing_docs)]

use super::caller::{Caller, Cx};
use super::guest::{Answer, Ear, Guest};
use crate::code::proxy::{Handlers, Milestone, RawProxy, Standing};
use crate::code::reaction::Callback;
use crate::declare::abi::{self, RawEvent, RawResult, RawValue};
use crate::declare::out::Out;
use crate::declare::record::{Hook, Tag};
use crate::declare::signature::{ANY, MAX_PARAMS, is_scalar, noun};
use crate::declare::value::Value;
use crate::engine::tables::modules::corrupt;
use crate::error::{Error, ErrorKind};
use crate::fault::fault;

/// Why a callback runs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// A function or a method.
    Call,
    /// `startup`, `local_startup`, `constructor` or `configure`.
    Build,
    Change,
    Info,
    Handover,
    OpenRequest,
    CloseRequest {
        is_last: bool,
    },
    Drain,
    Destroy,
    /// `local_shutdown` or `shutdown`.
    Stop,
}

/// One run of a callback of the note.
#[derive(Clone, Copy)]
pub struct Entrance<'a> {
    pub callback: u16,
    pub purpose: Purpose,
    pub args: &'a [Value<'a>],
    /// The tag of its result, and the bytes that there are for it.
    pub declared: u32,
    pub capacity: u32,
    /// It may take a reply token.
    pub is_deferred: bool,
}

/// What a listener hears.
#[derive(Clone, Copy)]
pub struct Signal<'a> {
    pub ear: Ear,
    pub id: u64,
    pub ready: u32,
    pub status: i32,
    pub topic: Value<'a>,
    pub value: Value<'a>,
}

/// Stands in for the code of an add-on that runs in another process.
pub trait Proxy: Standing + 'static {
    /// Gives the result to `answer`, if there is one and the call is not a job's.
    fn enter(
        &self,
        guest: Guest<'_>,
        entrance: Entrance<'_>,
        answer: &mut dyn FnMut(Answer<'_>),
    ) -> Result<(), Error>;
    fn hear(&self, guest: Guest<'_>, signal: Signal<'_>) -> Result<(), Error>;
    fn reach(&self, guest: Guest<'_>, milestone: Milestone) -> Result<(), Error>;
}

/// What a source gives for `proxy`.
///
/// # Safety
/// It stays where it is until the source's token has been released.
pub unsafe fn raw_proxy<P: Proxy>(proxy: &P) -> RawProxy {
    // SAFETY: the caller's promise, and these handlers expect a `P`.
    unsafe {
        RawProxy::with(
            &const {
                Handlers {
                    function: function::<P>,
                    callback: callback::<P>,
                }
            },
            core::ptr::from_ref(proxy),
        )
    }
}

const EARS: [Ear; 4] = [Ear::Channel, Ear::Clock, Ear::Listener, Ear::Job];

/// # Safety
/// The context is that of a running callback of a module whose image holds a `P`.
unsafe fn adopt<'a, P: Proxy>(context: Cx) -> (&'a P, Guest<'a>) {
    // SAFETY: the caller's promise. A listener gets the context of the module that added it, and
    // ends before that module's image is closed.
    unsafe {
        let Caller { thread, frame, .. } = Caller::new(context);
        let ear = |ear: Ear| {
            Callback::new(
                listener::<P>,
                core::ptr::without_provenance_mut(ear as usize),
            )
        };
        let guest = Guest { thread, frame, ear };
        let raw = guest.module().image().proxy().unwrap_or_else(|| corrupt());
        (&*core::ptr::from_ref(raw.standing()).cast(), guest)
    }
}

fn status(guest: Guest<'_>, outcome: Result<(), Error>) -> i32 {
    let Err(error) = outcome else { return 0 };
    let (message, code) = (guest.thread.message(), error.code());
    match error.kind() {
        ErrorKind::TooDeep => message.take_back(error),
        _ => _ = message.tell(error),
    }
    code
}

/// Enters the proxy, and leaves its result in `out` if that is of the declared type.
fn enter<P: Proxy>(proxy: &P, guest: Guest<'_>, entrance: Entrance<'_>, out: &mut Out<'_>) -> i32 {
    let mut completion = Ok(());
    let outcome = proxy.enter(guest, entrance, &mut |Answer { value, needed }| {
        let (given, declared) = (value.raw().kind, entrance.declared);
        if needed > entrance.capacity && !is_scalar(declared) {
            out.claim(needed);
        } else if given == declared || declared == ANY {
            let copy = out.copy(value);
            out.set(copy);
        } else {
            completion = Err(fault!(
                Failed,
                "returned {}, but declares {}",
                noun(given),
                noun(declared)
            )
            .into());
        }
    });
    status(guest, outcome.and(completion))
}

unsafe extern "C" fn function<P: Proxy>(
    context: Cx,
    args: *const RawValue,
    count: u32,
    result: *mut RawResult,
) -> i32 {
    // SAFETY: this handler is only ever entered for a function's row, with checked arguments.
    unsafe {
        let (proxy, guest) = adopt::<P>(context);
        let (function, mut room) = (guest.thread.gate().called(), [Value::NULL; MAX_PARAMS]);
        let args = Caller::new(context).tagged(function, (args, count), &mut room);
        let (shape, callback) = (function.shape(), function.callback());
        Caller::with_out(shape.result(), result, &mut |out| {
            let entrance = Entrance {
                callback,
                purpose: Purpose::Call,
                args,
                declared: shape.result(),
                capacity: out.room(),
                is_deferred: shape.is_deferred(),
            };
            enter(proxy, guest, entrance, out)
        })
    }
}

unsafe extern "C" fn callback<P: Proxy>(
    context: Cx,
    args: *const RawValue,
    count: u32,
    result: *mut RawResult,
) -> i32 {
    // SAFETY: only `Gate::run` enters this handler, with whole values and a whole result.
    let ((proxy, guest), args, out) = unsafe {
        (
            adopt::<P>(context),
            Value::from_raw_parts(args, count),
            Out::from_raw(result),
        )
    };
    // SAFETY: as above.
    let callback = unsafe { guest.thread.gate().entered() };
    if let Some(milestone) = Milestone::of(callback) {
        return status(guest, proxy.reach(guest, milestone));
    }
    let records = guest.module().note().records();
    let Some(record) = records.with_callback(callback) else {
        return ErrorKind::NotFound as i32;
    };
    let (purpose, declared) = match (record.tag, Hook::of(record.text)) {
        (Tag::Drain, _) => (Purpose::Drain, abi::NULL),
        (Tag::Hook, Some(hook)) => match hook {
            Hook::Startup | Hook::LocalStartup | Hook::Constructor | Hook::Configure => {
                (Purpose::Build, abi::NULL)
            }
            Hook::Shutdown | Hook::LocalShutdown => (Purpose::Stop, abi::NULL),
            Hook::RequestStartup => (Purpose::OpenRequest, abi::NULL),
            Hook::RequestShutdown => (
                Purpose::CloseRequest {
                    is_last: records.hook(Hook::PostRequest).is_none(),
                },
                abi::NULL,
            ),
            Hook::PostRequest => (Purpose::CloseRequest { is_last: true }, abi::NULL),
            Hook::Info => (Purpose::Info, abi::ARRAY),
            Hook::Handover => (Purpose::Handover, abi::TEXT),
            Hook::Change => (Purpose::Change, abi::NULL),
            Hook::Destructor => (Purpose::Destroy, abi::NULL),
        },
        _ => (Purpose::Call, record.signature().result().tag()),
    };
    let is_deferred =
        purpose == Purpose::Drain || purpose == Purpose::Call && record.signature().is_deferred();
    enter(
        proxy,
        guest,
        Entrance {
            callback,
            purpose,
            args,
            declared,
            capacity: out.room(),
            is_deferred,
        },
        out,
    )
}

unsafe extern "C" fn listener<P: Proxy>(context: Cx, event: *const RawEvent) -> i32 {
    // SAFETY: the gate passes a long event, whose values are whole.
    let ((proxy, guest), signal) = unsafe {
        let event = &*event;
        let ear = EARS[event.data.addr() % EARS.len()];
        let [topic, value] = [event.topic, event.value].map(|raw| Value::from_raw(raw));
        (
            adopt::<P>(context),
            Signal {
                ear,
                id: event.id,
                ready: event.ready,
                status: event.status,
                topic,
                value,
            },
        )
    };
    status(guest, proxy.hear(guest, signal))
}
