//! The modules, in the order of their names and in that of their start.

use crate::code::image::Image;
use crate::declare::note::Note;
use crate::declare::record::{Record, Tag};
use crate::declare::state::State;
use crate::error::ErrorKind;
use crate::fault::{Fault, Outcome, fault};
use crate::memory::block::{Block, Head, Slot};
use crate::memory::label::Names;
use crate::memory::table::{Table, Vector};
use crate::memory::values::ValuesSlot;
use crate::text::{compare_names, same};
use core::cell::Cell;

/// The index of a module's row.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ModuleId(u16);

impl ModuleId {
    /// No module: the host itself, or nobody.
    pub(crate) const HOST: Self = Self(u16::MAX);

    pub(crate) fn new(index: u16) -> Self {
        Self(index)
    }

    #[inline(always)]
    pub(crate) fn index(self) -> usize {
        self.0.into()
    }

    /// The module's row in a table that has one for each module.
    #[inline(always)]
    pub(crate) fn row<T>(self, table: &[T]) -> &T {
        table.get(self.index()).unwrap_or_else(|| corrupt())
    }
}

#[cold]
pub(crate) fn corrupt() -> ! {
    panic!("modreg: corrupt table")
}

/// Why a module is not running. The text follows in the same block.
pub(crate) struct Reason {
    kind: ErrorKind,
    /// Where in the text the first cause starts, for one that was skipped because of another.
    cause_at: u16,
}

impl Reason {
    pub(crate) fn new(kind: ErrorKind, cause_at: usize) -> Self {
        Self {
            kind,
            cause_at: cause_at.try_into().unwrap_or(0),
        }
    }
}

impl Head for Reason {}

/// How far a running module or object has got with finishing its work, before it stops.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum WindDown {
    #[default]
    No,
    /// New deferred calls are refused, and the pending ones are waited for.
    Finishing,
    /// The pending calls are over, and the drain hook, if any, has been started.
    Draining,
}

/// A row. A free one has an empty name.
pub(crate) struct Module {
    image: Image,
    settings: ValuesSlot,
    /// The names of its functions, while those are in their table.
    names: Cell<Names>,
    reason: Slot<Reason, str>,
    id: ModuleId,
    state: Cell<State>,
    /// The host loaded the module, so no configuration unloads it.
    is_manual: Cell<bool>,
    wind_down: Cell<WindDown>,
    /// Its backend has lost its state, and has yet to confirm that it is rebuilt.
    is_lost: Cell<bool>,
    starts: Cell<u16>,
}

impl Module {
    fn new(index: u16) -> Self {
        Self {
            image: Image::default(),
            settings: ValuesSlot::default(),
            names: Cell::new(Names::none()),
            reason: Slot::default(),
            id: ModuleId(index),
            state: Cell::new(State::Stopped),
            is_manual: Cell::new(false),
            wind_down: Cell::default(),
            is_lost: Cell::new(false),
            starts: Cell::new(0),
        }
    }

    pub(crate) fn id(&self) -> ModuleId {
        self.id
    }

    pub(crate) fn image(&self) -> &Image {
        &self.image
    }

    #[inline(always)]
    pub(crate) fn note(&self) -> Note<'_> {
        self.image.note()
    }

    pub(crate) fn name(&self) -> &str {
        self.image.name()
    }

    /// The module's lasting settings, while it has any.
    pub(crate) fn settings(&self) -> &ValuesSlot {
        &self.settings
    }

    /// The record of a callback that the module is known to have.
    pub(crate) fn callback(&self, index: u16) -> Record<'_> {
        let record = self.note().records().with_callback(index);
        record.unwrap_or_else(|| corrupt())
    }

    pub(crate) fn has_names(&self) -> bool {
        let names = self.replace_names(Names::none());
        let has_any = !names.text().is_empty();
        self.replace_names(names);
        has_any
    }

    pub(crate) fn replace_names(&self, names: Names) -> Names {
        self.names.replace(names)
    }

    pub(crate) fn state(&self) -> State {
        self.state.get()
    }

    pub(crate) fn is(&self, state: State) -> bool {
        self.state() == state
    }

    pub(crate) fn set_state(&self, state: State) {
        self.state.set(state);
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.state().is_failure()
    }

    /// Whether the module has failed or stopped, and so starts only on request.
    pub(crate) fn is_idle(&self) -> bool {
        self.has_failed() || self.is(State::Stopped)
    }

    pub(crate) fn is_manual(&self) -> bool {
        self.is_manual.get()
    }

    pub(crate) fn set_manual(&self) {
        self.is_manual.set(true);
    }

    pub(crate) fn starts(&self) -> u16 {
        self.starts.get()
    }

    pub(crate) fn count_start(&self) {
        self.starts.update(|starts| starts.saturating_add(1));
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

    /// The reason counts only in a state of failure, and is kept during an operation in case that rolls back.
    pub(crate) fn set_reason(&self, reason: Option<Block<Reason, str>>) {
        self.reason.set(reason);
    }

    /// Why the module has failed. Empty if it has not.
    pub(crate) fn reason(&self) -> &str {
        match self.reason.get() {
            _ if !self.has_failed() => "",
            Some(reason) => reason.tail(),
            None => "the arena has no room for the reason: raise `arena` in the storage",
        }
    }

    /// The end of its reason, without the skipped modules in between.
    pub(crate) fn first_cause(&self) -> &str {
        let at = self.reason.get().map_or(0, |reason| reason.cause_at);
        self.reason().get(at.into()..).unwrap_or("")
    }

    /// Why the module cannot be called.
    #[cold]
    pub(crate) fn fault(&self) -> Fault<'_> {
        if !self.has_failed() {
            return fault!(NotRunning, self.name());
        }
        match self.reason.get() {
            Some(reason) => fault!(Quoted, reason.tail()).of_kind(reason.kind),
            None => fault!(NoRoomForReason, self.name()),
        }
    }
}

/// Modules in some order.
struct Order(Table<Cell<ModuleId>>);

impl Order {
    fn new(places: Vector<Cell<ModuleId>>) -> Self {
        Self(Table::new(places, |_| Cell::new(ModuleId::HOST)))
    }

    fn ids(&self) -> &[Cell<ModuleId>] {
        &self.0
    }

    fn insert(&self, at: usize, mut carried: ModuleId) {
        self.0.grow();
        for place in self.ids().iter().skip(at) {
            carried = place.replace(carried);
        }
    }

    fn remove(&self, id: ModuleId) {
        if !self.ids().iter().rev().any(|place| place.get() == id) {
            return;
        }
        let mut carried = ModuleId::HOST;
        for place in self.ids().iter().rev() {
            carried = place.replace(carried);
            if carried == id {
                break;
            }
        }
        self.0.shrink();
    }
}

pub(crate) struct Modules {
    /// The module table: `MAX_EXT_NUM` rows, unless the storage says otherwise.
    rows: Table<Module>,
    by_name: Order,
    started: Order,
    /// Whether any ever declared a conflict, or had an alias. If none did, there is
    /// no need to look.
    any_conflict: Cell<bool>,
    any_alias: Cell<bool>,
}

impl Modules {
    /// The two orders have as much room as the rows.
    pub(crate) fn new(
        rows: Vector<Module>,
        [by_name, started]: [Vector<Cell<ModuleId>>; 2],
    ) -> Self {
        Self {
            rows: Table::new(rows, Module::new),
            by_name: Order::new(by_name),
            started: Order::new(started),
            any_conflict: Cell::new(false),
            any_alias: Cell::new(false),
        }
    }

    pub(crate) fn capacity(&self) -> usize {
        self.rows.capacity()
    }

    pub(crate) fn count(&self) -> usize {
        self.by_name.ids().len()
    }

    pub(crate) fn get(&self, id: ModuleId) -> &Module {
        id.row(self.rows.all())
    }

    /// `None` for the host.
    pub(crate) fn try_get(&self, id: ModuleId) -> Option<&Module> {
        self.rows.all().get(id.index())
    }

    /// Every module, in an order that changes to the table do not disturb.
    pub(crate) fn by_row(&self) -> impl Iterator<Item = &Module> + Clone {
        self.rows.iter().filter(|module| !module.name().is_empty())
    }

    /// The module at this place in the order of names.
    pub(crate) fn nth(&self, place: usize) -> Option<&Module> {
        self.by_name.ids().get(place).map(|id| self.get(id.get()))
    }

    /// Every module, in the order of names.
    pub(crate) fn all(&self) -> impl Iterator<Item = &Module> + Clone {
        self.by_name.ids().iter().map(|id| self.get(id.get()))
    }

    /// The modules in this state, in the order of names.
    pub(crate) fn in_state(&self, state: State) -> impl Iterator<Item = &Module> {
        self.all().filter(move |module| module.is(state))
    }

    /// The running modules, in the order of their start.
    pub(crate) fn running(
        &self,
    ) -> impl DoubleEndedIterator<Item = &Module> + ExactSizeIterator + Clone {
        self.started.ids().iter().map(|id| self.get(id.get()))
    }

    pub(crate) fn add_running(&self, module: &Module) {
        self.started.insert(self.started.ids().len(), module.id);
    }

    pub(crate) fn remove_running(&self, module: &Module) {
        self.started.remove(module.id);
    }

    pub(crate) fn any_conflict(&self) -> bool {
        self.any_conflict.get()
    }

    #[inline(never)]
    fn place_of(&self, name: &str) -> Result<usize, usize> {
        self.by_name
            .ids()
            .binary_search_by(|id| compare_names(self.get(id.get()).note().name(), name))
    }

    /// The module whose own name this is, in any letter case.
    pub(crate) fn named(&self, name: &str) -> Option<&Module> {
        self.nth(self.place_of(name).ok()?)
    }

    /// The module of this name, or else the add-on with this alias.
    #[inline(never)]
    pub(crate) fn find(&self, name: &str) -> Option<&Module> {
        let by_file = || {
            self.all()
                .find(|module| same(module.image.file_name(), name))
        };
        self.named(name)
            .or_else(|| self.any_alias.get().then(by_file)?)
    }

    /// The add-on that this name or path has loaded.
    pub(crate) fn loaded_as(&self, request: &str) -> Option<&Module> {
        self.all()
            .find(|module| module.image.request() == Some(request))
    }

    /// Refuses `image` if another module than `own` has its name.
    pub(crate) fn check_name<'a>(&'a self, image: &'a Image, own: ModuleId) -> Outcome<'a> {
        match self.named(image.name()).filter(|holder| holder.id != own) {
            Some(holder) if !image.is_addon() && !holder.image.is_addon() => Err(fault!(
                BuiltInTwice,
                holder.name(),
                holder.note().version(),
                image.note().version()
            )),
            Some(holder) => Err(fault!(
                NameOfFileTaken,
                image.place(),
                holder.name(),
                holder.image.place()
            )),
            None => Ok(()),
        }
    }

    /// Moves `image` to a free row, where it waits to be started.
    pub(crate) fn add<'a: 'i, 'i>(&'a self, image: &'i Image) -> Outcome<'i, &'a Module> {
        self.check_name(image, ModuleId::HOST)?;
        let vacated = || self.rows.iter().find(|module| module.name().is_empty());
        let row = (self.count() < self.rows.len()).then(vacated).flatten();
        let Some(module) = row.or_else(|| self.rows.grow()) else {
            return Err(fault!(ModulesFull, image.name(), self.capacity()));
        };
        self.exchange(module, image);
        module.set_state(State::Pending);
        Ok(module)
    }

    /// Swaps the module's image with `image`, whose name no other module has.
    pub(crate) fn exchange(&self, module: &Module, image: &Image) {
        module.image.swap(image);
        self.sort(module);
    }

    /// Gives a module its place among the names, after its note has changed.
    pub(crate) fn sort(&self, module: &Module) {
        self.by_name.remove(module.id);
        if !module.name().is_empty() {
            let (Ok(place) | Err(place)) = self.place_of(module.name());
            self.by_name.insert(place, module.id);
            self.any_conflict
                .update(|any| any || module.note().has(Tag::Conflicts));
            self.any_alias
                .update(|any| any || module.image.alias().is_some());
        }
    }

    /// Frees the row of a module that is not running.
    pub(crate) fn remove(&self, module: &Module) {
        self.exchange(module, &Image::default());
        module.reason.take();
        module.is_manual.set(false);
        module.starts.set(0);
        module.set_state(State::Stopped);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::memory::table;
    use crate::model::bare_image;
    use std::vec::Vec;

    #[test]
    fn names_stay_sorted_and_unique_and_a_freed_row_is_used_again() {
        let modules = Modules::new(
            table::for_test::<_, 3>(),
            [table::for_test::<_, 3>(), table::for_test::<_, 3>()],
        );
        let add = |name| {
            modules
                .add(&bare_image(name, ""))
                .map(Module::id)
                .map_err(|fault| fault.kind())
        };
        let ids = ["m", "z", "a"].map(|name| add(name).unwrap());
        assert_eq!(
            [add("z"), add("b")],
            [Err(ErrorKind::NameTaken), Err(ErrorKind::Full)]
        );
        modules.remove(modules.find("Z").unwrap());
        assert_eq!(add("b"), Ok(ids[1]));
        assert_eq!(
            modules.all().map(Module::name).collect::<Vec<_>>(),
            ["a", "b", "m"]
        );
    }
}
