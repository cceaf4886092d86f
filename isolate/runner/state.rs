//! What the add-on's callbacks see: its states, settings and objects, and the context of each.

use crate::heap::Block;
use crate::socket::Inbound;
use alloc::boxed::Box;
use alloc::rc::Rc;
use alloc::string::String;
use alloc::vec::Vec;
use core::cell::{Cell, RefCell};
use modreg::__backend::ObjectSnapshot;
use modreg::abi::{Handler, RawObject, RawValue};
use modreg::{Error, Value, View};
use modreg_wire::Outcome;

#[derive(Clone, Copy)]
pub enum Callbacks {
    Handlers(&'static [Option<Handler>]),
    ExtEntry(modreg_dynload::ext_entry::Table),
}

impl Callbacks {
    pub fn count(self) -> usize {
        match self {
            Self::Handlers(handlers) => handlers.len(),
            Self::ExtEntry(table) => table.function_count(),
        }
    }
}

pub struct Module {
    pub name: String,
    pub shared: Block,
    pub local: Block,
}

/// A copy of some settings, so that they keep no message and its attachments alive.
struct Copied {
    values: Vec<Value<'static>>,
    /// What the values point to. Each ends in a NUL.
    _texts: Vec<Vec<u8>>,
}

impl Copied {
    fn new(values: &[Value<'_>]) -> Self {
        let mut texts = Vec::new();
        let mut copy = |value: &Value<'_>| {
            let raw = match value.view() {
                View::Text(text) => {
                    let own = [text, &[0]].concat();
                    let raw = Value::from(&own[..text.len()]).raw();
                    texts.push(own);
                    raw
                }
                View::Array(_) | View::Descriptor(_) => RawValue::NULL,
                _ => value.raw(),
            };
            // SAFETY: it is a scalar, or points to one of the texts. `Settings` lends it only with those.
            unsafe { Value::from_raw(raw) }
        };
        Self {
            values: values.iter().map(&mut copy).collect(),
            _texts: texts,
        }
    }
}

/// The values of a module's or an object's settings.
#[derive(Clone, Default)]
pub struct Settings(Option<Rc<Copied>>);

impl Settings {
    pub fn address(&self) -> *const RawValue {
        self.0
            .as_ref()
            .map_or(core::ptr::null(), |kept| kept.values.as_ptr().cast())
    }

    fn values(&self) -> &[Value<'_>] {
        self.0.as_ref().map_or(&[], |kept| &kept.values)
    }
}

/// Settings stay where they are until one changes, as they do in a host.
#[derive(Default)]
pub struct Current(RefCell<Settings>);

impl Current {
    pub fn update(&self, values: &[Value<'_>]) -> Settings {
        let is_same = |(old, new): (&Value<'_>, &Value<'_>)| match (old.view(), new.view()) {
            (View::Double(old), View::Double(new)) => old.to_bits() == new.to_bits(),
            (old, new) => old == new,
        };
        let current = &mut *self.0.borrow_mut();
        let old = current.values();
        if old.len() != values.len() || !old.iter().zip(values).all(is_same) {
            current.0 = Some(Rc::new(Copied::new(values)));
        }
        current.clone()
    }
}

pub struct Object {
    pub handle: u64,
    state: Block,
    /// Ends in a NUL.
    name: Box<[u8]>,
    settings: Current,
    /// A replayed hook failed to build it. The host has yet to hear of that, so it may have sent
    /// further callbacks, none of which may run.
    pub is_broken: Cell<bool>,
}

/// An object, with the settings that one callback sees.
pub struct ObjectView {
    pub object: Rc<Object>,
    settings: Settings,
}

impl ObjectView {
    pub fn raw(&self) -> RawObject {
        RawObject {
            handle: self.object.handle,
            state: self.object.state.address(),
            settings: self.settings.address(),
            name: self.object.name.as_ptr().cast(),
        }
    }
}

#[derive(Default)]
pub struct Objects(RefCell<Vec<Rc<Object>>>);

impl Objects {
    /// The object that the host tells of. A new one gets zeroed state, if there is memory for that.
    pub fn view(&self, sent: ObjectSnapshot<'_>) -> Option<ObjectView> {
        let all = &mut *self.0.borrow_mut();
        if all.iter().all(|object| object.handle != sent.handle) {
            all.push(Rc::new(Object {
                handle: sent.handle,
                state: Block::zeroed(sent.state)?,
                name: [sent.name.as_bytes(), &[0]].concat().into(),
                settings: Current::default(),
                is_broken: Cell::new(false),
            }));
        }
        let object = all.iter().find(|it| it.handle == sent.handle)?.clone();
        let settings = object.settings.update(sent.settings);
        Some(ObjectView { object, settings })
    }

    pub fn forget(&self, handle: u64) {
        self.0.borrow_mut().retain(|object| object.handle != handle);
    }
}

/// What a callback is entered with, beside its arguments.
pub struct Context {
    pub flags: u32,
    pub settings: Settings,
    pub object: Option<ObjectView>,
}

impl Context {
    /// The object's handle, or zero.
    pub fn owner(&self) -> u64 {
        self.object.as_ref().map_or(0, |view| view.object.handle)
    }
}

/// A call that may be deferred.
pub struct Call {
    /// The host's id for its job.
    pub job: u64,
    /// The declared tag of its result.
    pub result: u32,
    /// Holds its arguments.
    pub _message: Rc<Inbound>,
}

/// The last failure, whose text goes with its status.
#[derive(Clone, Default)]
pub struct Failure {
    pub status: i32,
    pub text: Vec<u8>,
}

impl Failure {
    pub fn of(error: &Error) -> Self {
        Self {
            status: error.code(),
            text: error.message().into(),
        }
    }

    /// The outcome of a callback that returned `status`, with this text if that belongs to it.
    pub fn outcome(&self, status: i32) -> Outcome<'_> {
        let is_its_text = status == self.status && status != 0;
        let text = is_its_text.then(|| self.text[..].into());
        Outcome {
            status,
            ..Outcome::of(text.unwrap_or(Value::NULL))
        }
    }
}
