//! The registry's end. No lock is held while the registry runs, since it calls back into the queue.

use super::channel::{Call, Channel, Command, Progress, Reply, Request};
use super::inbox::Inbox;
use super::slot::lock;
use crate::callers::binding::judge;
use crate::callers::owned::lend;
use crate::callers::room::with_room;
use crate::declare::abi;
use crate::declare::descriptor::Descriptor;
use crate::declare::handle::Ticket;
use crate::declare::recipient::Recipient;
use crate::declare::topic::Subscriber;
use crate::declare::value::Value;
use crate::error;
use crate::error::{Error, ErrorKind};
use crate::fault::fault;
use crate::host::registry::Registry;
use crate::host::session::Session;
use crate::platform::Platform;
use crate::text::cut;
use alloc::collections::VecDeque;
use alloc::string::String;
use alloc::sync::{Arc, Weak};
use alloc::vec::Vec;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::collections::HashMap;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::sync::Mutex;

/// An object, or else the name of a module or instance.
type Owner = (Option<crate::declare::handle::Handle>, String);

fn owner(request: &Request) -> Owner {
    let name = request.object.map_or(cut(&request.name, b'.').0, |_| "");
    (request.object, name.to_ascii_lowercase())
}

/// The calls of one owner that take time.
#[derive(Default)]
struct Lane {
    started: usize,
    /// Those that the registry had no room for. They start as the others finish.
    waiting: VecDeque<Call>,
}

struct Started {
    owner: Owner,
    progress: Arc<Progress>,
    reply: Reply,
}

/// What the registry calls back.
struct Books {
    channel: Arc<Channel>,
    started: Mutex<HashMap<Ticket, Started>>,
    lanes: Mutex<HashMap<Owner, Lane>>,
    /// A lane with waiting calls has finished one.
    has_room: AtomicBool,
    inboxes: Mutex<Vec<Weak<Inbox>>>,
    is_subscribed: AtomicBool,
}

impl Recipient for Books {
    fn receive(&self, ticket: Ticket, outcome: Result<Value<'_>, &Error>) {
        let Some(call) = lock(&self.started).remove(&ticket) else {
            return;
        };
        let mut lanes = lock(&self.lanes);
        if let Some(lane) = lanes.get_mut(&call.owner) {
            lane.started -= 1;
            if !lane.waiting.is_empty() {
                self.has_room.store(true, Relaxed);
                self.channel.wake();
            } else if lane.started == 0 {
                lanes.remove(&call.owner);
            }
        }
        drop(lanes);
        (call.reply)(outcome);
    }

    fn takes_objects(&self, ticket: Ticket, _: Value<'_>) -> bool {
        let started = lock(&self.started);
        started
            .get(&ticket)
            .is_some_and(|call| !call.progress.is_given_up())
    }
}

impl Subscriber for Books {
    fn hear(&self, topic: &str, value: Value<'_>) {
        for inbox in self.open_inboxes() {
            inbox.offer(topic, value);
        }
    }
}

/// Runs `work` in a request, unless the host has one open.
fn in_request<T>(
    session: &Session<'_>,
    work: impl FnOnce() -> Result<T, Error>,
) -> Result<T, Error> {
    match session.in_request() {
        true => work(),
        false => session.request(|_| work()),
    }
}

/// Checks what a generated caller expects. Gives whether the result needs a buffer.
fn look_up(session: &Session<'_>, request: &Request) -> Result<bool, Error> {
    let signature = match request.object {
        Some(object) => session.method_signature(object, &request.name),
        None => session.signature(&request.name),
    }?;
    if let Some(expected) = request.expected {
        judge(&request.name, expected, signature)?;
    }
    Ok(signature.result().needs_buffer())
}

fn call_now(session: &Session<'_>, Call { request, reply, .. }: Call) {
    let needs_buffer = match look_up(session, &request) {
        Ok(needs_buffer) => needs_buffer,
        Err(error) => return reply(Err(&error)),
    };
    with_room(needs_buffer, |out| {
        let call = |args: &[Value<'_>]| match request.object {
            Some(object) => session.call_method_into(object, &request.name, args, out),
            None => session.call_function_into(session.function(&request.name)?, args, out),
        };
        // The result's descriptors last only until the next call, which a hook at the request's end may make.
        let mut reply = Some(reply);
        let outcome = in_request(session, || {
            let result = lend(&request.args, call)?;
            reply.take().into_iter().for_each(|reply| reply(Ok(result)));
            result.each_descriptor(&mut Descriptor::release);
            Ok(())
        });
        if let (Err(error), Some(reply)) = (outcome, reply) {
            reply(Err(&error));
        }
    });
}

fn cancel(Call { request, reply, .. }: Call) {
    reply(Err(&fault!(CancelledByCaller, request.name.as_str()).into()));
}

impl Books {
    fn open_inboxes(&self) -> Vec<Arc<Inbox>> {
        let mut inboxes = lock(&self.inboxes);
        inboxes.retain(|inbox| inbox.strong_count() > 0);
        inboxes.iter().filter_map(Weak::upgrade).collect()
    }

    fn subscribe<'a>(&'a self, session: &Session<'a>, inbox: Weak<Inbox>) -> Result<(), Error> {
        if !self.is_subscribed.load(Relaxed) {
            session.subscribe("*", self)?;
            self.is_subscribed.store(true, Relaxed);
        }
        let mut inboxes = lock(&self.inboxes);
        inboxes.retain(|inbox| inbox.strong_count() > 0);
        inboxes.push(inbox);
        Ok(())
    }

    fn call<'a>(&'a self, session: &Session<'a>, call: Call) {
        let Request { object, name, .. } = &call.request;
        if call.progress.is_given_up() {
            return cancel(call);
        } else if !session.may_wait(*object, name).unwrap_or(false) {
            return call_now(session, call);
        }
        let owner = owner(&call.request);
        let mut lanes = lock(&self.lanes);
        let waiting = &mut lanes.entry(owner.clone()).or_default().waiting;
        waiting.push_back(call);
        let is_next = waiting.len() == 1;
        drop(lanes);
        if is_next {
            self.start_waiting(session, &owner);
        }
    }

    /// Starts the calls of a lane, until the registry is full.
    fn start_waiting<'a>(&'a self, session: &Session<'a>, owner: &Owner) {
        while let Some(call) = self.with_lane(owner, |lane| lane.waiting.pop_front()) {
            if call.progress.is_given_up() {
                cancel(call);
                continue;
            }
            let request = &call.request;
            let start = |args: &[Value<'_>]| match request.object {
                Some(object) => session.start_method(object, &request.name, args, None, self),
                None => session.start_call(&request.name, args, None, self),
            };
            let ticket = look_up(session, request)
                .and_then(|_| in_request(session, || lend(&request.args, start)));
            let will_have_room = self.with_lane(owner, |lane| lane.started > 0);
            match ticket {
                Ok(ticket) => self.keep(ticket, owner, call),
                Err(error) if error.kind() == ErrorKind::Full && will_have_room => {
                    return self.with_lane(owner, |lane| lane.waiting.push_front(call));
                }
                Err(error) => (call.reply)(Err(&error)),
            }
        }
        if self.with_lane(owner, |lane| lane.started == 0) {
            lock(&self.lanes).remove(owner);
        }
    }

    fn with_lane<T>(&self, owner: &Owner, work: impl FnOnce(&mut Lane) -> T) -> T {
        work(lock(&self.lanes).entry(owner.clone()).or_default())
    }

    fn keep(&self, ticket: Ticket, owner: &Owner, call: Call) {
        self.with_lane(owner, |lane| lane.started += 1);
        call.progress.ticket.get_or_init(|| ticket);
        let started = Started {
            owner: owner.clone(),
            progress: call.progress,
            reply: call.reply,
        };
        lock(&self.started).insert(ticket, started);
    }

    /// Ends the waiting calls that were given up, and starts those that now have room.
    fn tend_lanes<'a>(&'a self, session: &Session<'a>, has_cancelled: bool) {
        let owners: Vec<Owner> = lock(&self.lanes).keys().cloned().collect();
        for owner in &owners {
            let given_up = self.with_lane(owner, |lane| {
                let mut given_up = VecDeque::new();
                if has_cancelled {
                    let all = lane.waiting.drain(..);
                    (given_up, lane.waiting) = all.partition(|call| call.progress.is_given_up());
                }
                given_up
            });
            given_up.into_iter().for_each(cancel);
            self.start_waiting(session, owner);
        }
    }
}

/// The registry's end of a [`SendHandle`](crate::SendHandle). It serves one registry, and is made
/// before it, since the registry borrows it.
///
/// Poll its descriptor for reading beside the platform's, and call [`HandleQueue::dispatch`] when that
/// is ready. A thread that has no loop of its own calls [`HandleQueue::serve`].
pub struct HandleQueue(Books);

impl HandleQueue {
    pub(super) fn new(channel: Arc<Channel>) -> Self {
        Self(Books {
            channel,
            started: Mutex::default(),
            lanes: Mutex::default(),
            has_room: AtomicBool::new(false),
            inboxes: Mutex::default(),
            is_subscribed: AtomicBool::new(false),
        })
    }

    /// Does what the handles have sent so far. A plain function runs now, and any other is started.
    pub fn dispatch<'a>(&'a self, registry: &mut Registry<'a>) {
        let books = &self.0;
        let mut has_cancelled = false;
        for command in books.channel.take() {
            match command {
                Command::Call(call) => books.call(registry, call),
                Command::Cancel(progress) => match progress.ticket.get() {
                    Some(&ticket) => registry.cancel_call(ticket),
                    None => has_cancelled = true,
                },
                Command::Subscribe(inbox, reply) => reply(books.subscribe(registry, inbox)),
                Command::Run(work) => work(registry),
            }
        }
        if books.has_room.swap(false, Relaxed) || has_cancelled {
            books.tend_lanes(registry, has_cancelled);
        }
    }

    /// Runs the registry and this queue, until every handle, outcome and stream has been dropped.
    /// `platform` is the registry's.
    ///
    /// # Errors
    /// `Unsupported` if the platform cannot watch a descriptor or cannot sleep, and `Busy` inside a call.
    pub fn serve<'a>(
        &'a self,
        registry: &mut Registry<'a>,
        platform: &dyn Platform,
    ) -> Result<(), Error> {
        loop {
            self.dispatch(registry);
            if self.is_finished() {
                return Ok(());
            }
            // Only for this sleep: a reload that waits for calls sleeps too, and reads no commands.
            platform.watch(self.as_raw_fd(), abi::READABLE, u64::MAX)?;
            let has_slept = platform.wait(registry.timeout());
            platform.unwatch(self.as_raw_fd());
            if !has_slept {
                return Err(error!(Unsupported, "this host's platform cannot wait"));
            }
            registry.dispatch()?;
            registry.tend()?;
        }
    }

    /// Whether nothing more can come: every handle, outcome and stream has been dropped, or the queue is closed.
    pub fn is_finished(&self) -> bool {
        self.0.channel.is_finished()
    }

    /// Fails all that waits, and all that is sent from now on, with `ErrorKind::NotRunning`. Dropping the
    /// queue does the same. To let pending calls finish, stop the registry first.
    pub fn close(&self) {
        let books = &self.0;
        books.channel.close();
        let started = core::mem::take(&mut *lock(&books.started));
        let lanes = core::mem::take(&mut *lock(&books.lanes));
        drop((started, lanes));
        books.open_inboxes().iter().for_each(|inbox| inbox.close());
    }
}

impl Drop for HandleQueue {
    fn drop(&mut self) {
        self.close();
    }
}

impl AsFd for HandleQueue {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.channel.fd()
    }
}

impl AsRawFd for HandleQueue {
    fn as_raw_fd(&self) -> RawFd {
        self.as_fd().as_raw_fd()
    }
}
