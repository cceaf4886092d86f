//! Symbols that the dynamic loader would bind to another add-on's code or data, without a word.

use super::library::{self, Library};
use super::table::{File, Row};
use super::{owners, system};
use core::ffi::CStr;
use modreg::text::Lossy;
use modreg::{Error, error};
use modreg_elf::names::{PF_W, STB_GNU_UNIQUE, STB_LOCAL, STT_NOTYPE, STT_TLS};
use modreg_elf::{Dynamic, Symbol};

/// Longer names are passed over.
const MAX_SYMBOL: usize = 512;

/// Refuses a version of an add-on that glibc would give the statics of the version before.
pub(super) fn check_no_unique(dynamic: &Dynamic<'_>) -> Result<(), Error> {
    match dynamic
        .symbols()
        .any(|symbol| symbol.defined && symbol.binding == STB_GNU_UNIQUE)
    {
        true => Err(error!(
            NeedsRestart,
            "has unique symbols, so the old code would run: restart the program, or build it with -fvisibility=hidden -fno-gnu-unique"
        )),
        false => Ok(()),
    }
}

pub(super) fn is_exported(symbol: &Symbol) -> bool {
    symbol.defined && symbol.binding != STB_LOCAL
}

/// The first that `look` finds among the exported functions and objects which `is_wanted` picks.
fn find<T>(
    dynamic: &Dynamic<'_>,
    is_wanted: &dyn Fn(&Symbol) -> bool,
    look: &dyn Fn(&Symbol, &CStr) -> Option<T>,
) -> Option<T> {
    let picks =
        |symbol: &Symbol| is_exported(symbol) && symbol.kind != STT_NOTYPE && is_wanted(symbol);
    find_symbol(dynamic, &picks, look)
}

/// The same among all symbols.
pub(super) fn find_symbol<T>(
    dynamic: &Dynamic<'_>,
    is_wanted: &dyn Fn(&Symbol) -> bool,
    look: &dyn Fn(&Symbol, &CStr) -> Option<T>,
) -> Option<T> {
    dynamic
        .symbols()
        .filter(|symbol| is_wanted(symbol))
        .find_map(|symbol| {
            let mut name = [0; MAX_SYMBOL];
            dynamic.elf.string(symbol.name_at, &mut name);
            look(&symbol, CStr::from_bytes_until_nul(&name).ok()?)
        })
}

/// Whether every search finds a symbol of this file in `loaded` first.
pub(super) fn is_global(dynamic: &Dynamic<'_>, loaded: Library) -> bool {
    let first = find(dynamic, &|symbol| symbol.kind != STT_TLS, &|_, name| {
        let address = Library::program()?.symbol(name)?;
        loaded.contains(address).then_some(())
    });
    first.is_some()
}

/// Refuses a version of an add-on whose own functions would be found in the version before, as
/// that one's symbols are shared.
pub(super) fn check_not_shadowed(
    dynamic: &Dynamic<'_>,
    file: &File,
    rows: &[Row],
) -> Result<(), Error> {
    let older = || {
        rows.iter().filter(|row| {
            row.lingers_beside(file) && row.mapping.get().is_some_and(|mapping| mapping.is_global)
        })
    };
    if older().next().is_none() {
        return Ok(());
    }
    let shadowed = find(dynamic, &|symbol| symbol.kind != STT_TLS, &|_, name| {
        // These are reached through the library's own handle, and never by a search.
        let is_entry = matches!(name.to_bytes(), b"get_ext_entry" | b"_init" | b"_fini")
            || name.to_bytes().starts_with(b"modreg_module_");
        let address = Library::program()?.symbol(name).filter(|_| !is_entry)?;
        older().any(|row| row.memory().contains(&address)).then(|| {
            error!(NeedsRestart, "exports {}, which shared_symbols has bound to the old code: restart the program, or hide the symbol", Lossy(name.to_bytes()))
        })
    });
    shadowed.map_or(Ok(()), Err)
}

/// Whether the file gives a symbol the bytes that lie at `address` of `library`, as far as a page shows.
fn has_same_bytes(
    dynamic: &Dynamic<'_>,
    symbol: &Symbol,
    library: Library,
    address: usize,
) -> bool {
    let mut bytes = [0; 4096];
    let bytes = &mut bytes[..symbol.size.min(4096) as usize];
    let elf = dynamic.elf;
    elf.offset_of(symbol.address, 1)
        .and_then(|offset| elf.bytes.read(offset, bytes))
        .is_some_and(|()| library.holds(address.wrapping_sub(library.bias()), bytes))
}

/// Refuses a file with a C++ static that glibc would make one object with another add-on's. `lends`
/// says which add-ons are meant to share theirs.
pub(super) fn check_own_statics(
    dynamic: &Dynamic<'_>,
    addon: &File,
    rows: &[Row],
    lends: &dyn Fn(&str) -> bool,
) -> Result<(), Error> {
    let is_unique = |symbol: &Symbol| cfg!(target_env = "gnu") && symbol.binding == STB_GNU_UNIQUE;
    let shared = find(dynamic, &is_unique, &|symbol, name| {
        let is_local_to_threads = symbol.kind == STT_TLS;
        let holder = dynamic.elf.holder(symbol.address, 1);
        let is_constant = !is_local_to_threads && holder.is_some_and(|load| !load.allows(PF_W));
        let has_it = |row: &&Row| {
            let Some(library) = row
                .mapping
                .get()
                .map(|mapping| mapping.stub.unwrap_or(mapping.library))
            else {
                return false;
            };
            library.symbol(name).is_some_and(|at| {
                let is_in_its_library = || {
                    owners::has_libraries(&row.file.get())
                        && library::path_at(at).is_some_and(|path| !system::holds(&path))
                };
                (is_local_to_threads || row.memory().contains(&at) || is_in_its_library())
                    && !(is_constant && has_same_bytes(dynamic, symbol, library, at))
            })
        };
        let mut others = rows
            .iter()
            .filter(|_| !modreg_elf::is_standard_cxx(name.to_bytes()))
            .filter(has_it);
        if others.clone().any(|row| row.lingers_beside(addon)) {
            return Some(error!(
                NeedsRestart,
                "would share the C++ static {} with its old version: restart the program, or build it with -fvisibility=hidden -fno-gnu-unique",
                Lossy(name.to_bytes())
            ));
        }
        let other = others.find(|row| !lends(row.file.get().name()))?.file.get();
        let other = other.name();
        Some(error!(
            Invalid,
            "would share the C++ static {} with {other}: isolate it, build it with -fvisibility=hidden -fno-gnu-unique, or add shared_symbols = {other}",
            Lossy(name.to_bytes())
        ))
    });
    shared.map_or(Ok(()), Err)
}
