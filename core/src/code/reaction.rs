//! What runs when a listener is due.
//!
//! Unsafe: whoever makes a module's reaction vouches for its callback.
#![allow(unsafe_code)]

use crate::declare::abi;
use crate::declare::topic::Subscriber;
use crate::memory::rows::Resident;
use core::ffi::c_void;

/// A listener's callback, with the data that its module gave.
#[derive(Clone, Copy)]
pub(crate) struct Callback {
    function: abi::Listener,
    data: *mut c_void,
}

impl Callback {
    /// # Safety
    /// `function` may be called with `data` for as long as the module that gave them runs.
    pub(crate) unsafe fn new(function: abi::Listener, data: *mut c_void) -> Self {
        Self { function, data }
    }

    pub(crate) fn parts(self) -> (abi::Listener, *mut c_void) {
        (self.function, self.data)
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Reaction {
    Module(Callback),
    Host(Resident<dyn Subscriber>),
}
