//! What a `modreg *` points to, and its making.

use crate::foreign::{CText, Callback, MAX_LINE, Memory, Observer, Sink};
use crate::platform::Clock;
use core::cell::{Cell, RefCell};
use core::ffi::{c_char, c_void};
use modreg::{Capacities, Error, Parts, Registry, Session};

/// The link's part of a dispatch. It is reached through a pointer, so that only `modreg_link` links it.
pub(crate) trait Attachment {
    /// Returns whether bytes are still waiting to be sent.
    fn poll(&'static self, registry: &mut Registry<'static>) -> bool;
    fn is_up(&self) -> bool;
}

/// What the registry borrows.
pub(crate) struct Borrowed {
    pub(crate) clock: Clock,
    pub(crate) sink: Callback<Sink>,
    pub(crate) observer: Callback<Observer>,
    pub(crate) link: Cell<Option<&'static dyn Attachment>>,
    /// The link had bytes left over at the end of the last dispatch.
    pub(crate) has_unsent: Cell<bool>,
}

pub struct Host {
    registry: RefCell<Registry<'static>>,
    pub(crate) borrowed: &'static Borrowed,
    pub(crate) error: RefCell<CText<MAX_LINE>>,
}

impl Host {
    /// A firmware's tasks cannot be told apart here.
    pub(crate) fn check_thread(&self) -> Result<(), Error> {
        Ok(())
    }

    pub(crate) fn main(&self) -> Result<(&RefCell<Registry<'static>>, &'static Borrowed), Error> {
        Ok((&self.registry, self.borrowed))
    }

    pub(crate) fn session(
        &self,
        work: &mut dyn FnMut(&Session<'static>) -> Result<(), Error>,
    ) -> i32 {
        self.look(&mut |registry| work(registry))
    }
}

/// Room for a `Host` and what it borrows, and for alignment and the two closures.
const HOST_SIZE: usize = size_of::<Host>() + size_of::<Borrowed>() + 32;

const fn memory_size(capacities: &Capacities) -> usize {
    HOST_SIZE + capacities.memory_size()
}

/// The terms of `MODREG_MEMORY_SIZE` for a firmware. The build fails if one has become too small.
#[cfg(target_pointer_width = "32")]
const _: () = {
    const fn size([modules, functions, objects, listeners]: [u32; 4]) -> usize {
        memory_size(&Capacities {
            modules,
            functions,
            arena: 0,
            objects,
            listeners,
        })
    }
    let fixed = size([0; 4]);
    assert!(fixed <= 1024);
    assert!(size([1, 0, 0, 0]) - fixed <= 96);
    assert!(size([0, 1, 0, 0]) - fixed <= 24);
    assert!(size([0, 0, 1, 0]) - fixed <= 48);
    assert!(size([0, 0, 0, 1]) - fixed <= 88);
};

#[unsafe(no_mangle)]
pub extern "C" fn modreg_memory_size(capacities: &Capacities) -> usize {
    memory_size(capacities)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn modreg_create(
    memory: *mut c_void,
    size: usize,
    capacities: &Capacities,
) -> Option<&'static Host> {
    const PARTS: Parts = Parts::NONE.settings().deferred();
    // SAFETY: the header's contract.
    create(unsafe { Memory::new(memory, size) }?, capacities, &PARTS)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn modreg_create_full(
    memory: *mut c_void,
    size: usize,
    capacities: &Capacities,
) -> Option<&'static Host> {
    // SAFETY: the header's contract.
    create(
        unsafe { Memory::new(memory, size) }?,
        capacities,
        &Parts::ALL,
    )
}

#[inline(never)]
fn create(
    mut memory: Memory,
    capacities: &Capacities,
    parts: &'static Parts,
) -> Option<&'static Host> {
    let host = memory.take::<Host>()?;
    let borrowed = &*memory.take()?.write(Borrowed {
        clock: Clock::default(),
        sink: Callback::new(),
        observer: Callback::new(),
        link: Cell::new(None),
        has_unsent: Cell::new(false),
    });
    let registry = memory.into_registry(capacities, parts, &borrowed.sink, &borrowed.observer)?;
    Some(host.write(Host {
        registry: RefCell::new(registry),
        borrowed,
        error: RefCell::new(CText::new(&"")),
    }))
}

#[unsafe(no_mangle)]
pub extern "C" fn modreg_error(host: &Host) -> *const c_char {
    host.error.borrow().as_ptr()
}
