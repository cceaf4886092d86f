//! What a module declares and what crosses the ABI: data and its checks, with no registry in sight.

pub mod abi;
pub(crate) mod arguments;
pub(crate) mod assignment;
pub(crate) mod core_keys;
pub(crate) mod dependency;
pub(crate) mod descriptor;
pub(crate) mod extent;
pub(crate) mod handle;
pub(crate) mod index;
pub(crate) mod key;
pub(crate) mod note;
pub(crate) mod out;
pub(crate) mod outline;
pub(crate) mod recipient;
pub(crate) mod record;
pub(crate) mod setting;
pub(crate) mod shape;
pub(crate) mod signature;
pub(crate) mod state;
pub(crate) mod topic;
pub(crate) mod value;
pub mod version;
