//! Awaiting code that blocks.
#![deny(unsafe_code)]

use super::failure::{Failure, Result};
use crate::error::ErrorKind;
use core::future::poll_fn;
use core::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use core::task::{Poll, Waker};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, Mutex, PoisonError};

static STARTED: AtomicUsize = AtomicUsize::new(0);
static RUNNING: AtomicUsize = AtomicUsize::new(0);

/// How many closures have been started, and how many still run, for the clock of a test.
pub(crate) fn closures() -> (usize, usize) {
    (STARTED.load(SeqCst), RUNNING.load(SeqCst))
}

/// Counts one closure as started, and as running until this is dropped.
struct Counted;

impl Counted {
    fn new() -> Self {
        STARTED.fetch_add(1, SeqCst);
        RUNNING.fetch_add(1, SeqCst);
        Self
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        RUNNING.fetch_sub(1, SeqCst);
    }
}

struct Handoff<T> {
    outcome: Option<std::thread::Result<T>>,
    waker: Option<Waker>,
}

/// Runs `work` on a thread of its own, and waits for what it gives. It needs the feature `std`.
///
/// If the future is dropped, the thread still runs to its end, so a module that uses this is not
/// `unmappable`. A panic of `work` becomes one of the future.
///
/// # Errors
/// `System` if no thread can be started.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    const NO_THREAD: Failure = Failure::new(ErrorKind::System as i32, "no thread can be started");
    let ours = Arc::new(Mutex::new(Handoff {
        outcome: None,
        waker: None,
    }));
    let theirs = Arc::clone(&ours);
    let counted = Counted::new();
    let run = move || {
        let outcome = catch_unwind(AssertUnwindSafe(work));
        let mut handoff = theirs.lock().unwrap_or_else(PoisonError::into_inner);
        handoff.outcome = Some(outcome);
        let waker = handoff.waker.take();
        drop(handoff);
        waker.inspect(Waker::wake_by_ref);
        drop(counted);
    };
    std::thread::Builder::new()
        .spawn(run)
        .map_err(|_| NO_THREAD)?;
    let outcome = poll_fn(|context| {
        let mut handoff = ours.lock().unwrap_or_else(PoisonError::into_inner);
        handoff.waker = Some(context.waker().clone());
        handoff.outcome.take().map_or(Poll::Pending, Poll::Ready)
    });
    Ok(outcome.await.unwrap_or_else(|panic| resume_unwind(panic)))
}
