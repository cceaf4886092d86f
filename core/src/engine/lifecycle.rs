//! Starting and stopping one module.

use super::{Core, Frame, Image, Module, Thread, mark};
use crate::arena::{Arena, Block};
use crate::note::Hook;
use crate::text::Str;
use crate::{Error, ErrorKind, Relation, State, abi, error, version};
use core::fmt::Display;

impl Module {
    /// Makes the module wait for a start again.
    pub(crate) fn requeue(&self, arena: &Arena) {
        arena.clear(&self.reason);
        self.cursor.set(0);
        self.unmark(mark::GATHERED | mark::REFUSED | mark::UNREPORTED);
        self.state.set(State::Pending);
    }

    /// The block for shared state (0), local state (1), or an object of class `index - 2`.
    pub(crate) fn alloc_state(&self, arena: &Arena, index: usize) -> Result<Block, Error> {
        if self.image.get().file().legacy {
            return Ok(Block::NONE);
        }
        let (size, align) = self.note().state(index);
        arena
            .alloc(size as usize, align as usize)
            .map_err(|error| error.within(&self.label()))
    }
}

impl Frame {
    fn set_flag(&self, flag: u32, on: bool) -> bool {
        let flags = self.raw.flags.get();
        self.raw
            .flags
            .set(if on { flags | flag } else { flags & !flag });
        flags & flag != 0
    }
}

impl Thread {
    /// Builds the local state of a module that has its shared state, and opens it to calls here.
    /// After an error, [`Thread::detach`] undoes the steps that completed.
    pub(crate) fn attach(&self, module: &Module) -> Result<(), Error> {
        let frame = self.frame(module);
        frame
            .raw
            .shared
            .set(self.core.main().frame(module).raw.shared.get());
        frame.raw.settings.set(module.settings.get().start());
        frame.set_flag(abi::HAS_SHARED, true);
        frame
            .raw
            .local
            .set(module.alloc_state(self.arena, 1)?.start());
        self.run_hook(frame, module.note().records(), Hook::LocalStartup)?;
        frame.set_flag(abi::HAS_LOCAL, true);
        frame.epoch.set(module.generation.get());
        self.join_requests(frame)
    }

    pub(crate) fn detach(&self, module: &Module) {
        let frame = self.frame(module);
        self.leave_requests(frame);
        frame.epoch.set(0);
        self.revoke(module, false);
        if frame.set_flag(abi::HAS_LOCAL, false) {
            self.run_closing(frame, module.note().records(), Hook::LocalShutdown);
        }
        self.arena
            .free(Block::at(frame.raw.local.replace(core::ptr::null_mut())));
    }

    /// Ends what the module registered and the objects of its classes; with `held`, also those it holds.
    pub(crate) fn revoke(&self, module: &Module, held: bool) {
        let parts = self.core.parts;
        for revoke in [parts.events.map(|part| part.revoke), parts.overrides] {
            if let (true, Some(revoke)) = (self.is_main, revoke) {
                revoke(self.core, module.index);
            }
        }
        if let Some(part) = parts.objects {
            (part.revoke)(self, module.index, held);
        }
    }
}

impl Core {
    /// The refusals that need only the note.
    pub(crate) fn admit(&self, module: &Module, image: &Image) -> Result<(), Error> {
        let name = Str(image.note.name());
        let clash = |one: &Image, other: &Image| {
            one.note.dependencies().any(|conflict| {
                conflict.relation == Relation::Conflicts
                    && conflict.name == other.note.name()
                    && version::matches(conflict.range, other.note.version()) == Some(true)
            })
        };
        if self.any_conflict.get() || module.has(mark::RESTART) {
            // An add-on gives way to the firmware's own modules, even to those that have yet to start.
            let stands = |other: &Module| {
                other.is(State::Running)
                    || other.is(State::Pending) && image.is_addon() && !other.image.get().is_addon()
            };
            for other in self
                .all()
                .filter(|other| other.index != module.index && stands(other))
            {
                let theirs = other.image.get();
                if clash(image, &theirs) || other.has(mark::CONFLICTS) && clash(&theirs, image) {
                    return Err(error!(
                        Dependency,
                        "{name}: conflicts with {}",
                        other.label()
                    ));
                }
            }
        }
        if let Some(part) = self.parts.objects {
            (part.admit)(self, image.note)?;
        }
        let part = match image.note.records() {
            records if self.parts.objects.is_none() && records.has(b"CT") => "objects",
            records if self.parts.settings.is_none() && records.has(b"S") => "settings",
            _ => return Ok(()),
        };
        Err(error!(
            Unsupported,
            "{name}: needs {}, which this host leaves out",
            Str(part)
        ))
    }

    /// Starts a module whose dependencies are running, or leaves it as it was.
    pub(crate) fn start(&self, module: &Module) -> Result<(), Error> {
        let result = self.try_start(module);
        if let Some((source, _)) = self.source.get() {
            source.starting(None, self.config());
        }
        if result.is_ok() {
            self.started
                .insert(self.started.items().len(), module.index);
            self.set_state(module, State::Running);
        } else {
            self.dismantle(module);
        }
        result
    }

    fn try_start(&self, module: &Module) -> Result<(), Error> {
        let (thread, image) = (self.main(), module.image.get());
        let frame = thread.frame(module);
        // A bound handle would take a wrapped count for its own generation.
        let Some(generation) = module.generation.get().checked_add(1) else {
            return Err(error!(Full, "{}: restarted too often", module.label()));
        };
        self.admit(module, &image)?;
        let no_room = |error: Error| {
            module.mark(if image.is_addon() { mark::REFUSED } else { 0 });
            error.within(&module.label())
        };
        self.check_room(&image, 0).map_err(no_room)?;
        if let Some(part) = self.parts.settings {
            module.settings.set((part.build)(self, image.note)?);
        }
        frame
            .raw
            .shared
            .set(module.alloc_state(&self.arena, 0)?.start());
        if let (true, Some((_, addons))) = (image.is_addon(), self.source.get()) {
            (addons.open)(self, module)?;
        }
        self.publish(module).map_err(no_room)?;
        module.generation.set(generation);
        self.set_state(module, State::Starting);
        frame.raw.settings.set(module.settings.get().start());
        if let Some(part) = self.parts.settings {
            (part.announce)(thread, module)?;
        }
        thread.run_hook(frame, module.note().records(), Hook::Startup)?;
        thread.attach(module)
    }

    /// Undoes exactly the steps of a start that completed.
    #[inline(never)]
    fn dismantle(&self, module: &Module) {
        let thread = self.main();
        let frame = thread.frame(module);
        thread.detach(module);
        if frame.set_flag(abi::HAS_SHARED, false) {
            thread.run_closing(frame, module.note().records(), Hook::Shutdown);
        }
        thread.revoke(module, true);
        self.unpublish(module);
        frame.drop_overlay(module);
        frame.raw.settings.set(core::ptr::null());
        self.arena.clear(&module.settings);
        self.arena
            .free(Block::at(frame.raw.shared.replace(core::ptr::null_mut())));
    }

    /// Stops a running module, and leaves its code open.
    pub(crate) fn stop(&self, module: &Module) {
        self.set_state(module, State::Stopping);
        self.dismantle(module);
        self.started.remove(module.index);
        self.set_state(module, State::Stopped);
    }

    /// Records why a module does not run, and turns to its next candidate if it has one.
    #[inline(never)]
    pub(crate) fn fail(
        &self,
        module: &Module,
        state: State,
        kind: ErrorKind,
        reason: &dyn Display,
    ) {
        self.arena.replace(
            &module.reason,
            self.arena
                .text(format_args!("{reason}"))
                .unwrap_or_default(),
        );
        module.kind.set(kind);
        module.mark(mark::UNREPORTED);
        self.set_state(
            module,
            if kind == ErrorKind::Quarantined {
                State::Quarantined
            } else {
                state
            },
        );
        if let (false, Some((_, addons))) = (module.has(mark::RESTART), self.source.get()) {
            (addons.failed)(self, module);
        }
    }

    /// Frees the slot of a module, stopping it first if it runs.
    #[inline(never)]
    pub(crate) fn remove(&self, module: &Module) {
        if module.is(State::Running) {
            self.stop(module);
        }
        let image = self.install(module, Image::EMPTY);
        if let Some((_, addons)) = self.source.get() {
            (addons.discard)(self, image);
        }
        for block in [
            module.reason.take(),
            module.fallback.take(),
            module.handover.take(),
        ] {
            self.arena.free(block);
        }
        module.marks.set(0);
        module.state.set(State::Stopped);
    }

    pub(crate) fn stop_all(&self) {
        self.main().abort_request();
        if let Some(part) = self.parts.objects {
            (part.revoke)(self.main(), super::NONE, true);
        }
        while let Some(module) = self.running().next_back() {
            self.stop(module);
        }
    }
}
