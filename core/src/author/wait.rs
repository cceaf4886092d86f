//! Awaiting a listener: a sleep, a descriptor, and a time-out around anything.

use super::context::Setup;
use super::events::{Ready, micros};
use super::failure::{Failure, Result, check};
use super::task::Task;
use crate::declare::abi::{self, Listener, RawContext, RawEvent};
use crate::declare::handle::Subscription;
use crate::error::ErrorKind;
use core::cell::Cell;
use core::ffi::c_void;
use core::future::poll_fn;
use core::marker::{PhantomData, PhantomPinned};
use core::pin::{Pin, pin};
use core::task::{Poll, Waker};
use core::time::Duration;

/// What a listener reports to. The host has its address until the [`Waiting`] around it is dropped.
struct Latch {
    task: u64,
    deliver: Listener,
    /// The bits of the event, once it has come.
    ready: Cell<Option<u32>>,
    /// The waker of the last poll, unless that was the task's own.
    waker: Cell<Option<Waker>>,
    /// A watch would fire again and again, so its listener ends it.
    watch: Cell<u64>,
    _pinned: PhantomPinned,
}

unsafe extern "C" fn report(raw: *const RawContext, event: *const RawEvent) -> i32 {
    // SAFETY: the data is a pinned latch, whose drop would have taken this listener back. It may
    // have been leaked, so nothing here leads to its task but by the id.
    unsafe {
        let latch = &*(*event).data.cast::<Latch>();
        let setup = Setup::<()> {
            raw,
            deliver: latch.deliver,
            scope: PhantomData,
        };
        latch.ready.set(Some((*event).ready));
        if let watch @ 1.. = latch.watch.get() {
            setup.cancel(Subscription(watch));
        }
        let task = latch.task;
        let mut waker = latch.waker.take();
        setup.guarded(&mut || {
            match waker.take() {
                Some(waker) => waker.wake(),
                None => (setup.tasks()?.resume)(raw, task, abi::RESUME_NOW),
            }
            Ok(())
        })
    }
}

/// How a latch's address was registered with the host, which says how to unregister it.
#[derive(Clone, Copy)]
enum Registration {
    None,
    Listener(u64),
    Expectation(u64),
}

pub(super) struct Waiting<'t, S> {
    task: &'t Task<S>,
    latch: Latch,
    registration: Cell<Registration>,
}

impl<'t, S> Waiting<'t, S> {
    pub(super) fn new(task: &'t Task<S>) -> Self {
        let latch = Latch {
            task: task.id(),
            deliver: task.setup().deliver,
            ready: Cell::new(None),
            waker: Cell::new(None),
            watch: Cell::new(0),
            _pinned: PhantomPinned,
        };
        Self {
            task,
            latch,
            registration: Cell::new(Registration::None),
        }
    }

    fn address(self: Pin<&Self>) -> *mut c_void {
        (&raw const self.latch).cast_mut().cast()
    }

    fn poll(&self, waker: &Waker) -> Poll<u32> {
        if let Some(ready) = self.latch.ready.take() {
            return Poll::Ready(ready);
        }
        self.latch
            .waker
            .set((!self.task.has_waker(waker)).then(|| waker.clone()));
        Poll::Pending
    }

    /// Waits until the call or inbox `id` has something to fetch.
    pub(super) async fn expect(self: Pin<&Self>, id: u64) -> Result {
        let setup = self.task.setup();
        let expect = setup.calls()?.expect;
        // SAFETY: this is the callback's context, and `report` expects a latch as its data.
        check(unsafe { expect(setup.raw, id, Some(report), self.address(), true) })?;
        self.registration.set(Registration::Expectation(id));
        poll_fn(|context| self.poll(context.waker())).await;
        // The listener fires once, so the host has dropped it.
        self.registration.set(Registration::None);
        Ok(())
    }

    fn set_timer(self: Pin<&Self>, delay: Duration) -> Result {
        let setup = self.task.setup();
        let mut id = 0;
        // SAFETY: as in `expect`.
        check(unsafe {
            (setup.events()?.timer)(setup.raw, micros(delay), 0, report, self.address(), &mut id)
        })?;
        self.registration.set(Registration::Listener(id));
        Ok(())
    }

    fn watch(self: Pin<&Self>, fd: i32, interest: Ready) -> Result {
        let setup = self.task.setup();
        let mut id = 0;
        // SAFETY: as in `expect`.
        check(unsafe {
            (setup.events()?.watch)(setup.raw, fd, interest.0, report, self.address(), &mut id)
        })?;
        self.registration.set(Registration::Listener(id));
        self.latch.watch.set(id);
        Ok(())
    }
}

impl<S> Drop for Waiting<'_, S> {
    fn drop(&mut self) {
        let setup = self.task.setup();
        match (self.registration.get(), setup.tasks()) {
            (Registration::Listener(id), _) => setup.cancel(Subscription(id)),
            (Registration::Expectation(id), Ok(calls)) => {
                // SAFETY: this is the callback's context. It fails only if there is no such call any more.
                unsafe { (calls.expect)(setup.raw, id, None, core::ptr::null_mut(), true) };
            }
            _ => {}
        }
    }
}

/// Each of these methods takes one of the registry's listeners while it waits.
impl<S> Task<S> {
    /// Waits for `delay`.
    ///
    /// # Errors
    /// `Full` if the table of listeners is, `Unsupported` if the host leaves events out, and
    /// `Stale` in an object that is ending.
    pub async fn sleep(&self, delay: Duration) -> Result {
        let waiting = pin!(Waiting::new(self));
        waiting.as_ref().set_timer(delay)?;
        poll_fn(|context| waiting.poll(context.waker())).await;
        Ok(())
    }

    /// Waits until `fd` is ready for any of `interest`. One future at a time may wait for a
    /// descriptor, which must stay open meanwhile.
    ///
    /// # Errors
    /// As for `Task::sleep`, or the platform's refusal. On Linux that is `Busy` if `fd` is watched
    /// already, `Arguments` for a plain file, and otherwise `System`.
    pub async fn ready(&self, fd: i32, interest: Ready) -> Result<Ready> {
        let waiting = pin!(Waiting::new(self));
        waiting.as_ref().watch(fd, interest)?;
        Ok(Ready(
            poll_fn(|context| waiting.poll(context.waker())).await,
        ))
    }

    /// Gives what `future` gives, or drops it after `limit`.
    ///
    /// # Errors
    /// `TimedOut` if `limit` passes first. If no timer can be set, it fails as `Task::sleep` does,
    /// and `future` is never polled.
    pub async fn timeout<F: Future>(&self, limit: Duration, future: F) -> Result<F::Output> {
        const LATE: Failure = Failure::new(ErrorKind::TimedOut as i32, "timed out");
        let waiting = pin!(Waiting::new(self));
        let mut future = pin!(future);
        waiting.as_ref().set_timer(limit)?;
        poll_fn(|context| match future.as_mut().poll(context) {
            Poll::Ready(output) => Poll::Ready(Ok(output)),
            Poll::Pending => waiting.poll(context.waker()).map(|_| Err(LATE)),
        })
        .await
    }
}
