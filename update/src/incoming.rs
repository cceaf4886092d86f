//! The board's own copy of an offer. Nobody else can change it between its check and its install.

use crate::offer::Offer;
use core::fmt::Formatter;
use modreg::text::{Show, file_stem, folder};
use modreg::{Error, error};
use modreg_dynload::MAX_ADDON_FILE;
use modreg_dynload::contents::each_chunk;
use modreg_linux::durable::NewFile;
use modreg_linux::sys::{Errno, Fd, GuardedFd, Path};

/// The folder `install_dir/.incoming`, which is removed when this is dropped.
pub(crate) struct Incoming<'a> {
    /// It ends in a slash.
    folder: Path,
    offer: &'a Offer,
}

pub(crate) fn make_folder(place: &Path) -> Result<(), Error> {
    match place.make_folder() {
        Ok(()) | Err(Errno(libc::EEXIST)) => Ok(()),
        Err(errno) => Err(errno.about(place.as_str())),
    }
}

fn copy(from: &GuardedFd, to: Path) -> Result<(), Error> {
    let source = Fd::duplicate(from.get().unwrap_or(-1))?;
    let size = source.regular(MAX_ADDON_FILE)?.size;
    let target = NewFile::create(to, 0o644)?;
    // The files of `/proc` claim to be empty, and what they give depends on who reads them.
    if size > 0 {
        each_chunk(source.raw(), &mut |chunk, _| target.write(chunk))?;
    }
    target.keep()
}

impl<'a> Incoming<'a> {
    pub(crate) fn copy(dir: &str, offer: &'a Offer) -> Result<Self, Error> {
        make_folder(&Path::new(dir)?)?;
        let incoming = Self {
            folder: Path::literal(format_args!("{dir}/.incoming/"))?,
            offer,
        };
        // A power cut may have left one.
        incoming.erase();
        let place = Path::new(incoming.folder.as_str())?;
        make_folder(&place)?;
        place
            .set_mode(0o700)
            .map_err(|errno| errno.about(place.as_str()))?;
        for (file, path) in offer.files.iter().zip(incoming.paths()?) {
            if file.is_some() {
                copy(file, Path::new(path.as_str())?)
                    .map_err(|error| incoming.as_offered(&error.within(&path.as_str())))?;
            }
        }
        Ok(incoming)
    }

    /// Where the copies of [`Offer::files`] lie. The add-on's keeps its file's name.
    pub(crate) fn paths(&self) -> Result<[Path; 4], Error> {
        let given = self.offer.path.as_str();
        let name = &given[folder(given).len()..];
        if matches!(name, "" | "." | "..") {
            return Err(error!(Invalid, "{given}: not a regular file"));
        }
        let here = self.folder.as_str();
        Ok([
            Path::concat(&[here, name])?,
            Path::concat(&[here, name, ".sig"])?,
            Path::concat(&[here, file_stem(name), ".deps"])?,
            Path::concat(&[here, file_stem(name), ".deps.sig"])?,
        ])
    }

    /// The same error, naming the files that the user knows in place of their copies.
    pub(crate) fn as_offered(&self, error: &Error) -> Error {
        let message = Show(|f: &mut Formatter<'_>| {
            let mut pieces = error.message().split(self.folder.as_str());
            f.write_str(pieces.next().unwrap_or(""))?;
            pieces.try_for_each(|piece| write!(f, "{}{piece}", folder(self.offer.path.as_str())))
        });
        Error::new(error.kind(), format_args!("{message}"))
    }

    fn erase(&self) {
        let Ok(place) = Path::new(self.folder.as_str()) else {
            return;
        };
        if let Ok(listing) = place.open(libc::O_RDONLY | libc::O_DIRECTORY) {
            let _ = listing.list(&mut |name| {
                let name = core::str::from_utf8(name).unwrap_or("");
                let _ = Path::concat(&[place.as_str(), name]).map(|file| file.remove());
            });
        }
        let _ = place.remove_folder();
    }
}

impl Drop for Incoming<'_> {
    fn drop(&mut self) {
        self.erase();
    }
}
