//! Using a registry from other threads. A registry stays on its own, and they send it commands.

mod channel;
mod handle;
mod inbox;
mod queue;
mod slot;

pub(super) use channel::Request;
pub use handle::{EventStream, Pending, SendHandle};
pub use queue::HandleQueue;
