//! The optional parts of the registry, chosen at compile time.

use crate::code::backend::Caller;
use crate::declare::setting::parse_double;
use crate::engine::linked_parts;
use crate::engine::run::overrides;
use crate::engine::run::parts::PartTable;
use crate::engine::run::thread::Thread;
use crate::marks::{self, Marked};
use crate::text::{Hint, equal};

type Thunks = super::thunks::Thunks<Caller>;

/// Which parts of the registry a host links. A part that it does not name costs it no flash, and a
/// module that needs such a part is refused with that reason.
///
/// ```
/// use modreg::{Parts, Registry, Storage};
///
/// const PARTS: Parts = Parts::NONE.settings();
/// let registry = Registry::with_parts(modreg::storage!(Storage<4, 16, 1024, 0, 0>), &PARTS);
/// assert_eq!(registry.modules().count(), 0);
/// ```
pub struct Parts(PartTable<Thread>, Marked<u32>);

type Adder = fn(Parts) -> Parts;

/// Each part's name and method, in the order of the bits that a firmware's mark holds. A new part goes last.
const NAMED: &[(&str, Adder)] = &[
    ("settings", Parts::settings),
    ("doubles", Parts::doubles),
    ("objects", Parts::objects),
    ("events", Parts::events),
    ("deferred", Parts::deferred),
    ("overrides", Parts::overrides),
    ("hints", Parts::hints),
    ("tasks", Parts::tasks),
];

impl Parts {
    /// Lifecycle, dependencies, requests, calls and logging.
    pub const NONE: Self = Self(
        PartTable {
            host: super::foreign::HOST,
            jobs: None,
            deferred: None,
            settings: None,
            objects: None,
            events: None,
            overrides: None,
            double: None,
            hint: None,
        },
        Marked(marks::PARTS, 0),
    );

    /// Everything.
    pub const ALL: Self = Self::NONE
        .doubles()
        .objects()
        .deferred()
        .overrides()
        .hints();

    #[inline(always)]
    pub(super) fn link(&self) -> &PartTable<Thread> {
        self.0.link();
        &self.0
    }

    const fn marked(mut self, name: &str) -> Self {
        let mut bit = 0;
        while !equal(NAMED[bit].0, name) {
            bit += 1;
        }
        self.1.1 |= 1 << bit;
        self
    }

    /// The parts that a firmware's mark stands for.
    #[doc(hidden)]
    pub fn from_bits(bits: u32) -> Self {
        Self::among(bits).fold(Self::NONE, |parts, (_, add)| add(parts))
    }

    /// The methods that made these parts.
    #[doc(hidden)]
    pub fn names(&self) -> impl Iterator<Item = &'static str> + use<> {
        Self::among(self.1.1).map(|(name, _)| name)
    }

    fn among(bits: u32) -> impl Iterator<Item = (&'static str, Adder)> {
        let numbered = NAMED.iter().enumerate();
        numbered.filter_map(move |(bit, &part)| (bits >> bit & 1 != 0).then_some(part))
    }

    /// Adds settings of every type but double.
    pub const fn settings(mut self) -> Self {
        self.0.settings = Some(&linked_parts::SETTINGS);
        self.marked("settings")
    }

    /// Adds settings of every type. Reading a double from text takes about 20 KB.
    pub const fn doubles(mut self) -> Self {
        self.0.double = Some(parse_double);
        self.marked("doubles").settings()
    }

    /// Adds classes, resources and instances, and with them settings.
    pub const fn objects(mut self) -> Self {
        self.0.objects = Some(&linked_parts::OBJECTS);
        self.0.host.objects = Some(&Thunks::OBJECTS);
        self.marked("objects").settings()
    }

    /// Adds timers, watches, wakes and topics.
    pub const fn events(mut self) -> Self {
        self.0.events = Some(&linked_parts::EVENTS);
        self.0.host.events = Some(&Thunks::EVENTS);
        self.marked("events")
    }

    /// Adds the tasks that modules spawn, and with them events. A task can await timers and other
    /// libraries' futures. To await a call or a topic it needs [`Parts::deferred`].
    pub const fn tasks(mut self) -> Self {
        self.0.jobs = Some(&linked_parts::JOBS);
        if self.0.host.calls.is_none() {
            self.0.host.calls = Some(&Thunks::TASKS);
        }
        self.marked("tasks").events()
    }

    /// Adds deferred calls and drain hooks, and with them tasks.
    pub const fn deferred(mut self) -> Self {
        self.0.deferred = Some(&linked_parts::DEFERRED);
        self.0.host.calls = Some(&Thunks::CALLS);
        self.marked("deferred").tasks()
    }

    /// Adds overrides.
    pub const fn overrides(mut self) -> Self {
        self.0.overrides = Some(overrides::revoke);
        self.0.host.overrides = Some(&Thunks::OVERRIDES);
        self.marked("overrides")
    }

    /// Adds "did you mean" to errors about misspelt names.
    pub const fn hints(mut self) -> Self {
        self.0.hint = Some(|typed, candidates| Hint::new(typed, candidates));
        self.marked("hints")
    }
}
