//! The other threads' end.

use super::channel::{Call, Channel, Command, Progress, Request};
use super::inbox::Inbox;
use super::queue::HandleQueue;
use super::slot::{Slot, block_on, lock, slot};
use crate::callers::owned::OwnedValue;
use crate::declare::handle::Handle;
use crate::declare::topic::check_topic;
use crate::declare::value::Value;
use crate::error::Error;
use crate::host::registry::Registry;
use alloc::boxed::Box;
use alloc::string::String;
use alloc::sync::Arc;
use core::pin::Pin;
use core::task::{Context, Poll};
use core::time::Duration;
use std::sync::Mutex;

/// What all clones of a handle share. Its drop tells the queue that none is left.
struct Clones(Arc<Channel>);

impl Drop for Clones {
    fn drop(&mut self) {
        self.0.abandon();
    }
}

/// Lets any thread or async task use a registry. It needs no particular runtime.
///
/// The registry's own thread does the work, in [`HandleQueue::dispatch`]. Each call is a request of
/// its own. For calls that run on several threads at once, see [`Workers`](crate::Workers).
///
/// ```
/// use modreg::{Parts, Registry, SendHandle, Storage};
///
/// modreg::module! { Maths { name: "maths", version: "1", functions: { add(a, b) } } }
/// fn add(a: i64, b: i64) -> i64 { a + b }
///
/// let (handle, queue) = SendHandle::new()?;
/// let caller = std::thread::spawn(move || handle.call("maths.add", [2.into(), 40.into()]).wait());
///
/// let mut storage: Storage = Storage::new();
/// Registry::scope(&mut storage, &Parts::ALL, |registry| {
///     registry.add(modreg::entry!(Maths))?;
///     registry.start()?;
///     while !queue.is_finished() {
///         // A real host sleeps here, until the queue's descriptor is readable.
///         queue.dispatch(registry);
///     }
///     Ok::<(), modreg::Error>(())
/// })?;
/// assert_eq!(caller.join().unwrap()?, 42.into());
/// # Ok::<(), modreg::Error>(())
/// ```
#[derive(Clone)]
pub struct SendHandle(Arc<Clones>);

impl SendHandle {
    /// A handle, and the queue that one registry's thread serves for it and its clones.
    ///
    /// # Errors
    /// `System`, if there are no descriptors left for a pipe.
    pub fn new() -> Result<(Self, HandleQueue), Error> {
        let channel = Arc::new(Channel::new()?);
        let handle = Self(Arc::new(Clones(channel.clone())));
        Ok((handle, HandleQueue::new(channel)))
    }

    fn channel(&self) -> &Channel {
        &self.0.0
    }

    /// Starts `module.function` or `instance.method`, deferred or not.
    ///
    /// While a module has no room for another pending call, its further calls wait their turn.
    pub fn call(
        &self,
        name: &str,
        args: impl IntoIterator<Item = OwnedValue>,
    ) -> Pending<OwnedValue> {
        self.call_on(None, name, args)
    }

    /// Like [`SendHandle::call`], for a method of an object.
    pub fn call_method(
        &self,
        object: Handle,
        name: &str,
        args: impl IntoIterator<Item = OwnedValue>,
    ) -> Pending<OwnedValue> {
        self.call_on(Some(object), name, args)
    }

    fn call_on(
        &self,
        object: Option<Handle>,
        name: &str,
        args: impl IntoIterator<Item = OwnedValue>,
    ) -> Pending<OwnedValue> {
        let request = Request {
            object,
            name: name.into(),
            expected: None,
            args: args.into_iter().collect(),
        };
        self.send(Ok(request), OwnedValue::copy_of)
    }

    /// `read` runs on the registry's thread, while the result is there to be borrowed.
    pub(crate) fn send<T: Send + 'static>(
        &self,
        request: Result<Request, Error>,
        read: impl FnOnce(Value<'_>) -> Result<T, Error> + Send + 'static,
    ) -> Pending<T> {
        let (sender, slot) = slot();
        let progress = Arc::new(Progress::default());
        match request {
            Ok(request) => self.channel().push(Command::Call(Call {
                request,
                progress: progress.clone(),
                reply: Box::new(|outcome| {
                    sender.send(outcome.map_err(Error::clone).and_then(read))
                }),
            })),
            Err(error) => sender.send(Err(error)),
        }
        self.pending(slot, Some(progress))
    }

    /// Subscribes to a topic, or with a final `*` to all that start so. The stream has every event
    /// that follows the commands which were sent before this one.
    ///
    /// All the streams of a queue together take one of the registry's listeners.
    pub fn subscribe(&self, pattern: &str) -> Pending<EventStream> {
        let (sender, slot) = slot();
        let inbox = Arc::new(Inbox::new(pattern));
        let weak = Arc::downgrade(&inbox);
        let stream = EventStream {
            inbox,
            handle: self.clone(),
        };
        match check_topic(pattern, true) {
            Ok(()) => self.channel().push(Command::Subscribe(
                weak,
                Box::new(|outcome| sender.send(outcome.map(|()| stream))),
            )),
            Err(error) => sender.send(Err(error)),
        }
        self.pending(slot, None)
    }

    /// Delivers an event to its subscribers, even if nobody waits for that.
    pub fn emit(&self, topic: &str, value: impl Into<OwnedValue>) -> Pending<()> {
        let topic = String::from(topic);
        let value = value.into();
        self.run(move |registry| value.with_value(|value| registry.emit(&topic, value)))
    }

    /// Runs `work` on the registry's thread, even if nobody waits for it. It can reload, set, or make an object.
    ///
    /// Later commands wait meanwhile, so also while a reload waits for pending calls.
    pub fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Registry<'_>) -> Result<T, Error> + Send + 'static,
    ) -> Pending<T> {
        let (sender, slot) = slot();
        let command = Command::Run(Box::new(|registry| sender.send(work(registry))));
        self.channel().push(command);
        self.pending(slot, None)
    }

    fn pending<T>(&self, slot: Arc<Mutex<Slot<T>>>, progress: Option<Arc<Progress>>) -> Pending<T> {
        Pending {
            slot,
            progress,
            handle: self.clone(),
        }
    }
}

/// The outcome of what a [`SendHandle`] has sent. Await it, or block with [`Pending::wait`].
///
/// Dropping it cancels a call, so a runtime's own `timeout` and `select!` do that too. If the queue
/// is closed first, the outcome is `ErrorKind::NotRunning`.
#[must_use = "dropping it cancels a call"]
pub struct Pending<T> {
    slot: Arc<Mutex<Slot<T>>>,
    /// Only for a call.
    progress: Option<Arc<Progress>>,
    handle: SendHandle,
}

impl<T> Pending<T> {
    /// Gives up a call. Unless its outcome has been decided by the time that the registry hears of
    /// this, that is `ErrorKind::Cancelled`.
    pub fn cancel(&self) {
        let is_decided = lock(&self.slot).is_decided();
        if let Some(progress) = &self.progress
            && !is_decided
            && progress.give_up()
        {
            self.handle
                .channel()
                .push(Command::Cancel(progress.clone()));
        }
    }

    /// Blocks until the outcome is there.
    ///
    /// # Errors
    /// The outcome's own, or `WrongThread` on the registry's thread, where it would never come.
    pub fn wait(self) -> Result<T, Error> {
        self.block(None)
    }

    /// Like [`Pending::wait`], but cancels a call after `limit`.
    ///
    /// # Errors
    /// As for `wait`, and `TimedOut`.
    pub fn wait_timeout(self, limit: Duration) -> Result<T, Error> {
        self.block(Some(limit))
    }

    fn block(self, limit: Option<Duration>) -> Result<T, Error> {
        let may_sleep = || self.handle.channel().check_may_sleep();
        block_on(limit, may_sleep, |context| lock(&self.slot).poll(context))
    }
}

impl<T> Future for Pending<T> {
    type Output = Result<T, Error>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        lock(&self.slot).poll(context)
    }
}

impl<T> Drop for Pending<T> {
    fn drop(&mut self) {
        self.cancel();
    }
}

/// The events of one [`SendHandle::subscribe`], oldest first. Dropping it unsubscribes.
///
/// Up to 16,384 events, and 32 MiB or 64 descriptors, wait here. A slow reader loses later ones, and never holds up the registry.
pub struct EventStream {
    inbox: Arc<Inbox>,
    handle: SendHandle,
}

impl EventStream {
    /// The topic and value of the next event. Dropping the future loses none.
    ///
    /// # Errors
    /// `Full` in the place of events that were lost, with their number; the stream then goes on.
    /// `NotRunning` after the last event, once the queue is closed.
    pub async fn next(&mut self) -> Result<(String, OwnedValue), Error> {
        core::future::poll_fn(|context| self.inbox.poll(context)).await
    }

    /// Like [`EventStream::next`], but blocks, for at most `limit` if there is one.
    ///
    /// # Errors
    /// As for `next`, and as for [`Pending::wait_timeout`].
    pub fn wait(&mut self, limit: Option<Duration>) -> Result<(String, OwnedValue), Error> {
        let may_sleep = || self.handle.channel().check_may_sleep();
        block_on(limit, may_sleep, |context| self.inbox.poll(context))
    }
}
