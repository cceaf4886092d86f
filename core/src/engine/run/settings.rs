//! Turning assignments into the values that a module or an object reads.

use super::gate::Frame;
use super::thread::Thread;
use super::{call, report};
use crate::cause::Cause;
use crate::declare::abi;
use crate::declare::arguments::Checked;
use crate::declare::assignment::{Assignment, Rank};
use crate::declare::note::{ClassInfo, Note};
use crate::declare::out::Out;
use crate::declare::record::{Record, Records, Tag};
use crate::declare::setting::{Setting, SettingType};
use crate::declare::value::Value;
use crate::error::ErrorKind;
use crate::fault::{Fault, Outcome, Subject, fail, fault};
use crate::memory::arena::Allocator;
use crate::memory::values::{Push, Values};
use crate::text::{folder, same};

/// The settings of a module, or of one object.
#[derive(Clone, Copy)]
pub(crate) struct SettingsScope<'a> {
    /// What stands before the dot in its keys.
    name: &'a str,
    records: Records<'a>,
    tag: Tag,
}

/// An assignment, and a value to use in place of its text if the caller gave one that has a type.
pub(crate) type Given<'g> = (Assignment<'g>, Option<Value<'g>>);

impl<'a> SettingsScope<'a> {
    pub(crate) fn of_module(note: Note<'a>) -> Self {
        Self {
            name: note.name(),
            records: note.records(),
            tag: Tag::Setting,
        }
    }

    pub(crate) fn of_object(name: &'a str, class: ClassInfo<'a>) -> Self {
        Self {
            name,
            records: class.records(),
            tag: Tag::ClassSetting,
        }
    }

    pub(crate) fn declared(self) -> impl Iterator<Item = (Setting<'a>, Record<'a>)> + Clone {
        self.records
            .tagged(self.tag)
            .filter_map(move |record| Some((record.setting(self.name).ok()?, record)))
    }

    /// The setting of this name, and its index.
    pub(crate) fn find(self, thread: &Thread, name: &'a str) -> Outcome<'a, (usize, Setting<'a>)> {
        let records = self.records.tagged(self.tag);
        let mut numbered = records.clone().enumerate();
        match numbered.find(|(_, record)| same(record.name(), name)) {
            Some((index, record)) => Ok((index, record.setting(self.name)?)),
            None => {
                let hint = thread.hint(name, &mut records.map(|record| record.name()));
                Err(fault!(UnknownSetting, self.name, name; hint))
            }
        }
    }

    /// The saved value of `setting` that this version of the module may see.
    fn saved(self, thread: &'a Thread, setting: &Setting<'_>) -> Option<Assignment<'a>> {
        let version = self.records.version();
        thread
            .entries()
            .saved_setting(self.name, setting.name, version)
    }

    /// The lasting assignment that counts for `setting`.
    pub(crate) fn assignment(self, thread: &'a Thread, setting: &Setting<'a>) -> Assignment<'a> {
        // A saved value may be from a version that took more.
        let is_readable = |entry: &Assignment<'_>| {
            let double = thread.parts().double.unwrap_or(|_| None);
            setting.kind.read(entry.value, double).is_some()
        };
        let entries = thread.entries();
        let given = match entries.setting(self.name, setting.name) {
            Some(entry) if entry.rank == Rank::Saved => self
                .saved(thread, setting)
                .filter(is_readable)
                .or_else(|| entries.unsaved_setting(self.name, setting.name)),
            given => given,
        };
        given.unwrap_or(Assignment::default_of(setting))
    }

    /// The value that is given for `setting`.
    pub(crate) fn read<'g>(
        self,
        thread: &Thread,
        setting: &Setting<'_>,
        (entry, typed): Given<'g>,
    ) -> Outcome<'a, Value<'g>> {
        let value = match (typed, thread.parts().double) {
            (Some(value), _) => setting.kind.accept(value),
            (None, None) if setting.kind == SettingType::Double => {
                return Err(fault!(MissingPart, self.name, "doubles"));
            }
            (None, double) => setting.kind.read(entry.value, double.unwrap_or(|_| None)),
        };
        value.ok_or_else(|| {
            let remark = if entry.rank == Rank::Default {
                " (the default)"
            } else {
                ""
            };
            let [scope, name, text, remark] =
                [self.name, setting.name, setting.masked(entry.value), remark].map(Subject::Text);
            let message = thread.message();
            let kind = setting.kind;
            message.at(
                &entry,
                fail!(message, BadSetting, scope, name, text, remark, kind),
            )
        })
    }

    /// Reads one value for [`Values::collect`]. A relative path gains the folder of its file.
    pub(crate) fn push(
        self,
        thread: &Thread,
        setting: &Setting<'_>,
        given: Given<'_>,
        push: Push<'_>,
    ) -> Outcome<'a> {
        let value = self.read(thread, setting, given)?;
        let is_relative =
            setting.kind == SettingType::Path && !matches!(value.as_bytes(), Some([] | [b'/', ..]));
        push(
            value,
            if is_relative {
                folder(given.0.file)
            } else {
                ""
            },
        );
        Ok(())
    }

    /// The values that the configuration gives.
    pub(crate) fn build(
        self,
        thread: &'a Thread,
        allocator: Allocator<'_>,
    ) -> Outcome<'a, Option<Values>> {
        self.build_from(thread, allocator, &|setting| {
            (self.assignment(thread, setting), None)
        })
    }

    pub(crate) fn build_from<'g>(
        self,
        thread: &Thread,
        allocator: Allocator<'_>,
        given: &dyn Fn(&Setting<'a>) -> Given<'g>,
    ) -> Outcome<'a, Option<Values>> {
        let values = Values::collect(allocator, &|push| {
            for record in self.records.tagged(self.tag) {
                let setting = record.setting(self.name)?;
                self.push(thread, &setting, given(&setting), push)?;
            }
            Ok(())
        });
        values.map_err(|fault| {
            if fault.kind() == ErrorKind::Full {
                thread.message().about(self.name, fault)
            } else {
                fault
            }
        })
    }

    /// Offers the value at `index` to that setting's on-change hook.
    pub(crate) fn offer(
        self,
        thread: &Thread,
        frame: &Frame,
        values: &[Value<'_>],
        index: usize,
    ) -> Outcome<'static> {
        match (self.records.tagged(self.tag).nth(index), values.get(index)) {
            (Some(record), Some(value)) => offer(thread, frame, record, value),
            _ => Ok(()),
        }
    }

    /// Offers every first value, before the module or object is built.
    pub(crate) fn announce(
        self,
        thread: &'a Thread,
        frame: &Frame,
        values: &[Value<'_>],
    ) -> Outcome<'static> {
        for (index, (setting, record)) in self.declared().enumerate() {
            let version = self.records.version();
            let newest = thread
                .entries()
                .setting(self.name, setting.name)
                .filter(|entry| entry.rank == Rank::Saved);
            if let Some(later) = newest.filter(|entry| !entry.is_saved_up_to(version)) {
                skip_saved(thread, later, fault!(SavedForLater, later.saved_for()));
            }
            let saved = newest.and_then(|_| self.saved(thread, &setting));
            let offered = values
                .get(index)
                .map_or(Ok(()), |value| offer(thread, frame, record, value));
            match (saved, offered) {
                (Some(saved), Ok(())) => {
                    _ = self
                        .read(thread, &setting, (saved, None))
                        .map_err(|fault| skip_saved(thread, saved, fault))
                }
                (Some(saved), Err(fault))
                    if self.assignment(thread, &setting).rank == Rank::Saved =>
                {
                    skip_saved(thread, saved, fault);
                    // `retry_without_refused` sees that the value was refused, and starts the module again.
                    thread.entries().refuse_saved(saved.key, version);
                    return Err(fault!(SavedValueRefused));
                }
                (_, offered) => offered.map_err(|fault| {
                    thread
                        .message()
                        .at(&self.assignment(thread, &setting), fault)
                })?,
            }
        }
        Ok(())
    }
}

/// Runs the on-change hook of the setting that `record` declares, if it has one.
fn offer(
    thread: &Thread,
    frame: &Frame,
    record: Record<'_>,
    value: &Value<'_>,
) -> Outcome<'static> {
    let Some(callback) = record.change_hook() else {
        return Ok(());
    };
    let hook = (record.name(), callback);
    call::run(
        thread,
        frame,
        hook,
        Checked::setting(value),
        abi::NULL,
        &mut Out::new(&mut []),
    )
}

pub(crate) fn skip_saved(thread: &Thread, saved: Assignment<'_>, fault: Fault<'_>) {
    let cause = thread.message().explain(fault);
    let lead = fault!(SavedPassedOver, saved.key);
    report::warn(thread, &format_args!("{lead}: {cause}"));
}

/// Runs `start` again for as long as it fails over a saved value, which is skipped from then on.
pub(crate) fn retry_without_refused<'a>(start: &mut dyn FnMut() -> Outcome<'a>) -> Outcome<'a> {
    loop {
        match start() {
            Err(fault) if fault.cause() == Cause::SavedValueRefused => {}
            outcome => return outcome,
        }
    }
}

/// A copy of `values`, with the one at an index replaced.
pub(crate) fn copy(
    allocator: Allocator<'_>,
    values: &[Value<'_>],
    change: Option<(usize, Value<'_>)>,
) -> Outcome<'static, Option<Values>> {
    Values::collect(allocator, &|push| {
        for (index, &value) in values.iter().enumerate() {
            match change {
                Some((changed, new)) if changed == index => push(new, ""),
                _ => push(value, ""),
            }
        }
        Ok(())
    })
}
