//! Entries: the checking of the table that a module exports.
//!
//! Unsafe: reads a table that C code laid out.
#![allow(unsafe_code)]

use crate::declare::abi::{self, Handler, RawEntry};
use crate::declare::index::Writer;
use crate::declare::note::Note;
use crate::declare::outline::{MAX_NOTE, unsupported_abi};
use crate::declare::record::Index;
use crate::declare::value::slice;
use crate::fault::{Outcome, fault};
use crate::memory::arena::Allocator;
use crate::memory::block::Block;

/// A module that is part of the program, ready for [`Registry::add`](crate::Registry::add).
///
/// [`entry!`](crate::entry!) makes one from a Rust declaration.
#[derive(Clone, Copy)]
pub struct Entry<'a>(Form<'a>);

#[derive(Clone, Copy)]
enum Form<'a> {
    Indexed(&'static Builtin),
    /// The entry brings its indexer, so a program that makes no such entry links no parser.
    Unindexed(Unindexed<'a>, Indexer),
}

/// A module whose note nothing has read yet.
#[derive(Clone, Copy)]
pub(crate) enum Unindexed<'a> {
    Code(*const RawEntry),
    Unrun(&'a [u8]),
}

/// [`index_entry`], with its contract.
pub(crate) type Indexer =
    for<'a> unsafe fn(Unindexed<'a>, Allocator<'_>) -> Outcome<'a, Indexed<'a>>;

/// What an entry comes to.
pub(crate) struct Indexed<'a> {
    pub(super) note: Note<'a>,
    /// Holds the note's index, unless the compiler made that.
    pub(super) index: Option<Block>,
    /// The first of as many handlers as the note has callbacks, or null if nothing is to run.
    pub(super) handlers: *const Handler,
}

/// A built-in in Rust, whose note the compiler has checked and indexed.
///
/// `modreg inspect` reads the first word, and the note that the index starts with.
#[repr(C)]
pub struct Builtin {
    /// [`Builtin::MAGIC`], where a [`RawEntry`] has its own.
    magic: u32,
    index: Index<'static>,
    handlers: &'static [Option<Handler>],
}

impl Builtin {
    pub(crate) const MAGIC: u32 = abi::MAGIC + 1;

    /// # Safety
    /// There is a handler for each callback of the note, which keeps the contract of its record.
    pub(crate) const unsafe fn new(
        index: Index<'static>,
        handlers: &'static [Option<Handler>],
    ) -> Self {
        Self {
            magic: Self::MAGIC,
            index,
            handlers,
        }
    }

    /// For [`Registry::add`](crate::Registry::add).
    pub const fn entry(&'static self) -> Entry<'static> {
        Entry(Form::Indexed(self))
    }
}

/// Checks a note, and indexes it in a new block.
///
/// # Safety
/// The note that this returns is not used once the block has been freed.
pub(super) unsafe fn index_note<'a>(
    bytes: &'a [u8],
    allocator: Allocator<'_>,
    writer: Writer,
) -> Outcome<'a, (Note<'a>, Block)> {
    let size = Note::index_size(bytes);
    let block = Block::new(allocator, (), size)?;
    // SAFETY: the block is new and has this size. Nothing reads it but through the note.
    let memory = unsafe { core::slice::from_raw_parts_mut(block.address().cast(), size) };
    Ok((Note::index(bytes, memory, writer)?, block))
}

/// The note of an entry, and its callbacks unless nothing of it is to run.
pub(super) struct Contents<'a> {
    pub(super) note: &'a [u8],
    callbacks: Option<&'a [Option<Handler>]>,
}

impl<'a> Entry<'a> {
    pub(crate) const fn unindexed(module: Unindexed<'a>, indexer: Indexer) -> Self {
        Self(Form::Unindexed(module, indexer))
    }

    /// # Safety
    /// As for [`index_entry`].
    pub(super) unsafe fn index(self, allocator: Allocator<'_>) -> Outcome<'a, Indexed<'a>> {
        match self.0 {
            Form::Indexed(builtin) => Ok(Indexed {
                note: Note::indexed(&builtin.index),
                index: None,
                handlers: builtin.handlers.as_ptr().cast(),
            }),
            // SAFETY: the caller's promise.
            Form::Unindexed(module, indexer) => unsafe { indexer(module, allocator) },
        }
    }
}

/// Checks an entry, and indexes its note.
///
/// # Safety
/// As for [`Unindexed::read`]. The result's note is not used once its `index` has been freed.
pub(crate) unsafe fn index_entry<'a>(
    module: Unindexed<'a>,
    allocator: Allocator<'_>,
) -> Outcome<'a, Indexed<'a>> {
    // SAFETY: the caller's promise.
    let contents = unsafe { module.read() }?;
    // SAFETY: the caller's promise.
    let (note, index) = unsafe { index_note(contents.note, allocator, Writer::Module) }?;
    // The refusal names the module, whose name lies in the entry and not in the index.
    let handlers = contents.handlers(note)?;
    Ok(Indexed {
        note,
        index: Some(index),
        handlers,
    })
}

impl<'a> Unindexed<'a> {
    /// # Safety
    /// A pointer is as [`Entry::from_raw`] asks.
    pub(super) unsafe fn read(self) -> Outcome<'static, Contents<'a>> {
        let raw = match self {
            Self::Code(raw) => raw,
            Self::Unrun(note) => {
                return Ok(Contents {
                    note,
                    callbacks: None,
                });
            }
        };
        let bad = |what: &'static str| Err(fault!(BadEntry, what));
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
    /// The first of as many handlers as `note` has callbacks, or null if nothing is to run.
    pub(super) fn handlers<'n>(&self, note: Note<'n>) -> Outcome<'n, *const Handler> {
        let Some(table) = self.callbacks else {
            return Ok(core::ptr::null());
        };
        if table.len() != note.callback_count() {
            return Err(fault!(
                CallbackCount,
                note.name(),
                table.len(),
                note.callback_count()
            ));
        } else if table.iter().any(Option::is_none) {
            return Err(fault!(NullCallback, note.name()));
        }
        Ok(table.as_ptr().cast())
    }
}

/// The note and the callbacks of an entry, for a program that runs them without a registry.
///
/// # Safety
/// As for [`Entry::from_raw`], for good.
#[doc(hidden)]
pub unsafe fn entry_parts(
    raw: *const RawEntry,
) -> Result<(&'static [u8], &'static [Option<Handler>]), crate::error::Error> {
    // SAFETY: the caller's promise.
    let Contents { note, callbacks } = unsafe { Unindexed::Code(raw).read() }?;
    Ok((note, callbacks.unwrap_or(&[])))
}
