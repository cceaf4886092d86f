//! Running the callbacks that the host sends, and asking it for services meanwhile.

use crate::heap::Block;
use crate::listeners::{Listeners, Role, Slot};
use crate::post::{self, Letter, Parcel};
use crate::state::{Call, Callbacks, Context, Current, Failure, Objects, View};
use alloc::collections::VecDeque;
use alloc::rc::Rc;
use alloc::vec::Vec;
use core::cell::{Cell, OnceCell, RefCell};
use core::ptr::{null, null_mut};
use modreg::abi::{self, Host, RawContext, RawEvent, RawResult, RawValue};
use modreg::{Error, ErrorKind, Value, error};
use modreg_isolate::MAX_MESSAGE;
use modreg_isolate::values::Reader;
use modreg_isolate::wire::{Ask, Cause, MAX_RESULT, Message, Order, Outcome, bits};
use modreg_linux::sys::{self, Pages, process};

/// How many futures of one owner go on after a listener, before the host has its turn.
const ROUNDS: usize = 8;

pub struct Module {
    pub name: Vec<u8>,
    shared: Block,
    local: Block,
}

pub struct Runner {
    callbacks: Callbacks,
    host: &'static Host,
    pub module: OnceCell<Module>,
    settings: Current,
    pub objects: Objects,
    pub listeners: Listeners,
    pub failure: RefCell<Failure>,
    /// Why the last `request_startup` failed, if it did.
    refusal: RefCell<Option<Failure>>,
    inbox: RefCell<Pages<[u8; MAX_MESSAGE]>>,
    /// What came while a callback was waiting for a service.
    backlog: RefCell<VecDeque<Letter>>,
    is_open: Cell<bool>,
    /// A hook is building the module or an instance after a restart. The host takes both for running.
    is_rebuilding: Cell<bool>,
    /// A `Ready` has yet to get its `Signal`.
    has_announced: Cell<bool>,
}

/// One running callback.
#[repr(C)]
pub struct Frame<'a> {
    /// First, so that the pointer which the callback gets leads back here.
    raw: RawContext,
    pub runner: &'a Runner,
    pub owner: u64,
    /// Until its handler has taken the reply token.
    pub deferrable: Cell<Option<Rc<Call>>>,
    /// What services have lent it until it returns.
    pub kept: RefCell<(Vec<View>, Vec<Rc<Parcel>>)>,
}

/// A result, with its buffer.
struct Out {
    raw: RawResult,
    declared: u32,
    _buffer: Option<Block>,
}

impl Out {
    fn new(declared: u32, capacity: u32) -> Self {
        let buffer = Block::unset((capacity, 8)).filter(|_| declared > abi::BOOL);
        let (start, capacity) = buffer.as_ref().map_or((null_mut(), 0), |buffer| {
            (buffer.address().cast(), capacity)
        });
        Self {
            raw: RawResult {
                value: RawValue::NULL,
                buffer: start,
                capacity,
                used: 0,
            },
            declared,
            _buffer: buffer,
        }
    }

    fn outcome<'a>(&'a self, status: i32, failure: &'a Failure) -> Outcome<'a> {
        let RawResult {
            mut value,
            capacity,
            used,
            ..
        } = self.raw;
        if used > capacity && (status == 0 || status == ErrorKind::BufferTooSmall as i32) {
            return Outcome {
                needed: used,
                ..Outcome::NOTHING
            };
        } else if status != 0 {
            return failure.behind(status);
        } else if self.declared == abi::NULL
            || self.declared <= abi::BOOL && value.kind == abi::NULL
        {
            // A handler need not tag a scalar.
            value.kind = self.declared;
        }
        // SAFETY: a callback that succeeds leaves a whole value, which lies in the buffer.
        Outcome::of(unsafe { Value::from_raw(value) })
    }
}

/// Serves the host until it hangs up.
pub fn run(callbacks: Callbacks, host: &'static Host) -> i32 {
    let Ok(inbox) = Pages::zeroed() else { return 1 };
    // The add-on's threads and exit handlers may use its state to the end.
    let runner = core::mem::ManuallyDrop::new(Runner {
        callbacks,
        host,
        module: OnceCell::new(),
        settings: Current::default(),
        objects: Objects::default(),
        listeners: Listeners::default(),
        failure: RefCell::default(),
        refusal: RefCell::new(None),
        inbox: RefCell::new(inbox),
        backlog: RefCell::default(),
        is_open: Cell::new(false),
        is_rebuilding: Cell::new(false),
        has_announced: Cell::new(false),
    });
    while let Some(letter) = runner.next() {
        if runner.obey(letter).is_none() {
            return 1;
        }
    }
    0
}

impl Runner {
    fn receive(&self) -> Option<Letter> {
        post::receive(&mut **self.inbox.borrow_mut())
    }

    /// The next letter. Meanwhile it tells the host of its own listeners, one at a time.
    fn next(&self) -> Option<Letter> {
        loop {
            let mut may_announce = self.is_open.get() && !self.has_announced.get();
            if may_announce {
                self.listeners.refresh();
                if let Some(slot) = self.listeners.next_due(&|_| true) {
                    post::send(&Message::Ready {
                        cause: slot.cause(),
                        id: slot.id,
                        object: slot.owner,
                    })
                    .ok()?;
                    self.has_announced.set(true);
                    may_announce = false;
                }
            }
            if let Some(letter) = self.backlog.borrow_mut().pop_front() {
                return Some(letter);
            } else if self
                .listeners
                .fd()
                .filter(|_| may_announce)
                .is_none_or(|own| sys::wait([post::fd(), own], None)[0])
            {
                return self.receive();
            }
        }
    }

    /// Gives the host's reply, and its status.
    pub fn ask(&self, ask: Ask<'_>) -> Result<(Outcome<'static>, Letter), Error> {
        post::send(&Message::Ask(ask))?;
        loop {
            // The add-on is in the middle of a callback, so its exit handlers must not run.
            let mut letter = self.receive().unwrap_or_else(|| process::exit_at_once(1));
            match letter.order {
                Order::Reply => {
                    return Ok((
                        Outcome::read(&mut letter.from).unwrap_or_else(|| process::exit_at_once(1)),
                        letter,
                    ));
                }
                Order::Enter | Order::Signal
                    if letter
                        .from
                        .peek_pair()
                        .is_some_and(|(bits, _)| bits & bits::NESTED != 0) =>
                {
                    _ = self.obey(letter)
                }
                _ => self.backlog.borrow_mut().push_back(letter),
            }
        }
    }

    /// `None` if the process cannot go on.
    fn obey(
        &self,
        Letter {
            order,
            mut from,
            parcel,
        }: Letter,
    ) -> Option<()> {
        match order {
            Order::Enter => return self.enter(&mut from, parcel),
            Order::Signal => return self.signal(&mut from),
            Order::Begin => {
                let module = Module {
                    name: from.text()?.into(),
                    shared: Block::zeroed(from.pair()?)?,
                    local: Block::zeroed(from.pair()?)?,
                };
                self.module.set(module).ok()?;
            }
            Order::Open => self.is_open.set(true),
            Order::Forget => {
                let handle = from.number()?;
                self.listeners.remove_all(&|slot| slot.owner == handle);
                self.objects.forget(handle);
            }
            Order::Over => self.listeners.remove(Cause::Job, from.number()?),
            Order::Setup | Order::Reply => return None,
        }
        Some(())
    }

    fn read_context(&self, from: &mut Reader<'_>) -> Option<Context> {
        Some(Context {
            flags: from.number()? as u32,
            settings: self.settings.update(from.text()?),
            object: self.objects.read(from)?,
        })
    }

    fn in_frame<T>(
        &self,
        context: &Context,
        work: impl FnOnce(&Frame<'_>, *const RawContext) -> T,
    ) -> Option<T> {
        let (module, object) = (self.module.get()?, context.object.as_ref().map(View::raw));
        let raw = RawContext {
            host: core::ptr::from_ref(self.host).cast(),
            shared: module.shared.address().into(),
            local: module.local.address().into(),
            settings: context.settings.address().into(),
            object: object.as_ref().map_or(null(), core::ptr::from_ref),
            flags: context.flags.into(),
        };
        let frame = Frame {
            raw,
            runner: self,
            owner: context.handle(),
            deferrable: Cell::new(None),
            kept: RefCell::default(),
        };
        Some(work(&frame, (&raw const frame).cast()))
    }

    /// Why a callback may not run, if it may not.
    fn obstacle(&self, bits: u32, context: &Context) -> Option<Failure> {
        if bits & bits::NESTED != 0 && self.is_rebuilding.get() {
            Some(Failure::of(&error!(NotRunning, "it is still starting")))
        } else if context
            .object
            .as_ref()
            .is_some_and(|view| view.0.is_broken.get())
        {
            Some(Failure::of(&error!(
                NotRunning,
                "the instance could not be started again"
            )))
        } else {
            self.refusal
                .borrow()
                .clone()
                .filter(|_| bits & bits::IN_REQUEST != 0)
        }
    }

    fn done(outcome: Outcome<'_>, is_pending: bool) -> Option<()> {
        post::send_outcome(outcome, &|outcome| Message::Done {
            outcome,
            is_pending,
        });
        Some(())
    }

    fn enter(&self, from: &mut Reader<'static>, parcel: Rc<Parcel>) -> Option<()> {
        let ((bits, callback), job, context) =
            (from.pair()?, from.number()?, self.read_context(from)?);
        let ((declared, capacity), mut args) = (from.pair()?, Vec::new());
        from.list(&mut |value| Some(()).inspect(|()| args.push(value.raw())))?;
        if let Some(obstacle) = self.obstacle(bits, &context) {
            return Self::done(
                if bits & bits::CLOSES != 0 {
                    Outcome::NOTHING
                } else {
                    obstacle.behind(obstacle.code)
                },
                false,
            );
        }
        let (call, mut out) = (
            Rc::new(Call {
                job,
                declared,
                args,
                _parcel: parcel,
            }),
            Out::new(declared, capacity),
        );
        let was_rebuilding = self
            .is_rebuilding
            .replace(bits & bits::REBUILDS != 0 && context.flags & abi::HAS_OBJECT == 0);
        let status = self.in_frame(&context, |frame, raw| {
            frame
                .deferrable
                .set((bits & bits::MAY_DEFER != 0).then(|| call.clone()));
            // SAFETY: the host has checked the arguments against the note, which the entry agrees with.
            unsafe {
                match self.callbacks {
                    Callbacks::Handlers(all) => {
                        all.get(callback as usize).copied().flatten().map(|run| {
                            run(
                                raw,
                                call.args.as_ptr(),
                                call.args.len() as u32,
                                &mut out.raw,
                            )
                        })
                    }
                    Callbacks::ExtEntry(table) => table.call(callback as usize).map(|()| 0),
                }
            }
        })??;
        self.is_rebuilding.set(was_rebuilding);
        if bits & bits::OPENS_REQUEST != 0 {
            self.refusal.replace((status != 0).then(|| Failure {
                code: status,
                ..self.failure.borrow().clone()
            }));
        }
        let token = self.listeners.find(Cause::Job, job);
        match &token {
            Some(_) if status != 0 => self.listeners.remove(Cause::Job, job),
            // So a future gets as far as its first wait while the request is open.
            Some(slot) => _ = self.fire_if_due(slot, &context),
            None => {}
        }
        Self::done(
            out.outcome(status, &self.failure.borrow()),
            token.is_some() && status == 0,
        );
        match (&context.object, status != 0 && bits & bits::REBUILDS != 0) {
            (None, true) => process::exit_at_once(1),
            (Some(view), true) => view.0.is_broken.set(context.flags & abi::HAS_OBJECT == 0),
            (_, false) => {}
        }
        Some(())
    }

    /// Runs a slot's listener with an event that `fill` completes.
    fn notify(
        &self,
        slot: &Slot,
        context: &Context,
        ready: u32,
        fill: &mut dyn FnMut(&mut RawEvent),
    ) -> Option<i32> {
        let listener = slot.listener?;
        let mut event = RawEvent::new(slot.id, ready);
        event.data = slot.data;
        fill(&mut event);
        // SAFETY: the add-on gave this listener and its data, and has not taken them back.
        self.in_frame(context, |_, raw| unsafe {
            listener(raw, (&raw const event).cast())
        })
    }

    /// For one of the process's own. A job's failure goes to its caller, and any other's is given back.
    fn fire_if_due(&self, slot: &Slot, context: &Context) -> Option<i32> {
        let ready = slot.due.take()?;
        let Some(job) = slot.job() else {
            return self.notify(slot, context, ready, &mut |_| ());
        };
        let mut out = Out::new(
            job.call.as_ref().map_or(abi::NULL, |call| call.declared),
            MAX_RESULT as u32,
        );
        let status = (!job.is_closed.get()).then(|| {
            self.notify(slot, context, ready, &mut |event| {
                event.result = &raw mut out.raw
            })
        })??;
        if status != ErrorKind::Waiting as i32 {
            job.is_closed.set(true);
            post::send_outcome(out.outcome(status, &self.failure.borrow()), &|outcome| {
                Message::Post {
                    id: slot.id,
                    outcome,
                }
            });
        }
        None
    }

    fn cancel_job(&self, slot: &Slot, context: &Context) -> Option<i32> {
        slot.job().filter(|job| !job.is_closed.replace(true))?;
        // Otherwise its memory stays until it replies.
        let status = self
            .notify(slot, context, abi::CANCELLED, &mut |_| ())
            .filter(|&status| status != ErrorKind::Busy as i32)?;
        self.listeners.remove(Cause::Job, slot.id);
        Some(status)
    }

    fn signal(&self, from: &mut Reader<'_>) -> Option<()> {
        let ((bits, cause), id, context) = (from.pair()?, from.number()?, self.read_context(from)?);
        let (cause, (ready, status), topic, value) = (
            Cause::of(cause)?,
            from.pair()?,
            from.value()?,
            from.value()?,
        );
        let is_own = !matches!(cause, Cause::Listener | Cause::Job);
        if is_own {
            self.has_announced.set(false);
            // A call that came first may have read what there was.
            self.listeners.refresh();
        }
        let may_run = bits & bits::ORPHANED == 0 && self.obstacle(bits, &context).is_none();
        let status = self.listeners.find(cause, id).and_then(|slot| match cause {
            _ if !may_run => {
                slot.due.set(None);
                (cause == Cause::Watch)
                    .then(|| self.listeners.remove(cause, id))
                    .and(None)
            }
            Cause::Job => self.cancel_job(&slot, &context),
            Cause::Listener => {
                if matches!(
                    slot.role,
                    Role::Outcome | Role::Fetch | Role::Timer { repeats: false }
                ) {
                    self.listeners.remove(cause, id);
                }
                self.notify(&slot, &context, ready, &mut |event| {
                    (event.topic, event.value, event.status) =
                        (topic.raw(), value.raw(), status as i32)
                })
            }
            _ => self.fire_if_due(&slot, &context),
        });
        let (status, failure) = (status.unwrap_or(0), self.failure.take());
        // The futures that it has woken need no journey to the host and back.
        let is_woken = |slot: &Slot| slot.job().is_some() && slot.owner == context.handle();
        let may_resume = may_run && bits & bits::NESTED == 0 && cause != Cause::Job;
        for slot in core::iter::from_fn(|| self.listeners.next_due(&is_woken)).take(if may_resume {
            ROUNDS
        } else {
            0
        }) {
            self.fire_if_due(&slot, &context);
        }
        Self::done(
            if status == 0 {
                Outcome::NOTHING
            } else {
                failure.behind(status)
            },
            false,
        )
    }
}
