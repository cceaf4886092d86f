//! What operations leave for later: bytes for a successor, and the files that were refused.

use super::modules::ModuleId;
use crate::fault::{Outcome, Subject};
use crate::linked;
use crate::memory::arena::Allocator;
use crate::memory::block::{Block, Head};
use crate::memory::chain::{Chain, Link};
use core::fmt::Display;

/// The bytes for the successor follow in the same block.
struct Handover {
    module: ModuleId,
    version: u32,
}

impl Head for Handover {}

/// The request and then the reason follow in the same block.
struct Refusal {
    request_length: usize,
}

impl Head for Refusal {}

#[derive(Default)]
pub(crate) struct Leftovers {
    handovers: Chain<Handover>,
    refusals: Chain<Refusal, str>,
}

impl Leftovers {
    pub(crate) fn add_handover(
        &self,
        allocator: Allocator<'_>,
        module: ModuleId,
        version: u32,
        bytes: &[u8],
    ) -> Outcome<'static> {
        let mut block = Block::new(
            allocator,
            Link::new(Handover { module, version }),
            bytes.len(),
        )?;
        block.tail_mut().copy_from_slice(bytes);
        linked::HANDOVERS.set();
        self.handovers.push_front(block);
        Ok(())
    }

    /// The version and the bytes that the module's predecessor left.
    pub(crate) fn handover(&self, module: ModuleId) -> Option<(u32, &[u8])> {
        let found = linked::HANDOVERS
            .guard(Some(&self.handovers))?
            .iter()
            .find(|handover| handover.module == module)?;
        Some((found.version, found.tail()))
    }

    pub(crate) fn clear_handovers(&self) {
        self.handovers.clear();
    }

    /// Replaces any earlier refusal of the same request.
    pub(crate) fn add_refusal(
        &self,
        allocator: Allocator<'_>,
        request: &str,
        reason: &dyn Display,
    ) -> Outcome<'static> {
        let refusal = Link::new(Refusal {
            request_length: request.len(),
        });
        let block = Block::text(
            allocator,
            refusal,
            &format_args!("{}{reason}", Subject::Text(request)),
        )?;
        self.retain_refusals(&|other| other != request);
        self.refusals.end().push_front(block);
        Ok(())
    }

    /// Each request that was refused, with the reason.
    pub(crate) fn refusals(&self) -> impl Iterator<Item = (&str, &str)> {
        self.refusals
            .iter()
            .filter_map(|refusal| refusal.tail().split_at_checked(refusal.request_length))
    }

    pub(crate) fn retain_refusals(&self, keep: &dyn Fn(&str) -> bool) {
        self.refusals.retain(&mut |refusal| {
            refusal
                .tail()
                .get(..refusal.request_length)
                .is_some_and(keep)
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_keeps_only_its_last_refusal() {
        let leftovers = Leftovers::default();
        let allocator = crate::memory::arena::for_test(4096).allocator();
        for (request, reason) in [("a", "first"), ("b", "other"), ("a", "last")] {
            assert!(leftovers.add_refusal(allocator, request, &reason).is_ok());
        }
        assert!(leftovers.refusals().eq([("b", "other"), ("a", "last")]));
    }
}
