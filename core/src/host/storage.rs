//! The memory that a host lends to a registry, and the laying out of the tables in it.
//!
//! Unsafe: makes the references that do not carry the storage's lifetime. `Registry` and `Worker`
//! hold the borrow in their place.
#![allow(unsafe_code)]

use crate::engine::change::boot;
use crate::engine::run::gate::{Gate, Seat};
use crate::engine::run::thread::{Health, Seams, Thread};
use crate::engine::tables::functions::{Buckets, Function, Functions};
use crate::engine::tables::listeners::{Listener, Listeners};
use crate::engine::tables::modules::{Module, ModuleId, Modules};
use crate::engine::tables::objects::{Object, Objects};
use crate::engine::tables::plan::{self, Plan};
use crate::engine::tables::shared::Tables;
use crate::fault::{Outcome, fault};
use crate::memory::arena::Arena;
use crate::memory::capacities::{Capacities, MAX_EXT_NUM, MAX_ROWS};
use crate::memory::rows::{Resident, Rows};
use core::cell::{Cell, UnsafeCell};
use core::mem::MaybeUninit;

type Room<'a, T> = &'a mut [MaybeUninit<T>];

/// Where the tables that all threads share go.
struct SharedRoom<'a> {
    tables: &'a mut MaybeUninit<Tables>,
    modules: Room<'a, Module>,
    orders: [Room<'a, Cell<ModuleId>>; 2],
    plan: Room<'a, plan::Row>,
    functions: Room<'a, Function>,
    buckets: Room<'a, Buckets>,
    listeners: Room<'a, Listener>,
}

impl SharedRoom<'_> {
    /// # Safety
    /// The result is not used once the room's borrow has ended.
    #[inline(always)]
    unsafe fn lay_out(self) -> Resident<Tables> {
        let [by_name, started] = self.orders;
        // SAFETY: the caller's promise.
        unsafe {
            Resident::new(self.tables.write(Tables::new(
                Modules::new(
                    Rows::new(self.modules),
                    [Rows::new(by_name), Rows::new(started)],
                ),
                Plan::new(Rows::new(self.plan)),
                Functions::new(Rows::new(self.functions), Rows::new(self.buckets)),
                Listeners::new(Rows::new(self.listeners)),
            )))
        }
    }
}

/// Where one thread goes.
struct ThreadRoom<'a> {
    thread: &'a mut MaybeUninit<Thread>,
    seats: Room<'a, Seat>,
    objects: Room<'a, Object>,
    arena: Room<'a, u8>,
}

impl ThreadRoom<'_> {
    /// # Safety
    /// The result is not used once the room's borrow, or that of the tables, has ended.
    #[inline(always)]
    unsafe fn lay_out(
        self,
        tables: Resident<Tables>,
        seams: &'static Seams,
        is_main: bool,
    ) -> Resident<Thread> {
        let place = self.thread.as_mut_ptr();
        // SAFETY: the caller's promise, and a thread starts with its gate.
        unsafe {
            let gate = Gate::new(
                place.cast(),
                tables,
                Rows::new(self.seats),
                &seams.host,
                is_main,
            );
            let arena = Resident::new(Arena::lay_out(self.arena));
            place.write(Thread::new(
                gate,
                seams,
                arena,
                Objects::new(Rows::new(self.objects)),
            ));
            Resident::new(place)
        }
    }
}

/// An arena, and then its bytes.
#[repr(C)]
struct ArenaRoom<const N: usize>(MaybeUninit<Arena>, [MaybeUninit<u8>; N]);

struct ThreadStorage<const MODULES: usize, const ARENA: usize, const OBJECTS: usize> {
    thread: MaybeUninit<Thread>,
    seats: [MaybeUninit<Seat>; MODULES],
    objects: [MaybeUninit<Object>; OBJECTS],
    arena: ArenaRoom<ARENA>,
}

const fn unused<T, const N: usize>() -> [MaybeUninit<T>; N] {
    [const { MaybeUninit::uninit() }; N]
}

impl<const MODULES: usize, const ARENA: usize, const OBJECTS: usize>
    ThreadStorage<MODULES, ARENA, OBJECTS>
{
    const fn new() -> Self {
        Self {
            thread: MaybeUninit::uninit(),
            seats: unused(),
            objects: unused(),
            arena: ArenaRoom(MaybeUninit::uninit(), unused()),
        }
    }

    fn room(&mut self) -> ThreadRoom<'_> {
        // SAFETY: these are the bytes of both fields, which need no initial value.
        let arena = unsafe {
            core::slice::from_raw_parts_mut(
                (&raw mut self.arena).cast(),
                size_of::<Arena>() + ARENA,
            )
        };
        ThreadRoom {
            thread: &mut self.thread,
            seats: &mut self.seats,
            objects: &mut self.objects,
            arena,
        }
    }
}

/// The memory of one worker thread. `MODULES` must be at least the registry's.
pub struct WorkerStorage<
    const MODULES: usize = MAX_EXT_NUM,
    const ARENA: usize = 4096,
    const OBJECTS: usize = 16,
>(ThreadStorage<MODULES, ARENA, OBJECTS>);

struct Contents<const M: usize, const F: usize, const A: usize, const O: usize, const L: usize> {
    tables: MaybeUninit<Tables>,
    modules: [MaybeUninit<Module>; M],
    orders: [[MaybeUninit<Cell<ModuleId>>; M]; 2],
    plan: [MaybeUninit<plan::Row>; M],
    functions: [MaybeUninit<Function>; F],
    buckets: [MaybeUninit<Buckets>; F],
    listeners: [MaybeUninit<Listener>; L],
    main: ThreadStorage<M, A, O>,
}

/// The memory of a registry, with its capacities in its type. See [`Capacities`].
///
/// Lend it with [`Registry::scope`](crate::Registry::scope), or keep it in a static with
/// [`storage!`](crate::storage!). If its registry was forgotten, dropping it stops the modules.
pub struct Storage<
    const MODULES: usize = MAX_EXT_NUM,
    const FUNCTIONS: usize = { MAX_EXT_NUM * 16 },
    const ARENA: usize = 32_768,
    const OBJECTS: usize = 16,
    const LISTENERS: usize = 16,
> {
    contents: UnsafeCell<Contents<MODULES, FUNCTIONS, ARENA, OBJECTS, LISTENERS>>,
    /// The thread that was last laid out here. Its address shows whether the storage has moved.
    last: *const Thread,
}

// SAFETY: storage is only reached through an exclusive borrow, which lays it out anew.
unsafe impl<const M: usize, const A: usize, const O: usize> Send for WorkerStorage<M, A, O> {}
// SAFETY: as above. `Registry::new` states the limit for storage whose registry was forgotten.
unsafe impl<const M: usize, const F: usize, const A: usize, const O: usize, const L: usize> Send
    for Storage<M, F, A, O, L>
{
}

impl<const MODULES: usize, const ARENA: usize, const OBJECTS: usize>
    WorkerStorage<MODULES, ARENA, OBJECTS>
{
    /// Unused memory.
    pub const fn new() -> Self {
        const {
            assert!(
                OBJECTS <= MAX_ROWS as usize,
                "a table holds at most 32767 rows"
            )
        };
        Self(ThreadStorage::new())
    }

    /// # Safety
    /// The result is not used once either borrow has ended.
    pub(super) unsafe fn lay_out(
        &mut self,
        tables: &Tables,
        seams: &'static Seams,
    ) -> Outcome<'static, Resident<Thread>> {
        let (room, needed) = (self.0.room(), tables.modules().capacity());
        let seats = room.seats.get_mut(..needed).ok_or_else(|| {
            fault!(
                Full,
                "the worker's storage needs MODULES of {} or more",
                needed
            )
        })?;
        // SAFETY: the caller's promise.
        Ok(unsafe { ThreadRoom { seats, ..room }.lay_out(Resident::new(tables), seams, false) })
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
        let contents = Contents {
            tables: MaybeUninit::uninit(),
            modules: unused(),
            orders: [unused(), unused()],
            plan: unused(),
            functions: unused(),
            buckets: unused(),
            listeners: unused(),
            main: ThreadStorage::new(),
        };
        Self {
            contents: UnsafeCell::new(contents),
            last: core::ptr::null(),
        }
    }

    /// Stops the modules of a registry that was laid out here and never ended.
    fn evict(&mut self) {
        // SAFETY: only the field's address is taken.
        let here = unsafe { &raw const (*self.contents.get()).main.thread };
        if core::mem::take(&mut self.last) == here.cast() {
            // SAFETY: a thread was written to this place, and all that it leads to is still where
            // it was. No callback is running, since that would borrow the storage.
            let thread = unsafe { &*here.cast::<Thread>() };
            if thread.health() != Health::Ended {
                boot::end_forgotten(thread);
            }
        }
    }

    /// # Safety
    /// The result is not used once the borrow has ended.
    pub(super) unsafe fn lay_out(&mut self, seams: &'static Seams) -> Resident<Thread> {
        self.evict();
        let contents = self.contents.get_mut();
        let [by_name, started] = &mut contents.orders;
        let shared = SharedRoom {
            tables: &mut contents.tables,
            modules: &mut contents.modules,
            orders: [by_name, started],
            plan: &mut contents.plan,
            functions: &mut contents.functions,
            buckets: &mut contents.buckets,
            listeners: &mut contents.listeners,
        };
        // SAFETY: the caller's promise.
        let thread = unsafe { contents.main.room().lay_out(shared.lay_out(), seams, true) };
        self.last = &*thread;
        thread
    }
}

impl<const M: usize, const F: usize, const A: usize, const O: usize, const L: usize> Drop
    for Storage<M, F, A, O, L>
{
    fn drop(&mut self) {
        self.evict();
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

/// Plain bytes, known to be enough for all that is taken from them.
struct Carver<'a>(Room<'a, u8>);

impl<'a> Carver<'a> {
    /// Every piece starts at a multiple of this.
    const ALIGN: usize = 8;

    fn new(
        memory: Room<'a, u8>,
        capacities: &Capacities,
        needed: fn(&Capacities) -> usize,
    ) -> Outcome<'static, Self> {
        if !capacities.is_valid() {
            return Err(fault!(
                Full,
                "a table holds at most 32767 rows, and the arena 1 GiB"
            ));
        } else if memory.len() < needed(capacities) {
            return Err(fault!(
                Full,
                "these capacities need {} bytes, not {}",
                needed(capacities),
                memory.len()
            ));
        }
        Ok(Self(memory))
    }

    /// The most bytes that taking `count` of `T` uses up.
    const fn size<T>(count: u32) -> usize {
        Self::ALIGN + size_of::<T>() * count as usize
    }

    fn take<T>(&mut self, count: u32) -> Room<'a, T> {
        const { assert!(align_of::<T>() <= Self::ALIGN) };
        let padding = self.0.as_ptr().addr().wrapping_neg() % Self::ALIGN;
        let (taken, rest) =
            core::mem::take(&mut self.0)[padding..].split_at_mut(size_of::<T>() * count as usize);
        self.0 = rest;
        // SAFETY: the bytes are aligned, sized and borrowed exclusively, and need no initial value.
        unsafe { core::slice::from_raw_parts_mut(taken.as_mut_ptr().cast(), count as usize) }
    }

    fn thread(&mut self, sizes: &Capacities) -> ThreadRoom<'a> {
        ThreadRoom {
            thread: &mut self.take(1)[0],
            seats: self.take(sizes.modules),
            objects: self.take(sizes.objects),
            arena: self.take(size_of::<Arena>() as u32 + sizes.arena),
        }
    }
}

impl Capacities {
    /// How many bytes [`Registry::in_memory`](crate::Registry::in_memory) needs, at any alignment.
    pub const fn memory_size(&self) -> usize {
        self.worker_size()
            + Carver::size::<Tables>(1)
            + Carver::size::<Module>(self.modules)
            + Carver::size::<Cell<ModuleId>>(self.modules) * 2
            + Carver::size::<plan::Row>(self.modules)
            + Carver::size::<Function>(self.functions)
            + Carver::size::<Buckets>(self.functions)
            + Carver::size::<Listener>(self.listeners)
    }

    /// How many bytes [`Workers::worker_in`](crate::Workers::worker_in) needs, at any alignment.
    pub const fn worker_size(&self) -> usize {
        Carver::size::<Thread>(1)
            + Carver::size::<Seat>(self.modules)
            + Carver::size::<Object>(self.objects)
            + Carver::size::<Arena>(1)
            + self.arena as usize
    }
}

/// # Safety
/// The result is not used once the memory's borrow has ended.
pub(super) unsafe fn carve(
    memory: Room<'_, u8>,
    sizes: &Capacities,
    seams: &'static Seams,
) -> Outcome<'static, Resident<Thread>> {
    let mut carver = Carver::new(memory, sizes, Capacities::memory_size)?;
    let shared = SharedRoom {
        tables: &mut carver.take(1)[0],
        modules: carver.take(sizes.modules),
        orders: [carver.take(sizes.modules), carver.take(sizes.modules)],
        plan: carver.take(sizes.modules),
        functions: carver.take(sizes.functions),
        buckets: carver.take(sizes.functions),
        listeners: carver.take(sizes.listeners),
    };
    // SAFETY: the caller's promise.
    Ok(unsafe { carver.thread(sizes).lay_out(shared.lay_out(), seams, true) })
}

/// # Safety
/// The result is not used once the borrow of the memory, or of the tables, has ended.
pub(super) unsafe fn carve_worker(
    memory: Room<'_, u8>,
    sizes: &Capacities,
    tables: &Tables,
    seams: &'static Seams,
) -> Outcome<'static, Resident<Thread>> {
    let sizes = Capacities {
        modules: tables.modules().capacity() as u32,
        ..*sizes
    };
    let mut carver = Carver::new(memory, &sizes, Capacities::worker_size)?;
    // SAFETY: the caller's promise.
    Ok(unsafe {
        carver
            .thread(&sizes)
            .lay_out(Resident::new(tables), seams, false)
    })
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
        static CLAIM: $crate::__private::Claim = $crate::__private::Claim::new();
        ::core::assert!(CLAIM.take(), "this storage is already taken");
        // SAFETY: the claim lets only one caller get here.
        unsafe { &mut *&raw mut STORAGE }
    }};
}
