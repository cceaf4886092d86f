//! The runner's end of the socket. Any thread may send, and the main one receives.

use alloc::boxed::Box;
use alloc::rc::Rc;
use alloc::vec;
use core::ptr::NonNull;
use core::sync::atomic::{AtomicI32, Ordering::SeqCst};
use modreg::Error;
use modreg_isolate::protocol::too_large;
use modreg_linux::sys::{self, Errno, socket};
use modreg_wire::{FromHost, Outcome, Room, ToHost, decode, encode, room_needed};

static SOCKET: AtomicI32 = AtomicI32::new(-1);

pub fn adopt(socket: i32) {
    SOCKET.store(socket, SeqCst);
}

pub fn fd() -> i32 {
    SOCKET.load(SeqCst)
}

/// Fails only if the message is too large. That the host has gone shows in `receive`.
pub fn send(message: &ToHost<'_>) -> Result<(), Error> {
    let mut small = [0; 256];
    let mut large = vec![];
    let length = encode(message, &mut small).ok_or_else(too_large)?;
    if length > small.len() {
        large.resize(length, 0);
        encode(message, &mut large);
    }
    match socket::send(fd(), small.get(..length).unwrap_or(&large)) {
        Err(Errno(libc::EMSGSIZE)) => Err(too_large()),
        _ => Ok(()),
    }
}

/// Sends the message that `make` gives for an outcome. If that is too large, it sends that failure
/// instead, and gives its status.
fn send_outcome(outcome: Outcome<'_>, make: &dyn Fn(Outcome<'_>) -> ToHost<'_>) -> i32 {
    let Err(error) = send(&make(outcome)) else {
        return 0;
    };
    let _ = send(&make(Outcome::failure(&error)));
    error.code()
}

pub fn send_done(outcome: Outcome<'_>, is_pending: bool) {
    send_outcome(outcome, &|outcome| ToHost::Done {
        outcome,
        is_pending,
    });
}

/// Gives a status if the outcome was too large.
pub fn send_finish(id: u64, outcome: Outcome<'_>) -> i32 {
    send_outcome(outcome, &|outcome| ToHost::Finish { id, outcome })
}

/// A message of the host's, with the memory that its values point into.
pub struct Inbound {
    bytes: NonNull<[u8]>,
    room: NonNull<Room>,
    message: FromHost<'static>,
}

impl Inbound {
    pub fn message(&self) -> FromHost<'_> {
        self.message
    }

    pub fn size(&self) -> usize {
        self.bytes.len() + self.room.len() * size_of::<modreg::Value<'_>>()
    }
}

impl Drop for Inbound {
    fn drop(&mut self) {
        // SAFETY: `receive` leaked both from boxes, and `message` lends them only with `self`.
        unsafe {
            drop(Box::from_raw(self.bytes.as_ptr()));
            drop(Box::from_raw(self.room.as_ptr()));
        }
    }
}

/// Waits for the next message. `None` means that the host has hung up, and the process is to end.
pub fn receive(buffer: &mut [u8]) -> Option<Rc<Inbound>> {
    let length = sys::read(fd(), buffer).ok()?;
    let bytes = NonNull::from(Box::leak(Box::<[u8]>::from(&buffer[..length])));
    let room = Box::new_uninit_slice(room_needed(&buffer[..length]));
    let mut room = NonNull::from(Box::leak(room));
    // SAFETY: the message alone has both, and they are freed with it.
    let message = unsafe { decode(bytes.as_ref(), room.as_mut(), &|handle| handle)? };
    Some(Rc::new(Inbound {
        bytes,
        room,
        message,
    }))
}
