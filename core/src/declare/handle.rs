//! The numbers by which hosts and modules name objects, functions and listeners.

use core::num::NonZeroU64;

/// Names an object or a resource. It is checked on every use, so a stale one gives an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Handle(NonZeroU64);

impl Handle {
    /// The handle with these bits, or `None` for zero.
    pub fn from_bits(bits: u64) -> Option<Self> {
        NonZeroU64::new(bits).map(Self)
    }

    /// The handle as C sees it.
    pub fn bits(self) -> u64 {
        self.0.get()
    }

    /// Zero becomes a handle that names nothing.
    pub(crate) fn lenient(bits: u64) -> Self {
        Self::from_bits(bits).unwrap_or(Self(NonZeroU64::MAX))
    }
}

/// A function that was looked up once. Its arguments are checked on each call, so it suits callers
/// that learn the signature at run time. It goes stale when its module stops, and any other
/// registry refuses it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Function(pub(crate) u64);

impl Function {
    /// The number that C uses for it. It is never zero.
    pub fn bits(self) -> u64 {
        self.0
    }

    /// The inverse of [`Function::bits`].
    pub fn from_bits(bits: u64) -> Self {
        Self(bits)
    }
}

/// When an object ends at the latest, unless its module stops first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lifetime {
    /// When it is dropped.
    Lasting,
    /// With the open request.
    Request,
}

/// Names a timer, watch, wake or subscription, in order to cancel it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Subscription(pub(crate) u64);

impl Subscription {
    /// The number that C uses for it.
    pub fn bits(self) -> u64 {
        self.0
    }

    /// The inverse of [`Subscription::bits`].
    pub fn from_bits(bits: u64) -> Self {
        Self(bits)
    }
}

/// Names a call that was started, until its outcome has been told.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Ticket(pub(crate) u64);

impl Ticket {
    /// The number that C uses for it. It is never zero.
    pub fn bits(self) -> u64 {
        self.0
    }

    /// The inverse of [`Ticket::bits`].
    pub fn from_bits(bits: u64) -> Self {
        Self(bits)
    }
}
