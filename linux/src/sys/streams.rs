//! Standard input, output and error, which add-ons and supervisors may close, fill or replace.

use super::descriptor::{self, Fd};
use super::errno::Errno;
use super::guarded::GuardedFd;
use super::path::Path;
use super::poll::wait_writable;
use super::terminal;
use core::fmt::{self, Write};
use core::sync::atomic::{AtomicU32, Ordering::SeqCst};
use core::time::Duration;

/// How long a line waits for standard error. Once one has waited in vain, the next do not wait.
const MAX_WAIT: Duration = Duration::from_millis(500);

/// By standard number: the program's own descriptor for that stream, once adopted.
static OWN: [GuardedFd; 3] = [const { GuardedFd::none() }; 3];
/// The lines for standard error that were dropped since the last that got through.
static DROPPED: AtomicU32 = AtomicU32::new(0);

/// Fills the standard numbers that are closed, so that no device gets one, and keeps a descriptor
/// of its own for each stream.
pub fn adopt() {
    for (fd, own) in (0..).zip(&OWN) {
        // Open the wrong way round, the stand-in fails each use as the closed number did.
        let mode = if fd == libc::STDIN_FILENO {
            libc::O_WRONLY
        } else {
            libc::O_RDONLY
        };
        let mut copy = Fd::duplicate(fd);
        if matches!(copy, Err(Errno(libc::EBADF))) {
            // SAFETY: the paths are C strings, and `open` gives the lowest free number.
            unsafe {
                if libc::open(c"/dev/null".as_ptr(), mode) < 0 {
                    libc::open(c"/".as_ptr(), libc::O_RDONLY);
                }
            }
            copy = Fd::duplicate(fd);
        }
        let _ = copy.map(|copy| own.keep(copy));
    }
}

/// For a forked child, which must not hold its parent's pipes open behind its own back.
pub fn disown() {
    OWN.iter().for_each(GuardedFd::close);
}

/// A descriptor that still leads where the standard one of this number first did.
pub fn descriptor(standard: i32) -> Result<i32, Errno> {
    match OWN.get(standard as usize).filter(|own| own.is_some()) {
        Some(own) => own
            .get()
            .or_else(|| own.is_file_of(standard).then_some(standard))
            .ok_or(Errno(libc::EBADF)),
        None => Ok(standard),
    }
}

pub fn input_is_terminal() -> bool {
    // SAFETY: no pointer is passed.
    descriptor(libc::STDIN_FILENO).is_ok_and(|fd| unsafe { libc::isatty(fd) } == 1)
}

/// Keeps reads of a terminal from blocking: Ctrl-C and Ctrl-Z throw away input that `poll` has announced.
/// The terminal is opened anew, since its other users share the flags of standard input.
pub fn reopen_terminal() -> Result<(), Errno> {
    let path = Path::of_descriptor(descriptor(libc::STDIN_FILENO)?)?;
    let own = path.open(libc::O_RDONLY | libc::O_NONBLOCK | libc::O_NOCTTY)?;
    OWN[libc::STDIN_FILENO as usize].keep(own);
    Ok(())
}

/// After [`adopt`]: sends what add-ons print to standard error, so that the output is all the program's.
pub fn reserve_output() {
    if OWN[libc::STDOUT_FILENO as usize].is_some() {
        // SAFETY: no pointer is passed.
        unsafe { libc::dup2(libc::STDERR_FILENO, libc::STDOUT_FILENO) };
    }
}

unsafe extern "C" {
    static stdout: *mut libc::FILE;
    fn __fpending(stream: *mut libc::FILE) -> usize;
    fn ftrylockfile(stream: *mut libc::FILE) -> i32;
    fn funlockfile(stream: *mut libc::FILE);
}

/// Has `printf` write each line at once, as on a terminal. A crash would lose what waits in its buffer.
pub fn buffer_stdio_by_line() {
    // SAFETY: the C library's own stream, for which it finds a buffer itself.
    unsafe {
        libc::fflush(stdout);
        libc::setvbuf(stdout, core::ptr::null_mut(), libc::_IOLBF, 0);
    }
}

/// Lets out what add-ons have printed through stdio, unless that would block. Flushing every stream
/// would wait for a thread that is reading one.
pub fn flush_stdio() {
    // SAFETY: the C library's own stream, which stays valid even when it is closed.
    unsafe {
        if ftrylockfile(stdout) == 0 {
            if __fpending(stdout) > 0 && wait_writable(libc::STDOUT_FILENO, Some(Duration::ZERO)) {
                libc::fflush(stdout);
            }
            funlockfile(stdout);
        }
    }
}

/// Writes to standard output, unless a terminal that is held up would make that wait. Gives whether it did.
pub fn draw(bytes: &[u8]) -> bool {
    descriptor(libc::STDOUT_FILENO).is_ok_and(|fd| {
        wait_writable(fd, Some(Duration::ZERO)) && descriptor::write_all(fd, bytes).is_ok()
    })
}

/// Takes the line that is being edited off the screen, if it is there.
pub fn erase_line() {
    if terminal::is_line_shown() && draw(b"\r\x1b[K") {
        terminal::set_line_shown(false);
    }
}

/// Writes all of it to standard output, after what add-ons have printed, however long that takes.
pub fn output(mut bytes: &[u8]) -> Result<(), Errno> {
    erase_line();
    flush_stdio();
    while !bytes.is_empty() {
        let fd = descriptor(libc::STDOUT_FILENO)?;
        match descriptor::write(fd, bytes) {
            Err(Errno(libc::EAGAIN)) => _ = wait_writable(fd, None),
            count => bytes = bytes.get(count?..).unwrap_or(&[]),
        }
    }
    Ok(())
}

/// Writes to standard error. A reader that is stuck or gone costs the text, and never the program.
pub fn error(bytes: &[u8]) -> Result<(), Errno> {
    let fd = descriptor(libc::STDERR_FILENO)?;
    erase_line();
    let dropped = DROPPED.load(SeqCst);
    let max_wait = if dropped == 0 {
        MAX_WAIT
    } else {
        Duration::ZERO
    };
    let put = |bytes: &[u8]| {
        // A pipe that is writable at all takes this much without blocking.
        bytes.chunks(libc::PIPE_BUF).try_for_each(|piece| {
            // The second wait is for when a signal cut the first short.
            let has_room = (0..2).any(|_| wait_writable(fd, Some(max_wait / 2)));
            if has_room {
                descriptor::write_all(fd, piece)
            } else {
                Err(Errno(libc::EAGAIN))
            }
        })
    };
    let mut notice = heapless::String::<80>::new();
    if dropped > 0 {
        let _ = writeln!(
            notice,
            "modreg: standard error was full, and lost {dropped} lines"
        );
    }
    let written = put(notice.as_bytes()).and_then(|()| put(bytes));
    DROPPED.store(
        if written == Err(Errno(libc::EAGAIN)) {
            dropped.saturating_add(1)
        } else {
            0
        },
        SeqCst,
    );
    written
}

/// Like [`error`], for formatted text. A short line takes one write.
pub fn complain(text: fmt::Arguments<'_>) {
    struct Pending(heapless::Vec<u8, 1024, u16>);

    impl Write for Pending {
        fn write_str(&mut self, text: &str) -> fmt::Result {
            for byte in text.bytes() {
                if self.0.is_full() {
                    error(&self.0).map_err(|_| fmt::Error)?;
                    self.0.clear();
                }
                let _ = self.0.push(byte);
            }
            Ok(())
        }
    }

    let mut pending = Pending(heapless::Vec::new());
    if pending.write_fmt(text).is_ok() {
        let _ = error(&pending.0);
    }
}
