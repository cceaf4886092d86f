//! The runner's end of the socket. Any thread may send, and the main one receives.

use alloc::boxed::Box;
use alloc::rc::Rc;
use alloc::vec;
use core::ptr::NonNull;
use core::sync::atomic::{AtomicI32, Ordering::SeqCst};
use modreg::Error;
use modreg_isolate::attachments::{Attachments, Encoded, too_long};
use modreg_linux::sys::{Errno, peer};
use modreg_wire::{
    FromHost, MAX_MESSAGE, Outcome, Room, ToHost, Wire, Writer, decode_attached, room_needed,
};

static SOCKET: AtomicI32 = AtomicI32::new(-1);

pub fn adopt(socket: i32) {
    SOCKET.store(socket, SeqCst);
}

pub fn fd() -> i32 {
    SOCKET.load(SeqCst)
}

/// Fails only if the message cannot be sent as it is. That the host has gone shows in `receive`.
pub fn send(message: &ToHost<'_>) -> Result<(), Error> {
    let write = &|to: &mut Writer<'_>| message.write(to);
    let encode = |buffer: &mut [u8]| Encoded::new(write, buffer, MAX_MESSAGE, &|_| ());
    let mut small = [0; 256];
    let mut large = vec![];
    let mut encoded = encode(&mut small)?;
    if encoded.length > small.len() {
        large.resize(encoded.length, 0);
        encoded = encode(&mut large)?;
    }
    let message = encoded.message(if large.is_empty() { &small } else { &large });
    match peer::send_with_files(fd(), message.bytes, &message.descriptors, true) {
        Err(Errno(libc::EMSGSIZE)) => Err(too_long()),
        Err(errno @ Errno(libc::ETOOMANYREFS | libc::EBADF)) => {
            Err(errno.about("sending a descriptor"))
        }
        _ => Ok(()),
    }
}

/// Sends the message that `make` gives for an outcome. If that cannot be sent, it sends that failure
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

/// Gives a status if the outcome could not be sent.
pub fn send_finish(id: u64, outcome: Outcome<'_>) -> i32 {
    send_outcome(outcome, &|outcome| ToHost::Finish { id, outcome })
}

/// A message of the host's, with the memory that its values point into.
pub struct Inbound {
    bytes: NonNull<[u8]>,
    room: NonNull<Room>,
    attachments: Option<NonNull<Attachments>>,
    message: FromHost<'static>,
    /// There was no room for its attached values, which are null.
    pub lack: Option<Box<Error>>,
    pub attached_weight: usize,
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
        // SAFETY: `receive` leaked each from a box, and `message` lends them only with `self`.
        unsafe {
            drop(Box::from_raw(self.bytes.as_ptr()));
            drop(Box::from_raw(self.room.as_ptr()));
            drop(self.attachments.map(|it| Box::from_raw(it.as_ptr())));
        }
    }
}

/// Waits for the next message. `None` means that the host has hung up, and the process is to end.
pub fn receive(buffer: &mut [u8]) -> Option<Rc<Inbound>> {
    let received = peer::await_with_files(fd(), buffer).ok()?;
    let mut length = received.length;
    let mut attachments = None;
    let mut attached = &[][..];
    let mut lack = None;
    let mut attached_weight = 0;
    if !received.files.is_empty() || received.has_lost_files {
        let own = attachments.insert(NonNull::from(Box::leak(Box::new(Attachments::new(
            received,
        )))));
        // SAFETY: the message alone has them, and they are freed with it.
        let opened = unsafe { own.as_mut() }.open(buffer, &|handle| handle)?;
        length = opened.length;
        attached = opened.values;
        attached_weight = opened.weight;
        lack = opened.lack.map(Box::new);
    }
    let bytes = NonNull::from(Box::leak(Box::<[u8]>::from(&buffer[..length])));
    let room = Box::new_uninit_slice(room_needed(&buffer[..length]));
    let mut room = NonNull::from(Box::leak(room));
    // SAFETY: the message alone has both, and they are freed with it.
    let message =
        unsafe { decode_attached(bytes.as_ref(), room.as_mut(), &|handle| handle, attached)? };
    Some(Rc::new(Inbound {
        bytes,
        room,
        attachments,
        message,
        lack,
        attached_weight,
    }))
}
