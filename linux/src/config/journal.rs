//! The journal of `install_dir`: which releases there are, and in what state. `docs/releases.md` has the
//! format. Not part of the interface.
//!
//! The file has two slots of a fixed size, and each holds the whole record. So a change overwrites room
//! that the file has already, one slot at a time, and a torn slot leaves the other to read.

use crate::sys::{self, Fd, Files, Pages, Path};
use core::fmt::{self, Display, Formatter, Write};
use modreg::text::{MAX_NAME, cut};
use modreg::{Error, error};

pub const FILE: &str = ".journal";
/// The size of a slot, in bytes.
pub const SLOT: usize = 32 << 10;
/// The longest reason, in bytes.
pub const MAX_REASON: usize = 300;

const MAGIC: &str = "modreg-journal ";
const FORMAT: &str = "1";
/// The most that a slot holds beside its entries: two lines before them, one after, and a NUL.
const FRAME: usize = 80;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum State {
    /// Its switch has begun. It runs at no later start.
    #[default]
    Starting,
    /// Its trial begins at the next start.
    Staged,
    Trial,
    Committed,
    /// Its files are gone, or about to go.
    Reverted,
}

impl State {
    const ALL: [Self; 5] = [
        Self::Starting,
        Self::Staged,
        Self::Trial,
        Self::Committed,
        Self::Reverted,
    ];

    pub fn word(self) -> &'static str {
        ["starting", "staged", "trial", "committed", "reverted"][self as usize]
    }
}

/// One attempt to install a release. Its files are in the folder `NAME/NUMBER`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Entry<'a> {
    pub name: &'a str,
    pub number: u32,
    pub state: State,
    pub is_bundle: bool,
    pub is_held: bool,
    /// The runs of a board in its trial since the last one that ended cleanly.
    pub runs: u32,
    /// The strikes that its files had before it was installed.
    pub strikes: u32,
    /// How far the data folders had come before it was installed. Zero once it or a later one is committed.
    pub data_mark: u32,
    pub version: &'a str,
    pub id: &'a str,
    /// The names of its add-ons, with slashes between them.
    pub members: &'a str,
    /// The higher versions in the image that it was installed over, each as `NAME=VERSION` and a space.
    pub over: &'a str,
    /// Why it was reverted or staged.
    pub reason: &'a str,
    /// The data folders that its add-ons have last run on since its commit, each as `NAME=SERIAL` and a space.
    pub folders: &'a str,
}

/// Whether a release or an add-on of this name can have a folder or a file in `install_dir`.
pub fn is_plain(name: &str) -> bool {
    let is_odd = |byte: u8| byte == b'/' || byte.is_ascii_control();
    (1..=MAX_NAME).contains(&name.len()) && !name.starts_with('.') && !name.bytes().any(is_odd)
}

/// The number that a folder's name spells.
pub fn folder_number(name: &[u8]) -> Option<u32> {
    number(core::str::from_utf8(name).ok()?).filter(|_| !name.starts_with(b"0"))
}

fn number(text: &str) -> Option<u32> {
    let add = |sum: u32, digit: char| sum.checked_mul(10)?.checked_add(digit.to_digit(10)?);
    text.chars().try_fold(0, add).filter(|_| !text.is_empty())
}

/// The pieces of `text` that each end at a `separator` or with the text.
fn fields(mut text: &str, separator: u8) -> impl Iterator<Item = &str> + Clone {
    core::iter::from_fn(move || {
        let (field, rest) = cut(text, separator);
        (!core::mem::replace(&mut text, rest).is_empty()).then_some(field)
    })
}

impl<'a> Entry<'a> {
    #[inline(never)]
    fn parse(line: &'a str) -> Option<Self> {
        let mut all = [""; 14];
        let given = all.iter_mut().zip(fields(line, b'\t'));
        given.for_each(|(place, field)| *place = field);
        let entry = Self {
            name: all[0],
            number: number(all[1])?,
            state: State::ALL.into_iter().find(|it| it.word() == all[2])?,
            is_bundle: all[3] == "bundle",
            is_held: all[4] == "held",
            runs: number(all[5])?,
            strikes: number(all[6])?,
            data_mark: number(all[7])?,
            version: all[8],
            id: all[9],
            members: all[10],
            over: all[11],
            reason: all[12],
            folders: all[13],
        };
        let has_members = !entry.members.is_empty() && entry.members().all(is_plain);
        (is_plain(entry.name) && has_members).then_some(entry)
    }

    pub fn members(&self) -> impl Iterator<Item = &'a str> + Clone + use<'a> {
        fields(self.members, b'/')
    }

    pub fn has_member(&self, name: &str) -> bool {
        self.members().any(|own| own == name)
    }

    /// The serial of the data folder that is recorded for one of its add-ons.
    pub fn serial_of(&self, member: &str) -> Option<u32> {
        let mut pairs = fields(self.folders, b' ').map(|pair| cut(pair, b'='));
        number(pairs.find(|pair| pair.0 == member)?.1)
    }

    pub fn shares_a_member_with(&self, other: &Entry<'_>) -> bool {
        self.members().any(|name| other.has_member(name))
    }

    pub fn covers(&self, other: &Entry<'_>) -> bool {
        other.members().all(|name| self.has_member(name))
    }

    /// Whether both are records of one attempt.
    pub fn is(&self, other: &Entry<'_>) -> bool {
        self.number == other.number && self.name == other.name
    }

    /// Whether a start may run it.
    pub fn is_live(&self) -> bool {
        !matches!(self.state, State::Starting | State::Reverted)
    }
}

impl Display for Entry<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let fields: [&dyn Display; 14] = [
            &self.name,
            &self.number,
            &self.state.word(),
            &if self.is_bundle { "bundle" } else { "loose" },
            &if self.is_held { "held" } else { "-" },
            &self.runs,
            &self.strikes,
            &self.data_mark,
            &self.version,
            &self.id,
            &self.members,
            &self.over,
            &self.reason,
            &self.folders,
        ];
        let mut separator = "";
        for field in fields {
            write!(f, "{}{field}", core::mem::replace(&mut separator, "\t"))?;
        }
        Ok(())
    }
}

/// CRC-32, without a table: a journal is short, and every host that reads a configuration links this.
fn checksum(bytes: &[u8]) -> u32 {
    let shift = |crc: u32, _| (crc >> 1) ^ (0xedb8_8320 & (crc & 1).wrapping_neg());
    !bytes
        .iter()
        .fold(!0, |crc, &byte| (0..8).fold(crc ^ u32::from(byte), shift))
}

/// Text in pages of its own.
pub struct Text {
    room: Pages<[u8; SLOT]>,
    length: usize,
}

impl Text {
    fn new() -> Result<Self, Error> {
        Ok(Self {
            room: Pages::zeroed().map_err(|errno| errno.about("mmap"))?,
            length: 0,
        })
    }

    pub fn as_bytes(&self) -> &[u8] {
        self.room.get(..self.length).unwrap_or(&[])
    }

    /// Reads a slot up to its first NUL.
    fn read(&mut self, file: &Fd, slot: usize) -> Result<(), sys::Errno> {
        self.length = 0;
        for chunk in self.room.chunks_mut(4096) {
            let count = sys::read_at(file.raw(), chunk, (slot * SLOT + self.length) as u64)?;
            let text = chunk.iter().take(count).take_while(|&&byte| byte != 0);
            let length = text.count();
            self.length += length;
            if length < chunk.len() {
                break;
            }
        }
        Ok(())
    }
}

impl Write for Text {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let place = self.room.get_mut(self.length..self.length + text.len());
        place.ok_or(fmt::Error)?.copy_from_slice(text.as_bytes());
        self.length += text.len();
        Ok(())
    }
}

/// What a whole slot holds.
#[derive(Debug, PartialEq)]
pub struct Contents<'a> {
    /// It rises with each change.
    pub sequence: u32,
    /// No folder has had this number, or a higher one.
    pub next_number: u32,
    /// A line for each entry.
    lines: &'a str,
}

impl<'a> Contents<'a> {
    pub fn entries(&self) -> impl Iterator<Item = Entry<'a>> + use<'a> {
        fields(self.lines, b'\n').filter_map(Entry::parse)
    }

    /// Gives `None` for a slot that is torn or damaged.
    ///
    /// # Errors
    /// It is of another format.
    pub fn parse(slot: &'a [u8]) -> Result<Option<Self>, Error> {
        let head = slot.split(|&byte| byte == b'\n').next().unwrap_or(&[]);
        let format = head.strip_prefix(MAGIC.as_bytes()).and_then(folder_number);
        match format {
            Some(2..) => Err(error!(
                Unsupported,
                "a later modreg wrote it, in a format above \"{MAGIC}{FORMAT}\": it is left alone, and nothing that is installed runs"
            )),
            _ => Ok(format.and_then(|_| Self::checked(slot))),
        }
    }

    fn checked(slot: &'a [u8]) -> Option<Self> {
        let text = core::str::from_utf8(slot).ok()?.strip_suffix('\n')?;
        let last_line = text.bytes().rposition(|byte| byte == b'\n')? + 1;
        let (body, sum) = text.split_at_checked(last_line)?;
        let (counts, lines) = cut(cut(body, b'\n').1, b'\n');
        let (sequence, next_number) = cut(counts, b' ');
        let is_whole = number(sum)? == checksum(body.as_bytes())
            && fields(lines, b'\n').all(|line| Entry::parse(line).is_some());
        is_whole.then_some(Self {
            sequence: number(sequence)?,
            next_number: number(next_number)?,
            lines,
        })
    }
}

/// Where a [`Journal`] has come from.
#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    /// There is no file. The entries are those of the folders that modreg 0.2 left.
    Folders,
    /// Neither slot is whole, so there are no entries.
    Damage,
    Slot(usize),
}

/// The entries, newest first.
pub struct Journal {
    lines: Text,
    pub sequence: u32,
    pub next_number: u32,
    pub origin: Origin,
}

fn full() -> Error {
    error!(
        Full,
        "the journal of install_dir is full: uninstall a release"
    )
}

impl Journal {
    /// One with no entries.
    ///
    /// # Errors
    /// There is no memory.
    pub fn new() -> Result<Self, Error> {
        Ok(Self {
            lines: Text::new()?,
            sequence: 0,
            next_number: 1,
            origin: Origin::Folders,
        })
    }

    /// # Errors
    /// The file cannot be read, or is of a later format.
    pub fn read(files: Files<'_>, dir: &str) -> Result<Self, Error> {
        let path = Path::concat(&[dir, "/", FILE])?;
        let mut journal = Self::new()?;
        match files.find(path.as_str())? {
            Some(file) => journal.read_slots(&file),
            None => journal.read_folders(files, dir),
        }
        .map_err(|error| error.within(&path.as_str()))?;
        Ok(journal)
    }

    fn read_slots(&mut self, file: &Fd) -> Result<(), Error> {
        let mut text = Text::new()?;
        self.origin = Origin::Damage;
        // A writer may have passed through both slots while they were read.
        for turn in 0..4 {
            if turn == 2 && self.origin != Origin::Damage {
                break;
            }
            // A sector that cannot be read is like one that is torn.
            let _ = text.read(file, turn % 2);
            let is_newer =
                |it: &Contents<'_>| self.origin == Origin::Damage || it.sequence > self.sequence;
            if let Some(contents) = Contents::parse(text.as_bytes())?.filter(is_newer) {
                self.lines.length = 0;
                self.lines.write_str(contents.lines).map_err(|_| full())?;
                self.sequence = contents.sequence;
                self.next_number = contents.next_number;
                self.origin = Origin::Slot(turn % 2);
            }
        }
        Ok(())
    }

    /// Takes each `NAME/N/NAME.so` that is no part of a bundle for a committed release of one.
    fn read_folders(&mut self, files: Files<'_>, dir: &str) -> Result<(), Error> {
        let mut result = Ok(());
        if let Ok(Some(listing)) = files.find(dir) {
            let _ = listing.list(&mut |name| match core::str::from_utf8(name) {
                Ok(name) if is_plain(name) && result.is_ok() => {
                    result = self.read_versions(files, dir, name)
                }
                _ => {}
            });
        }
        result
    }

    fn read_versions(&mut self, files: Files<'_>, dir: &str, name: &str) -> Result<(), Error> {
        let open =
            |path: fmt::Arguments<'_>| files.find(Path::literal(path).ok()?.as_str()).ok()?;
        let Some(listing) = open(format_args!("{dir}/{name}")) else {
            return Ok(());
        };
        let mut limit = u32::MAX;
        loop {
            let mut best = None;
            let below = |number: &u32| *number < limit;
            let _ = listing.list(&mut |entry| best = best.max(folder_number(entry).filter(below)));
            let Some(number) = best else { return Ok(()) };
            limit = number;
            if open(format_args!("{dir}/{name}/{number}/{name}.so")).is_some()
                && open(format_args!("{dir}/{name}/{number}/manifest")).is_none()
            {
                self.next_number = self.next_number.max(number + 1);
                let line =
                    format_args!("{name}\t{number}\tcommitted\tloose\t-\t0\t0\t0\t\t\t{name}\n");
                self.lines.write_fmt(line).map_err(|_| full())?;
            }
        }
    }

    pub fn entries(&self) -> impl Iterator<Item = Entry<'_>> + Clone {
        let lines = core::str::from_utf8(self.lines.as_bytes()).unwrap_or("");
        fields(lines, b'\n').filter_map(Entry::parse)
    }

    /// The newest entry of this name that `may_run` picks.
    fn head(&self, name: &str, may_run: &dyn Fn(&Entry<'_>) -> bool) -> Option<Entry<'_>> {
        self.entries()
            .find(|entry| entry.name == name && may_run(entry))
    }

    /// Whether `entry` is to run, if only those that `may_run` picks can. Of two releases that
    /// share an add-on, that is the one with more add-ons, or else the later.
    pub fn chooses(&self, entry: &Entry<'_>, may_run: &dyn Fn(&Entry<'_>) -> bool) -> bool {
        let is_head = |it: &Entry<'_>| self.head(it.name, may_run).is_some_and(|head| head.is(it));
        let rank = |it: &Entry<'_>| (it.members().count(), it.number);
        let displaces = |other: Entry<'_>| {
            other.name != entry.name
                && other.shares_a_member_with(entry)
                && rank(&other) > rank(entry)
                && is_head(&other)
        };
        is_head(entry) && !self.entries().any(displaces)
    }

    /// The journal that is to follow this one, with no entries yet.
    ///
    /// # Errors
    /// There is no memory.
    pub fn successor(&self) -> Result<Self, Error> {
        Ok(Self {
            lines: Text::new()?,
            sequence: self.sequence.saturating_add(1),
            next_number: self.next_number,
            origin: self.origin,
        })
    }

    /// Adds an entry that is older than the others.
    ///
    /// # Errors
    /// There is no room, or it would not be read back as it is.
    pub fn push(&mut self, entry: &Entry<'_>) -> Result<(), Error> {
        let start = self.lines.length;
        let fits = writeln!(self.lines, "{entry}").is_ok() && self.lines.length + FRAME <= SLOT;
        let line = core::str::from_utf8(&self.lines.as_bytes()[start..]).unwrap_or("");
        let is_faithful = !line.contains('\0') && Entry::parse(cut(line, b'\n').0) == Some(*entry);
        if fits && is_faithful {
            return Ok(());
        }
        self.lines.length = start;
        Err(match fits {
            true => error!(Invalid, "{:?} cannot be recorded", entry.name),
            false => full(),
        })
    }

    /// Refuses a journal in which not every release could still be committed, be reverted, and say why.
    ///
    /// # Errors
    /// `Full`.
    pub fn check_reserve(&self) -> Result<(), Error> {
        const GROWTH: usize = MAX_REASON + 16;
        let open = self.entries().filter(|it| it.state != State::Reverted);
        const PER_FOLDER: usize = "=4294967295 ".len();
        let growth = |it: Entry<'_>| GROWTH + it.members.len() + it.members().count() * PER_FOLDER;
        match self.lines.length + FRAME + open.map(growth).sum::<usize>() <= SLOT {
            true => Ok(()),
            false => Err(full()),
        }
    }

    /// What to write at the start of a slot.
    ///
    /// # Errors
    /// There is no memory.
    pub fn slot(&self) -> Result<Text, Error> {
        let mut text = Text::new()?;
        let lines = core::str::from_utf8(self.lines.as_bytes()).unwrap_or("");
        let counts = format_args!("{} {}", self.sequence, self.next_number);
        write!(text, "{MAGIC}{FORMAT}\n{counts}\n{lines}").map_err(|_| full())?;
        let sum = checksum(text.as_bytes());
        write!(text, "{sum}\n\0").map_err(|_| full())?;
        Ok(text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn slot_of(sequence: u32, state: State) -> Text {
        let mut journal = Journal::new().unwrap();
        journal.sequence = sequence;
        let entry = Entry {
            name: "gateway",
            number: 7,
            state,
            members: "meter/filter",
            reason: "é",
            ..Entry::default()
        };
        journal.push(&entry).unwrap();
        journal.slot().unwrap()
    }

    fn parse(bytes: &[u8]) -> Option<Contents<'_>> {
        Contents::parse(bytes.split(|&byte| byte == 0).next().unwrap()).unwrap()
    }

    #[test]
    fn a_write_that_is_torn_at_any_byte_reads_as_the_old_the_new_or_nothing() {
        let slots = [slot_of(9, State::Committed), slot_of(10, State::Trial)];
        for [old, new] in [[&slots[0], &slots[1]], [&slots[1], &slots[0]]] {
            let whole = [old, new].map(|text| parse(text.as_bytes()));
            assert!(whole.iter().all(Option::is_some));
            for (first, second) in [(old, new), (new, old)] {
                for at in 0..128 {
                    let mut torn = [0; 128];
                    torn[..at].copy_from_slice(&first.room[..at]);
                    torn[at..].copy_from_slice(&second.room[at..128]);
                    let found = parse(&torn);
                    assert!(found.is_none() || whole.contains(&found), "{at}");
                }
            }
        }
    }

    #[test]
    fn a_journal_that_keeps_its_reserve_can_revert_every_release_with_the_longest_reason() {
        let entry = Entry {
            name: "fan",
            state: State::Trial,
            members: "fan",
            ..Entry::default()
        };
        let mut journal = Journal::new().unwrap();
        let mut count = 0;
        while journal.push(&entry).and(journal.check_reserve()).is_ok() {
            count += 1;
        }
        let mut next = journal.successor().unwrap();
        (next.sequence, next.next_number) = (u32::MAX, u32::MAX);
        let reverted = Entry {
            state: State::Reverted,
            reason: core::str::from_utf8(&[b'x'; MAX_REASON]).unwrap(),
            ..entry
        };
        (0..count).for_each(|_| next.push(&reverted).unwrap());
        let slot = next.slot().unwrap();
        assert_eq!(parse(slot.as_bytes()).unwrap().entries().count(), count);
        assert!(count >= 64, "{count}");
    }
}
