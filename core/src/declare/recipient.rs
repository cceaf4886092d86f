//! How a host is told the outcome of a call that it started.

use super::handle::Ticket;
use super::value::Value;
use crate::error::Error;

/// Takes the outcomes of a host's calls. Any `Fn(Ticket, Result<Value<'_>, &Error>)` is one.
pub trait Recipient {
    /// Runs once for each call, inside `dispatch` or when the registry stops.
    fn receive(&self, ticket: Ticket, outcome: Result<Value<'_>, &Error>);

    /// Whether the host takes the objects in a result that it is about to receive. If not, the registry destroys them.
    fn takes_objects(&self, _ticket: Ticket, _result: Value<'_>) -> bool {
        true
    }
}

impl<F: Fn(Ticket, Result<Value<'_>, &Error>)> Recipient for F {
    fn receive(&self, ticket: Ticket, outcome: Result<Value<'_>, &Error>) {
        self(ticket, outcome);
    }
}
