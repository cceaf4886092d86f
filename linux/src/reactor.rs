//! Linux's clock and descriptors for a registry.

use crate::sys::{self, Epoll, Errno, Fd, GuardedFd};
use core::cell::Cell;
use core::sync::atomic::{AtomicBool, Ordering::SeqCst};
use core::time::Duration;
use modreg::{Doorbell, Error, Mailbox, Platform, Session, Word, abi, error};

const BELLS: usize = 8;
const MAILBOX_BYTES: usize = 256 << 10;
const BELL_TOKEN: u64 = 0;

static BELL: [Doorbell; BELLS] = [const { Doorbell::new(notify) }; BELLS];
static TAKEN: [AtomicBool; BELLS] = [const { AtomicBool::new(false) }; BELLS];
/// Never closed: a late wake must not write to a number that has been reused.
static EVENT_FD: [GuardedFd; BELLS] = [const { GuardedFd::none() }; BELLS];

/// Their pages take memory only once they are used.
static MAILBOX: [Mailbox<[Word; MAILBOX_BYTES / size_of::<Word>()]>; BELLS] =
    [const { Mailbox::new() }; BELLS];

fn notify(bell: &Doorbell) {
    if let Some((_, fd)) = BELL
        .iter()
        .zip(&EVENT_FD)
        .find(|(other, _)| core::ptr::eq(*other, bell))
    {
        let _ = fd.get().map(|fd| sys::write(fd, &1u64.to_ne_bytes()));
    }
}

fn mailbox(slot: usize) -> &'static Mailbox {
    &MAILBOX[slot]
}

/// The [`Platform`] for Linux, for one registry. Up to eight reactors at once can be woken by other
/// threads: through wake handles, wakers and replies.
///
/// Poll [`Reactor::fd`] for reading, for at most [`Session::timeout`], then call [`Session::dispatch`].
pub struct Reactor {
    epoll: Epoll,
    bell: Cell<Option<usize>>,
}

impl Reactor {
    /// A reactor that watches nothing yet. From now on, large values and descriptors of every registry
    /// are borrowed from the kernel.
    ///
    /// # Errors
    /// `System` if the kernel gives no epoll instance, such as when no descriptor is free.
    pub fn new() -> Result<Self, Error> {
        sys::lend_to_core();
        Ok(Self {
            epoll: Epoll::new().map_err(|errno| errno.about("epoll"))?,
            bell: Cell::new(None),
        })
    }

    /// The one descriptor to poll.
    pub fn fd(&self) -> i32 {
        self.epoll.raw()
    }

    /// For a host with no loop of its own: sleeps until something is ready, and dispatches it.
    ///
    /// # Errors
    /// As for `Session::dispatch`: `Busy` inside a call, `WrongThread` on a worker, and
    /// `Unsupported` if the registry has no platform.
    pub fn turn(&self, session: &Session<'_>) -> Result<(), Error> {
        self.wait(session.timeout());
        session.dispatch()
    }

    /// False once an add-on has closed its descriptor. Nothing more will then be heard.
    pub fn is_open(&self) -> bool {
        self.epoll.is_open()
    }

    fn open_bell(&self, slot: usize) -> Result<(), Errno> {
        if EVENT_FD[slot].get().is_none() {
            EVENT_FD[slot].keep(Fd::event()?);
        }
        self.epoll.control(
            libc::EPOLL_CTL_ADD,
            EVENT_FD[slot].number(),
            libc::EPOLLIN,
            BELL_TOKEN,
        )
    }
}

const BITS: [(u32, i32); 3] = [
    (abi::READABLE, libc::EPOLLIN),
    (abi::WRITABLE, libc::EPOLLOUT),
    (abi::HANGUP, libc::EPOLLHUP | libc::EPOLLERR),
];

impl Platform for Reactor {
    fn now(&self) -> u64 {
        sys::clock::monotonic()
    }

    fn watch(&self, fd: i32, interest: u32, token: u64) -> Result<(), Error> {
        let events = BITS
            .iter()
            .filter(|bit| interest & bit.0 != 0)
            .fold(0, |events, bit| events | bit.1);
        self.epoll
            .control(libc::EPOLL_CTL_ADD, fd, events, token)
            .map_err(|errno| match errno.0 {
                libc::EEXIST => error!(
                    Busy,
                    "descriptor {fd} is watched already: cancel that watch first"
                ),
                libc::EPERM => error!(
                    Arguments,
                    "descriptor {fd} is a plain file, which is always ready"
                ),
                _ => error!(System, "cannot watch descriptor {fd}: {errno}"),
            })
    }

    fn unwatch(&self, fd: i32) {
        // It fails only if the descriptor is closed, which has removed it too.
        let _ = self.epoll.control(libc::EPOLL_CTL_DEL, fd, 0, 0);
    }

    fn poll(&self, ready: &mut dyn FnMut(u64, u32)) {
        self.epoll
            .ready(&mut |token, events| match self.bell.get() {
                Some(slot) if token == BELL_TOKEN => {
                    _ = EVENT_FD[slot].get().map(|fd| sys::read(fd, &mut [0; 8]))
                }
                _ => ready(
                    token,
                    BITS.iter()
                        .filter(|bit| events & bit.1 != 0)
                        .fold(0, |bits, bit| bits | bit.0),
                ),
            });
    }

    fn doorbell(&self) -> Option<&'static Doorbell> {
        if self.bell.get().is_none() {
            let slot = TAKEN.iter().position(|taken| !taken.swap(true, SeqCst))?;
            self.open_bell(slot)
                .inspect_err(|_| TAKEN[slot].store(false, SeqCst))
                .ok()?;
            self.bell.set(Some(slot));
            mailbox(slot).open(&BELL[slot], || sys::clock::sleep(Duration::from_millis(1)));
        }
        BELL.get(self.bell.get()?)
    }

    fn mailbox(&self) -> Option<&'static Mailbox> {
        self.doorbell().and(self.bell.get()).map(mailbox)
    }

    fn wait(&self, timeout: Option<Duration>) -> bool {
        sys::wait([self.fd()], timeout);
        self.is_open()
    }
}

impl Drop for Reactor {
    fn drop(&mut self) {
        if let Some(slot) = self.bell.get() {
            mailbox(slot).close();
            TAKEN[slot].store(false, SeqCst);
        }
    }
}
