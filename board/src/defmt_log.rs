//! The defmt stream: frames go to the file that the environment variable `DEFMT_FILE` names.
#![allow(unsafe_code)]

use core::ffi::CStr;
use core::sync::atomic::{AtomicBool, Ordering::SeqCst};
use modreg::{Error, error};
use modreg_linux::sys::{self, GuardedFd, Path};

static FILE: GuardedFd = GuardedFd::none();
static TAKEN: AtomicBool = AtomicBool::new(false);
static mut STATE: (defmt::Encoder, heapless::Vec<u8, 256>) =
    (defmt::Encoder::new(), heapless::Vec::new());

pub(crate) fn open() -> Result<(), Error> {
    // SAFETY: the result is null or a C string, and nothing changes the environment meanwhile.
    let Some(path) = (unsafe {
        libc::getenv(c"DEFMT_FILE".as_ptr())
            .as_ref()
            .map(|path| CStr::from_ptr(path))
    }) else {
        return Ok(());
    };
    let path = path
        .to_str()
        .map_err(|_| error!(Invalid, "DEFMT_FILE is not UTF-8"))?;
    let file = Path::new(path)?
        .open(libc::O_WRONLY | libc::O_CREAT | libc::O_APPEND)
        .map_err(|errno| errno.about(path))?;
    FILE.keep(file);
    Ok(())
}

fn flush(pending: &mut heapless::Vec<u8, 256>) {
    let _ = FILE.get().map(|fd| sys::write_all(fd, pending));
    pending.clear();
}

/// # Safety
/// The caller holds the logger.
#[allow(
    clippy::deref_addrof,
    reason = "a plain reference to a `static mut` is refused"
)]
unsafe fn encode(step: impl FnOnce(&mut defmt::Encoder, &mut dyn FnMut(&[u8])), last: bool) {
    // SAFETY: the caller's promise.
    let (encoder, pending) = unsafe { &mut *&raw mut STATE };
    step(encoder, &mut |bytes| {
        for &byte in bytes {
            if pending.is_full() {
                flush(pending);
            }
            let _ = pending.push(byte);
        }
    });
    if last {
        flush(pending);
    }
}

#[defmt::global_logger]
struct Logger;

// SAFETY: `TAKEN` is a lock, held from `acquire` to `release`.
unsafe impl defmt::Logger for Logger {
    fn acquire() {
        while TAKEN.swap(true, SeqCst) {
            core::hint::spin_loop();
        }
        // SAFETY: the lock was just taken.
        unsafe { encode(|encoder, out| encoder.start_frame(out), false) }
    }

    unsafe fn flush() {}

    unsafe fn release() {
        // SAFETY: defmt calls this while it holds the logger.
        unsafe { encode(|encoder, out| encoder.end_frame(out), true) };
        TAKEN.store(false, SeqCst);
    }

    unsafe fn write(bytes: &[u8]) {
        // SAFETY: as for `release`.
        unsafe { encode(|encoder, out| encoder.write(bytes, out), false) }
    }
}
