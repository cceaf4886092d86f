//! Making sure that the bytes which run are the bytes that were checked.

pub mod contents;
pub mod manifest;
pub(crate) mod seal;
pub(crate) mod settings;
pub(crate) mod signature;
