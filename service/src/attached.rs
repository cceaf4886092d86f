//! The open files that a client sends with `install`, in the order of `Offer::files`.

use modreg_linux::sys::peer::{self, MAX_DESCRIPTORS, Received};
use modreg_linux::sys::{Errno, Fd, GuardedFd, socket};
use modreg_update::Offer;

/// What came with one command. Most have nothing.
#[derive(Default)]
pub(crate) struct Attached {
    pub(crate) files: [GuardedFd; MAX_DESCRIPTORS],
    pub(crate) has_lost_files: bool,
}

impl Attached {
    pub(crate) const fn new() -> Self {
        Self {
            files: [const { GuardedFd::none() }; _],
            has_lost_files: false,
        }
    }

    pub(crate) fn of(received: Received) -> Self {
        let attached = Self {
            files: Default::default(),
            has_lost_files: received.has_lost_files,
        };
        for (at, file) in received.files.into_iter().enumerate() {
            // Anything but a regular file holds the place of a signature or `.deps` that is absent.
            if at == 0 || file.regular(usize::MAX).is_ok() {
                attached.files[at].keep(file);
            }
        }
        attached
    }

    pub(crate) fn is_empty(&self) -> bool {
        !self.files[0].is_some() && !self.has_lost_files
    }
}

/// Sends a command with the files of `offer`.
pub(crate) fn send(socket: i32, command: &[u8], offer: &Offer) -> Result<(), Errno> {
    let absent = Fd::event()?;
    let files = offer.files.each_ref();
    let files = files.map(|file| file.get().unwrap_or(absent.raw()));
    let sent = peer::send_with_files(socket, command, &files)?;
    socket::send_all(socket, &command[sent..])
}
