//! The records of a note: a tag, text and a NUL each. `docs/abi.md` gives the format.

use super::dependency::{Dependency, Matcher, Relation};
use super::setting::{Setting, SettingFields, SettingFlaw};
use super::signature::{Signature, Types};
use crate::fault::Outcome;
use crate::text::{cut, equal, split_at, trim};

pub(crate) const DEFERRED_FUNCTION: u8 = b'D';
pub(crate) const DEFERRED_METHOD: u8 = b'E';

/// What a record declares.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Tag {
    Version,
    Author,
    Requires,
    Optional,
    Conflicts,
    Function,
    Override,
    Setting,
    Hook,
    Class,
    Resource,
    Method,
    ClassSetting,
    /// The hook that lets a module or object finish its work.
    Drain,
    /// The module needs a host that runs tasks.
    Deferral,
    DataVersion,
    /// The name, a description, or a later release's record. None of them gets a row.
    Unknown,
}

impl Tag {
    pub(crate) const fn of(byte: u8) -> Self {
        match byte {
            b'V' => Self::Version,
            b'a' => Self::Author,
            b'R' => Self::Requires,
            b'W' => Self::Optional,
            b'X' => Self::Conflicts,
            b'F' | DEFERRED_FUNCTION => Self::Function,
            b'O' => Self::Override,
            b'S' => Self::Setting,
            b'H' => Self::Hook,
            b'C' => Self::Class,
            b'T' => Self::Resource,
            b'M' | DEFERRED_METHOD => Self::Method,
            b'G' => Self::Drain,
            b'U' => Self::Deferral,
            b'K' => Self::DataVersion,
            b'P' => Self::ClassSetting,
            _ => Self::Unknown,
        }
    }

    pub(crate) const fn has_signature(self) -> bool {
        matches!(self, Self::Function | Self::Method | Self::Override)
    }

    pub(crate) const fn has_callback(self) -> bool {
        self.has_signature() || matches!(self, Self::Hook | Self::Drain)
    }

    /// A class or a resource type. Each lasts until the next.
    pub(crate) const fn begins_class(self) -> bool {
        matches!(self, Self::Class | Self::Resource)
    }

    pub(crate) const fn is_dependency(self) -> bool {
        matches!(self, Self::Requires | Self::Optional | Self::Conflicts)
    }

    pub(crate) const fn is_setting(self) -> bool {
        matches!(self, Self::Setting | Self::ClassSetting)
    }
}

/// A callback that the registry runs at a fixed point.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Hook {
    Startup,
    Shutdown,
    LocalStartup,
    LocalShutdown,
    RequestStartup,
    RequestShutdown,
    PostRequest,
    Info,
    Handover,
    Health,
    Change,
    Constructor,
    Configure,
    Destructor,
}

impl Hook {
    /// The hook that a record's text names.
    pub(crate) const fn of(text: &str) -> Option<Self> {
        const NAMES: [(&str, Hook); 14] = [
            ("startup", Hook::Startup),
            ("shutdown", Hook::Shutdown),
            ("local_startup", Hook::LocalStartup),
            ("local_shutdown", Hook::LocalShutdown),
            ("request_startup", Hook::RequestStartup),
            ("request_shutdown", Hook::RequestShutdown),
            ("post_request", Hook::PostRequest),
            ("info", Hook::Info),
            ("handover", Hook::Handover),
            ("health", Hook::Health),
            ("change", Hook::Change),
            ("constructor", Hook::Constructor),
            ("configure", Hook::Configure),
            ("destructor", Hook::Destructor),
        ];
        let (wanted, _version) = cut(text, b' ');
        let mut names = NAMES.as_slice();
        while let [(name, hook), rest @ ..] = names {
            if equal(name, wanted) {
                return Some(*hook);
            }
            names = rest;
        }
        None
    }

    pub(crate) const fn belongs_to_class(self) -> bool {
        matches!(self, Self::Constructor | Self::Configure | Self::Destructor)
    }
}

/// Which tags and hooks a note has, so that a search for any other ends at once.
#[derive(Clone, Copy)]
pub(crate) struct Present(u32);

impl Present {
    pub(crate) const NOTHING: Self = Self(0);
    /// The bits of the hooks follow those of the tags.
    const HOOKS_AT: u32 = Tag::Unknown as u32;
    /// A deferred function or a drain hook, for which tasks alone are not enough.
    const DEFERRED_WORK: u32 = 1 << 31;

    pub(crate) const fn add(&mut self, row: &Row) {
        const { assert!(Self::HOOKS_AT + (Hook::Destructor as u32) < Self::DEFERRED_WORK.ilog2()) };
        self.0 |= 1 << row.tag as u32;
        self.0 |= match (row.tag, row.detail) {
            (_, Detail::Hook(hook)) => 1 << (Self::HOOKS_AT + hook as u32),
            (_, Detail::Function(types)) if types.is_deferred() => Self::DEFERRED_WORK,
            (Tag::Drain, _) => Self::DEFERRED_WORK,
            _ => 0,
        };
    }

    pub(crate) const fn has(self, tag: Tag) -> bool {
        self.0 & 1 << tag as u32 != 0
    }

    pub(crate) fn has_deferred_work(self) -> bool {
        self.0 & Self::DEFERRED_WORK != 0
    }

    fn has_hook(self, hook: Hook) -> bool {
        self.0 & 1 << (Self::HOOKS_AT + hook as u32) != 0
    }
}

/// What parsing a record's text found.
#[derive(Clone, Copy)]
pub(crate) enum Detail {
    None,
    Hook(Hook),
    Function(Types),
    Setting(Result<SettingFields, SettingFlaw>),
}

/// One record in the index of its note.
#[derive(Clone, Copy)]
pub struct Row {
    /// Where the record's text starts among the records, after its tag.
    pub(super) start: u16,
    pub(super) length: u16,
    /// The text starts with the name.
    pub(super) name_length: u16,
    /// How many earlier records have a callback.
    pub(super) callback: u16,
    pub(super) tag: Tag,
    pub(super) detail: Detail,
}

impl Row {
    pub(crate) const UNUSED: Self = Self {
        start: 0,
        length: 0,
        name_length: 0,
        callback: 0,
        tag: Tag::Unknown,
        detail: Detail::None,
    };

    pub(crate) const fn detail(&self) -> Detail {
        self.detail
    }
}

/// A checked note, and a row for each record but the name and the descriptions.
#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct Index<'a> {
    /// The first field, where the tool finds the note of a firmware's built-in.
    pub(super) bytes: &'a [u8],
    /// The records. Each row has offsets into this text.
    pub(super) text: &'a str,
    pub(super) name: &'a str,
    pub(super) rows: &'a [Row],
    /// `None` unless a dependency has a range, so that only such a note links the comparing of versions.
    pub(super) matcher: Option<Matcher>,
    pub(super) present: Present,
    /// The row of the first dependency, and the one after the last.
    pub(super) dependencies: (u16, u16),
    pub(super) functions: u16,
    pub(super) callbacks: u16,
}

/// One record, with its place among the others.
#[derive(Clone, Copy)]
pub(crate) struct Record<'a> {
    pub(crate) tag: Tag,
    pub(crate) text: &'a str,
    /// The index of its callback, if its tag has one.
    pub(crate) callback: u16,
    row: &'a Row,
    rest: Records<'a>,
}

/// Consecutive records of a note.
#[derive(Clone, Copy)]
pub(crate) struct Records<'a> {
    index: &'a Index<'a>,
    rows: &'a [Row],
}

impl<'a> Iterator for Records<'a> {
    type Item = Record<'a>;

    fn next(&mut self) -> Option<Record<'a>> {
        let row = self.rows.split_off_first()?;
        let start = usize::from(row.start);
        let text = self.index.text.get(start..start + usize::from(row.length));
        Some(Record {
            tag: row.tag,
            text: text.unwrap_or(""),
            callback: row.callback,
            row,
            rest: *self,
        })
    }
}

impl<'a> Records<'a> {
    pub(super) fn of(index: &'a Index<'a>) -> Self {
        Self {
            index,
            rows: index.rows,
        }
    }

    /// The version of the module whose note these are from.
    pub(crate) fn version(self) -> &'a str {
        let record = Self::of(self.index).seek(Tag::Version);
        record.map_or("", |record| record.text)
    }

    /// The records from the first of these rows, up to the second.
    pub(super) fn within(self, (start, end): (u16, u16)) -> Self {
        let rows = self.rows.get(start.into()..end.into());
        Self {
            rows: rows.unwrap_or(&[]),
            ..self
        }
    }

    /// Moves past the next record whose row is wanted, and returns that record.
    pub(super) fn next_where(&mut self, is_wanted: impl Fn(&Row) -> bool) -> Option<Record<'a>> {
        self.rows = self.rows.get(self.rows.iter().position(is_wanted)?..)?;
        self.next()
    }

    /// The next record with this tag.
    pub(crate) fn seek(&mut self, tag: Tag) -> Option<Record<'a>> {
        let is_present = self.index.present.has(tag);
        is_present.then(|| self.next_where(|row| row.tag == tag))?
    }

    pub(crate) fn tagged(mut self, tag: Tag) -> impl Iterator<Item = Record<'a>> + Clone {
        core::iter::from_fn(move || self.seek(tag))
    }

    pub(crate) fn hook(mut self, hook: Hook) -> Option<Record<'a>> {
        let is_wanted = |row: &Row| matches!(row.detail, Detail::Hook(own) if own == hook);
        let is_present = self.index.present.has_hook(hook);
        is_present.then(|| self.next_where(is_wanted))?
    }

    /// These records, up to the next class or resource type.
    fn before_next_class(self) -> Self {
        let rows = self.rows.split(|row| row.tag.begins_class()).next();
        Self {
            rows: rows.unwrap_or(&[]),
            ..self
        }
    }

    /// The drain hook of the module or class whose records these are.
    pub(crate) fn drain_hook(self) -> Option<Record<'a>> {
        self.before_next_class().seek(Tag::Drain)
    }

    /// The record that has this callback.
    pub(crate) fn with_callback(mut self, callback: u16) -> Option<Record<'a>> {
        // A row has at most one callback, so the wanted one is at least this far on.
        let skipped = callback.checked_sub(self.rows.first()?.callback)?;
        self.rows = self.rows.get(skipped.into()..)?;
        self.next_where(|row| row.callback == callback && row.tag.has_callback())
    }
}

/// The text of the description that is the record after the one which ends at `end`, if it is one.
pub(super) fn description_after(records: &str, end: usize) -> &str {
    let next = records.get(end..).and_then(|rest| rest.strip_prefix("\0d"));
    cut(next.unwrap_or(""), 0).0
}

impl<'a> Record<'a> {
    pub(crate) fn description(self) -> &'a str {
        let end = usize::from(self.row.start) + self.text.len();
        description_after(self.rest.index.text, end)
    }

    /// The name, and the text after it.
    fn split(&self) -> (&'a str, &'a str) {
        split_at(self.text, self.row.name_length.into())
    }

    pub(crate) fn name(&self) -> &'a str {
        self.split().0
    }

    /// For a function, a method or an override.
    pub(crate) fn types(&self) -> Types {
        match self.row.detail {
            Detail::Function(types) => types,
            _ => Types::NONE,
        }
    }

    pub(crate) fn signature(&self) -> Signature<'a> {
        let (name, rest) = self.split();
        Signature::from_parts(name, rest, self.types())
    }

    pub(crate) fn hook(&self) -> Option<Hook> {
        match self.row.detail {
            Detail::Hook(hook) => Some(hook),
            _ => None,
        }
    }

    /// The setting that this declares for the module or object `owner`.
    pub(crate) fn setting(&self, owner: &'a str) -> Outcome<'a, Setting<'a>> {
        match self.row.detail {
            Detail::Setting(Ok(fields)) => Ok(fields.setting(self.name(), self.text)),
            Detail::Setting(Err(flaw)) => Err(flaw.fault(owner, self.text)),
            _ => Err(SettingFlaw::Type.fault(owner, self.text)),
        }
    }

    /// The records of the class or resource type that this one begins.
    pub(crate) fn members(&self) -> Records<'a> {
        self.rest.before_next_class()
    }

    /// The on-change hook that follows a setting's record.
    pub(crate) fn change_hook(mut self) -> Option<u16> {
        let next = self.rest.next_where(|row| row.tag != Tag::Author)?;
        (next.hook() == Some(Hook::Change)).then_some(next.callback)
    }

    pub(crate) fn dependency(&self) -> Dependency<'a> {
        let (name, range) = self.split();
        Dependency {
            relation: match self.tag {
                Tag::Optional => Relation::Optional,
                Tag::Conflicts => Relation::Conflicts,
                _ => Relation::Requires,
            },
            name,
            range: trim(range),
            matcher: self.rest.index.matcher,
        }
    }
}
