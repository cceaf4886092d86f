//! The registry: the host's side of loading, configuring and running modules.

use crate::engine::events::Action;
use crate::engine::objects::Phase;
use crate::engine::{Core, NONE, mark};
use crate::text::cut;
use crate::{
    Assignment, Capacities, Config, ConfigWriter, Entry, Error, Handle, Item, Lifetime, Log, Parts,
    Platform, Rank, Session, Storage, Value,
};
use core::fmt;
use core::mem::MaybeUninit;
use core::time::Duration;

/// Where a module is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum State {
    /// Known, and waiting for a start.
    Pending = 0,
    /// Its start-up hooks are running.
    Starting = 1,
    /// It can be called.
    Running = 2,
    /// Its closing hooks are running.
    Stopping = 3,
    /// Its closing hooks have run.
    Stopped = 4,
    /// It was refused, or a step of its start failed.
    Failed = 5,
    /// A module that it needs is not running.
    Skipped = 6,
    /// It crashed or hung earlier.
    Quarantined = 7,
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = "pending,starting,running,stopping,stopped,failed,skipped,quarantined";
        f.write_str(
            crate::text::pieces(names, b',')
                .nth(*self as usize)
                .unwrap_or(""),
        )
    }
}

/// Hears a module's name, its new state, and the reason if that state is a failure.
pub type Observer<'a> = &'a dyn Fn(&str, State, &str);

/// Hears events for the host. Any `Fn(&str, Value<'_>)` is one.
pub trait Subscriber {
    /// Takes the topic and value of an event.
    fn hear(&self, topic: &str, value: Value<'_>);
}

impl<F: Fn(&str, Value<'_>)> Subscriber for F {
    fn hear(&self, topic: &str, value: Value<'_>) {
        self(topic, value);
    }
}

/// Names a timer, watch, wake or subscription, in order to cancel it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Subscription(pub(crate) u64);

impl Subscription {
    /// The number that C uses for it.
    pub fn bits(self) -> u64 {
        self.0
    }

    /// The inverse of [`Subscription::bits`].
    pub fn from_bits(bits: u64) -> Self {
        Self(bits)
    }
}

/// A set of modules, in memory that is borrowed for `'a`. Dropping it stops them all.
///
/// It dereferences to a [`Session`], which has the calls. Methods that take `&mut self` give
/// `ErrorKind::Busy` from inside a call.
pub struct Registry<'a>(Session<'a>);

impl<'a> core::ops::Deref for Registry<'a> {
    type Target = Session<'a>;

    #[inline(always)]
    fn deref(&self) -> &Session<'a> {
        &self.0
    }
}

/// Lengthens a borrow of the host's to the tables' `'static`.
macro_rules! erased {
    ($value:expr, $from:ty => $to:ty) => {{
        #[allow(unsafe_code)]
        // SAFETY: only the lifetime changes. It is `'a`, in which the registry is invariant, and
        // everything that reaches the tables is bound by `'a` too.
        let erased = unsafe { core::mem::transmute::<$from, $to>($value) };
        erased
    }};
}

impl<'a> Registry<'a> {
    /// An empty registry with every part.
    pub fn new<const M: usize, const F: usize, const A: usize, const O: usize, const L: usize>(
        storage: &'a mut Storage<M, F, A, O, L>,
    ) -> Self {
        Self::with_parts(storage, &Parts::ALL)
    }

    /// An empty registry that links only the given parts.
    pub fn with_parts<
        const M: usize,
        const F: usize,
        const A: usize,
        const O: usize,
        const L: usize,
    >(
        storage: &'a mut Storage<M, F, A, O, L>,
        parts: &'static Parts,
    ) -> Self {
        Self(Session::new(storage.lay_out(parts)))
    }

    /// An empty registry whose capacities are chosen at run time, in [`Capacities::memory_size`] bytes.
    pub fn in_memory(
        memory: &'a mut [MaybeUninit<u8>],
        capacities: &Capacities,
        parts: &'static Parts,
    ) -> Result<Self, Error> {
        crate::storage::carve(memory, capacities, parts).map(|thread| Self(Session::new(thread)))
    }

    pub(crate) fn core(&self) -> &'static Core {
        self.0.thread.core
    }

    /// Runs one change of the set of modules.
    #[inline(never)]
    fn operate(&mut self, work: &mut dyn FnMut(&Core) -> Result<(), Error>) -> Result<(), Error> {
        let core = self.core();
        self.thread.exclusive(&mut || {
            let result = work(core);
            core.conclude();
            result
        })
    }

    /// Sets where messages go. Without a sink they are dropped.
    pub fn set_log(&mut self, sink: Log<'a>) {
        self.core()
            .sink
            .set(Some(erased!(sink, Log<'a> => Log<'static>)));
    }

    /// Asks to be told of every change of a module's state.
    pub fn observe(&mut self, observer: Observer<'a>) {
        self.core()
            .observer
            .set(Some(erased!(observer, Observer<'a> => Observer<'static>)));
    }

    /// Sets where add-ons come from. Only the first call counts. Bare metal has no add-ons.
    #[cfg(not(target_os = "none"))]
    pub fn set_source(&mut self, source: &'a dyn crate::Source) {
        let source = erased!(source, &'a dyn crate::Source => &'static dyn crate::Source);
        self.core().source.set(
            self.core()
                .source
                .get()
                .or(Some((source, &crate::engine::addons::ADDONS))),
        );
    }

    /// Sets the clock and descriptors behind timers, watches and wakes. Only the first call counts.
    pub fn set_platform(&mut self, platform: &'a dyn Platform) {
        let platform = erased!(platform, &'a dyn Platform => &'static dyn Platform);
        self.core()
            .platform
            .set(self.core().platform.get().or(Some(platform)));
    }

    /// Adds a module that is part of the program. It starts with the next start or load.
    pub fn add(&mut self, entry: Entry<'a>) -> Result<(), Error> {
        let core = self.core();
        self.thread.exclusive(&mut || {
            core.register(entry.image()?)
                .map(|module| module.unmark(mark::NEW))
        })
    }

    /// Adds every module in the link section. If one is refused, the rest are still added.
    pub fn add_builtins(&mut self) -> Result<(), Error> {
        let mut result = Ok(());
        for entry in crate::entry::builtins() {
            result = result.and(self.add(entry));
        }
        result
    }

    /// Sets a key over the configuration files, for modules that start from now on.
    ///
    /// The key `:NAME` with the value `MODULE.CLASS` declares an instance.
    pub fn configure(&mut self, key: &str, value: &str) -> Result<(), Error> {
        let core = self.core();
        self.thread.exclusive(&mut || {
            core.config
                .push(&core.arena, Assignment::new(key, value, Rank::Host))
        })
    }

    /// Adds the assignments of configuration files. If `read` fails, none of them is kept.
    pub fn read_config(
        &mut self,
        mut read: impl FnMut(&mut ConfigWriter<'_>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let core = self.core();
        self.thread.exclusive(&mut || {
            let left = core::cell::Cell::new(core.config.iter().count());
            read(&mut ConfigWriter::new(&core.config, &core.arena)).inspect_err(|_| {
                core.config.retain(&core.arena, &|_| {
                    left.replace(left.get().saturating_sub(1)) > 0
                })
            })
        })
    }

    /// The configuration.
    pub fn config(&self) -> Config<'_> {
        self.core().config()
    }

    /// Loads the configured add-ons, and starts every module and instance that can be started.
    ///
    /// Failures are logged while the rest run. If a `required` module fails, all stop again.
    pub fn start(&mut self) -> Result<(), Error> {
        self.start_with(&[], None)
    }

    /// Like [`Registry::start`], with further add-ons that must start, and with each lesser problem
    /// passed to `report`, if given, in place of the log.
    pub fn start_with(
        &mut self,
        addons: &[&str],
        report: Option<&mut dyn FnMut(&Error)>,
    ) -> Result<(), Error> {
        let thread = self.thread;
        let mut log = |problem: &Error| thread.complain(problem);
        let report: &mut dyn FnMut(&Error) = if let Some(report) = report {
            report
        } else {
            &mut log
        };
        self.operate(&mut |core| core.boot(&mut addons.iter().copied(), report))
    }

    /// Ends the open request and the host's objects, and stops every module, last started first.
    pub fn stop(&mut self) -> Result<(), Error> {
        self.operate(&mut |core| {
            core.stop_all();
            Ok(())
        })
    }

    /// Loads and starts an add-on, by name or by path, with the modules that it requires.
    ///
    /// A refused file leaves the registry as it was. A module whose settings, dependencies or hooks
    /// fail stays listed with the reason, for [`Registry::retry`].
    pub fn load(&mut self, request: &str) -> Result<(), Error> {
        self.operate(&mut |core| {
            let module = core.stage(request, None)?;
            module.mark(mark::MANUAL);
            core.bring_up(module)
        })
    }

    /// Tries again to start a failed module, or a failed instance.
    pub fn retry(&mut self, name: &str) -> Result<(), Error> {
        self.operate(&mut |core| {
            let Some(object) = core.instance(name).filter(|_| core.find(name).is_none()) else {
                return core.bring_up(core.get(name)?);
            };
            if object.is(Phase::Idle) {
                object.retry.set(true);
                let class = crate::engine::instances::declaration(&core.config, name)
                    .map_or("", |entry| entry.value);
                // If the module cannot run, the instance's reason says why.
                let _ = core
                    .require(cut(class, b'.').0)
                    .and_then(|module| core.bring_up(module));
                core.start_instances();
                object.unreported.set(false);
            }
            core.live_instance(name).map(drop)
        })
    }

    /// Stops an add-on and forgets it. Refused while dependents or others' objects use it.
    pub fn unload(&mut self, name: &str) -> Result<(), Error> {
        self.operate(&mut |core| core.unload(name))
    }

    /// Switches an add-on to the file now on disk, restarting its dependents and instances. If that
    /// fails, the old version runs again.
    pub fn reload(&mut self, name: &str) -> Result<(), Error> {
        self.operate(&mut |core| core.reload(name))
    }

    /// Replaces what the configuration files said with what `read` says, and restarts what that
    /// changes. If a new module fails, or anything that ran before, the old configuration runs again.
    /// A new instance that fails is only logged.
    pub fn reconfigure(
        &mut self,
        mut read: impl FnMut(&mut ConfigWriter<'_>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.operate(&mut |core| core.reconfigure(&mut read))
    }

    /// Changes a setting of a module or instance for good. While that runs, it must be a run-time one.
    pub fn set(&mut self, key: &str, value: &str) -> Result<(), Error> {
        let thread = self.thread;
        thread.exclusive(&mut || thread.set(key, value, Rank::Runtime))
    }

    /// Like [`Session::create`], but loads the class's add-on first if need be.
    pub fn load_class(
        &mut self,
        class: &str,
        settings: &[Item<'_>],
        lifetime: Lifetime,
    ) -> Result<Handle, Error> {
        let name = cut(class, b'.').0;
        if self.core().find(name).is_none()
            && name.len() < class.len()
            && crate::text::is_name(name)
        {
            self.load(name)?;
        }
        self.create(class, settings, lifetime)
    }

    /// The object of a configured instance. It changes when the instance restarts.
    pub fn instance(&self, name: &str) -> Result<Handle, Error> {
        self.core()
            .live_instance(name)
            .map(|object| object.handle())
    }

    /// Delivers an event to its subscribers, in the order in which they subscribed.
    pub fn emit(&self, topic: &str, value: Value<'_>) -> Result<(), Error> {
        self.thread.as_host(|| self.thread.emit(topic, value))
    }

    /// Subscribes to a topic, or with a final `*` to all that start so.
    pub fn subscribe(
        &self,
        pattern: &str,
        subscriber: &'a dyn Subscriber,
    ) -> Result<Subscription, Error> {
        let action =
            Action::Host(erased!(subscriber, &'a dyn Subscriber => &'static dyn Subscriber));
        self.core()
            .listen(None, action, &mut |_| self.core().arm_topic(pattern))
            .map(Subscription)
    }

    /// Ends one of the host's subscriptions.
    pub fn unsubscribe(&self, subscription: Subscription) {
        self.core().cancel(subscription.0, NONE);
    }

    /// Runs the watches, wakes and timers that are ready. It never blocks.
    pub fn dispatch(&self) -> Result<(), Error> {
        self.thread.exclusive(&mut || self.thread.dispatch())
    }

    /// How long the host may sleep before the next timer is due. `None` means for ever.
    pub fn timeout(&self) -> Option<Duration> {
        let (deadline, platform) = (self.core().deadline()?, self.core().platform.get()?);
        Some(Duration::from_micros(
            deadline.saturating_sub(platform.now()),
        ))
    }
}

impl Drop for Registry<'_> {
    fn drop(&mut self) {
        // Inside a call this is refused, and the modules are left running in the storage.
        let _ = self.operate(&mut |core| {
            core.stop_all();
            core.all()
                .for_each(|module| module.marks.set(mark::REFUSED));
            Ok(())
        });
    }
}
