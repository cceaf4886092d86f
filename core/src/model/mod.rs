//! The engine against a plain model of it, with each allocation and each hook failing in turn.

mod backend;
mod calls;
mod plain;
mod source;
mod trials;

pub(crate) use source::{bare_image, idle_handler, idle_reaction};

/// A seeded generator, so that a failure can be run again.
pub(crate) struct Random(pub(crate) u64);

impl Random {
    pub(crate) fn below(&mut self, end: usize) -> usize {
        const MULTIPLIER: u64 = 6_364_136_223_846_793_005;
        self.0 = self.0.wrapping_mul(MULTIPLIER).wrapping_add(1);
        (self.0 >> 33) as usize % end
    }
}
