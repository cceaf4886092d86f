//! Data folders, and their versions.
//!
//! Which folder a module gets follows from the data version that it declares, and from nothing else.
//! So an install or a rollback has no step here, and no crash can leave code and data of two versions.

mod folders;
mod history;
mod kept;
mod names;
mod tree;

pub use folders::DataFolders;
pub use kept::{Kept, abandon, each_kept, mark};
