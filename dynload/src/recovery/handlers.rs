//! The handlers for fatal signals and for `exit`.
//!
//! Unsafe: installs them, and reads what the kernel passes to them.
#![allow(unsafe_code)]

use super::blame::{self, Death, blame};
use super::threads::{self, HANDLER_STACK};
use super::watch;
use crate::loader::table::Row;
use crate::trust::seal;
use core::ffi::c_void;
use core::mem::{MaybeUninit, zeroed};
use core::ptr::{null, null_mut};
use modreg::{Activity, Error, Source};
use modreg_linux::deadline::{self, Recovery};
use modreg_linux::sys::signals::FATAL;
use modreg_linux::sys::{Errno, process, signals, streams};

/// The status of a process whose add-on called `exit`. The add-on's own might claim success.
const EXITED: i32 = 1;

static mut EARLIER: MaybeUninit<[libc::sigaction; FATAL.len()]> = MaybeUninit::zeroed();
static mut OWN_STACK: MaybeUninit<[u8; HANDLER_STACK]> = MaybeUninit::uninit();

fn earlier(index: usize) -> *mut libc::sigaction {
    (&raw mut EARLIER)
        .cast::<libc::sigaction>()
        .wrapping_add(index)
}

pub(crate) fn install(
    rows: &'static [Row],
    source: &'static dyn Source,
    activity: Activity,
) -> Result<(), Error> {
    watch::begin(rows, source, activity)?;
    deadline::set_recovery(&(&blame::OnDeadline as _));
    let stack = threads::stack_for_handlers();
    // SAFETY: `begin` lets one caller reach the statics. All zeros are a valid `sigaction`: the
    // default one, which a signal finds if it comes before the earlier action has been written.
    unsafe {
        if stack.ss_flags & libc::SS_DISABLE != 0 || stack.ss_size < HANDLER_STACK {
            threads::set_stack_for_handlers((&raw mut OWN_STACK).cast());
        }
        let mut action: libc::sigaction = zeroed();
        action.sa_sigaction = on_signal as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
        // No other signal, such as SIGPIPE, may end the process before the record is written.
        libc::sigfillset(&mut action.sa_mask);
        for (index, &(signal, _)) in FATAL.iter().enumerate() {
            libc::sigaction(signal, &action, earlier(index));
        }
    }
    come_first_at_exit();
    Ok(())
}

/// Exit handlers run last to first, and an add-on's own may hang or crash.
pub(super) fn come_first_at_exit() {
    // SAFETY: the handler is a safe function of this program.
    unsafe { libc::atexit(on_exit) };
}

/// A host may call `exit` from its handler for such a signal, whichever add-on that interrupts. In
/// a handler its signal is blocked, whereas an add-on that blocks signals takes them all.
fn is_answering_a_request_to_stop() -> bool {
    // SAFETY: all zeros are valid for both structs, and each pointer is to one.
    unsafe {
        let (mut blocked, mut action): (libc::sigset_t, libc::sigaction) = (zeroed(), zeroed());
        libc::pthread_sigmask(libc::SIG_BLOCK, null(), &mut blocked);
        let is_blocked = |signal| libc::sigismember(&blocked, signal) == 1;
        let mut is_handled = |signal| {
            libc::sigaction(signal, null(), &mut action) == 0 && action.sa_sigaction > libc::SIG_IGN
        };
        !is_blocked(libc::SIGWINCH)
            && [libc::SIGTERM, libc::SIGINT, libc::SIGHUP]
                .into_iter()
                .any(|signal| is_blocked(signal) && is_handled(signal))
    }
}

/// `kill` sends to the process, so the thread that takes it is the sender only if it is inside `kill`.
fn is_inside_kill(death: Death<'_>) -> bool {
    const LENGTH: usize = 64;
    matches!(death, Death::Signal { instruction, .. } if instruction.wrapping_sub(libc::kill as *const () as usize) < LENGTH)
}

extern "C" fn on_exit() {
    if !is_answering_a_request_to_stop() && blame(Death::Exit, &"called exit") {
        streams::flush_stdio();
        process::exit_at_once(EXITED);
    }
    blame::expect_destructors();
    wipe_stack();
}

/// Clears the return addresses of earlier calls, where the frames of destructors are about to be.
#[inline(never)]
fn wipe_stack() {
    core::hint::black_box([0u8; 8192]);
}

/// # Safety
/// `context` is the third argument of a handler.
unsafe fn scene(context: *mut c_void) -> Death<'static> {
    // SAFETY: the caller's promise.
    let signals::Registers {
        instruction, stack, ..
    } = unsafe { signals::interrupted_at(context) };
    Death::Signal { instruction, stack }
}

/// A debugger finds the symbols for a core dump by the libraries' names, and a descriptor's is of
/// no use once the process is gone.
fn name_sealed_copies_after_their_files() {
    for row in watch::get().map_or(&[][..], |watch| watch.rows) {
        if let (Some(mapping), Ok(shown)) =
            (row.mapping.get(), seal::proc_path(row.checked.number()))
        {
            mapping.library.reveal_name(&shown);
        }
    }
}

extern "C" fn on_signal(signal: i32, info: *mut libc::siginfo_t, context: *mut c_void) {
    let Some(index) = FATAL.iter().position(|fatal| fatal.0 == signal) else {
        return;
    };
    let errno = Errno::last();
    // SAFETY: the kernel passed both pointers, and `install` has kept the earlier action.
    unsafe {
        let is_fault = (*info).si_code > 0;
        if signal == libc::SIGABRT && deadline::has_start_expired() {
            blame::OnDeadline.blame_start();
        } else if is_fault
            || (*info).si_pid() == process::id()
                && ((*info).si_code != libc::SI_USER || is_inside_kill(scene(context)))
        {
            blame(
                scene(context),
                &format_args!("crashed with {}", FATAL[index].1),
            );
        } else if signal == libc::SIGABRT {
            // Any other signal from another process is nobody's fault.
            blame::if_watchdog_starved();
        }
        name_sealed_copies_after_their_files();
        // With the earlier action back, a fault repeats on return, so its core dump is the true one.
        libc::sigaction(signal, earlier(index), null_mut());
        if !is_fault || matches!(signal, libc::SIGTRAP | libc::SIGSYS) {
            libc::raise(signal);
        }
    }
    errno.restore();
}
