//! Descriptors as parameters and results.

use super::context::Setup;
use super::convert::{FromValue, expected, readers};
use super::failure::{Failure, Result};
use super::output::{Output, outputs};
use super::param::converted;
use super::scope::TypeLetter;
use crate::declare::abi::{RawResult, RawValue};
use crate::declare::descriptor::Descriptor;
use crate::declare::out::Out;
use crate::declare::value::Value;
use crate::error::{Error, ErrorKind};

/// `modreg_host.copy`, which has the host hold a duplicate of each descriptor.
type Copier = unsafe extern "C" fn(*const RawValue, *mut RawResult);

fn hold(copy: Copier, descriptor: Descriptor<'_>) -> Result<Descriptor<'static>> {
    const NOT_HELD: Failure = Failure::new(
        ErrorKind::Full as i32,
        "the host cannot hold a descriptor: it has too many, is too old, or has no Reactor",
    );
    let mut out = Out::new(&mut []);
    // SAFETY: both are well formed, and a descriptor takes no room in the buffer.
    unsafe { copy(&descriptor.raw(), out.as_raw()) };
    let held = out.value().as_descriptor();
    held.filter(|held| held.record().is_some()).ok_or(NOT_HELD)
}

impl<S> Setup<S> {
    /// Has the host hold a duplicate of `descriptor` until the outermost callback returns. So a
    /// function without `std` can close its own descriptor, and still return it.
    ///
    /// # Errors
    /// `Full` if the host has no descriptor free, or cannot hold any.
    pub fn hold(&self, descriptor: Descriptor<'_>) -> Result<Descriptor<'static>> {
        // SAFETY: every host's table has this field.
        hold(unsafe { (*self.host()).copy }, descriptor)
    }
}

readers! {
    [] Descriptor<'a>, ("h", ""), |value| value.as_descriptor().ok_or_else(|| expected("a descriptor", value));
}

converted!([] Descriptor<'a>);

// A result cannot borrow from its function's locals, so this is open until the host has a duplicate.
outputs! { [] Descriptor<'_>, ("h", ""), |value, _out| Ok(lend(value)); }

fn lend<'o>(descriptor: Descriptor<'_>) -> Value<'o> {
    // SAFETY: whoever has an output written uses it, or has it held, before the lender goes on.
    unsafe { Value::from_raw(descriptor.raw()) }
}

#[cfg(feature = "std")]
pub(super) use with_std::remember_host;

#[cfg(feature = "std")]
mod with_std {
    use super::*;
    use crate::declare::abi::RawContext;
    use core::sync::atomic::{AtomicPtr, Ordering::Relaxed};
    use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

    /// An output is written without a context, and an add-on's own table of descriptors is not the host's.
    static HOSTS_COPIER: AtomicPtr<()> = AtomicPtr::new(core::ptr::null_mut());

    /// # Safety
    /// `context` is that of a running callback.
    #[inline(always)]
    pub(in super::super) unsafe fn remember_host(context: *const RawContext) {
        if HOSTS_COPIER.load(Relaxed).is_null() {
            // SAFETY: the caller's promise.
            HOSTS_COPIER.store(unsafe { (*(*context).host).copy } as *mut (), Relaxed);
        }
    }

    /// Where no callback has run, this is the host.
    fn copier() -> Copier {
        // SAFETY: it is null, or what `remember_host` stored.
        let remembered: Option<Copier> =
            unsafe { core::mem::transmute(HOSTS_COPIER.load(Relaxed)) };
        remembered.unwrap_or(crate::memory::descriptors::copy)
    }

    readers! { [] OwnedFd, ("h", ""), |value| Descriptor::from_value(value)?.try_clone(); }

    converted!([] OwnedFd);

    outputs! {
        [] BorrowedFd<'_>, ("h", ""), |value, _out| Ok(lend(value.into()));
        [] OwnedFd, ("h", ""), |value, _out| hold(copier(), value.as_fd().into()).map(Value::from);
    }
}
