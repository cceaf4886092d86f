//! The link section that lists the built-ins.
//!
//! Each slot points to a table whose first word says what it is: a [`Builtin`], a [`RawEntry`] from
//! C, or the indexer that such an entry needs.
//!
//! Unsafe: reads a table that the linker laid out.
#![allow(unsafe_code)]

use super::foreign;
use crate::code::entry::{Builtin, Entry, Indexer, Unindexed};
use crate::declare::abi::{self, RawEntry};
use crate::fault::fault;

/// One slot of the link section.
#[doc(hidden)]
#[repr(transparent)]
pub struct BuiltinSlot(*const u32);

// SAFETY: a slot points to a constant.
unsafe impl Sync for BuiltinSlot {}

impl BuiltinSlot {
    /// The slot that lists `builtin`.
    pub const fn new(builtin: &'static Builtin) -> Self {
        Self(core::ptr::from_ref(builtin).cast())
    }
}

#[repr(C)]
struct IndexerTable {
    magic: u32,
    indexer: Indexer,
}

const INDEXER_MAGIC: u32 = abi::MAGIC + 2;

/// In a firmware, `MODREG_MODULE` points a second slot here, and nothing else refers to it. So only a
/// firmware with a built-in in C links the parser of notes.
#[cfg_attr(not(target_os = "linux"), unsafe(export_name = "modreg_note_indexer_"))]
static INDEXER: IndexerTable = IndexerTable {
    magic: INDEXER_MAGIC,
    indexer: foreign::index,
};

// An add-on for Cortex-M would otherwise export the symbol, and so keep the parser.
#[cfg(all(target_os = "none", target_arch = "arm"))]
core::arch::global_asm!(".hidden modreg_note_indexer_");

/// The tables that the slots point to, each with its first word.
fn tables() -> impl Iterator<Item = (u32, *const ())> {
    // Without any member, the linker would not define the section's bounds.
    #[unsafe(link_section = "modreg_modules")]
    static SENTINEL: BuiltinSlot = BuiltinSlot((&raw const SENTINEL).cast());

    unsafe extern "C" {
        static __start_modreg_modules: [*const u32; 0];
        static __stop_modreg_modules: [*const u32; 0];
    }
    let start = (&raw const __start_modreg_modules).addr();
    let stop = (&raw const __stop_modreg_modules).addr();
    let slots = (start..stop).step_by(size_of::<BuiltinSlot>());
    // SAFETY: between the bounds the linker put only padding, the sentinel, and the pointers from `builtin!` and
    // `MODREG_MODULE`. Those point to constant tables that start with a word.
    slots.filter_map(|address| unsafe {
        let table = core::ptr::with_exposed_provenance::<*const u32>(address).read_volatile();
        (!table.is_null() && table != SENTINEL.0).then(|| (table.read(), table.cast()))
    })
}

/// The indexer for the built-ins in C.
fn indexer() -> Indexer {
    if cfg!(not(target_os = "none")) {
        return INDEXER.indexer;
    }
    match tables().find(|&(magic, _)| magic == INDEXER_MAGIC) {
        // SAFETY: only `INDEXER` starts with this word.
        Some((_, table)) => unsafe { (*table.cast::<IndexerTable>()).indexer },
        None => |_, _| Err(fault!(OldBuiltIn)),
    }
}

/// The modules in the link section `modreg_modules`.
pub(crate) fn builtins() -> impl Iterator<Item = Entry<'static>> {
    tables().filter_map(|(magic, table)| match magic {
        INDEXER_MAGIC => None,
        // SAFETY: only a `Builtin` starts with this word.
        Builtin::MAGIC => Some(unsafe { &*table.cast::<Builtin>() }.entry()),
        _ => Some(Entry::unindexed(
            Unindexed::Code(table.cast::<RawEntry>()),
            indexer(),
        )),
    })
}
