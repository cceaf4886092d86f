//! Laying out a registry's tables in the host's memory, which is a `Storage` or plain bytes.
//!
//! Unsafe: makes the references that do not carry the memory's lifetime. `Registry` and `Worker`
//! hold the borrow in their place.
#![allow(unsafe_code)]

use crate::engine::run::gate::{Gate, ModuleContext, run_nothing};
use crate::engine::run::parts::PartTable;
use crate::engine::run::thread::Thread;
use crate::engine::tables::functions::{Buckets, Function, Functions};
use crate::engine::tables::listeners::{Listener, Listeners};
use crate::engine::tables::modules::{Module, ModuleId, Modules};
use crate::engine::tables::objects::{Object, Objects};
use crate::engine::tables::plan::{self, Plan};
use crate::engine::tables::shared::Tables;
use crate::fault::{Outcome, fault};
use crate::memory::arena::Arena;
use crate::memory::capacities::Capacities;
use crate::memory::erased::Erased;
use crate::memory::table::Vector;
use core::cell::Cell;
use core::mem::MaybeUninit;

type View<T> = heapless::VecView<T, u16>;

/// Where one thread goes.
pub(super) struct ThreadMemory<'a> {
    pub(super) thread: &'a mut MaybeUninit<Thread>,
    pub(super) contexts: &'a mut View<ModuleContext>,
    pub(super) objects: &'a mut View<Object>,
    pub(super) arena: &'a mut [MaybeUninit<u8>],
}

/// Where a registry goes: the tables that all threads share, and its own thread.
pub(super) struct SharedMemory<'a> {
    pub(super) tables: &'a mut MaybeUninit<Tables>,
    pub(super) modules: &'a mut View<Module>,
    pub(super) by_name: &'a mut View<Cell<ModuleId>>,
    pub(super) started: &'a mut View<Cell<ModuleId>>,
    pub(super) plan: &'a mut View<plan::Row>,
    pub(super) functions: &'a mut View<Function>,
    pub(super) buckets: &'a mut View<Buckets>,
    pub(super) listeners: &'a mut View<Listener>,
    pub(super) main: ThreadMemory<'a>,
}

/// Empties a vector without dropping the rows that an earlier registry left there.
///
/// # Safety
/// The result is not used once the borrow has ended.
unsafe fn emptied<T>(vector: &mut View<T>) -> Vector<T> {
    // SAFETY: the caller's promise, and a length of zero is valid for every vector.
    unsafe {
        vector.set_len(0);
        &mut *core::ptr::from_mut(vector)
    }
}

impl ThreadMemory<'_> {
    /// # Safety
    /// The result is not used once the borrow of the memory, or of the tables, has ended. Until
    /// every module has stopped on this thread, the memory is neither moved nor reused.
    #[inline(always)]
    pub(super) unsafe fn lay_out(
        self,
        tables: &Tables,
        parts: &'static PartTable<Thread>,
        is_main: bool,
    ) -> Erased<Thread> {
        let place = self.thread.as_mut_ptr();
        // SAFETY: the caller's promise, and a thread starts with its gate.
        unsafe {
            let contexts = emptied(self.contexts);
            let gate = Gate::new(
                place.cast(),
                Erased::new(tables),
                contexts,
                &parts.host,
                is_main,
            );
            let arena = Erased::new(Arena::lay_out(self.arena));
            let objects = Objects::new(emptied(self.objects));
            place.write(Thread::new(gate, parts, arena, objects));
            Erased::new(place)
        }
    }
}

impl SharedMemory<'_> {
    /// # Safety
    /// As for [`ThreadMemory::lay_out`].
    #[inline(always)]
    pub(super) unsafe fn lay_out(self, parts: &'static PartTable<Thread>) -> Erased<Thread> {
        // SAFETY: the caller's promise.
        unsafe {
            let orders = [emptied(self.by_name), emptied(self.started)];
            let tables = self.tables.write(Tables::new(
                Modules::new(emptied(self.modules), orders),
                Plan::new(emptied(self.plan)),
                Functions::new(emptied(self.functions), emptied(self.buckets), run_nothing),
                Listeners::new(emptied(self.listeners)),
            ));
            self.main.lay_out(tables, parts, true)
        }
    }
}

/// Cuts plain bytes into the pieces of a registry or a worker, for capacities that are known only
/// at run time.
pub(super) struct Splitter<'a> {
    rest: &'a mut [MaybeUninit<u8>],
    sizes: Capacities,
}

/// Every piece starts at a multiple of this.
const ALIGN: usize = 8;

/// The most bytes that `count` of `T` use up, with their padding and a vector's length.
const fn piece_size<T>(count: u32) -> usize {
    2 * ALIGN + size_of::<T>() * count as usize
}

impl<'a> Splitter<'a> {
    /// Refuses memory that is smaller than `needed` says.
    pub(super) fn new(
        memory: &'a mut [MaybeUninit<u8>],
        sizes: Capacities,
        needed: fn(&Capacities) -> usize,
    ) -> Outcome<'static, Self> {
        if !sizes.is_valid() {
            return Err(fault!(CapacityTooLarge));
        } else if memory.len() < needed(&sizes) {
            return Err(fault!(MemoryTooSmall, needed(&sizes), memory.len()));
        }
        Ok(Self {
            rest: memory,
            sizes,
        })
    }

    fn bytes(&mut self, size: usize) -> &'a mut [MaybeUninit<u8>] {
        let padding = self.rest.as_ptr().addr().wrapping_neg() % ALIGN;
        let (taken, rest) = core::mem::take(&mut self.rest)[padding..].split_at_mut(size);
        self.rest = rest;
        taken
    }

    fn one<T>(&mut self) -> &'a mut MaybeUninit<T> {
        const { assert!(align_of::<T>() <= ALIGN) };
        // SAFETY: the bytes are aligned, sized and borrowed exclusively, and need no initial value.
        unsafe { &mut *self.bytes(size_of::<T>()).as_mut_ptr().cast() }
    }

    fn vector<T>(&mut self, capacity: u32) -> &'a mut View<T> {
        type Empty<T> = heapless::Vec<T, 0, u16>;
        const { assert!(align_of::<Empty<T>>() <= ALIGN) };
        let size = size_of::<Empty<T>>() + size_of::<T>() * capacity as usize;
        let start = self.bytes(size).as_mut_ptr().cast::<T>();
        // SAFETY: a `Vec<T, N>` of every `N` coerces to a view at the same address, with `N` as the
        // length of its tail. So all have the same fields before their rows, which `Empty` has too,
        // and these bytes are aligned and large enough for those and `capacity` rows.
        unsafe {
            start.cast::<Empty<T>>().write(Empty::new());
            &mut *(core::ptr::slice_from_raw_parts_mut(start, capacity as usize) as *mut View<T>)
        }
    }

    pub(super) fn thread(&mut self) -> ThreadMemory<'a> {
        ThreadMemory {
            thread: self.one(),
            contexts: self.vector(self.sizes.modules),
            objects: self.vector(self.sizes.objects),
            arena: self.bytes(size_of::<Arena>() + self.sizes.arena as usize),
        }
    }

    pub(super) fn registry(&mut self) -> SharedMemory<'a> {
        SharedMemory {
            tables: self.one(),
            modules: self.vector(self.sizes.modules),
            by_name: self.vector(self.sizes.modules),
            started: self.vector(self.sizes.modules),
            plan: self.vector(self.sizes.modules),
            functions: self.vector(self.sizes.functions),
            buckets: self.vector(self.sizes.functions),
            listeners: self.vector(self.sizes.listeners),
            main: self.thread(),
        }
    }
}

impl Capacities {
    /// How many bytes [`Registry::in_memory`](crate::Registry::in_memory) needs, at any alignment.
    pub const fn memory_size(&self) -> usize {
        self.worker_size()
            + piece_size::<Tables>(1)
            + piece_size::<Module>(self.modules)
            + piece_size::<Cell<ModuleId>>(self.modules) * 2
            + piece_size::<plan::Row>(self.modules)
            + piece_size::<Function>(self.functions)
            + piece_size::<Buckets>(self.functions)
            + piece_size::<Listener>(self.listeners)
    }

    /// How many bytes [`Workers::worker_in`](crate::Workers::worker_in) needs, at any alignment.
    pub const fn worker_size(&self) -> usize {
        piece_size::<Thread>(1)
            + piece_size::<ModuleContext>(self.modules)
            + piece_size::<Object>(self.objects)
            + piece_size::<Arena>(1)
            + self.arena as usize
    }
}
