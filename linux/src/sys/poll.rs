//! Waiting for descriptors.

use super::descriptor::Fd;
use super::errno::Errno;
use super::guarded::GuardedFd;
use core::time::Duration;

/// A set of descriptors to wait on.
pub struct Epoll(GuardedFd);

impl Epoll {
    /// The most descriptors that one wait gives.
    pub const BATCH: usize = 32;

    pub fn new() -> Result<Self, Errno> {
        // SAFETY: no pointer is passed.
        Fd::new(unsafe { libc::epoll_create1(libc::EPOLL_CLOEXEC) })
            .map(GuardedFd::new)
            .map(Self)
    }

    pub fn raw(&self) -> i32 {
        self.0.number()
    }

    /// False once an add-on has closed it.
    pub fn is_open(&self) -> bool {
        self.0.get().is_some()
    }

    pub fn control(&self, operation: i32, fd: i32, events: i32, token: u64) -> Result<(), Errno> {
        let mut event = libc::epoll_event {
            events: events as u32,
            u64: token,
        };
        // SAFETY: the pointer is to an event.
        Errno::check(unsafe { libc::epoll_ctl(self.raw(), operation, fd, &mut event) }).map(drop)
    }

    /// Gives the token and events of ready descriptors, without blocking.
    pub fn ready(&self, visit: &mut dyn FnMut(u64, i32)) {
        self.wait(Some(Duration::ZERO), visit);
    }

    /// Like [`Epoll::ready`], once one is ready, `timeout` has passed or a signal has come.
    pub fn wait(&self, timeout: Option<Duration>, visit: &mut dyn FnMut(u64, i32)) {
        let mut events = [libc::epoll_event { events: 0, u64: 0 }; Self::BATCH];
        let room = events.len() as i32;
        // SAFETY: the count is the array's.
        let count =
            unsafe { libc::epoll_wait(self.raw(), events.as_mut_ptr(), room, millis(timeout)) };
        for event in events.iter().take(count.max(0) as usize) {
            visit(event.u64, event.events as i32);
        }
    }
}

/// A timeout as the kernel takes it.
fn millis(timeout: Option<Duration>) -> i32 {
    const MAX_SECONDS: u64 = 1_000_000;
    timeout.map_or(-1, |time| {
        time.as_secs().min(MAX_SECONDS) as i32 * 1000
            + time.subsec_nanos().div_ceil(1_000_000) as i32
    })
}

/// Waits until one of `fds` is readable, `timeout` has passed or a signal has come. Negative ones
/// are passed over.
pub fn wait<const N: usize>(fds: [i32; N], timeout: Option<Duration>) -> [bool; N] {
    wait_for(fds, libc::POLLIN, timeout)
}

/// Waits until a write would not block, and gives whether it is so.
pub fn wait_writable(fd: i32, timeout: Option<Duration>) -> bool {
    wait_for([fd], libc::POLLOUT, timeout) == [true]
}

fn wait_for<const N: usize>(fds: [i32; N], events: i16, timeout: Option<Duration>) -> [bool; N] {
    let mut polled = fds.map(|fd| libc::pollfd {
        fd,
        events,
        revents: 0,
    });
    // SAFETY: the count is the array's.
    let count = unsafe { libc::poll(polled.as_mut_ptr(), N as libc::nfds_t, millis(timeout)) };
    if Errno::check(count).is_err_and(|errno| errno.0 != libc::EINTR) {
        // An add-on has lowered the limit on descriptors below even these few. The caller tries them all.
        super::clock::sleep(Duration::from_millis(20));
        return fds.map(|fd| fd >= 0);
    }
    polled.map(|fd| fd.revents != 0)
}
