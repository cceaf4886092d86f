//! Awaiting what the host keeps until it is fetched: the outcome of a call, and events.

use super::context::len;
use super::failure::{Result, check};
use super::task::Task;
use super::wait::Waiting;
use crate::declare::abi::RawValue;
use crate::declare::handle::{Handle, Subscription};
use crate::declare::out::Out;
use crate::declare::value::Value;
use crate::error::ErrorKind;
use core::pin::pin;

/// A call or a subscription, which ends when this is dropped.
struct Receiver<'t, S> {
    task: &'t Task<S>,
    id: u64,
}

impl<S> Receiver<'_, S> {
    /// The topic and the value, or `None` if nothing is there yet. The host writes to `out` only now.
    fn try_fetch<'b>(&self, out: &mut Out<'b>) -> Result<Option<(Value<'b>, Value<'b>)>> {
        let setup = self.task.setup();
        let mut topic = RawValue::NULL;
        // SAFETY: this is the callback's context.
        let status =
            unsafe { (setup.calls()?.fetch)(setup.raw, self.id, &mut topic, out.as_raw()) };
        if status == ErrorKind::Waiting as i32 {
            return Ok(None);
        }
        // SAFETY: the host leaves a topic that lies in the buffer.
        check(status).map(|()| Some((unsafe { Value::from_raw(topic) }, out.value())))
    }

    async fn wait(&self) -> Result {
        pin!(Waiting::new(self.task)).as_ref().expect(self.id).await
    }

    async fn fetch<'b>(&mut self, mut out: Out<'b>) -> Result<(Value<'b>, Value<'b>)> {
        loop {
            match self.try_fetch(&mut out)? {
                Some(fetched) => return Ok(fetched),
                None => self.wait().await?,
            }
        }
    }
}

impl<S> Drop for Receiver<'_, S> {
    fn drop(&mut self) {
        self.task.setup().cancel(Subscription(self.id));
    }
}

/// A call that is under way. Dropping it cancels the call.
pub struct Started<'t, S>(Receiver<'t, S>);

impl<S> Started<'_, S> {
    /// Waits for the outcome. Text and array results are written to `buffer`.
    ///
    /// # Errors
    /// The function's own failure, or `Cancelled` if its module or object stopped first.
    /// `BufferTooSmall` if the result does not fit `buffer`, and `Full` if the host had no room to
    /// keep it.
    pub async fn finish(mut self, buffer: &mut [u8]) -> Result<Value<'_>> {
        Ok(self.0.fetch(Out::new(buffer)).await?.1)
    }

    /// The result, or `None` if [`Started::wait`] must come first.
    pub(crate) fn try_finish<'b>(&self, out: &mut Out<'b>) -> Result<Option<Value<'b>>> {
        Ok(self.0.try_fetch(out)?.map(|(_, value)| value))
    }

    pub(crate) async fn wait(&self) -> Result {
        self.0.wait().await
    }

    pub(crate) async fn finish_into(mut self, out: Out<'_>) -> Result<Value<'_>> {
        Ok(self.0.fetch(out).await?.1)
    }
}

/// The events on some topics, which wait here until they are read. Dropping it unsubscribes.
pub struct Events<'t, S>(Receiver<'t, S>);

impl<S> Events<'_, S> {
    /// Waits for the next event, and writes its topic and value to `buffer`.
    ///
    /// Up to [`MAX_QUEUED_EVENTS`](crate::MAX_QUEUED_EVENTS) wait, or more if a backend keeps them.
    /// Later ones are lost.
    ///
    /// # Errors
    /// After the last event that waited, one call fails with `Full` and says how many were lost.
    /// `BufferTooSmall` if the event does not fit `buffer`, which loses that event.
    pub async fn next<'b>(&mut self, buffer: &'b mut [u8]) -> Result<(&'b str, Value<'b>)> {
        let (topic, value) = self.0.fetch(Out::new(buffer)).await?;
        Ok((topic.as_str().unwrap_or(""), value))
    }
}

impl<S> Task<S> {
    /// Calls `module.function` or `instance.method`, deferred or not, and waits for its outcome.
    ///
    /// # Errors
    /// Those of `Task::start` and of `Started::finish`.
    pub async fn call<'b>(
        &self,
        name: &str,
        args: &[Value<'_>],
        buffer: &'b mut [u8],
    ) -> Result<Value<'b>> {
        self.start(name, args)?.finish(buffer).await
    }

    /// Like [`Task::call`], for a method of an object.
    ///
    /// # Errors
    /// `Stale` if the object has ended. Otherwise as for [`Task::call`].
    pub async fn call_method<'b>(
        &self,
        object: Handle,
        name: &str,
        args: &[Value<'_>],
        buffer: &'b mut [u8],
    ) -> Result<Value<'b>> {
        self.start_on(object.bits(), name, args)?
            .finish(buffer)
            .await
    }

    /// Starts a call now, so that several can be under way at once. The arguments are copied.
    ///
    /// # Errors
    /// `NotFound` for an unknown name, `Arguments` if `args` do not fit the signature, or the
    /// reason why the module does not run. `Busy` if the function is deferred and its module is
    /// about to stop, `Full` if there is no room for another pending call, and `Unsupported` if the
    /// host leaves deferred calls out. The function has then not run.
    pub fn start(&self, name: &str, args: &[Value<'_>]) -> Result<Started<'_, S>> {
        self.start_on(0, name, args)
    }

    pub(crate) fn start_on(
        &self,
        object: u64,
        name: &str,
        args: &[Value<'_>],
    ) -> Result<Started<'_, S>> {
        let setup = self.setup();
        let name = name.as_bytes();
        let mut id = 0;
        let no_timeout = 0;
        // SAFETY: this is the callback's context, and each length is its slice's.
        check(unsafe {
            (setup.calls()?.start)(
                setup.raw,
                object,
                name.as_ptr(),
                len(name),
                args.as_ptr().cast(),
                len(args),
                no_timeout,
                &mut id,
            )
        })?;
        Ok(Started(Receiver { task: self, id }))
    }

    /// Subscribes to a topic, or with a final `*` to all that start so.
    ///
    /// # Errors
    /// `Arguments` for a malformed pattern, `Full` if a table or the arena has no room, and
    /// `Unsupported` if the host leaves deferred calls out.
    pub fn events(&self, pattern: &str) -> Result<Events<'_, S>> {
        let setup = self.setup();
        let pattern = pattern.as_bytes();
        let mut id = 0;
        // SAFETY: this is the callback's context, and the length is the pattern's.
        check(unsafe {
            (setup.calls()?.inbox)(setup.raw, pattern.as_ptr(), len(pattern), &mut id)
        })?;
        Ok(Events(Receiver { task: self, id }))
    }
}
