//! Code that runs in another process, and what stands in for it here.
//!
//! Unsafe: a proxy is lent without its lifetime, for as long as its source's token is held.
#![allow(unsafe_code)]

use crate::declare::abi::Handler;
use crate::error::Error;
use crate::memory::erased::Erased;

/// How the process of an isolated add-on fares.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Isolation {
    /// Its id, unless it waits for a restart.
    pub process: Option<u32>,
    /// How often it was started again since the module's start.
    pub restarts: u32,
    /// Why it last ended, if it has.
    pub last_failure: Option<Error>,
    /// It has failed too often, and [`Registry::tend`](crate::Registry::tend) will quarantine it.
    pub is_given_up: bool,
}

/// What the other process found in the add-on. Nothing vouches for it.
#[doc(hidden)]
pub struct Declared<'a> {
    pub note: &'a [u8],
    pub callbacks: usize,
}

/// What can be asked of a proxy outside its callbacks.
#[doc(hidden)]
pub trait Standing {
    fn declared(
        &self,
        look: &mut dyn FnMut(Declared<'_>) -> Result<(), Error>,
    ) -> Result<(), Error>;
    fn isolation(&self) -> Isolation;
}

/// What a proxy is told beside the callbacks of the note. Each comes as a callback too.
#[doc(hidden)]
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u16)]
pub enum Milestone {
    /// Before the first hook of a start.
    Starting = u16::MAX - 4,
    /// After the last.
    Running,
    /// Before its pending calls are cancelled. It may not have started.
    Stopping,
    /// After its last hook. It may not have started.
    Stopped,
    /// The object of the context has had its last hook.
    Gone,
}

impl Milestone {
    pub(crate) fn of(callback: u16) -> Option<Self> {
        [
            Self::Starting,
            Self::Running,
            Self::Stopping,
            Self::Stopped,
            Self::Gone,
        ]
        .into_iter()
        .find(|&milestone| milestone as u16 == callback)
    }
}

pub(crate) struct Handlers {
    /// For the rows of its functions.
    pub(crate) function: Handler,
    /// For every other callback.
    pub(crate) callback: Handler,
}

#[doc(hidden)]
#[derive(Clone, Copy)]
pub struct RawProxy {
    handlers: &'static Handlers,
    standing: Erased<dyn Standing>,
}

impl RawProxy {
    /// # Safety
    /// `standing` is of the type that the handlers expect, and outlasts every use of the result.
    pub(crate) unsafe fn with(handlers: &'static Handlers, standing: *const dyn Standing) -> Self {
        Self {
            handlers,
            // SAFETY: the caller's promise.
            standing: unsafe { Erased::new(standing) },
        }
    }

    pub(crate) fn handlers(self) -> &'static Handlers {
        self.handlers
    }

    pub(crate) fn standing(&self) -> &dyn Standing {
        &*self.standing
    }
}
