//! Data folders, and their versions.
//!
//! A module gets a folder of the data version that it declares, when it starts. The journal only
//! helps to pick among those. So an install or a rollback has no step here, and no crash can leave
//! code and data of two versions.

mod folders;
mod history;
mod kept;
mod names;
mod tree;

pub use folders::DataFolders;
pub use kept::{Kept, abandon, each_kept, live_serial, mark};
