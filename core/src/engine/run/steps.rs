//! The state of one thread's request, and the hooks that a request runs.

use super::gate::Step;
use crate::linked;
use crate::memory::chain::Chain;
use core::cell::Cell;

/// A thread's request. Each hook has a list of just the modules that declare it, in running order.
#[derive(Default)]
pub(crate) struct Request {
    steps: [Chain<Step>; 3],
    is_open: Cell<bool>,
    /// The request made or dropped objects, or changed settings.
    is_dirty: Cell<bool>,
}

/// The hooks of a request, in the order in which they run.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum RequestPhase {
    Startup,
    Shutdown,
    Post,
}

impl Request {
    #[inline(always)]
    pub(crate) fn steps(&self, phase: RequestPhase) -> &Chain<Step> {
        &self.steps[phase as usize]
    }

    #[inline(always)]
    pub(crate) fn is_open(&self) -> bool {
        linked::REQUESTS.is_set() && self.is_open.get()
    }

    #[inline(always)]
    pub(crate) fn set_open(&self, is_open: bool) {
        self.is_open.set(is_open);
    }

    #[inline(always)]
    pub(crate) fn is_dirty(&self) -> bool {
        self.is_dirty.get()
    }

    pub(crate) fn set_dirty(&self, is_dirty: bool) {
        self.is_dirty.set(is_dirty);
    }
}
