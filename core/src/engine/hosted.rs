//! State that only add-ons need. Bare metal has none, so there it takes no RAM, and its code no flash.

use core::cell::Cell;

const COPIES: usize = !cfg!(target_os = "none") as usize;

/// A `T` under an operating system. On bare metal it keeps nothing, and reads as the default.
#[derive(Clone, Copy)]
pub(crate) struct Hosted<T>([T; COPIES]);

impl<T: Copy + Default> Hosted<T> {
    pub(crate) const fn new(value: T) -> Self {
        Self([value; COPIES])
    }

    #[inline(always)]
    pub(crate) fn get(self) -> T {
        self.0.first().copied().unwrap_or_default()
    }
}

/// The same in a cell.
pub(crate) struct HostedCell<T>(Cell<Hosted<T>>);

impl<T: Copy + Default> Default for HostedCell<T> {
    fn default() -> Self {
        Self(Cell::new(Hosted::new(T::default())))
    }
}

impl<T: Copy + Default> HostedCell<T> {
    #[inline(always)]
    pub(crate) fn get(&self) -> T {
        self.0.get().get()
    }

    #[inline(always)]
    pub(crate) fn set(&self, value: T) {
        self.0.set(Hosted::new(value));
    }

    #[inline(always)]
    pub(crate) fn replace(&self, value: T) -> T {
        self.0.replace(Hosted::new(value)).get()
    }

    #[inline(always)]
    pub(crate) fn take(&self) -> T {
        self.replace(T::default())
    }
}
