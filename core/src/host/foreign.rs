//! Modules that are not built-ins in Rust, and the services that a firmware links only on demand.
//!
//! A firmware whose modules are all in Rust, and never call each other, has no use for `call`, `bind`,
//! `call_bound` and `copy`.
//!
//! Whether a firmware has a built-in in C is known only to the linker, so a flag of `linked.rs`
//! cannot tell. The code that admits such a module stores a pointer to the services instead, and
//! the linker drops both together.
//!
//! Unsafe: passes on what a module or a host vouches for.
#![allow(unsafe_code)]

use super::thunks::{Thunks, query_without_signature};
use crate::code::backend::Caller;
use crate::code::entry::{self, Entry, Indexed, Unindexed};
use crate::declare::abi::{Host, RawContext, RawEntry, RawResult, RawValue};
use crate::error::ErrorKind;
use crate::fault::Outcome;
use crate::linked;
use crate::memory::arena::Allocator;
use core::sync::atomic::{AtomicPtr, Ordering::Relaxed};

const IS_ON_DEMAND: bool = cfg!(target_os = "none");
const DIRECT: &Host = &Thunks::<Caller>::HOST;
/// Null, or [`DIRECT`].
static LINKED: AtomicPtr<Host> = AtomicPtr::new(core::ptr::null_mut());

/// The table that modules get, without the optional parts.
pub(super) const HOST: Host = match IS_ON_DEMAND {
    true => Host {
        copy,
        call,
        bind,
        call_bound,
        query,
        ..Thunks::<Caller>::HOST
    },
    false => Thunks::<Caller>::HOST,
};

/// Call this before admitting code that may use any service.
pub(super) fn link_services() {
    if IS_ON_DEMAND {
        // Otherwise the optimiser makes a flag of the pointer, and names the table where that is read.
        let table = core::hint::black_box(DIRECT);
        LINKED.store(core::ptr::from_ref(table).cast_mut(), Relaxed);
    }
}

/// `None` in a firmware whose modules are all built-ins in Rust.
fn services() -> Option<&'static Host> {
    // SAFETY: the pointer is null, or came from a `&'static Host`.
    unsafe { LINKED.load(Relaxed).as_ref() }
}

macro_rules! on_demand {
    ($($flag:ident: fn $name:ident($($arg:ident: $type:ty),*);)*) => {$(
        unsafe extern "C" fn $name(context: *const RawContext, $($arg: $type),*) -> i32 {
            // Naming the table, and not one function of it, would link all the others too.
            let direct = linked::$flag.guard(Some(const { DIRECT.$name }));
            let Some(serve) = direct.or(services().map(|table| table.$name)) else {
                return ErrorKind::Unsupported as i32;
            };
            // SAFETY: the module keeps the contract of this service.
            unsafe { serve(context, $($arg),*) }
        }
    )*};
}

on_demand! {
    MODULE_CALLS: fn call(name: *const u8, length: u32, args: *const RawValue, count: u32, result: *mut RawResult);
    BOUND_CALLS: fn bind(name: *const u8, length: u32, token: *mut u64);
    BOUND_CALLS: fn call_bound(token: u64, args: *const RawValue, count: u32, result: *mut RawResult);
}

/// Only a module that binds functions asks for a signature.
unsafe extern "C" fn query(context: *const RawContext, what: u32, answer: *mut RawValue) -> i32 {
    let direct = linked::BOUND_CALLS.guard(Some(const { DIRECT.query }));
    let serve = direct.or(services().map(|host| host.query));
    // SAFETY: the module keeps the contract of this service.
    unsafe { serve.unwrap_or(query_without_signature::<Caller>)(context, what, answer) }
}

/// A module in Rust asks for this only to hold a descriptor, and a firmware has none.
unsafe extern "C" fn copy(value: *const RawValue, result: *mut RawResult) {
    if let Some(host) = services() {
        // SAFETY: the module keeps the contract of this service.
        unsafe { (host.copy)(value, result) }
    }
}

/// The [`Indexer`](entry::Indexer) of every entry that needs one.
///
/// # Safety
/// As for [`entry::index_entry`].
pub(super) unsafe fn index<'a>(
    module: Unindexed<'a>,
    allocator: Allocator<'_>,
) -> Outcome<'a, Indexed<'a>> {
    link_services();
    // SAFETY: the caller's promise.
    unsafe { entry::index_entry(module, allocator) }
}

impl<'a> Entry<'a> {
    /// Adopts a table from C. The registry checks its fields.
    ///
    /// # Safety
    /// `raw` is null, or points to as many bytes as its `size` says. Its pointers are null or valid
    /// for `'a` and until its module has stopped, and its callbacks keep the contracts of `modreg.h`.
    pub const unsafe fn from_raw(raw: *const RawEntry) -> Self {
        Self::unindexed(Unindexed::Code(raw), index)
    }

    /// A module that has a note and no code, to judge an image offline.
    pub const fn unrun(note: &'a [u8]) -> Self {
        Self::unindexed(Unindexed::Unrun(note), index)
    }
}
