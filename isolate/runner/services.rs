//! The add-on's services. Most are passed on to the host.

use crate::executor::Frame;
use crate::heap::Block;
use crate::inbox::Inbox;
use crate::listeners::{ALARM, FIRST_OWN_ID, Job, Role, Slot};
use crate::socket;
use crate::state::Failure;
use core::cell::Cell;
use core::ffi::c_void;
use core::ptr::null;
use modreg::__backend::{Callback, JobKind, JobListener, Out, Request, Services, Status, loans};
use modreg::abi::{self, RawContext, RawObject, RawReply, RawValue, RawWake};
use modreg::{Error, ErrorKind, Platform, Value, error};
use modreg_linux::sys::clock;
use modreg_wire::{FromHost, Outcome, Source, ToHost};

const MAX_LOG: usize = 64 << 10;
const MAX_FAILURE: usize = 1 << 10;

/// The callback that asks for a service.
pub struct Caller(&'static Frame<'static>);

impl Caller {
    fn refuse(&self, error: Error) -> i32 {
        self.0.runner.fail(&error)
    }

    /// Has the host serve a request.
    fn forward<'a>(
        &'a self,
        request: Request<'_>,
        has_listener: bool,
        out: &mut Out<'a>,
    ) -> Status<Value<'a>> {
        let Self(frame) = self;
        // A callback that runs meanwhile must not change the message that this one is about to return.
        let earlier = frame.runner.failure.take();
        let reply = frame.runner.ask(&ToHost::Request {
            request,
            owner: frame.owner,
            has_listener,
            capacity: out.room(),
        });
        frame.runner.failure.replace(earlier);
        let reply = reply.map_err(|error| self.refuse(error))?;
        if let Some(lack) = &reply.lack {
            return Err(self.refuse((**lack).clone()));
        }
        let FromHost::Reply {
            outcome,
            result,
            object,
        } = reply.message()
        else {
            unreachable!()
        };
        if outcome.status != 0 {
            out.reserve(outcome.needed as usize);
            if outcome.status != ErrorKind::Waiting as i32 {
                self.fail(outcome.status, outcome.value.as_bytes().unwrap_or(&[]));
            }
            return Err(outcome.status);
        }
        if let Some(object) = object {
            let view = frame.runner.objects.view(object);
            let view = view.ok_or(ErrorKind::Full as i32)?;
            frame.objects.borrow_mut().push(view);
        }
        let answer = match request {
            Request::Fetch { .. } => out.copy(outcome.value),
            _ if outcome.value.as_bytes().is_none() => out.copy(outcome.value),
            _ => {
                frame.replies.borrow_mut().push(reply.clone());
                // SAFETY: the frame keeps the reply, and outlasts this borrow of it.
                unsafe { Value::from_raw(outcome.value.raw()) }
            }
        };
        loans::hold_result(out, result).map_err(|error| self.refuse(error))?;
        Ok(answer)
    }

    /// Serves a request that concerns an inbox. `None` for any other.
    fn serve_inbox<'a>(
        &'a self,
        request: Request<'_>,
        listener: Option<Callback>,
        out: &mut Out<'a>,
    ) -> Option<Status<Value<'a>>> {
        let find = |id| self.0.runner.listeners.find(Source::Host, id);
        Some(match request {
            Request::Inbox { pattern } => {
                let id = self.forward(Request::Subscribe { pattern }, true, out);
                id.inspect(|id| {
                    let id = id.as_int().unwrap_or(0) as u64;
                    self.add(id, None, Role::Inbox(Inbox::new(pattern)));
                })
            }
            Request::Expect {
                id,
                will_fetch: true,
            } => {
                let slot = find(id).filter(|slot| slot.owner == self.0.owner)?;
                slot.inbox()?.waiter.set(listener);
                slot.check_inbox();
                Ok(Value::NULL)
            }
            Request::Fetch { id } => match find(id)?.inbox()?.fetch(out) {
                Ok(topic) => topic.ok_or(ErrorKind::Waiting as i32),
                Err(error) => Err(self.refuse(error)),
            },
            _ => return None,
        })
    }

    fn add(&self, id: u64, listener: Option<Callback>, role: Role) -> u64 {
        self.0.runner.listeners.add(Slot {
            id,
            owner: self.0.owner,
            listener,
            role,
            due: Cell::new(None),
        });
        id
    }
}

impl Services for Caller {
    unsafe fn from_context(context: *const RawContext) -> Self {
        // SAFETY: every context of the runner's is the start of a frame, which outlasts its callback.
        Self(unsafe { &*context.cast() })
    }

    fn serve<'a>(
        &'a self,
        mut request: Request<'_>,
        listener: Option<Callback>,
        out: &mut Out<'a>,
    ) -> Status<Value<'a>> {
        if let Some(answer) = self.serve_inbox(request, listener, out) {
            return answer;
        }
        let listeners = &self.0.runner.listeners;
        match &mut request {
            Request::Log { text, .. } => *text = &text[..text.len().min(MAX_LOG)],
            Request::Query { what } => match *what {
                abi::QUERY_NAME => return Ok(self.0.module.name.as_str().into()),
                abi::QUERY_NOW => return Ok((clock::monotonic() as i64).into()),
                _ => {}
            },
            &mut Request::Cancel { id } => {
                // A call that is cancelled still has its outcome, and a task is told by the host.
                listeners.remove_all(&|slot| {
                    slot.id == id && !matches!(slot.role, Role::Outcome | Role::Job(_))
                });
                if id >= FIRST_OWN_ID {
                    return Ok(Value::NULL);
                }
            }
            // First, since the host may refuse, and have notified the old listener before that.
            &mut Request::Expect { id, .. } => listeners.remove_all(&|slot| {
                slot.id == id && matches!(slot.role, Role::Outcome | Role::Fetch)
            }),
            _ => {}
        }
        let answer = self.forward(request, listener.is_some(), out)?;
        let new_id = answer.as_int().unwrap_or(0) as u64;
        let (id, role) = match request {
            _ if listener.is_none() => return Ok(answer),
            Request::Timer { period: 0, .. } => (new_id, Role::OneShotTimer),
            Request::Expect { id, will_fetch } if will_fetch => (id, Role::Fetch),
            Request::Expect { id, .. } => (id, Role::Outcome),
            _ => (new_id, Role::Repeating),
        };
        self.add(id, listener, role);
        Ok(answer)
    }

    fn fail(&self, status: i32, message: &[u8]) {
        let text = message[..message.len().min(MAX_FAILURE)].into();
        self.0.runner.failure.replace(Failure { status, text });
    }

    fn last_error(&self) -> RawValue {
        Value::from(&self.0.runner.failure.borrow().text[..]).raw()
    }

    fn object(&self, handle: u64) -> Status<RawObject> {
        let lent = self.0.objects.borrow();
        let view = lent.last().filter(|view| view.object.handle == handle);
        Ok(view.ok_or(ErrorKind::Stale as i32)?.raw())
    }

    fn watch(&self, fd: i32, interest: u32, listener: Callback) -> Status<u64> {
        let listeners = &self.0.runner.listeners;
        let id = listeners.new_id();
        let watched = listeners
            .reactor()
            .and_then(|it| it.watch(fd, interest, id));
        watched.map_err(|error| self.refuse(error))?;
        Ok(self.add(id, Some(listener), Role::Watch(fd)))
    }

    fn wake(&self, listener: Callback) -> Status<(u64, RawWake)> {
        let listeners = &self.0.runner.listeners;
        let (place, handle) = listeners.new_wake().map_err(|error| self.refuse(error))?;
        let id = self.add(listeners.new_id(), Some(listener), Role::Wake(place));
        Ok((id, handle))
    }

    fn begin_job(
        &self,
        kind: JobKind,
        layout: (u32, u32),
        listener: JobListener<'_>,
    ) -> Status<RawReply> {
        let misaligned = || self.refuse(error!(Arguments, "state is aligned to a power of two"));
        let denied = || {
            self.refuse(error!(
                Denied,
                "only a handler that is declared deferred takes a reply token, and only once"
            ))
        };
        let block = Block::zeroed(layout).ok_or_else(misaligned)?;
        let (id, call) = match kind {
            JobKind::Deferred => {
                let call = self.0.deferrable.take().ok_or_else(denied)?;
                (call.job, Some(call))
            }
            JobKind::Task => {
                let id = self.forward(Request::Spawn, true, &mut Out::new(&mut []))?;
                (id.as_int().unwrap_or(0) as u64, None)
            }
        };
        let state = block.address();
        self.add(id, listener(state), Role::Job(Job::new(block, call)));
        Ok(RawReply {
            id,
            state,
            alarm: &ALARM,
            mailbox: null(),
            post,
        })
    }

    fn resume(&self, id: u64, when: u32) {
        let listeners = &self.0.runner.listeners;
        if let Some(slot) = listeners.find(Source::Task, id)
            && let Some(job) = slot.job().filter(|job| !job.is_closed.get())
        {
            if when & abi::RESUME_NOW != 0 {
                slot.due.set(Some(abi::RESUMED));
            }
            if when & abi::RESUME_ON_ALARM != 0 {
                job.hears_alarm.set(listeners.reactor().is_ok());
            }
        }
    }

    fn finish(&self, id: u64, status: i32, value: Value<'_>) -> Status {
        let slot = self.0.runner.listeners.find(Source::Task, id);
        if let Some(job) = slot.as_deref().and_then(Slot::job) {
            job.is_closed.set(true);
        }
        reply(id, status, value);
        Ok(())
    }

    fn install(&self, target: &str, _: &str) -> Status {
        let error = error!(
            Unsupported,
            "may not override {target}, since it is isolated"
        );
        Err(self.refuse(error))
    }

    fn call_next(&self, _: &[Value<'_>], _: &mut Out<'_>) -> Status {
        Err(self.refuse(error!(Denied, "only an override has a function beneath it")))
    }
}

fn reply(id: u64, status: i32, value: Value<'_>) -> i32 {
    let outcome = Outcome {
        status,
        ..Outcome::of(value)
    };
    socket::send_finish(id, outcome)
}

/// `modreg_reply.post`, from any thread.
unsafe extern "C" fn post(_: *const c_void, id: u64, status: i32, value: *const RawValue) -> i32 {
    // SAFETY: `modreg.h` asks for a well-formed value.
    reply(id, status, unsafe { Value::from_raw(*value) })
}
