//! What a host and a runner agree on, beside `modreg-wire`. Not part of the interface.
//!
//! The host's first message is a [`Setup`] and then any number of [`Grant`]s. The runner answers with a `Done`, whose value
//! has the `text` and the number of `callbacks` that it found in the add-on.
#![allow(missing_docs)]

use modreg_wire::wire;

/// A runner of another version refuses to run.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Which add-on to open, and how to confine it.
pub struct Setup<'a> {
    /// `None` for an `ext_entry` add-on.
    pub name: Option<&'a str>,
    pub path: &'a str,
    /// One a line. With any, its private libraries need signatures.
    pub trusted_keys: &'a str,
    /// Empty for the host's.
    pub user: &'a str,
    /// Zero is no limit.
    pub memory: u64,
    pub network: bool,
    pub confine: bool,
    /// The `NAME` of `[isolate:NAME]`.
    pub section: &'a str,
    /// `shared_symbols` names it.
    pub shares_symbols: bool,
    /// The most bytes in its temporary folder and its data folder. Zero is no limit.
    pub disk: u64,
    /// The host's `TMPDIR`, or empty.
    pub temporary: &'a str,
}

wire!(struct Setup<'a> { name, path, trusted_keys, user, memory, network, confine, section, shares_symbols, disk, temporary });

/// What may be done with a granted path.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Read,
    Write,
    Connect,
    /// The add-on's temporary folder or its data folder, by a path without links.
    Own,
    /// May be opened for writing, and nothing more.
    Sink,
    /// May be read, unless it is an add-on.
    System,
    /// May be read if it is a library, and no add-on.
    Library,
}

wire!(enum Kind { 0 => Read, 1 => Write, 2 => Connect, 3 => Own, 4 => Sink, 5 => System, 6 => Library });

/// One thing that the add-on is given: an absolute path, an address family, or a `NAME=VALUE`.
#[derive(Clone, Copy)]
pub enum Grant<'a> {
    Path { kind: Kind, path: &'a str },
    Family { number: u32 },
    Variable { entry: &'a [u8] },
}

wire!(enum Grant<'a> { 0 => Path { kind, path }, 1 => Family { number }, 2 => Variable { entry } });

/// The signal that has a broker kill its runner, tidy up, and end as the runner did.
pub const END_RUNNER: i32 = libc::SIGUSR1;
