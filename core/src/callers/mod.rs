//! Calling with types that `modreg bind` has written down, and from other threads.

mod binding;
mod caller;
#[cfg(feature = "alloc")]
pub(crate) mod owned;
mod room;
#[cfg(all(feature = "std", unix))]
pub(crate) mod threads;
pub mod typed;
