//! The one pass over a note, which checks it and indexes its records.
//!
//! It is all `const`: a Rust built-in's index is made by the compiler, and any other when the module
//! is added or found. Nothing else parses a note.

use super::dependency;
use super::outline::{self, FIXED_SIZE, Field, MAX_ALIGN, MAX_NOTE, MODULE_STATES};
use super::record::{DEFERRED_FUNCTION, DEFERRED_METHOD, Detail, Hook, Index, Present, Row, Tag};
use super::setting::SettingFields;
use super::signature::Signature;
use super::{abi, version};
use crate::fault::{Fault, fault};
use crate::text::{cut, equal, identifier_length, is_name, split_at};

const NEWER_HOST: &str = "needs a newer host, for";
const BAD_NAME: &str = "a name is 1 to 31 of a-z, 0-9 and _";
const BAD_SIGNATURE: &str = "expected a signature of up to 12 parameters, such as f(a:l | b:s) -> d, with the types l d b s a z o h r<TYPE> O<CLASS>";

/// Who wrote a note.
#[derive(Clone, Copy)]
pub(crate) enum Writer {
    Module,
    /// A source, for a file that has no note: see [`Candidate::alias`](crate::Candidate::alias).
    Source,
}

/// Why a note is refused.
#[derive(Clone, Copy)]
pub(crate) enum Flaw<'a> {
    Abi(u32),
    Damaged,
    Record {
        module: &'a str,
        cause: &'static str,
        subject: &'a str,
    },
}

impl<'a> Flaw<'a> {
    pub(crate) fn fault(self) -> Fault<'a> {
        match self {
            Self::Abi(version) => outline::unsupported_abi(version),
            Self::Damaged => fault!(UnreadableNote),
            Self::Record {
                module,
                cause,
                subject,
            } => fault!(BadRecord, module, cause, subject),
        }
    }
}

/// How many rows the index of a note has.
pub const fn row_count(bytes: &[u8]) -> usize {
    let Some((_, mut rest)) = bytes.split_at_checked(outline::records_at(bytes)) else {
        return 0;
    };
    let mut count = 0;
    while let Some((_, [_nul, next @ ..])) = rest.split_at_checked(nul_at(rest))
        && let [letter @ 1..=u8::MAX, ..] = next
    {
        count += has_row(*letter) as usize;
        rest = next;
    }
    count
}

/// The place of the first NUL, or else the length. This looks at a word at a time.
#[inline]
const fn nul_at(bytes: &[u8]) -> usize {
    const WORD: usize = size_of::<usize>();
    const ONES: usize = usize::from_le_bytes([1; WORD]);
    let mut rest = bytes;
    while let Some((word, later)) = rest.split_first_chunk::<WORD>() {
        // The first zero byte is the first whose top bit the subtraction sets.
        let word = usize::from_le_bytes(*word);
        let marks = word.wrapping_sub(ONES) & !word & ONES << 7;
        if marks != 0 {
            return bytes.len() - rest.len() + marks.trailing_zeros() as usize / 8;
        }
        rest = later;
    }
    while let [1..=u8::MAX, later @ ..] = rest {
        rest = later;
    }
    bytes.len() - rest.len()
}

/// Lower-case tags are remarks, of which only the author is ever looked up.
const fn has_row(letter: u8) -> bool {
    !matches!(letter, b'b'..=b'z')
}

impl<'a> Index<'a> {
    pub(super) const EMPTY: Self = Self {
        bytes: &[],
        text: "",
        name: "",
        rows: &[],
        matcher: None,
        present: Present::NOTHING,
        dependencies: (u16::MAX, 0),
        functions: 0,
        callbacks: 0,
    };

    /// Checks a note, and fills its rows. `rows` is empty,
    /// for the check and the counts alone, or has [`row_count`] of them.
    pub(crate) const fn new(
        bytes: &'a [u8],
        rows: &'a mut [Row],
        writer: Writer,
    ) -> Result<Self, Flaw<'a>> {
        let text = match record_text(bytes) {
            Ok(text) => text,
            Err(flaw) => return Err(flaw),
        };
        let mut records = Unchecked(text);
        let name = match records.next() {
            Some((b'N', name)) => name,
            _ => "",
        };
        let mut checker = Checker {
            index: Self {
                bytes,
                text,
                name,
                ..Self::EMPTY
            },
            is_strict: matches!(writer, Writer::Module),
            class: None,
            rows: 0,
            classes: 0,
            version: None,
            after_setting: false,
            seen: Seen([0; 64]),
        };
        if name.is_empty() || checker.is_strict && !is_name(name) {
            return Err(checker.flaw(BAD_NAME, name));
        }
        while let Some((letter, text)) = records.next() {
            if !has_row(letter) {
                continue;
            }
            let at = checker.rows as usize;
            match checker.add(letter, text, records) {
                Ok(row) if at < rows.len() => rows[at] = row,
                Ok(_) => {}
                Err(flaw) => return Err(flaw),
            }
        }
        checker.finish(rows)
    }

    /// The same index, with a copy of its rows.
    pub(crate) const fn with_rows(self, rows: &'a [Row]) -> Self {
        Self { rows, ..self }
    }
}

const fn record_text(bytes: &[u8]) -> Result<&str, Flaw<'_>> {
    let version = Field::Abi.of(bytes);
    if version != abi::VERSION && bytes.len() >= FIXED_SIZE {
        return Err(Flaw::Abi(version));
    }
    if Field::FixedSize.of(bytes) as usize >= FIXED_SIZE
        && bytes.len() <= MAX_NOTE
        && let Some((_, records @ [.., 0])) = bytes.split_at_checked(outline::records_at(bytes))
        && let Ok(text) = core::str::from_utf8(records)
    {
        return Ok(text);
    }
    Err(Flaw::Damaged)
}

/// The number in a record of a data version.
pub(super) const fn data_version(text: &str) -> Option<u32> {
    let mut digits = text.as_bytes();
    if !matches!(digits.len(), 1..=9) {
        return None;
    }
    let mut number = 0;
    while let [digit @ b'0'..=b'9', rest @ ..] = digits {
        number = number * 10 + (*digit - b'0') as u32;
        digits = rest;
    }
    if digits.is_empty() {
        Some(number)
    } else {
        None
    }
}

/// Records that have not been indexed.
#[derive(Clone, Copy)]
struct Unchecked<'a>(&'a str);

impl<'a> Unchecked<'a> {
    /// The letter and text of the next record. An empty record is the end.
    const fn next(&mut self) -> Option<(u8, &'a str)> {
        let [letter @ 1..=u8::MAX, ..] = self.0.as_bytes() else {
            return None;
        };
        let (record, rest) = split_at(self.0, nul_at(self.0.as_bytes()));
        self.0 = split_at(rest, 1).1;
        Some((*letter, split_at(record, 1).1))
    }
}

/// A Bloom filter of names. It spares most searches for a duplicate, so the check stays near linear.
struct Seen([u32; 64]);

impl Seen {
    /// Returns whether the name may have been added before.
    const fn add(&mut self, name: &str) -> bool {
        const GOLDEN_RATIO: u32 = 0x9e37_79b1;
        const BITS: u32 = 64 * u32::BITS;
        let mut bytes = name.as_bytes();
        let mut hash = 0u32;
        while let [byte, rest @ ..] = bytes {
            hash = (hash ^ *byte as u32).wrapping_mul(GOLDEN_RATIO);
            bytes = rest;
        }
        let place = hash >> (u32::BITS - BITS.ilog2());
        let word = &mut self.0[(place / u32::BITS) as usize];
        let bit = 1 << (place % u32::BITS);
        core::mem::replace(word, *word | bit) & bit != 0
    }
}

/// What the records so far mean for the next.
struct Checker<'a> {
    index: Index<'a>,
    /// The module wrote the note itself.
    is_strict: bool,
    /// The records after the last class.
    class: Option<Unchecked<'a>>,
    rows: u16,
    classes: usize,
    version: Option<&'a str>,
    after_setting: bool,
    seen: Seen,
}

impl<'a> Checker<'a> {
    const fn flaw(&self, cause: &'static str, text: &'a str) -> Flaw<'a> {
        Flaw::Record {
            module: self.index.name,
            cause,
            subject: cut(text, b'\t').0,
        }
    }

    /// Checks the record that `rest` follows, and returns its row.
    const fn add(
        &mut self,
        letter: u8,
        text: &'a str,
        rest: Unchecked<'a>,
    ) -> Result<Row, Flaw<'a>> {
        let tag = Tag::of(letter);
        let name = self.name_in(tag, text);
        let detail = match self.detail((letter, tag), text, name) {
            Ok(detail) => detail,
            Err(cause) => return Err(self.flaw(cause, text)),
        };
        let row = Row {
            start: (self.index.text.len() - rest.0.len() - text.len() - 1) as u16,
            length: text.len() as u16,
            name_length: name.len() as u16,
            callback: self.index.callbacks,
            tag,
            detail,
        };
        if self.is_duplicate(&row, name, rest) {
            return Err(self.flaw("declared twice", name));
        }
        if tag.begins_class() {
            self.class = Some(rest);
            self.classes += 1;
        } else if matches!(tag, Tag::Version) && self.version.is_none() {
            self.version = Some(text);
        } else if tag.is_dependency() {
            let (first, _) = self.index.dependencies;
            let first = if first < self.rows { first } else { self.rows };
            self.index.dependencies = (first, self.rows + 1);
            if name.len() < text.len() {
                self.index.matcher = Some(version::matches);
            }
        }
        self.rows += 1;
        if !matches!(tag, Tag::Author) {
            self.after_setting = tag.is_setting();
        }
        self.index.present.add(&row);
        self.index.functions += matches!(tag, Tag::Function) as u16;
        self.index.callbacks += tag.has_callback() as u16;
        Ok(row)
    }

    /// The name with which a record's text starts.
    const fn name_in(&self, tag: Tag, text: &'a str) -> &'a str {
        match text.as_bytes() {
            [name @ .., b'(', b')'] if !self.is_strict => split_at(text, name.len()).0,
            bytes if tag.has_signature() => split_at(text, identifier_length(bytes)).0,
            _ if tag.is_dependency() => dependency::split(text).0,
            _ => cut(text, b'\t').0,
        }
    }

    /// Parses a record's text. The error says what was expected.
    const fn detail(
        &self,
        (letter, tag): (u8, Tag),
        text: &str,
        name: &str,
    ) -> Result<Detail, &'static str> {
        let in_class = self.class.is_some();
        let rest = split_at(text, name.len()).1;
        match tag {
            Tag::Method | Tag::ClassSetting if !in_class => Err("outside a class"),
            Tag::Function | Tag::Method | Tag::Override => {
                let is_deferred = matches!(letter, DEFERRED_FUNCTION | DEFERRED_METHOD);
                match Signature::parse_parts(name, rest) {
                    Some(parsed)
                        if !(name.is_empty() && self.is_strict)
                            && (matches!(tag, Tag::Override) || !parsed.is_generic()) =>
                    {
                        Ok(Detail::Function(parsed.types().deferred(is_deferred)))
                    }
                    _ => Err(BAD_SIGNATURE),
                }
            }
            Tag::Setting | Tag::ClassSetting | Tag::Class | Tag::Resource if !is_name(name) => {
                Err(BAD_NAME)
            }
            // A bad type or flag fails only the module's start, or the making of the object.
            Tag::Setting | Tag::ClassSetting => Ok(Detail::Setting(SettingFields::parse(text))),
            Tag::Requires | Tag::Optional | Tag::Conflicts => {
                match is_name(name) && version::is_range(rest) {
                    true => Ok(Detail::None),
                    false => Err("expected a module and a range, such as fan >=1.2, <2"),
                }
            }
            Tag::Hook => match Hook::of(text) {
                Some(Hook::Change) if self.after_setting => Ok(Detail::Hook(Hook::Change)),
                Some(hook)
                    if !matches!(hook, Hook::Change) && (in_class || !hook.belongs_to_class()) =>
                {
                    Ok(Detail::Hook(hook))
                }
                _ => Err("no such hook in this place"),
            },
            Tag::Drain if equal(text, "drain") => Ok(Detail::None),
            Tag::Deferral if equal(text, "deferred calls") => Ok(Detail::None),
            Tag::DataVersion => match (self.index.present.has(tag), data_version(text)) {
                (false, Some(_)) => Ok(Detail::None),
                _ => Err("expected one data version, of up to 9 digits"),
            },
            Tag::Version | Tag::Author | Tag::Class | Tag::Resource => Ok(Detail::None),
            Tag::Drain | Tag::Deferral | Tag::Unknown => Err(NEWER_HOST),
        }
    }

    /// Whether an earlier record of the same sort, in the same module or class, has this name.
    const fn is_duplicate(&mut self, row: &Row, name: &str, rest: Unchecked<'_>) -> bool {
        let is_per_class = match (row.tag, row.detail) {
            (Tag::Version | Tag::Author, _) | (_, Detail::Hook(Hook::Change)) => return false,
            (tag, _) if tag.is_dependency() => return false,
            (_, Detail::Hook(hook)) => hook.belongs_to_class(),
            (tag, _) => matches!(tag, Tag::Method | Tag::ClassSetting | Tag::Drain),
        };
        if !self.seen.add(name) {
            return false;
        }
        let mut earlier = match self.class {
            Some(class) if is_per_class => class,
            _ => Unchecked(self.index.text),
        };
        while let Some((letter, text)) = earlier.next()
            && earlier.0.len() > rest.0.len()
        {
            let tag = Tag::of(letter);
            let is_alike =
                tag as u8 == row.tag as u8 || tag.begins_class() && row.tag.begins_class();
            if is_alike && equal(self.name_in(tag, text), name) {
                return true;
            }
        }
        false
    }

    /// The checks that need all the records.
    const fn finish(&self, rows: &'a [Row]) -> Result<Index<'a>, Flaw<'a>> {
        let version = match self.version {
            Some(version) => version,
            None => "",
        };
        if self.is_strict && !version::is_valid(version) {
            return Err(self.flaw("bad version", version));
        }
        let states = Field::States.of(self.index.bytes) as usize;
        let mut good = 0;
        while good < states
            && let (_, align @ ..=MAX_ALIGN) = outline::state(self.index.bytes, good)
            && align.is_power_of_two()
        {
            good += 1;
        }
        if good < states || states != MODULE_STATES + self.classes {
            return Err(self.flaw("bad sizes of state", self.index.name));
        }
        Ok(self.index.with_rows(rows))
    }
}

/// The text of each record with this tag, in a note that has not been checked.
pub(super) fn unchecked_texts(bytes: &[u8], tag: Tag) -> impl Iterator<Item = &str> {
    let mut records = Unchecked(record_text(bytes).unwrap_or(""));
    core::iter::from_fn(move || records.next())
        .filter_map(move |(letter, text)| (Tag::of(letter) == tag).then_some(text))
}

#[cfg(test)]
mod tests {
    use super::nul_at;

    #[test]
    fn a_nul_is_found_at_any_place_among_any_bytes() {
        for filler in [b'a', 0x01, 0x80, 0xff] {
            for length in 0..30 {
                let mut bytes = std::vec![filler; length];
                assert_eq!(nul_at(&bytes), length);
                for at in (0..length).rev() {
                    bytes[at] = 0;
                    assert_eq!(nul_at(&bytes), at);
                }
            }
        }
    }
}
