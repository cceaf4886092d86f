//! The memory that a host lends to a registry, and the laying out of the tables in it.
//!
//! Unsafe: this is where the storage's lifetime is erased. The public types hold the borrow.
#![allow(unsafe_code)]

use crate::abi::RawContext;
use crate::arena::Arena;
use crate::engine::events::Listener;
use crate::engine::objects::Object;
use crate::engine::{Core, Frame, Function, List, Module, NONE, Thread};
use crate::{Error, Parts, error};
use core::cell::{Cell, OnceCell};
use core::mem::MaybeUninit;
use core::ptr::{null, null_mut};
use core::sync::atomic::{AtomicU16, Ordering};
use heapless::{Vec, VecView};

/// The default capacity in modules: 10, or the environment variable `MAX_EXT_NUM` at build time.
pub const MAX_EXT_NUM: usize = match option_env!("MAX_EXT_NUM") {
    None => 10,
    Some(text) => match usize::from_str_radix(text, 10) {
        Ok(number @ 1..=2000) => number,
        _ => panic!("MAX_EXT_NUM must be a number from 1 to 2000"),
    },
};

/// Hash buckets for each function.
const SPREAD: usize = if cfg!(target_os = "none") { 1 } else { 2 };

/// The sizes of a registry's tables. Each table holds at most 32,767 rows.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Capacities {
    /// Modules, running or not.
    pub modules: u32,
    /// Functions of all running modules together.
    pub functions: u32,
    /// Bytes for state, settings, the configuration, and the notes of add-ons.
    pub arena: u32,
    /// Objects, resources and instances.
    pub objects: u32,
    /// Timers, watches, wakes and subscriptions.
    pub listeners: u32,
}

impl Capacities {
    const fn is_valid(&self) -> bool {
        (self.modules | self.functions | self.objects | self.listeners) < 1 << 15
            && self.arena <= 1 << 30
    }

    /// How many bytes [`Registry::in_memory`](crate::Registry::in_memory) needs, at any alignment.
    pub const fn memory_size(&self) -> usize {
        self.worker_size()
            + size_of::<Core>()
            + self.modules as usize * (size_of::<Module>() + 4)
            + self.functions as usize * (size_of::<Function>() + 2 * SPREAD)
            + self.listeners as usize * size_of::<Listener>()
            + 6 * 8
    }

    /// How many bytes [`Workers::worker_in`](crate::Workers::worker_in) needs, at any alignment.
    pub const fn worker_size(&self) -> usize {
        size_of::<Thread>()
            + size_of::<Arena>()
            + self.modules as usize * size_of::<Frame>()
            + self.objects as usize * size_of::<Object>()
            + self.arena as usize
            + 5 * 8
    }
}

#[repr(align(8))]
struct Bytes<const N: usize>(MaybeUninit<[u8; N]>);

/// The memory of one worker thread. `MODULES` must be at least the registry's.
pub struct WorkerStorage<
    const MODULES: usize = MAX_EXT_NUM,
    const ARENA: usize = 4096,
    const OBJECTS: usize = 16,
> {
    own_arena: MaybeUninit<Arena>,
    tables: ThreadTables<MODULES, ARENA, OBJECTS>,
}

struct ThreadTables<const MODULES: usize, const ARENA: usize, const OBJECTS: usize> {
    thread: MaybeUninit<Thread>,
    frames: Vec<Frame, MODULES>,
    objects: Vec<Object, OBJECTS>,
    arena: Bytes<ARENA>,
}

/// The memory of a registry, with its capacities in its type. See [`Capacities`].
///
/// Keep it on the stack, or in a static with [`storage!`](crate::storage!).
pub struct Storage<
    const MODULES: usize = MAX_EXT_NUM,
    const FUNCTIONS: usize = { MAX_EXT_NUM * 16 },
    const ARENA: usize = 32_768,
    const OBJECTS: usize = 16,
    const LISTENERS: usize = 16,
> {
    core: MaybeUninit<Core>,
    modules: Vec<Module, MODULES>,
    orders: Vec<[Cell<u16>; 2], MODULES>,
    functions: Vec<Function, FUNCTIONS>,
    buckets: Vec<[Cell<u16>; SPREAD], FUNCTIONS>,
    listeners: Vec<Listener, LISTENERS>,
    main: ThreadTables<MODULES, ARENA, OBJECTS>,
}

// SAFETY: storage is only reached through an exclusive borrow, which lays it out anew; what an
// earlier registry left in it is never read, and has no destructor.
unsafe impl<const M: usize, const A: usize, const O: usize> Send for ThreadTables<M, A, O> {}
// SAFETY: as above.
unsafe impl<const M: usize, const A: usize, const O: usize> Send for WorkerStorage<M, A, O> {}
// SAFETY: as above.
unsafe impl<const M: usize, const F: usize, const A: usize, const O: usize, const L: usize> Send
    for Storage<M, F, A, O, L>
{
}

/// Somewhere to put rows. What it hands out is only valid while the storage is borrowed.
trait Room<T> {
    fn fill(&mut self, count: usize, make: impl Fn(usize) -> T) -> &'static [T];
    fn reserve(&mut self, count: usize) -> Growing<T>;
}

/// A table whose rows are written when they are first needed, so that the pages of the rest cost nothing.
pub(crate) struct Growing<T> {
    start: *mut T,
    len: Cell<u16>,
    capacity: u16,
}

impl<T> Growing<T> {
    #[inline(always)]
    fn within(room: &mut [MaybeUninit<T>], count: usize) -> Self {
        Self {
            start: room.as_mut_ptr().cast(),
            len: Cell::new(0),
            capacity: count.min(room.len()) as u16,
        }
    }

    pub(crate) fn capacity(&self) -> usize {
        self.capacity.into()
    }

    #[inline(always)]
    pub(crate) fn rows(&self) -> &'static [T] {
        // SAFETY: `push` wrote that many, and the public type holds the storage's borrow.
        unsafe { core::slice::from_raw_parts(self.start, self.len.get().into()) }
    }

    /// Gives the new row's index, unless the table is full.
    pub(crate) fn push(&self, row: T) -> Option<u16> {
        let index = Some(self.len.get()).filter(|&index| index < self.capacity)?;
        // SAFETY: the place is inside the room, and past every slice that `rows` has given.
        unsafe { self.start.add(index.into()).write(row) };
        self.len.set(index + 1);
        Some(index)
    }
}

impl<T> Room<T> for VecView<T> {
    #[inline(always)]
    fn fill(&mut self, count: usize, make: impl Fn(usize) -> T) -> &'static [T] {
        self.clear();
        for index in 0..count {
            let _ = self.push(make(index));
        }
        // SAFETY: the rows are initialised, and the public type holds the storage's borrow.
        unsafe { core::slice::from_raw_parts(self.as_ptr(), self.len()) }
    }

    #[inline(always)]
    fn reserve(&mut self, count: usize) -> Growing<T> {
        Growing::within(self.spare_capacity_mut(), count)
    }
}

/// Plain bytes, known to be enough for all that is taken from them.
struct Carver<'m>(&'m mut [MaybeUninit<u8>]);

impl<'m> Carver<'m> {
    fn new(
        memory: &'m mut [MaybeUninit<u8>],
        capacities: &Capacities,
        needed: fn(&Capacities) -> usize,
    ) -> Result<Self, Error> {
        if !capacities.is_valid() {
            return Err(error!(
                Full,
                "a table holds at most 32767 rows, and the arena 1 GiB"
            ));
        } else if memory.len() < needed(capacities) {
            return Err(error!(
                Full,
                "these capacities need {} bytes, not {}",
                needed(capacities),
                memory.len()
            ));
        }
        Ok(Self(memory))
    }

    fn take<T>(&mut self, count: usize) -> &'m mut [MaybeUninit<T>] {
        let skip = self.0.as_ptr().addr().wrapping_neg() & 7;
        let (taken, rest) =
            core::mem::take(&mut self.0)[skip..].split_at_mut(count * size_of::<T>());
        const { assert!(align_of::<T>() <= 8) };
        self.0 = rest;
        // SAFETY: the bytes are aligned, sized and borrowed exclusively, and need no initial value.
        unsafe { core::slice::from_raw_parts_mut(taken.as_mut_ptr().cast(), count) }
    }
}

impl<T: 'static> Room<T> for Carver<'_> {
    fn fill(&mut self, count: usize, make: impl Fn(usize) -> T) -> &'static [T] {
        let rows = self.take::<T>(count);
        rows.iter_mut()
            .enumerate()
            .for_each(|(index, row)| _ = row.write(make(index)));
        // SAFETY: as for a vector.
        unsafe { core::slice::from_raw_parts(rows.as_ptr().cast(), count) }
    }

    fn reserve(&mut self, count: usize) -> Growing<T> {
        Growing::within(self.take(count), count)
    }
}

#[inline(always)]
fn settle<T>(place: &mut MaybeUninit<T>, value: T) -> &'static T {
    // SAFETY: as for `Room::fill`.
    unsafe { &*core::ptr::from_ref(place.write(value)) }
}

fn arena(bytes: &mut [MaybeUninit<u8>]) -> Arena {
    // SAFETY: the bytes are part of the borrowed storage, and nothing else uses them.
    unsafe { Arena::new(bytes.as_mut_ptr().cast(), bytes.len()) }
}

fn vacant<const N: usize>(_: usize) -> [Cell<u16>; N] {
    [const { Cell::new(NONE) }; N]
}

fn frame(parts: &'static Parts, index: usize) -> Frame {
    let raw = RawContext {
        host: &parts.host,
        shared: Cell::new(null_mut()),
        local: Cell::new(null_mut()),
        settings: Cell::new(null()),
        object: null(),
        flags: Cell::new(0),
    };
    Frame {
        raw,
        thread: Cell::new(None),
        epoch: Cell::new(0),
        overriding: None,
        module: index as u16,
    }
}

type Indices<const N: usize> = &'static [[Cell<u16>; N]];

#[inline(always)]
fn core(
    parts: &'static Parts,
    arena: Arena,
    modules: (&'static [Module], Indices<2>),
    functions: (Growing<Function>, Indices<SPREAD>),
    listeners: &'static [Listener],
) -> Core {
    let (by_name, started) = modules.1.as_flattened().split_at(modules.1.len());
    Core {
        functions: functions.0,
        buckets: functions.1.as_flattened(),
        modules: modules.0,
        listeners,
        by_name: List {
            slots: by_name,
            len: Cell::new(0),
        },
        started: List {
            slots: started,
            len: Cell::new(0),
        },
        arena,
        config: Default::default(),
        overrides: Cell::new(None),
        parts,
        main: OnceCell::new(),
        source: Default::default(),
        platform: Cell::new(None),
        sink: Cell::new(None),
        observer: Cell::new(None),
        serial: Cell::new(0),
        free_function: Cell::new(NONE),
        functions_used: Cell::new(0),
        free_module: Cell::new(0),
        any_conflict: Cell::new(false),
        any_legacy: Default::default(),
    }
}

/// A number that no recent thread or registry has.
fn next_id() -> u16 {
    static LAST: AtomicU16 = AtomicU16::new(0);
    #[cfg(target_has_atomic = "16")]
    let id = LAST.fetch_add(1, Ordering::Relaxed);
    // Such a core has one thread.
    #[cfg(not(target_has_atomic = "16"))]
    let id = (
        LAST.load(Ordering::Relaxed),
        LAST.store(
            LAST.load(Ordering::Relaxed).wrapping_add(1),
            Ordering::Relaxed,
        ),
    )
        .0;
    id
}

#[inline(always)]
fn thread(
    place: &mut MaybeUninit<Thread>,
    core: &'static Core,
    arena: &'static Arena,
    frames: &'static [Frame],
    objects: &'static [Object],
) -> &'static Thread {
    let thread = Thread {
        current: Cell::new(null()),
        attention: Cell::new(0),
        core,
        frames,
        arena,
        objects,
        steps: Default::default(),
        overlay: Default::default(),
        serial: Cell::new(0),
        id: next_id(),
        depth: Cell::new(0),
        runaway: Cell::new(false),
        in_request: Cell::new(false),
        request_dirty: Cell::new(false),
        logging: Cell::new(false),
        is_main: core.main.get().is_none(),
        pending: Cell::new(None),
    };
    let thread = settle(place, thread);
    frames
        .iter()
        .for_each(|frame| frame.thread.set(Some(thread)));
    if thread.is_main {
        let _ = core.main.set(thread);
    }
    thread
}

impl<const MODULES: usize, const ARENA: usize, const OBJECTS: usize>
    ThreadTables<MODULES, ARENA, OBJECTS>
{
    const fn new() -> Self {
        Self {
            thread: MaybeUninit::uninit(),
            frames: Vec::new(),
            objects: Vec::new(),
            arena: Bytes(MaybeUninit::uninit()),
        }
    }

    fn arena(&mut self) -> Arena {
        // SAFETY: the bytes are part of the borrowed storage, and nothing else uses them.
        unsafe { Arena::new(self.arena.0.as_mut_ptr().cast(), ARENA) }
    }

    #[inline(always)]
    fn lay_out(
        &mut self,
        make: impl FnOnce(Arena) -> (&'static Core, &'static Arena),
    ) -> &'static Thread {
        let (core, arena) = make(self.arena());
        let frames = self
            .frames
            .as_mut_view()
            .fill(core.modules.len(), |index| frame(core.parts, index));
        let objects = self
            .objects
            .as_mut_view()
            .fill(OBJECTS, |_| Object::default());
        thread(&mut self.thread, core, arena, frames, objects)
    }
}

impl<const MODULES: usize, const ARENA: usize, const OBJECTS: usize>
    WorkerStorage<MODULES, ARENA, OBJECTS>
{
    /// Unused memory.
    pub const fn new() -> Self {
        const { assert!(OBJECTS < 1 << 15, "a table holds at most 32767 rows") };
        Self {
            own_arena: MaybeUninit::uninit(),
            tables: ThreadTables::new(),
        }
    }

    pub(crate) fn lay_out(&mut self, core: &'static Core) -> Result<&'static Thread, Error> {
        if MODULES < core.modules.len() {
            return Err(error!(
                Full,
                "the worker's storage needs MODULES of {} or more",
                core.modules.len()
            ));
        }
        Ok(self
            .tables
            .lay_out(|arena| (core, settle(&mut self.own_arena, arena))))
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
            core: MaybeUninit::uninit(),
            modules: Vec::new(),
            orders: Vec::new(),
            functions: Vec::new(),
            buckets: Vec::new(),
            listeners: Vec::new(),
            main: ThreadTables::new(),
        }
    }

    pub(crate) fn lay_out(&mut self, parts: &'static Parts) -> &'static Thread {
        let modules = (
            self.modules.as_mut_view().fill(M, Module::new),
            self.orders.as_mut_view().fill(M, vacant),
        );
        let functions = (
            self.functions.as_mut_view().reserve(F),
            self.buckets.as_mut_view().fill(F, vacant),
        );
        let listeners = self
            .listeners
            .as_mut_view()
            .fill(L, |_| Listener::default());
        self.main.lay_out(|arena| {
            let core = settle(
                &mut self.core,
                core(parts, arena, modules, functions, listeners),
            );
            (core, &core.arena)
        })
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

fn carve_thread(
    room: &mut Carver<'_>,
    core: &'static Core,
    arena: &'static Arena,
    objects: u32,
) -> &'static Thread {
    let frames = room.fill(core.modules.len(), |index| frame(core.parts, index));
    let objects = room.fill(objects as usize, |_| Object::default());
    thread(&mut room.take(1)[0], core, arena, frames, objects)
}

pub(crate) fn carve(
    memory: &mut [MaybeUninit<u8>],
    sizes: &Capacities,
    parts: &'static Parts,
) -> Result<&'static Thread, Error> {
    let mut room = Carver::new(memory, sizes, Capacities::memory_size)?;
    let modules = (
        room.fill(sizes.modules as usize, Module::new),
        room.fill(sizes.modules as usize, vacant),
    );
    let functions = (
        room.reserve(sizes.functions as usize),
        room.fill(sizes.functions as usize, vacant),
    );
    let listeners = room.fill(sizes.listeners as usize, |_| Listener::default());
    let arena = arena(room.take(sizes.arena as usize));
    let core = settle(
        &mut room.take(1)[0],
        core(parts, arena, modules, functions, listeners),
    );
    Ok(carve_thread(&mut room, core, &core.arena, sizes.objects))
}

pub(crate) fn carve_worker(
    memory: &mut [MaybeUninit<u8>],
    sizes: &Capacities,
    core: &'static Core,
) -> Result<&'static Thread, Error> {
    let sizes = Capacities {
        modules: core.modules.len() as u32,
        ..*sizes
    };
    let mut room = Carver::new(memory, &sizes, Capacities::worker_size)?;
    let arena = arena(room.take(sizes.arena as usize));
    let arena = settle(&mut room.take(1)[0], arena);
    Ok(carve_thread(&mut room, core, arena, sizes.objects))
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
        static TAKEN: ::core::sync::atomic::AtomicBool =
            ::core::sync::atomic::AtomicBool::new(false);
        ::core::assert!(
            !TAKEN.swap(true, ::core::sync::atomic::Ordering::SeqCst),
            "this storage is already taken"
        );
        // SAFETY: the flag lets only one caller get here.
        unsafe { &mut *&raw mut STORAGE }
    }};
}
