//! Further threads, each with its own local state, over one frozen registry.
#![allow(unsafe_code)]

use crate::engine::{Core, NONE, Thread};
use crate::{Capacities, Error, Registry, Session, WorkerStorage, abi};
use core::marker::PhantomData;
use core::mem::MaybeUninit;

/// Lets threads join a registry. See [`Registry::with_workers`].
pub struct Workers<'w> {
    core: &'static Core,
    scope: PhantomData<&'w ()>,
}

// SAFETY: while this exists the `Registry` is borrowed exclusively, and no `Session` method changes
// what workers read: the module and function tables, overrides, lasting settings and configuration.
// They write only their own storage. They enter only modules that opted into threads, and the log
// sink, which is `Sync`.
unsafe impl Sync for Workers<'_> {}

/// One further thread's [`Session`]. Dropping it destroys that thread's objects and local state.
pub struct Worker<'w>(Session<'w>);

impl<'a> Registry<'a> {
    /// Runs `work` with the set of modules, the overrides and the lasting settings frozen. It gets
    /// this thread's session, and [`Workers`] to share with other threads.
    pub fn with_workers<T>(
        &mut self,
        work: impl FnOnce(&Session<'a>, &Workers<'_>) -> T,
    ) -> Result<T, Error> {
        self.thread.exclusive(&mut || Ok(()))?;
        Ok(work(
            self,
            &Workers {
                core: self.core(),
                scope: PhantomData,
            },
        ))
    }
}

impl Workers<'_> {
    /// Builds, on the calling thread, the local state of every module that opted into threads.
    pub fn worker<'w, const M: usize, const A: usize, const O: usize>(
        &'w self,
        storage: &'w mut WorkerStorage<M, A, O>,
    ) -> Result<Worker<'w>, Error> {
        Worker::join(storage.lay_out(self.core)?)
    }

    /// Like [`Workers::worker`], in [`Capacities::worker_size`] bytes.
    pub fn worker_in<'w>(
        &'w self,
        memory: &'w mut [MaybeUninit<u8>],
        capacities: &Capacities,
    ) -> Result<Worker<'w>, Error> {
        Worker::join(crate::storage::carve_worker(memory, capacities, self.core)?)
    }
}

impl Worker<'_> {
    fn join(thread: &'static Thread) -> Result<Self, Error> {
        let worker = Self(Session::new(thread));
        let mut shared = thread
            .core
            .running()
            .filter(|module| module.note().threads());
        thread
            .exclusive(&mut || shared.try_for_each(|module| thread.attach(module)))
            .map(|()| worker)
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
        let thread = self.0.thread;
        let _ = thread.exclusive(&mut || {
            thread.abort_request();
            thread.end_objects(&|object| object.holder.get() == NONE);
            for module in thread
                .core
                .running()
                .rev()
                .filter(|module| thread.frame(module).raw.flags.get() & abi::HAS_SHARED != 0)
            {
                thread.detach(module);
                thread.revoke(module, true);
            }
            Ok(())
        });
    }
}
