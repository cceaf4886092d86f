//! Making sure that the bytes which run are the bytes that were checked.

pub(crate) mod contents;
pub mod install;
pub(crate) mod seal;
pub(crate) mod signature;
