//! Naming the add-on that kills the process, and keeping it out of the next start.

pub(crate) mod blame;
pub(crate) mod handlers;
pub(crate) mod quarantine;
pub(crate) mod starts;
pub(crate) mod state_dir;
pub(crate) mod supervise;
pub(crate) mod threads;
pub(crate) mod watch;
