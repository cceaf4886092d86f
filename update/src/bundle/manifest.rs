//! A manifest's head and entries, to read and to write. `sha512sum` takes all but the sums for comments.

use super::tar::{self, Name, Target};
use core::fmt::{self, Display, Formatter};
use modreg::text::{MAX_NAME, cut, is_name};
use modreg::{Error, error};
pub use modreg_dynload::manifest::{Digest, Hasher, MAGIC, MANIFEST, SIGNATURE};
use modreg_dynload::manifest::{FORMAT, Lines, MAX_DEPTH, split_sum};
use modreg_elf::{FloatAbi, Libc, Machine};
use modreg_linux::config::release_ini::{MAX_VERSION, is_release_name, is_release_version};
use modreg_linux::sys::Fd;

/// The most bytes that a bundle's files may have together.
pub const MAX_SIZE: u64 = 1 << 30;
pub const MAX_FILES: u32 = 4096;
pub const MAX_ADDONS: usize = 32;

const MAX_PATH: usize = 255;

const WIDTHS: [(bool, &str); 2] = [(false, "32-bit"), (true, "64-bit")];
const ORDERS: [(bool, &str); 2] = [(false, "little-endian"), (true, "big-endian")];
const FLOATS: [(Option<FloatAbi>, &str); 7] = [
    (None, "any-float"),
    (Some(FloatAbi::Soft), "soft-float"),
    (Some(FloatAbi::Single), "single-float"),
    (Some(FloatAbi::Hard), "hard-float"),
    (Some(FloatAbi::Narrow), "hard-float-fp32"),
    (Some(FloatAbi::Wide), "hard-float-fp64"),
    (Some(FloatAbi::Quad), "quad-float"),
];
const LIBCS: [(Option<Libc>, &str); 3] = [
    (None, "any-libc"),
    (Some(Libc::Glibc), "glibc"),
    (Some(Libc::Musl), "musl"),
];

fn word_for<T: PartialEq>(table: &[(T, &'static str)], value: T) -> &'static str {
    let row = table.iter().find(|row| row.0 == value);
    row.map_or("", |row| row.1)
}

fn value_of<T: Copy>(table: &[(T, &str)], word: &str) -> Option<T> {
    table.iter().find(|row| row.1 == word).map(|row| row.0)
}

fn number(text: &str) -> Option<u64> {
    modreg::parse_int(text)?.try_into().ok()
}

fn parse_machine(text: &str) -> Option<Machine> {
    let mut words = modreg::text::pieces(text, b' ');
    let machine = Machine {
        id: number(words.next()?)?.try_into().ok()?,
        flags: number(words.next()?)?.try_into().ok()?,
        wide: value_of(&WIDTHS, words.next()?)?,
        big_endian: value_of(&ORDERS, words.next()?)?,
        float: value_of(&FLOATS, words.next()?)?,
        libc: value_of(&LIBCS, words.next()?)?,
    };
    words.next().is_none().then_some(machine)
}

/// The lines before the entries.
pub struct Head {
    pub name: heapless::String<MAX_NAME>,
    pub version: heapless::String<MAX_VERSION>,
    pub machine: Machine,
}

impl Display for Head {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let machine = self.machine;
        writeln!(f, "{MAGIC}{FORMAT}")?;
        writeln!(f, "# name {}", self.name)?;
        writeln!(f, "# version {}", self.version)?;
        writeln!(
            f,
            "# machine {} {} {} {} {} {}",
            machine.id,
            machine.flags,
            word_for(&WIDTHS, machine.wide),
            word_for(&ORDERS, machine.big_endian),
            word_for(&FLOATS, machine.float),
            word_for(&LIBCS, machine.libc)
        )
    }
}

#[derive(Clone, PartialEq)]
pub enum Kind {
    File(u64),
    /// A file that may be executed.
    Program(u64),
    Addon(u64),
    /// A symbolic link, whose digest is that of the file which it leads to.
    Link(Target),
}

pub struct Entry {
    pub path: Name,
    pub kind: Kind,
    pub digest: Digest,
}

/// Whether every name in `path` is one that leads further down.
pub fn leads_down(path: &str) -> bool {
    path.split('/').all(|name| !matches!(name, "" | "." | ".."))
}

impl Entry {
    /// A link's is zero.
    pub fn size(&self) -> u64 {
        match self.kind {
            Kind::File(size) | Kind::Program(size) | Kind::Addon(size) => size,
            Kind::Link(_) => 0,
        }
    }

    pub fn mode(&self) -> u32 {
        match self.kind {
            Kind::File(_) | Kind::Addon(_) => 0o644,
            Kind::Program(_) => 0o755,
            Kind::Link(_) => 0o777,
        }
    }

    /// What its member's header must say.
    pub fn member(&self) -> tar::Kind {
        match &self.kind {
            Kind::Link(target) => tar::Kind::Link(target.clone()),
            _ => tar::Kind::File { size: self.size() },
        }
    }

    /// The name of its module, if it is an add-on.
    pub fn addon(&self) -> Option<&str> {
        let name = self.path.strip_suffix(".so");
        name.filter(|name| matches!(self.kind, Kind::Addon(_)) && is_name(name))
    }

    /// # Errors
    /// Its path or its link leaves the folder, or is not one that a bundle may hold.
    pub fn check(&self) -> Result<(), Error> {
        let path = self.path.as_str();
        let depth = path.split('/').count();
        let is_odd = |text: &str| text.bytes().any(|it| it.is_ascii_control() || it == b'\\');
        let cause = match &self.kind {
            _ if !leads_down(path) => "the path leaves the folder",
            _ if is_odd(path) => "a path may hold no backslash or control character",
            _ if depth > MAX_DEPTH || path.len() > MAX_PATH => {
                "a path has at most 16 names and 255 bytes"
            }
            _ if matches!(cut(path, b'/').0, MANIFEST | SIGNATURE) => {
                "that name is the bundle's own"
            }
            Kind::Addon(_) if self.addon().is_none() => "an add-on must be NAME.so, at the top",
            Kind::Link(target) => {
                // With `..` only in front, no other link can change where it leads.
                let down = target.trim_start_matches("../");
                let ups = (target.len() - down.len()) / "../".len();
                match ups < depth && leads_down(down) && !is_odd(down) {
                    true => return Ok(()),
                    false => "the link leaves the folder",
                }
            }
            _ => return Ok(()),
        };
        Err(error!(Invalid, "{path}: {cause}"))
    }
}

impl Display for Entry {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match &self.kind {
            Kind::File(size) => writeln!(f, "# file {size}"),
            Kind::Program(size) => writeln!(f, "# program {size}"),
            Kind::Addon(size) => writeln!(f, "# addon {size}"),
            Kind::Link(target) => writeln!(f, "# link {target}"),
        }?;
        (self.digest.iter()).try_for_each(|byte| write!(f, "{byte:02x}"))?;
        writeln!(f, "  {}", self.path)
    }
}

fn parse_kind(line: &str) -> Option<Kind> {
    match cut(line.strip_prefix("# ")?, b' ') {
        ("file", size) => number(size).map(Kind::File),
        ("program", size) => number(size).map(Kind::Program),
        ("addon", size) => number(size).map(Kind::Addon),
        ("link", target) => target.try_into().ok().map(Kind::Link),
        _ => None,
    }
}

/// Reads a manifest's entries. Their paths ascend, so none comes twice and a folder's lie together.
pub struct Entries {
    lines: Lines,
    last: Name,
}

impl Entries {
    /// # Errors
    /// The head is damaged, or of another format.
    pub fn of(manifest: &Fd) -> Result<(Head, Self), Error> {
        let mut lines = Lines::of(manifest)?;
        let head = Self::head(&mut lines).ok_or_else(|| lines.damage())?;
        let last = Name::new();
        Ok((head, Self { lines, last }))
    }

    fn head(lines: &mut Lines) -> Option<Head> {
        fn field<'l>(lines: &'l mut Lines, start: &str) -> Option<&'l str> {
            lines.read().ok()??.strip_prefix(start)
        }
        let name = field(lines, "# name ").filter(|name| is_release_name(name));
        let name = name?.try_into().ok()?;
        let version = field(lines, "# version ").filter(|text| is_release_version(text));
        Some(Head {
            name,
            version: version?.try_into().ok()?,
            machine: parse_machine(field(lines, "# machine ")?)?,
        })
    }

    /// The next entry, and how many bytes of its path name folders that earlier entries lie in too.
    ///
    /// # Errors
    /// It is damaged or out of order, or fails [`Entry::check`].
    pub fn read(&mut self) -> Result<Option<(Entry, usize)>, Error> {
        let Some(line) = self.lines.read()? else {
            return Ok(None);
        };
        let kind = parse_kind(line).ok_or_else(|| self.lines.damage())?;
        let sum = self.lines.read()?.and_then(split_sum);
        let entry = sum.and_then(|(digest, path)| {
            let path = path.try_into().ok()?;
            Some(Entry { path, kind, digest })
        });
        let entry = entry.ok_or_else(|| self.lines.damage())?;
        entry.check()?;
        let last = core::mem::replace(&mut self.last, entry.path.clone());
        if entry.path <= last {
            return Err(error!(
                Invalid,
                "its manifest lists {} twice or out of order",
                entry.path.as_str()
            ));
        }
        let pairs = entry.path.bytes().zip(last.bytes()).enumerate();
        let shared = pairs.take_while(|(_, (new, old))| new == old);
        let slash = shared.filter(|(_, (byte, _))| *byte == b'/').last();
        Ok(Some((entry, slash.map_or(0, |(at, _)| at + 1))))
    }
}

/// The folders in `path` after its first `known` bytes, from the top down.
pub(super) fn new_folders(path: &str, known: usize) -> impl Iterator<Item = &str> {
    let slashes = (known..path.len()).filter(|&at| path.as_bytes()[at] == b'/');
    slashes.map(|at| &path[..at])
}
