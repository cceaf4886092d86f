//! The C library's dynamic loader.
//!
//! Unsafe: opening a library runs its constructors, and its entry is read on trust.
#![allow(unsafe_code)]

use super::ext_entry;
use core::ffi::{CStr, c_char, c_int, c_void};
use core::ops::Range;
use core::ptr::{NonNull, null};
use modreg::abi::{MAGIC, RawEntry, VERSION};
use modreg::text::Lossy;
use modreg::{Error, error};
use modreg_elf::{Elf, Machine};
use modreg_linux::sys::Path;

/// The table that an opened add-on exports.
pub enum Exported {
    /// What `modreg_module_<name>` points to.
    Entry(*const RawEntry),
    /// What `get_ext_entry` returned.
    ExtEntry(ext_entry::Table),
}

// Before glibc 2.34 these functions are in a library of their own.
#[link(name = "dl")]
unsafe extern "C" {
    fn dlinfo(handle: *mut c_void, request: c_int, answer: *mut c_void) -> c_int;
}

const RTLD_DI_LINKMAP: c_int = 2;
/// A library's first page is mapped, and starts with its ELF header.
const PAGE: usize = 4096;

/// The start of the loader's record of a library, which glibc and musl both publish for debuggers.
#[repr(C)]
struct LinkMap {
    bias: usize,
    name: *mut c_char,
    dynamic: *const c_void,
    next: *const LinkMap,
}

/// An open handle.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Library(NonNull<c_void>);

/// The loader's last complaint, without the path that it starts with.
fn complaint(path: &CStr) -> Error {
    // SAFETY: the result is null or a C string that lasts until this thread's next such call.
    let text = unsafe {
        libc::dlerror()
            .as_ref()
            .map_or(c"dlopen failed", |text| CStr::from_ptr(text))
    }
    .to_bytes();
    let rest = text
        .strip_prefix(path.to_bytes())
        .and_then(|rest| rest.strip_prefix(b": "));
    error!(Invalid, "cannot be opened: {}", Lossy(rest.unwrap_or(text)))
}

/// Forgets a complaint that nobody is to read.
fn found<T>(result: Option<T>) -> Option<T> {
    // SAFETY: it takes nothing.
    result.or_else(|| (unsafe { libc::dlerror() }, None).1)
}

fn holder_of(address: usize) -> Option<libc::Dl_info> {
    // SAFETY: all zeros are a valid `Dl_info`, and the address is only compared.
    unsafe {
        let mut info: libc::Dl_info = core::mem::zeroed();
        (libc::dladdr(core::ptr::without_provenance(address), &mut info) != 0).then_some(info)
    }
}

/// What this program was built for, by its own header. A target file may not tell the compiler.
pub fn own_machine() -> Machine {
    let start = holder_of(own_machine as *const () as usize)
        .map(|info| info.dli_fbase.cast_const().cast::<u8>());
    // SAFETY: the first page of this code's own file, which stays mapped.
    let page = start
        .filter(|start| !start.is_null())
        .map_or(&[][..], |start| unsafe {
            core::slice::from_raw_parts(start, PAGE)
        });
    let machine = Elf::with(&page, |elf| Ok(elf.machine)).unwrap_or(Machine::COMPILED);
    Machine {
        libc: Machine::COMPILED.libc,
        ..machine
    }
}

/// The file of the library that is mapped at `address`.
pub(super) fn path_at(address: usize) -> Option<Path> {
    // SAFETY: the name is a C string of the dynamic loader's, and is copied at once.
    let name = unsafe { CStr::from_ptr(holder_of(address)?.dli_fname) };
    Path::new(name.to_str().ok()?).ok()
}

/// The file of the C library.
pub(crate) fn libc_path() -> Option<Path> {
    path_at(libc::dlerror as *const () as usize)
}

/// Writes `name` over the name of a library, if that is as long. `name` may hold a NUL, and what
/// follows that is kept for [`Library::reveal_name`].
///
/// # Safety
/// `place` is the name in a link map, which the loader allocated and has no more need of.
unsafe fn rewrite(place: *mut c_char, name: &[&str]) {
    let length: usize = name.iter().map(|part| part.len()).sum();
    // SAFETY: the caller's promise. The old NUL stays, so a reader on another thread finds an end.
    unsafe {
        if length < libc::strlen(place) {
            let bytes = name.iter().flat_map(|part| part.bytes()).chain([0, 0]);
            bytes
                .enumerate()
                .for_each(|(at, byte)| place.cast::<u8>().add(at).write_volatile(byte));
        }
    }
}

/// Renames the library that was opened as `path`, before there is a handle on it.
///
/// # Safety
/// It runs in a constructor, in the `dlopen` that opens `path`.
pub(crate) unsafe fn rename_while_opening(path: &CStr, name: &str) {
    // SAFETY: the program's map leads the list. That only grows meanwhile: glibc
    // holds its lock over constructors, and musl removes nothing that it has opened.
    unsafe {
        let mut maps = core::iter::successors(
            Library::program().and_then(|program| program.map()),
            |map| map.next.as_ref(),
        );
        if let Some(map) = maps.find(|map| !map.name.is_null() && CStr::from_ptr(map.name) == path)
        {
            rewrite(map.name, &[name]);
        }
    }
}

impl Library {
    /// # Safety
    /// The file's constructors, and those of what it needs, are sound.
    pub(crate) unsafe fn open(path: &Path, is_global: bool) -> Result<Self, Error> {
        let flags = if is_global {
            libc::RTLD_LAZY | libc::RTLD_GLOBAL
        } else {
            libc::RTLD_NOW | libc::RTLD_LOCAL
        };
        // SAFETY: the caller's promise, and the path is a C string.
        let handle = unsafe { libc::dlopen(path.as_c_str().as_ptr(), flags) };
        NonNull::new(handle)
            .map(Self)
            .ok_or_else(|| complaint(path.as_c_str()))
    }

    /// A new handle on a library that is loaded already, under this name or from this file.
    pub(crate) fn loaded(name: &CStr) -> Option<Self> {
        // SAFETY: the name is a C string, and `RTLD_NOLOAD` runs no code.
        found(NonNull::new(unsafe {
            libc::dlopen(name.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD)
        }))
        .map(Self)
    }

    /// Lends `look` the library that [`Library::loaded`] finds.
    pub(crate) fn with_loaded<T>(name: &CStr, look: impl FnOnce(Self) -> T) -> Option<T> {
        let library = Self::loaded(name)?;
        let seen = look(library);
        // SAFETY: whoever loaded it still holds it, so this unmaps nothing.
        unsafe { library.close() };
        Some(seen)
    }

    /// A new handle on the library at `address`, if closing left it there. musl never unmaps, and
    /// glibc may decline to.
    pub(crate) fn still_at(address: usize) -> Option<Self> {
        // SAFETY: the name is a C string of the dynamic loader's.
        Self::loaded(unsafe { CStr::from_ptr(holder_of(address)?.dli_fname) })
    }

    /// # Safety
    /// The result is not used once the library is closed.
    unsafe fn map<'a>(self) -> Option<&'a LinkMap> {
        let mut map: *const LinkMap = null();
        // SAFETY: the handle is open, and the answer is a pointer to its link map.
        unsafe {
            dlinfo(self.0.as_ptr(), RTLD_DI_LINKMAP, (&raw mut map).cast());
            map.as_ref()
        }
    }

    /// The path that it was opened by.
    pub(super) fn path(self) -> Option<Path> {
        // SAFETY: the map is not kept, and its name is a C string.
        let path = unsafe { CStr::from_ptr(self.map()?.name) }.to_str().ok()?;
        let folder = if path.contains('/') { "" } else { "./" };
        Path::concat(&[folder, path]).ok()
    }

    /// The first that `look` finds in the folders that glibc searches for it, in their order.
    pub(super) fn search_folders<T>(self, look: &dyn Fn(&str) -> Option<T>) -> Option<T> {
        const RTLD_DI_SERINFO: c_int = 4;
        const RTLD_DI_SERINFOSIZE: c_int = 5;
        #[repr(C)]
        struct Folder {
            name: *const c_char,
            flags: u32,
        }
        /// The names follow the folders that are used.
        #[repr(C)]
        struct Folders {
            size: usize,
            count: u32,
            folders: [Folder; 1024],
        }
        // SAFETY: all zeros are valid, the second request is made only if its answer fits, and that
        // holds `count` C strings.
        unsafe {
            let mut all: Folders = core::mem::zeroed();
            let mut ask = |request| {
                (dlinfo(self.0.as_ptr(), request, (&raw mut all).cast()) == 0).then_some(all.size)
            };
            found(ask(RTLD_DI_SERINFOSIZE)).filter(|&size| size <= size_of::<Folders>())?;
            ask(RTLD_DI_SERINFO)?;
            all.folders
                .iter()
                .take(all.count as usize)
                .find_map(|folder| look(CStr::from_ptr(folder.name).to_str().ok()?))
        }
    }

    /// The program itself, which is open for good.
    pub(super) fn program() -> Option<Self> {
        // SAFETY: null asks for the program, and runs no code.
        NonNull::new(unsafe { libc::dlopen(null(), libc::RTLD_LAZY) }).map(Self)
    }

    /// How far the library was moved from the addresses in its file.
    pub(crate) fn bias(self) -> usize {
        // SAFETY: the map is not kept.
        unsafe { self.map() }.map_or(0, |map| map.bias)
    }

    /// If it was opened as `path`, gives it the name that `dladdr`, debuggers and core dumps show.
    pub(crate) fn rename(self, path: &Path, name: &[&str]) {
        // SAFETY: the map is not kept. The loader copied `path`, and keeps what it derived apart.
        unsafe {
            if let Some(map) = self
                .map()
                .filter(|map| CStr::from_ptr(map.name) == path.as_c_str())
            {
                rewrite(map.name, name);
            }
        }
    }

    /// For a core dump: if it was renamed to `shown`, a NUL and a second name, it takes the second.
    /// A handle is a link map in glibc and musl alike, so this takes no lock.
    pub(crate) fn reveal_name(self, shown: &Path) {
        // SAFETY: the handle is open, and only `rename` gives a library a name such as `shown`.
        unsafe {
            let name = self.0.cast::<LinkMap>().as_ref().name;
            if CStr::from_ptr(name) == shown.as_c_str() {
                let second = name.add(shown.as_c_str().count_bytes() + 1);
                second.copy_to(name, libc::strlen(second) + 1);
            }
        }
    }

    /// Whether the library holds `bytes` at an address of its file.
    pub(crate) fn holds(self, address: usize, bytes: &[u8]) -> bool {
        let start = self.bias().wrapping_add(address);
        let is_mapped = [start, start.wrapping_add(bytes.len().saturating_sub(1))]
            .into_iter()
            .all(modreg_linux::sys::process::is_readable);
        // SAFETY: less than a page, of which the first and the last byte can be read.
        is_mapped
            && bytes.len() <= PAGE
            && unsafe {
                core::slice::from_raw_parts(
                    core::ptr::with_exposed_provenance::<u8>(start),
                    bytes.len(),
                )
            } == bytes
    }

    /// Where it, or a library that it needs, has `symbol`.
    pub(crate) fn symbol(self, symbol: &CStr) -> Option<usize> {
        // SAFETY: the handle is open, and the name is a C string.
        found(NonNull::new(unsafe {
            libc::dlsym(self.0.as_ptr(), symbol.as_ptr())
        }))
        .map(|found| found.as_ptr().expose_provenance())
    }

    /// Whether `address` lies in this very library.
    pub(super) fn contains(self, address: usize) -> bool {
        holder_of(address).is_some_and(|info| info.dli_fbase.addr() == self.bias())
    }

    /// Whether it has `symbol` itself.
    pub(super) fn defines(self, symbol: &CStr) -> bool {
        self.symbol(symbol)
            .is_some_and(|address| self.contains(address))
    }

    /// The entry of the module `name`, or of an `ext_entry` add-on. It must lie in `own`, since
    /// `dlsym` also finds the symbols of the library's dependencies.
    ///
    /// # Safety
    /// A symbol of that name is what the ABI says it is.
    #[inline(never)]
    pub(crate) unsafe fn entry(
        self,
        name: Option<&str>,
        own: &Range<usize>,
    ) -> Result<Exported, Error> {
        /// An entry of any ABI starts with its magic number, size and version.
        const LEAST: usize = size_of::<[u32; 3]>();
        let prefix = name.map_or(ext_entry::SYMBOL, |_| "modreg_module_");
        let mut symbol = Path::default();
        symbol.set(&[prefix, name.unwrap_or("")])?;
        let inside = |start: usize, size: usize| own.contains(&start) && size <= own.end - start;
        let Some(address) = self
            .symbol(symbol.as_c_str())
            .filter(|&address| inside(address, LEAST))
        else {
            return Err(error!(
                NoEntry,
                "has no entry: it does not export {}",
                symbol.as_str()
            ));
        };
        let raw = core::ptr::with_exposed_provenance::<RawEntry>(address);
        if name.is_none() {
            // SAFETY: the caller's promise.
            return unsafe { ext_entry::Table::read(raw.cast()) }.map(Exported::ExtEntry);
        }
        // The registry names every other fault of an entry.
        if raw.is_aligned() && inside(address, size_of::<RawEntry>()) {
            // SAFETY: the bytes lie inside the library.
            let entry = unsafe { raw.read() };
            let table_size = (entry.callback_count as usize).saturating_mul(size_of::<usize>());
            let strays =
                |start: usize, size: usize| start != 0 && size != 0 && !inside(start, size);
            if (entry.magic, entry.abi) == (MAGIC, VERSION)
                && (strays(entry.note.addr(), entry.note_size as usize)
                    || strays(entry.callbacks.addr(), table_size))
            {
                return Err(error!(Invalid, "its entry points outside the file"));
            }
        }
        Ok(Exported::Entry(raw))
    }

    /// # Safety
    /// If this is its last handle, nothing runs or points into the library any more. The handle is
    /// not used again.
    pub(crate) unsafe fn close(self) {
        // SAFETY: the caller's promise.
        unsafe { libc::dlclose(self.0.as_ptr()) };
    }
}
