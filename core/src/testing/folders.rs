//! The folders of the modules under test.

use crate::error;
use crate::error::Error;
use crate::folders::{FolderUser, Folders};
use core::cell::Cell;

/// The files that one module finds in a test. See [`run_with_files`](super::run_with_files).
#[derive(Clone, Copy)]
#[must_use]
pub struct Files<'a> {
    module: &'a str,
    data: Option<(&'a str, Option<u32>)>,
    shipped: &'a str,
}

impl<'a> Files<'a> {
    /// The defaults for the module of this name. It was shipped in the working directory, which under
    /// `cargo test` is its package. With the feature `std` its data folder is empty, and is removed
    /// after the test. Without that feature it has none.
    pub fn of(module: &'a str) -> Self {
        Self {
            module,
            data: None,
            shipped: ".",
        }
    }

    /// Makes the existing `folder` its data folder, which it changes in place. `found_version` is what
    /// its first start is told: the data version of those files, or `None` for no files.
    pub fn data(self, folder: &'a str, found_version: Option<u32>) -> Self {
        Self {
            data: Some((folder, found_version)),
            ..self
        }
    }

    /// Makes `folder` the one that it was shipped in.
    pub fn shipped(self, folder: &'a str) -> Self {
        Self {
            shipped: folder,
            ..self
        }
    }
}

#[derive(Default)]
pub(super) struct TestFolders<'a> {
    given: &'a [Files<'a>],
    has_started: Cell<bool>,
    temporary: Temporary,
}

impl<'a> TestFolders<'a> {
    pub(super) fn new(given: &'a [Files<'a>]) -> Self {
        Self {
            given,
            ..Self::default()
        }
    }

    fn files(&self, user: &FolderUser<'_>) -> Files<'a> {
        let own = self.given.iter().find(|files| files.module == user.name);
        own.copied().unwrap_or(Files::of(""))
    }
}

impl Folders for TestFolders<'_> {
    fn confirm(&self) -> Result<(), Error> {
        self.has_started.set(true);
        Ok(())
    }

    fn data_dir(&self, user: &FolderUser<'_>, give: &mut dyn FnMut(&str)) -> Result<(), Error> {
        match self.files(user).data {
            Some((folder, _)) => give(folder),
            None => self.temporary.folder(user.name, give)?,
        }
        Ok(())
    }

    fn found_version(&self, user: &FolderUser<'_>) -> Result<Option<u32>, Error> {
        if let Some((_, found)) = self.files(user).data.filter(|_| !self.has_started.get()) {
            return Ok(found);
        }
        let mut has_files = false;
        self.data_dir(user, &mut |folder| has_files = may_have_files(folder))?;
        Ok(has_files.then_some(user.data_version))
    }

    fn shipped_dir(&self, user: &FolderUser<'_>, give: &mut dyn FnMut(&str)) -> Result<(), Error> {
        give(self.files(user).shipped);
        Ok(())
    }
}

#[cfg(not(feature = "std"))]
fn may_have_files(_folder: &str) -> bool {
    true
}

#[cfg(feature = "std")]
fn may_have_files(folder: &str) -> bool {
    std::fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_some())
}

/// The folder that holds the default data folders, once one is needed.
#[derive(Default)]
struct Temporary(#[cfg(feature = "std")] core::cell::OnceCell<std::path::PathBuf>);

#[cfg(not(feature = "std"))]
impl Temporary {
    fn folder(&self, module: &str, _give: &mut dyn FnMut(&str)) -> Result<(), Error> {
        Err(error!(
            Unsupported,
            "{module} has no data folder in this test: give it one with run_with_files, or turn on the feature std"
        ))
    }
}

#[cfg(feature = "std")]
impl Temporary {
    fn make() -> std::io::Result<std::path::PathBuf> {
        let mut attempt = 0u32;
        loop {
            let name = std::format!("modreg-test.{attempt}");
            let path = std::env::temp_dir().join(name);
            match std::fs::create_dir(&path) {
                Err(error) if error.kind() == std::io::ErrorKind::AlreadyExists => attempt += 1,
                made => return made.map(|()| path),
            }
        }
    }

    fn folder(&self, module: &str, give: &mut dyn FnMut(&str)) -> Result<(), Error> {
        let about = |cause| error!(System, "cannot make a temporary data folder: {cause}");
        let top = match self.0.get() {
            Some(top) => top,
            None => Self::make()
                .map(|top| self.0.get_or_init(|| top))
                .map_err(about)?,
        };
        let folder = top.join(module);
        std::fs::create_dir_all(&folder).map_err(about)?;
        let path = folder.to_str();
        give(path.ok_or_else(|| error!(Invalid, "TMPDIR is not UTF-8"))?);
        Ok(())
    }
}

#[cfg(feature = "std")]
impl Drop for Temporary {
    fn drop(&mut self) {
        let _ = self.0.get().map(std::fs::remove_dir_all);
    }
}
