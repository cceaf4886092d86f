//! The C ABI, field for field as in `include/modreg.h`, which documents each contract.
//!
//! Only code that bridges to another language or loads files needs this module.
#![allow(missing_docs)]

use core::cell::Cell;
use core::sync::atomic::{AtomicI32, AtomicPtr, AtomicU32};
use cty::{c_char, c_void};

pub const VERSION: u32 = 1;
pub const MAGIC: u32 = 0x4d52_4547;

/// A status that no handler may give. The call path uses it to mean that the thread has work waiting.
pub(crate) const RESERVED_STATUS: i32 = i32::MIN;

/// The status for a failure with this code: the code itself, unless that cannot be a failure's.
pub(crate) fn failure_status(code: i32) -> i32 {
    match code {
        0 | RESERVED_STATUS => crate::error::ErrorKind::Failed as i32,
        code => code,
    }
}

pub const NOTE_OWNER: &[u8; 7] = b"modreg\0";
pub const NOTE_MODULE: u32 = 1;
pub const NOTE_PROGRAM: u32 = 2;

pub const FLAG_THREADS: u32 = 1;
pub const FLAG_UNMAPPABLE: u32 = 2;

pub const NULL: u32 = 0;
pub const LONG: u32 = 1;
pub const DOUBLE: u32 = 2;
pub const BOOL: u32 = 3;
pub const TEXT: u32 = 4;
pub const ARRAY: u32 = 5;
pub const RESOURCE: u32 = 6;
pub const OBJECT: u32 = 7;
pub const DESCRIPTOR: u32 = 9;

pub const HAS_SHARED: u32 = 1;
pub const HAS_LOCAL: u32 = 2;
pub const HAS_OBJECT: u32 = 4;
pub const FOR_REQUEST: u32 = 1;

pub const QUERY_NAME: u32 = 1;
pub const QUERY_ORIGIN: u32 = 2;
pub const QUERY_ERROR: u32 = 3;
pub const QUERY_HANDOVER: u32 = 4;
pub const QUERY_HANDOVER_VERSION: u32 = 5;
pub const QUERY_NOW: u32 = 6;
pub const QUERY_FUNCTION: u32 = 7;
pub const QUERY_SIGNATURE: u32 = 8;
pub const QUERY_DATA_DIR: u32 = 9;
pub const QUERY_SHIPPED_DIR: u32 = 10;
pub const QUERY_FOUND_DATA_VERSION: u32 = 11;

/// Without an operating system there are no folders, so those queries are unknown and cost no flash.
#[inline(always)]
pub(crate) fn is_about_folders(query: u32) -> bool {
    cfg!(not(target_os = "none")) && matches!(query, QUERY_DATA_DIR..=QUERY_FOUND_DATA_VERSION)
}

/// Asks which program the registry is part of. Only Rust built-ins do, so `modreg.h` lacks it.
pub(crate) const QUERY_PROGRAM: u32 = 1 << 16;

pub const READABLE: u32 = 1;
pub const WRITABLE: u32 = 2;
pub const HANGUP: u32 = 4;
pub const RESUMED: u32 = 8;
pub const CANCELLED: u32 = 16;

pub const RESUME_NOW: u32 = 1;
pub const RESUME_ON_ALARM: u32 = 2;

#[repr(C)]
#[derive(Clone, Copy)]
pub union Payload {
    pub integer: i64,
    pub real: f64,
    pub text: *const u8,
    pub items: *const RawItem,
    pub handle: u64,
    pub held: *const RawHeld,
}

pub type Release = unsafe extern "C" fn(*const RawHeld, u32);

#[repr(C)]
pub struct RawHeld {
    pub fd: AtomicI32,
    pub generation: AtomicU32,
    /// A [`Release`].
    pub release: AtomicPtr<c_void>,
}

#[repr(C, align(8))]
#[derive(Clone, Copy)]
pub struct RawValue {
    pub kind: u32,
    pub length: u32,
    pub data: Payload,
}

impl RawValue {
    pub const NULL: Self = Self::scalar(NULL, 0);

    pub const fn scalar(kind: u32, integer: i64) -> Self {
        Self {
            kind,
            length: 0,
            data: Payload { integer },
        }
    }
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct RawItem {
    pub key: RawValue,
    pub value: RawValue,
}

#[repr(C)]
pub struct RawResult {
    pub value: RawValue,
    pub buffer: *mut u8,
    pub capacity: u32,
    pub used: u32,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct RawObject {
    pub handle: u64,
    pub state: *mut c_void,
    pub settings: *const RawValue,
    pub name: *const c_char,
}

/// The host rewrites these between calls, and while a callback waits in a service.
#[repr(C)]
#[derive(Clone)]
pub struct RawContext {
    pub host: *const Host,
    pub shared: Cell<*mut c_void>,
    pub local: Cell<*mut c_void>,
    pub settings: Cell<*const RawValue>,
    pub object: *const RawObject,
    pub flags: Cell<u32>,
}

/// An older host's event ends early, so a module reads it field by field, through its pointer.
#[repr(C)]
pub struct RawEvent {
    pub size: u32,
    pub ready: u32,
    pub id: u64,
    pub topic: RawValue,
    pub value: RawValue,
    pub data: *mut c_void,
    /// Aligns the fields below to 8. Only a host with [`CallServices`] has them.
    padding: [RawValue; 0],
    pub status: i32,
    pub result: *mut RawResult,
}

impl RawEvent {
    pub fn new(id: u64, ready: u32) -> Self {
        Self {
            size: size_of::<Self>() as u32,
            ready,
            id,
            topic: RawValue::NULL,
            value: RawValue::NULL,
            data: core::ptr::null_mut(),
            padding: [],
            status: 0,
            result: core::ptr::null_mut(),
        }
    }
}

#[repr(C)]
pub struct RawAlarm {
    pub ring: unsafe extern "C" fn(*const RawAlarm),
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct RawReply {
    pub id: u64,
    pub state: *mut c_void,
    pub alarm: *const RawAlarm,
    pub mailbox: *const c_void,
    pub post: unsafe extern "C" fn(*const c_void, u64, i32, *const RawValue) -> i32,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct RawWake {
    pub token: u64,
    pub bell: *const c_void,
    pub ring: Option<unsafe extern "C" fn(*const c_void, u64)>,
}

type Cx = *const RawContext;
type Args = *const RawValue;
type Out = *mut RawResult;
type Name = *const u8;

pub type Handler = unsafe extern "C" fn(Cx, Args, u32, Out) -> i32;
pub type Listener = unsafe extern "C" fn(Cx, *const RawEvent) -> i32;

/// An older host's table ends early, so a module reads it field by field, through its pointer.
#[repr(C)]
pub struct Host {
    pub size: u32,
    pub abi: u32,
    pub context_size: u32,
    pub object_size: u32,
    pub log: unsafe extern "C" fn(Cx, u32, Name, u32),
    pub fail: unsafe extern "C" fn(Cx, i32, Name, u32) -> i32,
    pub query: unsafe extern "C" fn(Cx, u32, *mut RawValue) -> i32,
    pub copy: unsafe extern "C" fn(Args, Out),
    pub call: unsafe extern "C" fn(Cx, Name, u32, Args, u32, Out) -> i32,
    pub bind: unsafe extern "C" fn(Cx, Name, u32, *mut u64) -> i32,
    pub call_bound: unsafe extern "C" fn(Cx, u64, Args, u32, Out) -> i32,
    pub overrides: Option<&'static OverrideServices>,
    pub objects: Option<&'static ObjectServices>,
    pub events: Option<&'static EventServices>,
    /// From here on, read a field only if `size` covers it.
    pub calls: Option<&'static CallServices>,
}

#[repr(C)]
pub struct CallServices {
    pub size: u32,
    pub defer: unsafe extern "C" fn(Cx, u32, u32, Option<Listener>, *mut RawReply) -> i32,
    pub spawn: unsafe extern "C" fn(Cx, u32, u32, Option<Listener>, *mut RawReply) -> i32,
    pub resume: unsafe extern "C" fn(Cx, u64, u32),
    pub finish: unsafe extern "C" fn(Cx, u64, i32, Args) -> i32,
    pub start: unsafe extern "C" fn(Cx, u64, Name, u32, Args, u32, u64, *mut u64) -> i32,
    pub inbox: unsafe extern "C" fn(Cx, Name, u32, *mut u64) -> i32,
    pub expect: unsafe extern "C" fn(Cx, u64, Option<Listener>, *mut c_void, bool) -> i32,
    pub fetch: unsafe extern "C" fn(Cx, u64, *mut RawValue, Out) -> i32,
}

#[repr(C)]
pub struct OverrideServices {
    pub size: u32,
    pub install: unsafe extern "C" fn(Cx, Name, u32, Name, u32) -> i32,
    pub call_next: Handler,
}

#[repr(C)]
pub struct ObjectServices {
    pub size: u32,
    pub create: unsafe extern "C" fn(Cx, Name, u32, *const RawItem, u32, u32, *mut u64) -> i32,
    pub resource: unsafe extern "C" fn(Cx, Name, u32, u32, *mut RawObject) -> i32,
    pub instance: unsafe extern "C" fn(Cx, Name, u32, *mut u64) -> i32,
    pub access: unsafe extern "C" fn(Cx, u64, Name, u32, *mut RawObject) -> i32,
    pub call_method: unsafe extern "C" fn(Cx, u64, Name, u32, Args, u32, Out) -> i32,
    pub release: unsafe extern "C" fn(Cx, u64) -> i32,
}

#[repr(C)]
pub struct EventServices {
    pub size: u32,
    pub timer: unsafe extern "C" fn(Cx, u64, u64, Listener, *mut c_void, *mut u64) -> i32,
    pub watch: unsafe extern "C" fn(Cx, i32, u32, Listener, *mut c_void, *mut u64) -> i32,
    pub wake: unsafe extern "C" fn(Cx, *mut RawWake, Listener, *mut c_void, *mut u64) -> i32,
    pub subscribe: unsafe extern "C" fn(Cx, Name, u32, Listener, *mut c_void, *mut u64) -> i32,
    pub cancel: unsafe extern "C" fn(Cx, u64),
    pub emit: unsafe extern "C" fn(Cx, Name, u32, Args) -> i32,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct RawEntry {
    pub magic: u32,
    pub size: u32,
    pub abi: u32,
    pub note_size: u32,
    pub note: *const u8,
    pub callbacks: *const Option<Handler>,
    pub callback_count: u32,
}
