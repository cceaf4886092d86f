//! `state_dir`, where a signal handler can read it.

use core::sync::atomic::{AtomicU8, Ordering::SeqCst};
use modreg::Config;
use modreg_linux::keys::STATE_DIR;
use modreg_linux::sys::{MAX_PATH, Path};

/// Ends at its first NUL.
static TEXT: [AtomicU8; MAX_PATH] = [const { AtomicU8::new(0) }; MAX_PATH];

pub(super) fn set(config: Config<'_>) {
    let dir = config
        .value(&STATE_DIR)
        .filter(|dir| dir.len() < MAX_PATH)
        .unwrap_or("");
    TEXT.iter()
        .zip(dir.bytes().chain([0]))
        .for_each(|(place, byte)| place.store(byte, SeqCst));
}

/// The one that counted when an add-on last started.
#[inline(never)]
pub(super) fn get() -> Option<Path> {
    let bytes: heapless::Vec<u8, MAX_PATH> = TEXT
        .iter()
        .map(|byte| byte.load(SeqCst))
        .take_while(|&byte| byte != 0)
        .collect();
    Path::new(
        core::str::from_utf8(&bytes)
            .ok()
            .filter(|dir| !dir.is_empty())?,
    )
    .ok()
}
