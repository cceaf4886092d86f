//! Bundles: the files that releases travel in. `docs/bundles.md` has the format. Not part of the
//! interface.
#![allow(missing_docs)]

mod kept;
pub mod manifest;
mod reader;
mod source;
mod summary;
pub mod tar;
mod unpacker;

pub use kept::check_kept;
pub use reader::{Reader, erase};
pub use source::is_bundle;
pub use summary::{Signer, Summary};
pub use unpacker::{Step, Unpacker};
