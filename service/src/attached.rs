//! The descriptors that a client sends with a command: arguments of type `h`, or the files of an
//! `install`. Not part of the interface.
#![allow(missing_docs)]

use modreg::{Error, MAX_DESCRIPTORS, Value, error};
use modreg_linux::sys::peer::{MAX_FILES, Received};
use modreg_linux::sys::{Fd, GuardedFd};

/// What came with one command. Most have nothing.
#[derive(Default)]
pub struct Attached {
    pub files: heapless::Vec<Fd, MAX_FILES>,
    pub(crate) has_lost_files: bool,
}

/// The descriptor that a command names by its place among those that came with it.
pub(crate) fn pick(files: &[Fd], place: i64) -> Result<Value<'_>, Error> {
    let file = usize::try_from(place)
        .ok()
        .and_then(|place| files.get(place));
    file.map(|file| file.lend().into()).ok_or_else(|| {
        error!(
            Arguments,
            "there is no descriptor {place}, since {} came with the command: send it with SCM_RIGHTS, or use --attach",
            files.len()
        )
    })
}

impl Attached {
    pub(crate) const fn new() -> Self {
        Self {
            files: heapless::Vec::new(),
            has_lost_files: false,
        }
    }

    pub(crate) fn of(received: Received) -> Self {
        Self {
            has_lost_files: received.has_lost_files || received.files.len() > MAX_DESCRIPTORS,
            files: received.files,
        }
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        match self.has_lost_files {
            true => Err(error!(
                Full,
                "its open files did not all arrive: more than {MAX_DESCRIPTORS} were sent, or the board is out of descriptors"
            )),
            false => Ok(()),
        }
    }

    /// Descriptors that values may borrow while the session is in use.
    pub(crate) fn duplicate(&self) -> Result<heapless::Vec<Fd, MAX_FILES>, Error> {
        self.check()?;
        let own = self.files.iter().map(|file| Fd::duplicate(file.raw()));
        own.collect::<Result<_, _>>()
            .map_err(|errno| errno.about("the command's descriptors"))
    }

    /// The files of an `install`, in the order of `Offer::files`.
    #[cfg_attr(
        not(feature = "dlopen"),
        expect(dead_code, reason = "only `install` asks")
    )]
    pub(crate) fn into_offered<const N: usize>(self) -> Result<[GuardedFd; N], Error> {
        if self.files.len() > N {
            return Err(error!(
                Full,
                "its open files did not all arrive: more than {N} were sent"
            ));
        }
        let offered = [const { GuardedFd::none() }; N];
        for (at, file) in self.files.into_iter().enumerate() {
            // Anything but a regular file holds the place of one that is absent.
            if at == 0 || file.regular(usize::MAX).is_ok() {
                offered[at].keep(file);
            }
        }
        Ok(offered)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.files.is_empty() && !self.has_lost_files
    }
}
