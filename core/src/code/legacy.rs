//! Add-ons of the older `ext_entry` form: their table, and the note that they lack.
//!
//! Unsafe: reads a table that C code laid out.
#![allow(unsafe_code)]

use crate::declare::abi::{self, ExtEntry, FunctionEntry};
use crate::declare::outline::FIXED_SIZE;
use crate::declare::value::slice;
use crate::fault::{Outcome, Subject, fault};
use crate::memory::arena::Room;
use crate::memory::block::{Block, print};
use crate::text::{Lossy, Show};
use core::ffi::CStr;
use core::fmt;

const MAX_FUNCTIONS: i32 = 16_383;

/// A checked table.
#[derive(Clone, Copy)]
pub(super) struct Legacy<'a> {
    name: &'a [u8],
    functions: &'a [FunctionEntry],
}

impl<'a> Legacy<'a> {
    /// Until it is opened, an add-on goes by its path and has no functions.
    pub(super) fn unopened(path: &'a str) -> Self {
        Self {
            name: path.as_bytes(),
            functions: &[],
        }
    }

    /// # Safety
    /// `raw` is null, or it and its non-null pointers are valid for `'a`.
    pub(super) unsafe fn read(raw: *const ExtEntry) -> Outcome<'static, Self> {
        let bad = |what: &'static str| Err(fault!(Invalid, "its ext_entry {}", what));
        // SAFETY: the caller's promise.
        let Some(entry) = (unsafe { raw.as_ref() }) else {
            return bad("is null");
        };
        if entry.name.is_null() {
            return bad("has a null name");
        } else if !(0..=MAX_FUNCTIONS).contains(&entry.func_nums)
            || entry.func_nums > 0 && entry.functions.is_null()
        {
            return bad("has a bad func_nums or null functions");
        }
        // SAFETY: neither is null, and the caller vouches for the rest.
        let (name, functions) = unsafe {
            (
                CStr::from_ptr(entry.name),
                slice(entry.functions, entry.func_nums as u32),
            )
        };
        if functions
            .iter()
            .any(|function| function.fname.is_null() || function.handler.is_none())
        {
            return bad("has a function with a null name or handler");
        }
        Ok(Self {
            name: name.to_bytes(),
            functions,
        })
    }

    pub(super) fn functions(self) -> *const FunctionEntry {
        self.functions.as_ptr()
    }

    /// A note that lists its functions in the order of its table, and the name of its file.
    pub(super) fn note(self, room: Room<'_>, file: &str) -> Outcome<'static, Block> {
        note(room, file, self.name, self.names())
    }

    fn names(self) -> impl Iterator<Item = &'a [u8]> + Clone {
        // SAFETY: `read` refused a null name.
        self.functions
            .iter()
            .map(|function| unsafe { CStr::from_ptr(function.fname) }.to_bytes())
    }
}

/// The name and the functions, for the process that an isolated add-on runs in.
///
/// # Safety
/// `raw` is null, or it and its non-null pointers are valid for good.
#[doc(hidden)]
pub unsafe fn legacy_parts(
    raw: *const ExtEntry,
) -> Result<(&'static [u8], &'static [FunctionEntry]), crate::error::Error> {
    // SAFETY: the caller's promise.
    let Legacy { name, functions } = unsafe { Legacy::read(raw) }?;
    Ok((name, functions))
}

/// No name holds a NUL.
pub(super) fn note<'a>(
    room: Room<'_>,
    file: &str,
    name: &[u8],
    functions: impl Iterator<Item = &'a [u8]> + Clone,
) -> Outcome<'static, Block> {
    let records = Show(|f: &mut fmt::Formatter<'_>| {
        write!(f, "N{}\0f{}\0", Lossy(name), Subject::Text(file))?;
        functions
            .clone()
            .try_for_each(|function| write!(f, "L{}\0", Lossy(function)))
    });
    let (flags, states) = (0, 0);
    let fixed = [FIXED_SIZE as u32, abi::VERSION, flags, states].map(u32::to_ne_bytes);
    let mut block = Block::new(room, (), FIXED_SIZE + print(&mut [], &records))?;
    if let Some((head, rest)) = block.tail_mut().split_first_chunk_mut::<FIXED_SIZE>() {
        head.copy_from_slice(fixed.as_flattened());
        print(rest, &records);
    }
    Ok(block)
}
