//! Handing the engine what the host lends, without its lifetime.
//!
//! That is the `'a` in which a registry and its session are invariant, and everything that reaches
//! the tables is bound by `'a` too.

/// Turns a loan of the host's, which lasts for the registry's `'a`, into an `Erased` of this type.
macro_rules! erase {
    ($loan:expr, $borrowed:ty => $erased:ty) => {
        // SAFETY: only the lifetime changes, as the head of `loan.rs` explains.
        unsafe {
            Erased::new(core::mem::transmute::<*const $borrowed, *const $erased>(
                $loan,
            ))
        }
    };
}

pub(super) use erase;
