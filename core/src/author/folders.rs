//! A module's data folder, and the folder that it was shipped in.

use super::context::{Setup, len};
use super::failure::{Result, check};
use crate::declare::abi::{self, Payload, RawValue};
use core::fmt::{self, Debug, Display, Formatter};

/// The longest path of a folder, in bytes.
const MAX_PATH: usize = 1023;

/// The path of a folder, without a final slash. It dereferences to `str` and, with the feature `std`,
/// passes for a `Path`.
#[derive(Clone, PartialEq, Eq)]
pub struct Dir(heapless::String<MAX_PATH, u16>);

impl core::ops::Deref for Dir {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl Display for Dir {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.pad(self)
    }
}

impl Debug for Dir {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        Debug::fmt(&**self, f)
    }
}

#[cfg(feature = "std")]
impl AsRef<std::path::Path> for Dir {
    fn as_ref(&self) -> &std::path::Path {
        std::path::Path::new(&**self)
    }
}

#[cfg(feature = "std")]
impl Dir {
    /// The path of `name` in this folder.
    pub fn join(&self, name: impl AsRef<std::path::Path>) -> std::path::PathBuf {
        std::path::Path::new(&**self).join(name)
    }
}

impl<S> Setup<S> {
    fn query_dir(&self, what: u32) -> Result<Dir> {
        let mut buffer = [0; MAX_PATH];
        let mut answer = RawValue {
            kind: abi::TEXT,
            length: len(&buffer),
            data: Payload {
                text: buffer.as_mut_ptr(),
            },
        };
        // SAFETY: this is the callback's context, and `answer` lends the buffer, as these queries need.
        check(unsafe { ((*self.host()).query)(self.raw, what, &mut answer) })?;
        let path = buffer.get(..answer.length as usize);
        let path = path.and_then(|bytes| str::from_utf8(bytes).ok()?.try_into().ok());
        Ok(Dir(path.ok_or("the host gave no path")?))
    }

    /// The folder for the files that this module keeps across restarts and updates. It exists when
    /// this returns. Versions of the module that declare the same `data_version` share it.
    ///
    /// # Errors
    /// If the host has no lasting place for it, such as without a `state_dir`, or cannot make it.
    /// `WrongThread` on a worker: ask in `startup`, and keep the path.
    pub fn data_dir(&self) -> Result<Dir> {
        self.query_dir(abi::QUERY_DATA_DIR)
    }

    /// The data version of the files in [`Setup::data_dir`], or `None` if that is empty. It differs
    /// from the declared one only while the module starts on a copy of another version's files.
    /// Convert them or fail before `startup` returns, since the copy then counts as the declared version.
    ///
    /// # Errors
    /// As for [`Setup::data_dir`].
    pub fn found_data_version(&self) -> Result<Option<u32>> {
        let found = self.query(abi::QUERY_FOUND_DATA_VERSION)?.as_int();
        Ok(found.map(|version| version as u32))
    }

    /// The folder that holds this add-on's file, and so the other files of its release. Only read there.
    ///
    /// # Errors
    /// `NotFound` in a built-in, `Unsupported` in a host that gives no folders, and `WrongThread` on a worker.
    pub fn shipped_dir(&self) -> Result<Dir> {
        self.query_dir(abi::QUERY_SHIPPED_DIR)
    }
}
