//! The optional parts of the registry, chosen at compile time.

use crate::abi::Host;
use crate::engine::{Core, events, objects, services, settings};
use crate::text::Hint;

type Hinter = fn(&str, &mut dyn Iterator<Item = &'static str>) -> Hint<'static>;

/// Which parts of the registry a host links. A part that it does not name costs it no flash, and a
/// module that needs such a part is refused with that reason.
///
/// ```
/// use modreg::{Parts, Registry, Storage};
///
/// const PARTS: Parts = Parts::NONE.settings();
/// let mut storage = Storage::<4, 16, 1024, 0, 0>::new();
/// let registry = Registry::with_parts(&mut storage, &PARTS);
/// assert_eq!(registry.modules().count(), 0);
/// ```
pub struct Parts {
    pub(crate) host: Host,
    pub(crate) settings: Option<&'static settings::Part>,
    pub(crate) objects: Option<&'static objects::Part>,
    pub(crate) events: Option<&'static events::Part>,
    pub(crate) overrides: Option<fn(&Core, u16)>,
    pub(crate) double: Option<fn(&str) -> Option<f64>>,
    pub(crate) hint: Option<Hinter>,
}

impl Parts {
    /// Lifecycle, dependencies, requests, calls and logging.
    pub const NONE: Self = Self {
        host: services::HOST,
        settings: None,
        objects: None,
        events: None,
        overrides: None,
        double: None,
        hint: None,
    };

    /// Everything.
    pub const ALL: Self = Self::NONE.doubles().objects().events().overrides().hints();

    /// Adds settings of every type but double.
    pub const fn settings(mut self) -> Self {
        self.settings = Some(&settings::PART);
        self
    }

    /// Adds settings of every type. Reading a double from text takes about 20 KB.
    pub const fn doubles(mut self) -> Self {
        self.double = Some(crate::setting::parse_double);
        self.settings()
    }

    /// Adds classes, resources and instances, and with them settings.
    pub const fn objects(mut self) -> Self {
        self.objects = Some(&objects::PART);
        self.host.objects = Some(&services::OBJECTS);
        self.settings()
    }

    /// Adds timers, watches, wakes and topics.
    pub const fn events(mut self) -> Self {
        self.events = Some(&events::PART);
        self.host.events = Some(&services::EVENTS);
        self
    }

    /// Adds overrides.
    pub const fn overrides(mut self) -> Self {
        self.overrides = Some(Core::revoke_overrides);
        self.host.overrides = Some(&services::OVERRIDES);
        self
    }

    /// Adds "did you mean" to errors about misspelt names.
    pub const fn hints(mut self) -> Self {
        self.hint = Some(Hint::new);
        self
    }
}
