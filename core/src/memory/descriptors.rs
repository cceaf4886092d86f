//! The descriptors in results.
//!
//! A result is `Copy` and lies in its caller's buffer, so it cannot own a descriptor. This table holds
//! a duplicate of each, which the result names by a record and its generation. The engine closes
//! what a thread holds whenever that thread is between calls. So no path has to give one back.
//!
//! Unsafe: rewrites the values of a result, and closes descriptors. Only the thread that a slot
//! names changes that slot.
#![allow(unsafe_code)]

use super::loans::{System, system, update};
use crate::declare::abi::{self, RawHeld, RawValue};
use crate::declare::descriptor::{Descriptor, IS_HOSTED};
use crate::declare::out::Out;
use crate::declare::value::Value;
use crate::fault::{Outcome, fault};
use core::sync::atomic::{
    AtomicBool, AtomicI32, AtomicPtr, AtomicU32, AtomicUsize, Ordering::SeqCst,
};

const MAX_HELD: usize = 256;

#[repr(C)]
struct Slot {
    /// First, so that a value's pointer leads back here. Its generation is odd while it is in use.
    record: RawHeld,
    /// Zero while it is free.
    thread: AtomicUsize,
    /// It is in a result that has gone to the host.
    is_hosts: AtomicBool,
}

static SLOTS: [Slot; MAX_HELD] = [const {
    Slot {
        record: RawHeld {
            fd: AtomicI32::new(0),
            generation: AtomicU32::new(0),
            release: AtomicPtr::new(core::ptr::null_mut()),
        },
        thread: AtomicUsize::new(0),
        is_hosts: AtomicBool::new(false),
    }
}; MAX_HELD];
static COUNT: AtomicUsize = AtomicUsize::new(0);

impl Slot {
    /// The slot of a record, which may be that of another copy of this crate.
    fn of(record: *const RawHeld) -> Option<&'static Self> {
        SLOTS.get(record.addr().checked_sub(SLOTS.as_ptr().addr())? / size_of::<Self>())
    }

    fn next_generation(&self) -> u32 {
        let generation = self.record.generation.load(SeqCst).wrapping_add(1);
        self.record.generation.store(generation, SeqCst);
        generation
    }

    /// The slot is this thread's.
    fn close(&self, system: &dyn System) {
        self.next_generation();
        // SAFETY: `hold` made the descriptor, and every value that names it is stale now.
        unsafe { system.close(self.record.fd.load(SeqCst)) };
        self.thread.store(0, SeqCst);
        update(&COUNT, |count| Some(count - 1));
    }
}

extern "C" fn release(record: *const RawHeld, generation: u32) {
    if let Some((system, slot)) = system().zip(Slot::of(record))
        && slot.thread.load(SeqCst) == system.thread()
        && slot.record.generation.load(SeqCst) == generation
    {
        slot.close(system);
    }
}

/// A new descriptor for the same file, which the caller must close.
pub(super) fn duplicate(descriptor: Descriptor<'_>) -> Option<i32> {
    // SAFETY: a descriptor that has a number is open.
    unsafe { system()?.duplicate(descriptor.number()?) }
}

/// Holds a duplicate for this thread.
fn hold(lent: Descriptor<'_>) -> Option<Descriptor<'static>> {
    let system = system()?;
    let thread = system.thread();
    let claim = |slot: &&Slot| update(&slot.thread, |old| (old == 0).then_some(thread)).is_some();
    let slot = SLOTS.iter().find(claim)?;
    let Some(fd) = duplicate(lent) else {
        slot.thread.store(0, SeqCst);
        return None;
    };
    update(&COUNT, |count| Some(count + 1));
    slot.is_hosts.store(false, SeqCst);
    slot.record.fd.store(fd, SeqCst);
    slot.record
        .release
        .store(release as abi::Release as *mut _, SeqCst);
    Some(Descriptor::held(&slot.record, slot.next_generation()))
}

/// Puts what `change` gives in the place of each descriptor of a value. Items that lie in
/// `memory` are written through that pointer, since the value's own may have come from a shared reference.
///
/// # Safety
/// The value is well formed. It is writable and not borrowed wherever `change` gives a new one.
pub(super) unsafe fn rewrite(
    value: *mut RawValue,
    memory: *mut [u8],
    change: &mut dyn FnMut(Descriptor<'_>) -> Option<Descriptor<'static>>,
) {
    // SAFETY: the caller's promise, and an item is two values.
    unsafe {
        let raw = value.read();
        if raw.kind == abi::ARRAY {
            let mut first = raw.data.items.cast::<RawValue>().cast_mut();
            if first.addr().wrapping_sub(memory.addr()) < memory.len() {
                first = memory.cast::<RawValue>().with_addr(first.addr());
            }
            (0..2 * raw.length as usize).for_each(|at| rewrite(first.add(at), memory, change));
        } else if raw.kind == abi::DESCRIPTOR
            && let Some(new) = change(Descriptor::from_raw(raw))
        {
            value.write(new.raw());
        }
    }
}

/// Makes a result that fits its buffer independent of whoever lent its descriptors.
///
/// If that fails, the result has one that is lost, and a second attempt fails too.
pub(crate) fn hold_all(out: &mut Out<'_>) -> Outcome<'static> {
    if out.overflowed() {
        return Ok(());
    }
    let mut has_failed = false;
    let change = &mut |descriptor: Descriptor<'_>| {
        descriptor.record().is_none().then(|| {
            let held = hold(descriptor);
            has_failed |= held.is_none();
            held.unwrap_or(Descriptor::LOST)
        })
    };
    // SAFETY: a result's arrays lie in its buffer, and nothing has borrowed one that has a lent descriptor.
    unsafe {
        let result = out.as_raw();
        let buffer = core::ptr::slice_from_raw_parts_mut((*result).buffer, (*result).used as usize);
        rewrite(&raw mut (*result).value, buffer, change);
    }
    match (has_failed, system()) {
        (false, _) => Ok(()),
        (true, Some(_)) => Err(fault!(DescriptorLost, MAX_HELD)),
        (true, None) => Err(fault!(NoDescriptors)),
    }
}

/// Whether any thread holds a descriptor.
#[inline(always)]
pub(crate) fn is_any_held() -> bool {
    system().is_some() && COUNT.load(SeqCst) > 0
}

fn each_own(visit: &dyn Fn(&Slot, &dyn System)) {
    if let Some(system) = system() {
        let thread = system.thread();
        let own = SLOTS
            .iter()
            .filter(|slot| slot.thread.load(SeqCst) == thread);
        own.for_each(|slot| visit(slot, system));
    }
}

/// Closes what this thread holds for callbacks. None is running.
#[inline(always)]
pub(crate) fn close_callbacks() {
    if is_any_held() {
        each_own(&|slot, system| {
            if !slot.is_hosts.load(SeqCst) {
                slot.close(system);
            }
        });
    }
}

/// Closes all that this thread holds. No callback is running.
#[inline(always)]
pub fn close_all() {
    if is_any_held() {
        each_own(&|slot, system| slot.close(system));
    }
}

/// Has the descriptors of `result` outlast [`close_callbacks`], in place of those of the last one.
#[inline(always)]
pub(crate) fn give_to_host(result: Value<'_>) {
    if is_any_held() {
        each_own(&|slot, _| slot.is_hosts.store(false, SeqCst));
        result.each_descriptor(&mut |descriptor| {
            let record = descriptor.number().and(descriptor.record());
            if let Some(slot) = record.and_then(|record| Slot::of(record)) {
                slot.is_hosts.store(true, SeqCst);
            }
        });
    }
}

/// Closes the held descriptors of a value now.
#[inline(always)]
pub fn release_all(value: Value<'_>) {
    if is_any_held() {
        value.each_descriptor(&mut |descriptor| descriptor.release());
    }
}

/// `modreg_host.copy`.
///
/// # Safety
/// The value is well formed, and the result is whole and not borrowed.
pub(crate) unsafe extern "C" fn copy(value: *const RawValue, result: *mut abi::RawResult) {
    // SAFETY: the caller's promise.
    let (value, out) = unsafe { (Value::from_raw(*value), Out::from_raw(result)) };
    out.set_copy(value);
    if IS_HOSTED {
        // The call fails when its handler has returned.
        let _ = hold_all(out);
    }
}

/// Makes a deep copy of `value` the result, with descriptors that this thread holds.
///
/// # Errors
/// `Full` if one cannot be duplicated or held.
pub fn hold_result(out: &mut Out<'_>, value: Value<'_>) -> Result<(), crate::error::Error> {
    out.set_copy(value);
    if IS_HOSTED {
        hold_all(out)?;
    }
    Ok(())
}
