//! `ext.h`: one registry for the process, behind two functions.

use core::cell::{OnceCell, RefCell};
use core::ffi::{CStr, c_char, c_int};
use core::fmt::Write;
use modreg::text::Lossy;
use modreg::{Error, ErrorKind, MAX_EXT_NUM, Registry, State, Storage};
use modreg_dynload::{Loader, keys, system};

static mut STORAGE: Storage<MAX_EXT_NUM, { MAX_EXT_NUM * 256 }, { MAX_EXT_NUM << 15 }, 16, 16> =
    Storage::new();
static mut LOADER: OnceCell<Loader<'static, { MAX_EXT_NUM + 64 }>> = OnceCell::new();
static mut REGISTRY: OnceCell<RefCell<Registry<'static>>> = OnceCell::new();

/// # Safety
/// One thread uses this interface, and its caller vouches for the add-ons.
#[allow(
    clippy::deref_addrof,
    reason = "a plain reference to a `static mut` is refused"
)]
unsafe fn registry() -> &'static RefCell<Registry<'static>> {
    // SAFETY: the caller's promise. The storage is borrowed once, when the cell is filled.
    unsafe {
        (*&raw const REGISTRY).get_or_init(|| {
            let mut registry = Registry::new(&mut *&raw mut STORAGE);
            registry.set_source((*&raw const LOADER).get_or_init(|| Loader::new()));
            let own = libc::getenv(c"LD_LIBRARY_PATH".as_ptr())
                .as_ref()
                .map_or(c"", |dirs| CStr::from_ptr(dirs));
            // Like the dynamic loader, a program that runs with raised privileges ignores the variable.
            let own = if libc::getauxval(libc::AT_SECURE) == 0 {
                own.to_bytes()
            } else {
                &[]
            };
            let mut dirs = heapless::String::<{ modreg::MAX_VALUE }>::new();
            let _ = write!(dirs, "{}:/usr/local/lib:/usr/lib:/lib", Lossy(own));
            // Neither can fail: the values are within the limit, and the arena is empty.
            let _ = registry
                .configure(keys::EXTENSION_DIR.name(), &dirs)
                .and(registry.configure(keys::SHARED_SYMBOLS.name(), "*"));
            RefCell::new(registry)
        })
    }
}

/// Looks for a bare name as `dlopen` does, and then as `NAME.so` and `libNAME.so`.
///
/// # Safety
/// The caller vouches for whatever has that name.
unsafe fn load(registry: &mut Registry<'_>, request: &str) -> Result<(), Error> {
    if request.is_empty() || request.contains('/') {
        return registry.load(request);
    } else if let Some(path) = system::find_in_folders(request) {
        return registry.load(path.as_str());
    }
    match registry.load(request) {
        // SAFETY: the caller's promise.
        Err(error) if error.kind() == ErrorKind::NotFound => registry.load(
            unsafe { system::find_by_opening(request) }
                .ok_or(error)?
                .as_str(),
        ),
        loaded => loaded,
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn load_ext(path: *const c_char) -> c_int {
    // SAFETY: the header's contract.
    let (Ok(mut registry), path) = (unsafe {
        (
            registry().try_borrow_mut(),
            path.as_ref().map(|path| CStr::from_ptr(path).to_str()),
        )
    }) else {
        return -2;
    };
    if registry.modules().count() == MAX_EXT_NUM {
        return -1;
    }
    let Some(Ok(path)) = path else { return -2 };
    // SAFETY: the header's contract.
    let loaded = unsafe { load(&mut registry, path) };
    // This interface has no way to retry, so a failed module gives its slot back.
    let failed = |registry: &Registry<'_>| -> Option<heapless::String<1024>> {
        registry
            .modules()
            .find(|module| module.state() != State::Running)?
            .name()
            .try_into()
            .ok()
    };
    while failed(&registry).is_some_and(|name| registry.unload(&name).is_ok()) {}
    match loaded.map_err(|error| error.kind()) {
        Ok(()) => registry.modules().count() as c_int,
        Err(ErrorKind::NoEntry) => -3,
        Err(_) => -2,
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn call_ext_func(extension: *const c_char, function: *const c_char) -> c_int {
    if extension.is_null() || function.is_null() {
        return -1;
    }
    // SAFETY: the header's contract.
    let (registry, extension, function) = unsafe {
        (
            registry(),
            CStr::from_ptr(extension),
            CStr::from_ptr(function),
        )
    };
    let mut name = heapless::String::<1024>::new();
    let (Ok(registry), Ok(())) = (
        registry.try_borrow(),
        write!(
            name,
            "{}.{}",
            Lossy(extension.to_bytes()),
            Lossy(function.to_bytes())
        ),
    ) else {
        return -1;
    };
    // The result has nowhere to go, so one that does not fit is no failure.
    match registry
        .call(&name, &[], &mut [])
        .map_err(|error| error.kind())
    {
        Ok(_) | Err(ErrorKind::BufferTooSmall) => 0,
        Err(_) => -1,
    }
}
