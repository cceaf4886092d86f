//! Modbus RTU frames for function 3, "read holding registers".

use crate::fault::Fault;

const FUNCTION: u8 = 3;
const EXCEPTION: u8 = FUNCTION | 0x80;
/// The unit, the function, a size or an exception's code, and the checksum.
const OVERHEAD: usize = 5;
const SHORTEST_FRAME: usize = 4;
pub const LONGEST_FRAME: usize = 256;
pub const REQUEST_SIZE: usize = 8;

static CRC: crc::Crc<u16> = crc::Crc::<u16>::new(&crc::CRC_16_MODBUS);

pub type Registers = heapless::Vec<u16, 125>;

#[derive(Clone, Copy)]
pub struct Request {
    pub unit: u8,
    pub first: u16,
    pub count: u8,
}

#[allow(clippy::large_enum_variant, reason = "there is no heap to box it in")]
#[derive(Debug, PartialEq)]
pub enum Answer {
    /// Nothing, an echo, or others' frames.
    Absent,
    Begun,
    Whole(Result<Registers, Fault>),
}

/// A frame followed by its own checksum sums to zero.
fn is_sound(frame: &[u8]) -> bool {
    CRC.checksum(frame) == 0
}

/// The answer that `bytes` start with, by the length that it gives itself.
fn first_answer(bytes: &[u8]) -> Option<&[u8]> {
    match *bytes {
        [_, EXCEPTION, ..] => bytes.get(..OVERHEAD),
        [_, _, size, ..] => bytes.get(..OVERHEAD + usize::from(size)),
        _ => None,
    }
}

impl Request {
    pub fn bytes(&self) -> [u8; REQUEST_SIZE] {
        let [high, low] = self.first.to_be_bytes();
        let mut frame = [self.unit, FUNCTION, high, low, 0, self.count, 0, 0];
        let checksum = CRC.checksum(&frame[..6]);
        frame[6..].copy_from_slice(&checksum.to_le_bytes());
        frame
    }

    fn judge(&self, frame: &[u8]) -> Result<Registers, Fault> {
        match *frame {
            _ if !is_sound(frame) => Err(Fault::Checksum),
            [_, EXCEPTION, code, ..] => Err(Fault::Exception(code)),
            [_, FUNCTION, size, ref data @ .., _, _] if size == 2 * self.count => Ok(data
                .chunks_exact(2)
                .map(|pair| u16::from_be_bytes([pair[0], pair[1]]))
                .collect()),
            _ => Err(Fault::Unasked),
        }
    }

    /// The unit's first sound frame, wherever it starts.
    pub fn find(&self, received: &[u8]) -> Option<Result<Registers, Fault>> {
        let starts = (0..received.len()).map(|at| &received[at..]);
        let own = starts
            .filter(|rest| matches!(**rest, [unit, FUNCTION | EXCEPTION, ..] if unit == self.unit));
        own.filter_map(first_answer)
            .find(|frame| is_sound(frame))
            .map(|frame| self.judge(frame))
    }

    /// Looks through all that has come since the request went out.
    pub fn parse(&self, received: &[u8]) -> Answer {
        // An RS-485 adapter may hear itself.
        if self.bytes().starts_with(received) {
            return Answer::Absent;
        }
        let mut rest = received.strip_prefix(&self.bytes()).unwrap_or(received);
        if let Some(outcome) = self.find(rest) {
            return Answer::Whole(outcome);
        }
        while let Some(&unit) = rest.first().filter(|&&unit| unit != self.unit) {
            // A line that is let go may give a zero, and no frame that is answered starts with one.
            let length = if unit == 0 {
                Some(1)
            } else {
                (SHORTEST_FRAME..=rest.len()).find(|&end| is_sound(&rest[..end]))
            };
            rest = &rest[length.unwrap_or(rest.len())..];
        }
        match first_answer(rest) {
            Some(frame) => Answer::Whole(self.judge(frame)),
            None if rest.is_empty() => Answer::Absent,
            None => Answer::Begun,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn framed(body: &[u8]) -> heapless::Vec<u8, 64> {
        body.iter()
            .copied()
            .chain(CRC.checksum(body).to_le_bytes())
            .collect()
    }

    #[test]
    fn no_part_of_an_echo_is_taken_for_an_answer() {
        // The start of some of these requests is a sound answer.
        for first in 0x200..0x300 {
            let request = Request {
                unit: 1,
                first,
                count: 1,
            };
            for length in 0..=REQUEST_SIZE {
                assert_eq!(request.parse(&request.bytes()[..length]), Answer::Absent);
            }
        }
    }

    #[test]
    fn the_answer_is_found_after_an_echo_noise_and_other_units() {
        let request = Request {
            unit: 7,
            first: 0,
            count: 1,
        };
        let before = [&request.bytes()[..], &[0], &framed(&[9, 3, 4, 7, 3, 2, 1])].concat();
        let after = |tail: &[u8]| request.parse(&[&before, tail].concat());
        assert_eq!(after(&[]), Answer::Absent);
        assert_eq!(after(&[7, 3, 2, 1]), Answer::Begun);
        assert_eq!(
            after(&framed(&[7, 3, 2, 1, 2])),
            Answer::Whole(Ok([0x102].into()))
        );
        assert_eq!(
            after(&framed(&[7, 0x83, 2])),
            Answer::Whole(Err(Fault::Exception(2)))
        );
        assert_eq!(
            after(&framed(&[7, 3, 4, 0, 0, 0, 0])),
            Answer::Whole(Err(Fault::Unasked))
        );
        assert_eq!(
            after(&[7, 3, 2, 1, 2, 0, 0]),
            Answer::Whole(Err(Fault::Checksum))
        );
    }
}
