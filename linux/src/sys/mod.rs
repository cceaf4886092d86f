//! The one layer of system calls, for all the modreg crates. Not part of the interface.
//!
//! It goes through the C library, which `dlopen` needs anyway, so that preloaded libraries and
//! sanitizers see every call. Nothing here allocates, and files may be used in a signal handler.
//!
//! Unsafe: calls libc, with pointers that come from slices, C strings and its own structs.
#![allow(unsafe_code, missing_docs)]

pub mod background;
pub mod child;
pub mod clock;
pub mod closer;
mod descriptor;
mod errno;
pub mod float;
pub mod folder;
mod guarded;
pub mod init;
mod loans;
mod once;
mod pages;
mod path;
pub mod peer;
mod poll;
pub mod process;
mod region;
pub(crate) mod sealed;
pub mod serial;
pub mod signals;
pub mod socket;
mod status;
pub mod streams;
pub mod terminal;
pub mod thread;
pub mod unpacking;

pub(crate) use descriptor::sync;
pub use descriptor::{Fd, read, read_at, redirect, refill, write, write_all, write_all_at};
pub use errno::Errno;
pub use guarded::GuardedFd;
pub use loans::lend_to_core;
pub use once::{Once, StaticRef};
pub use pages::Pages;
pub use path::{BadPath, Files, MAX_PATH, Path, pin_working_directory};
pub use poll::{Epoll, wait, wait_writable};
pub use region::{ItemRoom, KEPT, PageVec, Region};
pub use sealed::Unsealed;
pub use status::Status;

// In a static link the C library must follow the crates that call it, which it does if one names it.
#[link(name = "c")]
unsafe extern "C" {}
