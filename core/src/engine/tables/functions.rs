//! The functions of the running modules: a hash table keyed by `module.function`.

use super::modules::{Module, ModuleId};
use crate::declare::abi::Handler;
use crate::declare::note::Note;
use crate::declare::shape::Shape;
use crate::fault::{Outcome, fault};
use crate::memory::arena::Allocator;
use crate::memory::label::{Label, LabelCell, Names};
use crate::memory::table::{Table, Vector};
use core::cell::Cell;

/// The end of a bucket, or of the free rows.
const END: u16 = u16::MAX;

/// Buckets for each function. Without an operating system, memory is dearer than a search of the
/// few rows, so there are none.
const SPREAD: usize = if cfg!(target_os = "none") { 0 } else { 2 };

pub(crate) type Buckets = [Cell<u16>; SPREAD];

/// A row. A free one has no name and no module.
#[repr(C)]
pub(crate) struct Function {
    /// The first field, so the row's address also points to the name of the running function.
    label: LabelCell<ModuleId>,
    handler: Cell<Handler>,
    shape: Cell<Shape>,
    callback: Cell<u16>,
    /// The next row in the same bucket, or the next free one.
    next: Cell<u16>,
}

// `modreg_invoke` in `modreg_host.h` reads the handler at this offset.
const _: () = assert!(core::mem::offset_of!(Function, handler) == 2 * size_of::<usize>());

impl Function {
    /// `module.function`, with the module's name in lower case.
    #[inline(always)]
    pub(crate) fn label(&self) -> Label<'_, ModuleId> {
        self.label.get()
    }

    #[inline(always)]
    pub(crate) fn module(&self) -> ModuleId {
        self.label().owner()
    }

    #[inline(always)]
    pub(crate) fn handler(&self) -> Handler {
        self.handler.get()
    }

    /// For an override, which stands between the callers and the function's own handler.
    pub(crate) fn set_handler(&self, handler: Handler) {
        self.handler.set(handler);
    }

    #[inline(always)]
    pub(crate) fn shape(&self) -> Shape {
        self.shape.get()
    }

    /// Sends the function's calls by name down the slower path, which times them.
    pub(crate) fn set_timed(&self) {
        self.shape.update(Shape::timed);
    }

    /// The index of its callback in its module's note.
    pub(crate) fn callback(&self) -> u16 {
        self.callback.get()
    }
}

/// The first and last eight bytes of a name that has as many.
#[inline(always)]
fn words(name: &[u8]) -> Option<(u64, u64)> {
    Some((
        u64::from_le_bytes(*name.first_chunk()?),
        u64::from_le_bytes(*name.last_chunk()?),
    ))
}

/// A name of up to this many bytes is covered by its two [`words`].
const TWO_WORDS: usize = 16;
const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;

#[inline(always)]
fn hash_of_words((first, last): (u64, u64)) -> u32 {
    // The rotation is odd, so that the bytes which both words hold do not cancel.
    ((first.rotate_left(29) ^ last).wrapping_mul(GOLDEN_RATIO) >> u32::BITS) as u32
}

fn hash(name: &str) -> u32 {
    let name = name.as_bytes();
    let add_word =
        |sum: u64, word: &[u8; 8]| hash_of_words((sum, u64::from_le_bytes(*word))).into();
    hash_of_words(match words(name) {
        Some(words) if name.len() <= TWO_WORDS => words,
        Some((_, last)) => (name.as_chunks().0.iter().fold(0, add_word), last),
        None => (
            name.iter()
                .fold(0, |word, &byte| word << u8::BITS | u64::from(byte)),
            0,
        ),
    })
}

pub(crate) struct Functions {
    rows: Table<Function>,
    buckets: Table<Buckets>,
    free: Cell<u16>,
    used: Cell<u16>,
}

impl Functions {
    /// A free row has the handler `idle`.
    pub(crate) fn new(rows: Vector<Function>, buckets: Vector<Buckets>, idle: Handler) -> Self {
        let free_row = |_| Function {
            label: LabelCell::new("", ModuleId::HOST),
            handler: Cell::new(idle),
            shape: Cell::default(),
            callback: Cell::new(0),
            next: Cell::new(END),
        };
        Self {
            rows: Table::new(rows, free_row),
            buckets: Table::new(buckets, |_| [const { Cell::new(END) }; SPREAD]),
            free: Cell::new(END),
            used: Cell::new(0),
        }
    }

    pub(crate) fn used(&self) -> usize {
        self.used.get().into()
    }

    pub(crate) fn capacity(&self) -> usize {
        self.rows.capacity()
    }

    /// The row at `index`, which may be free.
    #[inline(always)]
    pub(crate) fn get(&self, index: u16) -> Option<&Function> {
        self.rows.all().get(usize::from(index))
    }

    pub(crate) fn index_of(&self, function: &Function) -> u16 {
        self.rows.index_of(function)
    }

    pub(crate) fn of(&self, module: ModuleId) -> impl DoubleEndedIterator<Item = &Function> {
        self.rows
            .iter()
            .filter(move |function| function.module() == module)
    }

    #[inline(always)]
    fn bucket(&self, hash: u32) -> Option<&Cell<u16>> {
        let buckets = self.buckets.all().as_flattened();
        buckets.get(((u64::from(hash) * buckets.len() as u64) >> u32::BITS) as usize)
    }

    #[inline(always)]
    fn probe(&self, hash: u32, is_wanted: impl Fn(&[u8]) -> bool) -> Option<&Function> {
        let mut function = self.get(self.bucket(hash)?.get())?;
        while !is_wanted(function.label().name().as_bytes()) {
            function = self.get(function.next.get())?;
        }
        Some(function)
    }

    /// The function with exactly this label.
    #[inline(never)]
    pub(crate) fn find(&self, name: &str) -> Option<&Function> {
        if SPREAD == 0 {
            let mut used = self
                .rows
                .iter()
                .filter(|row| row.module() != ModuleId::HOST);
            return used.find(|function| function.label().name() == name);
        }
        self.probe(hash(name), |label| label == name.as_bytes())
    }

    /// Like [`Functions::find`], but inlined for a name of 8 to 16 bytes.
    #[inline(always)]
    pub(crate) fn find_quickly(&self, name: &str) -> Option<&Function> {
        match words(name.as_bytes()) {
            Some(ends) if SPREAD > 0 && name.len() <= TWO_WORDS => self
                .probe(hash_of_words(ends), |label| {
                    label.len() == name.len() && words(label) == Some(ends)
                }),
            _ => self.find(name),
        }
    }

    /// Whether the table can take the functions of `note`, once `freed` rows are back.
    pub(crate) fn check_room(&self, note: Note<'_>, freed: usize) -> Outcome<'static> {
        let needed = note.function_count();
        if self.used() + needed <= self.capacity() + freed {
            return Ok(());
        }
        Err(fault!(FunctionsFull, self.capacity(), needed))
    }

    /// Takes a row that was freed, or else a new one.
    fn take_row(&self) -> Option<&Function> {
        let freed = self
            .get(self.free.get())
            .inspect(|freed| self.free.set(freed.next.get()));
        freed.or_else(|| self.rows.grow())
    }

    /// Enters the module's functions, unless the table has them. Each gets the handler `placeholder`.
    pub(crate) fn publish(
        &self,
        allocator: Allocator<'_>,
        module: &Module,
        placeholder: Handler,
    ) -> Outcome<'static> {
        if module.note().function_count() == 0 || module.has_names() {
            return Ok(());
        }
        self.check_room(module.note(), 0)?;
        let records = module.note().function_records();
        let prefix = module.name();
        let names = Names::new(
            allocator,
            prefix,
            records.clone().map(|record| record.name()),
        )?;
        let mut start = 0;
        for record in records {
            let Some(function) = self.take_row() else {
                break;
            };
            let end = start + prefix.len() + ".".len() + record.name().len();
            names.lend(start..end, module.id(), &function.label);
            start = end;
            function.handler.set(placeholder);
            function.shape.set(Shape::of(record.types()));
            function.callback.set(record.callback);
            let bucket = self.bucket(hash(function.label().name()));
            function
                .next
                .set(bucket.map_or(END, |first| first.replace(self.index_of(function))));
            self.used.update(|used| used + 1);
        }
        module.replace_names(names);
        Ok(())
    }

    /// Gives each of the module's functions its handler.
    pub(crate) fn connect(&self, module: &Module, handler: &dyn Fn(&Function) -> Handler) {
        self.newest_of(module)
            .for_each(|function| function.handler.set(handler(function)));
    }

    /// The module's rows. The search runs from the end, where those of the module that started last tend to be.
    fn newest_of(&self, module: &Module) -> impl Iterator<Item = &Function> {
        let count = if module.has_names() {
            module.note().function_count()
        } else {
            0
        };
        self.of(module.id()).rev().take(count)
    }

    /// Takes the module's functions out, if the table has them.
    pub(crate) fn withdraw(&self, module: &Module) {
        let own = self.newest_of(module);
        let names = module.replace_names(Names::none());
        for function in own {
            let index = self.index_of(function);
            let mut link = self.bucket(hash(function.label().name()));
            while let Some(earlier) = link.filter(|link| link.get() != index) {
                link = self.get(earlier.get()).map(|other| &other.next);
            }
            let next = function.next.replace(self.free.replace(index));
            link.inspect(|link| link.set(next));
            names.take_back(&function.label, ModuleId::HOST);
            self.used.update(|used| used - 1);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::modules::Modules;
    use super::*;
    use crate::memory::table;
    use crate::model::{bare_image, idle_handler};
    use std::format;

    #[test]
    fn withdrawing_one_module_leaves_the_others_to_be_found() {
        let allocator = crate::memory::arena::for_test(4096).allocator();
        let modules = Modules::new(
            table::for_test::<_, 3>(),
            [table::for_test::<_, 3>(), table::for_test::<_, 3>()],
        );
        let functions = Functions::new(
            table::for_test::<_, 6>(),
            table::for_test::<_, 1>(),
            idle_handler,
        );
        let names = ["f", "of_usual_size", "with_a_name_of_many_words"];
        let records = names.map(|name| format!("F{name}()\0")).concat();
        let [a, b, c] =
            ["a", "b", "c"].map(|name| modules.add(&bare_image(name, &records)).ok().unwrap());
        let publish = |module| functions.publish(allocator, module, idle_handler).is_ok();
        assert!(publish(a) && publish(b) && publish(b) && !publish(c));
        functions.withdraw(a);
        assert!(publish(c));
        for name in names {
            let owner = |module| {
                functions
                    .find_quickly(&format!("{module}.{name}"))
                    .map(Function::module)
            };
            assert_eq!(
                ["a", "b", "c"].map(owner),
                [None, Some(b.id()), Some(c.id())]
            );
        }
    }
}
