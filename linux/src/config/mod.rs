//! Reading what makes up a configuration: INI files, installed add-ons and saved settings.
#![allow(missing_docs)]

pub mod files;
pub mod ini;
pub mod installed;
pub mod journal;
pub mod release_ini;
pub mod saved;
pub mod state;
pub mod users;
