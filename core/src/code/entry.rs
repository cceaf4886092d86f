//! Entries: the checking of the table that a module exports.
//!
//! Unsafe: reads a table that C code laid out.
#![allow(unsafe_code)]

use crate::declare::abi::{self, Handler, RawEntry};
use crate::declare::note::Note;
use crate::declare::outline::{MAX_NOTE, unsupported_abi};
use crate::declare::value::slice;
use crate::fault::{Outcome, fault};

/// A module that is part of the program, ready for [`Registry::add`](crate::Registry::add).
///
/// [`entry!`](crate::entry!) makes one from a Rust declaration.
#[derive(Clone, Copy)]
pub struct Entry<'a>(Form<'a>);

#[derive(Clone, Copy)]
enum Form<'a> {
    Code(*const RawEntry),
    Unrun(&'a [u8]),
}

/// The note of an entry, and its callbacks unless nothing of it is to run.
pub(super) struct Contents<'a> {
    pub(super) note: &'a [u8],
    callbacks: Option<&'a [Option<Handler>]>,
}

impl<'a> Entry<'a> {
    /// Adopts a table from C. The registry checks its fields.
    ///
    /// # Safety
    /// `raw` is null, or points to as many bytes as its `size` says. Its pointers are null or valid
    /// for `'a` and until its module has stopped, and its callbacks keep the contracts of `modreg.h`.
    pub const unsafe fn from_raw(raw: *const RawEntry) -> Self {
        Self(Form::Code(raw))
    }

    /// A module that has a note and no code, to judge an image offline.
    pub const fn unrun(note: &'a [u8]) -> Self {
        Self(Form::Unrun(note))
    }

    pub(super) fn read(self) -> Outcome<'static, Contents<'a>> {
        let raw = match self.0 {
            Form::Code(raw) => raw,
            Form::Unrun(note) => {
                return Ok(Contents {
                    note,
                    callbacks: None,
                });
            }
        };
        let bad = |what: &'static str| Err(fault!(Invalid, "its entry has {}", what));
        if raw.is_null() || !raw.is_aligned() {
            return bad("a null or unaligned address");
        }
        // SAFETY: `from_raw`'s promise, and every entry starts with these three words.
        let [magic, size, version] = unsafe { raw.cast::<[u32; 3]>().read() };
        if magic != abi::MAGIC {
            return bad("a wrong magic number");
        } else if version != abi::VERSION {
            return Err(unsupported_abi(version));
        } else if (size as usize) < size_of::<RawEntry>() {
            return bad("too small a size");
        }
        // SAFETY: its size covers the whole table.
        let entry = unsafe { raw.read() };
        if entry.note.is_null() || entry.note_size as usize > MAX_NOTE {
            return bad("a null or oversized note");
        } else if entry.callback_count > 0
            && (entry.callbacks.is_null() || !entry.callbacks.is_aligned())
        {
            return bad("null callbacks");
        } else if entry.callback_count > entry.note_size {
            return bad("more callbacks than its note");
        }
        // SAFETY: neither is null, and `from_raw`'s caller vouches for the counts.
        let (note, callbacks) = unsafe {
            (
                slice(entry.note, entry.note_size),
                slice(entry.callbacks, entry.callback_count),
            )
        };
        Ok(Contents {
            note,
            callbacks: Some(callbacks),
        })
    }
}

impl Contents<'_> {
    /// The first of as many handlers as `note` has callbacks, unless nothing is to run.
    pub(super) fn handlers<'n>(&self, note: Note<'n>) -> Outcome<'n, Option<*const Handler>> {
        let Some(table) = self.callbacks else {
            return Ok(None);
        };
        if table.len() != note.callback_count() {
            return Err(fault!(
                Invalid,
                "{}: its entry has {} callbacks, but its note declares {}",
                note.name(),
                table.len(),
                note.callback_count()
            ));
        } else if table.iter().any(Option::is_none) {
            return Err(fault!(
                Invalid,
                "{}: its entry has a null callback",
                note.name()
            ));
        }
        Ok(Some(table.as_ptr().cast()))
    }
}

/// The note and the callbacks of an entry, for the process that an isolated add-on runs in.
///
/// # Safety
/// As for [`Entry::from_raw`], for good.
#[doc(hidden)]
pub unsafe fn entry_parts(
    raw: *const RawEntry,
) -> Result<(&'static [u8], &'static [Option<Handler>]), crate::error::Error> {
    let Contents { note, callbacks } = Entry(Form::Code(raw)).read()?;
    Ok((note, callbacks.unwrap_or(&[])))
}
