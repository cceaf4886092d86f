//! The conversation between a host and the code of one module.
//!
//! The host *enters* callbacks, and the code says when each is *done*, in order. A running callback
//! may send a *request*. What the host enters while it serves that is *nested*, and runs at once.

use crate::wire;
use modreg::__backend::{
    Answer, ContextSnapshot, Invocation, Notification, ObjectSnapshot, Purpose, Request, Target,
    failure,
};
use modreg::{Error, Lifetime, Value};

wire!(enum Request<'a> {
    0 => Log { level, text },
    1 => Query { what },
    2 => Signature { token },
    3 => Call { target, args },
    4 => Bind { name },
    5 => Create { class, settings, lifetime },
    6 => Resource { class, lifetime },
    7 => Instance { name },
    8 => Access { object, class },
    9 => Release { object },
    10 => Timer { delay, period },
    11 => Subscribe { pattern },
    12 => Cancel { id },
    13 => Emit { topic, value },
    14 => Start { target, args, timeout },
    15 => Spawn,
    16 => Inbox { pattern },
    17 => Expect { id, will_fetch },
    18 => Fetch { id },
});
wire!(enum Target<'a> { 0 => Named { name }, 1 => Bound { token }, 2 => Method { object, name } });
wire!(enum Lifetime { 0 => Lasting, 1 => Request });
wire!(enum Purpose {
    0 => Call, 1 => Build, 2 => Change, 3 => Info, 4 => Handover, 5 => OpenRequest,
    6 => CloseRequest { is_last }, 7 => Drain, 8 => Destroy, 9 => Stop, 10 => Health,
});
wire!(struct Invocation<'a> { callback, purpose, args, result, capacity, is_deferred });
wire!(struct Notification<'a> { tag, id, ready, status, topic, value });
wire!(struct ContextSnapshot<'a> { flags, settings, object });
wire!(struct ObjectSnapshot<'a> { handle, state, name, settings });

/// All that a host can say.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FromHost<'a> {
    /// Before the first hook: the module's name, and the size and alignment of its states.
    Begin {
        name: &'a str,
        shared: (u32, u32),
        local: (u32, u32),
    },
    /// The module has started, so the listeners that the code keeps itself may run.
    Open,
    /// Runs a callback of the note, and gets a `Done`.
    Enter {
        mode: Mode,
        context: ContextSnapshot<'a>,
        invocation: Invocation<'a>,
        /// The job that the outcome is for, or zero.
        job: u64,
    },
    /// Runs a listener, and gets a `Done`.
    Notify {
        mode: Mode,
        context: ContextSnapshot<'a>,
        source: Source,
        notification: Notification<'a>,
    },
    /// Runs nothing. Its `Done` shows that all that was sent before it has run.
    Sync,
    /// Answers a `Request`.
    Reply {
        outcome: Outcome<'a>,
        /// What the service wrote to its buffer.
        result: Value<'a>,
        /// For a service that gives an object's addresses.
        object: Option<ObjectSnapshot<'a>>,
    },
    ObjectEnded {
        handle: u64,
    },
    JobEnded {
        id: u64,
    },
}

wire!(enum FromHost<'a> {
    0 => Begin { name, shared, local },
    1 => Open,
    2 => Enter { mode, context, invocation, job },
    3 => Notify { mode, context, source, notification },
    4 => Sync,
    5 => Reply { outcome, result, object },
    6 => ObjectEnded { handle },
    7 => JobEnded { id },
});

/// All that a module's code can say.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ToHost<'a> {
    /// The innermost callback has returned.
    Done {
        outcome: Outcome<'a>,
        /// The handler took its reply token, so a `Finish` follows.
        is_pending: bool,
    },
    /// Gets a `Reply`.
    Request {
        request: Request<'a>,
        /// The object of the callback that asks, or zero.
        owner: u64,
        has_listener: bool,
        /// The bytes that there are for the result.
        capacity: u32,
    },
    /// A listener that the code keeps itself is due. It gets a `Notify`.
    Ready { source: Source, id: u64, owner: u64 },
    /// The reply to a job. It gets a `JobEnded`.
    Finish { id: u64, outcome: Outcome<'a> },
    /// An inbox that the code keeps itself had no room for an event.
    EventLost,
}

wire!(enum ToHost<'a> {
    0 => Done { outcome, is_pending },
    1 => Request { request, owner, has_listener, capacity },
    2 => Ready { source, id, owner },
    3 => Finish { id, outcome },
    35 => EventLost,
});

/// What a listener hears. The code keeps the last three kinds itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// A timer, an event or the outcome of a call.
    Host,
    /// The cancellation of a job.
    Cancellation,
    Watch,
    Wake,
    /// The resumption of a job.
    Task,
}

wire!(enum Source { 0 => Host, 1 => Cancellation, 2 => Watch, 3 => Wake, 4 => Task });

/// How a callback is to be run.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Mode {
    /// It runs at once, inside the callback whose request is being served.
    pub is_nested: bool,
    /// It rebuilds a module or an instance, and the host does not wait to see it succeed.
    pub is_replayed: bool,
    /// It does not run if the last `request_startup` failed.
    pub in_request: bool,
    /// The listener's owner has ended.
    pub is_orphaned: bool,
}

wire!(struct Mode { is_nested, is_replayed, in_request, is_orphaned });

/// How a callback, a job or a service ended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Outcome<'a> {
    pub status: i32,
    /// The size of a result that did not fit, or else zero.
    pub needed: u32,
    /// The result or, with a status, the message if there is one.
    pub value: Value<'a>,
}

wire!(struct Outcome<'a> { status, needed, value });

impl<'a> Outcome<'a> {
    pub const NOTHING: Self = Self::of(Value::NULL);

    pub const fn of(value: Value<'a>) -> Self {
        Self {
            status: 0,
            needed: 0,
            value,
        }
    }

    pub fn failure(error: &'a Error) -> Self {
        Self {
            status: error.code(),
            needed: error.needed() as u32,
            value: error.message().into(),
        }
    }

    pub fn into_result(self) -> Result<Answer<'a>, Error> {
        let Self { value, needed, .. } = self;
        match self.status {
            0 => Ok(Answer { value, needed }),
            status => Err(failure(status, value.as_bytes())),
        }
    }
}
