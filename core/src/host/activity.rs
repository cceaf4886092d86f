//! What a signal handler may ask of a registry.
//!
//! Unsafe: reads the registry's thread at any moment.
#![allow(unsafe_code)]

use crate::code::source::Source;
use crate::engine::run::thread::Thread;

/// Tells a signal handler what the registry's thread was running.
#[derive(Clone, Copy)]
pub struct Activity(*const Thread);

/// The callback that a thread is inside.
#[non_exhaustive]
pub struct Running<'r> {
    /// The module's name.
    pub module: &'r str,
    /// `module.function`, `instance.method` or the name of a hook.
    pub callback: &'r str,
    /// The [`Source`]'s token, for an add-on.
    pub token: Option<u16>,
    source: usize,
}

impl Running<'_> {
    /// Whether it is an add-on of this source, and so whether the token is that one's.
    pub fn is_from(&self, source: *const dyn Source) -> bool {
        self.source == source.addr()
    }
}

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
        let image = thread.modules().try_get(owner)?.image();
        Some(Running {
            module: image.name(),
            // SAFETY: the callback has not returned while its thread is in here.
            callback: unsafe { &*name },
            token: image.origin().and_then(|origin| origin.token()),
            source: image
                .origin()
                .map_or(0, |origin| origin.source_address().addr()),
        })
    }
}
