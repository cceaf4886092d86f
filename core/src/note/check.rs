//! The checks that make bytes a [`Note`].

use super::{Hook, MAX_NOTE, Note, Record, Records, SUMMED, hook_index, tag_bit, text_start, word};
use crate::text::{Num, Str, cut, is_name};
use crate::{Error, Setting, Signature, abi, error, version};

const MAX_ALIGN: u32 = 4096;
const BAD_NAME: &str = "a name is 1 to 31 of a-z, 0-9 and _";

impl<'a> Note<'a> {
    /// Checks the descriptor of a module note, whose words are in this machine's byte order.
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Error> {
        Self::parse_as(bytes, false)
    }

    /// With `legacy`, this is a note that the registry wrote for an `ext_entry` add-on.
    pub(crate) fn parse_as(bytes: &'a [u8], legacy: bool) -> Result<Self, Error> {
        let version = word(bytes, 4);
        if version != abi::VERSION && bytes.len() >= 16 {
            return Err(unsupported_abi(version));
        }
        let text = bytes
            .get(text_start(bytes)..)
            .filter(|text| text.last() == Some(&0));
        let (Some(Ok(text)), 16.., ..=MAX_NOTE) =
            (text.map(core::str::from_utf8), word(bytes, 0), bytes.len())
        else {
            return Err(error!(
                Invalid,
                "its note is cut short, over 64 KiB or not UTF-8"
            ));
        };
        let name_length = cut(text, 0).0.strip_prefix('N').map_or(0, str::len) as u16;
        let mut note = Self {
            bytes,
            start: (bytes.len() - text.len()) as u16,
            name_length,
            summary: 1 << 31,
        };
        match note.fault(legacy) {
            None => Ok(note),
            Some((fault, text)) => Err(error!(
                Invalid,
                "{}: {}: \"{}\"",
                Str(note.name()),
                Str(fault),
                Str(cut(text, b'\t').0)
            )),
        }
    }

    /// What is wrong, and the text at fault. It fills in the summary on the way.
    fn fault(&mut self, legacy: bool) -> Option<(&'static str, &'a str)> {
        if !(is_name(self.name()) || legacy && !self.name().is_empty()) {
            return Some((BAD_NAME, self.name()));
        }
        if !(legacy || version::is_valid(self.version())) {
            return Some(("bad version", self.version()));
        }
        // Names seen so far, so that a search for a twin is rare and the check stays near linear.
        let mut seen = [0u32; 64];
        let (mut classes, mut class, mut last) = (0, self.records(), 0);
        for record in self.records().skip(1) {
            let Record { tag, text, .. } = record;
            let (in_class, hook) = (
                classes > 0,
                if tag == b'H' { hook_index(text) } else { None },
            );
            self.summary |= hook.map_or(tag_bit(tag), |hook| 1 << SUMMED.len() << hook);
            let good = match tag {
                b'F' | b'M' | b'O' => {
                    Signature::parse(text).is_some_and(|parsed| tag == b'O' || !parsed.is_generic())
                        && (tag != b'M' || in_class)
                }
                b'S' | b'P' | b'C' | b'T' => is_name(record.name()) && (tag != b'P' || in_class),
                b'R' | b'W' | b'X' => record.dependency().is_some_and(|other| {
                    is_name(other.name) && version::matches(other.range, "").is_some()
                }),
                b'H' => match hook {
                    Some(at) if at == Hook::Change as usize => matches!(last, b'S' | b'P'),
                    Some(at) => at < Hook::Change as usize || in_class,
                    None => false,
                },
                b'V' | b'a'..=b'z' => true,
                b'L' if legacy => true,
                _ => return Some(("needs a newer host, for", text)),
            };
            if !good {
                let fault = match tag {
                    b'M' | b'P' if !in_class => "outside a class",
                    b'F' | b'M' | b'O' => {
                        "expected a signature of up to 12 parameters, such as f(a:l | b:s) -> d"
                    }
                    b'R' | b'W' | b'X' => "expected a module and a range, such as fan >=1.2, <2",
                    b'H' => "no such hook in this place",
                    _ => BAD_NAME,
                };
                return Some((fault, text));
            }
            if matches!(tag, b'C' | b'T') {
                (classes, class) = (
                    classes + 1,
                    Records {
                        in_class: true,
                        ..record.rest
                    },
                );
            }
            if tag.is_ascii_uppercase() {
                last = tag;
            }
            let name = record.name();
            let hash = name.bytes().fold(0u32, |hash, byte| {
                (hash ^ u32::from(byte)).wrapping_mul(0x9e37_79b1)
            });
            let (bucket, bit) = (&mut seen[hash as usize >> 26], 1 << (hash >> 21 & 31));
            if *bucket & bit != 0 && b"FMOLSPCTH".contains(&tag) && (tag, name) != (b'H', "change")
            {
                let per_class = matches!(tag, b'M' | b'P') || hook > Some(Hook::Change as usize);
                let group = |tag| if tag == b'T' { b'C' } else { tag };
                let mut scope = if per_class { class } else { self.records() };
                let first =
                    scope.find(|other| group(other.tag) == group(tag) && other.name() == name);
                if first.is_some_and(|first| first.text.as_ptr() != text.as_ptr()) {
                    return Some(("declared twice", name));
                }
            }
            *bucket |= bit;
        }
        let count = word(self.bytes, 12) as usize;
        let aligned = |at| self.state(at).1.is_power_of_two() && self.state(at).1 <= MAX_ALIGN;
        (!legacy && (count != classes + 2 || !(0..count).all(aligned)))
            .then_some(("bad sizes of state", self.name()))
    }

    /// Refuses a setting of an unknown type or flag, as starting the module or making its object would.
    #[doc(hidden)]
    pub fn check_settings(&self) -> Result<(), Error> {
        let mut records = self
            .records()
            .filter(|record| matches!(record.tag, b'S' | b'P'));
        records.try_for_each(|record| Setting::checked(self.name(), record.text).map(drop))
    }
}

pub(crate) fn unsupported_abi(version: u32) -> Error {
    error!(
        Unsupported,
        "needs ABI {}, but this host has ABI {}: rebuild it or update the host",
        Num(version as usize),
        Num(abi::VERSION as usize)
    )
}
