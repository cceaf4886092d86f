//! The memory that a rollback needs.
//!
//! While modules are halted, each block that they give back is kept as it is. If they resume, they
//! ask for the same sizes and get the same blocks, however the rest of the arena has changed.
//! Meanwhile their successors may borrow those blocks, so that a module with most of the arena for
//! its state can still be reloaded.
//!
//! Unsafe: keeps a list of spans, and is named by its arena for a while.
#![allow(unsafe_code)]

use super::arena::{Arena, Lender};
use super::spans::{END, HEADER, Need, Span};
use crate::linked;
use core::cell::Cell;
use core::ptr::NonNull;

/// How many blocks may be on loan at another size than they were kept at.
const MAX_RESIZED: usize = 8;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Stage {
    /// Whatever is freed is kept.
    Keeping,
    /// What was kept is lent, also at other sizes.
    Lending,
    /// What was kept goes only to requests of its own size.
    Returning,
}

/// A block that was lent from in or around a kept span.
#[derive(Clone, Copy)]
struct Resized {
    block: Span,
    kept: Span,
}

pub(crate) struct Reserve<'a> {
    arena: &'a Arena,
    stage: Cell<Stage>,
    kept: Cell<u32>,
    resized: [Cell<Option<Resized>>; MAX_RESIZED],
}

/// What `whole` has before `part`, and after it. Either may be empty.
fn margins(whole: Span, part: Span) -> [Span; 2] {
    [
        Span {
            start: whole.start.min(part.start),
            end: part.start,
        },
        Span {
            start: part.end,
            end: whole.end.max(part.end),
        },
    ]
}

impl Reserve<'_> {
    /// Gives the arena a reserve while `work` runs. What is still kept then becomes free.
    pub(crate) fn during<T>(arena: &Arena, work: impl FnOnce(&Reserve<'_>) -> T) -> T {
        linked::ROLLBACK.set();
        let reserve = Reserve {
            arena,
            stage: Cell::new(Stage::Keeping),
            kept: Cell::new(END),
            resized: Default::default(),
        };
        let lender: NonNull<dyn Lender + '_> = NonNull::from(&reserve);
        // SAFETY: only the lifetime changes, and `drop` takes the pointer out again.
        let lender = unsafe {
            core::mem::transmute::<NonNull<dyn Lender + '_>, NonNull<dyn Lender>>(lender)
        };
        assert!(
            arena.lender.replace(Some(lender)).is_none(),
            "modreg: two reserves"
        );
        work(&reserve)
    }

    pub(crate) fn enter(&self, stage: Stage) {
        self.stage.set(stage);
    }

    fn kept(&self) -> impl Iterator<Item = Span> {
        // SAFETY: this is the list that `keep` adds to, and no caller changes it meanwhile.
        unsafe { self.arena.spans.list(self.kept.get()) }
    }

    fn take(&self, wanted: Span) -> Option<Span> {
        let spans = &self.arena.spans;
        let is_it = |span| span == wanted;
        // SAFETY: this is the list that `keep` adds to.
        unsafe { spans.remove(spans.seek(&self.kept, &is_it), &is_it) }
    }

    /// A place for `need` inside `kept`, or else across it and its free neighbours.
    fn place_near(&self, kept: Span, need: Need) -> Option<Span> {
        let spans = &self.arena.spans;
        let start = spans
            .find_free(|free| (free.end == kept.start).then_some(free.start))
            .unwrap_or(kept.start);
        let end = spans
            .find_free(|free| (free.start == kept.end).then_some(free.end))
            .unwrap_or(kept.end);
        spans
            .lowest(kept, need)
            .or_else(|| {
                spans.highest(
                    Span {
                        start,
                        end: kept.end,
                    },
                    need,
                )
            })
            .or_else(|| spans.lowest(Span { start, end }, need))
            .filter(|place| place.start < kept.end && kept.start < place.end)
    }
}

impl Lender for Reserve<'_> {
    fn lend_exact(&self, need: Need) -> Option<Span> {
        let spans = &self.arena.spans;
        let fitting = self
            .kept()
            .filter(|&span| spans.lowest(span, need) == Some(span));
        // The least aligned, since a later request may need one of the others.
        let alignment = |span: &Span| spans.header(span.start + HEADER).addr().trailing_zeros();
        self.take(fitting.min_by_key(alignment)?)
    }

    fn lend_near(&self, need: Need) -> Option<Span> {
        let vacancy = self.resized.iter().find(|loan| loan.get().is_none());
        let vacancy = vacancy.filter(|_| self.stage.get() == Stage::Lending)?;
        let loans = self.kept().filter_map(|kept| {
            Some(Resized {
                block: self.place_near(kept, need)?,
                kept,
            })
        });
        let loan = loans.min_by_key(|loan| loan.kept.size().abs_diff(need.size))?;
        self.take(loan.kept)?;
        for margin in margins(loan.block, loan.kept) {
            self.arena.spans.claim(margin);
        }
        vacancy.set(Some(loan));
        Some(loan.block)
    }

    unsafe fn keep(&self, mut span: Span, borrowed: bool) -> bool {
        let resized = self
            .resized
            .iter()
            .find(|loan| loan.get().is_some_and(|loan| loan.block == span));
        let keeps = borrowed || self.stage.get() == Stage::Keeping;
        // SAFETY: the caller vouches for the block. The rest of a kept span was set aside with it.
        unsafe {
            if let Some(loan) = resized.and_then(Cell::take) {
                for margin in margins(loan.block, loan.kept) {
                    self.arena.spans.release(margin);
                }
                span = loan.kept;
            }
            if keeps {
                self.arena.spans.insert(&self.kept, span);
            }
        }
        keeps
    }
}

impl Drop for Reserve<'_> {
    fn drop(&mut self) {
        let spans = &self.arena.spans;
        self.arena.lender.set(None);
        // SAFETY: nothing uses a kept span, nor the part of one that its borrower left.
        unsafe {
            while let Some(span) = spans.remove(&self.kept, &|_| true) {
                spans.release(span);
            }
            for loan in self.resized.iter().filter_map(Cell::get) {
                for margin in margins(loan.kept, loan.block) {
                    spans.release(margin);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::{arena, block::Block};
    use super::*;
    use crate::model::Random;
    use std::vec::Vec;

    /// A block that is filled with one byte, and what it was asked for with.
    struct Filled(Block, u8, (usize, usize));

    fn filled(allocator: arena::Allocator<'_>, (length, align): (usize, usize)) -> Option<Filled> {
        let mut block = Block::zeroed(allocator, length, align).ok()?;
        assert!(block.tail().as_ptr().addr().is_multiple_of(align));
        assert!(block.tail().iter().all(|&byte| byte == 0));
        block.tail_mut().fill(length as u8);
        Some(Filled(block, length as u8, (length, align)))
    }

    impl Drop for Filled {
        fn drop(&mut self) {
            assert!(
                self.0.tail().iter().all(|&byte| byte == self.1),
                "two blocks overlap"
            );
        }
    }

    fn some(random: &mut Random, allocator: arena::Allocator<'_>, count: usize) -> Vec<Filled> {
        let mut size = || {
            let most = [40, 400, 4000][random.below(3)];
            (1 + random.below(most), 1 << random.below(8))
        };
        (0..count)
            .filter_map(|_| filled(allocator, size()))
            .collect()
    }

    #[test]
    fn what_was_kept_can_be_had_again_whatever_happened_meanwhile() {
        for seed in 0..3000 {
            let arena = arena::for_test(8192);
            let mut random = Random(seed);
            let free = arena.allocator();
            let with_reserve = arena.allocator_with_reserve(true);
            let mut others = some(&mut random, free, 30);
            let halted: Vec<_> = others.extract_if(.., |_| random.below(2) == 0).collect();
            let sizes: Vec<_> = halted.iter().map(|block| block.2).collect();
            let survivors = Reserve::during(arena, |reserve| {
                drop(halted);
                reserve.enter(Stage::Lending);
                let successors = some(&mut random, with_reserve, 20);
                others.extend(some(&mut random, free, 20));
                if seed % 2 == 0 {
                    return successors;
                }
                drop(successors);
                reserve.enter(Stage::Returning);
                others.extend(some(&mut random, free, 20));
                sizes
                    .iter()
                    .rev()
                    .map(|&size| filled(with_reserve, size).unwrap())
                    .collect()
            });
            others.extend(some(&mut random, free, 20));
            drop((survivors, others));
            assert!(
                filled(free, (8192 - HEADER as usize, 8)).is_some(),
                "seed {seed}"
            );
        }
    }

    #[test]
    fn a_successor_may_outgrow_a_block_that_is_most_of_the_arena() {
        let arena = arena::for_test(8192);
        let blocks = [100, 5000, 100].map(|length| filled(arena.allocator(), (length, 8)));
        Reserve::during(arena, |reserve| {
            drop(blocks);
            reserve.enter(Stage::Lending);
            assert!(filled(arena.allocator(), (7000, 8)).is_none());
            assert!(filled(arena.allocator_with_reserve(true), (7000, 8)).is_some());
        });
        assert_eq!(arena.used(), 0);
    }
}
