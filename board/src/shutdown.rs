//! What process 1 does before the power goes.

use core::ffi::CStr;
use core::time::Duration;
use modreg_linux::sys::init::ProcessOne;
use modreg_linux::sys::{self, MAX_PATH, Path, clock};

const EVERY_PROCESS: i32 = -1;
/// How long the modules have to stop, and then every other process.
const REGISTRY_GRACE: Duration = Duration::from_secs(10);
const GRACE: Duration = Duration::from_secs(2);
/// One file system may keep a file open on another, as a loop device does.
const PASSES: usize = 3;

/// Reaps until `child` has ended, or with `None` every one, but not for longer than `grace` and
/// the time that `more` gives.
fn await_end(
    one: &ProcessOne,
    child: Option<i32>,
    grace: Duration,
    more: &dyn Fn() -> Option<Duration>,
) {
    let mut deadline = clock::monotonic() + grace.as_micros() as u64;
    while let Some(ended) = one.reap().ok().filter(|_| clock::monotonic() < deadline) {
        deadline += more().unwrap_or_default().as_micros() as u64;
        match ended {
            Some((ended, _)) if Some(ended) == child => return,
            Some(_) => {}
            None => clock::sleep(Duration::from_millis(10)),
        }
    }
}

/// Lets the modules stop while all that they use is still there.
pub(crate) fn stop_registry(
    one: &ProcessOne,
    child: i32,
    more_time: &dyn Fn() -> Option<Duration>,
) {
    one.signal(child, libc::SIGTERM);
    await_end(one, Some(child), REGISTRY_GRACE, more_time);
}

pub(crate) fn end_processes(one: &ProcessOne) {
    for signal in [libc::SIGTERM, libc::SIGKILL] {
        one.signal(EVERY_PROCESS, signal);
        one.signal(EVERY_PROCESS, libc::SIGCONT);
        await_end(one, None, GRACE, &|| None);
    }
}

/// Shows `visit` the second word of each line of `/proc/mounts`, without its octal escapes.
fn each_mount_point(visit: &mut dyn FnMut(&CStr)) {
    let Some(mounts) = Path::new("/proc/mounts")
        .ok()
        .and_then(|path| path.open(libc::O_RDONLY).ok())
    else {
        return visit(c"/");
    };
    let mut bytes = core::iter::from_fn(|| {
        let mut byte = [0];
        (sys::read(mounts.raw(), &mut byte) == Ok(1)).then_some(byte[0])
    });
    while bytes.any(|byte| byte == b' ') {
        let mut place = heapless::Vec::<u8, { MAX_PATH + 1 }>::new();
        while let Some(byte) = bytes.next().filter(|&byte| byte != b' ') {
            let octal = |value: u8, digit: u8| value << 3 | digit & 7;
            let _ = place.push(if byte == b'\\' {
                bytes.by_ref().take(3).fold(0, octal)
            } else {
                byte
            });
        }
        let _ = place.push(0);
        let _ = CStr::from_bytes_with_nul(&place).map(&mut *visit);
        bytes.find(|&byte| byte == b'\n');
    }
}

/// Makes every file system read-only, so that none needs repair at the next start.
pub(crate) fn freeze_file_systems(one: &ProcessOne) {
    for _ in 0..PASSES {
        let mut is_busy = false;
        each_mount_point(&mut |place| is_busy |= one.freeze(place) == Err(sys::Errno(libc::EBUSY)));
        if !is_busy {
            return;
        }
    }
}
