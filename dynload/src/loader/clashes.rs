//! Symbols that the dynamic loader would bind to another add-on's code or data, without a word.

use super::library::Library;
use super::table::{File, Row};
use core::ffi::CStr;
use core::fmt::Display;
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
            Invalid,
            "has unique symbols, so the old code would run: build it with -fvisibility=hidden -fno-gnu-unique"
        )),
        false => Ok(()),
    }
}

/// The first that `look` finds among the exported symbols which `is_wanted` picks.
fn find<T>(
    dynamic: &Dynamic<'_>,
    is_wanted: &dyn Fn(&Symbol) -> bool,
    look: &dyn Fn(&CStr) -> Option<T>,
) -> Option<T> {
    let exported = |symbol: &Symbol| {
        symbol.defined
            && symbol.binding != STB_LOCAL
            && ![STT_NOTYPE, STT_TLS].contains(&symbol.kind)
    };
    dynamic
        .symbols()
        .filter(exported)
        .filter(|symbol| is_wanted(symbol))
        .find_map(|symbol| {
            let mut name = [0; MAX_SYMBOL];
            dynamic.elf.string(symbol.name_at, &mut name);
            look(CStr::from_bytes_until_nul(&name).ok()?)
        })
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
    let shadowed = find(dynamic, &|_| true, &|name| {
        // These are reached through the library's own handle, and never by a search.
        let is_entry = matches!(name.to_bytes(), b"get_ext_entry" | b"_init" | b"_fini")
            || name.to_bytes().starts_with(b"modreg_module_");
        let address = Library::program()?.symbol(name).filter(|_| !is_entry)?;
        older().any(|row| row.memory().contains(&address)).then(|| {
            error!(Invalid, "exports {}, which shared_symbols has bound to the old code: restart the program, or hide the symbol", Lossy(name.to_bytes()))
        })
    });
    shadowed.map_or(Ok(()), Err)
}

/// Warns of a C++ static that glibc makes one object for this add-on and another.
pub(super) fn warn_of_shared_statics(
    dynamic: &Dynamic<'_>,
    rows: &[Row],
    warn: &dyn Fn(&dyn Display),
) {
    let is_variable = |symbol: &Symbol| {
        symbol.binding == STB_GNU_UNIQUE
            && dynamic
                .elf
                .holder(symbol.address, 1)
                .is_some_and(|load| load.allows(PF_W))
    };
    find(dynamic, &is_variable, &|name| {
        let is_standard = modreg_elf::is_standard_cxx(name.to_bytes());
        let has_it = |row: &&Row| {
            row.mapping
                .get()
                .and_then(|mapping| mapping.library.symbol(name))
                .is_some_and(|at| row.memory().contains(&at))
        };
        let other = rows
            .iter()
            .filter(|_| !is_standard && cfg!(target_env = "gnu"))
            .find(has_it)?
            .file
            .get();
        warn(&format_args!(
            "shares the C++ static {} with {}: build both with -fvisibility=hidden -fno-gnu-unique",
            Lossy(name.to_bytes()),
            other.name()
        ));
        Some(())
    });
}
