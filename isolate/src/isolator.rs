//! Handing a proxy to the loader, which keeps it for as long as its file is in use.
//!
//! Unsafe: the loader holds it as a plain pointer.
#![allow(unsafe_code)]

use crate::proxy::Proxy;
use core::ptr::NonNull;
use modreg::text::Lossy;
use modreg::{Code, Error, ErrorKind, Opening};
use modreg_dynload::isolation::Sealed;
use modreg_dynload::{Isolator, ext_entry};
use modreg_linux::sys::Pages;

/// What `Loader::with_isolation` takes: each isolated add-on runs in a `modreg-runner`. That lies
/// beside the host's program, or where the key `runner` says.
// SAFETY: all three take the pointer for a `Proxy`, which stays in its pages until `free`.
pub const RUNNER: &Isolator = &unsafe { Isolator::new(make, open, free) };

/// How many lines are logged of a runner that could not open its add-on.
const MAX_LAST_WORDS: usize = 40;

fn make(addon: Sealed) -> Result<NonNull<()>, Error> {
    let pages = Pages::new(Proxy::new(addon)?).map_err(|errno| errno.about("mmap"))?;
    Ok(pages.into_raw().cast())
}

unsafe fn open(proxy: NonNull<()>, opening: &Opening<'_>) -> Result<Code, Error> {
    // SAFETY: the pointer is from `make`.
    let proxy = unsafe { proxy.cast::<Proxy>().as_ref() };
    proxy.is_essential.set(opening.essential);
    proxy.open(opening.config).inspect_err(|error| {
        proxy.note_failed_start(opening.config, error.kind() == ErrorKind::System);
        let name = proxy.addon.name();
        // No module has started, so `log_limit` cannot count these lines.
        let mut allowed = 0..MAX_LAST_WORDS;
        proxy.channel.output.close(&mut |line| {
            if allowed.next().is_some() {
                (opening.warn)(&format_args!("{name}: {}", Lossy(line)));
            }
        });
    })?;
    let found = proxy.declaration.borrow();
    let text = &found.text[..found.length];
    match opening.name {
        Some(_) => (opening.check_entry)(text, found.callbacks)?,
        None => ext_entry::describe(opening, text.split(|&byte| byte == 0))?,
    }
    // SAFETY: the proxy is freed only once the loader's token has been released.
    Ok(unsafe { Code::backend(proxy) })
}

unsafe fn free(proxy: NonNull<()>) {
    // SAFETY: the pointer is from `make`, and is not used again.
    drop(unsafe { Pages::from_raw(proxy.cast::<Proxy>()) });
}
