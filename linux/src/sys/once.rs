//! Statics for what is too large for a stack, and belongs to one thread.
//!
//! Unsafe: lends a value that need not be `Sync` or `Send` from a static.

use core::cell::UnsafeCell;
use core::sync::atomic::{AtomicBool, AtomicPtr, Ordering::SeqCst};

/// A value for the first caller only. Its constant belongs to no thread until then.
pub struct Once<T> {
    value: UnsafeCell<T>,
    is_taken: AtomicBool,
}

// SAFETY: only a static can be taken from, so the value is a constant, and one thread ever sees it.
unsafe impl<T> Sync for Once<T> {}

impl<T> Once<T> {
    /// # Safety
    /// This is the initializer of a static.
    pub const unsafe fn new(value: T) -> Self {
        Self {
            value: UnsafeCell::new(value),
            is_taken: AtomicBool::new(false),
        }
    }

    /// The value, the first time.
    #[allow(clippy::mut_from_ref, reason = "it is lent once")]
    pub fn take(&'static self) -> Option<&'static mut T> {
        // SAFETY: the flag lets one caller have it.
        (!self.is_taken.swap(true, SeqCst)).then(|| unsafe { &mut *self.value.get() })
    }
}

/// A reference to a static, which any thread and any signal handler may set and read.
pub struct StaticRef<T>(AtomicPtr<T>);

impl<T: Sync> StaticRef<T> {
    pub const fn none() -> Self {
        Self(AtomicPtr::new(core::ptr::null_mut()))
    }

    pub fn set(&self, value: &'static T) {
        self.0.store(core::ptr::from_ref(value).cast_mut(), SeqCst);
    }

    pub fn get(&self) -> Option<&'static T> {
        // SAFETY: the pointer is null, or `set` made it from a `&'static T`.
        unsafe { self.0.load(SeqCst).as_ref() }
    }
}

/// Gives a static value, the first time that this place is reached.
#[doc(hidden)]
#[macro_export]
macro_rules! once {
    ($type:ty = $value:expr) => {{
        #[allow(clippy::declare_interior_mutable_const, reason = "it is used once")]
        const VALUE: $type = $value;
        #[allow(unsafe_code)]
        // SAFETY: it initializes a static.
        static PLACE: $crate::sys::Once<$type> = unsafe { $crate::sys::Once::new(VALUE) };
        PLACE.take()
    }};
}
