//! The board's own copy of an offer. Nobody else can change it between its check and its install.

use super::store::{INCOMING, about};
use crate::libraries;
use crate::offer::Offer;
use core::fmt::Formatter;
use modreg::text::{Show, file_stem, folder};
use modreg::{Error, error};
use modreg_dynload::MAX_ADDON_FILE;
use modreg_dynload::contents::identical;
use modreg_linux::durable::{self, NewFile};
use modreg_linux::sys::{Errno, Fd, GuardedFd, Path, unpacking};

/// How many installs may be under way at once.
const MAX_FOLDERS: u32 = 64;
const SUFFIXES: [&str; 4] = [".so", ".so.sig", ".deps", ".deps.sig"];

/// A folder `install_dir/.incoming.N`, which is erased when this is dropped. It is locked, so one
/// that is not has been left by a power cut.
pub(super) struct Incoming {
    folder: Path,
    _lock: Fd,
}

impl Incoming {
    pub(super) fn new(dir: &str) -> Result<Self, Error> {
        durable::make_folders(&Path::new(dir)?)?;
        for number in 0..MAX_FOLDERS {
            let folder = Path::literal(format_args!("{dir}/{INCOMING}.{number}"))?;
            let place = Path::new(folder.as_str())?;
            match place.make_folder() {
                Ok(()) | Err(Errno(libc::EEXIST)) => {}
                Err(errno) => return Err(errno.about(dir)),
            }
            let flags = libc::O_RDONLY | libc::O_DIRECTORY | libc::O_NOFOLLOW;
            if let Some(lock) = place.open(flags).ok().filter(|it| !it.lock_is_taken()) {
                let incoming = Self {
                    folder,
                    _lock: lock,
                };
                place.set_mode(0o700).map_err(about(&place))?;
                unpacking::erase(&incoming.contents()?).map_err(about(&place))?;
                return Ok(incoming);
            }
        }
        Err(error!(Busy, "{dir}: too many installs are under way"))
    }

    /// The folder that becomes the release's.
    pub(super) fn contents(&self) -> Result<Path, Error> {
        Path::format(format_args!("{}/release", self.folder.as_str()))
    }

    /// A file in it, as the loader is told of it.
    pub(super) fn file(&self, name: &str, suffix: &str) -> Result<Path, Error> {
        Path::concat(&[self.folder.as_str(), "/release/", name, suffix])
    }

    /// Where the copies of the first four of [`Offer::files`] lie. The add-on's keeps its file's name.
    pub(super) fn copies(&self, offer: &Offer) -> Result<[Path; 4], Error> {
        let given = offer.path.as_str();
        let name = &given[folder(given).len()..];
        if matches!(name, "" | "." | "..") {
            return Err(error!(Invalid, "{given}: not a regular file"));
        }
        Ok([
            self.file(name, "")?,
            self.file(name, ".sig")?,
            self.file(file_stem(name), ".deps")?,
            self.file(file_stem(name), ".deps.sig")?,
        ])
    }

    /// Copies a loose add-on with what belongs to it.
    pub(super) fn fill(&self, offer: &Offer) -> Result<(), Error> {
        let contents = self.contents()?;
        contents.make_folder().map_err(about(&contents))?;
        let copies = self.copies(offer)?;
        for (file, path) in offer.files.iter().zip(&copies) {
            if file.is_some() {
                copy(file, path).map_err(|error| error.within(&path.as_str()))?;
            }
        }
        let [addon, ..] = copies;
        if let [.., archive] = &offer.files
            && archive.is_some()
        {
            let copy = Path::new(addon.as_str())?;
            let copy = copy.open_to_read().map_err(about(&copy))?;
            libraries::unpack(&copy, &reopen(archive)?, &contents)?;
        }
        Ok(())
    }

    /// Gives those copies their module's name. Only then is its `.deps` file sure to be read.
    pub(super) fn name_files(&self, offer: &Offer, name: &str) -> Result<(), Error> {
        for ((file, copy), suffix) in offer.files.iter().zip(self.copies(offer)?).zip(SUFFIXES) {
            let target = self.file(name, suffix)?;
            if file.is_some() && copy != target {
                durable::rename(&Path::new(copy.as_str())?, &Path::new(target.as_str())?)?;
            }
        }
        Ok(())
    }

    /// The same error, naming the files that the user knows in place of their copies.
    pub(super) fn as_offered(&self, offered: &str, error: &Error) -> Error {
        let Ok(here) = self.file("", "") else {
            return error.clone();
        };
        let message = Show(|f: &mut Formatter<'_>| {
            let mut pieces = error.message().split(here.as_str());
            f.write_str(pieces.next().unwrap_or(""))?;
            pieces.try_for_each(|piece| write!(f, "{}{piece}", folder(offered)))
        });
        Error::new(error.kind(), format_args!("{message}"))
    }

    /// Whether the release in `folder` is this one over again. A manifest speaks for its whole bundle.
    pub(super) fn is_like(&self, folder: &Path, is_bundle: bool) -> bool {
        let (Ok(own), Ok(other)) = (self.contents(), Path::new(folder.as_str())) else {
            return false;
        };
        match is_bundle {
            true => ["manifest", "manifest.sig"]
                .into_iter()
                .all(|name| is_same_entry(&own, &other, name)),
            false => is_within(&own, &other) && is_within(&other, &own),
        }
    }
}

impl Drop for Incoming {
    fn drop(&mut self) {
        let _ = Path::new(self.folder.as_str()).map(|folder| unpacking::erase(&folder));
    }
}

pub(super) fn reopen(file: &GuardedFd) -> Result<Fd, Error> {
    Ok(Fd::duplicate(file.get().unwrap_or(-1))?)
}

fn copy(from: &GuardedFd, to: &Path) -> Result<(), Error> {
    let source = reopen(from)?;
    // The files of `/proc` claim to be empty, and what they give depends on who reads them.
    let size = source.regular(MAX_ADDON_FILE)?.size;
    let target = NewFile::create(Path::new(to.as_str())?, 0o644)?;
    libraries::copy_part(&source, 0..size, &mut |chunk| target.write(chunk))?;
    target.keep()
}

/// Whether two folders have the same under this name.
fn is_same_entry(a: &Path, b: &Path, name: &str) -> bool {
    let inside = |folder: &Path| Path::concat(&[folder.as_str(), "/", name]);
    let (Ok(a), Ok(b)) = (inside(a), inside(b)) else {
        return false;
    };
    match (a.open_to_read(), b.open_to_read()) {
        (Ok(own), Ok(_)) if own.status().is_ok_and(|it| it.is(libc::S_IFDIR)) => is_within(&a, &b),
        (Ok(a), Ok(b)) => identical(a.raw(), b.raw()),
        (a, b) => a.is_err() && b.is_err(),
    }
}

/// Whether all that the folder `a` holds is in `b` too.
fn is_within(a: &Path, b: &Path) -> bool {
    let mut is_same = true;
    let listed = a.open_to_read().and_then(|listing| {
        listing.list(&mut |name| {
            is_same &= match core::str::from_utf8(name) {
                Ok("." | "..") => true,
                name => name.is_ok_and(|name| is_same_entry(a, b, name)),
            }
        })
    });
    listed.is_ok() && is_same
}
