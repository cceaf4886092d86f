//! What a board and a firmware say in a session.
//!
//! A runner has no registry, and is told which callback to enter. A firmware has its own, so it is
//! asked by name. Values and outcomes are encoded as for a runner.

use crate::{Outcome, wire};
use modreg::Value;

/// The range of the most bytes that a firmware takes in a frame's payload.
pub const MIN_PAYLOAD: usize = 240;
pub const MAX_PAYLOAD: usize = 4096;
/// The most values in a message to a firmware. An item counts twice, for its key and its value.
pub const MAX_VALUES: usize = 64;
/// The same, to a board.
pub const MAX_BOARD_VALUES: usize = 1024;
/// The most bytes of [`ToFirmware::Filter`].
pub const MAX_FILTER: usize = 128;

/// Each message with an `id`, but for `Finish` and `Cancel`, gets one `Finish`.
#[derive(Clone, Copy, Debug, PartialEq)]
#[rustfmt::skip]
pub enum ToFirmware<'a> {
    Call { id: u32, name: &'a str, args: &'a [Value<'a>] },
    Finish { id: u32, outcome: Outcome<'a> },
    Cancel { id: u32 },
    Emit { topic: &'a str, value: Value<'a> },
    /// Gets a `Catalog`.
    Read { offset: u32 },
    /// The patterns of the topics to send, with commas between them.
    Filter { patterns: &'a str },
    Set { id: u32, key: &'a str, value: &'a str },
    Info { id: u32, module: &'a str },
    Health { id: u32, module: &'a str },
}

wire!(enum ToFirmware<'a> {
    0 => Call { id, name, args },
    1 => Finish { id, outcome },
    2 => Cancel { id },
    3 => Emit { topic, value },
    4 => Read { offset },
    5 => Filter { patterns },
    6 => Set { id, key, value },
    7 => Info { id, module },
    8 => Health { id, module },
});

#[derive(Clone, Copy, Debug, PartialEq)]
#[rustfmt::skip]
pub enum FromFirmware<'a> {
    /// Gets one `Finish`.
    Call { id: u32, name: &'a str, args: &'a [Value<'a>] },
    Finish { id: u32, outcome: Outcome<'a> },
    Cancel { id: u32 },
    Emit { topic: &'a str, value: Value<'a> },
    /// A piece of the [catalog](super::catalog), with the length and the checksum of all of it.
    Catalog { length: u32, checksum: u32, bytes: &'a [u8] },
    /// The catalog may have changed.
    Changed,
    Log { level: u8, source: &'a str, text: &'a [u8] },
    /// So many log lines and events could not be sent.
    Lost { count: u32 },
}

wire!(enum FromFirmware<'a> {
    0 => Call { id, name, args },
    1 => Finish { id, outcome },
    2 => Cancel { id },
    3 => Emit { topic, value },
    4 => Catalog { length, checksum, bytes },
    5 => Changed,
    6 => Log { level, source, text },
    7 => Lost { count },
});

impl FromFirmware<'_> {
    /// The id of a message that is a `Finish`, without reading its outcome.
    pub fn finished(message: &[u8]) -> Option<u32> {
        match *message {
            [_, _, 1, a, b, c, d, ..] => Some(u32::from_le_bytes([a, b, c, d])),
            _ => None,
        }
    }
}

/// The payload of a frame of that kind.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Welcome {
    /// The number in the `Hello` that it answers.
    pub hello: u32,
    /// The most bytes of a payload, in either direction.
    pub payload: u16,
}

impl Welcome {
    pub fn to_bytes(self) -> [u8; 6] {
        let [a, b, c, d] = self.hello.to_le_bytes();
        let [e, f] = self.payload.to_le_bytes();
        [a, b, c, d, e, f]
    }

    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let &[a, b, c, d, e, f] = bytes.first_chunk()?;
        let payload = u16::from_le_bytes([e, f]);
        (usize::from(payload) >= MIN_PAYLOAD).then_some(Self {
            hello: u32::from_le_bytes([a, b, c, d]),
            payload,
        })
    }
}
