//! A queue of messages, in pages that are mapped as it grows and unmapped as it drains.

use crate::attachments::{Message, Numbers};
use modreg::__backend::loans;
use modreg_linux::sys::{Fd, Pages};
use modreg_wire::MAX_MESSAGE;

/// A record lies in one chunk, so the largest records waste up to a quarter of each.
const CHUNK: usize = 4 * MAX_MESSAGE;
const MAX_CHUNKS: usize = 160;
const WORD: usize = size_of::<u32>();
/// A record starts with the length of its bytes, the size of its file and the count of its
/// descriptors. Their numbers follow, and then the bytes.
const FIELDS: usize = 3;

struct Chunk {
    bytes: Pages<[u8; CHUNK]>,
    start: usize,
    end: usize,
}

/// There is no memory, or no descriptor, for a record.
pub(crate) struct NoRoom;

/// No chunk is empty. The queue owns a duplicate of each descriptor of its messages.
#[derive(Default)]
pub(crate) struct Fifo {
    chunks: heapless::Deque<Chunk, MAX_CHUNKS>,
    count: usize,
    size: usize,
    attached_weight: usize,
}

fn record_size(length: usize, descriptors: usize) -> usize {
    WORD * (FIELDS + descriptors) + length
}

impl Fifo {
    pub(crate) fn len(&self) -> usize {
        self.count
    }

    /// The bytes of all records, without their attachments.
    pub(crate) fn size(&self) -> usize {
        self.size
    }

    /// Adds a message, with a short head in front of its bytes.
    pub(crate) fn push(&mut self, head: &[u8], message: &Message<'_>) -> Result<(), NoRoom> {
        let weight = message.attached_weight();
        if weight > 0 && (self.attached_weight >= loans::SHARE || loans::is_scarce()) {
            return Err(NoRoom);
        }
        let own = message.descriptors.iter().map(|&fd| Fd::duplicate(fd));
        let own: heapless::Vec<Fd, { modreg::MAX_DESCRIPTORS + 1 }> =
            own.collect::<Result<_, _>>().map_err(|_| NoRoom)?;
        let length = head.len() + message.bytes.len();
        loans::borrow(weight).then_some(()).ok_or(NoRoom)?;
        let last = self.chunk_with_room(record_size(length, own.len()));
        let last = last.inspect_err(|_| loans::repay(weight))?;
        let mut put = |part: &[u8]| {
            last.bytes[last.end..][..part.len()].copy_from_slice(part);
            last.end += part.len();
        };
        for field in [length, message.file_size, own.len()] {
            put(&(field as u32).to_ne_bytes());
        }
        own.into_iter().for_each(|fd| put(&fd.leak().to_ne_bytes()));
        put(head);
        put(message.bytes);
        self.count += 1;
        self.size += length;
        self.attached_weight += weight;
        Ok(())
    }

    fn chunk_with_room(&mut self, size: usize) -> Result<&mut Chunk, NoRoom> {
        if self
            .chunks
            .back()
            .is_none_or(|last| CHUNK - last.end < size)
        {
            let chunk = Chunk {
                bytes: Pages::zeroed().map_err(|_| NoRoom)?,
                start: 0,
                end: 0,
            };
            self.chunks.push_back(chunk).map_err(|_| NoRoom)?;
        }
        self.chunks.back_mut().ok_or(NoRoom)
    }

    /// The oldest message, whose bytes start with its head.
    pub(crate) fn front(&self) -> Option<Message<'_>> {
        let first = self.chunks.front()?;
        let record = &first.bytes[first.start..];
        let (fields, words) = record.as_chunks().0.split_first_chunk::<FIELDS>()?;
        let [length, file_size, count] = fields.map(|field| u32::from_ne_bytes(field) as usize);
        let numbers = words.iter().take(count).copied().map(i32::from_ne_bytes);
        Some(Message {
            bytes: record.get(record_size(0, count)..record_size(length, count))?,
            descriptors: Numbers::from_iter(numbers),
            file_size,
        })
    }

    pub(crate) fn pop(&mut self) {
        let Some(message) = self.front() else { return };
        let length = message.bytes.len();
        let weight = message.attached_weight();
        let size = record_size(length, message.descriptors.len());
        message
            .descriptors
            .into_iter()
            .for_each(|fd| drop(Fd::new(fd)));
        loans::repay(weight);
        if let Some(first) = self.chunks.front_mut() {
            first.start += size;
            if first.start == first.end {
                self.chunks.pop_front();
            }
        }
        self.count -= 1;
        self.size -= length;
        self.attached_weight -= weight;
    }
}

impl Drop for Fifo {
    fn drop(&mut self) {
        while self.attached_weight > 0 {
            self.pop();
        }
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
            let bytes = [number as u8; MAX_MESSAGE];
            let message = Message::plain(&bytes[..length(number)]);
            assert!(fifo.push(b"<", &message).is_ok());
            while fifo.len() > (199 - number) % 23 {
                let (head, message) = fifo.front().unwrap().bytes.split_at(1);
                assert_eq!((head, message.len()), (&b"<"[..], length(next)));
                assert!(message.iter().all(|&byte| byte == next as u8));
                fifo.pop();
                next += 1;
            }
        }
        assert_eq!((next, fifo.size(), fifo.chunks.len()), (200, 0, 0));
    }
}
