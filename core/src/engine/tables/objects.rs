//! One thread's objects, resources and instances, with their state in its arena.

use super::modules::{ModuleId, WindDown};
use crate::declare::value::Value;
use crate::error::ErrorKind;
use crate::fault::{Fault, Outcome, Subject, fault};
use crate::linked;
use crate::memory::arena::Allocator;
use crate::memory::block::{Block, Head, Ref, Slot, Text};
use crate::memory::table::{Table, Vector};
use crate::memory::unique::Ids;
use crate::memory::values::Values;
use crate::text::same;
use core::cell::{Cell, RefCell};

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Phase {
    /// The row is free, or its instance is not running.
    #[default]
    Vacant,
    /// The constructor has not returned.
    Building,
    Live,
    /// Invalid, and waiting for the outermost call to return.
    Dropped,
    /// The destructor is running.
    Ending,
}

/// Marks a row as a configured instance's. The instance's name follows in the same block.
#[derive(Default)]
pub(crate) struct Instance {
    /// Why the instance is not running.
    reason: Slot<(), str>,
    /// Names the instance's last start.
    epoch: Cell<u32>,
    /// The instance failed by itself, so it starts again only on request.
    has_failed: Cell<bool>,
}

impl Head for Instance {
    fn clear(&self) {
        self.reason.take();
    }
}

pub(crate) type InstanceName = Block<Instance, str>;

impl Instance {
    pub(crate) fn name_block(
        allocator: Allocator<'_>,
        name: &str,
    ) -> Outcome<'static, InstanceName> {
        Block::text(allocator, Self::default(), &Subject::Text(name))
    }

    pub(crate) fn reason(&self) -> &str {
        self.reason.text()
    }

    pub(crate) fn set_reason(&self, reason: Option<Text>) {
        self.reason.set(reason);
    }

    pub(crate) fn set_epoch(&self, epoch: u32) {
        self.epoch.set(epoch);
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.has_failed.get()
    }

    pub(crate) fn set_failed(&self, has_failed: bool) {
        self.has_failed.set(has_failed);
    }
}

/// An object's class, and who decides when the object ends.
#[derive(Clone, Copy)]
pub(crate) struct Ownership {
    module: ModuleId,
    class: u16,
    /// The module that the object does not outlive, or the host.
    holder: ModuleId,
    for_request: bool,
}

impl Ownership {
    pub(crate) fn new(module: ModuleId, class: u16, holder: ModuleId, for_request: bool) -> Self {
        Self {
            module,
            class,
            holder,
            for_request,
        }
    }
}

/// A row.
pub(crate) struct Object {
    /// Zero while the row is vacant.
    handle: Cell<u64>,
    state: RefCell<Option<Block>>,
    settings: RefCell<Option<Values>>,
    instance: Slot<Instance, str>,
    ownership: Cell<Ownership>,
    phase: Cell<Phase>,
    /// The object was made after the last call of [`Objects::mark`].
    is_recent: Cell<bool>,
    wind_down: Cell<WindDown>,
    /// Its module's backend has lost its state, and has not rebuilt it.
    is_lost: Cell<bool>,
}

impl Object {
    fn new(_: u16) -> Self {
        Self {
            handle: Cell::new(0),
            state: RefCell::new(None),
            settings: RefCell::new(None),
            instance: Slot::default(),
            ownership: Cell::new(Ownership::new(ModuleId::HOST, 0, ModuleId::HOST, false)),
            phase: Cell::default(),
            is_recent: Cell::new(false),
            wind_down: Cell::default(),
            is_lost: Cell::new(false),
        }
    }

    /// Handles rise, so they also give the order in which objects were made.
    pub(crate) fn handle(&self) -> u64 {
        self.handle.get()
    }

    pub(crate) fn is(&self, phase: Phase) -> bool {
        self.phase.get() == phase
    }

    /// Moves on an object that has been claimed.
    pub(crate) fn enter(&self, phase: Phase) {
        self.phase.set(phase);
    }

    pub(crate) fn module(&self) -> ModuleId {
        self.ownership.get().module
    }

    pub(crate) fn class(&self) -> u16 {
        self.ownership.get().class
    }

    pub(crate) fn holder(&self) -> ModuleId {
        self.ownership.get().holder
    }

    pub(crate) fn give_to(&self, holder: ModuleId) {
        self.ownership.update(|ownership| Ownership {
            holder,
            ..ownership
        });
    }

    pub(crate) fn is_for_request(&self) -> bool {
        self.ownership.get().for_request
    }

    pub(crate) fn state_address(&self) -> *mut u8 {
        self.state
            .borrow()
            .as_ref()
            .map_or(core::ptr::null_mut(), Block::address)
    }

    /// Shows the object's lasting settings to `look`.
    pub(crate) fn with_settings<T>(&self, look: impl FnOnce(&[Value<'_>]) -> T) -> T {
        look(self.settings.borrow().as_ref().map_or(&[], Values::get))
    }

    pub(crate) fn set_settings(&self, settings: Option<Values>) {
        self.settings.replace(settings);
    }

    pub(crate) fn instance(&self) -> Option<Ref<'_, Instance, str>> {
        self.instance.get()
    }

    /// Names the last start of an instance. Zero for any other object.
    pub(crate) fn epoch(&self) -> u32 {
        self.instance().map_or(0, |instance| instance.epoch.get())
    }

    /// Why an instance is not running, or nothing.
    pub(crate) fn reason(&self) -> &str {
        self.instance()
            .map_or("", |instance| instance.head().reason())
    }

    pub(crate) fn is_instance(&self) -> bool {
        self.instance().is_some()
    }

    pub(crate) fn is_lost(&self) -> bool {
        self.is_lost.get()
    }

    pub(crate) fn set_lost(&self, is_lost: bool) {
        self.is_lost.set(is_lost);
    }

    pub(crate) fn wind_down(&self) -> WindDown {
        self.wind_down.get()
    }

    pub(crate) fn set_wind_down(&self, wind_down: WindDown) {
        self.wind_down.set(wind_down);
    }

    /// Empty unless the object is an instance.
    pub(crate) fn name(&self) -> &str {
        self.instance().map_or("", Ref::tail)
    }

    /// Makes a vacant row that of an instance, or a free one.
    pub(crate) fn set_instance(&self, name_block: Option<InstanceName>) {
        self.instance.set(name_block);
    }

    /// Frees the object's memory. An instance keeps its row.
    pub(crate) fn vacate(&self) {
        self.state.take();
        self.settings.take();
        self.handle.set(0);
        self.wind_down.take();
        self.is_lost.set(false);
        self.phase.set(Phase::Vacant);
    }

    fn is_free(&self) -> bool {
        self.is(Phase::Vacant) && !self.is_instance()
    }

    /// Why an instance cannot be called.
    pub(crate) fn fault(&self) -> Fault<'_> {
        match self.reason() {
            "" => fault!(NotRunning, self.name()),
            reason => fault!(Quoted, reason).of_kind(ErrorKind::NotRunning),
        }
    }
}

pub(crate) struct Objects {
    rows: Table<Object>,
    ids: Ids,
}

impl Objects {
    pub(crate) fn new(rows: Vector<Object>) -> Self {
        Self {
            rows: Table::new(rows, Object::new),
            ids: Ids::default(),
        }
    }

    pub(crate) fn capacity(&self) -> usize {
        self.rows.capacity()
    }

    /// The rows that have been used. Without the part, no class can run, so there are none.
    fn rows(&self) -> &[Object] {
        if linked::OBJECTS.is_set() {
            &self.rows
        } else {
            &[]
        }
    }

    /// Every row that is not free.
    pub(crate) fn all(&self) -> impl Iterator<Item = &Object> + Clone {
        self.rows().iter().filter(|object| !object.is_free())
    }

    pub(crate) fn live(&self) -> impl Iterator<Item = &Object> + Clone {
        self.rows().iter().filter(|object| object.is(Phase::Live))
    }

    pub(crate) fn at(&self, index: usize) -> Option<&Object> {
        self.rows().get(index)
    }

    pub(crate) fn index_of(&self, object: &Object) -> u16 {
        self.rows.index_of(object)
    }

    /// The object that `handle` names, in whatever phase.
    pub(crate) fn named_by(&self, handle: u64) -> Option<&Object> {
        self.at(Ids::index(handle))
            .filter(|object| handle != 0 && object.handle() == handle)
    }

    /// The live object that `handle` names.
    pub(crate) fn get(&self, handle: u64) -> Outcome<'static, &Object> {
        let object = self
            .named_by(handle)
            .filter(|object| object.is(Phase::Live));
        object.ok_or_else(|| fault!(StaleObject))
    }

    /// Sets the objects that exist now apart from those that come later.
    pub(crate) fn mark(&self) {
        self.rows()
            .iter()
            .for_each(|object| object.is_recent.set(false));
    }

    pub(crate) fn is_recent(&self, handle: u64) -> bool {
        self.named_by(handle)
            .is_some_and(|object| object.is_recent.get())
    }

    pub(crate) fn instances(&self) -> impl Iterator<Item = &Object> {
        self.rows().iter().filter(|object| object.is_instance())
    }

    pub(crate) fn instance(&self, name: &str) -> Option<&Object> {
        self.instances().find(|object| same(object.name(), name))
    }

    /// Finds a free row. The row stays free until it is claimed or given to an instance.
    pub(crate) fn free_row(&self) -> Outcome<'static, &Object> {
        let freed = self.rows().iter().find(|object| object.is_free());
        let row = freed.or_else(|| self.rows.grow());
        row.ok_or_else(|| fault!(ObjectsFull, self.capacity()))
    }

    /// Begins an object in a vacant row.
    pub(crate) fn claim(
        &self,
        object: &Object,
        ownership: Ownership,
        state: Option<Block>,
        settings: Option<Values>,
    ) {
        object.handle.set(self.ids.next(self.index_of(object)));
        object.ownership.set(ownership);
        object.state.replace(state);
        object.set_settings(settings);
        object.phase.set(Phase::Building);
        object.is_recent.set(true);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::memory::table;

    fn make(objects: &Objects) -> Option<u64> {
        linked::OBJECTS.set();
        let object = objects.free_row().ok()?;
        objects.claim(
            object,
            Ownership::new(ModuleId::new(0), 0, ModuleId::HOST, false),
            None,
            None,
        );
        object.enter(Phase::Live);
        Some(object.handle())
    }

    #[test]
    fn a_handle_is_good_for_one_object_of_one_table() {
        let [one, other] = [(); 2].map(|()| Objects::new(table::for_test::<_, 1>()));
        let first = make(&one).unwrap();
        let foreign = make(&other).unwrap();
        assert!(make(&one).is_none() && one.get(foreign).is_err());
        one.get(first).ok().unwrap().vacate();
        assert!(one.get(make(&one).unwrap()).is_ok() && one.get(first).is_err());
    }

    #[test]
    fn an_instance_keeps_its_row_while_it_is_not_running() {
        let objects = Objects::new(table::for_test::<_, 1>());
        let allocator = crate::memory::arena::for_test(256).allocator();
        objects
            .free_row()
            .ok()
            .unwrap()
            .set_instance(Instance::name_block(allocator, "left").ok());
        assert!(make(&objects).is_none() && objects.instance("LEFT").is_some());
    }
}
