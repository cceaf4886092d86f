//! The terminal on standard input, while a shell edits lines on it.
//!
//! [`restore`] may run in a signal handler. Each way of ending the process that this layer offers calls it.

use super::descriptor::Fd;
use super::guarded::GuardedFd;
use core::mem::MaybeUninit;
use core::sync::atomic::{AtomicBool, AtomicI32, Ordering::SeqCst};

static TERMINAL: GuardedFd = GuardedFd::none();
static IS_TAKEN: AtomicBool = AtomicBool::new(false);
/// The process that has written `ORIGINAL`, or zero. A child that it forks leaves the terminal alone.
static OWNER: AtomicI32 = AtomicI32::new(0);
static mut ORIGINAL: MaybeUninit<libc::termios> = MaybeUninit::uninit();
static IS_RAW: AtomicBool = AtomicBool::new(false);
/// The cursor is on the line that is being edited.
static IS_LINE_SHOWN: AtomicBool = AtomicBool::new(false);

/// Remembers the modes of standard input, if that and standard output are terminals. It works once.
pub fn take() -> bool {
    extern "C" fn at_exit() {
        restore();
    }
    // SAFETY: `IS_TAKEN` lets one caller write `ORIGINAL`, and nothing reads that before `OWNER` is set.
    unsafe {
        let is_terminal = !IS_TAKEN.swap(true, SeqCst)
            && libc::isatty(libc::STDOUT_FILENO) == 1
            && libc::tcgetattr(libc::STDIN_FILENO, (&raw mut ORIGINAL).cast()) == 0;
        let Some(Ok(own)) = is_terminal.then(|| Fd::duplicate(libc::STDIN_FILENO)) else {
            return false;
        };
        TERMINAL.keep(own);
        OWNER.store(libc::getpid(), SeqCst);
        libc::atexit(at_exit);
    }
    true
}

fn set_modes(is_raw: bool) {
    // SAFETY: `OWNER` says that `ORIGINAL` has been written, for good. The pointer is to a `termios`.
    unsafe {
        let is_owner = OWNER.load(SeqCst) == libc::getpid();
        let Some(fd) = TERMINAL.get().filter(|_| is_owner) else {
            return;
        };
        let mut modes = (&raw const ORIGINAL).read().assume_init();
        if is_raw {
            modes.c_lflag &= !(libc::ICANON | libc::ECHO);
            modes.c_cc[libc::VMIN] = 1;
            modes.c_cc[libc::VTIME] = 0;
        }
        libc::tcsetattr(fd, libc::TCSANOW, &modes);
    }
}

/// Has each key arrive at once, without an echo. Ctrl-C and its like still send their signals.
pub fn make_raw() {
    if !IS_RAW.swap(true, SeqCst) {
        set_modes(true);
    }
}

/// Gives the terminal the modes that it had.
pub fn restore() {
    if IS_RAW.swap(false, SeqCst) {
        set_modes(false);
    }
}

/// Its width. A serial line does not know that, and gets the usual one.
pub fn columns() -> usize {
    // SAFETY: all zeros are a valid `winsize`, and the pointer is to one.
    let size = unsafe {
        let mut size: libc::winsize = core::mem::zeroed();
        libc::ioctl(TERMINAL.number(), libc::TIOCGWINSZ, &mut size);
        size
    };
    match size.ws_col {
        0 => 80,
        columns => columns.into(),
    }
}

pub fn is_line_shown() -> bool {
    IS_LINE_SHOWN.load(SeqCst)
}

/// While the line is shown, other output erases it first.
pub fn set_line_shown(is_shown: bool) {
    IS_LINE_SHOWN.store(is_shown, SeqCst);
}
