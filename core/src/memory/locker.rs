//! Values that a host hands to its modules, and that come back.
//!
//! Unsafe: a locker lends its value to one owner at a time, and a table holds lockers of many types.
#![allow(unsafe_code)]

use core::any::TypeId;
use core::cell::UnsafeCell;
use core::marker::PhantomData;
use core::mem::MaybeUninit;
use core::ptr::NonNull;
use core::sync::atomic::{AtomicBool, Ordering};

/// Where a value lies while no module owns it. See [`Registry::give`](crate::Registry::give).
///
/// It is `'static`, so no module can keep its value for too long. Make one with
/// [`locker!`](crate::locker!), or where there is a heap with `Box::leak(Box::new(Locker::new(value)))`.
pub struct Locker<T: ?Sized> {
    is_taken: AtomicBool,
    /// This also makes a locker `!Sync`, so only one thread and no interrupt can take from it.
    value: UnsafeCell<T>,
}

impl<T> Locker<T> {
    /// A locker that holds `value`.
    pub const fn new(value: T) -> Self {
        Self {
            is_taken: AtomicBool::new(false),
            value: UnsafeCell::new(value),
        }
    }
}

impl<T: ?Sized> Locker<T> {
    /// Takes the value out, unless it has an owner.
    pub fn take(&'static self) -> Option<Owned<T>> {
        if self.is_taken.load(Ordering::Acquire) {
            return None;
        }
        // Only this thread sets the flag, so nothing comes between the load and the store.
        self.is_taken.store(true, Ordering::Relaxed);
        Some(Owned {
            locker: NonNull::from(self),
            value: PhantomData,
        })
    }
}

/// A value that was taken from a [`Locker`]. It dereferences to the value, which goes back when this
/// is dropped.
///
/// With the feature `embedded-hal`, an owned pin or bus is itself one, so a driver crate can keep it.
pub struct Owned<T: ?Sized + 'static> {
    locker: NonNull<Locker<T>>,
    value: PhantomData<&'static mut T>,
}

// SAFETY: it stands for a `&'static mut T`. Of the locker it touches only the flag, which is atomic.
unsafe impl<T: ?Sized + Send> Send for Owned<T> {}
// SAFETY: as above.
unsafe impl<T: ?Sized + Sync> Sync for Owned<T> {}

impl<T: ?Sized> Owned<T> {
    fn locker(&self) -> &Locker<T> {
        // SAFETY: `take` made the pointer from a `'static` reference.
        unsafe { self.locker.as_ref() }
    }
}

impl<T: ?Sized> core::ops::Deref for Owned<T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: the flag is set, so this is the only way to the value.
        unsafe { &*self.locker().value.get() }
    }
}

impl<T: ?Sized> core::ops::DerefMut for Owned<T> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: as in `deref`.
        unsafe { &mut *self.locker().value.get() }
    }
}

impl<T: ?Sized> Drop for Owned<T> {
    fn drop(&mut self) {
        self.locker().is_taken.store(false, Ordering::Release);
    }
}

/// A `&'static Locker<T>` of any `T`. Like that, it stays on its thread.
#[derive(Clone, Copy)]
pub(crate) struct AnyLocker {
    kind: TypeId,
    /// The reference, which for a trait object has two words.
    reference: MaybeUninit<[*const (); 2]>,
}

impl AnyLocker {
    pub(crate) fn new<T: ?Sized>(locker: &'static Locker<T>) -> Self {
        const {
            assert!(size_of::<&Locker<T>>() <= size_of::<[*const (); 2]>());
            assert!(align_of::<&Locker<T>>() <= align_of::<[*const (); 2]>());
        }
        let mut reference = MaybeUninit::<[*const (); 2]>::uninit();
        // SAFETY: the assertions show that the reference fits.
        unsafe { reference.as_mut_ptr().cast::<&Locker<T>>().write(locker) };
        Self {
            kind: TypeId::of::<T>(),
            reference,
        }
    }

    pub(crate) fn downcast<T: ?Sized>(self) -> Option<&'static Locker<T>> {
        // SAFETY: `new` wrote a reference of the type that `kind` names.
        let read = || unsafe { self.reference.as_ptr().cast::<&Locker<T>>().read() };
        (self.kind == TypeId::of::<T>()).then(read)
    }
}

/// A `&'static` [`Locker`] with a value of the given type, in a static of its own: `locker!(Led, led)`.
///
/// Panics if the same line runs twice.
#[macro_export]
macro_rules! locker {
    ($type:ty, $value:expr) => {{
        let locker = $crate::Locker::<$type>::new($value);
        {
            static mut __LOCKER: ::core::mem::MaybeUninit<$crate::Locker<$type>> =
                ::core::mem::MaybeUninit::uninit();
            static __ONCE: $crate::__private::TakeOnce = $crate::__private::TakeOnce::new();
            ::core::assert!(__ONCE.take(), "this locker is already made");
            // SAFETY: `__ONCE` lets only one caller get here.
            &*unsafe { &mut *&raw mut __LOCKER }.write(locker)
        }
    }};
}
