//! Configured instances: named objects that the configuration declares as `:NAME = MODULE.CLASS`.

use super::objects::{Object, Phase};
use super::resolve::Report;
use super::settings::{Scope, Target};
use super::{Core, NONE, Thread};
use crate::config::Entries;
use crate::error::Clipped;
use crate::text::{Str, cut, is_name, same};
use crate::value::Out;
use crate::{Assignment, Config, Error, Level, Value, error};
use core::fmt::Display;

/// The name of the instance that an assignment declares.
pub(crate) fn declared<'r>(entry: &Assignment<'r>) -> Option<&'r str> {
    entry.key.strip_prefix(':')
}

/// The declaration that counts for an instance.
pub(crate) fn declaration(entries: &Entries, name: &str) -> Option<Assignment<'static>> {
    entries
        .iter()
        .filter(|entry| declared(entry).is_some_and(|other| same(other, name)))
        .max_by_key(|entry| entry.rank)
}

impl Object {
    pub(crate) fn error(&self) -> Error {
        match self.reason.get().text() {
            "" => error!(NotRunning, "{} is not running", Str(self.name.get().text())),
            reason => error!(NotRunning, "{}", Str(reason)),
        }
    }
}

impl Core {
    pub(crate) fn instances(&self) -> impl Iterator<Item = &'static Object> + use<> {
        self.main()
            .objects
            .iter()
            .filter(|object| object.is_instance())
    }

    pub(crate) fn instance(&self, name: &str) -> Option<&'static Object> {
        self.instances()
            .find(|object| same(object.name.get().text(), name))
    }

    pub(crate) fn live_instance(&self, name: &str) -> Result<&'static Object, Error> {
        let object = self.instance(name).ok_or_else(|| {
            let hint = self.hint(
                name,
                &mut self.instances().map(|object| object.name.get().text()),
            );
            error!(NotFound, "no instance {}{hint}", Str(name))
        })?;
        if object.is(Phase::Live) {
            Ok(object)
        } else {
            Err(object.error())
        }
    }

    pub(crate) fn instance_target(&self, name: &str) -> Option<Target> {
        let entry = declaration(&self.config, name)?;
        let (module, class) = self.class(entry.value, NONE).ok()?;
        let object = self.instance(name).filter(|object| object.is(Phase::Live));
        // During a change of configuration, the live object may still be of another class.
        let object = object.filter(|object| {
            (object.module.get(), object.class.get()) == (module.index, class.index)
        });
        let scope = Scope {
            name: declared(&entry)?,
            records: class.records(),
            tag: b'P',
        };
        Some(Target {
            scope,
            module,
            object,
            running: object.is_some(),
        })
    }

    /// Starts the instances that are new or due for another try, in the order of the configuration.
    pub(crate) fn start_instances(&self) {
        let thread = self.main();
        for entry in self.config.iter() {
            let Some(name) = declared(&entry) else {
                continue;
            };
            let slot = self.instance(name).map(Ok).unwrap_or_else(|| {
                let object = thread.free_slot()?;
                object
                    .name
                    .set(self.arena.text(format_args!("{}", Str(name)))?);
                object.phase.set(Phase::Idle);
                object.retry.set(true);
                Ok(object)
            });
            match slot {
                Ok(object) if object.is(Phase::Idle) && object.retry.get() => {
                    self.start_instance(object)
                }
                Ok(_) => {}
                Err(error) => thread.complain(&entry.locate(&Error::within(&error, &Str(name)))),
            }
        }
    }

    pub(crate) fn start_instance(&self, object: &'static Object) {
        let (thread, name) = (self.main(), object.name.get().text());
        let Some(entry) = declaration(&self.config, name) else {
            return;
        };
        let result = self.instance_plan(&entry).and_then(|(found, scope)| {
            thread
                .ready(found.0.index)
                .map_err(|error| error.within(&Str(name)))?;
            // From here on a failure is the instance's own, and waits for `start NAME`.
            object.retry.set(false);
            let settings = scope.build(self, &self.arena, &Entries::default())?;
            let source = self.source.get().filter(|_| found.0.image.get().is_addon());
            source.inspect(|(source, _)| {
                source.starting(Some(found.0.image.get().file().token), self.config())
            });
            let built = thread.construct(object, found, (scope, settings), NONE, false);
            thread.end_objects(&|_| false);
            source.inspect(|(source, _)| source.starting(None, self.config()));
            built.map_err(|error| error.within(&Str(name)))
        });
        let message = result.as_ref().err().map_or("", Error::message);
        if message != object.reason.get().text() {
            object.unreported.set(result.is_err());
            let reason = result
                .as_ref()
                .err()
                .and_then(|error| self.arena.text(format_args!("{error}")).ok());
            self.arena
                .replace(&object.reason, reason.unwrap_or_default());
        }
    }

    fn instance_plan(
        &self,
        entry: &Assignment<'static>,
    ) -> Result<
        (
            (&'static super::Module, crate::ClassInfo<'static>),
            Scope<'static>,
        ),
        Error,
    > {
        let name = declared(entry).unwrap_or("");
        let found = match self.find(name) {
            _ if !is_name(name) => Err(error!(Setting, "a name is 1 to 31 of a-z, 0-9 and _")),
            Some(_) => Err(error!(NameTaken, "a module has that name")),
            None => self
                .class(entry.value, NONE)
                .map_err(|error| match self.source.get() {
                    Some((_, addons)) if self.find(cut(entry.value, b'.').0).is_none() => {
                        (addons.why_missing)(self, cut(entry.value, b'.').0).unwrap_or(error)
                    }
                    _ => error,
                }),
        };
        let found = found.map_err(|error| entry.locate(&error.within(&Str(name))))?;
        Ok((
            found,
            Scope {
                name,
                records: found.1.records(),
                tag: b'P',
            },
        ))
    }

    pub(crate) fn report_instances(&self, report: Report<'_>) {
        for object in self.instances() {
            object.ran.set(false);
            if object.unreported.take() {
                report(&object.error());
            }
        }
    }

    /// Fails if an instance that this operation stopped has not come back.
    pub(crate) fn instances_recovered(&self) -> Result<(), Error> {
        self.instances()
            .find(|object| object.ran.get() && object.is(Phase::Idle))
            .map_or(Ok(()), |object| Err(object.error()))
    }

    pub(crate) fn retry_instances(&self) {
        self.instances()
            .filter(|object| object.is(Phase::Idle))
            .for_each(|object| object.retry.set(true));
    }

    /// Checks the class and settings of every instance, without making any.
    pub(crate) fn validate_instances(&self) -> Result<(), Error> {
        for entry in self.config.iter().filter(|entry| declared(entry).is_some()) {
            self.arena.free(self.instance_plan(&entry)?.1.build(
                self,
                &self.arena,
                &Entries::default(),
            )?);
        }
        Ok(())
    }

    /// Ends the instances whose class or settings differ from `before`, and forgets those that are gone.
    pub(crate) fn end_changed_instances(&self, before: Config<'_>) {
        let changed = |object: &Object| {
            let name = object.name.get().text();
            let class = |entries| declaration(entries, name).map(|entry| entry.value);
            let differs = |(setting, _): (crate::Setting<'_>, &str)| {
                let given =
                    |entries: &Entries| entries.winner(name, setting.name).map(|entry| entry.value);
                given(before.entries) != given(&self.config)
            };
            object.is_instance()
                && (class(before.entries) != class(&self.config)
                    || object.class(self).settings().any(differs))
        };
        self.main().end_objects(&changed);
        for object in self
            .instances()
            .filter(|object| declaration(&self.config, object.name.get().text()).is_none())
        {
            self.arena.clear(&object.name);
            self.arena.clear(&object.reason);
            object.ran.set(false);
            object.unreported.set(false);
            object.phase.set(Phase::Free);
        }
    }
}

impl Thread {
    /// Sends a message to the instance that `logger` names. False if it did not take it.
    pub(crate) fn log_to_instance(
        &self,
        level: Level,
        module: &str,
        message: &dyn Display,
    ) -> bool {
        let named = || self.core.instance(self.core.config().get("logger")?);
        let Some(logger) = (self.is_main && !self.logging.get()).then(named).flatten() else {
            return false;
        };
        let text = Clipped::<1024>::format(format_args!("{message}"));
        let args = [
            Value::from(level as u32),
            module.into(),
            text.as_str().into(),
        ];
        // A module may log between giving its failure's message and returning.
        let pending = self.pending.take();
        self.logging.set(true);
        let logged = self
            .call_method(logger.handle.get(), "log", &args, &mut Out::new(&mut []))
            .is_ok();
        self.logging.set(false);
        self.pending.set(pending);
        logged
    }
}
