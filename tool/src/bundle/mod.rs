//! Making bundles, and looking into them.

mod folder;
pub mod inspect;
mod libraries;
pub mod opened;
pub mod overlay;
pub mod pack;
mod release;
mod resolve;
mod signing;
