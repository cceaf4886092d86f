//! The descriptors that wait to go to one client. Each goes with the first byte of its message.

use core::ops::Range;
use modreg::__backend::loans;
use modreg::MAX_DESCRIPTORS;
use modreg_linux::sys::{Errno, Fd, GuardedFd, peer, socket};

/// How many descriptors a client may have yet to read. The kernel counts those in its socket
/// against a limit that all of this user's sockets share.
const MAX_UNREAD: usize = 2 * MAX_DESCRIPTORS;

/// Those of one message.
pub(crate) type Descriptors = heapless::Vec<Fd, MAX_DESCRIPTORS>;

pub(crate) struct Outgoing {
    /// Each with the place of its message among the bytes that wait.
    waiting: heapless::Deque<(Range<u32>, Fd), MAX_UNREAD>,
    /// How many have been sent since the client was last seen to have read all.
    sent: usize,
}

impl Outgoing {
    pub(crate) const fn new() -> Self {
        Self {
            waiting: heapless::Deque::new(),
            sent: 0,
        }
    }

    /// Returns false, and closes the descriptors, if there is no room for them.
    pub(crate) fn add(
        &mut self,
        message: Range<usize>,
        descriptors: Descriptors,
        socket: &GuardedFd,
    ) -> bool {
        if descriptors.is_empty() {
            return true;
        } else if self.sent > 0 && socket::is_all_read(socket.number()) {
            self.sent = 0;
        }
        let has_room = self.sent + self.waiting.len() + descriptors.len() <= MAX_UNREAD
            && (self.waiting.is_empty() || !loans::is_scarce())
            && u32::try_from(message.end).is_ok()
            && loans::borrow(loans::weight(0, descriptors.len()));
        for descriptor in descriptors.into_iter().filter(|_| has_room) {
            let place = message.start as u32..message.end as u32;
            let _ = self.waiting.push_back((place, descriptor));
        }
        has_room
    }

    fn close_first(&mut self, count: usize) {
        (0..count).for_each(|_| drop(self.waiting.pop_front()));
        loans::repay(loans::weight(0, count));
    }

    pub(crate) fn clear(&mut self) {
        self.close_first(self.waiting.len());
    }

    /// Follows the bytes, when those that have gone are removed.
    pub(crate) fn remove_start(&mut self, count: usize) {
        for (place, _) in self.waiting.iter_mut() {
            *place = place.start - count as u32..place.end - count as u32;
        }
    }

    /// Sends some of `bytes` after the first `from`, and gives how many.
    pub(crate) fn send(&mut self, socket: i32, bytes: &[u8], from: usize) -> Result<usize, Errno> {
        let Some((place, _)) = self.waiting.front() else {
            return socket::send(socket, &bytes[from..]);
        };
        let message = place.start as usize..place.end as usize;
        if from < message.start {
            return socket::send(socket, &bytes[from..message.start]);
        }
        let own = self.waiting.iter().take_while(|other| other.0 == *place);
        let numbers: heapless::Vec<_, MAX_DESCRIPTORS> = own.map(|own| own.1.raw()).collect();
        let count = peer::send_with_files(socket, &bytes[message], &numbers, false)?;
        self.close_first(numbers.len());
        self.sent += numbers.len();
        Ok(count)
    }
}
