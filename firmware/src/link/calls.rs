//! The calls that are under way across a link, in either direction.

use core::cell::Cell;

/// How many there can be in each direction.
pub(super) const MAX_CALLS: usize = 12;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stage {
    Free,
    /// The board's call runs here. The key is its ticket.
    Running,
    /// The board's call has ended, and its outcome found no room.
    Unanswered,
    /// The board waits for a health check. The key is the hash of the module's name.
    Checking,
    /// A module's call has gone to the board. The key is its job.
    Sent,
    /// The same, and the board has been told that nobody waits for it.
    Cancelled,
}

#[derive(Clone, Copy)]
pub(super) struct Call {
    pub(super) stage: Stage,
    /// What messages call it.
    pub(super) id: u32,
    pub(super) key: u64,
}

impl Call {
    pub(super) const FREE: Self = Self {
        stage: Stage::Free,
        id: 0,
        key: 0,
    };
}

pub(super) struct Calls([Cell<Call>; MAX_CALLS]);

impl Calls {
    pub(super) const fn new() -> Self {
        Self([const { Cell::new(Call::FREE) }; MAX_CALLS])
    }

    pub(super) fn rows(&self) -> &[Cell<Call>] {
        &self.0
    }

    #[inline(never)]
    pub(super) fn free_row(&self) -> Option<&Cell<Call>> {
        self.0.iter().find(|row| row.get().stage == Stage::Free)
    }

    #[inline(never)]
    pub(super) fn with_id(&self, id: u32) -> Option<&Cell<Call>> {
        let is_it = |call: Call| call.stage != Stage::Free && call.id == id;
        self.0.iter().find(|row| is_it(row.get()))
    }
}
