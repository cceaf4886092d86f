//! Delivering each message of a session once, and in order.
//!
//! Messages are numbered, and wait in a queue until the peer has acknowledged them. One frame is
//! under way at a time, with the oldest few. Nothing outlives its session: what was not
//! acknowledged by then is never sent again, so it has run once or not at all.
//!
//! There is no clock here. An end that finds a damaged frame asks again at once, and the board also
//! does when it has heard nothing for a while.

use super::frame::{CHECKSUM, Crc, Cursor, Frame, HEADER, Header, Kind, OVERHEAD};
use super::messages::{MAX_BOARD_VALUES, MAX_VALUES};
use crate::codec::{Wire, Writer, room_needed};

/// The bytes before each message, which give its length.
const PREFIX: usize = size_of::<u16>();
/// Messages share a frame up to this size. A longer frame would meet noise more often.
const BATCH: usize = 128;

#[derive(Clone, Copy, PartialEq)]
pub enum Side {
    Board,
    Firmware,
}

/// Why a message is not sent.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Refusal {
    /// It holds an object, a resource or a descriptor.
    NotPlain,
    /// It has more bytes than a frame, or more values than the peer has room for.
    TooLarge,
    /// The queue is full for now.
    NoRoom,
}

/// The first message of a payload or a queue, and what follows it.
fn split(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (length, rest) = bytes.split_first_chunk()?;
    rest.split_at_checked(u16::from_le_bytes(*length).into())
}

/// One end's side of a session.
pub struct Channel<'m> {
    /// The frame that is being sent.
    frame: &'m mut [u8],
    queue: &'m mut [u8],
    side: Side,
    /// The most bytes of a payload.
    payload: usize,
    frame_length: usize,
    cursor: Cursor,
    queued: usize,
    /// Zero while there is none.
    session: u32,
    /// The number of the queue's first message.
    first: u16,
    /// How many of the queue's messages have been sent.
    in_flight: u16,
    /// The number of the peer's next message.
    expected: u16,
    owes_answer: bool,
    must_resend: bool,
    asks_again: bool,
}

impl<'m> Channel<'m> {
    /// `memory` holds one frame with up to `payload` bytes, and the rest of it is the queue.
    pub const fn new(side: Side, memory: &'m mut [u8], payload: usize) -> Self {
        let (frame, queue) = memory.split_at_mut(payload + OVERHEAD);
        Self {
            frame,
            queue,
            side,
            payload,
            frame_length: 0,
            cursor: Cursor::START,
            queued: 0,
            session: 0,
            first: 0,
            in_flight: 0,
            expected: 0,
            owes_answer: false,
            must_resend: false,
            asks_again: false,
        }
    }

    /// Zero while there is none.
    pub fn session(&self) -> u32 {
        self.session
    }

    pub fn payload(&self) -> usize {
        self.payload
    }

    /// Begins a session, whose first messages are those that were queued since the last one ended.
    pub fn open(&mut self, session: u32, payload: usize) {
        self.session = session;
        self.payload = payload.min(self.frame.len() - OVERHEAD);
    }

    /// Ends the session, and drops what has not been acknowledged.
    pub fn close(&mut self) {
        self.session = 0;
        self.queued = 0;
        self.first = 0;
        self.in_flight = 0;
        self.expected = 0;
        self.frame_length = 0;
    }

    /// The free bytes of the queue.
    pub fn room(&self) -> usize {
        self.queue.len() - self.queued
    }

    /// Whether every message has been acknowledged.
    pub fn is_settled(&self) -> bool {
        self.queued == 0
    }

    /// Queues a message, if that leaves `reserve` bytes free.
    pub fn push<'a>(&mut self, message: &impl Wire<'a>, reserve: usize) -> Result<(), Refusal> {
        let room = self.room();
        let most_values = match self.side {
            Side::Board => MAX_VALUES,
            Side::Firmware => MAX_BOARD_VALUES,
        };
        let free = self.queue.get_mut(self.queued..);
        let (prefix, rest) = free
            .and_then(|free| free.split_first_chunk_mut())
            .ok_or(Refusal::NoRoom)?;
        let mut writer = Writer::new(rest, &|_| ());
        message.write(&mut writer);
        if !writer.is_plain {
            return Err(Refusal::NotPlain);
        }
        let length = writer
            .finish()
            .filter(|length| PREFIX + length <= self.payload);
        let length = length.ok_or(Refusal::TooLarge)?;
        if PREFIX + length + reserve > room {
            return Err(Refusal::NoRoom);
        } else if room_needed(rest) > most_values {
            return Err(Refusal::TooLarge);
        }
        *prefix = (length as u16).to_le_bytes();
        self.queued += PREFIX + length;
        Ok(())
    }

    /// Whether a frame is the peer's, and carries messages or an acknowledgement of this session.
    pub fn owns(&self, header: &Header) -> bool {
        matches!(header.kind, Kind::Data | Kind::Again)
            && header.is_from_firmware == (self.side == Side::Board)
            && header.session == self.session
            && self.session != 0
    }

    /// Takes the acknowledgement in a frame that it [owns](Self::owns). Returns false if messages
    /// are under way and the peer has taken none of them.
    pub fn acknowledge(&mut self, frame: &Frame<'_>) -> bool {
        let is_again = frame.header.kind == Kind::Again;
        self.must_resend |= is_again;
        self.owes_answer |= is_again || !frame.payload.is_empty();
        let count = frame.header.expected.wrapping_sub(self.first);
        if count == 0 || count > self.in_flight {
            return self.in_flight == 0;
        }
        let queue = &mut self.queue[..self.queued];
        let mut rest = &*queue;
        for _ in 0..count {
            rest = split(rest).unwrap_or_default().1;
        }
        self.queued = rest.len();
        queue.copy_within(queue.len() - self.queued.., 0);
        self.first = frame.header.expected;
        self.in_flight -= count;
        true
    }

    /// The next message of such a frame that has not been taken. It counts as taken.
    pub fn take<'f>(&mut self, frame: &Frame<'f>) -> Option<&'f [u8]> {
        let message = self.peek(frame)?;
        self.expected = self.expected.wrapping_add(1);
        Some(message)
    }

    /// Like [`Channel::take`], but the message is left.
    pub fn peek<'f>(&self, frame: &Frame<'f>) -> Option<&'f [u8]> {
        let mut rest = frame.payload;
        for _ in 0..self.expected.wrapping_sub(frame.header.first) {
            rest = split(rest)?.1;
        }
        Some(split(rest)?.0)
    }

    /// Has both ends send again what the other has not acknowledged.
    pub fn ask_again(&mut self) {
        self.asks_again = self.session != 0;
        self.must_resend = true;
    }

    /// Sends a frame that is not numbered, in the place of whatever is being sent.
    pub fn send_alone(&mut self, kind: Kind, session: u32, payload: &[u8]) {
        let place = self.frame.iter_mut().skip(HEADER);
        place.zip(payload).for_each(|(to, from)| *to = *from);
        self.seal(kind, session, payload.len());
    }

    /// Makes a frame of the payload that is in place.
    fn seal(&mut self, kind: Kind, session: u32, length: usize) {
        let header = Header {
            kind,
            is_from_firmware: self.side == Side::Firmware,
            session,
            first: self.first,
            expected: self.expected,
        };
        self.frame_length = length + OVERHEAD;
        self.cursor = Cursor::START;
        let frame = self.frame.get_mut(..self.frame_length);
        if let Some((body, checksum)) = frame.and_then(<[u8]>::split_last_chunk_mut::<CHECKSUM>)
            && let Some(head) = body.first_chunk_mut()
        {
            *head = header.to_bytes();
            *checksum = Crc::default().with(body).0.to_le_bytes();
        }
    }

    fn has_messages_due(&self) -> bool {
        self.queued > 0 && (self.in_flight == 0 || self.must_resend)
    }

    /// Whether [`Channel::output`] has anything.
    pub fn has_output(&self) -> bool {
        !self.cursor.is_past(self.frame_length)
            || self.session != 0 && (self.has_messages_due() || self.owes_answer || self.asks_again)
    }

    fn compose(&mut self) {
        let mut length = 0;
        if self.has_messages_due() {
            let mut rest = self.queue.get(..self.queued);
            let mut count = 0;
            while let Some((message, later)) = rest.and_then(split)
                && (length == 0 || length + PREFIX + message.len() <= BATCH)
            {
                length += PREFIX + message.len();
                count += 1;
                rest = Some(later);
            }
            self.frame[HEADER..][..length].copy_from_slice(&self.queue[..length]);
            self.in_flight = self.in_flight.max(count);
        }
        let kind = match self.asks_again {
            true => Kind::Again,
            false => Kind::Data,
        };
        self.seal(kind, self.session, length);
        self.owes_answer = false;
        self.must_resend = false;
        self.asks_again = false;
    }

    /// Fills `out` with the next bytes for the line, and returns how many. They stay until
    /// [`Channel::advance`].
    pub fn output(&mut self, out: &mut [u8]) -> usize {
        if self.cursor.is_past(self.frame_length) && self.has_output() {
            self.compose();
        }
        let frame = self.frame.get(..self.frame_length).unwrap_or(&[]);
        let mut cursor = self.cursor;
        let filled = out.iter_mut().map_while(|to| {
            *to = cursor.next(frame)?;
            Some(())
        });
        filled.count()
    }

    /// Says that the line has taken so many bytes of the last output.
    pub fn advance(&mut self, count: usize) {
        let frame = self.frame.get(..self.frame_length).unwrap_or(&[]);
        for _ in 0..count {
            self.cursor.next(frame);
        }
    }
}

#[cfg(test)]
mod tests {
    extern crate std;

    use super::super::{Damaged, Deframer, FromFirmware, ToFirmware};
    use super::*;
    use crate::{Outcome, encode};
    use modreg::{Handle, Item, Value};
    use std::vec::Vec;

    fn channel(side: Side) -> Channel<'static> {
        let mut channel = Channel::new(side, std::vec![0; 4096].leak(), 1024);
        channel.open(0x7d7e_0102, 1024);
        channel
    }

    fn drain(channel: &mut Channel<'_>) -> Vec<u8> {
        let mut line = Vec::new();
        let mut piece = [0; 3];
        while channel.output(&mut piece) > 0 {
            line.push(piece[0]);
            channel.advance(1);
        }
        line
    }

    /// The messages that `to` takes from these bytes.
    fn deliver(mut line: &[u8], to: &mut Channel<'_>) -> Vec<Vec<u8>> {
        let mut buffer = [0; 1024 + OVERHEAD];
        let mut deframer = Deframer::new(&mut buffer);
        let mut taken = Vec::new();
        while !line.is_empty() {
            line = &line[deframer.feed(line)..];
            match deframer.frame() {
                Some(Ok(frame)) if to.owns(&frame.header) => {
                    to.acknowledge(&frame);
                    taken.extend(core::iter::from_fn(|| to.take(&frame)).map(Vec::from));
                }
                Some(Err(Damaged::Noise)) => to.ask_again(),
                _ => {}
            }
            deframer.clear();
        }
        taken
    }

    fn call_frame() -> Vec<u8> {
        let mut board = channel(Side::Board);
        let call = ToFirmware::Call {
            id: 7,
            name: "a.b",
            args: &[2.into()],
        };
        board.push(&call, 0).unwrap();
        drain(&mut board)
    }

    #[test]
    fn the_checksum_is_that_of_zlib() {
        assert_eq!(Crc::default().with(b"1234").with(b"56789").0, 0xcbf4_3926);
    }

    #[test]
    fn a_frame_of_version_1_has_the_bytes_that_the_manual_gives() {
        let line = call_frame();
        let expected = b"\x7e\x01\x02\x02\x01\x7d\x5e\x7d\x5d\0\0\0\0\
            \x1a\0\x01\0\0\x07\0\0\0\x03\0\0\0a.b\0\x01\0\x01\x02\0\0\0\0\0\0\0";
        assert_eq!(line[..expected.len()], expected[..]);
        assert_eq!(line.last(), Some(&0x7e));
    }

    #[test]
    fn each_kind_of_value_keeps_its_bytes() {
        let items = [
            Item::keyed("k", true),
            Item::new(0.5),
            Item::new(Value::NULL),
        ];
        let outcome = Outcome::of((&items).into());
        let mut bytes = [0; 64];
        let length = encode(&FromFirmware::Finish { id: 1, outcome }, &mut bytes).unwrap();
        let expected = b"\x06\0\x01\x01\0\0\0\0\0\0\0\0\0\0\0\x05\x03\0\
            \x04\x01\0\0\0k\0\x03\x01\0\x02\0\0\0\0\0\0\xe0\x3f\0\0";
        assert_eq!(bytes[..length], expected[..]);
    }

    #[test]
    fn no_frame_with_a_flipped_bit_or_a_byte_too_few_or_too_many_is_taken() {
        let line = call_frame();
        for at in 1..line.len() - 1 {
            let flipped =
                (0..8).map(|bit| [&line[..at], &[line[at] ^ 1 << bit], &line[at + 1..]].concat());
            let dropped = [&line[..at], &line[at + 1..]].concat();
            // A repeated escape changes nothing.
            let repeated = (line[at] != 0x7d).then(|| [&line[..=at], &line[at..]].concat());
            for damaged in flipped.chain([dropped]).chain(repeated) {
                assert!(
                    deliver(&damaged, &mut channel(Side::Firmware)).is_empty(),
                    "{at}"
                );
            }
        }
    }

    #[test]
    fn a_repeated_frame_is_taken_once_and_an_echo_never() {
        let twice = call_frame().repeat(2);
        assert_eq!(deliver(&twice, &mut channel(Side::Firmware)).len(), 1);
        assert_eq!(deliver(&twice, &mut channel(Side::Board)).len(), 0);
    }

    #[test]
    fn messages_arrive_in_order_past_the_wrap_of_their_numbers() {
        let mut board = channel(Side::Board);
        let mut firmware = channel(Side::Firmware);
        board.first = u16::MAX - 20;
        firmware.expected = board.first;
        (0..50).for_each(|id| board.push(&ToFirmware::Cancel { id }, 0).unwrap());
        let mut ids = Vec::new();
        for round in 0.. {
            let mut line = drain(&mut board);
            match line.get_mut(5) {
                None => break,
                Some(byte) if round % 2 == 0 => *byte ^= 1,
                Some(_) => {}
            }
            ids.extend(deliver(&line, &mut firmware).iter().map(|bytes| bytes[3]));
            deliver(&drain(&mut firmware), &mut board);
        }
        assert_eq!(ids, Vec::from_iter(0..50));
        assert!(board.is_settled());
    }

    #[test]
    fn what_cannot_cross_is_refused_and_leaves_the_queue_as_it_was() {
        let mut board = channel(Side::Board);
        let mut emit =
            |value, reserve| board.push(&ToFirmware::Emit { topic: "t", value }, reserve);
        let object = [Item::new(Handle::from_bits(1).unwrap())];
        let many = [Item::new(true); MAX_VALUES / 2 + 1];
        assert_eq!(emit((&object).into(), 0), Err(Refusal::NotPlain));
        assert_eq!(emit((&many).into(), 0), Err(Refusal::TooLarge));
        assert_eq!(
            emit([0u8; 1024].as_slice().into(), 0),
            Err(Refusal::TooLarge)
        );
        assert_eq!(emit(Value::NULL, 4096), Err(Refusal::NoRoom));
        assert!(board.is_settled());
    }
}
