//! A right that at most one caller ever gets, even on a core with no atomic swap.

use core::sync::atomic::{AtomicBool, Ordering::SeqCst};

/// Guards the static of a `storage!`.
#[derive(Default)]
pub struct TakeOnce {
    is_taken: AtomicBool,
    /// Names the caller that came last.
    #[cfg(any(test, not(target_has_atomic = "8")))]
    latest: core::sync::atomic::AtomicUsize,
}

impl TakeOnce {
    /// A right that nobody has taken yet.
    pub const fn new() -> Self {
        Self {
            is_taken: AtomicBool::new(false),
            #[cfg(any(test, not(target_has_atomic = "8")))]
            latest: core::sync::atomic::AtomicUsize::new(0),
        }
    }

    /// True for at most one call, and always for a first call that no other overlaps.
    #[inline]
    pub fn take(&self) -> bool {
        #[cfg(target_has_atomic = "8")]
        return !self.is_taken.swap(true, SeqCst);
        #[cfg(not(target_has_atomic = "8"))]
        self.take_without_swap(|| ())
    }

    /// The "splitter" of Lamport's fast mutual exclusion. Masking interrupts would need privilege,
    /// and would not hold off a second core.
    ///
    /// Of two callers that both find the flag clear, each wrote its name before either set the flag.
    /// Both read `latest` after that, so only the one that wrote later can find its own name.
    /// A name is the address of a local, which no overlapping call shares.
    ///
    /// `between` runs between the steps, where the tests let another caller in.
    #[cfg(any(test, not(target_has_atomic = "8")))]
    fn take_without_swap(&self, between: impl Fn()) -> bool {
        let local = 0u8;
        let name = (&raw const local).expose_provenance();
        self.latest.store(name, SeqCst);
        between();
        if self.is_taken.load(SeqCst) {
            return false;
        }
        between();
        self.is_taken.store(true, SeqCst);
        between();
        self.latest.load(SeqCst) == name
    }
}

#[cfg(test)]
mod tests {
    extern crate std;

    use super::*;
    use std::sync::mpsc::channel;

    #[test]
    fn only_the_first_of_several_calls_gets_it() {
        let with = TakeOnce::new();
        let without = TakeOnce::new();
        assert_eq!([(); 3].map(|()| with.take()), [true, false, false]);
        assert_eq!(
            [(); 3].map(|()| without.take_without_swap(|| ())),
            [true, false, false]
        );
    }

    /// Runs two callers, one step at a time. Each bit of `order` says whose step is next.
    fn winners(order: u8) -> usize {
        let once = &TakeOnce::new();
        std::thread::scope(|scope| {
            let callers = [(); 2].map(|()| {
                let (go, turn) = channel();
                let (done, stepped) = channel();
                let thread = scope.spawn(move || {
                    turn.recv().unwrap();
                    once.take_without_swap(|| {
                        done.send(()).unwrap();
                        turn.recv().unwrap()
                    })
                });
                (go, stepped, thread)
            });
            for step in 0..8 {
                let (go, stepped, _) = &callers[usize::from(order >> step & 1)];
                // Both fail once that caller has returned.
                let _ = (go.send(()), stepped.recv());
            }
            let results = callers.map(|(_, _, thread)| thread.join().unwrap());
            results.into_iter().filter(|&has_won| has_won).count()
        })
    }

    #[test]
    fn no_order_of_steps_lets_two_callers_have_it_without_a_swap() {
        for order in (0..=u8::MAX).filter(|order| order.count_ones() == 4) {
            assert!(winners(order) <= 1, "{order:08b}");
        }
        assert_eq!(winners(0b1111_0000), 1);
    }
}
