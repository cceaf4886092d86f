//! Further threads, each with its own local state, over one frozen registry.
//!
//! Unsafe: shares the registry's tables between threads.
#![allow(unsafe_code)]

use super::session::Session;
use super::storage::{self, WorkerStorage};
use crate::declare::abi;
use crate::engine::change::lifecycle;
use crate::engine::run::thread::Thread;
use crate::engine::run::{call, request};
use crate::engine::tables::modules::ModuleId;
use crate::error::Error;
use crate::memory::capacities::Capacities;
use crate::memory::rows::Resident;
use core::mem::MaybeUninit;

/// Lets threads join a registry. See [`Registry::with_workers`](crate::Registry::with_workers).
pub struct Workers<'w> {
    main: &'w Thread,
}

// SAFETY: while this exists the `Registry` is borrowed exclusively, and no `Session` method changes
// what workers read: the module and function tables, overrides, lasting settings and configuration,
// and the epochs and shared state in the main seats. They write only their own storage. They enter only modules that opted into threads, and the log
// sink, which is `Sync`.
unsafe impl Sync for Workers<'_> {}

/// One further thread's [`Session`]. Dropping it destroys that thread's objects and local state.
///
/// One that is forgotten destroys nothing. Its storage must then outlast the modules, if one of them
/// keeps a pointer to its local state.
pub struct Worker<'w>(Session<'w>);

impl<'w> Workers<'w> {
    /// # Safety
    /// No change of the registry begins during `'w`.
    pub(super) unsafe fn new(main: &'w Thread) -> Self {
        Self { main }
    }
}

impl Workers<'_> {
    /// Builds, on the calling thread, the local state of every module that opted into threads.
    pub fn worker<'w, const M: usize, const A: usize, const O: usize>(
        &'w self,
        storage: &'w mut WorkerStorage<M, A, O>,
    ) -> Result<Worker<'w>, Error> {
        // SAFETY: the worker holds both borrows.
        self.join(unsafe { storage.lay_out(self.main.tables(), self.main.seams()) }?)
    }

    /// Like [`Workers::worker`], in [`Capacities::worker_size`] bytes.
    pub fn worker_in<'w>(
        &'w self,
        memory: &'w mut [MaybeUninit<u8>],
        capacities: &Capacities,
    ) -> Result<Worker<'w>, Error> {
        // SAFETY: the worker holds both borrows.
        self.join(unsafe {
            storage::carve_worker(memory, capacities, self.main.tables(), self.main.seams())
        }?)
    }

    fn join(&self, thread: Resident<Thread>) -> Result<Worker<'_>, Error> {
        let worker = Worker(Session::new(thread));
        let mut shared = thread
            .modules()
            .running()
            .filter(|module| module.note().threads() && !module.image().is_proxied());
        worker.word(call::as_host(&thread, || {
            shared.try_for_each(|module| {
                thread.gate().share(self.main.seat(module));
                lifecycle::attach(&thread, module, self.main.seat(module).epoch())
            })
        }))?;
        Ok(worker)
    }
}

impl<'w> core::ops::Deref for Worker<'w> {
    type Target = Session<'w>;

    #[inline(always)]
    fn deref(&self) -> &Session<'w> {
        &self.0
    }
}

impl Drop for Worker<'_> {
    fn drop(&mut self) {
        let thread = self.thread();
        let _ = call::between_calls(thread, || {
            request::abort(thread);
            lifecycle::revoke(thread, ModuleId::HOST, true);
            for module in thread
                .modules()
                .running()
                .rev()
                .filter(|module| thread.seat(module).has(abi::HAS_SHARED))
            {
                lifecycle::detach(thread, module);
                lifecycle::revoke(thread, module.id(), true);
            }
            Ok(())
        });
    }
}
