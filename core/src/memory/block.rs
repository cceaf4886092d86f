//! The owner of a block of the arena, and the cell that holds one in a shared table.
//!
//! Unsafe: reads and writes the data behind a block's pointer. A block does not borrow its arena:
//! the engine keeps blocks only in its tables and on the stack, both of which end before it.
#![allow(unsafe_code)]

use super::arena::{self, Allocator, Arena, SHARED};
use crate::fault::Outcome;
use core::cell::Cell;
use core::fmt::{self, Write};
use core::marker::PhantomData;
use core::ops::{Deref, DerefMut};
use core::ptr::NonNull;

/// The value at the start of a block.
pub(crate) trait Head {
    /// Lets go of all that it owns. This stands in for its destructor, which cannot run while the
    /// block may be borrowed.
    fn clear(&self) {}
}

impl Head for () {}

/// What may follow the head: bytes, or text with a NUL after it for C.
pub(crate) trait Tail {
    /// # Safety
    /// The bytes are those of a block that was made with this tail.
    unsafe fn from_bytes(bytes: &[u8]) -> &Self;
}

impl Tail for [u8] {
    unsafe fn from_bytes(bytes: &[u8]) -> &Self {
        bytes
    }
}

impl Tail for str {
    unsafe fn from_bytes(bytes: &[u8]) -> &Self {
        // SAFETY: `Block::text` wrote only whole `str`s over zeros, and left the last byte.
        unsafe { core::str::from_utf8_unchecked(bytes.get_unchecked(..bytes.len() - 1)) }
    }
}

/// Owns memory of an arena that holds a head and then a tail. It is one pointer wide.
pub(crate) struct Block<H: Head = (), T: Tail + ?Sized = [u8]> {
    data: NonNull<u8>,
    contents: PhantomData<(H, *const T)>,
}

pub(crate) type Text = Block<(), str>;

/// A borrow of a block. It dereferences to the head.
pub(crate) struct Ref<'a, H = (), T: ?Sized = [u8]> {
    data: NonNull<u8>,
    contents: PhantomData<(&'a H, &'a T)>,
}

impl<H, T: ?Sized> Clone for Ref<'_, H, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<H, T: ?Sized> Copy for Ref<'_, H, T> {}

impl<'a, H, T: Tail + ?Sized> Ref<'a, H, T> {
    pub(crate) fn head(self) -> &'a H {
        // SAFETY: the block starts with its head, and is not freed during `'a`.
        unsafe { self.data.cast().as_ref() }
    }

    pub(crate) fn tail(self) -> &'a T {
        // SAFETY: as for `head`. The header has the length of both, and every byte is initialised.
        unsafe {
            let length = (*arena::header(self.data)).size as usize - size_of::<H>();
            T::from_bytes(core::slice::from_raw_parts(
                self.data.as_ptr().add(size_of::<H>()),
                length,
            ))
        }
    }
}

impl<H, T: ?Sized> Ref<'_, H, T> {
    /// How many bytes further on `other` lies. Panics if it is of another arena.
    pub(super) fn distance_to(self, other: Ref<'_, H, T>) -> i32 {
        // SAFETY: the only caller passes blocks that have owners. An arena is one allocation, of at
        // most 1 GiB.
        unsafe {
            let is_near = arena::arena_of(self.data) == arena::arena_of(other.data);
            assert!(is_near, "modreg: corrupt table");
            other.data.offset_from(self.data) as i32
        }
    }

    /// # Safety
    /// `distance` is zero or came from [`Ref::distance_to`], and that block outlasts this borrow.
    pub(super) unsafe fn at_distance(self, distance: i32) -> Self {
        Self {
            // SAFETY: the caller's promise.
            data: unsafe { self.data.offset(distance as isize) },
            ..self
        }
    }
}

impl<H, T: Tail + ?Sized> Deref for Ref<'_, H, T> {
    type Target = H;

    fn deref(&self) -> &H {
        self.head()
    }
}

impl<H: Head, T: Tail + ?Sized> Block<H, T> {
    fn with_zeros(
        allocator: Allocator<'_>,
        head: H,
        length: usize,
        align: usize,
    ) -> Outcome<'static, Self> {
        let data = allocator.allocate(
            length.saturating_add(size_of::<H>()),
            align.max(align_of::<H>()),
        );
        let data = data.inspect_err(|_| head.clear())?;
        // SAFETY: the block is new, and has the size and alignment for it.
        unsafe { data.cast().write(head) };
        Ok(Self {
            data,
            contents: PhantomData,
        })
    }

    pub(crate) fn borrow(&self) -> Ref<'_, H, T> {
        Ref {
            data: self.data,
            contents: PhantomData,
        }
    }

    pub(crate) fn head(&self) -> &H {
        self.borrow().head()
    }

    pub(crate) fn tail(&self) -> &T {
        self.borrow().tail()
    }

    /// The block's address, for the module whose state it holds.
    pub(crate) fn address(&self) -> *mut u8 {
        self.data.as_ptr()
    }

    fn is_shared(&self) -> bool {
        // SAFETY: a block follows its header.
        unsafe { (*arena::header(self.data)).link & SHARED != 0 }
    }

    /// Marks the block as lent out: from now on, dropping it only retires it.
    pub(crate) fn share(&self) {
        // SAFETY: a block follows its header, whose link only its owner reads.
        unsafe { (*arena::header(self.data)).link |= SHARED };
    }

    /// Panics if the block has been shared.
    pub(crate) fn head_mut(&mut self) -> &mut H {
        assert!(!self.is_shared(), "modreg: a shared block was changed");
        // SAFETY: only a block that has been shared has borrowers other than through its owner.
        unsafe { self.data.cast().as_mut() }
    }

    /// Panics if the block has been shared.
    fn bytes_mut(&mut self) -> &mut [u8] {
        self.head_mut();
        // SAFETY: as for `head_mut` and `Ref::tail`.
        unsafe {
            let length = (*arena::header(self.data)).size as usize - size_of::<H>();
            core::slice::from_raw_parts_mut(self.data.as_ptr().add(size_of::<H>()), length)
        }
    }
}

impl<H: Head> Block<H> {
    /// A head, and then `length` zeros.
    pub(crate) fn new(allocator: Allocator<'_>, head: H, length: usize) -> Outcome<'static, Self> {
        Self::with_zeros(allocator, head, length, 1)
    }

    /// Panics if the block has been shared.
    pub(crate) fn tail_mut(&mut self) -> &mut [u8] {
        self.bytes_mut()
    }
}

impl Block {
    /// `length` zeros, at a multiple of `align` rounded up to a power of two.
    pub(crate) fn zeroed(
        allocator: Allocator<'_>,
        length: usize,
        align: usize,
    ) -> Outcome<'static, Self> {
        Self::with_zeros(allocator, (), length, align.next_power_of_two())
    }

    /// Gives up the block for its address, which is null for none.
    pub(crate) fn into_raw(block: Option<Self>) -> *mut u8 {
        block.map_or(core::ptr::null_mut(), |block| {
            core::mem::ManuallyDrop::new(block).address()
        })
    }

    /// # Safety
    /// `raw` came from [`Block::into_raw`], and is used this once.
    pub(crate) unsafe fn from_raw(raw: *mut u8) -> Option<Self> {
        NonNull::new(raw).map(|data| Self {
            data,
            contents: PhantomData,
        })
    }
}

impl<H: Head> Block<H, str> {
    /// A head, and then formatted text.
    pub(crate) fn text(
        allocator: Allocator<'_>,
        head: H,
        text: &dyn fmt::Display,
    ) -> Outcome<'static, Self> {
        let length = print(&mut [], text);
        let mut block = Self::with_zeros(allocator, head, length.saturating_add(1), 1)?;
        print(
            block.bytes_mut().get_mut(..length).unwrap_or_default(),
            text,
        );
        Ok(block)
    }
}

impl<H: Head, T: Tail + ?Sized> Drop for Block<H, T> {
    fn drop(&mut self) {
        self.head().clear();
        // SAFETY: this owns the block. Unless that has been shared, nothing borrows its head.
        unsafe {
            if core::mem::needs_drop::<H>() && !self.is_shared() {
                self.data.cast::<H>().drop_in_place();
            }
            arena::give_back(self.data);
        }
    }
}

/// Writes the pieces of `text` that fit whole, and gives the length of them all.
#[inline(never)]
pub(crate) fn print(bytes: &mut [u8], text: &dyn fmt::Display) -> usize {
    struct Cursor<'a> {
        bytes: &'a mut [u8],
        length: usize,
    }

    impl Write for Cursor<'_> {
        fn write_str(&mut self, text: &str) -> fmt::Result {
            let end = self.length.saturating_add(text.len());
            if let Some(place) = self.bytes.get_mut(self.length..end) {
                place
                    .iter_mut()
                    .zip(text.bytes())
                    .for_each(|(to, from)| *to = from);
            }
            self.length = end;
            Ok(())
        }
    }

    let mut cursor = Cursor { bytes, length: 0 };
    let _ = write!(cursor, "{text}");
    cursor.length
}

/// Holds a block, or nothing, in a table that is only ever shared.
///
/// A borrow from the slot stays valid after the slot has changed, until the arena is swept.
pub(crate) struct Slot<H: Head = (), T: Tail + ?Sized = [u8]>(Cell<Option<Block<H, T>>>);

impl<H: Head, T: Tail + ?Sized> Default for Slot<H, T> {
    fn default() -> Self {
        Self(Cell::new(None))
    }
}

impl<H: Head, T: Tail + ?Sized> Slot<H, T> {
    #[inline(always)]
    pub(crate) fn get(&self) -> Option<Ref<'_, H, T>> {
        // SAFETY: nothing changes the cell during this read. `replace` has shared the block, so it
        // outlasts the borrow: a sweep waits until no table is borrowed.
        let block = unsafe { &*self.0.as_ptr() }.as_ref()?;
        Some(Ref {
            data: block.data,
            contents: PhantomData,
        })
    }

    pub(crate) fn replace(&self, block: Option<Block<H, T>>) -> Option<Block<H, T>> {
        block.as_ref().inspect(|block| block.share());
        self.0.replace(block)
    }

    pub(crate) fn set(&self, block: Option<Block<H, T>>) {
        self.replace(block);
    }

    pub(crate) fn take(&self) -> Option<Block<H, T>> {
        self.0.take()
    }
}

impl Slot<(), str> {
    /// Empty if it holds nothing.
    pub(crate) fn text(&self) -> &str {
        self.get().map_or("", Ref::tail)
    }
}

/// Zeroed bytes on loan from a registry's arena, returned when dropped.
pub struct Buffer<'a> {
    block: Option<Block>,
    arena: PhantomData<&'a Arena>,
}

impl<'a> Buffer<'a> {
    pub(crate) fn new(arena: &'a Arena, length: usize) -> Outcome<'static, Self> {
        let block = (length > 0).then(|| Block::new(arena.allocator(), (), length));
        Ok(Self {
            block: block.transpose()?,
            arena: PhantomData,
        })
    }

    /// The block, unless it is empty or of another arena.
    pub(crate) fn into_block(mut self, arena: &Arena) -> Option<Block> {
        // SAFETY: the block has an owner.
        self.block
            .take()
            .filter(|block| core::ptr::eq(unsafe { arena::arena_of(block.data) }, arena))
    }
}

impl Deref for Buffer<'_> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        self.block.as_ref().map_or(&[], Block::tail)
    }
}

impl DerefMut for Buffer<'_> {
    fn deref_mut(&mut self) -> &mut [u8] {
        self.block.as_mut().map_or(&mut [], Block::tail_mut)
    }
}

/// Makes the borrow of the arena last until the block has been given back.
impl Drop for Buffer<'_> {
    fn drop(&mut self) {}
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_slot_lent_outlasts_its_block_until_a_sweep() {
        let arena = arena::for_test(64);
        let slot = Slot::default();
        slot.set(Text::text(arena.allocator(), (), &"first").ok());
        let lent = slot.text();
        slot.set(Text::text(arena.allocator(), (), &"later").ok());
        drop(Block::zeroed(arena.allocator(), 24, 8));
        assert_eq!((lent, slot.text(), arena.used()), ("first", "later", 32));
        // SAFETY: `lent` is not used again.
        unsafe { arena.sweep() };
        assert_eq!(arena.used(), 16);
    }
}
