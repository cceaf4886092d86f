//! What a `modreg *` points to, and its making.

use crate::platform::Clock;
use core::cell::{Cell, Ref, RefCell};
use core::ffi::{CStr, c_char, c_void};
use core::fmt::{Display, Write};
use core::mem::MaybeUninit;
use modreg::{Capacities, Error, Level, Parts, Registry, Session, State, error};

pub type Sink = unsafe extern "C" fn(*mut c_void, u32, *const c_char, *const c_char);
pub type Observer = unsafe extern "C" fn(*mut c_void, *const c_char, u32, *const c_char);

/// A function of the firmware's, with its data.
pub(crate) struct Callback<F>(Cell<Option<(F, *mut c_void)>>);

// SAFETY: this library makes no workers, so only the registry's task uses one.
unsafe impl<F> Sync for Callback<F> {}

impl<F: Copy> Callback<F> {
    pub(crate) fn set(&self, function: Option<F>, data: *mut c_void) {
        self.0.set(function.zip(Some(data)));
    }

    fn get(&self) -> Option<(F, *mut c_void)> {
        self.0.get()
    }
}

/// Text with a NUL after it, cut to fit.
struct CText {
    bytes: [u8; 128],
    length: usize,
}

impl Write for CText {
    fn write_str(&mut self, text: &str) -> core::fmt::Result {
        for byte in text.bytes().take(self.bytes.len() - 1 - self.length) {
            self.bytes[self.length] = byte;
            self.length += 1;
        }
        Ok(())
    }
}

impl CText {
    fn new(text: &dyn Display) -> Self {
        let mut made = Self {
            bytes: [0; 128],
            length: 0,
        };
        let _ = write!(made, "{text}");
        made
    }

    fn as_ptr(&self) -> *const c_char {
        self.bytes.as_ptr().cast()
    }
}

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
    error: RefCell<CText>,
}

fn busy() -> Error {
    error!(Busy, "busy: not possible inside a callback")
}

impl Host {
    /// A firmware's tasks cannot be told apart here.
    pub(crate) fn check_thread(&self) -> Result<(), Error> {
        Ok(())
    }

    pub(crate) fn status(&self, result: Result<(), Error>) -> i32 {
        let Err(error) = result else { return 0 };
        self.error.replace(CText::new(&error));
        error.code()
    }

    pub(crate) fn main(&self) -> Result<(&RefCell<Registry<'static>>, &'static Borrowed), Error> {
        Ok((&self.registry, self.borrowed))
    }

    pub(crate) fn registry(&self) -> Result<Ref<'_, Registry<'static>>, Error> {
        self.registry.try_borrow().map_err(|_| busy())
    }

    pub(crate) fn change(
        &self,
        work: &mut dyn FnMut(&mut Registry<'static>, &'static Borrowed) -> Result<(), Error>,
    ) -> i32 {
        let registry = self.registry.try_borrow_mut().map_err(|_| busy());
        self.status(registry.and_then(|mut registry| work(&mut registry, self.borrowed)))
    }

    pub(crate) fn look(
        &self,
        work: &mut dyn FnMut(&Registry<'static>) -> Result<(), Error>,
    ) -> i32 {
        self.status(self.registry().and_then(|registry| work(&registry)))
    }

    pub(crate) fn session(
        &self,
        work: &mut dyn FnMut(&Session<'static>) -> Result<(), Error>,
    ) -> i32 {
        self.look(&mut |registry| work(registry))
    }
}

/// # Safety
/// `text` is a C string that outlives `'a`.
pub(crate) unsafe fn text<'a>(text: *const c_char) -> Result<&'a str, Error> {
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(text) }
        .to_str()
        .map_err(|_| error!(Arguments, "a string is not UTF-8"))
}

/// The caller's memory, handed out from its start.
pub(crate) struct Memory(pub(crate) &'static mut [MaybeUninit<u8>]);

impl Memory {
    /// # Safety
    /// The bytes are ours for ever.
    pub(crate) unsafe fn new(start: *mut c_void, size: usize) -> Option<Self> {
        // SAFETY: the caller's promise.
        (!start.is_null())
            .then(|| Self(unsafe { core::slice::from_raw_parts_mut(start.cast(), size) }))
    }

    pub(crate) fn take<T>(&mut self) -> Option<&'static mut MaybeUninit<T>> {
        let skip = self.0.as_ptr().align_offset(align_of::<T>());
        let rest = core::mem::take(&mut self.0).get_mut(skip..)?;
        let (taken, rest) = rest.split_at_mut_checked(size_of::<T>())?;
        self.0 = rest;
        // SAFETY: the bytes have the size and alignment of a `T`, and are handed out once.
        Some(unsafe { &mut *taken.as_mut_ptr().cast() })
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
        sink: Callback(Cell::new(None)),
        observer: Callback(Cell::new(None)),
        link: Cell::new(None),
        has_unsent: Cell::new(false),
    });
    let sink = &borrowed.sink;
    let log = &*memory
        .take()?
        .write(move |level: Level, module: &str, message: &dyn Display| {
            if let Some((sink, data)) = sink.get() {
                // SAFETY: the firmware gave this function and its data.
                unsafe {
                    sink(
                        data,
                        level as u32,
                        CText::new(&module).as_ptr(),
                        CText::new(message).as_ptr(),
                    )
                }
            }
        });
    let observe = &*memory
        .take()?
        .write(move |module: &str, state: State, reason: &str| {
            if let Some((observer, data)) = borrowed.observer.get() {
                // SAFETY: as above.
                unsafe {
                    observer(
                        data,
                        CText::new(&module).as_ptr(),
                        state as u32,
                        CText::new(&reason).as_ptr(),
                    )
                }
            }
        });
    let mut registry = Registry::in_memory(memory.0, capacities, parts).ok()?;
    registry.set_log(log);
    registry.observe(observe);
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
