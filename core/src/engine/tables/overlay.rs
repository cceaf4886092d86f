//! The settings that one thread has changed for its open request.

use super::modules::ModuleId;
use crate::declare::assignment::{Assignment, Rank};
use crate::declare::value::Value;
use crate::fault::{Outcome, Subject};
use crate::linked;
use crate::memory::arena::Allocator;
use crate::memory::block::{Block, Head};
use crate::memory::values::Values;
use core::cell::RefCell;

/// Whose settings: a module's own, or those of one of its instances.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Holder {
    module: ModuleId,
    /// The instance's handle, or zero.
    object: u64,
}

impl Holder {
    pub(crate) fn new(module: ModuleId, object: u64) -> Self {
        Self { module, object }
    }
}

/// One changed setting. The key and the value's text follow in the same block.
struct Change {
    later: Option<Block<Change, str>>,
    holder: Holder,
    index: usize,
    key_length: usize,
    /// All the holder's values. Only its last change has them.
    values: Option<Values>,
}

impl Head for Change {}

/// A change that has its memory, and does not count yet.
pub(crate) struct Proposal(Block<Change, str>);

impl Proposal {
    pub(crate) fn new(
        allocator: Allocator<'_>,
        holder: Holder,
        index: usize,
        entry: &Assignment<'_>,
    ) -> Outcome<'static, Self> {
        let change = Change {
            later: None,
            holder,
            index,
            key_length: entry.key.len(),
            values: None,
        };
        let text = format_args!("{}{}", Subject::Text(entry.key), Subject::Text(entry.value));
        Block::text(allocator, change, &text).map(Self)
    }
}

#[derive(Default)]
pub(crate) struct Overlay(RefCell<Option<Block<Change, str>>>);

type First = Option<Block<Change, str>>;

fn changes(first: &First) -> impl Iterator<Item = &Block<Change, str>> {
    core::iter::successors(linked::REQUEST_SETTINGS.guard(first.as_ref()), |change| {
        change.head().later.as_ref()
    })
}

fn assignment(change: &Block<Change, str>) -> Assignment<'_> {
    let (key, value) = change
        .tail()
        .split_at_checked(change.head().key_length)
        .unwrap_or_default();
    Assignment::new(key, value, Rank::Request)
}

/// Keeps the changes for which `keep` holds, and gives the place after the last.
fn retain<'a>(mut link: &'a mut First, keep: &dyn Fn(&mut Change) -> bool) -> &'a mut First {
    while let Some(mut change) = link.take() {
        if keep(change.head_mut()) {
            link = &mut link.insert(change).head_mut().later;
        } else {
            *link = change.head_mut().later.take();
        }
    }
    link
}

impl Overlay {
    pub(crate) fn is_empty(&self) -> bool {
        !linked::REQUEST_SETTINGS.is_set() || self.0.borrow().is_none()
    }

    /// Shows the holder's values to `look`, or `None` if it has no change.
    pub(crate) fn with_values<T>(
        &self,
        holder: Holder,
        look: impl FnOnce(Option<&[Value<'_>]>) -> T,
    ) -> T {
        let first = self.0.borrow();
        let mut own = changes(&first)
            .map(Block::head)
            .filter(|change| change.holder == holder);
        look(
            own.find_map(|change| change.values.as_ref())
                .map(Values::get),
        )
    }

    /// Shows the change of one setting to `look`, if there is one.
    pub(crate) fn with_assignment(
        &self,
        holder: Holder,
        index: usize,
        look: &mut dyn FnMut(Option<Assignment<'_>>),
    ) {
        let first = self.0.borrow();
        let is_it = |change: &&Block<Change, str>| {
            (change.head().holder, change.head().index) == (holder, index)
        };
        look(changes(&first).find(is_it).map(assignment));
    }

    /// Shows each key to `visit` with the index of its setting, oldest first.
    pub(crate) fn each_key(&self, visit: &mut dyn FnMut(&str, usize)) {
        changes(&self.0.borrow())
            .for_each(|change| visit(assignment(change).key, change.head().index));
    }

    /// Makes `values` the holder's, in place of any earlier change of the same setting.
    pub(crate) fn accept(&self, Proposal(mut new): Proposal, values: Option<Values>) {
        linked::REQUEST_SETTINGS.set();
        let Change { holder, index, .. } = *new.head();
        new.head_mut().values = values;
        let first = &mut *self.0.borrow_mut();
        *retain(first, &|change| {
            change.values.take_if(|_| change.holder == holder);
            (change.holder, change.index) != (holder, index)
        }) = Some(new);
    }

    /// Forgets the changes of a module and its instances, or with `None` all of them.
    pub(crate) fn forget(&self, module: Option<ModuleId>) {
        if self.is_empty() {
            return;
        }
        retain(&mut self.0.borrow_mut(), &|change| {
            module.is_some_and(|module| module != change.holder.module)
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn changing_one_setting_again_takes_no_more_memory() {
        let overlay = Overlay::default();
        let arena = crate::memory::arena::for_test(512);
        let holder = Holder::new(ModuleId::new(0), 0);
        for round in 0..100 {
            let entry = Assignment::new("m.n", "1", Rank::Request);
            let values = Values::collect(arena.allocator(), &|push| {
                push(Value::from(round), "");
                Ok(())
            });
            let proposal = Proposal::new(arena.allocator(), holder, round as usize % 2, &entry);
            overlay.accept(proposal.ok().unwrap(), values.ok().unwrap());
            assert_eq!(
                overlay.with_values(holder, |values| values.unwrap()[0].as_int()),
                Some(round)
            );
        }
        overlay.forget(Some(ModuleId::new(0)));
        assert!(overlay.is_empty() && arena.used() == 0);
    }
}
