//! Unloading and reloading, and the stopping and resuming that reconfiguration shares with them.

use super::{Core, Image, Module, mark};
use crate::arena::Block;
use crate::note::Hook;
use crate::text::{Show, Str, cut, same};
use crate::value::Out;
use crate::{Error, Relation, State, abi, error, version};
use core::fmt;

/// The most bytes that a module can hand to its successor.
pub const MAX_HANDOVER: usize = 4096;

impl Core {
    /// Whether `user`, which started later, relies on `used`.
    fn relies_on(&self, user: &Module, used: &Module) -> bool {
        let names = |name| {
            self.find(name)
                .is_some_and(|other| other.index == used.index)
        };
        user.image
            .get()
            .dependencies()
            .any(|need| need.relation != Relation::Conflicts && names(need.name))
            || self
                .all_overrides()
                .any(|over| over.owner == user.index && over.target() == used.index)
    }

    fn dependents<'c>(
        &'c self,
        used: &'c Module,
    ) -> impl Iterator<Item = &'static Module> + Clone + 'c {
        let later = self
            .running()
            .skip_while(|other| other.index != used.index)
            .skip(1);
        later.filter(|user| self.relies_on(user, used))
    }

    fn addon(&self, name: &str) -> Result<&'static Module, Error> {
        let module = self.get(name)?;
        if module.image.get().is_addon() {
            return Ok(module);
        }
        Err(error!(
            Denied,
            "{} is built in, and can be neither unloaded nor reloaded",
            module.label()
        ))
    }

    pub(crate) fn unload(&self, name: &str) -> Result<(), Error> {
        let module = self.addon(name)?;
        if self.dependents(module).next().is_some() {
            let names = Show(|f: &mut fmt::Formatter<'_>| {
                self.dependents(module)
                    .try_for_each(|user| write!(f, " {}", user.label()))
            });
            return Err(error!(
                Busy,
                "{}: still used by{names}: unload those first",
                module.label()
            ));
        }
        module.mark(mark::RESTART);
        self.main().check_unheld()?;
        self.remove(module);
        Ok(())
    }

    pub(crate) fn between_requests(&self) -> Result<(), Error> {
        if self.main().in_request.get() {
            Err(error!(Busy, "busy: end the open request first"))
        } else {
            Ok(())
        }
    }

    /// Extends the `RESTART` mark to all dependents, and checks that nothing else holds their objects.
    pub(crate) fn mark_dependents(&self) -> Result<(), Error> {
        for module in self.running().filter(|module| module.has(mark::RESTART)) {
            self.dependents(module)
                .for_each(|user| user.mark(mark::RESTART));
        }
        self.main().check_unheld()
    }

    /// Stops the marked modules, last started first. With `hand_over`, each leaves its bytes first.
    pub(crate) fn halt(&self, hand_over: bool) {
        while let Some(module) = self.running().rfind(|module| module.has(mark::RESTART)) {
            if hand_over && let Err(error) = self.save_handover(module) {
                self.main().complain(&error);
            }
            self.stop(module);
        }
    }

    /// Keeps the version, in four bytes, and then what the hook returned.
    fn save_handover(&self, module: &Module) -> Result<(), Error> {
        let Some(record) = module.note().records().hook(Hook::Handover) else {
            return Ok(());
        };
        let (name, version) = cut(record.text, b' ');
        let mut scratch = self.arena.buffer(MAX_HANDOVER)?;
        let (thread, mut out) = (self.main(), Out::new(&mut scratch));
        thread.run(
            thread.frame(module),
            (name, record.callback),
            &[],
            abi::TEXT,
            &mut out,
        )?;
        let bytes = out.value().as_bytes().unwrap_or_default();
        let version = (crate::setting::parse_int(version).unwrap_or(0) as u32).to_ne_bytes();
        let mut kept = self.arena.buffer(4 + bytes.len())?;
        kept.iter_mut()
            .zip(version.iter().chain(bytes))
            .for_each(|(to, from)| *to = *from);
        self.arena.free(module.handover.replace(kept.keep()));
        Ok(())
    }

    /// Starts the marked modules again. Fails unless all that ran before runs now.
    pub(crate) fn resume(&self) -> Result<(), Error> {
        for module in self.all().filter(|module| module.has(mark::RESTART)) {
            module.requeue(&self.arena);
        }
        self.start_pending();
        let first = self
            .all()
            .find(|module| module.has(mark::RESTART) && module.is(State::Failed));
        first.map_or_else(|| self.outcome(mark::RESTART), |module| Err(module.error()))?;
        self.instances_recovered()
    }

    /// After `restore` has put the old state back, starts it, and words the outcome.
    pub(crate) fn roll_back(&self, cause: &Error, what: &str, restore: &mut dyn FnMut()) -> Error {
        self.halt(false);
        self.remove_new();
        restore();
        self.retry_instances();
        let outcome = self.resume();
        for module in self
            .all()
            .filter(|module| module.has(mark::RESTART) && module.has_failed())
        {
            self.close(module);
        }
        let what = Str(what);
        match outcome {
            Ok(()) => Error::new(
                cause.kind(),
                format_args!("{cause}; the old {what} is running again"),
            ),
            Err(second) => Error::new(
                cause.kind(),
                format_args!("{cause}; the old {what} failed too: {second}"),
            ),
        }
    }

    pub(crate) fn reload(&self, name: &str) -> Result<(), Error> {
        let module = self.addon(name)?;
        self.between_requests()?;
        if !module.is(State::Running) {
            return self.bring_up(module);
        }
        let old = module.image.get();
        module.mark(mark::RESTART);
        self.mark_dependents()?;
        let Some(mut new) = self.fetch(old.request(), 0, true)? else {
            return Err(error!(NotFound, "{}: its file is gone", module.label()));
        };
        let prepared = self.prepare(module, &mut new);
        if let Some((source, _)) = self.source.get() {
            source.starting(None, self.config());
        }
        if let Err(error) = prepared {
            self.discard(new);
            self.remove_new();
            return Err(error);
        }
        self.halt(true);
        self.install(module, new);
        match self.resume() {
            Ok(()) => {
                self.discard(old);
                self.arena.free(module.fallback.take());
                Ok(())
            }
            Err(cause) => Err(self.roll_back(&cause, "version", &mut || {
                self.discard(self.install(module, old))
            })),
        }
    }

    /// All that can be checked and done while the old version still serves.
    fn prepare(&self, module: &Module, new: &mut Image) -> Result<(), Error> {
        let (origin, old) = (Str(new.origin()), module.image.get());
        let renamed = |new: &Image| {
            error!(
                Invalid,
                "{origin}: holds {}, not {}",
                Str(new.note.name()),
                module.label()
            )
        };
        if new.file().legacy != old.file().legacy
            || !new.file().legacy && new.note.name() != module.name()
        {
            return Err(renamed(new));
        }
        self.admit(module, new)?;
        self.check_room(new, old.note.functions().count())
            .map_err(|error| error.within(&origin))?;
        if let Some(part) = self.parts.settings {
            self.arena.free((part.build)(self, new.note)?);
        }
        let fits = |user: &str, need: crate::Dependency<'_>, has: &str| match version::matches(
            need.range, has,
        ) {
            Some(true) => Ok(()),
            _ => Err(error!(
                Dependency,
                "{}: needs {}: version {} is not {}",
                Str(user),
                Str(need.name),
                Str(has),
                Str(need.range)
            )),
        };
        for user in self.dependents(module) {
            let needs = user
                .note()
                .dependencies()
                .filter(|need| need.relation != Relation::Conflicts);
            for need in needs.filter(|need| need.name == module.name()) {
                fits(user.name(), need, new.note.version())?;
            }
        }
        for need in new
            .dependencies()
            .filter(|need| need.relation == Relation::Requires)
        {
            let other = self.require(need.name).map_err(|error| {
                error.within(&format_args!("{origin}: needs {}", Str(need.name)))
            })?;
            fits(module.name(), need, other.note().version())?;
        }
        let provisional = new.note.bytes().as_ptr();
        self.open_image(module, new)?;
        if new.note.bytes().as_ptr() != provisional {
            self.arena.free(Block::at(provisional));
        }
        if same(new.note.name(), module.name()) {
            Ok(())
        } else {
            Err(renamed(new))
        }
    }
}
