//! Numbers that no other thread or registry of the program has, so that each refuses the others'
//! handles and tokens.

use core::cell::Cell;
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// Replaces the counter by what `next` gives, and gives that too.
fn advance(counter: &AtomicU32, next: fn(u32) -> Option<u32>) -> Option<u32> {
    #[cfg(target_has_atomic = "32")]
    return counter
        .fetch_update(Relaxed, Relaxed, next)
        .ok()
        .and_then(next);
    // Such a core has one thread.
    #[cfg(not(target_has_atomic = "32"))]
    next(counter.load(Relaxed)).inspect(|&value| counter.store(value, Relaxed))
}

/// Names one start of a module or instance. It is never zero, and never given twice: a bound call
/// would take a later module for its own.
pub(crate) fn epoch() -> Option<u32> {
    static LAST: AtomicU32 = AtomicU32::new(0);
    advance(&LAST, |last| last.checked_add(1))
}

/// An id has a batch in its upper half, then a count within the batch, and a row's index lowest.
const INDEX_BITS: u32 = 15;

/// Gives the ids of one table's rows, in rising order. It takes its batches from one counter for
/// the program, so an id comes again only after 2^32 of them.
#[derive(Default)]
pub(crate) struct Ids {
    batch: Cell<u32>,
    count: Cell<u32>,
}

impl Ids {
    pub(crate) fn next(&self, index: u16) -> u64 {
        static LAST_BATCH: AtomicU32 = AtomicU32::new(0);
        self.count
            .update(|count| count.wrapping_add(1 << INDEX_BITS));
        if self.batch.get() == 0 || self.count.get() == 0 {
            let next = |last: u32| Some(last.checked_add(1).unwrap_or(1));
            self.batch.set(advance(&LAST_BATCH, next).unwrap_or(1));
        }
        self.newest() & !((1 << INDEX_BITS) - 1) | u64::from(index)
    }

    /// No id so far is above this, and every later one is.
    pub(crate) fn newest(&self) -> u64 {
        u64::from(self.batch.get()) << u32::BITS
            | u64::from(self.count.get())
            | ((1 << INDEX_BITS) - 1)
    }

    pub(crate) fn index(id: u64) -> usize {
        id as usize & ((1 << INDEX_BITS) - 1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_rise_past_the_end_of_a_batch_and_differ_between_tables() {
        let one = Ids::default();
        let other = Ids::default();
        let mut last = one.next(7);
        let foreign = other.next(7);
        for _ in 0..300_000 {
            let id = one.next(7);
            assert!(id > last && id != foreign && Ids::index(id) == 7);
            last = id;
        }
    }
}
