//! The firmware's clock, and the way from an interrupt to its loop.

use core::cell::Cell;
use core::ffi::c_void;
use core::sync::atomic::{AtomicBool, AtomicPtr, Ordering::SeqCst};
use modreg::{Doorbell, Mailbox, Platform, Word};

pub type Now = unsafe extern "C" fn() -> u64;
pub type Wake = unsafe extern "C" fn();

/// Room for the replies that interrupts and other tasks post between two dispatches.
const MAILBOX_WORDS: usize = 32;

static BELL: Doorbell = Doorbell::new(notify);
static MAILBOX: Mailbox<[Word; MAILBOX_WORDS]> = Mailbox::new();
static WAKE: AtomicPtr<c_void> = AtomicPtr::new(core::ptr::null_mut());
static IS_TAKEN: AtomicBool = AtomicBool::new(false);
/// The bell has rung since the last dispatch began.
static HAS_RUNG: AtomicBool = AtomicBool::new(false);

fn notify(_: &Doorbell) {
    HAS_RUNG.store(true, SeqCst);
    // SAFETY: it is null, or is the function that `Clock::start` was given, which may run anywhere.
    unsafe {
        if let Some(wake) = core::mem::transmute::<*mut c_void, Option<Wake>>(WAKE.load(SeqCst)) {
            wake();
        }
    }
}

pub(crate) fn has_rung() -> bool {
    HAS_RUNG.load(SeqCst)
}

#[derive(Default)]
pub(crate) struct Clock(Cell<Option<Now>>);

impl Clock {
    /// Returns false if a clock has been started before. There is one bell in a firmware.
    ///
    /// # Safety
    /// `now` may be called by the registry's task, and `wake` anywhere.
    pub(crate) unsafe fn start(&self, now: Now, wake: Option<Wake>) -> bool {
        if IS_TAKEN.swap(true, SeqCst) {
            return false;
        }
        self.0.set(Some(now));
        WAKE.store(
            wake.map_or(core::ptr::null_mut(), |wake| wake as *mut c_void),
            SeqCst,
        );
        let mailbox: &Mailbox = &MAILBOX;
        // An interrupt cannot wait for the loop to make room.
        mailbox.open(&BELL, || ());
        true
    }

    pub(crate) fn is_started(&self) -> bool {
        self.0.get().is_some()
    }
}

impl Platform for Clock {
    fn now(&self) -> u64 {
        // SAFETY: the promise made to `start`.
        self.0.get().map_or(0, |now| unsafe { now() })
    }

    fn poll(&self, _: &mut dyn FnMut(u64, u32)) {
        HAS_RUNG.store(false, SeqCst);
    }

    fn doorbell(&self) -> Option<&'static Doorbell> {
        Some(&BELL)
    }

    fn mailbox(&self) -> Option<&'static Mailbox> {
        Some(&MAILBOX)
    }
}
