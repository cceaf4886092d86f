//! The system calls that only the board uses: sockets, signals, standard output, and those of init.
//!
//! Unsafe: calls libc, with pointers that come from slices, C strings and its own structs.
#![allow(unsafe_code)]

use core::ffi::CStr;
use core::ptr::{null, null_mut};
use core::sync::atomic::{AtomicI32, AtomicU32, Ordering::SeqCst};
use modreg_dynload::sys::{self, Errno, Fd};

pub(crate) fn socket(flags: i32) -> Result<Fd, Errno> {
    // SAFETY: no pointer is passed.
    Fd::new(unsafe {
        libc::socket(
            libc::AF_UNIX,
            libc::SOCK_STREAM | libc::SOCK_CLOEXEC | flags,
            0,
        )
    })
}

type Attach = unsafe extern "C" fn(i32, *const libc::sockaddr, libc::socklen_t) -> i32;

fn attach(socket: &Fd, path: &str, call: Attach) -> Result<(), Errno> {
    let mut address = libc::sockaddr_un {
        sun_family: libc::AF_UNIX as _,
        sun_path: [0; 108],
    };
    if !(1..address.sun_path.len()).contains(&path.len()) {
        return Err(Errno(if path.is_empty() {
            libc::ENOENT
        } else {
            libc::ENAMETOOLONG
        }));
    }
    for (at, byte) in path.bytes().enumerate() {
        address.sun_path[at] = byte as _;
    }
    // SAFETY: the length is the address's.
    Errno::check(unsafe {
        call(
            socket.raw(),
            (&raw const address).cast(),
            size_of_val(&address) as _,
        )
    })
    .map(drop)
}

pub(crate) fn connect(path: &str, flags: i32) -> Result<Fd, Errno> {
    let socket = socket(flags)?;
    attach(&socket, path, libc::connect).map(|()| socket)
}

/// A listening socket that only its owner can reach, from the moment that it exists.
pub(crate) fn listen(path: &str) -> Result<Fd, Errno> {
    let socket = socket(libc::SOCK_NONBLOCK)?;
    // SAFETY: no pointer is passed.
    Errno::check(unsafe { libc::fchmod(socket.raw(), 0o600) })?;
    attach(&socket, path, libc::bind)?;
    // SAFETY: no pointer is passed.
    Errno::check(unsafe { libc::listen(socket.raw(), 64) }).map(|_| socket)
}

pub(crate) fn accept(listener: &Fd) -> Result<Fd, Errno> {
    // SAFETY: the address is not asked for.
    Fd::new(unsafe {
        libc::accept4(
            listener.raw(),
            null_mut(),
            null_mut(),
            libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK,
        )
    })
}

/// Never raises `SIGPIPE`.
pub(crate) fn send(socket: &Fd, bytes: &[u8]) -> Result<usize, Errno> {
    // SAFETY: the length is the slice's.
    sys::retry(|| unsafe {
        libc::send(
            socket.raw(),
            bytes.as_ptr().cast(),
            bytes.len(),
            libc::MSG_NOSIGNAL,
        )
    })
}

pub(crate) fn end_sending(socket: &Fd) {
    // SAFETY: no pointer is passed.
    unsafe { libc::shutdown(socket.raw(), libc::SHUT_WR) };
}

pub(crate) fn is_terminal(fd: i32) -> bool {
    // SAFETY: no pointer is passed.
    unsafe { libc::isatty(fd) == 1 }
}

static OUTPUT: AtomicI32 = AtomicI32::new(1);

/// Keeps standard output for the board's own lines, and sends what add-ons print to standard error.
pub(crate) fn reserve_output() {
    // SAFETY: no pointer is passed.
    unsafe {
        if let own @ 3.. = libc::fcntl(1, libc::F_DUPFD_CLOEXEC, 3) {
            OUTPUT.store(own, SeqCst);
            libc::dup2(2, 1);
        }
    }
}

/// Lets out what add-ons have printed through stdio.
pub(crate) fn flush_stdio() {
    // SAFETY: null means every stream.
    unsafe { libc::fflush(null_mut()) };
}

/// Writes to standard output, after all that add-ons have printed.
pub(crate) fn output(bytes: &[u8]) -> Result<(), Errno> {
    flush_stdio();
    sys::write_all(OUTPUT.load(SeqCst), bytes)
}

static CAUGHT: AtomicU32 = AtomicU32::new(0);
static SIGNAL_FD: AtomicI32 = AtomicI32::new(-1);

extern "C" fn on_signal(signal: i32) {
    // SAFETY: the pointer is this thread's `errno`, which the interrupted code may be about to read.
    let (place, saved) = unsafe { (libc::__errno_location(), *libc::__errno_location()) };
    CAUGHT.fetch_or(1 << signal, SeqCst);
    let _ = sys::write_all(SIGNAL_FD.load(SeqCst), &1u64.to_ne_bytes());
    // SAFETY: as above.
    unsafe { *place = saved };
}

/// Turns signals into a readable descriptor. Unlike blocking them, this is not inherited through `exec`.
pub(crate) struct Signals(i32);

impl Signals {
    pub(crate) fn catch() -> Result<Self, Errno> {
        // SAFETY: all zeros are a valid `sigaction`, and the handler is async-signal-safe.
        unsafe {
            SIGNAL_FD.store(
                Fd::new(libc::eventfd(0, libc::EFD_CLOEXEC | libc::EFD_NONBLOCK))?.leak(),
                SeqCst,
            );
            for signal in [libc::SIGTERM, libc::SIGINT, libc::SIGHUP, libc::SIGPIPE] {
                let mut action: libc::sigaction = core::mem::zeroed();
                action.sa_sigaction = on_signal as *const () as usize;
                // A second Ctrl-C ends a board whose module hangs.
                action.sa_flags = libc::SA_RESTART
                    | if signal == libc::SIGINT {
                        libc::SA_RESETHAND
                    } else {
                        0
                    };
                libc::sigaction(signal, &action, null_mut());
            }
        }
        Ok(Self(SIGNAL_FD.load(SeqCst)))
    }

    pub(crate) fn fd(&self) -> i32 {
        self.0
    }

    /// Whether it was asked to stop, and whether to reconfigure, since the last time.
    pub(crate) fn take(&self) -> (bool, bool) {
        let _ = sys::read(self.0, &mut [0; 8]);
        let caught = CAUGHT.swap(0, SeqCst);
        (
            caught & (1 << libc::SIGTERM | 1 << libc::SIGINT) != 0,
            caught & 1 << libc::SIGHUP != 0,
        )
    }
}

pub(crate) fn mount(kind: &CStr, place: &CStr) -> Result<(), Errno> {
    // SAFETY: all are C strings.
    unsafe {
        libc::mkdir(place.as_ptr(), 0o755);
        Errno::check(libc::mount(
            kind.as_ptr(),
            place.as_ptr(),
            kind.as_ptr(),
            libc::MS_NOSUID,
            null(),
        ))
        .map(drop)
    }
}

/// Gives each closed standard descriptor to the console. The kernel leaves them closed if the image
/// has no `/dev/console`.
pub(crate) fn open_console() {
    // SAFETY: the path is a C string, and `open` gives the lowest free number.
    (0..3).for_each(|fd| unsafe {
        if libc::fcntl(fd, libc::F_GETFD) < 0
            && libc::open(c"/dev/console".as_ptr(), libc::O_RDWR) < 0
        {
            libc::open(c"/dev/null".as_ptr(), libc::O_RDWR);
        }
    });
}

/// The reading and the writing end.
pub(crate) fn pipe() -> Result<(Fd, Fd), Errno> {
    let mut ends = [-1; 2];
    // SAFETY: the pointer is to two descriptors.
    Errno::check(unsafe { libc::pipe2(ends.as_mut_ptr(), libc::O_CLOEXEC | libc::O_NONBLOCK) })?;
    Ok((Fd::new(ends[0])?, Fd::new(ends[1])?))
}

/// Only init calls this, which has one thread and has loaded nothing.
pub(crate) fn fork() -> Result<i32, Errno> {
    // SAFETY: with one thread, the child's state is whole.
    Errno::check(unsafe { libc::fork() })
}

/// Waits for any child, and gives its id and status.
pub(crate) fn reap() -> Result<(i32, i32), Errno> {
    let mut status = 0;
    // SAFETY: the pointer is to an integer.
    let child = sys::retry(|| unsafe { libc::waitpid(-1, &mut status, 0) } as isize)?;
    Ok((child as i32, status))
}

/// Ends every other process and writes the disks out. Returns only if this is not process 1, or
/// the kernel refuses.
pub(crate) fn power(command: i32) -> Errno {
    if sys::process_id() != 1 {
        return Errno(libc::EPERM);
    }
    // SAFETY: the status is not asked for, and no other pointer is passed.
    unsafe {
        libc::kill(-1, libc::SIGTERM);
        for _ in 0..200 {
            match libc::waitpid(-1, null_mut(), libc::WNOHANG) {
                -1 => break,
                0 => _ = libc::usleep(10_000),
                _ => {}
            }
        }
        libc::sync();
        libc::reboot(command);
    }
    Errno::last()
}
