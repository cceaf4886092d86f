//! Printing a backtrace when the add-on crashes, and leaving a core dump that a debugger can read.
//!
//! The handler reads the loader's and the stack's memory as it finds them. If they are corrupt it
//! faults, and the process still ends with the signal of the crash.

use crate::symbols::{self, THUMB_BIT};
use crate::unwinder::{self, Frames, MAX_FRAMES};
use core::cell::Cell;
use core::ffi::{CStr, c_char, c_void};
use core::fmt::Formatter;
use core::mem::{MaybeUninit, zeroed};
use core::ptr::null_mut;
use core::sync::atomic::{AtomicI32, AtomicUsize, Ordering::SeqCst};
use core::time::Duration;
use modreg::text::{Lossy, Show, folder};
use modreg_linux::sys::signals::{self, FATAL, Registers};
use modreg_linux::sys::{Path, StaticRef, clock, process, streams};

/// How many words of the stack are searched where the code has no unwind tables.
const MAX_SEARCHED: usize = 1024;
const HANDLER_STACK: usize = 64 << 10;

/// The start of the dynamic loader's record of a library, in glibc and musl alike.
#[repr(C)]
struct LinkMap {
    bias: usize,
    name: *const c_char,
    dynamic: *const c_void,
    next: *mut LinkMap,
}

struct Addon {
    path: Path,
    /// The descriptor of its sealed copy.
    copy: i32,
    /// The address of the program's `LinkMap`, which is the first.
    libraries: usize,
}

static ADDON: StaticRef<Addon> = StaticRef::none();
/// The thread that crashed first, which prints the backtrace, and its signal.
static PRINTER: AtomicUsize = AtomicUsize::new(0);
static CAUSE: AtomicI32 = AtomicI32::new(0);
static mut STACK: MaybeUninit<[u8; HANDLER_STACK]> = MaybeUninit::uninit();
/// For the new names of libraries.
static mut NAMES: [MaybeUninit<Path>; 16] = [const { MaybeUninit::uninit() }; _];

/// Call this before the add-on is opened, so that its own handlers come first.
pub fn install(path: Path, copy: i32) {
    // SAFETY: null asks for the program. All zeros are valid for both structs, and only the kernel uses the stack.
    unsafe {
        let libraries = libc::dlopen(core::ptr::null(), libc::RTLD_LAZY).expose_provenance();
        let addon = Addon {
            path,
            copy,
            libraries,
        };
        ADDON.set(alloc::boxed::Box::leak(addon.into()));
        let mut stack: libc::stack_t = zeroed();
        stack.ss_sp = (&raw mut STACK).cast();
        stack.ss_size = HANDLER_STACK;
        libc::sigaltstack(&stack, null_mut());
        let mut action: libc::sigaction = zeroed();
        action.sa_sigaction = on_signal as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
        libc::sigfillset(&mut action.sa_mask);
        for (signal, _) in FATAL {
            libc::sigaction(signal, &action, null_mut());
        }
    }
}

extern "C" fn on_signal(signal: i32, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: it takes nothing, and cannot fail.
    let thread = unsafe { libc::pthread_self() } as usize;
    match PRINTER.compare_exchange(0, thread, SeqCst, SeqCst) {
        Ok(_) => {
            CAUSE.store(signal, SeqCst);
            signals::unblock_fatal();
            // SAFETY: this is the one thread that gets here, and the kernel passed the context.
            unsafe { report(signal, context) };
            signals::block_fatal();
        }
        // The backtrace has faulted, which must not pass for the cause of the crash.
        Err(printer) if printer == thread => {
            let cause = CAUSE.load(SeqCst);
            signals::release(cause);
            // SAFETY: no pointer is passed.
            unsafe { libc::raise(cause) };
            return;
        }
        // Another thread is printing, and will end the process.
        Err(_) => clock::sleep(Duration::from_secs(2)),
    }
    // A fault repeats on return, so its core dump is the true one.
    signals::release(signal);
    // SAFETY: the kernel passed the pointer.
    unsafe {
        if (*info).si_code <= 0 || matches!(signal, libc::SIGTRAP | libc::SIGSYS) {
            libc::raise(signal);
        }
    }
}

/// # Safety
/// It runs once, with the context that the kernel passed to the handler.
unsafe fn report(signal: i32, context: *mut c_void) {
    let Some(addon) = ADDON.get() else { return };
    let name = FATAL
        .iter()
        .find(|fatal| fatal.0 == signal)
        .map_or("", |fatal| fatal.1);
    // SAFETY: the caller's promise.
    unsafe {
        addon.restore_names();
        streams::complain(format_args!("backtrace of {name}:\n"));
        addon.print_backtrace(context);
    }
}

impl Addon {
    /// The add-on, and what it has opened beside itself, go by names under `/proc` that end with the process.
    ///
    /// # Safety
    /// It runs once.
    unsafe fn restore_names(&'static self) {
        // SAFETY: each map is the loader's, and the caller's promise covers the static.
        unsafe {
            let names = &raw mut NAMES;
            let mut spare = (*names).iter_mut();
            let mut next = core::ptr::with_exposed_provenance_mut::<LinkMap>(self.libraries);
            while let Some(map) = next.as_mut() {
                next = map.next;
                let name = (!map.name.is_null()).then(|| CStr::from_ptr(map.name).to_str().ok());
                let Some(("proc", rest)) = name
                    .flatten()
                    .and_then(|name| name.strip_prefix('/')?.split_once('/'))
                else {
                    continue;
                };
                // The rest is PID/fd/N, and for a file in the add-on's folder the path from there.
                let file = rest.splitn(4, '/').last().unwrap_or("");
                match modreg::parse_int(file.rsplit('/').next().unwrap_or("")) {
                    Some(fd) if fd == self.copy.into() => map.name = self.path.as_c_str().as_ptr(),
                    Some(_) => {}
                    None => {
                        let path = Path::concat(&[folder(self.path.as_str()), file]);
                        if let Some((path, place)) = path.ok().zip(spare.next()) {
                            map.name = place.write(path).as_c_str().as_ptr();
                        }
                    }
                }
            }
        }
    }

    /// # Safety
    /// `context` is the third argument of the handler that is running.
    unsafe fn print_backtrace(&self, context: *mut c_void) {
        // SAFETY: the caller's promise.
        let Registers {
            instruction,
            stack,
            link,
        } = unsafe { signals::interrupted_at(context) };
        let depth = Cell::new(0);
        // Returns false once the runner's own code is reached, or enough has been printed.
        let print = |address: usize, back: usize, mark: &str| {
            let Some(code) = symbols::code_at((address & !THUMB_BIT).wrapping_sub(back)) else {
                return true;
            };
            if code.is_runners && depth.get() > 0 {
                return false;
            }
            let copy = (code.file == self.path.as_c_str()).then_some(self.copy);
            let symbol = Show(|f: &mut Formatter<'_>| match code.symbol(copy) {
                Some((name, offset)) => write!(f, "{}+{:#x}", Lossy(&name), offset + back),
                None => f.write_str("??"),
            });
            let number = depth.replace(depth.get() + 1);
            let file = Lossy(code.file.to_bytes());
            let offset = code.offset + back;
            streams::complain(format_args!(
                "#{number} {mark}{symbol} in {file}+{offset:#x}\n"
            ));
            depth.get() < MAX_FRAMES
        };
        // First, since the unwinder may fault on what has crashed the add-on.
        print(instruction, 0, "");
        let mut frames = Frames::new();
        if depth.get() > 0 {
            // SAFETY: the caller's promise.
            unsafe { unwinder::walk(context, &mut frames) };
        }
        let mut callers = frames
            .iter()
            .skip_while(|&&address| address != instruction + unwinder::AHEAD)
            .skip(1)
            .peekable();
        let is_unwound = callers.peek().is_some_and(|&&address| address != 0);
        // A call may be its function's last instruction, so the byte before each address counts.
        if !callers.all(|&address| print(address, 1, ""))
            || is_unwound && !cfg!(target_arch = "arm")
        {
            return;
        }
        if !is_unwound {
            print(link, 1, "? ");
        }
        let words = (0..MAX_SEARCHED).map(|index| stack + index * size_of::<usize>());
        let is_readable = |&at: &usize| at != stack && at % 4096 != 0 || process::is_readable(at);
        for at in words.take_while(is_readable) {
            // SAFETY: its page is readable.
            let word = unsafe { core::ptr::with_exposed_provenance::<usize>(at).read_unaligned() };
            // The stack also holds stale addresses, among them the runner's.
            if !print(word, 1, "? ") && depth.get() >= MAX_FRAMES {
                break;
            }
        }
    }
}
