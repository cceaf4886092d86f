//! What happens when a module panics, and the glue that a `no_std` artefact needs in order to link.

use crate::fault::Subject;
use core::sync::atomic::{AtomicPtr, Ordering};

/// Keeps a panic from unwinding into the host. The final artefact chooses it, since only that knows
/// whether panics unwind.
///
/// # Safety
/// It gives the status of `work`, or if that panicked the status of `fail`.
pub unsafe trait Guard {
    /// Runs `work`. If it panics and that can be caught, gives `fail` the code and message.
    fn guard(work: impl FnOnce() -> i32, fail: impl FnOnce(i32, &str) -> i32) -> i32;
}

static RUNNING: AtomicPtr<&'static str> = AtomicPtr::new(core::ptr::null_mut());

/// Runs `work` with `name` as the module that a panic handler blames.
///
/// There is one name for the program, so with several threads inside built-ins it may be another's.
#[inline(always)]
pub fn run_as_builtin(name: &'static &'static str, work: impl FnOnce() -> i32) -> i32 {
    let outer = RUNNING.load(Ordering::Relaxed);
    RUNNING.store(core::ptr::from_ref(name).cast_mut(), Ordering::Relaxed);
    let status = work();
    RUNNING.store(outer, Ordering::Relaxed);
    status
}

/// The Rust built-in that is running, if any, for a panic handler of your own. Where several threads
/// are inside built-ins at once, it may be another thread's.
pub fn running_builtin() -> Option<&'static str> {
    // SAFETY: the pointer is null, or came from a `&'static &'static str`.
    unsafe { RUNNING.load(Ordering::Relaxed).as_ref().copied() }
}

/// Writes the panic and its module through `write`.
pub fn report_panic(info: &core::panic::PanicInfo<'_>, module: Option<&str>, write: fn(&str)) {
    struct Sink(fn(&str));

    impl core::fmt::Write for Sink {
        fn write_str(&mut self, text: &str) -> core::fmt::Result {
            self.0(text);
            Ok(())
        }
    }

    if let Some(module) = module {
        ["module ", module, " "].into_iter().for_each(write);
    }
    let (file, line) = info.location().map_or(("", 0), |at| (at.file(), at.line()));
    let text = format_args!(
        "panicked at {}:{}: {}\n",
        Subject::Text(file),
        Subject::Number(line as usize),
        info.message()
    );
    let _ = core::fmt::Write::write_fmt(&mut Sink(write), text);
}

/// Defines the guard `$name`, which runs the code as `$run` says when panics abort.
#[doc(hidden)]
#[macro_export]
macro_rules! __guard {
    ($unsafe:tt $name:ident, |$work:ident| $run:expr) => {
        struct $name;

        // SAFETY: the caller wrote `unsafe`, and vouches for `$run`.
        $unsafe impl $crate::__private::Guard for $name {
            #[cfg(not(panic = "unwind"))]
            #[inline(always)]
            fn guard($work: impl FnOnce() -> i32, _: impl FnOnce(i32, &str) -> i32) -> i32 {
                $run
            }

            #[cfg(panic = "unwind")]
            #[inline(always)]
            fn guard(work: impl FnOnce() -> i32, fail: impl FnOnce(i32, &str) -> i32) -> i32 {
                extern crate std;
                std::panic::catch_unwind(std::panic::AssertUnwindSafe(work)).unwrap_or_else(
                    |payload| {
                        let formatted = payload
                            .downcast_ref::<std::string::String>()
                            .map(|text| text.as_str());
                        let text = formatted
                            .or(payload.downcast_ref::<&str>().copied())
                            .unwrap_or("no message");
                        fail(
                            $crate::ErrorKind::Panicked as i32,
                            &std::format!("panicked: {text}"),
                        )
                    },
                )
            }
        }
    };
}

/// Supplies what a `no_std` program or add-on on Linux needs in order to link: a panic handler that
/// names the module and aborts, the C library, and the symbols of unwinding.
///
/// Put it once in the final crate. With `panic = "unwind"`, or once any crate of the build turns on
/// modreg's feature `std`, the standard library supplies all that.
/// Leave it out of a crate that uses `std`. In an add-on, give the module: `runtime!(Counter)`.
///
/// In an add-on for Cortex-M, a panic raises a fault, and the firmware's handler decides what follows.
#[macro_export]
macro_rules! runtime {
    () => {
        $crate::runtime!(@blame $crate::running_builtin());
    };
    (@blame $blamed:expr) => {
        $crate::__unless_std! {
            $crate::runtime!(@handler $blamed);
            // These save linking 6 KB of unwinder.
            #[cfg(all(not(panic = "unwind"), target_arch = "arm"))]
            $crate::runtime!(unsafe stubs "__aeabi_unwind_cpp_pr0" "__aeabi_unwind_cpp_pr1");
        }
    };
    // For a program that calls the unwinder. ARM's own `pr1` is weak too, and would lose to a stub.
    (@with_unwinder) => {
        $crate::__unless_std! { $crate::runtime!(@handler $crate::running_builtin()); }
    };
    (@handler $blamed:expr) => {
        #[cfg(panic = "unwind")]
        extern crate std as _;

        #[cfg(all(target_os = "none", target_arch = "arm"))]
        #[panic_handler]
        fn __modreg_panic(_: &::core::panic::PanicInfo<'_>) -> ! {
            // SAFETY: the instruction is undefined for good, so it faults and never returns.
            unsafe { ::core::arch::asm!("udf #0", options(noreturn, nomem, nostack)) }
        }

        #[cfg(not(any(panic = "unwind", all(target_os = "none", target_arch = "arm"))))]
        #[panic_handler]
        fn __modreg_panic(info: &::core::panic::PanicInfo<'_>) -> ! {
            #[link(name = "c")]
            unsafe extern "C" {
                fn write(fd: i32, bytes: *const u8, count: usize) -> isize;
                fn poll(fds: *mut Polled, count: usize, milliseconds: i32) -> i32;
                safe fn abort() -> !;
            }
            // A prebuilt `core` calls `_Unwind_Resume`. The archive adds nothing if nothing does.
            #[link(name = "gcc_eh", kind = "static", modifiers = "-bundle")]
            unsafe extern "C" {}
            #[repr(C)]
            struct Polled { fd: i32, events: i16, ready: i16 }
            const STDERR: i32 = 2;
            const POLLOUT: i16 = 4;
            // Standard error that is stuck must not keep the host from recording the abort.
            // SAFETY: there is one descriptor to poll, and the length is the text's.
            $crate::__private::report_panic(info, $blamed, |text| unsafe {
                if poll(&mut Polled { fd: STDERR, events: POLLOUT, ready: 0 }, 1, 100) > 0 {
                    write(STDERR, text.as_ptr(), text.len());
                }
            });
            abort()
        }

        // Unwind tables name this, though nothing unwinds. A stub is weak, so that a real one wins,
        // and hidden, so that an add-on exports only its entry.
        #[cfg(not(any(panic = "unwind", target_arch = "mips")))]
        $crate::runtime!(unsafe stubs "rust_eh_personality");
        // Stable Rust has no assembly for MIPS, and no other way to make a symbol weak or hidden.
        #[cfg(all(not(panic = "unwind"), target_arch = "mips"))]
        const _: () = {
            #[unsafe(no_mangle)]
            extern "C" fn rust_eh_personality() -> ! {
                unsafe extern "C" {
                    safe fn abort() -> !;
                }
                abort()
            }
        };
    };
    // The texts become assembly, so the caller must write `unsafe`.
    (unsafe stubs $($symbol:literal)*) => {
        ::core::arch::global_asm!(
            ".pushsection .text.modreg_never_unwinds,\"ax\",%progbits",
            ".balign 4",
            "2: .long {code}",
            $(
                ::core::concat!(".weak ", $symbol),
                ::core::concat!(".hidden ", $symbol),
                ::core::concat!(".set ", $symbol, ", 2b + {thumb}"),
            )*
            ".popsection",
            code = const $crate::__private::STUB,
            thumb = const ::core::cfg!(target_arch = "arm") as u8,
        );
    };
    ($module:ty) => {
        $crate::runtime!(@blame ::core::option::Option::Some(<$module as $crate::Scope>::NAME));
    };
}

/// Keeps its items, unless the feature `std` has linked the standard library.
#[cfg(not(feature = "std"))]
#[doc(hidden)]
#[macro_export]
macro_rules! __unless_std {
    ($($items:tt)*) => { $($items)* };
}

/// Drops its items, since the feature `std` has linked the standard library.
#[cfg(feature = "std")]
#[doc(hidden)]
#[macro_export]
macro_rules! __unless_std {
    ($($items:tt)*) => {};
}

/// The code of a stub: an undefined instruction, which on AArch64 and RISC-V is zero. On ARM even a
/// backtrace calls the stubs, so there it is Thumb code that returns `_URC_FAILURE`, which ends one.
pub const STUB: u32 = if cfg!(target_arch = "arm") {
    // movs r0, #9; bx lr
    0x4770_2009
} else if cfg!(any(target_arch = "x86", target_arch = "x86_64")) {
    0x0b0f_0b0f
} else {
    0
};
