//! The children that add-ons fork and do not `exec`.
//!
//! Unsafe: hands the service to such a child, whichever thread it was forked from.
#![allow(unsafe_code)]

use core::ptr::null_mut;
use core::sync::atomic::{AtomicBool, AtomicPtr, Ordering::SeqCst};
use modreg_linux::sys::{process, streams};
use modreg_service::Service;

static SERVICE: AtomicPtr<Service> = AtomicPtr::new(null_mut());
static IS_CHILD: AtomicBool = AtomicBool::new(false);

extern "C" fn in_child() {
    IS_CHILD.store(true, SeqCst);
    streams::disown();
    // SAFETY: it is null or `'static`, and the child has no other thread to share it with.
    unsafe { SERVICE.load(SeqCst).as_ref() }.inspect(|service| service.disown());
}

/// Keeps the board's own descriptors from them.
pub(crate) fn prepare(service: Option<&'static Service>) {
    SERVICE.store(
        service.map_or(null_mut(), |service| {
            core::ptr::from_ref(service).cast_mut()
        }),
        SeqCst,
    );
    process::on_fork(in_child);
}

/// A child that returns from its add-on must not go on as a second board.
pub(crate) fn end_if_child() {
    if IS_CHILD.load(SeqCst) {
        process::exit_at_once(0);
    }
}
