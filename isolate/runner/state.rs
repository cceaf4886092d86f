//! What the add-on's callbacks see: its states, settings and objects, and the context of each.

use crate::heap::Block;
use crate::post::Parcel;
use alloc::boxed::Box;
use alloc::rc::Rc;
use alloc::vec::Vec;
use core::cell::{Cell, RefCell};
use modreg::abi::{Handler, RawObject, RawValue};
use modreg::{Error, Value};
use modreg_isolate::values::Reader;
use modreg_isolate::wire::Outcome;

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

/// The values of a module's or an object's settings.
#[derive(Default)]
pub struct Settings {
    packed: Vec<u8>,
    /// They point into `packed`.
    values: Vec<RawValue>,
}

impl Settings {
    pub fn address(&self) -> *const RawValue {
        if self.values.is_empty() {
            core::ptr::null()
        } else {
            self.values.as_ptr()
        }
    }
}

/// Settings stay where they are until one changes, as they do in a host.
#[derive(Default)]
pub struct Current(RefCell<Rc<Settings>>);

impl Current {
    pub fn update(&self, packed: &[u8]) -> Rc<Settings> {
        if self.0.borrow().packed != packed {
            let packed = Vec::from(packed);
            let values = Reader::packed(&packed).map(|value| value.raw()).collect();
            self.0.replace(Rc::new(Settings { packed, values }));
        }
        self.0.borrow().clone()
    }
}

pub struct Object {
    pub handle: u64,
    state: Block,
    /// It ends in a NUL.
    name: Box<[u8]>,
    settings: Current,
    /// It could not be built again after a restart, so none of its callbacks may run.
    pub is_broken: Cell<bool>,
}

/// An object, with the settings that one callback sees.
#[derive(Clone)]
pub struct View(pub Rc<Object>, Rc<Settings>);

impl View {
    pub fn raw(&self) -> RawObject {
        let Self(object, settings) = self;
        RawObject {
            handle: object.handle,
            state: object.state.address(),
            settings: settings.address(),
            name: object.name.as_ptr().cast(),
        }
    }
}

#[derive(Default)]
pub struct Objects(RefCell<Vec<Rc<Object>>>);

impl Objects {
    /// Reads what the host says of an object, if it names one. A new one gets its zeroed state.
    pub fn read(&self, from: &mut Reader<'_>) -> Option<Option<View>> {
        let handle @ 1.. = from.number()? else {
            return Some(None);
        };
        let (shape, name, settings, all) = (
            from.pair()?,
            from.text()?,
            from.text()?,
            &mut *self.0.borrow_mut(),
        );
        if all.iter().all(|object| object.handle != handle) {
            all.push(Rc::new(Object {
                handle,
                state: Block::zeroed(shape)?,
                name: [name, &[0]].concat().into(),
                settings: Current::default(),
                is_broken: Cell::new(false),
            }));
        }
        let object = all.iter().find(|object| object.handle == handle)?;
        Some(Some(View(object.clone(), object.settings.update(settings))))
    }

    pub fn forget(&self, handle: u64) {
        self.0.borrow_mut().retain(|object| object.handle != handle);
    }
}

/// What a callback is entered with, beside its arguments.
pub struct Context {
    pub flags: u32,
    pub settings: Rc<Settings>,
    pub object: Option<View>,
}

impl Context {
    pub fn handle(&self) -> u64 {
        self.object.as_ref().map_or(0, |view| view.0.handle)
    }
}

/// The arguments of a call, which a deferred one keeps.
pub struct Call {
    /// The host's id for its job, or zero.
    pub job: u64,
    /// The tag of its result.
    pub declared: u32,
    pub args: Vec<RawValue>,
    pub _parcel: Rc<Parcel>,
}

/// The last failure, whose text goes with its status.
#[derive(Clone, Default)]
pub struct Failure {
    pub code: i32,
    pub text: Vec<u8>,
}

impl Failure {
    pub fn of(error: &Error) -> Self {
        Self {
            code: error.code(),
            text: error.message().into(),
        }
    }

    pub fn behind(&self, status: i32) -> Outcome<'_> {
        Outcome {
            status,
            needed: 0,
            value: if status == self.code {
                self.text[..].into()
            } else {
                Value::NULL
            },
        }
    }
}
