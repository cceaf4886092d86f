//! A module registry for embedded systems, without `std` or a heap.
//!
//! A module is declared once with [`module!`], and is then linked in with [`builtin!`] or built into
//! a `.so` with [`addon!`]. A host keeps its modules in a [`Registry`], over [`Storage`](struct@Storage) of its own.
//!
//! ```
//! use modreg::{Registry, Storage};
//!
//! fn add(a: i64, b: i64) -> i64 {
//!     a.wrapping_add(b)
//! }
//!
//! modreg::module! {
//!     /// Does sums.
//!     pub Maths {
//!         name: "maths",
//!         version: "1.0.0",
//!         functions: { add(a, b) },
//!     }
//! }
//!
//! modreg::builtin!(Maths);
//!
//! let mut registry = Registry::new(modreg::storage!(Storage));
//! registry.add_builtins()?;
//! registry.start()?;
//!
//! let sum = registry.call("maths.add", &[2.into(), 40.into()], &mut [])?;
//! assert_eq!(sum.as_int(), Some(42));
//!
//! let add = registry.bind::<(i64, i64), i64>("maths.add")?;
//! assert_eq!(add.call((2, 40))?, 42);
//! # Ok::<(), modreg::Error>(())
//! ```
//!
//! | To | Start at |
//! | --- | --- |
//! | declare a module | [`module!`], with [`Parameter`] and [`Output`] for the types of its functions |
//! | log, call, set timers and emit events from a module | [`Setup`], and [`Context`] for its state |
//! | call another module with types | the callers that `modreg bind` writes, in [`typed`]; or [`Import`] |
//! | wait without blocking | an `async fn` that takes a [`Task`] |
//! | hand a module a pin, a bus or a mock | [`Registry::give`] |
//! | test a module | [`testing`] |
//! | host modules | [`Registry`], [`Storage`](struct@Storage) and [`Parts`] |
//! | call them | [`Session`], [`Value`] and [`Bound`]; `SendHandle` or [`Workers`] for other threads |
//! | port to another system | [`Platform`] and [`Source`] |
#![no_std]
#![deny(unsafe_code, missing_docs, clippy::undocumented_unsafe_blocks)]

#[cfg(feature = "alloc")]
extern crate alloc;
#[cfg(any(test, feature = "std"))]
extern crate std;

mod author;
mod callers;
mod cause;
mod code;
mod declare;
mod doorbell;
mod engine;
mod error;
mod fault;
mod folders;
mod host;
#[cfg(interned_wording)]
mod interned;
mod linked;
mod log;
mod mailbox;
#[doc(hidden)]
pub mod marks;
mod memory;
#[cfg(test)]
mod model;
mod monitor;
mod platform;
pub mod testing;
pub mod text;

#[cfg(feature = "std")]
pub use author::blocking::blocking;
#[cfg(feature = "std")]
pub use author::causes::AnyResult;
pub use author::context::{Context, Setup};
pub use author::convert::FromValue;
pub use author::deferred::TaskParameter;
pub use author::events::{Event, Ready, Wake};
pub use author::failure::{Failure, Result};
pub use author::field::{Field, TextField};
pub use author::folders::Dir;
pub use author::import::{Import, Passed};
pub use author::inbox::{Events, Started};
pub use author::output::{Bytes, List, Map, Output, Text, write_output};
pub use author::param::{Call, Parameter, Reply};
pub use author::runtime::running_builtin;
pub use author::scope::{Class, Module, Obj, Res, Resource, Scope};
#[cfg(feature = "serde")]
pub use author::structured::Serde;
pub use author::task::Task;
#[cfg(feature = "alloc")]
pub use callers::owned::OwnedValue;
#[cfg(all(feature = "std", unix))]
pub use callers::threads::{EventStream, HandleQueue, Pending, SendHandle};
pub use callers::typed;
pub use code::backend::BackendStatus;
pub use code::entry::Entry;
pub use code::source::{Candidate, Code, Opening, Query, Restriction, Source};
pub use declare::assignment::{Assignment, Rank};
pub use declare::dependency::{Dependency, Relation};
pub use declare::descriptor::{Descriptor, MAX_DESCRIPTORS};
pub use declare::extent::{MAX_RESULT, MAX_VALUE_BYTES, MAX_VALUE_DEPTH, MAX_VALUE_ITEMS};
pub use declare::handle::{Function, Handle, Lifetime, Subscription, Ticket};
pub use declare::note::{ClassInfo, Note};
pub use declare::outline::MAX_NOTE;
pub use declare::recipient::Recipient;
pub use declare::setting::{MAX_VALUE, Setting, SettingType, parse_bool, parse_int};
pub use declare::signature::{MAX_PARAMS, Param, Signature, Type};
pub use declare::state::{Observer, State};
pub use declare::topic::{MAX_TOPIC, Subscriber, check_topic, topic_matches};
pub use declare::value::{Item, Value, View};
pub use declare::{abi, version};
pub use doorbell::{Doorbell, MAX_WAKES};
pub use engine::change::changes::{Changes, Direction};
pub use engine::change::rollback::MAX_HANDOVER;
pub use engine::run::health::Health;
pub use engine::run::thread::MAX_DEPTH;
pub use engine::tables::config::{Config, ConfigWriter};
pub use engine::tables::jobs::{MAX_PENDING, MAX_QUEUED_EVENTS};
pub use error::{Error, ErrorKind};
pub use folders::{FolderUser, Folders};
pub use host::activity::Activity;
pub use host::bound::{Argument, Arguments, Bound, Returned};
pub use host::info::{InstanceInfo, ModuleInfo, Refusal, SettingInfo, Usage};
pub use host::parts::Parts;
pub use host::registry::Registry;
pub use host::session::Session;
pub use host::storage::{Storage, WorkerStorage};
pub use host::worker::{Worker, Workers};
pub use log::{Level, Log};
pub use mailbox::{Mailbox, Word};
pub use memory::block::Buffer;
pub use memory::capacities::{Capacities, MAX_EXT_NUM};
pub use memory::locker::{Locker, Owned};
pub use monitor::{Monitor, Running};
pub use platform::Platform;

/// The keys of a configuration that belong to the host: how to declare them, and the registry's own.
pub mod keys {
    pub use crate::declare::core_keys::*;
    pub use crate::declare::key::*;
    pub use crate::engine::tables::host_keys::HostKeys;
}

/// For code that runs elsewhere: backends, and other implementations of the services. Not part of
/// the interface.
#[doc(hidden)]
pub mod __backend {
    pub use crate::code::backend::*;
    pub use crate::code::entry::entry_parts;
    pub use crate::code::reaction::Callback;
    pub use crate::code::remote::Remote;
    pub use crate::code::services::*;
    pub use crate::declare::extent::Extent;
    pub use crate::declare::out::Out;
    pub use crate::host::backend_calls::{ObjectRelation, Share, failure};
    pub use crate::host::thunks::Thunks;

    /// Pages and descriptors that are borrowed from the platform.
    pub mod loans {
        pub use crate::memory::descriptors::{close_all, hold_result, release_all};
        #[cfg(target_os = "linux")]
        pub use crate::memory::loans::set_system;
        pub use crate::memory::loans::{SHARE, System, borrow, is_scarce, repay, weight};
    }
}

/// What the macros expand to. Not part of the interface.
#[doc(hidden)]
pub mod __private {
    pub use crate::author::layout::*;
    #[cfg(feature = "defmt")]
    pub use crate::author::logging::with_defmt as logging;
    pub use crate::author::runtime::*;
    pub use crate::author::thunk::*;
    pub use crate::code::entry::Builtin;
    pub use crate::code::reaction::{
        EventFunction, ForeignRecipient, ForeignSubscriber, OutcomeFunction,
    };
    pub use crate::declare::index::row_count;
    pub use crate::declare::record::Row;
    pub use crate::declare::value::lie_in;
    pub use crate::fault::Subject;
    pub use crate::host::bound::RawBound;
    pub use crate::host::builtins::BuiltinSlot;
    pub use crate::memory::once::TakeOnce;
    pub use crate::text::equal;
    #[cfg(feature = "defmt")]
    pub use defmt;
}
