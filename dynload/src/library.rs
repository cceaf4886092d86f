//! `dlopen`, `dlsym` and `dlclose`.
//!
//! Unsafe: opening a library runs its constructors, and its entry is read on trust.
#![allow(unsafe_code)]

use crate::sys::Path;
use core::ffi::{CStr, c_void};
use core::ops::Range;
use core::ptr::NonNull;
use modreg::abi::{ExtEntry, MAGIC, RawEntry};
use modreg::text::Lossy;
use modreg::{Code, Error, error};

// Before glibc 2.34 these functions are in a library of their own.
#[link(name = "dl")]
unsafe extern "C" {
    fn dlinfo(
        handle: *mut c_void,
        request: core::ffi::c_int,
        answer: *mut c_void,
    ) -> core::ffi::c_int;
}

const RTLD_DI_LINKMAP: core::ffi::c_int = 2;

#[derive(Clone, Copy)]
pub(crate) struct Library(NonNull<c_void>);

/// The loader's last complaint, without the path that it starts with.
fn complaint(path: &Path) -> Error {
    // SAFETY: the result is null or a C string that lasts until this thread's next such call.
    let text = unsafe {
        libc::dlerror()
            .as_ref()
            .map_or(c"dlopen failed", |text| CStr::from_ptr(text))
    }
    .to_bytes();
    let rest = text
        .strip_prefix(path.as_str().as_bytes())
        .and_then(|rest| rest.strip_prefix(b": "));
    error!(Invalid, "cannot be opened: {}", Lossy(rest.unwrap_or(text)))
}

impl Library {
    /// # Safety
    /// The file's constructors, and those of what it needs, are sound.
    pub(crate) unsafe fn open(path: &Path, shared_symbols: bool) -> Result<Self, Error> {
        let flags = if shared_symbols {
            libc::RTLD_LAZY | libc::RTLD_GLOBAL
        } else {
            libc::RTLD_NOW | libc::RTLD_LOCAL
        };
        // SAFETY: the caller's promise, and the path ends in a NUL.
        NonNull::new(unsafe { libc::dlopen(path.as_ptr(), flags) })
            .map(Self)
            .ok_or_else(|| complaint(path))
    }

    /// How far the library was moved from the addresses in its file.
    pub(crate) fn bias(self) -> usize {
        let mut map: *const usize = core::ptr::null();
        // SAFETY: the handle is open. A link map starts with that distance, in glibc and musl alike.
        unsafe {
            dlinfo(self.0.as_ptr(), RTLD_DI_LINKMAP, (&raw mut map).cast());
            map.as_ref().map_or(0, |bias| *bias)
        }
    }

    /// The entry of the module `name`, or of an `ext_entry` add-on. It must lie in `own`, since
    /// `dlsym` also finds the symbols of the library's dependencies.
    ///
    /// # Safety
    /// A symbol of that name is what the ABI says it is.
    pub(crate) unsafe fn entry(
        self,
        name: Option<&str>,
        own: &Range<usize>,
    ) -> Result<Code, Error> {
        let symbol = Path::format(format_args!(
            "{}{}",
            name.map_or("get_ext_entry", |_| "modreg_module_"),
            name.unwrap_or("")
        ))?;
        // SAFETY: the handle is open, and the name ends in a NUL.
        let found = unsafe { libc::dlsym(self.0.as_ptr(), symbol.as_ptr()) };
        let inside = |start: usize, size: usize| own.contains(&start) && size <= own.end - start;
        if !inside(found.addr(), 12) {
            return Err(error!(
                NoEntry,
                "has no entry: it does not export {}",
                symbol.as_str()
            ));
        } else if name.is_none() {
            // SAFETY: the caller's promise.
            return Ok(Code::Legacy(unsafe {
                core::mem::transmute::<*mut c_void, extern "C" fn() -> *const ExtEntry>(found)()
            }));
        }
        let raw = found.cast_const().cast::<RawEntry>();
        // The registry names every other fault of an entry.
        // SAFETY: the bytes read lie inside the library.
        let entry = (raw.is_aligned() && inside(found.addr(), size_of::<RawEntry>()))
            .then(|| unsafe { raw.read() });
        if let Some(
            entry @ RawEntry {
                magic: MAGIC,
                abi: modreg::abi::VERSION,
                ..
            },
        ) = entry
        {
            let callbacks = (
                entry.callbacks.addr(),
                (entry.callback_count as usize).saturating_mul(size_of::<usize>()),
            );
            let strays = |(start, size)| start != 0 && size != 0 && !inside(start, size);
            if strays((entry.note.addr(), entry.note_size as usize)) || strays(callbacks) {
                return Err(error!(Invalid, "its entry points outside the file"));
            }
        }
        Ok(Code::Entry(raw))
    }

    /// # Safety
    /// Nothing runs or points into the library any more, and the handle is not used again.
    pub(crate) unsafe fn close(self) {
        // SAFETY: the caller's promise.
        unsafe { libc::dlclose(self.0.as_ptr()) };
    }

    /// A new handle on the library at `address`, if closing left it there. musl never unmaps, and
    /// glibc may decline to.
    pub(crate) fn still_at(address: usize) -> Option<Self> {
        // SAFETY: all zeros are a valid `Dl_info`, and the address is only compared. The name is the
        // dynamic loader's own, and `RTLD_NOLOAD` runs no code.
        unsafe {
            let mut info: libc::Dl_info = core::mem::zeroed();
            let found = libc::dladdr(core::ptr::without_provenance(address), &mut info) != 0;
            NonNull::new(if found {
                libc::dlopen(info.dli_fname, libc::RTLD_LAZY | libc::RTLD_NOLOAD)
            } else {
                return None;
            })
            .map(Self)
        }
    }
}
