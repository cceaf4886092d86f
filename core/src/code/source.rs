//! Where add-ons come from. `modreg-dynload` implements this for `.so` files.
//!
//! Unsafe: whoever implements a source vouches for the code that it gives.
#![allow(unsafe_code)]

use super::backend::BackendRef;
use crate::declare::abi::RawEntry;
use crate::declare::key::AddonName;
use crate::engine::tables::config::Config;
use crate::engine::tables::host_keys::HostKeys;
use crate::error::Error;
use crate::linked;
use crate::memory::block::Buffer;

/// What the registry is looking for.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct Query<'r> {
    /// A name, or a path if it has a slash.
    pub request: &'r str,
    /// How many candidates to pass over.
    pub attempt: u8,
    /// Whether the add-on is to take the place of a running version of itself.
    pub reloading: bool,
    /// The registry's configuration.
    pub config: Config<'r>,
    /// Logs a warning.
    pub warn: &'r dyn Fn(&dyn core::fmt::Display),
}

type EntryCheck<'r> = &'r dyn Fn(&[u8], usize) -> Result<(), Error>;

/// A candidate that passed the registry's checks too.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct Opening<'r> {
    /// Its token.
    pub token: u16,
    /// Its path.
    pub origin: &'r str,
    /// Its module's name, or `None` if its note is provisional: see [`Candidate::alias`].
    pub name: Option<&'r str>,
    /// Replaces a provisional note. Call it before returning the code that the new note describes.
    pub describe: &'r dyn Fn(Buffer<'_>) -> Result<(), Error>,
    /// Compares the note and the number of callbacks that an entry has with the add-on's own note.
    /// The registry does that itself for [`Code::Entry`].
    pub check_entry: EntryCheck<'r>,
    /// Whether the start fails without this add-on, which must then not be refused as quarantined.
    pub essential: bool,
    /// The registry's configuration.
    pub config: Config<'r>,
    /// Logs a warning.
    pub warn: &'r dyn Fn(&dyn core::fmt::Display),
}

/// An add-on that passed the source's checks, and none of whose code has run.
pub struct Candidate<'r> {
    /// The source's name for the file, below `u16::MAX`. The same file gets the same token while one is held.
    pub token: u16,
    /// Its path, in UTF-8.
    pub origin: Buffer<'r>,
    /// Its note's descriptor.
    pub note: Buffer<'r>,
    /// For a file that has no note of its own, the name that finds it, in UTF-8.
    ///
    /// The source then writes a provisional `note`, and replaces it through [`Opening::describe`].
    /// Such a note needs no version, and its module and its functions without parameters may have any names.
    pub alias: Option<Buffer<'r>>,
    /// Further required modules, with newlines between them.
    pub requires: Buffer<'r>,
}

/// Refuses an add-on's dependency on the module of this name, unless the configuration allows it.
type DependencyCheck = fn(Config<'_>, AddonName<'_>, &str) -> Result<(), Error>;

/// How far the registry doubts what an add-on declares.
#[derive(Clone, Copy)]
pub struct Restriction {
    pub(crate) is_untrusted: bool,
    pub(crate) check: DependencyCheck,
}

impl Restriction {
    /// The add-on's conflicts bind only itself. A dependency that `check` refuses orders the start,
    /// but neither loads a module nor keeps one from changing.
    pub fn untrusted(check: DependencyCheck) -> Self {
        Self::new(true, check)
    }

    /// The note is trusted. A name in [`Candidate::requires`] that `check` refuses loads no module.
    pub fn untrusted_requires(check: DependencyCheck) -> Self {
        Self::new(false, check)
    }

    fn new(is_untrusted: bool, check: DependencyCheck) -> Self {
        linked::RESTRICTIONS.set();
        Self {
            is_untrusted,
            check,
        }
    }
}

/// The code of an opened add-on.
#[non_exhaustive]
pub enum Code {
    /// What `modreg_module_<name>` points to.
    Entry(*const RawEntry),
    /// Functions that take and return nothing, in a table that only the source can read.
    Adapted {
        /// Not null.
        table: *const (),
        /// Takes `table`, and runs the function that has this index in the note.
        call: unsafe fn(*const (), usize),
    },
    #[doc(hidden)]
    Backend(BackendRef),
    /// Nothing is to run: the registry goes through the motions, to judge an image offline.
    Unrun,
}

/// Finds and opens add-ons for a registry.
///
/// # Safety
/// The pointers in a [`Code`] are null or lead to tables and callbacks that keep the contracts of
/// `modreg.h`, until the token is released.
pub unsafe trait Source {
    /// Reads and checks one candidate. `None` means that there are no more.
    ///
    /// # Errors
    /// Give an error for a candidate that cannot be read or is refused. If there was not even a
    /// first, give one of the kind `NotFound` that says where you looked. A source that is not the
    /// first may give `None` instead, and the earlier one's error stands.
    fn find<'r>(&self, query: Query<'r>) -> Result<Option<Candidate<'r>>, Error>;

    /// The restriction on the candidate that [`Source::find`] has just given, if there is one.
    fn restriction(&self, _token: u16) -> Option<Restriction> {
        None
    }

    /// Makes a candidate's code runnable.
    ///
    /// # Errors
    /// Give an error if the code cannot or may not run. Pass on those of `Opening::describe` and
    /// `Opening::check_entry`.
    fn open(&self, opening: Opening<'_>) -> Result<Code, Error>;

    /// Gives back a token from [`Source::find`]. With `unmap`, nothing runs its code any more.
    ///
    /// # Safety
    /// The caller holds the token, and uses its code no more. With `unmap`, neither does anything else.
    unsafe fn release(&self, token: u16, unmap: bool);

    /// Declares the host keys that this source reads. It is called once, when the source is set.
    fn declare_keys(&self, _keys: &HostKeys) {}

    /// Says that an add-on is about to be opened or started, or with `None`, that its start is over.
    fn starting(&self, _token: Option<u16>, _config: Config<'_>) {}
}
