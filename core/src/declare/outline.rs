//! The one pass over a note, which checks it and finds its counts and offsets.

use super::record::{Hook, Present, Record, Records, Tag};
use super::signature::Signature;
use super::{abi, version};
use crate::fault::{Fault, Outcome, fault};
use crate::text::{cut, is_name};

/// The largest note, in bytes.
pub const MAX_NOTE: usize = 65_535;
/// The strictest alignment of a block of state.
pub(crate) const MAX_ALIGN: u32 = 4096;
/// The size of the fixed fields in this version of the ABI.
pub(crate) const FIXED_SIZE: usize = 16;
/// Every module has shared and local state, before that of its classes.
pub(crate) const MODULE_STATES: usize = 2;

const NEWER_HOST: &str = "needs a newer host, for";
const BAD_NAME: &str = "a name is 1 to 31 of a-z, 0-9 and _";

/// The fixed fields, by their offsets.
#[derive(Clone, Copy)]
pub(crate) enum Field {
    FixedSize = 0,
    Abi = 4,
    Flags = 8,
    States = 12,
}

fn word(bytes: &[u8], at: usize) -> u32 {
    let word = bytes.get(at..).and_then(<[u8]>::first_chunk);
    word.map_or(0, |word| u32::from_ne_bytes(*word))
}

impl Field {
    pub(crate) fn of(self, bytes: &[u8]) -> u32 {
        word(bytes, self as usize)
    }
}

/// Where the size and alignment of a block of state lie. The records follow the last.
fn state_at(bytes: &[u8], index: usize) -> usize {
    let pairs = index.saturating_mul(size_of::<[u32; 2]>());
    pairs.saturating_add(Field::FixedSize.of(bytes) as usize)
}

/// Size and alignment of a block of state.
pub(crate) fn state(bytes: &[u8], index: usize) -> (u32, u32) {
    let at = state_at(bytes, index);
    (word(bytes, at), word(bytes, at + size_of::<u32>()))
}

pub(crate) fn records_at(bytes: &[u8]) -> usize {
    state_at(bytes, Field::States.of(bytes) as usize)
}

pub(crate) fn unsupported_abi(version: u32) -> Fault<'static> {
    fault!(
        Unsupported,
        "needs ABI {}, but this host has ABI {}: rebuild it or update the host",
        version as usize,
        abi::VERSION as usize
    )
}

/// What the check of a note found.
#[derive(Clone, Copy)]
pub(crate) struct Outline {
    pub(crate) present: Present,
    /// Of the whole note.
    pub(crate) length: u16,
    pub(crate) records_at: u16,
    /// The name follows the first record's tag.
    pub(crate) name_length: u16,
    /// No dependency lies before this offset into the records.
    pub(crate) dependencies_at: u16,
    pub(crate) functions: u16,
    pub(crate) callbacks: u16,
}

impl Outline {
    pub(crate) const EMPTY: Self = Self {
        present: Present::NOTHING,
        length: 0,
        records_at: 0,
        name_length: 0,
        dependencies_at: 0,
        functions: 0,
        callbacks: 0,
    };

    /// Checks a note. With `any_names`, a source wrote it.
    pub(crate) fn of(bytes: &[u8], any_names: bool) -> Outcome<'_, Self> {
        let text = record_text(bytes)?;
        let name = cut(text, 0).0.strip_prefix('N').unwrap_or("");
        let refusal = |cause: &'static str, text| {
            fault!(Invalid, "{}: {}: \"{}\"", name, cause, cut(text, b'\t').0)
        };
        if !(is_name(name) || any_names && !name.is_empty()) {
            return Err(refusal(BAD_NAME, name));
        }
        let mut outline = Self {
            length: bytes.len() as u16,
            records_at: (bytes.len() - text.len()) as u16,
            name_length: name.len() as u16,
            dependencies_at: text.len() as u16,
            ..Self::EMPTY
        };
        let mut checker = Checker::new(Records::new(text, Present::NOTHING), any_names);
        for record in checker.all.skip(1) {
            let hook = (record.tag == Tag::Hook)
                .then(|| Hook::of(record.text))
                .flatten();
            checker
                .check(&record, hook)
                .map_err(|(cause, text)| refusal(cause, text))?;
            outline.present.add(&record, hook);
            outline.functions += u16::from(record.tag.is_function());
            outline.callbacks += u16::from(record.tag.has_callback());
            if record.dependency().is_some() {
                let at = text.len() - record.rest.length() - record.size();
                outline.dependencies_at = outline.dependencies_at.min(at as u16);
            }
        }
        let (version, states) = (
            checker.version.unwrap_or(""),
            Field::States.of(bytes) as usize,
        );
        let aligned = |index| {
            let (_, align) = state(bytes, index);
            align.is_power_of_two() && align <= MAX_ALIGN
        };
        if !any_names && !version::is_valid(version) {
            Err(refusal("bad version", version))
        } else if states != MODULE_STATES + checker.classes || !(0..states).all(aligned) {
            Err(refusal("bad sizes of state", name))
        } else {
            Ok(outline)
        }
    }
}

fn record_text(bytes: &[u8]) -> Outcome<'_, &str> {
    let version = Field::Abi.of(bytes);
    if version != abi::VERSION && bytes.len() >= FIXED_SIZE {
        return Err(unsupported_abi(version));
    }
    let plausible = Field::FixedSize.of(bytes) as usize >= FIXED_SIZE && bytes.len() <= MAX_NOTE;
    let text = bytes
        .get(records_at(bytes)..)
        .filter(|text| plausible && text.ends_with(&[0]));
    text.and_then(|text| core::str::from_utf8(text).ok())
        .ok_or_else(|| fault!(Invalid, "its note is cut short, over 64 KiB or not UTF-8"))
}

/// A set of names that may mistake one for another. It spares most searches for a twin, so that
/// the check stays near linear.
struct Seen([u32; 64]);

impl Seen {
    /// Gives whether the name may have been added before.
    fn add(&mut self, name: &str) -> bool {
        const GOLDEN_RATIO: u32 = 0x9e37_79b1;
        const BITS: u32 = 64 * u32::BITS;
        let mix = |hash: u32, byte| (hash ^ u32::from(byte)).wrapping_mul(GOLDEN_RATIO);
        let place = name.bytes().fold(0, mix) >> (u32::BITS - BITS.ilog2());
        let (word, bit) = (
            &mut self.0[(place / u32::BITS) as usize],
            1 << (place % u32::BITS),
        );
        core::mem::replace(word, *word | bit) & bit != 0
    }
}

/// What the records so far mean for the next.
struct Checker<'a> {
    all: Records<'a>,
    /// The members of the last class.
    class: Option<Records<'a>>,
    classes: usize,
    version: Option<&'a str>,
    after_setting: bool,
    seen: Seen,
    any_names: bool,
}

impl<'a> Checker<'a> {
    fn new(all: Records<'a>, any_names: bool) -> Self {
        Self {
            all,
            class: None,
            classes: 0,
            version: None,
            after_setting: false,
            seen: Seen([0; 64]),
            any_names,
        }
    }

    /// An error is what is wrong, and the text at fault.
    fn check(
        &mut self,
        record: &Record<'a>,
        hook: Option<Hook>,
    ) -> Result<(), (&'static str, &'a str)> {
        if let Some(flaw) = self.flaw(record, hook) {
            return Err((flaw, record.text));
        }
        if record.tag.begins_class() {
            self.class = Some(record.members());
            self.classes += 1;
        } else if record.tag == Tag::Version {
            self.version.get_or_insert(record.text);
        }
        if record.tag.is_remark() {
            return Ok(());
        }
        self.after_setting = matches!(record.tag, Tag::Setting | Tag::ClassSetting);
        if self.seen.add(record.name()) && self.has_twin(record, hook) {
            return Err(("declared twice", record.name()));
        }
        Ok(())
    }

    fn flaw(&self, record: &Record<'_>, hook: Option<Hook>) -> Option<&'static str> {
        let (tag, in_class) = (record.tag, self.class.is_some());
        let (good, flaw) = match tag {
            Tag::Method | Tag::ClassSetting if !in_class => (false, "outside a class"),
            Tag::Function if self.any_names && record.text.ends_with("()") => return None,
            Tag::Function | Tag::Method | Tag::Override => (
                Signature::parse(record.text)
                    .is_some_and(|parsed| tag == Tag::Override || !parsed.is_generic()),
                "expected a signature of up to 12 parameters, such as f(a:l | b:s) -> d, with the types l d b s a z o",
            ),
            Tag::Setting | Tag::ClassSetting | Tag::Class | Tag::Resource => {
                (is_name(record.name()), BAD_NAME)
            }
            Tag::Requires | Tag::Optional | Tag::Conflicts => (
                record.dependency().is_some_and(|other| {
                    is_name(other.name) && version::matches(other.range, "").is_some()
                }),
                "expected a module and a range, such as fan >=1.2, <2",
            ),
            Tag::Hook => (
                hook.is_some_and(|hook| match hook {
                    Hook::Change => self.after_setting,
                    _ => in_class || !hook.belongs_to_class(),
                }),
                "no such hook in this place",
            ),
            Tag::Drain => (record.text == "drain", NEWER_HOST),
            Tag::Deferral => (record.text == "deferred calls", NEWER_HOST),
            _ => (tag == Tag::Version || tag.is_remark(), NEWER_HOST),
        };
        (!good).then_some(flaw)
    }

    /// Whether an earlier record of the same sort, in the same scope, has its name.
    fn has_twin(&self, record: &Record<'_>, hook: Option<Hook>) -> bool {
        let may_repeat = record.tag == Tag::Version
            || record.dependency().is_some()
            || hook == Some(Hook::Change);
        let per_class = matches!(record.tag, Tag::Method | Tag::ClassSetting | Tag::Drain)
            || hook.is_some_and(Hook::belongs_to_class);
        let mut scope = self.class.filter(|_| per_class).unwrap_or(self.all);
        let alike = |other: &Record<'_>| {
            (other.tag == record.tag || other.tag.begins_class() && record.tag.begins_class())
                && other.name() == record.name()
        };
        !may_repeat
            && scope
                .find(alike)
                .is_some_and(|first| !core::ptr::eq(first.text, record.text))
    }
}
