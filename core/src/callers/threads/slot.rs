//! Waiting for another thread: a place for one outcome, and blocking on a future.

use crate::error;
use crate::error::Error;
use alloc::sync::Arc;
use alloc::task::Wake;
use core::task::{Context, Poll, Waker};
use core::time::Duration;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::Thread;
use std::time::Instant;

/// No code that could leave the data half changed runs under these locks.
pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(super) fn closed() -> Error {
    error!(NotRunning, "the registry no longer serves its handles")
}

pub(super) struct Slot<T> {
    outcome: Option<Result<T, Error>>,
    is_decided: bool,
    waker: Option<Waker>,
}

impl<T> Slot<T> {
    pub(super) fn is_decided(&self) -> bool {
        self.is_decided
    }

    pub(super) fn poll(&mut self, context: &Context<'_>) -> Poll<Result<T, Error>> {
        if !self.is_decided {
            self.waker = Some(context.waker().clone());
            return Poll::Pending;
        }
        let taken = || Err(error!(Stale, "the outcome has been taken already"));
        Poll::Ready(self.outcome.take().unwrap_or_else(taken))
    }
}

/// Fills a slot exactly once: if it is dropped first, with [`closed`].
pub(super) struct Sender<T>(Option<Arc<Mutex<Slot<T>>>>);

pub(super) fn slot<T>() -> (Sender<T>, Arc<Mutex<Slot<T>>>) {
    let slot = Arc::new(Mutex::new(Slot {
        outcome: None,
        is_decided: false,
        waker: None,
    }));
    (Sender(Some(slot.clone())), slot)
}

impl<T> Sender<T> {
    pub(super) fn send(mut self, outcome: Result<T, Error>) {
        self.fill(|| outcome);
    }

    fn fill(&mut self, outcome: impl FnOnce() -> Result<T, Error>) {
        let Some(shared) = self.0.take() else { return };
        let mut slot = lock(&shared);
        slot.outcome = Some(outcome());
        slot.is_decided = true;
        let waker = slot.waker.take();
        drop(slot);
        waker.into_iter().for_each(Waker::wake);
    }
}

impl<T> Drop for Sender<T> {
    fn drop(&mut self) {
        self.fill(|| Err(closed()));
    }
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// Sleeps until `poll` is ready. `may_sleep` is asked before each sleep.
pub(super) fn block_on<T>(
    limit: Option<Duration>,
    may_sleep: impl Fn() -> Result<(), Error>,
    mut poll: impl FnMut(&mut Context<'_>) -> Poll<Result<T, Error>>,
) -> Result<T, Error> {
    let deadline = limit.and_then(|limit| Instant::now().checked_add(limit));
    let waker = Waker::from(Arc::new(Unpark(std::thread::current())));
    loop {
        if let Poll::Ready(outcome) = poll(&mut Context::from_waker(&waker)) {
            return outcome;
        }
        match deadline.map(|deadline| deadline.saturating_duration_since(Instant::now())) {
            Some(Duration::ZERO) => return Err(error!(TimedOut, "no answer before the deadline")),
            Some(left) => may_sleep().map(|()| std::thread::park_timeout(left))?,
            None => may_sleep().map(|()| std::thread::park())?,
        }
    }
}
