//! What the handlers know of the process: its add-ons, and what the registry's thread is doing.
//!
//! Unsafe: process-wide state that signal handlers read. The registry's thread writes it; a handler
//! on another thread may see a row half written, which at worst blames nobody, as the process is dying.
#![allow(unsafe_code)]

use crate::loader::table::{File, Row};
use core::mem::MaybeUninit;
use core::ptr::null_mut;
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, Ordering::SeqCst};
use modreg::{Activity, Error, Running, Source, error};
use modreg_linux::sys::process;

pub(crate) struct Watch {
    pub(super) rows: &'static [Row],
    source: &'static dyn Source,
    activity: Activity,
    thread: libc::pthread_t,
    process: i32,
}

/// What the registry's thread does with an add-on outside its callbacks.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Phase {
    /// It, or an instance of it, is being opened or started.
    Starting = 1,
    Unloading = 2,
}

static mut STORE: MaybeUninit<Watch> = MaybeUninit::uninit();
static IS_TAKEN: AtomicBool = AtomicBool::new(false);
/// Null before `begin` has filled in `STORE`, and after its loader is dropped.
static WATCH: AtomicPtr<Watch> = AtomicPtr::new(null_mut());
/// Zero, or a phase above a token.
static PHASE: AtomicU32 = AtomicU32::new(0);

/// Makes this thread the registry's.
pub(super) fn begin(
    rows: &'static [Row],
    source: &'static dyn Source,
    activity: Activity,
) -> Result<(), Error> {
    if IS_TAKEN.swap(true, SeqCst) {
        return Err(error!(
            Busy,
            "crashes are watched already: a process has one set of handlers"
        ));
    }
    let store = (&raw mut STORE).cast::<Watch>();
    // SAFETY: the flag lets one caller write it, before anyone can read it.
    unsafe {
        store.write(Watch {
            rows,
            source,
            activity,
            thread: libc::pthread_self(),
            process: process::id(),
        })
    };
    WATCH.store(store, SeqCst);
    Ok(())
}

/// `None` in a forked child, whose death is not the program's.
pub(super) fn get() -> Option<&'static Watch> {
    // SAFETY: it is null, or points to `STORE`, which is not written again.
    unsafe { WATCH.load(SeqCst).as_ref() }.filter(|watch| watch.process == process::id())
}

pub(crate) fn of(rows: &[Row]) -> Option<&'static Watch> {
    get().filter(|watch| core::ptr::eq(watch.rows, rows))
}

/// Stops blaming the files of a loader that is being dropped. The handlers stay, and only chain.
pub(crate) fn forget(rows: &[Row]) {
    if of(rows).is_some() {
        WATCH.store(null_mut(), SeqCst);
    }
}

pub(super) fn phase() -> Option<(u16, Phase)> {
    let word = PHASE.load(SeqCst);
    [Phase::Starting, Phase::Unloading]
        .into_iter()
        .find(|&phase| word >> u16::BITS == phase as u32)
        .map(|phase| (word as u16, phase))
}

/// The add-on that is being started or unloaded.
pub(crate) fn file_in_phase() -> Option<File> {
    Some(get()?.rows.get(usize::from(phase()?.0))?.file.get())
}

impl Watch {
    /// Gives the phase that it replaces.
    pub(crate) fn enter(&self, new: Option<(u16, Phase)>) -> Option<(u16, Phase)> {
        let old = phase();
        let word = |(token, phase): (u16, Phase)| (phase as u32) << u16::BITS | u32::from(token);
        PHASE.store(new.map_or(0, word), SeqCst);
        old
    }

    pub(super) fn is_registry_thread(&self) -> bool {
        // SAFETY: it takes nothing.
        unsafe { libc::pthread_self() == self.thread }
    }

    /// The callback that this thread is inside, if it is the registry's.
    pub(super) fn running(&self) -> Option<Running<'_>> {
        self.is_registry_thread()
            // SAFETY: the storage is `'static`, and this is the registry's thread.
            .then(|| unsafe { self.activity.now() })?
    }

    pub(super) fn is_source_of(&self, running: &Running<'_>) -> bool {
        running.is_from(self.source)
    }

    /// The add-on that the registry's thread has entered last, if this is that thread.
    pub(super) fn entered(&self) -> Option<u16> {
        let called = self
            .running()
            .filter(|running| self.is_source_of(running))
            .and_then(|running| running.token);
        called
            .or(phase().map(|(token, _)| token))
            .filter(|_| self.is_registry_thread())
    }

    /// The add-on whose code is at `address`.
    pub(super) fn at(&self, address: usize) -> Option<u16> {
        self.rows
            .iter()
            .position(|row| row.is_mapped() && row.code().contains(&address))
            .map(|token| token as u16)
    }
}
