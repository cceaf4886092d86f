//! A module registry for embedded systems, without `std` or a heap.
//!
//! A module is declared once with [`module!`], and is then linked in with [`builtin!`] or built into
//! a `.so` with [`addon!`]. A host keeps its modules in a [`Registry`], over [`Storage`] of its own.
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
//! let mut storage: Storage = Storage::new();
//! let mut registry = Registry::new(&mut storage);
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
//! | test a module | [`testing`] |
//! | host modules | [`Registry`], [`Storage`] and [`Parts`] |
//! | call them | [`Session`], [`Value`] and [`Bound`]; [`Workers`] for other threads |
//! | port to another system | [`Platform`] and [`Source`] |
#![no_std]
#![deny(unsafe_code, missing_docs, clippy::undocumented_unsafe_blocks)]

pub mod abi;
mod arena;
mod author;
mod bound;
mod config;
mod engine;
mod entry;
mod error;
mod info;
mod log;
mod note;
mod parts;
mod platform;
mod registry;
mod session;
mod setting;
mod signature;
mod source;
mod storage;
pub mod testing;
pub mod text;
mod value;
pub mod version;
mod worker;

pub use arena::Buffer;
pub use author::context::{Class, Context, Failure, Module, Resource, Result, Scope, Setup};
pub use author::events::{Event, Ready, Wake};
pub use author::field::{Field, TextField};
pub use author::output::{Bytes, List, Map, Output, Text, write_output};
pub use author::param::{Call, Obj, Parameter, Reply, Res};
pub use author::runtime::running_builtin;
pub use bound::{Argument, Arguments, Bound, Returned};
pub use config::{Assignment, Config, ConfigWriter, HOST_KEYS, Rank};
pub use engine::call::MAX_DEPTH;
pub use engine::events::{MAX_TOPIC, check_topic, topic_matches};
pub use engine::reload::MAX_HANDOVER;
pub use entry::Entry;
pub use error::{Error, ErrorKind};
pub use info::{Activity, InstanceInfo, ModuleInfo, Running, SettingInfo, Usage};
pub use log::{Level, Log};
pub use note::{ClassInfo, Dependency, MAX_NOTE, Note, Relation};
pub use parts::Parts;
pub use platform::{Doorbell, MAX_WAKES, Platform};
pub use registry::{Observer, Registry, State, Subscriber, Subscription};
pub use session::{Function, Lifetime, Session};
pub use setting::{MAX_VALUE, Setting, SettingType, parse_bool, parse_int};
pub use signature::{MAX_PARAMS, Param, Signature, Type};
pub use source::{Candidate, Code, Opening, Query, Source};
pub use storage::{Capacities, MAX_EXT_NUM, Storage, WorkerStorage};
pub use value::{Handle, Item, Value, View};
pub use worker::{Worker, Workers};

/// What the macros expand to. Not part of the interface.
#[doc(hidden)]
pub mod __private {
    pub use crate::author::layout::*;
    pub use crate::author::runtime::*;
    pub use crate::author::thunk::*;
    pub use crate::bound::RawBound;
    pub use crate::entry::Slot;
}
