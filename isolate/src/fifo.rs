//! A queue of byte strings, in pages that are mapped as it grows and unmapped as it drains.

use modreg_linux::sys::Pages;
use modreg_wire::MAX_MESSAGE;

/// A record lies in one chunk, so the largest records waste up to a quarter of each.
const CHUNK: usize = 4 * MAX_MESSAGE;
const MAX_CHUNKS: usize = 160;
const LENGTH: usize = size_of::<u32>();

struct Chunk {
    bytes: Pages<[u8; CHUNK]>,
    start: usize,
    end: usize,
}

/// There is no memory for a record.
pub(crate) struct NoRoom;

/// No chunk is empty.
#[derive(Default)]
pub(crate) struct Fifo {
    chunks: heapless::Deque<Chunk, MAX_CHUNKS>,
    count: usize,
    size: usize,
}

impl Fifo {
    pub(crate) fn len(&self) -> usize {
        self.count
    }

    /// The bytes of all records.
    pub(crate) fn size(&self) -> usize {
        self.size
    }

    /// Adds one record of a short head and at most one message.
    pub(crate) fn push(&mut self, head: &[u8], message: &[u8]) -> Result<(), NoRoom> {
        let length = head.len() + message.len();
        let is_short_of_room = |last: &Chunk| CHUNK - last.end < LENGTH + length;
        if self.chunks.back().is_none_or(is_short_of_room) {
            let chunk = Chunk {
                bytes: Pages::zeroed().map_err(|_| NoRoom)?,
                start: 0,
                end: 0,
            };
            self.chunks.push_back(chunk).map_err(|_| NoRoom)?;
        }
        let last = self.chunks.back_mut().ok_or(NoRoom)?;
        for part in [&(length as u32).to_ne_bytes(), head, message] {
            last.bytes[last.end..][..part.len()].copy_from_slice(part);
            last.end += part.len();
        }
        self.count += 1;
        self.size += length;
        Ok(())
    }

    pub(crate) fn front(&self) -> Option<&[u8]> {
        let first = self.chunks.front()?;
        let (length, rest) = first.bytes[first.start..].split_first_chunk()?;
        rest.get(..u32::from_ne_bytes(*length) as usize)
    }

    pub(crate) fn pop(&mut self) {
        let length = self.front().map(<[u8]>::len);
        let Some((length, first)) = length.zip(self.chunks.front_mut()) else {
            return;
        };
        first.start += LENGTH + length;
        if first.start == first.end {
            self.chunks.pop_front();
        }
        self.count -= 1;
        self.size -= length;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_of_any_size_leave_whole_and_in_order_and_give_back_their_pages() {
        let length = |number: usize| number * 7919 % MAX_MESSAGE;
        let mut fifo = Fifo::default();
        let mut next = 0;
        for number in 0..200 {
            let message = [number as u8; MAX_MESSAGE];
            assert!(fifo.push(b"<", &message[..length(number)]).is_ok());
            while fifo.len() > (199 - number) % 23 {
                let (head, message) = fifo.front().unwrap().split_at(1);
                assert_eq!((head, message.len()), (&b"<"[..], length(next)));
                assert!(message.iter().all(|&byte| byte == next as u8));
                fifo.pop();
                next += 1;
            }
        }
        assert_eq!((next, fifo.size(), fifo.chunks.len()), (200, 0, 0));
    }
}
