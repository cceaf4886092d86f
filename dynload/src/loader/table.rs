//! The table of add-on files, from the first check to the mapping that outlives them.

use super::library::Library;
use core::cell::Cell;
use core::ops::Range;
use modreg::text::{MAX_NAME, hash};
use modreg_linux::sys::{GuardedFd, Status};

/// The largest add-on, in bytes.
pub const MAX_ADDON_FILE: usize = 256 << 20;

/// The longest name by which a library is needed, with its NUL.
pub(super) const MAX_NEEDED_NAME: usize = 256;

const MAX_BUILD_ID: usize = 20;

/// Whether an add-on runs from a sealed copy.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Seal {
    #[default]
    None,
    Preferred,
    /// It is signed, or takes the place of another version.
    Required,
}

/// How far the configuration trusts an add-on.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Trust {
    #[default]
    Full,
    /// The add-on needs a signature, and its `.deps` file has none.
    UnsignedDeps,
    Isolated,
}

/// What opening a file takes. It is noted while the file is checked, so that most files are read once.
#[derive(Clone, Copy, Default)]
pub(crate) struct LinkNeeds {
    /// It uses `$ORIGIN`, or may ask where it lies.
    pub(crate) own_folder: bool,
    /// It may have private libraries or unique symbols, which must be held against what is loaded by then.
    pub(crate) second_look: bool,
}

/// What is known of one version of an add-on before it is opened.
#[derive(Clone, Copy, Default)]
pub(crate) struct File {
    /// Of the file on disk.
    pub(crate) status: Status,
    pub(crate) fingerprint: u64,
    pub(crate) path_hash: u32,
    pub(crate) seal: Seal,
    pub(crate) needs: LinkNeeds,
    /// Tells equal files apart that have other folders or libraries around them, where that matters.
    pub(crate) surroundings: u32,
    /// As of when the file was last found.
    pub(crate) trust: Trust,
    /// In the file's own addresses: all of it, and its code.
    pub(crate) span: (usize, usize),
    pub(crate) code: (usize, usize),
    name: [u8; MAX_NAME],
    build_id: [u8; MAX_BUILD_ID],
    build_id_length: u8,
}

impl File {
    pub(crate) fn new(status: Status, path: &str) -> Self {
        Self {
            status,
            path_hash: hash(path),
            ..Self::default()
        }
    }

    pub(crate) fn unsealed(self) -> Self {
        Self {
            seal: Seal::None,
            ..self
        }
    }

    pub(crate) fn with_trust(self, trust: Trust) -> Self {
        Self { trust, ..self }
    }

    pub(crate) fn is_isolated(&self) -> bool {
        self.trust == Trust::Isolated
    }

    pub(crate) fn name(&self) -> &str {
        core::str::from_utf8(self.name.split(|&byte| byte == 0).next().unwrap_or(&[]))
            .unwrap_or("addon")
    }

    pub(crate) fn set_name(&mut self, name: &str) {
        self.name
            .iter_mut()
            .zip(name.bytes())
            .for_each(|(to, from)| *to = from);
    }

    pub(crate) fn build_id(&self) -> &[u8] {
        self.build_id
            .get(..self.build_id_length.into())
            .unwrap_or(&[])
    }

    /// Room for as much of a build id as is kept.
    pub(crate) fn resize_build_id(&mut self, length: usize) -> &mut [u8] {
        self.build_id_length = length.min(MAX_BUILD_ID) as u8;
        &mut self.build_id[..length.min(MAX_BUILD_ID)]
    }

    pub(crate) fn is_sealed(&self) -> bool {
        self.seal != Seal::None
    }
}

/// An opened add-on.
#[derive(Clone, Copy)]
pub(crate) struct Mapping {
    pub(crate) library: Library,
    /// The library without code that brought it in, if one did.
    pub(crate) stub: Option<Library>,
    /// How far it was moved from the addresses in its file.
    pub(crate) bias: usize,
    /// It was opened with `shared_symbols`.
    pub(crate) is_global: bool,
}

/// The row is free if nothing refers to it and it is not mapped.
#[derive(Default)]
pub(crate) struct Row {
    pub(crate) file: Cell<File>,
    pub(crate) users: Cell<u16>,
    pub(crate) mapping: Cell<Option<Mapping>>,
    /// The very bytes that were checked: a sealed copy for as long as it is mapped, and the file
    /// itself until it is opened.
    pub(crate) checked: GuardedFd,
    /// The folder that is the `$ORIGIN` of a sealed copy.
    pub(crate) home: GuardedFd,
    /// What stands in for it where it is isolated, while it is in use.
    pub(crate) proxy: Cell<Option<core::ptr::NonNull<()>>>,
}

impl Row {
    pub(crate) fn is_mapped(&self) -> bool {
        self.mapping.get().is_some()
    }

    pub(crate) fn is_free(&self) -> bool {
        self.users.get() == 0 && !self.is_mapped()
    }

    fn place(&self, (start, end): (usize, usize)) -> Range<usize> {
        self.mapping.get().map_or(0..0, |Mapping { bias, .. }| {
            start.wrapping_add(bias)..end.wrapping_add(bias)
        })
    }

    pub(crate) fn memory(&self) -> Range<usize> {
        self.place(self.file.get().span)
    }

    pub(crate) fn code(&self) -> Range<usize> {
        self.place(self.file.get().code)
    }

    /// Whether it is another version of the same module, whose code is still in memory.
    pub(crate) fn lingers_beside(&self, file: &File) -> bool {
        self.is_mapped() && self.file.get().name == file.name
    }
}
