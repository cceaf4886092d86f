//! Adapts add-ons of the `ext_entry` form, which `ext.h` describes. Not part of the interface.
//!
//! Such a file has no note, so this writes one for the registry: a provisional one when the file is
//! found, and the real one once its table can be read.
//!
//! Unsafe: reads a table that C code laid out, and calls its functions.
#![allow(unsafe_code)]

use core::ffi::{CStr, c_char, c_int};
use modreg::text::{file_stem, folder};
use modreg::{Buffer, Code, Config, Error, Opening, abi, error};

/// The function that such an add-on exports.
pub const SYMBOL: &str = "get_ext_entry";

const MAX_FUNCTIONS: usize = 16_383;

/// `ext_entry`
#[repr(C)]
struct RawTable {
    name: *const c_char,
    func_nums: c_int,
    functions: *const RawFunction,
}

/// `function_entry`
#[repr(C)]
struct RawFunction {
    fname: *const c_char,
    handler: Option<unsafe extern "C" fn()>,
}

/// An `ext_entry` that passed the checks.
#[derive(Clone, Copy)]
pub struct Table {
    name: &'static CStr,
    functions: &'static [RawFunction],
}

impl Table {
    /// Asks an add-on for its table.
    ///
    /// # Safety
    /// `symbol` is the add-on's [`SYMBOL`]. The add-on keeps the contract of `ext.h`, and is never unmapped.
    pub(super) unsafe fn read(symbol: *const ()) -> Result<Self, Error> {
        let bad = |what: &str| Err(error!(Invalid, "its ext_entry {what}"));
        // SAFETY: by `ext.h`, the symbol is a function of this type, which returns null or a table.
        let raw = unsafe {
            core::mem::transmute::<*const (), extern "C" fn() -> *const RawTable>(symbol)().as_ref()
        };
        let Some(raw) = raw else {
            return bad("is null");
        };
        if raw.name.is_null() {
            return bad("has a null name");
        }
        let functions = match usize::try_from(raw.func_nums) {
            Ok(0) => &[][..],
            // SAFETY: the pointer is not null, and the add-on vouches for the count.
            Ok(count @ ..=MAX_FUNCTIONS) if !raw.functions.is_null() => unsafe {
                core::slice::from_raw_parts(raw.functions, count)
            },
            _ => return bad("has a bad func_nums or null functions"),
        };
        let has_null =
            |function: &RawFunction| function.fname.is_null() || function.handler.is_none();
        if functions.iter().any(has_null) {
            return bad("has a function with a null name or handler");
        }
        // SAFETY: the name is not null, and the add-on vouches for its NUL.
        let name = unsafe { CStr::from_ptr(raw.name) };
        Ok(Self { name, functions })
    }

    /// How many functions the add-on has.
    pub fn function_count(self) -> usize {
        self.functions.len()
    }

    /// The add-on's name, and then those of its functions.
    pub fn names<'a>(self) -> impl Iterator<Item = &'a [u8]> + Clone {
        // SAFETY: `read` refused a null name.
        let name_of = |function: &RawFunction| unsafe { CStr::from_ptr(function.fname) };
        core::iter::once(self.name)
            .chain(self.functions.iter().map(name_of))
            .map(|name| name.to_bytes())
    }

    /// Runs a function. Returns `None` if the index is past the table.
    pub fn call(self, index: usize) -> Option<()> {
        // SAFETY: `read`'s caller vouched for the add-on.
        self.functions
            .get(index)?
            .handler
            .map(|run| unsafe { run() })
    }

    /// Describes the add-on to the registry, and returns the way to call it.
    pub(super) fn adapt(self, opening: &Opening<'_>) -> Result<Code, Error> {
        describe(opening, self.names())?;
        Ok(Code::Adapted {
            table: self.functions.as_ptr().cast(),
            // SAFETY: the registry passes `table` back, with an index below the number of functions
            // in the note, which lists this table's.
            call: |table, index| unsafe {
                if let Some(run) = (*table.cast::<RawFunction>().add(index)).handler {
                    run();
                }
            },
        })
    }
}

/// The name by which a folder is searched for the add-on that `request` found at `path`.
pub(super) fn alias<'a>(request: &'a str, path: &'a str) -> &'a str {
    let is_bare_name = folder(request).is_empty();
    file_stem(if is_bare_name { request } else { path })
}

/// Until it is opened, an add-on goes by its path and has no functions.
pub(super) fn provisional_note<'r>(config: Config<'r>, path: &str) -> Result<Buffer<'r>, Error> {
    note(config, core::iter::once(path.as_bytes()))
}

/// Gives the registry the real note. `names` are as from [`Table::names`], and hold no NUL.
pub fn describe<'a>(
    opening: &Opening<'_>,
    names: impl Iterator<Item = &'a [u8]> + Clone,
) -> Result<(), Error> {
    (opening.describe)(note(opening.config, names)?)
}

fn note<'r, 'a>(
    config: Config<'r>,
    names: impl Iterator<Item = &'a [u8]> + Clone,
) -> Result<Buffer<'r>, Error> {
    let mut length = 0;
    write_note(&mut names.clone(), &mut |bytes| length += bytes.len());
    let mut note = config.buffer(length)?;
    let mut places = note.iter_mut();
    write_note(&mut names.clone(), &mut |bytes| {
        for (byte, place) in bytes.iter().zip(&mut places) {
            *place = *byte;
        }
    });
    Ok(note)
}

/// The fixed fields of a note, with no flags, and then an empty block each of shared and local state.
const WORDS: [u32; 8] = [16, abi::VERSION, 0, 2, 0, 1, 0, 1];

/// The module's name in a note that [`describe`] wrote.
pub(super) fn name_in(note: &[u8]) -> &str {
    let record = note.get(size_of_val(&WORDS) + "N".len()..).unwrap_or(&[]);
    CStr::from_bytes_until_nul(record).map_or("", |name| name.to_str().unwrap_or(""))
}

/// `docs/abi.md` gives the format.
fn write_note(names: &mut dyn Iterator<Item = &[u8]>, write: &mut dyn FnMut(&[u8])) {
    for word in WORDS {
        write(&word.to_ne_bytes());
    }
    for (at, name) in names.enumerate() {
        write(if at == 0 { b"N" } else { b"F" });
        for chunk in name.utf8_chunks() {
            write(chunk.valid().as_bytes());
            if !chunk.invalid().is_empty() {
                write("\u{fffd}".as_bytes());
            }
        }
        write(if at == 0 { b"\0" } else { b"()\0" });
    }
}
