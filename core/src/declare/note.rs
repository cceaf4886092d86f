//! A module's ELF note: the only description of it, readable without running it.
//!
//! Unsafe: a checked note is read again without its checks.
#![allow(unsafe_code)]

use super::abi;
use super::dependency::Dependency;
use super::outline::{self, FIXED_SIZE, Field, MODULE_STATES, Outline};
use super::record::{Hook, Record, Records, Tag};
use super::setting::Setting;
use super::signature::Signature;
use crate::error::Error;
use crate::fault::Outcome;
use crate::text::{cut, is_name};
use core::marker::PhantomData;

/// A checked note.
#[derive(Clone, Copy)]
pub struct Note<'a> {
    /// The first of `outline.length` bytes. Every row of the module table holds a note, so this
    /// does without a slice's own length.
    start: *const u8,
    outline: Outline,
    bytes: PhantomData<&'a [u8]>,
}

// SAFETY: it stands for a `&[u8]`.
unsafe impl Send for Note<'_> {}
// SAFETY: as above.
unsafe impl Sync for Note<'_> {}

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
        .filter_map(|record| Some((Setting::parse(record.text)?, record.description())))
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
    pub(crate) const EMPTY: Self = Self {
        start: core::ptr::dangling(),
        outline: Outline::EMPTY,
        bytes: PhantomData,
    };

    /// Checks the descriptor of a module note, whose words are in this machine's byte order.
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Error> {
        Ok(Self::check(bytes, false)?)
    }

    /// With `any_names`, a source wrote the note.
    pub(crate) fn check(bytes: &'a [u8], any_names: bool) -> Outcome<'a, Self> {
        let outline = Outline::of(bytes, any_names)?;
        Ok(Self {
            start: bytes.as_ptr(),
            outline,
            bytes: PhantomData,
        })
    }

    /// Refuses a setting of an unknown type or flag, as starting the module or making its object would.
    #[doc(hidden)]
    pub fn check_settings(&self) -> Result<(), Error> {
        for record in self
            .records()
            .filter(|record| matches!(record.tag, Tag::Setting | Tag::ClassSetting))
        {
            Setting::checked(self.name(), record.text)?;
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
        // SAFETY: `check` took the start and the length from one slice that is borrowed for `'a`.
        unsafe { core::slice::from_raw_parts(self.start, self.outline.length.into()) }
    }

    #[inline(always)]
    fn record_text(&self) -> &'a str {
        let text = self
            .bytes()
            .get(self.outline.records_at.into()..)
            .unwrap_or(&[]);
        // SAFETY: `Outline::of` checked that these bytes are UTF-8.
        unsafe { core::str::from_utf8_unchecked(text) }
    }

    pub(crate) fn records(&self) -> Records<'a> {
        Records::new(self.record_text(), self.outline.present)
    }

    pub(crate) fn has(&self, tag: Tag) -> bool {
        self.outline.present.has(tag)
    }

    pub(crate) fn has_classes(&self) -> bool {
        self.has(Tag::Class) || self.has(Tag::Resource)
    }

    pub(crate) fn function_count(&self) -> usize {
        self.outline.functions.into()
    }

    #[doc(hidden)]
    pub fn callback_count(&self) -> usize {
        self.outline.callbacks.into()
    }

    pub(crate) fn function_records(&self) -> impl Iterator<Item = Record<'a>> + Clone + use<'a> {
        self.records()
            .tagged(Tag::Function)
            .take(self.function_count())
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
    pub(crate) fn text(&self, tag: Tag) -> &'a str {
        self.records().seek(tag).map_or("", |record| record.text)
    }

    /// The module's name.
    pub fn name(&self) -> &'a str {
        self.record_text()
            .get(1..usize::from(self.outline.name_length) + 1)
            .unwrap_or("")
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
        self.records().next().map_or("", Record::description)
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

    /// Whether it needs a host that has deferred calls.
    pub fn defers(&self) -> bool {
        self.has(Tag::Deferral)
    }

    /// Bytes of shared state and of local state.
    pub fn state_sizes(&self) -> (u32, u32) {
        (self.state(StateOf::Shared).0, self.state(StateOf::Local).0)
    }

    /// The names of the module's hooks.
    pub fn hooks(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        let of_module = |name: &&str| {
            Hook::of(name).is_some_and(|hook| hook != Hook::Change && !hook.belongs_to_class())
        };
        self.records()
            .tagged(Tag::Hook)
            .map(|record| cut(record.text, b' ').0)
            .filter(of_module)
            .chain(self.records().drain_hook().map(|record| record.text))
    }

    /// Its relations to other modules.
    pub fn dependencies(&self) -> impl Iterator<Item = Dependency<'a>> + use<'a> {
        let text = self
            .record_text()
            .get(self.outline.dependencies_at.into()..);
        Records::new(text.unwrap_or(""), self.outline.present)
            .filter_map(|record| record.dependency())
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
        let records = self.records().filter(|record| record.tag.begins_class());
        (0..count as u16)
            .zip(records)
            .map(|(index, record)| ClassInfo { record, index })
    }
}
