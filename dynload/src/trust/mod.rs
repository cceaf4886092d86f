//! Making sure that the bytes which run are the bytes that were checked.

pub mod contents;
pub(crate) mod seal;
pub(crate) mod signature;
