//! One version of a module: its note, its callbacks, and for an add-on where it came from.
//!
//! Unsafe: an image holds a note that lies in its own block or its entry, and a table of callbacks
//! that is valid while it holds its source's token.
#![allow(unsafe_code)]

use super::backend::{BackendRef, Capabilities, Handlers};
use super::entry::{self, Entry, Unindexed};
use super::source::{Candidate, Code, Opening, Restriction, Source};
use crate::declare::abi::Handler;
use crate::declare::dependency::Dependency;
use crate::declare::index::Writer;
use crate::declare::key::AddonName;
use crate::declare::note::Note;
use crate::engine::tables::config::Config;
use crate::error::Error;
use crate::fault::{Outcome, Subject, fault};
use crate::linked;
use crate::memory::arena::{Allocator, Arena};
use crate::memory::block::{Block, Buffer, Head, Slot, print};
use crate::memory::erased::Erased;
use crate::text::{Lossy, pieces};
use core::cell::Cell;
use core::fmt::Display;

/// Which of the candidates for a request an add-on is.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Position {
    /// How many sources were passed over.
    pub(crate) source: u8,
    /// How many of that source's candidates were.
    pub(crate) attempt: u8,
}

type Adapter = unsafe fn(*const (), usize);

/// An add-on's file, held through a token of its source. Texts follow in the block, in this order: its path,
/// the request that found it, its alias, and the names in its `.deps` file.
struct AddonFile {
    source: Erased<dyn Source>,
    /// `None` once the token has been released.
    token: Cell<Option<u16>>,
    position: Position,
    /// The file has no note, so the source writes one.
    has_alias: bool,
    restriction: Option<Restriction>,
    /// Set while the file is open as [`Code::Adapted`].
    adapter: Cell<Option<Adapter>>,
    may_unmap: Cell<bool>,
    is_open: Cell<bool>,
    /// Set while the file is open as [`Code::Backend`].
    backend: Cell<Option<BackendRef>>,
    path_length: u16,
    request_length: u16,
    alias_length: u16,
    note: Cell<Option<Block>>,
    fallback: Slot<(), str>,
}

impl AddonFile {
    fn release(&self) {
        self.is_open.set(false);
        self.backend.set(None);
        self.adapter.set(None);
        if let Some(token) = self.token.take() {
            // SAFETY: the file held the token, the image gives no more callbacks, and the note vouches
            // for unmapping.
            unsafe { self.source.release(token, self.may_unmap.get()) };
        }
    }
}

impl Head for AddonFile {
    fn clear(&self) {
        self.release();
        self.note.take();
        self.fallback.take();
    }
}

/// Where an add-on came from.
#[derive(Clone, Copy)]
pub(crate) struct Origin<'a> {
    file: &'a AddonFile,
    texts: &'a str,
}

impl<'a> Origin<'a> {
    pub(crate) fn path(self) -> &'a str {
        self.texts.get(..self.file.path_length.into()).unwrap_or("")
    }

    fn request_end(self) -> usize {
        usize::from(self.file.path_length) + usize::from(self.file.request_length)
    }

    fn alias_end(self) -> usize {
        self.request_end() + usize::from(self.file.alias_length)
    }

    /// The name or path that finds the add-on again.
    pub(crate) fn requested_as(self) -> &'a str {
        self.texts
            .get(self.file.path_length.into()..self.request_end())
            .unwrap_or("")
    }

    pub(crate) fn position(self) -> Position {
        self.file.position
    }

    /// The source's token for the file, until it is released.
    pub(crate) fn token(self) -> Option<u16> {
        self.file.token.get()
    }

    pub(crate) fn source_address(self) -> *const () {
        core::ptr::from_ref(&*self.file.source).cast()
    }

    /// Why an earlier candidate is not the one in use.
    pub(crate) fn fallback(self) -> &'a Slot<(), str> {
        &self.file.fallback
    }
}

/// One callback of an image.
pub(crate) enum Callable {
    Handler(Handler),
    /// The `call` and `table` of [`Code::Adapted`].
    Adapted(Adapter, *const ()),
    Backend(&'static Handlers),
    /// Nothing is to run.
    Nothing,
}

/// What the registry says when it opens an add-on.
pub(crate) struct OpenOptions<'a> {
    pub(crate) essential: bool,
    pub(crate) config: Config<'a>,
    pub(crate) warn: &'a dyn Fn(&dyn Display),
    /// Judges a note that replaces a provisional one.
    pub(crate) approve: &'a dyn Fn(Note<'_>) -> Result<(), Error>,
}

fn disagrees() -> Error {
    fault!(EntryDisagrees).into()
}

/// One version of a module. Dropping an add-on's image releases its token.
pub(crate) struct Image {
    note: Cell<Note<'static>>,
    /// A checked table with a row for each callback of the note, or null if nothing is to run.
    table: Cell<*const ()>,
    file: Cell<Option<Block<AddonFile, str>>>,
    /// Holds the note's index, unless the compiler made that.
    index: Cell<Option<Block>>,
}

impl Default for Image {
    fn default() -> Self {
        Self {
            note: Cell::new(Note::EMPTY),
            table: Cell::new(core::ptr::null()),
            file: Cell::new(None),
            index: Cell::new(None),
        }
    }
}

impl Image {
    /// # Safety
    /// The image is not used once the entry's borrow has ended.
    pub(crate) unsafe fn built_in<'a>(
        entry: Entry<'a>,
        allocator: Allocator<'_>,
    ) -> Outcome<'a, Self> {
        // SAFETY: the image keeps the index for as long as the note.
        let indexed = unsafe { entry.index(allocator) }?;
        let image = Self::default();
        image.table.set(indexed.handlers.cast());
        image.index.set(indexed.index);
        // SAFETY: the caller's promise.
        unsafe { image.set_note(indexed.note) };
        Ok(image)
    }

    /// Takes over what a source found. An error releases the token.
    pub(crate) fn found(
        arena: &Arena,
        (source, position): (Erased<dyn Source>, Position),
        request: &str,
        found: Candidate<'_>,
    ) -> Result<Self, Error> {
        let path = Lossy(&found.origin);
        let alias = Lossy(found.alias.as_deref().unwrap_or(&[]));
        let requires = Lossy(&found.requires);
        let length = |text: &dyn Display| print(&mut [], text).try_into().unwrap_or(u16::MAX);
        let file = AddonFile {
            restriction: source.restriction(found.token),
            source,
            token: Cell::new(Some(found.token)),
            position,
            has_alias: found.alias.is_some(),
            adapter: Cell::new(None),
            may_unmap: Cell::new(false),
            is_open: Cell::new(false),
            backend: Cell::new(None),
            path_length: length(&path),
            request_length: length(&Subject::Text(request)),
            alias_length: length(&alias),
            note: Cell::new(None),
            fallback: Slot::default(),
        };
        let image = Self::default();
        let filled = Block::text(
            arena.allocator(),
            file,
            &format_args!("{path}{}{alias}{requires}", Subject::Text(request)),
        )
        .map_err(Error::from)
        .and_then(|file| {
            image.file.set(Some(file));
            image.adopt_note(arena, found.note, &|_| Ok(()))
        });
        filled.map(|()| image).map_err(|error| error.within(&path))
    }

    /// # Safety
    /// The note's bytes last until it is replaced, and are only retired then.
    unsafe fn set_note(&self, note: Note<'_>) {
        // SAFETY: only the lifetime changes, and `note` cuts it down to a borrow of this image.
        self.note
            .set(unsafe { core::mem::transmute::<Note<'_>, Note<'static>>(note) });
    }

    fn adopt_note(
        &self,
        arena: &Arena,
        note: Buffer<'_>,
        approve: &dyn Fn(Note<'_>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let Some(Origin { file, .. }) = self.origin() else {
            return Ok(());
        };
        let block = match note.is_empty() {
            true => Block::new(arena.allocator(), (), 0)?,
            false => note.into_block(arena).ok_or_else(|| fault!(ForeignNote))?,
        };
        let writer = match file.has_alias {
            true => Writer::Source,
            false => Writer::Module,
        };
        // SAFETY: this image keeps the index for as long as the note.
        let (note, index) = unsafe { entry::index_note(block.tail(), arena.allocator(), writer) }?;
        approve(note)?;
        file.may_unmap.set(note.unmappable());
        // SAFETY: the image keeps both blocks, and those that they replace are shown first.
        unsafe { self.set_note(note) };
        self.index.replace(Some(index)).inspect(Block::share);
        if let Some(earlier) = file.note.replace(Some(block)) {
            earlier.share();
            // The image may be in a table already.
            self.share();
        }
        Ok(())
    }

    fn share(&self) {
        self.index.set(self.index.take().inspect(Block::share));
        let file = self.file.take();
        if let Some(file) = linked::ADDONS.guard(file.as_ref()) {
            file.share();
            file.head()
                .note
                .set(file.head().note.take().inspect(Block::share));
        }
        self.file.set(file);
    }

    /// Borrows of either image stay valid until the arena is swept.
    pub(crate) fn swap(&self, other: &Self) {
        self.share();
        other.share();
        self.note.swap(&other.note);
        self.table.swap(&other.table);
        self.file.swap(&other.file);
        self.index.swap(&other.index);
    }

    #[inline(always)]
    pub(crate) fn note(&self) -> Note<'_> {
        self.note.get()
    }

    #[inline(never)]
    pub(crate) fn name(&self) -> &str {
        self.note().name()
    }

    /// `None` for a built-in.
    pub(crate) fn origin(&self) -> Option<Origin<'_>> {
        if !linked::ADDONS.is_set() {
            return None;
        }
        // SAFETY: nothing changes the cell during this read. Through a shared borrow only `swap`
        // takes the block away, and it shares the block first.
        let block = unsafe { &*self.file.as_ptr() }.as_ref()?.borrow();
        Some(Origin {
            file: block.head(),
            texts: block.tail(),
        })
    }

    /// Its path, or `built-in`.
    pub(crate) fn place(&self) -> &str {
        self.origin().map_or("built-in", Origin::path)
    }

    /// Only an add-on without a note of its own goes by its path.
    fn named(&self) -> AddonName<'_> {
        AddonName {
            module: self.file_name(),
            path: self.alias().map_or("", |_| self.place()),
        }
    }

    /// Whether a name or a path in the configuration means this module.
    pub(crate) fn is_meant_by(&self, given: &str) -> bool {
        self.named().is(given) || self.request() == Some(given)
    }

    /// The name or path that finds an add-on again.
    pub(crate) fn request(&self) -> Option<&str> {
        self.origin().map(Origin::requested_as)
    }

    fn restriction(&self) -> Option<Restriction> {
        linked::RESTRICTIONS.guard(self.origin())?.file.restriction
    }

    /// See [`Restriction::untrusted`].
    pub(crate) fn is_untrusted(&self) -> bool {
        self.restriction().is_some_and(|it| it.is_untrusted)
    }

    /// Why this image may not have the module `name` loaded, if it may not.
    #[inline(always)]
    pub(crate) fn denial_of(&self, config: Config<'_>, name: &str) -> Option<Error> {
        let restriction = self.restriction()?;
        let mut declared = self.note().dependencies();
        if !restriction.is_untrusted && declared.any(|need| need.is_required() && need.name == name)
        {
            return None;
        }
        (restriction.check)(config, self.named(), name).err()
    }

    /// Whether this image's dependency on `name` does no more than order the start.
    pub(crate) fn only_follows(&self, config: Config<'_>, name: &str) -> bool {
        self.is_untrusted() && self.denial_of(config, name).is_some()
    }

    pub(crate) fn is_addon(&self) -> bool {
        self.origin().is_some()
    }

    /// For an add-on whose note its source wrote, the name that finds its file.
    pub(crate) fn alias(&self) -> Option<&str> {
        let origin = self.origin().filter(|origin| origin.file.has_alias)?;
        origin.texts.get(origin.request_end()..origin.alias_end())
    }

    pub(crate) fn backend(&self) -> Option<BackendRef> {
        linked::BACKENDS.guard(self.origin())?.file.backend.get()
    }

    pub(crate) fn capabilities(&self) -> &'static Capabilities {
        self.backend()
            .map_or(&Capabilities::NATIVE, |backend| backend.capabilities)
    }

    /// Whether both are one add-on of one source.
    pub(crate) fn is_same_file(&self, other: &Self) -> bool {
        let identity = |image: &Self| {
            image
                .origin()
                .and_then(|origin| Some((origin.position().source, origin.token()?)))
        };
        identity(self).is_some() && identity(self) == identity(other)
    }

    /// The name that finds this add-on in a folder.
    pub(crate) fn file_name(&self) -> &str {
        self.alias().unwrap_or(self.name())
    }

    /// Its dependencies, from the note and from its `.deps` file.
    pub(crate) fn dependencies(&self) -> impl Iterator<Item = Dependency<'_>> {
        let listed = self
            .origin()
            .and_then(|origin| origin.texts.get(origin.alias_end()..));
        let mut declared = self.note().dependencies();
        let mut listed = listed.map(|names| pieces(names, b'\n').map(Dependency::required));
        core::iter::from_fn(move || {
            declared
                .next()
                .or_else(|| linked::ADDONS.guard(listed.as_mut())?.next())
        })
    }

    /// The names of the modules that it requires.
    pub(crate) fn requirements(&self) -> impl Iterator<Item = &str> {
        let required = self.dependencies().filter(Dependency::is_required);
        required.map(|need| need.name)
    }

    /// Those of its requirements that do more than order the start.
    pub(crate) fn binding_requirements(&self, config: Config<'_>) -> impl Iterator<Item = &str> {
        self.requirements()
            .filter(move |name| !self.only_follows(config, name))
    }

    /// Tells an add-on's source that its start begins, or is over.
    pub(crate) fn announce(&self, starting: bool, config: Config<'_>) {
        if let Some(origin) = self.origin() {
            let token = origin.token().filter(|_| starting);
            origin.file.source.starting(token, config);
        }
    }

    /// Makes an add-on's code runnable, unless it is already.
    pub(crate) fn open(&self, arena: &Arena, options: &OpenOptions<'_>) -> Result<(), Error> {
        let Some(origin) = self.origin().filter(|origin| !origin.file.is_open.get()) else {
            return Ok(());
        };
        let token = origin.token().ok_or_else(|| fault!(FileClosed))?;

        let has_own_note = !origin.file.has_alias;
        let describe = |note: Buffer<'_>| match has_own_note {
            true => Err(disagrees()),
            false => self.adopt_note(arena, note, options.approve),
        };
        let code = origin.file.source.open(Opening {
            token,
            origin: origin.path(),
            name: has_own_note.then(|| self.name()),
            describe: &describe,
            check_entry: &|note, callbacks| match callbacks == self.note().callback_count() {
                true => self.check_agreement(note),
                false => Err(disagrees()),
            },
            essential: options.essential,
            config: options.config,
            warn: options.warn,
        })?;
        self.table.set(match code {
            Code::Unrun => core::ptr::null(),
            Code::Backend(backend) => {
                origin.file.backend.set(Some(backend));
                core::ptr::null()
            }
            Code::Entry(raw) => {
                // SAFETY: the source vouches for the entry while the file holds its token.
                let contents = unsafe { Unindexed::Code(raw).read() }?;
                self.check_agreement(contents.note)?;
                contents.handlers(self.note())?.cast()
            }
            Code::Adapted { table, call } => {
                origin.file.adapter.set(Some(call));
                table
            }
        });
        origin.file.is_open.set(true);
        Ok(())
    }

    /// `note` is the one that its entry points to.
    fn check_agreement(&self, note: &[u8]) -> Result<(), Error> {
        // patchelf moves a note and writes over its old place, where the entry may still point.
        let was_moved = note.len() == self.note().bytes().len() && Note::peek_name(note).is_none();
        if note == self.note().bytes() || was_moved {
            Ok(())
        } else {
            Err(disagrees())
        }
    }

    /// Lets go of an add-on's code. Its note stays.
    pub(crate) fn close(&self) {
        if let Some(origin) = self.origin() {
            self.table.set(core::ptr::null());
            origin.file.release();
        }
    }

    pub(crate) fn callable(&self, index: u16) -> Callable {
        let table = self.table.get();
        let index = usize::from(index);
        if table.is_null() {
            return self.backend().map_or(Callable::Nothing, |backend| {
                Callable::Backend(backend.handlers)
            });
        } else if index >= self.note().callback_count() {
            return Callable::Nothing;
        }
        match self.origin().and_then(|origin| origin.file.adapter.get()) {
            Some(call) => Callable::Adapted(call, table),
            // SAFETY: the table was checked to have a handler for each callback of the note.
            None => Callable::Handler(unsafe { table.cast::<Handler>().add(index).read() }),
        }
    }
}
