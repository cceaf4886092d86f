//! A list of blocks in a shared table.

use super::block::{Block, Head, Ref, Slot, Tail};

/// The head of a block on a chain. It dereferences to the value.
#[repr(C)]
pub(crate) struct Link<V: Head, T: Tail + ?Sized> {
    /// First, so that reaching it takes no instruction.
    value: V,
    next: Chain<V, T>,
}

impl<V: Head, T: Tail + ?Sized> Link<V, T> {
    pub(crate) fn new(value: V) -> Self {
        Self {
            next: Chain::default(),
            value,
        }
    }

    /// The links after this one.
    pub(crate) fn rest(&self) -> &Chain<V, T> {
        &self.next
    }
}

impl<V: Head, T: Tail + ?Sized> Head for Link<V, T> {
    fn clear(&self) {
        self.value.clear();
    }
}

impl<V: Head, T: Tail + ?Sized> core::ops::Deref for Link<V, T> {
    type Target = V;

    fn deref(&self) -> &V {
        &self.value
    }
}

pub(crate) type Node<'a, V, T = [u8]> = Ref<'a, Link<V, T>, T>;

/// An iterator that stands on a link when that is removed ends there.
pub(crate) struct Chain<V: Head, T: Tail + ?Sized = [u8]>(Slot<Link<V, T>, T>);

impl<V: Head, T: Tail + ?Sized> Default for Chain<V, T> {
    fn default() -> Self {
        Self(Slot::default())
    }
}

impl<V: Head, T: Tail + ?Sized> Chain<V, T> {
    #[inline(always)]
    pub(crate) fn first(&self) -> Option<Node<'_, V, T>> {
        self.0.get()
    }

    #[inline(always)]
    pub(crate) fn iter(&self) -> impl Iterator<Item = Node<'_, V, T>> + Clone {
        let mut rest = self;
        core::iter::from_fn(move || rest.first().inspect(|node| rest = node.head().rest()))
    }

    /// The empty chain after the last link.
    pub(crate) fn end(&self) -> &Self {
        self.iter().last().map_or(self, |last| last.head().rest())
    }

    pub(crate) fn push_front(&self, block: Block<Link<V, T>, T>) {
        block.head().next.0.set(self.0.take());
        self.0.set(Some(block));
    }

    pub(crate) fn pop_front(&self) -> Option<Block<Link<V, T>, T>> {
        let first = self.0.take()?;
        self.0.set(first.head().next.0.take());
        Some(first)
    }

    pub(crate) fn retain(&self, keep: &mut dyn FnMut(Node<'_, V, T>) -> bool) {
        let mut rest = self;
        while let Some(node) = rest.first() {
            if keep(node) {
                rest = node.head().rest();
            } else {
                rest.pop_front();
            }
        }
    }

    pub(crate) fn clear(&self) {
        while self.pop_front().is_some() {}
    }

    pub(crate) fn swap(&self, other: &Self) {
        self.0.set(other.0.replace(self.0.take()));
    }
}

impl<V: Head, T: Tail + ?Sized> Drop for Chain<V, T> {
    fn drop(&mut self) {
        self.clear();
    }
}
