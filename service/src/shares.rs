//! Each limited user's share of the connections, objects and pending calls.
//!
//! A user may take one more while it holds fewer than are free. So the first gets at most half, the
//! next half of the rest, and so on, whatever the host's capacities are.

use modreg::{Item, Registry, Ticket, Value};

/// The pending calls of all limited users together.
const MAX_CALLS: usize = 128;
/// Beyond so many pending calls of one user, a `oneway` call holds up its connection as others do.
const MAX_ONEWAY: usize = 16;

pub(crate) fn has_room(held: usize, free: usize) -> bool {
    held < free
}

/// The most that a user can come to hold, if no other takes any.
pub(crate) fn ceiling(held: usize, free: usize) -> usize {
    (held + free).div_ceil(2)
}

/// What is free in these tables of `Registry::usage`.
pub(crate) fn free<const N: usize>(registry: &Registry<'_>, tables: [&str; N]) -> [usize; N] {
    let mut free = [0; N];
    for usage in registry.usage() {
        if let Some(at) = tables.iter().position(|&table| table == usage.table) {
            free[at] = usage.capacity.saturating_sub(usage.used);
        }
    }
    free
}

/// About how much of the arena a copy of `value` takes.
fn weight(value: Value<'_>) -> usize {
    let of_item = |item: &Item<'_>| weight(item.key) + weight(item.value);
    size_of::<Value<'_>>()
        + value.as_bytes().map_or(0, <[u8]>::len)
        + value
            .as_array()
            .map_or(0, |items| items.iter().map(of_item).sum())
}

struct PendingCall {
    user: u32,
    ticket: Ticket,
    bytes: usize,
}

/// The calls of limited users that have no outcome yet. A `oneway` call outlasts its connection.
#[derive(Default)]
pub struct PendingCalls(heapless::Vec<PendingCall, MAX_CALLS>);

impl PendingCalls {
    pub(crate) const fn new() -> Self {
        Self(heapless::Vec::new())
    }

    fn of(&self, user: u32) -> impl Iterator<Item = &PendingCall> {
        self.0.iter().filter(move |call| call.user == user)
    }

    /// Whether `user` may start another. A call keeps its arguments in the arena, and most wait on a listener.
    pub(crate) fn has_room(&self, user: u32, registry: &Registry<'_>) -> bool {
        let count = self.of(user).count();
        if count == 0 {
            return !self.0.is_full();
        }
        let [listeners, arena] = free(registry, ["listeners", "arena"]);
        has_room(count, listeners.min(MAX_CALLS - self.0.len()))
            && has_room(self.of(user).map(|call| call.bytes).sum(), arena)
    }

    /// Whether the connection that has just started a `oneway` call may go on to its next message.
    pub(crate) fn may_go_on(&self, user: u32, registry: &Registry<'_>) -> bool {
        self.of(user).count() <= MAX_ONEWAY && self.has_room(user, registry)
    }

    /// Call it only after [`PendingCalls::has_room`].
    pub(crate) fn add(&mut self, user: u32, ticket: Ticket, args: &[Value<'_>]) {
        let _ = self.0.push(PendingCall {
            user,
            ticket,
            bytes: args.iter().copied().map(weight).sum(),
        });
    }

    pub(crate) fn remove(&mut self, ticket: Ticket) {
        self.0.retain(|call| call.ticket != ticket);
    }
}
