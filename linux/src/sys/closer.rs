//! Descriptors from another process, whose `close` may take as long as that process likes.
//!
//! The last close of a socket with `SO_LINGER` waits for its unsent data, and that of a terminal for
//! its output. Every close of a FUSE file waits for its server. A Unix socket closes the descriptors
//! that are still in flight in it.
//!
//! So such a descriptor is marked when it arrives, and dropping it starts a thread for that one close.
//! The kernel frees the number before it waits. A signal then ends each wait but that for a file
//! server, which therefore costs a thread and nothing else.

use super::descriptor::{self, Fd};
use super::errno::Errno;
use super::peer::{self, Received};
use super::{clock, signals, socket, thread};
use core::ffi::{c_int, c_long, c_void};
use core::ptr::{null_mut, without_provenance_mut};
use core::sync::atomic::{AtomicU32, Ordering::SeqCst};
use core::time::Duration;

/// How long the owner of a descriptor waits for its close, so that a lock or a device is as a rule
/// free afterwards. Nobody waits while another close is under way.
const MAX_WAIT: Duration = Duration::from_millis(1);
const MAX_WAIT_FOR_ALL: Duration = Duration::from_millis(100);
/// How often a close is interrupted.
const INTERRUPT_PERIOD: Duration = Duration::from_millis(10);
/// It is ignored by default, so no program counts on being ended by it.
const INTERRUPT: c_int = libc::SIGURG;
/// With so many closes under way, [`receive_warily`] takes no more descriptors.
const MAX_CLOSING: u32 = 256;

static CLOSING: AtomicU32 = AtomicU32::new(0);

/// Runs `work` while [`INTERRUPT`] keeps coming to this thread. Without a timer it runs undisturbed.
fn interrupted(work: impl FnOnce()) {
    signals::make_interrupting(INTERRUPT);
    let period = [0, INTERRUPT_PERIOD.subsec_nanos() as c_long];
    let mut timer: c_int = 0;
    // SAFETY: all zeros are a valid `sigevent`. The other pointers are to the kernel's `timer_t` and
    // `itimerspec`, or null where that is allowed. Old C libraries have these calls only in librt.
    unsafe {
        let mut event: libc::sigevent = core::mem::zeroed();
        event.sigev_notify = libc::SIGEV_THREAD_ID;
        event.sigev_signo = INTERRUPT;
        event.sigev_notify_thread_id = thread::number();
        let clock = libc::CLOCK_MONOTONIC;
        if libc::syscall(libc::SYS_timer_create, clock, &event, &mut timer) != 0 {
            return work();
        }
        let old = null_mut::<c_void>();
        libc::syscall(libc::SYS_timer_settime, timer, 0, &[period; 2], old);
        work();
        libc::syscall(libc::SYS_timer_delete, timer);
    }
}

/// Closes a descriptor that [`close`] has counted.
fn finish(fd: i32) {
    // SAFETY: the `Fd` that owned it has been dropped.
    unsafe { libc::close(fd) };
    CLOSING.fetch_sub(1, SeqCst);
    clock::wake(&CLOSING);
}

extern "C" fn run(fd: *mut c_void) -> *mut c_void {
    // SAFETY: nothing joins this thread.
    unsafe { libc::pthread_detach(libc::pthread_self()) };
    interrupted(|| finish(fd.addr() as i32));
    null_mut()
}

fn close(fd: i32) {
    let is_alone = CLOSING.fetch_add(1, SeqCst) == 0;
    // SAFETY: `run` takes its argument for a number.
    match unsafe { thread::create(run, without_provenance_mut(fd as usize), &[INTERRUPT]) } {
        Ok(_) if is_alone => clock::sleep_while(&CLOSING, 1, Some(MAX_WAIT)),
        Ok(_) => {}
        Err(_) => finish(fd),
    }
}

/// Waits a little for the closes that are under way. Call this before starting a program: it would
/// inherit one that has yet to begin, and could then hang in `exec` with the last reference.
pub fn await_closes() {
    let deadline = clock::monotonic() + MAX_WAIT_FOR_ALL.as_micros() as u64;
    while let count @ 1.. = CLOSING.load(SeqCst)
        && clock::monotonic() < deadline
    {
        clock::sleep_while(&CLOSING, count, Some(INTERRUPT_PERIOD));
    }
}

/// Has the `Fd` with this number closed on another thread, and from now on every duplicate too.
/// A file in memory needs none of that.
pub fn adopt(fd: i32) {
    descriptor::close_elsewhere(fd, close);
}

/// Like [`peer::receive_with_files`], and adopts the descriptors.
///
/// If the process has no numbers left for them, the kernel closes them within this call.
pub fn receive(socket: i32, bytes: &mut [u8], may_wait: bool) -> Result<Received, Errno> {
    let flags = if may_wait { 0 } else { libc::MSG_DONTWAIT };
    peer::receive(socket, bytes, flags, Some(adopt))
}

/// Like [`receive`] for a stream whose peer is not trusted, with one more system call. It never waits.
///
/// The flag says that descriptors came which cannot be taken now. Then their bytes are given but stay
/// in the socket, since reading those would close them here, and the caller must read no more.
pub fn receive_warily(socket: i32, bytes: &mut [u8]) -> Result<(Received, bool), Errno> {
    let take = (CLOSING.load(SeqCst) < MAX_CLOSING).then_some(adopt as fn(i32));
    let mut seen = peer::receive(socket, bytes, libc::MSG_DONTWAIT | libc::MSG_PEEK, take)?;
    let is_stuck = seen.has_lost_files;
    if !is_stuck && seen.length > 0 {
        // The kernel drops its own references, and those in `seen` keep them from being the last.
        let read = peer::receive(socket, &mut bytes[..seen.length], libc::MSG_DONTWAIT, None)?;
        // A peek that fills its buffer also gives the descriptors of a later message.
        if !read.has_lost_files {
            seen.files.clear();
        }
    }
    Ok((seen, is_stuck))
}

/// Like [`hang_up`] for an end of `socket::pair`, which the caller then closes.
pub fn shut_pair(socket: i32) {
    // A message may have descriptors and no bytes. Only its credentials tell it from the end.
    let holds_message = || {
        socket::set_option(socket, libc::SO_PASSCRED, 1)?;
        let flags = libc::MSG_DONTWAIT | libc::MSG_PEEK;
        peer::receive(socket, &mut [], flags, None).map(|seen| seen.has_lost_files)
    };
    if socket::shut(socket) || holds_message() != Ok(false) {
        adopt(socket);
    }
}

/// Ends a connection from `socket::accept`. The peer sees that even if a child still holds the descriptor.
pub fn hang_up(socket: Fd) {
    if socket::shut(socket.raw()) {
        adopt(socket.raw());
    }
}
