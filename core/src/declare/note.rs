//! A module's ELF note: the only description of it, readable without running it.
//!
//! Unsafe: lays an index out in memory that the caller lends as bytes.
#![allow(unsafe_code)]

use super::abi;
use super::dependency::Dependency;
use super::index::{self, Writer};
use super::outline::{self, FIXED_SIZE, Field, MODULE_STATES};
use super::record::{self, Hook, Index, Record, Records, Row, Tag};
use super::setting::Setting;
use super::signature::Signature;
use crate::error::Error;
use crate::fault::{Outcome, fault};
use crate::text::{cut, is_name, same};
use core::mem::MaybeUninit;

/// A checked note.
#[derive(Clone, Copy)]
pub struct Note<'a>(&'a Index<'a>);

/// A block of state that a note declares.
#[derive(Clone, Copy)]
pub(crate) enum StateOf {
    Shared,
    Local,
    Class(u16),
}

/// A declared class or resource type.
#[derive(Clone, Copy)]
pub struct ClassInfo<'a> {
    record: Record<'a>,
    index: u16,
}

fn described<'a>(
    records: impl Iterator<Item = Record<'a>>,
) -> impl Iterator<Item = (Signature<'a>, &'a str)> {
    records.map(|record| (record.signature(), record.description()))
}

fn settings<'a>(records: Records<'a>, tag: Tag) -> impl Iterator<Item = (Setting<'a>, &'a str)> {
    records
        .tagged(tag)
        .filter_map(|record| Some((record.setting("").ok()?, record.description())))
}

impl<'a> ClassInfo<'a> {
    pub(crate) fn records(&self) -> Records<'a> {
        self.record.members()
    }

    /// Its place among its module's classes and resource types.
    pub(crate) fn index(&self) -> u16 {
        self.index
    }

    /// Its name within the module.
    pub fn name(&self) -> &'a str {
        self.record.name()
    }

    /// The kind that it implements, or nothing.
    pub fn kind(&self) -> &'a str {
        cut(self.record.text, b'\t').1
    }

    /// Whether it is a resource type, which has no methods or settings.
    pub fn is_resource(&self) -> bool {
        self.record.tag == Tag::Resource
    }

    /// Its description.
    pub fn description(&self) -> &'a str {
        self.record.description()
    }

    /// Its methods, each with its description.
    pub fn methods(&self) -> impl Iterator<Item = (Signature<'a>, &'a str)> + use<'a> {
        described(self.records().tagged(Tag::Method))
    }

    /// Its settings, each with its description.
    pub fn settings(&self) -> impl Iterator<Item = (Setting<'a>, &'a str)> + use<'a> {
        settings(self.records(), Tag::ClassSetting)
    }
}

impl<'a> Note<'a> {
    pub(crate) const EMPTY: Self = Self(&Index::EMPTY);

    pub(crate) fn indexed(index: &'a Index<'a>) -> Self {
        Self(index)
    }

    /// How much memory [`Note::parse`] needs for the index of this descriptor, in bytes.
    pub fn index_size(bytes: &[u8]) -> usize {
        let padding = align_of::<Index<'_>>() - 1;
        padding + size_of::<Index<'_>>() + index::row_count(bytes) * size_of::<Row>()
    }

    /// Checks the descriptor of a module note, whose words are in this machine's byte order, and
    /// indexes it in `memory`.
    ///
    /// # Errors
    /// `Invalid` for a malformed note, `Unsupported` for one of a later ABI, and `Full` if `memory` is
    /// shorter than [`Note::index_size`].
    pub fn parse(bytes: &'a [u8], memory: &'a mut [MaybeUninit<u8>]) -> Result<Self, Error> {
        let memory = memory
            .get_mut(..Self::index_size(bytes))
            .unwrap_or_default();
        Ok(Self::index(bytes, memory, Writer::Module)?)
    }

    /// Like [`Note::parse`], for `memory` of just the size of the index.
    pub(crate) fn index(
        bytes: &'a [u8],
        memory: &'a mut [MaybeUninit<u8>],
        writer: Writer,
    ) -> Outcome<'a, Self> {
        let padding = memory.as_ptr().addr().wrapping_neg() % align_of::<Index<'_>>();
        let parts = memory.split_at_mut_checked(padding + size_of::<Index<'_>>());
        let (head, tail) = parts.ok_or_else(|| fault!(NoRoomForIndex))?;
        let count = tail.len() / size_of::<Row>();
        let rows = tail.as_mut_ptr().cast::<Row>();
        // SAFETY: `head` ends with aligned room for an index. `tail` follows, so it is aligned for
        // rows, which need less. Both are borrowed for `'a`, and written before they are read.
        unsafe {
            (0..count).for_each(|at| rows.add(at).write(Row::UNUSED));
            let rows = core::slice::from_raw_parts_mut(rows, count);
            let index = Index::new(bytes, rows, writer).map_err(index::Flaw::fault)?;
            let place = head.as_mut_ptr().add(padding).cast::<Index<'a>>();
            place.write(index);
            Ok(Self(&*place))
        }
    }

    /// Checks a descriptor without indexing it, and returns how many callbacks it declares.
    #[doc(hidden)]
    pub fn count_callbacks(bytes: &[u8]) -> Result<usize, Error> {
        let index = Index::new(bytes, &mut [], Writer::Module).map_err(index::Flaw::fault)?;
        Ok(index.callbacks.into())
    }

    /// The name of the first override in a descriptor that has not been checked.
    #[doc(hidden)]
    pub fn peek_override(bytes: &[u8]) -> Option<&str> {
        index::unchecked_texts(bytes, Tag::Override)
            .next()
            .map(|text| cut(text, b'(').0)
    }

    /// The version in a descriptor that has not been checked.
    #[doc(hidden)]
    pub fn peek_version(bytes: &[u8]) -> Option<&str> {
        index::unchecked_texts(bytes, Tag::Version).next()
    }

    /// Whether a descriptor that has not been checked gives its module this setting.
    #[doc(hidden)]
    pub fn peek_setting(bytes: &[u8], name: &str) -> bool {
        index::unchecked_texts(bytes, Tag::Setting).any(|text| same(cut(text, b'\t').0, name))
    }

    /// Refuses a setting of an unknown type or flag, as starting the module or making its object would.
    #[doc(hidden)]
    pub fn check_settings(&self) -> Result<(), Error> {
        for record in self.records().filter(|record| record.tag.is_setting()) {
            record.setting(self.name())?;
        }
        Ok(())
    }

    /// The name in a descriptor that has not been checked, if it is a valid one.
    pub fn peek_name(bytes: &[u8]) -> Option<&str> {
        let first = bytes
            .get(outline::records_at(bytes)..)?
            .split(|&byte| byte == 0)
            .next()?;
        core::str::from_utf8(first.strip_prefix(b"N")?)
            .ok()
            .filter(|name| is_name(name))
    }

    /// Swaps the byte order of a note's words, so that [`Note::parse`] reads a foreign file's.
    pub fn swap_bytes(bytes: &mut [u8]) {
        const WORD: usize = size_of::<u32>();
        bytes
            .chunks_exact_mut(WORD)
            .take(FIXED_SIZE / WORD)
            .for_each(<[u8]>::reverse);
        let words = outline::records_at(bytes) / WORD;
        bytes
            .chunks_exact_mut(WORD)
            .take(words)
            .skip(FIXED_SIZE / WORD)
            .for_each(<[u8]>::reverse);
    }

    /// The note's descriptor.
    pub fn bytes(&self) -> &'a [u8] {
        self.0.bytes
    }

    pub(crate) fn records(&self) -> Records<'a> {
        Records::of(self.0)
    }

    pub(crate) fn has(&self, tag: Tag) -> bool {
        self.0.present.has(tag)
    }

    pub(crate) fn has_classes(&self) -> bool {
        self.has(Tag::Class) || self.has(Tag::Resource)
    }

    pub(crate) fn function_count(&self) -> usize {
        self.0.functions.into()
    }

    pub(crate) fn callback_count(&self) -> usize {
        self.0.callbacks.into()
    }

    pub(crate) fn function_records(&self) -> impl Iterator<Item = Record<'a>> + Clone + use<'a> {
        self.records().tagged(Tag::Function)
    }

    /// Size and alignment of a block of state.
    pub(crate) fn state(&self, which: StateOf) -> (u32, u32) {
        let index = match which {
            StateOf::Shared => 0,
            StateOf::Local => 1,
            StateOf::Class(class) => MODULE_STATES + usize::from(class),
        };
        outline::state(self.bytes(), index)
    }

    /// The text of the first record with this tag.
    fn text(&self, tag: Tag) -> &'a str {
        self.records().seek(tag).map_or("", |record| record.text)
    }

    /// The module's name.
    pub fn name(&self) -> &'a str {
        self.0.name
    }

    /// The module's version; empty for an add-on whose file has no note.
    pub fn version(&self) -> &'a str {
        self.text(Tag::Version)
    }

    /// The module's author.
    pub fn author(&self) -> &'a str {
        self.text(Tag::Author)
    }

    /// The module's description.
    pub fn description(&self) -> &'a str {
        record::description_after(self.0.text, "N".len() + self.name().len())
    }

    /// The ABI version that the module needs.
    pub fn abi(&self) -> u32 {
        Field::Abi.of(self.bytes())
    }

    /// Whether several threads may call the module at once.
    pub fn threads(&self) -> bool {
        Field::Flags.of(self.bytes()) & abi::FLAG_THREADS != 0
    }

    /// Whether its code may be unmapped once it has stopped.
    pub fn unmappable(&self) -> bool {
        Field::Flags.of(self.bytes()) & abi::FLAG_UNMAPPABLE != 0
    }

    /// Whether it needs a host that has deferred calls, or at least tasks.
    pub fn defers(&self) -> bool {
        self.has(Tag::Deferral) || self.has_deferred_work()
    }

    /// Whether it has a deferred function or a drain hook.
    pub(crate) fn has_deferred_work(&self) -> bool {
        self.0.present.has_deferred_work()
    }

    /// Whether it has a `health` hook.
    pub fn has_health(&self) -> bool {
        self.records().hook(Hook::Health).is_some()
    }

    /// The version of the files that it keeps in its data folder, or 0 if it declares none.
    pub fn data_version(&self) -> u32 {
        index::data_version(self.text(Tag::DataVersion)).unwrap_or(0)
    }

    /// Bytes of shared state and of local state.
    pub fn state_sizes(&self) -> (u32, u32) {
        (self.state(StateOf::Shared).0, self.state(StateOf::Local).0)
    }

    /// The names of the module's hooks.
    pub fn hooks(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        let of_module = |hook: Hook| hook != Hook::Change && !hook.belongs_to_class();
        self.records()
            .filter(move |record| record.hook().is_some_and(of_module))
            .map(|record| cut(record.text, b' ').0)
            .chain(self.records().drain_hook().map(|record| record.text))
    }

    /// Its relations to other modules.
    pub fn dependencies(&self) -> impl Iterator<Item = Dependency<'a>> + use<'a> {
        let mut records = self.records().within(self.0.dependencies);
        core::iter::from_fn(move || records.next_where(|row| row.tag.is_dependency()))
            .map(|record| record.dependency())
    }

    /// Its functions, each with its description.
    pub fn functions(&self) -> impl Iterator<Item = (Signature<'a>, &'a str)> + use<'a> {
        described(self.function_records())
    }

    /// The functions that it can put over other modules', each with its description.
    pub fn overrides(&self) -> impl Iterator<Item = (Signature<'a>, &'a str)> + use<'a> {
        described(self.records().tagged(Tag::Override))
    }

    /// Its settings, each with its description.
    pub fn settings(&self) -> impl Iterator<Item = (Setting<'a>, &'a str)> + use<'a> {
        settings(self.records(), Tag::Setting)
    }

    /// Its classes and resource types.
    pub fn classes(&self) -> impl Iterator<Item = ClassInfo<'a>> + use<'a> {
        let count = (Field::States.of(self.bytes()) as usize).saturating_sub(MODULE_STATES);
        let mut rest = self.records();
        let records = core::iter::from_fn(move || rest.next_where(|row| row.tag.begins_class()));
        (0..count as u16)
            .zip(records)
            .map(|(index, record)| ClassInfo { record, index })
    }
}
