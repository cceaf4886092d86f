//! A chain of text blocks that can also be searched by a hash, in logarithmic time.
//!
//! The links double as the nodes of a digital search tree, whose root is the first link. Each bit of
//! a hash picks one of two branches, and a new link hangs where its path ends. So the links of one
//! hash lie on one path, in the order of the chain, and the index takes no allocation of its own.
//!
//! Unsafe: follows branches, which are distances within the arena. Only `push` sets one, between two
//! links of one chain. When a link leaves, all the others are pushed again.
#![allow(unsafe_code)]

use super::block::{Block, Head};
use super::chain::{Chain, Link, Node};
use core::cell::Cell;

/// The head of a block that has a key.
pub(crate) trait Key: Head {
    fn hash(&self, tail: &str) -> u32;
}

/// It dereferences to the value.
pub(crate) struct Branching<V> {
    /// Zero for none.
    branches: [Cell<i32>; 2],
    value: V,
}

impl<V: Head> Branching<V> {
    /// The head for a new block.
    pub(crate) fn link(value: V) -> Link<Self, str> {
        Link::new(Self {
            branches: Default::default(),
            value,
        })
    }
}

impl<V: Head> Head for Branching<V> {
    fn clear(&self) {
        self.value.clear();
    }
}

impl<V> core::ops::Deref for Branching<V> {
    type Target = V;

    fn deref(&self) -> &V {
        &self.value
    }
}

pub(crate) type KeyedBlock<V> = Block<Link<Branching<V>, str>, str>;
pub(crate) type KeyedNode<'a, V> = Node<'a, Branching<V>, str>;

pub(crate) struct KeyedChain<V: Key> {
    links: Chain<Branching<V>, str>,
    /// The distance from the first link to the last.
    last: Cell<i32>,
}

impl<V: Key> Default for KeyedChain<V> {
    fn default() -> Self {
        Self {
            links: Chain::default(),
            last: Cell::new(0),
        }
    }
}

impl<V: Key> KeyedChain<V> {
    #[inline(always)]
    pub(crate) fn iter(&self) -> impl Iterator<Item = KeyedNode<'_, V>> + Clone {
        self.links.iter()
    }

    /// Every link with this hash, in order, among a few others.
    pub(crate) fn near(&self, hash: u32) -> impl Iterator<Item = KeyedNode<'_, V>> + Clone {
        self.path(hash).map(|(node, _)| node)
    }

    /// Each link on the way of a hash, with the branch that is taken from it.
    fn path(&self, mut hash: u32) -> impl Iterator<Item = (KeyedNode<'_, V>, &Cell<i32>)> + Clone {
        let mut next = self.links.first();
        core::iter::from_fn(move || {
            let node = next?;
            let branch = &node.head().branches[hash as usize % 2];
            hash = hash.rotate_right(1);
            // SAFETY: the branch leads to a link that was on the chain while `self` was borrowed,
            // and such a block is not freed before a sweep.
            next = (branch.get() != 0).then(|| unsafe { node.at_distance(branch.get()) });
            Some((node, branch))
        })
    }

    /// Adds a link at the end. Panics if it is of another arena than the others.
    pub(crate) fn push(&self, block: KeyedBlock<V>) {
        let new = block.borrow();
        new.branches.iter().for_each(|branch| branch.set(0));
        let parent = self.path(new.hash(new.tail())).last();
        let (Some(first), Some((parent, branch))) = (self.links.first(), parent) else {
            self.last.set(0);
            return self.links.push_front(block);
        };
        branch.set(parent.distance_to(new));
        // SAFETY: `last` leads to a link of the chain, since that has a first one.
        let last = unsafe { first.at_distance(self.last.replace(first.distance_to(new))) };
        last.head().rest().push_front(block);
    }

    /// Empties `other`. The links that `keep` picks move to the end of this chain.
    pub(crate) fn append(&self, other: &Self, keep: &mut dyn FnMut(KeyedNode<'_, V>) -> bool) {
        // No search may reach these links until they are pushed again.
        let taken = Chain::default();
        taken.swap(&other.links);
        while let Some(block) = taken.pop_front() {
            if keep(block.borrow()) {
                self.push(block);
            }
        }
    }

    pub(crate) fn swap(&self, other: &Self) {
        self.links.swap(&other.links);
        self.last.swap(&other.last);
    }
}
