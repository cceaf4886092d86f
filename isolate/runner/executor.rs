//! Running the callbacks that the host sends, and asking it for services meanwhile.

use crate::heap::Block;
use crate::listeners::{Listeners, Role, Slot};
use crate::results::{OwnedResult, Results};
use crate::services::Caller;
use crate::socket::{self, Inbound};
use crate::state::{Call, Callbacks, Context, Current, Failure, Module, ObjectView, Objects};
use alloc::collections::VecDeque;
use alloc::rc::Rc;
use alloc::vec::Vec;
use core::cell::{Cell, OnceCell, RefCell};
use core::ptr::null;
use modreg::__backend::{ContextSnapshot, Invocation, Notification, Purpose, Thunks, loans};
use modreg::abi::{self, RawContext, RawEvent};
use modreg::{Error, ErrorKind, Value, error};
use modreg_isolate::MAX_RESULT;
use modreg_linux::sys::{self, Pages, process, streams};
use modreg_wire::{FromHost, MAX_MESSAGE, Mode, Outcome, Source, ToHost};

/// How many futures of one owner go on after a listener, before the host has its turn.
const ROUNDS: usize = 8;

pub struct Runner {
    callbacks: Callbacks,
    module: OnceCell<Module>,
    settings: Current,
    pub objects: Objects,
    pub listeners: Listeners,
    pub failure: RefCell<Failure>,
    /// Why the last `request_startup` failed, if it did.
    request_failure: RefCell<Option<Failure>>,
    buffer: RefCell<Pages<[u8; MAX_MESSAGE]>>,
    results: Results,
    /// What came while a callback was waiting for a service.
    backlog: RefCell<VecDeque<Rc<Inbound>>>,
    is_open: Cell<bool>,
    /// A `Ready` has yet to get its `Notify`.
    has_announced: Cell<bool>,
}

/// One running callback.
#[repr(C)]
pub struct Frame<'a> {
    /// First, so that the pointer which the callback gets leads back here.
    raw: RawContext,
    pub runner: &'a Runner,
    pub module: &'a Module,
    pub owner: u64,
    /// Until the handler has taken the reply token.
    pub deferrable: Cell<Option<Call>>,
    /// What services have lent the callback until it returns.
    pub objects: RefCell<Vec<ObjectView>>,
    pub replies: RefCell<Vec<Rc<Inbound>>>,
}

/// Serves the host until it hangs up, and gives the exit status.
pub fn run(callbacks: Callbacks, results: Results) -> i32 {
    streams::buffer_stdio_by_line();
    let Ok(buffer) = Pages::zeroed() else {
        return 1;
    };
    // The add-on's threads and exit handlers may use its state to the end.
    let runner = core::mem::ManuallyDrop::new(Runner {
        callbacks,
        module: OnceCell::new(),
        settings: Current::default(),
        objects: Objects::default(),
        listeners: Listeners::default(),
        failure: RefCell::default(),
        request_failure: RefCell::new(None),
        buffer: RefCell::new(buffer),
        results,
        backlog: RefCell::default(),
        is_open: Cell::new(false),
        has_announced: Cell::new(false),
    });
    while let Some(message) = runner.next() {
        if runner.handle(&message).is_none() {
            return 1;
        }
        loans::close_all();
    }
    0
}

impl Runner {
    /// Makes this the last failure, and gives its status.
    pub fn fail(&self, error: &Error) -> i32 {
        self.failure.replace(Failure::of(error));
        error.code()
    }

    fn receive(&self) -> Option<Rc<Inbound>> {
        socket::receive(&mut **self.buffer.borrow_mut())
    }

    /// The next message. Meanwhile it tells the host of the runner's own listeners, one at a time.
    fn next(&self) -> Option<Rc<Inbound>> {
        let may_announce = || self.is_open.get() && !self.has_announced.get();
        loop {
            if may_announce() {
                self.listeners.refresh();
                if let Some(slot) = self.listeners.next_due(&|_| true) {
                    let ready = ToHost::Ready {
                        source: slot.source(),
                        id: slot.id,
                        owner: slot.owner,
                    };
                    socket::send(&ready).ok()?;
                    self.has_announced.set(true);
                }
            }
            if let Some(message) = self.backlog.borrow_mut().pop_front() {
                return Some(message);
            }
            let own = self.listeners.fd().filter(|_| may_announce());
            if own.is_none_or(|own| sys::wait([socket::fd(), own], None)[0]) {
                return self.receive();
            }
        }
    }

    /// Sends a request, runs what the host nests in it, and gives the `Reply`.
    pub fn ask(&self, request: &ToHost<'_>) -> Result<Rc<Inbound>, Error> {
        socket::send(request)?;
        loop {
            // The add-on is in the middle of a callback, so its exit handlers must not run.
            let inbound = self.receive().unwrap_or_else(|| process::exit_at_once(1));
            match inbound.message() {
                FromHost::Reply { .. } => return Ok(inbound),
                FromHost::Enter { mode, .. } | FromHost::Notify { mode, .. } if mode.is_nested => {
                    self.handle(&inbound)
                        .unwrap_or_else(|| process::exit_at_once(1))
                }
                _ => self.backlog.borrow_mut().push_back(inbound),
            }
        }
    }

    /// `None` if the process cannot go on.
    fn handle(&self, inbound: &Rc<Inbound>) -> Option<()> {
        match inbound.message() {
            FromHost::Begin {
                name,
                shared,
                local,
            } => {
                let module = Module {
                    name: name.into(),
                    shared: Block::zeroed(shared)?,
                    local: Block::zeroed(local)?,
                };
                self.module.set(module).ok()?;
            }
            FromHost::Enter { .. } if inbound.lack.is_some() => {
                socket::send_done(Outcome::failure(inbound.lack.as_ref()?), false)
            }
            FromHost::Open => self.is_open.set(true),
            FromHost::Enter {
                mode,
                context,
                invocation,
                job,
            } => {
                let call = Call {
                    job,
                    result: invocation.result,
                    _message: inbound.clone(),
                };
                self.enter(mode, &self.context(context)?, &invocation, call)?;
            }
            FromHost::Notify {
                mode,
                context,
                source,
                notification,
            } => self.notify(mode, &self.context(context)?, source, notification, inbound),
            FromHost::Sync => socket::send_done(Outcome::NOTHING, false),
            FromHost::ObjectEnded { handle } => {
                self.listeners.remove_all(&|slot| slot.owner == handle);
                self.objects.forget(handle);
            }
            FromHost::JobEnded { id } => self.listeners.remove(Source::Task, id),
            FromHost::Reply { .. } => return None,
        }
        Some(())
    }

    fn context(&self, sent: ContextSnapshot<'_>) -> Option<Context> {
        Some(Context {
            flags: sent.flags,
            settings: self.settings.update(sent.settings),
            object: match sent.object {
                Some(object) => Some(self.objects.view(object)?),
                None => None,
            },
        })
    }

    fn in_frame<T>(
        &self,
        context: &Context,
        deferrable: Option<Call>,
        work: impl FnOnce(*const RawContext) -> T,
    ) -> Option<T> {
        let module = self.module.get()?;
        let object = context.object.as_ref().map(ObjectView::raw);
        let frame = Frame {
            raw: RawContext {
                host: const { &Thunks::<Caller>::ALL },
                shared: module.shared.address().into(),
                local: module.local.address().into(),
                settings: context.settings.address().into(),
                object: object.as_ref().map_or(null(), core::ptr::from_ref),
                flags: context.flags.into(),
            },
            runner: self,
            module,
            owner: context.owner(),
            deferrable: Cell::new(deferrable),
            objects: RefCell::default(),
            replies: RefCell::default(),
        };
        Some(work((&raw const frame).cast()))
    }

    /// The earlier failure that keeps a callback from running, if there is one. The host sent the
    /// callback before it could know of that.
    fn obstacle(&self, mode: Mode, context: &Context) -> Option<Failure> {
        let object = context.object.as_ref();
        if object.is_some_and(|view| view.object.is_broken.get()) {
            let error = error!(NotRunning, "the instance could not be started again");
            return Some(Failure::of(&error));
        }
        mode.in_request
            .then(|| self.request_failure.borrow().clone())?
    }

    fn enter(
        &self,
        mode: Mode,
        context: &Context,
        invocation: &Invocation<'_>,
        call: Call,
    ) -> Option<()> {
        let purpose = invocation.purpose;
        if let Some(obstacle) = self.obstacle(mode, context) {
            // A closing hook is skipped in silence, since what it closes was never opened.
            let status = match purpose {
                Purpose::CloseRequest { .. } | Purpose::Drain | Purpose::Destroy => 0,
                _ => obstacle.status,
            };
            socket::send_done(obstacle.outcome(status), false);
            return Some(());
        }
        let job = call.job;
        let args = invocation.args;
        let mut out = OwnedResult::new(&self.results, call.result, invocation.capacity);
        let status = self.in_frame(context, invocation.is_deferred.then_some(call), |raw| {
            // SAFETY: the host has checked the arguments against the note, which the entry agrees with.
            unsafe {
                match self.callbacks {
                    Callbacks::Handlers(all) => {
                        let handler = (*all.get(usize::from(invocation.callback))?)?;
                        let count = args.len() as u32;
                        Some(handler(raw, args.as_ptr().cast(), count, &mut out.raw))
                    }
                    Callbacks::ExtEntry(table) => {
                        table.call(invocation.callback.into()).map(|()| 0)
                    }
                }
            }
        })??;
        if purpose == Purpose::OpenRequest {
            let text = self.failure.borrow().text.clone();
            let failure = (status != 0).then_some(Failure { status, text });
            self.request_failure.replace(failure);
        }
        let token = self.listeners.find(Source::Task, job);
        match &token {
            Some(_) if status != 0 => self.listeners.remove(Source::Task, job),
            // So a future gets as far as its first wait while the request is open.
            Some(slot) => _ = self.fire_if_due(slot, context),
            None => {}
        }
        let is_pending = token.is_some() && status == 0;
        out.send(status, &self.failure.borrow(), |outcome| {
            socket::send_done(outcome, is_pending)
        });
        match &context.object {
            _ if status == 0 || !mode.is_replayed => {}
            Some(view) => view
                .object
                .is_broken
                .set(context.flags & abi::HAS_OBJECT == 0),
            None => process::exit_at_once(1),
        }
        Some(())
    }

    /// Runs a slot's listener, if it has one, and gives its status.
    fn fire(&self, slot: &Slot, context: &Context, mut event: RawEvent) -> Option<i32> {
        let (function, data) = slot.take_listener()?.parts();
        event.data = data;
        // SAFETY: the add-on gave this listener and its data, and has not taken them back.
        self.in_frame(context, None, |raw| unsafe { function(raw, &event) })
    }

    /// For one of the runner's own listeners. A job's outcome goes to the job, and any other's
    /// status is returned.
    fn fire_if_due(&self, slot: &Slot, context: &Context) -> Option<i32> {
        let mut event = RawEvent::new(slot.id, slot.due.take()?);
        let Some(job) = slot.job() else {
            return self.fire(slot, context, event);
        };
        let declared = job.call.as_ref().map_or(abi::NULL, |call| call.result);
        let mut out = OwnedResult::new(&self.results, declared, MAX_RESULT as u32);
        event.result = &raw mut out.raw;
        let status = (!job.is_closed.get()).then(|| self.fire(slot, context, event))??;
        if status != ErrorKind::Waiting as i32 {
            job.is_closed.set(true);
            out.send(status, &self.failure.borrow(), |outcome| {
                _ = socket::send_finish(slot.id, outcome)
            });
        }
        None
    }

    fn cancel_job(&self, slot: &Slot, context: &Context) -> Option<i32> {
        slot.job().filter(|job| !job.is_closed.replace(true))?;
        let status = self.fire(slot, context, RawEvent::new(slot.id, abi::CANCELLED))?;
        // A job that is busy keeps its memory until it replies.
        (status != ErrorKind::Busy as i32).then(|| {
            self.listeners.remove(Source::Task, slot.id);
            status
        })
    }

    /// Puts an event in its inbox. As in a host, the waiter does not run inside another callback.
    fn keep_event(
        &self,
        slot: &Slot,
        event: &Rc<Inbound>,
        mode: Mode,
        context: &Context,
    ) -> Option<i32> {
        if let Err(error) = slot.inbox()?.keep(event) {
            return Some(self.fail(&error));
        }
        slot.check_inbox();
        (!mode.is_nested).then(|| self.fire_if_due(slot, context))?
    }

    fn notify(
        &self,
        mode: Mode,
        context: &Context,
        source: Source,
        sent: Notification<'_>,
        message: &Rc<Inbound>,
    ) {
        let id = sent.id;
        if !matches!(source, Source::Host | Source::Cancellation) {
            self.has_announced.set(false);
            // A call that came first may have read what there was.
            self.listeners.refresh();
        }
        let may_run = !mode.is_orphaned && self.obstacle(mode, context).is_none();
        let status = self
            .listeners
            .find(source, id)
            .and_then(|slot| match source {
                _ if !may_run => {
                    slot.due.set(None);
                    if source == Source::Watch {
                        self.listeners.remove(source, id);
                    }
                    None
                }
                Source::Cancellation => self.cancel_job(&slot, context),
                Source::Host if slot.inbox().is_some() => {
                    self.keep_event(&slot, message, mode, context)
                }
                Source::Host if message.lack.is_some() && !matches!(slot.role, Role::Outcome) => {
                    Some(self.fail(message.lack.as_ref()?))
                }
                Source::Host => {
                    if matches!(slot.role, Role::Outcome | Role::Fetch | Role::OneShotTimer) {
                        self.listeners.remove(source, id);
                    }
                    let mut event = RawEvent::new(id, sent.ready);
                    event.status = sent.status;
                    event.topic = sent.topic.raw();
                    event.value = sent.value.raw();
                    if let Some(lack) = &message.lack {
                        event.status = lack.code();
                        event.value = Value::from(lack.message()).raw();
                    }
                    self.fire(&slot, context, event)
                }
                _ => self.fire_if_due(&slot, context),
            });
        let failure = self.failure.take();
        // The futures that the listener has woken need no journey to the host and back.
        if may_run && !mode.is_nested && source != Source::Cancellation {
            let is_woken = |slot: &Slot| slot.job().is_some() && slot.owner == context.owner();
            for slot in core::iter::from_fn(|| self.listeners.next_due(&is_woken)).take(ROUNDS) {
                self.fire_if_due(&slot, context);
            }
        }
        socket::send_done(failure.outcome(status.unwrap_or(0)), false);
    }
}
