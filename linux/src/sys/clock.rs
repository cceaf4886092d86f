//! Clocks and sleeping.

use super::descriptor::Fd;
use super::errno::Errno;
use core::ffi::c_long;
use core::ptr::{null, null_mut};
use core::sync::atomic::AtomicU32;
use core::time::Duration;

fn read(clock: libc::clockid_t) -> libc::timespec {
    // SAFETY: all zeros are a valid `timespec`, and the pointer is to one.
    unsafe {
        let mut time = core::mem::zeroed();
        libc::clock_gettime(clock, &mut time);
        time
    }
}

/// Microseconds since boot.
pub fn monotonic() -> u64 {
    let time = read(libc::CLOCK_MONOTONIC);
    time.tv_sec as u64 * 1_000_000 + u64::from(time.tv_nsec as u32 / 1000)
}

/// Seconds since 1970, in UTC. A 32-bit C library cannot tell them after 2038, but the kernel can.
#[allow(clippy::unnecessary_cast, reason = "the type differs between targets")]
pub fn calendar() -> i64 {
    if cfg!(all(
        target_pointer_width = "32",
        any(
            target_arch = "arm",
            target_arch = "x86",
            target_arch = "mips"
        )
    )) {
        // MIPS numbers its calls from 4000.
        const SYS_CLOCK_GETTIME64: c_long = if cfg!(target_arch = "mips") {
            4403
        } else {
            403
        };
        let mut time = [0i64; 2];
        // SAFETY: the pointer is to the kernel's 64-bit `timespec`.
        if unsafe { libc::syscall(SYS_CLOCK_GETTIME64, libc::CLOCK_REALTIME, time.as_mut_ptr()) }
            == 0
        {
            return time[0];
        }
    }
    read(libc::CLOCK_REALTIME).tv_sec as i64
}

/// A signal may end it early.
pub fn sleep(time: Duration) {
    // SAFETY: no descriptor is passed.
    unsafe { libc::poll(null_mut(), 0, time.as_millis() as i32) };
}

/// Sleeps for at most `time`, and only while `word` holds `value`.
pub fn sleep_while(word: &AtomicU32, value: u32, time: Option<Duration>) {
    let time = time.map(|time| [time.as_secs() as c_long, time.subsec_nanos() as c_long]);
    // SAFETY: the pointers are to a word and, unless it is null, to the kernel's `timespec`.
    unsafe {
        libc::syscall(
            libc::SYS_futex,
            word.as_ptr(),
            libc::FUTEX_WAIT,
            value,
            time.as_ref().map_or(null(), |time| time.as_ptr()),
        )
    };
}

/// Ends the [`sleep_while`] of one thread.
pub fn wake(word: &AtomicU32) {
    // SAFETY: the pointer is to a word.
    unsafe {
        libc::syscall(
            libc::SYS_futex,
            word.as_ptr(),
            libc::FUTEX_WAKE,
            1,
            null::<c_long>(),
        )
    };
}

/// A descriptor that [`set_alarm`] makes readable later.
pub fn alarm() -> Result<Fd, Errno> {
    // SAFETY: no pointer is passed.
    Fd::new(unsafe {
        libc::timerfd_create(
            libc::CLOCK_MONOTONIC,
            libc::TFD_CLOEXEC | libc::TFD_NONBLOCK,
        )
    })
}

/// Zero only makes it unreadable again.
pub fn set_alarm(alarm: i32, delay: Duration) {
    // SAFETY: all zeros are a valid `itimerspec`, and the pointer is to one.
    unsafe {
        let mut setting: libc::itimerspec = core::mem::zeroed();
        setting.it_value.tv_sec = delay.as_secs() as _;
        setting.it_value.tv_nsec = delay.subsec_nanos() as _;
        libc::timerfd_settime(alarm, 0, &setting, null_mut());
    }
}
