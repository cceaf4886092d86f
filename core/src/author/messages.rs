//! Where a message that was made at run time waits until its callback returns, since a failure is
//! `Copy` and owns no text.
#![deny(unsafe_code)]

use crate::error::Clipped;
use core::num::NonZeroU32;
use std::sync::{Mutex, PoisonError};

/// A message lasts until so many more have been made.
const KEPT: usize = 64;

struct Messages {
    count: u32,
    slots: [Option<(NonZeroU32, Clipped<512>)>; KEPT],
}

static MESSAGES: Mutex<Messages> = Mutex::new(Messages {
    count: 0,
    slots: [const { None }; KEPT],
});

/// Gives the ticket to [`find`] it by.
pub(super) fn keep(message: &str) -> NonZeroU32 {
    let messages = &mut *MESSAGES.lock().unwrap_or_else(PoisonError::into_inner);
    let ticket = NonZeroU32::new(messages.count.wrapping_add(1)).unwrap_or(NonZeroU32::MIN);
    messages.count = ticket.get();
    messages.slots[ticket.get() as usize % KEPT] =
        Some((ticket, Clipped::format(format_args!("{message}"))));
    ticket
}

pub(super) fn find(ticket: NonZeroU32) -> Option<Clipped<512>> {
    let messages = MESSAGES.lock().unwrap_or_else(PoisonError::into_inner);
    match &messages.slots[ticket.get() as usize % KEPT] {
        Some((own, message)) if *own == ticket => Some(message.clone()),
        _ => None,
    }
}
