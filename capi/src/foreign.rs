//! Text, memory and callbacks that come from C. The library for Cortex-M compiles this file too.

use core::cell::Cell;
use core::ffi::{CStr, c_char, c_void};
use core::fmt::{self, Display, Write};
use core::mem::MaybeUninit;
use modreg::{Capacities, Error, Level, Parts, Registry, State, error};

/// The bytes, with the NUL, of a module's name and of a line for a callback.
const MAX_SOURCE: usize = if cfg!(target_os = "none") { 128 } else { 256 };
pub(crate) const MAX_LINE: usize = if cfg!(target_os = "none") { 128 } else { 1024 };

pub type Sink = unsafe extern "C" fn(*mut c_void, u32, *const c_char, *const c_char);
pub type Observer = unsafe extern "C" fn(*mut c_void, *const c_char, u32, *const c_char);

/// A function of the host's, with its data.
pub(crate) struct Callback<F>(Cell<Option<(F, *mut c_void)>>);

// SAFETY: a callback is set only on the registry's thread while it has no workers, which only read the log's.
unsafe impl<F> Sync for Callback<F> {}

impl<F: Copy> Callback<F> {
    pub(crate) const fn new() -> Self {
        Self(Cell::new(None))
    }

    pub(crate) fn set(&self, function: Option<F>, data: *mut c_void) {
        self.0.set(function.zip(Some(data)));
    }

    fn get(&self) -> Option<(F, *mut c_void)> {
        self.0.get()
    }
}

/// Text with a NUL after it, cut to fit after a whole character.
pub(crate) struct CText<const N: usize> {
    bytes: [u8; N],
    length: usize,
}

impl<const N: usize> Write for CText<N> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let mut count = text.len().min(N - 1 - self.length);
        while !text.is_char_boundary(count) {
            count -= 1;
        }
        self.bytes[self.length..][..count].copy_from_slice(&text.as_bytes()[..count]);
        self.length += count;
        (count == text.len()).then_some(()).ok_or(fmt::Error)
    }
}

impl<const N: usize> CText<N> {
    pub(crate) fn new(text: &dyn Display) -> Self {
        let mut made = Self {
            bytes: [0; N],
            length: 0,
        };
        let _ = write!(made, "{text}");
        made
    }

    pub(crate) fn as_ptr(&self) -> *const c_char {
        self.bytes.as_ptr().cast()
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
    /// The bytes are ours for as long as the registry lasts.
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

    /// Makes a registry in the rest of the memory, which logs to `sink` and tells `observer`.
    pub(crate) fn into_registry(
        mut self,
        capacities: &Capacities,
        parts: &'static Parts,
        sink: &'static Callback<Sink>,
        observer: &'static Callback<Observer>,
    ) -> Option<Registry<'static>> {
        let log = move |level: Level, module: &str, message: &dyn Display| {
            if let Some((sink, data)) = sink.get() {
                let module = CText::<MAX_SOURCE>::new(&module);
                let message = CText::<MAX_LINE>::new(message);
                // SAFETY: the host gave this function and its data.
                unsafe { sink(data, level as u32, module.as_ptr(), message.as_ptr()) }
            }
        };
        let observe = move |module: &str, state: State, reason: &str| {
            if let Some((observer, data)) = observer.get() {
                let module = CText::<MAX_SOURCE>::new(&module);
                let reason = CText::<MAX_LINE>::new(&reason);
                // SAFETY: as above.
                unsafe { observer(data, module.as_ptr(), state as u32, reason.as_ptr()) }
            }
        };
        let log = self.take()?.write(log);
        let observe = self.take()?.write(observe);
        let mut registry = Registry::in_memory(self.0, capacities, parts).ok()?;
        registry.set_log(&*log);
        registry.observe(&*observe);
        Some(registry)
    }
}
