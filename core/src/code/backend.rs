//! Code that is not called through a pointer, and the [`Backend`] that stands for it.
//!
//! The registry keeps the module's row, settings, objects, listeners and pending calls, as for any
//! module. The backend carries each callback to the code, and the code's requests back.
//!
//! Unsafe: a backend is lent without its lifetime, for as long as its source's token is held.
#![allow(unsafe_code, missing_docs)]

use crate::declare::abi::{Handler, RawContext};
use crate::declare::value::Value;
use crate::error::Error;
use crate::memory::erased::Erased;

/// Stands for the code of one module. Only the registry's thread calls it, and may do so again from
/// inside any request that the backend relays.
pub trait Backend {
    /// Asked once, when the module is opened.
    fn capabilities(&self) -> &'static Capabilities;

    /// Runs a callback of the note. Its result goes to `deliver`, unless the backend takes the
    /// call's reply token and finishes it later.
    fn enter(
        &self,
        caller: &Caller,
        invocation: &Invocation<'_>,
        deliver: Deliver<'_>,
    ) -> Result<(), Error>;

    /// Runs a listener from [`Caller::listener`]. `ErrorKind::Waiting` says that there is no room
    /// for an event, and fails its `emit`.
    fn notify(&self, caller: &Caller, notification: &Notification<'_>) -> Result<(), Error>;

    fn lifecycle(&self, caller: &Caller, event: Lifecycle) -> Result<(), Error>;

    fn status(&self) -> BackendStatus;

    /// Shows `visit` each line of configuration that would have allowed what the code was denied.
    fn each_denial(&self, _visit: &mut dyn FnMut(&str)) {}
}

/// How a backend's module differs from one that is called through a pointer.
pub struct Capabilities {
    /// Follows "NAME is" in messages.
    pub description: &'static str,
    /// Any function may finish later, so a loop that must go on starts it rather than call it.
    pub answers_later: bool,
    /// Events that the module has yet to fetch may take the last eighth of the arena.
    pub may_fill_arena: bool,
}

impl Capabilities {
    pub(crate) const NATIVE: Self = Self {
        description: "native",
        answers_later: false,
        may_fill_arena: true,
    };
}

/// How the code behind a backend fares.
#[derive(Clone, Debug, Default)]
pub struct BackendStatus {
    /// The system's id for what runs the code, unless that waits for a restart.
    pub id: Option<u32>,
    /// How often the code was started again since the module's start.
    pub restarts: u32,
    /// Why the code last ended, if it has.
    pub last_failure: Option<Error>,
    /// The code has failed too often, and [`Registry::tend`](crate::Registry::tend) will quarantine it.
    pub has_given_up: bool,
}

/// A step in the life of the caller's module or object. Those that end something cannot fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lifecycle {
    /// Before the first hook of a start.
    Starting,
    /// After the last hook of a start.
    Started,
    /// [`Caller::replay`] has entered the hooks that build the module or instance. The backend
    /// calls [`Caller::confirm_rebuilt`] once they have run.
    Replayed,
    /// Before the module's pending calls are cancelled. The module may not have started.
    Stopping,
    /// After the module's last hook. The module may not have started.
    Stopped,
    /// After the object's last hook.
    ObjectEnded,
}

/// Why a callback runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// A function or a method.
    Call,
    /// `startup`, `local_startup`, `constructor` or `configure`.
    Build,
    Change,
    Info,
    Handover,
    /// The `health` hook. It is always started, as a deferred call is.
    Health,
    OpenRequest,
    CloseRequest {
        is_last: bool,
    },
    Drain,
    Destroy,
    /// `local_shutdown` or `shutdown`.
    Stop,
}

/// One run of a callback.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Invocation<'a> {
    /// The callback's index in the note.
    pub callback: u16,
    pub purpose: Purpose,
    pub args: &'a [Value<'a>],
    /// The declared tag of the result.
    pub result: u32,
    /// The bytes that there are for the result.
    pub capacity: u32,
    /// The callback itself may take a reply token.
    pub is_deferred: bool,
}

/// A callback's result. If that did not fit, `value` is null and `needed` is its size.
#[derive(Clone, Copy)]
pub struct Answer<'a> {
    pub value: Value<'a>,
    pub needed: u32,
}

pub type Deliver<'d> = &'d mut dyn FnMut(Answer<'_>);

/// One run of a listener, with the fields of `modreg_event`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Notification<'a> {
    /// What the backend passed to [`Caller::listener`].
    pub tag: u8,
    pub id: u64,
    pub ready: u32,
    pub status: i32,
    pub topic: Value<'a>,
    pub value: Value<'a>,
}

/// A module's `modreg_context` without its addresses.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ContextSnapshot<'a> {
    pub flags: u32,
    pub settings: &'a [Value<'a>],
    pub object: Option<ObjectSnapshot<'a>>,
}

/// A `modreg_object` without its addresses.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ObjectSnapshot<'a> {
    pub handle: u64,
    /// Size and alignment.
    pub state: (u32, u32),
    pub name: &'a str,
    pub settings: &'a [Value<'a>],
}

/// The registry, as the callback that is running sees it. It implements `Services`.
pub struct Caller(*const RawContext);

impl Caller {
    /// # Safety
    /// `context` points to a whole frame of the gate, which outlasts the result. The gate is busy
    /// whenever the result is used.
    pub(crate) unsafe fn new(context: *const RawContext) -> Self {
        Self(context)
    }

    pub(crate) fn context(&self) -> *const RawContext {
        self.0
    }
}

/// The engine's ways into a backend. It reaches them only through here, so a host that makes no
/// backend links none of them.
pub(crate) struct Handlers {
    /// For the rows of the module's functions.
    pub(crate) function: Handler,
    /// For every other callback.
    pub(crate) callback: Handler,
    /// Takes a frame that is not running, and gives a status.
    pub(crate) lifecycle: unsafe fn(*const RawContext, Lifecycle) -> i32,
}

/// A backend, as its source lends it.
#[derive(Clone, Copy)]
pub struct BackendRef {
    pub(crate) handlers: &'static Handlers,
    pub(crate) capabilities: &'static Capabilities,
    pub(crate) backend: Erased<dyn Backend>,
}
