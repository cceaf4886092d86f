//! Signals as a readable descriptor. Unlike blocking or ignoring them, this does not outlast `exec`.

use super::descriptor::{self, Fd};
use super::errno::Errno;
use super::guarded::GuardedFd;
use super::{process, terminal};
use core::ffi::c_void;
use core::ptr::null_mut;
use core::sync::atomic::{AtomicI32, AtomicPtr, AtomicU32, Ordering::SeqCst};

/// The signals by which a thread's own code kills the process.
pub const FATAL: [(i32, &str); 7] = [
    (libc::SIGSEGV, "SIGSEGV"),
    (libc::SIGBUS, "SIGBUS"),
    (libc::SIGILL, "SIGILL"),
    (libc::SIGFPE, "SIGFPE"),
    (libc::SIGABRT, "SIGABRT"),
    (libc::SIGTRAP, "SIGTRAP"),
    (libc::SIGSYS, "SIGSYS"),
];

/// The process that asked for the handlers. A child that it forks has them too, and wants none.
static OWNER: AtomicI32 = AtomicI32::new(0);
static CAUGHT: AtomicU32 = AtomicU32::new(0);
static LISTENER: AtomicPtr<()> = AtomicPtr::new(null_mut());
static READER: GuardedFd = GuardedFd::none();
static WRITER: GuardedFd = GuardedFd::none();

fn set_action(signal: i32, handler: libc::sighandler_t, flags: i32) {
    set_exact_action(signal, handler, libc::SA_RESTART | flags);
}

fn set_exact_action(signal: i32, handler: libc::sighandler_t, flags: i32) {
    // SAFETY: all zeros are a valid `sigaction`, and each handler of this file is async-signal-safe.
    unsafe {
        let mut action: libc::sigaction = core::mem::zeroed();
        (action.sa_sigaction, action.sa_flags) = (handler, flags);
        libc::sigaction(signal, &action, null_mut());
    }
}

/// Runs `work` with every signal blocked but those in `except`. A thread or child that it starts inherits that.
pub(super) fn with_all_blocked<T>(except: &[i32], work: impl FnOnce() -> T) -> T {
    // SAFETY: all zeros are a valid set, and each pointer is to one.
    unsafe {
        let mut blocked = core::mem::zeroed();
        let mut earlier = core::mem::zeroed();
        libc::sigfillset(&mut blocked);
        for &signal in except {
            libc::sigdelset(&mut blocked, signal);
        }
        libc::pthread_sigmask(libc::SIG_SETMASK, &blocked, &mut earlier);
        let result = work();
        libc::pthread_sigmask(libc::SIG_SETMASK, &earlier, null_mut());
        result
    }
}

fn change_mask(how: i32, signals: &[i32]) {
    // SAFETY: all zeros are an empty set, and each pointer is to it.
    unsafe {
        let mut set = core::mem::zeroed();
        for &signal in signals {
            libc::sigaddset(&mut set, signal);
        }
        libc::pthread_sigmask(how, &set, null_mut());
    }
}

/// Lets `signal` reach this thread.
pub fn unblock(signal: i32) {
    change_mask(libc::SIG_UNBLOCK, &[signal]);
}

/// Lets a fault of this thread reach its handler. One that is blocked ends the process at once.
pub fn unblock_fatal() {
    change_mask(libc::SIG_UNBLOCK, &FATAL.map(|(signal, _)| signal));
}

/// Undoes [`unblock_fatal`].
pub fn block_fatal() {
    change_mask(libc::SIG_BLOCK, &FATAL.map(|(signal, _)| signal));
}

/// Gives a signal its default action.
pub fn release(signal: i32) {
    set_action(signal, libc::SIG_DFL, 0);
}

extern "C" fn do_nothing(_: i32) {}

/// Lets `signal` fail any call that blocks this thread with `EINTR`. It replaces the program's handler.
pub fn allow_interruption(signal: i32) {
    set_exact_action(signal, do_nothing as extern "C" fn(i32) as _, 0);
    unblock(signal);
}

/// Has `signal` end a `close` that waits, unless the program has a handler, which does so too.
/// The program's other calls are restarted.
pub(super) fn make_interrupting(signal: i32) {
    // SAFETY: all zeros are a valid `sigaction`, and the pointer is to one.
    let handler = unsafe {
        let mut action: libc::sigaction = core::mem::zeroed();
        libc::sigaction(signal, null_mut(), &mut action);
        action.sa_sigaction
    };
    if matches!(handler, libc::SIG_DFL | libc::SIG_IGN) {
        set_action(signal, do_nothing as extern "C" fn(i32) as _, 0);
    }
}

/// Ends the process as `signal` does by default, from any thread.
pub fn die_of(signal: i32) -> ! {
    act_by_default(signal);
    process::exit_at_once(1)
}

/// Restores the terminal, and lets `signal` end or stop the process.
fn act_by_default(signal: i32) {
    terminal::restore();
    release(signal);
    unblock(signal);
    // SAFETY: no pointer is passed.
    unsafe { libc::raise(signal) };
}

/// Makes [`Signals::fd`] readable.
fn wake_loop() {
    let _ = WRITER.get().map(|fd| descriptor::write(fd, &[0]));
}

extern "C" fn leave_terminal(signal: i32) {
    let errno = Errno::last();
    if signal == libc::SIGTSTP {
        act_by_default(signal);
        terminal::set_line_shown(false);
        set_action(signal, leave_terminal as *const () as usize, 0);
        // The loop may be about to sleep, and must first take up its line again.
        wake_loop();
    } else {
        terminal::restore();
        release(signal);
        // It arrives when this handler returns, so a core dump shows the true place.
        // SAFETY: no pointer is passed.
        unsafe { libc::raise(signal) };
    }
    errno.restore();
}

/// Has each signal that would end or suspend the process restore the terminal first. Call it before
/// any crash handlers are installed, which pass their signals on to these.
pub fn guard_terminal() {
    use libc::{SIGCHLD, SIGCONT, SIGTTIN, SIGTTOU, SIGURG, SIGWINCH};
    for signal in 1..32 {
        // SAFETY: all zeros are a valid `sigaction`, and the pointer is to one.
        let is_default = unsafe {
            let mut action: libc::sigaction = core::mem::zeroed();
            libc::sigaction(signal, core::ptr::null(), &mut action);
            action.sa_sigaction == libc::SIG_DFL
        };
        if is_default && ![SIGCHLD, SIGCONT, SIGTTIN, SIGTTOU, SIGURG, SIGWINCH].contains(&signal) {
            set_action(
                signal,
                leave_terminal as *const () as usize,
                libc::SA_ONSTACK,
            );
        }
    }
}

/// In a forked child, lets the signal do what it would by default.
extern "C" fn pass_over(signal: i32) {
    if OWNER.load(SeqCst) != process::id() {
        release(signal);
        // SAFETY: no pointer is passed.
        unsafe { libc::raise(signal) };
    }
}

extern "C" fn note(signal: i32) {
    let errno = Errno::last();
    pass_over(signal);
    if OWNER.load(SeqCst) == process::id() {
        if signal == libc::SIGINT {
            // The next one may end the process without a handler.
            terminal::restore();
        }
        CAUGHT.fetch_or(1 << signal, SeqCst);
        // SAFETY: it is null, or came from a `fn(i32)`.
        let listener =
            unsafe { core::mem::transmute::<*mut (), Option<fn(i32)>>(LISTENER.load(SeqCst)) };
        listener.inspect(|listener| listener(signal));
        wake_loop();
    }
    errno.restore();
}

/// Makes a write to a broken pipe, or past the limit on a file's size, fail and not kill.
pub fn survive_failed_writes() {
    OWNER.store(process::id(), SeqCst);
    for signal in [libc::SIGPIPE, libc::SIGXFSZ] {
        set_action(signal, pass_over as *const () as usize, 0);
    }
}

/// A process has one.
pub struct Signals(());

/// The signals that have come.
#[derive(Clone, Copy, Default)]
pub struct Caught(u32);

impl Caught {
    pub fn has(self, signal: i32) -> bool {
        self.0 & 1 << signal != 0
    }
}

impl Signals {
    /// Catches `signals`, and each of `once` only the first time.
    pub fn catch(signals: &[i32], once: &[i32]) -> Result<Self, Errno> {
        let (reader, writer) = Fd::pipe()?;
        READER.keep(reader);
        WRITER.keep(writer);
        CAUGHT.store(0, SeqCst);
        OWNER.store(process::id(), SeqCst);
        signals
            .iter()
            .for_each(|&signal| set_action(signal, note as *const () as usize, 0));
        let own = Self(());
        once.iter().for_each(|&signal| own.catch_once(signal));
        Ok(own)
    }

    /// Catches the next such signal, and no later one.
    pub fn catch_once(&self, signal: i32) {
        set_action(signal, note as *const () as usize, libc::SA_RESETHAND);
    }

    /// Has `listener` run in the handler too. It may use only what a signal handler may.
    pub fn tell(&self, listener: fn(i32)) {
        LISTENER.store(listener as *mut (), SeqCst);
    }

    /// `None` once an add-on has closed it.
    pub fn fd(&self) -> Option<i32> {
        WRITER.get().and(READER.get())
    }

    pub fn take(&self) -> Caught {
        let _ = READER.get().map(|fd| descriptor::read(fd, &mut [0; 64]));
        Caught(CAUGHT.swap(0, SeqCst))
    }
}

/// The registers of a thread that a signal has interrupted. One that is unknown is zero.
#[derive(Clone, Copy, Default)]
pub struct Registers {
    pub instruction: usize,
    pub stack: usize,
    /// Where a function that calls no other returns to. The stack does not hold that address.
    pub link: usize,
}

/// Where a signal has interrupted a thread.
///
/// # Safety
/// `context` is the third argument of a handler.
#[cfg(any(
    target_arch = "x86_64",
    target_arch = "arm",
    target_arch = "aarch64",
    target_arch = "riscv64"
))]
pub unsafe fn interrupted_at(context: *mut c_void) -> Registers {
    // SAFETY: the caller's promise.
    let machine = unsafe { &(*context.cast::<libc::ucontext_t>()).uc_mcontext };
    #[cfg(target_arch = "x86_64")]
    let (instruction, stack, link) = (
        machine.gregs[libc::REG_RIP as usize],
        machine.gregs[libc::REG_RSP as usize],
        0_u64,
    );
    #[cfg(target_arch = "arm")]
    let (instruction, stack, link) = (machine.arm_pc, machine.arm_sp, machine.arm_lr);
    #[cfg(target_arch = "aarch64")]
    let (instruction, stack, link) = (machine.pc, machine.sp, machine.regs[30]);
    // The program counter has the place of x0. x1 is the link, and x2 the stack pointer.
    #[cfg(target_arch = "riscv64")]
    let (instruction, stack, link) = (machine.__gregs[0], machine.__gregs[2], machine.__gregs[1]);
    Registers {
        instruction: instruction as usize,
        stack: stack as usize,
        link: link as usize,
    }
}

/// # Safety
/// `context` is the third argument of a handler.
#[cfg(target_arch = "mips")]
pub unsafe fn interrupted_at(context: *mut c_void) -> Registers {
    /// How the kernel's `ucontext` begins under the o32 ABI. The `libc` crate lacks it.
    #[repr(C)]
    struct Context {
        flags_link_and_stack: [u32; 5],
        mask_and_status: u64,
        instruction: u64,
        registers: [u64; 32],
    }
    const STACK_POINTER: usize = 29;
    const LINK: usize = 31;
    // SAFETY: the caller's promise.
    let context = unsafe { &*context.cast::<Context>() };
    Registers {
        instruction: context.instruction as usize,
        stack: context.registers[STACK_POINTER] as usize,
        link: context.registers[LINK] as usize,
    }
}

/// Elsewhere all are unknown.
///
/// # Safety
/// As on the other architectures.
#[cfg(not(any(
    target_arch = "x86_64",
    target_arch = "arm",
    target_arch = "aarch64",
    target_arch = "riscv64",
    target_arch = "mips"
)))]
pub unsafe fn interrupted_at(_: *mut c_void) -> Registers {
    Registers::default()
}
