//! The bytes of a bundle, from a file, a pipe or a socket.

use super::manifest::MAX_SIZE;
use super::tar::{self, BLOCK};
use core::time::Duration;
use modreg::{Error, error};
use modreg_linux::sys::{self, Errno, Fd, Status, clock, socket, unpacking};

/// A download may pause, but a sender that has gone must not hold up installs for ever.
const MAX_SILENCE: Duration = Duration::from_secs(600);

/// What the manifest, the headers and the padding can add to the files.
const MAX_OVERHEAD: u64 = 8 << 20;

/// Whether a descriptor is for a tar file, or for a stream, which can only be a bundle.
pub fn is_bundle(fd: i32) -> bool {
    let mut block = [0; BLOCK];
    Status::of(fd).is_ok_and(|status| match status.is(libc::S_IFREG) {
        true => sys::read_at(fd, &mut block, 0).is_ok() && tar::is_header(&block),
        false => status.is(libc::S_IFIFO) || status.is(libc::S_IFSOCK),
    })
}

/// Whoever sent the descriptor shares its offset and its flags, so neither is relied on or changed.
enum Kind {
    File {
        size: u64,
    },
    /// With the two ends of a pipe of the reader's own.
    Pipe(Fd, Fd),
    Socket,
}

pub(super) struct Source {
    fd: Fd,
    kind: Kind,
    /// How many bytes have been read.
    pub(super) offset: u64,
    /// Reading fails once this is readable.
    pub(super) cancel: Option<Fd>,
}

impl Source {
    pub(super) fn new(fd: Fd) -> Result<Self, Error> {
        let status = fd.status()?;
        let kind = match status.mode & libc::S_IFMT {
            libc::S_IFREG if status.size > MAX_SIZE + MAX_OVERHEAD => {
                return Err(error!(Full, "it holds more than the limit of 1 GiB"));
            }
            libc::S_IFREG => Kind::File { size: status.size },
            libc::S_IFIFO => Fd::pipe().map(|(from, to)| Kind::Pipe(from, to))?,
            libc::S_IFSOCK => Kind::Socket,
            _ => return Err(error!(Invalid, "neither a regular file nor a pipe")),
        };
        Ok(Self {
            fd,
            kind,
            offset: 0,
            cancel: None,
        })
    }

    fn read_now(&self, bytes: &mut [u8]) -> Result<usize, Errno> {
        let fd = self.fd.raw();
        match &self.kind {
            // The files of `/proc` claim to be empty, and what they give depends on who reads them.
            Kind::File { size } if self.offset >= *size => Ok(0),
            Kind::File { .. } => sys::read_at(fd, bytes, self.offset),
            Kind::Socket => socket::receive(fd, bytes, false),
            Kind::Pipe(from, to) => match unpacking::splice_now(fd, to.raw(), bytes.len())? {
                0 => Ok(0),
                _ => sys::read(from.raw(), bytes),
            },
        }
    }

    /// Waits for some bytes. Gives zero at the end.
    pub(super) fn read(&mut self, bytes: &mut [u8]) -> Result<usize, Error> {
        let cancel = self.cancel.as_ref().map_or(-1, Fd::raw);
        let deadline = clock::monotonic() + MAX_SILENCE.as_micros() as u64;
        loop {
            match sys::wait([self.fd.raw(), cancel], Some(MAX_SILENCE)) {
                [_, true] => return Err(error!(Cancelled, "the install was given up")),
                [true, _] => match self.read_now(bytes) {
                    Ok(count) => {
                        self.offset += count as u64;
                        return Ok(count);
                    }
                    Err(Errno(libc::EAGAIN | libc::EINTR)) => {}
                    Err(errno) => return Err(errno.about("reading it")),
                },
                _ => {}
            }
            if clock::monotonic() >= deadline {
                return Err(error!(TimedOut, "nothing more of it came for ten minutes"));
            }
        }
    }

    /// Fills `bytes`. `place` says what they are part of.
    pub(super) fn fill(&mut self, mut bytes: &mut [u8], place: &str) -> Result<(), Error> {
        while !bytes.is_empty() {
            let count = self.read(bytes)?;
            if count == 0 {
                let size = self.offset;
                return Err(error!(
                    Invalid,
                    "it is cut short after {size} bytes, in {place}"
                ));
            }
            bytes = &mut bytes[count..];
        }
        Ok(())
    }
}
