//! The runner's end of the socket. Any thread may send, and the main one receives.

use alloc::boxed::Box;
use alloc::rc::Rc;
use alloc::vec;
use core::mem::MaybeUninit;
use core::ptr::NonNull;
use core::sync::atomic::{AtomicI32, Ordering::SeqCst};
use modreg::{Error, Item};
use modreg_isolate::values::{Reader, Writer, items_in, too_large};
use modreg_isolate::wire::{Message, Order, Outcome};
use modreg_linux::sys::{self, Errno, socket};

static SOCKET: AtomicI32 = AtomicI32::new(-1);

pub fn adopt(socket: i32) {
    SOCKET.store(socket, SeqCst);
}

pub fn fd() -> i32 {
    SOCKET.load(SeqCst)
}

/// That the host has gone shows in `receive`.
pub fn send(message: &Message<'_>) -> Result<(), Error> {
    let encode = |buffer: &mut [u8]| {
        let mut writer = Writer::new(buffer, message.kind() as u8, &|_| ());
        message.write(&mut writer);
        writer.finish().ok_or_else(too_large)
    };
    let (mut small, mut large) = ([0; 256], vec![]);
    let length = encode(&mut small)?;
    if length > small.len() {
        large.resize(length, 0);
        encode(&mut large)?;
    }
    match socket::send(fd(), small.get(..length).unwrap_or(&large)) {
        Err(Errno(libc::EMSGSIZE)) => Err(too_large()),
        _ => Ok(()),
    }
}

/// Sends the message that `make` gives for an outcome, or else for why that cannot be sent.
/// Gives the status of the latter.
pub fn send_outcome(outcome: Outcome<'_>, make: &dyn Fn(Outcome<'_>) -> Message<'_>) -> i32 {
    send(&make(outcome)).map_or_else(
        |error| send(&make(Outcome::failure(&error))).map_or(error.code(), |()| error.code()),
        |()| 0,
    )
}

/// A message of the host's, and the items of its arrays.
pub struct Parcel {
    bytes: NonNull<[u8]>,
    items: NonNull<[MaybeUninit<Item<'static>>]>,
}

/// A message that is yet to be read. Its values are valid while the parcel is kept.
pub struct Letter {
    pub order: Order,
    pub from: Reader<'static>,
    pub parcel: Rc<Parcel>,
}

impl Drop for Parcel {
    fn drop(&mut self) {
        // SAFETY: `receive` leaked both from boxes.
        unsafe {
            drop((
                Box::from_raw(self.bytes.as_ptr()),
                Box::from_raw(self.items.as_ptr()),
            ))
        }
    }
}

/// Waits for the next message. `None` means that the host has hung up.
pub fn receive(buffer: &mut [u8]) -> Option<Letter> {
    let message = sys::read(fd(), buffer)
        .ok()
        .and_then(|length| buffer.get(..length))?;
    let items = NonNull::from(Box::leak(Box::new_uninit_slice(items_in(message))));
    let parcel = Rc::new(Parcel {
        bytes: NonNull::from(Box::leak(Box::<[u8]>::from(message))),
        items,
    });
    // SAFETY: the reader alone has the items. Whoever keeps a value of it keeps the parcel.
    let (kind, from) = unsafe {
        Reader::new(parcel.bytes.as_ref(), &mut *items.as_ptr(), &|handle| {
            handle
        })
    }?;
    Some(Letter {
        order: Order::of(kind.into())?,
        from,
        parcel,
    })
}
