//! Where modules keep their files.

use crate::engine::tables::config::Config;
use crate::error::Error;

/// The module whose folders are meant.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct FolderUser<'r> {
    /// The module's name.
    pub name: &'r str,
    /// The data version that it declares, or 0.
    pub data_version: u32,
    /// Its file, or `None` for a built-in.
    pub path: Option<&'r str>,
    /// The registry's configuration.
    pub config: Config<'r>,
}

/// Gives modules their folders. `modreg_update::DataFolders` is Linux's. Only the registry's thread calls it.
pub trait Folders {
    /// Whether the module needs [`Folders::prepare`]. Its time does not count against the module's start.
    fn has_work(&self, _user: &FolderUser<'_>) -> bool {
        true
    }

    /// Makes the data ready for a module that is about to start.
    ///
    /// # Errors
    /// Any error fails the module's start.
    fn prepare(&self, _user: &FolderUser<'_>) -> Result<(), Error> {
        Ok(())
    }

    /// Says that a change of the registry is over, so the modules that were prepared and have not
    /// been released stay.
    ///
    /// # Errors
    /// Any error is logged.
    fn confirm(&self) -> Result<(), Error> {
        Ok(())
    }

    /// Says that a module has stopped, or has failed to start. It may never have been prepared.
    fn release(&self, _module: &str) {}

    /// Shows `give` the path of the module's data folder, which then exists.
    ///
    /// # Errors
    /// The module gets any error.
    fn data_dir(&self, user: &FolderUser<'_>, give: &mut dyn FnMut(&str)) -> Result<(), Error>;

    /// The data version of the files in that folder, or `None` if it is empty.
    ///
    /// # Errors
    /// The module gets any error.
    fn found_version(&self, user: &FolderUser<'_>) -> Result<Option<u32>, Error>;

    /// Shows `give` the path of the folder that the module was shipped in.
    ///
    /// # Errors
    /// The module gets any error.
    fn shipped_dir(&self, user: &FolderUser<'_>, give: &mut dyn FnMut(&str)) -> Result<(), Error>;
}
