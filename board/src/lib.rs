//! The `board` program as a library: a whole firmware in one line.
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
//! This crate's features choose the stock built-ins. `modreg_service::Service` is `board serve` on its own.
#![no_std]
#![deny(unsafe_code, missing_docs, clippy::undocumented_unsafe_blocks)]

mod builtins;
mod check;
mod console;
#[cfg(feature = "defmt")]
mod defmt_log;
mod editor;
mod fork;
mod init;
mod links;
mod log;
mod main_loop;
mod options;
mod program;
mod remote_shell;
mod secrets;
mod shell;
mod shutdown;

#[doc(hidden)]
pub use {modreg as __modreg, modreg_dynload as __dynload, program::run as __run};

/// The capacities of the stock board.
pub type Storage = modreg::Storage<32, 1024, { 512 << 10 }, 128, 1024>;

/// Defines `main` as the whole board, with the given `modreg::Storage` type or else [`Storage`].
///
/// It includes `modreg::runtime!` and `modreg_dynload::watch_threads!`. A firmware that uses `std`
/// says `main!(std, TYPE)`.
#[macro_export]
macro_rules! main {
    () => {
        $crate::main!($crate::Storage);
    };
    (std, $storage:ty) => {
        $crate::__dynload::watch_threads!();

        fn __modreg_registry() -> $crate::__modreg::Registry<'static> {
            $crate::__modreg::Registry::new($crate::__modreg::storage!($storage))
        }

        #[unsafe(no_mangle)]
        unsafe extern "C" fn main(
            count: ::core::ffi::c_int,
            args: *mut *mut ::core::ffi::c_char,
        ) -> ::core::ffi::c_int {
            // SAFETY: these are the process's arguments, and `main` runs once.
            unsafe { $crate::__run(count, args, __modreg_registry) }
        }
    };
    ($storage:ty) => {
        $crate::__modreg::runtime!();
        $crate::main!(std, $storage);
    };
}
