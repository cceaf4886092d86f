//! Changing one setting, for good or until the request ends.
//!
//! The new values are the current ones with that one replaced. So whatever else the configuration
//! says by now, no other setting changes under a running module.

use super::settings::{self, SettingsScope};
use super::thread::Thread;
use super::{call, lookup, report};
use crate::declare::assignment::{self, Assignment, Rank};
use crate::declare::state::State;
use crate::declare::value::Value;
use crate::engine::tables::config::{ConfigWriter, Entries};
use crate::engine::tables::modules::{Module, ModuleId};
use crate::engine::tables::objects::{Object, Phase};
use crate::engine::tables::overlay::{Holder, Proposal};
use crate::error::ErrorKind;
use crate::fault::{Outcome, fault};
use crate::linked;
use crate::memory::values::Values;
use crate::text::{cut, same};

/// What the first half of a key names: a module, or an instance.
pub(crate) struct Target<'a> {
    pub(crate) scope: SettingsScope<'a>,
    pub(crate) is_running: bool,
    module: &'a Module,
    /// For an instance that is running.
    object: Option<&'a Object>,
}

impl<'a> Target<'a> {
    pub(crate) fn named(thread: &'a Thread, name: &'a str) -> Outcome<'a, Self> {
        let of_module = |module: &'a Module| Self {
            scope: SettingsScope::of_module(module.note()),
            is_running: module.is(State::Running),
            module,
            object: None,
        };
        let found = thread
            .modules()
            .find(name)
            .map(of_module)
            .or_else(|| Self::instance(thread, name));
        found.ok_or_else(|| lookup::no_module(thread, name))
    }

    fn instance(thread: &'a Thread, name: &str) -> Option<Self> {
        thread
            .parts()
            .objects()
            .filter(|_| thread.gate().is_main())?;
        let entry = thread.entries().declaration(name)?;
        let object = thread
            .objects()
            .instance(name)
            .filter(|object| object.is(Phase::Live));
        // The configuration may by now name another class than the one that runs.
        let (module, class) = match object {
            Some(object) => lookup::class_of(thread, object),
            None => lookup::class(thread, entry.value, ModuleId::HOST).ok()?,
        };
        Some(Self {
            scope: SettingsScope::of_object(entry.instance()?, class),
            is_running: object.is_some(),
            module,
            object,
        })
    }

    /// The version that a value is saved for. A built-in's are for every version.
    pub(crate) fn saved_for(&self) -> &'a str {
        match self.module.image().is_addon() {
            true => assignment::saved_for(self.module.note().version()),
            false => "",
        }
    }

    fn object(&self) -> Option<&'a Object> {
        linked::OBJECTS.guard(self.object)
    }

    pub(crate) fn holder(&self) -> Holder {
        Holder::new(self.module.id(), self.object().map_or(0, Object::handle))
    }

    fn with_lasting<T>(&self, look: impl FnOnce(&[Value<'_>]) -> T) -> T {
        match self.object() {
            Some(object) => object.with_settings(look),
            None => look(self.module.settings().get()),
        }
    }

    /// Shows `look` the values that a call on this thread sees.
    pub(crate) fn with_current<T>(
        &self,
        thread: &Thread,
        look: impl FnOnce(&[Value<'_>]) -> T,
    ) -> T {
        thread
            .overlay()
            .with_values(self.holder(), |changed| match changed {
                Some(values) => look(values),
                None => self.with_lasting(look),
            })
    }

    fn offer(&self, thread: &Thread, values: &[Value<'_>], index: usize) -> Outcome<'static> {
        match self.object() {
            Some(object) => call::with_object(thread, object, &mut |frame| {
                self.scope.offer(thread, frame, values, index)
            }),
            None => self
                .scope
                .offer(thread, thread.context(self.module), values, index),
        }
    }

    /// The current values with one changed, if its hook takes that.
    fn propose(
        &self,
        thread: &Thread,
        index: usize,
        value: Value<'_>,
    ) -> Outcome<'static, Option<Values>> {
        let values = self.with_current(thread, |current| {
            settings::copy(thread.allocator(), current, Some((index, value)))
        })?;
        self.offer(thread, values.as_ref().map_or(&[], Values::get), index)
            .map_err(|fault| {
                let refusal = thread.message().explain(fault);
                thread
                    .message()
                    .record(refusal.with_code(ErrorKind::Setting as i32))
            })?;
        Ok(values)
    }

    /// An object's context is made for each call, but a module's stays.
    fn show_current(&self, thread: &Thread) {
        if self.object().is_none() {
            self.with_current(thread, |values| {
                thread.context(self.module).point_to_settings(values)
            });
        }
    }
}

/// The target of a key, with the index of its setting and the new value.
fn prepare<'a>(
    thread: &'a Thread,
    entry: Assignment<'a>,
) -> Outcome<'a, (Target<'a>, usize, Value<'a>)> {
    let (scope, name) = cut(entry.key, b'.');
    if name.is_empty() {
        return Err(fault!(NotASetting, entry.key));
    }
    let target = Target::named(thread, scope)?;
    let (index, setting) = target.scope.find(thread, name)?;
    if target.is_running && !setting.runtime {
        return Err(fault!(FixedSetting, entry.key));
    }
    let value = target.scope.read(thread, &setting, (entry, None))?;
    entry.validate()?;
    Ok((target, index, value))
}

impl Target<'_> {
    /// Changes one lasting value of what runs, once its hook has taken it and `keep` has succeeded.
    fn change(
        &self,
        thread: &Thread,
        key: &str,
        (index, value): (usize, Value<'_>),
        keep: &mut dyn FnMut() -> Outcome<'static>,
    ) -> Outcome<'static> {
        if !thread.overlay().is_empty() {
            return Err(thread.message().about(key, fault!(SettingsOfRequest)));
        } else if !self.is_running {
            return keep();
        }
        let values = self.propose(thread, index, value)?;
        keep().inspect_err(|_| {
            thread
                .message()
                .aside(&mut || _ = self.with_lasting(|old| self.offer(thread, old, index)))
        })?;
        match self.object() {
            Some(object) => object.set_settings(values),
            None => drop(self.module.settings().replace(values)),
        }
        self.show_current(thread);
        Ok(())
    }
}

pub(crate) fn for_good<'a>(thread: &'a Thread, key: &'a str, text: &'a str) -> Outcome<'a> {
    let entry = Assignment::new(key, text, Rank::Runtime);
    assign(thread, entry, &mut || Ok(()))
}

fn assign<'a>(
    thread: &'a Thread,
    entry: Assignment<'a>,
    keep: &mut dyn FnMut() -> Outcome<'static>,
) -> Outcome<'a> {
    let (target, index, value) = prepare(thread, entry)?;
    let entries = thread.entries();
    // All memory is taken before the hook hears of the value.
    let lines = Entries::default();
    let mut writer = ConfigWriter::new(&lines, thread.arena());
    let is_saved = entry.rank == Rank::Saved;
    let version = if is_saved { target.saved_for() } else { "" };
    writer.push_setting(Assignment {
        file: version,
        ..entry
    })?;
    if is_saved && entries.has(entry.key, Rank::Host) {
        // The saved value applies now, though the host's value wins at the next start.
        writer.push_setting(Assignment {
            rank: Rank::Runtime,
            ..entry
        })?;
    }
    target.change(thread, entry.key, (index, value), keep)?;
    entries.remove(entry.key, Rank::Runtime);
    if is_saved {
        // What earlier versions had stays, for a rollback.
        entries.retain(&mut |old| !(old.is_saved_from(version) && same(old.key, entry.key)));
    }
    entries.append(&lines);
    Ok(())
}

/// Sets a saved value. `keep` writes that down.
pub(crate) fn save<'a>(
    thread: &'a Thread,
    key: &'a str,
    text: &'a str,
    keep: &mut dyn FnMut() -> Outcome<'static>,
) -> Outcome<'a> {
    assign(thread, Assignment::new(key, text, Rank::Saved), keep)
}

/// Goes back to what lies beneath a saved value. `keep` writes that down.
pub(crate) fn unsave<'a>(
    thread: &'a Thread,
    key: &'a str,
    keep: &mut dyn FnMut() -> Outcome<'static>,
) -> Outcome<'a> {
    let (scope, name) = cut(key, b'.');
    let is_in_force = thread
        .entries()
        .setting(scope, name)
        .is_some_and(|entry| entry.rank == Rank::Saved);
    let target = Target::named(thread, scope).ok().filter(|_| is_in_force);
    let found = target.and_then(|target| Some((target.scope.find(thread, name).ok()?, target)));
    match found {
        Some(((index, setting), target)) if setting.runtime => {
            let default = Assignment::default_of(&setting);
            let beneath = thread
                .entries()
                .unsaved_setting(scope, name)
                .unwrap_or(default);
            let values = Values::collect(thread.allocator(), &|push| {
                target.scope.push(thread, &setting, (beneath, None), push)
            })?;
            let value = values
                .as_ref()
                .and_then(|values| values.get().first().copied());
            target.change(thread, key, (index, value.unwrap_or(Value::NULL)), keep)?;
        }
        _ => keep()?,
    }
    thread.entries().remove(key, Rank::Saved);
    Ok(())
}

pub(crate) fn for_request<'a>(thread: &'a Thread, key: &'a str, text: &'a str) -> Outcome<'a> {
    let entry = Assignment::new(key, text, Rank::Request);
    let (target, index, value) = prepare(thread, entry)?;
    if !(thread.request().is_open() && target.is_running) {
        return Err(fault!(NoRequestToSet, key));
    }
    lookup::ready(thread, target.module.id())?;
    let proposal = Proposal::new(thread.allocator(), target.holder(), index, &entry)?;
    let values = target.propose(thread, index, value)?;
    thread.overlay().accept(proposal, values);
    thread.request().set_dirty(true);
    target.show_current(thread);
    Ok(())
}

/// Goes back to the lasting settings. Each hook hears of the old value, but may not refuse it.
pub(crate) fn undo_request(thread: &Thread) {
    if !linked::REQUEST_SETTINGS.is_set() {
        return;
    }
    let each_target = |visit: &dyn Fn(&Target<'_>, usize)| {
        thread.overlay().each_key(&mut |key, index| {
            if let Ok(target) = Target::named(thread, cut(key, b'.').0)
                && target.is_running
            {
                visit(&target, index);
            }
        });
    };
    each_target(&|target, index| {
        if let Err(fault) = target.with_lasting(|lasting| target.offer(thread, lasting, index)) {
            report::log_failure(thread, target.module.id(), fault);
        }
    });
    // Whatever their state: a panic of the host may have left one halfway to stopping.
    for module in thread.modules().by_row() {
        thread
            .context(module)
            .point_to_settings(module.settings().get());
    }
    thread.overlay().forget(None);
}
