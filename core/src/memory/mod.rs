//! Memory and who owns it. Everything that the engine does with memory is safe because of the
//! `unsafe` here.
//!
//! - A [`Block`](block::Block) owns memory of an arena, and frees it when it is dropped.
//! - A [`Slot`](block::Slot) holds a block in a shared table, and lends it out. A block that has
//!   been in a slot may still be borrowed when it is dropped, so it is only *retired* then.
//! - An [`Exclusive`](exclusive::Exclusive) proves that no such borrow is left, and *sweeps*: it
//!   frees the retired blocks.
//! - An [`ArenaRc`](rc::ArenaRc) is freed with its last owner, and so needs no sweep. Nor does a
//!   row of a [`Slab`](slab::Slab).
//! - Large values and descriptors are not in the arena, but [borrowed](loans) from the platform.
//! - A [`Reserve`](reserve::Reserve) keeps what halted modules gave back, for when they resume.

pub(crate) mod arena;
pub(crate) mod block;
pub(crate) mod capacities;
pub(crate) mod chain;
pub(crate) mod copies;
pub(crate) mod descriptors;
pub(crate) mod erased;
pub(crate) mod exclusive;
pub(crate) mod keyed;
pub(crate) mod label;
pub(crate) mod loans;
pub(crate) mod locker;
pub(crate) mod once;
pub(crate) mod rc;
pub(crate) mod reserve;
pub(crate) mod scratch;
pub(crate) mod slab;
mod spans;
pub(crate) mod table;
pub(crate) mod unique;
pub(crate) mod values;
