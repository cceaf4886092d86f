//! Why a poll gave no reading.

use core::fmt::{self, Display};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    Absent,
    Busy,
    Unusable,
    Speed,
    Mismatch,
    Crowded,
    Gone,
    /// The host has no listener left, or cannot watch the port.
    Unwatchable,
    Noisy,
    Late,
    Checksum,
    Unasked,
    Exception(u8),
}

impl From<modreg::Failure> for Fault {
    fn from(_: modreg::Failure) -> Self {
        Self::Unwatchable
    }
}

fn meaning(exception: u8) -> &'static str {
    match exception {
        1 => "illegal function",
        2 => "illegal data address",
        3 => "illegal data value",
        4 => "device failure",
        5 => "acknowledge",
        6 => "device busy",
        10 => "gateway path unavailable",
        11 => "gateway target did not respond",
        _ => "unknown",
    }
}

impl Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match *self {
            Self::Absent => "the device is absent",
            Self::Busy => "the device is in use",
            Self::Unusable => "not a serial port that can be opened",
            Self::Speed => {
                "baud must be 1200, 2400, 4800, 9600, 19200, 38400, 57600, 115200 or 230400"
            }
            Self::Mismatch => "another instance on this bus has other baud, parity or stop_bits",
            Self::Crowded => "too many ports are open, or too many requests wait",
            Self::Unwatchable => "the host cannot wait for the port",
            Self::Gone => "the device has gone",
            Self::Noisy => "the bus is never silent",
            Self::Late => "no answer in time",
            Self::Checksum => "bad checksum",
            Self::Unasked => "the answer is for another request",
            Self::Exception(code) => {
                return write!(
                    f,
                    "the device answered with an exception: {code} ({})",
                    meaning(code)
                );
            }
        })
    }
}
