//! The value of type `h`.
//!
//! Unsafe: follows a value's pointer to the host's record of a descriptor, and borrows that descriptor.
#![allow(unsafe_code)]

use super::abi::{self, Payload, RawHeld, RawValue};
use core::marker::PhantomData;
use core::sync::atomic::Ordering::Acquire;

/// Whether this target has descriptors and memory to borrow. Elsewhere no code for either is linked.
pub(crate) const IS_HOSTED: bool = cfg!(target_os = "linux");

/// The most descriptors in the arguments of a call, in a result or in an event that leaves its program.
pub const MAX_DESCRIPTORS: usize = 64;

/// An open file, pipe or socket, as an argument, a result or part of an event. It never owns the descriptor.
///
/// In an argument or an event, the descriptor is lent for `'a`. In a result it is the host's, which
/// closes it when the outermost callback returns. A host's own result lasts until its next call or
/// dispatch. After that the value is stale, and using it gives an error.
#[derive(Clone, Copy)]
pub struct Descriptor<'a>(RawValue, PhantomData<&'a ()>);

impl<'a> Descriptor<'a> {
    /// Stands for one that could not be duplicated.
    pub(crate) const LOST: Self = Self(RawValue::scalar(abi::DESCRIPTOR, -1), PhantomData);

    /// Lends a descriptor by its number. With the feature `std`, `From<BorrowedFd>` does that safely.
    ///
    /// # Safety
    /// `fd` stays open for `'a`.
    pub const unsafe fn lent(fd: i32) -> Self {
        Self(RawValue::scalar(abi::DESCRIPTOR, fd as i64), PhantomData)
    }

    /// The descriptor that `record` has in this generation, which is not zero.
    pub(crate) fn held(record: &'static RawHeld, generation: u32) -> Self {
        let mut data = Payload { integer: 0 };
        data.held = record;
        let raw = RawValue {
            kind: abi::DESCRIPTOR,
            length: generation,
            data,
        };
        Self(raw, PhantomData)
    }

    /// # Safety
    /// `raw` is a well-formed descriptor, which if it is lent stays open for `'a`.
    #[inline(always)]
    pub(crate) const unsafe fn from_raw(raw: RawValue) -> Self {
        Self(raw, PhantomData)
    }

    #[inline(always)]
    pub(crate) const fn raw(self) -> RawValue {
        self.0
    }

    /// `None` if it is lent.
    pub(crate) fn record(self) -> Option<&'static RawHeld> {
        // SAFETY: a value with a generation points to a record, and those are the host's statics.
        (self.0.length != 0).then(|| unsafe { &*self.0.data.held })
    }

    /// The descriptor's number, or `None` if the value is stale. Do not close it.
    pub fn number(self) -> Option<i32> {
        let number = match self.record() {
            Some(record) if record.generation.load(Acquire) != self.0.length => return None,
            Some(record) => record.fd.load(Acquire),
            // SAFETY: a value without a generation holds the number.
            None => unsafe { self.0.data.integer }.try_into().ok()?,
        };
        (number >= 0).then_some(number)
    }

    /// Has the host close the descriptor of a result now. It does nothing to a lent or a stale one.
    pub fn release(self) {
        if let Some(record) = self.record() {
            // SAFETY: the host stored such a function before it made the value. It takes any generation.
            unsafe {
                let release: abi::Release = core::mem::transmute(record.release.load(Acquire));
                release(record, self.0.length);
            }
        }
    }
}

impl PartialEq for Descriptor<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.number() == other.number()
    }
}

impl core::fmt::Debug for Descriptor<'_> {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        write!(f, "&{}", self.number().unwrap_or(-1))
    }
}

#[cfg(all(feature = "std", target_os = "linux"))]
mod with_std {
    use super::Descriptor;
    use crate::error;
    use crate::error::Error;
    use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};

    impl<'a> From<BorrowedFd<'a>> for Descriptor<'a> {
        fn from(fd: BorrowedFd<'a>) -> Self {
            // SAFETY: it is borrowed for `'a`.
            unsafe { Self::lent(fd.as_raw_fd()) }
        }
    }

    impl Descriptor<'_> {
        /// A descriptor of your own for the same open file. It needs the feature `std`.
        ///
        /// # Errors
        /// `Stale` if the host has closed it, and `System` if no descriptor is free.
        pub fn try_clone(self) -> Result<OwnedFd, Error> {
            let Some(number) = self.number() else {
                return Err(error!(
                    Stale,
                    "the descriptor of an earlier result is closed: take it when the call returns"
                ));
            };
            // SAFETY: a lent one is open for as long as `self`. Only this thread closes a held one,
            // since a value cannot leave its thread.
            let own = unsafe { BorrowedFd::borrow_raw(number) }.try_clone_to_owned();
            own.map_err(|cause| error!(System, "cannot duplicate a descriptor: {cause}"))
        }

        /// [`Descriptor::try_clone`] and then [`Descriptor::release`], so that yours is the only one.
        ///
        /// # Errors
        /// As for [`Descriptor::try_clone`].
        pub fn take(self) -> Result<OwnedFd, Error> {
            let own = self.try_clone();
            self.release();
            own
        }
    }
}
