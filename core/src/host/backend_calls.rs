//! What a backend can ask of the registry, beside the services that any module has.
#![allow(missing_docs)]

use crate::cause::Cause;
use crate::code::backend::{Answer, Caller, ContextSnapshot, Lifecycle, ObjectSnapshot};
use crate::code::reaction::Callback;
use crate::code::services::{Request, Services, Target};
use crate::declare::abi;
use crate::declare::note::{Note, StateOf};
use crate::declare::out::Out;
use crate::declare::value::Value;
use crate::engine::change::rebuild;
use crate::engine::run::callee::Callee;
use crate::engine::run::defer::{self, Terms};
use crate::engine::run::gate::Site;
use crate::engine::run::{call, complete, counting, objects, report, services};
use crate::engine::tables::config::Config;
use crate::engine::tables::job::Work;
use crate::engine::tables::listeners::Owner;
use crate::engine::tables::modules::Module;
use crate::engine::tables::objects::Object;
use crate::engine::tables::overlay::Holder;
use crate::error::{Error, ErrorKind};
use crate::fault::{Fault, Outcome};
use crate::memory::scratch::with_scratch;
use crate::text::Lossy;
use core::fmt::Display;

/// Whose a live object is.
pub enum ObjectRelation<'a> {
    /// Of one of the caller's classes, or held by the caller.
    Own,
    /// An instance of another module.
    Instance {
        module: &'a str,
        name: &'a str,
    },
    Foreign,
}

/// How much of each table the caller's module has taken, and how much there is.
pub struct Share {
    pub listeners: (usize, usize),
    pub objects: (usize, usize),
    pub jobs: usize,
    /// Of all modules together.
    pub arena: (usize, usize),
}

/// The failure behind a status that a backend's code gave, with its message if it has one.
pub fn failure(status: i32, message: Option<&[u8]>) -> Error {
    let status = abi::failure_status(status);
    let error = match message {
        Some(message) => crate::error!(Failed, "{}", Lossy(message)),
        None => crate::error!(Failed, "failed with code {status}"),
    };
    error.with_code(status)
}

/// The module and its context.
impl Caller {
    pub(super) fn module(&self) -> &Module {
        self.thread().modules().get(self.frame().module())
    }

    fn own_object(&self, handle: u64) -> Option<&Object> {
        let object = self.thread().objects().named_by(handle);
        object.filter(|object| object.module() == self.frame().module())
    }

    fn explain<T>(&self, outcome: Outcome<'_, T>) -> Result<T, Error> {
        outcome.map_err(|fault| self.thread().message().explain(fault))
    }

    pub fn name(&self) -> &str {
        self.module().name()
    }

    pub fn note(&self) -> Note<'_> {
        self.module().note()
    }

    pub fn config(&self) -> Config<'_> {
        self.thread().config()
    }

    /// Size and alignment of the shared state and of the local.
    pub fn states(&self) -> [(u32, u32); 2] {
        [StateOf::Shared, StateOf::Local].map(|which| self.module().note().state(which))
    }

    pub fn callback_name(&self, callback: u16) -> &str {
        let record = self.module().note().records().with_callback(callback);
        record.map_or("", |record| record.name())
    }

    /// The handle of the object that the callback runs for, or zero.
    pub fn object_handle(&self) -> u64 {
        self.frame().object()
    }

    pub fn is_instance(&self) -> bool {
        self.own_object(self.object_handle())
            .is_some_and(Object::is_instance)
    }

    /// Whether the module or object has finished starting, and has not begun to end.
    pub fn is_alive(&self) -> bool {
        let owner = Owner::new(self.frame().module(), self.object_handle());
        call::is_alive(self.thread(), owner)
    }

    pub fn has_deferred_calls(&self) -> bool {
        self.thread().deferred_part().is_some()
    }

    /// Whether another callback or the log waits for this one, and not just the host.
    pub fn is_nested(&self) -> bool {
        self.thread().is_nested()
    }

    pub fn in_request(&self) -> bool {
        self.thread().request().is_open()
    }

    /// Runs `work` for one of the module's own objects, or else for the module.
    pub fn on_behalf_of<T>(&self, handle: u64, work: impl FnOnce(&Self) -> T) -> T {
        let thread = self.thread();
        match self.own_object(handle) {
            Some(object) => call::in_object(thread, object, |frame| self.in_frame(frame, work)),
            None => self.in_frame(thread.context(self.module()), work),
        }
    }

    /// Runs `work` for another module of the same backend, if that is in the table.
    pub fn on_behalf_of_module(&self, name: &str, work: &mut dyn FnMut(&Self)) {
        if let Some(module) = self.thread().modules().find(name) {
            self.in_frame(self.thread().context(module), work);
        }
    }

    /// Shows the context to `look`, which must not call into the registry.
    pub fn with_context<T>(&self, look: impl FnOnce(ContextSnapshot<'_>) -> T) -> T {
        let flags = [abi::HAS_SHARED, abi::HAS_LOCAL, abi::HAS_OBJECT].into_iter();
        let flags = flags.filter(|&flag| self.frame().has(flag)).sum();
        let holder = Holder::new(self.frame().module(), 0);
        self.thread().overlay().with_values(holder, |changed| {
            self.with_object(self.object_handle(), |object| {
                look(ContextSnapshot {
                    flags,
                    settings: changed.unwrap_or(self.module().settings().get()),
                    object,
                })
            })
        })
    }

    /// The same for one of the module's own objects.
    pub fn with_object<T>(
        &self,
        handle: u64,
        look: impl FnOnce(Option<ObjectSnapshot<'_>>) -> T,
    ) -> T {
        let Some(object) = self.own_object(handle) else {
            return look(None);
        };
        let holder = Holder::new(object.module(), handle);
        self.thread().overlay().with_values(holder, |changed| {
            object.with_settings(|lasting| {
                look(Some(ObjectSnapshot {
                    handle,
                    state: self.module().note().state(StateOf::Class(object.class())),
                    name: object.name(),
                    settings: changed.unwrap_or(lasting),
                }))
            })
        })
    }
}

/// What a backend needs to judge a request.
impl Caller {
    pub fn relation_to(&self, handle: u64) -> ObjectRelation<'_> {
        let own = self.frame().module();
        match self.thread().objects().named_by(handle) {
            Some(object) if object.module() == own || object.holder() == own => ObjectRelation::Own,
            Some(object) if object.is_instance() => ObjectRelation::Instance {
                module: self.thread().modules().get(object.module()).name(),
                name: object.name(),
            },
            _ => ObjectRelation::Foreign,
        }
    }

    /// Shows `look` the name of the target's module, and the target's own full name.
    pub fn resolve<T>(
        &self,
        target: Target<'_>,
        look: impl FnOnce(&str, &str) -> T,
    ) -> Result<T, Error> {
        let thread = self.thread();
        let callee = self.explain(services::find(thread, target))?;
        let module = thread.modules().get(callee.module()).name();
        Ok(match callee {
            Callee::Function(function) => look(module, function.label().name()),
            Callee::Method(method) => look(module, objects::label(thread, method).as_str()),
        })
    }

    pub fn share(&self) -> Share {
        let thread = self.thread();
        let own = self.frame().module();
        let listeners = thread.tables().listeners();
        let listening = listeners.active().filter(|it| it.owner().module() == own);
        let held = thread.objects().all().filter(|it| it.holder() == own);
        let jobs = thread.tables().jobs().all();
        Share {
            listeners: (listening.count(), listeners.capacity()),
            objects: (held.count(), thread.objects().capacity()),
            jobs: jobs.filter(|job| job.client().module() == own).count(),
            arena: (thread.arena().used(), thread.arena().size()),
        }
    }
}

/// Requests, results and failures of the module's code.
impl Caller {
    /// Serves a request of the module's code. What that code has yet to rebuild is not running
    /// meanwhile.
    pub fn relay<'a>(
        &'a self,
        request: Request<'_>,
        listener: Option<Callback>,
        out: &mut Out<'a>,
    ) -> Result<Value<'a>, Error> {
        let _unbuilt = rebuild::Unbuilt::hide(self.thread(), self.module());
        self.serve_own(request, listener, out)
    }

    /// Serves a request of the backend itself.
    pub fn serve_own<'a>(
        &'a self,
        request: Request<'_>,
        listener: Option<Callback>,
        out: &mut Out<'a>,
    ) -> Result<Value<'a>, Error> {
        self.serve(request, listener, out)
            .map_err(|status| self.error(status))
    }

    /// Lends `work` a result of up to `capacity` bytes, for a request.
    pub fn with_result<T>(&self, capacity: usize, work: impl FnOnce(&mut Out<'_>) -> T) -> T {
        with_scratch(self.thread().arena(), capacity, work)
    }

    /// The failure behind the status of the last service.
    pub fn error(&self, status: i32) -> Error {
        match ErrorKind::of(status) {
            ErrorKind::Waiting => failure(status, Some(b"not yet")),
            kind => self
                .thread()
                .message()
                .explain(Fault::recorded(Cause::Quoted, kind)),
        }
    }

    /// Whether the call that is being entered was started, so that its caller does not wait.
    pub fn may_take_token(&self) -> bool {
        self.frame().may_defer()
    }

    /// Lets the call that is being entered finish later, if its caller can wait. Gives the job's id.
    /// `listener` hears when the job is cancelled.
    pub fn take_token(&self, listener: Callback) -> Result<Option<u64>, Error> {
        if !self.frame().may_defer() {
            return Ok(None);
        }
        let terms = Terms {
            size: 0,
            align: 1,
            listener: &|_| Some(listener),
        };
        let (id, _) = self.explain(defer::take_token(self.thread(), self.frame(), terms))?;
        Ok(Some(id))
    }

    /// Whether anyone still waits for one of the module's jobs.
    pub fn is_awaited(&self, id: u64) -> bool {
        complete::own(self.thread(), self.frame(), id).is_some_and(|job| job.is_open())
    }

    /// Ends one of the module's jobs. A result that did not fit was measured against `capacity`.
    pub fn finish_job(&self, id: u64, outcome: Result<Answer<'_>, Error>, capacity: u32) {
        let thread = self.thread();
        // The code can guess the id of a call that it has not been given yet.
        let job =
            complete::own(thread, self.frame(), id).filter(|job| job.work() != Work::Starting);
        match (job, outcome) {
            (Some(job), Err(error)) => {
                complete::reply(thread, &job, error.code(), error.message().into())
            }
            (Some(job), Ok(Answer { value, needed: 0 })) => complete::reply(thread, &job, 0, value),
            (Some(job), Ok(Answer { needed, .. })) => {
                complete::judge(thread, &job, 0, &mut Out::lacking(needed, capacity))
            }
            // Nobody takes the objects in this result, so they end.
            (None, Ok(late)) => objects::hand_over(thread, late.value, self.frame().module(), None),
            (None, Err(_)) => {}
        }
    }

    /// Logs an error in the registry's own name, within the module's limit.
    pub fn log_error(&self, text: &dyn Display) {
        report::log_error_of(self.thread(), self.frame().module(), text);
    }

    /// Tells the monitor of events that did not reach the module's code.
    pub fn count_lost_events(&self, count: u32) {
        counting::events_lost(self.thread(), self.frame().module(), count);
    }

    /// Logs the failure of a callback that nobody waits for.
    pub fn log_failure(&self, callback: &str, error: Error) {
        let thread = self.thread();
        let site = Site::new(callback, self.frame().module());
        let status = error.code();
        thread.message().record(error);
        report::log_failure(thread, site.owner(), call::failure(thread, site, status));
    }
}

/// Losing the module's state and building it again. `engine/change/rebuild.rs` has the rules.
impl Caller {
    /// Says that the code has ended, with all its state. Its pending calls fail with `cause`.
    pub fn abandon(&self, cause: &Error) {
        rebuild::abandon(self.thread(), self.module(), cause);
    }

    /// Enters the hooks that built the module and its instances once more. The backend must only
    /// queue them: it relays no request until this returns.
    pub fn replay(&self) -> Result<(), Error> {
        let replayed = |frame: &_| {
            self.in_frame(frame, |caller| {
                self.backend().lifecycle(caller, Lifecycle::Replayed)
            })
        };
        rebuild::replay(self.thread(), self.module(), &replayed)
    }

    /// The id of a subscription that outlived the code, which the new code takes over in place of a
    /// new one. So what the backend has kept for that id reaches it.
    pub fn resume_subscription(&self, pattern: &str) -> Option<u64> {
        let owner = Owner::new(self.frame().module(), self.object_handle());
        rebuild::resume_subscription(self.thread(), owner, pattern)
    }

    pub fn has_listener(&self, id: u64) -> bool {
        self.thread().tables().listeners().get(id).is_some()
    }

    /// Says that the replayed hooks have built this instance, or with zero the module.
    pub fn confirm_rebuilt(&self, handle: u64) {
        rebuild::end_lost_subscriptions(self.thread(), Owner::new(self.frame().module(), handle));
        match self.own_object(handle) {
            Some(object) => object.set_lost(false),
            None if handle == 0 => self.module().set_lost(false),
            None => {}
        }
    }

    /// Ends an instance whose replayed hook failed. It starts again when it is asked to.
    pub fn fail_instance(&self, handle: u64, cause: &Error) {
        if let Some(object) = self.own_object(handle) {
            rebuild::fail_instance(self.thread(), object, cause);
        }
    }
}
