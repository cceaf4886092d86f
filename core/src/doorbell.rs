//! The flags behind wake handles.

use core::sync::atomic::{AtomicBool, AtomicU32, Ordering};

/// How many wake handles a registry can have at once.
pub const MAX_WAKES: usize = 32;

/// The flags that wake handles set. It is `'static` so that a late wake is harmless, even after the
/// registry is gone, and it uses only loads and stores, so it works in an interrupt on any core.
pub struct Doorbell {
    /// Changes whenever a slot is taken or given up.
    generations: [AtomicU32; MAX_WAKES],
    rung: [AtomicBool; MAX_WAKES],
    notify: fn(&Doorbell),
}

impl Doorbell {
    /// `notify` runs on the waking thread, and makes the host's loop call `dispatch`.
    pub const fn new(notify: fn(&Doorbell)) -> Self {
        Self {
            generations: [const { AtomicU32::new(0) }; MAX_WAKES],
            rung: [const { AtomicBool::new(false) }; MAX_WAKES],
            notify,
        }
    }

    /// Invalidates the slot's tokens, and gives a new one.
    #[doc(hidden)]
    pub fn renew(&self, slot: usize) -> u64 {
        let generation = self.generations[slot % MAX_WAKES]
            .load(Ordering::SeqCst)
            .wrapping_add(1);
        self.generations[slot % MAX_WAKES].store(generation, Ordering::SeqCst);
        self.rung[slot % MAX_WAKES].store(false, Ordering::SeqCst);
        u64::from(generation) << 32 | slot as u64
    }

    #[doc(hidden)]
    pub fn ring(&self, token: u64) {
        let slot = token as usize % MAX_WAKES;
        if self.generations[slot].load(Ordering::SeqCst) == (token >> 32) as u32 {
            self.rung[slot].store(true, Ordering::SeqCst);
            (self.notify)(self);
        }
    }

    /// Only makes the host's loop call `dispatch`.
    pub(crate) fn notify_loop(&self) {
        (self.notify)(self);
    }

    /// A ring between the load and the store is not lost: the callback has yet to run.
    #[doc(hidden)]
    pub fn take(&self, slot: usize) -> bool {
        let rung = self.rung[slot % MAX_WAKES].load(Ordering::SeqCst);
        if rung {
            self.rung[slot % MAX_WAKES].store(false, Ordering::SeqCst);
        }
        rung
    }
}
