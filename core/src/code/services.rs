//! The services of `modreg.h` as one Rust interface. The header documents each contract.
//!
//! `host/thunks.rs` turns an implementation into the C table that modules call.
//!
//! Unsafe: whoever adopts a context vouches for it.
#![allow(unsafe_code, missing_docs)]

use super::reaction::Callback;
use crate::declare::abi::{RawContext, RawObject, RawReply, RawValue, RawWake};
use crate::declare::handle::{Handle, Lifetime};
use crate::declare::out::Out;
use crate::declare::value::{Item, Value};
use core::ffi::c_void;

/// The error is a status other than zero. The implementation keeps its message for `last_error`.
pub type Status<T = ()> = Result<T, i32>;

/// What a call is for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Target<'a> {
    /// `module.function` or `instance.method`.
    Named {
        name: &'a str,
    },
    /// A token from [`Request::Bind`].
    Bound {
        token: u64,
    },
    Method {
        object: Handle,
        name: &'a str,
    },
}

/// A service that takes and gives only values, so that code which runs elsewhere can ask for it.
///
/// Ids, tokens and handles are answered as integers.
#[derive(Clone, Copy, Debug, PartialEq)]
#[rustfmt::skip]
pub enum Request<'a> {
    Log { level: u32, text: &'a [u8] },
    Query { what: u32 },
    Signature { token: u64 },
    /// Writes the result to `out`.
    Call { target: Target<'a>, args: &'a [Value<'a>] },
    Bind { name: &'a str },
    Create { class: &'a str, settings: &'a [Item<'a>], lifetime: Lifetime },
    Resource { class: &'a str, lifetime: Lifetime },
    Instance { name: &'a str },
    Access { object: Handle, class: &'a str },
    Release { object: Handle },
    Timer { delay: u64, period: u64 },
    Subscribe { pattern: &'a str },
    Cancel { id: u64 },
    Emit { topic: &'a str, value: Value<'a> },
    Start { target: Target<'a>, args: &'a [Value<'a>], timeout: u64 },
    /// Begins a task whose state the asker keeps.
    Spawn,
    Inbox { pattern: &'a str },
    Expect { id: u64, will_fetch: bool },
    /// Writes the result to `out`, and answers with the topic, which lies there too.
    Fetch { id: u64 },
}

/// The two ways for a callback to begin a job.
#[derive(Clone, Copy, PartialEq)]
pub enum JobKind {
    /// The running call finishes later.
    Deferred,
    Task,
}

/// Makes a job's listener, given the address of the job's state.
pub type JobListener<'a> = &'a dyn Fn(*mut c_void) -> Option<Callback>;

/// What one running callback can ask of its host.
///
/// Every method but `serve` deals in addresses or descriptors, so it is served where the code runs.
pub trait Services {
    /// # Safety
    /// This implementation gave `context` to a callback, which outlasts the result.
    unsafe fn from_context(context: *const RawContext) -> Self;

    /// `listener` is for `Timer`, `Subscribe`, `Spawn` and `Expect`.
    fn serve<'a>(
        &'a self,
        request: Request<'_>,
        listener: Option<Callback>,
        out: &mut Out<'a>,
    ) -> Status<Value<'a>>;

    /// Keeps the message that goes with a status.
    fn fail(&self, status: i32, message: &[u8]);
    /// The last failure's message, which is valid until the next service.
    fn last_error(&self) -> RawValue;
    /// The addresses of an object that `Resource` or `Access` has just answered with.
    fn object(&self, handle: u64) -> Status<RawObject>;

    fn watch(&self, fd: i32, interest: u32, listener: Callback) -> Status<u64>;
    fn wake(&self, listener: Callback) -> Status<(u64, RawWake)>;

    /// `state` is a size and an alignment.
    fn begin_job(
        &self,
        kind: JobKind,
        state: (u32, u32),
        listener: JobListener<'_>,
    ) -> Status<RawReply>;
    fn resume(&self, id: u64, when: u32);
    fn finish(&self, id: u64, status: i32, value: Value<'_>) -> Status;

    fn install(&self, target: &str, name: &str) -> Status;
    fn call_next(&self, args: &[Value<'_>], out: &mut Out<'_>) -> Status;
}
