//! The records of a note: a tag, text and a NUL each. `docs/abi.md` gives the format.

use super::dependency::{Dependency, Relation};
use super::signature::Signature;
use crate::text::cut;

pub(crate) const DEFERRED_FUNCTION: u8 = b'D';
pub(crate) const DEFERRED_METHOD: u8 = b'E';

/// What a record declares.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Tag {
    Name,
    Version,
    Author,
    Description,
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
    /// It needs a host with deferred calls. A deferred function and a drain hook say so too.
    Deferral,
    /// A later release's, which this one may pass over.
    Skippable,
    /// A later release's, which this one must refuse.
    Unknown,
}

impl Tag {
    pub(crate) fn of(byte: u8) -> Self {
        match byte {
            b'N' => Self::Name,
            b'V' => Self::Version,
            b'a' => Self::Author,
            b'd' => Self::Description,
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
            b'P' => Self::ClassSetting,
            _ if byte.is_ascii_lowercase() => Self::Skippable,
            _ => Self::Unknown,
        }
    }

    pub(crate) fn is_function(self) -> bool {
        self == Self::Function
    }

    pub(crate) fn has_signature(self) -> bool {
        self.is_function() || matches!(self, Self::Method | Self::Override)
    }

    pub(crate) fn has_callback(self) -> bool {
        self.has_signature() || matches!(self, Self::Hook | Self::Drain)
    }

    /// A class or a resource type. Each lasts until the next.
    pub(crate) fn begins_class(self) -> bool {
        matches!(self, Self::Class | Self::Resource)
    }

    /// Whether it only says more about the module or the record before it.
    pub(crate) fn is_remark(self) -> bool {
        matches!(self, Self::Author | Self::Description | Self::Skippable)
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
    Change,
    Constructor,
    Configure,
    Destructor,
}

impl Hook {
    /// The hook that a record's text names.
    pub(crate) fn of(text: &str) -> Option<Self> {
        const NAMES: [(&str, Hook); 13] = [
            ("startup", Hook::Startup),
            ("shutdown", Hook::Shutdown),
            ("local_startup", Hook::LocalStartup),
            ("local_shutdown", Hook::LocalShutdown),
            ("request_startup", Hook::RequestStartup),
            ("request_shutdown", Hook::RequestShutdown),
            ("post_request", Hook::PostRequest),
            ("info", Hook::Info),
            ("handover", Hook::Handover),
            ("change", Hook::Change),
            ("constructor", Hook::Constructor),
            ("configure", Hook::Configure),
            ("destructor", Hook::Destructor),
        ];
        let (wanted, _version) = cut(text, b' ');
        NAMES
            .iter()
            .find(|(name, _)| *name == wanted)
            .map(|&(_, hook)| hook)
    }

    pub(crate) fn belongs_to_class(self) -> bool {
        matches!(self, Self::Constructor | Self::Configure | Self::Destructor)
    }
}

/// Which tags and hooks a note has, so that a search for any other ends at once.
#[derive(Clone, Copy)]
pub(crate) struct Present(u32);

impl Present {
    pub(crate) const NOTHING: Self = Self(0);
    /// The bits of the hooks follow those of the tags that this release knows.
    const HOOKS_AT: u32 = Tag::Skippable as u32;

    pub(crate) fn add(&mut self, record: &Record<'_>, hook: Option<Hook>) {
        const { assert!(Self::HOOKS_AT + (Hook::Destructor as u32) < u32::BITS) };
        if record.tag != Tag::Skippable {
            self.0 |= 1 << record.tag as u32;
        }
        if record.is_deferred || record.tag == Tag::Drain {
            self.0 |= 1 << Tag::Deferral as u32;
        }
        self.0 |= hook.map_or(0, |hook| 1 << (Self::HOOKS_AT + hook as u32));
    }

    pub(crate) fn has(self, tag: Tag) -> bool {
        self.0 & 1 << tag as u32 != 0
    }

    fn has_hook(self, hook: Hook) -> bool {
        self.0 & 1 << (Self::HOOKS_AT + hook as u32) != 0
    }
}

/// One record, with its place among the others.
#[derive(Clone, Copy)]
pub(crate) struct Record<'a> {
    pub(crate) tag: Tag,
    pub(crate) text: &'a str,
    /// The index of its callback, if its tag has one.
    pub(crate) callback: u16,
    is_deferred: bool,
    pub(crate) rest: Records<'a>,
}

#[derive(Clone, Copy)]
pub(crate) struct Records<'a> {
    text: &'a str,
    callbacks: u16,
    present: Present,
    /// Ends at the next class or resource type.
    in_class: bool,
}

/// As `cut` with a NUL, but a word at a time: most of a module's start goes into finding records.
fn cut_at_nul(text: &str) -> (&str, &str) {
    const WORD: usize = size_of::<usize>();
    const ONES: usize = usize::from_le_bytes([1; WORD]);
    let (words, tail) = text.as_bytes().as_chunks::<WORD>();
    let in_word = |(index, &word): (usize, &[u8; WORD])| {
        // The first zero byte is the first whose top bit the subtraction sets.
        let word = usize::from_le_bytes(word);
        let marks = word.wrapping_sub(ONES) & !word & ONES << 7;
        (marks != 0).then(|| index * WORD + marks.trailing_zeros() as usize / 8)
    };
    let in_tail = || words.len() * WORD + tail.iter().take_while(|&&byte| byte != 0).count();
    let at = words
        .iter()
        .enumerate()
        .find_map(in_word)
        .unwrap_or_else(in_tail);
    (
        text.get(..at).unwrap_or(text),
        text.get(at + 1..).unwrap_or(""),
    )
}

impl<'a> Iterator for Records<'a> {
    type Item = Record<'a>;

    #[inline]
    fn next(&mut self) -> Option<Record<'a>> {
        let (letter, tag) = self.peek()?;
        let callback = self.callbacks;
        Some(Record {
            tag,
            text: self.pass(tag).get(1..).unwrap_or(""),
            callback,
            is_deferred: matches!(letter, DEFERRED_FUNCTION | DEFERRED_METHOD),
            rest: *self,
        })
    }
}

impl<'a> Records<'a> {
    pub(crate) fn new(text: &'a str, present: Present) -> Self {
        Self {
            text,
            callbacks: 0,
            present,
            in_class: false,
        }
    }

    /// The bytes from here to the end of the note.
    pub(crate) fn length(&self) -> usize {
        self.text.len()
    }

    /// The next record's letter and tag.
    #[inline(always)]
    fn peek(&self) -> Option<(u8, Tag)> {
        let letter = self.text.bytes().next().filter(|&byte| byte != 0)?;
        Some((letter, Tag::of(letter))).filter(|(_, tag)| !(self.in_class && tag.begins_class()))
    }

    /// Moves past the next record, which has this tag, and gives it with its letter.
    #[inline]
    fn pass(&mut self, tag: Tag) -> &'a str {
        let record;
        (record, self.text) = cut_at_nul(self.text);
        self.callbacks += u16::from(tag.has_callback());
        record
    }

    /// The next record with this tag.
    #[inline(never)]
    pub(crate) fn seek(&mut self, wanted: Tag) -> Option<Record<'a>> {
        if !self.present.has(wanted) {
            return None;
        }
        while let Some((_, tag)) = self.peek().filter(|&(_, tag)| tag != wanted) {
            self.pass(tag);
        }
        self.next()
    }

    pub(crate) fn tagged(mut self, tag: Tag) -> impl Iterator<Item = Record<'a>> + Clone {
        core::iter::from_fn(move || self.seek(tag))
    }

    pub(crate) fn hook(self, hook: Hook) -> Option<Record<'a>> {
        let named = |record: &Record<'_>| Hook::of(record.text) == Some(hook);
        self.present
            .has_hook(hook)
            .then(|| self.tagged(Tag::Hook).find(named))?
    }

    /// The drain hook of the module or class whose records these are.
    pub(crate) fn drain_hook(self) -> Option<Record<'a>> {
        Self {
            in_class: true,
            ..self
        }
        .seek(Tag::Drain)
    }

    /// The record that has this callback.
    pub(crate) fn with_callback(mut self, callback: u16) -> Option<Record<'a>> {
        self.find(|record| record.tag.has_callback() && record.callback == callback)
    }
}

impl<'a> Record<'a> {
    /// In bytes, with its letter and its NUL.
    pub(crate) fn size(&self) -> usize {
        self.text.len() + 2
    }

    pub(crate) fn description(mut self) -> &'a str {
        let next = self.rest.next().filter(|next| next.tag == Tag::Description);
        next.map_or("", |next| next.text)
    }

    pub(crate) fn signature(&self) -> Signature<'a> {
        match self.text.strip_suffix("()") {
            Some(name) => Signature::bare(name),
            None => Signature::trusted(self.text),
        }
        .deferred(self.is_deferred)
    }

    pub(crate) fn name(&self) -> &'a str {
        if self.tag.has_signature() {
            self.signature().name()
        } else {
            cut(self.text, b'\t').0
        }
    }

    /// The records of the class or resource type that this one begins.
    pub(crate) fn members(&self) -> Records<'a> {
        Records {
            in_class: true,
            ..self.rest
        }
    }

    /// The on-change hook that follows a setting's record.
    pub(crate) fn change_hook(mut self) -> Option<u16> {
        let next = self.rest.find(|next| !next.tag.is_remark())?;
        (next.tag == Tag::Hook && next.text == "change").then_some(next.callback)
    }

    pub(crate) fn dependency(&self) -> Option<Dependency<'a>> {
        let relation = match self.tag {
            Tag::Requires => Relation::Requires,
            Tag::Optional => Relation::Optional,
            Tag::Conflicts => Relation::Conflicts,
            _ => return None,
        };
        Some(Dependency::parse(relation, self.text))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_nul_is_found_at_any_place_among_any_bytes() {
        for filler in ["a", "\u{1}", "\u{80}", "\u{100}"] {
            for (before, after) in
                (0..20).flat_map(|before| (0..10).map(move |after| (before, after)))
            {
                let (before, after) = (filler.repeat(before), filler.repeat(after) + "\0");
                assert_eq!(
                    cut_at_nul(&std::format!("{before}\0{after}")),
                    (&*before, &*after)
                );
                assert_eq!(cut_at_nul(&before), (&*before, ""));
            }
        }
    }
}
