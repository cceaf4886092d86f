//! The earliest of a table's deadlines, kept so that a turn of the loop need not search for it.

use core::cell::Cell;

const UNKNOWN: u64 = 0;
const NEVER: u64 = u64::MAX;

#[derive(Default)]
pub(super) struct Earliest(Cell<u64>);

impl Earliest {
    pub(super) fn add(&self, deadline: Option<u64>) {
        self.0
            .update(|earliest| earliest.min(deadline.unwrap_or(NEVER)));
    }

    pub(super) fn remove(&self, deadline: Option<u64>) {
        if deadline == Some(self.0.get()) {
            self.0.set(UNKNOWN);
        }
    }

    pub(super) fn get(&self, search: &dyn Fn() -> Option<u64>) -> Option<u64> {
        if self.0.get() == UNKNOWN {
            self.0.set(search().unwrap_or(NEVER));
        }
        Some(self.0.get()).filter(|&earliest| earliest != NEVER)
    }
}
