//! The results of callbacks, and the buffers that they are written to.

use crate::heap::Block;
use crate::state::Failure;
use core::cell::Cell;
use core::ptr::null_mut;
use modreg::__backend::loans;
use modreg::abi::{self, RawResult, RawValue};
use modreg::{ErrorKind, MAX_RESULT, Value};
use modreg_linux::sys::{KEPT, Region};
use modreg_wire::Outcome;

/// Keeps one large buffer between callbacks. Only the pages that are written take memory.
pub struct Results(Cell<Region>);

impl Results {
    /// The first buffer is mapped before the key `memory` applies, which is raised by its size.
    pub fn new() -> Self {
        Self(Cell::new(Region::sparse(MAX_RESULT).unwrap_or_default()))
    }

    pub fn size(&mut self) -> usize {
        self.0.get_mut().len()
    }

    fn take(&self) -> Option<Region> {
        match self.0.take() {
            kept if kept.is_empty() => Region::sparse(MAX_RESULT).ok(),
            kept => Some(kept),
        }
    }
}

/// A callback's result, with its buffer. That is not cleared.
pub struct OwnedResult<'r> {
    pub raw: RawResult,
    declared: u32,
    _small: Option<Block>,
    large: Option<Region>,
    results: &'r Results,
}

impl Drop for OwnedResult<'_> {
    fn drop(&mut self) {
        if let Some(mut region) = self.large.take() {
            if self.raw.used as usize > KEPT {
                region.trim();
            }
            self.results.0.set(region);
        }
    }
}

impl<'r> OwnedResult<'r> {
    /// Its capacity is less than `wanted` if the address space is short.
    pub fn new(results: &'r Results, declared: u32, wanted: u32) -> Self {
        let wanted = if declared > abi::BOOL { wanted } else { 0 };
        let mut large = (wanted as usize > KEPT).then(|| results.take()).flatten();
        let mut small = None;
        let mut capacity = wanted.min(MAX_RESULT as u32);
        let buffer = match &mut large {
            Some(region) => region.as_mut_ptr(),
            None => {
                capacity = capacity.min(KEPT as u32);
                small = Block::unset((capacity, 8));
                small
                    .as_ref()
                    .map_or(null_mut(), |block| block.address().cast())
            }
        };
        Self {
            raw: RawResult {
                value: RawValue::NULL,
                buffer,
                capacity,
                used: 0,
            },
            declared,
            _small: small,
            large,
            results,
        }
    }

    /// Closes the result's descriptors afterwards, since an outer callback may go on for long.
    pub fn send(&self, status: i32, failure: &Failure, send: impl FnOnce(Outcome<'_>)) {
        let outcome = self.outcome(status, failure);
        send(outcome);
        loans::release_all(outcome.value);
    }

    fn outcome<'a>(&'a self, status: i32, failure: &'a Failure) -> Outcome<'a> {
        let mut value = self.raw.value;
        let has_overflowed = self.raw.used > self.raw.capacity;
        if has_overflowed && (status == 0 || status == ErrorKind::BufferTooSmall as i32) {
            return Outcome {
                needed: self.raw.used,
                ..Outcome::NOTHING
            };
        } else if status != 0 {
            return failure.outcome(status);
        } else if self.declared == abi::NULL
            || self.declared <= abi::BOOL && value.kind == abi::NULL
        {
            // A handler need not tag a scalar.
            value.kind = self.declared;
        }
        // SAFETY: a callback that succeeds leaves a whole value, which lies in the buffer.
        Outcome::of(unsafe { Value::from_raw(value) })
    }
}
