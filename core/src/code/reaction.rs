//! What runs when a listener is due, or a call has its outcome.
//!
//! Unsafe: whoever makes a module's reaction vouches for its callback.
#![allow(unsafe_code)]

use crate::declare::abi;
use crate::declare::handle::Ticket;
use crate::declare::recipient::Recipient;
use crate::declare::topic::{MAX_TOPIC, Subscriber};
use crate::declare::value::Value;
use crate::error::Error;
use crate::memory::erased::Erased;
use core::ffi::{c_char, c_void};

/// A listener's callback, with the data that its module gave.
#[derive(Clone, Copy)]
pub struct Callback {
    function: abi::Listener,
    data: *mut c_void,
}

impl Callback {
    /// # Safety
    /// `function` may be called with `data` for as long as the module that gave them runs.
    pub(crate) unsafe fn new(function: abi::Listener, data: *mut c_void) -> Self {
        Self { function, data }
    }

    /// The function and its data.
    pub fn parts(self) -> (abi::Listener, *mut c_void) {
        (self.function, self.data)
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Reaction {
    Module(Callback),
    Host(Erased<dyn Subscriber>),
    Foreign(ForeignSubscriber),
    /// Events are kept in the inbox with this id.
    Inbox(u64),
}

/// What a host in C gives for the outcome of a call: its data, the ticket, the status, and the
/// result or else the message.
pub type OutcomeFunction = unsafe extern "C" fn(*mut c_void, u64, i32, *const abi::RawValue);

/// A recipient that is a function in C, with its data.
#[derive(Clone, Copy)]
pub struct ForeignRecipient {
    function: OutcomeFunction,
    data: *mut c_void,
}

impl ForeignRecipient {
    /// # Safety
    /// `function` may be called with `data` until the registry has ended.
    pub unsafe fn new(function: OutcomeFunction, data: *mut c_void) -> Self {
        Self { function, data }
    }
}

impl Recipient for ForeignRecipient {
    fn receive(&self, ticket: Ticket, outcome: Result<Value<'_>, &Error>) {
        let (status, value) = match outcome {
            Ok(value) => (0, value),
            Err(error) => (error.code(), error.message().into()),
        };
        // SAFETY: `new`'s promise.
        unsafe { (self.function)(self.data, ticket.bits(), status, &value.raw()) }
    }
}

/// What a host in C gives for events: its data, the topic as a C string, and the value.
pub type EventFunction = unsafe extern "C" fn(*mut c_void, *const c_char, *const abi::RawValue);

/// A subscriber that is a function in C, with its data.
#[derive(Clone, Copy)]
pub struct ForeignSubscriber {
    function: EventFunction,
    data: *mut c_void,
}

impl ForeignSubscriber {
    /// # Safety
    /// `function` may be called with `data` until its subscription has ended.
    pub unsafe fn new(function: EventFunction, data: *mut c_void) -> Self {
        Self { function, data }
    }
}

impl Subscriber for ForeignSubscriber {
    fn hear(&self, topic: &str, value: Value<'_>) {
        let mut text = [0; MAX_TOPIC + 1];
        text.iter_mut()
            .zip(topic.bytes().take(MAX_TOPIC))
            .for_each(|(to, from)| *to = from);
        // SAFETY: `new`'s promise, and the text ends in a NUL.
        unsafe { (self.function)(self.data, text.as_ptr().cast(), &value.raw()) }
    }
}
