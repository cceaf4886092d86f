//! The memory that a host gives to a registry or a worker, with its capacities in its type.

use super::layout::{SharedMemory, ThreadMemory};
use crate::engine::run::gate::ModuleContext;
use crate::engine::run::thread::Thread;
use crate::engine::tables::functions::{Buckets, Function};
use crate::engine::tables::listeners::Listener;
use crate::engine::tables::modules::{Module, ModuleId};
use crate::engine::tables::objects::Object;
use crate::engine::tables::plan;
use crate::engine::tables::shared::Tables;
use crate::marks::{self, Marked};
use crate::memory::arena::ArenaMemory;
use crate::memory::capacities::{Capacities, MAX_EXT_NUM, MAX_ROWS};
use core::cell::Cell;
use core::mem::{ManuallyDrop, MaybeUninit};

/// The rows of one table. They are never dropped: what they own lies in the arena, and ends with it.
type Rows<T, const N: usize> = ManuallyDrop<heapless::Vec<T, N, u16>>;

const fn no_rows<T, const N: usize>() -> Rows<T, N> {
    ManuallyDrop::new(heapless::Vec::new())
}

/// The memory of one worker thread. `MODULES` must be at least the registry's.
pub struct WorkerStorage<
    const MODULES: usize = MAX_EXT_NUM,
    const ARENA: usize = 4096,
    const OBJECTS: usize = 16,
> {
    thread: MaybeUninit<Thread>,
    contexts: Rows<ModuleContext, MODULES>,
    objects: Rows<Object, OBJECTS>,
    arena: ArenaMemory<ARENA>,
}

/// The memory of a registry, with its capacities in its type. See [`Capacities`].
///
/// Lend it with [`Registry::scope`](crate::Registry::scope), or keep it in a static with
/// [`storage!`](crate::storage!).
pub struct Storage<
    const MODULES: usize = MAX_EXT_NUM,
    const FUNCTIONS: usize = { MAX_EXT_NUM * 16 },
    const ARENA: usize = 32_768,
    const OBJECTS: usize = 16,
    const LISTENERS: usize = 16,
> {
    tables: MaybeUninit<Tables>,
    modules: Rows<Module, MODULES>,
    by_name: Rows<Cell<ModuleId>, MODULES>,
    started: Rows<Cell<ModuleId>, MODULES>,
    plan: Rows<plan::Row, MODULES>,
    functions: Rows<Function, FUNCTIONS>,
    buckets: Rows<Buckets, FUNCTIONS>,
    listeners: Rows<Listener, LISTENERS>,
    main: WorkerStorage<MODULES, ARENA, OBJECTS>,
}

#[allow(unsafe_code)]
// SAFETY: a worker borrows its storage for as long as it exists, and the next lays it out anew.
unsafe impl<const M: usize, const A: usize, const O: usize> Send for WorkerStorage<M, A, O> {}

#[allow(unsafe_code)]
// SAFETY: a registry borrows its storage for as long as it exists, and the next lays it out anew.
unsafe impl<const M: usize, const F: usize, const A: usize, const O: usize, const L: usize> Send
    for Storage<M, F, A, O, L>
{
}

impl<const M: usize, const A: usize, const O: usize> WorkerStorage<M, A, O> {
    /// Unused memory.
    pub const fn new() -> Self {
        const { assert!(O <= MAX_ROWS as usize, "a table holds at most 32767 rows") };
        Self {
            thread: MaybeUninit::uninit(),
            contexts: no_rows(),
            objects: no_rows(),
            arena: ArenaMemory::new(),
        }
    }

    pub(super) fn memory(&mut self) -> ThreadMemory<'_> {
        ThreadMemory {
            thread: &mut self.thread,
            contexts: self.contexts.as_mut_view(),
            objects: self.objects.as_mut_view(),
            arena: self.arena.bytes(),
        }
    }
}

impl<const M: usize, const F: usize, const A: usize, const O: usize, const L: usize>
    Storage<M, F, A, O, L>
{
    /// The capacities of this type.
    pub const CAPACITIES: Capacities = Capacities {
        modules: M as u32,
        functions: F as u32,
        arena: A as u32,
        objects: O as u32,
        listeners: L as u32,
    };

    /// Unused memory. In a static it takes no flash.
    pub const fn new() -> Self {
        const {
            assert!(
                Self::CAPACITIES.is_valid(),
                "a table holds at most 32767 rows, and the arena 1 GiB"
            )
        };
        Self {
            tables: MaybeUninit::uninit(),
            modules: no_rows(),
            by_name: no_rows(),
            started: no_rows(),
            plan: no_rows(),
            functions: no_rows(),
            buckets: no_rows(),
            listeners: no_rows(),
            main: WorkerStorage::new(),
        }
    }

    pub(super) fn memory(&mut self) -> SharedMemory<'_> {
        marks::keep(&const { Marked(marks::CAPACITIES, Self::CAPACITIES) });
        SharedMemory {
            tables: &mut self.tables,
            modules: self.modules.as_mut_view(),
            by_name: self.by_name.as_mut_view(),
            started: self.started.as_mut_view(),
            plan: self.plan.as_mut_view(),
            functions: self.functions.as_mut_view(),
            buckets: self.buckets.as_mut_view(),
            listeners: self.listeners.as_mut_view(),
            main: self.main.memory(),
        }
    }
}

impl<const M: usize, const A: usize, const O: usize> Default for WorkerStorage<M, A, O> {
    fn default() -> Self {
        Self::new()
    }
}

impl<const M: usize, const F: usize, const A: usize, const O: usize, const L: usize> Default
    for Storage<M, F, A, O, L>
{
    fn default() -> Self {
        Self::new()
    }
}

/// A `&'static mut` [`Storage`] of the given type, in a static of its own.
///
/// It also records the capacities in the program's ELF note, for `modreg check`. Panics if the same
/// line runs twice.
#[macro_export]
macro_rules! storage {
    ($type:ty) => {{
        #[cfg(not(target_os = "none"))]
        #[used]
        #[unsafe(link_section = ".note.modreg")]
        static NOTE: $crate::__private::ElfNote<$crate::Capacities> =
            $crate::__private::ElfNote::new($crate::abi::NOTE_PROGRAM, <$type>::CAPACITIES);
        static mut STORAGE: $type = <$type>::new();
        static ONCE: $crate::__private::TakeOnce = $crate::__private::TakeOnce::new();
        ::core::assert!(ONCE.take(), "this storage is already taken");
        // SAFETY: `ONCE` lets only one caller get here.
        unsafe { &mut *&raw mut STORAGE }
    }};
}
