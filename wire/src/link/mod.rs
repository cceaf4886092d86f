//! The protocol between a board and a firmware, over a stream of bytes that may lose, change and
//! repeat them. `docs/link.md` gives the format.
//!
//! The two ends are updated apart, so unlike the rest of this crate the format is kept: a change to
//! it, or to how a value is encoded, takes a new [`VERSION`].

pub mod catalog;
mod channel;
mod frame;
mod messages;

pub use channel::{Channel, Refusal, Side};
pub use frame::{Crc, Damaged, Deframer, Frame, Header, Kind, OVERHEAD, VERSION};
pub use messages::{
    FromFirmware, MAX_BOARD_VALUES, MAX_FILTER, MAX_PAYLOAD, MAX_VALUES, MIN_PAYLOAD, ToFirmware,
    Welcome,
};
