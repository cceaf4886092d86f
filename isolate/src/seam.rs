//! Handing a proxy to the loader, which keeps it for as long as its file is in use.
//!
//! Unsafe: the loader holds it as a plain pointer.
#![allow(unsafe_code)]

use crate::proxy::Remote;
use core::ptr::NonNull;
use modreg::__proxy::raw_proxy;
use modreg::{Code, Error, Opening};
use modreg_dynload::Isolator;
use modreg_dynload::isolation::Sealed;
use modreg_linux::sys::Pages;

/// What `Loader::with_isolation` takes: each isolated add-on runs in a `modreg-runner`. That lies
/// beside the host's program, or where the key `runner` says.
// SAFETY: all three take the pointer for a `Remote`, which stays in its pages until `free`.
pub const RUNNER: &Isolator = &unsafe { Isolator::new(make, open, free) };

fn make(addon: Sealed) -> Result<NonNull<()>, Error> {
    Ok(Pages::new(Remote::new(addon)?)
        .map_err(|errno| errno.about("mmap"))?
        .into_raw()
        .cast())
}

unsafe fn open(remote: NonNull<()>, opening: &Opening<'_>) -> Result<Code, Error> {
    // SAFETY: it is from `make`, and is freed only once the loader's token has been released.
    unsafe {
        let remote = remote.cast::<Remote>().as_ref();
        remote.link.is_essential.set(opening.essential);
        remote.open(opening.config)?;
        if opening.name.is_none() {
            remote.describe(opening)?;
        }
        Ok(Code::Proxy(raw_proxy(remote)))
    }
}

unsafe fn free(remote: NonNull<()>) {
    // SAFETY: it is from `make`, and is not used again.
    drop(unsafe { Pages::from_raw(remote.cast::<Remote>()) });
}
