//! The rows of the tables, and the two structures that own them.

use super::addons::Addons;
use super::events::Listener;
use super::hosted::{Hosted, HostedCell};
use super::objects::Object;
use super::overrides::Override;
use super::request::Next;
use crate::abi::{Handler, RawContext};
use crate::arena::{Arena, Block};
use crate::config::Entries;
use crate::entry::Callbacks;
use crate::signature::Shape;
use crate::storage::Growing;
use crate::text::{Str, cut};
use crate::{Error, ErrorKind, Level, Log, Note, Observer, Parts, Platform, Source, State};
use core::cell::{Cell, OnceCell};
use core::fmt::Display;

/// No index: as a module, the host itself.
pub(crate) const NONE: u16 = u16::MAX;

/// The one status that no handler may give.
pub(crate) const ATTENTION: i32 = i32::MIN;

/// One version of a module's code and description.
#[derive(Clone, Copy)]
pub(crate) struct Image {
    pub(crate) note: Note<'static>,
    /// Empty until the add-on is opened.
    pub(crate) callbacks: Callbacks,
    pub(crate) file: Hosted<File>,
}

/// Where an add-on came from.
#[derive(Clone, Copy)]
pub(crate) struct File {
    /// Its path, the request that found it and its `.deps` names, with NULs between.
    pub(crate) about: Block,
    /// The source's name for the file, or `NONE`.
    pub(crate) token: u16,
    /// How many earlier candidates were passed over.
    pub(crate) attempt: u8,
    pub(crate) legacy: bool,
}

impl File {
    const BUILT_IN: Self = Self {
        about: Block::NONE,
        token: NONE,
        attempt: 0,
        legacy: false,
    };
}

impl Default for File {
    fn default() -> Self {
        Self::BUILT_IN
    }
}

impl Image {
    pub(crate) const EMPTY: Self = Self {
        note: Note::EMPTY,
        callbacks: Callbacks::NONE,
        file: Hosted::new(File::BUILT_IN),
    };

    #[inline(always)]
    pub(crate) fn file(&self) -> File {
        self.file.get()
    }

    pub(crate) fn is_addon(&self) -> bool {
        !self.file().about.is_none()
    }

    pub(crate) fn origin(&self) -> &'static str {
        if self.is_addon() {
            cut(self.file().about.text(), 0).0
        } else {
            "built-in"
        }
    }

    pub(crate) fn request(&self) -> &'static str {
        cut(cut(self.file().about.text(), 0).1, 0).0
    }

    pub(crate) fn extra_requires(&self) -> &'static str {
        cut(cut(self.file().about.text(), 0).1, 0).1
    }
}

/// Flags of a module.
pub(crate) mod mark {
    /// On the resolver's stack.
    pub(crate) const VISITING: u16 = 1;
    /// Its required modules have been looked for.
    pub(crate) const GATHERED: u16 = 1 << 1;
    /// Named by `required`, or needed by a module that is.
    pub(crate) const ESSENTIAL: u16 = 1 << 2;
    /// Its failure is this operation's failure.
    pub(crate) const WANTED: u16 = 1 << 3;
    /// Its file is unusable, so its slot is freed when this operation ends.
    pub(crate) const REFUSED: u16 = 1 << 4;
    /// Added by this operation.
    pub(crate) const NEW: u16 = 1 << 5;
    /// Stopped by this operation, which keeps its code open for the way back.
    pub(crate) const RESTART: u16 = 1 << 6;
    /// Has a problem that nobody has been told of.
    pub(crate) const UNREPORTED: u16 = 1 << 7;
    /// The new configuration still needs it.
    pub(crate) const KEEP: u16 = 1 << 8;
    /// It had failed before this operation tried it again.
    pub(crate) const RETRIED: u16 = 1 << 9;
    /// All of the above.
    pub(crate) const TRANSIENT: u16 = (1 << 10) - 1;
    /// Loaded by the host and not by the configuration.
    pub(crate) const MANUAL: u16 = 1 << 12;
    /// Declares a conflict.
    pub(crate) const CONFLICTS: u16 = 1 << 10;
    /// Declares an override.
    pub(crate) const OVERRIDES: u16 = 1 << 11;
}

/// A free slot has an empty name. The module's shared state belongs to its frame on the main thread.
pub(crate) struct Module {
    pub(crate) image: Cell<Image>,
    pub(crate) settings: Cell<Block>,
    /// The qualified names that its function slots point to.
    pub(crate) keys: Cell<Block>,
    /// Why it is not running.
    pub(crate) reason: Cell<Block>,
    /// Why an earlier candidate is not the one in use.
    pub(crate) fallback: HostedCell<Block>,
    pub(crate) handover: Cell<Block>,
    /// Counts the starts in this slot.
    pub(crate) generation: Cell<u32>,
    pub(crate) parent: Cell<u16>,
    /// How many of its dependencies the resolver has settled.
    pub(crate) cursor: Cell<u16>,
    pub(crate) marks: Cell<u16>,
    pub(crate) kind: Cell<ErrorKind>,
    pub(crate) state: Cell<State>,
    pub(crate) index: u16,
}

impl Module {
    #[inline(never)]
    pub(crate) fn new(index: usize) -> Self {
        Self {
            image: Cell::new(Image::EMPTY),
            settings: Cell::default(),
            keys: Cell::default(),
            reason: Cell::default(),
            fallback: HostedCell::default(),
            handover: Cell::default(),
            generation: Cell::new(0),
            parent: Cell::new(NONE),
            cursor: Cell::new(0),
            marks: Cell::new(0),
            kind: Cell::new(ErrorKind::Failed),
            state: Cell::new(State::Stopped),
            index: index as u16,
        }
    }

    pub(crate) fn note(&self) -> Note<'static> {
        self.image.get().note
    }

    pub(crate) fn name(&self) -> &'static str {
        self.note().name()
    }

    pub(crate) fn label(&self) -> Str<'static> {
        Str(self.name())
    }

    pub(crate) fn is(&self, state: State) -> bool {
        self.state.get() == state
    }

    pub(crate) fn has_failed(&self) -> bool {
        matches!(
            self.state.get(),
            State::Failed | State::Skipped | State::Quarantined
        )
    }

    pub(crate) fn has(&self, marks: u16) -> bool {
        self.marks.get() & marks != 0
    }

    pub(crate) fn mark(&self, marks: u16) {
        self.marks.set(self.marks.get() | marks);
    }

    pub(crate) fn unmark(&self, marks: u16) {
        self.marks.set(self.marks.get() & !marks);
    }

    pub(crate) fn reason(&self) -> &'static str {
        match self.reason.get().text() {
            "" if self.has_failed() => "the arena has no room for the reason: raise ARENA",
            reason => reason,
        }
    }

    /// Why it is not running.
    pub(crate) fn error(&self) -> Error {
        match self.has_failed() {
            true => Error::new(self.kind.get(), format_args!("{}", Str(self.reason()))),
            false => crate::error!(NotRunning, "{} is not running", self.label()),
        }
    }
}

/// What a thread is running: a function, a hook, or the host's own work.
#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct Site {
    pub(crate) name: *const u8,
    pub(crate) length: u16,
    pub(crate) module: u16,
}

/// A slot of the function table. A free one has no module.
#[repr(C)]
pub(crate) struct Function {
    /// First, so that the thread's current site leads back here. Its name is `module.function`.
    pub(crate) site: Cell<Site>,
    pub(crate) handler: Cell<Handler>,
    pub(crate) shape: Cell<Shape>,
    pub(crate) callback: Cell<u16>,
    /// The next slot in the same bucket, or the next free one.
    pub(crate) next: Cell<u16>,
}

/// A module's context on one thread. Calls to objects and overrides get an altered copy.
#[repr(C)]
#[derive(Clone)]
pub(crate) struct Frame {
    pub(crate) raw: RawContext,
    pub(crate) thread: Cell<Option<&'static Thread>>,
    /// The module's generation while it may be called on this thread, otherwise zero.
    pub(crate) epoch: Cell<u32>,
    /// In the copy that an override gets: which one is running.
    pub(crate) overriding: Option<&'static Override>,
    pub(crate) module: u16,
}

/// All that belongs to one thread.
#[repr(C)]
pub(crate) struct Thread {
    /// Null between calls. While it is not, nothing that a callback can see may be freed.
    pub(crate) current: Cell<*const Site>,
    /// `ATTENTION` when dropped objects wait for the outermost call to return, and otherwise zero. So
    /// a call is done when its status equals this, which takes one comparison.
    pub(crate) attention: Cell<i32>,
    pub(crate) core: &'static Core,
    pub(crate) frames: &'static [Frame],
    pub(crate) arena: &'static Arena,
    pub(crate) objects: &'static [Object],
    /// The lists of `request_startup`, `request_shutdown` and `post_request`, in running order.
    pub(crate) steps: [Next; 3],
    /// Settings changed for this request.
    pub(crate) overlay: Entries,
    /// Counts the objects made.
    pub(crate) serial: Cell<u32>,
    /// Tells this thread's handles from every other's.
    pub(crate) id: u16,
    pub(crate) depth: Cell<u8>,
    /// The nesting limit was hit, and the calls that led there have not all returned.
    pub(crate) runaway: Cell<bool>,
    pub(crate) in_request: Cell<bool>,
    /// The request made or dropped objects, or changed settings.
    pub(crate) request_dirty: Cell<bool>,
    pub(crate) logging: Cell<bool>,
    pub(crate) is_main: bool,
    /// The last failure, as it crosses the C ABI.
    pub(crate) pending: Cell<Option<Error>>,
}

/// Module indices in some order.
pub(crate) struct List {
    pub(crate) slots: &'static [Cell<u16>],
    pub(crate) len: Cell<u16>,
}

impl List {
    pub(crate) fn items(&self) -> &'static [Cell<u16>] {
        self.slots.get(..self.len.get().into()).unwrap_or(&[])
    }

    pub(crate) fn insert(&self, at: usize, mut index: u16) {
        self.len.set(self.len.get() + 1);
        for slot in self.items().get(at..).unwrap_or(&[]) {
            index = slot.replace(index);
        }
    }

    /// Takes out an index that is in the list.
    pub(crate) fn remove(&self, index: u16) {
        let mut carried = NONE;
        for slot in self.items().iter().rev() {
            carried = slot.replace(carried);
            if carried == index {
                break;
            }
        }
        self.len.set(self.len.get() - 1);
    }
}

/// All that the threads share. Workers only read it, and nothing that they read changes meanwhile.
pub(crate) struct Core {
    pub(crate) functions: Growing<Function>,
    pub(crate) buckets: &'static [Cell<u16>],
    pub(crate) modules: &'static [Module],
    pub(crate) listeners: &'static [Listener],
    pub(crate) by_name: List,
    pub(crate) started: List,
    pub(crate) arena: Arena,
    pub(crate) config: Entries,
    /// Newest first.
    pub(crate) overrides: Cell<Option<&'static Override>>,
    pub(crate) parts: &'static Parts,
    pub(crate) main: OnceCell<&'static Thread>,
    pub(crate) source: HostedCell<Option<(&'static dyn Source, &'static Addons)>>,
    pub(crate) platform: Cell<Option<&'static dyn Platform>>,
    pub(crate) sink: Cell<Option<Log<'static>>>,
    pub(crate) observer: Cell<Option<Observer<'static>>>,
    /// Counts the listeners made.
    pub(crate) serial: Cell<u64>,
    pub(crate) free_function: Cell<u16>,
    pub(crate) functions_used: Cell<u16>,
    /// No module slot below this is free.
    pub(crate) free_module: Cell<u16>,
    /// Whether a module ever declared a conflict, or was of the `ext_entry` form.
    pub(crate) any_conflict: Cell<bool>,
    pub(crate) any_legacy: HostedCell<bool>,
}

/// Indexes a table. The panic has no numbers in it, since printing them would cost a kilobyte.
#[inline(always)]
pub(crate) fn row<T>(table: &[T], index: u16) -> &T {
    table.get(usize::from(index)).unwrap_or_else(|| corrupt())
}

#[cold]
pub(crate) fn corrupt() -> ! {
    panic!("modreg: corrupt table")
}

impl Core {
    pub(crate) fn main(&self) -> &'static Thread {
        self.main.get().unwrap_or_else(|| corrupt())
    }

    #[inline(never)]
    pub(crate) fn module(&self, index: u16) -> &'static Module {
        row(self.modules, index)
    }

    fn listed(
        &self,
        list: &List,
    ) -> impl DoubleEndedIterator<Item = &'static Module> + Clone + use<> {
        let modules = self.modules;
        list.items()
            .iter()
            .filter_map(move |index| modules.get(usize::from(index.get())))
    }

    /// Every module, in name order.
    pub(crate) fn all(&self) -> impl DoubleEndedIterator<Item = &'static Module> + Clone + use<> {
        self.listed(&self.by_name)
    }

    /// The running modules, in the order of their start.
    pub(crate) fn running(
        &self,
    ) -> impl DoubleEndedIterator<Item = &'static Module> + Clone + use<> {
        self.listed(&self.started)
    }

    pub(crate) fn set_state(&self, module: &Module, state: State) {
        module.state.set(state);
        #[cfg(feature = "defmt")]
        match module.has_failed() {
            true => defmt::error!("{=str}: {}: {=str}", module.name(), state, module.reason()),
            false => defmt::info!("{=str}: {}", module.name(), state),
        }
        if let Some(observer) = self.observer.get() {
            observer(module.name(), state, module.reason());
        }
    }
}

impl Frame {
    pub(crate) fn thread(&self) -> &'static Thread {
        self.thread.get().unwrap_or_else(|| corrupt())
    }

    pub(crate) fn owner(&self) -> &'static Module {
        self.thread().core.module(self.module)
    }
}

impl Thread {
    pub(crate) fn frame(&self, module: &Module) -> &'static Frame {
        row(self.frames, module.index)
    }

    #[inline(never)]
    pub(crate) fn log(&self, level: Level, module: &str, message: &dyn Display) {
        #[cfg(feature = "defmt")]
        crate::log::to_defmt(level, module, message);
        let logged = self
            .core
            .parts
            .objects
            .is_some_and(|part| (part.log)(self, level, module, message));
        if let (false, Some(sink)) = (logged, self.core.sink.get()) {
            sink(level, module, message);
        }
    }

    /// Reports a failure that has no caller to go to.
    pub(crate) fn complain(&self, error: &Error) {
        self.log(Level::Error, "modreg", error);
    }
}
