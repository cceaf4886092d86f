//! The registry's implementation of [`Services`].
//!
//! Unsafe: follows a context to its frame and its thread.
#![allow(unsafe_code)]

use super::handlers::trampoline;
use crate::code::backend::Caller;
use crate::code::reaction::{Callback, Reaction};
use crate::code::services::{JobKind, JobListener, Request, Services, Status};
use crate::declare::abi::{self, RawContext, RawObject, RawReply, RawValue, RawWake};
use crate::declare::out::Out;
use crate::declare::value::Value;
use crate::doorbell::Doorbell;
use crate::engine::run::callee::Callee;
use crate::engine::run::defer::{self, Terms};
use crate::engine::run::gate::Frame;
use crate::engine::run::listen::{self, ListenFor};
use crate::engine::run::thread::Thread;
use crate::engine::run::{call, complete, lookup, overrides, services, settle};
use crate::error::{Error, ErrorKind};
use crate::fault::Outcome;
use crate::linked;
use crate::mailbox::{self, Alarm, Mailbox};
use crate::text::Lossy;
use core::cell::Cell;
use core::ffi::c_void;
use core::ptr::null;

impl Caller {
    pub(super) fn frame(&self) -> &Frame {
        // SAFETY: the promise made to `Caller::new`.
        unsafe { Frame::of(self.context()) }
    }

    pub(super) fn thread(&self) -> &Thread {
        // SAFETY: a frame's gate is the first field of its thread, which outlives the frame.
        unsafe { &*self.frame().thread_address().cast() }
    }

    /// Lends `work` the caller of another frame of this thread.
    pub(super) fn in_frame<T>(&self, frame: &Frame, work: impl FnOnce(&Self) -> T) -> T {
        // SAFETY: `frame` outlives the loan, and the gate is busy while `self` is in use.
        work(&unsafe { Self::new(core::ptr::from_ref(frame).cast()) })
    }

    /// Leaves a failure's message with the thread.
    #[inline(always)]
    fn status<T>(&self, outcome: Outcome<'_, T>) -> Status<T> {
        outcome.map_err(|fault| self.thread().message().status(Err(fault)))
    }

    fn listen(&self, listener: Callback, wanted: ListenFor<'_>) -> Status<u64> {
        let reaction = Reaction::Module(listener);
        self.status(listen::add(
            self.thread(),
            Some(self.frame()),
            reaction,
            wanted,
        ))
    }
}

unsafe extern "C" fn ring(bell: *const c_void, token: u64) {
    // SAFETY: `wake` paired this function with a `&'static Doorbell`.
    unsafe { &*bell.cast::<Doorbell>() }.ring(token);
}

impl Services for Caller {
    unsafe fn from_context(context: *const RawContext) -> Self {
        // SAFETY: the gate gives a callback its frame, and is busy while the callback runs.
        unsafe { Self::new(context) }
    }

    #[inline(always)]
    fn serve<'a>(
        &'a self,
        request: Request<'_>,
        listener: Option<Callback>,
        out: &mut Out<'a>,
    ) -> Status<Value<'a>> {
        let answer = services::serve(self.thread(), self.frame(), request, listener, out);
        self.status(answer)?.ok_or(ErrorKind::Waiting as i32)
    }

    fn fail(&self, status: i32, message: &[u8]) {
        let error = Error::new(ErrorKind::Failed, format_args!("{}", Lossy(message)));
        self.thread().message().record(error.with_code(status));
    }

    fn last_error(&self) -> RawValue {
        self.thread()
            .message()
            .with_text(|text| Value::from(text).raw())
    }

    fn object(&self, handle: u64) -> Status<RawObject> {
        let object = self.status(self.thread().objects().get(handle))?;
        Ok(call::raw_object(self.thread(), object))
    }

    fn watch(&self, fd: i32, interest: u32, listener: Callback) -> Status<u64> {
        self.listen(listener, ListenFor::Watch { fd, interest })
    }

    fn wake(&self, listener: Callback) -> Status<(u64, RawWake)> {
        let taken = Cell::new((null(), 0));
        let take = |bell: &'static Doorbell, token| taken.set((core::ptr::from_ref(bell), token));
        let id = self.listen(listener, ListenFor::Wake(&take))?;
        let (bell, token) = taken.get();
        let handle = RawWake {
            token,
            bell: bell.cast(),
            ring: Some(ring),
        };
        Ok((id, handle))
    }

    fn begin_job(
        &self,
        kind: JobKind,
        (size, align): (u32, u32),
        listener: JobListener<'_>,
    ) -> Status<RawReply> {
        let thread = self.thread();
        self.status(listen::platform(thread))?;
        // First, since the platform is the host's code, and may come back in.
        let mailbox = settle::mailbox(thread);
        let terms = Terms {
            size,
            align,
            listener,
        };
        let (id, state) = self.status(match kind {
            JobKind::Deferred => defer::take_token(thread, self.frame(), terms),
            JobKind::Task => defer::spawn(thread, self.frame(), terms),
        })?;
        Ok(RawReply {
            id,
            state,
            alarm: Alarm::of(mailbox).as_raw(),
            mailbox: linked::DEFERRED
                .guard(mailbox)
                .map_or(null(), Mailbox::address),
            post: mailbox::post,
        })
    }

    fn resume(&self, id: u64, when: u32) {
        let Some(job) = complete::own(self.thread(), self.frame(), id) else {
            return;
        };
        if when & abi::RESUME_ON_ALARM != 0 {
            settle::hear_alarm(self.thread(), &job);
        }
        if when & abi::RESUME_NOW != 0 {
            settle::wake(self.thread(), &job);
        }
    }

    fn finish(&self, id: u64, status: i32, value: Value<'_>) -> Status {
        self.status(lookup::on_main(self.thread()))?;
        if let Some(job) = complete::own(self.thread(), self.frame(), id) {
            complete::reply(self.thread(), &job, status, value);
        }
        Ok(())
    }

    fn install(&self, target: &str, name: &str) -> Status {
        let installed = overrides::install(self.thread(), self.frame(), (target, name), trampoline);
        self.status(installed)
    }

    fn call_next(&self, args: &[Value<'_>], out: &mut Out<'_>) -> Status {
        let thread = self.thread();
        self.status(thread.nested(&mut || {
            if let Some((_, function)) = overrides::beneath(thread, self.frame()) {
                services::check_apart(thread, Callee::Function(function), args, &out.unused())?;
            }
            overrides::call_next(thread, self.frame(), args, out)
        }))
    }
}
