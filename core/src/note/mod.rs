//! A module's ELF note: the only description of it, readable without running it.
//!
//! `docs/abi.md` gives the format.

mod check;

pub(crate) use check::unsupported_abi;

use crate::text::{cut, is_name, trim};
use crate::{Setting, Signature, abi};

/// The largest note, in bytes.
pub const MAX_NOTE: usize = 65_535;

const HOOKS: [&str; 13] = [
    "startup",
    "shutdown",
    "local_startup",
    "local_shutdown",
    "request_startup",
    "request_shutdown",
    "post_request",
    "info",
    "handover",
    "change",
    "constructor",
    "configure",
    "destructor",
];

/// The tags whose absence is worth knowing without a search.
const SUMMED: &[u8] = b"FOSPCTRWXL";

/// Which of `SUMMED`, and then which of `HOOKS`, a note has. Other tags count as always present.
type Summary = u32;

fn tag_bit(tag: u8) -> Summary {
    1 << SUMMED
        .iter()
        .position(|&summed| summed == tag)
        .unwrap_or(31)
}

fn hook_index(text: &str) -> Option<usize> {
    let name = cut(text, b' ').0;
    HOOKS.iter().position(|hook| *hook == name)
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

/// A checked note.
#[derive(Clone, Copy)]
pub struct Note<'a> {
    bytes: &'a [u8],
    /// Where the records start. All bytes from there on are UTF-8.
    start: u16,
    /// The name follows the first record's tag.
    name_length: u16,
    summary: Summary,
}

/// One record, with its place among the others.
#[derive(Clone, Copy)]
pub(crate) struct Record<'a> {
    pub(crate) tag: u8,
    pub(crate) text: &'a str,
    /// The index of its callback, if its tag has one.
    pub(crate) callback: u16,
    pub(crate) rest: Records<'a>,
}

#[derive(Clone, Copy)]
pub(crate) struct Records<'a> {
    text: &'a str,
    callbacks: u16,
    summary: Summary,
    /// Ends at the next class or resource type.
    in_class: bool,
}

impl<'a> Iterator for Records<'a> {
    type Item = Record<'a>;

    #[inline]
    fn next(&mut self) -> Option<Record<'a>> {
        let tag = *self.text.as_bytes().first()?;
        if tag == 0 || (self.in_class && matches!(tag, b'C' | b'T')) {
            return None;
        }
        let (record, rest) = cut(self.text, 0);
        let callback = self.callbacks;
        self.text = rest;
        self.callbacks += u16::from(matches!(tag, b'F' | b'M' | b'O' | b'H' | b'L'));
        Some(Record {
            tag,
            text: record.get(1..).unwrap_or(""),
            callback,
            rest: *self,
        })
    }
}

impl<'a> Records<'a> {
    /// How many callbacks the records before these have.
    pub(crate) fn callbacks(&self) -> u16 {
        self.callbacks
    }

    /// The next record with this tag.
    #[inline(never)]
    pub(crate) fn seek(&mut self, tag: u8) -> Option<Record<'a>> {
        if self.summary & tag_bit(tag) == 0 {
            None
        } else {
            self.find(|record| record.tag == tag)
        }
    }

    /// Whether the note has any of these tags.
    #[inline(always)]
    pub(crate) fn has(&self, tags: &[u8]) -> bool {
        self.summary & tags.iter().fold(0, |bits, &tag| bits | tag_bit(tag)) != 0
    }

    /// The same records, or none if the note has none of these tags.
    #[inline(always)]
    pub(crate) fn if_any(self, tags: &[u8]) -> Self {
        Self {
            text: if self.has(tags) { self.text } else { "" },
            ..self
        }
    }

    pub(crate) fn tagged(mut self, tag: u8) -> impl Iterator<Item = Record<'a>> + Clone {
        core::iter::from_fn(move || self.seek(tag))
    }

    pub(crate) fn hook(self, hook: Hook) -> Option<Record<'a>> {
        let name = HOOKS
            .get(hook as usize)
            .filter(|_| self.summary >> SUMMED.len() >> hook as usize & 1 != 0)?;
        self.tagged(b'H')
            .find(|record| cut(record.text, b' ').0 == *name)
    }
}

impl<'a> Record<'a> {
    pub(crate) fn description(mut self) -> &'a str {
        self.rest
            .next()
            .filter(|next| next.tag == b'd')
            .map_or("", |next| next.text)
    }

    pub(crate) fn signature(&self) -> Signature<'a> {
        if self.tag == b'L' {
            Signature::bare(self.text)
        } else {
            Signature::trusted(self.text)
        }
    }

    fn name(&self) -> &'a str {
        if matches!(self.tag, b'F' | b'M' | b'O' | b'L') {
            self.signature().name()
        } else {
            cut(self.text, b'\t').0
        }
    }

    /// The on-change hook that follows a setting's record.
    pub(crate) fn change_hook(mut self) -> Option<u16> {
        let next = self.rest.find(|next| next.tag.is_ascii_uppercase())?;
        (next.tag == b'H' && next.text == "change").then_some(next.callback)
    }

    fn dependency(&self) -> Option<Dependency<'a>> {
        let relation = match self.tag {
            b'R' => Relation::Requires,
            b'W' => Relation::Optional,
            b'X' => Relation::Conflicts,
            _ => return None,
        };
        let end = self
            .text
            .bytes()
            .take_while(|byte| !b" <>=!".contains(byte))
            .count();
        let (name, range) = self.text.split_at_checked(end)?;
        Some(Dependency {
            relation,
            name,
            range: trim(range),
        })
    }
}

/// How a module relates to another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Relation {
    /// The other must be running first, and is loaded on demand.
    Requires,
    /// The other starts first if it is present.
    Optional,
    /// The two never run together.
    Conflicts,
}

/// A declared relation to another module.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Dependency<'a> {
    /// The relation.
    pub relation: Relation,
    /// The other module.
    pub name: &'a str,
    /// The versions meant, as [`version::matches`](crate::version::matches) reads them.
    pub range: &'a str,
}

/// A declared class or resource type.
#[derive(Clone, Copy)]
pub struct ClassInfo<'a> {
    record: Record<'a>,
    pub(crate) index: u16,
}

fn described<'a>(
    records: Records<'a>,
    tags: [u8; 2],
) -> impl Iterator<Item = (Signature<'a>, &'a str)> {
    records
        .filter(move |record| tags.contains(&record.tag))
        .map(|record| (record.signature(), record.description()))
}

fn settings<'a>(records: Records<'a>, tag: u8) -> impl Iterator<Item = (Setting<'a>, &'a str)> {
    records
        .tagged(tag)
        .filter_map(|record| Some((Setting::parse(record.text)?, record.description())))
}

impl<'a> ClassInfo<'a> {
    pub(crate) fn records(&self) -> Records<'a> {
        Records {
            in_class: true,
            ..self.record.rest
        }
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
        self.record.tag == b'T'
    }

    /// Its description.
    pub fn description(&self) -> &'a str {
        self.record.description()
    }

    /// Its methods, each with its description.
    pub fn methods(&self) -> impl Iterator<Item = (Signature<'a>, &'a str)> + use<'a> {
        described(self.records(), *b"MM")
    }

    /// Its settings, each with its description.
    pub fn settings(&self) -> impl Iterator<Item = (Setting<'a>, &'a str)> + use<'a> {
        settings(self.records(), b'P')
    }
}

fn word(bytes: &[u8], at: usize) -> u32 {
    bytes
        .get(at..)
        .and_then(<[u8]>::first_chunk)
        .map_or(0, |word| u32::from_ne_bytes(*word))
}

/// Where the records start: after the fixed fields and a size and alignment for each block of state.
fn text_start(bytes: &[u8]) -> usize {
    (word(bytes, 12) as usize)
        .saturating_mul(8)
        .saturating_add(word(bytes, 0) as usize)
}

impl<'a> Note<'a> {
    pub(crate) const EMPTY: Self = Self {
        bytes: &[],
        start: 0,
        name_length: 0,
        summary: 0,
    };

    /// The fixed fields of a note that has no state.
    pub(crate) const HEADER: [u32; 4] = [16, abi::VERSION, 0, 0];

    /// The name in a descriptor that has not been checked, if it is a valid one.
    pub fn peek_name(bytes: &[u8]) -> Option<&str> {
        let first = bytes
            .get(text_start(bytes)..)?
            .split(|&byte| byte == 0)
            .next()?;
        core::str::from_utf8(first.strip_prefix(b"N")?)
            .ok()
            .filter(|name| is_name(name))
    }

    /// Swaps the byte order of a note's words, so that [`Note::parse`] reads a foreign file's.
    pub fn swap_bytes(bytes: &mut [u8]) {
        bytes.chunks_exact_mut(4).take(4).for_each(<[u8]>::reverse);
        let words = text_start(bytes) / 4;
        bytes
            .chunks_exact_mut(4)
            .take(words)
            .skip(4)
            .for_each(<[u8]>::reverse);
    }

    #[allow(unsafe_code)]
    #[inline(always)]
    fn record_text(&self) -> &'a str {
        // SAFETY: `parse_as` checked that these bytes are UTF-8.
        unsafe {
            core::str::from_utf8_unchecked(self.bytes.get(self.start.into()..).unwrap_or(&[]))
        }
    }

    pub(crate) fn records(&self) -> Records<'a> {
        Records {
            text: self.record_text(),
            callbacks: 0,
            summary: self.summary,
            in_class: false,
        }
    }

    pub(crate) fn callback_count(&self) -> u32 {
        self.records()
            .last()
            .map_or(0, |record| record.rest.callbacks.into())
    }

    /// Size and alignment of shared state (0), local state (1), and then each class's.
    pub(crate) fn state(&self, index: usize) -> (u32, u32) {
        let at = word(self.bytes, 0) as usize + 8 * index;
        (word(self.bytes, at), word(self.bytes, at + 4))
    }

    pub(crate) fn text(&self, tag: u8) -> &'a str {
        self.records().seek(tag).map_or("", |record| record.text)
    }

    /// The note's descriptor.
    pub fn bytes(&self) -> &'a [u8] {
        self.bytes
    }

    /// The module's name.
    pub fn name(&self) -> &'a str {
        self.record_text()
            .get(1..usize::from(self.name_length) + 1)
            .unwrap_or("")
    }

    /// The module's version; empty for an `ext_entry` add-on.
    pub fn version(&self) -> &'a str {
        self.text(b'V')
    }

    /// The module's author.
    pub fn author(&self) -> &'a str {
        self.text(b'a')
    }

    /// The module's description.
    pub fn description(&self) -> &'a str {
        self.records().next().map_or("", Record::description)
    }

    /// The ABI version that the module needs.
    pub fn abi(&self) -> u32 {
        word(self.bytes, 4)
    }

    /// Whether several threads may call the module at once.
    pub fn threads(&self) -> bool {
        word(self.bytes, 8) & abi::FLAG_THREADS != 0
    }

    /// Whether its code may be unmapped once it has stopped.
    pub fn unmappable(&self) -> bool {
        word(self.bytes, 8) & abi::FLAG_UNMAPPABLE != 0
    }

    /// Bytes of shared state and of local state.
    pub fn state_sizes(&self) -> (u32, u32) {
        (self.state(0).0, self.state(1).0)
    }

    /// The names of the module's hooks.
    pub fn hooks(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        let of_module = |name: &&str| hook_index(name) < Some(Hook::Change as usize);
        self.records()
            .tagged(b'H')
            .map(|record| cut(record.text, b' ').0)
            .filter(of_module)
    }

    /// Its relations to other modules.
    pub fn dependencies(&self) -> impl Iterator<Item = Dependency<'a>> + use<'a> {
        self.records()
            .if_any(b"RWX")
            .filter_map(|record| record.dependency())
    }

    /// Its functions, each with its description.
    pub fn functions(&self) -> impl Iterator<Item = (Signature<'a>, &'a str)> + use<'a> {
        described(self.records(), *b"FL")
    }

    /// The functions that it can put over other modules', each with its description.
    pub fn overrides(&self) -> impl Iterator<Item = (Signature<'a>, &'a str)> + use<'a> {
        described(self.records(), *b"OO")
    }

    /// Its settings, each with its description.
    pub fn settings(&self) -> impl Iterator<Item = (Setting<'a>, &'a str)> + use<'a> {
        settings(self.records(), b'S')
    }

    /// Its classes and resource types.
    pub fn classes(&self) -> impl Iterator<Item = ClassInfo<'a>> + use<'a> {
        let records = self
            .records()
            .if_any(b"CT")
            .filter(|record| matches!(record.tag, b'C' | b'T'));
        (0..)
            .zip(records)
            .map(|(index, record)| ClassInfo { record, index })
    }
}
