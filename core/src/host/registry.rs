//! The registry: the host's side of loading, configuring and running modules.
//!
//! Unsafe: hands the engine what the host lends, as `loan.rs` explains.
#![allow(unsafe_code)]

use super::builtins::builtins;
use super::foreign;
use super::handlers::timed_hook;
use super::layout::Splitter;
use super::loan::erase;
use super::parts::Parts;
use super::session::Session;
use super::storage::Storage;
use super::worker::Workers;
use crate::code::entry::Entry;
use crate::code::image::{Image, Position};
use crate::code::source::Source;
use crate::declare::assignment::{Assignment, Rank};
use crate::declare::handle::{Handle, Lifetime};
use crate::declare::state::{Observer, State};
use crate::declare::value::Item;
use crate::engine::addons::candidates;
use crate::engine::change::operation::{self, Work};
use crate::engine::change::{boot, lifecycle, load};
use crate::engine::linked_parts::ADDONS;
use crate::engine::run::thread::{Condition, Thread};
use crate::engine::run::{call, lookup, report, set};
use crate::engine::tables::config::{Config, ConfigWriter};
use crate::engine::tables::hooks::{Sink, Watcher};
use crate::error::Error;
use crate::fault::{Subject, fault};
use crate::folders::Folders;
use crate::log::{Level, Log};
use crate::marks;
use crate::memory::capacities::Capacities;
use crate::memory::erased::Erased;
use crate::memory::exclusive::Exclusive;
use crate::monitor::Monitor;
use crate::platform::Platform;
use crate::text::{cut, is_name};
use core::mem::MaybeUninit;

/// A set of modules, with all that the host lends it borrowed for `'a`. Dropping it stops them all at once,
/// whereas [`Registry::stop`] and the end of a [`Registry::scope`] let them finish their work.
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

fn link_addons(thread: &Thread) {
    marks::keep(&marks::SOURCE);
    foreign::link_services();
    thread.set_addons(&ADDONS);
    thread.hooks().set_detour(timed_hook);
}

/// Ends a registry when it is dropped, unless that has happened.
struct Ending(Erased<Thread>);

impl Drop for Ending {
    fn drop(&mut self) {
        if self.0.condition() != Condition::Ended {
            boot::end(&self.0);
            crate::memory::descriptors::close_all();
        }
    }
}

impl<'a> Registry<'a> {
    /// Runs `work` with an empty registry that links the given parts. Its modules have stopped when
    /// this returns, whatever `work` did with it, and also if that panics.
    #[inline(always)]
    pub fn scope<
        T,
        const M: usize,
        const F: usize,
        const A: usize,
        const O: usize,
        const L: usize,
    >(
        storage: &'a mut Storage<M, F, A, O, L>,
        parts: &'static Parts,
        work: impl FnOnce(&mut Self) -> T,
    ) -> T {
        Self::lend(storage, parts, |mut registry| {
            let result = work(&mut registry);
            // Inside a call, or once the registry has ended, there is nothing to wait for.
            if registry.thread().jobs_part().is_some() {
                let _ = registry.stop();
            }
            result
        })
    }

    /// Gives `work` an empty registry, and ends that afterwards even if `work` has forgotten it.
    #[inline(always)]
    pub(crate) fn lend<
        T,
        const M: usize,
        const F: usize,
        const A: usize,
        const O: usize,
        const L: usize,
    >(
        storage: &'a mut Storage<M, F, A, O, L>,
        parts: &'static Parts,
        work: impl FnOnce(Self) -> T,
    ) -> T {
        // SAFETY: the registry holds the borrow, and `_endings` stops the modules within it.
        let registry = Self(Session::new(unsafe {
            storage.memory().lay_out(parts.link())
        }));
        let _endings = registry.endings();
        work(registry)
    }

    /// An empty registry with every part.
    ///
    /// A module's own threads and pinned futures may use its state until it stops, and a registry
    /// that is forgotten never stops them. So the storage is `'static`, as from
    /// [`storage!`](crate::storage!). For any other, use [`Registry::scope`].
    ///
    /// ```compile_fail,E0597
    /// let mut storage: modreg::Storage = modreg::Storage::new();
    /// core::mem::forget(modreg::Registry::new(&mut storage));
    /// ```
    pub fn new<const M: usize, const F: usize, const A: usize, const O: usize, const L: usize>(
        storage: &'static mut Storage<M, F, A, O, L>,
    ) -> Self {
        Self::with_parts(storage, &Parts::ALL)
    }

    /// Like [`Registry::new`], with only the given parts linked.
    #[inline(always)]
    pub fn with_parts<
        const M: usize,
        const F: usize,
        const A: usize,
        const O: usize,
        const L: usize,
    >(
        storage: &'static mut Storage<M, F, A, O, L>,
        parts: &'static Parts,
    ) -> Self {
        // SAFETY: the storage is borrowed for ever.
        Self(Session::new(unsafe {
            storage.memory().lay_out(parts.link())
        }))
    }

    /// An empty registry whose capacities are chosen at run time, in [`Capacities::memory_size`] bytes.
    ///
    /// # Errors
    /// `Full`, if the memory is too small or a capacity is over its limit.
    ///
    /// ```compile_fail,E0597
    /// let sizes = <modreg::Storage>::CAPACITIES;
    /// let mut memory = Box::new_uninit_slice(sizes.memory_size());
    /// core::mem::forget(modreg::Registry::in_memory(&mut memory, &sizes, &modreg::Parts::ALL));
    /// ```
    pub fn in_memory(
        memory: &'static mut [MaybeUninit<u8>],
        capacities: &Capacities,
        parts: &'static Parts,
    ) -> Result<Self, Error> {
        let memory = Splitter::new(memory, *capacities, Capacities::memory_size)?.registry();
        // SAFETY: the memory is borrowed for ever.
        Ok(Self(Session::new(unsafe { memory.lay_out(parts.link()) })))
    }

    /// Runs a change that starts and stops nothing.
    pub(super) fn amend(&mut self, work: Work<'_>) -> Result<(), Error> {
        let thread = self.thread();
        // SAFETY: all that the tables lend to the host is a borrow of this registry, which is
        // borrowed mutably. `amend` refuses to run inside a call, which may hold others.
        operation::amend(
            &mut unsafe { Exclusive::new(thread, thread.arena()) },
            thread,
            work,
        )
    }

    /// Runs one change of the set of modules.
    #[inline(never)]
    pub(super) fn operate(&mut self, work: Work<'_>) -> Result<(), Error> {
        self.amend(&mut |operation| operation::run(operation, work))
    }

    /// Sets where messages go. Without a sink they are dropped.
    pub fn set_log(&mut self, sink: Log<'a>) {
        type Borrowed<'a> = dyn Fn(Level, &str, &dyn core::fmt::Display) + Sync + 'a;
        let lent = erase!(sink, Borrowed<'a> => Sink);
        self.thread().hooks().set_sink(lent);
        self.tell_of_ignored_source();
    }

    /// Asks to be told of every change of a module's state.
    pub fn observe(&mut self, observer: Observer<'a>) {
        type Borrowed<'a> = dyn Fn(&str, State, &str) + 'a;
        let lent = erase!(observer, Borrowed<'a> => Watcher);
        self.thread().hooks().set_observer(lent);
    }

    /// Sets where add-ons come from, and links the code that loads them. Only the first call
    /// counts, and a second is logged as an error: [`Registry::add_source`] adds another.
    pub fn set_source(&mut self, source: &'a dyn Source) {
        source.declare_keys(self.config().keys());
        let lent = erase!(source, (dyn Source + 'a) => dyn Source);
        self.thread().hooks().set_first_source(lent);
        link_addons(self.thread());
        self.tell_of_ignored_source();
    }

    /// The message waits for a sink, which may be set later.
    fn tell_of_ignored_source(&self) {
        if self.thread().hooks().take_ignored_source() {
            let text = "a second set_source is ignored: use add_source";
            report::log_error(self.thread(), &Subject::Text(text));
        }
    }

    /// Adds a source of add-ons. It is asked for those that the earlier ones do not have.
    ///
    /// # Errors
    /// `Full` if the arena has no room, and `Busy` inside a call.
    pub fn add_source(&mut self, source: &'a dyn Source) -> Result<(), Error> {
        source.declare_keys(self.config().keys());
        let source = erase!(source, (dyn Source + 'a) => dyn Source);
        self.amend(&mut |operation| {
            let thread = operation.get();
            thread.hooks().add_source(thread.allocator(), source)?;
            link_addons(thread);
            Ok(())
        })
    }

    /// Sets the clock and descriptors behind timers, watches and wakes. Only the first call counts.
    pub fn set_platform(&mut self, platform: &'a dyn Platform) {
        let lent = erase!(platform, (dyn Platform + 'a) => dyn Platform);
        self.thread().hooks().set_platform(lent);
    }

    /// Whether a platform has been set.
    #[doc(hidden)]
    pub fn has_platform(&self) -> bool {
        self.thread().hooks().platform().is_some()
    }

    /// Sets what stands around the callbacks of the modules that start from now on. Calls by name
    /// then take a longer way, and bound calls stay as they are.
    pub fn set_monitor(&mut self, monitor: &'a dyn Monitor) {
        let lent = erase!(monitor, (dyn Monitor + 'a) => dyn Monitor);
        self.thread().hooks().set_monitor(lent);
        self.thread().hooks().set_detour(timed_hook);
        call::as_host(self.thread(), || monitor.configure(self.config()));
    }

    /// Sets where modules keep their files. Call it before any module starts. Only the first call counts.
    pub fn set_folders(&mut self, folders: &'a dyn Folders) {
        let lent = erase!(folders, (dyn Folders + 'a) => dyn Folders);
        self.thread().hooks().set_folders(lent);
    }

    /// Adds a module that is part of the program. It starts with the next start or load.
    ///
    /// # Errors
    /// `NameTaken` if another module has its name, and `Full` if the table of modules or the arena
    /// has no room. `Invalid` for a malformed entry, `Unsupported` for one of another ABI, and
    /// `Busy` inside a call.
    pub fn add(&mut self, entry: Entry<'a>) -> Result<(), Error> {
        self.amend(&mut |operation| {
            // SAFETY: the image goes into the tables, and the entry is borrowed for `'a`.
            let image = unsafe { Image::built_in(entry, operation.get().allocator()) }?;
            lifecycle::register(operation.get(), &image)?;
            Ok(())
        })
    }

    /// Adds every module in the link section. If one is refused, that is logged and the rest are still added.
    ///
    /// # Errors
    /// The first refusal: `NameTaken`, `Full` if the table of modules is, or `Invalid` for a malformed module in C.
    pub fn add_builtins(&mut self) -> Result<(), Error> {
        let mut first = None;
        for entry in builtins() {
            if let Err(refusal) = self.add(entry) {
                self.log(Level::Error, report::REGISTRY, &refusal);
                first.get_or_insert(refusal);
            }
        }
        first.map_or(Ok(()), Err)
    }

    /// Sets a key over the configuration files, for modules that start from now on.
    ///
    /// The key `:NAME` with the value `MODULE.CLASS` declares an instance. In a firmware, prefer
    /// [`configure!`](crate::configure!), whose keys and values `modreg check` can see.
    ///
    /// # Errors
    /// `Setting` for a key over 255 bytes, a value over 4096, a NUL byte in either, or a value that
    /// is not of its host key's type. `Full` if the arena has no room, and `Busy` inside a call. A
    /// module's settings are checked only when it starts.
    pub fn configure(&mut self, key: &str, value: &str) -> Result<(), Error> {
        marks::keep(&marks::CONFIGURES);
        self.assign(key, value)
    }

    /// `text` is as `marks::SETTING` says, with a key of `key_length` bytes.
    #[doc(hidden)]
    pub fn configure_marked(&mut self, text: &str, key_length: usize) -> Result<(), Error> {
        // Otherwise the compiler might keep the key and the value without their mark.
        let text = core::hint::black_box(text);
        let key_end = marks::SETTING.len().saturating_add(key_length);
        let key = text.get(marks::SETTING.len()..key_end);
        let value = text.get(key_end.saturating_add(1)..text.len().saturating_sub(1));
        self.assign(key.unwrap_or(""), value.unwrap_or(""))
    }

    /// [`Registry::configure`], for a caller that has marked its key and value.
    #[doc(hidden)]
    pub fn assign(&mut self, key: &str, value: &str) -> Result<(), Error> {
        self.amend(&mut |operation| {
            let thread = operation.get();
            let entry = Assignment::new(key, value, Rank::Host);
            Ok(ConfigWriter::new(thread.entries(), thread.arena()).push(entry)?)
        })
    }

    /// Adds the assignments of configuration files.
    ///
    /// # Errors
    /// The error of `read`, and then none of its assignments is kept. `Busy` inside a call.
    pub fn read_config(
        &mut self,
        mut read: impl FnMut(&mut ConfigWriter<'_>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.amend(&mut |operation| {
            let entries = operation.get().entries();
            let arena = operation.get().arena();
            let count = entries.iter().count();
            read(&mut ConfigWriter::new(entries, arena)).inspect_err(|_| {
                let mut earlier = 0..count;
                entries.retain(&mut |_| earlier.next().is_some());
            })
        })
    }

    /// Drops the assignments that `keep` does not pick. It restarts nothing, so it is for before a start.
    #[doc(hidden)]
    pub fn retain_config(&mut self, keep: &dyn Fn(&Assignment<'_>) -> bool) -> Result<(), Error> {
        self.amend(&mut |operation| {
            operation.get().entries().retain(&mut |entry| keep(&entry));
            Ok(())
        })
    }

    /// The configuration.
    pub fn config(&self) -> Config<'_> {
        self.thread().config()
    }

    /// Loads the configured add-ons, and starts every module and instance that can be started.
    ///
    /// Failures are logged while the rest run. [`Registry::start_all`] also tells its caller of the
    /// lesser failures.
    ///
    /// # Errors
    /// The reason why a `required` module does not run, and then all stop again. `Busy` inside a
    /// call.
    pub fn start(&mut self) -> Result<(), Error> {
        self.start_with(&[], None)
    }

    /// Like [`Registry::start`], but it succeeds only if nothing was refused.
    ///
    /// # Errors
    /// As for `start`, or else the first problem that was logged: a module or instance that did not
    /// start, or an unknown key. The other modules then run all the same, and [`Registry::modules`] tells which.
    pub fn start_all(&mut self) -> Result<(), Error> {
        let thread = self.erased();
        let mut first = None;
        let mut report = |problem: &Error| {
            report::log_error(&thread, problem);
            first.get_or_insert_with(|| problem.clone());
        };
        self.start_with(&[], Some(&mut report))?;
        first.map_or(Ok(()), Err)
    }

    /// Like [`Registry::start`], with further add-ons that must start, and with each lesser problem
    /// passed to `report`, if given, in place of the log.
    ///
    /// # Errors
    /// As for [`Registry::start`], or the reason why one of `addons` does not run. All then stop
    /// again.
    pub fn start_with(
        &mut self,
        addons: &[&str],
        report: Option<&mut dyn FnMut(&Error)>,
    ) -> Result<(), Error> {
        let thread = self.erased();
        let mut log = |problem: &Error| report::log_error(&thread, problem);
        let report: &mut dyn FnMut(&Error) = match report {
            Some(report) => report,
            None => &mut log,
        };
        self.operate(&mut |operation| {
            operation::step(operation, |thread| boot::boot(thread, addons, report))
        })
    }

    /// Loads and starts an add-on, by name or by path, with the modules that it requires.
    ///
    /// # Errors
    /// `NotFound` if there is no such add-on, `Unsupported` if the registry has no source, and
    /// `Busy` inside a call. Otherwise the reason why the file was refused or the module did not
    /// start.
    ///
    /// The same modules then run as before. A refused file leaves no trace, and a module whose
    /// settings, dependencies or hooks fail stays listed with the reason, for [`Registry::retry`].
    pub fn load(&mut self, request: &str) -> Result<(), Error> {
        self.operate(&mut |operation| {
            operation::step(operation, |thread| load::load(thread, request))
        })
    }

    /// Tries again to start a failed module, or a failed instance.
    ///
    /// # Errors
    /// `NotFound` for an unknown name, `Busy` inside a call, or the reason why it failed again.
    pub fn retry(&mut self, name: &str) -> Result<(), Error> {
        self.operate(&mut |operation| {
            operation::step(operation, |thread| load::retry(thread, name))
        })
    }

    /// Changes a setting of a module or instance for good.
    ///
    /// # Errors
    /// `NotFound` for an unknown module, instance or setting, and `Denied` if that runs and the
    /// setting is not a run-time one. `Setting` for a malformed key, a bad value, or one that the
    /// setting's hook refuses. `Busy` inside a call or a request that has changed settings, and
    /// `Full` if the arena has no room.
    pub fn set(&mut self, key: &str, value: &str) -> Result<(), Error> {
        self.amend(&mut |operation| {
            operation::step(operation, |thread| set::for_good(thread, key, value))
        })
    }

    /// Like [`Registry::set`] for a value that is saved, or with `None` is so no longer. Nothing
    /// changes unless `keep` succeeds, which runs once the module has taken the value.
    #[doc(hidden)]
    #[inline(always)]
    pub fn set_saved(
        &mut self,
        key: &str,
        value: Option<&str>,
        keep: &mut dyn FnMut() -> Result<(), Error>,
    ) -> Result<(), Error> {
        let mut keep = |thread: &Thread| keep().map_err(|error| thread.message().record(error));
        // Told apart here, so that a firmware which only saves does not link the way back.
        match value {
            Some(text) => self.amend(&mut |operation| {
                operation::step(operation, |thread| {
                    set::save(thread, key, text, &mut || keep(thread))
                })
            }),
            None => self.amend(&mut |operation| {
                operation::step(operation, |thread| {
                    set::unsave(thread, key, &mut || keep(thread))
                })
            }),
        }
    }

    /// The version that [`Registry::set_saved`] saves `key` for, or nothing if that is for every version.
    #[doc(hidden)]
    pub fn saved_for<'r>(&'r self, key: &'r str) -> &'r str {
        set::Target::named(self.thread(), cut(key, b'.').0).map_or("", |target| target.saved_for())
    }

    /// Checks the add-on at `path` as a load would, without running any of it. Shows `look` the name
    /// that finds it in a folder, and its version.
    #[doc(hidden)]
    pub fn examine(&mut self, path: &str, look: &mut dyn FnMut(&str, &str)) -> Result<(), Error> {
        self.amend(&mut |operation| {
            operation::step(operation, |thread| {
                let image = candidates::fetch(thread, path, Position::default(), false)?;
                let image = image.ok_or_else(|| fault!(NoAddon, path))?;
                look(image.file_name(), image.note().version());
                Ok(())
            })
        })
    }

    /// Changes with each change of the modules or the configuration, and with each attempt at one.
    #[doc(hidden)]
    pub fn revision(&self) -> u32 {
        self.thread().revision()
    }

    /// Like [`Session::create`], but loads the class's add-on first if need be.
    ///
    /// # Errors
    /// Those of `Registry::load` and of [`Session::create`].
    pub fn load_class(
        &mut self,
        class: &str,
        settings: &[Item<'_>],
        lifetime: Lifetime,
    ) -> Result<Handle, Error> {
        let name = cut(class, b'.').0;
        if self.thread().modules().find(name).is_none() && name.len() < class.len() && is_name(name)
        {
            self.load(name)?;
        }
        self.create(class, settings, lifetime)
    }

    /// The object of a configured instance. It changes when the instance restarts.
    ///
    /// # Errors
    /// `NotFound` if there is no such instance, and `NotRunning` if it does not run.
    pub fn instance(&self, name: &str) -> Result<Handle, Error> {
        Ok(Handle::lenient(
            lookup::instance(self.thread(), name)?.handle(),
        ))
    }

    /// Runs `work` with the set of modules, the overrides and the lasting settings frozen. It gets
    /// this thread's session, which can still dispatch, and [`Workers`] to share with other threads.
    ///
    /// # Errors
    /// `Busy` inside a call, or after a panic has cut a change short. `work` then does not run.
    pub fn with_workers<T>(
        &mut self,
        work: impl FnOnce(&Session<'a>, &Workers<'_>) -> T,
    ) -> Result<T, Error> {
        self.amend(&mut |_| Ok(()))?;
        // SAFETY: every change needs this registry, which is borrowed mutably meanwhile.
        Ok(work(self, &unsafe { Workers::new(self.thread()) }))
    }
}

impl Registry<'_> {
    /// Two guards that each end the registry: if a callback of the host panics in the first, the
    /// second finishes without callbacks. Inside a call there are none, and the modules run on until
    /// the end of the scope that the call is in, or with static storage for ever.
    fn endings(&self) -> Option<[Ending; 2]> {
        (!self.thread().gate().is_busy()).then(|| [Ending(self.erased()), Ending(self.erased())])
    }
}

impl Drop for Registry<'_> {
    fn drop(&mut self) {
        drop(self.endings());
    }
}
