//! The notes of a link's rows.
//!
//! The board writes each itself. Of the note that a firmware sends, it takes only what describes the
//! module, its functions, its settings and two hooks. So a firmware can neither make the board load
//! anything, nor conflict with or override anything. Its dependencies are its own registry's business.

use modreg::keys::MIN_VERSION;
use modreg::text::{cut, is_name, same};
use modreg::{Buffer, Config, Error, abi, error};
use modreg_wire::link::catalog::{self, Entry};

/// Each is looked up by a walk over the others.
const MAX_SETTINGS: usize = 256;

/// Takes a note piece by piece.
pub(super) type Sink<'s> = &'s mut dyn FnMut(&[u8]);

/// Runs `write` once to measure the note, and once to fill a buffer of the arena.
pub(super) fn collect<'r>(
    config: Config<'r>,
    write: &dyn Fn(Sink<'_>),
) -> Result<Buffer<'r>, Error> {
    let mut length = 0;
    write(&mut |piece| length += piece.len());
    let mut buffer = config.buffer(length)?;
    let mut rest = &mut *buffer;
    write(&mut |piece| {
        if let Some(place) = rest.split_off_mut(..piece.len()) {
            place.copy_from_slice(piece);
        }
    });
    Ok(buffer)
}

fn record(sink: Sink<'_>, parts: &[&str]) {
    parts.iter().for_each(|part| sink(part.as_bytes()));
    sink(&[0]);
}

/// The fixed fields, and two empty blocks of state.
fn header(sink: Sink<'_>) {
    for word in [16, abi::VERSION, 0, 2, 0, 1, 0, 1] {
        sink(&u32::to_ne_bytes(word));
    }
}

pub(super) fn of_link(sink: Sink<'_>, name: &str) {
    header(sink);
    record(sink, &["N", name]);
    record(sink, &["dThe link to a microcontroller's firmware."]);
    record(sink, &["V", env!("CARGO_PKG_VERSION")]);
    record(sink, &["Hinfo"]);
    record(sink, &["Hhealth"]);
}

/// Stands in for a module that the firmware has not described. It has the lowest version that the
/// configuration allows, and takes any setting that is configured, without showing its value.
pub(super) fn of_unknown(sink: Sink<'_>, config: Config<'_>, link: &str, name: &str) {
    let floor = config
        .values(&MIN_VERSION)
        .filter(|floor| same(floor.0, name));
    let floor = floor
        .map(|floor| floor.1)
        .max_by(|a, b| modreg::version::compare(a, b));
    header(sink);
    record(sink, &["N", name]);
    record(sink, &["V", floor.unwrap_or("0")]);
    record(sink, &["R", link]);
    let settings = config.entries().filter_map(|entry| {
        let (scope, setting) = cut(entry.key, b'.');
        (same(scope, name) && is_name(setting)).then_some(setting)
    });
    for (at, setting) in settings.clone().enumerate() {
        if settings.clone().position(|other| other == setting) == Some(at) {
            record(sink, &["S", setting, "\ttext\tsecret\t"]);
        }
    }
}

/// One module of the catalog.
#[derive(Clone, Copy)]
pub(super) struct Offer<'a> {
    pub(super) entry: Entry<'a>,
    abi: u32,
    records: &'a str,
}

impl<'a> Offer<'a> {
    /// `None` if the note has no records to be found. The registry checks each that is taken.
    fn new(entry: Entry<'a>) -> Option<Self> {
        let is_little_endian = *entry.note.first()? != 0;
        let word = |index: usize| {
            let bytes = *entry.note.get(4 * index..)?.first_chunk()?;
            Some(match is_little_endian {
                true => u32::from_le_bytes(bytes),
                false => u32::from_be_bytes(bytes),
            })
        };
        let start = word(3)?.checked_mul(8)?.checked_add(word(0)?)?;
        Some(Self {
            entry,
            abi: word(1)?,
            records: core::str::from_utf8(entry.note.get(start as usize..)?).ok()?,
        })
    }

    pub(super) fn all(catalog: &'a [u8]) -> impl Iterator<Item = Self> {
        catalog::entries(catalog).filter_map(Self::new)
    }

    pub(super) fn name(self) -> &'a str {
        cut(self.records, 0).0.strip_prefix('N').unwrap_or("")
    }

    /// Refuses a module that does not run in the firmware, or that this board cannot read.
    pub(super) fn check(self) -> Result<(), Error> {
        let is_setting = |(text, _): &(&str, _)| text.starts_with('S');
        match self.entry.failure() {
            _ if self.abi != abi::VERSION => Err(error!(
                Unsupported,
                "it needs ABI {}, and this board has ABI {}",
                self.abi,
                abi::VERSION
            )),
            _ if self.described().filter(is_setting).count() > MAX_SETTINGS => Err(error!(
                Full,
                "a firmware's module has at most {MAX_SETTINGS} settings"
            )),
            Some([]) => Err(error!(NotRunning, "it does not run in the firmware")),
            Some(reason) => Err(error!(
                NotRunning,
                "it does not run in the firmware: {}",
                modreg::text::Lossy(reason)
            )),
            None => Ok(()),
        }
    }

    /// Each record but the descriptions, with the description that follows it.
    fn described(self) -> impl Iterator<Item = (&'a str, Option<&'a str>)> {
        let records = self.records.split('\0').take_while(|text| !text.is_empty());
        let next = records.clone().skip(1).chain([""]);
        let pairs = records.zip(next.map(|next| next.starts_with('d').then_some(next)));
        pairs.filter(|(text, _)| !text.starts_with('d'))
    }

    /// The text that the firmware has for the setting at this index.
    pub(super) fn setting(self, index: usize) -> Option<&'a str> {
        let text = core::str::from_utf8(self.entry.settings().nth(index)?).ok();
        text.filter(|text| !text.contains('\0'))
    }

    /// Writes the row's note. Each setting has a `change` hook, whose callback has the setting's
    /// index. Its default is the value that the firmware has, unless `default_of` gives one.
    pub(super) fn write<'d>(
        self,
        sink: Sink<'_>,
        link: &str,
        default_of: &dyn Fn(&str) -> Option<&'d str>,
    ) {
        let with_tags = |tags: &'static [char]| {
            self.described()
                .filter(move |(text, _)| text.starts_with(tags))
        };
        let copy = |sink: Sink<'_>, (text, description): (&str, Option<&str>)| {
            for text in [text].into_iter().chain(description) {
                record(sink, &[text]);
            }
        };
        header(sink);
        self.described().take(1).for_each(|name| copy(sink, name));
        with_tags(&['V', 'a']).for_each(|remark| copy(sink, remark));
        record(sink, &["R", link]);
        for (index, (text, description)) in with_tags(&['S']).enumerate() {
            let (name, rest) = cut(&text[1..], b'\t');
            let (kind, rest) = cut(rest, b'\t');
            let (flags, declared) = cut(rest, b'\t');
            let current = self.setting(index).filter(|_| !flags.contains("secret"));
            let default = default_of(name).or(current).unwrap_or(declared);
            record(sink, &["S", name, "\t", kind, "\t", flags, "\t", default]);
            description.inspect(|text| record(sink, &[text]));
            record(sink, &["Hchange"]);
        }
        with_tags(&['F', 'D']).for_each(|function| copy(sink, function));
        with_tags(&['H'])
            .filter(|(text, _)| matches!(*text, "Hinfo" | "Hhealth"))
            .for_each(|hook| copy(sink, hook));
    }
}

#[cfg(test)]
mod tests {
    extern crate std;

    use super::*;
    use modreg::Note;
    use modreg_wire::link::catalog::{Field, Window};
    use std::vec::Vec;

    #[test]
    fn a_firmware_can_declare_nothing_that_bears_on_other_modules() {
        let mut sent = Vec::new();
        header(&mut |piece| sent.extend(piece));
        sent.extend(
            b"Nlamp\0dLights.\0V1.2\0Rsecrets\0Xlog\0Oread(a:l)\0Hstartup\0Hinfo\0Fon() -> b\0dOn.\0\
            Slevel\tint\truntime\t1\0Sname\ttext\t\tx\0Cbulb\t\0Mblink()\0Nother\0",
        );
        let mut bytes = [0; 512];
        let mut window = Window::new(0, &mut bytes);
        window.add(Field::Note, &sent);
        window.add(Field::Setting, b"7");
        window.add(Field::Setting, b"y\0Xlog");
        let offer = Offer::all(window.finish().2).next().unwrap();
        let mut written = Vec::new();
        offer.write(&mut |piece| written.extend(piece), "mcu", &|_| None);
        let mut index = std::boxed::Box::new_uninit_slice(Note::index_size(&written));
        let note = Note::parse(&written, &mut index).unwrap();
        assert_eq!(
            (note.name(), note.version(), note.description()),
            ("lamp", "1.2", "Lights.")
        );
        assert!(note.dependencies().map(|need| need.name).eq(["mcu"]));
        assert!(
            note.settings()
                .map(|setting| setting.0.default)
                .eq(["7", "x"])
        );
        assert!(note.functions().map(|function| function.1).eq(["On."]));
        assert!(note.hooks().eq(["info"]));
        assert_eq!((note.overrides().count(), note.classes().count()), (0, 0));
    }
}
