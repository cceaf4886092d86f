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

/// One thing that the add-on is given. Paths are absolute.
#[derive(Clone, Copy)]
pub enum Grant<'a> {
    Read {
        path: &'a str,
    },
    Write {
        path: &'a str,
    },
    Connect {
        path: &'a str,
    },
    /// A folder in which the dynamic loader looks.
    Libraries {
        path: &'a str,
    },
    /// Its data folder, by a path without links. That may be absent.
    Data {
        path: &'a str,
    },
    /// An address family.
    Family {
        number: u32,
    },
    /// `NAME=VALUE`.
    Variable {
        entry: &'a [u8],
    },
}

wire!(enum Grant<'a> {
    0 => Read { path },
    1 => Write { path },
    2 => Connect { path },
    3 => Libraries { path },
    4 => Family { number },
    5 => Variable { entry },
    6 => Data { path },
});

/// The signal that has a broker kill its runner, tidy up, and end as the runner did.
pub const END_RUNNER: i32 = libc::SIGUSR1;
