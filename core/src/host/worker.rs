//! Further threads, each with its own local state, over one frozen registry.
//!
//! Unsafe: shares the registry's tables between threads.
#![allow(unsafe_code)]

use super::layout::{Splitter, ThreadMemory};
use super::session::Session;
use super::storage::WorkerStorage;
use crate::declare::abi;
use crate::engine::change::lifecycle;
use crate::engine::run::thread::Thread;
use crate::engine::run::{call, request};
use crate::engine::tables::modules::ModuleId;
use crate::error::Error;
use crate::fault::fault;
use crate::linked;
use crate::memory::capacities::Capacities;
use core::mem::MaybeUninit;

/// Lets threads join a registry. See [`Registry::with_workers`](crate::Registry::with_workers).
pub struct Workers<'w> {
    main: &'w Thread,
}

// SAFETY: while this exists the `Registry` is borrowed exclusively, and no `Session` method changes
// what workers read: the module and function tables, overrides, lasting settings and configuration,
// and the epochs and shared state in the main contexts. They write only their own storage. They enter only modules that opted into threads, and the log
// sink, which is `Sync`.
unsafe impl Sync for Workers<'_> {}

/// One further thread's [`Session`]. Dropping it destroys that thread's objects and local state.
pub struct Worker<'w>(Session<'w>);

impl<'w> Workers<'w> {
    /// # Safety
    /// No change of the registry begins during `'w`.
    pub(super) unsafe fn new(main: &'w Thread) -> Self {
        linked::WORKERS.set();
        Self { main }
    }
}

impl Workers<'_> {
    /// Builds, on the calling thread, the local state of every module that opted into threads, and
    /// runs `work` with it. That state is destroyed when this returns, and also if `work` panics.
    ///
    /// # Errors
    /// `Full`, if the storage is too small; or the failure of a `local_startup` hook.
    pub fn scope<'w, T, const M: usize, const A: usize, const O: usize>(
        &'w self,
        storage: &'w mut WorkerStorage<M, A, O>,
        work: impl FnOnce(&Session<'w>) -> T,
    ) -> Result<T, Error> {
        // SAFETY: `work` cannot forget the worker, which is dropped here.
        let worker = unsafe { self.join(storage.memory()) }?;
        Ok(work(&worker))
    }

    /// Like [`Workers::scope`], for a worker that its thread keeps. A module may point to its local
    /// state until that is destroyed, which never happens if the worker is forgotten. So the storage
    /// is `'static`.
    ///
    /// # Errors
    /// As for [`Workers::scope`].
    ///
    /// ```compile_fail,E0597
    /// fn forget_a_worker(workers: &modreg::Workers<'_>) {
    ///     let mut storage: modreg::WorkerStorage = modreg::WorkerStorage::new();
    ///     core::mem::forget(workers.worker(&mut storage));
    /// }
    /// ```
    pub fn worker<const M: usize, const A: usize, const O: usize>(
        &self,
        storage: &'static mut WorkerStorage<M, A, O>,
    ) -> Result<Worker<'_>, Error> {
        // SAFETY: the storage is borrowed for ever.
        unsafe { self.join(storage.memory()) }
    }

    /// Like [`Workers::worker`], in [`Capacities::worker_size`] bytes.
    ///
    /// # Errors
    /// `Full` if `memory` is too small or a capacity is over its limit. Otherwise as for
    /// [`Workers::scope`].
    pub fn worker_in(
        &self,
        memory: &'static mut [MaybeUninit<u8>],
        capacities: &Capacities,
    ) -> Result<Worker<'_>, Error> {
        let sizes = Capacities {
            modules: self.main.modules().capacity() as u32,
            ..*capacities
        };
        let memory = Splitter::new(memory, sizes, Capacities::worker_size)?.thread();
        // SAFETY: the memory is borrowed for ever.
        unsafe { self.join(memory) }
    }

    /// # Safety
    /// The memory is neither moved nor reused unless the worker has been dropped.
    unsafe fn join<'w>(&'w self, memory: ThreadMemory<'w>) -> Result<Worker<'w>, Error> {
        let needed = self.main.modules().capacity();
        if memory.contexts.capacity() < needed {
            return Err(fault!(WorkerTooSmall, needed).into());
        }
        // SAFETY: the caller's promise, and the worker holds both borrows.
        let thread = unsafe { memory.lay_out(self.main.tables(), self.main.parts(), false) };
        let worker = Worker(Session::new(thread));
        let mut shared = thread
            .modules()
            .running()
            .filter(|module| module.note().threads() && module.image().backend().is_none());
        worker.at_edge(call::as_host(&thread, || {
            shared.try_for_each(|module| {
                thread.gate().share(self.main.context(module));
                lifecycle::attach(&thread, module, self.main.context(module).epoch())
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
                .filter(|module| thread.context(module).has(abi::HAS_SHARED))
            {
                lifecycle::detach(thread, module);
                lifecycle::revoke(thread, module.id(), true);
            }
            crate::memory::descriptors::close_all();
            Ok(())
        });
    }
}
