//! The overrides that stand over functions, newest first.

use super::modules::ModuleId;
use crate::fault::Outcome;
use crate::memory::arena::Allocator;
use crate::memory::block::{Block, Head};
use crate::memory::chain::{Chain, Link};

/// An override, and the function that it stands over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Override {
    function: u16,
    target: ModuleId,
    owner: ModuleId,
    callback: u16,
}

impl Head for Override {}

impl Override {
    pub(crate) fn new(function: u16, target: ModuleId, owner: ModuleId, callback: u16) -> Self {
        Self {
            function,
            target,
            owner,
            callback,
        }
    }

    /// The function's index in its table.
    pub(crate) fn function(self) -> u16 {
        self.function
    }

    /// The function's module.
    pub(crate) fn target(self) -> ModuleId {
        self.target
    }

    pub(crate) fn owner(self) -> ModuleId {
        self.owner
    }

    /// The index of the override's callback in its owner's note.
    pub(crate) fn callback(self) -> u16 {
        self.callback
    }
}

#[derive(Default)]
pub(crate) struct Overrides(Chain<Override>);

impl Overrides {
    pub(crate) fn all(&self) -> impl Iterator<Item = Override> + Clone {
        self.0.iter().map(|node| **node.head())
    }

    /// The override at this place. Places do not change while any override can run.
    pub(crate) fn at(&self, place: u16) -> Option<Override> {
        self.all().nth(place.into())
    }

    /// The overrides of one function, from a place on, each with its place.
    pub(crate) fn over(&self, function: u16, from: u16) -> impl Iterator<Item = (u16, Override)> {
        (0..u16::MAX)
            .zip(self.all())
            .skip(from.into())
            .filter(move |(_, over)| over.function == function)
    }

    pub(crate) fn add(&self, allocator: Allocator<'_>, over: Override) -> Outcome<'static> {
        self.0
            .push_front(Block::new(allocator, Link::new(over), 0)?);
        Ok(())
    }

    /// Takes out one override that `module` owns, or that stands over one of its functions.
    pub(crate) fn remove_one(&self, module: ModuleId) -> Option<Override> {
        let mut removed = None;
        self.0.retain(&mut |over| {
            let goes = removed.is_none() && (over.owner == module || over.target == module);
            if goes {
                removed = Some(**over.head());
            }
            !goes
        });
        removed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_newest_comes_first_and_each_ends_with_either_module() {
        let overrides = Overrides::default();
        let allocator = crate::memory::arena::for_test(4096).allocator();
        let [a, b, c] = [0, 1, 2].map(ModuleId::new);
        let all = [
            Override::new(5, a, b, 0),
            Override::new(6, b, c, 0),
            Override::new(5, a, c, 1),
        ];
        assert!(
            all.iter()
                .all(|over| overrides.add(allocator, *over).is_ok())
        );
        assert!(overrides.over(5, 0).eq([(0, all[2]), (2, all[0])]));
        assert_eq!(core::iter::from_fn(|| overrides.remove_one(b)).count(), 2);
        assert!(overrides.all().eq([all[2]]));
    }
}
