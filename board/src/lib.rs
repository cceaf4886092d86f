//! The `board` program as a library: a whole firmware in one line, or its service in your own loop.
//!
//! A firmware with a built-in of its own and other capacities is this `main.rs`:
//!
//! ```text
//! #![no_std]
//! #![no_main]
//!
//! modreg::builtin!(counter::Counter);
//! modreg_board::main!(modreg::Storage<16, 256, 65536, 16, 16>);
//! ```
//!
//! This crate's features choose the stock built-ins. [`Service`] is `board serve` on its own.
#![no_std]
#![deny(unsafe_code, missing_docs, clippy::undocumented_unsafe_blocks)]

mod builtins;
mod client;
mod commands;
#[cfg(feature = "defmt")]
mod defmt_log;
#[doc(hidden)]
pub mod describe;
#[doc(hidden)]
pub mod doc;
mod init;
mod options;
mod os;
mod program;
mod service;
mod shell;
#[doc(hidden)]
pub mod words;

pub use commands::Environment;
#[doc(hidden)]
pub use modreg as __modreg;
#[doc(hidden)]
pub use program::run as __run;
pub use service::{MAX_CLIENTS, Service};
pub use shell::MAX_LINE;

/// A static that need not be `Sync`, for the first caller only.
macro_rules! once {
    ($type:ty = $value:expr) => {{
        static mut VALUE: $type = $value;
        static TAKEN: core::sync::atomic::AtomicBool = core::sync::atomic::AtomicBool::new(false);
        #[allow(unsafe_code)]
        // SAFETY: the flag lets one caller have it.
        (!TAKEN.swap(true, core::sync::atomic::Ordering::SeqCst))
            .then(|| unsafe { &mut *&raw mut VALUE })
    }};
}
use once;

/// The capacities of the stock board.
pub type Storage = modreg::Storage<32, 1024, { 512 << 10 }, 128, 128>;

/// Defines `main` as the whole board, with the given `modreg::Storage` type or else [`Storage`].
///
/// It includes `modreg::runtime!`. A firmware that uses `std` says `main!(std, TYPE)`.
#[macro_export]
macro_rules! main {
    () => {
        $crate::main!($crate::Storage);
    };
    (std, $storage:ty) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn main(
            count: ::core::ffi::c_int,
            args: *mut *mut ::core::ffi::c_char,
        ) -> ::core::ffi::c_int {
            // SAFETY: these are the process's arguments, and `main` runs once.
            unsafe {
                $crate::__run(count, args, || {
                    $crate::__modreg::Registry::new($crate::__modreg::storage!($storage))
                })
            }
        }
    };
    ($storage:ty) => {
        $crate::__modreg::runtime!();
        $crate::main!(std, $storage);
    };
}
