//! Futures in the arena: how one is stored, polled, woken and dropped. The host is the executor.

use super::context::{Context, Setup, state};
use super::events::Event;
use super::failure::{Failure, Result, check};
use super::output::Output;
use super::scope::{Class, Module, Scope};
use super::thunk::write_result;
use crate::declare::abi::{self, Listener, RawAlarm, RawContext, RawEvent, RawReply};
use crate::declare::handle::Subscription;
use crate::declare::value::Value;
use crate::error::ErrorKind;
use crate::log::Level;
use core::cell::Cell;
use core::fmt::Display;
use core::marker::PhantomData;
use core::mem::MaybeUninit;
use core::pin::Pin;
use core::sync::atomic::{AtomicBool, Ordering::SeqCst};
use core::task::{Poll, RawWaker, RawWakerVTable, Waker};
use core::time::Duration;

/// What an `async fn` of a module has in place of a [`Context`].
///
/// An `async fn` may be a function, a method or the `drain` hook, and [`Setup::spawn`] runs one as
/// a task of the module's own. Its future lives in the arena, and runs on the registry's thread
/// while its module or object does. Cancelling it drops it.
///
/// ```
/// use core::time::Duration;
/// use modreg::{Result, Task};
///
/// modreg::module! {
///     Valve { name: "valve", version: "1.0.0", settings: { travel: int = "20" }, functions: { open(cx) }, }
/// }
///
/// async fn open(cx: &Task<Valve>) -> Result<bool> {
///     let seconds = cx.settings(|settings| settings.travel.get());
///     cx.sleep(Duration::from_secs(seconds as u64)).await?;
///     Ok(true)
/// }
///
/// modreg::testing::run(&[modreg::entry!(Valve)], &[], |test| {
///     assert_eq!(test.call("valve.open", &[], &mut [])?, true.into());
///     assert_eq!(test.now(), Duration::from_secs(20));
///     Ok(())
/// })?;
/// # Ok::<(), modreg::Error>(())
/// ```
///
/// A setting may change, and another object may end, during any `await`. So only the closures of
/// [`Task::settings`] and [`Task::with`] can borrow those. The function may keep its arguments and its own state across an `await`.
pub struct Task<S> {
    /// The context of the callback that polls or drops the future. No code can reach a task outside such a callback.
    raw: Cell<*const RawContext>,
    deliver: Listener,
    id: u64,
    wake: WakeState,
    scope: PhantomData<fn(S) -> S>,
}

/// The data of the waker that a future borrows while it is polled. A clone of that waker may outlive
/// the task, so a clone points to the host's alarm, which wakes every task that has made one.
struct WakeState {
    alarm: *const RawAlarm,
    is_woken: AtomicBool,
    is_cloned: AtomicBool,
}

static BORROWED: RawWakerVTable =
    RawWakerVTable::new(clone_borrowed, wake_borrowed, wake_borrowed, drop);
static OWNED: RawWakerVTable = RawWakerVTable::new(clone_owned, wake_owned, wake_owned, drop);

unsafe fn clone_borrowed(wake: *const ()) -> RawWaker {
    // SAFETY: such a waker is only borrowed, and only while its task is polled.
    let wake = unsafe { &*wake.cast::<WakeState>() };
    wake.is_cloned.store(true, SeqCst);
    clone_owned(wake.alarm.cast())
}

unsafe fn wake_borrowed(wake: *const ()) {
    // SAFETY: as above.
    unsafe { &*wake.cast::<WakeState>() }
        .is_woken
        .store(true, SeqCst);
}

fn clone_owned(alarm: *const ()) -> RawWaker {
    RawWaker::new(alarm, &OWNED)
}

unsafe fn wake_owned(alarm: *const ()) {
    // SAFETY: the host promises that its alarm may be rung from any thread, at any later time.
    unsafe { ((*alarm.cast::<RawAlarm>()).ring)(alarm.cast()) }
}

/// The state of a job.
#[repr(C)]
struct Stored<S, F> {
    task: Task<S>,
    /// `future` is initialised, and has not been dropped.
    is_filled: bool,
    future: MaybeUninit<F>,
}

impl<S> Setup<S> {
    /// Runs `work` under the panic guard of the final artefact, which only `deliver` knows.
    pub(crate) fn guarded(&self, mut work: &mut dyn FnMut() -> Result) -> i32 {
        fn run(_: &Context<()>, event: &Event) -> Result {
            // SAFETY: the event is the one below, whose id is the address of `work`.
            unsafe {
                (*core::ptr::with_exposed_provenance_mut::<&mut dyn FnMut() -> Result>(
                    event.id().0 as usize,
                ))()
            }
        }
        let mut event = RawEvent::new((&raw mut work).expose_provenance() as u64, 0);
        event.data = run as *mut _;
        // SAFETY: this is the callback's context, and `deliver` expects a listener as its data.
        unsafe { (self.deliver)(self.raw, &event) }
    }

    /// Stores the future that `make` gives, and has it polled. `begin` is `defer` or `spawn`.
    ///
    /// # Safety
    /// All that the future borrows lasts until the host has cancelled the job, and it cannot pass
    /// the task on to anything that outlives it.
    pub(crate) unsafe fn launch<'t, F: Future<Output: Output>>(
        &self,
        begin: unsafe extern "C" fn(
            *const RawContext,
            u32,
            u32,
            Option<Listener>,
            *mut RawReply,
        ) -> i32,
        make: impl FnOnce(&'t Task<S>) -> Result<F>,
    ) -> Result<u64>
    where
        S: 't,
    {
        let calls = self.tasks()?;
        let mut reply = MaybeUninit::<RawReply>::uninit();
        let [size, align] = [size_of::<Stored<S, F>>(), align_of::<Stored<S, F>>()]
            .map(|bytes| bytes.try_into().unwrap_or(u32::MAX));
        // SAFETY: on success the host has filled in the reply, with zeroed state of that size and
        // alignment. It calls `step` only from a later callback, and frees the state after the last.
        unsafe {
            check(begin(
                self.raw,
                size,
                align,
                Some(step::<S, F>),
                reply.as_mut_ptr(),
            ))?;
            let RawReply {
                id, state, alarm, ..
            } = reply.assume_init();
            let stored = state.cast::<Stored<S, F>>();
            let wake = WakeState {
                alarm,
                is_woken: false.into(),
                is_cloned: false.into(),
            };
            (&raw mut (*stored).task).write(Task {
                raw: Cell::new(self.raw),
                deliver: self.deliver,
                id,
                wake,
                scope: PhantomData,
            });
            (*stored).future.write(make(&(*stored).task)?);
            (*stored).is_filled = true;
            (calls.resume)(self.raw, id, abi::RESUME_NOW);
            Ok(id)
        }
    }

    /// Starts a task of this module or object: `cx.spawn(async |cx| { ... })`.
    ///
    /// The task first runs in the loop, once its owner has started. It is dropped when the owner stops, or by
    /// [`Setup::cancel`], and nothing waits for it. Its failure is logged.
    ///
    /// # Errors
    /// `Unsupported` in a host without tasks or a platform, `Full` if there is no room for the
    /// task, and `WrongThread` on a worker. `NotRunning` while the module stops, and `Stale` in an
    /// object that is ending.
    pub fn spawn(
        &self,
        task: impl AsyncFnOnce(&Task<S>) -> Result + 'static,
    ) -> Result<Subscription> {
        // SAFETY: `task` borrows nothing, and takes a `Task` of any lifetime. It is not called
        // before the first poll, since the state may not be built yet.
        unsafe { self.launch(self.tasks()?.spawn, |cx| Ok(async move { task(cx).await })) }
            .map(Subscription)
    }
}

/// The listener of a job whose state is a [`Stored`].
unsafe extern "C" fn step<S, F: Future<Output: Output>>(
    raw: *const RawContext,
    event: *const RawEvent,
) -> i32 {
    // SAFETY: a host that has jobs passes a whole event, with the job's state as its data. It never
    // runs two listeners of one job at once, nor one after another has ended the job.
    unsafe {
        let event = &*event;
        let mut is_pending = false;
        let stored = event.data.cast::<Stored<S, F>>();
        let task = &(*stored).task;
        let future = (&raw mut (*stored).future).cast::<F>();
        task.raw.set(raw);
        if !(*stored).is_filled {
            return 0;
        }
        let mut status = 0;
        if event.ready == abi::RESUMED {
            // A future that keeps a clone asks `will_wake` whether that still serves. If not, a signal
            // or a timer queue wakes the old one, and the task would never come to rest.
            let waker = match task.wake.is_cloned.load(SeqCst) {
                true => Waker::new(task.wake.alarm.cast(), &OWNED),
                false => Waker::new((&raw const task.wake).cast(), &BORROWED),
            };
            status = task.setup().guarded(&mut || {
                match Pin::new_unchecked(&mut *future)
                    .poll(&mut core::task::Context::from_waker(&waker))
                {
                    Poll::Ready(output) => return write_result(output, event.result, false),
                    Poll::Pending => is_pending = true,
                }
                Ok(())
            });
        }
        if is_pending {
            task.schedule_next_poll();
            return ErrorKind::Waiting as i32;
        }
        (*stored).is_filled = false;
        let dropped = task.setup().guarded(&mut || {
            future.drop_in_place();
            Ok(())
        });
        match if status == 0 { dropped } else { status } {
            // `Waiting` would tell the host that the job goes on.
            status if status == ErrorKind::Waiting as i32 => ErrorKind::Failed as i32,
            status => status,
        }
    }
}

impl<S> Task<S> {
    /// The result must not be kept across an `await`.
    pub(crate) fn setup(&self) -> Setup<S> {
        Setup {
            raw: self.raw.get(),
            deliver: self.deliver,
            scope: PhantomData,
        }
    }

    pub(crate) fn id(&self) -> u64 {
        self.id
    }

    /// Whether this is the waker that the task itself lends, so that resuming it is enough.
    pub(crate) fn has_waker(&self, waker: &Waker) -> bool {
        let is =
            |data: *const (), table| waker.data() == data && core::ptr::eq(waker.vtable(), table);
        is((&raw const self.wake).cast(), &BORROWED) || is(self.wake.alarm.cast(), &OWNED)
    }

    fn schedule_next_poll(&self) {
        let bit = |flag: &AtomicBool, when: u32| if flag.load(SeqCst) { when } else { 0 };
        let when = bit(&self.wake.is_woken, abi::RESUME_NOW)
            | bit(&self.wake.is_cloned, abi::RESUME_ON_ALARM);
        self.wake.is_woken.store(false, SeqCst);
        if let (1.., Ok(calls)) = (when, self.setup().tasks()) {
            // SAFETY: this is the callback's context.
            unsafe { (calls.resume)(self.raw.get(), self.id, when) }
        }
    }

    /// Lends `work` the whole context, with every service that does not wait.
    pub fn with<T>(&self, work: impl FnOnce(&Context<S>) -> T) -> T {
        work(&Context(self.setup()))
    }

    /// See [`Setup::log`].
    pub fn log(&self, level: Level, message: impl Display) {
        self.setup().log(level, message);
    }

    /// See [`Setup::fail`]. Return it before the next `await`.
    pub fn fail(&self, message: impl Display) -> Failure {
        self.setup().fail(message)
    }

    /// See [`Setup::emit`].
    ///
    /// # Errors
    /// As for [`Setup::emit`].
    pub fn emit<'v>(&self, topic: &str, value: impl Into<Value<'v>>) -> Result {
        self.setup().emit(topic, value)
    }

    /// See [`Setup::now`].
    ///
    /// # Errors
    /// As for [`Setup::now`].
    pub fn now(&self) -> Result<Duration> {
        self.setup().now()
    }

    /// See [`Setup::spawn`].
    ///
    /// # Errors
    /// As for [`Setup::spawn`].
    pub fn spawn(&self, task: impl AsyncFnOnce(&Self) -> Result + 'static) -> Result<Subscription> {
        self.setup().spawn(task)
    }
}

impl<S: Scope> Task<S> {
    /// Lends `look` the settings of the module or, in a class, of the object.
    pub fn settings<T>(&self, look: impl FnOnce(&S::Settings) -> T) -> T {
        self.with(|cx| look(cx.settings()))
    }

    /// The module's shared state.
    pub fn shared(&self) -> &<S::Module as Module>::Shared {
        // SAFETY: a future first runs when the states are built, and is dropped before they end.
        unsafe { &*state(self.setup().raw().shared.get()) }
    }

    /// The local state of the registry's thread.
    pub fn local(&self) -> &<S::Module as Module>::Local {
        // SAFETY: as for `shared`.
        unsafe { &*state(self.setup().raw().local.get()) }
    }

    /// The object that this task runs for. An object's futures are dropped before the object ends.
    pub fn this(&self) -> &S
    where
        S: Class,
    {
        // SAFETY: as for `shared`.
        unsafe { &*state(self.setup().object().state) }
    }
}
