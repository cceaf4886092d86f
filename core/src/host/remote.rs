//! The host's side of a [`Remote`]. Not part of the interface.
//!
//! Unsafe: hands the engine what the host lends, as `loan.rs` explains.
#![allow(unsafe_code)]

use super::loan::erase;
use super::session::Session;
use crate::code::remote::Remote;
use crate::declare::extent::MAX_RESULT;
use crate::declare::signature::needs_buffer;
use crate::declare::value::Value;
use crate::engine::run::callee::Callee;
use crate::engine::run::{call, complete, listen, lookup};
use crate::engine::tables::job::{JobRef, Work};
use crate::engine::tables::modules::ModuleId;
use crate::error::Error;
use crate::fault::fault;
use crate::linked;
use crate::memory::erased::Erased;
use crate::memory::scratch::with_scratch;

#[doc(hidden)]
impl<'a> Session<'a> {
    /// Only the first call counts.
    pub fn set_remote(&self, remote: &'a dyn Remote) {
        let hooks = self.thread().tables().hooks();
        if self.thread().gate().is_main() && hooks.remote().is_none() {
            hooks.set_remote(erase!(remote, (dyn Remote + 'a) => dyn Remote));
        }
    }

    /// The platform's time in microseconds, or zero without one.
    pub fn remote_clock(&self) -> u64 {
        listen::platform(self.thread()).map_or(0, |platform| platform.now())
    }

    /// Whether any registry of the program has `Parts::deferred`. If none has, it is a constant.
    #[inline(always)]
    pub fn links_deferred_calls() -> bool {
        linked::DEFERRED.is_set()
    }

    /// Whether this one has.
    #[inline(always)]
    pub fn has_deferred_calls(&self) -> bool {
        Self::links_deferred_calls() && self.thread().parts().deferred().is_some()
    }

    /// Makes a plain call with room for its result in the arena, and shows that to `look`. Only a
    /// started call ends the objects in a result that nobody takes, so a host with objects is refused.
    pub fn call_for_remote(
        &self,
        name: &str,
        args: &[Value<'_>],
        look: impl FnOnce(Value<'_>),
    ) -> Result<(), Error> {
        let thread = self.thread();
        if thread.parts().objects().is_some() {
            return Err(fault!(NoDeferredPart).into());
        }
        let callee = self.at_edge(lookup::callee(thread, name))?;
        let needs_buffer = match callee {
            Callee::Function(function) => needs_buffer(function.shape().result()),
            Callee::Method(_) => true,
        };
        let capacity = if needs_buffer { MAX_RESULT } else { 0 };
        with_scratch(thread.arena(), capacity, |out| {
            self.at_edge(call::call(thread, callee, args, out))?;
            look(out.value());
            Ok(())
        })
    }

    fn remote_job(&self, id: u64) -> Option<JobRef> {
        self.thread().remote()?;
        let job = self.thread().tables().jobs().get(id);
        job.filter(|job| job.owner().module() == ModuleId::HOST && job.work() != Work::Over)
    }

    /// Whether the module that started a remote call still waits for it.
    pub fn awaits_remote(&self, job: u64) -> bool {
        self.remote_job(job).is_some_and(|job| job.is_open())
    }

    /// Ends a remote call. Its module is told in the next dispatch.
    pub fn finish_remote(&self, job: u64, outcome: Result<Value<'_>, Error>) {
        let thread = self.thread();
        if let Some(job) = self.remote_job(job) {
            let outcome = outcome.map_err(|error| thread.message().record(error));
            call::as_host(thread, || complete::conclude(thread, &job, outcome));
        }
    }
}
