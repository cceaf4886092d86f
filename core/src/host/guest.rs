//! What the proxy of an isolated add-on can do in its name: the services of `modreg.h`, in safe Rust.
//! Not part of the interface.
#![allow(missing_docs)]

use crate::code::reaction::{Callback, Reaction};
use crate::declare::abi;
use crate::declare::handle::{Function, Lifetime};
use crate::declare::note::StateOf;
use crate::declare::out::Out;
use crate::declare::value::{Item, Value};
use crate::engine::change::revival;
use crate::engine::run::callee::Callee;
use crate::engine::run::defer::{self, Client, Terms};
use crate::engine::run::gate::{Frame, Site};
use crate::engine::run::listen::{self, ListenFor};
use crate::engine::run::thread::Thread;
use crate::engine::run::{call, complete, dispatch, fetch, lookup, objects, report, services};
use crate::engine::tables::config::Config;
use crate::engine::tables::job::{Delivery, Work};
use crate::engine::tables::listeners::Owner;
use crate::engine::tables::modules::Module;
use crate::engine::tables::objects::Object;
use crate::engine::tables::overlay::Holder;
use crate::error::{Error, ErrorKind};
use crate::fault::{Outcome, fault};
use crate::log::Level;
use crate::text::Lossy;
use core::fmt::Display;

/// What a listener of a proxy's is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ear {
    /// The proxy's own descriptor, and its own timer.
    Channel,
    Clock,
    /// One that the add-on asked for.
    Listener,
    Job,
}

/// A result. If it did not fit, it is null and `needed` is its size.
#[derive(Clone, Copy)]
pub struct Answer<'a> {
    pub value: Value<'a>,
    pub needed: u32,
}

/// An object as its module sees it.
pub struct ObjectView<'a> {
    pub handle: u64,
    /// Size and alignment.
    pub state: (u32, u32),
    pub name: &'a str,
    pub settings: &'a [Value<'a>],
}

/// Whose a live object is.
pub enum Tie<'a> {
    /// Of one of the module's classes, or held by it.
    Own,
    /// Another module's instance: its module's name and its own.
    Instance(&'a str, &'a str),
    Foreign,
}

#[derive(Clone, Copy)]
pub enum Target<'a> {
    Named(&'a str),
    Bound(u64),
    Method(u64, &'a str),
}

/// A function or method that has been found.
#[derive(Clone, Copy)]
pub struct Found<'a>(Callee<'a>);

/// How much of each table the module has taken, and how much there is.
pub struct Share {
    pub listeners: (usize, usize),
    pub objects: (usize, usize),
    pub jobs: usize,
    /// Of all modules together.
    pub arena: (usize, usize),
}

/// The context of one callback of a proxy.
#[derive(Clone, Copy)]
pub struct Guest<'a> {
    pub(super) thread: &'a Thread,
    pub(super) frame: &'a Frame,
    pub(super) ear: fn(Ear) -> Callback,
}

/// Looking around.
impl<'a> Guest<'a> {
    pub(super) fn module(self) -> &'a Module {
        self.thread.modules().get(self.frame.module())
    }

    fn word<T>(self, outcome: Outcome<'_, T>) -> Result<T, Error> {
        outcome.map_err(|fault| self.thread.message().explain(fault))
    }

    pub fn name(self) -> &'a str {
        self.module().name()
    }

    pub fn config(self) -> Config<'a> {
        self.thread.config()
    }

    /// Whether `module` is this one, or one that it declares to use.
    pub fn depends_on(self, module: &str) -> bool {
        let is_it = |name: &str| {
            self.thread
                .modules()
                .find(name)
                .is_some_and(|other| other.name() == module)
        };
        let mut needs = self
            .module()
            .image()
            .dependencies()
            .filter(|need| need.relation != crate::Relation::Conflicts);
        self.name() == module || needs.any(|need| is_it(need.name))
    }

    /// Size and alignment of the shared state and of the local.
    pub fn states(self) -> [(u32, u32); 2] {
        [StateOf::Shared, StateOf::Local].map(|which| self.module().note().state(which))
    }

    pub fn callback_name(self, callback: u16) -> &'a str {
        self.module()
            .note()
            .records()
            .with_callback(callback)
            .map_or("", |record| record.name())
    }

    /// For a listener that is not a subscriber.
    pub fn listener_name(self) -> &'static str {
        self.thread.gate().with_site(|site| {
            if site.is_some_and(|site| site.name() == "timer") {
                "timer"
            } else {
                "outcome"
            }
        })
    }

    pub fn flags(self) -> u32 {
        [abi::HAS_SHARED, abi::HAS_LOCAL, abi::HAS_OBJECT]
            .into_iter()
            .filter(|&flag| self.frame.has(flag))
            .sum()
    }

    /// Zero for the module itself.
    pub fn object(self) -> u64 {
        self.frame.object()
    }

    pub fn is_instance(self) -> bool {
        self.thread
            .objects()
            .named_by(self.object())
            .is_some_and(Object::is_instance)
    }

    pub fn is_alive(self) -> bool {
        call::is_alive(self.thread, Owner::new(self.frame.module(), self.object()))
    }

    pub fn in_request(self) -> bool {
        self.thread.request().is_open()
    }

    pub fn with_settings<T>(self, look: impl FnOnce(&[Value<'_>]) -> T) -> T {
        let holder = Holder::new(self.frame.module(), 0);
        self.thread.overlay().with_values(holder, |changed| {
            look(changed.unwrap_or(self.module().settings().get()))
        })
    }

    /// Shows one of the module's own objects.
    pub fn with_object<T>(self, handle: u64, look: impl FnOnce(Option<ObjectView<'_>>) -> T) -> T {
        let Some(object) = self.own_object(handle) else {
            return look(None);
        };
        let state = self.module().note().state(StateOf::Class(object.class()));
        self.thread
            .overlay()
            .with_values(Holder::new(object.module(), handle), |changed| {
                object.with_settings(|lasting| {
                    look(Some(ObjectView {
                        handle,
                        state,
                        name: object.name(),
                        settings: changed.unwrap_or(lasting),
                    }))
                })
            })
    }

    fn own_object(self, handle: u64) -> Option<&'a Object> {
        self.thread
            .objects()
            .named_by(handle)
            .filter(|object| object.module() == self.frame.module())
    }

    /// Runs `work` for one of the module's own objects, or else for the module.
    pub fn on_behalf_of<T>(self, handle: u64, work: impl FnOnce(Guest<'_>) -> T) -> T {
        let own = self.thread.context(self.module());
        match self.own_object(handle) {
            Some(object) => {
                call::in_object(self.thread, object, |frame| work(Guest { frame, ..self }))
            }
            None => work(Guest { frame: own, ..self }),
        }
    }

    pub fn tie(self, handle: u64) -> Tie<'a> {
        match self.thread.objects().named_by(handle) {
            Some(object) if [object.module(), object.holder()].contains(&self.frame.module()) => {
                Tie::Own
            }
            Some(object) if object.is_instance() => Tie::Instance(
                self.thread.modules().get(object.module()).name(),
                object.name(),
            ),
            _ => Tie::Foreign,
        }
    }

    pub fn share(self) -> Share {
        let (tables, objects, id) = (
            self.thread.tables(),
            self.thread.objects(),
            self.frame.module(),
        );
        let listeners = tables
            .listeners()
            .active()
            .filter(|listener| listener.owner().module() == id);
        Share {
            listeners: (listeners.count(), tables.listeners().capacity()),
            objects: (
                objects.all().filter(|object| object.holder() == id).count(),
                objects.capacity(),
            ),
            jobs: tables
                .jobs()
                .all()
                .filter(|job| job.client().module() == id)
                .count(),
            arena: (self.thread.arena().used(), self.thread.arena().size()),
        }
    }
}

/// The services.
impl<'a> Guest<'a> {
    /// The failure behind a status, with its message if it has one.
    pub fn failure(code: i32, text: Option<&[u8]>) -> Error {
        let code = if code == 0 || code == abi::RESERVED_STATUS {
            ErrorKind::Failed as i32
        } else {
            code
        };
        match text {
            Some(text) => crate::error!(Failed, "{}", Lossy(text)),
            None => crate::error!(Failed, "failed with code {code}"),
        }
        .with_code(code)
    }

    pub fn log(self, level: u32, text: &[u8]) {
        report::log_for(self.thread, Level::of(level), self.module(), &Lossy(text));
    }

    /// Logs in the registry's own name.
    pub fn log_failure(self, text: &dyn Display) {
        report::log_error(self.thread, text);
    }

    pub fn query(self, what: u32) -> Result<Value<'a>, Error> {
        self.word(services::query(self.thread, self.frame, what))
    }

    pub fn signature(self, token: u64) -> Result<Value<'a>, Error> {
        self.word(services::signature_of(self.thread, Function(token)))
    }

    pub fn find(self, target: Target<'a>) -> Result<Found<'a>, Error> {
        let thread = self.thread;
        let callee = match target {
            Target::Named(name) => lookup::callee(thread, name),
            Target::Bound(token) => lookup::by_token(thread, Function(token)),
            Target::Method(handle, name) => thread
                .objects()
                .get(handle)
                .and_then(|object| objects::method(thread, object, name))
                .map(Callee::Method),
        };
        self.word(callee).map(Found)
    }

    /// Shows the name of its module, and its own with what stands before the dot.
    pub fn with_names<T>(self, Found(callee): Found<'_>, look: impl FnOnce(&str, &str) -> T) -> T {
        let module = self.thread.modules().get(callee.module()).name();
        match callee {
            Callee::Function(function) => look(module, function.label().name()),
            Callee::Method(method) => look(module, objects::label(self.thread, method).as_str()),
        }
    }

    pub fn call<'b>(
        self,
        Found(callee): Found<'a>,
        args: &[Value<'_>],
        buffer: &'b mut [u8],
    ) -> Result<Value<'b>, Error> {
        let mut out = Out::new(buffer);
        self.word(
            self.thread
                .nested(&mut || call::call(self.thread, callee, args, &mut out)),
        )?;
        Ok(out.value())
    }

    pub fn bind(self, name: &str) -> Result<u64, Error> {
        self.word(lookup::token(self.thread, name))
            .map(|token| token.0)
    }

    /// Runs a service one level deeper, and gives the number that it gives.
    fn nested<'o>(self, work: impl Fn() -> Outcome<'o, u64>) -> Result<u64, Error> {
        let mut made = 0;
        self.word(
            self.thread
                .nested(&mut || work().map(|number| made = number)),
        )?;
        Ok(made)
    }

    pub fn start(
        self,
        Found(callee): Found<'a>,
        args: &[Value<'_>],
        timeout: Option<u64>,
    ) -> Result<u64, Error> {
        self.nested(|| {
            let owner = listen::owner(self.thread, Some(self.frame))?;
            defer::start(
                self.thread,
                Client {
                    owner,
                    delivery: Delivery::Fetch(None),
                    timeout,
                },
                callee,
                args,
            )
        })
    }

    pub fn create(
        self,
        class: &str,
        settings: &[Item<'_>],
        lifetime: Lifetime,
    ) -> Result<u64, Error> {
        self.nested(|| {
            Ok(objects::create(self.thread, Some(self.frame), class, settings, lifetime)?.bits())
        })
    }

    pub fn resource(self, name: &str, lifetime: Lifetime) -> Result<u64, Error> {
        self.word(objects::resource(self.thread, self.frame, name, lifetime))
            .map(Object::handle)
    }

    pub fn instance(self, name: &str) -> Result<u64, Error> {
        self.word(lookup::instance(self.thread, name))
            .map(Object::handle)
    }

    pub fn access(self, handle: u64, name: &str) -> Result<u64, Error> {
        self.word(objects::access(self.thread, self.frame, handle, name))
            .map(Object::handle)
    }

    pub fn release(self, handle: u64) -> Result<(), Error> {
        self.word(objects::release(self.thread, handle))
    }

    fn listen(self, ear: Ear, wanted: ListenFor<'_>) -> Result<u64, Error> {
        self.word(listen::add(
            self.thread,
            Some(self.frame),
            Reaction::Module((self.ear)(ear)),
            wanted,
        ))
    }

    pub fn timer(self, ear: Ear, delay: u64, period: u64) -> Result<u64, Error> {
        self.listen(ear, ListenFor::Timer { delay, period })
    }

    pub fn watch_channel(self, fd: i32) -> Result<u64, Error> {
        if self.thread.parts().jobs().is_none() {
            return Err(fault!(
                Unsupported,
                "isolation needs deferred calls, which this host leaves out"
            )
            .into());
        }
        self.listen(
            Ear::Channel,
            ListenFor::Watch {
                fd,
                interest: abi::READABLE,
            },
        )
    }

    pub fn subscribe(self, pattern: &str) -> Result<u64, Error> {
        self.listen(Ear::Listener, ListenFor::Topic(pattern))
    }

    pub fn inbox(self, pattern: &str) -> Result<u64, Error> {
        self.word(fetch::inbox(self.thread, self.frame, pattern))
    }

    pub fn cancel(self, id: u64) {
        listen::cancel(self.thread, id, self.frame.module());
        fetch::cancel(self.thread, id, self.frame.module());
    }

    pub fn emit(self, topic: &str, value: Value<'_>) -> Result<(), Error> {
        self.word(dispatch::emit(self.thread, topic, value))
    }

    pub fn expect(self, id: u64, listens: bool, will_fetch: bool) -> Result<(), Error> {
        self.word(fetch::expect(
            self.thread,
            self.frame,
            id,
            listens.then(|| (self.ear)(Ear::Listener)),
            will_fetch,
        ))
    }

    /// The topic and the value, or `None` if there is nothing yet.
    pub fn fetch<'b>(self, id: u64, buffer: &'b mut [u8]) -> Result<Option<[Value<'b>; 2]>, Error> {
        let mut out = Out::new(buffer);
        let topic = self.word(fetch::fetch(self.thread, self.frame.module(), id, &mut out))?;
        Ok(topic.map(|topic| [topic, out.value()]))
    }

    fn begin(self, how: defer::Begin) -> Result<u64, Error> {
        let terms = Terms {
            size: 0,
            align: 1,
            listener: &|_| Some((self.ear)(Ear::Job)),
        };
        self.word(how(self.thread, self.frame, terms))
            .map(|(id, _)| id)
    }

    /// Lets the call that is being entered finish later, if its caller can wait.
    pub fn take_token(self) -> Result<Option<u64>, Error> {
        self.frame
            .may_defer()
            .then(|| self.begin(defer::take_token))
            .transpose()
    }

    pub fn spawn(self) -> Result<u64, Error> {
        self.begin(defer::spawn)
    }

    /// Whether anyone still waits for one of the module's jobs.
    pub fn is_awaited(self, id: u64) -> bool {
        complete::own(self.thread, self.frame, id).is_some_and(|job| job.is_open())
    }

    /// Ends one of the module's jobs. `capacity` is what a result that did not fit was measured against.
    pub fn finish(self, id: u64, outcome: Result<Answer<'_>, Error>, capacity: u32) {
        let thread = self.thread;
        // A runner can guess the id of a call that it has not been sent yet.
        let job = complete::own(thread, self.frame, id).filter(|job| job.work() != Work::Starting);
        match (job, outcome) {
            (Some(job), Err(error)) => {
                complete::reply(thread, &job, error.code(), error.message().into())
            }
            (Some(job), Ok(Answer { value, needed: 0 })) => complete::reply(thread, &job, 0, value),
            (Some(job), Ok(Answer { needed, .. })) => {
                complete::judge(thread, &job, 0, &mut Out::lacking(needed, capacity))
            }
            (None, Ok(answer)) => self.disown(answer.value),
            (None, Err(_)) => {}
        }
    }

    /// Ends the objects in a result that nobody takes.
    pub fn disown(self, result: Value<'_>) {
        objects::hand_over(self.thread, result, self.frame.module(), None);
    }

    /// Logs the failure of a callback that has no caller.
    pub fn report(self, callback: &str, error: Error) {
        let status = self
            .thread
            .message()
            .status(Err(self.thread.message().tell(error)));
        report::log_failure(
            self.thread,
            call::failure(
                self.thread,
                Site::new(callback, self.frame.module()),
                status,
            ),
        );
    }
}

/// After the end of a process.
impl Guest<'_> {
    /// Fails its calls, and ends its listeners and objects. Gives the newest handle that it ended.
    pub fn abandon(self, cause: &Error) -> u64 {
        revival::abandon(self.thread, self.module(), cause)
    }

    /// Enters the hooks that build the module, runs `between`, and enters those of its instances.
    /// The proxy must return from each at once.
    pub fn replay(self, between: impl FnOnce() -> Result<(), Error>) -> Result<(), Error> {
        self.word(revival::replay(self.thread, self.module()))?;
        between()?;
        self.word(revival::replay_instances(self.thread, self.module()))
    }

    pub fn fail_instance(self, handle: u64, cause: &Error) {
        self.own_object(handle)
            .inspect(|object| revival::fail_instance(self.thread, object, cause));
    }
}
