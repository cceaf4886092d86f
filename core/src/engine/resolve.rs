//! Putting modules in order: dependencies first, and otherwise by name.

use super::{Core, Image, Module, NONE, mark};
use crate::text::{Show, Str, cut, pieces};
use crate::{Dependency, Error, ErrorKind, Relation, State, error, version};
use core::fmt;

/// Where problems go that do not fail the operation.
pub(crate) type Report<'r> = &'r mut dyn FnMut(&Error);

impl Image {
    /// Its dependencies, from the note and from its `.deps` file.
    pub(crate) fn dependencies(&self) -> impl Iterator<Item = Dependency<'static>> + use<> {
        let required = |name| Dependency {
            relation: Relation::Requires,
            name,
            range: "",
        };
        self.note
            .dependencies()
            .chain(pieces(self.extra_requires(), b'\n').map(required))
    }
}

impl Module {
    /// The dependency that the resolver is working on.
    #[inline(never)]
    fn need(&self) -> Option<Dependency<'static>> {
        self.image
            .get()
            .dependencies()
            .nth(self.cursor.get().into())
    }

    fn advance(&self) {
        self.cursor.set(self.cursor.get() + 1);
    }
}

impl Core {
    /// Starts every waiting module that can be started, and then the configured instances.
    pub(crate) fn start_pending(&self) {
        while self.all().any(|module| module.is(State::Pending)) {
            if let Some((_, addons)) = self.source.get() {
                (addons.gather)(self);
            }
            // An override needs its target running, and does not declare which that is.
            for deferred in [mark::OVERRIDES, 0] {
                let mut at = 0;
                while let Some(index) = self.by_name.items().get(at) {
                    let module = self.module(index.get());
                    if module.is(State::Pending) && !module.has(deferred) {
                        self.start_tree(module);
                    } else {
                        at += 1;
                    }
                }
            }
        }
        if let Some(part) = self.parts.objects {
            (part.start_instances)(self);
        }
    }

    /// A depth-first walk whose stack is the chain of `parent` fields, so it needs no memory.
    fn start_tree(&self, root: &'static Module) {
        let mut top = root;
        root.parent.set(NONE);
        loop {
            top.mark(mark::VISITING);
            let Some(need) = top.need() else {
                if let Err(error) = self.start(top) {
                    self.fail(top, State::Failed, error.kind(), &error);
                }
                match self.pop(top) {
                    Some(parent) => top = parent,
                    None => return,
                }
                continue;
            };
            let (required, name) = (need.relation == Relation::Requires, Str(need.name));
            let other = match (self.find(need.name), self.source.get()) {
                _ if need.relation == Relation::Conflicts => None,
                (None, Some((_, addons))) if required => Some((addons.require)(self, need.name)),
                (None, None) if required => Some(Err(error!(NotFound, "no such module"))),
                (found, _) => found.map(Ok),
            };
            let skip = |module: &Module, cause: &dyn fmt::Display| {
                let reason = format_args!("{}: needs {name}: {cause}", module.label());
                self.fail(module, State::Skipped, ErrorKind::Dependency, &reason);
            };
            match other {
                Some(Ok(other)) if other.has(mark::VISITING) => {
                    match self.break_cycle(top, other) {
                        Some(next) => top = next,
                        None => return,
                    }
                }
                Some(Ok(other)) if other.is(State::Pending) => {
                    other.parent.set(top.index);
                    top = other;
                }
                Some(Ok(other)) if other.is(State::Running) => {
                    let version = other.note().version();
                    if version::matches(need.range, version) == Some(true) {
                        top.advance();
                        continue;
                    }
                    skip(
                        top,
                        &format_args!("version {} is not {}", Str(version), Str(need.range)),
                    );
                }
                // Down a chain of skipped modules, each keeps only the first cause.
                Some(Ok(other)) if required && other.is(State::Skipped) => {
                    let cause = cut(cut(other.reason(), b':').1, b':');
                    match other
                        .need()
                        .and_then(|need| self.find(need.name))
                        .is_some_and(Module::has_failed)
                    {
                        true => skip(top, &Str(crate::text::trim(cause.1))),
                        false => skip(top, &Str(other.reason())),
                    }
                }
                Some(Ok(other)) if required => skip(top, &other.error()),
                Some(Err(error)) => skip(top, &error),
                _ => top.advance(),
            }
            if top.has_failed() {
                let Some(parent) = self.pop(top) else { return };
                top = parent;
            }
        }
    }

    fn pop(&self, top: &Module) -> Option<&'static Module> {
        top.unmark(mark::VISITING);
        self.modules.get(usize::from(top.parent.get()))
    }

    /// `top` needs `head`, which is below it on the stack. Gives up the nearest optional dependency
    /// on the way, or fails `head` if there is none. Returns the new top.
    fn break_cycle(
        &self,
        mut top: &'static Module,
        head: &'static Module,
    ) -> Option<&'static Module> {
        loop {
            if top
                .need()
                .is_some_and(|need| need.relation == Relation::Optional)
            {
                top.advance();
                return Some(top);
            }
            if top.index == head.index {
                break;
            }
            top = self.pop(top)?;
        }
        let cycle = Show(|f: &mut fmt::Formatter<'_>| {
            write!(f, "{0}: dependency cycle: {0}", head.label())?;
            let mut at = head;
            while let Some(next) = at.need().and_then(|need| self.find(need.name)) {
                write!(f, " -> {}", next.label())?;
                if next.index == head.index {
                    break;
                }
                at = next;
            }
            Ok(())
        });
        self.fail(head, State::Failed, ErrorKind::Dependency, &cycle);
        self.pop(head)
    }

    /// Tells of the failures that nobody has heard of yet.
    pub(crate) fn report(&self, report: Report<'_>) {
        for module in self
            .all()
            .filter(|module| module.has(mark::UNREPORTED) && !module.has(mark::WANTED))
        {
            report(&module.error());
        }
        if let Some(part) = self.parts.objects {
            (part.report)(self, report);
        }
    }

    /// The failure of the first module with one of these marks.
    pub(crate) fn outcome(&self, marks: u16) -> Result<(), Error> {
        self.all()
            .find(|module| module.has(marks) && !module.is(State::Running))
            .map_or(Ok(()), |m| Err(m.error()))
    }

    /// Ends an operation: frees the slots of refused files, and forgets its marks.
    pub(crate) fn conclude(&self) {
        self.report(&mut |error| self.main().complain(error));
        for module in self.modules {
            if module.has(mark::REFUSED) {
                self.remove(module);
            }
            self.arena.free(module.handover.take());
            module.unmark(mark::TRANSIENT);
        }
    }

    /// The first start: the built-ins, the configuration's add-ons, and the add-ons in `wanted`.
    pub(crate) fn boot(
        &self,
        wanted: &mut dyn Iterator<Item = &str>,
        report: Report<'_>,
    ) -> Result<(), Error> {
        let mut result = match self.source.get() {
            Some((_, addons)) => (addons.stage_all)(self, wanted, report),
            None => {
                let absent = |name: &&str| self.find(name).is_none();
                self.config()
                    .all("extension")
                    .filter(absent)
                    .for_each(|name| report(&no_source(name)));
                Iterator::find(&mut &mut *wanted, absent)
                    .map_or(Ok(()), |name| Err(no_source(name)))
            }
        };
        if result.is_ok() {
            for module in self.all().filter(|module| module.is(State::Stopped)) {
                module.requeue(&self.arena);
            }
            self.start_pending();
            self.report(report);
            self.all()
                .for_each(|module| module.unmark(mark::UNREPORTED));
            if let Some(part) = self.parts.settings {
                (part.check_keys)(self, &mut |_, error| report(error));
            }
            result = self
                .outcome(mark::WANTED)
                .and_then(|()| self.check_required());
        }
        if result.is_err() {
            self.stop_all();
        }
        result
    }

    pub(crate) fn check_required(&self) -> Result<(), Error> {
        for name in self.config().all("required") {
            match self.get(name) {
                Ok(module) if module.is(State::Running) => {}
                found => {
                    return Err(found
                        .map_or_else(|error| error, Module::error)
                        .within(&Str("required")));
                }
            }
        }
        Ok(())
    }
}

pub(crate) fn no_source(request: &str) -> Error {
    error!(
        Unsupported,
        "{}: this build cannot load any add-ons",
        Str(request)
    )
}
