//! The libraries of a signed add-on: a verified copy of each private one, and the names of the rest.
//!
//! The dynamic loader is handed this list whole, so it follows no run path of theirs and reads no private file.

use super::system;
use crate::trust::seal;
use core::cell::RefCell;
use core::fmt::{Display, Formatter};
use modreg::text::{Show, file_stem};
use modreg::{Error, error};
use modreg_elf::musl;
use modreg_linux::sys::{Fd, Path};

pub(super) const MAX_VERIFIED: usize = 48;

/// Holds a sealed copy against the signature of the file at this path.
pub(super) type Check<'a> = &'a dyn Fn(&str, &Fd) -> Result<(), Error>;

/// A private library that is to run from a sealed copy.
pub(super) struct Copy {
    pub(super) file: Fd,
    /// It is needed by another name than its `DT_SONAME`.
    pub(super) needs_alias: bool,
}

pub(super) struct Verified<'a> {
    check: Check<'a>,
    /// For each library, its name and its path, each with a NUL after it.
    texts: RefCell<heapless::String<4096, u16>>,
    copies: RefCell<heapless::Vec<Option<Copy>, MAX_VERIFIED>>,
    /// The system's folders that run paths led to. The system's own search may not cover them.
    folders: RefCell<heapless::Vec<&'static str, { system::FOLDERS.len() }>>,
}

pub(super) fn too_many() -> Error {
    error!(
        Full,
        "needs too many libraries, or too deep, for them to be verified"
    )
}

impl<'a> Verified<'a> {
    pub(super) fn new(check: Check<'a>) -> Self {
        Self {
            check,
            texts: RefCell::default(),
            copies: RefCell::default(),
            folders: RefCell::default(),
        }
    }

    /// A sealed copy of a private library, if that has a good signature.
    pub(super) fn copy(&self, path: &Path, file: &Fd, size: u64) -> Result<Fd, Error> {
        if cfg!(target_env = "musl") {
            return Err(error!(Unsupported, "{}", musl::NO_VERIFIED_LIBRARIES));
        }
        let copy = seal::copy(file, size, file_stem(path.as_str()))?;
        (self.check)(path.as_str(), &copy).map(|()| copy)
    }

    /// Takes one of [`system::FOLDERS`].
    pub(super) fn search_in(&self, folder: &'static str) {
        let mut folders = self.folders.borrow_mut();
        if !folders.contains(&folder) {
            // There is room for each.
            let _ = folders.push(folder);
        }
    }

    /// The folders of [`Verified::search_in`], if there are any, with colons between them.
    pub(super) fn run_path(&self) -> Option<impl Display> {
        let folders = self.folders.borrow();
        (!folders.is_empty()).then_some(Show(move |f: &mut Formatter<'_>| {
            folders.iter().enumerate().try_for_each(|(at, folder)| {
                write!(f, "{}{folder}", if at == 0 { "" } else { ":" })
            })
        }))
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.each(&mut |own, _, _| (own != name).then_some(()))
            .is_none()
    }

    /// Without a copy, the library is the system's or is loaded already.
    pub(super) fn add(&self, name: &str, copy: Option<(Copy, &Path)>) -> Result<(), Error> {
        let (copy, path) = copy.unzip();
        let path = path.map_or(name, Path::as_str);
        let mut texts = self.texts.borrow_mut();
        let fits = [name, "\0", path, "\0"]
            .iter()
            .all(|part| texts.push_str(part).is_ok())
            && self.copies.borrow_mut().push(copy).is_ok();
        fits.then_some(()).ok_or_else(too_many)
    }

    /// Shows each library's name, path and copy to `visit`, until that gives `None`.
    pub(super) fn each(
        &self,
        visit: &mut dyn FnMut(&str, &str, Option<&Copy>) -> Option<()>,
    ) -> Option<()> {
        let texts = self.texts.borrow();
        let mut texts = texts.split('\0');
        self.copies
            .borrow()
            .iter()
            .try_for_each(|copy| visit(texts.next()?, texts.next()?, copy.as_ref()))
    }
}
