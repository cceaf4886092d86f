//! What a signal handler may ask of a registry.
//!
//! Unsafe: reads the registry's thread at any moment.
#![allow(unsafe_code)]

use crate::engine::run::thread::Thread;
use crate::engine::run::timing;
use crate::monitor::Running;

/// Tells a signal handler what the registry's thread was running.
#[derive(Clone, Copy)]
pub struct Activity(*const Thread);

impl Activity {
    pub(super) fn new(thread: &Thread) -> Self {
        Self(thread)
    }

    /// The innermost callback, if any. Takes no lock and calls nothing.
    ///
    /// # Safety
    /// The registry's storage is still borrowed by it, and this runs on the registry's thread.
    pub unsafe fn now(&self) -> Option<Running<'_>> {
        // SAFETY: the caller's promise.
        let thread = unsafe { &*self.0 };
        let (name, owner) = thread
            .gate()
            .with_site(|site| site.map(|site| (core::ptr::from_ref(site.name()), site.owner())))?;
        // SAFETY: the callback has not returned while its thread is in here.
        Some(timing::running(thread.modules().try_get(owner)?, unsafe {
            &*name
        }))
    }
}
