//! Starting calls, from the host.
//!
//! Unsafe: hands the engine what the host lends, as `loan.rs` explains.
#![allow(unsafe_code)]

use super::loan::erase;
use super::session::Session;
use crate::author::events::micros;
use crate::code::reaction::ForeignRecipient;
use crate::declare::handle::{Handle, Ticket};
use crate::declare::recipient::Recipient;
use crate::declare::value::Value;
use crate::engine::run::callee::Callee;
use crate::engine::run::defer::{self, Client};
use crate::engine::run::{call, health, lookup, services};
use crate::engine::tables::job::Delivery;
use crate::engine::tables::listeners::Owner;
use crate::engine::tables::modules::ModuleId;
use crate::error::Error;
use crate::fault::fault;
use crate::memory::erased::Erased;
use core::time::Duration;

impl<'a> Session<'a> {
    /// Starts `module.function` or `instance.method`, deferred or not. The arguments are copied.
    ///
    /// `recipient` gets exactly one outcome, in a later [`Session::dispatch`]: the result, the
    /// module's failure, `ErrorKind::TimedOut` once `timeout` has passed, or
    /// `ErrorKind::Cancelled`. A result holds up to 64 KiB, if the arena has the room.
    ///
    /// # Errors
    /// `NotFound` for an unknown name, `Arguments` if `args` do not fit the signature, or the
    /// reason why the module does not run. `Busy` if the function is deferred and its module is
    /// about to stop, and `Full` if there is no room for another pending call. `Unsupported` in a
    /// host without deferred calls or a platform, and `WrongThread` on a worker. After an error the
    /// function has not run, and `recipient` gets nothing.
    pub fn start_call(
        &self,
        name: &str,
        args: &[Value<'_>],
        timeout: Option<Duration>,
        recipient: &'a dyn Recipient,
    ) -> Result<Ticket, Error> {
        self.start((None, name), args, timeout, Self::delivery(recipient))
    }

    /// Like [`Session::start_call`], for a method of an object.
    ///
    /// # Errors
    /// `Stale` if the object has ended, or belongs to another thread or registry. Otherwise as for
    /// [`Session::start_call`].
    pub fn start_method(
        &self,
        object: Handle,
        name: &str,
        args: &[Value<'_>],
        timeout: Option<Duration>,
        recipient: &'a dyn Recipient,
    ) -> Result<Ticket, Error> {
        self.start(
            (Some(object), name),
            args,
            timeout,
            Self::delivery(recipient),
        )
    }

    /// The same for a host in C.
    #[doc(hidden)]
    pub fn start_foreign(
        &self,
        target: (Option<Handle>, &str),
        args: &[Value<'_>],
        timeout: Option<Duration>,
        recipient: ForeignRecipient,
    ) -> Result<Ticket, Error> {
        self.start(target, args, timeout, Delivery::Foreign(recipient))
    }

    /// Starts a module's `health` hook, unless it is under way, and does not wait for it.
    /// [`ModuleInfo::health`](crate::ModuleInfo::health) has the verdict at once if the hook does not
    /// wait, and otherwise after a later [`Session::dispatch`]. A hook that takes longer than
    /// `timeout` is cancelled, and has failed. Zero is no limit.
    ///
    /// # Errors
    /// `NotFound` if there is no such module, `Unsupported` in a host without deferred calls or a
    /// platform, `WrongThread` on a worker, and `Full` if there is no room for another pending call.
    pub fn ask_health(&self, module: &str, timeout: Duration) -> Result<(), Error> {
        let thread = self.thread();
        if thread.parts().deferred().is_none() {
            return Err(fault!(NoDeferredPart).into());
        }
        lookup::on_main(thread)?;
        let module = lookup::module(thread, module)?;
        let timeout = Some(micros(timeout)).filter(|&micros| micros != 0);
        self.at_edge(call::as_host(thread, || {
            health::ask(thread, module, timeout)
        }))
    }

    /// Whether a plain call of this function, or of this method of an object, may have to wait: it
    /// is deferred, or its backend answers later. A loop that must go on meanwhile starts it instead.
    ///
    /// # Errors
    /// As for `Session::signature` or, with an object, `Session::method_signature`.
    pub fn may_wait(&self, object: Option<Handle>, name: &str) -> Result<bool, Error> {
        let (thread, callee) = (self.thread(), self.callee(object, name)?);
        Ok(services::is_deferred(callee)
            || thread
                .modules()
                .get(callee.module())
                .image()
                .capabilities()
                .answers_later)
    }

    /// Whether so many calls of this function's module are pending that more may soon be refused.
    /// Whoever starts calls without awaiting them should await this one.
    ///
    /// # Errors
    /// As for `Session::signature` or, with an object, `Session::method_signature`.
    pub fn is_congested(&self, object: Option<Handle>, name: &str) -> Result<bool, Error> {
        let callee = self.callee(object, name)?;
        Ok(defer::is_congested(self.thread(), callee.module()))
    }

    fn callee(&self, object: Option<Handle>, name: &str) -> Result<Callee<'_>, Error> {
        match object {
            Some(object) => self.method(object, name).map(Callee::Method),
            None => self.at_edge(lookup::callee(self.thread(), name)),
        }
    }

    /// Gives up a call. Unless its outcome has been decided already, that is `ErrorKind::Cancelled`.
    pub fn cancel_call(&self, ticket: Ticket) {
        if let Some(part) = self.thread().jobs_part() {
            call::as_host(self.thread(), || {
                (part.cancel)(self.thread(), ticket.0, ModuleId::HOST)
            });
        }
    }

    fn delivery(recipient: &'a dyn Recipient) -> Delivery {
        Delivery::Host(erase!(recipient, (dyn Recipient + 'a) => dyn Recipient))
    }

    fn start(
        &self,
        (object, name): (Option<Handle>, &str),
        args: &[Value<'_>],
        timeout: Option<Duration>,
        delivery: Delivery,
    ) -> Result<Ticket, Error> {
        let thread = self.thread();
        if thread.parts().deferred().is_none() {
            return Err(fault!(NoDeferredPart).into());
        }
        let callee = self.callee(object, name)?;
        let client = Client {
            owner: Owner::HOST,
            delivery,
            timeout: timeout.map(micros),
        };
        self.at_edge(call::as_host(thread, || {
            defer::start(thread, client, callee, args)
        }))
        .map(Ticket)
    }
}
