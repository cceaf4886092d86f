//! The configuration: keys and values with their sources, kept in the arena.

use crate::arena::{Arena, Block, Buffer};
use crate::setting::{MAX_VALUE, parse_bool, parse_int};
use crate::text::{Num, Str, cut, is_name, same, trim};
use crate::{Error, Signature, error, version};
use core::cell::Cell;
use core::fmt;

/// The keys that belong to the host and not to a module.
pub const HOST_KEYS: &[&str] = &[
    "extension",
    "extension_dir",
    "deps_dir",
    "conf_dir",
    "required",
    "allow_override",
    "class_kind",
    "logger",
    "shared_symbols",
    "trusted_key",
    "min_version",
    "sealed",
    "state_dir",
    "start_timeout",
];

/// Who set a value. A later variant wins over an earlier one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Rank {
    /// The module's declaration.
    Default,
    /// A configuration file.
    File,
    /// [`Registry::configure`](crate::Registry::configure), or `-d`.
    Host,
    /// [`Registry::set`](crate::Registry::set).
    Runtime,
    /// [`Session::set_for_request`](crate::Session::set_for_request).
    Request,
}

/// One key with its value. `Display` gives its source, such as `board.ini:12`.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Assignment<'r> {
    /// A host key, `module.setting`, `instance.setting`, or `:instance`.
    pub key: &'r str,
    /// The value as it was typed. It is not masked.
    pub value: &'r str,
    /// Who set it.
    pub rank: Rank,
    /// The file, for [`Rank::File`].
    pub file: &'r str,
    /// The line in that file.
    pub line: u32,
}

impl<'r> Assignment<'r> {
    pub(crate) fn new(key: &'r str, value: &'r str, rank: Rank) -> Self {
        Self {
            key,
            value,
            rank,
            file: "",
            line: 0,
        }
    }

    /// `error`, led by the file and line if there are any.
    pub fn locate(&self, error: &Error) -> Error {
        if self.rank == Rank::File {
            error.within(self)
        } else {
            error.clone()
        }
    }

    /// Refuses what no module could accept, and bad values of the host's own keys.
    fn validate(&self) -> Result<(), Error> {
        let Self { key, value, .. } = *self;
        let (first, second) = cut(value, b' ');
        let expected = match key {
            _ if value.len() > MAX_VALUE || key.len() > 255 => {
                "a key of at most 255 bytes and a value of at most 4096"
            }
            _ if key.bytes().chain(value.bytes()).any(|byte| byte == 0) => "no NUL byte",
            _ if same(key, "sealed") && parse_bool(value).is_none() => "On or Off",
            _ if same(key, "start_timeout") && !matches!(parse_int(value), Some(0..=86_400)) => {
                "seconds, from 0 to 86400"
            }
            _ if same(key, "min_version")
                && (first.is_empty() || !version::is_valid(trim(second))) =>
            {
                "NAME VERSION"
            }
            _ if same(key, "class_kind")
                && !(is_name(cut(value, b'.').0)
                    && Signature::parse(cut(value, b'.').1).is_some()) =>
            {
                "KIND.SIGNATURE, such as sensor.read() -> d"
            }
            _ => return Ok(()),
        };
        Err(self.locate(&error!(
            Setting,
            "{}: expected {}",
            Str(key.get(..255).unwrap_or(key)),
            Str(expected)
        )))
    }
}

impl fmt::Display for Assignment<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.rank {
            Rank::Default => "default",
            Rank::File => return write!(f, "{}:{}", Str(self.file), Num(self.line as usize)),
            Rank::Host => "host",
            Rank::Runtime => "run time",
            Rank::Request => "this request",
        })
    }
}

struct Node {
    next: Cell<Option<&'static Node>>,
    text: Block,
    key: u16,
    value: u16,
    line: u32,
    rank: Rank,
}

impl Node {
    fn assignment(&self) -> Assignment<'static> {
        let (key, rest) = self
            .text
            .text()
            .split_at_checked(self.key.into())
            .unwrap_or_default();
        let (value, file) = rest.split_at_checked(self.value.into()).unwrap_or_default();
        Assignment {
            key,
            value,
            rank: self.rank,
            file,
            line: self.line,
        }
    }
}

/// Assignments in the order they were made.
#[derive(Default)]
pub(crate) struct Entries {
    first: Cell<Option<&'static Node>>,
    last: Cell<Option<&'static Node>>,
}

impl Entries {
    pub(crate) fn iter(&self) -> impl Iterator<Item = Assignment<'static>> + Clone + use<> {
        core::iter::successors(self.first.get(), |node| node.next.get()).map(Node::assignment)
    }

    pub(crate) fn push(&self, arena: &Arena, entry: Assignment<'_>) -> Result<(), Error> {
        entry.validate()?;
        let Assignment {
            key,
            mut value,
            rank,
            file,
            line,
        } = entry;
        // `logger = MODULE.CLASS` is short for an instance called `logger`.
        if same(key, "logger") && !cut(value, b'.').1.is_empty() {
            self.push(
                arena,
                Assignment {
                    key: ":logger",
                    ..entry
                },
            )?;
            value = "logger";
        }
        let text = arena
            .text(format_args!("{}{}{}", Str(key), Str(value), Str(file)))
            .map_err(|e| entry.locate(&e))?;
        let node = Node {
            next: Cell::new(None),
            text,
            key: key.len() as u16,
            value: value.len() as u16,
            line,
            rank,
        };
        let node = arena.place(node).inspect_err(|_| arena.free(text))?;
        self.last
            .replace(Some(node))
            .map_or(&self.first, |last| &last.next)
            .set(Some(node));
        Ok(())
    }

    pub(crate) fn retain(&self, arena: &Arena, keep: &dyn Fn(Assignment<'static>) -> bool) {
        let mut link = &self.first;
        self.last.set(None);
        while let Some(node) = link.get() {
            if keep(node.assignment()) {
                self.last.set(Some(node));
                link = &node.next;
            } else {
                link.set(node.next.get());
                arena.free(node.text);
                arena.free_placed(node);
            }
        }
    }

    pub(crate) fn swap(&self, other: &Self) {
        self.first.swap(&other.first);
        self.last.swap(&other.last);
    }

    /// The assignment that counts for `scope.name`, or for `name` alone in the empty scope.
    #[inline(never)]
    pub(crate) fn winner(&self, scope: &str, name: &str) -> Option<Assignment<'static>> {
        let mut best: Option<Assignment<'static>> = None;
        for entry in self.iter() {
            let (left, right) = if scope.is_empty() {
                ("", entry.key)
            } else {
                cut(entry.key, b'.')
            };
            if same(right, name)
                && same(left, scope)
                && best.is_none_or(|best| best.rank <= entry.rank)
            {
                best = Some(entry);
            }
        }
        best
    }
}

/// A view of a registry's configuration.
#[derive(Clone, Copy)]
pub struct Config<'r> {
    pub(crate) entries: &'r Entries,
    arena: &'r Arena,
}

impl<'r> Config<'r> {
    pub(crate) fn new(entries: &'r Entries, arena: &'r Arena) -> Self {
        Self { entries, arena }
    }

    /// Every assignment, in order.
    #[allow(clippy::map_identity, reason = "it shortens the lifetime")]
    pub fn entries(self) -> impl Iterator<Item = Assignment<'r>> + Clone {
        self.entries.iter().map(|entry| -> Assignment<'r> { entry })
    }

    /// The value that counts for `key`: the last one of the highest rank.
    pub fn get(self, key: &str) -> Option<&'r str> {
        self.entries.winner("", key).map(|entry| entry.value)
    }

    /// Every value of a key that may be repeated.
    pub fn all(self, key: &'static str) -> impl Iterator<Item = &'r str> + Clone {
        self.entries()
            .filter(move |entry| same(entry.key, key))
            .map(|entry| entry.value)
    }

    /// Borrows `len` zeroed bytes from the registry's arena.
    pub fn buffer(self, len: usize) -> Result<Buffer<'r>, Error> {
        self.arena.buffer(len)
    }
}

/// Takes the assignments of configuration files.
pub struct ConfigWriter<'r>(Config<'r>);

impl<'r> ConfigWriter<'r> {
    pub(crate) fn new(entries: &'r Entries, arena: &'r Arena) -> Self {
        Self(Config { entries, arena })
    }

    /// What has been assigned so far.
    pub fn config(&self) -> Config<'r> {
        self.0
    }

    /// Adds `key = value`, as read at `file:line`.
    pub fn set(&mut self, key: &str, value: &str, file: &str, line: u32) -> Result<(), Error> {
        self.0.entries.push(
            self.0.arena,
            Assignment {
                key,
                value,
                rank: Rank::File,
                file,
                line,
            },
        )
    }
}

impl crate::engine::Core {
    pub(crate) fn config(&self) -> Config<'_> {
        Config::new(&self.config, &self.arena)
    }
}
