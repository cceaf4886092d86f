//! The messages between a host and a runner. Not part of the interface: both are of one release.
//!
//! The host *enters* callbacks, and the runner says when each is *done*, in order. Meanwhile it may
//! *ask* for a service. While the host serves that, whatever it enters is *nested* and runs first.
#![allow(missing_docs)]

use crate::values::{Reader, Writer};
use core::mem::MaybeUninit;
use modreg::{Item, Value};

/// A runner of another version refuses to run.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");
/// The most bytes of the result of an isolated add-on's function, or of one that it calls.
pub const MAX_RESULT: usize = 64 << 10;
/// More than any function takes, so that the registry words the error.
pub const MAX_ARGS: usize = 32;

macro_rules! codes {
    ($(#[$doc:meta])* $name:ident { $($(#[$about:meta])* $variant:ident,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $name { $($(#[$about])* $variant,)* }

        impl $name {
            pub fn of(code: u32) -> Option<Self> {
                [$(Self::$variant),*].get(code as usize).copied()
            }
        }
    };
}

codes! {
    /// From the host. The first three get a `Done`.
    Order {
        /// Which add-on to open, and how to confine it.
        Setup,
        Enter,
        /// Runs a listener.
        Signal,
        /// To an `Ask`.
        Reply,
        /// The module's name and the sizes of its states, before its first hook.
        Begin,
        /// It has started, so its own listeners may run.
        Open,
        /// An object has ended.
        Forget,
        /// A job has ended.
        Over,
    }
}

codes! {
    /// From the runner.
    Kind {
        Done,
        Ask,
        /// One of the listeners that it keeps itself is due. It gets a `Signal`.
        Ready,
        /// The reply to a job. It gets an `Over`.
        Post,
    }
}

codes! {
    Service { Log, Query, Call, CallBound, CallMethod, Bind, Start, Create, Resource, Instance, Access, Release, Timer, Subscribe, Inbox, Cancel, Emit, Spawn, Expect, Fetch, }
}

codes! {
    /// What a `Signal` is for. The last three are those of a `Ready`.
    Cause { Listener, Job, Watch, Wake, Task, }
}

/// The bits of an `Enter` or a `Signal`.
pub mod bits {
    pub const NESTED: u32 = 1;
    /// It rebuilds a module or an object after a restart, and the host has not waited to see it succeed.
    pub const REBUILDS: u32 = 2;
    /// If it fails, so does all that is `IN_REQUEST` until the next.
    pub const OPENS_REQUEST: u32 = 4;
    pub const IN_REQUEST: u32 = 8;
    /// It is passed over in silence if what it closes was never built.
    pub const CLOSES: u32 = 16;
    pub const MAY_DEFER: u32 = 32;
    /// The listener's owner has ended.
    pub const ORPHANED: u32 = 64;
}

/// How a callback, a job or a service ended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Outcome<'a> {
    pub status: i32,
    /// The size of a result that did not fit, or else zero.
    pub needed: u32,
    /// With a status: the message, if there is one.
    pub value: Value<'a>,
}

impl<'a> Outcome<'a> {
    pub const NOTHING: Self = Self::of(Value::NULL);

    pub const fn of(value: Value<'a>) -> Self {
        Self {
            status: 0,
            needed: 0,
            value,
        }
    }

    pub fn failure(error: &'a modreg::Error) -> Self {
        Self {
            status: error.code(),
            needed: error.needed() as u32,
            value: error.message().into(),
        }
    }

    pub fn write(self, to: &mut Writer<'_>) {
        to.pair((self.status as u32, self.needed)).value(self.value);
    }

    pub fn read(from: &mut Reader<'a>) -> Option<Self> {
        let (status, needed) = from.pair()?;
        Some(Self {
            status: status as i32,
            needed,
            value: from.value()?,
        })
    }
}

/// A request for a service. Each uses the fields that it needs.
#[derive(Clone, Debug, PartialEq)]
pub struct Ask<'a> {
    pub service: Service,
    /// That of the callback that asks, or zero.
    pub object: u64,
    pub numbers: [u64; 2],
    pub name: &'a [u8],
    pub args: heapless::Vec<Value<'a>, MAX_ARGS>,
}

/// All that a runner can say.
#[derive(Clone, Debug, PartialEq)]
#[allow(clippy::large_enum_variant, reason = "there is no heap to box it in")]
pub enum Message<'a> {
    /// With `is_pending`, the handler took its reply token.
    Done {
        outcome: Outcome<'a>,
        is_pending: bool,
    },
    Ask(Ask<'a>),
    Ready {
        cause: Cause,
        id: u64,
        object: u64,
    },
    Post {
        id: u64,
        outcome: Outcome<'a>,
    },
}

impl<'a> Message<'a> {
    pub fn kind(&self) -> Kind {
        match self {
            Self::Done { .. } => Kind::Done,
            Self::Ask(_) => Kind::Ask,
            Self::Ready { .. } => Kind::Ready,
            Self::Post { .. } => Kind::Post,
        }
    }

    pub fn write(&self, to: &mut Writer<'_>) {
        match *self {
            Self::Done {
                outcome,
                is_pending,
            } => outcome.write(to.number(is_pending.into())),
            Self::Ask(Ask {
                service,
                object,
                numbers: [first, second],
                name,
                ref args,
            }) => {
                to.number(service as u64)
                    .number(object)
                    .number(first)
                    .number(second)
                    .text(name)
                    .list(args.iter().copied());
            }
            Self::Ready { cause, id, object } => {
                _ = to.number(cause as u64).number(id).number(object)
            }
            Self::Post { id, outcome } => outcome.write(to.number(id)),
        }
    }

    /// `None` if it is malformed in any way.
    pub fn read(
        bytes: &'a [u8],
        room: &'a mut [MaybeUninit<Item<'static>>],
        translate: &'a dyn Fn(u64) -> u64,
    ) -> Option<Self> {
        let (kind, mut from) = Reader::new(bytes, room, translate)?;
        let first = from.number()?;
        let message = match Kind::of(kind.into())? {
            Kind::Done => Self::Done {
                is_pending: first != 0,
                outcome: Outcome::read(&mut from)?,
            },
            Kind::Post => Self::Post {
                id: first,
                outcome: Outcome::read(&mut from)?,
            },
            Kind::Ready => Self::Ready {
                cause: Cause::of(first.try_into().ok()?)?,
                id: from.number()?,
                object: from.number()?,
            },
            Kind::Ask => {
                let (service, object, numbers) = (
                    Service::of(first.try_into().ok()?)?,
                    from.number()?,
                    [from.number()?, from.number()?],
                );
                let mut ask = Ask {
                    service,
                    object,
                    numbers,
                    name: from.text()?,
                    args: heapless::Vec::new(),
                };
                from.list(&mut |value| ask.args.push(value).ok())?;
                Self::Ask(ask)
            }
        };
        from.end().map(|()| message)
    }
}
